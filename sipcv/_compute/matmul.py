"""Small matrix product for use inside kernels.

BLAS would start its own threads inside sipcv's, and its rounding depends on how it partitions the rows. Here each
output row depends only on the corresponding input row.
"""

from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline
from sipcv._compute.simd import LANES, load, multiply_add, store_vector

ROW_BLOCK_SIZE = 6
"""Number of rows processed together. Their accumulators occupy 12 of the 16 AVX2 registers."""


@compile_inline
def apply_affine(
    source: NDArray[float32],
    first_row: int,
    row_count: int,
    first_column: int,
    matrix: NDArray[float32],
    out: NDArray[float32],
) -> None:
    """Compute ``out[:row_count, :width] = block @ matrix[:-1] + matrix[-1]``.

    ``matrix`` has shape (depth + 1, width), where ``width`` is a multiple of `LANES`. ``block`` is the
    (row_count, depth) submatrix of ``source`` that starts at (``first_row``, ``first_column``).
    """
    depth = matrix.shape[0] - 1
    width = matrix.shape[1]
    values = source.flat
    row_stride = source.shape[1]
    out_row_stride = out.shape[1]
    origin = first_row * row_stride + first_column
    for row in range(0, row_count, ROW_BLOCK_SIZE):
        last = row_count - 1  # An incomplete final block repeats the last row.
        rows = row, min(row + 1, last), min(row + 2, last), min(row + 3, last), min(row + 4, last), min(row + 5, last)
        for column in range(0, width, LANES):
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = load(matrix, depth * width + column)
            for k in range(depth):
                weights = load(matrix, k * width + column)
                index = origin + k
                sum0 = multiply_add(weights, values[uintp(index + rows[0] * row_stride)], sum0)
                sum1 = multiply_add(weights, values[uintp(index + rows[1] * row_stride)], sum1)
                sum2 = multiply_add(weights, values[uintp(index + rows[2] * row_stride)], sum2)
                sum3 = multiply_add(weights, values[uintp(index + rows[3] * row_stride)], sum3)
                sum4 = multiply_add(weights, values[uintp(index + rows[4] * row_stride)], sum4)
                sum5 = multiply_add(weights, values[uintp(index + rows[5] * row_stride)], sum5)
            store_vector(out, rows[0] * out_row_stride + column, sum0)
            store_vector(out, rows[1] * out_row_stride + column, sum1)
            store_vector(out, rows[2] * out_row_stride + column, sum2)
            store_vector(out, rows[3] * out_row_stride + column, sum3)
            store_vector(out, rows[4] * out_row_stride + column, sum4)
            store_vector(out, rows[5] * out_row_stride + column, sum5)
