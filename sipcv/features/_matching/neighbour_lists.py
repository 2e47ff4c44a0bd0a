"""Sorted lists of the nearest targets of each query, by true squared distance."""

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline
from sipcv._compute.simd import LANES, load, multiply_add, reduce_add, round_up_to_lanes

Neighbours = tuple[NDArray[np.intp], NDArray[float32]]
"""Target indices and squared distances, each of shape (n_queries, n_neighbours), padded with -1 and infinity."""


def allocate_neighbours(query_count: int, neighbour_count: int) -> Neighbours:
    shape = query_count, neighbour_count
    return np.full(shape, -1, np.intp), np.full(shape, np.inf, float32)


def compute_squared_norms(matrix: NDArray[float32]) -> NDArray[float32]:
    return np.einsum("ij,ij->i", matrix, matrix)


def pad_to_lanes(matrix: NDArray[float32]) -> NDArray[float32]:
    """Return ``matrix`` with zero columns up to a multiple of `LANES`, as a read-only array."""
    row_count, column_count = matrix.shape
    if column_count % LANES:
        padded = np.zeros((row_count, round_up_to_lanes(column_count)), float32)
        padded[:, :column_count] = matrix
    else:
        padded = matrix.view()
    padded.flags.writeable = False  # Numba would compile a second time for writeable arrays.
    return padded


@compile_inline
def compute_squared_distance(queries: NDArray[float32], query: int, targets: NDArray[float32], target: int) -> float32:
    """Return the squared distance between two rows, whose length is a multiple of `LANES`."""
    feature_count = queries.shape[1]
    sums = load(queries, query * feature_count) - load(targets, target * feature_count)
    sums *= sums
    for offset in range(LANES, feature_count, LANES):
        difference = load(queries, query * feature_count + offset) - load(targets, target * feature_count + offset)
        sums = multiply_add(difference, difference, sums)
    return reduce_add(sums)


@compile_inline
def insert_neighbour(
    query: int,
    target: int,
    squared_distance: float32,
    neighbours: NDArray[np.intp],
    squared_distances: NDArray[float32],
) -> None:
    """Insert ``target`` among the sorted neighbours of ``query``. Ties favour the lower index."""
    rank = neighbours.shape[1]
    row = uintp(query)
    while rank:
        previous = uintp(rank - 1)
        if not (squared_distance, target) < (squared_distances[row, previous], neighbours[row, previous]):
            break
        rank -= 1
        if rank + 1 < neighbours.shape[1]:
            squared_distances[row, rank + 1] = squared_distances[row, rank]
            neighbours[row, rank + 1] = neighbours[row, rank]
        squared_distances[row, rank] = squared_distance
        neighbours[row, rank] = target
