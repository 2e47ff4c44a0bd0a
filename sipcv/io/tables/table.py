"""The table reader, for CSV files as people and spreadsheets save them, and for lists of dicts."""

import csv
import io
import math
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.io.files.text import read_text, unescape_formula
from sipcv.io.tables.columns import FILE_ALIASES, normalise_column_name
from sipcv.io.tables.csv_parser import Header, find_header, guess_delimiter, parse_records

MAX_ROWS = 5_000_000
MAX_CELLS = 30_000_000
_MAX_FIELDS = 300
_MAX_REPORTED_ROWS = 10
_MAX_REPORTED_COLUMNS = 10
_MAX_LABEL_ERROR_FRACTION = 0.05
BOOLEANS = dict.fromkeys(["1", "yes", "y", "true"], True) | dict.fromkeys(["0", "no", "n", "false"], False)
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null"}
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

TableSource = FilePath | Sequence[Mapping[str, object]]
"""The path of a table, or its rows as dicts."""


@dataclass(frozen=True)
class Table:
    """A table of string cells.

    Attributes
    ----------
    path : Path
        The source, for messages and for resolving relative file names.
    columns : list of str
        The normalised column names.
    rows : list of list of str
        The cells.
    row_numbers : list of int
        The number of each row, as a spreadsheet shows it.
    headings : sequence of str
        The column names as written in the source.
    """

    path: Path
    columns: list[str]
    rows: list[list[str]]
    row_numbers: list[int]
    headings: Sequence[str] = ()

    def __contains__(self, column: str) -> bool:
        return normalise_column_name(column) in self.columns

    def __len__(self) -> int:
        return len(self.rows)

    def find_column(self, aliases: Iterable[str]) -> str | None:
        """Return the first of ``aliases`` that is a column of the table, or None."""
        return next((alias for alias in aliases if alias in self), None)

    def select_rows(self, mask: Collection[object]) -> "Table":
        return replace(self, rows=list(compress(self.rows, mask)), row_numbers=list(compress(self.row_numbers, mask)))

    def get_raw_cells(self, column: str) -> list[str]:
        """Return the cells of ``column``, including any surrounding whitespace."""
        name = normalise_column_name(column)
        if self.columns.count(name) != 1:
            quantity = "more than one column" if name in self.columns else "no column"
            available = ", ".join(filter(None, self.columns))
            raise ValueError(f"{self.path} has {quantity} named {column!r}; it has {available}")
        index = self.columns.index(name)
        return [row[index] for row in self.rows]

    def get_strings(self, column: str) -> list[str]:
        return [cell.strip() for cell in self.get_raw_cells(column)]

    def get_categories(self, column: str) -> list[str]:
        """Return the cells with case and whitespace normalised. A missing value, such as NA, becomes empty."""
        categories = map(_normalise_cell, self.get_raw_cells(column))
        return ["" if category in _MISSING_VALUES else category for category in categories]

    def get_optional_categories(self, column: str) -> NDArray[np.object_]:
        """Return `get_categories` as an array, or empty strings if the table has no such column."""
        return np.array(self.get_categories(column) if column in self else [""] * len(self), object)

    def parse_booleans(self, column: str) -> list[bool | None]:
        """Return each row's label, or None where it is missing."""
        cells = self.get_strings(column)
        labels = list(map(_normalise_label, cells))
        self.reject_rows(
            [label not in BOOLEANS and label not in _MISSING_VALUES for label in labels],
            cells,
            f"unknown label in column {column!r} (use 1/0, yes/no or true/false, or leave it empty)",
        )
        return [BOOLEANS.get(label) for label in labels]

    def is_boolean_column(self, column: str) -> bool:
        labels = set(map(_normalise_label, self.get_strings(column))) - _MISSING_VALUES
        return bool(labels) and labels <= BOOLEANS.keys()

    def is_categorical_column(self, column: str) -> bool:
        """Return whether ``column`` contains class names. A few other values among booleans are typing errors."""
        labels = [label for label in map(_normalise_label, self.get_strings(column)) if label not in _MISSING_VALUES]
        non_boolean_count = sum(label not in BOOLEANS for label in labels)
        return non_boolean_count > max(_MAX_LABEL_ERROR_FRACTION * len(labels), 1)

    def parse_floats(self, column: str, allow_ambiguous_comma: bool = False) -> list[float | None]:
        """Return each row's finite number, or None where it is missing. A decimal comma is accepted.

        "1,234" is rejected unless ``allow_ambiguous_comma`` is set, for values that cannot reach 1,000 (degrees).
        """
        cells = self.get_categories(column)
        if not allow_ambiguous_comma:
            self.reject_rows(
                map(_AMBIGUOUS_NUMBER_PATTERN.fullmatch, cells),
                cells,
                f"the comma in column {column!r} may mark decimals or thousands (use a decimal point, and no grouping)",
            )
        values = [parse_float(cell) if cell else None for cell in cells]
        is_invalid = [value is not None and not math.isfinite(value) for value in values]
        self.reject_rows(is_invalid, cells, f"not a number in column {column!r}")
        return values

    def to_dicts(self) -> list[dict[str, Any]]:
        """Return the rows by original heading. An empty or repeated heading gets its column number as a suffix."""
        keys: dict[str, None] = {}
        for column_number, heading in enumerate(self.headings, 1):
            is_unique = heading and heading not in keys
            keys[heading if is_unique else f"{heading or 'column'} ({column_number})"] = None
        return [dict(zip(keys, row, strict=False)) for row in self.rows]

    def reject_rows(self, is_invalid: Iterable[object], cells: Sequence[str], message: str) -> None:
        """Raise a ValueError that lists the first rows for which ``is_invalid`` is true, if there are any."""
        invalid_rows = list(compress(zip(self.row_numbers, cells, strict=True), is_invalid))
        if invalid_rows:
            raise ValueError(f"{self.path}: {message}: {format_row_errors(invalid_rows)}")


def format_row_errors(rows: Sequence[tuple[int, str]]) -> str:
    """List the first of ``rows``, each a row number and its cell."""
    details = ", ".join(f"row {number} {cell[:200]!r}" for number, cell in rows[:_MAX_REPORTED_ROWS])
    if len(rows) > _MAX_REPORTED_ROWS:
        details += f" and {len(rows) - _MAX_REPORTED_ROWS:,} more"
    return details


def read_table(
    source: TableSource,
    *key_columns: str,
    default_columns: Sequence[str] = (),
    is_header: Callable[[list[str]], bool] = lambda cells: False,
    on_invalid_row: Callable[[str], None] | None = None,
    allow_empty: bool = False,
) -> Table:
    """Read a UTF-8 table whose header contains one of ``key_columns``, or satisfies ``is_header``.

    The header determines the delimiter, and any lines above it are skipped. A file without such a header gets
    ``default_columns``, or is rejected if there are none. With ``on_invalid_row``, which receives a message, rows with
    more cells than the header are skipped instead of rejected. A file without rows is rejected unless ``allow_empty``.
    """
    if not isinstance(source, str | os.PathLike):
        return build_table(source, Path("the rows"))
    path = Path(source)
    text = read_text(path)
    check_table_size(path, row_count=max(text.count("\r"), text.count("\n")), cell_count=0)
    lines = io.StringIO(text, newline="").readlines()
    header = find_header(
        lines,
        is_header=lambda cells: not set(key_columns).isdisjoint(_normalise_headings(cells)) or is_header(cells),
        is_title=lambda cell: normalise_column_name(cell) in FILE_ALIASES,
    )
    if header is None and not default_columns:
        names = " or ".join(map(repr, key_columns[:_MAX_REPORTED_COLUMNS]))
        raise ValueError(f"{path} has no header row with a column named {names}")
    start_index, delimiter = header or Header(0, guess_delimiter(text))
    check_table_size(path, row_count=0, cell_count=text.count(delimiter))
    try:
        records = enumerate(parse_records(lines, start_index, delimiter), start_index + 1)
        headings = next(records)[1] if header else list(default_columns)
        table = _build_table(path, headings, records, delimiter, on_invalid_row)
    except csv.Error as error:
        raise ValueError(f"{path}: {error}") from error
    if not (table.rows or allow_empty):
        raise ValueError(f"{path} has no rows")
    return table


def build_table(records: Sequence[Mapping[str, object]], path: Path) -> Table:
    """Convert dicts to a table. A list value becomes its items, separated by spaces."""
    headings = list(dict.fromkeys(key for record in records for key in record))
    if not 0 < len(headings) <= _MAX_FIELDS:
        raise ValueError(f"{path} must have 1 to {_MAX_FIELDS} different fields, got {len(headings):,}")
    check_table_size(path, len(records), len(records) * len(headings))
    rows = [[format_cell(record.get(heading)) for heading in headings] for record in records]
    row_numbers = list(range(1, len(rows) + 1))
    return Table(path, _normalise_headings(headings), rows, row_numbers, headings)


def check_table_size(path: Path, row_count: int, cell_count: int) -> None:
    if row_count > MAX_ROWS or cell_count > MAX_CELLS:
        raise ValueError(f"{path} exceeds the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells; split it into parts")


def _build_table(
    path: Path,
    headings: list[str],
    records: Iterable[tuple[int, list[str]]],
    delimiter: str,
    on_invalid_row: Callable[[str], None] | None,
) -> Table:
    columns = _normalise_headings(headings)
    # A spreadsheet may save thousands of empty trailing columns.
    column_count = max(index + 1 for index, name in enumerate(columns) if name)
    rows = []
    row_numbers = []
    skipped_rows = []
    for row_number, cells in records:
        # Concatenated files repeat the header.
        is_header = column_count > 1 and cells[:1] == headings[:1] and _normalise_headings(cells) == columns
        if is_header or not any(map(str.strip, cells)):
            continue
        if any(map(str.strip, cells[len(columns) :])):
            if on_invalid_row:
                skipped_rows.append((row_number, delimiter.join(cells)))
                continue
            raise ValueError(
                f"{path}: row {row_number} has more cells than the header; quote cells that contain {delimiter!r}"
            )
        if any(map(str.strip, cells[column_count:])):
            column_count = max(index + 1 for index, cell in enumerate(cells) if cell.strip())
        rows.append(list(map(unescape_formula, cells[:column_count])))
        row_numbers.append(row_number)
        check_table_size(path, len(rows), len(rows) * column_count)
    if skipped_rows:
        message = f"{path}: skipped rows with more cells than the header (quote cells that contain {delimiter!r})"
        message += f": {format_row_errors(skipped_rows)}."
        if not (rows and on_invalid_row):
            raise ValueError(message)
        on_invalid_row(message)
    for row in rows:
        row += [""] * (column_count - len(row))
    return Table(path, columns[:column_count], rows, row_numbers, list(map(unescape_formula, headings[:column_count])))


def _normalise_headings(headings: list[str]) -> list[str]:
    columns = [normalise_column_name(unescape_formula(heading)) for heading in headings]
    file_alias = next((alias for alias in FILE_ALIASES if alias in columns), None)
    if file_alias and "file" not in columns:
        columns[columns.index(file_alias)] = "file"
    return columns


def format_cell(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(str, value))
    return "" if value is None else str(value)


def is_missing(cell: str) -> bool:
    return _normalise_cell(cell) in _MISSING_VALUES


def _normalise_cell(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def _normalise_label(cell: str) -> str:
    """Normalise a cell, and convert any spelling of zero or one, such as 1.00E+00, to "0" or "1"."""
    label = _normalise_cell(cell)
    if label in BOOLEANS or "," in label[:-3]:  # "1,000" may be a thousand.
        return label
    return {0.0: "0", 1.0: "1"}.get(parse_float(label), label)


def parse_float(cell: str) -> float:
    """Return NaN if ``cell`` is not a number."""
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan
