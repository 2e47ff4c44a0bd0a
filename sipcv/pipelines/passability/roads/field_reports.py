"""Fusion of field reports with the overlay. Evidence lifts a restriction only if it is certainly later."""

import itertools
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv.io.crs import LON_LAT
from sipcv.io.provenance import DataSource
from sipcv.io.tables.road_status import RoadStatus
from sipcv.io.tables.times import ReportTime
from sipcv.io.vector.layer import Layer, import_shapely
from sipcv.pipelines._shared.output_schemas import REPORTS_SCHEMA
from sipcv.pipelines.passability.roads.evidence import BLOCKED, PASSABLE, UNKNOWN, Observation, Overlay, merge_intervals
from sipcv.pipelines.passability.roads.linear_referencing import Intervals, Roads
from sipcv.pipelines.passability.roads.report_matching import (
    MAX_SNAP_METRES,
    POSITION_ERROR_METRES,
    Match,
    ReportMatches,
    find_similar_names,
    match_reports,
    normalise_road,
)
from sipcv.pipelines.passability.roads.report_reading import FieldReport

FIELD_REPORT = "field report"
"""The `DataSource.product` of a report."""

APPLIED = "applied"
OVERRULED = "overruled"
NOT_APPLIED = "not applied"
UNMATCHED = "unmatched"

MAX_OPENING_METRES = 300  # To either side of the position.
_MAX_LISTED_ROADS = 5
_LIFT_DISTANCE_METRES = 30  # Between an opening and a closure of the same position.
_WATER_STATUSES = (RoadStatus.FLOODED, RoadStatus.SUSPECTED_FLOOD)
_VERDICT_BY_STATUS = {
    RoadStatus.NO_WATER: UNKNOWN,  # It is never applied.
    RoadStatus.OPEN: PASSABLE,
    RoadStatus.SUSPECTED_FLOOD: UNKNOWN,
    RoadStatus.UNCERTAIN: UNKNOWN,
    RoadStatus.FLOODED: BLOCKED,
    RoadStatus.CLOSED: BLOCKED,
}
_logger = logging.getLogger("sipcv")


class _Extent(NamedTuple):
    start: float
    end: float


def apply_reports(roads: Roads, overlay: Overlay, reports: Sequence[FieldReport]) -> tuple[Overlay, dict[str, Layer]]:
    """Return the overlay with the reports applied, and the layers ``reports`` and ``conflicts``.

    Raises
    ------
    ValueError
        If a report has its longitude and latitude swapped.
    """
    fusion = _Fusion(roads, overlay, reports, match_reports(roads, reports))
    fusion.apply_openings()
    fusion.apply_restrictions()
    fusion.record_ambiguities()
    _log_outcomes(fusion)
    layer = _build_report_layer(fusion)
    layers = {
        "reports": layer.select_features(~import_shapely().is_missing(layer.geometries)),
        "conflicts": layer.select_features(np.array([text is not None for text in fusion.conflicts], bool)),
    }
    return fusion.to_overlay(), layers


class _Fusion:
    """The overlay, split at the extents of all reports, and the report that decides each of its rows.

    Attributes
    ----------
    outcomes, conflicts : list
        For each report, what became of it, and the evidence that disagrees with it or the reason it had no effect.
    ambiguities : list
        For each report that does not identify one road, the roads that it matches.
    """

    def __init__(self, roads: Roads, overlay: Overlay, reports: Sequence[FieldReport], matched: ReportMatches) -> None:
        matches = matched.by_report
        self.roads = roads
        self.reports = reports
        self.matches = matches
        self.times = [ReportTime(report.time, roads.origin[0]) if report.time else None for report in reports]
        self.outcomes = [NOT_APPLIED] * len(reports)
        self.conflicts: list[str | None] = [None] * len(reports)
        descriptions = {key: _describe_roads(roads, lines) for key, lines in matched.ambiguous_names.items()}
        self.ambiguities = [
            _describe_ambiguity(report, row, descriptions) for report, row in zip(reports, matches, strict=True)
        ]
        unmatched_roads = [
            report.road for report, row in zip(reports, matches, strict=True) if not (row or report.position)
        ]
        self._similar_names = find_similar_names(roads, list(filter(None, unmatched_roads)))

        restricted = merge_intervals(overlay.intervals, ~overlay.has_verdict(PASSABLE))
        self._extents = [
            [_compute_extent(roads, match, restricted if report.status == RoadStatus.OPEN else None) for match in row]
            for report, row in zip(reports, matches, strict=True)
        ]
        self._overlay = overlay.split_intervals(np.array([extent for row in self._extents for extent in row]).ravel())
        self._is_passable = self._overlay.has_verdict(PASSABLE)
        row_count = len(self._overlay.observation_indices)
        self._deciding_reports = np.full(row_count, -1)
        self._covering_openings = np.full(row_count, -1)
        self._openings_by_location: dict[tuple[int, float | None, bool], int] = {}  # By `Match`, in whole metres.
        self._openings_by_road: dict[str, int] = {}

        self._source_times = [_get_source_time(observation, roads.origin[0]) for observation in overlay.observations]
        # An undated observation may conceal a dated one, so an opening must be later than all of those.
        self._latest_source_time = max(
            filter(None, self._source_times), key=lambda time: time.compute_range()[1], default=None
        )

    def to_overlay(self) -> Overlay:
        used_reports, inverse = np.unique(self._deciding_reports, return_inverse=True)
        used_reports = used_reports[used_reports >= 0]
        is_decided = self._deciding_reports >= 0
        new_indices = len(self._overlay.observations) + inverse - int(not is_decided.all())
        observations = [
            _to_observation(self.reports[index], self.ambiguities[index]) for index in used_reports.tolist()
        ]
        indices = np.where(is_decided, new_indices, self._overlay.observation_indices)
        return Overlay(self._overlay.intervals, indices, (*self._overlay.observations, *observations))

    def apply_openings(self) -> None:
        now = ReportTime(datetime.now(UTC))
        for index in self._sort_reports(PASSABLE):
            time = self.times[index]
            if time is None or time.is_after(now):
                self.conflicts[index] = "an opening needs a time, and not one in the future"
                continue
            if self.ambiguities[index]:  # It may concern another road than a closure by the same name.
                continue
            if not self.reports[index].position:
                self._openings_by_road[normalise_road(self.reports[index].road)] = index
            if not any(match.is_certain for match in self.matches[index]):
                self.conflicts[index] = "several roads fit, or none is near; identify the road by its ID"
            for match, extent in zip(self.matches[index], self._extents[index], strict=True):
                measure = None if match.measure is None else round(match.measure)
                self._openings_by_location[match._replace(measure=measure)] = index
                if match.is_certain:
                    self._open_rows(index, time, self._find_rows(extent))

    def apply_restrictions(self) -> None:
        for verdict in (UNKNOWN, BLOCKED):
            for index in self._sort_reports(verdict):
                for match, extent in zip(self.matches[index], self._extents[index], strict=True):
                    self._restrict_rows(index, match, self._find_rows(extent))

    def record_ambiguities(self) -> None:
        for index, ambiguity in enumerate(self.ambiguities):
            if ambiguity:
                self.conflicts[index] = "; ".join(filter(None, (ambiguity, self.conflicts[index])))

    def _sort_reports(self, verdict: str) -> Iterator[int]:
        """Yield the matched reports with ``verdict`` from the oldest to the undated, so that the newest decides."""
        keys = [time.compute_range()[0] if time else math.inf for time in self.times]
        for index in sorted(range(len(keys)), key=keys.__getitem__):
            report = self.reports[index]
            if _VERDICT_BY_STATUS[report.status] != verdict or report.status == RoadStatus.NO_WATER:
                continue
            if self.matches[index]:
                yield index
            else:
                self.outcomes[index] = UNMATCHED
                self.conflicts[index] = _describe_mismatch(report, self._similar_names.get(report.road, []))

    def _find_rows(self, extent: _Extent) -> NDArray[np.intp]:
        first, last = self._overlay.intervals.start.searchsorted(extent)
        return np.arange(first, max(last, first + 1))  # A line of zero length has one row.

    def _group_rows(self, rows: NDArray[np.intp], keys: NDArray[np.intp]) -> Iterator[tuple[int, NDArray[np.intp]]]:
        row_keys = keys[rows]
        for key in sorted(set(row_keys.tolist())):
            yield key, rows[row_keys == key]

    def _set_outcome(self, index: int, outcome: str, conflict: str | None = None) -> None:
        """A report that applies anywhere counts as applied."""
        if self.outcomes[index] != APPLIED:
            self.outcomes[index] = outcome
        self.conflicts[index] = conflict or self.conflicts[index]

    def _open_rows(self, index: int, time: ReportTime, rows: NDArray[np.intp]) -> None:
        self._covering_openings[rows] = index
        for key, group in self._group_rows(rows, self._overlay.observation_indices):
            observation = self._overlay.observations[key]
            source_time = self._source_times[key] or self._latest_source_time
            description = self._describe_observation(key)
            if source_time is None or time.is_after(source_time):
                self._deciding_reports[group] = index
                self._is_passable[group] = True
                self._set_outcome(
                    index, APPLIED, f"overrules {description}" if observation.verdict == BLOCKED else None
                )
            elif observation.verdict != PASSABLE:
                self._set_outcome(index, OVERRULED, f"is not certainly later than {description}")

    def _restrict_rows(self, index: int, match: Match, rows: NDArray[np.intp]) -> None:
        is_closure = _VERDICT_BY_STATUS[self.reports[index].status] == BLOCKED
        for key, group in self._group_rows(
            self._remove_reopened_rows(index, match, rows), self._overlay.observation_indices
        ):
            observation = self._overlay.observations[key]
            description = self._describe_observation(key)
            is_source_later = self._is_later(self._source_times[key], index)
            if observation.verdict == PASSABLE and is_source_later and self._is_observable(index, match):
                self._set_outcome(index, OVERRULED, f"is older than {description}")
                continue
            self._set_outcome(index, APPLIED, f"overrules {description}" if observation.verdict == PASSABLE else None)
            if not is_closure:
                group = group[self._is_passable[group]]
            elif observation.verdict == BLOCKED and is_source_later:
                group = group[self._deciding_reports[group] >= 0]
            self._deciding_reports[group] = index

    def _remove_reopened_rows(self, index: int, match: Match, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the rows that no later opening lifts. A restriction at a point is lifted entirely or not at all."""
        if match.measure is not None:
            return rows[:0] if self._resolve_openings(index, self._find_nearby_openings(match, match.measure)) else rows
        same_road = self._openings_by_road.get(normalise_road(self.reports[index].road))
        if same_road is not None and self._resolve_openings(index, [same_road]):
            return rows[:0]
        groups = self._group_rows(rows, self._covering_openings)
        remaining = [group for opening, group in groups if opening < 0 or not self._resolve_openings(index, [opening])]
        return np.concatenate([rows[:0], *remaining])

    def _find_nearby_openings(self, match: Match, measure: float) -> list[int]:
        """An opening that may concern another road counts only against a restriction that is equally ambiguous."""
        if not self._openings_by_location:
            return []
        nearby = range(round(measure) - _LIFT_DISTANCE_METRES, round(measure) + _LIFT_DISTANCE_METRES + 1)
        keys = [(match.line, None, True), *itertools.product([match.line], nearby, {True, match.is_certain})]
        return [self._openings_by_location[key] for key in keys if key in self._openings_by_location]

    def _resolve_openings(self, index: int, openings: Sequence[int]) -> bool:
        """Return whether one of ``openings`` lifts the restriction ``index``, and record the conflict on both sides."""
        restriction = self._describe_report(index)
        for opening in openings:
            if self._is_later(self.times[opening], index):
                self._set_outcome(index, OVERRULED, f"is older than {self._describe_report(opening)}")
                if self.outcomes[opening] == NOT_APPLIED:
                    self._set_outcome(opening, APPLIED, f"overrules {restriction}")
                return True
        for opening in openings:
            self.outcomes[opening] = OVERRULED
            self.conflicts[opening] = f"is not certainly later than {restriction}"
        return False

    def _is_later(self, time: ReportTime | None, index: int) -> bool:
        report_time = self.times[index]
        return time is not None and report_time is not None and time.is_after(report_time)

    def _is_observable(self, index: int, match: Match) -> bool:
        """Return whether an image can refute a report. It shows only water, and none on a bridge or in a tunnel."""
        return self.reports[index].status in _WATER_STATUSES and not self.roads.is_grade_separated[match.line]

    def _describe_report(self, index: int) -> str:
        return f"{self.reports[index].source} ({self.reports[index].status}, {self.times[index] or 'undated'})"

    def _describe_observation(self, key: int) -> str:
        observation = self._overlay.observations[key]
        name = observation.source.name if observation.source else "the map"
        return f"{name} ({observation.verdict}, {self._source_times[key] or 'undated'})"


def _get_source_time(observation: Observation, longitude: float) -> ReportTime | None:
    return ReportTime(observation.source.time, longitude) if observation.source and observation.source.time else None


def _to_observation(report: FieldReport, ambiguity: str | None) -> Observation:
    verdict = _VERDICT_BY_STATUS[report.status]
    source = DataSource(report.source, FIELD_REPORT, report.time)
    description = f"{report.description} (the report may concern another road)" if ambiguity else report.description
    return Observation(verdict, source, description)


def _compute_extent(roads: Roads, match: Match, restricted: Intervals | None) -> _Extent:
    """Return the measures that a report covers. An opening includes the ``restricted`` intervals it touches."""
    line_start = float(roads.lines.start[match.line])
    line_end = float(roads.lines.end[match.line])
    if match.measure is None:
        return _Extent(line_start, line_end)
    # Whole metres bound the number of rows where many photos were taken.
    centre = round(match.measure)
    start: float = max(centre - POSITION_ERROR_METRES, line_start)
    end: float = min(centre + POSITION_ERROR_METRES, line_end)
    if restricted is not None:
        first = restricted.end.searchsorted(start)
        last = restricted.start.searchsorted(end, "right") - 1
        if first <= last:
            start = max(min(start, restricted.start[first]), centre - MAX_OPENING_METRES)
            end = min(max(end, restricted.end[last]), centre + MAX_OPENING_METRES)
    return _Extent(start, end)


def _describe_roads(roads: Roads, lines: list[int]) -> str:
    """Count the roads that start with ``lines``, and list the ID and position of the first."""
    listed_lines = np.array(lines[:_MAX_LISTED_ROADS])
    midpoints = roads.interpolate_points(roads.lines.midpoints[listed_lines], roads.lon_lat).tolist()
    items = [
        f"{road_id} at lat {latitude:.4f} lon {longitude:.4f}"
        for road_id, (longitude, latitude) in zip(roads.get_road_ids(listed_lines), midpoints, strict=True)
    ]
    if len(lines) > len(items):
        items.append(f"and {len(lines) - len(items):,} more")
    return f"{len(lines):,} separate roads ({', '.join(items)})"


def _describe_ambiguity(report: FieldReport, matches: Sequence[Match], descriptions: dict[str, str]) -> str | None:
    """Return None if ``report`` identifies its road. ``descriptions`` has the roads of each ambiguous name."""
    if not matches or matches[0].measure is not None or report.status == RoadStatus.NO_WATER:
        return None
    if report.position:
        return f"{_describe_mismatch(report, [])}, so it applies to the whole of that road and at the position"
    description = descriptions.get(normalise_road(report.road))
    if description is None:
        return None
    effect = "opens none" if report.status == RoadStatus.OPEN else "applies to all"
    return f"{report.road!r:.60} matches {description}, so it {effect}; add a position or use the road's ID"


def _describe_mismatch(report: FieldReport, similar_names: Sequence[str]) -> str:
    if not report.position:
        hint = f" (similar: {', '.join(f'{name!r:.60}' for name in similar_names)})" if similar_names else ""
        return f"no road has the ID or name {report.road!r:.60}{hint}" if report.road else "has no position"
    road = f"road {report.road!r:.60}" if report.road else "road"
    return f"no {road} is within {MAX_SNAP_METRES} m"


def _log_outcomes(fusion: _Fusion) -> None:
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in Counter(fusion.outcomes).items())
    _logger.info(f"Field reports: {counts or 'none'}.")
    for outcome in (UNMATCHED, NOT_APPLIED):
        # A model's false alarm away from every road is no cause for a warning.
        indices = [
            index
            for index, report in enumerate(fusion.reports)
            if fusion.outcomes[index] == outcome
            and fusion.conflicts[index]
            and report.status != RoadStatus.SUSPECTED_FLOOD
        ]
        if indices:
            example = f"{fusion.reports[indices[0]].source}: {fusion.conflicts[indices[0]]}"
            _logger.warning(f"Field reports {outcome}: {len(indices):,}, such as {example}.")
    indices = [index for index, text in enumerate(fusion.ambiguities) if text and fusion.outcomes[index] != NOT_APPLIED]
    if indices:
        example = f"{fusion.reports[indices[0]].source}: {fusion.ambiguities[indices[0]]}"
        _logger.warning(f"Field reports applied to several roads: {len(indices):,}, such as {example}.")


def _build_report_layer(fusion: _Fusion) -> Layer:
    """Return one point per report: its position, else the middle of its first road, else no geometry."""
    roads = fusion.roads
    is_matched = np.array([bool(row) for row in fusion.matches], bool)
    lines = np.array([row[0].line if row else 0 for row in fusion.matches], np.intp)
    midpoints = roads.interpolate_points(roads.lines.midpoints[lines], roads.lon_lat)
    points = import_shapely().points(midpoints)
    points[~is_matched] = None
    for index, report in enumerate(fusion.reports):
        if report.position:
            points[index] = import_shapely().Point(report.position)
    values = (
        [report.source for report in fusion.reports],
        [report.status.value for report in fusion.reports],
        [time and str(time) for time in fusion.times],
        [road if matched else None for road, matched in zip(roads.get_road_ids(lines), is_matched, strict=True)],
        fusion.outcomes,
        fusion.conflicts,
    )
    return Layer(points, LON_LAT, dict(zip(REPORTS_SCHEMA.build_columns(), values, strict=True)))
