"""Readers of vector features from GeoJSON, GeoPackage, Shapefile, FlatGeobuf and OpenStreetMap extracts.

GDAL follows references to URLs in some formats, so it receives only files whose signature is of a format without them.
"""

import logging
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.gc_control import suspend_gc
from sipcv._types import FilePath
from sipcv.errors import import_optional
from sipcv.io.files.file_types import read_header
from sipcv.io.files.text import parse_json_values, read_text
from sipcv.io.provenance import Provenance
from sipcv.io.vector.layer import (
    GEOMETRY_TYPE_NAMES,
    LINES,
    OUTPUT_MARKER_KEY,
    POINTS,
    POLYGONS,
    PROVENANCE_KEY,
    Columns,
    GeometryFamily,
    Layer,
    import_shapely,
    override_gdal_option,
    to_columns,
)
from sipcv.io.vector.shapefile import check_shapefile

MAX_FEATURES = 1_000_000
_JSON_SUFFIXES = (".geojson", ".json", ".geojsonl", ".geojsons", ".geojsonseq")
_BINARY_SIGNATURES = re.compile(rb"SQLite format 3\x00.{52}GP|\x00\x00\x27\x0a|fgb\x03|.{6}OSMHeader", re.DOTALL)
_DBASE_SIGNATURE = re.compile(rb"\x03.{6}\x00", re.DOTALL)
_MAX_FOOTER_BYTES = 1 << 22
_FAMILY_NAMES = {POINTS: "points", LINES: "lines", POLYGONS: "polygons"}
_DEFAULT_LAYER_NAMES = {POINTS: "places", LINES: "roads", POLYGONS: "water"}
# The layer and the SQL filter for each family.
_OSM_QUERIES = {
    POINTS: (
        "points",
        "place IN ('city', 'town', 'village', 'hamlet', 'suburb', 'quarter', 'neighbourhood', "
        "'isolated_dwelling', 'farm')",
    ),
    LINES: ("lines", "highway IS NOT NULL"),
    POLYGONS: ("multipolygons", "\"natural\" = 'water'"),
}
_GEOMETRY_COLLECTION_TYPE_ID = 7
# If enabled, GDAL copies the output marker to an .aux.xml sidecar and applies it to any later file of the same name.
_SIDECAR_OPTION = "GDAL_PAM_ENABLED"


def split_layer_name(source: FilePath) -> tuple[Path, str | None]:
    """Split a source such as ``roads.gpkg:main`` into its path and its optional layer name."""
    match = re.fullmatch(r"(.+\.gpkg):(.+)", os.fspath(source), re.IGNORECASE)
    if match and not os.path.exists(source):
        return Path(match[1]), match[2]
    return Path(source), None


def is_vector_file(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    path, _ = split_layer_name(source)
    return path.suffix.lower() in (*_JSON_SUFFIXES, ".gpkg") or _has_binary_signature(path)


def is_osm_extract(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isfile(source) and b"OSMHeader" in read_header(source)[:20]


def _has_binary_signature(path: Path) -> bool:
    return path.is_file() and bool(_BINARY_SIGNATURES.match(read_header(path)))


@suspend_gc()
def read_layer(source: FilePath, family: GeometryFamily, validate: Callable[[Layer], None] | None = None) -> Layer:
    """Read the features of ``family``, and log the number of others that are skipped.

    If ``family`` is `POINTS`, every geometry is replaced by a point on its surface. ``validate`` is called with all
    features, before any is skipped.
    """
    path, layer_name = split_layer_name(source)
    layer = _read_geojson(path) if path.suffix.lower() in _JSON_SUFFIXES else _read_with_gdal(path, layer_name, family)
    shapely = import_shapely()
    if not np.isfinite(shapely.get_coordinates(layer.geometries)).all():
        raise ValueError(f"{path} has NaN or infinite coordinates")
    if validate:
        validate(layer)
    if family == POINTS:
        geometries = shapely.point_on_surface(layer.geometries)
    else:
        geometries = _flatten_collections(layer.geometries, family)
    is_selected = np.isin(shapely.get_type_id(geometries), family) & ~shapely.is_empty(geometries)
    if len(is_selected) and not is_selected.any():
        raise ValueError(f"{path} has no {_FAMILY_NAMES[family]}")
    if not is_selected.all():
        skipped = layer.geometries[~is_selected]
        counts = Counter(geometry.geom_type if geometry else "without geometry" for geometry in skipped)
        summary = ", ".join(f"{count:,} {geometry_type}" for geometry_type, count in counts.items())
        logging.getLogger("sipcv").warning(
            f"Skipped the features of {path} that are not {_FAMILY_NAMES[family]}: {summary}."
        )
    return replace(layer, geometries=geometries).select_features(is_selected)


def _flatten_collections(geometries: NDArray[np.object_], family: GeometryFamily) -> NDArray[np.object_]:
    """Replace each geometry collection by a multi-part geometry of its lines or polygons."""
    shapely = import_shapely()
    multi_class = shapely.MultiLineString if family == LINES else shapely.MultiPolygon
    flattened = geometries.copy()
    for index in np.flatnonzero(shapely.get_type_id(geometries) == _GEOMETRY_COLLECTION_TYPE_ID):
        parts = shapely.get_parts(shapely.get_parts(geometries[index]))
        selected = [part for part in parts if shapely.get_type_id(part) == family.single and not part.is_empty]
        flattened[index] = multi_class(selected)
    return flattened


def list_layer_names(path: Path) -> list[str]:
    if not _has_binary_signature(path):
        return []
    with _configure_gdal(path) as pyogrio:
        return pyogrio.list_layers(path.absolute())[:, 0].tolist()


def read_output_marker(path: Path) -> tuple[str | None, list[str]]:
    """Return the output type that sipcv recorded in a GeoPackage, if any, and the current layer names."""
    layer_names = list_layer_names(path)
    if not layer_names:
        return None, []
    return _read_dataset_metadata(path, layer_names[0]).get(OUTPUT_MARKER_KEY), layer_names


def read_stored_provenance(source: FilePath) -> Provenance:
    """Return the provenance that `write_layers` stored. It is empty for any other file."""
    path, _ = split_layer_name(source)
    layer_names = list_layer_names(path)
    if layer_names:
        return Provenance.from_json(_read_dataset_metadata(path, layer_names[0]).get(PROVENANCE_KEY, ""))
    with path.open("rb") as stream:
        stream.seek(max(path.stat().st_size - _MAX_FOOTER_BYTES, 0))
        _, _, member = stream.read().rpartition(f'\n], "{PROVENANCE_KEY}": '.encode())
    return Provenance.from_json(member.decode(errors="replace").strip().removesuffix("}"))


def _read_dataset_metadata(path: Path, layer_name: str) -> dict[str, str]:
    with _configure_gdal(path) as pyogrio:
        return pyogrio.read_info(path.absolute(), layer_name)["dataset_metadata"] or {}


def read_attributes(source: FilePath) -> Columns:
    """Read the columns of a dBASE file, a GeoJSON file or a GeoPackage layer, which need not have geometry."""
    path, layer_name = split_layer_name(source)
    if path.suffix.lower() in _JSON_SUFFIXES:
        return _read_geojson(path).columns
    if not (_has_binary_signature(path) or _DBASE_SIGNATURE.match(read_header(path))):
        raise ValueError(f"{path} is not a dBASE or GeoPackage file")
    with _configure_gdal(path) as pyogrio:
        metadata, _, _, fields = pyogrio.raw.read(
            path.absolute(), layer=layer_name, read_geometry=False, datetime_as_string=True, max_features=MAX_FEATURES
        )
    return _to_builtin_columns(metadata, fields)


@contextmanager
def _configure_gdal(path: Path) -> Iterator[ModuleType]:
    """Yield pyogrio with sidecar files disabled, and convert its errors to a ValueError that names ``path``."""
    pyogrio = import_optional("pyogrio", "geo", "A vector file")
    try:
        with override_gdal_option(_SIDECAR_OPTION, False):
            yield pyogrio
    except UnicodeError as error:
        raise ValueError(f"{path} has text that is corrupt, or not in the declared encoding") from error
    except (
        pyogrio.errors.DataSourceError,
        pyogrio.errors.DataLayerError,
        import_shapely().errors.ShapelyError,
    ) as error:
        raise ValueError(f"{path} is corrupt, or one of its sidecar files is missing ({error!s:.200})") from error


def _read_with_gdal(path: Path, layer_name: str | None, family: GeometryFamily) -> Layer:
    if not path.exists():
        raise ValueError(f"{path}: no such file")
    if not _has_binary_signature(path):
        raise ValueError(f"{path} is not a GeoJSON, GeoPackage, Shapefile or .osm.pbf file")
    with _configure_gdal(path) as pyogrio:
        if is_osm_extract(path):
            layer_name, sql_filter = _OSM_QUERIES[family]
        else:
            layer_name = _select_layer(path, pyogrio.list_layers(path.absolute()), layer_name, family)
            sql_filter = None
        metadata, ids, wkb, fields = pyogrio.raw.read(
            path.absolute(),
            layer=layer_name,
            where=sql_filter,
            force_2d=True,
            return_fids=True,
            datetime_as_string=True,
        )
        _check_feature_count(path, len(ids))
        if wkb is None:
            raise ValueError(f"{path}: the layer {layer_name!r} has no geometry")
        geometries = import_shapely().from_wkb(wkb, on_invalid="fix")
    check_shapefile(path, ids[import_shapely().is_missing(geometries)].tolist())
    if not metadata["crs"]:
        raise ValueError(f"{path} has no CRS; a Shapefile requires its .prj file in the same directory")
    columns = _to_builtin_columns(metadata, fields)
    is_geopackage = read_header(path).startswith(b"SQLite")
    return Layer(geometries, metadata["crs"], columns, ids.tolist() if is_geopackage else None)


def _select_layer(path: Path, layers: NDArray[Any], requested_name: str | None, family: GeometryFamily) -> str:
    """Select a layer from ``layers``, whose rows are (name, geometry type)."""
    type_by_name = {str(name): geometry_type for name, geometry_type in layers if geometry_type}
    if requested_name is None:
        compatible_names = [
            name
            for name, geometry_type in type_by_name.items()
            if GEOMETRY_TYPE_NAMES[family] in geometry_type or "Unknown" in geometry_type
        ]
        candidates = compatible_names or list(type_by_name)
        if len(candidates) == 1:
            return candidates[0]
        if _DEFAULT_LAYER_NAMES[family] in candidates:
            return _DEFAULT_LAYER_NAMES[family]
    elif requested_name in type_by_name:
        return requested_name
    raise ValueError(f"{path} has the layers {', '.join(type_by_name):.300}; specify one, as in {path.name}:LAYER")


def _to_builtin_columns(metadata: dict[str, Any], fields: list[NDArray[Any]]) -> Columns:
    values = map(_to_builtin_values, fields, metadata["dtypes"])
    return dict(zip(metadata["fields"].tolist(), values, strict=True))


def _to_builtin_values(values: NDArray[Any], declared_dtype: str) -> list[Any]:
    """Convert a field to a list. pyogrio returns an integer or Boolean field as floats if it contains a null."""
    if values.dtype.kind != "f":
        items = values.tolist()
        if set(map(type, items)) <= {str, int, bool, type(None)}:
            return items
        return list(map(_to_json_value, items))
    value_type: type = float
    if declared_dtype == "bool":
        value_type = bool
    elif "int" in declared_dtype:
        value_type = int
    if values.dtype == float32:
        values = values.astype(str).astype(float)  # Preserves the shortest decimal representation.
    return [value_type(value) if math.isfinite(value) else None for value in values.tolist()]


def _to_json_value(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if value else value


def _read_geojson(path: Path) -> Layer:
    text = read_text(path)
    try:
        documents = parse_json_values(text)
        items: list[Any] = []
        for document in documents:
            items += document["features"] if document["type"] == "FeatureCollection" else [document]
        features = [item if item["type"] == "Feature" else {"geometry": item} for item in items]
        columns = to_columns([{**(feature.get("properties") or {})} for feature in features])
        crs_member = documents[0].get("crs")
        crs_name = str(crs_member["properties"]["name"]) if crs_member else "CRS84"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is not GeoJSON ({error!s:.100})") from error
    _check_feature_count(path, len(features))
    # Only an EPSG code is passed to PROJ, since `crs_name` could be a URL or a path.
    crs_match = re.fullmatch(r".*CRS84|.*EPSG\W*(?:[\d.]*[:/])?(\d{4,6})", crs_name[:200], re.IGNORECASE)
    if not crs_match:
        raise ValueError(f"{path} has an unknown CRS, {crs_name!r:.80}; save it in longitude and latitude")
    ids = [feature.get("id") for feature in features]
    has_ids = ids.count(None) < len(ids)
    geometries = _parse_geometries([feature.get("geometry") for feature in features], path)
    return Layer(geometries, f"EPSG:{crs_match[1] or 4326}", columns, ids if has_ids else None)


def _parse_geometries(mappings: list[Any], path: Path) -> NDArray[np.object_]:
    """Convert GeoJSON geometry objects to Shapely geometries."""
    shapely = import_shapely()
    geometries = np.full(len(mappings), None, object)
    # Fast path: all valid line strings in one vectorised call.
    with suppress(ValueError, LookupError, TypeError, OverflowError):
        line_indices = [
            index
            for index, mapping in enumerate(mappings)
            if mapping and mapping["type"] == "LineString" and len(mapping["coordinates"]) > 1
        ]
        lines = [mappings[index]["coordinates"] for index in line_indices]
        points = np.array([point for line in lines for point in line], float)[:, :2]
        shapely.linestrings(points, indices=np.repeat(line_indices, list(map(len, lines))), out=geometries)
    for index in np.flatnonzero(shapely.is_missing(geometries)):
        mapping = mappings[index]
        if not mapping:
            continue
        try:
            if mapping["type"] == "LineString" and len(mapping["coordinates"]) == 1:
                mapping = mapping | {"coordinates": mapping["coordinates"] * 2}
            geometries[index] = shapely.force_2d(shapely.geometry.shape(mapping))
        except Exception as error:  # Shapely raises arbitrary exception types for malformed coordinates.
            raise ValueError(f"{path}: feature {index + 1} has no valid geometry") from error
    return geometries


def _check_feature_count(path: Path, feature_count: int) -> None:
    if feature_count > MAX_FEATURES:
        raise ValueError(
            f"{path} has more than {MAX_FEATURES:,} features ({feature_count:,}); clip it to the area of interest"
        )
