"""The kernel that converts descriptors to visual words and binary signatures."""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.matmul import ROW_BLOCK_SIZE, apply_affine
from sipcv._compute.simd import LANES, count_trailing_zeros, load, maximum, reduce_max, to_bitmask

CENTRE_COUNT = 256
SIGNATURE_BITS = 48
_BLOCK_SIZE = 2 * ROW_BLOCK_SIZE


@compile_inline
def _pop_maximum(scores: NDArray[float32], row: int) -> int:
    """Return the column of the maximum of ``scores[row]``, and overwrite it with -inf."""
    start = row * CENTRE_COUNT
    maxima = load(scores, start)
    for column in range(LANES, CENTRE_COUNT, LANES):
        maxima = maximum(maxima, load(scores, start + column))
    best_score = reduce_max(maxima)
    for column in range(0, CENTRE_COUNT, LANES):
        mask = np.intp(to_bitmask(load(scores, start + column) >= best_score))
        if mask:
            best_column = column + count_trailing_zeros(mask)
            scores[row, best_column] = -np.inf
            return best_column
    return 0


@compile_kernel
def quantise_descriptors(
    descriptors: NDArray[float32],
    projection: NDArray[float32],
    score_matrices: NDArray[float32],
    rotation: NDArray[float32],
    rotated_centres: NDArray[float32],
    centre_count: int,
) -> tuple[NDArray[np.uint16], NDArray[np.uint64]]:
    """Implement `Vocabulary.quantise`."""
    words = np.empty((len(descriptors), centre_count * centre_count), np.uint16)
    signatures = np.empty(words.shape, np.uint64)
    projected = np.empty((_BLOCK_SIZE, SIGNATURE_BITS), float32)
    rotated = np.empty((_BLOCK_SIZE, SIGNATURE_BITS), float32)
    scores = np.empty((_BLOCK_SIZE, CENTRE_COUNT), float32)
    nearest = np.empty((_BLOCK_SIZE, 2, centre_count), np.intp)
    depth = score_matrices.shape[1] - 1
    zero = 0 * depth  # A literal would compile `apply_affine` once for each combination of arguments.
    for start in range(0, len(descriptors), _BLOCK_SIZE):
        row_count = min(_BLOCK_SIZE, len(descriptors) - start)
        apply_affine(descriptors, start, row_count, zero, projection, projected)
        apply_affine(projected, zero, row_count, zero, rotation, rotated)
        for half in range(2):
            apply_affine(projected, zero, row_count, half * depth, score_matrices[half], scores)
            for row in range(row_count):
                for rank in range(centre_count):
                    nearest[row, half, rank] = _pop_maximum(scores, row)
        for row in range(row_count):
            for probe in range(words.shape[1]):
                first = nearest[row, 0, probe // centre_count]
                second = nearest[row, 1, probe % centre_count]
                signature = 0
                for bit in range(0, SIGNATURE_BITS, LANES):
                    centre = load(rotated_centres, first * SIGNATURE_BITS + bit)
                    centre = centre + load(rotated_centres, (CENTRE_COUNT + second) * SIGNATURE_BITS + bit)
                    signs = to_bitmask(load(rotated, row * SIGNATURE_BITS + bit) > centre)
                    signature |= int(np.int64(signs)) << bit
                words[start + row, probe] = first * CENTRE_COUNT + second
                signatures[start + row, probe] = signature
    return words, signatures
