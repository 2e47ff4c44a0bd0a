"""Conversion between addresses and their base-9 labels.

The kernels access a NumPy string array as rows of code points, which are padded with zeros.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sipcv._compute.jit import compile_kernel
from sipcv.sip.addressing import MAX_DIGITS, unwrap_scalar, validate_addresses

_ZERO_CODE_POINT = ord("0")


def to_base9(address: ArrayLike) -> Any:
    """Convert addresses to base-9 labels, the notation of the Squiral papers.

    Parameters
    ----------
    address : int or array-like of int
        Addresses from 0 to ``9**19 - 1``.

    Returns
    -------
    str or ndarray of str
        The labels, with the shape of ``address``.

    Raises
    ------
    ValueError
        If an address is not an integer or is out of range.

    Examples
    --------
    >>> to_base9(13), to_base9([8, 9, 80]).tolist()
    ('14', ['8', '10', '88'])
    """
    addresses = validate_addresses(address)
    max_length = len(np.base_repr(int(addresses.max(initial=0)), 9))
    code_points = np.zeros((addresses.size, max_length), np.uint32)
    _format_labels(addresses.ravel(), code_points)
    labels = code_points.view(f"U{max_length}").reshape(addresses.shape)
    return labels if labels.ndim else str(labels)


def from_base9(label: ArrayLike) -> Any:
    """Convert base-9 labels to addresses. This is the inverse of `to_base9`.

    Parameters
    ----------
    label : str, int or array-like of these
        Labels, as strings or as decimal integers with the same digits.

    Returns
    -------
    int or int64 ndarray
        The addresses, with the shape of ``label``.

    Raises
    ------
    ValueError
        If a label does not consist of 1 to 19 digits from 0 to 8.

    Examples
    --------
    >>> from_base9("14"), from_base9([10, 88])
    (13, array([ 9, 80]))
    """
    array = np.asarray(label)
    labels = array.ravel()
    if labels.dtype.kind != "U" or not labels.dtype.isnative:
        labels = np.array([str(value) for value in labels.tolist()], str)
    code_points = labels.view(np.uint32).reshape(len(labels), labels.itemsize // 4)
    addresses = np.empty(len(labels), np.int64)
    valid_count = _parse_labels(code_points, addresses)
    if valid_count < len(labels):
        raise ValueError(f"`label` must have 1 to {MAX_DIGITS} digits from 0 to 8, got {str(labels[valid_count])!r}")
    return unwrap_scalar(addresses.reshape(array.shape))


@compile_kernel
def _format_labels(addresses: NDArray[np.int64], code_points: NDArray[np.uint32]) -> None:
    for index in range(len(addresses)):
        length = 1
        high_digits = addresses[index] // 9
        while high_digits:
            length += 1
            high_digits //= 9
        high_digits = addresses[index]
        for position in range(length - 1, -1, -1):
            code_points[index, position] = _ZERO_CODE_POINT + high_digits % 9
            high_digits //= 9


@compile_kernel
def _parse_labels(code_points: NDArray[np.uint32], addresses: NDArray[np.int64]) -> int:
    """Fill ``addresses`` up to the first invalid label, and return the number of labels before it."""
    for index in range(len(addresses)):
        length = code_points.shape[1]
        while length and code_points[index, length - 1] == 0:
            length -= 1
        if not 1 <= length <= MAX_DIGITS:
            return index
        address = 0
        for position in range(length):
            digit = code_points[index, position] - _ZERO_CODE_POINT
            if not 0 <= digit <= 8:
                return index
            address = 9 * address + digit
        addresses[index] = address
    return len(addresses)
