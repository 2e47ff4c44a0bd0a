"""Filters of a SpiralImage, and vectors with a border mode, compared with SciPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from sipcv import sip
from sipcv.sip import SpiralImage

MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
# (image count, height, width, channels). Rows are shorter than a vector, between vector sizes, and long.
SHAPES = [(1, 1, 1, 1), (1, 1, 17, 1), (2, 2, 3, 3), (1, 19, 1, 2), (2, 12, 15, 5), (1, 7, 131, 1), (1, 23, 100, 3)]
DTYPES = ["u1", "i2", "f4", "f8"]
CVAL = 37
KERNEL = np.array([[3, 0, -2, 1, 5], [-7, 4, 0, 2, 1], [1, 1, -6, 0, 9]])
SOBEL = np.outer([-1, 0, 1], [1, 2, 1])
LAPLACIAN = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]])
AXES = (1, 2)


def make_pixels(shape, dtype):
    rng = np.random.default_rng(shape)
    if np.dtype(dtype).kind in "fb":
        return (rng.integers(0, 2, shape) * rng.uniform(0, 255, shape)).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(max(limits.min, -(2**33)), min(limits.max, 2**33), shape, endpoint=True).astype(dtype)


def iter_cases(dtype):
    """Yield an image, its pixels as float64, and border options."""
    for shape, mode in itertools.product(SHAPES, MODES):
        pixels = make_pixels(shape, dtype)
        yield SpiralImage.from_array(pixels, batch=True), pixels.astype(float), {"mode": mode, "cval": CVAL}


def correlate_with_scipy(pixels, kernel, **border):
    return ndimage.correlate(pixels, kernel[None, :, :, None], **border)


def assert_close(image, expected, rounding_error=0.5):
    tolerance = np.abs(expected).max() * 2e-6 + 1e-3 + (0 if image.dtype.kind == "f" else rounding_error)
    assert_allclose(image.to_array(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", DTYPES)
def test_integer_kernels_match_scipy(dtype):
    assert_matches = assert_close if dtype[0] == "f" else assert_array_equal
    for image, pixels, border in iter_cases(dtype):
        dy, dx = sip.sobel(image, **border)
        for actual, kernel in [
            (sip.correlate(image, KERNEL, **border), KERNEL),
            (sip.convolve(image, KERNEL, **border), KERNEL[::-1, ::-1]),
            (sip.laplacian(image, **border), LAPLACIAN),
            (dy, SOBEL),
            (dx, SOBEL.T),
            (sip.box_sums(image, 5, **border), np.ones((5, 5))),
        ]:
            assert_matches(actual, correlate_with_scipy(pixels, kernel, **border))


@pytest.mark.parametrize("dtype", DTYPES)
def test_smoothing_matches_scipy_and_keeps_dtype(dtype):
    for image, pixels, border in iter_cases(dtype):
        for sigma in (0.1, 0.2, 0.8, 2, 4, 6):
            blurred = sip.gaussian(image, sigma, **border)
            assert blurred.dtype == dtype
            expected = ndimage.gaussian_filter(pixels, sigma, axes=AXES, **border)
            assert_close(blurred, expected, 0.7 if dtype == "u1" and sigma <= 4 else 0.5)
        for size in (1, 3, 5, 11, 13, 101):
            means = sip.box_means(image, size, **border)
            assert means.dtype == dtype
            assert_close(means, ndimage.uniform_filter(pixels, size, axes=AXES, **border))


@pytest.mark.parametrize("dtype", DTYPES)
def test_rank_filters_match_scipy_exactly(dtype):
    for image, pixels, border in iter_cases(dtype):
        cases = [(sip.median, ndimage.median_filter, 3)]
        for size in (1, 3, 7, 25):
            cases += [(sip.minimum, ndimage.minimum_filter, size), (sip.maximum, ndimage.maximum_filter, size)]
        for function, scipy_function, size in cases:
            expected = scipy_function(pixels, (1, size, size, 1), **border).astype(dtype)
            assert_array_equal(function(image, size, **border).to_array(), expected, strict=True)


@pytest.mark.extras
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "u8", ">i2", "f2", "g"])
def test_uncommon_dtypes_match_scipy(dtype):
    pixels = make_pixels((1, 9, 40, 1), dtype)
    image = SpiralImage.from_array(pixels, batch=True)
    values = pixels.astype(float)
    assert_close(sip.correlate(image, KERNEL), correlate_with_scipy(values, KERNEL))
    assert_array_equal(sip.median(image).to_array(), ndimage.median_filter(values, 3).astype(dtype), strict=True)
    assert_allclose(sip.gaussian(image, 1), ndimage.gaussian_filter(values, 1), rtol=1e-3, atol=0.51)


def test_every_flat_image_stays_flat():
    pixels = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None], (256, 10, 20))
    image = SpiralImage.from_array(pixels, batch=True)
    results = [sip.gaussian(image, sigma) for sigma in (0.1, 0.15, 1, 4, 9)]
    results += [sip.box_means(image, size) for size in (3, 11, 31)]
    for result in results + sip.pyramid(image):
        assert_array_equal(result, np.broadcast_to(pixels[:, :1, :1], result.shape))
    assert not np.any(sip.sobel(image))


@pytest.mark.parametrize("mode", MODES)
def test_3x3_filters_match_scipy_around_block_and_vector_sizes(mode):
    for shape in itertools.product([2], (3, 4, 5, 8), (1, 2, 3, 12, 13, 17, 18, 19, 33, 34, 35, 67), (1, 3)):
        pixels = make_pixels(shape, "u1")
        image = SpiralImage.from_array(pixels, batch=True)
        values = pixels.astype(float)
        dy, dx = sip.sobel(image, mode=mode)
        for actual, expected in [
            (dy, correlate_with_scipy(values, SOBEL, mode=mode)),
            (dx, correlate_with_scipy(values, SOBEL.T, mode=mode)),
            (sip.box_means(image, 3, mode=mode), np.rint(ndimage.uniform_filter(values, 3, mode=mode, axes=AXES))),
            (sip.median(image, mode=mode), ndimage.median_filter(pixels, 3, mode=mode, axes=AXES)),
            (sip.minimum(image, mode=mode), ndimage.minimum_filter(pixels, 3, mode=mode, axes=AXES)),
            (sip.maximum(image, mode=mode), ndimage.maximum_filter(pixels, 3, mode=mode, axes=AXES)),
        ]:
            assert_array_equal(actual, expected)


def test_box_mean_of_3_rounds_every_uint8_sum():
    sums = np.arange(9 * 255 + 1)
    pixels = np.zeros((len(sums), 4, 3), np.uint8)
    pixels[:, :3] = (sums[:, None] - 255 * np.arange(9)).clip(0, 255).reshape(-1, 3, 3)
    means = sip.box_means(SpiralImage.from_array(pixels, batch=True), 3).to_array()
    assert_array_equal(means[:, 1, 1], np.rint(sums / 9))


def test_sobel_of_a_vector_with_a_mode_can_overwrite_its_input():
    pixels = make_pixels((27, 27), "f4")
    vector = sip.to_spiral(pixels)
    derivatives = sip.sobel(vector, mode="nearest", out=(vector, None))
    assert derivatives[0] is vector
    for axis, derivative in enumerate(derivatives):
        assert_allclose(sip.from_spiral(derivative), ndimage.sobel(pixels, axis, mode="nearest"), atol=1e-3)
    with pytest.raises(ValueError, match="immutable"):
        sip.sobel(SpiralImage.from_array(pixels), out=(None, vector))


def test_default_result_dtypes():
    image = SpiralImage.from_array(np.ones((4, 4), np.uint8))
    assert sip.sobel(image)[0].dtype == sip.laplacian(image).dtype == np.int16
    assert sip.correlate(image, KERNEL).dtype == sip.box_sums(image, 3).dtype == sip.block_sums(image).dtype == np.int32
    assert sip.correlate(image, KERNEL / 2).dtype == np.float32
    assert sip.laplacian(image, mode="constant", cval=0.5).dtype == np.float32


@pytest.mark.extras
@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "u8", "f4", "f8"])
@pytest.mark.parametrize("kernel", [KERNEL, KERNEL / 4])
def test_dtype_option_rounds_and_saturates(dtype, kernel):
    pixels = make_pixels((1, 9, 150, 1), "u1")
    expected = correlate_with_scipy(pixels.astype(float), kernel)
    if dtype[0] != "f":
        expected = np.rint(expected).clip(np.iinfo(dtype).min, float(np.iinfo(dtype).max))
    actual = sip.correlate(SpiralImage.from_array(pixels, batch=True), kernel, dtype=dtype)
    assert_array_equal(actual.to_array(), expected.astype(dtype), strict=True)


def test_nan_affects_only_the_windows_that_contain_it():
    pixels = np.ones((30, 40), np.float32)
    pixels[10, 20] = np.nan
    image = SpiralImage.from_array(pixels)
    results = [sip.box_means(image, 9), sip.minimum(image, 5), sip.maximum(image), sip.median(image)]
    results += [sip.laplacian(image), *sip.sobel(image)]
    assert [np.isnan(result).sum() for result in results] == [81, 25, 9, 9, 5, 6, 6]
    with pytest.raises(ValueError, match="NaN"):
        sip.median(image, dtype=np.uint8)


def test_invalid_filter_arguments_raise_descriptive_errors():
    image = SpiralImage.from_array(np.ones((4, 4), np.uint8))
    with pytest.raises(ValueError, match="must be 3"):
        sip.median(image, 5)
    with pytest.raises(ValueError, match="odd integer"):
        sip.minimum(image, 4)
    with pytest.raises(ValueError, match="value of the image's dtype"):
        sip.maximum(image, mode="constant", cval=-1)
    with pytest.raises(ValueError, match="overflow"):
        sip.box_sums(SpiralImage.from_array([[2**62]]), 3)


@pytest.mark.parametrize("shape", [(0, 5, 5, 1), (1, 0, 5, 3), (1, 5, 0, 1), (1, 5, 5, 0)])
def test_empty_images_keep_their_shape(shape):
    image = SpiralImage.from_array(np.zeros(shape, np.uint8), batch=True)
    results = [sip.gaussian(image, 1), sip.box_means(image, 3), sip.median(image), sip.laplacian(image)]
    assert [result.to_array().shape for result in (*results, *sip.sobel(image))] == [shape] * 6
    assert sip.pyramid(image)[1].to_array().size == sip.single_pass(image, KERNEL).to_array().size == 0


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize("shape", SHAPES)
def test_pyramid_and_block_sums_ignore_padding(shape, dtype):
    pixels = make_pixels(shape, dtype)
    image = SpiralImage.from_array(pixels, batch=True)
    padded = sip.from_spiral(sip.to_spiral(pixels.astype(float), batch=True), batch=True)
    mask = sip.from_spiral(sip.to_spiral(np.ones(shape[1:3])))
    levels = sip.pyramid(image)
    assert levels[-1].shape == (shape[0], 1, 1, shape[3])
    for layer, level in enumerate(levels):
        block_shape = (len(mask) // 3**layer, 3**layer) * 2
        counts = mask.reshape(block_shape).sum(axis=(1, 3))
        sums = padded.reshape(shape[0], *block_shape, shape[3]).sum(axis=(2, 4))
        rows = counts.any(axis=1)
        columns = counts.any(axis=0)
        cropped_sums = sums[:, rows][:, :, columns]
        assert level.dtype == dtype
        assert_close(level, cropped_sums / counts[rows][:, columns, None])
        block_sums = sip.block_sums(image, layer)
        assert_close(block_sums, cropped_sums, 0)
        assert_allclose(block_sums.to_vector(), sip.to_spiral(sums, batch=True), rtol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_single_pass_samples_the_correlation_of_the_extended_image(mode):
    numpy_mode = {"reflect": "symmetric", "nearest": "edge", "mirror": "reflect"}.get(mode, mode)
    for size, shift in itertools.product([(1, 2), (6, 7), (9, 22)], range(9)):
        pixels = make_pixels(size, "u1")
        image = SpiralImage.from_array(pixels)
        extended = sip.to_spiral(np.pad(pixels, 9, numpy_mode))
        expected = sip.from_spiral(sip.single_pass(extended, KERNEL, shift), sip.block_sums(image).shape)
        assert_array_equal(sip.single_pass(image, KERNEL, shift, mode=mode), expected)


@pytest.mark.parametrize("tiled", [False, True])
def test_vectors_accept_mode_dtype_and_rank_filters(tiled):
    pixels = make_pixels((20, 31), "u1")
    values = pixels.astype(float)
    convert = sip.to_tiles if tiled else sip.to_spiral
    vector = convert(pixels)
    options = {"shape": pixels.shape, "tiled": tiled}
    blurred = sip.gaussian(vector, 1, mode="nearest", **options)
    assert blurred.dtype == sip.gaussian(vector, 1, **options).dtype
    assert_allclose(blurred, convert(ndimage.gaussian_filter(values, 1, mode="nearest")))
    assert_allclose(
        sip.box_means(vector, 3, **options), convert(ndimage.uniform_filter(values, mode="constant")), atol=1e-9
    )
    assert_array_equal(sip.sobel(vector, mode="wrap", **options)[1], convert(ndimage.sobel(values, mode="wrap")))
    out = np.empty_like(vector)
    assert sip.median(vector, out=out, **options) is out
    assert_array_equal(out, convert(ndimage.median_filter(pixels, 3, mode="constant")))
    all_passes = sip.correlate(vector, KERNEL, tiled=tiled, cval=9)
    assert_array_equal(sip.single_pass(vector, KERNEL, 2, tiled=tiled, cval=9), all_passes[..., 2::9])
    means = sip.pyramid(vector, tiled=tiled)[1]
    assert_array_equal(sip.pyramid(vector, tiled=tiled, dtype="u1")[1], np.rint(means).astype("u1"), strict=True)
