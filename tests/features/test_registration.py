import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from sipcv import OptionError, features
from sipcv.features._registration.geometry import is_plausible

TEMPLE = load_sample_image("china.jpg")
FLOWER = load_sample_image("flower.jpg")
SIMILARITY = np.vstack([cv2.getRotationMatrix2D((160, 140), 20, 1.2), [0, 0, 1]])
MATRICES = {
    "similarity": SIMILARITY,
    "affine": SIMILARITY @ [[1, 0.2, -20], [0, 0.9, 10], [0, 0, 1]],
    "homography": SIMILARITY @ [[1, 0, 0], [0, 1, 0], [6e-4, -3e-4, 1]],
}


def make_terrain(seed, shape=(280, 320)):
    """Return float32 noise in 0..1 with detail at several scales."""
    rng = np.random.default_rng(seed)
    layers = (rng.random((shape[0] // scale, shape[1] // scale), np.float32) for scale in (3, 8, 20))
    total = sum(cv2.resize(layer, shape[::-1], interpolation=cv2.INTER_CUBIC) for layer in layers)
    return (total / 3).clip(0, 1)


def warp_image(image, matrix, fill_value=0):
    return cv2.warpPerspective(image, matrix, image.shape[1::-1], borderValue=fill_value)


def make_translation(x, y):
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def assert_registered(result, expected_matrix, shape=(280, 320), tolerance=0.5):
    assert result.is_reliable, result.reason
    corners = np.float64([[[0, 0], [1, 0], [1, 1], [0, 1]]]) * shape[1::-1]
    differences = cv2.perspectiveTransform(corners, result.matrix) - cv2.perspectiveTransform(corners, expected_matrix)
    assert np.linalg.norm(differences, axis=2).max() < tolerance


def draw_banner(photo, top, bottom):
    result = photo.copy()
    result[top:bottom] = (170, 20, 30)
    lines = ["BREAKING NEWS: river bursts its banks", "Live 24 | Thousands told to quit homes", "#storm, 7 PM update"]
    for line, y in zip(lines, range(top + 28, bottom, 32), strict=False):
        cv2.putText(result, line, (8, y), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    return result


TERRAIN = make_terrain(0)


@pytest.mark.parametrize("model", MATRICES)
def test_each_model_recovers_its_matrix(model):
    result = features.estimate_transform(TERRAIN, warp_image(TERRAIN, MATRICES[model]), model)
    assert_registered(result, MATRICES[model])
    assert result.reason == ""
    assert result.inlier_count == result.inliers.sum() > 100
    projected = cv2.perspectiveTransform(result.source_points[None], result.matrix)[0]
    residuals = np.linalg.norm(projected - result.target_points, axis=1)[result.inliers]
    assert result.rms_error == pytest.approx(np.sqrt(np.mean(residuals**2)))
    assert (result.matrix[2].tolist() == [0, 0, 1]) == (model != "homography")


@pytest.mark.parametrize("model", MATRICES)
def test_result_is_independent_of_opencv_seed(model):
    matrices = []
    for seed in (1, 2):
        cv2.setRNGSeed(seed)
        matrices.append(features.estimate_transform(TERRAIN, warp_image(TERRAIN, SIMILARITY), model).matrix)
    np.testing.assert_array_equal(*matrices)


@pytest.mark.parametrize(
    ("convert", "fill_value"),
    [
        pytest.param(lambda values: values.astype(np.uint16), 0, id="12 bits"),
        pytest.param(lambda values: values.astype(">u2"), 65535, id="big-endian"),
        pytest.param(lambda values: values.astype(np.int16), -9999, id="int16"),
        pytest.param(lambda values: values, -12345, id="unusual no-data"),
        pytest.param(lambda values: values / 100 - 40, np.nan, id="decibels"),
        pytest.param(lambda values: values, np.finfo(np.float32).min, id="float32 minimum"),
        pytest.param(lambda values: np.ma.masked_equal(values.astype(np.int32), 1500), 1500, id="masked"),
        pytest.param(lambda values: np.dstack([values, values / 2, values * 0, values + 9]), 0, id="4 bands"),
        pytest.param(lambda values: np.stack([values] * 13).astype(np.uint16), 0, id="13 bands first"),
        pytest.param(lambda values: np.dstack([values / 12] * 3 + [(values > 0) * 255]).astype("u1"), 0, id="RGBA"),
        pytest.param(lambda values: Image.fromarray(values.astype(np.uint16)), 0, id="Pillow I;16"),
        pytest.param(lambda values: Image.fromarray((values / 12).astype(np.uint8)).convert("P"), 0, id="palette"),
    ],
)
def test_scene_formats_and_no_data_borders(convert, fill_value):
    target = warp_image(TERRAIN * 2000 + 1000, SIMILARITY)
    target[target < 1000] = fill_value
    target[:, :80] = fill_value
    result = features.estimate_transform((TERRAIN * 255).astype(np.uint8), convert(target))
    assert_registered(result, SIMILARITY)
    assert result.coverage > 0.9


def test_half_flooded_scene_is_reliable():
    flooded = TERRAIN.copy()
    flooded[140:] = make_terrain(1)[140:] / 4
    assert_registered(features.estimate_transform(TERRAIN, warp_image(flooded, SIMILARITY)), SIMILARITY, tolerance=1)


def test_partial_overlap_is_reliable():
    result = features.estimate_transform(TEMPLE[:, :370], TEMPLE[:, 270:])
    assert_registered(result, make_translation(-270, 0))
    assert result.overlap == pytest.approx(100 / 370, abs=0.02)


def test_speckled_scenes_are_registered():
    speckle = np.random.default_rng(0).gamma(10, 0.1, (2, *TERRAIN.shape))
    result = features.estimate_transform(TERRAIN * speckle[0], (TERRAIN * speckle[1])[9:, 5:], "similarity")
    assert_registered(result, make_translation(-5, -9), tolerance=1)


def test_scene_is_registered_under_a_shared_banner():
    images = (draw_banner(image, 320, 427) for image in (TEMPLE, warp_image(TEMPLE, SIMILARITY)))
    assert_registered(features.estimate_transform(*images), SIMILARITY)


def test_large_scene_has_full_resolution_accuracy_in_bounded_memory():
    scene = (make_terrain(0, (4000, 4000)) * 4000).astype(np.uint16)
    features.estimate_transform(TERRAIN, TERRAIN)  # Loading the kernels allocates memory.
    tracemalloc.start()
    try:
        result = features.estimate_transform(scene[13:, 31:], scene[:3500], "affine")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_registered(result, make_translation(31, 13), scene.shape, tolerance=0.05)
    assert peak_bytes < 4 * scene.size  # One float32 copy.


@pytest.mark.parametrize(
    ("source_rows", "target_rows"),
    [((0, 0), (0, 0)), ((320, 427), (320, 427)), ((160, 267), (160, 267)), ((320, 427), (0, 107))],
    ids=["no banner", "bottom", "centre", "opposite edges"],
)
def test_unrelated_photos_are_not_reliable(source_rows, target_rows):
    result = features.estimate_transform(draw_banner(TEMPLE, *source_rows), draw_banner(FLOWER, *target_rows))
    assert not result.is_reliable
    assert ("banner" in result.reason) == (source_rows != (0, 0))


def test_shared_textured_margins_are_not_reliable():
    target = TERRAIN.copy()
    target[45:-45] = make_terrain(1)[45:-45]
    assert "margin" in features.estimate_transform(TERRAIN, target).reason


def test_repeated_pattern_is_not_reliable():
    pattern = np.tile(TERRAIN[:50, :60], (7, 7))
    assert not features.estimate_transform(pattern[:280, :320], pattern[62:342, 75:395]).is_reliable
    # A shift by whole periods gives identical pixels.
    assert "repeated" in features.estimate_transform(pattern[:280, :320], pattern[50:330, 60:380]).reason


def test_inadequate_model_is_not_reliable():
    target = warp_image(TERRAIN, np.diag([1.03, 1, 1]))
    assert "similarity" in features.estimate_transform(TERRAIN, target, "similarity").reason


@pytest.mark.parametrize(
    "matrix",
    [np.diag([-1.0, 1, 1]), np.diag([1, 0.01, 1]), np.array([[1, 0, 0], [0, 1, 0], [-0.015, 0, 1]])],
    ids=["reflection", "collapse", "horizon"],
)
def test_degenerate_matrix_is_implausible(matrix):
    corners = np.float64([[0, 0], [100, 0], [100, 100], [0, 100]])
    assert is_plausible(MATRICES["homography"], corners)
    assert not is_plausible(matrix, corners)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "image", [np.zeros((99, 99), np.uint8), np.full((99, 99), np.nan), np.ones((1, 1)), np.ones((0, 5)), TERRAIN[:1]]
)
def test_blank_or_tiny_image_has_no_matrix(image):
    for result in (features.estimate_transform(image, TERRAIN), features.estimate_transform(TERRAIN, image)):
        assert (result.matrix, result.is_reliable, result.inliers.shape) == (None, False, (0,))


def test_invalid_arguments_are_named():
    with pytest.raises(OptionError, match=r"`model`.*'rigid'"):
        features.estimate_transform(TERRAIN, TERRAIN, "rigid")
    with pytest.raises(TypeError, match=r"`source_image`.*str"):
        features.estimate_transform("before.tif", TERRAIN)
    with pytest.raises(ValueError, match=r"`target_image`.*\(9,\)"):
        features.estimate_transform(TERRAIN, np.ones(9))
