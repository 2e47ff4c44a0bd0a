"""RGB histograms of square patches."""

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel

BIN_COUNT = 16


def compute_histograms(
    rgb: NDArray[np.uint8], mask: NDArray[np.uint8] | None, boxes: NDArray[np.int64]
) -> NDArray[float32]:
    """Return the normalised channel histograms of each (left, top, right, bottom) row of ``boxes``."""
    rgb_rows = rgb.reshape(len(rgb), 3 * rgb.shape[1])
    return _count_pixels(rgb_rows, np.empty((0, 0), np.uint8) if mask is None else mask, boxes)


@compile_inline
def get_bin_index(intensity: np.uint8) -> uintp:
    return uintp(intensity // (256 // BIN_COUNT))


@compile_kernel
def _count_pixels(rgb_rows: NDArray[np.uint8], mask: NDArray[np.uint8], boxes: NDArray[np.int64]) -> NDArray[float32]:
    histograms = np.zeros((len(boxes), 3 * BIN_COUNT), float32)
    # Adjacent pixels usually fall in the same bin. Four partial histograms make their increments independent.
    partial_counts = np.empty((4, 3, BIN_COUNT), np.int32)
    for box_index in range(len(boxes)):
        left, top, right, bottom = boxes[box_index]
        partial_counts[:] = 0
        for y in range(top, bottom):
            rgb_row = rgb_rows[y, 3 * left : 3 * right]
            for x in range(right - left):
                if len(mask) == 0 or mask[y, left + x]:
                    for channel in range(3):
                        partial_counts[x & 3, channel, get_bin_index(rgb_row[3 * x + channel])] += 1
        total_count = 0
        for part in range(4):
            for k in range(3 * BIN_COUNT):
                count = partial_counts[part, k // BIN_COUNT, k % BIN_COUNT]
                histograms[box_index, k] += count
                total_count += count
        for k in range(3 * BIN_COUNT):
            histograms[box_index, k] *= 3 / max(total_count, 1)
    return histograms
