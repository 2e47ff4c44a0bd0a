"""Extension of an image beyond its edges, with the modes of `scipy.ndimage`."""

from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline
from sipcv.errors import OptionError

CONSTANT_INDEX = -1
"""Source index of a pixel whose value is ``cval``."""

# SciPy's mode names and their equivalents in `np.pad`.
_NUMPY_MODES = {
    "reflect": "symmetric",
    "constant": "constant",
    "nearest": "edge",
    "mirror": "reflect",
    "wrap": "wrap",
    "grid-mirror": "symmetric",
    "grid-constant": "constant",
    "grid-wrap": "wrap",
}


class Border(NamedTuple):
    """A validated border: a mode of `np.pad`, and a value that is 0 unless that mode is "constant"."""

    numpy_mode: str
    value: float


def validate_border(mode: str, cval: float) -> Border:
    if not isinstance(mode, str) or mode not in _NUMPY_MODES:
        raise OptionError(f"`mode` must be one of {', '.join(map(repr, _NUMPY_MODES))}, got {mode!r}")
    if not isinstance(cval, (float, int, Real)):
        raise OptionError(f"`cval` must be a real number, got {cval!r}")
    numpy_mode = _NUMPY_MODES[mode]
    if numpy_mode != "constant":
        return Border(numpy_mode, 0)
    return Border(numpy_mode, cval.item() if isinstance(cval, np.generic) else cval)


@lru_cache(maxsize=64)
def get_source_indices(length: int, margin: int, numpy_mode: Any) -> NDArray[np.intp]:
    """Return the source index of each position from ``-margin`` to ``length + margin - 1`` along one axis."""
    indices = np.arange(length, dtype=np.intp)
    if numpy_mode == "constant":
        return np.pad(indices, margin, constant_values=CONSTANT_INDEX)
    return np.pad(indices, margin, numpy_mode)


@compile_inline
def fill_margins(
    buffer: NDArray[Any], start: int, source_columns: NDArray[np.intp], width: int, channel_count: int, value: Any
) -> None:
    """Fill both margins of the extended row at ``buffer[start:]`` from the ``width`` pixels between them."""
    margin = (len(source_columns) - width) // 2
    for index in range(2 * margin):
        column = index if index < margin else index + width
        source_column = source_columns[column]
        target = start + column * channel_count
        source = start + (source_column + margin) * channel_count
        for channel in range(channel_count):
            is_constant = source_column == CONSTANT_INDEX
            buffer[np.uintp(target + channel)] = value if is_constant else buffer[np.uintp(source + channel)]
