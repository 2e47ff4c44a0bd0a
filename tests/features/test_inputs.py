"""Every extractor accepts the common image formats, and can be called from any thread or process."""

import multiprocessing
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import CHINA, GREY, ROOT, run_python
from numpy.testing import assert_array_equal
from PIL import Image

from sipcv import features

DESCRIPTOR_LENGTHS = {
    features.surf: 64,
    features.sipf: 36,
    features.sift: 128,
    features.dense_sipf: 36,
    features.local_colour: 6,
}
RGB = np.ascontiguousarray(CHINA[150:300, 100:300])


def make_read_only_copy(array):
    array = array.copy()
    array.flags.writeable = False
    return array


IMAGE_FORMATS = {
    "uint16": RGB.astype(np.uint16) * 257,
    "big-endian": (RGB.astype(np.uint16) * 257).astype(">u2"),
    "float32": RGB.astype(np.float32) / 255,
    "float64": RGB / 255,
    "int64": RGB.astype(np.int64),
    "RGBA": np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)]),
    "column-major": np.asfortranarray(RGB),
    "strided": np.repeat(RGB, 2, axis=1)[:, ::2],
    "read-only": make_read_only_copy(RGB),
    "Pillow": Image.fromarray(RGB),
}


@pytest.mark.parametrize("extract", DESCRIPTOR_LENGTHS)
@pytest.mark.parametrize("image_format", IMAGE_FORMATS)
def test_extractor_with_any_image_format_matches_uint8(extract, image_format):
    for actual, expected in zip(extract(IMAGE_FORMATS[image_format]), extract(RGB), strict=True):
        assert len(expected)
        assert_array_equal(actual, expected)


def test_surf_with_16_bit_pillow_image_does_not_clip():
    assert_array_equal(features.surf(Image.fromarray(GREY.astype(np.uint16) * 257))[1], features.surf(GREY)[1])


@pytest.mark.parametrize("extract", DESCRIPTOR_LENGTHS)
@pytest.mark.parametrize("image", [np.full((200, 300), 90, np.uint8), RGB[:1, :1], RGB[:0], RGB[:2]], ids=np.shape)
def test_extractor_with_uniform_or_tiny_image_returns_empty_arrays(extract, image):
    keypoints, descriptors = extract(image)
    assert (keypoints.shape, keypoints.dtype) == ((0,), features.KEYPOINT)
    assert (descriptors.shape, descriptors.dtype) == ((0, DESCRIPTOR_LENGTHS[extract]), np.float32)


@pytest.mark.parametrize("extract", DESCRIPTOR_LENGTHS)
@pytest.mark.parametrize(
    ("image", "expected_message"),
    [
        (np.full((9, 9), np.nan), "NaN"),
        (RGB.astype(float), r"0\.\.1"),
        (RGB.astype(np.uint16) * 16, "4095 for 12 bits"),
        (RGB.astype(np.int32) * 16, "4095 for 12 bits"),
        ((RGB > 128).astype(np.int64), "bool"),
        (np.moveaxis(RGB, 2, 0), "shape"),
        (np.zeros(9), "shape"),
        (None, "NoneType"),
        (np.broadcast_to(np.uint8(0), (30_000, 30_000)), "too large"),
    ],
)
def test_extractor_with_invalid_image_raises(extract, image, expected_message):
    with pytest.raises((ValueError, TypeError), match=expected_message):
        extract(image)


def test_sipf_in_concurrent_threads_matches_serial_result():
    with ThreadPoolExecutor(4) as pool:
        for _, descriptors in pool.map(lambda _: features.sipf(GREY, n_jobs=2), range(8)):
            assert_array_equal(descriptors, features.sipf(GREY)[1])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
def test_surf_in_forked_process_matches_parent():
    expected = features.surf(GREY, n_jobs=2)[1]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(features.surf, [GREY], {"n_jobs": 2}).get(60)[1], expected)


def test_kernel_without_writable_cache_directory_runs(tmp_path):
    """Regular files at the paths of the cache directories prevent writes, even by root."""
    shutil.copytree(ROOT / "sipcv", tmp_path / "sipcv", ignore=shutil.ignore_patterns("__pycache__"))
    for package in tmp_path.glob("sipcv/**/__init__.py"):
        package.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    environment = os.environ | {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home")}
    environment.pop("NUMBA_CACHE_DIR", None)
    code = "from sipcv import sip; print(sip.__file__, sip.to_spiral([[1, 2, 3]])[:2])"
    assert run_python(code, cwd=tmp_path, env=environment).strip() == f"{tmp_path}/sipcv/sip/__init__.py [2 1]"
    assert not list(tmp_path.rglob("*.nbi"))
