"""The local mean and spread of a quantity over land, against which possible water is detected."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.water.segmentation import SUBSAMPLE

CELL_SIZE = 16
"""The side, in pixels, of the cells for which statistics are computed."""

_SAMPLES_PER_CELL_SIDE = CELL_SIZE // SUBSAMPLE[0].step
_NEIGHBOURHOOD_CELLS = 17  # The side of the local neighbourhood.
_PRIOR_CELL_COUNT = 2  # The weight of the next coarser scale, in cells that are entirely land.


class LandStatistics(NamedTuple):
    """The mean and the standard deviation over land: scalars, or arrays with one value per cell."""

    mean: NDArray[float32] | float
    deviation: NDArray[float32] | float


def estimate_land_statistics(
    samples: NDArray[float32], is_land: NDArray[np.bool_], prior: LandStatistics
) -> LandStatistics:
    """Return the statistics of the land around each cell, from the `SUBSAMPLE` pixels of one window.

    A neighbourhood with little land, as within a large flood, takes the statistics of the window, and a window with
    little land takes ``prior``.
    """
    land_samples = np.where(is_land, samples, float32(0))
    moments = [_average_cells(plane) for plane in (is_land.astype(float32), land_samples, land_samples**2)]
    cell_moments = np.dstack(moments)  # The weight, sum and sum of squares of each cell.

    prior_moments = np.array([1, prior.mean, prior.mean**2 + prior.deviation**2])
    window_moments = cell_moments.sum(axis=(0, 1)) + _PRIOR_CELL_COUNT * prior_moments
    kernel_size = (_NEIGHBOURHOOD_CELLS, _NEIGHBOURHOOD_CELLS)
    local_moments = cv2.boxFilter(cell_moments, -1, kernel_size, normalize=False, borderType=cv2.BORDER_CONSTANT)
    local_moments += _PRIOR_CELL_COUNT * window_moments / window_moments[0]

    mean = local_moments[..., 1] / local_moments[..., 0]
    variance = local_moments[..., 2] / local_moments[..., 0] - mean**2
    return LandStatistics(mean.astype(float32), np.sqrt(np.maximum(variance, 0), dtype=float32))


def _average_cells(plane: NDArray[float32]) -> NDArray[float32]:
    """Return the mean of each cell. Samples beyond the edge of ``plane`` count as 0."""
    padded = np.pad(plane, [(0, -size % _SAMPLES_PER_CELL_SIDE) for size in plane.shape])
    scale = 1 / _SAMPLES_PER_CELL_SIDE
    return np.asarray(cv2.resize(padded, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), float32)
