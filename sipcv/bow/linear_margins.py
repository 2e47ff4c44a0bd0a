"""The decision function of a linear SVM.

`numpy.einsum` splits a long row into chunks that depend on the number of rows, and BLAS also starts threads. Here the
rounding of a row depends only on that row.
"""

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import LANES, broadcast_scalar, load, multiply_add, reduce_add


@compile_kernel
def compute_linear_margins(
    vectors: NDArray[float32], support_vectors: NDArray[float32], coefficients: NDArray[float32], bias: float
) -> NDArray[np.float64]:
    """Return ``vectors @ support_vectors.T @ coefficients + bias``. Each row of both matrices must be contiguous."""
    length = vectors.shape[1]
    simd_length = length // LANES * LANES
    margins = np.empty(len(vectors))
    for row in range(len(vectors)):
        vector = vectors[row]
        margin = bias
        for index in range(len(coefficients)):
            weights = support_vectors[index]
            lane_sums = broadcast_scalar(0)
            for k in range(0, simd_length, LANES):
                lane_sums = multiply_add(load(vector, k), load(weights, k), lane_sums)
            product = np.float64(reduce_add(lane_sums))
            for k in range(simd_length, length):
                product += vector[k] * weights[k]
            margin += coefficients[index] * product
        margins[row] = margin
    return margins
