"""Matching of field reports to roads, by position or by the ID or name of a road."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sipcv.io.crs import to_local_metres
from sipcv.io.tables.road_status import RoadStatus
from sipcv.io.vector.layer import find_column, import_shapely
from sipcv.pipelines.passability.roads.graph import label_components
from sipcv.pipelines.passability.roads.linear_referencing import Roads
from sipcv.pipelines.passability.roads.report_reading import FieldReport

MAX_SNAP_METRES = 100
POSITION_ERROR_METRES = 15  # Of a phone's GPS fix and the road's geometry together.
MAX_OPENING_SNAP_METRES = 30
_TIE_METRES = 1
_MAX_ROAD_GAP_METRES = 100  # Between the ways of one road, as across a roundabout or between two carriageways.
_MIN_PARALLEL_COSINE = 0.87  # 30 degrees.
_MAX_LISTED_REPORTS = 10
_MAX_NAME_LENGTH = 100
_MIN_NAME_SIMILARITY = 0.65
_ID_COLUMNS = ("osm_id", "osmid", "@id", "id", "road_id", "way_id", "segment_id", "link_id")
_NUMERIC_ID_PATTERN = re.compile(r"(?:way[/ ]|w)?(\d+)(?:\.0)?")


class Match(NamedTuple):
    """A line that a report may concern.

    ``measure`` is None if the report concerns the whole line. ``is_certain`` is false if it may as well concern another
    road, in which case it can close this line but cannot open it.
    """

    line: int
    measure: float | None
    is_certain: bool


class ReportMatches(NamedTuple):
    """The lines that the reports concern.

    Attributes
    ----------
    by_report : list of list of Match
        The matches of each report, the nearest first.
    ambiguous_names : dict of str to list of int
        One line of each separate road, for each normalised name that identifies several.
    """

    by_report: list[list[Match]]
    ambiguous_names: dict[str, list[int]]


class _Candidate(NamedTuple):
    distance: float
    line: int
    measure: float
    direction: complex  # Of unit length, or zero.


def match_reports(roads: Roads, reports: Sequence[FieldReport]) -> ReportMatches:
    """Match each report to the lines that it may concern.

    Raises
    ------
    ValueError
        If a position outside the roads' region is on a road once its longitude and latitude are swapped.
    """
    lines_by_id, lines_by_name = _index_roads(roads, {normalise_road(report.road) for report in reports} - {""})
    located = [index for index, report in enumerate(reports) if report.position]
    lon_lat = np.array([reports[index].position for index in located], float).reshape(-1, 2)
    is_drivable = roads.find_usable_lines(on_foot=False) if located else np.zeros(0, bool)
    is_named = np.array([bool(reports[index].road) for index in located], bool)
    candidates = dict(zip(located, _find_candidates(roads, lon_lat, is_drivable, is_named), strict=True))
    _reject_swapped_positions(roads, [reports[index] for index in located if not candidates[index]])

    unlocated_keys = {normalise_road(report.road) for report in reports if not report.position}
    ambiguous_names = {}
    for key in unlocated_keys & lines_by_name.keys():
        lines = lines_by_id.get(key, set()) | lines_by_name[key]
        if lines != lines_by_id.get(key) and len(first_lines := _find_separate_roads(roads, sorted(lines))) > 1:
            ambiguous_names[key] = first_lines

    matches = []
    for index, report in enumerate(reports):
        key = normalise_road(report.road)
        lines = lines_by_id.get(key, set()) | lines_by_name.get(key, set())
        nearby = candidates.get(index, [])
        named = [candidate for candidate in nearby if candidate.line in lines]
        if named or not lines:
            matches.append(_select_matches(named or nearby, is_drivable))
        elif not report.position:
            # Distinct roads share names, and "7" may be the ID of one road and the number of another.
            is_one_route = len({roads.route_indices[line] for line in lines}) == 1
            is_certain = lines == lines_by_id.get(key) or (is_one_route and key not in ambiguous_names)
            matches.append([Match(line, None, is_certain) for line in sorted(lines)])
        elif report.status == RoadStatus.OPEN:  # The position contradicts the road.
            matches.append([])
        else:
            matches.append([Match(line, None, False) for line in sorted(lines)] + _select_matches(nearby, is_drivable))
    return ReportMatches(matches, ambiguous_names)


def find_similar_names(roads: Roads, references: Sequence[str]) -> dict[str, list[str]]:
    """Return up to three road names that resemble each of the first ``references``. They are hints, never matches."""
    if not references:
        return {}
    names = set(map(str, filter(None, find_column(roads.routes.columns, "name") or [])))
    names_by_key = {normalise_road(name): name for name in sorted(names)}
    similar_names = {}
    for reference in list(dict.fromkeys(references))[:_MAX_LISTED_REPORTS]:  # Each one scans all names.
        key = normalise_road(reference[:_MAX_NAME_LENGTH])
        similar_keys = difflib.get_close_matches(key, names_by_key, cutoff=_MIN_NAME_SIMILARITY)
        similar_names[reference] = [names_by_key[similar_key] for similar_key in similar_keys]
    return similar_names


def normalise_road(reference: object) -> str:
    """Return the comparison key of an ID or name. "way/12", "w12" and "12.0" all become "12"."""
    text = " ".join(unicodedata.normalize("NFKC", str(reference)).casefold().split())
    match = _NUMERIC_ID_PATTERN.fullmatch(text)
    return match[1] if match else text


def _index_roads(roads: Roads, keys: set[str]) -> tuple[dict[str, set[int]], dict[str, set[int]]]:
    """Return the lines of each of ``keys`` as an ID, and as a name. The first ID column that has a key defines it."""
    if not keys:
        return {}, {}

    def index_column(values: Sequence[object], is_list: bool = False) -> dict[str, set[int]]:
        lines_by_key = defaultdict(set)
        for line, route_index in enumerate(roads.route_indices.tolist()):
            value = values[route_index]
            if value is None:
                continue
            # OpenStreetMap separates the values of a tag with semicolons, as in "A-7;E-15".
            references = {value, *value.split(";")} if is_list and isinstance(value, str) else [value]
            for key in keys.intersection(map(normalise_road, references)):
                lines_by_key[key].add(line)
        return lines_by_key

    columns = roads.routes.columns
    id_columns: list[Sequence[object]] = [values for name in _ID_COLUMNS if (values := find_column(columns, name))]
    id_columns = id_columns or [roads.routes.ids or range(1, len(roads.routes) + 1)]
    lines_by_id: dict[str, set[int]] = {}
    for ids in reversed(id_columns):
        lines_by_id |= index_column(ids)
    lines_by_name: dict[str, set[int]] = defaultdict(set)
    for name in ("name", "ref"):
        for key, lines in index_column(find_column(columns, name) or [None] * len(roads.routes), is_list=True).items():
            lines_by_name[key] |= lines
    return lines_by_id, lines_by_name


def _find_separate_roads(roads: Roads, lines: list[int]) -> list[int]:
    """Group ``lines`` across gaps of up to `_MAX_ROAD_GAP_METRES`, and return the first line of each group."""
    shapely = import_shapely()
    starts = roads.line_starts
    geometries = [shapely.linestrings(roads.local_points[starts[line] : starts[line + 1]]) for line in lines]
    pairs = shapely.STRtree(geometries).query(geometries, "dwithin", _MAX_ROAD_GAP_METRES)
    _, first_indices = np.unique(label_components(len(lines), pairs.T), return_index=True)
    return [lines[index] for index in first_indices]


def _find_candidates(
    roads: Roads, lon_lat: NDArray[np.float64], is_drivable: NDArray[np.bool_], is_named: NDArray[np.bool_]
) -> list[list[_Candidate]]:
    """Project each point on to the segments that `_select_matches` can choose, and sort them by distance."""
    candidates: list[list[_Candidate]] = [[] for _ in lon_lat]
    if not len(lon_lat):
        return candidates
    shapely = import_shapely()
    coordinates = to_local_metres(lon_lat, roads.origin)
    segments = _find_nearby_segments(roads, coordinates)
    endpoints = roads.get_segment_coordinates(segments).reshape(-1, 2, 2)
    geometries = shapely.linestrings(endpoints)
    lines = roads.find_lines(roads.measures[segments])
    points = shapely.points(coordinates)

    # A city has hundreds of segments within the maximum distance, so search only just beyond the nearest road.
    radii = np.full(len(points), float(MAX_SNAP_METRES))
    (indices, _), distances = shapely.STRtree(geometries[is_drivable[lines]]).query_nearest(
        points, MAX_SNAP_METRES, return_distance=True, all_matches=False
    )
    radii[indices] = distances + POSITION_ERROR_METRES
    radii[is_named] = np.maximum(radii[is_named], MAX_SNAP_METRES)
    point_indices, rows = shapely.STRtree(geometries).query(points, "dwithin", radii)

    distances = shapely.distance(points[point_indices], geometries[rows])
    fractions = np.nan_to_num(shapely.line_locate_point(geometries[rows], points[point_indices], normalized=True))
    measures = roads.interpolate_measures(segments[rows], fractions)
    vectors = (endpoints[rows, 1] - endpoints[rows, 0]) @ np.array([1, 1j])
    directions = vectors / np.abs(vectors).clip(1e-9)
    records = zip(distances.tolist(), lines[rows].tolist(), measures.tolist(), directions.tolist(), strict=True)
    for point_index, record in zip(point_indices.tolist(), records, strict=True):
        candidates[point_index].append(_Candidate(*record))
    return [sorted(row, key=lambda candidate: candidate.distance) for row in candidates]


def _find_nearby_segments(roads: Roads, coordinates: NDArray[np.float64]) -> NDArray[np.intp]:
    """Select the segments that may be in range of a point, to limit the number of Shapely objects."""
    segments = roads.find_segments()
    starts = roads.local_points[segments]
    lengths = np.hypot(*(roads.local_points[segments + 1] - starts).T)
    distances, _ = KDTree(np.unique(coordinates, axis=0)).query(starts)
    return segments[distances <= lengths + MAX_SNAP_METRES + POSITION_ERROR_METRES]


def _select_matches(candidates: list[_Candidate], is_drivable: NDArray[np.bool_]) -> list[Match]:
    """Select every line that is about as near as the nearest road, so that a footpath cannot absorb a closure."""
    if not candidates:
        return []
    nearest = candidates[0]
    nearest_road = next((candidate for candidate in candidates if is_drivable[candidate.line]), nearest)
    nearest_by_line: dict[int, _Candidate] = {}
    for candidate in candidates:
        if candidate.distance <= nearest_road.distance + POSITION_ERROR_METRES:
            nearest_by_line.setdefault(candidate.line, candidate)

    # At a junction or an overpass, the position does not tell which of the roads is meant.
    is_at_crossing = any(
        abs((candidate.direction * nearest.direction.conjugate()).real) < _MIN_PARALLEL_COSINE
        for candidate in nearest_by_line.values()
        if candidate.line != nearest.line and is_drivable[candidate.line]
    )
    max_certain_distance = -1 if is_at_crossing else min(nearest.distance + _TIE_METRES, MAX_OPENING_SNAP_METRES)
    return [
        Match(line, measure, distance <= max_certain_distance)
        for distance, line, measure, _ in nearest_by_line.values()
    ]


def _reject_swapped_positions(roads: Roads, unmatched: Sequence[FieldReport]) -> None:
    lon_lat = np.array([report.position for report in unmatched], float).reshape(-1, 2)
    coordinates = to_local_metres(lon_lat, roads.origin)
    is_outside = (coordinates < roads.local_points.min(axis=0)) | (coordinates > roads.local_points.max(axis=0))
    indices = np.flatnonzero(is_outside.any(axis=1))
    all_lines = np.ones(len(roads.route_indices), bool)
    candidates = _find_candidates(roads, lon_lat[indices, ::-1], all_lines, np.zeros(len(indices), bool))
    sources = [unmatched[index].source for index, row in zip(indices.tolist(), candidates, strict=True) if row]
    if sources:
        raise ValueError(
            f"longitude and latitude appear to be swapped in {len(sources):,} of the reports, which are on a road "
            f"only the other way round: {', '.join(sources[:_MAX_LISTED_REPORTS])}"
        )
