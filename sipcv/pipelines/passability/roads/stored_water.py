"""The flood maps that `predict` stores with its verdicts, so that `access` can test the ground between the roads.

The layer has the columns of `FLOOD_MAPS_SCHEMA`. Each map starts with a feature whose ``part`` is "header" and whose
``data`` is JSON. Its polygons follow, or one feature with its pixels, which are much smaller than their outlines.
"""

import base64
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.errors import import_optional
from sipcv.io.crs import LON_LAT, compute_metres_per_degree
from sipcv.io.provenance import DataSource, parse_time
from sipcv.io.raster.base import Raster
from sipcv.io.raster.flood_products import FloodMap, get_data_source
from sipcv.io.raster.water_map import MAX_WATER_MAP_PIXELS, WaterMap
from sipcv.io.vector.flood_polygons import FloodPolygons
from sipcv.io.vector.layer import POLYGONS, Layer, get_layer_path, import_shapely
from sipcv.io.vector.readers import list_layer_names, read_layer, split_layer_name
from sipcv.pipelines._shared.output_schemas import FLOOD_MAPS_SCHEMA
from sipcv.pipelines.passability.roads.linear_referencing import MAX_SNAP_DISTANCE_METRES, Roads

FLOOD_MAPS_LAYER = "flood_maps"

_POLYGON_PARTS = ("water", "not_analysed", "suspect")
_MAX_MAPPED_COUNT = 10_000  # Layers whose intersection is the mapped area. A package has two or three.
_MARGIN_FACTOR = 1.1  # Allows for the variation of the scale across a map.

_Feature = tuple[Any, str, str | None]  # The geometry, and the columns part and data.


def build_flood_map_layer(roads: Roads, flood_maps: Sequence[FloodMap]) -> Layer:
    """Return the parts of ``flood_maps`` that are within snapping distance of the roads' bounding box."""
    lower, upper = _compute_corners(roads.lon_lat)
    max_latitude = min(max(-lower[1], upper[1]), 89)
    margin = _MARGIN_FACTOR * MAX_SNAP_DISTANCE_METRES / compute_metres_per_degree(max_latitude)
    region = import_shapely().box(*(lower - margin), *(upper + margin))
    records = [
        (geometry, map_number, part, data)
        for map_number, flood_map in enumerate(flood_maps, 1)
        for geometry, part, data in _encode_map(roads, flood_map, region)
    ]
    geometries, *values = map(list, zip(*records, strict=True))
    columns = dict(zip(FLOOD_MAPS_SCHEMA.build_columns(), values, strict=True))
    return Layer(np.array(geometries, object), LON_LAT, columns)


def read_stored_flood_maps(verdicts: FilePath) -> list[FloodMap]:
    """Read the maps in a GeoPackage of verdicts, or in the sibling of a GeoJSON file. There may be none."""
    path, _ = split_layer_name(verdicts)
    source: FilePath = get_layer_path(path, FLOOD_MAPS_LAYER)
    if FLOOD_MAPS_LAYER in list_layer_names(path):
        source = f"{path}:{FLOOD_MAPS_LAYER}"
    elif path.suffix.lower() != ".geojson" or not get_layer_path(path, FLOOD_MAPS_LAYER).is_file():
        return []
    layer = read_layer(source, POLYGONS).to_crs(LON_LAT)
    try:
        map_numbers, parts, data = (layer.columns[name] for name in FLOOD_MAPS_SCHEMA.build_columns())
        rows_by_map: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (map_number, part) in enumerate(zip(map_numbers, parts, strict=True)):
            rows_by_map[map_number][part].append(row)
        return [_decode_map(layer.geometries, data, rows_by_part) for rows_by_part in rows_by_map.values()]
    except (ValueError, LookupError, TypeError, OverflowError, zlib.error) as error:
        raise ValueError(f"{source} is corrupt ({error!r:.100}); run passability predict again") from error


def _compute_corners(points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the minimum and the maximum point. Reducing each column is much faster than reducing along axis 0."""
    return np.array([(column.min(), column.max()) for column in points.T]).T


def _encode_map(roads: Roads, flood_map: FloodMap, region: Any) -> Iterator[_Feature]:
    source = get_data_source(flood_map)
    header: dict[str, Any] = {"name": source.name, "product": source.product, "time": source.time}
    header["latest_time"] = flood_map.latest_time
    features: list[_Feature] = []
    if isinstance(flood_map, WaterMap):
        codes, transform = _crop_water_map(roads, flood_map)
        header |= {"crs": flood_map.crs.to_wkt(), "transform": transform[:6], "shape": codes.shape}
        features.append((region, "pixels", base64.b64encode(zlib.compress(codes.tobytes(), 1)).decode()))
    else:
        header |= {"is_area_derived": flood_map.is_area_derived, "mapped_count": len(flood_map.mapped)}
        polygons_by_part = {part: getattr(flood_map, part) for part in _POLYGON_PARTS}
        polygons_by_part |= {f"mapped_{index}": polygons for index, polygons in enumerate(flood_map.mapped)}
        for part, polygons in polygons_by_part.items():
            features += [(polygon, part, None) for polygon in _select_overlapping(polygons, region)]
    yield region, "header", json.dumps(header, default=datetime.isoformat)
    yield from features


def _select_overlapping(polygons: NDArray[np.object_], region: Any) -> NDArray[np.object_]:
    """Select by bounding box. The longitudes of either may be offset by 360 degrees."""
    west, south, east, north = region.bounds
    bounds = import_shapely().bounds(polygons).reshape(-1, 4)
    offsets = np.array([[-360], [0], [360]])
    overlaps_longitudes = ((bounds[:, 0] + offsets <= east) & (bounds[:, 2] + offsets >= west)).any(axis=0)
    return polygons[overlaps_longitudes & (bounds[:, 1] <= north) & (bounds[:, 3] >= south)]


def _crop_water_map(roads: Roads, water_map: WaterMap) -> tuple[NDArray[np.uint8], Any]:
    """Return the codes around the roads, of at least one pixel, and their transform."""
    pixels = water_map.to_pixels(roads.lon_lat)
    if not np.isfinite(pixels).all() or not water_map.crs.is_projected:
        return water_map.codes, water_map.transform
    # In a geographic CRS the pixels are not square, and the roads may wrap around, so such a map is not cropped.
    margin = math.ceil(_MARGIN_FACTOR * MAX_SNAP_DISTANCE_METRES / (water_map.resolution or 1)) + 2
    size = np.array([water_map.width, water_map.height])
    lower, upper = _compute_corners(pixels)
    left, top = np.clip(lower - margin, 0, size - 1).astype(int).tolist()
    right, bottom = np.clip(upper + margin, 1, size).astype(int).tolist()
    return water_map.codes[top:bottom, left:right], water_map.transform * water_map.transform.translation(left, top)


def _decode_map(geometries: NDArray[np.object_], data: list[Any], rows_by_part: dict[str, list[int]]) -> FloodMap:
    header = json.loads(data[rows_by_part["header"][0]])
    source = DataSource(str(header["name"]), str(header["product"]), parse_time(header["time"]))
    if "shape" in header:
        return _decode_water_map(header, data[rows_by_part["pixels"][0]], source)
    if not 1 <= header["mapped_count"] <= _MAX_MAPPED_COUNT:
        raise ValueError(f"mapped_count must be from 1 to {_MAX_MAPPED_COUNT:,}")
    polygons_by_part = {part: geometries[rows_by_part[part]] for part in _POLYGON_PARTS}
    mapped = tuple(geometries[rows_by_part[f"mapped_{index}"]] for index in range(header["mapped_count"]))
    return FloodPolygons(
        mapped=mapped,
        source=source,
        latest_time=parse_time(header["latest_time"]),
        is_area_derived=header["is_area_derived"],
        **polygons_by_part,
    )


def _decode_water_map(header: dict[str, Any], text: str, source: DataSource) -> WaterMap:
    rasterio = import_optional("rasterio", "geo", "A water map")
    buffer = zlib.decompressobj().decompress(base64.b64decode(text), MAX_WATER_MAP_PIXELS)
    codes = np.frombuffer(bytearray(buffer), np.uint8).reshape(header["shape"])
    grid = Raster(codes, source.name, raw=True)
    grid.crs = rasterio.CRS.from_wkt(header["crs"])
    grid.transform = rasterio.Affine(*header["transform"])
    grid.source = source
    water_map = WaterMap(codes, grid)
    water_map.latest_time = parse_time(header["latest_time"])
    return water_map
