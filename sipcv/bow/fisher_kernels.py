"""CPU kernels for Fisher vectors, and the gradient formula that the GPU shares."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.matmul import apply_affine
from sipcv._compute.simd import (
    LANES,
    Lanes,
    bitcast_to_float,
    broadcast_scalar,
    count_trailing_zeros,
    floor,
    load,
    maximum,
    multiply_add,
    reduce_add,
    reduce_max,
    store_vector,
    to_bitmask,
    to_int,
)

_BITMASK_WIDTH = 64


class FisherTables(NamedTuple):
    """The parameters of a `FisherCodebook` in the layout that the kernels require.

    ``projection`` and ``likelihood`` are affine maps with the bias in the last row. ``projection`` applies the PCA.
    ``likelihood`` maps the *powers* (the projected values, followed by their squares) to base-2 log-likelihoods.
    """

    first_column: int
    descriptor_length: int
    projection: NDArray[float32]
    likelihood: NDArray[float32]
    sparsity_threshold: float32
    means: NDArray[float32]
    inverse_deviations: NDArray[float32]
    min_energy: float32


@compile_inline
def _approximate_exp2(exponent: Lanes) -> Lanes:
    """Return ``2**exponent`` for non-positive exponents, with a relative error below 0.02%."""
    exponent = maximum(exponent, -30)
    integer_part = floor(exponent)
    fraction = exponent - integer_part
    polynomial = multiply_add(fraction, 0.07802, 0.22607)
    polynomial = multiply_add(polynomial, fraction, 0.69583)
    polynomial = multiply_add(polynomial, fraction, 0.99993)
    return polynomial * bitcast_to_float((to_int(integer_part) + 127) * (1 << 23))


@compile_inline
def _convert_to_posteriors(values: NDArray[float32], start: int, stop: int, sparsity_threshold: float32) -> None:
    """Replace the base-2 log-likelihoods in the flat range ``start:stop`` with sparse posteriors."""
    lane_maxima = load(values, start)
    for index in range(start + LANES, stop, LANES):
        lane_maxima = maximum(load(values, index), lane_maxima)
    max_value = reduce_max(lane_maxima)
    lane_sums = broadcast_scalar(0)
    for index in range(start, stop, LANES):
        likelihoods = maximum(_approximate_exp2(load(values, index) - max_value) - sparsity_threshold, 0)
        store_vector(values, index, likelihoods)
        lane_sums += likelihoods
    scale = float32(1) / reduce_add(lane_sums)
    for index in range(start, stop, LANES):
        store_vector(values, index, load(values, index) * scale)


@compile_inline
def _accumulate_descriptor(
    powers: NDArray[float32],
    posteriors: NDArray[float32],
    row: int,
    soft_counts: NDArray[float32],
    moments: NDArray[float32],
) -> None:
    """Add the descriptor in ``row`` to the statistics of each Gaussian whose posterior is non-zero."""
    gaussian_count, width = moments.shape
    for group_start in range(0, gaussian_count, _BITMASK_WIDTH):
        bitmask = np.intp(0)
        for offset in range(0, min(_BITMASK_WIDTH, gaussian_count - group_start), LANES):
            is_nonzero = load(posteriors, row * gaussian_count + group_start + offset) > 0
            bitmask |= np.intp(to_bitmask(is_nonzero)) << offset
        while bitmask:
            gaussian = group_start + count_trailing_zeros(bitmask)
            bitmask &= bitmask - 1
            posterior = posteriors[uintp(row), uintp(gaussian)]
            soft_counts[uintp(gaussian)] += posterior
            for column in range(0, width, LANES):
                index = gaussian * width + column
                store_vector(
                    moments, index, multiply_add(load(powers, row * width + column), posterior, load(moments, index))
                )


@compile_kernel
def accumulate_statistics(
    descriptors: NDArray[float32],
    ends: NDArray[np.int64],
    first_column: int,
    projection: NDArray[float32],
    likelihood: NDArray[float32],
    sparsity_threshold: float32,
    block_size: int,
) -> tuple[NDArray[float32], ...]:
    """Return the soft counts and moments of each segment, and the powers and posteriors of the last block."""
    width = 2 * projection.shape[1]
    gaussian_count = likelihood.shape[1]
    soft_counts = np.zeros((len(ends), gaussian_count), float32)
    moments = np.zeros((len(ends), gaussian_count, width), float32)
    powers = np.empty((block_size, width), float32)
    posteriors = np.empty((block_size, gaussian_count), float32)
    for segment in range(len(ends)):
        segment_counts = soft_counts[segment]
        segment_moments = moments[segment]
        segment_start = ends[segment - 1] if segment else 0
        for start in range(segment_start, ends[segment], block_size):
            row_count = min(block_size, ends[segment] - start)
            apply_affine(descriptors, start, row_count, first_column, projection, powers)
            for row in range(row_count):
                for index in range(row * width, row * width + width // 2, LANES):
                    store_vector(powers, index + width // 2, load(powers, index) * load(powers, index))
            apply_affine(powers, 0, row_count, 0, likelihood, posteriors)
            for row in range(row_count):
                _convert_to_posteriors(posteriors, row * gaussian_count, (row + 1) * gaussian_count, sparsity_threshold)
            for row in range(row_count):
                _accumulate_descriptor(powers, posteriors, row, segment_counts, segment_moments)
    return soft_counts, moments, powers, posteriors


@compile_inline
def compute_gradients(
    soft_count: Lanes, first_moment: Lanes, second_moment: Lanes, mean: Lanes, inverse_deviation: Lanes
) -> tuple[Lanes, Lanes]:
    """Return the gradients with respect to a Gaussian's mean and standard deviation in one dimension."""
    centred_first = first_moment - soft_count * mean
    centred_second = second_moment - mean * (first_moment + centred_first)
    deviation_gradient = centred_second * inverse_deviation * inverse_deviation - soft_count
    return centred_first * inverse_deviation, deviation_gradient * float32(math.sqrt(0.5))


@compile_kernel
def compute_normalised_gradients(
    soft_counts: NDArray[float32],
    moments: NDArray[float32],
    means: NDArray[float32],
    inverse_deviations: NDArray[float32],
    min_energy: float32,
) -> tuple[NDArray[float32], NDArray[float32]]:
    """Return the scaled gradients, of shape (n_segments, n_gaussians, 2 * n_components), and each Gaussian's scale."""
    segment_count = len(soft_counts)
    gaussian_count, component_count = means.shape
    vectors = np.empty((segment_count, gaussian_count, 2 * component_count), float32)
    scales = np.empty((segment_count, gaussian_count), float32)
    for segment in range(segment_count):
        for gaussian in range(gaussian_count):
            soft_count = soft_counts[segment, gaussian]
            sums = moments[segment, gaussian]
            squared_sums = sums[len(sums) // 2 :]
            vector = vectors[segment, gaussian]
            deviation_gradients = vector[component_count:]
            for k in range(component_count):
                vector[k], deviation_gradients[k] = compute_gradients(
                    soft_count, sums[k], squared_sums[k], means[gaussian, k], inverse_deviations[gaussian, k]
                )

            simd_length = len(vector) // LANES * LANES
            lane_sums = broadcast_scalar(0)
            for k in range(0, simd_length, LANES):
                lane_sums = multiply_add(load(vector, k), load(vector, k), lane_sums)
            energy = reduce_add(lane_sums) + min_energy
            for k in range(simd_length, len(vector)):
                energy += vector[k] * vector[k]

            scale = float32(1) / math.sqrt(energy * float32(gaussian_count))
            scales[segment, gaussian] = scale
            for k in range(len(vector)):
                vector[k] *= scale
    return vectors, scales
