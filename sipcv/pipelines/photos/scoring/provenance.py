"""The columns that say whether a scored photo is current: ``before_since``, and those of its earlier copy."""

import os
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sipcv._compute.threads import map_in_threads
from sipcv.io.files.archives import get_archive_sort_key
from sipcv.io.files.discovery import FileEntry
from sipcv.io.tables.writers import Row
from sipcv.pipelines._shared.execution.tasks import OK
from sipcv.pipelines._shared.output_schemas import INDEX_COLUMNS
from sipcv.pipelines.photos.capture_times import (
    CaptureTime,
    is_before,
    parse_capture_times,
    read_capture_time,
    select_earliest,
)
from sipcv.pipelines.photos.results import BEFORE_SINCE_COLUMN, EARLIER_COPY_COLUMN
from sipcv.pipelines.photos.scoring.earlier_copies import SearchOutcome, build_index_cells
from sipcv.pipelines.photos.scoring.rows import ScoredSource

_CELLS_BY_OUTCOME = {True: "yes", False: "no", None: None}


class AnnotatedRows(NamedTuple):
    """The selected rows, and the `RunMetadata.duplicate_times` of their groups."""

    rows: list[Row]
    duplicate_times: dict[str, str]


def annotate_items(
    items: Sequence[ScoredSource],
    selected_count: int,
    since: str | None,
    outcomes: Sequence[SearchOutcome] | None,
    jobs: int | None,
) -> AnnotatedRows:
    """Return copies of the first ``selected_count`` rows, with the cells for ``since`` and the search ``outcomes``.

    The other items are duplicates that the selection excluded. Their evidence applies to their group's selected rows.
    """
    needs_time = [
        bool(since or index >= selected_count or (outcomes and outcomes[index].matches)) for index in range(len(items))
    ]
    times = _read_item_times(items, needs_time, jobs)
    rows = [dict(item.row) for item in items]
    for index, row in enumerate(rows):
        if since:
            row.update(_build_since_cells(row, times[index], since))
        if outcomes:
            row.update(build_index_cells(outcomes[index], times[index]))
    return _merge_duplicates(rows, times, selected_count)


def _read_item_times(
    items: Sequence[ScoredSource], is_needed: Sequence[bool], jobs: int | None
) -> list[CaptureTime | None]:
    """Return the earlier of each row's time and its file's own. A file is read only where ``is_needed`` is true."""

    def read_file_time(index: int) -> CaptureTime | None:
        source = items[index].source
        if items[index].status != OK or not isinstance(source, FileEntry):
            return None
        return read_capture_time(os.path.abspath(source.path), items[index].photo_id or source.signature)

    if not any(is_needed):
        return [None] * len(items)
    times = parse_capture_times([item.row.get("time") for item in items])
    indices = [index for index, flag in enumerate(is_needed) if flag]
    indices.sort(key=lambda index: get_archive_sort_key(items[index].row["file"] or ""))
    for index, file_time in zip(indices, map_in_threads(read_file_time, indices, jobs), strict=True):
        times[index] = select_earliest([times[index], file_time])
    return times


def _build_since_cells(row: Row, time: CaptureTime | None, since: str) -> Row:
    """Return the ``before_since`` cell, and the time cell, in which a table's time takes precedence."""
    return {
        "time": row.get("time") or (time.text if time else None),
        BEFORE_SINCE_COLUMN: _CELLS_BY_OUTCOME[is_before(time, datetime.fromisoformat(since))],
    }


def _merge_duplicates(rows: list[Row], times: list[CaptureTime | None], selected_count: int) -> AnnotatedRows:
    """Return the first ``selected_count`` rows, with the evidence of the others, their excluded duplicates."""
    indices_by_group = defaultdict(list)
    for index in range(selected_count, len(rows)):
        indices_by_group[rows[index]["group"]].append(index)
    selected_rows = rows[:selected_count]
    evidence_by_group: dict[int, Row] = defaultdict(dict)
    for duplicate in rows[selected_count:]:
        _inherit_evidence(evidence_by_group[duplicate["group"]], duplicate)
    for row in selected_rows:
        _inherit_evidence(row, evidence_by_group.get(row["group"], {}))
    duplicate_times = {}
    for group, indices in indices_by_group.items():
        if time := select_earliest(times[index] for index in indices):
            duplicate_times[str(group)] = time.text
    return AnnotatedRows(selected_rows, duplicate_times)


def _inherit_evidence(row: Row, duplicate: Row) -> None:
    if duplicate.get(BEFORE_SINCE_COLUMN) == "yes":
        row[BEFORE_SINCE_COLUMN] = "yes"
    if duplicate.get(EARLIER_COPY_COLUMN) and not row.get(EARLIER_COPY_COLUMN):
        row.update({column: duplicate[column] for column in INDEX_COLUMNS})
