"""Reading of the selected columns. An invalid cell is skipped and reported, and never rejects the table."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sipcv.io.files.text import truncate_text
from sipcv.io.tables.positions import GEOPOINT_PATTERN, INVALID_POSITION_MESSAGE, is_valid_position, parse_position
from sipcv.io.tables.table import format_row_errors, is_missing
from sipcv.io.tables.times import CLOCK_PATTERN, is_date
from sipcv.io.tables.writers import Row
from sipcv.pipelines._shared.survey.headings import Column, format_headings
from sipcv.pipelines._shared.survey.selection import Candidate, ColumnSelector, Rank

_MAX_TEXT_LENGTH = 2000
_MIDNIGHT_PATTERN = re.compile(r"[ T]00?:00(:00(\.0+)?)?$")  # A spreadsheet appends it to a date.


@dataclass(frozen=True)
class Selection:
    """The columns that describe the photos of one photo column."""

    positions: list[Candidate]
    times: list[Candidate]
    place: Column | None
    texts: list[Column]

    @classmethod
    def from_selector(cls, selector: ColumnSelector, photo_column: Column | None = None) -> "Selection":
        positions = selector.select_positions(photo_column)
        return cls(positions, selector.select_times(), selector.select_place(), selector.select_texts())

    @property
    def fallback_keys(self) -> frozenset[str]:
        """The keys whose values describe the form or its upload, and so do not override a file's geotag."""
        candidates_by_key = {"latitude": self.positions, "longitude": self.positions, "time": self.times}
        return frozenset(key for key, items in candidates_by_key.items() if items and items[0].rank >= Rank.FALLBACK)

    def format_columns(self) -> str:
        columns_by_key = {
            "position": [column for candidate in self.positions for column in candidate.columns],
            "time": [column for candidate in self.times for column in candidate.columns],
            "place": [self.place] if self.place else [],
            "text": self.texts,
        }
        parts = (
            f"{key} from {format_headings(items)}" if items else f"no {key}" for key, items in columns_by_key.items()
        )
        return "; ".join(parts)


def read_values(
    selection: Selection, indices: Sequence[int], warn: Callable[[str], None], validate_times: bool = True
) -> list[Row]:
    """Return the non-empty values of `METADATA_COLUMNS` for the rows at ``indices``."""
    rows: list[Row] = [{} for _ in indices]
    for candidate in selection.times:
        cells_by_row = _get_cells(candidate, indices)
        has_invalid_clock = [any(map(_is_invalid_clock, cells[1:])) for cells in cells_by_row]
        _warn_skipped(candidate, indices, has_invalid_clock, "not a time of day", warn)
        times = [_join_date_and_clock(*cells) for cells in cells_by_row]
        is_invalid = [validate_times and bool(time) and not is_date(time) for time in times]
        _warn_skipped(candidate, indices, is_invalid, "not a date", warn)
        for row, time, is_skipped in zip(rows, times, is_invalid, strict=True):
            if time and not is_skipped:
                row.setdefault("time", time)
    for row, index in zip(rows, indices, strict=True):
        place = selection.place.cells[index] if selection.place else ""
        if place and not GEOPOINT_PATTERN.fullmatch(place):
            row["place"] = place
        if text := " ".join(filter(None, (column.cells[index] for column in selection.texts))):
            row["text"] = truncate_text(text, _MAX_TEXT_LENGTH)
    for candidate in selection.positions:
        positions = list(map(parse_position, _get_cells(candidate, indices)))
        is_invalid = [position is not None and not is_valid_position(position) for position in positions]
        _warn_skipped(candidate, indices, is_invalid, INVALID_POSITION_MESSAGE, warn)
        for row, position, is_skipped in zip(rows, positions, is_invalid, strict=True):
            if position and not is_skipped and "latitude" not in row:
                row["latitude"], row["longitude"] = position
    return rows


def _get_cells(candidate: Candidate, indices: Sequence[int]) -> list[list[str]]:
    return [[column.cells[index] for column in candidate.columns] for index in indices]


def _is_invalid_clock(cell: str) -> bool:
    return not (CLOCK_PATTERN.fullmatch(cell.lower()) or is_missing(cell))


def _join_date_and_clock(date: str, clock: str = "") -> str:
    if is_missing(date):
        return ""
    day = _MIDNIGHT_PATTERN.sub("", date)
    return date if not CLOCK_PATTERN.fullmatch(clock.lower()) or re.search(r"[ T]\d\d?:\d\d", day) else f"{day} {clock}"


def _warn_skipped(
    candidate: Candidate, indices: Sequence[int], is_invalid: Sequence[bool], reason: str, warn: Callable[[str], None]
) -> None:
    table = candidate.columns[0].table
    invalid_rows = [
        (table.row_numbers[index], " ".join(column.cells[index] for column in candidate.columns))
        for index, is_skipped in zip(indices, is_invalid, strict=True)
        if is_skipped
    ]
    if invalid_rows:
        headings = format_headings(candidate.columns)
        warn(f"{table.path}: skipped values of {headings} ({reason}): {format_row_errors(invalid_rows)}.")
