"""Pairwise distances for the χ² and RBF kernels."""

from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel

_COLUMN_BLOCK_SIZE = 256  # A block of this many columns fits in the CPU cache.


@compile_inline
def compute_distance_term(first: float32, second: float32, is_chi2: bool) -> float32:
    """Return one feature's term of the χ² or squared Euclidean distance."""
    squared_difference = (first - second) * (first - second)
    return squared_difference / (first + second + float32(1e-30)) if is_chi2 else squared_difference


@compile_kernel
def accumulate_distances(
    vectors: NDArray[float32], columns: NDArray[float32], is_chi2: bool, out: NDArray[float32]
) -> None:
    """Add the distance between ``vectors[i]`` and ``columns[:, j]`` to ``out[i, j]``."""
    for start in range(0, columns.shape[1], _COLUMN_BLOCK_SIZE):
        for row in range(len(vectors)):
            sums = out[row, start : start + _COLUMN_BLOCK_SIZE]
            for feature in range(len(columns)):
                value = vectors[row, feature]
                column_values = columns[feature, start : start + _COLUMN_BLOCK_SIZE]
                for index in range(len(sums)):
                    sums[index] += compute_distance_term(column_values[index], value, is_chi2)
