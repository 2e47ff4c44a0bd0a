"""The input of the review page: scores from a CSV file or from memory, with the metadata of their run."""

import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sipcv.io.storage.run_record import RunMetadata, read_first_seen, read_run_metadata
from sipcv.io.tables.table import Table, check_table_size, format_cell, parse_float, read_table
from sipcv.pipelines.photos.model.ontology import BUILT_IN_RULES, RESERVED_NAMES
from sipcv.pipelines.photos.results import Scores
from sipcv.pipelines.photos.review.video_views import read_video_peaks
from sipcv.pipelines.photos.video_peaks import VideoKey, VideoPeaks

_NON_SCORE_COLUMNS = (*RESERVED_NAMES, "row", "id", "text", "place", "photo_id", "first_seen")
_BUILT_IN_CONCEPTS = {name for derived, rule in BUILT_IN_RULES.items() for name in (derived, *rule.operands)}


@dataclass(frozen=True)
class TypedTable(Table):
    """A table of in-memory rows, whose cells keep their Python types. Floats are never formatted and parsed back."""

    rows: list[list[Any]]

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, object]], path: Path) -> Self:
        names = list(dict.fromkeys(name for row in rows for name in row))
        header = read_table([dict.fromkeys(names)])  # Validates and normalises the column names.
        check_table_size(header.path, len(rows), len(rows) * len(names))
        cells = [list(map(row.get, names)) for row in rows]
        return cls(path, header.columns, cells, list(range(1, len(rows) + 1)), names)

    def get_raw_cells(self, column: str) -> list[str]:
        return list(map(format_cell, super().get_raw_cells(column)))

    def parse_floats(self, column: str, allow_ambiguous_comma: bool = False) -> list[float | None]:
        values: list[Any] = super().get_raw_cells(column)
        if all(value is None or (isinstance(value, float) and math.isfinite(value)) for value in values):
            return values
        # A caller's own rows may contain text, such as the output of `csv.DictReader`.
        return super().parse_floats(column, allow_ambiguous_comma)


@dataclass(frozen=True, kw_only=True)
class ReviewInput:
    """The scores that a review page shows.

    Attributes
    ----------
    table : Table
        One row per photo or post.
    source_path : Path
        The page's title, and the key of its visit history in the browser.
    run_metadata : RunMetadata
        Empty if the scores have no run record.
    first_seen : dict of str to str
        The time at which each photo id was first scored.
    video_peaks : dict
        The best frame and intervals of each concept of each video. Empty if the scores have no run record.
    training_command : str or None
        Overrides the command that the page suggests for training on its annotations.
    heat_map_note : str or None
        Disables heat maps, and states the reason.
    """

    table: Table
    source_path: Path
    run_metadata: RunMetadata = field(default_factory=RunMetadata)
    first_seen: dict[str, str] = field(default_factory=dict)
    video_peaks: dict[VideoKey, VideoPeaks] = field(default_factory=dict)
    training_command: str | None = None
    heat_map_note: str | None = None

    @classmethod
    def from_csv(cls, path: Path) -> Self:
        run_metadata = read_run_metadata(path)
        table = read_table(path, "file", "status")
        if run_metadata is None:
            return cls(table=table, source_path=path)
        return cls(
            table=table,
            source_path=path,
            run_metadata=run_metadata,
            first_seen=read_first_seen(path, include_missing=False),
            video_peaks=read_video_peaks(path, run_metadata) if "seconds" in table else {},
        )

    @classmethod
    def from_rows(cls, rows: Sequence[Mapping[str, object]], page_path: Path, source_path: Path | None = None) -> Self:
        """Wrap in-memory rows, whose file paths are relative to their base directory or the working directory."""
        base_directory = rows.run_metadata.base_directory if isinstance(rows, Scores) else None
        located_rows = [_prefix_file(row, base_directory) for row in rows] if base_directory else rows
        table = TypedTable.from_rows(located_rows, Path(page_path.name))
        source_path = source_path or table.path
        if isinstance(rows, Scores):
            return cls(
                table=table,
                source_path=source_path,
                run_metadata=rows.run_metadata,
                first_seen=rows.first_seen,
                video_peaks=rows.video_peaks,
            )
        return cls(table=table, source_path=source_path)


def extract_scores(table: Table, run_metadata: RunMetadata) -> dict[str, NDArray[np.float64]]:
    """Return the scores of each concept, of shape (n_rows,), from a table whose rows all have the status "ok"."""
    concepts = _infer_concepts(table) if run_metadata.thresholds is None else list(run_metadata.thresholds)
    concepts = [name for name in concepts if name and name in table]
    if not concepts:
        raise ValueError(f"{table.path} has no column of scores")
    scores = {name: np.array(table.parse_floats(name), float) for name in concepts}
    if "model" in table:  # A prompt's column is empty in the rows that were not reranked.
        scores = {name: np.nan_to_num(values) for name, values in scores.items()}
    for name, values in scores.items():
        is_valid = (values >= 0) & (values <= 1)
        if not is_valid.all():
            table.reject_rows((~is_valid).tolist(), table.get_strings(name), f"{name!r} must be a score from 0 to 1")
    return scores


def get_optional_strings(table: Table, column: str) -> list[str]:
    return table.get_strings(column) if column in table else [""] * len(table)


def _prefix_file(row: Mapping[str, object], directory: Path) -> Mapping[str, object]:
    name = row.get("file")
    return {**row, "file": os.path.join(directory, str(name))} if name else row


def _infer_concepts(table: Table) -> list[str]:
    """Return the columns that are concepts. In a table of photos, any after ``group`` were added by the user."""
    columns = table.columns
    if columns[0] == "file":
        columns = list(takewhile(lambda name: name != "group", columns))
    concepts = []
    for index, name in enumerate(columns):
        if not name or name in _NON_SCORE_COLUMNS:
            continue
        if name in _BUILT_IN_CONCEPTS or _is_score_column(table, index):
            concepts.append(name)
        else:
            logging.getLogger("sipcv").info(
                f"{table.path}: the column {name!r:.60} has no scores, so it is not ranked."
            )
    return concepts


def _is_score_column(table: Table, index: int) -> bool:
    """Return whether at least half of the cells are from 0 to 1. `extract_scores` then rejects any others by row."""
    cells: list[Any] = [row[index] for row in table.rows]
    if cells and "model" in table:  # A prompt's column is empty in the rows that were not reranked.
        cells = [cell for cell in cells if cell not in (None, "")] or cells
    values = (cell if isinstance(cell, float) else parse_float(format_cell(cell)) for cell in cells)
    return 2 * sum(0 <= value <= 1 for value in values) >= len(cells)
