"""Descriptor matching, compared with a brute-force search."""

import cv2
import numpy as np
import pytest
from helpers import GREY
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from sipcv import features
from sipcv.bench.suites.matching import match_with_numpy
from sipcv.features._matching import integer_search, search

ENLARGED = cv2.resize(GREY, None, fx=1.3, fy=1.3)


@pytest.fixture(params=["default", "principal axes", "without AVX2"])
def search_method(request, monkeypatch):
    if request.param == "principal axes":
        monkeypatch.setattr(integer_search, "_MIN_PAIRS_PER_DESCRIPTOR_FOR_PCA", 0)
    elif request.param == "without AVX2":
        monkeypatch.setattr(search, "has_cpu_feature", lambda name: False)


def match_brute_force(queries, targets, ratio, cross_check, metric="euclidean"):
    distances = np.column_stack([cdist(queries, targets, metric), np.full(len(queries), np.inf)])
    nearest = distances.argmin(axis=1)
    is_match = np.ones(len(queries), bool)
    if ratio is not None:
        sorted_distances = np.sort(distances, axis=1)
        is_match &= (sorted_distances[:, 0] < ratio * sorted_distances[:, 1]) & (len(targets) > 1)
    if cross_check:
        is_match &= distances.argmin(axis=0)[nearest] == np.arange(len(queries))
    return np.column_stack([np.flatnonzero(is_match), nearest[is_match]])


@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.integers(1, 70),
    st.sampled_from([None, 0.77, 0.97, 1]),
    st.booleans(),
    st.integers(0, 99),
)
def test_match_with_ties_equals_brute_force(query_count, target_count, feature_count, ratio, cross_check, seed):
    descriptors = np.random.default_rng(seed).integers(1000, 1003, (query_count + target_count, feature_count))
    queries, targets = np.split(descriptors, [query_count])
    matches = features.match(queries, targets, ratio, cross_check=cross_check)
    assert_array_equal(matches, match_brute_force(queries, targets, ratio, cross_check))


@pytest.mark.parametrize("extract", [features.surf, features.sipf, features.sift])
def test_match_with_pruning_equals_brute_force(extract, search_method):
    _, queries = extract(GREY)
    _, targets = extract(ENLARGED)
    for ratio, cross_check in ((0.75, False), (None, True)):
        matches = features.match(queries, targets, ratio, cross_check=cross_check, n_jobs=2)
        assert_array_equal(matches, match_brute_force(queries, targets, ratio, cross_check))


def make_clustered_descriptors(rng, count, feature_count):
    """Return vectors near a 6-dimensional subspace, whose distance ratios cover the whole range."""
    basis = rng.normal(size=(6, feature_count))
    return rng.normal(size=(count, 6)) @ basis + rng.normal(0, 0.1, (count, feature_count))


DISTORTIONS = {
    "none": lambda values, rng: values,
    "large offset": lambda values, rng: values + 1e5,
    "tiny": lambda values, rng: values * 1e-12,
    "huge": lambda values, rng: values * 1e12,
    "heavy tails": lambda values, rng: values * np.exp(rng.normal(0, 2, (len(values), 1))),
    "duplicates": lambda values, rng: values[rng.integers(0, 150, len(values))],
    "constant": lambda values, rng: values * 0 + 3,
    # The range is estimated from a sample of the targets, so these rows are clipped and their scores overflow.
    "outliers": lambda values, rng: values * np.where(np.arange(len(values)) % 3 == 1, 9, 1)[:, None],
}


@pytest.mark.parametrize("distortion", DISTORTIONS)
@pytest.mark.parametrize("feature_count", [33, 128])
def test_match_with_extreme_distribution_equals_brute_force(distortion, feature_count, search_method):
    rng = np.random.default_rng(0)
    descriptors = DISTORTIONS[distortion](make_clustered_descriptors(rng, 501, feature_count), rng)
    queries, targets = np.split(descriptors.astype(np.float32), [201])
    for ratio in (0.5, 0.8, 0.95, None):
        matches, distances = features.match(queries, targets, ratio, metric="euclidean", return_distances=True)
        assert_array_equal(matches, match_brute_force(queries, targets, ratio, cross_check=False))
        assert_allclose(distances, cdist(queries, targets)[tuple(matches.T)], rtol=1e-5)


@pytest.mark.parametrize("neighbour_count", [1, 3, 32])
def test_nearest_neighbours_equal_sorted_distances(neighbour_count, search_method):
    descriptors = make_clustered_descriptors(np.random.default_rng(0), 400, 64).round().astype(np.float32)
    queries, targets = np.split(descriptors, [100])
    neighbours, _ = search.find_nearest_neighbours(queries, targets, neighbour_count)
    assert_array_equal(neighbours, np.argsort(cdist(queries, targets), axis=1, kind="stable")[:, :neighbour_count])


def test_numpy_baseline_equals_brute_force():
    queries, targets = np.split(make_clustered_descriptors(np.random.default_rng(0), 900, 64), [600])
    assert_array_equal(match_with_numpy(queries, targets), match_brute_force(queries, targets, 0.75, False))


@pytest.mark.parametrize("empty", [None, [], np.empty((0, 64))])
def test_match_with_empty_descriptors_returns_no_matches(empty):
    assert features.match(empty, np.ones((3, 64))).shape == (0, 2)
    matches, distances = features.match(np.ones((3, 64)), empty, return_distances=True)
    assert (matches.shape, distances.shape) == ((0, 2), (0,))


def test_match_with_one_target_passes_only_without_ratio_test():
    descriptors = np.eye(5, 64)
    assert features.match(descriptors, descriptors[:1]).shape == (0, 2)
    assert features.match(descriptors, descriptors[2:3], None, cross_check=True).tolist() == [[2, 0]]


def test_match_with_orb_descriptors_equals_opencv_hamming_matcher(search_method):
    queries, targets = (cv2.ORB.create().detectAndCompute(image, None)[1] for image in (GREY, ENLARGED))
    expected = [
        (nearest.queryIdx, nearest.trainIdx, nearest.distance)
        for nearest, second in cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(queries, targets, 2)
        if nearest.distance < 0.75 * second.distance
    ]
    assert len(expected) > 100
    assert_array_equal(np.column_stack(features.match(queries, targets, return_distances=True)), expected)
    query_bits, target_bits = (np.unpackbits(values, axis=1).astype(bool) for values in (queries, targets))
    assert_array_equal(np.column_stack(features.match(query_bits, target_bits, return_distances=True)), expected)


def test_match_with_64_byte_descriptors_requires_metric():
    queries, targets = np.random.default_rng(0).integers(0, 256, (2, 40, 64), np.uint8)
    with pytest.raises(ValueError, match='metric="hamming"'):
        features.match(queries, targets)
    expected = match_brute_force(np.unpackbits(queries, axis=1), np.unpackbits(targets, axis=1), None, True, "hamming")
    assert_array_equal(features.match(queries, targets, None, cross_check=True, metric="hamming"), expected)
    expected = match_brute_force(queries, targets, None, False)
    assert_array_equal(features.match(queries, targets, None, metric="euclidean"), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_match_between_unit_and_opencv_sift_uses_units_of_queries(dtype):
    unit_descriptors = features.sift(GREY, max_keypoints=300)[1]
    opencv_descriptors = cv2.SIFT.create(300).detectAndCompute(ENLARGED, None)[1].astype(dtype)
    for queries, targets, scale in (
        (unit_descriptors, opencv_descriptors, 1 / 512),
        (opencv_descriptors, unit_descriptors, 512),
        (opencv_descriptors[::-1], opencv_descriptors, 1),
    ):
        scaled_targets = targets.astype(float) * scale
        matches, distances = features.match(queries, targets, return_distances=True)
        assert len(matches) > 50
        assert_array_equal(matches, match_brute_force(queries, scaled_targets, 0.75, False))
        assert_allclose(distances, cdist(queries, scaled_targets)[tuple(matches.T)], rtol=1e-5)


def test_match_with_unnormalised_query_of_nearly_unit_norm_equals_brute_force():
    targets = np.random.default_rng(0).random((50, 64)) / 2
    targets[7] *= 0.97 / np.linalg.norm(targets[7])
    assert features.match(targets[7:8], targets).tolist() == [[0, 7]]


@pytest.mark.parametrize("scale", [0.1, 2, 512])
def test_match_with_differently_scaled_sets_raises(scale):
    descriptors = np.eye(9, 64)
    with pytest.raises(ValueError, match="different scales"):
        features.match(descriptors, descriptors * scale)
    assert len(features.match(descriptors, descriptors * scale, None, metric="euclidean")) == 9


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"metric": "cosine"}, "`metric` must be"),
        ({"metric": "hamming"}, "bool or uint8"),
        ({"ratio": True}, "`ratio`"),
    ],
)
def test_match_with_invalid_option_raises(options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        features.match(np.eye(3), np.eye(3), **options)


@pytest.mark.parametrize(
    ("targets", "expected_message"),
    [
        ([[1, 2, 3]], "different lengths"),
        ([[1, np.nan]], "finite"),
        ([[1, -np.inf]], "finite"),
        ([[1, 2j]], "real numbers"),
        (np.zeros(3, features.KEYPOINT), "real numbers"),
        ([1, 2], r"got shape \(2,\)"),
    ],
)
def test_match_with_invalid_descriptors_raises(targets, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        features.match([[1, 2]], targets)
