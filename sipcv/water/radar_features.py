"""Multi-scale features of radar backscatter, for each cell of about 40 m.

Pixels are first averaged into samples of about 20 m, the spatial resolution of Sentinel-1. A cell is 2×2 samples. No
feature depends on samples more than 26 cells away, so a window with a margin has the features of the full scene.
"""

import math
from typing import Any

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.buffer_pool import allocate_pooled

Plane = NDArray[Any]

# Values outside these ranges, in decibels, are sensor noise or point targets.
DECIBEL_RANGES = {"co": (-30, 5), "cross": (-35, 0)}
LAND_DECIBELS = {"co": -10, "cross": -17}

_SAMPLE_SIZE_METRES = 20
_MAX_POOL_SIZE = 8  # A cell then has 16 pixels on each side, which is the alignment of windows.
_FILL_SIGMA = 3  # Samples.
_CONTEXT_KERNEL = np.full(31, 1 / 31, float32)  # Cells. The running sums of `cv2.blur` would depend on the window.


def get_pool_size(resolution_metres: float) -> int:
    """Return the number of pixels on each side of a sample, which is a power of two."""
    exponent = round(math.log2(_SAMPLE_SIZE_METRES / resolution_metres))
    return min(1 << max(exponent, 0), _MAX_POOL_SIZE)


def pool_backscatter(decibels: Plane, polarisation: str, missing: NDArray[np.bool_] | None, pool_size: int) -> Plane:
    """Average the valid pixels of each sample. A sample without any is filled from its neighbourhood.

    The result is padded to an integer number of cells.
    """
    clipped = decibels.clip(*DECIBEL_RANGES[polarisation], out=allocate_pooled(decibels.shape, float32))
    if missing is None:
        return _pool_pixels(clipped, pool_size)
    clipped[missing] = 0
    sums = _pool_pixels(clipped, pool_size)
    weights = _pool_pixels((~missing).astype(float32), pool_size)
    # The small prior weight decides only where the neighbourhood has no valid pixel either.
    prior_weight = 1e-4
    neighbourhood_sums = _blur_plane(sums, _FILL_SIGMA) + prior_weight * LAND_DECIBELS[polarisation]
    neighbourhood_means = neighbourhood_sums / (_blur_plane(weights, _FILL_SIGMA) + prior_weight)
    return np.divide(sums, weights, out=neighbourhood_means, where=weights > 0)


def compute_features(samples: dict[str, Plane]) -> NDArray[float32]:
    """Return the features, of shape (n_features, n_rows, n_columns), of the pooled samples of each polarisation."""
    if "cross" not in samples:  # Context improves the dry decision, which requires the cross-polarised band.
        return _stack_planes(_compute_plane_features(samples["co"], has_context=False))
    cross_mean = _halve_plane(samples["cross"])
    cross_fine = _blur_plane(cross_mean, 1)
    land_level = _estimate_land_level(cross_fine)
    if "co" not in samples:
        return _stack_planes([*_compute_plane_features(samples["cross"]), land_level])
    # Speckle is nearly independent between polarisations, so their mean shows the finest detail.
    features = _compute_plane_features(cv2.addWeighted(samples["co"], 0.5, samples["cross"], 0.5, 0))
    # Wind raises the co-polarised backscatter of water to that of land, but hardly the cross-polarised.
    features += [cross_mean, cross_fine, _blur_plane(cross_mean, 2.5), _average_context(cross_fine)]
    features += [_erode_plane(cross_fine, 3), _blur_plane(_erode_plane(cross_fine, 11), 2.5)]
    return _stack_planes([*features, land_level])


def _compute_plane_features(samples: Plane, *, has_context: bool = True) -> list[Plane]:
    despeckled = _blur_plane(samples, 0.8)
    mean = _halve_plane(samples)
    minimum = _reduce_cells(np.minimum, despeckled)
    maximum = _reduce_cells(np.maximum, despeckled)
    fine = _blur_plane(mean, 1)
    medium = _blur_plane(mean, 2.5)
    coarse = _blur_plane(mean, 5)
    levels = [mean, minimum, maximum, fine, medium, _average_context(fine) if has_context else coarse]

    local_minimum = _erode_plane(minimum, 3)
    dark_extremes = [
        local_minimum,
        _blur_plane(_erode_plane(minimum, 7), 1.5),
        _blur_plane(_erode_plane(fine, 11), 2.5),
    ]
    bright_extremes = [
        _dilate_plane(maximum, 3),
        _blur_plane(_dilate_plane(maximum, 7), 1.5),
        _blur_plane(_dilate_plane(fine, 11), 2.5),
    ]

    speckle = _blur_plane(_halve_plane(cv2.absdiff(samples, despeckled)), 1.5)
    fine_deviation = cv2.absdiff(mean, fine)
    fine_texture = _blur_plane(fine_deviation, 2)
    coarse_texture = _blur_plane(cv2.absdiff(fine, medium), 3)
    textures = [speckle, fine_texture, coarse_texture]

    line_strength, anisotropy = _measure_dark_lines(despeckled)
    lines = [line_strength, anisotropy, _dilate_plane(anisotropy, 5)]
    if not has_context:
        return levels + dark_extremes + bright_extremes + textures + lines

    clutter = _blur_plane(fine_deviation, 5) + 0.1
    # The factors give these features about the spread of those in decibels, which the training assumes.
    textures += [3 * np.log(clutter), 3 * np.log(coarse_texture + 0.05)]
    # A dark spot or line is weaker evidence among fields and buildings than in uniform vegetation.
    contrasts = [
        (medium - minimum) / (fine_texture + 0.2),
        (coarse - fine) / (coarse_texture + 0.2),
        (coarse - local_minimum) / clutter,
        line_strength / clutter,
        anisotropy / clutter,
        5 * fine_texture / clutter,
    ]
    return levels + dark_extremes + bright_extremes + textures + lines + contrasts


def _average_context(plane: Plane) -> Plane:
    """Return the mean over 1.2 km. A closing first removes rivers and ponds, which say little about distant ground."""
    closed = _erode_plane(_dilate_plane(plane, 9), 9)
    return cv2.sepFilter2D(closed, -1, _CONTEXT_KERNEL, _CONTEXT_KERNEL)


def _estimate_land_level(plane: Plane) -> Plane:
    """Return the upper envelope of ``plane``, which follows the land cover and incidence angle but ignores water."""
    return _blur_plane(_dilate_plane(plane, 17), 4)


def _measure_dark_lines(despeckled: Plane) -> tuple[Plane, Plane]:
    """Measure dark lines, such as narrow channels, by the Hessian's larger eigenvalue and its smoothed anisotropy."""
    dxx = cv2.Sobel(despeckled, -1, 2, 0, scale=0.5)
    dyy = cv2.Sobel(despeckled, -1, 0, 2, scale=0.5)
    dxy = cv2.Sobel(despeckled, -1, 1, 1)
    difference = dxx - dyy
    eigenvalue: Plane = cv2.add(dxx, dyy, dst=dxx)
    eigenvalue += cv2.magnitude(difference, dxy, magnitude=dyy)
    anisotropy = cv2.magnitude(_blur_plane(_halve_plane(difference), 1.5), _blur_plane(_halve_plane(dxy), 1.5))
    return _reduce_cells(np.maximum, eigenvalue), anisotropy


def _stack_planes(planes: list[Plane]) -> NDArray[float32]:
    return np.stack(planes, out=allocate_pooled((len(planes), *planes[0].shape), float32))


def _pool_pixels(plane: Plane, pool_size: int) -> Plane:
    row_padding, column_padding = (-size % (2 * pool_size) for size in plane.shape)
    if row_padding or column_padding:
        plane = cv2.copyMakeBorder(plane, 0, row_padding, 0, column_padding, cv2.BORDER_REFLECT)
    return cv2.resize(plane, None, fx=1 / pool_size, fy=1 / pool_size, interpolation=cv2.INTER_AREA)


def _halve_plane(plane: Plane) -> Plane:
    return cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _reduce_cells(reduction: np.ufunc, plane: Plane) -> Plane:
    rows = reduction(plane[::2], plane[1::2])
    return reduction(rows[:, ::2], rows[:, 1::2])


def _blur_plane(plane: Plane, sigma: float) -> Plane:
    kernel_size = 2 * math.ceil(2.4 * sigma) + 1
    return cv2.GaussianBlur(plane, (kernel_size, kernel_size), sigma)


def _erode_plane(plane: Plane, size: int) -> Plane:
    return cv2.erode(plane, np.ones((size, size), np.uint8))


def _dilate_plane(plane: Plane, size: int) -> Plane:
    return cv2.dilate(plane, np.ones((size, size), np.uint8))
