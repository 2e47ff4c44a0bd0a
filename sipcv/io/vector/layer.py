"""In-memory layers of vector features, and their GeoPackage and GeoJSON writers."""

import itertools
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv.errors import import_optional
from sipcv.io.crs import LON_LAT, reproject_points
from sipcv.io.files.atomic import ReplaceError
from sipcv.io.files.outputs import open_output
from sipcv.io.files.text import escape_unprintable
from sipcv.io.provenance import Provenance
from sipcv.io.tables.columns import normalise_column_name
from sipcv.io.tables.writers import FEATURE_ID, GEOMETRY, Row, make_unique_names, write_geojson
from sipcv.io.vector.arrow import build_arrow_table

OUTPUT_MARKER_KEY = "sipcv_output"
"""The GeoPackage metadata key that records the output type."""

PROVENANCE_KEY = "sipcv_provenance"
"""The GeoPackage metadata key, and the member of a GeoJSON feature collection, that stores a `Provenance`."""

# Writing 100,000 roads takes 7% less time than with the default page size of 4096. The database needs no durability,
# since it is a temporary file that `open_output` copies and syncs.
_SQLITE_PRAGMA = "page_size=16384,synchronous=OFF,journal_mode=MEMORY"

Columns = dict[str, list[Any]]
"""Built-in Python values by column name."""


class GeometryFamily(NamedTuple):
    """Shapely's type IDs of a single-part geometry and of its multi-part counterpart."""

    single: int
    multi: int


POINTS = GeometryFamily(single=0, multi=4)
LINES = GeometryFamily(single=1, multi=5)
POLYGONS = GeometryFamily(single=3, multi=6)
GEOMETRY_TYPE_NAMES = {POINTS: "Point", LINES: "LineString", POLYGONS: "Polygon"}


@dataclass(frozen=True)
class Layer:
    """Vector features, stored by column.

    Attributes
    ----------
    geometries : ndarray of shape (n_features,), dtype object
        Shapely geometries.
    crs : str
        The coordinate reference system of ``geometries``.
    columns : dict of str to list
        The attribute values of each feature.
    ids : list or None
        The feature IDs of the source file, if it has any.
    """

    geometries: NDArray[np.object_]
    crs: str
    columns: Columns
    ids: list[Any] | None = None

    def __len__(self) -> int:
        return len(self.geometries)

    def select_features(self, mask: NDArray[np.bool_]) -> "Layer":
        if mask.all():
            return self
        selectors = mask.tolist()
        columns = {name: list(itertools.compress(values, selectors)) for name, values in self.columns.items()}
        ids = self.ids and list(itertools.compress(self.ids, selectors))
        return Layer(self.geometries[mask], self.crs, columns, ids)

    def to_crs(self, crs: str) -> "Layer":
        if crs == self.crs:
            return self
        geometries = import_shapely().transform(self.geometries, lambda points: reproject_points(points, self.crs, crs))
        return replace(self, geometries=geometries, crs=crs)


def import_shapely() -> ModuleType:
    return import_optional("shapely", "geo", "A vector file")


@contextmanager
def override_gdal_option(name: str, value: str | bool) -> Iterator[None]:
    """Set a configuration option of pyogrio's GDAL temporarily."""
    pyogrio = import_optional("pyogrio", "geo", "A vector file")
    previous_value = pyogrio.get_gdal_config_option(name)
    pyogrio.set_gdal_config_options({name: value})
    try:
        yield
    finally:
        pyogrio.set_gdal_config_options({name: previous_value})


def find_column(columns: Mapping[str, list[Any]], *names: str) -> list[Any] | None:
    """Return the values of the first of ``names`` that is a column, ignoring case, or None."""
    values_by_name = {normalise_column_name(name): values for name, values in columns.items()}
    return next((values_by_name[name] for name in names if name in values_by_name), None)


def to_columns(rows: Sequence[Mapping[str, Any]]) -> Columns:
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


def to_rows(columns: Mapping[str, list[Any]]) -> list[Row]:
    records = zip(*columns.values(), strict=True)
    row_items = map(zip, itertools.repeat(list(columns)), records)
    return list(map(dict, row_items))


def add_id_column(columns: Columns, ids: list[Any] | None) -> Columns:
    """Prepend the feature IDs as a column, for formats that cannot store them otherwise."""
    if ids is None or ids == columns.get("id"):
        return columns
    name = make_unique_names(["id"], columns, "feature_")["id"]
    return {name: ids} | columns


def get_layer_path(path: Path, layer_name: str) -> Path:
    """Return the sibling path of an additional layer, since a GeoJSON file contains only one."""
    return path.with_suffix(f".{layer_name}{path.suffix}")


def write_layers(path: Path, marker: str, layers: Mapping[str, Layer], provenance: Provenance | None = None) -> None:
    """Write one GeoJSON file per layer, or one GeoPackage with ``marker`` as its output type."""
    metadata = {PROVENANCE_KEY: provenance.to_json()} if provenance else {}
    if path.suffix.lower() == ".geojson":
        _write_geojson_layers(path, layers, metadata)
        return
    with tempfile.TemporaryDirectory() as directory, override_gdal_option("OGR_SQLITE_PRAGMA", _SQLITE_PRAGMA):
        temporary_path = Path(directory, "layers.gpkg")
        for name, layer in layers.items():
            _append_geopackage_layer(temporary_path, metadata | {OUTPUT_MARKER_KEY: marker}, name, layer)
        with temporary_path.open("rb") as source, open_output(path) as destination:
            shutil.copyfileobj(source, destination)


def _write_geojson_layers(path: Path, layers: Mapping[str, Layer], metadata: Mapping[str, str]) -> None:
    """Write every layer even if one cannot be replaced. The additional layers are siblings of the first one's file."""
    errors = []
    for index, (name, layer) in enumerate(layers.items()):
        try:
            _write_geojson(get_layer_path(path, name) if index else path, layer, {} if index else metadata)
        except ReplaceError as error:
            errors.append(error)
            if index == 0:
                path = error.fallback_path
    if errors:
        raise errors[0]


def _write_geojson(path: Path, layer: Layer, members: Mapping[str, str]) -> None:
    geometries = import_shapely().to_geojson(layer.to_crs(LON_LAT).geometries).tolist()
    ids = layer.ids or [None] * len(layer)
    rows = to_rows(layer.columns | {GEOMETRY: geometries, FEATURE_ID: ids})
    with open_output(path, text=True) as stream:
        write_geojson(stream, list(layer.columns), rows, members)


def _append_geopackage_layer(path: Path, metadata: dict[str, str], name: str, layer: Layer) -> None:
    pyogrio = import_optional("pyogrio", "geo", "A GeoPackage")
    ids = layer.ids or []
    has_primary_key = _is_valid_primary_key(ids)
    columns = _sanitise_column_names(layer.columns if has_primary_key else add_id_column(layer.columns, layer.ids))
    reserved_names = make_unique_names(["fid", "geom"], columns, "sipcv_")
    if has_primary_key:
        columns[reserved_names["fid"]] = ids
    geometry_type = _infer_geometry_type(layer)
    geometries = _promote_to_multi(layer.geometries) if geometry_type.startswith("Multi") else layer.geometries
    try:
        pyogrio.write_arrow(
            build_arrow_table(columns, reserved_names["geom"], geometries),
            str(path),
            layer=name,
            driver="GPKG",
            geometry_name=reserved_names["geom"],
            geometry_type=geometry_type,
            crs=layer.crs,
            dataset_metadata=metadata,
            dataset_options={"VERSION": "1.2"},
            layer_options={"FID": reserved_names["fid"], "GEOMETRY_NAME": reserved_names["geom"]},
        )
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise ValueError(f"the GeoPackage cannot be written ({error!s:.200})") from error


def _is_valid_primary_key(ids: list[Any]) -> bool:
    return set(map(type, ids)) == {int} and len(set(ids)) == len(ids) and min(ids) >= 0 and max(ids) < 2**63


def _sanitise_column_names(columns: Columns) -> Columns:
    """Make the names non-empty, printable and unique in SQLite, which ignores case."""
    sanitised: Columns = {}
    for name, values in columns.items():
        while not name or name.lower() in map(str.lower, sanitised):
            name += "_"
        sanitised[escape_unprintable(name)] = values
    return sanitised


def _infer_geometry_type(layer: Layer) -> str:
    type_ids = set(np.unique(import_shapely().get_type_id(layer.geometries)).tolist())
    for family in (LINES, POINTS, POLYGONS):  # An empty layer is declared as lines.
        if type_ids <= set(family):
            prefix = "Multi" if family.multi in type_ids else ""
            return prefix + GEOMETRY_TYPE_NAMES[family]
    return "Unknown"


def _promote_to_multi(geometries: NDArray[np.object_]) -> NDArray[np.object_]:
    """Wrap each single-part geometry in a multi-part one."""
    shapely = import_shapely()
    constructors = {POINTS: shapely.multipoints, LINES: shapely.multilinestrings, POLYGONS: shapely.multipolygons}
    type_ids = shapely.get_type_id(geometries)
    promoted = geometries.copy()
    for family, constructor in constructors.items():
        indices = np.flatnonzero(type_ids == family.single)
        if len(indices):
            constructor(geometries[indices], indices=indices, out=promoted)
    return promoted
