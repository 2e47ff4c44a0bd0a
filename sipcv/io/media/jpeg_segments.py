"""Indexing of the marker segments of a JPEG (ITU-T T.81, annex B), in a kernel that releases the GIL.

Pillow's parser stops at the first scan. `jpeg_scans` needs the offsets of all scans, and states the measured gain.
"""

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel

BASELINE_FRAME = 0xC0
PROGRESSIVE_FRAME = 0xC2
HUFFMAN_TABLES = 0xC4
START_OF_SCAN = 0xDA
QUANTISATION_TABLES = 0xDB
RESTART_INTERVAL = 0xDD
FIRST_APPLICATION = 0xE0
COMMENT = 0xFE

# The columns of a segment index. The payload follows the marker and the length, and a scan's data follows its payload.
MARKER = 0
PAYLOAD_START = 1
PAYLOAD_END = 2
DATA_END = 3
PREFIX_BYTES = 4

_FIRST_RESTART = 0xD0
_LAST_RESTART = 0xD7
_END_OF_IMAGE = 0xD9
_LAST_APPLICATION = 0xEF
_MAX_SEGMENTS = 256
_CHUNK_BYTES = 128


@compile_inline
def read_uint16(data: NDArray[np.uint8], offset: int) -> int:
    return 256 * np.intp(data[offset]) + np.intp(data[offset + 1])  # type: ignore[return-value]


@compile_inline
def _find_scan_end(data: NDArray[np.uint8], offset: int) -> int:
    """Return the offset of the next marker other than a restart marker, or ``len(data)`` if there is none."""
    while offset < len(data) - 1:
        chunk_end = min(offset + _CHUNK_BYTES, len(data) - 1)
        has_marker = False
        for index in range(offset, chunk_end):  # This loop has no branch, so it is vectorised.
            has_marker |= (data[uintp(index)] == 0xFF) & (data[uintp(index + 1)] != 0)
        if has_marker:
            for index in range(offset, chunk_end):
                code = data[index + 1]
                if data[index] == 0xFF and code != 0 and not _FIRST_RESTART <= code <= _LAST_RESTART:
                    return index
        offset = chunk_end
    return len(data)


@compile_inline
def _is_expected_marker(marker: int, has_frame: bool, has_scan: bool) -> bool:
    if marker == START_OF_SCAN:
        return has_frame
    if marker in (HUFFMAN_TABLES, RESTART_INTERVAL, COMMENT):
        return True
    if BASELINE_FRAME <= marker <= PROGRESSIVE_FRAME:
        return not has_frame
    return not has_scan and (marker == QUANTISATION_TABLES or FIRST_APPLICATION <= marker <= _LAST_APPLICATION)


@compile_kernel
def index_segments(data: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return one row for each segment of the first image in ``data``, which starts with the start-of-image marker.

    The result is empty unless the segments are contiguous, form one Huffman-coded DCT frame, define all metadata and
    quantisation tables before the first scan, and are followed by the end-of-image marker.
    """
    segments = np.empty((_MAX_SEGMENTS, 4), np.intp)
    segment_count = 0
    has_frame = False
    has_scan = False
    offset = 2
    while offset + 2 <= len(data) and data[offset] == 0xFF and segment_count < _MAX_SEGMENTS:
        marker = data[offset + 1]
        if marker == _END_OF_IMAGE and has_scan:
            return segments[:segment_count]
        if offset + PREFIX_BYTES > len(data) or not _is_expected_marker(marker, has_frame, has_scan):
            break
        payload_start = offset + PREFIX_BYTES
        payload_end = offset + 2 + read_uint16(data, offset + 2)
        if not payload_start <= payload_end <= len(data):
            break
        has_frame |= BASELINE_FRAME <= marker <= PROGRESSIVE_FRAME
        has_scan |= marker == START_OF_SCAN
        offset = _find_scan_end(data, payload_end) if marker == START_OF_SCAN else payload_end
        segments[segment_count, MARKER] = marker
        segments[segment_count, PAYLOAD_START] = payload_start
        segments[segment_count, PAYLOAD_END] = payload_end
        segments[segment_count, DATA_END] = offset
        segment_count += 1
    return segments[:0]
