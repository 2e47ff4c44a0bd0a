"""The brief's data on photos: what the members of each group record, and counts over the whole table."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.io.files.text import escape_unprintable
from sipcv.io.media.geotags import Geotag, read_geotag
from sipcv.io.storage.run_record import RunMetadata
from sipcv.io.tables.table import Table, format_row_errors, is_missing
from sipcv.io.tables.writers import Row
from sipcv.pipelines._shared.execution.resume import compute_digest
from sipcv.pipelines._shared.metadata import extract_metadata
from sipcv.pipelines.photos.capture_times import CaptureTime, parse_capture_times, read_capture_time
from sipcv.pipelines.photos.results import BEFORE_SINCE_COLUMN
from sipcv.pipelines.photos.review.cards import CardSpec
from sipcv.pipelines.photos.review.inputs import get_optional_strings
from sipcv.pipelines.photos.review.provenance import build_provenance

MAX_UNRANKED_FILES = 5000
"""The number of files without a card whose details a page contains, in case they were confirmed on another page."""

_MAX_VALUES_PER_GROUP = 4

Group = list[int]
"""The row indices of a photo and its near-duplicates."""


@dataclass(frozen=True)
class BriefTable:
    """The scored rows of a table. ``specs`` has the file of each row in ``ranked_groups`` and ``unranked_groups``."""

    table: Table
    ranked_groups: list[Group]
    unranked_groups: list[Group]
    specs: dict[int, CardSpec | None]


def select_unranked_groups(
    groups: Sequence[Group], ranked_rows: set[int], scores: dict[str, NDArray[np.float64]]
) -> list[Group]:
    """Return the best groups that have no card, with at most `MAX_UNRANKED_FILES` rows in total."""
    best_scores = np.max(list(scores.values()), axis=0).tolist()
    candidates = [group for group in groups if group[0] not in ranked_rows]
    candidates.sort(key=lambda group: max(best_scores[row] for row in group), reverse=True)
    selected_groups = []
    row_count = 0
    for group in candidates:
        if row_count + len(group) <= MAX_UNRANKED_FILES:
            selected_groups.append(group)
            row_count += len(group)
    return selected_groups


def count_flagged_groups(
    scores: NDArray[np.float64], groups: Sequence[Group], thresholds: Sequence[float]
) -> list[int]:
    """Return, for each threshold, the number of groups with a member that scores at least that."""
    get_score = scores.tolist().__getitem__
    best_scores = np.sort([max(map(get_score, group)) for group in groups])
    return list((len(groups) - np.searchsorted(best_scores, thresholds)).tolist())


def build_brief_data(
    source: BriefTable, since: str, run_metadata: RunMetadata, gps: bool, jobs: int | None
) -> dict[str, Any]:
    """Return the page data. ``groups`` starts with the ranked groups, in the order of ``provenanceIndex``."""
    table = source.table
    metadata_by_row = _read_metadata(source, gps)
    times = _read_times(source)
    names = table.get_raw_cells("file") if "file" in table else [""] * len(table)
    records: list[dict[str, Any]] = []
    for group in source.ranked_groups + source.unranked_groups:
        metadata = [metadata_by_row[row] for row in group]
        ids = [_get_photo_id(source.specs[row], names[row], metadata_by_row[row]) for row in group]
        record: dict[str, Any] = {
            "ids": list(dict.fromkeys(filter(None, ids))),
            "name": escape_unprintable(names[group[0]]),
        }
        records.append(record | _collect_details(metadata, [times[row] for row in group]))

    unranked_specs = {row: source.specs[row] for group in source.unranked_groups for row in group}
    if unranked_specs:
        provenance = build_provenance(
            table, source.unranked_groups, unranked_specs, replace(run_metadata, since=since), jobs
        )
        flags = [""] * len(table) if run_metadata.since else get_optional_strings(table, BEFORE_SINCE_COLUMN)
        unranked_records = records[len(source.ranked_groups) :]
        for record, group, evidence in zip(unranked_records, source.unranked_groups, provenance.groups, strict=True):
            if any(flags[row] == "yes" for row in group):
                evidence["isOld"] = True
            if "earlierCopy" in evidence:
                evidence["earlierCopy"]["path"] = escape_unprintable(evidence["earlierCopy"]["path"])
            record |= {"provenance": evidence, "count": len(group)}
    return {
        "groups": records,
        "rowNoun": "post" if "row" in table or "file" not in table else "file",
        "hasGroups": "group" in table,
        **_summarise_times(times),
    }


def _get_photo_id(spec: CardSpec | None, name: str, metadata: Row) -> str | None:
    if spec:
        return spec.photo_id
    return compute_digest(escape_unprintable(metadata["text"], keep="\n")) if "text" in metadata and not name else None


@lru_cache(maxsize=4 * MAX_UNRANKED_FILES)
def _read_cached_geotag(path: str, photo_id: str) -> Geotag:
    """Watch mode rewrites the page often. ``photo_id``, the content digest, is only part of the cache key."""
    return read_geotag(path)


def _read_metadata(source: BriefTable, gps: bool) -> dict[int, Row]:
    selected_table = source.table.select_rows([row in source.specs for row in range(len(source.table))])
    metadata_by_row = dict(zip(sorted(source.specs), extract_metadata(selected_table), strict=True))
    for row, spec in source.specs.items():
        if gps and spec and "latitude" not in metadata_by_row[row]:
            geotag = _read_cached_geotag(spec.path, spec.photo_id)
            if geotag.latitude is not None:
                metadata_by_row[row] |= {"latitude": geotag.latitude, "longitude": geotag.longitude}
    return metadata_by_row


def _read_times(source: BriefTable) -> list[CaptureTime | None]:
    """Return the table's time of each row, or else that of its file. A cell that is not parsed has no readings."""
    cells = get_optional_strings(source.table, "time")
    times = parse_capture_times(cells)
    rows = zip(source.table.row_numbers, cells, times, strict=True)
    if invalid_rows := [(number, cell) for number, cell, item in rows if not (item or is_missing(cell))]:
        logging.getLogger("sipcv").warning(
            f"{source.table.path}: values of 'time' that are not a valid date cannot mark a photo as old "
            f"(write 2024-10-30 14:05): {format_row_errors(invalid_rows)}."
        )
    for row, spec in source.specs.items():
        if spec and not times[row]:
            times[row] = read_capture_time(spec.path, spec.photo_id)
        if cells[row] and not times[row]:
            times[row] = CaptureTime(cells[row], ())
    return times


def _collect_details(metadata: Sequence[Row], times: Iterable[CaptureTime | None]) -> dict[str, Any]:
    """Return the distinct values of each detail. Several values mean that the group's members disagree."""
    values_by_key: dict[str, list[Any]] = {
        "places": [escape_unprintable(row["place"], keep="\n") for row in metadata if "place" in row],
        "notes": [escape_unprintable(row["text"], keep="\n") for row in metadata if "text" in row],
        "positions": [(round(row["longitude"], 5), round(row["latitude"], 5)) for row in metadata if "latitude" in row],
        "times": _select_distinct_times(list(filter(None, times))),
    }
    details = {}
    for key, values in values_by_key.items():
        if distinct_values := list(dict.fromkeys(values)):
            details[key] = {"values": distinct_values[:_MAX_VALUES_PER_GROUP], "count": len(distinct_values)}
    return details


def _select_distinct_times(times: Sequence[CaptureTime]) -> list[str]:
    """Omit a time that another states in a different format, or with a time of day or a time zone added."""
    implied_readings = set()
    for reading in (reading for item in times for reading in item.readings):
        implied_readings |= {reading.replace(tzinfo=None), datetime.combine(reading.date(), time())} - {reading}
    texts_by_key: dict[object, str] = {}
    for item in times:
        if implied_readings.isdisjoint(item.readings):
            texts_by_key.setdefault(item.readings or item.text, escape_unprintable(item.iso_text))
    return list(texts_by_key.values())


def _summarise_times(times: Sequence[CaptureTime | None]) -> dict[str, Any]:
    """Return the earliest and latest unambiguous time, and the number of rows that have such a time."""
    valid_times = [item for item in times if item and len(item.readings) == 1]
    if not valid_times:
        return {"timeRange": [], "datedCount": 0}

    def get_start(item: CaptureTime) -> float:
        [reading] = item.readings
        return reading.replace(tzinfo=reading.tzinfo or UTC).timestamp()

    def get_end(item: CaptureTime) -> float:
        return get_start(item) + (86_399 if item.readings[0].time() == time() else 0)

    extremes = (min(valid_times, key=get_start), max(valid_times, key=get_end))
    return {"timeRange": [item.iso_text for item in extremes], "datedCount": len(valid_times)}
