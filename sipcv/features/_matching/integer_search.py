"""Exact nearest-neighbour search with an 8-bit matrix product, for x86 processors with AVX2.

The score of a pair is half the squared distance between its codes, plus at most 1 from rounding, as a biased int16. An
overflow only lowers a score, so every score gives a lower bound on the true distance. The true distance is computed for
the lowest scores of each query, and then for each target whose bound shows that it could change the result.
"""

import math
from functools import partial

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.int16_pairs import add_pairs, subtract_pairs
from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import LANES, Lanes, allocate_aligned, count_trailing_zeros, load, store_vector
from sipcv._compute.threads import map_in_threads
from sipcv.features._matching.int16_vectors import (
    INT16_LANES,
    MAX_INT16,
    MIN_INT16,
    broadcast_int32,
    find_lanes_at_most,
    find_next_minimum,
    minimum_pairs,
    multiply_byte_pairs,
)
from sipcv.features._matching.neighbour_lists import (
    Neighbours,
    allocate_neighbours,
    compute_squared_distance,
    insert_neighbour,
    pad_to_lanes,
)
from sipcv.features._matching.quantisation import Reduction, quantise_descriptors

MAX_FEATURE_COUNT = 1024
"""The squared norm of longer codes is not exact in float32."""

_QUERY_BLOCK_SIZE = 5  # With six queries, an accumulator spills from the sixteen AVX2 registers.
_QUERIES_PER_TASK = 1500
_MARGIN = 1.001  # Exceeds the relative rounding error of every floating-point distance.
_MIN_PAIRS_PER_DESCRIPTOR_FOR_PCA = 5.5  # Times the descriptor length. Below this, projection costs more than it saves.
# A strict ratio test shortens the search radius, so that a looser bound prunes as much.
_MAX_STRICT_SQUARED_RATIO = 0.7
_STRONG_REDUCTION = Reduction(axis_fraction=0.25, min_axis_count=16, min_explained_variance=0.65)
_WEAK_REDUCTION = Reduction(axis_fraction=0.5, min_axis_count=24, min_explained_variance=0.87)


def search_with_integers(
    queries: NDArray[float32], targets: NDArray[float32], neighbour_count: int, squared_ratio: float, n_jobs: int | None
) -> Neighbours:
    """Implement `sipcv.features._matching.search.find_nearest_neighbours`."""
    reduction = _select_reduction(len(queries), len(targets), targets.shape[1], squared_ratio)
    query_codes, target_codes, axis_count, scale = quantise_descriptors(queries, targets, reduction)
    panel_count = math.ceil(len(targets) / INT16_LANES)
    panels = allocate_aligned((panel_count, math.ceil(axis_count / 2) + 1, LANES), np.int32)
    _pack_panels(target_codes.byte_pairs, target_codes.half_squared_norms, panels.view(np.uint16))
    neighbours, squared_distances = allocate_neighbours(len(queries), neighbour_count)
    search_chunk = partial(
        _search_chunk,
        query_codes.byte_pairs,
        query_codes.half_squared_norms,
        query_codes.errors + target_codes.errors.max(),
        panels,
        pad_to_lanes(queries),
        pad_to_lanes(targets),
        scale,
        float(squared_ratio),
        neighbours,
        squared_distances,
    )
    list(map_in_threads(search_chunk, range(0, len(queries), _QUERIES_PER_TASK), n_jobs))
    return neighbours, squared_distances


def _select_reduction(
    query_count: int, target_count: int, feature_count: int, squared_ratio: float
) -> Reduction | None:
    pairs_per_descriptor = query_count * target_count / (query_count + target_count)
    if pairs_per_descriptor < _MIN_PAIRS_PER_DESCRIPTOR_FOR_PCA * feature_count:
        return None
    return _STRONG_REDUCTION if 0 < squared_ratio <= _MAX_STRICT_SQUARED_RATIO else _WEAK_REDUCTION


@compile_kernel
def _pack_panels(
    byte_pairs: NDArray[np.uint16], half_squared_norms: NDArray[np.int64], panels: NDArray[np.uint16]
) -> None:
    """Pack 32 targets into each panel: one vector per pair of axes, then the norms. The last target is the padding."""
    pair_count = panels.shape[1] - 1
    for panel in range(len(panels)):
        for lane in range(INT16_LANES):
            target = uintp(min(panel * INT16_LANES + lane, len(byte_pairs) - 1))
            for pair in range(pair_count):
                panels[panel, pair, lane] = byte_pairs[target, pair]
            panels[panel, pair_count, lane] = half_squared_norms[target] + MIN_INT16


@compile_inline
def _subtract_products(scores: Lanes, target_pairs: Lanes, query_pair: np.int32) -> Lanes:
    return subtract_pairs(scores, multiply_byte_pairs(target_pairs, broadcast_int32(query_pair)))


@compile_inline
def _store_scores(vector: Lanes, row: int, panel: int, scores: NDArray[np.int32], minima: NDArray[np.int32]) -> None:
    store_vector(scores, row * scores.shape[1] + panel * LANES, vector)
    store_vector(minima, row * LANES, minimum_pairs(load(minima, row * LANES), vector))


@compile_inline
def _compute_scores(
    query_block: NDArray[np.int32], panels: NDArray[np.int32], scores: NDArray[np.int32], minima: NDArray[np.int32]
) -> None:
    """Write the scores of a block of queries against every target, and each query's minimum in each lane."""
    pair_count = uintp(panels.shape[1] - 1)
    for row in range(_QUERY_BLOCK_SIZE):
        store_vector(minima, row * LANES, broadcast_int32(MAX_INT16 << 16 | MAX_INT16))
    for panel in range(len(panels)):
        panel_start = panel * panels.shape[1] * LANES
        norms = load(panels, panel_start + (panels.shape[1] - 1) * LANES)
        sum0 = add_pairs(norms, broadcast_int32(query_block[pair_count, 0]))
        sum1 = add_pairs(norms, broadcast_int32(query_block[pair_count, 1]))
        sum2 = add_pairs(norms, broadcast_int32(query_block[pair_count, 2]))
        sum3 = add_pairs(norms, broadcast_int32(query_block[pair_count, 3]))
        sum4 = add_pairs(norms, broadcast_int32(query_block[pair_count, 4]))
        for pair in range(panels.shape[1] - 1):
            target_pairs = load(panels, panel_start + pair * LANES)
            sum0 = _subtract_products(sum0, target_pairs, query_block[pair, 0])
            sum1 = _subtract_products(sum1, target_pairs, query_block[pair, 1])
            sum2 = _subtract_products(sum2, target_pairs, query_block[pair, 2])
            sum3 = _subtract_products(sum3, target_pairs, query_block[pair, 3])
            sum4 = _subtract_products(sum4, target_pairs, query_block[pair, 4])
        _store_scores(sum0, 0, panel, scores, minima)
        _store_scores(sum1, 1, panel, scores, minima)
        _store_scores(sum2, 2, panel, scores, minima)
        _store_scores(sum3, 3, panel, scores, minima)
        _store_scores(sum4, 4, panel, scores, minima)


@compile_inline
def _compute_score_limit(nearest: float, last: float, squared_ratio: float, scale: float, error: float) -> int:
    """Return the highest score that can change the result, given the squared distances of the current neighbours."""
    if not squared_ratio:
        squared_radius = last
    elif nearest >= _MARGIN * squared_ratio * last:
        # The ratio test fails, and only a target that passes it against the current nearest can reverse that.
        squared_radius = squared_ratio * nearest
    else:
        squared_radius = min(last, nearest / squared_ratio)
    radius = _MARGIN * (scale * math.sqrt(squared_radius) + error) + 0.01
    return int(min(radius * radius / 2 + 1, MAX_INT16 - MIN_INT16)) + MIN_INT16


@compile_inline
def _is_neighbour(query: int, target: int, neighbours: NDArray[np.intp]) -> bool:
    is_listed = False
    for rank in range(neighbours.shape[1]):
        is_listed |= neighbours[uintp(query), rank] == target
    return is_listed


@compile_kernel
def _search_chunk(
    query_pairs: NDArray[np.uint16],
    query_half_squared_norms: NDArray[np.int64],
    errors: NDArray[np.float64],
    panels: NDArray[np.int32],
    queries: NDArray[float32],
    targets: NDArray[float32],
    scale: float,
    squared_ratio: float,
    neighbours: NDArray[np.intp],
    squared_distances: NDArray[float32],
    start: int,
) -> None:
    """Find the neighbours of the queries from ``start``. ``errors`` includes the largest error of any target."""
    pair_count = panels.shape[1] - 1
    stop = min(start + _QUERIES_PER_TASK, len(queries))
    query_block = np.empty((pair_count + 1, _QUERY_BLOCK_SIZE), np.int32)
    scores = np.empty((_QUERY_BLOCK_SIZE, len(panels) * LANES), np.int32)
    minima = np.empty((_QUERY_BLOCK_SIZE, LANES), np.int32)
    for block_start in range(start, stop, _QUERY_BLOCK_SIZE):
        for row in range(_QUERY_BLOCK_SIZE):
            source_row = uintp(min(block_start + row, stop - 1))
            for pair in range(pair_count):
                query_block[pair, row] = query_pairs[source_row, pair] * 0x10001  # Both int16 halves.
            query_block[pair_count, row] = (query_half_squared_norms[source_row] & 0xFFFF) * 0x10001
        _compute_scores(query_block, panels, scores, minima)

        for row in range(min(_QUERY_BLOCK_SIZE, stop - block_start)):
            query = block_start + row
            scan_limit = MIN_INT16  # The first scan covers enough of the lowest scores to fill the list.
            for _ in range(neighbours.shape[1]):
                scan_limit = find_next_minimum(load(minima, row * LANES), scan_limit)
            required_limit = MAX_INT16
            completed_limit = MIN_INT16 - 1  # The true distance of every target up to this score has been computed.
            while completed_limit < required_limit:
                for panel in range(len(panels)):
                    vector = load(scores, row * scores.shape[1] + panel * LANES)
                    lane_mask = find_lanes_at_most(vector, scan_limit)
                    if not lane_mask:
                        continue
                    if completed_limit >= MIN_INT16:
                        lane_mask &= ~find_lanes_at_most(vector, completed_limit)
                    while lane_mask:
                        target = panel * INT16_LANES + count_trailing_zeros(lane_mask)
                        lane_mask &= lane_mask - 1
                        if target >= len(targets):
                            break
                        squared_distance = compute_squared_distance(queries, query, targets, target)
                        if squared_distance > squared_distances[query, -1] or _is_neighbour(query, target, neighbours):
                            continue
                        insert_neighbour(query, target, squared_distance, neighbours, squared_distances)
                        required_limit = _compute_score_limit(
                            squared_distances[query, 0],
                            squared_distances[query, -1],
                            squared_ratio,
                            scale,
                            errors[query],
                        )
                        scan_limit = min(scan_limit, required_limit)
                completed_limit = max(completed_limit, scan_limit)
                scan_limit = required_limit
