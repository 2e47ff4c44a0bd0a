import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from PIL import Image

from sipcv import sip

SIZES = st.integers(0, 100)
CHANNEL_SHAPES = st.sampled_from([(), (1,), (3,), (4,)])
DTYPES = st.sampled_from(["?", "u1", "i1", "u2", ">u2", "f2", "i4", "f4", "f8", "c8"])


def make_noise(shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


@given(SIZES, SIZES, CHANNEL_SHAPES, DTYPES, st.booleans())
def test_conversion_round_trips_for_any_shape_and_dtype(height, width, channel_shape, dtype, batch):
    image = make_noise((2,) * batch + (height, width, *channel_shape), dtype)
    for convert, convert_back in ((sip.to_spiral, sip.from_spiral), (sip.to_tiles, sip.from_tiles)):
        spirals = convert(image, batch=batch)
        assert_array_equal(convert_back(spirals, image.shape, batch=batch), image, strict=True)


@given(st.integers(1, 100), st.integers(1, 100))
def test_to_spiral_stores_pixels_at_their_addresses_and_pads_with_zeros(height, width):
    image = make_noise((height, width)) + 1
    rows, cols = np.indices(image.shape)
    expected = np.zeros(9 ** sip.layer_for(image.shape), "u1")
    expected[sip.address(rows - height // 2, cols - width // 2)] = image
    assert_array_equal(sip.to_spiral(image), expected, strict=True)


@given(st.integers(1, 3000), st.integers(1, 700))
def test_to_tiles_with_default_layer_limits_padding(height, width):
    assert sip.to_tiles(np.zeros((height, width), "u1")).size <= 1.3 * height * width


def test_to_tiles_stores_each_square_as_spiral():
    image = make_noise((18, 27))
    assert_array_equal(sip.to_tiles(image, layer=2)[1, 2], sip.to_spiral(image[9:, 18:]))


def test_to_spiral_accepts_views_read_only_arrays_and_pillow_images():
    image = make_noise((40, 60, 3))
    image.flags.writeable = False
    assert_array_equal(sip.to_spiral(image[::-2, ::3, ::-1]), sip.to_spiral(image[::-2, ::3, ::-1].copy()))
    assert_array_equal(sip.to_spiral(Image.fromarray(image)), sip.to_spiral(image))


@pytest.mark.parametrize(
    ("invalid_call", "expected_message"),
    [
        (lambda: sip.to_spiral(np.zeros((2, 8000), "u1")), "to_tiles"),
        (lambda: sip.to_spiral(np.zeros((2, 3, 4, 5))), "batch=True"),
        (lambda: sip.to_spiral(np.zeros((9, 9)), layer=1), "`layer` must be at least 2"),
        (lambda: sip.from_spiral(np.zeros(10)), r"9\*\*layer"),
        (lambda: sip.from_spiral(np.zeros(9), (4, 3)), r"`shape` must have .* at most \(3, 3\)"),
    ],
)
def test_invalid_shape_raises_descriptive_error(invalid_call, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        invalid_call()
