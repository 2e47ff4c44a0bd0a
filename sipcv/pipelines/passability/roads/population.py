"""The population of each place, from a column or an OpenStreetMap tag, as people type it."""

import logging
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.io.tables.columns import normalise_column_name
from sipcv.io.vector.layer import Columns, Layer, find_column
from sipcv.pipelines.passability.roads.tags import normalise_value, read_packed_tag

_COLUMN_ALIASES = (
    "population", "pop", "total_population", "population_total", "total_pop", "pop_total", "tot_pop", "t_tl",
    "pop_est", "pop_max", "inhabitants", "residents", "people", "persons",
    "poblacion", "población", "habitantes", "habitants", "populacao", "população", "einwohner", "popolazione",
)  # fmt: skip
# An alias with a year or a qualifier: pop2020, Population (2011), population_estimate.
_QUALIFIED_COLUMN_PATTERN = re.compile(
    rf"(?:est\.?_|estimated_)?(?:{'|'.join(_COLUMN_ALIASES)})[_.(]*(?:(\d{{4}})|est\.?|estimated?|census|count|size)?\)?"
)
_MISSING_TEXTS = {"", "unknown", "?", "–", "—", "..", "..."}
_CELL_PATTERN = re.compile(
    r"(?:~|≈|>|c\.|ca\.?|circa|approx\.?|about|around|est\.?)? ?"
    r"(?P<number>\d(?:[\d.,'\u2019 _]*\d)?(?:e[+-]?\d{1,2})?) ?(?P<unit>k|thousand|million)?\+?"
    r"(?: ?(?:people|persons|inhabitants|residents|hab\.?))?(?: ?[(\[].*[)\]])?"
)
_MULTIPLIERS = {None: 1, "k": 1e3, "thousand": 1e3, "million": 1e6}
# Groups of three digits, or of two and then three as in India, and optionally decimals after another separator.
_GROUPED_PATTERN = re.compile(r"([1-9]\d{0,2}([.,'\u2019 _])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,](\d+))?")
_LONG_DECIMAL_PATTERN = re.compile(r"\d+([.,])\d{3,}")
_MAX_CELL_LENGTH = 100
_MAX_POPULATION = 1e9
_MAX_LOGGED_CELLS = 5


def add_packed_population(places: Layer) -> Layer:
    """Copy the tag ``population`` from ``other_tags`` to its own column, unless there is one."""
    values = None if _find_population_column(places.columns) else read_packed_tag(places.columns, "population")
    return replace(places, columns=places.columns | {"population": values}) if values else places


def read_populations(places: Layer) -> NDArray[np.float64]:
    """Return each place's population rounded to an integer, or NaN if it is missing or unreadable."""
    name = _find_population_column(places.columns)
    if name is None:
        return np.full(len(places), np.nan)
    cells = places.columns[name]
    populations = parse_populations(cells)
    if find_column(places.columns, "fclass"):
        populations[populations == 0] = np.nan  # Geofabrik writes 0 for a missing tag.
    unreadable_cells = [
        repr(str(cells[index])[:40])
        for index in np.flatnonzero(np.isnan(populations))
        if _normalise_cell(cells[index]) not in _MISSING_TEXTS | {"0"}
    ]
    if unreadable_cells:
        logging.getLogger("sipcv").warning(
            "The column %r is not a number of people for %d of the places, which count as having no population: %s.",
            name,
            len(unreadable_cells),
            ", ".join(unreadable_cells[:_MAX_LOGGED_CELLS]),
        )
    return populations


def argsort_by_population(places: Layer) -> NDArray[np.intp]:
    """Return the indices of ``places`` in descending order of population. Those without one are last."""
    columns = add_packed_population(places).columns
    name = _find_population_column(columns)
    return np.argsort(-parse_populations(columns[name]), kind="stable") if name else np.arange(len(places))


def parse_populations(cells: Sequence[Any]) -> NDArray[np.float64]:
    """Parse counts of people. "1.234" and "1,234" are thousands, unless another cell has such decimals: "1234.567"."""
    texts = [_normalise_cell(cell) for cell in cells]
    decimal_separators = {
        match[1]
        for match in map(_LONG_DECIMAL_PATTERN.fullmatch, texts)
        if match and not _GROUPED_PATTERN.fullmatch(match[0])
    }
    populations = np.array(
        [
            cell if type(cell) is float else _parse_population(text, decimal_separators)
            for cell, text in zip(cells, texts, strict=True)
        ],
        float,
    )
    return np.where((populations >= 0) & (populations < _MAX_POPULATION), populations.round(), np.nan)


def _normalise_cell(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", normalise_value(cell)).split())


def _parse_population(text: str, decimal_separators: set[str]) -> float:
    match = _CELL_PATTERN.fullmatch(text) if len(text) <= _MAX_CELL_LENGTH else None
    if not match:
        return math.nan
    number = match["number"]
    grouped = _GROUPED_PATTERN.fullmatch(number)
    if grouped:
        integer, separator, decimals = grouped.groups()
        may_be_decimal = match["unit"] == "million" or separator in decimal_separators
        if decimals or number.count(separator) > 1 or not may_be_decimal:
            number = f"{integer.replace(separator, '')}.{decimals or 0}"
    try:
        return float(number.replace(",", ".")) * _MULTIPLIERS[match["unit"]]
    except ValueError:
        return math.nan


def _find_population_column(columns: Columns) -> str | None:
    """Return the first alias that is a column or else, of the qualified aliases, the one of the latest year."""
    names = {normalise_column_name(name): name for name in columns}
    for alias in _COLUMN_ALIASES:
        if alias in names:
            return names[alias]
    matches = filter(None, map(_QUALIFIED_COLUMN_PATTERN.fullmatch, names))
    latest_match = max(matches, key=lambda match: match[1] or "", default=None)
    return latest_match and names[latest_match[0]]
