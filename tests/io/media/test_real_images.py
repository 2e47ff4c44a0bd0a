"""Irregular files, as cameras, editors and NAS devices produce them."""

import io

import numpy as np
import pytest
from helpers import CHINA, DATA_DIRECTORY, invoke_cli, read_csv_rows, requires_data, save_image
from PIL import Image, ImageCms, PngImagePlugin

import sipcv
from sipcv import Unreadable, read_image

DNG_TAGS = {50706: b"\1\4\0\0"}


def encode_jpeg(**options):
    stream = io.BytesIO()
    Image.fromarray(CHINA).save(stream, "JPEG", **options)
    return stream.getvalue()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
@pytest.mark.parametrize("area", [None, 100**2])
def test_read_image_accepts_missing_end_marker_and_rejects_missing_data(tmp_path, options, area):
    def decode_jpeg(data):
        (tmp_path / "a.jpg").write_bytes(data)
        return read_image(tmp_path / "a.jpg", area)

    data = encode_jpeg(**options)
    for trailer in (b"", b"\0\0\1Image_UTC_Data1700000000SEFT"):
        assert np.array_equal(decode_jpeg(data[:-2] + trailer), decode_jpeg(data))
    for trailer in (b"", b"\xff\xd9", bytes(len(data))):
        with pytest.raises(Unreadable, match="truncated: part of the image"):
            decode_jpeg(data[: len(data) // 3] + trailer)


def test_read_image_accepts_complete_jpeg_with_grey_bottom(tmp_path):
    pixels = CHINA.copy()
    pixels[200:] = 128
    assert read_image(save_image(tmp_path / "a.jpg", pixels)).shape == CHINA.shape


def test_read_image_with_large_png_metadata_restores_pillow_limit(tmp_path):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("history", "edit " * 3_000_000, zip=True)
    original_limit = PngImagePlugin.MAX_TEXT_CHUNK
    assert np.array_equal(read_image(save_image(tmp_path / "a.png", CHINA, pnginfo=metadata)), CHINA)
    assert original_limit == PngImagePlugin.MAX_TEXT_CHUNK


@pytest.mark.parametrize(("name", "tags"), [("a.nef", {}), ("a.tif", DNG_TAGS), ("a", DNG_TAGS)])
def test_score_with_camera_raw_does_not_score_preview(tmp_path, name, tags):
    save_image(tmp_path / name, CHINA[::4, ::4], format="TIFF", tiffinfo=tags)
    (row,) = sipcv.score(tmp_path)
    assert row["status"] == "error"
    assert row["flood"] is None
    assert "raw" in row["error"]


def test_read_image_applies_valid_colour_profile(tmp_path):
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    # Swapping the red and blue primaries gives a profile whose expected result is known exactly.
    bgr_profile = srgb_profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    for profile, expected in ((bgr_profile, CHINA[..., ::-1]), (srgb_profile, CHINA), (b"corrupt", CHINA)):
        actual = read_image(save_image(tmp_path / "a.png", CHINA, icc_profile=profile))
        assert np.abs(actual - expected.astype(int)).max() <= 2


def test_score_distinct_skips_system_directories_and_selects_largest_duplicate(tmp_path):
    for name, factor in {"a small.jpg": 3, "b.jpg": 1, "@eaDir/b.jpg/t.jpg": 4, "$RECYCLE.BIN/c.jpg": 1}.items():
        save_image(tmp_path / name, np.asarray(Image.fromarray(CHINA).reduce(factor)))
    result = invoke_cli("score", tmp_path, "--distinct")
    assert [row["file"] for row in read_csv_rows(result)] == [str(tmp_path / "b.jpg")]
    assert "Skipped 2 temporary, deleted or thumbnail files" in result.stderr
    assert len(sipcv.score(tmp_path / "@eaDir")) == 1


@requires_data
def test_score_with_irregular_samples_matches_references():
    pytest.importorskip("av")
    directories = [DATA_DIRECTORY / "cases" / name for name in ("colour", "jpeg-ends", "positions", "videos")]
    rows = {row["file"].rpartition("/")[2]: row for row in sipcv.score(directories, gps=True)}
    for variant, reference in [
        ("a_hlg.mp4", "a_sdr.mp4"),
        ("a_pq.mp4", "a_sdr.mp4"),
        ("b_anamorphic.mp4", "b_square.mp4"),
        ("prophoto.jpg", "srgb.jpg"),
        ("no_marker.jpg", "whole.jpg"),
        ("middle.avi", "whole.avi"),
    ]:
        assert rows[variant]["flood"] == pytest.approx(rows[reference]["flood"], abs=0.02)
    assert rows["cut_then_closed.jpg"]["status"] == "error"
    assert rows["clip.ts"]["status"] == "ok"
    assert [row["latitude"] for row in rows.values() if "positions" in row["file"]] == [-30.035] * 4
