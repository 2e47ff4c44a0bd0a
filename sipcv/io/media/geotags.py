"""The position and capture time of a photo or video, from EXIF, XMP, the container's tags or a Takeout sidecar."""

import math
import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any, NamedTuple

from PIL import ExifTags, Image

from sipcv.errors import MissingExtra, Unreadable
from sipcv.io.files.file_types import detect_file_type, detect_image_format, read_header
from sipcv.io.media.image import load_full_image, open_image
from sipcv.io.media.takeout import read_takeout_sidecar
from sipcv.io.media.video import read_video_tags
from sipcv.io.media.xmp import parse_xmp_properties

GEOTAG_COLUMNS = ("latitude", "longitude", "time")

_XMP_PREFIXES = ("exif", "photoshop", "drone-dji")
_ISO_6709_PATTERN = re.compile(r"([+-]\d{1,2}(?:\.\d+)?)([+-]\d{1,3}(?:\.\d+)?)(?![\d.])")  # As in -30.0350-051.2300/
_MAX_XMP_VALUE_LENGTH = 60


class Geotag(NamedTuple):
    """A position in degrees and an ISO 8601 time. A field is None if the file has no valid value for it."""

    latitude: float | None = None
    longitude: float | None = None
    time: str | None = None


def read_geotag(path: str) -> Geotag:
    """Return the geotag of a file, which is empty if the file cannot be read.

    The order of precedence is EXIF, XMP, and Google Takeout's sidecar.
    """
    geotag = _read_embedded_geotag(path)
    if None not in geotag:
        return geotag
    return _merge_geotags(geotag, _make_geotag(*read_takeout_sidecar(path)))


def _merge_geotags(preferred: Geotag, fallback: Geotag) -> Geotag:
    geotag = preferred if preferred.latitude is not None else fallback
    return geotag._replace(time=preferred.time or fallback.time)


def _read_embedded_geotag(path: str) -> Geotag:
    with suppress(Unreadable, MissingExtra):
        if not detect_image_format(read_header(path)) and detect_file_type(path) == "video":
            return _from_video_tags(read_video_tags(path))
        with open_image(path) as image:
            if image.format == "PNG" and "exif" not in image.info:
                load_full_image(image)
            return _merge_geotags(_from_exif(image), _from_xmp(image))
    return Geotag()


def _from_exif(image: Image.Image) -> Geotag:
    try:
        gps_tags = image.getexif().get_ifd(ExifTags.IFD.GPSInfo)
        exif_tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
    except Exception:  # Corrupt EXIF is common, and the XMP may still be valid.
        return Geotag()
    gps = ExifTags.GPS
    latitude = _parse_degrees(gps_tags.get(gps.GPSLatitude), gps_tags.get(gps.GPSLatitudeRef), "NS")
    longitude = _parse_degrees(gps_tags.get(gps.GPSLongitude), gps_tags.get(gps.GPSLongitudeRef), "EW")
    if gps_tags.get(gps.GPSStatus) == "V":  # The measurement is void.
        latitude = math.nan
    local_time = str(exif_tags.get(ExifTags.Base.DateTimeOriginal, "")).strip("\0 ").replace(":", "-", 2)
    utc_offset = str(exif_tags.get(ExifTags.Base.OffsetTimeOriginal, "")).strip("\0 ")
    zoned_time = local_time + utc_offset if ":" in local_time else ""  # After a date, an offset would parse as a time.
    return _make_geotag(latitude, longitude, zoned_time, local_time)


def _from_xmp(image: Image.Image) -> Geotag:
    packet = image.info.get("xmp") or b""
    properties = parse_xmp_properties(packet if isinstance(packet, bytes) else str(packet), _XMP_PREFIXES)
    latitude = properties.get("gpslatitude", "")
    longitude = properties.get("gpslongitude") or properties.get("gpslongtitude", "")  # DJI's spelling.
    return _make_geotag(
        _parse_xmp_degrees(latitude[:_MAX_XMP_VALUE_LENGTH], "NS"),
        _parse_xmp_degrees(longitude[:_MAX_XMP_VALUE_LENGTH], "EW"),
        properties.get("datetimeoriginal", ""),
        properties.get("datecreated", ""),
    )


def _from_video_tags(tags: dict[str, str]) -> Geotag:
    location = tags.get("com.apple.quicktime.location.iso6709") or tags.get("location", "")
    match = _ISO_6709_PATTERN.match(location)
    latitude, longitude = map(float, match.groups()) if match else (math.nan, math.nan)
    timestamps = [tags.get(name, "") for name in ("com.apple.quicktime.creationdate", "creation_time")]
    return _make_geotag(latitude, longitude, *timestamps)


def _make_geotag(latitude: float, longitude: float, *timestamps: str) -> Geotag:
    """Use the first valid timestamp. The position (0, 0) is invalid, because a phone without a GPS fix writes it."""
    time = next(filter(None, map(_normalise_timestamp, timestamps)), None)
    if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):
        return Geotag(round(latitude, 6), round(longitude, 6), time)
    return Geotag(time=time)


def _parse_xmp_degrees(value: str, hemispheres: str) -> float:
    """Parse the XMP form ``30,2.1S``, or the signed decimal degrees that drones write."""
    if value[-1:].isalpha():
        return _parse_degrees(tuple(value[:-1].split(",")), value[-1], hemispheres)
    return _parse_degrees(value, hemispheres[0], hemispheres)


def _parse_degrees(components: Any, hemisphere: Any, hemispheres: str) -> float:
    """Convert degrees, minutes and seconds to signed degrees, or to NaN if they are invalid.

    ``hemispheres`` is the positive letter followed by the negative one.
    """
    try:
        sign = {hemispheres[0]: 1, hemispheres[1]: -1}[hemisphere.strip("\0 ").upper()]
        degrees, *subdivisions = map(float, components if isinstance(components, tuple) else [components])
    except (AttributeError, KeyError, TypeError, ValueError, ZeroDivisionError):
        return math.nan
    # Cameras write 0/0, which is NaN, for unused minutes or seconds.
    fraction = sum(value / 60**power for power, value in enumerate(subdivisions, 1) if not math.isnan(value))
    return sign * (degrees + fraction)


def _normalise_timestamp(timestamp: str) -> str | None:
    with suppress(ValueError):  # A date without a time of day must not become midnight.
        return date.fromisoformat(timestamp).isoformat()
    with suppress(ValueError):
        return datetime.fromisoformat(timestamp).isoformat()
    return None
