"""Detection of truncated JPEGs, as distinct from those that only lack the end-of-image marker.

libjpeg fills missing data with grey, or leaves it blurred, and only warns. A suspect file is therefore decoded twice,
once with noise appended to its data. The decoder never reads the noise of a complete image, so both results are equal.
"""

import io
import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_END_OF_IMAGE = b"\xff\xd9"
_MARKER_PATTERN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")  # Excludes stuffed bytes, restart markers and padding.
_START_OF_SCAN = 0xDA
_INTER_SCAN_MARKERS = (0xC4, 0xDA, 0xDB, 0xDD, 0xFE)  # DHT, SOS, DQT, DRI and COM.
_LAST_COEFFICIENT = 63
_FILL_LEVEL = 128
_MAX_MISSING_FRACTION = 0.02


class ScanInfo(NamedTuple):
    """The end of the image data, and whether any scan contains the lowest bit of the last DCT coefficient."""

    end_offset: int
    has_final_scan: bool


def parse_scans(data: bytes) -> ScanInfo:
    offset = 2
    has_scan = False
    has_final_scan = False
    while match := _MARKER_PATTERN.search(data, offset):
        marker = match[0][1]
        if has_scan and marker not in _INTER_SCAN_MARKERS:
            return ScanInfo(match.start(), has_final_scan)
        segment_start = match.end()
        offset = segment_start + int.from_bytes(data[segment_start : segment_start + 2])
        if marker == _START_OF_SCAN and offset <= len(data):
            has_scan = True
            spectral_end = data[offset - 2]
            lowest_bit = data[offset - 1] & 0x0F
            has_final_scan |= spectral_end == _LAST_COEFFICIENT and lowest_bit == 0
    return ScanInfo(len(data.rstrip(b"\0")), has_final_scan)  # An incomplete download may end in zeros.


def append_end_marker(data: bytes) -> bytes:
    """Replace everything after the image data with an end-of-image marker."""
    return data[: parse_scans(data).end_offset] + _END_OF_IMAGE


def has_trailing_zeros(stream: Any) -> bool:
    """Return whether a file ends in zeros, as an incomplete download to a preallocated file does."""
    stream.seek(-8, os.SEEK_END)
    return not any(stream.read())


def has_grey_last_pixel(image: Image.Image) -> bool:
    pixel = image.getpixel((image.width - 1, image.height - 1))
    return is_fill_colour(pixel if isinstance(pixel, tuple) else [pixel or 0])


def is_fill_colour(levels: Sequence[float]) -> bool:
    """Return whether the channel ``levels`` of a pixel are the grey that libjpeg outputs for missing data."""
    return _FILL_LEVEL - 1 <= min(levels) <= max(levels) <= _FILL_LEVEL + 1


def is_truncated(data: bytes) -> bool:
    """Return whether data is missing. A baseline JPEG may lack a strip of up to 2% of its rows."""
    terminated_data = append_end_marker(data)
    with Image.open(io.BytesIO(terminated_data), formats=["JPEG"]) as image:
        is_progressive = bool(image.info.get("progressive"))
    noise = np.random.default_rng(0).integers(1, 255, 1 << 16, np.uint8).tobytes()
    noisy_data = terminated_data.removesuffix(_END_OF_IMAGE) + noise + _END_OF_IMAGE
    reduction_factor = 2 if is_progressive else 8
    pixels = _decode_grey(terminated_data, reduction_factor)
    if np.array_equal(pixels, _decode_grey(noisy_data, reduction_factor)):
        return False
    if is_progressive:
        return True
    row_count = math.ceil(_MAX_MISSING_FRACTION * len(pixels)) + 2
    last_column = pixels[-row_count:, -1].astype(int)
    return bool((np.abs(last_column - _FILL_LEVEL) <= 1).all())


def _decode_grey(data: bytes, reduction_factor: int) -> NDArray[np.uint8]:
    with Image.open(io.BytesIO(data), formats=["JPEG"]) as image:
        image.draft("L", (max(image.width // reduction_factor, 1), max(image.height // reduction_factor, 1)))
        return np.asarray(image)
