"""Conversion between Squiral addresses (indices into a spiral vector) and offsets from the image centre.

Digit i of an address in base 9 contributes a displacement of ``3**i`` pixels in that digit's direction.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy import uint64
from numpy.typing import ArrayLike, NDArray

from sipcv._compute.jit import compile_kernel

MAX_DIGITS = 19
"""Maximum number of base-9 digits that fit in int64."""
MAX_OFFSET = 3**MAX_DIGITS // 2

# The (row, column) offset of each digit: the centre, then clockwise from the left.
_DIGIT_OFFSETS = np.array([(0, 0), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1)])
# The lookup tables cover this layer, so each lookup converts this many digits.
_TABLE_LAYER = 5
_TABLE_WIDTH = 3**_TABLE_LAYER
_TABLE_SIZE = 9**_TABLE_LAYER


def offset(address: ArrayLike) -> tuple[Any, Any]:
    """Convert addresses to (row, column) offsets from the centre.

    Parameters
    ----------
    address : int or array-like of int
        Addresses from 0 to ``9**19 - 1``.

    Returns
    -------
    row, col : int or int64 ndarray
        Offsets downwards and to the right, each with the shape of ``address``.

    Raises
    ------
    ValueError
        If an address is not an integer or is out of range.

    Examples
    --------
    >>> offset(2)
    (-1, -1)
    >>> offset([0, 9, 13])
    (array([ 0,  0, -1]), array([ 0, -3, -2]))
    """
    addresses = validate_addresses(address)
    rows = np.empty(addresses.shape, np.int64)
    cols = np.empty(addresses.shape, np.int64)
    _compute_offsets(addresses.ravel(), _get_offset_table(), rows.ravel(), cols.ravel())
    return unwrap_scalar(rows), unwrap_scalar(cols)


def address(row: ArrayLike, col: ArrayLike) -> Any:
    """Convert (row, column) offsets from the centre to addresses. This is the inverse of `offset`.

    Parameters
    ----------
    row, col : int or array-like of int
        Offsets downwards and to the right, of magnitude at most ``3**19 // 2``. They are broadcast together.

    Returns
    -------
    int or int64 ndarray
        The addresses, with the broadcast shape.

    Raises
    ------
    ValueError
        If an offset is not an integer or is out of range.

    Examples
    --------
    >>> address(-1, -2)
    13
    """
    rows = validate_integers(row, "an offset", -MAX_OFFSET, MAX_OFFSET)
    cols = validate_integers(col, "an offset", -MAX_OFFSET, MAX_OFFSET)
    if rows.shape != cols.shape:
        rows, cols = (view.copy() for view in np.broadcast_arrays(rows, cols))
    addresses = np.empty(rows.shape, np.int64)
    _compute_addresses(rows.ravel(), cols.ravel(), _get_address_table(), addresses.ravel())
    return unwrap_scalar(addresses)


def layer_for(shape: tuple[int, ...]) -> int:
    """Return the smallest layer whose square, ``3**layer`` pixels wide, contains an image.

    Parameters
    ----------
    shape : tuple of int
        The image's shape. Only the height and the width are used.

    Returns
    -------
    int
        The layer.

    Raises
    ------
    ValueError
        If ``shape`` is empty.

    Examples
    --------
    >>> layer_for((680, 1024, 3))
    7
    """
    layer = 0
    while 3**layer < max(shape[:2]):
        layer += 1
    return layer


@cache
def get_layer_offsets(layer: int) -> NDArray[np.int64]:
    """Return each address's (row, column) from the top-left corner of a small layer, with shape (9**layer, 2)."""
    if layer == 0:
        return np.zeros((1, 2), np.int64)
    return (3 * get_layer_offsets(layer - 1)[:, None] + _DIGIT_OFFSETS + 1).reshape(-1, 2)


@cache
def get_layer_addresses(layer: int) -> NDArray[np.int64]:
    """Return the address of each pixel of a small layer, with shape (3**layer, 3**layer)."""
    addresses = np.empty((3**layer, 3**layer), np.int64)
    addresses[tuple(get_layer_offsets(layer).T)] = np.arange(9**layer)
    return addresses


def validate_integers(values: ArrayLike, description: str, minimum: int, maximum: int) -> NDArray[np.int64]:
    """Return ``values`` as an int64 array, or raise ValueError if any is not an integer in the closed range."""
    array = np.asarray(values)
    if not array.size:
        return array.astype(np.int64)
    if array.dtype.kind in "iu":
        integers = array.astype(np.int64, copy=False)
        # A uint64 value of at least 2**63 wraps to a negative int64.
        signed_minimum = minimum if array.dtype.kind == "i" else max(minimum, 0)
        if _is_in_range(integers.ravel(), signed_minimum, maximum):
            return integers
    actual = np.array2string(array, threshold=6)
    raise ValueError(f"{description} must be an integer from {minimum:,} to {maximum:,}, got {actual}")


def validate_addresses(values: ArrayLike) -> NDArray[np.int64]:
    return validate_integers(values, "an address", 0, 9**MAX_DIGITS - 1)


def unwrap_scalar(values: NDArray[np.int64]) -> Any:
    """Convert a 0-D array to a Python int, and return any other array unchanged."""
    return values if values.ndim else int(values)


@cache
def _get_offset_table() -> NDArray[np.int8]:
    return (get_layer_offsets(_TABLE_LAYER) - _TABLE_WIDTH // 2).astype(np.int8)


@cache
def _get_address_table() -> NDArray[np.uint16]:
    return get_layer_addresses(_TABLE_LAYER).astype(np.uint16)


@compile_kernel
def _is_in_range(values: NDArray[np.int64], minimum: int, maximum: int) -> bool:
    """Check both bounds in one vectorised pass. Two NumPy reductions cost more than converting a small array."""
    has_outlier = False
    for index in range(len(values)):
        has_outlier |= (values[index] < minimum) | (values[index] > maximum)
    return not has_outlier


@compile_kernel
def _compute_offsets(
    addresses: NDArray[np.int64], table: NDArray[np.int8], rows: NDArray[np.int64], cols: NDArray[np.int64]
) -> None:
    for index in range(len(addresses)):
        high_digits = uint64(addresses[index])
        row, col = 0, 0
        stride = 1
        # The first iteration is unconditional, so that the branch is predictable for addresses up to layer 10.
        while stride == 1 or high_digits >= _TABLE_SIZE:
            low_digits = high_digits % uint64(_TABLE_SIZE)
            high_digits = high_digits // uint64(_TABLE_SIZE)
            row += stride * table[low_digits, 0]
            col += stride * table[low_digits, 1]
            stride *= _TABLE_WIDTH
        row, col = row + stride * table[high_digits, 0], col + stride * table[high_digits, 1]
        rows[index] = row
        cols[index] = col


@compile_kernel
def _compute_addresses(
    rows: NDArray[np.int64], cols: NDArray[np.int64], table: NDArray[np.uint16], addresses: NDArray[np.int64]
) -> None:
    for index in range(len(addresses)):
        row, col = rows[index] + _TABLE_WIDTH // 2, cols[index] + _TABLE_WIDTH // 2
        low_digits = 0
        multiplier = 1
        while max(uint64(row), uint64(col)) >= _TABLE_WIDTH:
            low_digits += multiplier * table[uint64(row % _TABLE_WIDTH), uint64(col % _TABLE_WIDTH)]
            multiplier *= _TABLE_SIZE
            row, col = row // _TABLE_WIDTH + _TABLE_WIDTH // 2, col // _TABLE_WIDTH + _TABLE_WIDTH // 2
        addresses[index] = low_digits + multiplier * table[uint64(row), uint64(col)]
