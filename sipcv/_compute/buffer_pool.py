"""Pool that reuses the buffers of large arrays after they are released.

The operating system zeroes each new page on first access, which takes longer than the arithmetic of a fast filter.
"""

import math
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_MIN_POOLED_BYTES = 1 << 18
_MAX_POOLED_BYTES = 1 << 27
_MAX_RETAINED_BYTES = 1 << 28
# Deque operations are atomic, so there is no lock that could be held across a fork.
_free_buffers: deque[NDArray[np.uint8]] = deque(maxlen=4)


class _PooledBuffer:
    """Base object of an array and all of its views. It returns the buffer to the pool when the last one is deleted."""

    def __init__(self, buffer: NDArray[np.uint8]) -> None:
        self.buffer = buffer
        # Bound here, as globals may be cleared before `__del__` runs.
        self.free_buffers = _free_buffers
        self.max_retained_bytes = _MAX_RETAINED_BYTES
        self.__array_interface__ = buffer.__array_interface__

    def __del__(self) -> None:
        self.free_buffers.append(self.buffer)
        while sum(map(len, self.free_buffers.copy())) > self.max_retained_bytes:
            try:
                self.free_buffers.popleft()
            except IndexError:  # Another thread emptied the pool.
                break


def allocate_pooled(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an uninitialised array, like ``np.empty``. The pool retains at most 256 MB."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if not _MIN_POOLED_BYTES <= byte_count <= _MAX_POOLED_BYTES:
        return np.empty(shape, dtype)
    buffer = _PooledBuffer(_acquire_buffer(byte_count))
    return np.asarray(buffer).view(dtype).reshape(shape)


def _acquire_buffer(byte_count: int) -> NDArray[np.uint8]:
    for _ in range(len(_free_buffers)):
        try:
            buffer = _free_buffers.pop()
        except IndexError:  # Another thread emptied the pool.
            break
        if buffer.size == byte_count:
            return buffer
        _free_buffers.appendleft(buffer)
    return np.empty(byte_count, np.uint8)
