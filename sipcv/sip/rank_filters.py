"""Minimum, maximum and median filters."""

from typing import Any

from numpy.typing import ArrayLike

from sipcv.errors import OptionError
from sipcv.sip._row_major.filters import select_ranks
from sipcv.sip._row_major.taps import MAXIMUM, MEDIAN_OF_NINE, MINIMUM
from sipcv.sip.correlation import validate_box_size
from sipcv.sip.dispatch import filter_in_row_major_order, parse_options
from sipcv.sip.spiral_image import SpiralImage


def minimum(vector: SpiralImage | ArrayLike, size: int = 3, **options: Any) -> Any:
    """Compute the minimum (greyscale erosion) of the ``size`` × ``size`` box around every pixel.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector.
    size : int, default=3
        The width of the box in pixels: an odd number from 1 to 2187.
    **options : dict
        Keyword arguments of `correlate`.

    Returns
    -------
    SpiralImage or ndarray, like ``vector``
        The dtype is that of ``vector``. A box that contains NaN yields NaN.

    Raises
    ------
    ValueError
        If ``size`` is invalid or ``cval`` is not a value of the image's dtype, and as for `correlate`.
    TypeError
        If ``vector`` is not numeric.

    Examples
    --------
    >>> minimum(SpiralImage.from_array([[1, 9, 2, 3]])).to_array()
    array([[1, 1, 2, 2]])
    """
    return filter_in_row_major_order(vector, parse_options(options), select_ranks, validate_box_size(size), MINIMUM)


def maximum(vector: SpiralImage | ArrayLike, size: int = 3, **options: Any) -> Any:
    """Compute the maximum (greyscale dilation) of the ``size`` × ``size`` box around every pixel.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector.
    size : int, default=3
        The width of the box in pixels: an odd number from 1 to 2187.
    **options : dict
        Keyword arguments of `correlate`.

    Returns
    -------
    SpiralImage or ndarray, like ``vector``
        The dtype is that of ``vector``. A box that contains NaN yields NaN.

    Raises
    ------
    ValueError
        If ``size`` is invalid or ``cval`` is not a value of the image's dtype, and as for `correlate`.
    TypeError
        If ``vector`` is not numeric.

    Examples
    --------
    >>> maximum(SpiralImage.from_array([[1, 9, 2, 3]])).to_array()
    array([[9, 9, 9, 3]])
    """
    return filter_in_row_major_order(vector, parse_options(options), select_ranks, validate_box_size(size), MAXIMUM)


def median(vector: SpiralImage | ArrayLike, size: int = 3, **options: Any) -> Any:
    """Compute the median of the 3×3 box around every pixel.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector.
    size : int, default=3
        The width of the box in pixels. Only 3 is supported.
    **options : dict
        Keyword arguments of `correlate`.

    Returns
    -------
    SpiralImage or ndarray, like ``vector``
        The dtype is that of ``vector``. A box that contains NaN yields NaN.

    Raises
    ------
    ValueError
        If ``size`` is invalid or ``cval`` is not a value of the image's dtype, and as for `correlate`.
    TypeError
        If ``vector`` is not numeric.

    Examples
    --------
    >>> median(SpiralImage.from_array([[1, 9, 2, 3]])).to_array()
    array([[1, 2, 3, 3]])
    """
    if size != 3:
        raise OptionError(f"`size` must be 3 for the median filter, got {size!r}")
    return filter_in_row_major_order(vector, parse_options(options), select_ranks, 3, MEDIAN_OF_NINE)
