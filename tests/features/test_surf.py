"""SURF and SIPF, compared with stored OpenCV results and under known transformations."""

from pathlib import Path
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from helpers import DATA_DIRECTORY, GREY, make_texture, requires_data
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from sipcv import features
from sipcv.bench.suites.matching import TRANSFORMS, count_correct_matches, extract_surf_features, transform_image
from sipcv.features._surf import cpu

REFERENCE_PATH = Path(__file__).parent / "reference" / "surf.npz"
MODES = ["oriented", "upright", "extended"]


def get_geometry(keypoints):
    return structured_to_unstructured(keypoints[["x", "y", "size"]])


def assert_matches_opencv(reference_path, mode):
    reference = np.load(reference_path)
    expected = reference[f"{mode}_keypoints"]
    expected_descriptors = reference[f"{mode}_descriptors"].astype(float)
    mask = reference["mask"] if mode == "masked" else None
    keypoints, descriptors = features.surf(
        reference["image"], upright=mode == "upright", extended=mode == "extended", mask=mask
    )
    distances, indices = KDTree(get_geometry(keypoints)).query(expected[:, :3])
    reverse_distances, _ = KDTree(expected[:, :3]).query(get_geometry(keypoints))
    is_matched = distances < 0.5
    assert np.mean(is_matched) >= 0.99
    assert np.mean(reverse_distances < 0.5) >= 0.99
    angle_errors = (keypoints["angle"][indices] - expected[:, 3] + 180) % 360 - 180
    assert np.mean(abs(angle_errors) < 5) >= 0.95
    assert np.median((descriptors[indices] * expected_descriptors).sum(axis=1)) >= 0.99
    other_fields = structured_to_unstructured(keypoints[["response", "octave", "sign"]])[indices]
    assert_allclose(other_fields[is_matched], expected[is_matched, 4:], rtol=1e-3)


@pytest.mark.parametrize("mode", [*MODES, "masked"])
def test_surf_on_synthetic_image_matches_opencv(mode):
    assert_matches_opencv(REFERENCE_PATH, mode)


@requires_data
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("index", [0, 1])
def test_surf_on_photos_matches_opencv(mode, index):
    assert_matches_opencv(sorted((DATA_DIRECTORY / "surf").glob("*.npz"))[index], mode)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_surf_matches_on_transformed_image_follow_homography(transform):
    transformed_image, homography = transform_image(GREY, **TRANSFORMS[transform])
    original = extract_surf_features(GREY)
    transformed = extract_surf_features(transformed_image)
    translation = np.array([[1, 0, 40], [0, 1, 0], [0, 0, 1.0]])
    assert count_correct_matches(original, transformed, homography) > 150
    assert count_correct_matches(original, transformed, translation @ homography) < 5


def test_surf_on_large_image_matches_its_crop():
    """The integral image overflows above 8 megapixels, and the crop spans four detector tiles."""
    image = np.tile(np.maximum(GREY, 120), (10, 7))
    top, left = 3600, 3360
    crop_size = 640
    full_keypoints, full_descriptors = features.surf(image, n_jobs=2)
    crop_keypoints, crop_descriptors = features.surf(image[top : top + crop_size, left : left + crop_size])
    crop_geometry = get_geometry(crop_keypoints)
    is_interior = (abs(crop_geometry[:, :2] - crop_size / 2).max(axis=1) < 200) & (crop_keypoints["size"] < 50)
    expected_geometry = crop_geometry[is_interior] + np.array([left, top, 0])
    distances, indices = KDTree(get_geometry(full_keypoints)).query(expected_geometry)
    assert is_interior.sum() > 200
    assert distances.max() < 0.01
    assert np.quantile((full_descriptors[indices] * crop_descriptors[is_interior]).sum(axis=1), 0.05) > 0.99


def test_surf_with_threads_matches_serial_result():
    image = np.tile(GREY, (3, 3))
    for expected, actual in zip(features.surf(image), features.surf(image, n_jobs=2), strict=True):
        assert_array_equal(actual, expected)


@given(st.integers(0, 90), st.integers(0, 90), st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_surf_on_small_image_returns_valid_features(height, width, octaves, layers, upright):
    keypoints, descriptors = features.surf(make_texture(0)[:height, :width], 0, octaves, layers, upright)
    assert descriptors.shape == (len(keypoints), 64)
    assert_allclose(np.linalg.norm(descriptors, axis=1), 1, atol=1e-4)
    assert ((keypoints["x"] > 0) & (keypoints["x"] < width) & (keypoints["y"] > 0) & (keypoints["y"] < height)).all()


@given(st.floats(-20, 180), st.floats(-20, 140), st.floats(0.01, 600), st.sampled_from(MODES))
def test_surf_with_input_keypoint_describes_or_omits_it(x, y, size, mode):
    options = {"upright": mode == "upright", "extended": mode == "extended"}
    keypoints, descriptors = features.surf(make_texture(0), keypoints=[(x, y, size)], **options)
    max_count = int(-1 <= x <= 160 and -1 <= y <= 120)
    assert len(keypoints) == len(descriptors) <= max_count
    assert np.isfinite(descriptors).all()


@pytest.mark.parametrize("extract", [features.surf, features.sipf, features.sift])
def test_keypoint_extractor_applies_max_keypoints_input_keypoints_and_mask(extract):
    keypoints, descriptors = extract(GREY)
    assert (np.diff(keypoints["response"]) <= 0).all()
    assert_array_equal(extract(GREY, max_keypoints=50)[0]["response"], keypoints["response"][:50])

    subset_keypoints, subset_descriptors = extract(GREY, keypoints=keypoints[::-7])
    assert_array_equal(get_geometry(subset_keypoints), get_geometry(keypoints[::-7]))
    assert np.median((subset_descriptors * descriptors[::-7]).sum(axis=1)) > 0.999

    mask = np.zeros(GREY.shape, bool)
    mask[:, 300:] = True
    assert extract(GREY, mask=mask)[0]["x"].min() >= 299


def test_threshold_below_one_selects_weak_keypoints_of_low_contrast_image():
    low_contrast = GREY // 16
    candidates, _ = features.surf(low_contrast, 0)
    keypoints, _ = features.surf(low_contrast, 0.5)
    assert keypoints["response"].min() < 1
    assert_array_equal(keypoints, candidates[candidates["response"] > 0.5])


def test_sipf_equals_resized_surf_in_spiral_order():
    surf_cells = features.surf(GREY)[1].reshape(-1, 4, 4, 4)
    resized = np.array([cv2.resize(cells, (3, 3), interpolation=cv2.INTER_CUBIC) for cells in surf_cells])
    spiral_rows = [1, 1, 0, 0, 0, 1, 2, 2, 2]
    spiral_cols = [1, 0, 0, 1, 2, 2, 2, 1, 0]
    expected = resized[:, spiral_rows, spiral_cols].reshape(-1, 36)
    assert_allclose(features.sipf(GREY)[1], expected / np.linalg.norm(expected, axis=1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"threshold": -1}, "`threshold`.*0..255.*got -1"),
        ({"threshold": 1e6}, "`threshold`.*`max_keypoints`"),
        ({"threshold": np.nan}, "`threshold`"),
        ({"threshold": True}, "`threshold`"),
        ({"threshold": None}, "`threshold`"),
        ({"threshold": np.ones((9, 9))}, "`threshold`"),
        ({"octaves": 0}, "octaves"),
        ({"octaves": 500}, "`octaves`"),
        ({"octaves": True}, "`octaves`"),
        ({"layers": 500, "keypoints": [(50, 50, 9)]}, "`layers`"),
        ({"upright": 500}, "`upright`"),
        ({"upright": "False"}, "`upright`"),
        ({"max_keypoints": True}, "`max_keypoints`"),
        ({"mask": np.ones((3, 3))}, "mask has shape"),
        ({"keypoints": [(np.nan, 1, 9)]}, "NaN"),
        ({"max_keypoints": -1}, "max_keypoints"),
        ({"n_jobs": 0}, "jobs"),
    ],
)
@pytest.mark.parametrize("extract", [features.surf, features.sipf])
def test_surf_with_invalid_option_raises(extract, options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        extract(GREY, **options)


def test_surf_with_descriptor_length_as_extended_raises():
    with pytest.raises(ValueError, match="`extended` must be True or False, got 64"):
        features.surf(GREY, extended=64)


def test_surf_accepts_numpy_scalars_and_integer_flags():
    actual = features.surf(GREY, np.float32(400), np.int64(2), np.int32(2), np.True_, 1)
    assert_array_equal(actual[1], features.surf(GREY, 400, 2, 2, True, True)[1])


@pytest.mark.parametrize("upright", [False, True])
def test_surf_with_max_keypoints_describes_only_the_strongest(upright, monkeypatch):
    expected_keypoints, expected_descriptors = features.surf(GREY, upright=upright)
    order_keypoints = Mock(wraps=cpu.argsort_by_locality)  # It precedes both orientation assignment and description.
    monkeypatch.setattr(cpu, "argsort_by_locality", order_keypoints)
    keypoints, descriptors = features.surf(GREY, upright=upright, max_keypoints=50)
    assert {len(call.args[0]) for call in order_keypoints.call_args_list} == {50}
    assert_array_equal(keypoints, expected_keypoints[:50])
    assert_array_equal(descriptors, expected_descriptors[:50])


def make_saturated_image(background):
    """Return an image that maximises the 16-bit sums: 2% of its pixels differ from a black or white background."""
    is_speckle = np.random.default_rng(0).random((301, 333)) < 0.02
    is_speckle[140:160, 150:190] = True
    return np.where(is_speckle, 255 - background, background).astype(np.uint8)


@pytest.mark.parametrize("background", [0, 255])
def test_surf_with_packed_integral_image_equals_unpacked(background, monkeypatch):
    image = make_saturated_image(background)
    keypoints = np.random.default_rng(0).uniform((0, 0, 2), (332, 300, 140), (600, 3))
    packed_descriptors = features.surf(image, keypoints=keypoints)[1]
    monkeypatch.setattr(cpu, "_MAX_PIXELS_TO_PACK", 0)
    assert_array_equal(packed_descriptors, features.surf(image, keypoints=keypoints)[1])


def describe_upright_window(image, x, y, window_size):
    """Return the descriptor of an odd-sized window centred on a pixel, in exact arithmetic up to the patch."""
    radius = window_size // 2
    window = np.pad(image, radius, mode="edge")[y : y + window_size, x : x + window_size]
    weights = np.eye(window_size).repeat(21, axis=0).reshape(21, window_size, window_size).sum(axis=1)
    patch = np.rot90(np.rint(weights @ window @ weights.T / window_size**2), -1)
    gaussian = np.exp(-0.5 * ((np.arange(20)[:, None] - 9.5) / 3.3) ** 2)
    dx = np.diff(patch[1:] + patch[:-1], axis=1) * gaussian * gaussian.T
    dy = np.diff(patch[:, 1:] + patch[:, :-1], axis=0) * gaussian * gaussian.T
    sums = np.dstack([dx, dy, abs(dx), abs(dy)]).reshape(4, 5, 4, 5, 4).sum(axis=(1, 3)).ravel()
    return sums / np.linalg.norm(sums)


@pytest.mark.parametrize("window_size", [11, 21, 43, 101, 255, 257, 401])
@pytest.mark.parametrize("image", [GREY[:301, :333], make_saturated_image(0), make_saturated_image(255)])
def test_upright_surf_equals_area_resized_window(image, window_size):
    positions = [(0, 0), (332, 300), (331, 7), (5, 290), (150, 140), (189, 159)]
    keypoints = [(x, y, (window_size + 0.5) / 2.8) for x, y in positions]
    descriptors = features.surf(image, upright=True, keypoints=keypoints)[1]
    has_gradient = descriptors.any(axis=1)
    with np.errstate(invalid="ignore"):
        expected = np.array([describe_upright_window(image, x, y, window_size) for x, y in positions])
    assert_array_equal(has_gradient, np.isfinite(expected).all(axis=1))
    assert_allclose(descriptors[has_gradient], expected[has_gradient], atol=1e-5 if window_size <= 256 else 5e-3)
