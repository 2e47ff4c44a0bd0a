"""Road verdicts: their result rows, their output files, and their conversion back to intervals."""

import hashlib
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.io.files.outputs import remove_output
from sipcv.io.provenance import DataSource, Provenance
from sipcv.io.raster.flood_products import FloodMap
from sipcv.io.tables.columns import normalise_column_name
from sipcv.io.tables.table import TableSource
from sipcv.io.tables.writers import Row, Rows, make_unique_names
from sipcv.io.vector.intervals import RouteIntervals, format_intervals, parse_intervals
from sipcv.io.vector.layer import POINTS, Columns, Layer, add_id_column, get_layer_path, to_rows, write_layers
from sipcv.io.vector.readers import (
    is_osm_extract,
    is_vector_file,
    list_layer_names,
    read_layer,
    read_stored_provenance,
    split_layer_name,
)
from sipcv.io.vector.routes import Routes, read_routes
from sipcv.pipelines._shared.output_checks import (
    EXTRA_LAYER_OUTPUT,
    REPORTS_OUTPUT,
    VERDICTS_OUTPUT,
    OutputType,
    is_output_of_type,
)
from sipcv.pipelines._shared.output_schemas import REPORTS_SCHEMA
from sipcv.pipelines.passability.roads.evidence import BLOCKED as BLOCKED
from sipcv.pipelines.passability.roads.evidence import PASSABLE as PASSABLE
from sipcv.pipelines.passability.roads.evidence import UNKNOWN as UNKNOWN
from sipcv.pipelines.passability.roads.ground_evidence import REPORT_LAYER_NAMES
from sipcv.pipelines.passability.roads.linear_referencing import Intervals, Roads
from sipcv.pipelines.passability.roads.stored_water import FLOOD_MAPS_LAYER

_COLUMN_PREFIX = "sipcv_"  # Prepended to an output column until its name differs from every input column.
_OSM_COLUMNS = frozenset({"osm_id", "osmid", "@id", "other_tags", "highway", "fclass"})


class IntervalColumn(NamedTuple):
    """The intervals of a result column, and the cells that represent them."""

    intervals: RouteIntervals
    cells: list[str | None]

    @classmethod
    def from_intervals(cls, roads: Roads, intervals: Intervals) -> "IntervalColumn":
        route_intervals = roads.to_route_intervals(intervals)
        return cls(route_intervals, format_intervals(route_intervals, len(roads.routes)))


class Predictions(Rows):
    """The result of `predict`: a list with one dict per road.

    Attributes
    ----------
    verdicts : list of str
        The ``verdict`` column, even if it was renamed to avoid an input column.
    reasons : list of str or None
        The ``reason`` column, likewise.
    layers : dict of str to Layer
        The roads, the cuts and any field reports, with their geometry.
    conflicts : list of dict
        The field reports that other evidence contradicts, or that could not be applied.
    provenance : Provenance
        The name, product and time of each image or flood map, and whether the roads are from OpenStreetMap.
    threshold : float or None
        With a model, the probability at or above which a route is blocked.
    """

    verdicts: list[str]
    reasons: list[str | None]
    layers: dict[str, Layer]
    provenance: Provenance = Provenance()
    threshold: float | None = None

    def __init__(self, rows: Iterable[Row], columns: Iterable[str], resumed: int = 0) -> None:
        super().__init__(rows, columns, resumed)
        self.conflicts: list[Row] = []
        self._flood_maps: list[FloodMap] = []
        self._interval_columns: dict[str, IntervalColumn] = {}


class RoadConditions(NamedTuple):
    roads: Roads
    flooded: Intervals
    unobserved: Intervals

    def compute_digest(self) -> str:
        """Return a digest of the routes with flooded or unobserved intervals, which is independent of the format."""
        routes = [self.roads.route_indices[intervals.line].tolist() for intervals in (self.flooded, self.unobserved)]
        return hashlib.sha256(repr((len(self.roads.routes), routes)).encode()).hexdigest()


def build_predictions(
    routes: Routes,
    output_columns: Columns,
    include_geometry: bool,
    sources: Iterable[DataSource],
    report_layers: dict[str, Layer],
    interval_columns: dict[str, IntervalColumn] | None = None,
) -> Predictions:
    """Combine the input columns with ``output_columns``. ``interval_columns`` are the typed form of some of those."""
    columns = merge_columns(routes.columns, output_columns)
    row_columns = add_id_column(columns, routes.ids)
    predictions = Predictions([], row_columns)
    predictions.extend(to_rows(row_columns))  # Bypasses the constructor's search for missing cells, which is slow.
    predictions.verdicts = output_columns["verdict"]
    predictions.reasons = output_columns["reason"]
    predictions.layers = {"roads": routes.to_layer(columns)} if include_geometry else {}
    predictions.layers |= report_layers
    predictions.conflicts = to_rows(report_layers["conflicts"].columns) if report_layers else []
    predictions.provenance = Provenance(
        tuple(dict.fromkeys(sources)),
        _has_osm_columns(routes.columns),
        unlocated_reports=_list_unlocated_reports(report_layers["conflicts"]) if report_layers else (),
    )
    predictions._interval_columns = interval_columns or {}
    return predictions


def _list_unlocated_reports(conflicts: Layer) -> tuple[str, ...]:
    rows = zip(conflicts.columns["source"], conflicts.geometries, strict=True)
    return tuple(source for source, geometry in rows if geometry is None)


def _has_osm_columns(columns: Columns) -> bool:
    return not _OSM_COLUMNS.isdisjoint(map(normalise_column_name, columns))


def merge_columns(input_columns: Columns, output_columns: Columns) -> Columns:
    """Append ``output_columns``, with a prefix on each name that collides with an input column."""
    names = make_unique_names(output_columns, input_columns, _COLUMN_PREFIX)
    prefixed_names = [unique_name for name, unique_name in names.items() if unique_name != name]
    if prefixed_names:
        logging.getLogger("sipcv").warning(
            "Output columns that collide with input columns are renamed to: %s.", ", ".join(prefixed_names)
        )
    return input_columns | {names[name]: values for name, values in output_columns.items()}


def is_vector_output(output: Path | None) -> bool:
    return output is not None and output.suffix.lower() in (".gpkg", ".geojson")


def write_result(
    output: Path | None, output_type: OutputType, rows: Rows, layers: dict[str, Layer], provenance: Provenance
) -> None:
    """Write ``layers`` to a vector file or ``rows`` to a table, depending on the suffix of ``output``."""
    if output is None:
        return
    if is_vector_output(output):
        write_layers(output, output_type.geopackage_key, layers, provenance)
    else:
        rows.write(output)


def write_predictions(output: Path | None, predictions: Predictions, cases: TableSource) -> None:
    """Write the layers. The places of an OpenStreetMap extract are added for `access`, except in GeoJSON output."""
    layers = dict(predictions.layers)
    if is_osm_extract(cases):
        predictions.layers["places"] = read_layer(cast(FilePath, cases), POINTS)
    is_geopackage = output is not None and output.suffix.lower() == ".gpkg"
    write_result(
        output, VERDICTS_OUTPUT, predictions, predictions.layers if is_geopackage else layers, predictions.provenance
    )
    if output is not None and not is_geopackage:
        _update_sibling_files(output, predictions)


def _update_sibling_files(output: Path, predictions: Predictions) -> None:
    """Write the conflicts as a sibling of a table. Delete the layers of an earlier run that this one lacks."""
    if "conflicts" in predictions.layers and not is_vector_output(output):
        Rows(predictions.conflicts, REPORTS_SCHEMA.build_columns()).write(get_layer_path(output, "conflicts"))
    for name in ("cuts", FLOOD_MAPS_LAYER, *REPORT_LAYER_NAMES):
        path = get_layer_path(output, name)
        output_type = REPORTS_OUTPUT if name in REPORT_LAYER_NAMES else EXTRA_LAYER_OUTPUT
        if name not in predictions.layers and path.is_file() and is_output_of_type(path, output_type):
            remove_output(path)


def read_provenance(source: FilePath | Predictions, routes: Routes | None = None) -> Provenance:
    """Return the sources of the verdicts. A file that a GIS has saved has none, but ``routes`` still show OSM tags."""
    if isinstance(source, Predictions):
        return source.provenance
    provenance = read_stored_provenance(source)
    return replace(provenance, uses_osm=True) if routes and _has_osm_columns(routes.columns) else provenance


def read_report_layer(source: FilePath | Predictions) -> Layer | None:
    """Return the field reports that `predict` stored with the verdicts, or None."""
    if isinstance(source, Predictions):
        return source.layers.get("reports")
    path, _ = split_layer_name(source)
    if "reports" in list_layer_names(path):
        return read_layer(f"{path}:reports", POINTS)
    sibling_path = get_layer_path(path, "reports")
    is_stored = is_vector_output(path) and sibling_path.is_file() and is_output_of_type(sibling_path, REPORTS_OUTPUT)
    return read_layer(sibling_path, POINTS) if is_stored else None


def warn_of_omitted_reports(output: Path | None) -> None:
    """Warn if ``output``, which a run without field reports is about to replace, was made with some."""
    if output is None or not output.is_file():
        return
    with suppress(ValueError):  # With `overwrite`, the file may be anything.
        if get_layer_path(output, "conflicts").is_file() or (is_vector_output(output) and read_report_layer(output)):
            logging.getLogger("sipcv").warning(
                f"{output} was made with field reports. Their closures are dropped unless `reports` is given again."
            )


def read_verdicts(source: FilePath | Predictions) -> RoadConditions:
    """Return the roads with their flooded and unobserved intervals. An edited verdict overrides the intervals."""
    if isinstance(source, Predictions) and "roads" in source.layers:
        routes = Routes.from_layer(source.layers["roads"], Path("the verdicts"))
    elif is_vector_file(source):
        routes = read_routes(source)
    else:
        raise ValueError("the verdicts must include geometry; write the output of predict to a .gpkg or .geojson")
    verdicts = _parse_verdicts(routes)
    is_blocked = verdicts == BLOCKED
    is_unknown = verdicts == UNKNOWN
    is_valid = is_blocked | is_unknown | (verdicts == PASSABLE)
    routes.table.reject_rows(~is_valid, verdicts.tolist(), "unknown verdict")

    roads = Roads(routes)
    flooded = _get_intervals(source, routes, "flooded_at", is_blocked)
    unobserved = _get_intervals(source, routes, "unseen_at", is_blocked | is_unknown)
    return RoadConditions(
        roads,
        flooded=roads.locate_intervals(flooded, fallback_mask=is_blocked),
        unobserved=roads.locate_intervals(unobserved, fallback_mask=is_unknown),
    )


def _parse_verdicts(routes: Routes) -> NDArray[np.object_]:
    """Normalise the case and whitespace of the verdicts. An empty cell is unknown."""
    cells = get_output_column(routes, "verdict")
    if not any(cells):
        raise ValueError(f"{routes.table.path} has no verdicts; run passability predict on it first")
    normalised = {text: text.strip().lower() for text in set(map(str, cells))}
    return np.array([normalised[str(cell)] if cell else UNKNOWN for cell in cells], object)


def _get_intervals(
    source: FilePath | Predictions, routes: Routes, name: str, route_mask: NDArray[np.bool_]
) -> RouteIntervals:
    """Return the intervals that `predict` computed. Only cells that come from a file or were edited are parsed."""
    cells = get_output_column(routes, name)
    computed = source._interval_columns.get(name) if isinstance(source, Predictions) else None
    if computed is not None and computed.cells == cells:
        return computed.intervals.select_routes(route_mask).round_endpoints()
    return parse_intervals(cells, route_mask)


def get_output_column(routes: Routes, name: str) -> list[Any]:
    """Return the column of the latest run, or a column of None.

    Each run appends its columns, starting with the verdict. The number of prefixes does not show their order.
    """
    names = [re.sub(f"^(?:{_COLUMN_PREFIX})+", "", normalise_column_name(column)) for column in routes.columns]
    index_by_name = {column: index for index, column in enumerate(names)}
    index = index_by_name.get(name, -1)
    if index < index_by_name.get("verdict", 0):
        return [None] * len(routes)
    return list(routes.columns.values())[index]
