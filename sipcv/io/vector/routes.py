"""Readers of routes from a table of endpoint pairs or from the lines of a vector file."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from sipcv.errors import OptionError
from sipcv.io.crs import LON_LAT, is_in_degree_range
from sipcv.io.files.file_types import get_file_type_by_name
from sipcv.io.tables.table import Table, TableSource, read_table
from sipcv.io.tables.writers import VerbatimNumber
from sipcv.io.vector.layer import LINES, Columns, Layer, find_column, import_shapely, to_columns
from sipcv.io.vector.readers import is_vector_file, read_layer

MAX_ROUTES = 1_000_000
_MIN_SWAP_OFFSET_DEGREES = 1
_MAX_LOGGED_ROWS = 10
_DATASET_COLUMNS = ("file", "passable", "split", "group", "event")
_PIXEL_COLUMNS = ("x1", "y1", "x2", "y2")
_ENDPOINT_COLUMN_SETS = (
    _PIXEL_COLUMNS,
    ("lon1", "lat1", "lon2", "lat2"),
    ("lng1", "lat1", "lng2", "lat2"),
    ("longitude1", "latitude1", "longitude2", "latitude2"),
)

Polylines = list[NDArray[np.float64]]
"""One route: arrays of shape (n_vertices, 2) that contain x and y."""


@dataclass(frozen=True)
class Routes:
    """Routes of one or more polylines each, with all vertices in one array.

    Attributes
    ----------
    points : ndarray of shape (n_vertices, 2)
        The vertices of all lines.
    line_starts : ndarray of shape (n_lines + 1,)
        Line k consists of ``points[line_starts[k] : line_starts[k + 1]]``.
    route_indices : ndarray of shape (n_lines,)
        The route of each line, in ascending order.
    crs : str or None
        The coordinate reference system of ``points``, or None for pixel coordinates.
    table : Table
        The columns that sipcv interprets, as text.
    columns : dict of str to list
        All input columns, unmodified.
    ids : list or None
        The feature IDs of a vector file.
    geometries : ndarray of shape (n_routes,) or None
        The Shapely geometries of a vector file.
    """

    points: NDArray[np.float64]
    line_starts: NDArray[np.intp]
    route_indices: NDArray[np.intp]
    crs: str | None
    table: Table
    columns: Columns
    ids: list[Any] | None = None
    geometries: NDArray[np.object_] | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def lines(self) -> list[Polylines]:
        routes: list[Polylines] = [[] for _ in range(len(self))]
        lines = np.split(self.points, self.line_starts[1:-1])
        for route_index, line in zip(self.route_indices.tolist(), lines, strict=True):
            routes[route_index].append(line)
        return routes

    @classmethod
    def from_layer(cls, layer: Layer, path: Path) -> "Routes":
        """Convert a layer of lines. ``path`` identifies it in error messages."""
        if not len(layer):
            raise ValueError(f"{path} has no features")
        shapely = import_shapely()
        lines = layer.geometries
        route_indices = np.arange(len(layer))
        if (shapely.get_type_id(lines) != LINES.single).any():
            lines, route_indices = shapely.get_parts(lines, return_index=True)
        vertex_counts = shapely.get_num_points(lines)
        is_nonempty = vertex_counts > 0
        return cls(
            points=shapely.get_coordinates(lines),
            line_starts=np.r_[0, np.cumsum(vertex_counts[is_nonempty])],
            route_indices=route_indices[is_nonempty],
            crs=layer.crs,
            table=_extract_dataset_table(layer, path),
            columns=layer.columns,
            ids=layer.ids,
            geometries=layer.geometries,
        )

    def to_layer(self, columns: Columns) -> Layer:
        geometries = self.geometries
        if geometries is None:
            geometries = import_shapely().linestrings(self.points.reshape(-1, 2, 2))
        return Layer(geometries, cast(str, self.crs), columns, self.ids)


def read_routes(source: TableSource) -> Routes:
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if get_file_type_by_name(path) == "image":
        raise OptionError(
            f"{path} is an image; pass a table or a vector file of routes, or the image's water mask as `mask`"
        )
    if is_vector_file(source):
        routes = Routes.from_layer(read_layer(path, LINES), Path(path))
    else:
        routes = _read_endpoint_table(source)
    if len(routes) > MAX_ROUTES:
        raise ValueError(f"{routes.table.path} has more than {MAX_ROUTES:,} routes ({len(routes):,}); split the input")
    if routes.crs == LON_LAT and not is_in_degree_range(routes.points).all():
        _reject_out_of_range_routes(routes)
    if routes.crs == LON_LAT and routes.geometries is None:
        _log_swapped_rows(routes)
    return routes


def _log_swapped_rows(routes: Routes) -> None:
    """Report the endpoints that are far from the table's other points, but among them when swapped."""
    centre = np.quantile(routes.points, 0.5, axis=0, method="lower")
    offsets = np.abs(routes.points - centre).max(axis=1)
    swapped_offsets = np.abs(routes.points[:, ::-1] - centre).max(axis=1)
    is_swapped = (offsets > _MIN_SWAP_OFFSET_DEGREES) & (swapped_offsets < np.minimum(offsets / 10, 1))
    row_numbers = np.compress(is_swapped.reshape(-1, 2).any(axis=1), routes.table.row_numbers)
    if len(row_numbers):
        logging.getLogger("sipcv").warning(
            f"{routes.table.path}: latitude and longitude appear to be swapped in {len(row_numbers):,} of the rows: "
            f"{', '.join(map(str, row_numbers[:_MAX_LOGGED_ROWS]))}."
        )


def _reject_out_of_range_routes(routes: Routes) -> None:
    first_lines = np.searchsorted(routes.route_indices, np.arange(len(routes)))
    first_vertices = routes.line_starts[first_lines]
    max_magnitudes = np.maximum.reduceat(np.abs(routes.points), first_vertices)
    is_invalid = np.asarray(~is_in_degree_range(max_magnitudes).all(axis=1))
    hint = "are latitude and longitude swapped?" if max_magnitudes.max() <= 180 else "these are not degrees"
    cells = list(map(str, routes.points[first_vertices].tolist()))
    routes.table.reject_rows(is_invalid, cells, f"out of range; {hint}")


def _extract_dataset_table(layer: Layer, path: Path) -> Table:
    cells_by_name = {}
    for name in _DATASET_COLUMNS:
        values = find_column(layer.columns, name)
        if values:
            cells_by_name[name] = ["" if value is None else str(value) for value in values]
    rows = list(map(list, zip(*cells_by_name.values(), strict=True))) or [[]] * len(layer)
    return Table(path, list(cells_by_name), rows, list(range(1, len(layer) + 1)))


def _read_endpoint_table(source: TableSource) -> Routes:
    table = read_table(source, *(names[0] for names in _ENDPOINT_COLUMN_SETS))
    names = next((names for names in _ENDPOINT_COLUMN_SETS if names[0] in table), _PIXEL_COLUMNS)
    is_degrees = names != _PIXEL_COLUMNS
    coordinates = [table.parse_floats(name, allow_ambiguous_comma=is_degrees) for name in names]
    for name, values in zip(names, coordinates, strict=True):
        table.reject_rows([value is None for value in values], table.get_strings(name), f"{name} is empty")

    records = table.to_dicts()
    for name, values in zip(names, coordinates, strict=True):
        heading = list(records[0])[table.columns.index(name)]
        for record, number in zip(records, map(VerbatimNumber, cast(list[float], values)), strict=True):
            number.text = record[heading].strip()
            record[heading] = number
    return Routes(
        points=np.array(coordinates).T.reshape(-1, 2),
        line_starts=2 * np.arange(len(table) + 1),
        route_indices=np.arange(len(table)),
        crs=LON_LAT if is_degrees else None,
        table=table,
        columns=to_columns(records),
    )
