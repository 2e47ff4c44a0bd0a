"""Initial transforms, from SIFT matches and from phase correlation."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv.features._registration.alignment import Grid, align_views
from sipcv.features._registration.geometry import (
    Fit,
    Matrix,
    Model,
    Points,
    fit_transform,
    make_scaling,
    transform_points,
)
from sipcv.features._registration.scenes import View
from sipcv.features._sift.extractors import sift
from sipcv.features.matching import match

_CONTRAST_THRESHOLD = 0.01
_MIN_KEYPOINT_LIMIT = 3000
_PIXELS_PER_KEYPOINT = 300
_SIFT_OFFSET = 0.25  # SIFT's upsampling shifts every keypoint by this many pixels, as in OpenCV.
_MATCH_RATIO = 0.85
_INLIER_THRESHOLD = 3.0  # In overview pixels.
_MAX_CANDIDATE_COUNT = 3
_MIN_TRANSLATION_SIZE = 32
_MAX_TRANSLATION_SIZE = 512


def iter_keypoint_fits(source: View, target: View, model: Model) -> Iterator[Fit]:
    """Yield fits to the SIFT matches. Each excludes earlier inliers, since a banner can outvote the scene."""
    source_points, source_descriptors = _extract_features(source)
    target_points, target_descriptors = _extract_features(target)
    pairs = match(source_descriptors, target_descriptors, _MATCH_RATIO, cross_check=True)
    # A keypoint with two orientations would count twice.
    matches = np.unique(np.hstack([source_points[pairs[:, 0]], target_points[pairs[:, 1]]]), axis=0)
    for _ in range(_MAX_CANDIDATE_COUNT):
        fit = fit_transform(matches[:, :2].copy(), matches[:, 2:].copy(), model, _INLIER_THRESHOLD * target.pixel_size)
        if fit is None or not fit.inlier_count:
            return
        yield fit
        matches = matches[~fit.inliers]


def estimate_translation(source: View, target: View) -> Matrix | None:
    """Return the best shift between the views. It finds scenes on one grid whose keypoints differ, as with speckle."""
    extent = np.minimum(
        np.multiply(source.grey.shape, source.pixel_size), np.multiply(target.grey.shape, target.pixel_size)
    )
    pixel_size = max(source.pixel_size, target.pixel_size, extent.max() / _MAX_TRANSLATION_SIZE)
    height, width = (extent / pixel_size).astype(int)
    if min(height, width) < _MIN_TRANSLATION_SIZE:
        return None
    pair = align_views(source, target, np.eye(3), Grid(make_scaling(pixel_size), (height, width)))
    if not (pair.source.any() and pair.target.any()):
        return None
    (x, y), _ = cv2.phaseCorrelate(pair.source, pair.target)
    return make_scaling(1, x * pixel_size, y * pixel_size)


def _extract_features(view: View) -> tuple[Points, NDArray[np.float32]]:
    """Return keypoint positions in the whole image, and RootSIFT descriptors."""
    max_keypoints = max(_MIN_KEYPOINT_LIMIT, view.grey.size // _PIXELS_PER_KEYPOINT)
    keypoints, descriptors = sift(view.grey, _CONTRAST_THRESHOLD, mask=view.mask, max_keypoints=max_keypoints)
    points = np.column_stack([keypoints["x"], keypoints["y"]]) - _SIFT_OFFSET
    descriptors /= np.maximum(descriptors.sum(axis=1, keepdims=True), 1e-6)
    return transform_points(view.to_image, points), np.sqrt(descriptors)
