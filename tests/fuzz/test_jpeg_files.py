"""A corrupt JPEG gives pixels or `Unreadable`. Run with NUMBA_BOUNDSCHECK=1 to also check the kernels."""

import io
import struct

import numpy as np
from helpers import CHINA
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sipcv.errors import Unreadable
from sipcv.io.media.image import read_image
from sipcv.io.media.jpeg_reduced import decode_reduced, parse_jpeg
from sipcv.io.media.jpeg_segments import index_segments

HEIGHT = 64
WIDTH = 80


def encode_segments(mode, **options):
    """Return the marker, payload and entropy-coded data of each segment of a JPEG."""
    stream = io.BytesIO()
    Image.fromarray(CHINA[200 : 200 + HEIGHT, 200 : 200 + WIDTH]).convert(mode).save(stream, "JPEG", **options)
    data = stream.getvalue()
    rows = index_segments(np.frombuffer(data, np.uint8)).tolist()
    return [(marker, data[start:end], data[end:data_end]) for marker, start, end, data_end in rows]


ENCODINGS = st.sampled_from(
    [
        ("RGB", {"progressive": True}),
        ("RGB", {"progressive": True, "subsampling": 0, "restart_marker_rows": 1}),
        ("L", {"progressive": True}),
        ("RGB", {}),
    ]
)
OPERATIONS = ["overwrite", "overwrite", "overwrite", "shorten", "extend", "marker", "delete", "repeat", "move", "data"]
BYTE_VALUES = st.sampled_from([0, 1, 2, 3, 4, 16, 17, 63, 64, 0xC0, 0xC2, 0xC4, 0xDA, 0xDB, 0xEE]) | st.integers(0, 255)
# Each edit is (operation, segment number, offset, byte value). Segment lengths stay valid, so parsing continues.
SEGMENT_EDITS = st.lists(
    st.tuples(st.sampled_from(OPERATIONS), st.integers(0, 29), st.integers(0, 200), BYTE_VALUES), max_size=3
)


def build_jpeg(encoding, edits):
    mode, options = encoding
    segments = encode_segments(mode, **options)
    for operation, number, offset, value in edits:
        index = number % len(segments)
        marker, payload, data = segments.pop(index)
        start = offset % max(len(payload), 1)
        replacements = {
            "overwrite": [(marker, payload[:start] + bytes([value]) + payload[start + 1 :], data)],
            "shorten": [(marker, payload[:start], data)],
            "extend": [(marker, payload + bytes([value]) * offset, data)],
            "marker": [(value, payload, data)],
            "delete": [],
            "repeat": [(marker, payload, data)] * 2,
            "move": [(marker, payload, data)],
            "data": [(marker, payload, data[:offset] + bytes([value]) + data[offset + 1 :])],
        }
        target = offset % (len(segments) + 1) if operation == "move" else index
        segments[target:target] = replacements[operation]
    parts = [struct.pack(">BBH", 255, marker, len(payload) + 2) + payload + data for marker, payload, data in segments]
    return b"\xff\xd8" + b"".join(parts) + b"\xff\xd9"


@given(ENCODINGS, SEGMENT_EDITS, st.sampled_from([1, 2, 4, 8]))
def test_decode_reduced_with_edited_segments_returns_expected_shape_or_none(encoding, edits, factor):
    data = build_jpeg(encoding, edits)
    jpeg = parse_jpeg(data)
    if jpeg is None or jpeg.width * jpeg.height > 10**6:
        assert edits
        return
    approximate_pixels = decode_reduced(jpeg, factor, approximate=True)
    if approximate_pixels is not None:
        assert approximate_pixels.shape[:2] == (-(-jpeg.height // factor), -(-jpeg.width // factor))
    pixels = decode_reduced(jpeg, factor, approximate=False)
    assert pixels is not None or edits
    if not edits:
        with Image.open(io.BytesIO(data)) as image:
            image.draft(image.mode, (jpeg.width // factor, jpeg.height // factor))
            np.testing.assert_array_equal(pixels, image)


@given(ENCODINGS, SEGMENT_EDITS, st.sampled_from([1, 1, 1, 0.9, 0.5, 0.1]), st.sampled_from([64, 300, 1200, 9000]))
def test_read_image_with_edited_segments_returns_pixels_or_raises(tmp_path, encoding, edits, length_fraction, area):
    data = build_jpeg(encoding, edits)
    path = tmp_path / "photo.jpg"
    path.write_bytes(data[: round(length_fraction * len(data))])
    try:
        pixels = read_image(path, area, approximate=True)
    except Unreadable:
        assert edits or length_fraction < 1
    else:
        assert pixels.dtype == np.uint8
        assert edits or length_fraction > 0.5
