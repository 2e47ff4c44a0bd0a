"""Upright SIFT descriptors at a single scale on a grid.

The gradients are binned once per pixel, and pooled vertically once per grid row.
"""

import functools
from typing import Any

import cv2
import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.angles import compute_angle_degrees
from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import LANES, load, load_8_lanes, multiply_add, sqrt, store_vector
from sipcv.features._sift.histograms import (
    BIN_COUNT,
    CELL_WIDTH_IN_SIGMAS,
    CELLS_PER_AXIS,
    DESCRIPTOR_LENGTH,
    compute_cell_weights,
    normalise_descriptor,
)
from sipcv.features._sift.scale_space import BASE_SIGMA, LAYER_COUNT, LEVEL_KERNELS

KEYPOINT_SIZE = 2 * BASE_SIGMA
"""The keypoint size that corresponds to the top layer of the upsampled image."""
_CELL_WIDTH = CELL_WIDTH_IN_SIGMAS * KEYPOINT_SIZE
_RADIUS = int(_CELL_WIDTH * (CELLS_PER_AXIS + 1) / 2)
_WEIGHTS = np.ascontiguousarray(compute_cell_weights(np.arange(-_RADIUS, _RADIUS + 1) / _CELL_WIDTH).T)
# The (start, stop) of each cell's non-zero weights.
_TAP_RANGES = np.array([np.flatnonzero(weights)[[0, -1]] + (0, 1) for weights in _WEIGHTS])
_BLUR_KERNEL = functools.reduce(np.convolve, LEVEL_KERNELS[: LAYER_COUNT + 1])
_BLUR_KERNEL = _BLUR_KERNEL[_BLUR_KERNEL > 1e-7].astype(float32)
_RING_ROWS = 64


def describe_grid(grey: NDArray[np.uint8], xs: NDArray[Any], ys: NDArray[Any]) -> NDArray[float32]:
    """Return the descriptor at each grid point in row-major order. ``ys`` must be ascending.

    Every pixel of the window contributes, so the descriptors are the same as OpenCV's.
    """
    upsampled = cv2.resize(grey.astype(float32), None, fx=2, fy=2, interpolation=cv2.INTER_LINEAR)
    blurred = np.zeros(upsampled.size + LANES + 1, float32)
    cv2.sepFilter2D(upsampled, -1, _BLUR_KERNEL, _BLUR_KERNEL, blurred[: upsampled.size].reshape(upsampled.shape))
    cols = np.rint(2 * xs).astype(np.intp) - 1
    rows = np.rint(2 * ys).astype(np.intp) - 1
    return _pool_gradients(blurred, len(upsampled) - 2, upsampled.shape[1] - 2, cols, rows)


@compile_inline
def _compute_row_gradients(
    image: NDArray[float32], y: int, width: int, magnitudes: NDArray[float32], orientations: NDArray[float32]
) -> None:
    """Write the gradients of row ``y``, with orientations in units of bins. ``image`` has a 1-pixel border."""
    row_stride = width + 2
    for x in range(0, width, LANES):
        offset = (y + 1) * row_stride + x + 1
        dx = load(image, offset + 1) - load(image, offset - 1)
        dy = load(image, offset - row_stride) - load(image, offset + row_stride)
        store_vector(magnitudes, x, sqrt(multiply_add(dx, dx, dy * dy)))
        store_vector(orientations, x, compute_angle_degrees(dy, dx) * (BIN_COUNT / 360))


@compile_kernel
def _pool_gradients(
    image: NDArray[float32], height: int, width: int, cols: NDArray[np.intp], rows: NDArray[np.intp]
) -> NDArray[float32]:
    magnitudes = np.empty(width + LANES, float32)
    orientations = np.empty(width + LANES, float32)
    row_stride = (width + 2 * _RADIUS + 8) * BIN_COUNT
    binned = np.zeros(_RING_ROWS * row_stride, float32)
    column_sums = np.zeros(CELLS_PER_AXIS * row_stride, float32)
    out = np.empty(len(rows) * len(cols) * DESCRIPTOR_LENGTH, float32)
    next_y = 0
    for row_index, row in enumerate(rows):
        # Interpolate each gradient linearly between its two nearest orientation bins.
        for y in range(max(next_y, row - _RADIUS), min(row + _RADIUS + 1, height)):
            start = y % _RING_ROWS * row_stride
            binned[start : start + width * BIN_COUNT] = 0
            _compute_row_gradients(image, y, width, magnitudes, orientations)
            for x in range(width):
                orientation = orientations[x]
                magnitude = magnitudes[x]
                lower_bin = np.int32(orientation)
                upper_weight = magnitude * (orientation - float32(lower_bin))
                binned[uintp(start + x * BIN_COUNT + (lower_bin & 7))] = magnitude - upper_weight
                binned[uintp(start + x * BIN_COUNT + ((lower_bin + 1) & 7))] = upper_weight
        next_y = row + _RADIUS + 1

        # Pool vertically into the four cell rows.
        for cell in range(CELLS_PER_AXIS):
            tap_start = max(_TAP_RANGES[cell, 0], _RADIUS - row)
            tap_stop = min(_TAP_RANGES[cell, 1], height + _RADIUS - row)
            for offset in range(0, width * BIN_COUNT, 4 * BIN_COUNT):
                sum0 = sum1 = sum2 = sum3 = load_8_lanes(binned, 0) * 0
                for tap in range(tap_start, tap_stop):
                    source = ((row - _RADIUS + tap) & (_RING_ROWS - 1)) * row_stride + offset
                    weight = _WEIGHTS[uintp(cell), uintp(tap)]
                    sum0 = multiply_add(load_8_lanes(binned, source), weight, sum0)
                    sum1 = multiply_add(load_8_lanes(binned, source + 8), weight, sum1)
                    sum2 = multiply_add(load_8_lanes(binned, source + 16), weight, sum2)
                    sum3 = multiply_add(load_8_lanes(binned, source + 24), weight, sum3)
                target = cell * row_stride + (_RADIUS + 1) * BIN_COUNT + offset
                store_vector(column_sums, target, sum0)
                store_vector(column_sums, target + 8, sum1)
                store_vector(column_sums, target + 16, sum2)
                store_vector(column_sums, target + 24, sum3)

        # Pool horizontally into the four cell columns of each grid point.
        for col_index, col in enumerate(cols):
            target = (row_index * len(cols) + col_index) * DESCRIPTOR_LENGTH
            for cell in range(CELLS_PER_AXIS):
                sum0 = sum1 = sum2 = sum3 = load_8_lanes(binned, 0) * 0
                for tap in range(_TAP_RANGES[cell, 0], _TAP_RANGES[cell, 1]):
                    source = (col + 1 + tap) * BIN_COUNT
                    weight = _WEIGHTS[uintp(cell), uintp(tap)]
                    sum0 = multiply_add(load_8_lanes(column_sums, source), weight, sum0)
                    sum1 = multiply_add(load_8_lanes(column_sums, source + row_stride), weight, sum1)
                    sum2 = multiply_add(load_8_lanes(column_sums, source + 2 * row_stride), weight, sum2)
                    sum3 = multiply_add(load_8_lanes(column_sums, source + 3 * row_stride), weight, sum3)
                store_vector(out, target + cell * BIN_COUNT, sum0)
                store_vector(out, target + cell * BIN_COUNT + 32, sum1)
                store_vector(out, target + cell * BIN_COUNT + 64, sum2)
                store_vector(out, target + cell * BIN_COUNT + 96, sum3)
            normalise_descriptor(out, target)
    return out.reshape(-1, DESCRIPTOR_LENGTH)
