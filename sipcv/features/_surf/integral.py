"""The integral image, with a memory layout for SIMD loads."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import LANES, allocate_aligned, load, round_up_to_lanes, store_vector


class IntegralImage(NamedTuple):
    """``sums[y * row_stride + x]`` is the sum of the pixels above row y and left of column x, modulo 2**32.

    Rows are aligned to cache lines, and the array is padded so that a vector can be loaded from any entry.
    """

    sums: NDArray[np.int32]
    row_stride: int
    height: int
    width: int


def compute_integral_image(grey: NDArray[np.uint8]) -> IntegralImage:
    height, width = grey.shape
    # An odd number of cache lines, so that consecutive rows map to different cache sets.
    row_stride = round_up_to_lanes(width + 1) | LANES
    sums = allocate_aligned(((height + 1) * row_stride + LANES,), np.int32)
    if grey.size:
        cv2.integral(grey, sums[:-LANES].reshape(-1, row_stride)[:, : width + 1], cv2.CV_32S)
    return IntegralImage(sums, row_stride, height, width)


def pack_integral_image(integral: IntegralImage) -> NDArray[np.int32]:
    """Return a table in the layout of ``integral.sums`` in which two adjacent entries describe a 2×2 square of it.

    The low half of an entry is the sum, and the high half is its difference to the next row, both modulo 2**16.
    """
    packed_sums = allocate_aligned((integral.height * integral.row_stride,), np.int32)
    _pack_rows(integral.sums, integral.row_stride, packed_sums)
    return packed_sums


@compile_kernel
def _pack_rows(sums: NDArray[np.int32], row_stride: int, out: NDArray[np.int32]) -> None:
    for offset in range(0, len(out), LANES):
        upper = load(sums, offset)
        store_vector(out, offset, (upper & 0xFFFF) + (load(sums, offset + row_stride) - upper) * 0x10000)
