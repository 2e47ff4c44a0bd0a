"""Reading of OpenStreetMap tags from the columns of a layer, however the exporter stored them.

A tag is in its own column (Geofabrik, HOT, OSMnx), or packed with others into one column (GDAL, Overpass, Pyrosm).
"""

import re
from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.io.tables.columns import normalise_column_name
from sipcv.io.vector.layer import Columns, find_column

Tags = dict[str, str]
"""The lower-case value of each key that is present and not null."""

# Nulls as pandas, R, spreadsheets and databases write them to a text field.
_NULL_TEXTS = {"", "none", "null", "<null>", "nan", "na", "<na>", "n/a", "#n/a", "nat", "-", "[]"}
_PACKED_COLUMNS = ("other_tags", "all_tags", "tags")
_MAX_SHAPEFILE_NAME_LENGTH = 10
_LIST_SEPARATOR_PATTERN = re.compile(r"[;,|]")
_LIST_PREFIX_PATTERN = re.compile(r"^\(\d+:")  # GDAL writes a list to a text field as (2:a,b).


def normalise_value(cell: object) -> str:
    """Return ``cell`` as lower-case text, which is empty for any spelling of null."""
    text = str(cell).strip().lower()
    return "" if text in _NULL_TEXTS else text


def split_values(text: str) -> list[str]:
    """Split a value such as ``a;b``, ``['a', 'b']`` or ``(2:a,b)`` into its items. A null item is empty."""
    items = _LIST_SEPARATOR_PATTERN.split(_LIST_PREFIX_PATTERN.sub("", text))
    return [normalise_value(item.strip(" []{}()'\"")) for item in items]


def read_packed_tag(columns: Columns, key: str) -> list[str | None] | None:
    """Return the value of ``key`` in each feature's packed tags, or None if no feature has it."""
    pattern = _compile_packed_pattern([key])
    matches = map(pattern.search, map(str, find_column(columns, *_PACKED_COLUMNS) or []))
    values = [match and match[3] for match in matches]
    return values if any(values) else None


def group_by_tags(columns: Columns, keys: Collection[str], feature_count: int) -> tuple[list[Tags], NDArray[np.intp]]:
    """Return the distinct combinations of the tags ``keys``, and the index of each feature's combination.

    A layer has far fewer combinations than features, so that rules need to be evaluated only once for each.
    """
    cells_by_key = _find_tag_columns(columns, keys)
    cell_columns = [map(str, cells) for cells in cells_by_key.values()]
    packed_cells = find_column(columns, *_PACKED_COLUMNS)
    if not (cell_columns or packed_cells):
        return [{}], np.zeros(feature_count, np.intp)
    pattern = _compile_packed_pattern(keys)
    unpack = cache(lambda text: tuple(pattern.findall(text)))
    packed_column = map(unpack, map(str, packed_cells)) if packed_cells else [()] * feature_count

    index_by_record: dict[tuple[Any, ...], int] = {}
    records = zip(packed_column, *cell_columns, strict=True)
    indices = [index_by_record.setdefault(record, len(index_by_record)) for record in records]
    combinations = []
    for packed_matches, *cells in index_by_record:
        items = [(key, value) for key, _, value in packed_matches]
        items += zip(cells_by_key, cells, strict=True)
        combinations.append({key: value for key, cell in items if (value := normalise_value(cell))})
    return combinations, np.array(indices, np.intp)


def _find_tag_columns(columns: Columns, keys: Collection[str]) -> Columns:
    """Match columns to ``keys``. Exporters replace a key's colon with an underscore, and a Shapefile truncates it."""
    cells_by_name = {normalise_column_name(name).replace(":", "_"): cells for name, cells in columns.items()}
    cells_by_key = {}
    for key in keys:
        name = key.replace(":", "_")
        cells = cells_by_name.pop(name, None) or cells_by_name.pop(name[:_MAX_SHAPEFILE_NAME_LENGTH], None)
        if cells and cells.count(None) < len(cells):
            cells_by_key[key] = cells
    return cells_by_key


def _compile_packed_pattern(keys: Collection[str]) -> re.Pattern[str]:
    """Match ``"key"=>"value"`` (hstore) and ``"key": "value"`` (JSON or a dict). Groups: key, quote and value."""
    alternatives = "|".join(map(re.escape, keys))
    return re.compile(rf"""["']({alternatives})["']\s*(?:=>|:)\s*(["'])(.*?)\2""")
