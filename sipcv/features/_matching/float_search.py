"""Exact nearest-neighbour search in floating point, for short descriptors and for processors without AVX2.

The descriptors are projected onto their principal axes. The distance over the leading axes, with the norm of the
residual as one more coordinate, is a lower bound on the true distance. This bound prunes nearly every pair, and the
true distance is computed only for the remainder. Sorting along the first axis also terminates each search early.
"""

import math
from functools import partial

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import (
    LANES,
    allocate_aligned,
    count_trailing_zeros,
    load,
    minimum,
    multiply_add,
    round_up_to_lanes,
    store_vector,
    to_bitmask,
)
from sipcv._compute.threads import map_in_threads
from sipcv.features._matching.neighbour_lists import (
    Neighbours,
    allocate_neighbours,
    compute_squared_distance,
    compute_squared_norms,
    insert_neighbour,
    pad_to_lanes,
)

_QUERY_BLOCK_SIZE = 6  # The accumulators of six queries fill twelve of the sixteen AVX2 registers.
_QUERIES_PER_TASK = 1536
_EXPLAINED_VARIANCE_RATIO = 0.95
_PCA_SAMPLE_SIZE = 1000
_MIN_PAIRS_FOR_PCA = 100_000  # For fewer pairs, the PCA costs more than the pruning saves.
_RELATIVE_TOLERANCE = 2e-5  # Rounding error allowed in the lower bound, relative to the largest squared norm.


def search_with_floats(
    queries: NDArray[float32], targets: NDArray[float32], neighbour_count: int, squared_ratio: float, n_jobs: int | None
) -> Neighbours:
    """Implement `sipcv.features._matching.search.find_nearest_neighbours`."""
    reduced_queries, reduced_targets = _reduce_dimensions(queries, targets)
    query_order = np.argsort(reduced_queries[:, 0])
    target_order = np.argsort(reduced_targets[:, 0])
    reduced_queries = reduced_queries[query_order]
    reduced_targets = reduced_targets[target_order]
    query_squared_norms = compute_squared_norms(reduced_queries)
    target_squared_norms = compute_squared_norms(reduced_targets)
    tolerance = _RELATIVE_TOLERANCE * float(max(query_squared_norms.max(), target_squared_norms.max()))
    max_squared_ratio = 1.001 / squared_ratio if squared_ratio else 0.0
    neighbours, squared_distances = allocate_neighbours(len(queries), neighbour_count)
    target_keys = reduced_targets[:, 0].copy()
    # Inside the kernel, `searchsorted` would import scipy.linalg whenever the cached code is loaded.
    insertion_indices = np.searchsorted(target_keys, reduced_queries[:, 0])
    search_chunk = partial(
        _search_neighbours,
        reduced_queries,
        query_squared_norms,
        query_order,
        _pack_panels(reduced_targets, target_squared_norms),
        target_keys,
        insertion_indices,
        target_order,
        pad_to_lanes(queries),
        pad_to_lanes(targets),
        tolerance,
        max_squared_ratio,
        neighbours,
        squared_distances,
    )
    list(map_in_threads(search_chunk, range(0, len(queries), _QUERIES_PER_TASK), n_jobs))
    return neighbours, squared_distances


def _pack_panels(targets: NDArray[float32], squared_norms: NDArray[float32]) -> NDArray[float32]:
    """Pack ``LANES`` targets into each panel: one vector of ``-2 * targets`` per axis, then the squared norms."""
    padded = np.zeros((round_up_to_lanes(len(targets)), targets.shape[1] + 1), float32)
    padded[: len(targets), :-1] = -2 * targets
    padded[: len(targets), -1] = squared_norms
    padded[len(targets) :, -1] = np.inf
    panels = allocate_aligned((len(padded) // LANES, padded.shape[1], LANES))
    panels[:] = padded.reshape(-1, LANES, padded.shape[1]).transpose(0, 2, 1)
    return panels


def _reduce_dimensions(
    queries: NDArray[float32], targets: NDArray[float32]
) -> tuple[NDArray[float32], NDArray[float32]]:
    """Return the leading principal components of both sets, with the residual norm as the last column.

    Small sets and very long descriptors are only centred.
    """
    sample = targets[:: len(targets) // _PCA_SAMPLE_SIZE + 1]
    mean = sample.mean(axis=0)
    feature_count = targets.shape[1]
    if len(queries) * len(targets) < _MIN_PAIRS_FOR_PCA * feature_count / 8 or feature_count > _PCA_SAMPLE_SIZE // 2:
        return queries - mean, targets - mean
    centred_sample = (sample - mean).astype(float)
    eigenvalues, eigenvectors = np.linalg.eigh(centred_sample.T @ centred_sample)
    cumulative_variance = np.cumsum(eigenvalues[::-1])
    component_count = int(np.searchsorted(cumulative_variance, _EXPLAINED_VARIANCE_RATIO * eigenvalues.sum())) + 1
    components = eigenvectors[:, ::-1].astype(float32)

    def project_descriptors(descriptors: NDArray[float32]) -> NDArray[float32]:
        projected = (descriptors - mean) @ components
        residual_norms = np.sqrt(compute_squared_norms(projected[:, component_count:]))
        return np.column_stack([projected[:, :component_count], residual_norms])

    return project_descriptors(queries), project_descriptors(targets)


@compile_kernel
def _search_neighbours(
    reduced_queries: NDArray[float32],
    query_squared_norms: NDArray[float32],
    query_order: NDArray[np.intp],
    panels: NDArray[float32],
    target_keys: NDArray[float32],
    insertion_indices: NDArray[np.intp],
    target_order: NDArray[np.intp],
    queries: NDArray[float32],
    targets: NDArray[float32],
    tolerance: float,
    max_squared_ratio: float,
    neighbours: NDArray[np.intp],
    squared_distances: NDArray[float32],
    start: int,
) -> None:
    """Find the neighbours of the sorted queries from ``start``, visiting panels outwards along the first axis.

    ``target_keys`` contains the first coordinate of each sorted target, and ``insertion_indices`` the index of each
    query among them. The bounds and their limits both omit the squared norm of the query, which is constant over the
    targets.
    """
    axis_count = reduced_queries.shape[1]
    stop = min(start + _QUERIES_PER_TASK, len(reduced_queries))
    query_block = np.empty(axis_count * _QUERY_BLOCK_SIZE, float32)
    limits = np.empty(_QUERY_BLOCK_SIZE, float32)
    bounds = np.empty(_QUERY_BLOCK_SIZE * LANES, float32)
    for block_start in range(start, stop, _QUERY_BLOCK_SIZE):
        block_size = min(_QUERY_BLOCK_SIZE, stop - block_start)
        for k in range(_QUERY_BLOCK_SIZE):
            limits[k] = 1e37 if k < block_size else -np.inf
            for axis in range(axis_count):
                query_block[axis * _QUERY_BLOCK_SIZE + k] = reduced_queries[min(block_start + k, stop - 1), axis]
        min_key = reduced_queries[block_start, 0]
        max_key = reduced_queries[block_start + block_size - 1, 0]
        radius = np.inf
        left = right = min(insertion_indices[block_start] // LANES, len(panels) - 1)
        while True:
            left_gap = min_key - target_keys[left * LANES - 1] if left > 0 else np.inf
            right_gap = target_keys[right * LANES] - max_key if right < len(panels) else np.inf
            if not min(left_gap, right_gap) < radius:
                break
            is_left_nearer = left_gap < right_gap
            panel = left - 1 if is_left_nearer else right
            left -= is_left_nearer
            right += not is_left_nearer

            panel_start = panel * (axis_count + 1) * LANES
            sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = load(panels, panel_start + axis_count * LANES)
            for axis in range(axis_count):
                values = load(panels, panel_start + axis * LANES)
                offset = uintp(axis * _QUERY_BLOCK_SIZE)
                sum0 = multiply_add(values, query_block[offset], sum0)
                sum1 = multiply_add(values, query_block[offset + uintp(1)], sum1)
                sum2 = multiply_add(values, query_block[offset + uintp(2)], sum2)
                sum3 = multiply_add(values, query_block[offset + uintp(3)], sum3)
                sum4 = multiply_add(values, query_block[offset + uintp(4)], sum4)
                sum5 = multiply_add(values, query_block[offset + uintp(5)], sum5)
            excess = minimum(minimum(sum0 - limits[0], sum1 - limits[1]), minimum(sum2 - limits[2], sum3 - limits[3]))
            excess = minimum(excess, minimum(sum4 - limits[4], sum5 - limits[5]))
            if not to_bitmask(excess < 0):
                continue

            for k, vector in enumerate((sum0, sum1, sum2, sum3, sum4, sum5)):
                store_vector(bounds, k * LANES, vector)
            squared_radius = 0.0
            for k in range(block_size):
                lane_mask = to_bitmask(load(bounds, k * LANES) < limits[k])
                query = query_order[block_start + k]
                while lane_mask:
                    lane = count_trailing_zeros(lane_mask)
                    lane_mask &= lane_mask - 1
                    if bounds[k * LANES + lane] < limits[k]:
                        target = target_order[panel * LANES + lane]
                        squared_distance = compute_squared_distance(queries, query, targets, target)
                        insert_neighbour(query, target, squared_distance, neighbours, squared_distances)
                        ratio_limit = squared_distances[query, 0] * max_squared_ratio if max_squared_ratio else 1e37
                        limit = min(squared_distances[query, -1], ratio_limit)
                        limits[k] = limit + tolerance + 1e-30 - query_squared_norms[block_start + k]
                squared_radius = max(squared_radius, limits[k] + query_squared_norms[block_start + k])
            radius = math.sqrt(squared_radius)
