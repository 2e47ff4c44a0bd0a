"""Filter results that are computed on first use."""

from __future__ import annotations  # Evaluating the annotations of a nested function takes microseconds per call.

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray


class DeferredImages:
    """The validated result of a filter that costs about as much as a copy.

    Deferring it lets `SpiralImage.to_array` compute the caller's array directly, instead of copying a stored result.
    ``compute`` returns a new array of this ``shape`` and ``dtype`` on each call.
    """

    __slots__ = ("compute", "dtype", "is_exported", "shape")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], compute: Callable[[], NDArray[Any]]) -> None:
        self.shape = shape
        self.dtype = dtype
        self.compute = compute
        self.is_exported = False


FilterResult = NDArray[Any] | DeferredImages


def defer_pair(
    shape: tuple[int, ...], dtype: np.dtype[Any], compute_pair: Callable[[], tuple[NDArray[Any], NDArray[Any]]]
) -> tuple[DeferredImages, DeferredImages]:
    """Defer two results that one pass computes. Using either stores the other until its first use."""
    unused_results: dict[int, NDArray[Any]] = {}

    def compute(index: int) -> NDArray[Any]:
        result = unused_results.pop(index, None)  # `pop` is atomic, so no array is returned twice.
        if result is not None:
            return result
        results = compute_pair()
        unused_results[1 - index] = results[1 - index]
        return results[index]

    return DeferredImages(shape, dtype, partial(compute, 0)), DeferredImages(shape, dtype, partial(compute, 1))
