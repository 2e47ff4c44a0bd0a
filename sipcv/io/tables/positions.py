"""Positions in table cells: decimal degrees, degrees with minutes and a hemisphere, and ODK geopoints."""

import math
import re
import unicodedata
from collections.abc import Sequence

from sipcv.io.tables.table import Table, is_missing, parse_float

Coordinates = tuple[float, float]
"""Latitude and longitude, in degrees."""

INVALID_POSITION_MESSAGE = "not a latitude and longitude in degrees"
GEOPOINT_PATTERN = re.compile(r"(-?\d+\.\d+)[ ,]+(-?\d+\.\d+)(?: [-\d.]+){0,2}")  # ODK's format: latitude first.

_MAX_CELL_LENGTH = 60
_NUMBER = r"\d+(?:[.,]\d+)?"
# As in 39.42N, 39°25'12"N, or ExifTool's 39 deg 25' 12.00" N.
_SEXAGESIMAL_PATTERN = re.compile(
    rf"""(?P<prefix>[NSEW+-])?\ ?(?P<degrees>{_NUMBER})
    (?:\ ?(?:°|º|DEG)(?:\ ?(?P<minutes>{_NUMBER})\ ?['\u2019\u2032]
    (?:\ ?(?P<seconds>{_NUMBER})\ ?(?:["\u201d\u2033]|''))?)?)?
    \ ?(?P<suffix>[NSEW])?""",
    re.VERBOSE,
)


def read_positions(table: Table, columns: Sequence[str]) -> list[Coordinates | None]:
    """Read a latitude and a longitude column of decimal degrees, or one geopoint column.

    Raises ValueError if a value is not a number or is out of range.
    """
    if len(columns) == 2:
        latitudes, longitudes = (table.parse_floats(column, allow_ambiguous_comma=True) for column in columns)
        positions = list(map(_make_position, latitudes, longitudes))
    else:
        positions = list(map(parse_geopoint, table.get_strings(columns[0])))
    is_invalid = [position and not is_valid_position(position) for position in positions]
    table.reject_rows(is_invalid, list(map(str, positions)), INVALID_POSITION_MESSAGE)
    return positions


def parse_position(cells: Sequence[str]) -> Coordinates | None:
    """Parse a geopoint, or a latitude and a longitude followed by any hemisphere cells, such as EXIF's GPSLatitudeRef.

    Missing cells and (0, 0) give None. Invalid cells give a result that fails `is_valid_position`.
    """
    if all(map(is_missing, cells[:2])):
        return None
    if len(cells) == 1:
        return parse_geopoint(cells[0]) if GEOPOINT_PATTERN.fullmatch(cells[0]) else (math.nan, math.nan)
    hemispheres = {cell[:1].upper() for cell in cells[2:]}
    latitude = _parse_degrees(cells[0], "NS")
    longitude = _parse_degrees(cells[1], "EW")
    return _make_position(
        -abs(latitude) if "S" in hemispheres else latitude, -abs(longitude) if "W" in hemispheres else longitude
    )


def parse_geopoint(cell: str) -> Coordinates | None:
    match = GEOPOINT_PATTERN.fullmatch(cell)
    return _make_position(float(match[1]), float(match[2])) if match else None


def is_valid_position(position: Coordinates) -> bool:
    return abs(position[0]) <= 90 and abs(position[1]) <= 180


def _make_position(latitude: float | None, longitude: float | None) -> Coordinates | None:
    """(0, 0) is no position, because a device without a GPS fix writes it."""
    if latitude is None or longitude is None or not (latitude or longitude):
        return None
    return latitude, longitude


def _parse_degrees(cell: str, hemispheres: str) -> float:
    """Return NaN if ``cell`` is invalid. ``hemispheres`` is the positive letter followed by the negative one."""
    value = parse_float(unicodedata.normalize("NFKC", cell))
    if not math.isnan(value) or len(cell) > _MAX_CELL_LENGTH:
        return value
    match = _SEXAGESIMAL_PATTERN.fullmatch(" ".join(cell.upper().split()))
    if not match:
        return math.nan
    signs = {"": 1, "+": 1, "-": -1, hemispheres[0]: 1, hemispheres[1]: -1}
    sign = signs.get((match["prefix"] or "") + (match["suffix"] or ""), math.nan)
    degrees, minutes, seconds = (parse_float(match[name] or "0") for name in ("degrees", "minutes", "seconds"))
    return sign * round(degrees + minutes / 60 + seconds / 3600, 7) if max(minutes, seconds) <= 60 else math.nan
