"""Times as people type them, and their order when the time of day or the time zone is missing."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

from dateutil import parser

from sipcv.io.provenance import format_time
from sipcv.io.tables.table import Table

# In hours. Abbreviations with several meanings, such as CST, IST and BST, are absent.
_OFFSETS_BY_ZONE = {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "EDT": -4, "MDT": -6, "PDT": -7, "JST": 9}
# Civil time relative to solar time, in hours. The extremes are in Greenland and in western China and Alaska.
_MIN_CIVIL_OFFSET = -2.0
_MAX_CIVIL_OFFSET = 3.5
_MAX_UTC_OFFSET = 14.0
_DATE_LINE_LONGITUDE = -150  # Some islands east of the antimeridian use the date of its western side.
_YEAR_RANGE = range(1970, 2200)
_MAX_CELL_LENGTH = 100

CLOCK_PATTERN = re.compile(r"\d{1,2}(:\d\d| ?[ap]m|h\d\d).*")
"""A time of day without a date, in lower case."""

_NUMERIC_DATE_PATTERN = re.compile(r"(?<![\d:./+-])(\d{1,2})([/.-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)")
_EXIF_DATE_PATTERN = re.compile(r"^(\d{4}):(\d\d):(\d\d)")
_OFFSET_PREFIX_PATTERN = re.compile(r"(?:utc|gmt) ?(?=[+-]\d)")  # dateutil inverts "UTC+2", as POSIX does.
_POSIX_TIME_PATTERN = re.compile(r"(1\d{9})(?:\d{3}|\.\d+)?")
_WRITTEN_DATE_PATTERN = re.compile(r"(?=.*[^\W\d_]{3})(?=.*(?<!\d)(19|20)\d\d(?!\d))")
_TRAILING_CLOCK_PATTERN = re.compile(r" ([01]?\d|2[0-3]):[0-5]\d.*")
_DEFAULT_DATES = (datetime(2000, 1, 1), datetime(2004, 3, 3))


@dataclass(frozen=True)
class ReportTime:
    """A time that may lack a zone. Midnight stands for the whole day, since that is how a date is stored.

    ``longitude`` bounds the offset of a time without a zone, which may be local time or UTC.
    """

    value: datetime
    longitude: float = 0.0

    @property
    def is_date_only(self) -> bool:
        return self.value.time() == time()

    def compute_range(self, is_same_clock: bool = False) -> tuple[float, float]:
        """Return the earliest and latest POSIX time. With ``is_same_clock``, a missing zone is taken as UTC."""
        start = self.value.replace(tzinfo=self.value.tzinfo or UTC).timestamp()
        end = start + (86_399 if self.is_date_only else 0)
        if self.value.tzinfo or is_same_clock:
            return start, end
        longitude = (self.longitude + 180) % 360 - 180
        min_offset = min(longitude / 15 + _MIN_CIVIL_OFFSET, 0)
        max_offset = max(longitude / 15 + _MAX_CIVIL_OFFSET, 0)
        if longitude < _DATE_LINE_LONGITUDE:
            max_offset = _MAX_UTC_OFFSET
        return start - 3600 * max_offset, end - 3600 * min_offset

    def is_after(self, other: "ReportTime") -> bool:
        """Return whether this is later under every reading. Two times without a zone are on the same clock."""
        is_same_clock = self.value.tzinfo is None and other.value.tzinfo is None
        return self.compute_range(is_same_clock)[0] > other.compute_range(is_same_clock)[1]

    def __str__(self) -> str:
        is_utc_date = self.is_date_only and not self.value.utcoffset()
        return self.value.date().isoformat() if is_utc_date else format_time(self.value)


def parse_times(table: Table, cells: Sequence[str]) -> list[datetime | None]:
    """Parse one cell for each row of ``table``. An empty cell gives None, and a time without a zone is naive.

    Raises
    ------
    ValueError
        If a cell is not a complete date, or the column does not determine the order of day and month.
    """
    is_day_first = _infer_day_order(table, cells)
    times_by_cell = {cell: _parse_time(cell, is_day_first) for cell in set(cells)}
    times = [times_by_cell[cell] for cell in cells]
    table.reject_rows(
        [cell and value is None for cell, value in zip(cells, times, strict=True)],
        cells,
        "not a date, or in an unknown time zone (write 2024-10-30 or 2024-10-30 14:05+01:00)",
    )
    return times


def parse_time_readings(cells: Sequence[str]) -> list[tuple[datetime, ...]]:
    """Return the possible values of each cell: none if invalid, and two if the day order is undetermined."""
    unique_cells = set(cells)
    orders = _find_day_orders(unique_cells) or {False, True}
    readings_by_cell = {cell: _parse_readings(cell, orders) for cell in unique_cells}
    return [readings_by_cell[cell] for cell in cells]


def is_date(cell: str) -> bool:
    """Return whether ``cell`` states a day. A year with a word counts, since the month may be in any language."""
    with suppress(ValueError):
        return datetime.fromisoformat(cell).year in _YEAR_RANGE  # Much faster than dateutil.
    if len(cell) <= _MAX_CELL_LENGTH and _WRITTEN_DATE_PATTERN.match(cell):
        return True
    return _is_parsable(_TRAILING_CLOCK_PATTERN.sub("", cell[: _MAX_CELL_LENGTH + 1]))


@lru_cache(maxsize=4096)  # A table has far fewer days than rows.
def _is_parsable(day: str) -> bool:
    return _parse_time(day, is_day_first=False) is not None


def _infer_day_order(table: Table, cells: Sequence[str]) -> bool:
    """Return whether numeric dates start with the day. Raise ValueError if that matters and is undetermined."""
    orders = _find_day_orders(cells)
    is_order_dependent = []
    for cell in cells:
        match = _NUMERIC_DATE_PATTERN.search(cell)
        is_order_dependent.append(match is not None and int(match[1]) != int(match[3]) and _is_month_pair(match))
    if len(orders) != 1:
        table.reject_rows(is_order_dependent, cells, "the day and the month can be read either way (write 2024-10-30)")
    return True in orders


def _find_day_orders(cells: Iterable[str]) -> set[bool]:
    """Return the values of ``is_day_first`` that cells imply: by a number above 12, or by the form 01.02.2024."""
    orders = set()
    for match in filter(None, map(_NUMERIC_DATE_PATTERN.search, cells)):
        if int(match[3]) > 12:
            orders.add(False)
        elif int(match[1]) > 12 or match[2] == ".":
            orders.add(True)
    return orders


def _parse_readings(cell: str, day_orders: set[bool]) -> tuple[datetime, ...]:
    if cell[4:5] == "-":  # Without it, a POSIX time could be read as an ISO date.
        with suppress(ValueError):
            return (datetime.fromisoformat(cell),)  # Much faster than dateutil.
    return tuple(sorted({value for order in day_orders if (value := _parse_time(cell, order))}))


def _is_month_pair(match: re.Match[str]) -> bool:
    return int(match[1]) <= 12 and int(match[3]) <= 12


def _parse_time(cell: str, is_day_first: bool) -> datetime | None:
    if len(cell) > _MAX_CELL_LENGTH:
        return None
    if match := _POSIX_TIME_PATTERN.fullmatch(cell):
        return datetime.fromtimestamp(int(match[1]), UTC)
    text = _OFFSET_PREFIX_PATTERN.sub("", _EXIF_DATE_PATTERN.sub(r"\1-\2-\3", cell.lower())).upper()
    # dateutil would also apply `dayfirst` to a date that starts with the year.
    is_day_first = is_day_first and bool(_NUMERIC_DATE_PATTERN.search(text))
    try:
        first, second = (
            parser.parse(text, default=day, dayfirst=is_day_first, tzinfos=_get_zone) for day in _DEFAULT_DATES
        )
        # The results differ if a default supplied the year, the month or the day.
        return first if first == second and first.year in _YEAR_RANGE else None
    except (ValueError, ArithmeticError):
        return None


def _get_zone(name: str | None, offset_seconds: int | None) -> tzinfo | None:
    """Resolve a zone independently of this machine's own, which dateutil would otherwise consult."""
    if offset_seconds is not None:
        return timezone(timedelta(seconds=offset_seconds))
    if name is None:
        return None
    if name not in _OFFSETS_BY_ZONE:
        raise ValueError(f"unknown time zone {name!r}")
    return timezone(timedelta(hours=_OFFSETS_BY_ZONE[name]))
