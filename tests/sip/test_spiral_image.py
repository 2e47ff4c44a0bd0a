import pickle

import numpy as np
import pytest
from helpers import CHINA
from numpy.testing import assert_array_equal
from PIL import Image
from scipy import ndimage

import sipcv
from sipcv import features, opencv, sip
from sipcv.sip import SpiralImage

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 20, 31, 3), np.uint8)
GREY = IMAGES[0, ..., 0]


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    ("pixels", "batch"), [(GREY, False), (IMAGES[0], False), (IMAGES[..., 0], True), (IMAGES, True)]
)
def test_conversions_match_the_vector_functions(pixels, batch, tiled):
    convert = sip.to_tiles if tiled else sip.to_spiral
    vector = convert(pixels, batch=batch)
    image = SpiralImage.from_array(pixels, batch=batch, tiled=tiled)
    assert (image.shape, image.ndim, image.dtype) == (pixels.shape, pixels.ndim, pixels.dtype)
    assert (image.batch, image.tiled, 9**image.layer) == (batch, tiled, vector.shape[batch + 2 * tiled])
    assert_array_equal(image.to_vector(), vector, strict=True)
    assert_array_equal(convert(image), vector, strict=True)
    restored = SpiralImage.from_vector(vector, pixels.shape, batch=batch, tiled=tiled)
    for result in (image.to_array(), sip.from_spiral(image), sip.from_tiles(image), np.asarray(restored)):
        assert_array_equal(result, pixels, strict=True)
    blurred = pickle.loads(pickle.dumps(sip.box_means(image, 3)))
    assert (blurred.shape, blurred.batch, blurred.tiled) == (pixels.shape, batch, tiled)


def test_from_array_accepts_pillow_image_and_explicit_layer():
    image = SpiralImage.from_array(Image.fromarray(IMAGES[0]), layer=5)
    assert_array_equal(image.to_vector(), sip.to_spiral(IMAGES[0], layer=5))
    assert sip.pyramid(image)[2].layer == 3
    with pytest.raises(ValueError, match="at least 4"):
        SpiralImage.from_array(GREY, layer=3)


@pytest.mark.parametrize("copy", [True, False])
def test_only_a_view_changes_with_its_source(copy):
    source = GREY.copy()
    image = SpiralImage.from_array(source, copy=copy)
    filtered = sip.maximum(image)
    source[:] = 0
    assert_array_equal(image.to_array(), GREY if copy else source)
    assert_array_equal(filtered.to_array(), ndimage.maximum_filter(GREY, 3))


def test_writing_to_exported_arrays_does_not_change_the_image():
    expected = ndimage.maximum_filter(GREY, 3)
    image = sip.maximum(SpiralImage.from_array(GREY))
    for export in (image.to_array, image.to_array, image.__array__):
        pixels = export()
        assert_array_equal(pixels, expected)
        pixels[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        image.to_array(copy=False)[:] = 0
    assert_array_equal(image.to_array(), expected)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("axes", [(0, 1, 0, 1, 0, 1), (1, 1, 1, 0, 0, 0)])
def test_sobel_derivatives_are_independent_of_their_source_and_exported_arrays(axes, copy):
    source = GREY.copy()
    derivatives = sip.sobel(SpiralImage.from_array(source, copy=copy))
    source[:] = 0
    for axis in axes:
        pixels = derivatives[axis].to_array()
        assert_array_equal(pixels, ndimage.sobel(GREY.astype(int), axis))
        pixels[:] = 0


def test_only_a_batch_is_iterable():
    assert_array_equal([image.to_array() for image in SpiralImage.from_array(IMAGES, batch=True)], IMAGES)
    with pytest.raises(TypeError, match="batch=True"):
        iter(SpiralImage.from_array(GREY))


def test_neighbourhood_matches_that_of_the_vector():
    addresses = [[0, 7], [700, 9**5]]
    actual = sip.neighbourhood(SpiralImage.from_array(IMAGES, batch=True), addresses, 2)
    assert_array_equal(actual, [sip.neighbourhood(sip.to_spiral(image), addresses, 2) for image in IMAGES])
    assert_array_equal(sip.neighbourhood(SpiralImage.from_array(GREY), 3), sip.neighbourhood(sip.to_spiral(GREY), 3))


@pytest.mark.parametrize("shape", [(729, 729), (729, 1024), (81, 50), (9, 9)])
def test_ordinary_image_given_as_vector_is_rejected(shape):
    calls = [(sip.gaussian, 2), (sip.box_means, 3), (sip.single_pass, [[1]]), (sip.neighbourhood, 0), (sip.sobel,)]
    calls += [(sip.median,), (sip.pyramid,), (sip.block_sums,), (sip.from_spiral,), (SpiralImage.from_vector,)]
    for function, *arguments in calls:
        with pytest.raises(ValueError, match=r"SpiralImage\.from_array"):
            function(np.ones(shape), *arguments)
    with pytest.raises(ValueError, match="ordinary image"):
        sip.gaussian(np.ones((2, *shape)), 2, batch=True)
    with pytest.raises(ValueError, match="`shape` must have"):
        sip.gaussian(np.ones(shape), 2, shape=shape)


def test_vector_with_many_channels_is_accepted_with_its_shape():
    pixels = np.arange(9 * 9 * 81).reshape(9, 9, 81)
    assert_array_equal(sip.from_spiral(sip.to_spiral(pixels), pixels.shape), pixels)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"mode": "symmetric"}, "`mode` must be one of"),
        ({"cval": "0"}, "`cval` must be a real number"),
        ({"mode": "constant", "cval": np.nan}, "NaN"),
        ({"dtype": complex}, "`dtype` must be"),
        ({"shape": (5, 5)}, "omit `shape`"),
        ({"batch": True}, "omit both"),
        ({"out": np.empty_like(GREY)}, "immutable"),
        ({"device": "cuda"}, "to_vector"),
    ],
)
def test_invalid_option_raises_descriptive_error(options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        sip.gaussian(SpiralImage.from_array(GREY), 1, **options)


def test_unknown_option_raises_type_error():
    with pytest.raises(TypeError, match="unexpected keyword argument 'truncate'"):
        sip.gaussian(SpiralImage.from_array(GREY), 1, truncate=3)


def test_extractors_and_scoring_accept_a_spiral_image():
    image = SpiralImage.from_array(CHINA)
    batch = SpiralImage.from_array([CHINA, CHINA], batch=True)
    for extract in (features.surf, features.sift, features.colour_sipf):
        assert_array_equal(extract(image)[1], extract(CHINA)[1])
    assert_array_equal(features.extract_all(features.surf, batch)[1][1], features.surf(CHINA)[1])
    detector = opencv.SURF_create()
    assert_array_equal(detector.detectAndCompute(image, None)[1], detector.detectAndCompute(CHINA, None)[1])
    expected = sipcv.score(CHINA, "classical")[0]["flood"]
    actual = [row["flood"] for inputs in (image, batch) for row in sipcv.score(inputs, "classical")]
    assert actual == pytest.approx([expected] * 3, abs=1e-4)
