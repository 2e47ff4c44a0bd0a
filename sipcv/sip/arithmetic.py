"""Arithmetic on addresses, equivalent to vector arithmetic on their offsets."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sipcv._compute.gpu import match_device
from sipcv._compute.jit import compile_kernel
from sipcv.sip.addressing import MAX_OFFSET, address, offset, validate_integers
from sipcv.sip.layout import check_layer, to_spiral_array
from sipcv.sip.spiral_image import SpiralImage, get_images

_MAX_NEIGHBOURHOOD_LAYER = 7


def add(first: ArrayLike, second: ArrayLike) -> Any:
    """Add addresses: translate ``first`` by the offset of ``second``.

    Parameters
    ----------
    first, second : int or array-like of int
        Addresses. They are broadcast together.

    Returns
    -------
    int or int64 ndarray
        The addresses of the summed offsets.

    Raises
    ------
    ValueError
        If an argument is not a valid address, or a result is out of range.

    Examples
    --------
    >>> add(1, 3), add(1, 5), add(1, 1)
    (2, 0, 14)
    """
    first_row, first_col = offset(first)
    second_row, second_col = offset(second)
    return address(first_row + second_row, first_col + second_col)


def negate(addresses: ArrayLike) -> Any:
    """Reflect addresses through the centre.

    Parameters
    ----------
    addresses : int or array-like of int
        The addresses to negate.

    Returns
    -------
    int or int64 ndarray
        The addresses of the negated offsets.

    Raises
    ------
    ValueError
        If an address is not an integer or is out of range.

    Examples
    --------
    >>> negate([0, 1, 2])
    array([0, 5, 6])
    """
    row, col = offset(addresses)
    return address(-row, -col)


def subtract(first: ArrayLike, second: ArrayLike) -> Any:
    """Subtract addresses: return the translation from ``second`` to ``first``.

    Parameters
    ----------
    first, second : int or array-like of int
        Addresses. They are broadcast together.

    Returns
    -------
    int or int64 ndarray
        The addresses of the offset differences.

    Raises
    ------
    ValueError
        If an argument is not a valid address, or a result is out of range.

    Examples
    --------
    >>> subtract(2, 3)
    1
    """
    first_row, first_col = offset(first)
    second_row, second_col = offset(second)
    return address(first_row - second_row, first_col - second_col)


def scale(addresses: ArrayLike, factor: ArrayLike) -> Any:
    """Multiply the offsets of addresses by an integer. A factor of 3 appends a zero to the base-9 label.

    Parameters
    ----------
    addresses : int or array-like of int
        The addresses to scale.
    factor : int or array-like of int
        The multiplier, broadcast against ``addresses``.

    Returns
    -------
    int or int64 ndarray
        The addresses of the scaled offsets.

    Raises
    ------
    ValueError
        If an argument is not an integer, or an argument or a result is out of range.

    Examples
    --------
    >>> scale(2, 3)
    18
    """
    row, col = offset(addresses)
    factors = validate_integers(factor, "`factor`", -MAX_OFFSET, MAX_OFFSET)
    return address(row * factors, col * factors)


def neighbours(addresses: ArrayLike, layer: int = 1) -> NDArray[np.int64]:
    """Return the addresses of the square neighbourhood around each address, in spiral order.

    Parameters
    ----------
    addresses : int or array-like of int
        The centres of the neighbourhoods.
    layer : int, default=1
        Each neighbourhood is ``3**layer`` pixels wide. From 0 to 7.

    Returns
    -------
    int64 ndarray of shape (..., 9**layer)
        The neighbours, along a new last axis.

    Raises
    ------
    ValueError
        If an address or ``layer`` is not an integer or is out of range.

    Examples
    --------
    >>> neighbours(1)
    array([ 1, 14, 13,  2,  3,  0,  7,  8, 15])
    """
    check_layer(layer, _MAX_NEIGHBOURHOOD_LAYER)
    return add(np.expand_dims(np.asarray(addresses), -1), np.arange(9**layer))


def neighbourhood(vector: ArrayLike, addresses: ArrayLike, layer: int = 1) -> NDArray[Any]:
    """Return the pixel values at the `neighbours` of each address.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**k,) or (9**k, channels)
        An image or a spiral vector. A batch of images adds a leading axis to the result.
    addresses : int or array-like of int
        The centres of the neighbourhoods.
    layer : int, default=1
        Each neighbourhood is ``3**layer`` pixels wide. From 0 to 7.

    Returns
    -------
    ndarray of shape (..., 9**layer) or (..., 9**layer, channels)
        One spiral vector for each address. Pixels outside ``vector`` are zero.

    Raises
    ------
    ValueError
        If ``vector`` is not a spiral vector, or an address or ``layer`` is out of range.
    TypeError
        If ``vector`` is not numeric.

    Examples
    --------
    >>> neighbourhood(np.arange(1, 10), 1)
    array([2, 0, 0, 3, 4, 1, 8, 9, 0])
    """
    if isinstance(vector, SpiralImage):
        return _gather_pixels(vector, addresses, layer)
    values = to_spiral_array(vector, reject_images=True).values
    indices = match_device(neighbours(addresses, layer), vector)
    pixels = values[indices.clip(0, len(values) - 1)]
    pixels[indices >= len(values)] = 0
    return pixels


def _gather_pixels(image: SpiralImage, addresses: ArrayLike, layer: int) -> NDArray[Any]:
    """Return the pixels of ``image`` around ``addresses``, and zero for a neighbour outside it."""
    check_layer(layer, _MAX_NEIGHBOURHOOD_LAYER)
    images = get_images(image)
    image_count, height, width, channel_count = images.shape
    rows, columns = offset(addresses)
    centre_rows = np.ravel(rows) + height // 2
    centre_columns = np.ravel(columns) + width // 2
    indices = _compute_pixel_indices(centre_rows, centre_columns, offset(np.arange(9**layer)), height, width)
    if images.size:
        pixels = images.reshape(image_count, -1, channel_count).take(indices, axis=1)
        pixels[:, indices < 0] = 0
    else:
        pixels = np.zeros((image_count, len(indices), channel_count), images.dtype)
    batch_shape = image.shape[: image.batch]
    channel_shape = image.shape[image.batch + 2 :]
    return pixels.reshape(*batch_shape, *np.shape(rows), 9**layer, *channel_shape)


@compile_kernel
def _compute_pixel_indices(
    centre_rows: NDArray[np.int64],
    centre_columns: NDArray[np.int64],
    offsets: tuple[NDArray[np.int64], NDArray[np.int64]],
    height: int,
    width: int,
) -> NDArray[np.int64]:
    """Return the row-major index of each offset from each centre, or -1 if it is outside the image."""
    row_offsets, column_offsets = offsets
    neighbour_count = len(row_offsets)
    indices = np.empty(len(centre_rows) * neighbour_count, np.int64)
    for centre in range(len(centre_rows)):
        for neighbour in range(neighbour_count):
            row = centre_rows[centre] + row_offsets[neighbour]
            column = centre_columns[centre] + column_offsets[neighbour]
            is_inside = 0 <= row < height and 0 <= column < width
            indices[centre * neighbour_count + neighbour] = row * width + column if is_inside else -1
    return indices
