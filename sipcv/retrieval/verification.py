"""Geometric and photometric verification of a candidate."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.retrieval.photometry import Agreement, QueryImage, measure_agreement
from sipcv.retrieval.records import MIN_INLIERS
from sipcv.retrieval.voting import Candidate, find_consensus

_FIT_SCALE = 256  # The fit runs in pixels of an image of this size squared, for which OpenCV's defaults are chosen.
_INLIER_THRESHOLD = 2.5
_MIN_HOMOGRAPHY_INLIERS = 8
_MIN_SHARED_FRACTION = 0.02
_MIN_RETRY_INLIERS = 8
# The thresholds of `is_same_photo`.
_MIN_BLOCK_FRACTION = 0.62
_MIN_BLOCK_INLIERS = 8
_MIN_CONTAINMENT = 0.5
_MIN_AREA = 60
_MIN_CENTRAL_FRACTION = 0.2
_OCCLUSION_WEIGHT = 0.1
_EDGE_WEIGHT = 0.4
_PHOTO_RATIO = 1.4
_GRAPHIC_CENTRAL_FRACTION = 0.88
_GRAPHIC_RATIO = 10
_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float32)
_MIRROR = np.array([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]])


class Registration(NamedTuple):
    """The geometry of a `Match`."""

    inlier_count: int
    matrix: NDArray[np.float64]
    query_outline: NDArray[float32]
    indexed_outline: NDArray[float32]


def verify_candidate(
    candidate: Candidate, query: QueryImage, thumbnail: NDArray[np.uint8], aspect_ratio: float
) -> Registration | None:
    """Return the registration of the query with the candidate, or None if they do not show the same photo."""
    source = candidate.query_frames
    target = candidate.indexed_frames
    weights = candidate.weights
    # If both images have the same banner, the first fit may register the banner and the second the photo.
    for _ in range(2):
        is_consistent = find_consensus(source, target, weights, np.array([0, len(weights)]))
        if np.count_nonzero(is_consistent) < MIN_INLIERS:
            return None
        fit, inlier_count = _fit_transform(source[is_consistent, :2], target[is_consistent, :2])
        if inlier_count < MIN_INLIERS:
            return None
        matrix = np.diag(1 / _make_scaling(aspect_ratio).diagonal()) @ fit @ _make_scaling(query.aspect_ratio)
        registration = _make_registration(matrix @ _MIRROR if candidate.is_mirrored else matrix, inlier_count)
        if registration is not None and _check_pixels(registration, query, thumbnail):
            return registration
        if inlier_count < _MIN_RETRY_INLIERS:
            return None
        # Correspondences near the first fit would only repeat it.
        projected = cv2.perspectiveTransform(source[None, :, :2] * float32(_FIT_SCALE), fit)[0]
        is_consistent |= np.abs(projected - target[:, :2] * _FIT_SCALE).max(axis=1) < 2 * _INLIER_THRESHOLD
        source = source[~is_consistent]
        target = target[~is_consistent]
        weights = weights[~is_consistent]
    return None


def _check_pixels(registration: Registration, query: QueryImage, thumbnail: NDArray[np.uint8]) -> bool:
    query_fraction = cv2.contourArea(registration.query_outline)
    indexed_fraction = cv2.contourArea(registration.indexed_outline)
    if min(query_fraction, indexed_fraction) < _MIN_SHARED_FRACTION:
        return False
    warped = query.warp_to_thumbnail(registration.matrix, math.sqrt(indexed_fraction / query_fraction))
    containment = max(query_fraction, indexed_fraction)
    return is_same_photo(measure_agreement(warped, thumbnail), registration.inlier_count, containment)


def is_same_photo(agreement: Agreement, inlier_count: int, containment: float) -> bool:
    """Decide whether two registered images show the same photo, and not only the same logo, banner or template.

    ``containment`` is the larger of the two images' shared fractions.
    """
    # A compact piece of a photo suffices whatever surrounds it, as in a collage.
    if agreement.block_fraction > _MIN_BLOCK_FRACTION and inlier_count >= _MIN_BLOCK_INLIERS:
        return True
    # A shifted logo or banner leaves a small overlap, and a frame leaves a different centre.
    agreeing_area = agreement.photo_area + agreement.edge_area + agreement.graphic_area
    if (
        containment < _MIN_CONTAINMENT
        or agreeing_area < _MIN_AREA
        or agreement.central_fraction < _MIN_CENTRAL_FRACTION
    ):
        return False
    conflict = agreement.conflict_area + _OCCLUSION_WEIGHT * agreement.occluded_area
    if agreement.photo_area + _EDGE_WEIGHT * agreement.edge_area > _PHOTO_RATIO * conflict:
        return True
    # Graphics agree in any two uses of a template, so a poster or a map must agree almost everywhere.
    return agreement.central_fraction > _GRAPHIC_CENTRAL_FRACTION and agreeing_area > _GRAPHIC_RATIO * conflict


def _fit_transform(source: NDArray[float32], target: NDArray[float32]) -> tuple[NDArray[np.float64], int]:
    """Return a similarity, or a homography if that has clearly more inliers, and its inlier count."""
    source = source * float32(_FIT_SCALE)
    target = target * float32(_FIT_SCALE)
    similarity, mask = cv2.estimateAffinePartial2D(
        source, target, ransacReprojThreshold=_INLIER_THRESHOLD, maxIters=100, refineIters=3
    )
    matrix = np.eye(3)
    inlier_count = 0
    if similarity is not None:
        matrix[:2] = similarity
        inlier_count = int(np.count_nonzero(mask))
    # A homography extrapolates badly from few or clustered points.
    required_count = max(_MIN_HOMOGRAPHY_INLIERS, 1.1 * inlier_count + 2)
    if len(source) >= required_count:
        homography, mask = cv2.findHomography(source, target, cv2.USAC_FAST, _INLIER_THRESHOLD, maxIters=200)
        if homography is not None and np.count_nonzero(mask) >= required_count:
            return np.asarray(homography), int(np.count_nonzero(mask))
    return matrix, inlier_count


def _make_scaling(aspect_ratio: float) -> NDArray[np.float64]:
    """Return the matrix from fractions of the width and height to the coordinates of the fit."""
    return np.diag([_FIT_SCALE * math.sqrt(aspect_ratio), _FIT_SCALE / math.sqrt(aspect_ratio), 1])


def _make_registration(matrix: NDArray[np.float64], inlier_count: int) -> Registration | None:
    """Intersect the two images. Return None if ``matrix`` is degenerate or they do not overlap."""
    if not abs(cv2.determinant(matrix)) > 1e-9:
        return None
    _, inverse = cv2.invert(matrix)
    depths = _UNIT_SQUARE @ inverse[2, :2] + inverse[2, 2]
    if depths.min() * depths.max() <= 0:  # The horizon crosses the indexed image.
        return None
    corners = cv2.perspectiveTransform(_UNIT_SQUARE[None], inverse)[0]
    query_outline = clip_to_unit_square(corners)
    if len(query_outline) < 3 or not cv2.contourArea(query_outline) > 1e-3:
        return None
    indexed_outline = np.asarray(cv2.perspectiveTransform(query_outline[None], matrix)[0], float32).clip(0, 1)
    return Registration(inlier_count, matrix, query_outline, indexed_outline)


def clip_to_unit_square(polygon: cv2.typing.MatLike) -> NDArray[float32]:
    """Clip a convex polygon by the Sutherland–Hodgman algorithm.

    `cv2.intersectConvexConvex` can return no area for nearly coincident edges, which every uncropped copy has.
    """
    points = polygon.tolist()
    for axis, bound, sign in ((0, 0, 1), (0, 1, -1), (1, 0, 1), (1, 1, -1)):
        clipped = []
        for start, end in zip(points[-1:] + points[:-1], points, strict=True):
            is_end_inside = sign * (end[axis] - bound) >= 0
            if is_end_inside != (sign * (start[axis] - bound) >= 0):
                fraction = (bound - start[axis]) / (end[axis] - start[axis])
                clipped.append([start[k] + fraction * (end[k] - start[k]) for k in range(2)])
            if is_end_inside:
                clipped.append(end)
        points = clipped
    return np.array(points, float32).reshape(-1, 2).clip(0, 1)
