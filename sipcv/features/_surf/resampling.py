"""SIPF (Jing et al. 2016): the 4×4 cells of SURF, resampled to 3×3 and arranged in spiral order."""

import math

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import LANES, load, load_4_lanes, multiply_add, reduce_add, store_vector
from sipcv.sip.addressing import get_layer_offsets

_SIPF_LENGTH = 36
_CUBIC_MATRIX = cv2.resize(np.eye(4), (4, 3), interpolation=cv2.INTER_CUBIC)
_WEIGHTS = _CUBIC_MATRIX.astype(float32)
_SPIRAL_OFFSETS = get_layer_offsets(1)
_CELL_MATRIX = [np.outer(_CUBIC_MATRIX[row], _CUBIC_MATRIX[col]).ravel() for row, col in _SPIRAL_OFFSETS]
SIPF_MATRIX = np.kron(_CELL_MATRIX, np.eye(4)).astype(float32)
"""The linear map of shape (36, 64) from a SURF descriptor to an unnormalised SIPF descriptor."""


def resample_to_sipf(descriptors: NDArray[float32]) -> NDArray[float32]:
    """Convert SURF descriptors of shape (n_keypoints, 64) to unit-norm SIPF descriptors of shape (n_keypoints, 36)."""
    return _resample_cells(descriptors, _SPIRAL_OFFSETS)


@compile_kernel
def _resample_cells(descriptors: NDArray[float32], spiral_offsets: NDArray[np.int64]) -> NDArray[float32]:
    """Apply `SIPF_MATRIX` separably, vertically and then horizontally, and normalise each row."""
    out = np.empty((len(descriptors), _SIPF_LENGTH), float32)
    cell_rows = np.empty(3 * LANES, float32)
    for index in range(len(out)):
        for row in range(3):
            cell_row = load(descriptors, 64 * index) * _WEIGHTS[row, 0]
            for k in range(1, 4):
                cell_row = multiply_add(load(descriptors, 64 * index + k * LANES), _WEIGHTS[row, k], cell_row)
            store_vector(cell_rows, row * LANES, cell_row)
        for address in range(9):
            row_start = spiral_offsets[address, 0] * LANES
            col = np.uintp(spiral_offsets[address, 1])
            cell = load_4_lanes(cell_rows, row_start) * _WEIGHTS[col, 0]
            for k in range(1, 4):
                cell = multiply_add(load_4_lanes(cell_rows, row_start + 4 * k), _WEIGHTS[col, k], cell)
            store_vector(out, index * _SIPF_LENGTH + 4 * address, cell)
    for offset in range(0, out.size, _SIPF_LENGTH):
        first = load(out, offset)
        second = load(out, offset + LANES)
        tail = load_4_lanes(out, offset + 2 * LANES)
        squared_norm = reduce_add(first * first + second * second) + reduce_add(tail * tail)
        scale = float32(1) / (math.sqrt(squared_norm) + float32(1e-7))
        store_vector(out, offset, first * scale)
        store_vector(out, offset + LANES, second * scale)
        store_vector(out, offset + 2 * LANES, tail * scale)
    return out
