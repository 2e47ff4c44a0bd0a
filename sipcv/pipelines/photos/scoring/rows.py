"""Conversion of task results into output rows, and the columns of those rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sipcv._compute.threads import map_in_threads
from sipcv.io.files.archives import get_archive_sort_key, is_file
from sipcv.io.files.discovery import FileEntry
from sipcv.io.media.geotags import Geotag, read_geotag
from sipcv.io.storage.run_record import TaskResult
from sipcv.io.tables.writers import Row
from sipcv.pipelines._shared.execution.tasks import CRASHED, OK, OTHER, SKIPPED
from sipcv.pipelines._shared.output_schemas import SCORES_SCHEMA
from sipcv.pipelines._shared.sources import Source
from sipcv.pipelines.photos.results import VIDEO_INTERVALS_COLUMN
from sipcv.pipelines.photos.scoring.plan import ScoringPlan
from sipcv.pipelines.photos.video_peaks import (
    FRAMES_KEY,
    VideoPeaks,
    compute_image_scores,
    find_video_peaks,
    format_video_intervals,
)


@dataclass(slots=True)
class ScoredSource:
    """The result of scoring one file or in-memory image.

    Attributes
    ----------
    source : FileEntry, image or None
        None for a streamed image that has been released.
    status : str
        The status of the first stage.
    row : dict
        The output row. It is empty for a non-image file or a skipped video.
    photo_id : str
        The content digest. It is empty if the source is not in a run record.
    first_seen : str or None
        The UTC time, in ISO format, at which ``photo_id`` was first scored.
    video_peaks : dict of str to ConceptPeaks, or None
        The best frame and intervals of each concept of a video. ``row`` has only those of the sort concept.
    """

    source: Source | None
    status: str
    row: Row
    photo_id: str
    first_seen: str | None = None
    video_peaks: VideoPeaks | None = None


def build_row(plan: ScoringPlan, source: Source | None, result: TaskResult) -> Row:
    """Return the row of a first-stage result, with ``group`` unset, or an empty dict if the source has no row."""
    if result.status in (OTHER, SKIPPED):
        return {}
    row: Row = {"file": source.path if isinstance(source, FileEntry) else None, "status": result.status}
    row |= dict.fromkeys(plan.thresholds)
    if plan.reranker:
        row["model"] = plan.model_name if result.status == OK else None
    row["group"] = None
    row["error"] = None
    return row | (compute_scores(result.values, plan) if result.status == OK else result.values)


def compute_scores(values: dict[str, Any], plan: ScoringPlan) -> Row:
    """Return the rounded score of every concept, including derived ones, from the values of a successful result."""
    if FRAMES_KEY not in values:
        return {**compute_image_scores(values, plan.rules)}
    peaks = find_video_peaks(values[FRAMES_KEY], plan.rules, plan.thresholds)
    row: Row = {name: concept_peaks.score for name, concept_peaks in peaks.items()}
    row["seconds"] = peaks[plan.sort_concept].seconds
    row[VIDEO_INTERVALS_COLUMN] = format_video_intervals(peaks[plan.sort_concept].intervals) or None
    return row


def compute_video_peaks(values: dict[str, Any], plan: ScoringPlan) -> VideoPeaks | None:
    """Return None unless ``values`` are those of a scored video."""
    return find_video_peaks(values[FRAMES_KEY], plan.rules, plan.thresholds) if FRAMES_KEY in values else None


def build_columns(plan: ScoringPlan, rows: Iterable[Row], extra_columns: Sequence[str] = ()) -> list[str]:
    score_columns = list(plan.thresholds)
    detail_columns = list(extra_columns)
    if any(row.get("seconds") is not None for row in rows):
        score_columns.append("seconds")
        detail_columns.insert(0, VIDEO_INTERVALS_COLUMN)
    if plan.reranker:
        score_columns.append("model")
    return SCORES_SCHEMA.build_columns(scores=score_columns, details=detail_columns)


def add_geotags(rows: list[Row], jobs: int | None) -> None:
    """Add the position and time of each file, in place. They are read after scoring, so no run record contains them."""
    untagged_rows = [row for row in rows if "latitude" not in row]
    untagged_rows.sort(key=lambda row: get_archive_sort_key(row["file"] or ""))
    for row, geotag in zip(untagged_rows, map_in_threads(_read_row_geotag, untagged_rows, jobs), strict=True):
        row.update(geotag._asdict())


def _read_row_geotag(row: Row) -> Geotag:
    is_readable = row["file"] and row["status"] != CRASHED and is_file(row["file"])
    return read_geotag(row["file"]) if is_readable else Geotag()
