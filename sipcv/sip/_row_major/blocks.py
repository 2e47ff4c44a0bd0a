"""Sums and means over the blocks of a spiral, for arrays of shape (image count, height, width, channel count).

As in a spiral vector, one block is centred on pixel ``(height // 2, width // 2)``. Blocks at the edges may be partial.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.buffer_pool import allocate_pooled
from sipcv.sip._row_major import dtypes, kernels
from sipcv.sip._row_major.borders import Border
from sipcv.sip._row_major.dtypes import FLOAT64, INT32, Dtype
from sipcv.sip._row_major.filters import correlate_images

_MAX_UNROLLED_CHANNELS = 4
_MAX_CELL_OVERHANG = 2


def compute_block_grid(length: int, block_size: int) -> tuple[int, int]:
    """Return how far the first block extends outside an axis of ``length`` pixels, and the number of blocks."""
    overhang = (block_size // 2 - length // 2) % block_size
    return overhang, -(-(length + overhang) // block_size) if length else 0


def sum_blocks(images: NDArray[Any], layer: int, dtype: Dtype | None) -> NDArray[Any]:
    """Sum the blocks that are ``3**layer`` pixels wide."""
    sums = dtypes.to_kernel_input(images)
    if sums.dtype.kind == "f":
        work_dtype = dtypes.select_float_dtype(sums.dtype, dtype)
    else:
        work_dtype = np.promote_types(dtypes.select_integer_dtype(sums, 9**layer), INT32)
    dtype = work_dtype if dtype is None else dtype
    dtypes.check_castable(sums, 0, dtype)
    for _ in range(layer):
        sums = _sum_cells(sums, work_dtype)
    return dtypes.cast_saturating(sums, dtype)


def compute_block_means(images: NDArray[Any], level_count: int, dtype: Dtype | None) -> list[NDArray[Any]]:
    """Return the block means of levels 0 to ``level_count``. Each is computed from sums, so it is rounded only once."""
    levels = [images]
    sums = dtypes.to_kernel_input(images)
    if dtype is None:
        dtype = dtypes.select_smoothing_dtype(images.dtype)
    else:
        dtypes.check_castable(sums, 0, dtype)
        levels = [dtypes.cast_saturating(images, dtype)]
    _, height, width, _ = images.shape
    for level in range(1, level_count + 1):
        sums = _sum_cells(sums, dtypes.select_float_dtype(sums.dtype, dtype) if level == 1 else FLOAT64)
        means = allocate_pooled(sums.shape, dtypes.select_output_dtype(sums.dtype, dtype))
        top, _ = compute_block_grid(height, 3**level)
        left, _ = compute_block_grid(width, 3**level)
        kernels.divide_block_sums(sums, 3**level, top, left, height, width, means)
        levels.append(dtypes.cast_saturating(means, dtype))
    return levels


def correlate_cells(
    images: NDArray[Any], border: Border, dtype: Dtype | None, kernel: NDArray[Any], row: int, column: int
) -> NDArray[Any]:
    """Correlate with ``kernel`` only at pixel (``row``, ``column``) of each 3×3 cell."""
    top, row_count = compute_block_grid(images.shape[1], 3)
    left, column_count = compute_block_grid(images.shape[2], 3)
    first_row = _MAX_CELL_OVERHANG - top + row
    first_column = _MAX_CELL_OVERHANG - left + column
    rows = correlate_images(images, border, dtype, kernel, margin=_MAX_CELL_OVERHANG, row_step=3, first_row=first_row)
    return np.take(rows[:, :row_count], first_column + 3 * np.arange(column_count), axis=2)


def _sum_cells(images: NDArray[Any], dtype: Dtype) -> NDArray[Any]:
    image_count, height, width, channel_count = images.shape
    top, row_count = compute_block_grid(height, 3)
    left, column_count = compute_block_grid(width, 3)
    out = allocate_pooled((image_count, row_count, column_count, channel_count), dtype)
    if images.size:
        # The length of a tuple is a compile-time constant, so the kernel is specialised for it.
        channels = (0,) * channel_count if channel_count <= _MAX_UNROLLED_CHANNELS else np.empty(channel_count)
        buffer = np.zeros(3 * column_count * channel_count, dtype)
        kernels.sum_cells(dtypes.to_kernel_input(images), top, left, channels, buffer, out)
    return out
