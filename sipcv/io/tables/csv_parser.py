"""Header detection and record parsing, on top of the `csv` module."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # For a single-column table, whose cells may contain any of the delimiters.
_MAX_HEADER_LINES = 100


class Header(NamedTuple):
    line_index: int
    delimiter: str


def find_header(
    lines: Sequence[str], is_header: Callable[[list[str]], bool], is_title: Callable[[str], bool]
) -> Header | None:
    """Return the first line whose cells satisfy ``is_header``, so that no data row can be mistaken for the header.

    A single cell that satisfies ``is_title``, such as "Photo", is skipped if a multi-column header follows directly.
    """
    single_column_header = None
    for index, line in enumerate(lines[:_MAX_HEADER_LINES]):
        if not line.strip(DELIMITERS + " \r\n"):
            continue
        remaining_lines = lines[index : index + _MAX_HEADER_LINES]
        records = {delimiter: _parse_first_record(remaining_lines, delimiter) for delimiter in DELIMITERS}
        candidates = [delimiter for delimiter, cells in records.items() if is_header(cells)]
        delimiter = max(candidates, key=lambda candidate: len(records[candidate]), default="")
        headings = list(filter(str.strip, records.get(delimiter, [])))
        if len(headings) > 1 and not _is_data_row(records, delimiter, lines[:index]):
            return Header(index, delimiter)
        if single_column_header:
            break
        if len(headings) == 1:
            single_column_header = Header(index, delimiter if len(records[delimiter]) > 1 else _NO_DELIMITER)
            if not is_title(headings[0]):
                break
    return single_column_header


def guess_delimiter(text: str) -> str:
    """Return the most frequent delimiter in the first line of a table that has no header."""
    first_line = text.lstrip().partition("\n")[0]
    return max(DELIMITERS, key=first_line.count)


def parse_records(lines: Sequence[str], start_index: int, delimiter: str) -> Iterator[list[str]]:
    """Yield the records from ``lines[start_index]`` on.

    `csv.reader` parses them in strict mode. It restarts after each malformed line, which is parsed in isolation.

    Raises
    ------
    csv.Error
        If the quoting is ambiguous. The message contains the line number.
    """
    column_count = 0
    line_index = start_index
    while line_index < len(lines):
        offset = line_index
        remaining_lines = (lines[index] for index in range(offset, len(lines)))
        reader = csv.reader(remaining_lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                end_index = offset + reader.line_num
                column_count = column_count or len(cells)
                if end_index - line_index > 1 and _has_merged_rows(
                    lines[line_index:end_index], delimiter, column_count
                ):
                    raise csv.Error("a quote joins lines that look like rows")
                yield cells
                line_index = end_index
        except csv.Error as error:
            recovered_cells = _parse_malformed_line(lines[line_index], delimiter, column_count)
            if recovered_cells is None:
                raise csv.Error(f"line {line_index + 1} cannot be read; check its quotes ({error})") from error
            column_count = column_count or len(recovered_cells)
            line_index += 1
            yield recovered_cells


def _parse_first_record(lines: Sequence[str], delimiter: str) -> list[str]:
    """Parse one record in lenient mode."""
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _parse_malformed_line(line: str, delimiter: str, column_count: int) -> list[str] | None:
    """Parse a line that has padding after a closing quote, or literal quotes. Return None if it is ambiguous."""
    line = line.rstrip("\r\n")
    unpadded_line = re.sub(f'" +(?={re.escape(delimiter)}|$)', '"', line)
    with suppress(csv.Error):
        return next(csv.reader([unpadded_line], delimiter=delimiter, skipinitialspace=True, strict=True))
    cells = line.split(delimiter)  # Unlike `csv.QUOTE_NONE`, this has no limit on the size of a cell.
    if len(cells) != column_count:
        return None
    # Most tab-separated exports do not use quoting. Elsewhere, an unpaired quote may start a multi-line cell.
    return cells if delimiter == "\t" or all(cell.count('"') % 2 == 0 for cell in cells) else None


def _is_data_row(records: dict[str, list[str]], header_delimiter: str, previous_lines: Sequence[str]) -> bool:
    """Return whether a line has as many cells as a previous one under another delimiter.

    Such a line is a data row whose text contains a column name. ``records`` has the line's cells by delimiter.
    """
    for delimiter, cells in records.items():
        if delimiter == header_delimiter or len(cells) < 2:
            continue
        if any(len(_parse_first_record([line], delimiter)) == len(cells) for line in previous_lines):
            return True
    return False


def _has_merged_rows(record_lines: Sequence[str], delimiter: str, column_count: int) -> bool:
    """Return whether a multi-line record consists of complete rows that two literal quotes have merged.

    Such a record is valid CSV, so `csv.reader` would silently drop the rows. Unless the delimiter is a tab, their
    first cells must also be IDs or file names of one pattern.
    """
    rows = [line.split(delimiter) for line in record_lines]
    if column_count < 2 or any(len(row) != column_count for row in rows):
        return False
    if delimiter == "\t":
        return True
    patterns = {_to_pattern(row[0].strip('"')) for row in rows}
    return len(patterns) == 1 and any("0" in pattern or ".a" in pattern for pattern in patterns)


def _to_pattern(cell: str) -> str:
    """Replace each number with "0" and each word with "a", so that "IMG-12.jpg" becomes "a-0.a"."""
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", cell))
