"""Labelled photos, read from tables or from directories with one subdirectory per class."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.files.discovery import find_files
from sipcv.io.files.file_types import is_image_file
from sipcv.io.files.system_files import is_system_directory
from sipcv.io.tables.columns import normalise_column_name
from sipcv.io.tables.table import Table, TableSource, read_table
from sipcv.pipelines._shared.evaluation.splits import ColumnarDataset, select_split
from sipcv.pipelines._shared.path_resolution import find_photos_by_id, resolve_table_paths

MAX_PHOTOS = 100_000
_CLASS_COLUMNS = ("label", "class")
_NON_TARGET_NAMES = ("", "file", "photo_id", "split", "group", "event", "class")
_logger = logging.getLogger("sipcv")

LabelSources = TableSource | Sequence[FilePath]
"""One or more tables or directories, or rows as dicts."""


@dataclass(frozen=True)
class PhotoDataset(ColumnarDataset):
    """Photo paths with their labels, one row per photo.

    ``origins`` identify the rows in messages. ``labels`` are 1, 0, or NaN for unlabelled. An empty string in
    ``groups`` or ``events`` means unknown.
    """

    files: NDArray[np.object_]
    origins: NDArray[np.object_]
    groups: NDArray[np.object_]
    events: NDArray[np.object_]
    labels: dict[str, NDArray[np.float64]]


def read_labels(
    sources: LabelSources,
    targets: Sequence[str],
    split: str | None,
    default_split: str,
    require_all_targets: bool = True,
    unlabelled: bool = False,
) -> PhotoDataset:
    """Read the photos that have a label for any of ``targets`` or, with ``unlabelled``, all photos.

    If ``require_all_targets`` is False, a target that no table contains is ignored.
    """
    tables = [_read_label_table(source) for source in to_source_list(sources)]
    available_targets = list(dict.fromkeys(chain.from_iterable(map(_list_available_targets, tables))))
    class_names = set(chain.from_iterable(map(_get_row_classes, tables)))
    tables = [select_split(table, split, default_split) for table in tables]

    targets = list(dict.fromkeys(map(normalise_column_name, targets)))
    present_targets = [target for target in targets if target in available_targets]
    missing_targets = [target for target in targets if target not in available_targets]
    hint = f"available targets: {', '.join(available_targets[:30]) or 'none'}"
    if not targets:
        raise OptionError(f'set `start_from="default"` to correct that model, or name a concept with `target`; {hint}')
    if missing_targets and (require_all_targets or not present_targets):
        error_type = OptionError if require_all_targets else ValueError
        source_names = " with ".join(str(table.path) for table in tables)
        raise error_type(f"{source_names} has no labels for {' or '.join(map(repr, missing_targets))}; {hint}")
    return concatenate_datasets([_build_dataset(table, present_targets, class_names, unlabelled) for table in tables])


def concatenate_datasets(datasets: Sequence[PhotoDataset]) -> PhotoDataset:
    """Concatenate the rows of datasets that have the same targets."""
    photo_count = sum(map(len, datasets))
    if photo_count > MAX_PHOTOS:
        raise ValueError(f"there are {photo_count:,} labelled photos, and the limit is {MAX_PHOTOS:,}")
    labels = {}
    for name in datasets[0].labels:
        labels[name] = np.concatenate([dataset.labels[name] for dataset in datasets])
    return PhotoDataset(
        files=np.concatenate([dataset.files for dataset in datasets]),
        origins=np.concatenate([dataset.origins for dataset in datasets]),
        groups=np.concatenate([dataset.groups for dataset in datasets]),
        events=np.concatenate([dataset.events for dataset in datasets]),
        labels=labels,
    )


def to_source_list(sources: Any) -> list[TableSource]:
    """Convert `LabelSources` to a list with one element per table or directory."""
    is_single_source = isinstance(sources, str | os.PathLike) or all(isinstance(item, Mapping) for item in sources)
    return [sources] if is_single_source else list(sources)


def iter_boolean_columns(sources: LabelSources) -> Iterator[str]:
    """Yield the names of the columns that contain only yes and no."""
    for source in to_source_list(sources):
        table = _read_label_table(source)
        for name in _list_available_targets(table):
            if table.columns.count(name) == 1 and table.is_boolean_column(name):
                yield name


def _read_label_table(source: TableSource) -> Table:
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        return _read_class_directories(Path(source))
    return read_table(source, "file")


def _read_class_directories(directory: Path) -> Table:
    """Return a table of the images in each subdirectory, with the subdirectory's name as their class."""
    rows = []
    for child in sorted(directory.resolve().iterdir()):
        if child.is_dir() and not child.name.startswith(".") and not is_system_directory(child.name):
            rows += [[entry.path, child.name] for entry in find_files([child]) if is_image_file(entry.path)]
    if not rows:
        raise ValueError(f"{directory} must contain one subdirectory of photos per class, such as flood and other")
    return Table(directory, ["file", "class"], rows, list(range(1, len(rows) + 1)))


def _build_dataset(table: Table, targets: list[str], class_names: set[str], include_unlabelled: bool) -> PhotoDataset:
    labels = {target: _parse_target_labels(table, target, class_names) for target in targets}
    has_label = ~np.isnan(list(labels.values())).all(axis=0)
    is_selected = np.asarray(has_label | include_unlabelled)
    row_indices = np.flatnonzero(is_selected)
    table = table.select_rows(is_selected)
    if not 0 < len(table) <= MAX_PHOTOS:
        raise ValueError(f"{table.path} has {len(table):,} labelled photos, and it must have 1 to {MAX_PHOTOS:,}")

    paths = resolve_table_paths(table)
    if "photo_id" in table:
        # Annotations from the review page identify a photo by content, so it is found even after a move.
        paths = find_photos_by_id(table.get_raw_cells("file"), paths, table.get_strings("photo_id"), table.path)
        is_found = np.array([path is not None for path in paths])
        missing_names = list(compress(table.get_strings("file"), ~is_found))
        if missing_names:
            _logger.warning(
                f"Skipped {len(missing_names):,} marked photos that cannot be found, such as {missing_names[0]}."
            )
        if is_found.any():
            row_indices = row_indices[is_found]
            table = table.select_rows(is_found)
            paths = list(compress(paths, is_found))
    table.reject_rows([path is None for path in paths], table.get_strings("file"), "no such file")

    origins = paths
    if not table.path.is_dir():
        origins = [f"row {number} ({path})" for number, path in zip(table.row_numbers, paths, strict=True)]
    return PhotoDataset(
        files=np.array(paths, object),
        origins=np.array(origins, object),
        groups=table.get_optional_categories("group"),
        events=table.get_optional_categories("event" if "event" in table else "source"),
        labels={name: values[row_indices] for name, values in labels.items()},
    )


def _get_row_classes(table: Table) -> list[str]:
    """Return the class name of each row, which is empty if the table has no class column."""
    for column in _CLASS_COLUMNS:
        if column in table:
            return list(map(normalise_column_name, table.get_categories(column)))
    return [""] * len(table)


def _list_available_targets(table: Table) -> list[str]:
    names = dict.fromkeys([*table.columns, *_get_row_classes(table)])
    return [name for name in names if name not in _NON_TARGET_NAMES]


def _parse_target_labels(table: Table, target: str, class_names: set[str]) -> NDArray[np.float64]:
    """Return the labels in the column ``target`` or, if it is in ``class_names``, one-vs-rest labels of the classes."""
    if target in table:
        return np.array(table.parse_booleans(target), float)
    is_class = target in class_names
    return np.array([name == target if name and is_class else None for name in _get_row_classes(table)], float)
