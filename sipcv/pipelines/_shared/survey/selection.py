"""Selection of the columns that give a photo's name, position, time, place and text."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from sipcv.io.tables.columns import SURVEY_ALIASES
from sipcv.io.tables.positions import GEOPOINT_PATTERN, Coordinates, is_valid_position, parse_geopoint, parse_position
from sipcv.io.tables.table import Table, is_missing, parse_float
from sipcv.io.tables.times import CLOCK_PATTERN, is_date
from sipcv.pipelines._shared.survey.headings import (
    DEVICE_WORDS,
    PHOTO_WORDS,
    POSITION_WORDS,
    SITE_WORDS,
    UNRELATED_WORDS,
    Column,
    ColumnNames,
    Words,
    find_named_columns,
    format_headings,
    remove_words,
)

_MEDIA_NAME_PATTERN = re.compile(r"\.(jpe?g|png|webp|hei[cf]|avif|tiff?|gif|bmp|jp2|mp4|mov|3gp|webm)(\?|$)", re.I)
_SERIAL_DATE_PATTERN = re.compile(r"\d{5}([.,]\d+)?")
_POSITION_TOLERANCE_DEGREES = 1e-4  # About 10 m.
_TIME_WORDS = frozenset(("time", "date", "datetime", "timestamp", "of", "and", "at", "on"))
_UNRELATED_TIME_WORDS = UNRELATED_WORDS | {"birth", "next", "due", "user", "modify", "modified", "access", "export"}
# In order of precedence: the form's times, then the server's.
_FALLBACK_TIME_NAMES = ("createdat", "start", "starttime", "today", "end", "endtime")
_SUBMISSION_WORDS = frozenset(("submission", "submissiondate", "submitted", "upload", "uploaded", "received", "sync"))


class Rank(IntEnum):
    """How closely a column describes the photo. The lowest takes precedence."""

    SAME_GROUP = 0
    SITE = 1
    UNQUALIFIED = 2
    OTHER = 3
    FALLBACK = 4


@dataclass(frozen=True)
class Candidate:
    """The columns of one position or time. From `Rank.FALLBACK` on, the photo's own geotag takes precedence."""

    columns: tuple[Column, ...]
    rank: int = Rank.SITE


class ColumnSelector:
    """Selects columns by heading and content, unless ``names`` names them. ``warn`` receives each conflict."""

    def __init__(self, table: Table, names: ColumnNames, warn: Callable[[str], None]) -> None:
        self.table = table
        self.columns = [Column(table, index) for index in range(len(table.columns))]
        self._named = {key: find_named_columns(self.columns, headings) for key, headings in names.items()}
        self._warn = warn

    def select_files(self) -> list[Column]:
        """Return the photo columns. Content alone decides only if no heading does."""
        if "file" in self._named:
            return self._named["file"]
        by_content = [column for column in self.columns if any(map(_MEDIA_NAME_PATTERN.search, column.sample))]
        by_heading = [
            column
            for column in self.columns
            if column.is_file_column
            or (PHOTO_WORDS.intersection(column.words) and (column in by_content or not column.sample))
        ]
        if any(column.sample for column in by_heading):
            return by_heading
        return [column for column in by_content if _is_mostly(_MEDIA_NAME_PATTERN.search, column)] or by_heading

    def select_texts(self) -> list[Column]:
        return self._named.get("text") or self._find_descriptions("text")

    def select_place(self) -> Column | None:
        columns = self._named.get("place") or sorted(
            self._find_descriptions("place"), key=lambda column: len(column.words) > 1
        )
        return next((column for column in columns if not _is_mostly(GEOPOINT_PATTERN.fullmatch, column)), None)

    def select_positions(self, photo_column: Column | None) -> list[Candidate]:
        """Return the position candidates of the best rank if they never disagree, and otherwise none."""
        if "latitude" in self._named:
            return [Candidate(self._add_hemispheres(self._named["latitude"][0], self._named["longitude"][0]))]
        pairs = self._find_pairs(SURVEY_ALIASES["latitude"], SURVEY_ALIASES["longitude"])
        if "position" in self._named:
            column = self._named["position"][0]
            pairs += self._find_pairs(["y"], ["x"])
            return [Candidate(next((columns for _, columns in pairs if column in columns), (column,)))]

        # KoBo repeats a geopoint as a latitude and a longitude, which are the ones that people correct.
        paired_words = {qualifier for qualifier, _ in pairs}
        geopoints = [column for column in filter(_is_geopoint_column, self.columns) if column.words not in paired_words]
        sources = pairs + [(column.words, (column,)) for column in geopoints]
        if photo_column:  # In a table that does not list photos, x and y are unlikely to be degrees.
            sources += self._find_map_pairs()
        group = remove_words(photo_column.words, PHOTO_WORDS) if photo_column else ()
        ranks = [_rank_position(qualifier, group) for qualifier, _ in sources]
        candidates = [
            Candidate(columns, rank) for (_, columns), rank in zip(sources, ranks, strict=True) if rank is not None
        ]
        if sources and not candidates:
            self._warn_unused("position", [columns[0] for _, columns in sources], "may not be the site's")
        return self._select_best("position", candidates, _read_valid_positions, _is_same_position)

    def select_times(self) -> list[Candidate]:
        """Return the time candidates, each a date column and any column with its time of day."""
        named_columns = self._named.get("date", []) + self._named.get("time", [])
        if len(named_columns) > 1:
            return [Candidate(tuple(named_columns))]
        ranks = {column: value for column in self.columns if (value := _rank_time(column)) is not None}
        ranks |= dict.fromkeys(named_columns, Rank.SAME_GROUP)
        clocks = [column for column in ranks if _is_mostly(_is_clock, column)]
        dates = [column for column in ranks if column not in clocks and _is_date_column(column, ranks[column])]
        dates.sort(key=lambda column: "date" in column.words and "time" not in column.words)
        candidates: dict[object, Candidate] = {}
        for date in dates:
            qualifier = remove_words(date.words, _TIME_WORDS)
            matches = [clock for clock in clocks if clock in named_columns]
            matches = matches or [clock for clock in clocks if remove_words(clock.words, _TIME_WORDS) == qualifier]
            matches = matches or [clock for clock in clocks if ranks[clock] <= Rank.UNQUALIFIED]
            columns = (date, *matches) if len(matches) == 1 else (date,)
            rank = ranks[date]
            if len(columns) > 1 and date.words == ("today",):
                rank = Rank.FALLBACK
            elif len(columns) > 1 and rank < Rank.FALLBACK and not any(":" in cell for cell in date.sample):
                candidates.pop((qualifier, rank), None)  # A typed date and time precede an automatic "timestamp".
            candidates.setdefault((qualifier, rank), Candidate(columns, rank))
        return self._select_best("time", list(candidates.values()), lambda item: item.columns[0].cells, str.__eq__)

    def _select_best(
        self,
        key: str,
        candidates: list[Candidate],
        read_values: Callable[[Candidate], Sequence[Any]],
        is_same: Callable[[Any, Any], bool],
    ) -> list[Candidate]:
        best_rank = min((candidate.rank for candidate in candidates), default=0)
        best = [candidate for candidate in candidates if candidate.rank == best_rank]
        if len(best) > 1:
            for row in zip(*map(read_values, best), strict=True):
                values = list(filter(None, row))
                if not all(is_same(values[0], value) for value in values[1:]):
                    self._warn_unused(key, [candidate.columns[0] for candidate in best], "compete")
                    return []
        return best

    def _warn_unused(self, key: str, columns: Sequence[Column], reason: str) -> None:
        self._warn(
            f"{self.table.path}: no {key} was read, because the columns {format_headings(columns)} {reason}. "
            f'With sipcv score, name one: --metadata-column "{key}={columns[0].heading}".'
        )

    def _find_descriptions(self, key: str) -> list[Column]:
        """Return the columns in the order of the aliases. A qualified column of numbers is a score or a count."""
        columns = []
        for alias in SURVEY_ALIASES[key]:
            for column in self.columns:
                qualifier = column.find_qualifier([alias])
                if qualifier is None or UNRELATED_WORDS.intersection(qualifier):
                    continue
                if not qualifier or any(math.isnan(parse_float(cell)) for cell in column.sample):
                    columns.append(column)
        return columns

    def _find_pairs(
        self, latitude_aliases: Sequence[str], longitude_aliases: Sequence[str]
    ) -> list[tuple[Words, tuple[Column, ...]]]:
        """Pair each latitude with the next unpaired longitude that has the same qualifier."""
        longitudes = [(column.find_qualifier(longitude_aliases), column) for column in self.columns]
        pairs = []
        for latitude in self.columns:
            qualifier = latitude.find_qualifier(latitude_aliases)
            match = next((item for item in longitudes if item[0] == qualifier), None)
            if qualifier is not None and match:
                longitudes.remove(match)
                pairs.append((qualifier, self._add_hemispheres(latitude, match[1])))
        return pairs

    def _add_hemispheres(self, *pair: Column) -> tuple[Column, ...]:
        headings = [(*column.words, "ref") for column in pair]
        return (*pair, *(column for column in self.columns if column.words in headings))

    def _find_map_pairs(self) -> list[tuple[Words, tuple[Column, ...]]]:
        """Return x and y if they look like degrees, and not like metres, pixels or fractions of an image."""
        has_latitude = any(column.find_qualifier(SURVEY_ALIASES["latitude"]) == () for column in self.columns)
        pairs = []
        for qualifier, columns in self._find_pairs(["y"], ["x"]):
            if has_latitude or remove_words(qualifier, POSITION_WORDS | {"site"}):
                continue
            positions = list(filter(None, _read_valid_positions(Candidate(columns))))
            values = [value for position in positions for value in position]
            is_mostly_valid = 2 * len(positions) >= sum(not is_missing(cell) for cell in columns[0].cells)
            if is_mostly_valid and any(value % 1 for value in values) and not all(0 <= value <= 1 for value in values):
                pairs.append((qualifier, columns))
            elif columns[0].sample:
                self._warn(f"{self.table.path}: ignored {format_headings(columns)}, which may not be in degrees.")
        return pairs


def _is_mostly(predicate: Callable[[str], object], column: Column) -> bool:
    return 2 * sum(map(bool, map(predicate, column.sample))) > len(column.sample)


def _is_geopoint_column(column: Column) -> bool:
    """A geopoint question may have any name. Its values then show it, by their altitude and accuracy."""
    if POSITION_WORDS.intersection(column.words) or column.words[-1:] == ("site",):
        return any(map(parse_geopoint, column.sample))
    return _is_mostly(lambda cell: cell.count(" ") == 3 and GEOPOINT_PATTERN.fullmatch(cell), column)


def _rank_position(qualifier: Words, photo_group: Words) -> Rank | None:
    words = remove_words(qualifier, POSITION_WORDS | PHOTO_WORDS)
    if words and words == photo_group:
        return Rank.SAME_GROUP
    if UNRELATED_WORDS.intersection(words):
        return None
    if DEVICE_WORDS.intersection(words):
        return Rank.FALLBACK
    # An unqualified position competes with the site's, since either may be the right one.
    return Rank.SITE if not words or words[-1] in SITE_WORDS else Rank.OTHER


def _read_valid_positions(candidate: Candidate) -> list[Coordinates | None]:
    positions = map(parse_position, zip(*(column.cells for column in candidate.columns), strict=True))
    return [position if position and is_valid_position(position) else None for position in positions]


def _is_same_position(first: Coordinates, second: Coordinates) -> bool:
    return math.dist(first, second) <= _POSITION_TOLERANCE_DEGREES


def _rank_time(column: Column) -> int | None:
    words = column.words
    if _UNRELATED_TIME_WORDS.intersection(words):
        return None
    if _SUBMISSION_WORDS.intersection(words):
        return Rank.FALLBACK + len(_FALLBACK_TIME_NAMES) + 1
    for index, name in enumerate(_FALLBACK_TIME_NAMES, 1):
        if column.find_qualifier([name]) is not None:
            return Rank.FALLBACK + index
    if column.find_qualifier(SURVEY_ALIASES["time"]) is None and not {"date", "time"}.intersection(words):
        return None
    qualifier = remove_words(words, _TIME_WORDS)
    if not qualifier:
        return Rank.UNQUALIFIED
    return Rank.SITE if qualifier[-1] in SITE_WORDS else Rank.OTHER


def _is_clock(cell: str) -> bool:
    return bool(CLOCK_PATTERN.fullmatch(cell.lower())) and not is_date(cell)


def _is_date_column(column: Column, rank: int) -> bool:
    """Exclude durations and flags, such as "travel_time", by their content."""
    # A spreadsheet's serial dates are reported as invalid, not replaced with the form's time.
    if "date" in column.words and _is_mostly(_SERIAL_DATE_PATTERN.fullmatch, column):
        return True
    return (
        rank == Rank.SAME_GROUP
        or any(map(is_date, column.sample))
        or (rank == Rank.UNQUALIFIED and bool(column.sample))
    )
