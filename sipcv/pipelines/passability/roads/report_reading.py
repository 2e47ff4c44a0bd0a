"""Reading of field reports: tables of closures and openings, and tables of scored or confirmed photos."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from typing import NamedTuple

from sipcv.io.files.text import truncate_text
from sipcv.io.media.geotags import read_geotag
from sipcv.io.storage.model_file import read_thresholds
from sipcv.io.storage.run_record import RunMetadata, read_run_metadata
from sipcv.io.tables.columns import REPORT_ALIASES, find_headings
from sipcv.io.tables.positions import read_positions
from sipcv.io.tables.road_status import STATUSES_BY_FLAG, RoadStatus, mentions_damage, parse_flag, parse_status
from sipcv.io.tables.table import Table, TableSource, read_table
from sipcv.io.tables.times import CLOCK_PATTERN, parse_times
from sipcv.pipelines._shared.model_loading import resolve_model_path
from sipcv.pipelines._shared.path_resolution import find_photos_by_id, resolve_table_paths

MAX_REPORTS = 100_000
_MAX_QUOTED_LENGTH = 300
_FLOOD_COLUMNS = ("flood", "flooding", "flood_score", "flood_probability")
_CLOSURE_STATUSES = (RoadStatus.FLOODED, RoadStatus.CLOSED)
_KEY_COLUMNS = tuple(
    dict.fromkeys(chain(("status", "lon", "lat", "road_id", "file"), STATUSES_BY_FLAG, *REPORT_ALIASES.values()))
)
_UTC_HEADING_PATTERN = re.compile(r"(?<![a-z])utc(?![a-z]|[_+\u2212]*\d)")  # Not "UTC+2".
_logger = logging.getLogger("sipcv")

Position = tuple[float, float]
"""Longitude and latitude."""


@dataclass(frozen=True)
class FieldReport:
    """One row of evidence.

    Attributes
    ----------
    source : str
        The table's file name and the row number.
    status : RoadStatus
        What the row says about the road.
    description : str
        The evidence in words, for the ``reason`` of a verdict.
    time : datetime or None
        Naive if the row has no time zone.
    position : tuple of float or None
        Longitude and latitude.
    road : str
        The ID or name of the road, or empty.
    """

    source: str
    status: RoadStatus
    description: str
    time: datetime | None = None
    position: Position | None = None
    road: str = ""


class _Photo(NamedTuple):
    """``label`` is whether a person found a flood in the photo, and ``is_flagged`` whether a model did."""

    report: FieldReport
    path_parts: tuple[str, ...]
    photo_id: str
    label: bool | None
    is_flagged: bool


def read_reports(tables: Sequence[TableSource]) -> list[FieldReport]:
    """Read the reports of all tables. A photo is a report only if a person or a model found a flood in it.

    Raises
    ------
    ValueError
        If a table lacks a required column, has an invalid or ambiguous cell, or there are over `MAX_REPORTS` reports.
    """
    reports: list[FieldReport] = []
    photo_tables = []
    photos_by_table = []
    for source in tables:
        table = read_table(source, *_KEY_COLUMNS, allow_empty=True)
        if not table.rows:
            _logger.warning(f"{table.path} has no rows, so it adds no field reports.")
        elif _is_photo_table(table):
            # The result of `score` carries its own metadata.
            metadata = getattr(source, "run_metadata", None) or read_run_metadata(table.path)
            photo_tables.append(table)
            photos_by_table.append(_read_photos(table, metadata))
        else:
            _check_report_count(len(reports) + len(table))
            reports += _read_road_reports(table)
    reports += _select_flooded_photos(photo_tables, photos_by_table)
    _check_report_count(len(reports))
    return reports


def _check_report_count(count: int) -> None:
    if count > MAX_REPORTS:
        raise ValueError(f"`reports` must have at most {MAX_REPORTS:,} reports, got {count:,}")


def _find_columns(table: Table, aliases: Sequence[str], allow_prefix: bool = False) -> list[str]:
    return [table.columns[index] for index in find_headings(table.headings, aliases, allow_prefix)]


def _find_column(table: Table, key: str) -> str | None:
    return next(iter(_find_columns(table, REPORT_ALIASES[key], allow_prefix=True)), None)


def _get_cells(table: Table, column: str | None) -> list[str]:
    return table.get_categories(column) if column else [""] * len(table)


def _format_sources(table: Table) -> list[str]:
    return [f"{table.path.name} row {number}" for number in table.row_numbers]


def _read_positions(table: Table) -> list[Position | None]:
    for keys in (["latitude", "longitude"], ["geopoint"]):
        columns = [name for key in keys if (name := _find_column(table, key))]
        if len(columns) == len(keys):
            return [position and (position[1], position[0]) for position in read_positions(table, columns)]
    return [None] * len(table)


def _read_times(table: Table) -> list[datetime | None]:
    """Read a time column, a date column or both. A heading that says UTC applies to the cells without a zone."""
    time_column = _find_column(table, "time")
    date_column = _find_column(table, "date")
    cells = []
    for date, time in zip(_get_cells(table, date_column), _get_cells(table, time_column), strict=True):
        is_clock_only = date and date != time and CLOCK_PATTERN.fullmatch(time)
        cells.append(f"{date} {time}" if is_clock_only else time or date)
    times = parse_times(table, cells)
    if not _UTC_HEADING_PATTERN.search(f"{time_column} {date_column}"):
        return times
    return [time and time.replace(tzinfo=time.tzinfo or UTC) for time in times]


def _read_road_reports(table: Table) -> list[FieldReport]:
    statuses, status_cells = _read_statuses(table)
    positions = _read_positions(table)
    roads = _read_road_references(table, positions)
    table.reject_rows(
        [not (position or road) for position, road in zip(positions, roads, strict=True)],
        status_cells,
        "a report needs a position (columns lon and lat) or a road (column road_id)",
    )
    rows = zip(_format_sources(table), statuses, status_cells, _read_times(table), positions, roads, strict=True)
    reports = [
        FieldReport(source, status, f"reported as {truncate_text(text, _MAX_QUOTED_LENGTH)!r}", time, position, road)
        for source, status, text, time, position, road in rows
    ]
    counts = ", ".join(f"{count:,} {status}" for status, count in Counter(statuses).items())
    _logger.info(f"{table.path}: field reports: {counts}.")
    uncertain = [report for report in reports if report.status == RoadStatus.UNCERTAIN]
    if uncertain:
        _logger.warning(
            f"Reports that are neither a closure nor an opening make their roads unknown: {len(uncertain):,}, "
            f"such as {uncertain[0].source}, {uncertain[0].description}."
        )
    return reports


def _read_statuses(table: Table) -> tuple[list[RoadStatus], list[str]]:
    """Return each row's most restrictive status over the status columns and the yes/no columns, and its text."""
    columns: list[list[tuple[RoadStatus, str] | None]] = []
    for flag in STATUSES_BY_FLAG:
        for name in _find_columns(table, [flag, f"is_{flag}", f"road_{flag}"]):
            cells = table.get_categories(name)
            columns.append([(parse_flag(flag, cell), f"{flag}: {cell}") if cell else None for cell in cells])
    for rank, name in enumerate(_find_columns(table, REPORT_ALIASES["status"], allow_prefix=True)):
        # A further column can only close: with the "type" "flooding", the "status" "open" is that of an incident.
        pairs = [(parse_status(cell), cell) for cell in table.get_categories(name)]
        columns.append([pair if pair[1] and (rank == 0 or pair[0] in _CLOSURE_STATUSES) else None for pair in pairs])
    if not columns:
        raise ValueError(f"{table.path} has no column named 'status'; it has {', '.join(filter(None, table.columns))}")

    candidates = [list(filter(None, row)) for row in zip(*columns, strict=True)]
    ranks = {status: rank for rank, status in enumerate(RoadStatus)}
    selected = [max(row, key=lambda pair: ranks[pair[0]], default=(RoadStatus.UNCERTAIN, "")) for row in candidates]
    statuses = [status for status, _ in selected]
    for column in filter(table.__contains__, REPORT_ALIASES["text"]):
        for row_index, note in enumerate(table.get_strings(column)):
            if statuses[row_index] == RoadStatus.FLOODED and mentions_damage(note):
                statuses[row_index] = RoadStatus.CLOSED
    return statuses, [text for _, text in selected]


def _read_road_references(table: Table, positions: Sequence[Position | None]) -> list[str]:
    """Return each row's road. An "id" or "name" that accompanies a position may identify the report instead."""
    columns = list(map(table.get_categories, _find_columns(table, REPORT_ALIASES["road"])))
    fallback_column = table.find_column(["id", "name"])
    if fallback_column and not columns:
        cells = table.get_categories(fallback_column)
        if not any(cell and position for cell, position in zip(cells, positions, strict=True)):
            columns.append(cells)
    return [next(filter(None, cells), "") for cells in zip(*columns, strict=True)] or [""] * len(table)


def _is_photo_table(table: Table) -> bool:
    """Return whether ``table`` has scores or labels. Its "status" column, if any, then describes the scoring."""
    if "status" in table and "ok" in table.get_categories("status") and "error" in table:
        return True
    status_column = _find_column(table, "status")
    if not set(_get_cells(table, status_column)) <= {"", "ok"}:
        return False
    return "photo_id" in table or table.find_column([*_FLOOD_COLUMNS, "confirmed"]) is not None


def _select_flooded_photos(tables: Sequence[Table], photos_by_table: Sequence[list[_Photo]]) -> list[FieldReport]:
    """Return the flooded photos. A label replaces the score of the same photo, and takes its position and time."""
    unlabelled_by_name = defaultdict(list)
    for photo in chain.from_iterable(photos_by_table):
        if photo.label is None:
            unlabelled_by_name[photo.path_parts[-1:]].append(photo)

    reports = []
    replaced_ids: set[int] = set()
    for table, photos in zip(tables, photos_by_table, strict=True):
        confirmed = []
        for photo in photos:
            if photo.label is None:
                continue
            scored = _match_photos(photo, unlabelled_by_name.get(photo.path_parts[-1:], []))
            replaced_ids.update(map(id, scored))
            if photo.label:
                confirmed.append(_merge_geotags(photo.report, [match.report for match in scored]))
        reports += _add_file_geotags(table, photos, confirmed)

    unlabelled = chain.from_iterable(unlabelled_by_name.values())
    return reports + [photo.report for photo in unlabelled if photo.is_flagged and id(photo) not in replaced_ids]


def _read_photos(table: Table, metadata: RunMetadata | None) -> list[_Photo]:
    flood_column = table.find_column([*_FLOOD_COLUMNS, "flooded"])
    is_scored = flood_column is not None and ("status" in table or not _has_only_labels(table, flood_column))
    label_column = table.find_column(["confirmed"]) or (None if is_scored else flood_column)
    if not (is_scored or label_column):
        raise ValueError(f"{table.path} has no column named 'flood'; it has {', '.join(filter(None, table.columns))}")
    if not (label_column or _find_column(table, "latitude") or _find_column(table, "geopoint")):
        raise ValueError(f"{table.path} has no positions; score the photos with `gps`")

    labels: list[bool | None] = table.parse_booleans(label_column) if label_column else [None] * len(table)
    scores: list[float | None] = [None] * len(table)
    threshold = read_thresholds(resolve_model_path("default"))["flood"]  # For scores without a run record.
    if flood_column and is_scored:
        scores = table.parse_floats(flood_column, allow_ambiguous_comma=True)
        if metadata and metadata.thresholds:
            threshold = metadata.thresholds.get(flood_column, threshold)
    is_flagged = [score is not None and score >= threshold for score in scores]
    summary = f", {sum(is_flagged):,} with a flood score of at least {threshold:.3g}" if is_scored else ""
    _logger.info(f"{table.path}: {len(table):,} photos, {labels.count(True):,} confirmed as flooded{summary}.")

    names = table.get_strings("file") if "file" in table else [""] * len(table)
    photo_ids = _get_cells(table, table.find_column(["photo_id"]))
    geotags = zip(_read_times(table), _read_positions(table), strict=True)
    photos = []
    for index, (source, (time, position)) in enumerate(zip(_format_sources(table), geotags, strict=True)):
        parts = tuple(part for part in re.split(r"[\\/]", names[index]) if part not in ("", ".", ".."))
        subject = " ".join(["the photo", *parts[-1:]])
        status = RoadStatus.FLOODED if labels[index] else RoadStatus.SUSPECTED_FLOOD
        finding = "was confirmed as a flood" if labels[index] else f"has a flood score of {scores[index] or 0:.2f}"
        report = FieldReport(source, status, f"{subject} {finding}", time, position)
        photos.append(_Photo(report, parts, photo_ids[index], labels[index], is_flagged[index]))
    return photos


def _has_only_labels(table: Table, column: str) -> bool:
    return table.is_boolean_column(column) or not any(table.get_categories(column))


def _match_photos(photo: _Photo, candidates: Sequence[_Photo]) -> list[_Photo]:
    """Return the rows of the same photo, by ID or else by path. The shorter path may be relative."""
    matches = []
    for candidate in candidates:
        length = min(len(photo.path_parts), len(candidate.path_parts))
        is_same_path = length > 0 and photo.path_parts[-length:] == candidate.path_parts[-length:]
        if photo.photo_id == candidate.photo_id if photo.photo_id and candidate.photo_id else is_same_path:
            matches.append(candidate)
    is_ambiguous = len({match.photo_id or match.path_parts for match in matches}) > 1
    return [] if is_ambiguous else matches


def _merge_geotags(report: FieldReport, others: Sequence[FieldReport]) -> FieldReport:
    for other in others:
        report = replace(report, position=report.position or other.position, time=report.time or other.time)
    return report


def _add_file_geotags(table: Table, photos: Sequence[_Photo], confirmed: list[FieldReport]) -> list[FieldReport]:
    """Complete the reports without a position from their photo files, since marks.csv has only paths and labels."""
    if all(report.position for report in confirmed) or "file" not in table:
        return confirmed
    selected = table.select_rows([photo.label for photo in photos])
    photo_ids = [photo.photo_id for photo in photos if photo.label]
    paths = find_photos_by_id(selected.get_raw_cells("file"), resolve_table_paths(selected), photo_ids, table.path)
    reports = []
    for report, path in zip(confirmed, paths, strict=True):
        if path and not report.position:
            latitude, longitude, time = read_geotag(path)
            position = None if latitude is None or longitude is None else (longitude, latitude)
            report = replace(
                report, position=position, time=report.time or (datetime.fromisoformat(time) if time else None)
            )
        reports.append(report)
    if not any(report.position for report in reports):
        raise ValueError(
            f"no confirmed photo of {table.path} has a position; add their scores, with `gps`, to `reports`"
        )
    return reports
