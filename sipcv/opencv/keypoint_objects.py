"""Bulk construction of ``cv2.KeyPoint`` objects.

OpenCV's argument parsing makes the constructor, and equally the setters, about as slow per keypoint as an upright
descriptor. A ``cv2.KeyPoint`` is an object header followed by the C++ struct, which has the layout of `KEYPOINT`, so
the records are copied into new objects instead. The layout is verified on the installed OpenCV before the first copy.
"""

import ctypes
import itertools
import sys
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv.features.keypoints import KEYPOINT

_RECORD_BYTES = np.dtype((np.void, KEYPOINT.itemsize))
_RecordBuffer = ctypes.c_char * KEYPOINT.itemsize


def to_opencv_keypoints(points: NDArray[np.void]) -> tuple[cv2.KeyPoint, ...]:
    """Convert an array of dtype `KEYPOINT`. Its ``sign`` field becomes ``class_id``."""
    if len(points) == 0 or not _has_record_layout():
        return tuple(itertools.starmap(cv2.KeyPoint, points.tolist()))
    records = np.ascontiguousarray(points, KEYPOINT).view(_RECORD_BYTES)
    keypoints = tuple(map(cv2.KeyPoint.__new__, itertools.repeat(cv2.KeyPoint, len(records))))
    addresses = np.fromiter(map(id, keypoints), np.intp, len(keypoints)) + object.__basicsize__
    first_address = int(addresses.min())
    offsets = addresses - first_address
    # A view with one record at every byte offset. Only the records inside `keypoints` are accessed.
    offset_count = int(offsets.max()) + 1
    first_record = np.frombuffer(memoryview(_RecordBuffer.from_address(first_address)), _RECORD_BYTES)
    np.lib.stride_tricks.as_strided(first_record, (offset_count,), (1,))[offsets] = records
    return keypoints


@cache
def _has_record_layout() -> bool:
    """Test whether ``id`` is an address, and whether a ``cv2.KeyPoint`` stores a `KEYPOINT` record after its header."""
    header_size = object.__basicsize__
    if sys.implementation.name != "cpython" or cv2.KeyPoint.__basicsize__ < header_size + KEYPOINT.itemsize:
        return False
    fields = (1.5, 2.5, 3.5, 4.5, 5.5, 6, -7)
    keypoint = cv2.KeyPoint(*fields)
    return ctypes.string_at(id(keypoint) + header_size, KEYPOINT.itemsize) == np.array(fields, KEYPOINT).tobytes()
