"""Integer images whose full scale is ambiguous are rejected by the extractors' conversions, but not by scoring's."""

import numpy as np
import pytest
from helpers import GREY
from numpy.testing import assert_array_equal
from PIL import Image

from sipcv._compute.image_conversion import to_grey, to_rgb, to_uint8


def to_uint16(full_scale):
    return np.rint(GREY / 255 * full_scale).astype(np.uint16)


def replace_first_rows(pixels, row_count, value):
    pixels[:row_count] = value
    return pixels


LOW_DEPTH_IMAGES = {
    "8 bits": to_uint16(255),
    "10 bits": to_uint16(1023),
    "12 bits": to_uint16(4095),
    "14 bits": to_uint16(16383),
    "reflectance with clouds": replace_first_rows(to_uint16(10_000), 2, 20_000),
    "12 bits with no data": replace_first_rows(to_uint16(4095), 200, 65535),
    "12 bits with alpha": np.dstack([to_uint16(4095), np.full(GREY.shape, 60_000, np.uint16)]),
    "big-endian": to_uint16(4095).astype(">u2"),
    "Pillow I;16": Image.fromarray(to_uint16(4095)),
    "Pillow I": Image.fromarray(to_uint16(4095).astype(np.int32)),
}


@pytest.mark.parametrize("convert", [to_grey, to_rgb])
@pytest.mark.parametrize("name", LOW_DEPTH_IMAGES)
def test_conversion_of_low_bit_depth_in_uint16_raises(convert, name):
    with pytest.raises(ValueError, match="divide by their full scale"):
        convert(LOW_DEPTH_IMAGES[name])


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (to_uint16(4095) / 4095, GREY),
        (to_uint16(255 * 256), np.rint(GREY * (256 / 257))),
        (GREY // 8 * np.uint16(257), GREY // 8),
        (np.full((9, 9), 1000, np.uint16), 4),
        (GREY > 128, np.where(GREY > 128, 255, 0)),
    ],
)
def test_conversion_with_unambiguous_scale_returns_expected_levels(image, expected):
    assert_array_equal(to_grey(image), expected)


def test_unchecked_conversion_divides_dark_uint16_by_257():
    assert_array_equal(to_uint8(to_uint16(4095)), np.rint(to_uint16(4095) / 257))
