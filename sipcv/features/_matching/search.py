"""Selection of the nearest-neighbour search for the device and the descriptor length."""

from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.gpu import get_namespace, is_on_gpu, to_host
from sipcv._compute.x86 import has_cpu_feature
from sipcv.features._matching.descriptor_checks import check_equal_lengths
from sipcv.features._matching.float_search import search_with_floats
from sipcv.features._matching.integer_search import MAX_FEATURE_COUNT, search_with_integers
from sipcv.features._matching.neighbour_lists import Neighbours, allocate_neighbours

_MIN_FEATURE_COUNT = 32  # For shorter descriptors, sorting along one axis prunes more than integer arithmetic saves.
_GPU_PAIRS_PER_BATCH = 1 << 26


def find_nearest_neighbours(
    queries: NDArray[float32],
    targets: NDArray[float32],
    neighbour_count: int,
    squared_ratio: float = 0,
    n_jobs: int | None = 1,
) -> Neighbours:
    """Return the nearest targets of each query and their squared distances. Both sets must be non-empty and finite.

    A positive ``squared_ratio`` requires two neighbours, and allows the search to stop once the ratio test is decided.
    The test then has its exact result on the returned distances, and where it passes, the first neighbour is exact.
    """
    check_equal_lengths(queries, targets)
    if is_on_gpu(queries):
        return _search_on_gpu(queries, targets, neighbour_count)
    if _MIN_FEATURE_COUNT <= queries.shape[1] <= MAX_FEATURE_COUNT and has_cpu_feature("avx2"):
        return search_with_integers(queries, targets, neighbour_count, squared_ratio, n_jobs)
    return search_with_floats(queries, targets, neighbour_count, squared_ratio, n_jobs)


def _search_on_gpu(queries: Any, targets: Any, neighbour_count: int) -> Neighbours:
    """Search exhaustively with a matrix product, which is the fastest method on a GPU."""
    xp = get_namespace(queries)
    mean = targets.mean(axis=0)
    centred_targets = targets - mean
    target_squared_norms = (centred_targets * centred_targets).sum(axis=1)
    batch_size = max(_GPU_PAIRS_PER_BATCH // len(targets), 1)
    neighbours, squared_distances = allocate_neighbours(len(queries), neighbour_count)
    for start in range(0, len(queries), batch_size):
        rows = slice(start, start + batch_size)
        batch = queries[rows]
        relative_distances = target_squared_norms - 2 * (batch - mean) @ centred_targets.T
        for rank in range(min(neighbour_count, len(targets))):
            nearest = relative_distances.argmin(axis=1)
            relative_distances[xp.arange(len(batch)), nearest] = np.inf
            neighbours[rows, rank] = to_host(nearest)
            squared_distances[rows, rank] = to_host(((batch - targets[nearest]) ** 2).sum(axis=1))
    return neighbours, squared_distances
