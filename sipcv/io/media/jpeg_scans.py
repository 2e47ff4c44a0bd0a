"""Removal of the scans of a progressive JPEG that a reduced decode does not need (ITU-T T.81, annex G).

A scan codes a band of DCT coefficients, in zigzag order, down to a lowest bit. A refinement scan adds one more bit.
At 1/8 scale libjpeg reads only a block's DC coefficient, so removing the AC scans is exact. At other scales it reads
most coefficients, so removing any scan is an approximation. DC scans are always kept.

libjpeg interpolates the coefficients that a file leaves incomplete, which is slow and changes the pixels. The result
is therefore rewritten as a complete file with coarser quantisation: the removed bits become a factor of the
quantisation steps, and a coefficient without any scan gets a step of 0, which also disables the interpolation.

Neither Pillow nor simplejpeg can skip a scan. On progressive social media photos, the approximate decode takes a third
of the time of the exact one.

There are no bounds checks. `index_segments` keeps every segment inside the file and allows one frame header, and each
parser here checks a payload's length before it reads a field.
"""

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv.io.media.jpeg_segments import (
    DATA_END,
    HUFFMAN_TABLES,
    MARKER,
    PAYLOAD_END,
    PAYLOAD_START,
    PREFIX_BYTES,
    PROGRESSIVE_FRAME,
    QUANTISATION_TABLES,
    START_OF_SCAN,
)

# By IDCT size, the limit on the mean low-frequency quantisation step after refinement bits are removed. 32 allows two
# bits at JPEG quality 70 and one at quality 40. A full-size IDCT averages out none of the error.
_MAX_STEPS = (0, 0, 32, 0, 32, 0, 0, 0, 16)
_BLOCK_SIZE = 8
_COEFFICIENT_COUNT = 64
_LOW_FREQUENCY_COUNT = 5
# By IDCT size, the end of the last zigzag diagonal that has a frequency below the Nyquist limit of the output.
_PASSBAND_ENDS = (0, 0, 5, 0, 27, 0, 0, 0, 63)
_MAX_COMPONENTS = 4
_MAX_TABLES = 4
_MAX_CODE_LENGTH = 16
_MAX_LOWEST_BIT = 7  # An 8-bit quantisation step times 2**7 still fits libjpeg's int16 multipliers.
_NOT_CODED = -1
_FRAME_HEADER_BYTES = 6
_RED_COMPONENT_ID = ord("R")
_ADOBE_MARKER = 0xEE
_ADOBE_TRANSFORM_OFFSET = 11
_TABLE_SEGMENT_BYTES = PREFIX_BYTES + 1 + 2 * _COEFFICIENT_COUNT

# The columns of the scan table, which has one row for each segment. Rows other than AC scans have a band start of 0.
_COMPONENT = 0
_BAND_START = 1
_BAND_END = 2
_PREVIOUS_BIT = 3  # 0 in the first scan of a band.
_LOWEST_BIT = 4
_IS_REMOVED = 5


@compile_inline
def _read_steps(payload: NDArray[np.uint8], frame: NDArray[np.uint8], steps: NDArray[np.intp]) -> bool:
    """Copy the tables of a DQT segment to the components that use them. Return False unless all are 8-bit tables."""
    if len(payload) % (1 + _COEFFICIENT_COUNT):
        return False
    for offset in range(0, len(payload), 1 + _COEFFICIENT_COUNT):
        if payload[offset] >= _MAX_TABLES:
            return False
        for component in range(len(steps)):
            if frame[_FRAME_HEADER_BYTES + 3 * component + 2] == payload[offset]:
                for index in range(_COEFFICIENT_COUNT):
                    steps[component, index] = payload[offset + 1 + index]
    return True


@compile_inline
def _check_huffman_tables(payload: NDArray[np.uint8], is_defined: NDArray[np.intp]) -> bool:
    """Record the tables of a DHT segment, and return whether they are valid. libjpeg checks only those that it uses."""
    offset = 0
    while offset + _MAX_CODE_LENGTH < len(payload):
        is_defined[payload[offset]] = 1
        symbol_count = 0
        unused_code_count = 1
        for length in range(1, _MAX_CODE_LENGTH + 1):
            symbol_count += payload[offset + length]
            unused_code_count = 2 * unused_code_count - payload[offset + length]
        if unused_code_count <= 0:
            return False
        offset += 1 + _MAX_CODE_LENGTH + symbol_count
    return offset == len(payload)


@compile_inline
def _read_scan(
    payload: NDArray[np.uint8],
    frame: NDArray[np.uint8],
    is_defined: NDArray[np.intp],
    lowest_bits: NDArray[np.intp],
    scan: NDArray[np.intp],
) -> bool:
    """Parse an SOS segment into ``scan``, and update ``lowest_bits``. Return whether it continues the progression."""
    if len(payload) < 6 or len(payload) != 4 + 2 * payload[0]:
        return False
    scan[_BAND_START] = payload[-3]
    scan[_BAND_END] = payload[-2]
    scan[_PREVIOUS_BIT] = payload[-1] >> 4
    scan[_LOWEST_BIT] = payload[-1] & 15
    if not scan[_BAND_START] <= scan[_BAND_END] < _COEFFICIENT_COUNT or scan[_LOWEST_BIT] > _MAX_LOWEST_BIT:
        return False
    if scan[_PREVIOUS_BIT] and scan[_PREVIOUS_BIT] != scan[_LOWEST_BIT] + 1:
        return False
    if scan[_BAND_END] and not (scan[_BAND_START] and payload[0] == 1 and is_defined[16 + (payload[2] & 15)]):
        return False
    expected_bit = scan[_PREVIOUS_BIT] if scan[_PREVIOUS_BIT] else _NOT_CODED
    match_count = 0
    for offset in range(1, len(payload) - 3, 2):
        for component in range(len(lowest_bits)):
            if frame[_FRAME_HEADER_BYTES + 3 * component] == payload[offset]:
                match_count += 1
                scan[_COMPONENT] = component
                for index in range(scan[_BAND_START], scan[_BAND_END] + 1):
                    if lowest_bits[component, index] != expected_bit:
                        return False
                    lowest_bits[component, index] = scan[_LOWEST_BIT]
    return match_count == payload[0]


@compile_inline
def _compute_idct_size(frame: NDArray[np.uint8], component: int, factor: int) -> int:
    """Return the side of a decoded block. libjpeg upsamples chroma by a larger IDCT where the sampling allows it."""
    max_horizontal = 1
    max_vertical = 1
    for offset in range(_FRAME_HEADER_BYTES + 1, len(frame), 3):
        max_horizontal = max(max_horizontal, frame[offset] >> 4)
        max_vertical = max(max_vertical, frame[offset] & 15)
    sampling = frame[_FRAME_HEADER_BYTES + 3 * component + 1]
    horizontal = max(sampling >> 4, 1)
    vertical = max(sampling & 15, 1)
    scale = 1
    while scale < factor and max_horizontal % (2 * scale * horizontal) == max_vertical % (2 * scale * vertical) == 0:
        scale *= 2
    return scale * _BLOCK_SIZE // factor


@compile_inline
def _is_negligible(scan: NDArray[np.intp], steps: NDArray[np.intp], idct_size: int, approximate: bool) -> bool:
    if idct_size == 1:
        return True
    if not approximate:
        return False
    if scan[_BAND_START] > _PASSBAND_ENDS[idct_size]:
        return True
    step_sum = 0
    for index in range(1, 1 + _LOW_FREQUENCY_COUNT):
        step_sum += steps[index] << scan[_PREVIOUS_BIT]
    return scan[_PREVIOUS_BIT] > 0 and step_sum <= _MAX_STEPS[idct_size] * _LOW_FREQUENCY_COUNT


@compile_inline
def _mark_removed_scans(
    scans: NDArray[np.intp],
    component: int,
    steps: NDArray[np.intp],
    idct_size: int,
    approximate: bool,
    lowest_bits: NDArray[np.intp],
) -> int:
    """Mark the AC scans of ``component`` to remove, update its ``steps``, and return the number of removed low bits."""
    shift = _MAX_LOWEST_BIT
    for row in range(len(scans) - 1, -1, -1):
        scan = scans[row]
        if scan[_BAND_START] == 0 or scan[_COMPONENT] != component:
            continue
        is_removed = _is_negligible(scan, steps, idct_size, approximate)
        for index in range(scan[_BAND_START], scan[_BAND_END] + 1):
            is_removed &= lowest_bits[index] == scan[_LOWEST_BIT]  # Otherwise a later scan that is kept refines it.
        if is_removed:
            scan[_IS_REMOVED] = 1
            for index in range(scan[_BAND_START], scan[_BAND_END] + 1):
                lowest_bits[index] = scan[_PREVIOUS_BIT] if scan[_PREVIOUS_BIT] else _NOT_CODED
        else:
            shift = min(shift, scan[_LOWEST_BIT])
    for index in range(1, _COEFFICIENT_COUNT):
        steps[index] = 0 if lowest_bits[index] == _NOT_CODED else steps[index] << shift
    return shift


@compile_inline
def _append_bytes(source: NDArray[np.uint8], out: NDArray[np.uint8], size: int) -> int:
    destination = out[size:]
    for index in range(len(source)):
        destination[index] = source[index]
    return size + len(source)


@compile_inline
def _append_uint16(value: int, out: NDArray[np.uint8], size: int) -> int:
    out[size] = value >> 8
    out[size + 1] = value & 255
    return size + 2


@compile_inline
def _append_steps(steps: NDArray[np.intp], out: NDArray[np.uint8], size: int) -> int:
    """Append one 16-bit DQT segment for each component, whose table identifier is the component's index."""
    for component in range(len(steps)):
        size = _append_uint16(0xFF00 + QUANTISATION_TABLES, out, size)
        size = _append_uint16(_TABLE_SEGMENT_BYTES - 2, out, size)
        out[size] = 16 + component
        size += 1
        for index in range(_COEFFICIENT_COUNT):
            size = _append_uint16(steps[component, index], out, size)
    return size


@compile_kernel
def remove_scans(
    data: NDArray[np.uint8], segments: NDArray[np.intp], factor: int, approximate: bool
) -> NDArray[np.uint8]:
    """Return a copy of a progressive JPEG for decoding at 1/``factor`` scale, without the scans that are negligible.

    ``segments`` is the result of `index_segments`. Without ``approximate``, the decoded pixels do not change.
    The result is empty unless the scans are valid and code every bit of every coefficient.
    """
    out = np.empty(len(data) + _MAX_COMPONENTS * _TABLE_SEGMENT_BYTES, np.uint8)
    frame = data[:0]
    for segment in segments:
        if segment[MARKER] == PROGRESSIVE_FRAME:
            frame = data[segment[PAYLOAD_START] : segment[PAYLOAD_END]]
    component_count = (len(frame) - _FRAME_HEADER_BYTES) // 3
    if not 1 <= component_count <= _MAX_COMPONENTS or len(frame) != _FRAME_HEADER_BYTES + 3 * frame[5]:
        return out[:0]

    steps = np.zeros((component_count, _COEFFICIENT_COUNT), np.intp)
    lowest_bits = np.full((component_count, _COEFFICIENT_COUNT), _NOT_CODED, np.intp)
    scans = np.zeros((len(segments), 6), np.intp)
    is_defined = np.zeros(256, np.intp)
    is_ycbcr = component_count == 3 and frame[_FRAME_HEADER_BYTES] != _RED_COMPONENT_ID
    is_valid = True
    for row in range(len(segments)):
        payload = data[segments[row, PAYLOAD_START] : segments[row, PAYLOAD_END]]
        if segments[row, MARKER] == QUANTISATION_TABLES:
            is_valid &= _read_steps(payload, frame, steps)
        elif segments[row, MARKER] == HUFFMAN_TABLES:
            is_valid &= _check_huffman_tables(payload, is_defined)
        elif segments[row, MARKER] == _ADOBE_MARKER:
            is_ycbcr &= len(payload) > _ADOBE_TRANSFORM_OFFSET and payload[_ADOBE_TRANSFORM_OFFSET] == 1
        elif segments[row, MARKER] == START_OF_SCAN:
            is_valid &= _read_scan(payload, frame, is_defined, lowest_bits, scans[row])
    for component in range(component_count):
        for index in range(_COEFFICIENT_COUNT):
            is_valid &= steps[component, index] > 0 and lowest_bits[component, index] == 0
    if not is_valid:
        return out[:0]

    shifts = np.zeros(component_count, np.intp)
    for component in range(component_count):
        idct_size = _compute_idct_size(frame, component, factor)
        if approximate and is_ycbcr and component > 0 and idct_size == _BLOCK_SIZE // factor == 2:
            idct_size = 1  # The DC coefficients of 4:4:4 chroma give half the output resolution, as in 4:2:0.
        shifts[component] = _mark_removed_scans(
            scans, component, steps[component], idct_size, approximate, lowest_bits[component]
        )

    size = _append_bytes(data[:2], out, 0)
    for row in range(len(segments)):
        segment = segments[row]
        scan = scans[row]
        if scan[_IS_REMOVED] or segment[MARKER] == QUANTISATION_TABLES:
            continue
        if segment[MARKER] == PROGRESSIVE_FRAME:
            size = _append_steps(steps, out, size)
        size = _append_bytes(data[segment[PAYLOAD_START] - PREFIX_BYTES : segment[PAYLOAD_END]], out, size)
        if segment[MARKER] == PROGRESSIVE_FRAME:
            for component in range(component_count):
                out[size - 3 * (component_count - component) + 2] = component
        elif scan[_BAND_START]:
            shift = shifts[scan[_COMPONENT]]
            out[size - 1] = 16 * max(scan[_PREVIOUS_BIT] - shift, 0) + scan[_LOWEST_BIT] - shift
        size = _append_bytes(data[segment[PAYLOAD_END] : segment[DATA_END]], out, size)
    size = _append_uint16(0xFFD9, out, size)
    return out[:size]
