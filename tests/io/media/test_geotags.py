import struct
import zlib

import pytest
from helpers import CHINA, save_image
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from sipcv.io.media.geotags import read_geotag


@pytest.mark.parametrize(
    ("gps_tags", "expected_position"),
    [
        ({1: "S", 2: (33, 30, 0), 3: "W", 4: (70, 15, 36)}, (-33.5, -70.26)),
        ({1: "N", 2: (0, 0, 0), 3: "E", 4: (0, 0, 0)}, (None, None)),
        ({2: (33, 30, 0), 4: (70, 15, 36)}, (None, None)),
        ({1: "N", 2: (95, 0, 0), 3: "E", 4: (1, 0, 0)}, (None, None)),
    ],
)
def test_read_geotag_from_exif_returns_time_and_valid_position(tmp_path, gps_tags, expected_position):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = gps_tags
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.DateTimeOriginal: "2024:05:06 07:08:09",
        ExifTags.Base.OffsetTimeOriginal: "+05:30",
    }
    geotag = read_geotag(save_image(tmp_path / "photo.jpg", CHINA, exif=exif))
    assert geotag == (*expected_position, "2024-05-06T07:08:09+05:30")


def test_read_geotag_finds_position_in_exif_xmp_and_trailing_png_chunk(tmp_path):
    undefined = IFDRational(0, 0)
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (30.0, 2.1, undefined), 3: "W", 4: (51.0, 13.8, undefined)})
    save_image(tmp_path / "exif.jpg", CHINA, exif=exif)

    xmp = b'<rdf:Description exif:GPSLatitude="30,2.1S"><exif:GPSLongitude>51,13,48W</exif:GPSLongitude>'
    save_image(tmp_path / "xmp.jpg", CHINA, xmp=xmp)

    png = save_image(tmp_path / "chunk.png", CHINA).read_bytes()
    payload = b"eXIf" + exif.tobytes()[6:]
    chunk = struct.pack(">I", len(payload) - 4) + payload + struct.pack(">I", zlib.crc32(payload))
    (tmp_path / "chunk.png").write_bytes(png[:-12] + chunk + png[-12:])

    assert [read_geotag(str(path))[:2] for path in tmp_path.iterdir()] == [(-30.035, -51.23)] * 3


def test_read_geotag_from_drone_xmp_returns_signed_degrees(tmp_path):
    xmp = b"""<rdf:Description drone-dji:GpsLatitude="-30.035" drone-dji:GpsLongtitude="+51.23"
        photoshop:DateCreated="2024-05-06T07:08:09"/>"""
    assert read_geotag(save_image(tmp_path / "a.jpg", CHINA, xmp=xmp)) == (-30.035, 51.23, "2024-05-06T07:08:09")
