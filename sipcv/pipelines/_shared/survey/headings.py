"""The vocabulary of survey headings, and a column's heading split into words.

KoBo exports a geopoint ``site`` in the group ``obs`` as ``obs/site`` and ``obs/_site_latitude``, and ODK Central as
``obs-site-Latitude``. The form metadata (``start``, ``end``, ``today``, ``start-geopoint``) is that of XLSForm.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from sipcv.errors import OptionError
from sipcv.io.tables.columns import FILE_ALIASES, SURVEY_ALIASES, normalise_column_name, split_words
from sipcv.io.tables.table import Table, format_cell, is_missing

COLUMN_KEYS = ("file", "position", "latitude", "longitude", "time", "date", "place", "text")
"""What ``metadata_column`` can name."""

PHOTO_WORDS = frozenset(
    ("file", "filename", "path", "image", "images", "img", "photo", "photos", "photograph", "picture", "pictures",
     "pic", "attachment", "media", "foto", "imagen")
)  # fmt: skip
POSITION_WORDS = frozenset(
    ("gps", "geo", "geopoint", "geolocation", "location", "position", "point", "coordinates", "coords", "decimal")
)
SITE_WORDS = PHOTO_WORDS | {"site", "obs", "observation", "observed", "taken", "original", "capture", "incident"}
"""Qualifiers of what the photo shows."""
DEVICE_WORDS = frozenset(("start", "end", "background", "device"))
"""Qualifiers of where a form was opened or closed."""
UNRELATED_WORDS = frozenset(("office", "hq", "headquarters", "enumerator", "interviewer", "surveyor"))
"""Qualifiers of something other than the site."""

_SAMPLE_SIZE = 200
_REMARK_PATTERN = re.compile(r"[(\[][^()\[\]]*[)\]]|\?|[\s_]utc$", re.IGNORECASE)
# The boundaries in "photoTime", "GPSLatitude", "gpslatitude" and "photo2".
_WORD_BOUNDARY_PATTERN = re.compile(
    r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[A-Za-z])(?=\d)|(?<=(?i:gps))(?=(?i:l))"
)
_EXACT_FILE_NAMES = frozenset((*SURVEY_ALIASES["file"], *FILE_ALIASES))
_KNOWN_WORDS = PHOTO_WORDS.union(*SURVEY_ALIASES.values(), ["x", "y", "gps", "geopoint", "start"])

Words = tuple[str, ...]
ColumnNames = dict[str, list[str]]
"""The headings that the user named, by key."""


@dataclass(frozen=True, eq=False)
class Column:
    """A column, identified by its index because exports with labels repeat headings."""

    table: Table
    index: int

    @property
    def heading(self) -> str:
        return (self.table.headings or self.table.columns)[self.index].strip()

    @cached_property
    def words(self) -> Words:
        return split_heading(self.heading)

    @cached_property
    def cells(self) -> list[str]:
        return [format_cell(row[self.index]).strip() for row in self.table.rows]

    @cached_property
    def sample(self) -> list[str]:
        """The first cells that are not missing."""
        cells = (format_cell(row[self.index]).strip() for row in self.table.rows)
        return list(islice((cell for cell in cells if cell and not is_missing(cell)), _SAMPLE_SIZE))

    @property
    def is_file_column(self) -> bool:
        return normalise_column_name(self.heading) in _EXACT_FILE_NAMES

    def find_qualifier(self, aliases: Iterable[str]) -> Words | None:
        """Return the words before the alias with which the heading ends, or None. A final number is kept."""
        number = self.words[-1:] if "".join(self.words[-1:]).isdigit() else ()
        words = self.words[: len(self.words) - len(number)]
        names = {alias.replace("_", "") for alias in aliases}
        starts = (start for start in range(len(words))[-3:] if "".join(words[start:]) in names)
        return next((words[:start] + number for start in starts), None)


def split_heading(heading: str) -> Words:
    return tuple(split_words(_WORD_BOUNDARY_PATTERN.sub(" ", _REMARK_PATTERN.sub("", heading))))


def remove_words(words: Words, excluded: Collection[str]) -> Words:
    return tuple(word for word in words if word not in excluded)


def is_survey_header(cells: Sequence[str]) -> bool:
    """Require two known headings, so that a title such as "Photo survey" is not taken for the header."""
    words = (remove_words(split_heading(cell[:200]), "0123456789") for cell in cells if not re.search(r"\.\w+$", cell))
    return sum(bool(parts) and (parts[-1] in _KNOWN_WORDS or "photo" in parts) for parts in words) > 1


def parse_column_names(options: Sequence[str]) -> ColumnNames:
    """Parse the values of ``metadata_column``, each of which is "key=heading"."""
    names: ColumnNames = {}
    for option in options:
        key, _, heading = map(str.strip, option.partition("="))
        if key not in COLUMN_KEYS or not heading:
            raise OptionError(
                f"`metadata_column` must be KEY=HEADING with a key among {', '.join(COLUMN_KEYS)}, got {option!r}"
            )
        if key in names and key not in ("file", "text"):
            raise OptionError(f"`metadata_column` names more than one {key} column")
        names.setdefault(key, []).append(heading)
    if ("latitude" in names) != ("longitude" in names) or {"latitude", "position"} <= names.keys():
        raise OptionError("`metadata_column` must name either position, or both latitude and longitude")
    return names


def find_named_columns(columns: Sequence[Column], headings: Iterable[str]) -> list[Column]:
    named_columns = []
    for heading in headings:
        name = normalise_column_name(heading)
        matches = [column for column in columns if normalise_column_name(column.heading) == name]
        if not matches:
            available = ", ".join(column.heading for column in columns if column.heading)
            raise ValueError(f"{columns[0].table.path} has no column named {heading!r}; it has {available}")
        named_columns += matches
    return named_columns


def format_headings(columns: Iterable[Column]) -> str:
    return ", ".join(repr(column.heading) for column in columns)
