"""The still and the intervals that a video's card shows under each concept."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from sipcv.io.storage.run_record import RunMetadata, read_values_by_key
from sipcv.io.tables.table import Table
from sipcv.pipelines.photos.model.ontology import Rule
from sipcv.pipelines.photos.results import VIDEO_INTERVALS_COLUMN
from sipcv.pipelines.photos.video_peaks import (
    FRAMES_KEY,
    VideoInterval,
    VideoKey,
    VideoPeaks,
    find_video_peaks,
    make_video_key,
    parse_video_intervals,
)


class VideoView(NamedTuple):
    """A video under one concept.

    Attributes
    ----------
    concept : str
        The concept under which the page shows this view.
    seconds : float
        The time of the still.
    intervals : tuple of VideoInterval
        The best comes first.
    source_concept : str or None
        The concept that selected the still and the intervals, or None if it is unknown. It is ``concept`` unless the
        frame scores are unavailable.
    """

    concept: str
    seconds: float
    intervals: tuple[VideoInterval, ...]
    source_concept: str | None


def read_video_peaks(table_path: Path, run_metadata: RunMetadata) -> dict[VideoKey, VideoPeaks]:
    """Compute the peaks of the videos in the run record of ``table_path``."""
    rules = {name: Rule(*rule) for name, rule in run_metadata.rules.items()}
    trained_concepts = {operand for rule in rules.values() for operand in rule.operands} - rules.keys()
    peaks_by_key = {}
    for path, frames in read_values_by_key(table_path, FRAMES_KEY):
        _, probabilities = frames[0]
        # Another output that shares the record may have replaced its results with those of another model.
        if trained_concepts <= probabilities.keys():
            peaks = find_video_peaks(frames, rules, run_metadata.thresholds or {})
            if peaks:
                peaks_by_key[make_video_key(path, peaks)] = peaks
    return peaks_by_key


def build_video_views(
    table: Table,
    paths: Sequence[str | None],
    concepts: list[str],
    sort_concept: str | None,
    peaks_by_key: Mapping[VideoKey, VideoPeaks],
) -> list[tuple[VideoView, ...]]:
    """Return one view per concept for each row of ``table`` that is a video, and none for the other rows."""
    if "seconds" not in table:
        return [()] * len(table)
    if len(concepts) == 1:
        sort_concept = sort_concept or concepts[0]
    cells = table.get_strings(VIDEO_INTERVALS_COLUMN) if VIDEO_INTERVALS_COLUMN in table else [""] * len(table)
    score_rows = zip(*map(table.parse_floats, concepts), strict=True)
    views: list[tuple[VideoView, ...]] = []
    for path, seconds, cell, scores in zip(paths, table.parse_floats("seconds"), cells, score_rows, strict=True):
        if path is None or seconds is None:
            views.append(())
            continue
        peaks = peaks_by_key.get((os.path.basename(path), scores[0] or 0), {})
        row_views = []
        for concept, score in zip(concepts, scores, strict=True):
            if concept in peaks and peaks[concept].score == score:
                row_views.append(VideoView(concept, peaks[concept].seconds, peaks[concept].intervals, concept))
            else:
                row_views.append(_make_table_view(concept, seconds, cell, sort_concept))
        views.append(tuple(row_views))
    return views


def _make_table_view(concept: str, seconds: float, cell: str, sort_concept: str | None) -> VideoView:
    """Return a view from the table's own cells, which describe only ``sort_concept``."""
    intervals = parse_video_intervals(cell) if sort_concept in (concept, None) else []
    if intervals:
        best_interval = min(intervals, key=lambda interval: abs(interval.peak - seconds))
        intervals.sort(key=lambda interval: interval != best_interval)
    return VideoView(concept, seconds, tuple(intervals), sort_concept)
