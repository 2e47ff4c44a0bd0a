"""The brief's data on roads: the cuts, the access of places, and the sources of both."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sipcv._types import FilePath
from sipcv.io.crs import LON_LAT
from sipcv.io.files.text import escape_unprintable
from sipcv.io.provenance import DataSource, format_time, parse_time
from sipcv.io.raster.flood_products import FloodMap, get_data_source
from sipcv.io.tables.times import ReportTime
from sipcv.io.vector.layer import LINES, Layer, find_column, get_layer_path, import_shapely, to_rows
from sipcv.io.vector.readers import list_layer_names, read_layer, split_layer_name
from sipcv.pipelines._shared.output_schemas import REOPEN_POPULATION_COLUMN
from sipcv.pipelines.passability.roads.destinations import get_place_names
from sipcv.pipelines.passability.roads.field_reports import APPLIED, FIELD_REPORT
from sipcv.pipelines.passability.roads.place_access import CUT_OFF, NO_ROAD, REACHABLE, UNCERTAIN
from sipcv.pipelines.passability.roads.population import add_packed_population, read_populations
from sipcv.pipelines.passability.roads.verdicts import (
    RoadConditions,
    get_output_column,
    read_provenance,
    read_report_layer,
)

_MAX_LISTED_CUTS = 200
_EVIDENCE_BY_SUFFIX = {f" ({FIELD_REPORT})": "field report", " (road tags)": "road tags"}


class _CutKey(NamedTuple):
    """Blocked intervals with the same key share one row of the brief. Only an unnamed road has a ``road_id``."""

    name: str
    road_id: str
    evidence: str
    time: str


def build_road_summary(
    roads_path: FilePath | None,
    access_path: FilePath | None,
    water: Sequence[FloodMap],
    verdicts: RoadConditions | None,
    places: Layer | None,
) -> dict[str, Any]:
    """Return the page data from the layers that the map has read. A value is None if no file records it."""
    summary: dict[str, Any] = {"waterSources": _format_sources([get_data_source(item) for item in water])}
    if roads_path and verdicts:
        summary["roads"] = _summarise_roads(roads_path, verdicts)
    if access_path and places is not None:
        summary["access"] = _summarise_access(access_path, places, verdicts)
    return summary


def _format_cell(value: object) -> str:
    return "" if value is None else escape_unprintable(str(value))


def _format_sources(sources: Sequence[DataSource]) -> list[dict[str, Any]]:
    return [
        {
            "name": _format_cell(source.name),
            "product": _format_cell(source.product),
            "time": source.time and str(ReportTime(source.time)),
        }
        for source in dict.fromkeys(sources)
    ]


def _summarise_roads(path: FilePath, verdicts: RoadConditions) -> dict[str, Any]:
    roads, flooded, unobserved = verdicts
    is_usable = roads.find_usable_lines(False)
    usable_routes = set(roads.route_indices[is_usable].tolist())
    blocked_routes = set(roads.route_indices[flooded.line].tolist())
    unknown_routes = set(roads.route_indices[unobserved.line].tolist()) - blocked_routes
    provenance = read_provenance(path, roads.routes)
    cuts = _list_cuts(verdicts._replace(flooded=flooded.select_rows(is_usable[flooded.line])))
    return {
        "file": _format_cell(Path(path).name),
        "segmentCount": len(usable_routes),
        "blockedCount": len(blocked_routes & usable_routes),
        "unknownCount": len(unknown_routes & usable_routes),
        "otherBlockedCount": len(blocked_routes - usable_routes),
        "cuts": cuts[:_MAX_LISTED_CUTS],
        "sources": _format_sources(provenance.sources),
        "reports": _summarise_reports(read_report_layer(path)),
        "unlocatedReports": [_format_cell(source) for source in provenance.unlocated_reports],
        "usesOsm": provenance.uses_osm,
    }


def _list_cuts(verdicts: RoadConditions) -> list[dict[str, Any]]:
    """Return one record per road name and evidence: field reports first, then named roads, each by length."""
    roads, flooded, _ = verdicts
    columns = [get_output_column(roads.routes, name) for name in ("source", "source_time", "reason", "flooded_at")]
    sources, times, reasons, interval_cells = columns
    has_intervals = any(value is not None for value in get_output_column(roads.routes, "unseen_metres"))
    route_indices = roads.route_indices[flooded.line].tolist()
    names = roads.get_road_names(flooded.line)
    ids = roads.get_road_ids(flooded.line)
    intervals_by_key = defaultdict(list)
    for index, route in enumerate(route_indices):
        evidence = _format_evidence(sources[route], reasons[route])
        time = _format_cell(times[route]).removesuffix("T00:00:00Z")  # As in `ReportTime`, midnight is a date alone.
        if not interval_cells[route]:
            if has_intervals:
                evidence = "verdict edited after the run"
                time = ""
            evidence += "\nextent unknown, so the whole length is counted"
        road_id = "" if names[index] else _format_cell(ids[index])
        intervals_by_key[_CutKey(_format_cell(names[index]), road_id, evidence, time)].append(index)

    lengths = flooded.lengths
    midpoints = roads.interpolate_points(flooded.midpoints, roads.lon_lat)
    cuts: list[dict[str, Any]] = [
        {
            "name": key.name,
            "road": key.road_id,
            "evidence": key.evidence,
            "time": key.time,
            "metres": float(lengths[indices].sum()),
            "segmentCount": len({route_indices[index] for index in indices}),
            "position": midpoints[indices[np.argmax(lengths[indices])]].tolist(),
        }
        for key, indices in intervals_by_key.items()
    ]
    return sorted(cuts, key=lambda cut: (FIELD_REPORT not in cut["evidence"], not cut["name"], -cut["metres"]))


def _format_evidence(source_cell: object, reason_cell: object) -> str:
    """Prefix each source with its kind. Lines separate the sources, and the words of any report."""
    if not source_cell:
        return "source not recorded"
    lines = []
    for source in _format_cell(source_cell).split("; "):
        suffix = next(filter(source.endswith, _EVIDENCE_BY_SUFFIX), None)
        if suffix:
            lines.append(f"{_EVIDENCE_BY_SUFFIX[suffix]}: {source.removesuffix(suffix)}")
        elif source.removesuffix(" more").isdigit():
            lines.append(f"and {source}")
        else:
            lines.append(f"imagery or flood map: {source}")
    if reason_cell and any(suffix in str(source_cell) for suffix in _EVIDENCE_BY_SUFFIX):
        lines.append(_format_cell(reason_cell))
    return "\n".join(lines)


def _summarise_reports(layer: Layer | None) -> list[dict[str, Any]]:
    """Return one record per table of field reports. The layer lacks the reports that have no position or road."""
    rows_by_table = defaultdict(list)
    for row in to_rows(layer.columns) if layer else []:
        rows_by_table[_format_cell(row.get("source")).rpartition(" row ")[0]].append(row)
    records = []
    for name, rows in rows_by_table.items():
        parsed_times = (parse_time(_format_cell(row.get("time"))) for row in rows)
        times = sorted(map(format_time, filter(None, parsed_times)))
        record = {
            "name": name,
            "count": len(rows),
            "appliedCount": sum(row.get("outcome") == APPLIED for row in rows),
            "undatedCount": len(rows) - len(times),
            "timeRange": times[:1] + times[-1:],
        }
        records.append(record)
    return records


def _summarise_access(path: FilePath, places: Layer, verdicts: RoadConditions | None) -> dict[str, Any]:
    provenance = read_provenance(path)
    parameters = provenance.access
    statuses = find_column(places.columns, "sipcv_access", "access") or []
    # In a file without parameters, a column named "reason" may be one of the input's.
    reasons = (parameters and find_column(places.columns, "sipcv_reason", "reason")) or [None] * len(places)
    points = import_shapely().get_coordinates(places.geometries).tolist()
    populations = read_populations(add_packed_population(places)).tolist()
    records_by_status: dict[str, list[dict[str, Any]]] = {CUT_OFF: [], UNCERTAIN: [], NO_ROAD: []}
    for index, name in enumerate(get_place_names(places)):
        if statuses[index] in records_by_status:
            record = {
                "name": _format_cell(name),
                "position": points[index],
                "population": None if math.isnan(populations[index]) else int(populations[index]),
                "reason": _format_cell(reasons[index]),
            }
            records_by_status[statuses[index]].append(record)
    for records in records_by_status.values():
        records.sort(key=lambda record: -(record["population"] or 0))
    return {
        "file": _format_cell(Path(path).name),
        "base": provenance.base,
        "isOnFoot": bool(parameters and parameters.on_foot),
        "hasOtherVerdicts": bool(parameters and verdicts and parameters.verdict_digest != _compute_digest(verdicts)),
        "placeCount": len(places),
        "reachableCount": Counter(statuses)[REACHABLE],
        "placesByStatus": records_by_status,
        "bestCuts": _read_best_cuts(path),
        "sources": _format_sources(provenance.sources),
        "usesOsm": provenance.uses_osm,
    }


def _compute_digest(verdicts: RoadConditions) -> str:
    """Return the digest that `access` stores, which counts destroyed roads as flooded."""
    return verdicts._replace(flooded=verdicts.roads.add_destroyed_lines(verdicts.flooded)).compute_digest()


def _read_best_cuts(source: FilePath) -> list[dict[str, Any]] | None:
    """Return the cut of rank 1 in the layer ``reopen``, an empty list if that is empty, or None if it is absent."""
    path, _ = split_layer_name(source)
    if "reopen" in list_layer_names(path):
        layer = read_layer(f"{path}:reopen", LINES)
    elif path.suffix.lower() == ".geojson" and get_layer_path(path, "reopen").is_file():
        layer = read_layer(get_layer_path(path, "reopen"), LINES)
    else:
        return None
    if not len(layer):
        return []
    shapely = import_shapely()
    for row, geometry in zip(to_rows(layer.columns), layer.to_crs(LON_LAT).geometries, strict=True):
        if row.get("rank") == 1:
            midpoint = shapely.line_interpolate_point(geometry, 0.5, normalized=True)
            record = {
                "name": _format_cell(row.get("name")),
                "road": _format_cell(row.get("road")),
                "metres": row.get("flooded_metres"),
                "position": (midpoint.x, midpoint.y),
                "placeCount": row.get("places_reconnected"),
                "population": row.get(REOPEN_POPULATION_COLUMN),
            }
            return [record]
    return None
