"""The Gaussian scale space of one octave, computed four rows at a time in ring buffers (Lowe 2004, section 3).

Complete levels of the upsampled image would occupy 100 bytes per input pixel, and that memory traffic costs more than
the filtering. Each row of a level starts at `get_row_offset` and is padded on both sides.
The first octave is computed by `upsampling` instead of `blur_block`.
"""

import itertools
import math

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.buffer_pool import allocate_pooled
from sipcv._compute.jit import compile_inline
from sipcv._compute.simd import LANES, broadcast_scalar, load, multiply_add, store_vector

LAYER_COUNT = 3
BASE_SIGMA = 1.6
LEVEL_COUNT = LAYER_COUNT + 3
RING_ROWS = 128
BLOCK_ROWS = 4
ROW_PADDING = 16
LEVEL_DELAYS = (0, 8, 16, 24, 36, 52)
"""Rows by which each level lags level 0: the cumulative filter radii, each rounded up to full blocks."""
_MAX_RADIUS = 13
_COLUMNS_PER_STEP = 4 * LANES

Octave = tuple[NDArray[float32], int, int, int]
"""The concatenated ring buffers, the row stride, and the height and width of the octave."""


def _make_gaussian_kernel(sigma: float) -> NDArray[np.float64]:
    radius = (round(8 * sigma + 1) | 1) // 2
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return weights / weights.sum()


_LEVEL_SIGMAS = BASE_SIGMA * 2 ** (np.arange(LEVEL_COUNT) / LAYER_COUNT)
LEVEL_KERNELS = [
    _make_gaussian_kernel(math.sqrt(sigma**2 - previous_sigma**2))
    for previous_sigma, sigma in itertools.pairwise([1, *_LEVEL_SIGMAS])
]
"""The kernel that computes each level from the previous one. The upsampled image has an assumed sigma of 1 pixel."""
_RADII = np.array([len(kernel) // 2 for kernel in LEVEL_KERNELS])
_TAPS = np.array(
    [np.pad(kernel, (BLOCK_ROWS, 2 * _MAX_RADIUS + 1 + BLOCK_ROWS - len(kernel))) for kernel in LEVEL_KERNELS], float32
)


def compute_row_stride(width: int) -> int:
    """Return a stride of an odd number of cache lines, so that the rows of a column do not evict each other."""
    return (width + _COLUMNS_PER_STEP - 1) // _COLUMNS_PER_STEP * _COLUMNS_PER_STEP + 2 * ROW_PADDING + LANES


def allocate_workspace(length: int) -> NDArray[float32]:
    """Return an uninitialised array that is aligned to a cache line. It is pooled, to avoid page faults."""
    allocation = allocate_pooled((length + LANES,), float32)
    start = -allocation.__array_interface__["data"][0] // allocation.itemsize % LANES
    return allocation[start : start + length]


def allocate_octave(height: int, width: int, max_width: int) -> Octave:
    """Return uninitialised ring buffers, with zeros in the padding that is read but never computed.

    Every octave requests the memory for ``max_width``, so that it reuses the buffer of the previous one.
    """
    row_stride = compute_row_stride(width)
    workspace = allocate_workspace(LEVEL_COUNT * RING_ROWS * compute_row_stride(max_width))
    rings = workspace[: LEVEL_COUNT * RING_ROWS * row_stride].reshape(LEVEL_COUNT, RING_ROWS, row_stride)
    rings[:, :height, ROW_PADDING + width : ROW_PADDING + width + LANES] = 0
    rings[:, 0, :ROW_PADDING] = 0
    return rings.reshape(-1), row_stride, height, width


@compile_inline
def get_row_offset(octave: Octave, level: int, row: int) -> int:
    """Return the offset of the first pixel of ``row`` of ``level`` in the ring buffers."""
    return (level * RING_ROWS + (row & (RING_ROWS - 1))) * octave[1] + ROW_PADDING


@compile_inline
def _reflect_index(index: int, size: int) -> int:
    """Map ``index`` into ``range(size)`` by reflection, without repeating the border pixel."""
    while not 0 <= index < size:
        index = 0 if size == 1 else (-index if index < 0 else 2 * size - 2 - index)
    return index


@compile_inline
def blur_block(octave: Octave, level: int, top: int, buffer: NDArray[float32], row_offsets: NDArray[np.intp]) -> None:
    """Compute four rows of ``level`` from the previous level: vertically into ``buffer``, then horizontally."""
    rings, row_stride, height, width = octave
    radius = _RADII[level]
    for tap in range(2 * radius + BLOCK_ROWS):
        row_offsets[tap] = get_row_offset(octave, level - 1, _reflect_index(top - radius + tap, height))
    for col in range(0, width, LANES):
        sum0 = sum1 = sum2 = sum3 = broadcast_scalar(0.0)
        for tap in range(2 * radius + BLOCK_ROWS):
            pixels = load(rings, row_offsets[uintp(tap)] + col)
            sum0 = multiply_add(pixels, _TAPS[uintp(level), uintp(tap + 4)], sum0)
            sum1 = multiply_add(pixels, _TAPS[uintp(level), uintp(tap + 3)], sum1)
            sum2 = multiply_add(pixels, _TAPS[uintp(level), uintp(tap + 2)], sum2)
            sum3 = multiply_add(pixels, _TAPS[uintp(level), uintp(tap + 1)], sum3)
        store_vector(buffer, ROW_PADDING + col, sum0)
        store_vector(buffer, row_stride + ROW_PADDING + col, sum1)
        store_vector(buffer, 2 * row_stride + ROW_PADDING + col, sum2)
        store_vector(buffer, 3 * row_stride + ROW_PADDING + col, sum3)
    for row in range(min(BLOCK_ROWS, height - top)):
        source = row * row_stride + ROW_PADDING
        target = get_row_offset(octave, level, top + row)
        for distance in range(1, radius + 1):
            buffer[source - distance] = buffer[source + _reflect_index(-distance, width)]
            buffer[source + width - 1 + distance] = buffer[source + _reflect_index(width - 1 + distance, width)]
        for col in range(0, width, _COLUMNS_PER_STEP):
            centre = source + col
            weight = _TAPS[level, BLOCK_ROWS + radius]
            sum0 = load(buffer, centre) * weight
            sum1 = load(buffer, centre + 16) * weight
            sum2 = load(buffer, centre + 32) * weight
            sum3 = load(buffer, centre + 48) * weight
            for distance in range(1, radius + 1):
                left = centre - distance
                right = centre + distance
                weight = _TAPS[uintp(level), uintp(BLOCK_ROWS + radius + distance)]
                sum0 = multiply_add(load(buffer, left) + load(buffer, right), weight, sum0)
                sum1 = multiply_add(load(buffer, left + 16) + load(buffer, right + 16), weight, sum1)
                sum2 = multiply_add(load(buffer, left + 32) + load(buffer, right + 32), weight, sum2)
                sum3 = multiply_add(load(buffer, left + 48) + load(buffer, right + 48), weight, sum3)
            store_vector(rings, target + col, sum0)
            store_vector(rings, target + col + 16, sum1)
            store_vector(rings, target + col + 32, sum2)
            store_vector(rings, target + col + 48, sum3)
