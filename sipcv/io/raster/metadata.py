"""Parsers of the metadata files that state a scene's units and time: Sentinel-2's, Landsat's and PlanetScope's."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from sipcv._types import FilePath
from sipcv.io.raster.containers import Container
from sipcv.io.raster.registry import SENTINEL_2_L1C, SENTINEL_2_L2A, Product, SceneIdentity, Units

_MAX_METADATA_DEPTH = 5  # Ancestor directories of a band file that are searched for Sentinel-2's metadata.
_PRODUCT_BY_FILE_NAME = {"MTD_MSIL2A.xml": SENTINEL_2_L2A, "MTD_MSIL1C.xml": SENTINEL_2_L1C}
# In the order of the metadata's band_id.
_SENTINEL_2_LABELS = ("b1", "b2", "b3", "b4", "b5", "b6", "b7", "b8", "b8a", "b9", "b10", "b11", "b12")
_MIN_SUN_ELEVATION_DEGREES = 5


@dataclass(frozen=True)
class SceneMetadata:
    """The content of a metadata file. Units are keyed by band label, such as "b3".

    ``units`` decode stored reflectance. ``illumination_units`` convert a Level-1 product to top-of-atmosphere
    reflectance, and include the scene's solar geometry.
    """

    file_name: str = ""
    product: Product | None = None
    time: datetime | None = None
    units: Mapping[str, Units] = field(default_factory=dict)
    illumination_units: Mapping[str, Units] = field(default_factory=dict)


def read_scene_metadata(container: Container, path: Path, identity: SceneIdentity | None) -> SceneMetadata:
    """Find and parse the metadata of the scene that has the raster file ``path``. It is empty if there is none."""
    if identity is None or identity.product.metadata_format == "SAFE":
        for directory in path.parents[:_MAX_METADATA_DEPTH]:
            for name in _PRODUCT_BY_FILE_NAME:
                if container.has_file(directory / name):
                    return _parse_sentinel_2(directory / name, container.read_metadata(directory / name))
    elif identity.product.metadata_format == "MTL":
        for suffix in ("txt", "xml", "json"):
            metadata_path = path.with_name(f"{identity.scene_id}_MTL.{suffix}")
            if container.has_file(metadata_path):
                return _parse_landsat(metadata_path, container.read_metadata(metadata_path), identity.product)
    elif identity.product.metadata_format == "Planet":
        prefix = f"{identity.scene_id}_AnalyticMS{'_8b' if '_8b' in identity.suffix else ''}_metadata"
        for sibling in container.list_siblings(path):
            if sibling.name.startswith(prefix) and sibling.suffix == ".xml":
                return _parse_planetscope(sibling, container.read_metadata(sibling))
    return SceneMetadata()


def _parse_sentinel_2(path: Path, data: bytes) -> SceneMetadata:
    scale = 1e-4
    offset_by_band_id = {}
    has_offset_list = False
    time = None
    for element in parse_xml(path, data).iter():
        if element.tag in ("QUANTIFICATION_VALUE", "BOA_QUANTIFICATION_VALUE"):
            scale = 1 / max(_parse_number(path, element.tag, element.text), 1)
        elif element.tag in ("RADIO_ADD_OFFSET", "BOA_ADD_OFFSET"):
            offset_by_band_id[element.get("band_id")] = _parse_number(path, element.tag, element.text)
        elif element.tag in ("Radiometric_Offset_List", "BOA_ADD_OFFSET_VALUES_LIST"):
            has_offset_list = True
        elif element.tag == "PRODUCT_START_TIME":
            time = _parse_time(element.text or "")
    # A product from before processing baseline 04.00 has no offsets. A later one has an offset for every band.
    missing_bands = [
        f"{label.upper()} (band_id {band_id})"
        for band_id, label in enumerate(_SENTINEL_2_LABELS)
        if str(band_id) not in offset_by_band_id
    ]
    if missing_bands and (has_offset_list or offset_by_band_id):
        raise ValueError(
            f"{path} is corrupt: its list of offsets has no value for {', '.join(missing_bands)}; "
            "copy or download the file again"
        )
    units = {
        label: (scale, offset_by_band_id.get(str(band_id), 0) * scale)
        for band_id, label in enumerate(_SENTINEL_2_LABELS)
    }
    return SceneMetadata(path.name, _PRODUCT_BY_FILE_NAME[path.name], time, units)


def _parse_landsat(path: Path, data: bytes, product: Product) -> SceneMetadata:
    fields = _parse_landsat_fields(path, data)
    time = _parse_time(f"{fields.get('DATE_ACQUIRED')}T{fields.get('SCENE_CENTER_TIME')}")
    if not product.needs_sun_elevation:  # Level 2 has constant units, and its MTL repeats the keys for Level 1.
        return SceneMetadata(path.name, time=time)

    sun_elevation = _parse_number(path, "SUN_ELEVATION", fields.get("SUN_ELEVATION"))
    if not _MIN_SUN_ELEVATION_DEGREES <= sun_elevation <= 90:
        raise ValueError(
            f"{path}: SUN_ELEVATION must be from {_MIN_SUN_ELEVATION_DEGREES} to 90 degrees, got {sun_elevation:g}; "
            "use a daytime scene, or radar"
        )
    gain = 1 / math.sin(math.radians(sun_elevation))
    units = {}
    for number in range(1, len(product.band_names) + 1):
        keys = (f"REFLECTANCE_MULT_BAND_{number}", f"REFLECTANCE_ADD_BAND_{number}")
        if keys[0] in fields:
            scale, offset = (_parse_number(path, key, fields.get(key)) for key in keys)
            units[f"b{number}"] = (scale * gain, offset * gain)
    return SceneMetadata(path.name, time=time, illumination_units=units)


def _parse_landsat_fields(path: Path, data: bytes) -> dict[str, Any]:
    """Return the keys and values of an MTL file in any of its three formats, without their groups."""
    if path.suffix == ".xml":
        return {element.tag: element.text for element in parse_xml(path, data).iter()}
    if path.suffix == ".json":
        fields: dict[str, Any] = {}
        try:
            json.loads(data, object_hook=fields.update)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path}: invalid JSON ({error})") from error
        return fields
    *lines, _ = re.split(r"[\r\n]", data.decode(errors="replace"))  # An unterminated line may have a truncated value.
    assignments = (line.partition("=") for line in lines)
    return {key.strip(): value.strip().strip('"') for key, _, value in assignments}


def _parse_planetscope(path: Path, data: bytes) -> SceneMetadata:
    units = {}
    for element in parse_xml(path, data).iterfind(".//{*}bandSpecificMetadata"):
        number = _parse_number(path, "bandNumber", element.findtext("{*}bandNumber"))
        scale = _parse_number(path, "reflectanceCoefficient", element.findtext("{*}reflectanceCoefficient"))
        units[f"b{number:g}"] = (scale, 0.0)
    return SceneMetadata(path.name, illumination_units=units)


def _parse_number(path: Path, key: str, value: object) -> float:
    if not re.fullmatch(r"[-+]?[0-9]{1,9}(\.[0-9]*)?([eE](-[0-9]{1,2}|\+?0?[0-9]))?", str(value).strip()):
        raise ValueError(f"{path} is corrupt: {key} must be a number, got {value!r:.40}")
    return float(str(value))


def _parse_time(text: str) -> datetime | None:
    """Return None for an invalid time, since the file name also has one."""
    with suppress(ValueError):
        return datetime.fromisoformat(text.strip().removesuffix("Z")).replace(tzinfo=UTC)
    return None


def parse_xml(source: FilePath, data: bytes) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError, ValueError) as error:  # The last two are for the declared encoding.
        raise ValueError(f"{source}: invalid XML ({error})") from error
