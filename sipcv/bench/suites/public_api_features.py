"""Tasks of the `others` suite for features, encoders and models, each on a small and a large input.

A task without a baseline shows whether its time grows linearly with the size of its input.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from sklearn import linear_model

import sipcv
from sipcv import bow, features, opencv
from sipcv._compute.image_conversion import to_grey
from sipcv.bench.context import SuiteContext, make_mosaic
from sipcv.bench.timing import SIPCV, Tools

_OPENCV = "OpenCV"
_WORD_COUNT = 100


def make_feature_tasks(context: SuiteContext) -> Iterator[dict[str, Tools]]:
    """Yield the tasks of one input at a time."""
    for height, width in ((210, 300),) if context.smoke_test else ((210, 300), (630, 900)):
        tasks = _make_image_tasks(make_mosaic(context.photos, height, width))
        yield {f"{name}, {width}×{height}": tools for name, tools in tasks.items()}
    for sample_count in (300,) if context.smoke_test else (300, 3000):
        tasks = _make_descriptor_tasks(context, sample_count) | _make_ranking_tasks(sample_count)
        yield {f"{name}, {sample_count:,} samples": tools for name, tools in tasks.items()}


def _make_image_tasks(rgb: NDArray[np.uint8]) -> dict[str, Tools]:
    grey = to_grey(rgb)
    height, width = grey.shape
    rotated = cv2.warpAffine(grey, cv2.getRotationMatrix2D((width / 2, height / 2), 20, 0.9), (width, height))
    keypoints = opencv.SIFT_create().detect(grey)
    return {
        "estimate_transform": {
            SIPCV: partial(features.estimate_transform, grey, rotated),
            "OpenCV SIFT": partial(_estimate_opencv_homography, grey, rotated),
        },
        "SIFT.detect": {
            SIPCV: partial(opencv.SIFT_create().detect, grey),
            _OPENCV: partial(cv2.SIFT.create().detect, grey),
        },
        "SIFT.compute": {
            SIPCV: partial(opencv.SIFT_create().compute, grey, keypoints),
            _OPENCV: partial(cv2.SIFT.create().compute, grey, keypoints),
        },
        "colour_sipf": {SIPCV: partial(features.colour_sipf, rgb)},
        "extract_all": {SIPCV: lambda: list(features.extract_all(features.sipf, [grey, rotated]))},
        "Descriptors.transform": {SIPCV: lambda: list(bow.Descriptors().transform([grey, rotated]))},
        "heat_map": {SIPCV: partial(sipcv.heat_map, rgb)},
    }


def _estimate_opencv_homography(source: NDArray[Any], target: NDArray[Any]) -> object:
    detector: Any = cv2.SIFT.create()
    source_keypoints, source_descriptors = detector.detectAndCompute(source, None)
    target_keypoints, target_descriptors = detector.detectAndCompute(target, None)
    if min(len(source_keypoints), len(target_keypoints)) < 4:
        return None
    pairs = cv2.BFMatcher().knnMatch(source_descriptors, target_descriptors, 2)
    matches = [best for best, second in pairs if best.distance < 0.75 * second.distance]
    source_points = np.array([source_keypoints[match.queryIdx].pt for match in matches])
    target_points = np.array([target_keypoints[match.trainIdx].pt for match in matches])
    return cv2.findHomography(source_points, target_points, cv2.USAC_MAGSAC) if len(matches) >= 4 else None


def _make_descriptor_tasks(context: SuiteContext, sample_count: int) -> dict[str, Tools]:
    _, dense_descriptors = features.dense_sift(to_grey(make_mosaic(context.photos, 500, 500)))
    descriptors = np.random.default_rng(0).permutation(dense_descriptors)[:sample_count].astype(np.float32)
    histogram = bow.WordHistogram(_WORD_COUNT).fit([descriptors])
    words = histogram.cluster_centers_
    criteria = (cv2.TERM_CRITERIA_MAX_ITER | cv2.TERM_CRITERIA_EPS, 10, 0.01)
    kmeans: Any = cv2.kmeans

    def assign_words() -> NDArray[np.intp]:
        return ((words**2).sum(axis=1) - 2 * descriptors @ words.T).argmin(axis=1)

    return {
        "BOWKMeansTrainer.cluster": {
            SIPCV: partial(opencv.BOWKMeansTrainer(_WORD_COUNT).cluster, descriptors),
            "cv2.kmeans": partial(kmeans, descriptors, _WORD_COUNT, None, criteria, 1, cv2.KMEANS_PP_CENTERS),
        },
        "WordHistogram.transform": {
            SIPCV: partial(histogram.transform, [descriptors]),
            "NumPy matrix product": lambda: np.bincount(assign_words(), minlength=_WORD_COUNT),
        },
        "BFMatcher.match": {
            SIPCV: partial(opencv.BFMatcher().match, descriptors, words),
            _OPENCV: partial(cv2.BFMatcher().match, descriptors, words),
        },
        "FisherVector.fit": {SIPCV: partial(bow.FisherVector(8).fit, [descriptors])},
    }


def _make_ranking_tasks(sample_count: int) -> dict[str, Tools]:
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(sample_count, 100)).astype(np.float32)
    scores = samples[:, :10].sum(axis=1)
    labels = scores + rng.normal(size=sample_count) > 0
    estimator = bow.SVM().fit(samples, labels)
    regression = linear_model.LogisticRegression().fit(samples, labels)

    def compute_precision_at_100() -> float:
        is_positive = labels[np.argsort(-scores)[:100]]
        return (is_positive.cumsum() / np.arange(1, 101))[is_positive].mean()

    return {
        "SVM.predict_proba": {
            SIPCV: partial(estimator.predict_proba, samples),
            "LogisticRegression": partial(regression.predict_proba, samples),
        },
        "average_precision_at_k": {
            SIPCV: partial(bow.average_precision_at_k, labels, scores, 100),
            "NumPy": compute_precision_at_100,
        },
    }
