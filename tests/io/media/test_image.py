import io
import struct
import sys
import threading
import time
import zlib

import cv2
import numpy as np
import pytest
from helpers import CHINA, DATA_DIRECTORY, GREY, requires_data, save_image
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image, ImageOps

from sipcv._compute.threads import map_in_threads
from sipcv.errors import NotAPicture, Unreadable
from sipcv.io.media import image as image_module
from sipcv.io.media.image import read_image

PHOTO = CHINA[:424]


def compute_mean_error(actual, expected):
    return np.abs(actual.astype(int) - expected).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_with_exif_orientation_matches_pillow(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = save_image(tmp_path / f"photo.{suffix}", PHOTO[:40, :56], exif=exif)
    assert_array_equal(read_image(path), ImageOps.exif_transpose(Image.open(io.BytesIO(path.read_bytes()))))


@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [
        ("jpg", "RGB", {"quality": 95}),
        ("jpg", "RGB", {"quality": 95, "progressive": True}),
        ("jpg", "CMYK", {"quality": 95}),
        ("png", "RGBA", {}),
        ("tif", "CMYK", {}),
        ("webp", "RGB", {"quality": 95}),
        ("avif", "RGB", {"quality": 95}),
        ("bmp", "RGB", {}),
        ("gif", "RGB", {}),
        ("jp2", "RGB", {}),
        ("ppm", "RGB", {}),
    ],
)
def test_read_image_with_wrong_suffix_downsamples_every_format_equally(tmp_path, suffix, mode, options):
    path = tmp_path / f"photo.{suffix}"
    Image.fromarray(PHOTO).convert(mode).save(path, **options)
    path = path.rename(tmp_path / "photo.TXT")
    expected = PHOTO.reshape(106, 4, 160, 4, 3).mean(axis=(1, 3))
    assert compute_mean_error(read_image(path, 10_000), expected) < 2.5


def test_read_image_with_16_bits_scales_to_8_bits(tmp_path):
    assert_array_equal(read_image(save_image(tmp_path / "a.png", GREY.astype(np.uint16) * 257)), GREY)


def test_read_image_with_transparency_composites_over_white(tmp_path):
    assert (read_image(save_image(tmp_path / "a.png", np.zeros((9, 9, 4), np.uint8))) == 255).all()


def test_read_image_with_heic_requires_extra(tmp_path, monkeypatch):
    path = tmp_path / "a.heic"
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(PHOTO)).save(path, quality=90)
    assert compute_mean_error(read_image(path), PHOTO) < 4
    image_module._register_heif_opener.cache_clear()
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(Unreadable, match=r'pip install "\.\[heic\]"'):
        read_image(path)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "tif", "bmp"])
@pytest.mark.parametrize("length_fraction", [0.001, 0.5, 0.95])
def test_read_image_with_truncated_file_raises(tmp_path, suffix, length_fraction):
    path = save_image(tmp_path / f"photo.{suffix}", PHOTO)
    data = path.read_bytes()
    path.write_bytes(data[: int(length_fraction * len(data))])
    with pytest.raises(Unreadable):
        read_image(path, 10_000)


@pytest.mark.parametrize("content", [b"", b"BMW service record", b"P1 was flooded", b"%!PS-Adobe-3.0 EPSF-3.0"])
def test_read_image_with_non_image_file_raises(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(NotAPicture):
        read_image(tmp_path / "file")


@pytest.mark.parametrize("image_size", [25_000, 90_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_read_image_with_oversized_header_raises(tmp_path, image_size):
    path = save_image(tmp_path / "huge.png", GREY[:9, :9])
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", image_size, image_size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(Unreadable, match=r"too large.* 500 million"):
        read_image(path)


def test_read_image_overrides_and_restores_pillow_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_image(save_image(tmp_path / "photo.png", PHOTO)).shape == PHOTO.shape
    assert Image.MAX_IMAGE_PIXELS == 100


def test_read_image_in_threads_respects_concurrent_pixel_limit(tmp_path, monkeypatch):
    path = save_image(tmp_path / "photo.png", PHOTO)
    active_threads = set()
    thread_counts = []
    downsample_image = image_module.downsample_image

    def record_concurrency(image, factor):
        active_threads.add(threading.get_ident())
        time.sleep(0.05)
        thread_counts.append(len(active_threads))
        active_threads.remove(threading.get_ident())
        return downsample_image(image, factor)

    monkeypatch.setattr(image_module, "downsample_image", record_concurrency)
    monkeypatch.setattr(image_module, "MAX_CONCURRENT_PIXELS", 2.5 * PHOTO.size / 3)
    list(map_in_threads(read_image, [path] * 12, 6))
    assert max(thread_counts) <= 2


@requires_data
def test_read_image_with_format_samples_matches_references():
    pytest.importorskip("pillow_heif")
    images = {}
    rejected = set()
    for path in (DATA_DIRECTORY / "formats").glob("*/*"):
        try:
            images[path.name] = read_image(path)
        except Unreadable:
            rejected.add(path.name)
    assert rejected == {"SOURCE.txt", "testorig12.jpg", "hpredict_cmyk.tiff", "rgb32f_bw.tiff", "rgb32f_color.tiff"}
    for reference, variant in [
        ("Landscape_1.jpg", "Landscape_6.jpg"),
        ("Landscape_1.jpg", "Landscape_7.jpg"),
        ("kimono.avif", "kimono.rotate90.avif"),
        ("testorig.jpg", "testimgari.jpg"),
        ("RGB_16__29x100.png", "RGB_10__29x100.heif"),
        ("RGBA_8__29x100.png", "RGBA_8__29x100.heif"),
        ("L_8__29x100.png", "L_12__29x100.heif"),
    ]:
        assert compute_mean_error(images[variant], images[reference]) < 6, variant
    for name in ("L_16__29x100.png", "LA_16__29x100.png", "RGBA_16__29x100.png"):
        expected = cv2.imread(str(DATA_DIRECTORY / "formats" / "pillow-heif" / name), cv2.IMREAD_UNCHANGED) / 65535
        if expected.ndim == 3:
            alpha = expected[..., 3:]
            expected = 1 - alpha * (1 - expected[..., 2::-1])
        assert compute_mean_error(images[name], 255 * expected) < 1, name


@pytest.mark.parametrize(("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2")])
def test_16_bit_grey_file_is_readable_only_at_full_scale(tmp_path, name, dtype):
    full_scale = (GREY * np.uint16(256)).astype(dtype)
    assert_array_equal(read_image(save_image(tmp_path / name, full_scale)), np.rint(full_scale / 257))
    with pytest.raises(Unreadable, match="4095 for 12 bits"):
        read_image(save_image(tmp_path / name, (GREY * np.uint16(16)).astype(dtype)), area=10_000)


@pytest.mark.parametrize("name", ["colour.png", "colour.tif"])
def test_read_image_rejects_12_bit_colour_and_accepts_16_bit(tmp_path, name):
    fractions = np.random.default_rng(0).random((40, 50, 3))
    path = tmp_path / name
    cv2.imwrite(str(path), (fractions * 65535).astype(np.uint16))
    assert np.abs(read_image(path) - 255 * fractions[..., ::-1]).max() < 1.01

    cv2.imwrite(str(path), (fractions * 4095).astype(np.uint16))
    with pytest.raises(Unreadable, match="4095 for 12 bits"):
        read_image(path)
