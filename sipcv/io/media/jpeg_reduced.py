"""Fast reduced decoding of a well-formed grey or colour JPEG, with the GIL released.

The pixels are those of Pillow, which also uses libjpeg-turbo. Any irregularity, including a warning from libjpeg,
gives None, and the caller then uses Pillow and its own checks for missing data.
"""

import struct
from typing import NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from sipcv.io.media.jpeg import is_fill_colour
from sipcv.io.media.jpeg_scans import remove_scans
from sipcv.io.media.jpeg_segments import BASELINE_FRAME, MARKER, PAYLOAD_START, PROGRESSIVE_FRAME, index_segments

_FRAME_HEADER = struct.Struct(">BHHB")  # Sample precision, height, width and component count.
_COLOUR_SPACES = {1: "GRAY", 3: "RGB"}  # By component count.
_METADATA_MARKERS = {0xE1, 0xE2}  # APP1 contains EXIF and XMP, and APP2 the ICC profile.
_MIN_SIDE = 16  # simplejpeg selects the scale by output size, which is ambiguous for a smaller image.


class ParsedJpeg(NamedTuple):
    """A JPEG file's content and structure. Without ``has_metadata``, it has no orientation and no colour profile."""

    data: NDArray[np.uint8]
    segments: NDArray[np.intp]
    width: int
    height: int
    component_count: int
    is_progressive: bool
    has_metadata: bool


def parse_jpeg(data: bytes) -> ParsedJpeg | None:
    """Return the structure of a JPEG, or None if `decode_reduced` does not support it."""
    array = np.frombuffer(data, np.uint8)
    segments = index_segments(array)
    markers = segments[:, MARKER].tolist()
    is_progressive = PROGRESSIVE_FRAME in markers
    frame_marker = PROGRESSIVE_FRAME if is_progressive else BASELINE_FRAME
    if frame_marker not in markers:
        return None
    precision, height, width, component_count = _FRAME_HEADER.unpack_from(
        data, segments[markers.index(frame_marker), PAYLOAD_START]
    )
    if precision != 8 or component_count not in _COLOUR_SPACES or min(height, width) < _MIN_SIDE:
        return None
    has_metadata = not _METADATA_MARKERS.isdisjoint(markers)
    return ParsedJpeg(array, segments, width, height, component_count, is_progressive, has_metadata)


def decode_reduced(jpeg: ParsedJpeg, factor: int, approximate: bool) -> NDArray[np.uint8] | None:
    """Decode at 1/``factor`` scale, where ``factor`` is 1, 2, 4 or 8. Return None if data may be corrupt or missing.

    With ``approximate``, the scans of a progressive file that add little at that scale are not decoded.
    """
    data = jpeg.data
    if jpeg.is_progressive:
        data = remove_scans(data, jpeg.segments, factor, approximate and factor > 1)
        if len(data) == 0:
            return None
    try:
        pixels: NDArray[np.uint8] = simplejpeg.decode_jpeg(
            data,
            _COLOUR_SPACES[jpeg.component_count],
            min_height=-(-jpeg.height // factor),
            min_width=-(-jpeg.width // factor),
            strict=True,
        )
    except ValueError:
        return None
    if jpeg.is_progressive and is_fill_colour(pixels[-1, -1].tolist()):
        return None
    pixels.setflags(write=False)  # Like an array from Pillow, so that kernels are compiled for only one array type.
    return pixels[..., 0] if jpeg.component_count == 1 else pixels
