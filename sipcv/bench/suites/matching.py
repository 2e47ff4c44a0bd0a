"""Feature matching between a photo and a transformed copy, compared with OpenCV and faiss."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sipcv import features, opencv
from sipcv._compute.image_conversion import to_grey
from sipcv.bench.baselines.faiss_import import import_faiss
from sipcv.bench.baselines.opencv_client import OPENCV_SURF, OpenCVClient
from sipcv.bench.context import SuiteContext, make_mosaic
from sipcv.bench.timing import SIPCV, Measure, Tools

TRANSFORMS: dict[str, dict[str, Any]] = {
    "turned 15°": {"angle": 15},
    "turned 45°": {"angle": 45},
    "turned 100°": {"angle": 100},
    "scaled 0.6": {"scale": 0.6},
    "scaled 1.5": {"scale": 1.5},
    "in perspective": {"tilt": 0.3},
    "blurred, σ 2": {"blur": 2},
    "JPEG quality 15": {"quality": 15},
}
"""For each task, the arguments of `transform_image`."""

_RATIO_THRESHOLD = 0.8
_TOLERANCE_PIXELS = 3.0
_ACCURACY_PHOTO_COUNT = 8
_TIMING_PHOTO_COUNT = 6
_DESCRIPTOR_COUNTS = 500, 2000, 11_000
_NUMPY_BLOCK_SIZE = 512

PointFeatures = tuple[NDArray[Any], NDArray[Any]]
"""Keypoint coordinates of shape (n_keypoints, 2), and their descriptors."""


def extract_surf_features(grey: NDArray[np.uint8]) -> PointFeatures:
    keypoints, descriptors = features.surf(grey)
    return np.column_stack([keypoints["x"], keypoints["y"]]), descriptors


def transform_image(
    grey: Any, angle: float = 0, scale: float = 1, tilt: float = 0, blur: float = 0, quality: int = 0
) -> tuple[NDArray[np.uint8], NDArray[np.float64]]:
    """Return a warped, then optionally blurred and JPEG-compressed copy of ``grey``, and its homography."""
    height, width = grey.shape
    homography = np.vstack([cv2.getRotationMatrix2D((width / 2, height / 2), angle, scale), [tilt / width, 0, 1]])
    grey = cv2.warpPerspective(grey, homography, (width, height))
    if blur:
        grey = cv2.GaussianBlur(grey, (0, 0), blur)
    if quality:
        _, jpeg = cv2.imencode(".jpg", grey, [cv2.IMWRITE_JPEG_QUALITY, quality])
        grey = cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)
    return grey, homography


def collect_descriptors(
    extract: Callable[..., Any], photos: list[NDArray[np.uint8]], count: int, start_angle: int = 0, scale: float = 1
) -> NDArray[np.float32]:
    """Return ``count`` descriptors from ``photos`` and from as many rotated copies as are needed."""
    descriptor_sets: list[NDArray[np.float32]] = []
    collected_count = 0
    for angle, photo in itertools.product(range(start_angle, 1000, 7), photos):
        rotated, _ = transform_image(to_grey(photo), angle, scale)
        _, descriptors = extract(rotated)
        descriptor_sets.append(descriptors)
        collected_count += len(descriptors)
        if collected_count >= count:
            return np.concatenate(descriptor_sets)[:count]
    raise ValueError(f"`photos` must have enough detail for {count:,} descriptors, got {collected_count:,}")


def count_correct_matches(query: PointFeatures, train: PointFeatures, homography: NDArray[np.float64]) -> int:
    """Count the matches that pass Lowe's ratio test and agree with ``homography`` to within three pixels."""
    query_points, query_descriptors = query
    train_points, train_descriptors = train
    if len(query_points) == 0 or len(train_points) < 2:
        return 0
    query_indices, train_indices = _match_with_opencv(query_descriptors, train_descriptors, _RATIO_THRESHOLD)
    expected = cv2.perspectiveTransform(query_points[None].astype(float), homography)[0]
    errors = np.linalg.norm(expected[query_indices] - train_points[train_indices], axis=1)
    return int((errors < _TOLERANCE_PIXELS).sum())


def _match_with_opencv(query: NDArray[Any], train: NDArray[Any], ratio_threshold: float) -> tuple[list[int], list[int]]:
    """Return the query and train indices of the brute-force matches that pass the ratio test."""
    neighbours = cv2.BFMatcher(cv2.NORM_L2).knnMatch(query, train, 2)
    matches = [best for best, second in neighbours if best.distance < ratio_threshold * second.distance]
    return [match.queryIdx for match in matches], [match.trainIdx for match in matches]


def benchmark_match_accuracy(context: SuiteContext) -> Iterator[Measure]:
    """Count the correct SURF matches under each of `TRANSFORMS`."""
    extractors: dict[str, Callable[[NDArray[np.uint8]], PointFeatures]] = {SIPCV: extract_surf_features}
    if context.opencv_client:
        extractors[OPENCV_SURF] = context.opencv_client.extract_features
    images = [to_grey(photo) for photo in context.photos[:_ACCURACY_PHOTO_COUNT]]
    original_features = {tool: list(map(extractor, images)) for tool, extractor in extractors.items()}

    for task, parameters in list(TRANSFORMS.items())[: 1 if context.smoke_test else None]:
        copies = [transform_image(image, **parameters) for image in images]
        for tool, extractor in extractors.items():
            match_count = 0
            for original, (copy, homography) in zip(original_features[tool], copies, strict=True):
                match_count += count_correct_matches(original, extractor(copy), homography)
            yield Measure(task, tool, match_count, "matches")


def benchmark_sift(context: SuiteContext) -> Iterator[Measure]:
    """Time SIFT against OpenCV's, and measure how closely their features and matches agree."""
    photos = [to_grey(photo) for photo in context.photos[-_TIMING_PHOTO_COUNT:]]
    extractors: dict[str, Callable[..., Any]] = {
        SIPCV: features.sift,
        "SIFT_create": partial(opencv.SIFT_create().detectAndCompute, mask=None),
        "OpenCV": partial(cv2.SIFT.create().detectAndCompute, mask=None),
    }

    def make_tools(images: list[NDArray[np.uint8]]) -> Tools:
        return {tool: partial(_extract_from_images, extractor, images) for tool, extractor in extractors.items()}

    limited_tools: Tools = {
        "max_keypoints=500": partial(_extract_from_images, partial(features.sift, max_keypoints=500), photos)
    }
    yield from context.time_tools("SIFT, a photo", {**make_tools(photos), **limited_tools}, len(photos))
    for height, width in (128, 128), (255, 383):
        crops = [make_mosaic([photo], height, width) for photo in photos]
        yield from context.time_tools(f"SIFT, {width}×{height}", make_tools(crops), len(crops))
    if not context.smoke_test:
        tools = make_tools([make_mosaic(photos, 4000, 6000)])
        yield from context.time_tools("SIFT, 6000×4000", tools, min_rounds=1, warm_up=[tools[SIPCV]])
    yield from _measure_sift_agreement(extractors["SIFT_create"], extractors["OpenCV"], photos)


def _extract_from_images(extractor: Callable[..., Any], images: list[NDArray[np.uint8]]) -> list[Any]:
    return list(map(extractor, images))


def _measure_sift_agreement(
    extractor: Callable[..., Any], baseline: Callable[..., Any], photos: list[NDArray[np.uint8]]
) -> Iterator[Measure]:
    common_fractions = []
    median_cosines = []
    total_matches = 0
    total_baseline_matches = 0
    for photo in photos:
        keypoints, descriptors, match_count = _evaluate_extractor(extractor, photo)
        baseline_keypoints, baseline_descriptors, baseline_match_count = _evaluate_extractor(baseline, photo)
        total_matches += match_count
        total_baseline_matches += baseline_match_count
        distances, nearest_indices = KDTree(keypoints).query(baseline_keypoints)
        reverse_distances, _ = KDTree(baseline_keypoints).query(keypoints)
        common_fractions.append(min(np.mean(distances < 0.5), np.mean(reverse_distances < 0.5)))
        median_cosines.append(np.median((descriptors[nearest_indices] * baseline_descriptors).sum(axis=1)))
    yield Measure("keypoints in common, worst photo", SIPCV, 100 * float(min(common_fractions)), "%")
    yield Measure("median cosine, worst photo", SIPCV, 100 * float(min(median_cosines)), "%")
    yield Measure("OpenCV's correct matches", SIPCV, 100 * total_matches / total_baseline_matches, "%")


def _evaluate_extractor(
    extractor: Callable[..., Any], photo: NDArray[np.uint8]
) -> tuple[NDArray[np.float64], NDArray[np.float32], int]:
    """Return the keypoints as (x, y, size, angle / 10), unit descriptors, and the number of correct matches."""
    copy, homography = transform_image(photo, angle=30, scale=0.8)
    keypoints, descriptors = extractor(photo)
    copy_keypoints, copy_descriptors = extractor(copy)
    parameters = np.array([(*keypoint.pt, keypoint.size, keypoint.angle / 10) for keypoint in keypoints])
    copy_features = (np.asarray(cv2.KeyPoint.convert(copy_keypoints)), copy_descriptors)
    match_count = count_correct_matches((parameters[:, :2], descriptors), copy_features, homography)
    return parameters, descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True), match_count


def benchmark_matchers(context: SuiteContext) -> Iterator[Measure]:
    """Time descriptor matching against NumPy, BFMatcher, FLANN and faiss, and then homography estimation."""
    photos = [to_grey(photo) for photo in context.photos[-_TIMING_PHOTO_COUNT:]]
    copies = [transform_image(photo, angle=30, scale=0.8)[0] for photo in photos]
    yield from _time_against_numpy(context)
    query = np.vstack([features.surf(photo)[1] for photo in photos])[: 500 if context.smoke_test else 8000]
    train = np.vstack([features.surf(copy)[1] for copy in copies])[: 500 if context.smoke_test else 6000]
    tools: Tools = {
        SIPCV: partial(features.match, query, train),
        "NumPy": partial(match_with_numpy, query, train),
        "our BFMatcher": partial(opencv.BFMatcher().knnMatch, query, train, 2),
        "BFMatcher": partial(cv2.BFMatcher().knnMatch, query, train, 2),
        "FLANN": lambda: cv2.FlannBasedMatcher().knnMatch(query, train, 2),
    }
    faiss = import_faiss()
    if faiss:
        tools["faiss"] = partial(faiss.knn, query, train, 2)
    yield from context.time_tools(f"match, {len(query):,} × {len(train):,}", tools)

    tools = {SIPCV: partial(_estimate_homography, photos[0], copies[0])}
    if context.opencv_client:
        tools[OPENCV_SURF] = partial(_estimate_homography_with_opencv, context.opencv_client, photos[0], copies[0])
    yield from context.time_tools("two photos to a homography", tools)


def _time_against_numpy(context: SuiteContext) -> Iterator[Measure]:
    """Time `match` on the descriptors of as many photos as each set size needs, and of their transformed copies."""
    descriptor_counts = _DESCRIPTOR_COUNTS[:1] if context.smoke_test else _DESCRIPTOR_COUNTS
    for name, extract in ("SIFT", features.sift), ("SURF", features.surf):
        query_sets = []
        train_sets = []
        for photo in map(to_grey, reversed(context.photos)):
            query_sets.append(extract(photo)[1])
            train_sets.append(extract(transform_image(photo, angle=30, scale=0.8)[0])[1])
            if min(sum(map(len, query_sets)), sum(map(len, train_sets))) >= descriptor_counts[-1]:
                break
        for count in descriptor_counts:
            query = np.vstack(query_sets)[:count]
            train = np.vstack(train_sets)[:count]
            tools: Tools = {
                SIPCV: partial(features.match, query, train),
                "NumPy": partial(match_with_numpy, query, train),
            }
            yield from context.time_tools(f"match {name}, {len(query):,} × {len(train):,}", tools)


def match_with_numpy(query: NDArray[np.float32], train: NDArray[np.float32], ratio: float = 0.75) -> NDArray[np.intp]:
    """Match with a blocked matrix product and Lowe's ratio test. Two maxima are much faster than `argpartition`."""
    half_squared_norms = np.einsum("ij,ij->i", train, train) / 2
    matches = []
    for start in range(0, len(query), _NUMPY_BLOCK_SIZE):
        block = query[start : start + _NUMPY_BLOCK_SIZE]
        rows = np.arange(len(block))
        similarities = block @ train.T
        similarities -= half_squared_norms
        nearest = similarities.argmax(axis=1)
        squared_norms = np.einsum("ij,ij->i", block, block)
        squared_distances = squared_norms - 2 * similarities[rows, nearest]
        similarities[rows, nearest] = -np.inf
        is_match = squared_distances < ratio**2 * (squared_norms - 2 * similarities.max(axis=1))
        matches.append(np.column_stack([start + rows[is_match], nearest[is_match]]))
    return np.vstack(matches)


def _estimate_homography(query_image: NDArray[np.uint8], train_image: NDArray[np.uint8]) -> object:
    query_points, query_descriptors = extract_surf_features(query_image)
    train_points, train_descriptors = extract_surf_features(train_image)
    query_indices, train_indices = features.match(query_descriptors, train_descriptors).T
    return cv2.findHomography(query_points[query_indices], train_points[train_indices], cv2.RANSAC)


def _estimate_homography_with_opencv(
    client: OpenCVClient, query_image: NDArray[np.uint8], train_image: NDArray[np.uint8]
) -> object:
    query_points, query_descriptors = client.extract_features(query_image)
    train_points, train_descriptors = client.extract_features(train_image)
    query_indices, train_indices = _match_with_opencv(query_descriptors, train_descriptors, ratio_threshold=0.75)
    return cv2.findHomography(query_points[query_indices], train_points[train_indices], cv2.RANSAC)
