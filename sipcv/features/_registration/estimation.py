"""The public function that registers two images, and its rules for a reliable result."""

import math
from dataclasses import dataclass, field
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.image_conversion import ImageLike
from sipcv.errors import OptionError
from sipcv.features._registration.alignment import align_views, build_grid, sample_overlap
from sipcv.features._registration.candidates import estimate_translation, iter_keypoint_fits
from sipcv.features._registration.geometry import (
    Fit,
    Matrix,
    Model,
    estimate_standard_error,
    fit_transform,
    is_plausible,
    transform_points,
)
from sipcv.features._registration.scenes import Scene, View
from sipcv.features._registration.tracking import MIN_INLIER_COUNT, refine_on_overviews, refine_on_windows
from sipcv.features._registration.verification import Agreement, measure_agreement, measure_ambiguity

_OVERVIEW_AREA = 1_500_000
_DETAILED_OVERVIEW_AREA = 16_000_000
_MIN_AREA_RATIO_FOR_DETAIL = 8
_COARSE_AREA = 384**2
_AMBIGUITY_AREA = 256**2
# The grid area and the patch count of each tracking pass.
_TRACKING_PASSES = ((_COARSE_AREA, 300), (_OVERVIEW_AREA, 800))

_MIN_OVERLAP = 0.2
_MIN_COVERAGE = 0.25
_MIN_UNCONTESTED_COVERAGE = 0.12
_MIN_GRAPHIC_OVERLAP = 0.5
_MAX_GRAPHIC_CONFLICT = 0.05  # As a fraction of the coverage.
_MAX_AMBIGUITY = 0.7
_MIN_INLIER_FRACTION = 0.6
_MIN_FRACTION_OF_HOMOGRAPHY_INLIERS = 0.9
_MAX_STANDARD_ERROR = 0.5  # As a fraction of the inlier threshold.


@dataclass(frozen=True, eq=False)
class TransformEstimate:
    """The result of `estimate_transform`. Points are (x, y), and the centre of the first pixel is (0, 0).

    Attributes
    ----------
    matrix : float64 ndarray of shape (3, 3), or None
        Maps source points to target points, as ``cv2.warpPerspective`` expects. None if nothing could be fitted.
    inliers : bool ndarray of shape (n_points,)
        Which point pairs agree with ``matrix``.
    is_reliable : bool
        Whether the images show the same scene and ``matrix`` aligns them.
    reason : str
        Why the result is not reliable. Empty if it is.
    source_points, target_points : float64 ndarray of shape (n_points, 2)
        The point pairs that ``matrix`` was fitted to: tracked patches, or SIFT matches if tracking failed.
    inlier_count : int
        The number of inliers.
    rms_error : float
        The root-mean-square residual of the inliers in target pixels. NaN without inliers.
    overlap : float
        The shared area as a fraction of the source or of the target, whichever is larger. No-data is excluded.
    coverage : float
        The fraction of the shared area in which the aligned images correlate. 0 if an earlier check failed.
    """

    matrix: Matrix | None
    inliers: NDArray[np.bool_] = field(repr=False)
    is_reliable: bool
    reason: str
    source_points: NDArray[np.float64] = field(repr=False)
    target_points: NDArray[np.float64] = field(repr=False)
    inlier_count: int
    rms_error: float
    overlap: float
    coverage: float


@dataclass(frozen=True)
class _Assessment:
    """A fit, and the first check that it failed. ``reason`` is empty if it passed all of them."""

    fit: Fit | None
    reason: str
    overlap: float = 0.0
    coverage: float = 0.0


def estimate_transform(
    source_image: ImageLike, target_image: ImageLike, model: Model = "homography"
) -> TransformEstimate:
    """Estimate the transform that aligns one image with another, and whether it is reliable.

    OpenCV fits the model to SIFT matches, and then to patches tracked between the aligned images. The result is
    deterministic.

    Parameters
    ----------
    source_image, target_image : array or Pillow image
        Of shape (height, width), (height, width, n_bands) or (n_bands, height, width), with any real dtype and
        range. NaN, masked and transparent pixels, and no-data borders, are ignored. The sizes may differ.
    model : {"homography", "affine", "similarity"}, default="homography"
        A similarity is a rotation, a uniform scale and a translation. No model includes a reflection.

    Returns
    -------
    TransformEstimate
        Check ``is_reliable`` before using ``matrix``. Unrelated, blank and tiny images raise no error.

    Raises
    ------
    TypeError
        If an image is not numeric.
    ValueError
        If ``model`` is unknown, or an image has an invalid shape or more than 500 million pixels.

    See Also
    --------
    sift, match

    Examples
    --------
    >>> scene = np.random.default_rng(0).integers(1, 4000, (300, 300), np.uint16)
    >>> result = estimate_transform(scene[20:, 30:], scene, model="similarity")
    >>> result.is_reliable, result.matrix[:2, 2].round().tolist()
    (True, [30.0, 20.0])
    """
    if model not in get_args(Model):
        raise OptionError(f"`model` must be one of {', '.join(map(repr, get_args(Model)))}, got {model!r}")
    scenes = (Scene(source_image, "source_image"), Scene(target_image, "target_image"))
    source, target = (scene.read_overview(_OVERVIEW_AREA) for scene in scenes)
    assessment = _register_views(source, target, model)
    smaller_area, larger_area = sorted(scene.area for scene in scenes)
    if assessment.reason and larger_area > max(_OVERVIEW_AREA, _MIN_AREA_RATIO_FOR_DETAIL * smaller_area):
        # A small part of a large scene has too few pixels in the scene's overview.
        source, target = (
            scene.read_overview(_DETAILED_OVERVIEW_AREA) if scene.area == larger_area else view
            for scene, view in zip(scenes, (source, target), strict=True)
        )
        assessment = _register_views(source, target, model)
    fit = assessment.fit
    if fit is not None and not assessment.reason and max(source.pixel_size, target.pixel_size) > 1:
        fit = refine_on_windows(*scenes, fit, model)
    return _build_estimate(fit, assessment)


def _register_views(source: View, target: View, model: Model) -> _Assessment:
    """Return the first reliable candidate, or else the first candidate."""
    failures = []
    for fit in iter_keypoint_fits(source, target, model):
        refined = None
        if is_plausible(fit.matrix, fit.source_points[fit.inliers]):
            refined = _refine_matrix(source, target, fit.matrix, model)
        if refined is None:
            assessment = _Assessment(fit, f"fewer than {MIN_INLIER_COUNT} patches match under a plausible transform")
        else:
            assessment = _assess_fit(source, target, refined, model)
        if not assessment.reason:
            return assessment
        failures.append(assessment)
        if fit.inlier_count < MIN_INLIER_COUNT:
            break
    translation = estimate_translation(source, target)
    refined = None if translation is None else _refine_matrix(source, target, translation, model)
    if refined is not None:
        assessment = _assess_fit(source, target, refined, model)
        if not assessment.reason:
            return assessment
        failures.append(assessment)
    return failures[0] if failures else _Assessment(None, "too few keypoints match")


def _refine_matrix(source: View, target: View, matrix: Matrix, model: Model) -> Fit | None:
    """Return the fit of the last tracking pass that succeeds."""
    result = None
    for max_area, patch_count in _TRACKING_PASSES:
        fit = refine_on_overviews(source, target, matrix, model, max_area, patch_count)
        if fit is None or not is_plausible(fit.matrix, fit.source_points[fit.inliers]):
            break
        result = fit
        matrix = fit.matrix
    return result


def _assess_fit(source: View, target: View, fit: Fit, model: Model) -> _Assessment:
    points, overlap = sample_overlap(source, target, fit.matrix)
    if overlap < _MIN_OVERLAP:
        return _Assessment(fit, f"the images overlap by {overlap:.0%}, less than {_MIN_OVERLAP:.0%}", overlap)
    if not is_plausible(fit.matrix, points):
        return _Assessment(fit, "the transform is degenerate within the overlap", overlap)
    grid = build_grid(source, target, fit.matrix, points, _COARSE_AREA)
    agreement = measure_agreement(align_views(source, target, fit.matrix, grid))
    grid = build_grid(source, target, fit.matrix, points, _AMBIGUITY_AREA)
    reason = ""
    if not _is_scene_shared(agreement, overlap):
        reason = "the images agree only in a small area, a margin or a graphic, such as a banner or a logo"
    elif measure_ambiguity(align_views(source, target, fit.matrix, grid)) > _MAX_AMBIGUITY:
        reason = "the images share a repeated pattern, which another shift aligns almost as well"
    elif not _is_model_adequate(fit, model):
        reason = f"many matching patches do not fit one {model} transform"
    elif estimate_standard_error(fit, model, points) > _MAX_STANDARD_ERROR * fit.threshold:
        reason = "the inliers do not determine the transform across the overlap"
    return _Assessment(fit, reason, overlap, agreement.coverage)


def _is_scene_shared(agreement: Agreement, overlap: float) -> bool:
    """Return whether the images agree in more than an overlay could explain."""
    coverage = min(agreement.coverage, agreement.central_coverage)
    if agreement.is_graphic and (
        overlap < _MIN_GRAPHIC_OVERLAP
        or coverage < _MIN_COVERAGE
        or agreement.conflict > _MAX_GRAPHIC_CONFLICT * coverage
    ):
        return False
    return coverage >= (_MIN_UNCONTESTED_COVERAGE if agreement.conflict < coverage else _MIN_COVERAGE)


def _is_model_adequate(fit: Fit, model: Model) -> bool:
    """Return whether most patches are inliers, and a homography would not explain many more of them."""
    if fit.inliers.mean() < _MIN_INLIER_FRACTION:
        return False
    if model == "homography":
        return True
    general = fit_transform(fit.source_points, fit.target_points, "homography", fit.threshold)
    return general is None or fit.inlier_count >= _MIN_FRACTION_OF_HOMOGRAPHY_INLIERS * general.inlier_count


def _build_estimate(fit: Fit | None, assessment: _Assessment) -> TransformEstimate:
    source_points = np.empty((0, 2)) if fit is None else fit.source_points
    target_points = np.empty((0, 2)) if fit is None else fit.target_points
    inliers = np.empty(0, bool) if fit is None else fit.inliers
    rms_error = math.nan
    if fit is not None:
        residuals = transform_points(fit.matrix, source_points[inliers]) - target_points[inliers]
        rms_error = math.sqrt(np.square(residuals).sum() / fit.inlier_count)
    return TransformEstimate(
        matrix=None if fit is None else fit.matrix,
        inliers=inliers,
        is_reliable=not assessment.reason,
        reason=assessment.reason,
        source_points=source_points,
        target_points=target_points,
        inlier_count=int(inliers.sum()),
        rms_error=rms_error,
        overlap=assessment.overlap,
        coverage=assessment.coverage,
    )
