"""Location, time and text of photos, read from a table that a survey tool or `posts collect` wrote."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

from sipcv._types import FilePath
from sipcv.io.files.digests import compute_digest
from sipcv.io.tables.columns import SURVEY_ALIASES, normalise_column_name
from sipcv.io.tables.table import Table, TableSource, format_row_errors, is_missing, read_table
from sipcv.io.tables.writers import Row
from sipcv.pipelines._shared.survey.headings import Column, format_headings, is_survey_header, parse_column_names
from sipcv.pipelines._shared.survey.matching import PhotoMatcher, split_path, to_attachment_name
from sipcv.pipelines._shared.survey.selection import ColumnSelector
from sipcv.pipelines._shared.survey.values import Selection, read_values

_DIRECTORY_HEADINGS = (("directory",), ("folder",))
_logger = logging.getLogger("sipcv")


class PhotoMetadata(NamedTuple):
    """A photo's values of `METADATA_COLUMNS`. Those in ``fallback_keys`` do not override the file's geotag."""

    values: Row
    fallback_keys: frozenset[str]


class _Reference(NamedTuple):
    """A cell that names a photo. ``base_names`` are the file names that it can match."""

    row_index: int
    column: Column
    name: str
    base_names: tuple[str, ...]


def extract_metadata(table: Table) -> list[Row]:
    """Return, for each row, its non-empty values of `METADATA_COLUMNS`. An invalid position is logged and skipped."""
    selection = Selection.from_selector(ColumnSelector(table, {}, _logger.warning))
    return read_values(selection, range(len(table)), _logger.warning, validate_times=False)


class MetadataReader:
    """Joins one table to photos, in each round of a job. A message of the previous round is not logged again.

    Parameters
    ----------
    source : path or sequence of dict
        The table. It is read at once, so that an invalid one raises ValueError before any photo is scored.
    column_options : sequence of str
        The values of ``metadata_column``.
    has_shared_photos : bool
        Whether several rows may describe one photo, as posts do. The first then takes precedence.
    """

    def __init__(
        self, source: TableSource, column_options: Sequence[str] = (), has_shared_photos: bool = False
    ) -> None:
        self._source = source
        self._column_names = parse_column_names(column_options)
        self._has_shared_photos = has_shared_photos
        self._messages: dict[str, int] = {}
        self._logged_messages: dict[str, int] = {}
        self._digest: str | None = None
        self._table_messages: dict[str, int] = {}
        self._update_table()

    @property
    def has_positions(self) -> bool:
        """Whether the table has a position for any of its photo columns."""
        # Warnings about the columns are logged by `join_photos`.
        return any(Selection.from_selector(self._selector, column).positions for column in self._photo_columns)

    def join_photos(self, photo_paths: Sequence[str]) -> dict[str, PhotoMetadata]:
        """Return the metadata by photo path. A changed table is reread; if it is unreadable, the last one is used."""
        self._messages = {}
        try:
            self._update_table()
        except (OSError, ValueError) as error:
            self._log_warning(f"Using the last readable version of the metadata table: {error}")
        metadata_by_path = self._join_table(photo_paths) if photo_paths else {}
        for message, level in self._messages.items():
            if message not in self._logged_messages:
                _logger.log(level, message)
        self._logged_messages = self._messages
        return metadata_by_path

    def _log_warning(self, message: str) -> None:
        self._messages[message] = logging.WARNING

    def _update_table(self) -> None:
        """Read the table unless its digest is unchanged. A coarse modification time could hide an edit."""
        source = self._source
        is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
        digest = compute_digest(Path(cast(FilePath, source))) if is_file else None
        if digest is None or digest != self._digest:
            self._selector = self._read_table()
            self._photo_columns = [column for column in self._selector.select_files() if column.sample]
            self._references = _list_references(self._selector, self._photo_columns)
            self._table_messages = dict(self._messages)
            self._digest = digest
        self._messages |= self._table_messages

    def _read_table(self) -> ColumnSelector:
        named_files = map(normalise_column_name, self._column_names.get("file", []))
        table = read_table(
            self._source,
            *SURVEY_ALIASES["file"],
            *named_files,
            is_header=is_survey_header,
            on_invalid_row=self._log_warning,
            allow_empty=True,
        )
        selector = ColumnSelector(table, self._column_names, self._log_warning)
        if table.rows and not selector.select_files():
            raise ValueError(
                f"{table.path} has no column named 'file' or 'photo', and none with the names of photos; "
                f"it has {format_headings(selector.columns)}"
            )
        return selector

    def _join_table(self, photo_paths: Sequence[str]) -> dict[str, PhotoMetadata]:
        references_by_path = self._match_references(self._references, photo_paths)
        matched_references = list(chain.from_iterable(references_by_path.values()))
        metadata_by_cell = self._read_cells(self._photo_columns, matched_references)

        metadata_by_path = {}
        conflicts: list[_Reference] = []
        for path, references in references_by_path.items():
            items = [metadata_by_cell[reference.row_index, reference.column] for reference in references]
            merged: Row = {}
            for item in items:
                merged = item.values | merged
            # Two rows may describe two photos with one name, so neither may complete the other.
            has_one_row = len({reference.row_index for reference in references}) == 1
            is_consistent = all(
                item.values.items() <= merged.items() if has_one_row else item.values == merged for item in items
            )
            if self._has_shared_photos or is_consistent:
                metadata_by_path[path] = PhotoMetadata(merged, items[0].fallback_keys)
            else:
                conflicts += references
        self._warn_references(conflicts, "rows with different values name the same photo, and were ignored")
        joined_indices = {reference.row_index for path in metadata_by_path for reference in references_by_path[path]}
        self._log_counts(joined_indices, len(set(photo_paths)) - len(metadata_by_path))
        return metadata_by_path

    def _read_cells(
        self, photo_columns: Sequence[Column], references: Sequence[_Reference]
    ) -> dict[tuple[int, Column], PhotoMetadata]:
        """Return the metadata by row index and photo column. Columns with the same selection are read together."""
        selections = {column: Selection.from_selector(self._selector, column) for column in photo_columns}
        metadata_by_cell = {}
        for first_column, selection in selections.items():
            columns = [column for column in photo_columns if selections[column] == selection]
            if columns[0] is not first_column:
                continue
            message = f"photos from {format_headings(columns)}; {selection.format_columns()}"
            self._messages[f"{self._selector.table.path}: {message}."] = logging.INFO
            indices = sorted({reference.row_index for reference in references if reference.column in columns})
            fallback_keys = selection.fallback_keys
            for index, values in zip(indices, read_values(selection, indices, self._log_warning), strict=True):
                for column in columns:
                    metadata_by_cell[index, column] = PhotoMetadata(values, fallback_keys)
        return metadata_by_cell

    def _match_references(
        self, references: Sequence[_Reference], photo_paths: Sequence[str]
    ) -> dict[str, list[_Reference]]:
        """Return the most specific references to each photo."""
        table = self._selector.table
        id_column = next((column for column in self._selector.columns if column.heading == "_uuid"), None)
        submission_ids = [cell.casefold() for cell in id_column.cells] if id_column else [""] * len(table)
        names = [reference.name for reference in references]
        matcher = PhotoMatcher(photo_paths, table.path.parent, names, set(submission_ids))
        matches: dict[str, dict[int, list[_Reference]]] = defaultdict(lambda: defaultdict(list))
        ambiguous = []
        for reference in references:
            if not any(map(matcher.has_name, reference.base_names)):
                continue
            paths, specificity = matcher.find_photos(reference.name, submission_ids[reference.row_index])
            if len(paths) > 1:
                ambiguous.append(reference)
            elif paths:
                matches[paths[0]][specificity].append(reference)
        self._warn_references(ambiguous, "file names match more than one photo, and were ignored")
        return {path: by_specificity[max(by_specificity)] for path, by_specificity in matches.items()}

    def _warn_references(self, references: Sequence[_Reference], message: str) -> None:
        if references:
            table = self._selector.table
            rows = [(table.row_numbers[reference.row_index], reference.name) for reference in references]
            self._log_warning(f"{table.path}: {len(rows):,} {message}: {format_row_errors(rows)}.")

    def _log_counts(self, joined_indices: set[int], unjoined_photo_count: int) -> None:
        table = self._selector.table
        joined_row_count = len(joined_indices)
        if not table.rows:
            self._log_warning(f"{table.path} has no rows.")
            return
        if not joined_row_count:
            self._log_warning(
                f"{table.path} matches none of the photos: {len(table):,} rows did not join. "
                "Any directory in a row must match the photo's."
            )
            return
        unjoined_rows = [
            (table.row_numbers[reference.row_index], reference.name)
            for reference in self._references
            if reference.row_index not in joined_indices
        ]
        details = f" ({format_row_errors(unjoined_rows)})" if unjoined_rows else ""
        message = (
            f"{table.path}: {len(table) - joined_row_count:,} of {len(table):,} rows did not join{details}; "
            f"photos without a row: {unjoined_photo_count:,}."
        )
        self._messages[message] = logging.INFO


def _list_references(selector: ColumnSelector, photo_columns: Sequence[Column]) -> list[_Reference]:
    """List the cells that name photos. Of a row's "path" and "filename" for one photo, only the longer counts."""
    directories = next((column.cells for column in selector.columns if column.words in _DIRECTORY_HEADINGS), None)
    references = []
    for index in range(len(selector.table)):
        references_by_name: dict[tuple[str, ...], list[tuple[tuple[str, ...], _Reference]]] = defaultdict(list)
        for column in photo_columns:
            name = selector.table.rows[index][column.index]
            if is_missing(name):
                continue
            if directories and directories[index] and "/" not in name and "\\" not in name:
                name = f"{directories[index]}/{name}"
            parts = split_path(name)
            base_names = (parts[-1], to_attachment_name(parts[-1])) if parts else ()
            references_by_name[parts[-1:]].append((parts, _Reference(index, column, name, base_names)))
        for items in references_by_name.values():
            with_directory = [reference for parts, reference in items if len(parts) > 1]
            references += with_directory or [items[0][1]]
    return references
