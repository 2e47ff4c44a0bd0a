"""The drop-in classes follow the installed OpenCV on empty results and non-finite descriptors."""

import cv2
import numpy as np
import pytest
from helpers import GREY
from numpy.testing import assert_allclose

from sipcv.opencv import BFMatcher, BOWImgDescriptorExtractor, SIFT_create, SURF_create

BLANK = np.zeros((64, 64), np.uint8)
# OpenCV 5 moved this class to the contrib modules.
OPENCV_BOW_EXTRACTOR = getattr(getattr(cv2, "xfeatures2d", None), "BOWImgDescriptorExtractor", None) or getattr(
    cv2, "BOWImgDescriptorExtractor", None
)


def summarise_result(result):
    """Convert nested tuples of matches and empty arrays to values that can be compared."""
    if isinstance(result, tuple):
        return tuple(map(summarise_result, result))
    if isinstance(result, cv2.DMatch):
        return result.queryIdx, result.trainIdx, result.imgIdx, round(result.distance, 3)
    return (result.shape, result.dtype) if isinstance(result, np.ndarray) else result


@pytest.mark.parametrize("arguments", [(), (0, 3, 0.04, 10, 1.6, cv2.CV_8U, False)])
@pytest.mark.parametrize(
    "call",
    [
        lambda sift: sift.detectAndCompute(BLANK, None),
        lambda sift: sift.detectAndCompute(BLANK[:1, :1], None),
        lambda sift: sift.detectAndCompute(GREY[:64, :64], BLANK),
        lambda sift: sift.detectAndCompute(GREY[:64, :64], None, useProvidedKeypoints=True),
        lambda sift: sift.detect(BLANK),
        lambda sift: sift.compute(BLANK, []),
        lambda sift: sift.compute([BLANK, BLANK], [[], []]),
    ],
)
def test_sift_without_keypoints_equals_opencv(arguments, call):
    assert summarise_result(call(SIFT_create(*arguments))) == summarise_result(call(cv2.SIFT.create(*arguments)))


@pytest.mark.parametrize("create_extractor", [SIFT_create, SURF_create])
def test_extractor_with_12_bit_image_raises(create_extractor):
    with pytest.raises(ValueError, match="12 bits"):
        create_extractor().detectAndCompute(GREY * np.uint16(16), None)


def assert_matchers_agree(queries, targets):
    for cross_check, method, arguments in ((False, "match", ()), (True, "match", ()), (False, "knnMatch", (3,))):
        actual = getattr(BFMatcher(crossCheck=cross_check), method)(queries, targets, *arguments)
        expected = getattr(cv2.BFMatcher(crossCheck=cross_check), method)(queries, targets, *arguments)
        assert summarise_result(actual) == summarise_result(expected)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("set_index", [0, 1])
def test_matcher_with_non_finite_descriptor_equals_opencv(value, set_index):
    descriptors = np.random.default_rng(0).random((2, 20, 128), np.float32)
    descriptors[set_index, 3, 5] = value
    assert_matchers_agree(*descriptors)


@pytest.mark.parametrize(("query_count", "target_count"), [(0, 5), (5, 1), (1, 1), (30, 30)])
def test_matcher_with_small_sets_and_ties_equals_opencv(query_count, target_count):
    queries, targets = np.random.default_rng(0).integers(0, 2, (2, 30, 32)).astype(np.float32)
    assert_matchers_agree(queries[:query_count], targets[:target_count])


def test_matcher_does_not_rescale_sift_descriptors():
    descriptors = np.eye(9, 128, dtype=np.float32)
    assert_matchers_agree(descriptors, descriptors * 512)


@pytest.mark.skipif(OPENCV_BOW_EXTRACTOR is None, reason="requires OpenCV's bag-of-words classes")
@pytest.mark.parametrize(
    ("extractor", "norm"), [(cv2.ORB.create(), cv2.NORM_HAMMING), (cv2.SIFT.create(), cv2.NORM_L2)]
)
def test_bow_extractor_with_binary_or_nan_words_equals_opencv(extractor, norm):
    image = GREY[100:300, 100:300]
    keypoints, descriptors = extractor.detectAndCompute(image, None)
    vocabulary = descriptors[:9].copy()
    if norm == cv2.NORM_L2:
        vocabulary[3] = np.nan
    actual = BOWImgDescriptorExtractor(extractor, BFMatcher(norm))
    expected = OPENCV_BOW_EXTRACTOR(extractor, cv2.BFMatcher(norm))
    actual.setVocabulary(vocabulary)
    expected.setVocabulary(vocabulary)
    assert_allclose(actual.compute(image, keypoints), expected.compute(image, keypoints), atol=1e-6)
    assert actual.compute(image, []) is expected.compute(image, [])
