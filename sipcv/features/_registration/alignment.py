"""Resampling of two views onto one grid, with brightness and contrast normalised locally."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv.features._registration.geometry import (
    Matrix,
    Points,
    compute_scale,
    get_corners,
    make_scaling,
    transform_points,
)
from sipcv.features._registration.scenes import View

_BACKGROUND_WINDOW = (9, 9)
_CONTRAST_WINDOW = (11, 11)
_NOISE_VARIANCE = 1.0  # In squared grey levels. Weaker texture is not amplified to unit variance.
_MASK_EROSION = np.ones((7, 7), np.uint8)
_OVERLAP_GRID_SIZE = 64


@dataclass(frozen=True)
class Grid:
    """A raster of shape (height, width), and the matrix from its pixels to those of the source image."""

    to_source: Matrix
    shape: tuple[int, int]


@dataclass(frozen=True)
class AlignedPair:
    """The normalised texture of both images on one grid. It is 0 where `is_valid` is False."""

    source: NDArray[np.float32]
    target: NDArray[np.float32]
    is_valid: NDArray[np.bool_]
    source_grey: NDArray[np.float32]


def sample_overlap(source: View, target: View, matrix: Matrix) -> tuple[Points, float]:
    """Return source points that sample the overlap, and the larger fraction of either valid area that it covers."""
    forward = _sample_shared_points(source, target, matrix)
    inverse = np.linalg.inv(matrix).astype(np.float64)
    backward = _sample_shared_points(target, source, inverse)
    if forward[1] >= backward[1]:
        return forward
    return transform_points(inverse, backward[0]), backward[1]


def build_grid(source: View, target: View, matrix: Matrix, overlap: Points, max_area: float) -> Grid:
    """Return a grid over ``overlap``, at the resolution of the coarser view or with ``max_area`` pixels."""
    origin = np.floor(overlap.min(axis=0))
    width, height = overlap.max(axis=0) - origin + 1
    target_pixel_size = target.pixel_size / compute_scale(matrix, overlap)
    pixel_size = max(source.pixel_size, target_pixel_size, math.sqrt(width * height / max_area))
    return Grid(make_scaling(pixel_size, *origin), (math.ceil(height / pixel_size), math.ceil(width / pixel_size)))


def align_views(source: View, target: View, matrix: Matrix, grid: Grid) -> AlignedPair:
    source_grey, source_mask = _resample_view(source, grid.to_source, grid.shape)
    target_grey, target_mask = _resample_view(target, matrix @ grid.to_source, grid.shape)
    is_valid = cv2.erode(source_mask & target_mask, _MASK_EROSION) > 0
    source_texture = _normalise_texture(source_grey) * is_valid
    target_texture = _normalise_texture(target_grey) * is_valid
    return AlignedPair(source_texture, target_texture, is_valid, source_grey)


def _sample_shared_points(view: View, other: View, matrix: Matrix) -> tuple[Points, float]:
    """Return a lattice of the points that are valid in both views, and their fraction of those valid in ``view``."""
    rows, columns = (np.linspace(0, size - 1, _OVERLAP_GRID_SIZE).astype(int) for size in view.mask.shape)
    row_indices, column_indices = np.nonzero(view.mask[np.ix_(rows, columns)])
    points = transform_points(view.to_image, np.column_stack([columns[column_indices], rows[row_indices]]))
    x, y = np.rint(transform_points(np.linalg.inv(other.to_image) @ matrix, points)).T
    is_shared = (x >= 0) & (x < other.mask.shape[1]) & (y >= 0) & (y < other.mask.shape[0])
    is_shared[is_shared] = other.mask[y[is_shared].astype(int), x[is_shared].astype(int)] > 0
    return points[is_shared], float(is_shared.sum() / max(len(points), 1))


def _resample_view(view: View, to_image: Matrix, shape: tuple[int, int]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the grey levels and the mask on the grid that ``to_image`` defines."""
    to_view = np.linalg.inv(view.to_image) @ to_image
    reduction = min(compute_scale(to_view, get_corners(shape)), max(view.grey.shape))
    grey: NDArray[Any] = view.grey
    to_grey = to_view
    while reduction >= 2:
        grey = cv2.pyrDown(grey)
        to_grey = make_scaling(0.5) @ to_grey
        reduction /= 2
    grey = grey.astype(np.float32)
    if reduction > 1.2:
        grey = cv2.GaussianBlur(grey, (5, 5), 0.5 * math.sqrt(reduction**2 - 1))
    size = shape[::-1]
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    warped = cv2.warpPerspective(grey, to_grey, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    mask = cv2.warpPerspective(view.mask, to_view, size, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST)
    return warped, mask


def _normalise_texture(grey: NDArray[Any]) -> NDArray[Any]:
    """Band-pass ``grey``, and scale it to unit local variance."""
    texture = cv2.GaussianBlur(grey, (5, 5), 0.9) - cv2.blur(grey, _BACKGROUND_WINDOW)
    variance = cv2.blur(texture * texture, _CONTRAST_WINDOW)
    return np.asarray(texture / np.sqrt(variance + np.float32(_NOISE_VARIANCE)))
