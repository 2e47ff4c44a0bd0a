"""Area-averaging reduction of RGB images, which gives the pixels of OpenCV's ``INTER_AREA`` several times faster."""

import math

import cv2
import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import LANES, load, load_4_lanes, rint, store_vector, to_int

_MIN_OVERLAP = 1e-3  # OpenCV ignores a source pixel that overlaps a target pixel by less.


def resize_by_area(pixels: NDArray[np.uint8], width: int, height: int) -> NDArray[np.uint8]:
    """Return ``cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)``."""
    source_height, source_width = pixels.shape[:2]
    is_rgb = pixels.shape[2:] == (3,) and pixels.dtype == np.uint8
    is_reduction = 0 < width <= source_width and 0 < height <= source_height
    # OpenCV has fast code of its own for integer factors.
    if not is_reduction or not is_rgb or (source_width % width == 0 and source_height % height == 0):
        return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA))
    source_rows = np.ascontiguousarray(pixels).reshape(source_height, -1)
    source_rows.flags.writeable = False  # Numba would compile a second time for writeable arrays.
    resized = np.empty((height, width, 3), np.uint8)
    _reduce_image(source_rows, resized.reshape(height, -1))
    return resized


@compile_inline
def _fill_weights(source_length: int, starts: NDArray[np.intp], weights: NDArray[float32]) -> None:
    """Write the first source index of each target pixel, and the weights of the source pixels from there on."""
    scale = 1 / (len(starts) / source_length)
    for index in range(len(starts)):
        start = index * scale
        stop = min(start + scale, source_length)
        first = int(start)
        starts[index] = first
        for tap in range(weights.shape[1]):
            overlap = min(stop, first + tap + 1) - max(start, first + tap)
            weights[index, tap] = overlap / min(scale, source_length - start) if overlap > _MIN_OVERLAP else 0


@compile_inline
def _reduce_row(
    row: NDArray[float32], starts: NDArray[np.intp], weights: NDArray[float32], tap_count: int, out: NDArray[float32]
) -> None:
    for x in range(len(starts)):
        start = 3 * starts[x]
        sums = load_4_lanes(row, start) * weights[x, 0]
        for tap in range(1, tap_count):
            sums += load_4_lanes(row, start + 3 * tap) * weights[x, tap]
        store_vector(out, 3 * x, sums)  # The next store overwrites the fourth lane.


@compile_kernel
def _reduce_image(source: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    """Sum along rows and then along columns, without fused multiply-add, so that the rounding is OpenCV's."""
    source_height, source_length = source.shape
    height, length = out.shape
    column_starts = np.empty(length // 3, np.intp)
    column_tap_count = math.ceil(source_length / length) + 1
    column_weights = np.empty((length // 3, column_tap_count), float32)
    _fill_weights(source_length // 3, column_starts, column_weights)
    row_starts = np.empty(height, np.intp)
    row_weights = np.empty((height, math.ceil(source_height / height) + 1), float32)
    _fill_weights(source_height, row_starts, row_weights)

    source_row = np.zeros(source_length + 3 * column_tap_count + LANES, float32)
    reduced_row = np.zeros(length + LANES, float32)
    sums = np.empty(length + LANES, float32)
    rounded = np.empty(length + LANES, np.int32)
    reduced_y = -1
    for y in range(height):
        sums[:] = 0
        for tap in range(row_weights.shape[1]):
            weight = row_weights[y, tap]
            if weight == 0:
                continue
            if reduced_y != row_starts[y] + tap:
                reduced_y = row_starts[y] + tap
                for x in range(source_length):
                    source_row[x] = source[uintp(reduced_y), x]
                # A constant tap count lets the compiler unroll the usual cases.
                if column_tap_count == 3:
                    _reduce_row(source_row, column_starts, column_weights, 3, reduced_row)
                elif column_tap_count == 4:
                    _reduce_row(source_row, column_starts, column_weights, 4, reduced_row)
                else:
                    _reduce_row(source_row, column_starts, column_weights, column_tap_count, reduced_row)
            for x in range(0, length, LANES):
                store_vector(sums, x, load(sums, x) + load(reduced_row, x) * weight)
        for x in range(0, length, LANES):
            store_vector(rounded, x, to_int(rint(load(sums, x))))
        for x in range(length):
            out[y, x] = rounded[x]
