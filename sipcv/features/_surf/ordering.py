"""The order in which keypoints are oriented and described. It affects only the cache hit rate, not the results."""

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import prefetch_element

_BAND_HEIGHT = 64  # The rows around a band fit in the L2 cache.
_COLUMN_WIDTH = 16  # Small windows at this distance overlap in the L1 cache.
_MAX_SMALL_SIZE = 30  # The window of a larger keypoint evicts those of its neighbours from the L1 cache.
_PREFETCH_RADIUS = 28  # The orientation wavelets of most keypoints are within this distance.


@compile_kernel
def argsort_by_locality(keypoints: NDArray[np.void], height: int, width: int) -> NDArray[np.intp]:
    """Return the indices that order ``keypoints`` by horizontal band, small before large, and then by x."""
    column_count = width // _COLUMN_WIDTH + 1
    band_count = height // _BAND_HEIGHT + 1
    keys = np.empty(len(keypoints), np.intp)
    offsets = np.zeros(2 * band_count * column_count + 1, np.intp)
    for index, keypoint in enumerate(keypoints):
        band = min(max(int(keypoint["y"]), 0), height) // _BAND_HEIGHT
        column = min(max(int(keypoint["x"]), 0), width) // _COLUMN_WIDTH
        is_large = keypoint["size"] > _MAX_SMALL_SIZE
        keys[index] = (2 * band + is_large) * column_count + column
        offsets[keys[index] + 1] += 1
    for key in range(len(offsets) - 1):
        offsets[key + 1] += offsets[key]
    order = np.empty(len(keypoints), np.intp)
    for index in range(len(keys)):
        order[offsets[keys[index]]] = index
        offsets[keys[index]] += 1
    return order


@compile_inline
def prefetch_band(table: NDArray[np.int32], row_stride: int, keypoint: np.void, last_offset: int) -> int:
    """Prefetch the column of ``table`` that the next keypoints of a band will read, and return its offset.

    A band is traversed horizontally, so each column is one cache line of many rows, which hardware does not predict.
    ``last_offset`` is the previous result. A prefetch outside ``table`` has no effect.
    """
    top = int(keypoint["y"]) // _BAND_HEIGHT * _BAND_HEIGHT
    left = int(keypoint["x"]) // _COLUMN_WIDTH * _COLUMN_WIDTH
    offset = top * row_stride + left + _PREFETCH_RADIUS + 2 * _COLUMN_WIDTH
    if offset != last_offset:
        for row in range(-_PREFETCH_RADIUS, _BAND_HEIGHT + _PREFETCH_RADIUS):
            prefetch_element(table, offset + row * row_stride)
    return offset
