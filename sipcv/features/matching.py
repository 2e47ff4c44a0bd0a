"""Exact matching of two sets of descriptors, with a ratio test and a cross-check."""

from typing import Any, Literal, overload

import numpy as np
from numpy import float32
from numpy.typing import ArrayLike, NDArray

from sipcv._compute.gpu import is_gpu_requested, match_device, move_to_device
from sipcv.errors import OptionError
from sipcv.features._matching.descriptor_checks import (
    Metric,
    align_scales,
    check_equal_lengths,
    check_metric,
    infer_metric,
    to_descriptors,
    to_matrix,
    unpack_bits,
)
from sipcv.features._matching.search import find_nearest_neighbours


@overload
def match(
    descriptors1: ArrayLike,
    descriptors2: ArrayLike,
    ratio: float | None = ...,
    *,
    cross_check: bool = ...,
    metric: Metric | None = ...,
    return_distances: Literal[False] = ...,
    n_jobs: int | None = ...,
    device: str | None = ...,
) -> NDArray[np.intp]: ...


@overload
def match(
    descriptors1: ArrayLike,
    descriptors2: ArrayLike,
    ratio: float | None = ...,
    *,
    cross_check: bool = ...,
    metric: Metric | None = ...,
    return_distances: Literal[True],
    n_jobs: int | None = ...,
    device: str | None = ...,
) -> tuple[NDArray[np.intp], NDArray[float32]]: ...


def match(
    descriptors1: ArrayLike,
    descriptors2: ArrayLike,
    ratio: float | None = 0.75,
    *,
    cross_check: bool = False,
    metric: Metric | None = None,
    return_distances: bool = False,
    n_jobs: int | None = 1,
    device: str | None = None,
) -> NDArray[np.intp] | tuple[NDArray[np.intp], NDArray[float32]]:
    """Match each descriptor of the first set to its nearest neighbour in the second.

    Unit-length SIFT descriptors can be matched with OpenCV's, whose length is 512. The distances are then in the units
    of ``descriptors1``.

    Parameters
    ----------
    descriptors1 : array-like of shape (n_queries, n_features)
        The query descriptors. None is an empty set.
    descriptors2 : array-like of shape (n_targets, n_features)
        The descriptors to search. None is an empty set.
    ratio : float or None, default=0.75
        Accept a match only if its distance is less than ``ratio`` times the distance to the second-nearest
        neighbour (Lowe 2004). A single target has no second neighbour, and gives no matches. None disables this test.
    cross_check : bool, default=False
        Accept only mutual nearest neighbours.
    metric : {"euclidean", "hamming"} or None, default=None
        "hamming" counts the differing bits of uint8 or bool descriptors. None selects it for bool, and for uint8 of
        length 32 (ORB) or 61 (AKAZE). It selects "euclidean" for uint8 of length 128 (SIFT) and for other dtypes.
    return_distances : bool, default=False
        Also return the distance of each match.
    n_jobs : int or None, default=1
        Number of threads; -1 and None use all cores. The result does not depend on it.
    device : {"cpu", "cuda"} or None, default=None
        Device for the computation. None selects the device of the descriptors.

    Returns
    -------
    matches : ndarray of shape (n_matches, 2)
        Row indices into ``descriptors1`` and ``descriptors2``, sorted by the first. Always a NumPy array.
    distances : float32 ndarray of shape (n_matches,)
        Only if ``return_distances`` is set.

    Raises
    ------
    ValueError
        If ``ratio`` is not in (0, 1], or if the descriptors are not finite 2-D arrays with equal ``n_features``. If
        ``metric`` is None, also for uint8 descriptors of any other length, and if one set is normalised and the other
        has a different scale.

    Examples
    --------
    >>> match([[0, 0], [5, 5], [9, 9]], [[10, 10], [1, 0], [0, 10]]).tolist()
    [[0, 1], [2, 0]]
    >>> match(np.uint8([[0b111]]), np.uint8([[0b1000], [0b110]]), metric="hamming", return_distances=True)
    (array([[0, 1]]), array([1.], dtype=float32))
    """
    if ratio is not None and (isinstance(ratio, bool) or not 0 < ratio <= 1):
        raise OptionError(f"`ratio` must be greater than 0 and at most 1, or None, got {ratio!r}")
    check_metric(metric)
    device = "cuda" if is_gpu_requested(device, descriptors1, descriptors2) else "cpu"
    queries = to_matrix(move_to_device(descriptors1, device))
    targets = to_matrix(move_to_device(descriptors2, device))
    if len(queries) and len(targets):
        queries, targets, is_hamming = _convert_descriptors(queries, targets, metric)
        matches, distances = find_matches(queries, targets, ratio, cross_check, is_hamming, n_jobs)
    else:
        matches = np.empty((0, 2), np.intp)
        distances = np.empty(0, float32)
    return (matches, distances) if return_distances else matches


def _convert_descriptors(
    queries: NDArray[Any], targets: NDArray[Any], metric: Metric | None
) -> tuple[NDArray[float32], NDArray[float32], bool]:
    """Return both sets as comparable float32 vectors, and whether these are the bits of binary descriptors."""
    check_equal_lengths(queries, targets)
    if (metric or infer_metric(queries, targets)) == "hamming":
        return unpack_bits(queries), unpack_bits(targets), True
    queries = to_descriptors(queries)
    return queries, align_scales(queries, to_descriptors(targets), allow_mismatch=metric is not None), False


def find_matches(
    queries: NDArray[float32],
    targets: NDArray[float32],
    ratio: float | None,
    cross_check: bool,
    is_hamming: bool = False,
    n_jobs: int | None = 1,
) -> tuple[NDArray[np.intp], NDArray[float32]]:
    """Return the matches and their distances for non-empty, validated sets. A Hamming distance is a squared one."""
    neighbour_count = 1 if ratio is None else 2
    squared_ratio = float(ratio or 0) ** (1 if is_hamming else 2)
    neighbours, squared_distances = find_nearest_neighbours(queries, targets, neighbour_count, squared_ratio, n_jobs)
    distances = squared_distances if is_hamming else np.sqrt(squared_distances)
    query_indices = np.arange(len(queries))
    if ratio is not None:
        is_distinctive = distances[:, 0] < ratio * distances[:, 1].astype(float)
        query_indices = query_indices[is_distinctive & (len(targets) > 1)]
    if cross_check and len(query_indices):
        matched_targets = targets[match_device(neighbours[query_indices, 0], targets)]
        reverse_neighbours, _ = find_nearest_neighbours(matched_targets, queries, 1, n_jobs=n_jobs)
        query_indices = query_indices[reverse_neighbours[:, 0] == query_indices]
    return np.column_stack([query_indices, neighbours[query_indices, 0]]), distances[query_indices, 0]
