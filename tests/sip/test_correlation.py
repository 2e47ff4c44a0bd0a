from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from sipcv import sip

SIZES = st.integers(1, 100)
KERNEL_SIZES = st.integers(0, 6).map(lambda radius: 2 * radius + 1)
RNG = np.random.default_rng(0)
IMAGE = RNG.integers(0, 256, (100, 170), np.uint8)


def filter_with_scipy(image, kernel, function=ndimage.correlate):
    return function(image.astype(np.result_type(kernel, int)), kernel, mode="constant")


@given(SIZES, SIZES, KERNEL_SIZES, KERNEL_SIZES, st.sampled_from(["u1", "i2", "i4", "i8"]))
def test_correlate_and_convolve_on_integers_match_scipy_exactly(height, width, kernel_height, kernel_width, dtype):
    image = (IMAGE[:height, :width].astype(int) * 129 - 99).astype(dtype)
    kernel = np.random.default_rng(height).integers(-99, 99, (kernel_height, kernel_width))
    vector = sip.to_spiral(image)
    correlation = sip.from_spiral(sip.correlate(vector, kernel))
    assert_array_equal(correlation, filter_with_scipy(sip.from_spiral(vector), kernel))
    tiles = sip.convolve(sip.to_tiles(image), kernel, tiled=True)
    assert_array_equal(sip.from_tiles(tiles, image.shape), filter_with_scipy(image, kernel, ndimage.convolve))


@given(SIZES, KERNEL_SIZES, st.sampled_from(["f4", "f8"]))
def test_correlate_on_floats_matches_scipy_and_preserves_dtype(height, kernel_height, dtype):
    image = IMAGE[:height].astype(dtype) / 255
    kernel = np.random.default_rng(height).normal(size=(kernel_height, 3))
    actual = sip.from_spiral(sip.correlate(sip.to_spiral(image), kernel), image.shape)
    assert actual.dtype == dtype
    assert_allclose(actual, filter_with_scipy(image, kernel), atol=1e-4)


def test_correlate_with_kernel_wider_than_block_matches_scipy():
    kernel = RNG.integers(-3, 4, (3, 201))
    result = sip.correlate(sip.to_spiral(IMAGE), kernel)
    assert_array_equal(sip.from_spiral(result, IMAGE.shape), filter_with_scipy(IMAGE, kernel))


@pytest.mark.parametrize("shift", range(9))
def test_single_pass_equals_every_ninth_correlation_value(shift):
    vector = sip.to_spiral(IMAGE)
    kernel = RNG.integers(-9, 9, (5, 3))
    assert_array_equal(sip.single_pass(vector, kernel, shift), sip.correlate(vector, kernel)[shift::9])


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_chained_correlation_of_tiled_batch_resets_padding(layer):
    images = RNG.integers(0, 256, (2, 20, 31, 3), np.uint8)
    kernel = RNG.integers(-9, 9, (3, 5))
    tiles = sip.to_tiles(images, layer=layer, batch=True)
    for _ in range(2):
        tiles = sip.correlate(tiles, kernel, shape=images.shape, batch=True, tiled=True)
        images = filter_with_scipy(images, kernel[None, :, :, None])
    assert_array_equal(tiles, sip.to_tiles(images, layer=layer, batch=True))


def test_nan_propagates_only_through_nonzero_weights():
    image = np.ones((27, 27), "f4")
    image[13, 13] = np.nan
    assert np.isnan(sip.laplacian(sip.to_spiral(image))).sum() == 5


def test_standard_filters_match_scipy():
    vector = sip.to_spiral(IMAGE)
    float_image = IMAGE.astype(float)
    for actual, expected in [
        (sip.sobel(vector)[0], ndimage.sobel(float_image, 0, mode="constant")),
        (sip.sobel(vector)[1], ndimage.sobel(float_image, 1, mode="constant")),
        (sip.laplacian(vector), ndimage.laplace(float_image, mode="constant")),
        (sip.gaussian(vector, 1.7, shape=IMAGE.shape), ndimage.gaussian_filter(float_image, 1.7, mode="constant")),
        (sip.box_sums(vector, 7), ndimage.uniform_filter(float_image, 7, mode="constant") * 49),
    ]:
        assert_allclose(sip.from_spiral(actual, IMAGE.shape), expected, atol=1e-8)


def test_pyramid_and_block_sums_match_block_means_and_sums():
    image = RNG.integers(0, 256, (27, 27, 3), np.uint8)
    vector = sip.to_spiral(image)
    for layer, level in enumerate(sip.pyramid(vector)):
        blocks = image.reshape(27 // 3**layer, 3**layer, -1, 3**layer, 3)
        assert_allclose(sip.from_spiral(level), blocks.mean(axis=(1, 3)), rtol=1e-6)
        assert_array_equal(sip.from_spiral(sip.block_sums(vector, layer)), blocks.sum(axis=(1, 3)))


@pytest.mark.parametrize(
    ("vector", "kernel", "expected_message"),
    [
        (np.zeros(9), np.ones((2, 3)), "odd dimensions"),
        (np.full(9, 2**62), [[1, 1, 1]], "overflow"),
        (IMAGE, [[1]], "to_spiral"),
    ],
)
def test_correlate_with_invalid_input_raises_descriptive_error(vector, kernel, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        sip.correlate(vector, kernel)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize("channel_shape", [(), (3,)])
def test_strip_filters_match_scipy_and_write_to_out(dtype, channel_shape):
    width = 2000 if dtype == "f4" else 70
    images = np.random.default_rng(0).integers(0, 250, (2, 190, width, *channel_shape)).astype(dtype)
    float_images = images.astype(float)
    tiles = sip.to_tiles(images, layer=3, batch=True)
    kernel = np.arange(15).reshape(3, 5) - 6
    options = {"shape": images.shape, "batch": True, "tiled": True}
    scipy_options = {"mode": "constant", "axes": (1, 2)}
    for apply_filter, expected in [
        (partial(sip.correlate, kernel=kernel), ndimage.correlate(float_images, kernel, **scipy_options)),
        (partial(sip.gaussian, sigma=8), ndimage.gaussian_filter(float_images, 8, **scipy_options)),
        (partial(sip.box_sums, size=9), 81 * ndimage.uniform_filter(float_images, 9, **scipy_options)),
    ]:
        result = apply_filter(tiles, **options)
        assert_allclose(sip.from_tiles(result, images.shape, batch=True), expected, rtol=1e-5, atol=1e-3)
        out = np.empty_like(result)
        assert apply_filter(tiles, out=out, **options) is out
        assert np.array_equal(out, result)
    with pytest.raises(ValueError, match="`out` must have"):
        sip.laplacian(tiles, out=np.empty(3), **options)


def test_correlate_with_kernel_larger_than_multichannel_image_matches_scipy():
    image = RNG.integers(0, 256, (20, 25, 7), np.uint8)
    kernel = RNG.integers(-3, 4, (61, 71))
    actual = sip.from_spiral(sip.correlate(sip.to_spiral(image), kernel), image.shape)
    assert_array_equal(actual, filter_with_scipy(image, kernel[..., None]))


def test_result_buffer_is_reused_only_after_all_views_are_released():
    vector = RNG.random(9**6, np.float32)
    live_view = sip.correlate(vector, [[2.0]])[::2]
    released_address = sip.correlate(vector, [[3.0]]).ctypes.data
    assert sip.correlate(vector, [[4.0]]).ctypes.data == released_address
    assert_array_equal(live_view, 2 * vector[::2])


@pytest.mark.extras
@pytest.mark.parametrize("dtype", ["?", "i1", "u4", "u8", ">i2", "f2", "g", "c8"])
def test_filters_support_uncommon_dtypes(dtype):
    image = (IMAGE[:27, :27] % 100 - (0 if "u" in dtype else 50)).view("i1").astype(dtype)
    float_image = image.real.astype(float)
    vector = sip.to_spiral(image)
    kernel = np.ones((3, 3), int)
    cell_means = float_image.reshape(9, 3, 9, 3).mean(axis=(1, 3))
    assert_allclose(sip.from_spiral(sip.pyramid(vector)[1]), cell_means, atol=1e-5)
    if dtype != "c8":
        expected = filter_with_scipy(float_image, kernel.astype(float))
        assert_array_equal(sip.from_spiral(sip.correlate(vector, kernel)), expected)
        assert_array_equal(sip.single_pass(vector, kernel), sip.block_sums(vector))
