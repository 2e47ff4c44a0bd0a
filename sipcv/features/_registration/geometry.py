"""3×3 transforms, and their robust estimation with OpenCV. The centre of the first pixel is (0, 0)."""

from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

Model = Literal["homography", "affine", "similarity"]
Matrix = NDArray[np.float64]
Points = NDArray[np.float64]

_MIN_POINT_COUNT = 5
_MAX_ITERATIONS = 5000
_CONFIDENCE = 0.999
_MAX_ANISOTROPY = 6.0  # A plane seen at 80 degrees from its normal.
_MAX_SCALE_VARIATION = 8.0


@dataclass(frozen=True)
class Fit:
    """A transform, the point pairs that it was fitted to, and the inlier threshold in target pixels."""

    matrix: Matrix
    source_points: Points
    target_points: Points
    inliers: NDArray[np.bool_]
    threshold: float

    @property
    def inlier_count(self) -> int:
        return int(self.inliers.sum())


def make_scaling(scale: float, x: float = 0, y: float = 0) -> Matrix:
    """Return the matrix that scales a point and then adds (x, y)."""
    return np.array([[scale, 0, x], [0, scale, y], [0, 0, 1]], np.float64)


def transform_points(matrix: Matrix, points: NDArray[Any]) -> Points:
    projected = points @ matrix[:, :2].T + matrix[:, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(projected[:, :2] / projected[:, 2:])


def get_corners(shape: tuple[int, ...]) -> Points:
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float64) * (shape[1] - 1, shape[0] - 1)


def compute_jacobians(matrix: Matrix, points: Points) -> NDArray[np.float64]:
    """Return the 2×2 derivative of the transform at each point."""
    depths = points @ matrix[2, :2] + matrix[2, 2]
    numerators = matrix[:2, :2] - transform_points(matrix, points)[:, :, None] * matrix[2, :2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(numerators / depths[:, None, None])


def compute_scale(matrix: Matrix, points: Points) -> float:
    """Return the magnification at the centroid of ``points``."""
    jacobian = compute_jacobians(matrix, points.mean(axis=0, keepdims=True))[0]
    return float(np.sqrt(abs(np.linalg.det(jacobian))))


def is_plausible(matrix: Matrix, points: Points) -> bool:
    """Return whether the transform is free of reflection, collapse and extreme perspective at ``points``."""
    jacobians = compute_jacobians(matrix, points)
    if not len(points) or not np.isfinite(jacobians).all():
        return False
    determinants = np.linalg.det(jacobians)
    if determinants.min() <= 1e-8 or determinants.max() > _MAX_SCALE_VARIATION**2 * determinants.min():
        return False
    return bool(np.linalg.cond(jacobians).max() <= _MAX_ANISOTROPY)


def fit_transform(source_points: Points, target_points: Points, model: Model, threshold: float) -> Fit | None:
    """Fit ``model`` robustly, or return None. OpenCV seeds its sampler with a constant, so this is deterministic."""
    if len(source_points) < _MIN_POINT_COUNT:
        return None
    options: dict[str, Any] = {
        "ransacReprojThreshold": threshold,
        "maxIters": _MAX_ITERATIONS,
        "confidence": _CONFIDENCE,
    }
    matrix: Any
    if model == "homography":
        matrix, _ = cv2.findHomography(source_points, target_points, method=cv2.USAC_MAGSAC, **options)
    elif model == "affine":
        matrix, _ = cv2.estimateAffine2D(source_points, target_points, method=cv2.USAC_MAGSAC, **options)
    else:  # USAC has no similarity solver.
        matrix, _ = cv2.estimateAffinePartial2D(source_points, target_points, method=cv2.RANSAC, **options)
    if matrix is None or not matrix.size or not np.isfinite(matrix).all():
        return None
    if model != "homography":
        matrix = np.vstack([matrix, [0, 0, 1]])
    residuals = np.linalg.norm(transform_points(matrix, source_points) - target_points, axis=1)
    return Fit(matrix, source_points, target_points, residuals <= threshold, threshold)


def estimate_standard_error(fit: Fit, model: Model, points: Points) -> float:
    """Return the largest standard error of the transformed ``points``, in target pixels.

    The inliers' residual variance is propagated through the model, linearised around the identity in the target.
    """
    fitted = transform_points(fit.matrix, fit.source_points[fit.inliers])
    centre = fitted.mean(axis=0)
    spread = max(float(fitted.std(axis=0).max()), 1.0)
    design = _build_design_matrix((fitted - centre) / spread, model)
    queries = _build_design_matrix((transform_points(fit.matrix, points) - centre) / spread, model)
    row_count, parameter_count = design.shape
    variance = np.square(fitted - fit.target_points[fit.inliers]).sum() / max(row_count - parameter_count, 1)
    covariance = np.linalg.inv(design.T @ design + 1e-9 * np.eye(parameter_count))
    leverages = ((queries @ covariance) * queries).sum(axis=1).reshape(2, -1).sum(axis=0)
    return float(np.sqrt(variance * leverages.max()))


def _build_design_matrix(points: Points, model: Model) -> NDArray[np.float64]:
    """Return the derivatives of every x, then of every y, with respect to the parameters of ``model``."""
    x, y = points.T
    zeros = np.zeros_like(x)
    ones = np.ones_like(x)
    columns = [(ones, zeros), (zeros, ones), (x, y), (-y, x)]
    if model != "similarity":
        columns += [(x, -y), (y, x)]
    if model == "homography":
        columns += [(x * x, x * y), (x * y, y * y)]
    return np.column_stack([np.concatenate(column) for column in columns])
