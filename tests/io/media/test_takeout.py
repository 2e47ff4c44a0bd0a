"""Positions and times from Google Takeout's sidecars."""

import json
import zipfile

import pytest
from helpers import make_scene, save_image
from PIL import ExifTags, Image

from sipcv.io.media.geotags import read_geotag

TIME = "2024-10-30T09:15:00+00:00"
LONG_STEM = "Screenshot_20241030-101500_Emergency_Services_A"


def write_photo(directory, name, sidecar_name, title="a.jpg", position=(39.42, -0.42), **options):
    sidecar = {
        "title": title,
        "creationTime": {"timestamp": "1740000000"},
        "photoTakenTime": {"timestamp": "1730279700"},
        "geoData": dict(zip(["latitude", "longitude"], position, strict=True)),
    }
    (directory / sidecar_name).write_text(json.dumps(sidecar))
    return str(save_image(directory / name, make_scene(0), **options))


@pytest.mark.parametrize(
    ("name", "sidecar_name", "title"),
    [
        ("a.jpg", "a.jpg.supplemental-metadata.json", "a.jpg"),
        ("a.jpg", "a.jpg.json", "a.jpg"),
        ("a.jpg", "a.json", "a.jpg"),
        ("a(1).jpg", "a.jpg.supplemental-metadata(1).json", "a.jpg"),
        ("a(1).jpg", "a(1).jpg.json", "a(1).jpg"),
        ("a-edited.jpg", "a.jpg.json", "a.jpg"),
        ("PXL_20241030_091500123.jpg", "PXL_20241030_091500123.jpg.supplemental-metada.json", ""),
        (f"{LONG_STEM}.jpg", f"{LONG_STEM[:46]}.json", f"{LONG_STEM}pp.jpg"),
    ],
)
def test_read_geotag_finds_sidecar_by_each_naming_rule(tmp_path, name, sidecar_name, title):
    assert read_geotag(write_photo(tmp_path, name, sidecar_name, title)) == (39.42, -0.42, TIME)


@pytest.mark.parametrize(
    ("name", "sidecar_name", "title"),
    [
        ("a(1).jpg", "a.jpg.json", "a.jpg"),
        ("a.jpg", "a.json", "a.png"),
        (f"{LONG_STEM}.jpg", f"{LONG_STEM[:46]}.json", f"{LONG_STEM[:46]}B.jpg"),
    ],
)
def test_read_geotag_ignores_sidecar_of_another_photo(tmp_path, name, sidecar_name, title):
    assert read_geotag(write_photo(tmp_path, name, sidecar_name, title)) == (None, None, None)


@pytest.mark.parametrize("position", [(0.0, 0.0), (95, 1), (None, "x")])
def test_read_geotag_with_invalid_sidecar_position_returns_only_time(tmp_path, position):
    assert read_geotag(write_photo(tmp_path, "a.jpg", "a.jpg.json", position=position)) == (None, None, TIME)


def test_read_geotag_in_zip_completes_exif_from_sidecar(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2024:10:29 08:00:00"
    write_photo(tmp_path, "a.jpg", "a.jpg.json", exif=exif)
    with zipfile.ZipFile(tmp_path / "takeout.zip", "w") as archive:
        for name in ("a.jpg", "a.jpg.json"):
            archive.write(tmp_path / name, f"Takeout/{name}")
    assert read_geotag(str(tmp_path / "takeout.zip/Takeout/a.jpg")) == (39.42, -0.42, "2024-10-29T08:00:00")
