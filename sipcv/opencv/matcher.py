"""Drop-in replacement for ``cv2.BFMatcher``."""

import itertools
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.features._matching.descriptor_checks import is_searchable
from sipcv.features._matching.search import find_nearest_neighbours
from sipcv.features.matching import find_matches

_MAX_NEIGHBOUR_COUNT = 32


class BFMatcher:
    """OpenCV's brute-force matcher interface, implemented with `sipcv.features.match`.

    sipcv computes ``match`` and ``knnMatch`` for two finite float32 arrays with ``NORM_L2``. Every other call is
    delegated to ``cv2.BFMatcher``.

    Parameters
    ----------
    normType : int, default=cv2.NORM_L2
        The distance norm.
    crossCheck : bool, default=False
        Whether to return only mutual nearest neighbours.
    """

    def __init__(self, normType: int = cv2.NORM_L2, crossCheck: bool = False) -> None:
        self._delegate: Any = cv2.BFMatcher(normType, crossCheck)
        self._is_euclidean = normType == cv2.NORM_L2
        self._cross_check = bool(crossCheck)

    @classmethod
    def create(cls, normType: int = cv2.NORM_L2, crossCheck: bool = False) -> "BFMatcher":
        """Create a matcher, like ``cv2.BFMatcher_create``.

        Parameters
        ----------
        normType : int, default=cv2.NORM_L2
            The distance norm.
        crossCheck : bool, default=False
            Whether to return only mutual nearest neighbours.

        Returns
        -------
        BFMatcher
            A new matcher.
        """
        return cls(normType, crossCheck)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_delegate"), name)

    def match(self, queryDescriptors: Any, *arguments: Any, **options: Any) -> tuple[cv2.DMatch, ...]:
        """Find the nearest neighbour of each query descriptor.

        Parameters
        ----------
        queryDescriptors : array of shape (n_queries, descriptor size)
            The descriptors to match.
        *arguments : tuple
            The other arguments of ``cv2.BFMatcher.match``: ``trainDescriptors`` and ``mask``.
        **options : dict
            The same arguments, by keyword.

        Returns
        -------
        tuple of cv2.DMatch
            One match per query, or only the mutual nearest neighbours with ``crossCheck``.

        Raises
        ------
        ValueError
            If the two float32 arrays have different descriptor sizes. Delegated calls raise ``cv2.error``.
        """
        keywords = dict(zip(("trainDescriptors", "mask"), arguments, strict=False)) | options
        if not self._is_supported(queryDescriptors, keywords):
            return self._delegate.match(queryDescriptors, *arguments, **options)
        queries = np.ascontiguousarray(queryDescriptors)
        targets = np.ascontiguousarray(keywords["trainDescriptors"])
        matches, distances = find_matches(queries, targets, None, self._cross_check)
        return tuple(_to_opencv_matches(matches[:, 0], matches[:, 1], distances))

    def knnMatch(self, queryDescriptors: Any, *arguments: Any, **options: Any) -> tuple[tuple[cv2.DMatch, ...], ...]:
        """Find the ``k`` nearest neighbours of each query descriptor.

        Parameters
        ----------
        queryDescriptors : array of shape (n_queries, descriptor size)
            The descriptors to match.
        *arguments : tuple
            The other arguments of ``cv2.BFMatcher.knnMatch``: ``trainDescriptors``, ``k`` and ``mask``.
        **options : dict
            The same arguments, by keyword.

        Returns
        -------
        tuple of tuple of cv2.DMatch
            Up to ``k`` matches per query, in order of increasing distance.

        Raises
        ------
        ValueError
            If the two float32 arrays have different descriptor sizes. Delegated calls raise ``cv2.error``.
        """
        keywords = dict(zip(("trainDescriptors", "k", "mask"), arguments, strict=False)) | options
        if (
            self._cross_check
            or not self._is_supported(queryDescriptors, keywords)
            or not 0 < keywords.get("k", 0) <= _MAX_NEIGHBOUR_COUNT
        ):
            return self._delegate.knnMatch(queryDescriptors, *arguments, **options)
        queries = np.ascontiguousarray(queryDescriptors)
        targets = np.ascontiguousarray(keywords["trainDescriptors"])
        neighbour_count = min(keywords["k"], len(targets))
        target_indices, squared_distances = find_nearest_neighbours(queries, targets, neighbour_count)
        distances = np.sqrt(squared_distances)
        query_indices = np.arange(len(queries))
        matches_by_rank = [
            _to_opencv_matches(query_indices, target_indices[:, rank], distances[:, rank])
            for rank in range(neighbour_count)
        ]
        return tuple(zip(*matches_by_rank, strict=True))

    def _is_supported(self, queries: Any, keywords: dict[str, Any]) -> bool:
        return (
            self._is_euclidean
            and _is_searchable_matrix(queries)
            and _is_searchable_matrix(keywords.get("trainDescriptors"))
            and keywords.get("mask") is None
        )


BFMatcher_create = BFMatcher.create


def _is_searchable_matrix(values: Any) -> bool:
    is_matrix = isinstance(values, np.ndarray) and values.dtype == float32 and values.ndim == 2
    return is_matrix and values.size > 0 and is_searchable(values)


def _to_opencv_matches(
    query_indices: NDArray[np.intp], target_indices: NDArray[np.intp], distances: NDArray[float32]
) -> Iterator[cv2.DMatch]:
    image_indices = itertools.repeat(0)
    return map(cv2.DMatch, query_indices.tolist(), target_indices.tolist(), image_indices, distances.tolist())
