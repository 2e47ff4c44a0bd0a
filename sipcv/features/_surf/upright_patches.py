"""The patch of an upright keypoint, as a separable area filter in exact 16-bit arithmetic and without gathers.

The edges of the boxes are multiples of 1/21 pixel, so all weights are integers in that unit. The vertical pass reduces
the window to 21 strips. The strips are transposed, so that the horizontal pass also operates on contiguous vectors.
"""

import numpy as np
from numpy import float32, int32, uintp
from numpy.typing import NDArray

from sipcv._compute.int16_pairs import add_pairs, dot_pairs, multiply_pairs, subtract_pairs
from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import (
    LANES,
    Lanes,
    floor,
    load,
    load_8_lanes,
    maximum,
    minimum,
    rint,
    select_lanes,
    store_vector,
    to_float,
    to_int,
)
from sipcv.features._surf.gathers import transpose_8_vectors
from sipcv.features._surf.patches import (
    EDGE_INDICES,
    PATCH_SIZE,
    UPRIGHT_STRIDE,
    compute_window_size,
    locate_upright_window,
)

MAX_WINDOW_SIZE = 256
"""The strip sums of a larger window would overflow int16."""
_PIXEL_BIAS = 128  # Signed pixels double the range of int16. A constant does not affect the gradients of a patch.
_BOTH_HALVES = 0x10001

# Offsets into the buffer of `sample_upright_patch`: five tables with an entry per edge, then two with one per pair.
_ROW_OFFSETS, _UPPER_WEIGHTS, _LOWER_WEIGHTS, _PAIR_INDICES, _PAIR_WEIGHTS, _STRIPS = range(0, 12 * LANES, 2 * LANES)
_PAIR_STRIDE = 2 * UPRIGHT_STRIDE  # The strips of a pair of columns, then the sums of all previous columns.
UPRIGHT_BUFFER_LENGTH = _STRIPS + (MAX_WINDOW_SIZE // 2 + 8) * _PAIR_STRIDE

_ZEROS = np.zeros(8, int32)

ColumnSums = tuple[NDArray[int32], int]
"""The flat table of `compute_column_sums`, and its row stride."""


@compile_kernel
def compute_column_sums(grey: NDArray[np.uint8]) -> ColumnSums:
    """Return the sum of the signed pixels above each row, modulo 2**16, with two adjacent columns per element."""
    height, width = grey.shape
    # An odd number of cache lines, with padding for a load of 8 pairs from the last column.
    pair_count = (width // 2 + 8 + LANES - 1) // LANES * LANES | LANES
    sums = np.empty((height + 1, 2 * pair_count), np.int16)
    sums[0] = 0
    # With a separate accumulator, LLVM's overlap checks pass and the loop is vectorised.
    accumulator = np.zeros(width, np.int16)
    for y in range(height):
        for x in range(width):
            accumulator[x] += grey[y, x] - _PIXEL_BIAS
            sums[uintp(y + 1), x] = accumulator[x]
    return sums.ravel().view(int32), pair_count


@compile_inline
def _locate_edges(indices: Lanes, start: float, window_size: int, length: int) -> tuple[Lanes, Lanes]:
    """Return the pixel in ``range(length)`` of each edge, and the remainder in units of 1/21 pixel.

    Beyond the border the remainder is outside 0..21, which replicates the border pixels.
    """
    start = min(max(start, -window_size), length)  # This bounds the remainder, and does not change the pixels.
    distances = indices * window_size
    pixels = minimum(maximum(floor((distances + 0.5) * (1 / PATCH_SIZE)) + start, 0), length - 1)
    return pixels, to_int(distances - (pixels - start) * PATCH_SIZE)


@compile_inline
def _store_strips(edges: tuple[Lanes, ...], buffer: NDArray[int32], offset: int, cumulative_sums: Lanes) -> Lanes:
    """Write eight strips of eight pairs of columns, given their nine ``edges``. Return the new ``cumulative_sums``."""
    rows = (
        subtract_pairs(edges[0], edges[1]),
        subtract_pairs(edges[1], edges[2]),
        subtract_pairs(edges[2], edges[3]),
        subtract_pairs(edges[3], edges[4]),
        subtract_pairs(edges[4], edges[5]),
        subtract_pairs(edges[5], edges[6]),
        subtract_pairs(edges[6], edges[7]),
        subtract_pairs(edges[7], edges[8]),
    )
    columns = transpose_8_vectors(rows)
    for k in range(8):
        store_vector(buffer, offset + k * _PAIR_STRIDE, columns[k])
        store_vector(buffer, offset + k * _PAIR_STRIDE + UPRIGHT_STRIDE, cumulative_sums)
        cumulative_sums += dot_pairs(columns[k], PATCH_SIZE * _BOTH_HALVES)
    return cumulative_sums


@compile_inline
def _interpolate_edge(
    upper_rows: NDArray[int32], lower_rows: NDArray[int32], buffer: NDArray[int32], edge: int
) -> Lanes:
    """Return 21 times the sum above a horizontal edge, for the first eight pairs of columns of ``upper_rows``."""
    edge = min(edge, PATCH_SIZE)
    offset = buffer[_ROW_OFFSETS + edge]
    upper = multiply_pairs(load_8_lanes(upper_rows, offset), buffer[_UPPER_WEIGHTS + edge])
    lower = multiply_pairs(load_8_lanes(lower_rows, offset), buffer[_LOWER_WEIGHTS + edge])
    return add_pairs(upper, lower)


@compile_inline
def _sum_strips(column_sums: ColumnSums, first_pair: int, pair_count: int, buffer: NDArray[int32]) -> None:
    """Write the 21 strips of each pair of columns to ``buffer``, with their cumulative sums from ``first_pair``."""
    sums, row_stride = column_sums

    def interpolate_edges(
        upper_rows: NDArray[int32], lower_rows: NDArray[int32], first_edge: Lanes, strip: int
    ) -> tuple[Lanes, ...]:
        return (
            first_edge,
            _interpolate_edge(upper_rows, lower_rows, buffer, strip + 1),
            _interpolate_edge(upper_rows, lower_rows, buffer, strip + 2),
            _interpolate_edge(upper_rows, lower_rows, buffer, strip + 3),
            _interpolate_edge(upper_rows, lower_rows, buffer, strip + 4),
            _interpolate_edge(upper_rows, lower_rows, buffer, strip + 5),
            _interpolate_edge(upper_rows, lower_rows, buffer, strip + 6),
            _interpolate_edge(upper_rows, lower_rows, buffer, strip + 7),
            _interpolate_edge(upper_rows, lower_rows, buffer, strip + 8),
        )

    sums0 = sums1 = sums2 = load_8_lanes(_ZEROS, 0)
    for start in range(0, pair_count, 8):
        upper_rows = sums[first_pair + start :]
        lower_rows = upper_rows[row_stride:]
        offset = _STRIPS + start * _PAIR_STRIDE
        edges = interpolate_edges(upper_rows, lower_rows, _interpolate_edge(upper_rows, lower_rows, buffer, 0), 0)
        sums0 = _store_strips(edges, buffer, offset, sums0)
        edges = interpolate_edges(upper_rows, lower_rows, edges[8], 8)
        sums1 = _store_strips(edges, buffer, offset + 8, sums1)
        edges = interpolate_edges(upper_rows, lower_rows, edges[8], 16)
        sums2 = _store_strips(edges, buffer, offset + 16, sums2)


@compile_inline
def sample_upright_patch(
    column_sums: ColumnSums, height: int, width: int, keypoint: np.void, buffer: NDArray[int32], patch: NDArray[float32]
) -> None:
    """Sample a window of at most `MAX_WINDOW_SIZE` pixels, from the result of `compute_column_sums`."""
    window_size = compute_window_size(keypoint["size"])
    left, top = locate_upright_window(keypoint["x"], keypoint["y"], window_size)
    for k in (0, LANES):
        rows, remainders = _locate_edges(PATCH_SIZE - load(EDGE_INDICES, k), top, window_size, height)
        lower_weights = (remainders & 0xFFFF) * _BOTH_HALVES
        store_vector(buffer, _ROW_OFFSETS + k, to_int(rows) * column_sums[1])
        store_vector(buffer, _LOWER_WEIGHTS + k, lower_weights)
        store_vector(buffer, _UPPER_WEIGHTS + k, ((PATCH_SIZE - remainders) & 0xFFFF) * _BOTH_HALVES)
        cols, remainders = _locate_edges(load(EDGE_INDICES, k), left, window_size, width)
        pairs = floor(cols * 0.5)
        weights = select_lanes(cols * 0.5 > pairs, remainders * 0x10000 + PATCH_SIZE, remainders & 0xFFFF)
        store_vector(buffer, _PAIR_INDICES + k, to_int(pairs))
        store_vector(buffer, _PAIR_WEIGHTS + k, weights)
    first_pair = buffer[_PAIR_INDICES]
    _sum_strips(column_sums, first_pair, buffer[_PAIR_INDICES + PATCH_SIZE] - first_pair + 1, buffer)

    def sum_to_edge(edge: int) -> tuple[Lanes, Lanes, Lanes]:
        offset = _STRIPS + (buffer[uintp(_PAIR_INDICES + edge)] - first_pair) * _PAIR_STRIDE
        weights = buffer[uintp(_PAIR_WEIGHTS + edge)]
        return (
            _add_partial_pair(buffer, offset, weights),
            _add_partial_pair(buffer, offset + 8, weights),
            _add_partial_pair(buffer, offset + 16, weights),
        )

    previous_sums = sum_to_edge(0)
    for row in range(PATCH_SIZE):
        sums = sum_to_edge(row + 1)
        for k in range(3):
            # A multiplication by the reciprocal would round ties in either direction.
            means = to_float(sums[k] - previous_sums[k]) / (window_size * window_size)
            store_vector(patch, row * UPRIGHT_STRIDE + 8 * k, rint(means))
        previous_sums = sums


@compile_inline
def _add_partial_pair(buffer: NDArray[int32], offset: int, weights: int) -> Lanes:
    return load_8_lanes(buffer, offset + UPRIGHT_STRIDE) + dot_pairs(load_8_lanes(buffer, offset), weights)
