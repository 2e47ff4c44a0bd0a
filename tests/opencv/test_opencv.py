import cv2
import numpy as np
import pytest
from helpers import CHINA, GREY
from numpy.testing import assert_allclose, assert_array_equal

from sipcv import features
from sipcv.opencv import BFMatcher, BOWImgDescriptorExtractor, BOWKMeansTrainer, SIFT_create, SURF_create

BGR = np.ascontiguousarray(CHINA[..., ::-1])
MASK = np.uint8(GREY > 60)


def to_match_array(matches):
    return np.array([(match.queryIdx, match.trainIdx, match.imgIdx, match.distance) for match in np.ravel(matches)])


def compute_median_similarity(sift_descriptors, other_descriptors):
    """Return the median cosine similarity. SIFT descriptors have a norm of 512."""
    return np.median((sift_descriptors * other_descriptors).sum(axis=1)) / 512**2


@pytest.mark.parametrize("matcher_class", [BFMatcher, cv2.BFMatcher, cv2.FlannBasedMatcher])
def test_surf_matches_on_panorama_pair_recover_homography(matcher_class):
    expected_homography = np.array([[0.95, 0.12, -170], [-0.1, 0.97, 40], [1e-4, 0, 1]])
    left = BGR[:, :420]
    right = cv2.warpPerspective(BGR, expected_homography, (420, 427))
    surf = SURF_create(hessianThreshold=400)
    left_keypoints, left_descriptors = surf.detectAndCompute(left, None)
    right_keypoints, right_descriptors = surf.detectAndCompute(right, None)
    neighbours = matcher_class().knnMatch(left_descriptors, right_descriptors, k=2)
    matches = [nearest for nearest, second in neighbours if nearest.distance < 0.7 * second.distance]
    source = np.float32([left_keypoints[match.queryIdx].pt for match in matches])
    target = np.float32([right_keypoints[match.trainIdx].pt for match in matches])
    homography, _ = cv2.findHomography(source, target, cv2.RANSAC, 3)
    corners = np.float32([[[200, 100], [400, 100], [400, 400], [200, 400]]])
    expected_corners = cv2.perspectiveTransform(corners, expected_homography)
    assert_allclose(cv2.perspectiveTransform(corners, homography), expected_corners, atol=1.5)
    drawing = cv2.drawKeypoints(left, left_keypoints, None, flags=cv2.DRAW_MATCHES_FLAGS_DRAW_RICH_KEYPOINTS)
    assert (drawing != left).any()


@pytest.mark.parametrize("image", [BGR, np.dstack([BGR, np.zeros_like(GREY)]), BGR / 255, cv2.UMat(BGR)], ids=type)
def test_surf_interprets_colour_image_as_bgr(image):
    expected_keypoints, expected_descriptors = features.surf(CHINA)
    keypoints, descriptors = SURF_create().detectAndCompute(image, None)
    assert_array_equal(descriptors, expected_descriptors)
    records = [
        (*point.pt, point.size, point.angle, point.response, point.octave, point.class_id) for point in keypoints
    ]
    assert records == expected_keypoints.tolist()


def test_surf_detect_then_compute_equals_detect_and_compute():
    surf = SURF_create(300, extended=True)
    keypoints, descriptors = surf.compute(GREY, surf.detect(GREY, MASK))
    assert_array_equal(descriptors, surf.detectAndCompute(GREY, MASK)[1])
    assert descriptors.shape == (len(keypoints), surf.descriptorSize())
    assert_array_equal(surf.compute([GREY], surf.detect([GREY], [MASK]))[1][0], descriptors)


def test_surf_setters_change_descriptors():
    surf = SURF_create()
    settings = {"HessianThreshold": 5000, "NOctaves": 2, "NOctaveLayers": 2, "Upright": True, "Extended": True}
    for name, value in settings.items():
        getattr(surf, "set" + name)(value)
        assert getattr(surf, "get" + name)() == value
    assert_array_equal(surf.detectAndCompute(GREY, None)[1], features.surf(GREY, 5000, 2, 2, True, True)[1])


def test_surf_without_keypoints_returns_none_descriptors():
    assert SURF_create().detectAndCompute(np.zeros((99, 99), np.uint8), None) == ((), None)
    assert SURF_create().compute(GREY, []) == ((), None)


def test_surf_with_none_image_raises():
    with pytest.raises(ValueError, match="imread"):
        SURF_create().detect(None)


def test_surf_rejects_opencv_2_attribute_assignment():
    with pytest.raises(AttributeError):
        SURF_create().hessianThreshold = 50


def test_surf_detect_accepts_single_channel_and_empty_masks():
    surf = SURF_create()
    masked_count = len(surf.detect(GREY, MASK))
    assert len(surf.detect(GREY, MASK[..., None])) == masked_count
    assert masked_count < len(surf.detect(GREY, np.empty(0)))


def test_surf_compute_retains_keypoints_outside_image():
    keypoints = [cv2.KeyPoint(x, y, 20) for x, y in [(-3, 50), (100, 100), (642, 429)]]
    described_keypoints, _ = SURF_create().compute(GREY, keypoints)
    assert [keypoint.pt for keypoint in described_keypoints] == [keypoint.pt for keypoint in keypoints]


@pytest.mark.parametrize("size", [4, 6])
def test_surf_small_keypoint_has_same_oriented_and_upright_descriptor(size):
    """At 270 degrees the rotated sampler must agree with the upright sampler, whose upsampling is exact."""
    ramp = np.add.outer(-9 * np.arange(20), np.zeros(20)) + 200 + np.random.default_rng(0).normal(0, 2, (20, 1))
    image = ramp.astype("u1")
    centre = 10 - (int(2.8 * size) % 2 == 0) / 2
    keypoints = [cv2.KeyPoint(centre, centre, size)]
    oriented_keypoints, oriented_descriptors = SURF_create(upright=False).compute(image, keypoints)
    _, upright_descriptors = SURF_create(upright=True).compute(image, keypoints)
    assert oriented_keypoints[0].angle == pytest.approx(270, abs=0.1)
    assert (oriented_descriptors * upright_descriptors).sum() > 0.9995


def test_surf_settings_round_trip_through_file(tmp_path):
    path = str(tmp_path / "settings.yml")
    SURF_create(321, 2, 4, True, True).write(path)
    surf = SURF_create()
    surf.read(path)
    surf.clear()
    assert surf.getHessianThreshold() == 321
    assert surf.getNOctaves() == 2
    assert surf.descriptorSize() == 128
    assert surf.getUpright() is True


@pytest.mark.parametrize("options", [{}, {"contrastThreshold": 0.08, "edgeThreshold": 5}, {"nOctaveLayers": 4}])
def test_sift_keypoints_are_interchangeable_with_opencv(options):
    sift = SIFT_create(**options)
    opencv_sift = cv2.SIFT.create(**options)
    keypoints, descriptors = sift.detectAndCompute(BGR, MASK)
    opencv_keypoints = opencv_sift.detect(BGR, MASK)
    assert len(keypoints) == pytest.approx(len(opencv_keypoints), rel=0.01)
    assert compute_median_similarity(descriptors, opencv_sift.compute(BGR, keypoints)[1]) > 0.995
    _, actual = sift.compute(BGR, opencv_keypoints)
    _, expected = opencv_sift.compute(BGR, opencv_keypoints)
    assert compute_median_similarity(actual, expected) > 0.995
    grid = [cv2.KeyPoint(x, 99, 16) for x in range(0, 600, 50)]
    assert_array_equal(sift.compute(GREY, grid)[1], opencv_sift.compute(GREY, grid)[1])


def test_matcher_results_equal_opencv():
    _, queries = features.surf(GREY)
    _, all_targets = features.surf(GREY[5:, 9:] // 2)
    for cross_check in (False, True):
        actual = BFMatcher(crossCheck=cross_check).match(queries, all_targets)
        expected = cv2.BFMatcher(crossCheck=cross_check).match(queries, all_targets)
        assert_allclose(to_match_array(actual), to_match_array(expected), atol=1e-5)
    for targets in (all_targets, all_targets[:2]):
        actual = BFMatcher().knnMatch(queries, targets, k=3)
        expected = cv2.BFMatcher().knnMatch(queries, targets, k=3)
        assert_allclose(to_match_array(actual), to_match_array(expected), atol=1e-5)
    binary_descriptors = np.packbits(queries > 0, axis=1)
    matches = BFMatcher(cv2.NORM_HAMMING).match(binary_descriptors, binary_descriptors)
    assert {match.distance for match in matches} == {0}


def test_bow_extractor_returns_histogram_of_nearest_words():
    surf = SURF_create()
    keypoints, descriptors = surf.detectAndCompute(GREY, None)
    trainer = BOWKMeansTrainer(20)
    trainer.add(descriptors)
    vocabulary = trainer.cluster()
    extractor = BOWImgDescriptorExtractor(surf, BFMatcher())
    extractor.setVocabulary(vocabulary)
    word_indices = [match.trainIdx for match in cv2.BFMatcher().match(descriptors, vocabulary)]
    expected = np.bincount(word_indices, minlength=20) / trainer.descriptorsCount()
    assert_allclose(extractor.compute(GREY, keypoints), [expected], atol=1e-6)
