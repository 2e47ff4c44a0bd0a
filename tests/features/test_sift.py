"""SIFT, compared with OpenCV."""

import cv2
import numpy as np
import pytest
from helpers import FLOWER, GREY, make_texture
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import KDTree

from sipcv import features
from sipcv.features._sift import extractors, octaves, scale_space
from sipcv.features._sift.selection import KeypointSelector


@pytest.mark.parametrize(
    "grey",
    [GREY, FLOWER[..., 1], make_texture(0, 33, 301), make_texture(1, 301, 47), make_texture(2, 64, 64)],
    ids=lambda grey: str(grey.shape),
)
def test_sift_matches_opencv(grey):
    opencv_keypoints, opencv_descriptors = cv2.SIFT.create().detectAndCompute(grey, None)
    keypoints, descriptors = features.sift(grey)
    expected = np.array([(*keypoint.pt, keypoint.size, keypoint.angle / 10) for keypoint in opencv_keypoints])
    actual = np.column_stack([keypoints["x"], keypoints["y"], keypoints["size"], keypoints["angle"] / 10])
    distances, indices = KDTree(actual).query(expected)
    reverse_distances, _ = KDTree(expected).query(actual)
    assert np.mean(distances < 0.1) > 0.98
    assert np.mean(reverse_distances < 0.1) > 0.98
    assert np.median((descriptors[indices] * opencv_descriptors).sum(axis=1)) / 512 > 0.995


def test_sift_with_threads_or_input_keypoints_matches_serial_detection():
    grey = np.vstack([GREY, GREY[::-1]])[:, :300]
    expected_keypoints, expected_descriptors = features.sift(grey)
    for options in ({"n_jobs": 3}, {"keypoints": expected_keypoints, "n_jobs": 2}):
        keypoints, descriptors = features.sift(grey, **options)
        assert_array_equal(keypoints, expected_keypoints)
        assert np.mean(np.abs(descriptors - expected_descriptors).max(axis=1) < 0.01) > 0.999


@pytest.mark.parametrize("n_jobs", [1, 2, 5])
def test_sift_does_not_depend_on_thread_count_or_uninitialised_memory(monkeypatch, n_jobs):
    grey = np.vstack([GREY, GREY[::-1]])[:, 200:328]
    expected = features.sift(grey)
    monkeypatch.setattr(scale_space, "allocate_pooled", lambda shape, dtype: np.full(shape, np.nan, dtype))
    monkeypatch.setattr(octaves, "allocate_aligned", lambda shape, dtype=np.float32: np.full(shape, -1).astype(dtype))
    for actual_array, expected_array in zip(features.sift(grey, n_jobs=n_jobs), expected, strict=True):
        assert_array_equal(actual_array, expected_array)


@pytest.mark.parametrize("max_keypoints", [0, 1, 77, 600, 10**6])
@pytest.mark.parametrize(
    ("grey", "options"),
    [
        (GREY, {}),
        (GREY, {"mask": GREY < 100, "upright": True}),
        (np.tile(make_texture(0, 64, 64), (8, 4)), {"n_jobs": 2}),
    ],
    ids=["default", "masked", "tied responses"],
)
def test_sift_with_max_keypoints_returns_prefix_of_full_result(grey, options, max_keypoints):
    limited = features.sift(grey, max_keypoints=max_keypoints, **options)
    for actual, expected in zip(limited, features.sift(grey, **options), strict=True):
        assert_array_equal(actual, expected[:max_keypoints])


def test_sift_with_max_keypoints_skips_most_descriptors():
    options = octaves.SiftOptions(0.04, 10.0, upright=False, compute_descriptors=True)
    _, all_descriptors = octaves.detect_in_octaves(GREY, options, KeypointSelector(None, None), 1)
    _, descriptors = octaves.detect_in_octaves(GREY, options, KeypointSelector(None, 50), 1)
    assert len(descriptors) < len(all_descriptors) / 4


def test_sift_returns_distinct_keypoints_from_several_batches(monkeypatch):
    expected_keypoints, _ = features.sift(GREY, threshold=0)
    assert len(np.unique(expected_keypoints)) == len(expected_keypoints)
    selector = KeypointSelector(None, None)
    selector.batch_size = 1
    monkeypatch.setattr(extractors, "KeypointSelector", lambda mask, max_keypoints: selector)
    assert_array_equal(features.sift(GREY, threshold=0)[0], expected_keypoints)


@pytest.mark.parametrize("threshold", [500, 1, 0.6, -0.01, np.nan, np.inf, True, False, "0.04", None])
def test_sift_with_invalid_threshold_raises(threshold):
    with pytest.raises(ValueError, match=r"`threshold`.*0 to 0\.5.*`max_keypoints`"):
        features.sift(GREY, threshold)


@pytest.mark.parametrize("upright", [3, 0.04, "False", None, GREY > 0], ids=type)
def test_sift_with_invalid_upright_raises(upright):
    with pytest.raises(ValueError, match="`upright` must be True or False"):
        features.sift(GREY, upright=upright)


@pytest.mark.parametrize("max_keypoints", [True, -1, 0.5])
def test_sift_with_invalid_max_keypoints_raises(max_keypoints):
    with pytest.raises(ValueError, match="`max_keypoints` must be an integer"):
        features.sift(GREY, max_keypoints=max_keypoints)


def test_sift_threshold_range_includes_the_strongest_blob():
    def count_keypoints(radius, threshold):
        disc = cv2.circle(np.zeros((128, 128), np.uint8), (64, 64), radius, 255, -1)
        return len(features.sift(disc, np.float32(threshold), upright=np.True_)[0])

    assert any(count_keypoints(radius, 0.48) for radius in range(4, 12))


@given(st.integers(2, 90), st.integers(2, 90), st.integers(1, 40))
def test_dense_sift_matches_opencv_at_every_grid_point(height, width, step):
    grey = make_texture(0)[:height, :width].copy()
    keypoints, descriptors = features.dense_sift(grey, step)
    if len(keypoints):
        packed_octave = 255 | 3 << 8  # Octave -1, layer 3.
        opencv_keypoints = [cv2.KeyPoint(x, y, size, 0, 0, packed_octave) for x, y, size, *_ in keypoints.tolist()]
        _, expected = cv2.SIFT.create().compute(grey, opencv_keypoints)
        expected /= np.maximum(np.linalg.norm(expected, axis=1, keepdims=True), 1)
        assert_allclose(descriptors, expected, atol=0.01)
