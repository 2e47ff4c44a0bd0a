"""The evidence that a photo on the review page is not current: an old capture time, or an earlier copy in an index."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any, NamedTuple

from sipcv._compute.threads import map_in_threads
from sipcv.io.files.text import escape_unprintable
from sipcv.io.storage.run_record import RunMetadata
from sipcv.io.tables.table import Table
from sipcv.pipelines.photos.capture_times import (
    MAX_AGE_DAYS,
    CaptureTime,
    infer_since,
    is_before,
    parse_capture_times,
    read_capture_time,
    select_earliest,
)
from sipcv.pipelines.photos.results import (
    BEFORE_SINCE_COLUMN,
    EARLIER_COPY_COLUMN,
    EARLIER_COPY_ID_COLUMN,
    EARLIER_COPY_TIME_COLUMN,
    INDEX_SEARCH_COLUMN,
    LATER_MATCH,
    MATCH,
    NO_MATCH,
    NOT_SEARCHED,
)
from sipcv.pipelines.photos.review.cards import CardSpec
from sipcv.pipelines.photos.review.inputs import get_optional_strings


class Provenance(NamedTuple):
    """The page data on age and earlier copies.

    Attributes
    ----------
    groups : list of dict
        The evidence of each group, from all of its members. A key is absent if there is no such evidence.
    times : dict of int to CaptureTime
        The earliest time of each row that has one, by row index.
    summary : dict
        The date that was applied, and the counts for the brief.
    """

    groups: list[dict[str, Any]]
    times: dict[int, CaptureTime]
    summary: dict[str, Any]


def build_provenance(
    table: Table,
    groups: Sequence[Sequence[int]],
    specs: dict[int, CardSpec | None],
    run_metadata: RunMetadata,
    jobs: int | None,
) -> Provenance:
    """Collect the evidence on ``groups``, which list row indices of ``table``. ``specs`` has the file of each row."""
    table_times = parse_capture_times(get_optional_strings(table, "time"))
    times = _read_row_times(table_times, specs, jobs)
    group_names = get_optional_strings(table, "group")
    duplicate_times = parse_capture_times([run_metadata.duplicate_times.get(group_names[rows[0]]) for rows in groups])
    group_times = [
        select_earliest([duplicate_time, *map(times.get, rows)])
        for rows, duplicate_time in zip(groups, duplicate_times, strict=True)
    ]
    # The times of posts date the event even if all of their dated files are old.
    reference_times = [table_times[rows[0]] or time for rows, time in zip(groups, group_times, strict=True)]
    since = run_metadata.since or infer_since(filter(None, reference_times))
    # A table that was copied without its run record keeps the outcome of `since`, but not the date.
    stored_flags = [""] * len(table) if run_metadata.since else get_optional_strings(table, BEFORE_SINCE_COLUMN)

    evidence = _collect_index_evidence(table, groups)
    undated_count = 0
    for rows, time, group_evidence in zip(groups, group_times, evidence, strict=True):
        is_old = is_before(time, datetime.fromisoformat(since))
        undated_count += is_old is None
        if is_old or any(stored_flags[row] == "yes" for row in rows):
            group_evidence["isOld"] = True
        if time:
            group_evidence["time"] = time.iso_text
            age_days = (date.today() - time.latest_date).days
            if age_days > MAX_AGE_DAYS:
                group_evidence["ageDays"] = age_days
    summary = {
        "since": since,
        "isSinceInferred": not run_metadata.since,
        "hasStoredFlags": "yes" in stored_flags,
        "hasIndex": INDEX_SEARCH_COLUMN in table or EARLIER_COPY_COLUMN in table,
        "groupCount": len(groups),
        "undatedCount": undated_count,
        "oldCount": sum("isOld" in item for item in evidence),
        "copyCount": sum("earlierCopy" in item for item in evidence),
        "unsearchedCount": sum("searchFailure" in item for item in evidence),
    }
    return Provenance(evidence, times, summary)


def _read_row_times(
    table_times: Sequence[CaptureTime | None], specs: dict[int, CardSpec | None], jobs: int | None
) -> dict[int, CaptureTime]:
    """Return the earlier of the table's time and the file's own, since a new post may contain an old photo."""

    def read_file_time(spec: CardSpec | None) -> CaptureTime | None:
        return read_capture_time(spec.path, spec.photo_id) if spec else None

    times = {}
    for row, file_time in zip(specs, map_in_threads(read_file_time, specs.values(), jobs), strict=True):
        if time := select_earliest([table_times[row], file_time]):
            times[row] = time
    return times


def _collect_index_evidence(table: Table, groups: Sequence[Sequence[int]]) -> list[dict[str, Any]]:
    paths = get_optional_strings(table, EARLIER_COPY_COLUMN)
    copy_times = get_optional_strings(table, EARLIER_COPY_TIME_COLUMN)
    parsed_copy_times = parse_capture_times(copy_times)  # A spreadsheet may have saved them in a local format.
    copy_ids = get_optional_strings(table, EARLIER_COPY_ID_COLUMN)
    outcomes = get_optional_strings(table, INDEX_SEARCH_COLUMN)
    evidence: list[dict[str, Any]] = []
    for rows in groups:
        matched_rows = [row for row in rows if paths[row]]
        failures = [outcomes[row] for row in rows if outcomes[row] not in (MATCH, NO_MATCH, LATER_MATCH)]
        if matched_rows:
            row = matched_rows[0]
            copy_time = parsed_copy_times[row]
            time_text = copy_time.iso_text if copy_time else escape_unprintable(copy_times[row])
            evidence.append({"earlierCopy": {"path": paths[row], "id": copy_ids[row], "time": time_text}})
        elif failures and INDEX_SEARCH_COLUMN in table:
            reason = failures[0].removeprefix(NOT_SEARCHED).strip(": ") or "no result in the table"
            evidence.append({"searchFailure": escape_unprintable(reason)})
        elif any(outcomes[row] == LATER_MATCH for row in rows):
            evidence.append({"hasLaterCopy": True})
        else:
            evidence.append({})
    return evidence
