"""Refinement of a transform by Lucas-Kanade tracking of patches between the aligned images."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv.features._registration.alignment import AlignedPair, Grid, align_views, build_grid, sample_overlap
from sipcv.features._registration.geometry import (
    Fit,
    Matrix,
    Model,
    Points,
    compute_scale,
    fit_transform,
    get_corners,
    is_plausible,
    make_scaling,
    transform_points,
)
from sipcv.features._registration.scenes import Scene, View

MIN_INLIER_COUNT = 15

_PATCH_SIZE = 21
_MIN_PATCH_SPACING = 10
_MIN_CORRELATION = 0.5
_MIN_EIGENVALUE = 0.015  # Rejects patches that are uniform, or contain only one straight edge.
_INLIER_THRESHOLD = 1.5  # In grid pixels.
_WINDOW_SIZE = 128
_WINDOWS_PER_AXIS = 7
_PATCHES_PER_WINDOW = 16


def refine_on_overviews(
    source: View, target: View, matrix: Matrix, model: Model, max_area: float, patch_count: int
) -> Fit | None:
    """Refit ``matrix`` to patches from the whole overlap. Return None if too few of them can be tracked."""
    overlap, _ = sample_overlap(source, target, matrix)
    if len(overlap) < MIN_INLIER_COUNT or not is_plausible(matrix, overlap):
        return None
    grid = build_grid(source, target, matrix, overlap, max_area)
    starts, ends = _track_patches(align_views(source, target, matrix, grid), patch_count)
    to_target = matrix @ grid.to_source
    threshold = _INLIER_THRESHOLD * compute_scale(matrix, overlap) * grid.to_source[0, 0]
    fit = fit_transform(transform_points(grid.to_source, starts), transform_points(to_target, ends), model, threshold)
    return fit if fit is not None and fit.inlier_count >= MIN_INLIER_COUNT else None


def refine_on_windows(source: Scene, target: Scene, fit: Fit, model: Model) -> Fit:
    """Refit to windows at the full resolution of the coarser image. Return ``fit`` unless they confirm it."""
    inlier_points = fit.source_points[fit.inliers]
    scale = compute_scale(fit.matrix, inlier_points)
    pixel_size = max(1, 1 / scale)
    centres = _select_window_centres(inlier_points)
    source_points = []
    target_points = []
    for centre in centres:
        to_source = make_scaling(pixel_size, *np.rint(centre - pixel_size * _WINDOW_SIZE / 2))
        to_target = fit.matrix @ to_source
        grid = Grid(to_source, (_WINDOW_SIZE, _WINDOW_SIZE))
        pair = align_views(_read_window(source, to_source), _read_window(target, to_target), fit.matrix, grid)
        starts, ends = _track_patches(pair, _PATCHES_PER_WINDOW)
        source_points.append(transform_points(to_source, starts))
        target_points.append(transform_points(to_target, ends))
    threshold = _INLIER_THRESHOLD * scale * pixel_size
    refined = fit_transform(np.concatenate(source_points), np.concatenate(target_points), model, threshold)
    if refined is None or refined.inlier_count < max(2 * len(centres), 0.7 * len(refined.inliers)):
        return fit
    shifts = transform_points(refined.matrix, inlier_points) - transform_points(fit.matrix, inlier_points)
    return refined if np.linalg.norm(shifts, axis=1).max() <= fit.threshold else fit


def _select_window_centres(points: Points) -> Points:
    """Return the middle one of the ``points`` in each cell of a coarse lattice."""
    positions = (points - points.min(axis=0)) / (np.ptp(points, axis=0) + 1) * _WINDOWS_PER_AXIS
    order = np.argsort(np.square(positions % 1 - 0.5).sum(axis=1), kind="stable")
    _, first_indices = np.unique(positions[order].astype(int), axis=0, return_index=True)
    return points[order[first_indices]]


def _read_window(scene: Scene, to_image: Matrix) -> View:
    grid_corners = get_corners((_WINDOW_SIZE, _WINDOW_SIZE))
    corners = transform_points(to_image, grid_corners).clip(0, scene.shape[::-1])
    left, top = corners.min(axis=0).astype(int)
    right, bottom = corners.max(axis=0).astype(int) + 2
    return scene.read_window(left, top, right, bottom, max(1, int(compute_scale(to_image, grid_corners))))


def _track_patches(pair: AlignedPair, patch_count: int) -> tuple[Points, Points]:
    """Return the centres of the patches that correlate after tracking, in the source and in the target."""
    spacing = max(_MIN_PATCH_SPACING, round(math.sqrt(pair.is_valid.sum() / patch_count)))
    margin = _PATCH_SIZE // 2
    rows, columns = np.nonzero(pair.is_valid[margin:-margin:spacing, margin:-margin:spacing])
    starts = (np.column_stack([columns, rows]) * spacing + margin).astype(np.float32)
    if not len(starts):
        return np.empty((0, 2)), np.empty((0, 2))
    source, target = ((texture * 40 + 128.5).clip(0, 255).astype(np.uint8) for texture in (pair.source, pair.target))
    ends, status, _ = cv2.calcOpticalFlowPyrLK(
        source,
        target,
        starts,
        starts.copy(),
        winSize=(_PATCH_SIZE, _PATCH_SIZE),
        maxLevel=1,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02),
        minEigThreshold=_MIN_EIGENVALUE,
    )
    source_patches = _extract_patches(pair.source, starts)
    target_patches = _extract_patches(pair.target, ends)
    energies = np.square(source_patches).sum(axis=1) * np.square(target_patches).sum(axis=1)
    is_correlated = (source_patches * target_patches).sum(axis=1) > _MIN_CORRELATION * np.sqrt(energies)
    is_tracked = is_correlated & (status.ravel() > 0)
    return starts[is_tracked].astype(np.float64), ends[is_tracked].astype(np.float64)


def _extract_patches(texture: NDArray[np.float32], centres: NDArray[Any]) -> NDArray[Any]:
    """Return one row of samples for each centre. The texture is smooth, so every second pixel suffices."""
    offsets = np.arange(0, _PATCH_SIZE, 2, dtype=np.float32) - _PATCH_SIZE // 2
    x_offsets, y_offsets = np.meshgrid(offsets, offsets)
    return cv2.remap(texture, centres[:, :1] + x_offsets.ravel(), centres[:, 1:] + y_offsets.ravel(), cv2.INTER_LINEAR)
