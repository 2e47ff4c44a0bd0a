"""The SURF descriptor: Haar responses of the patch around a keypoint, summed in 4×4 cells (Bay et al. 2006)."""

import math

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import (
    LANES,
    Lanes,
    fabs,
    load,
    load_8_lanes,
    multiply_add,
    prefetch_element,
    reduce_add,
    select_lanes,
    store_vector,
)
from sipcv.features._surf.gathers import sum_groups_of_five
from sipcv.features._surf.patches import (
    BUFFER_LENGTH,
    PATCH_SIZE,
    UPRIGHT_STRIDE,
    compute_window_size,
    sample_large_upright_patch,
    sample_rotated_patch,
)
from sipcv.features._surf.upright_patches import (
    MAX_WINDOW_SIZE,
    UPRIGHT_BUFFER_LENGTH,
    ColumnSums,
    sample_upright_patch,
)

_GAUSSIAN = np.exp(-((np.arange(PATCH_SIZE - 1) - 9.5) ** 2) / (2 * 3.3**2))
GAUSSIAN_WINDOW = np.pad(np.outer(_GAUSSIAN, _GAUSSIAN), ((0, 0), (0, UPRIGHT_STRIDE - PATCH_SIZE + 1))).astype(float32)
_ZEROS = np.zeros(8, float32)

# The four sums that one pass computes for each cell. An extended descriptor requires both of the split modes.
_STANDARD, _SPLIT_DX, _SPLIT_DY = range(3)


@compile_inline
def compute_patch_gradient(square: tuple[Lanes, ...]) -> tuple[Lanes, Lanes]:
    """Return the (dx, dy) response of a 2×2 square, whose elements are in row-major order."""
    diagonal = square[3] - square[0]
    antidiagonal = square[1] - square[2]
    return diagonal + antidiagonal, diagonal - antidiagonal


@compile_inline
def _sum_cell_rows(patch: NDArray[float32], row_stride: int, cell_row: int, left: int, mode: int) -> tuple[Lanes, ...]:
    """Return the four weighted sums over the five rows of ``cell_row``, for the eight columns from ``left``."""
    sum0 = sum1 = sum2 = sum3 = load_8_lanes(_ZEROS, 0)
    for k in range(5):
        row = 5 * cell_row + k
        upper = row * row_stride + left
        lower = (row + 1) * row_stride + left
        square = (
            load_8_lanes(patch, upper),
            load_8_lanes(patch, upper + 1),
            load_8_lanes(patch, lower),
            load_8_lanes(patch, lower + 1),
        )
        dx, dy = compute_patch_gradient(square)
        if mode == _STANDARD:
            terms = (dx, dy, fabs(dx), fabs(dy))
        else:
            response, orthogonal = (dx, dy) if mode == _SPLIT_DX else (dy, dx)
            where_positive = select_lanes(orthogonal >= 0, response, 0)
            where_negative = select_lanes(orthogonal >= 0, 0, response)
            terms = (where_positive, fabs(where_positive), where_negative, fabs(where_negative))
        weights = load_8_lanes(GAUSSIAN_WINDOW, row * UPRIGHT_STRIDE + left)
        sum0 = multiply_add(terms[0], weights, sum0)
        sum1 = multiply_add(terms[1], weights, sum1)
        sum2 = multiply_add(terms[2], weights, sum2)
        sum3 = multiply_add(terms[3], weights, sum3)
    return sum0, sum1, sum2, sum3


@compile_inline
def _sum_cells(patch: NDArray[float32], row_stride: int, mode: int, out: NDArray[float32], out_offset: int) -> None:
    cell_stride = 4 if mode == _STANDARD else 8
    for cell_row in range(4):
        column_sums = (
            _sum_cell_rows(patch, row_stride, cell_row, 0, mode),
            _sum_cell_rows(patch, row_stride, cell_row, 8, mode),
            _sum_cell_rows(patch, row_stride, cell_row, 16, mode),
        )
        for cell_col, cell_sums in enumerate(sum_groups_of_five(column_sums)):
            store_vector(out, out_offset + (4 * cell_row + cell_col) * cell_stride, cell_sums)


@compile_inline
def _write_descriptor(patch: NDArray[float32], row_stride: int, out: NDArray[float32], index: int) -> None:
    """Write the unit-norm descriptor of ``patch`` to ``out[index]``."""
    length = out.shape[1]
    start = index * length
    if length == 64:
        _sum_cells(patch, row_stride, _STANDARD, out, start)
    else:
        _sum_cells(patch, row_stride, _SPLIT_DX, out, start)
        _sum_cells(patch, row_stride, _SPLIT_DY, out, start + 4)
    squares = load(out, start) * load(out, start)
    for offset in range(start + LANES, start + length, LANES):
        squares = multiply_add(load(out, offset), load(out, offset), squares)
    scale = float32(1) / (math.sqrt(reduce_add(squares)) + float32(1e-7))
    for offset in range(start, start + length, LANES):
        store_vector(out, offset, load(out, offset) * scale)


@compile_kernel
def describe_keypoints(
    sums: NDArray[int32],
    row_stride: int,
    height: int,
    width: int,
    column_sums: ColumnSums,
    packed_sums: NDArray[int32],
    keypoints: NDArray[np.void],
    indices: NDArray[np.intp],
    upright: bool,
    out: NDArray[float32],
) -> None:
    """Write the 64- or 128-element descriptors of ``keypoints[indices]`` to ``out[indices]``.

    ``column_sums`` is read only if ``upright`` is set. ``packed_sums`` may be empty.
    """
    integral = (sums, row_stride, height, width)
    patch = np.zeros(PATCH_SIZE * UPRIGHT_STRIDE + LANES, float32)
    int_buffer = np.empty(max(BUFFER_LENGTH, UPRIGHT_BUFFER_LENGTH), int32)
    float_buffer = np.zeros(BUFFER_LENGTH, float32)
    for position, index in enumerate(indices):
        # In a large image, consecutive indices are far apart in both `keypoints` and `out`.
        prefetch_index = indices[min(position + 2, len(indices) - 1)]
        prefetch_element(keypoints, prefetch_index)
        for k in range(0, out.shape[1] + 1, LANES):
            prefetch_element(out, prefetch_index * out.shape[1] + k)
        keypoint = keypoints[index]
        if not upright:
            sample_rotated_patch(integral, packed_sums, keypoint, int_buffer, float_buffer, patch)
        elif compute_window_size(keypoint["size"]) <= MAX_WINDOW_SIZE:
            sample_upright_patch(column_sums, height, width, keypoint, int_buffer, patch)
        else:
            sample_large_upright_patch(integral, keypoint, int_buffer, float_buffer, patch)
        _write_descriptor(patch, UPRIGHT_STRIDE if upright else PATCH_SIZE, out, index)
