"""Read labelled clips and their class hierarchy from a table or from a VGGSound list."""

import logging
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.io.files.text import read_text
from sipcv.io.tables.table import Table, TableSource, read_table
from sipcv.pipelines._shared.evaluation.splits import ColumnarDataset, merge_groups, select_split
from sipcv.pipelines._shared.path_resolution import resolve_path, resolve_table_paths

_MAX_CLIPS = 20_000
_MAX_FINE_CLASSES = 60
_PAPER_CLASSES = {
    "natural disasters": ["hail", "thunder", "tornado roaring", "volcano explosion"],
    "conflicts": ["cap gun shooting", "machine gun shooting", "missile launch"],
    "disaster alerts": [
        "ambulance siren",
        "civil defense siren",
        "fire truck siren",
        "police car (siren)",
        "smoke detector beeping",
    ],
}
_PAPER_HIERARCHY = {fine: coarse for coarse, fine_classes in _PAPER_CLASSES.items() for fine in fine_classes}

Hierarchy = dict[str, str]
"""The coarse class of each fine class."""


@dataclass(frozen=True)
class ClipDataset(ColumnarDataset):
    """For each clip, its path, the name of its fine class, and the index of its group."""

    files: NDArray[np.object_]
    fine: NDArray[np.object_]
    groups: NDArray[np.intp]


def read_clips(
    source: TableSource,
    clip_directory: FilePath | None,
    split: str | None,
    default_split: str,
    hierarchy: Hierarchy | None = None,
) -> tuple[ClipDataset, Hierarchy]:
    """Return the labelled clips and their hierarchy: ``hierarchy`` if given, else the table's, else the paper's."""
    table, is_vggsound = _read_clip_table(source)
    table = select_split(table, split, default_split)
    fine_column = next((name for name in ("fine", "label", "class") if name in table), "fine")
    if not hierarchy:
        hierarchy = _parse_hierarchy(table, fine_column) if "coarse" in table else _PAPER_HIERARCHY

    class_names = table.get_categories(fine_column)
    if not is_vggsound:  # VGGSound's lists contain about 300 other classes.
        is_unknown = [name and name not in hierarchy for name in class_names]
        table.reject_rows(is_unknown, class_names, "a class that is not in the hierarchy (add a coarse column)")
    table = table.select_rows([name in hierarchy for name in class_names])

    if clip_directory:
        files = [resolve_path(name, Path(clip_directory)) for name in table.get_raw_cells("file")]
    else:
        files = resolve_table_paths(table)
    if is_vggsound and any(files) and None in files:  # Many of its videos have been removed from YouTube.
        logging.getLogger("sipcv").warning("Skipped %d listed videos that were not found.", files.count(None))
        table = table.select_rows(files)
        files = list(filter(None, files))
    is_missing = [file is None for file in files]
    table.reject_rows(is_missing, table.get_strings("file"), "no such file (set `folder` to the clips' directory)")
    if not 0 < len(table) <= _MAX_CLIPS:
        raise ValueError(
            f"{table.path} must have 1 to {_MAX_CLIPS:,} clips of the hierarchy's classes, got {len(table):,}"
        )

    paths = np.array(files, object)
    fine_classes = np.array(table.get_categories(fine_column), object)
    groups = merge_groups(table.get_optional_categories("group"), paths)
    return ClipDataset(paths, fine_classes, groups), hierarchy


def read_hierarchy(source: TableSource) -> Hierarchy:
    """Read a table with the columns ``coarse`` and ``fine``."""
    return _parse_hierarchy(read_table(source, "fine"), "fine")


def _parse_hierarchy(table: Table, fine_column: str) -> Hierarchy:
    pairs = list(zip(table.get_categories(fine_column), table.get_categories("coarse"), strict=True))
    # Reversed, so that the first row of each fine class takes precedence.
    hierarchy = {fine: coarse for fine, coarse in reversed(pairs) if fine and coarse}
    is_invalid = [fine and (fine not in hierarchy or coarse not in ("", hierarchy[fine])) for fine, coarse in pairs]
    descriptions = [f"{fine} in {coarse}" for fine, coarse in pairs]
    table.reject_rows(is_invalid, descriptions, "each fine class must have exactly one coarse class")
    if len(hierarchy) > _MAX_FINE_CLASSES:
        raise ValueError(f"{table.path} must have at most {_MAX_FINE_CLASSES} fine classes, got {len(hierarchy):,}")
    return hierarchy


def _read_clip_table(source: TableSource) -> tuple[Table, bool]:
    """Return the table, and whether it is a VGGSound list.

    These have no header. Their rows are either ``<id>_<start>.mp4,label`` or ``id,start,label,split``.
    """
    prefix = read_text(Path(source)).lstrip()[:200] if isinstance(source, str | os.PathLike) else ""
    if re.match(r'"?[\w-]{11}_\d{6}\.mp4"?,', prefix):
        table = read_table(source, default_columns=["file", "fine"])
        rows = [[*row[:2], row[0].strip()[:11]] for row in table.rows]
        return replace(table, columns=[*table.columns, "group"], rows=rows), True
    if re.match(r'"?[\w-]{11}"?,\d+,', prefix):
        table = read_table(source, default_columns=["group", "start", "fine", "split"])
        rows = [[*row[:4], f"{row[0]}_{row[1].strip():0>6}.mp4"] for row in table.rows]
        return replace(table, columns=[*table.columns, "file"], rows=rows), True
    return read_table(source, "file"), False
