"""Standard image filters for a `SpiralImage` or a spiral vector."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sipcv.sip._row_major import filters
from sipcv.sip._row_major.dtypes import INT16
from sipcv.sip.correlation import MAX_KERNEL_SIZE, apply_kernels, resolve_vector_dtype, validate_box_size
from sipcv.sip.dispatch import (
    RowMajorFilter,
    filter_in_row_major_order,
    filter_pair_in_row_major_order,
    is_spiral_order_supported,
    parse_options,
)
from sipcv.sip.spiral_image import SpiralImage

_SOBEL = np.outer([-1, 0, 1], [1, 2, 1])
_LAPLACIAN = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
_GAUSSIAN_TRUNCATION = 4  # In standard deviations, as in SciPy.
_MAX_SIGMA = MAX_KERNEL_SIZE // 2 // _GAUSSIAN_TRUNCATION


def sobel(
    vector: SpiralImage | ArrayLike, *, out: Sequence[NDArray[Any] | None] = (None, None), **options: Any
) -> tuple[Any, Any]:
    """Compute the vertical and horizontal Sobel derivatives.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector.
    out : pair of ndarray or None, default=(None, None)
        The output array for each derivative, as for `correlate`.
    **options : dict
        Other keyword arguments of `correlate`.

    Returns
    -------
    dy, dx : SpiralImage or ndarray, like ``vector``
        The derivatives downwards and to the right. An 8-bit `SpiralImage` yields int16; other dtypes are as for
        `correlate`.

    Raises
    ------
    ValueError, TypeError
        As for `correlate`.

    Examples
    --------
    >>> dy, dx = sobel(np.arange(9))
    >>> int(dy[0]), int(dx[0])
    (16, 8)
    """
    filter_options = parse_options(options)
    if is_spiral_order_supported(vector, filter_options):
        dy, dx = apply_kernels(vector, [_SOBEL, _SOBEL.T], out, filter_options)
        return dy, dx
    filter_options = resolve_vector_dtype(vector, _SOBEL, filter_options)
    return filter_pair_in_row_major_order(vector, filter_options, filters.compute_sobel, out)


def laplacian(vector: SpiralImage | ArrayLike, **options: Any) -> Any:
    """Compute the four-neighbour Laplacian.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector.
    **options : dict
        Keyword arguments of `correlate`.

    Returns
    -------
    SpiralImage or ndarray, like ``vector``
        The dtype is as for `sobel`.

    Raises
    ------
    ValueError, TypeError
        As for `correlate`.

    Examples
    --------
    >>> int(laplacian(np.arange(9))[0])
    16
    """
    return _apply_linear_filter(vector, _LAPLACIAN, options, filters.correlate_images, _LAPLACIAN, INT16)


def gaussian(vector: SpiralImage | ArrayLike, sigma: float, **options: Any) -> Any:
    """Apply a Gaussian blur, with the kernel truncated at four standard deviations.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector.
    sigma : float
        The standard deviation in pixels, greater than 0 and at most 273.
    **options : dict
        Keyword arguments of `correlate`.

    Returns
    -------
    SpiralImage or ndarray, like ``vector``
        A `SpiralImage` keeps its dtype, except that bool yields float32. A vector yields floats.

    Raises
    ------
    ValueError
        If ``sigma`` is out of range, and as for `correlate`.
    TypeError
        If ``vector`` is not numeric.

    Examples
    --------
    >>> round(float(gaussian(np.ones(729), 2)[0]), 4)
    1.0
    """
    if not 0 < sigma <= _MAX_SIGMA:
        raise ValueError(f"`sigma` must be greater than 0 and at most {_MAX_SIGMA}, got {sigma}")
    kernel, weights = _get_gaussian_weights(float(sigma))
    return _apply_linear_filter(vector, kernel, options, filters.smooth_images, weights)


def box_sums(vector: SpiralImage | ArrayLike, size: int, **options: Any) -> Any:
    """Sum the ``size`` × ``size`` box around every pixel. For non-overlapping boxes, use `block_sums`.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector.
    size : int
        The width of the box in pixels: an odd number from 1 to 2187.
    **options : dict
        Keyword arguments of `correlate`.

    Returns
    -------
    SpiralImage or ndarray, like ``vector``
        The dtype is as for `correlate`.

    Raises
    ------
    ValueError
        If ``size`` is even or out of range, and as for `correlate`.
    TypeError
        If ``vector`` is not numeric.

    Examples
    --------
    >>> box_sums(np.ones(9, int), 3)
    array([9, 6, 4, 6, 4, 6, 4, 6, 4])
    """
    size = validate_box_size(size)
    return _apply_linear_filter(vector, _get_box_weights(size, 1), options, filters.sum_boxes, size)


def box_means(vector: SpiralImage | ArrayLike, size: int, **options: Any) -> Any:
    """Average the ``size`` × ``size`` box around every pixel, like `scipy.ndimage.uniform_filter`.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector.
    size : int
        The width of the box in pixels: an odd number from 1 to 2187.
    **options : dict
        Keyword arguments of `correlate`.

    Returns
    -------
    SpiralImage or ndarray, like ``vector``
        The dtype is as for `gaussian`.

    Raises
    ------
    ValueError, TypeError
        As for `box_sums`.

    Examples
    --------
    >>> box_means(SpiralImage.from_array(np.uint8([[0, 0, 90]])), 3).to_array()
    array([[ 0, 30, 60]], dtype=uint8)
    """
    size = validate_box_size(size)
    return _apply_linear_filter(vector, _get_box_weights(size, 1 / size), options, filters.sum_boxes, size, True)


@lru_cache(maxsize=32, typed=True)
def _get_box_weights(size: int, weight: float) -> NDArray[Any]:
    return np.full(size, weight)


@lru_cache(maxsize=32)
def _get_gaussian_weights(sigma: float) -> tuple[NDArray[np.float64], filters.Weights]:
    """Return the 1-D kernel as an array and as a tuple."""
    radius = int(_GAUSSIAN_TRUNCATION * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights /= weights.sum()
    return weights, tuple(weights.tolist())


def _apply_linear_filter(
    vector: SpiralImage | ArrayLike,
    kernel: NDArray[Any],
    options: dict[str, Any],
    apply_filter: RowMajorFilter,
    *arguments: Any,
) -> Any:
    """Apply ``kernel`` in spiral order, along both axes if it is 1-D, or else the equivalent ``apply_filter``."""
    filter_options = parse_options(options)
    if is_spiral_order_supported(vector, filter_options):
        return apply_kernels(vector, [kernel], [filter_options.out], filter_options)[0]
    filter_options = resolve_vector_dtype(vector, kernel, filter_options)
    return filter_in_row_major_order(vector, filter_options, apply_filter, *arguments)
