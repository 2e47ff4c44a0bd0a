"""Quantisation of descriptors to 7-bit codes, whose distances bound the true distances from below.

Projection onto orthonormal axes and clipping never increase a distance, and the rounding error of each descriptor is
measured. The axes, offsets and scale come from a sample; a poor choice weakens the bound but leaves it valid.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import (
    LANES,
    broadcast_scalar,
    load,
    maximum,
    minimum,
    multiply_add,
    reduce_add,
    reduce_max,
    rint,
    store_vector,
    to_int,
)
from sipcv.features._matching.int16_vectors import store_low_bytes
from sipcv.features._matching.neighbour_lists import compute_squared_distance, compute_squared_norms, pad_to_lanes

_MAX_CODE = 127  # The sum of two products of codes must fit in an int16.
_SAMPLE_DIAMETER = 320  # Half of a squared distance overflows 16 bits at a distance of 362.
_RANGE_SAMPLE_SIZE = 128
_PCA_SAMPLE_SIZE = 512
_POWER_ITERATION_COUNT = 3


class Reduction(NamedTuple):
    """The number of principal axes to keep, and the fraction of the variance below which they are not used."""

    axis_fraction: float
    min_axis_count: int
    min_explained_variance: float


class Codes(NamedTuple):
    """Quantised descriptors."""

    byte_pairs: NDArray[np.uint16]
    """Two consecutive codes in each element, of shape (n_descriptors, at least n_axes / 2)."""
    half_squared_norms: NDArray[np.int64]
    """Rounded up."""
    errors: NDArray[np.float64]
    """Upper bounds on the norms of the rounding errors, in code units."""


class Quantisation(NamedTuple):
    """The codes of both sets, in which a distance is at most ``scale`` times the true one plus both errors."""

    queries: Codes
    targets: Codes
    axis_count: int
    scale: float


def quantise_descriptors(
    queries: NDArray[float32], targets: NDArray[float32], reduction: Reduction | None
) -> Quantisation:
    """Quantise both sets, on the principal axes of the targets if ``reduction`` is given and they suffice."""
    projection_error = 0.0
    axes = _compute_axes(targets, reduction) if reduction else None
    if axes is not None:
        max_norm = math.sqrt(max(compute_squared_norms(queries).max(), compute_squared_norms(targets).max()))
        projection_error = max_norm * len(axes) * float(np.finfo(float32).eps) * math.sqrt(axes.shape[1])
        queries = queries @ axes
        targets = targets @ axes
    axis_count = targets.shape[1]
    queries = pad_to_lanes(queries)
    targets = pad_to_lanes(targets)
    origin, scale = _estimate_range(targets)
    origin[axis_count:] = 0  # The codes of the padding must be zero, because they contribute to the norms.
    query_codes, target_codes = (
        Codes(*_quantise_rows(values, origin, scale, scale * projection_error)) for values in (queries, targets)
    )
    return Quantisation(query_codes, target_codes, axis_count, scale)


def _compute_axes(targets: NDArray[float32], reduction: Reduction) -> NDArray[float32] | None:
    """Return orthonormal columns that approximately span the leading principal axes, or None if they do not suffice.

    Subspace iteration is several times faster than an eigendecomposition.
    """
    feature_count = targets.shape[1]
    axis_count = max(round(reduction.axis_fraction * feature_count), reduction.min_axis_count)
    sample = targets[:: len(targets) // _PCA_SAMPLE_SIZE + 1]
    centred_sample = sample - sample.mean(axis=0)
    covariance = (centred_sample.T @ centred_sample).astype(float)
    axes = _make_rotation(feature_count)[:, :axis_count]
    for _ in range(_POWER_ITERATION_COUNT):
        axes = covariance @ axes
    axes, _ = np.linalg.qr(axes)
    if not np.vdot(axes, covariance @ axes) > reduction.min_explained_variance * covariance.trace():
        return None
    # Without a rotation, the range of the first axis would make the codes of all the others coarse.
    return (axes @ _make_rotation(axis_count)).astype(float32)


@lru_cache(maxsize=16)
def _make_rotation(size: int) -> NDArray[np.float64]:
    """Return a fixed pseudo-random orthogonal matrix."""
    return np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0]


@compile_kernel
def _estimate_range(values: NDArray[float32]) -> tuple[NDArray[float32], float]:
    """Return the values of code zero, and the scale at which a sample fits both the codes and the scores."""
    row_count, width = values.shape
    step = row_count // _RANGE_SAMPLE_SIZE + 1
    origin = np.empty(width, float32)
    max_extent = 1e-20
    for column in range(0, width, LANES):
        low = high = load(values, column)
        for row in range(0, row_count, step):
            low = minimum(low, load(values, row * width + column))
            high = maximum(high, load(values, row * width + column))
        store_vector(origin, column, (low + high) * 0.5)
        max_extent = max(max_extent, reduce_max(high - low))

    # The farthest row from the farthest row from any row approximates the diameter.
    farthest_row = 0
    squared_diameter = 1e-40
    for _ in range(2):
        origin_row = farthest_row
        for row in range(0, row_count, step):
            squared_distance = compute_squared_distance(values, origin_row, values, row)
            if squared_distance > squared_diameter:
                squared_diameter = float(squared_distance)
                farthest_row = row
    scale = min(_MAX_CODE / max_extent, _SAMPLE_DIAMETER / math.sqrt(squared_diameter))
    for column in range(0, width, LANES):
        store_vector(origin, column, load(origin, column) - _MAX_CODE / 2 / scale)
    return origin, scale


@compile_kernel
def _quantise_rows(
    values: NDArray[float32], origin: NDArray[float32], scale: float, projection_error: float
) -> tuple[NDArray[np.uint16], NDArray[np.int64], NDArray[np.float64]]:
    """Return the fields of `Codes`."""
    row_count, width = values.shape
    codes = np.empty((row_count, width), np.uint8)
    half_squared_norms = np.empty(row_count, np.int64)
    errors = np.empty(row_count)
    for row in range(row_count):
        squares = squared_errors = broadcast_scalar(0)
        for column in range(0, width, LANES):
            scaled = (load(values, row * width + column) - load(origin, column)) * scale
            clipped = minimum(maximum(scaled, 0), _MAX_CODE)
            rounded = rint(clipped)
            store_low_bytes(codes, row * width + column, to_int(rounded))
            squares = multiply_add(rounded, rounded, squares)
            squared_errors = multiply_add(clipped - rounded, clipped - rounded, squared_errors)
        half_squared_norms[row] = (int(reduce_add(squares)) + 1) // 2
        errors[row] = math.sqrt(reduce_add(squared_errors)) + projection_error
    return codes.view(np.uint16), half_squared_norms, errors
