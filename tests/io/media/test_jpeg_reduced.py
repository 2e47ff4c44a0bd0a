import io
import re

import numpy as np
import pytest
from helpers import CHINA, save_image
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

from sipcv.errors import Unreadable
from sipcv.io.media.image import read_image
from sipcv.io.media.jpeg_reduced import decode_reduced, parse_jpeg
from sipcv.io.media.jpeg_scans import remove_scans

PHOTO = CHINA[100:361, 100:431]  # Neither dimension is a multiple of the block size.
AREA = PHOTO.shape[0] * PHOTO.shape[1] // 16
START_OF_SCAN = b"\xff\xda"
END_OF_IMAGE = b"\xff\xd9"
ENCODINGS = {
    "4:2:0": {},
    "4:2:2": {"subsampling": 1},
    "4:4:4": {"subsampling": 0},
    "grey": {"mode": "L"},
    "rgb": {"keep_rgb": True, "subsampling": 0},
    "restart markers": {"restart_marker_blocks": 5},
    "marker in comment": {"comment": START_OF_SCAN + END_OF_IMAGE},
}


def encode_jpeg(mode="RGB", **options):
    buffer = io.BytesIO()
    Image.fromarray(PHOTO).convert(mode).save(buffer, "JPEG", **{"quality": 85, "progressive": True} | options)
    return buffer.getvalue()


def decode_with_pillow(data, factor):
    image = Image.open(io.BytesIO(data))
    image.draft(None, (image.width // factor, image.height // factor))
    return np.asarray(image)


def find_scan_offsets(data):
    return [match.start() for match in re.finditer(START_OF_SCAN, data)]


def count_kept_scans(data, factor, approximate):
    jpeg = parse_jpeg(data)
    return remove_scans(jpeg.data, jpeg.segments, factor, approximate).tobytes().count(START_OF_SCAN)


def read_content(tmp_path, data, approximate=True):
    path = tmp_path / "photo.jpg"
    path.write_bytes(data)
    return read_image(path, AREA, approximate=approximate)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decode_reduced_matches_pillow(encoding, progressive):
    data = encode_jpeg(progressive=progressive, **ENCODINGS[encoding])
    for factor in (1, 2, 4, 8):
        # Approximation applies neither to a baseline file nor at full size.
        pixels = decode_reduced(parse_jpeg(data), factor, approximate=not progressive or factor == 1)
        assert_array_equal(pixels, decode_with_pillow(data, factor))


@pytest.mark.parametrize("factor", [2, 4])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decode_reduced_with_approximation_has_small_error(encoding, factor):
    data = encode_jpeg(**ENCODINGS[encoding])
    errors = decode_reduced(parse_jpeg(data), factor, approximate=True) - decode_with_pillow(data, factor).astype(float)
    assert 0 < np.sqrt(np.mean(errors**2)) < 8  # The photo is mostly fine texture.
    assert abs(errors.mean()) < 0.3


def test_decode_reduced_with_approximation_matches_file_without_refinement_scans():
    data = encode_jpeg("L")
    table_offsets = [match.start() for match in re.finditer(b"\xff\xc4", data)]
    dc_refinement_offset = find_scan_offsets(data)[4]
    truncated = data[: table_offsets[3]] + data[dc_refinement_offset : table_offsets[4]] + END_OF_IMAGE
    expected = decode_with_pillow(truncated, 2).astype(int)
    # Pillow's pixels also contain libjpeg's interpolation of the coefficients that are 0.
    error = np.abs(decode_reduced(parse_jpeg(data), 2, approximate=True) - expected).mean()
    assert error < 0.5 * np.abs(decode_with_pillow(data, 2) - expected).mean()


# libjpeg's script has 2 DC scans. Luma has the bands 1-5 and 6-63, and 2 refinements. Each chroma has 1 band and 1
# refinement.
@pytest.mark.parametrize(
    ("options", "factor", "approximate", "expected_count"),
    [
        ({}, 4, False, 10),
        ({}, 8, False, 6),
        ({"subsampling": 0}, 8, False, 2),
        ({}, 2, True, 6),
        ({}, 4, True, 5),
        ({"subsampling": 0}, 4, True, 3),
        ({"keep_rgb": True, "subsampling": 0}, 4, True, 5),
        ({"quality": 50}, 2, True, 9),
        ({"quality": 15}, 2, True, 10),
    ],
)
def test_remove_scans_depends_on_scale_and_quantisation(options, factor, approximate, expected_count):
    assert count_kept_scans(encode_jpeg(**options), factor, approximate) == expected_count


@pytest.mark.parametrize("ending", [b"", bytes(5000)], ids=["nothing", "zeros"])
def test_read_image_with_cut_in_any_scan_raises(tmp_path, ending):
    data = encode_jpeg("L")
    for offset in find_scan_offsets(data):
        with pytest.raises(Unreadable, match="truncated"):
            read_content(tmp_path, data[: offset + 50] + ending)


def test_read_image_with_missing_scans_and_end_marker_raises(tmp_path):
    data = encode_jpeg()
    with pytest.raises(Unreadable, match="truncated"):
        read_content(tmp_path, data[: find_scan_offsets(data)[5] + 100] + END_OF_IMAGE)


@pytest.mark.parametrize("field", ["band end", "Huffman table identifier", "Huffman code counts"])
def test_read_image_with_corrupt_header_of_removable_scan_raises(tmp_path, field):
    data = bytearray(encode_jpeg())
    scan_offset = find_scan_offsets(data)[-1]
    if field == "band end":
        data[scan_offset + 8] = 64
    elif field == "Huffman table identifier":
        data[scan_offset + 6] = 3
    else:
        offset = data.rindex(b"\xff\xc4") + 5
        data[offset : offset + 16] = [sum(data[offset : offset + 16])] + [0] * 15
    with pytest.raises(Unreadable):
        read_content(tmp_path, data)


def test_read_image_ignores_second_image_and_missing_end_marker(tmp_path):
    data = encode_jpeg()
    assert_array_equal(read_content(tmp_path, data + encode_jpeg("L")), read_content(tmp_path, data))
    assert_array_equal(read_content(tmp_path, data.removesuffix(END_OF_IMAGE)), decode_with_pillow(data, 4))


def test_read_image_with_cmyk_decodes_every_scan(tmp_path):
    data = encode_jpeg("CMYK")
    assert_array_equal(read_content(tmp_path, data), read_content(tmp_path, data, approximate=False))


@pytest.mark.parametrize("factor", [4, 16])
def test_read_image_with_area_applies_orientation(tmp_path, factor):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    area = AREA * 16 // factor**2
    upright = read_image(save_image(tmp_path / "upright.jpg", PHOTO), area)
    assert len(upright) == -(-len(PHOTO) // factor)
    assert_array_equal(read_image(save_image(tmp_path / "rotated.jpg", PHOTO, exif=exif), area), np.rot90(upright, -1))
