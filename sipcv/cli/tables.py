"""Table formatting for the terminal."""

import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sipcv.cli.terminal import escape_control_characters

if TYPE_CHECKING:
    from sipcv import Rows

_MAX_CELL_LENGTH = 30
_UNTRUNCATED_COLUMNS = ("file", "error", "reason", "earlier_copy", "index_search")


def print_rows(rows: "Rows") -> None:
    """Print ``rows`` as an aligned table without empty columns on a terminal, and as CSV otherwise."""
    if not sys.stdout.isatty():
        rows.write(None)
    elif rows:
        columns = [column for column in rows.columns if any(row[column] not in (None, "") for row in rows)]
        header = list(map(escape_control_characters, columns))
        cells = [[_truncate_value(row[column], column) for column in columns] for row in rows]
        print(format_table(header, cells))


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Format an aligned plain-text table, regardless of the terminal width. Only text columns are left-aligned."""
    lines = [header, *(list(map(_format_cell, row)) for row in rows)]
    field_formats = []
    for index, column in enumerate(zip(*lines, strict=True)):
        is_text = all(isinstance(row[index], str | None) for row in rows)
        alignment = "<" if is_text else ">"
        width = max(map(len, column))
        field_formats.append(f"{{:{alignment}{width}}}")
    line_format = "  ".join(field_formats)
    return "\n".join(line_format.format(*line).rstrip() for line in lines)


def _truncate_value(value: object, column: str) -> object:
    if isinstance(value, str) and len(value) > _MAX_CELL_LENGTH and column not in _UNTRUNCATED_COLUMNS:
        return value[: _MAX_CELL_LENGTH - 1] + "…"
    return value


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return "-" if math.isnan(value) else f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else escape_control_characters(str(value))
