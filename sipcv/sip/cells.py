"""Weighted sums of 3×3 cells. A cell is nine consecutive values of a spiral vector, so no gather is required."""

import math
from typing import Any

import numpy as np
from numpy import uintp
from numpy.typing import DTypeLike, NDArray

from sipcv._compute.gpu import is_on_gpu
from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import store_vector
from sipcv.sip.layout import SpiralArray, to_supported_dtype
from sipcv.sip.vector_blocks import load_block, transpose_block

_CELL_STARTS = tuple(range(0, 72, 9))  # Of eight consecutive cells.


def sum_cells(spirals: SpiralArray, weights: NDArray[Any] | None, dtype: DTypeLike, scale: float = 1) -> NDArray[Any]:
    """Sum each cell with ``weights``, indexed by digit. If that is None, return the sum multiplied by ``scale``."""
    values = spirals.values
    axis = spirals.axis
    channel_shape = values.shape[axis + 1 :]
    cell_shape = (*values.shape[:axis], values.shape[axis] // 9)
    if is_on_gpu(values):
        cells = values.astype(dtype, copy=False).reshape(*cell_shape, 9, *channel_shape)
        sums = cells.sum(axis + 1, dtype=dtype)
        return sums if scale == 1 else sums * float(scale)

    out = np.empty(cell_shape + channel_shape, dtype)
    channel_count = math.prod(channel_shape)
    can_overflow = values.dtype == np.int64 and out.dtype != np.int64
    flat_values = to_supported_dtype(values.astype(dtype) if can_overflow else values, out.dtype).reshape(-1)
    if channel_count == 1 and values.itemsize > 1 and out.size >= 8 and out.dtype.kind != "c":
        digit_weights = np.ones(9) if weights is None else weights
        _sum_cells_simd(flat_values, tuple(digit_weights.astype(dtype)), out.dtype.type(scale), out.reshape(-1))
        return out

    # Only the length is used. That of a tuple is a compile-time constant, so the kernel is specialised for it.
    channels = (0,) * channel_count if 0 < channel_count <= 4 else np.zeros(channel_count)
    if weights is None:
        _sum_cells_unweighted(flat_values, channels, out.dtype.type(scale), out.reshape(-1))
    else:
        _sum_cells_weighted(flat_values, channels, tuple(weights.astype(dtype)), out.reshape(-1))
    return out


@compile_kernel
def _sum_cells_simd(values: NDArray[Any], weights: Any, scale: Any, out: NDArray[Any]) -> None:
    """Sum eight cells at a time. The auto-vectoriser would gather multi-byte values one by one."""
    for chunk_start in range(0, len(out), 8):
        cell = min(chunk_start, len(out) - 8)
        digits = transpose_block(load_block(values, _CELL_STARTS, 9 * cell, out))
        last_digit = transpose_block(load_block(values, _CELL_STARTS, 9 * cell + 1, out))[7]
        total = last_digit * weights[8]
        total += (digits[0] * weights[0] + digits[1] * weights[1]) + (digits[2] * weights[2] + digits[3] * weights[3])
        total += (digits[4] * weights[4] + digits[5] * weights[5]) + (digits[6] * weights[6] + digits[7] * weights[7])
        store_vector(out, cell, total * scale)


@compile_kernel
def _sum_cells_unweighted(values: NDArray[Any], channels: Any, scale: Any, out: NDArray[Any]) -> None:
    stride = len(channels)
    for cell in range(len(out) // max(stride, 1)):
        for channel in range(stride):
            i = 9 * cell * stride + channel
            out[uintp(cell * stride + channel)] = (
                (values[uintp(i)] + values[uintp(i + stride)] + values[uintp(i + 2 * stride)])
                + (values[uintp(i + 3 * stride)] + values[uintp(i + 4 * stride)] + values[uintp(i + 5 * stride)])
                + (values[uintp(i + 6 * stride)] + values[uintp(i + 7 * stride)] + values[uintp(i + 8 * stride)])
            )
    if scale != 1:
        for index in range(len(out)):
            out[index] *= scale


@compile_kernel
def _sum_cells_weighted(values: NDArray[Any], channels: Any, weights: Any, out: NDArray[Any]) -> None:
    stride = len(channels)
    for cell in range(len(out) // max(stride, 1)):
        for channel in range(stride):
            start = 9 * cell * stride + channel
            total = weights[0] * values[uintp(start)]
            for digit in range(1, 9):
                total += weights[digit] * values[uintp(start + digit * stride)]
            out[uintp(cell * stride + channel)] = total
