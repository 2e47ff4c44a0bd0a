"""The dataset of the passability classifier. A case is a route on an image, with an optional label."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sipcv.errors import OptionError
from sipcv.io.raster.base import Raster
from sipcv.io.raster.gdal import RasterSource
from sipcv.io.tables.table import TableSource
from sipcv.io.vector.routes import Polylines, Routes, read_routes
from sipcv.pipelines._shared.evaluation.splits import ColumnarDataset, select_split
from sipcv.pipelines._shared.path_resolution import resolve_table_paths

_MIN_IMAGES_PER_CLASS = 5


@dataclass(frozen=True)
class RouteDataset(ColumnarDataset):
    """Routes with their images and labels, one row per case.

    ``blocked`` is 1, 0, or NaN for an unlabelled case. The cases of a group stay in one fold; a case whose group is
    the empty string is ungrouped.
    """

    images: list[RasterSource]
    lines: list[Polylines]
    blocked: NDArray[np.float64]
    groups: NDArray[np.object_]
    events: NDArray[np.object_]
    crs: str | None = None

    def group_by_image(self) -> list[NDArray[np.intp]]:
        """Return the row indices of each distinct image. Paths are compared by value, and arrays by identity."""
        rows_by_image = defaultdict(list)
        for row, image in enumerate(self.images):
            key = image if isinstance(image, str | os.PathLike) else id(image)
            rows_by_image[key].append(row)
        return [np.array(rows) for rows in rows_by_image.values()]

    def assign_image_groups(self) -> Self:
        """Make each image a group, unless the cases have groups or a class has too few images to hold some out.

        Routes on one image overlap, so folds that separate them overstate accuracy.
        """
        image_indices = np.empty(len(self), np.intp)
        for image_index, rows in enumerate(self.group_by_image()):
            image_indices[rows] = image_index
        min_image_count = min(len(np.unique(image_indices[self.blocked == label])) for label in (0, 1))
        if (self.groups != "").any() or min_image_count < _MIN_IMAGES_PER_CLASS:
            return self
        return replace(self, groups=image_indices.astype(str).astype(object))

    def to_pixel_routes(self, rows: NDArray[np.intp], raster: Raster) -> list[Polylines]:
        """Return the routes of ``rows`` in the pixel coordinates of ``raster``."""
        routes = [self.lines[row] for row in rows.tolist()]
        if self.crs is None and raster.crs is None:
            return routes
        pixel_points = to_pixel_coordinates(raster, concatenate_points(routes), self.crs)
        return split_points(pixel_points, routes)


def to_pixel_coordinates(raster: Raster, points: NDArray[np.float64], crs: str | None) -> NDArray[np.float64]:
    """Convert ``points`` from ``crs`` to pixel coordinates. If ``crs`` is None, they are validated as pixels."""
    if crs is None:
        if raster.crs:
            _validate_pixel_coordinates(raster, points)
        return points
    pixel_points = raster.to_pixels(points, crs)
    if not raster.contains_pixels(pixel_points).any():
        swapped_points = raster.to_pixels(points[:, ::-1], crs)
        if raster.contains_pixels(swapped_points).any():
            raise ValueError(
                f"latitude and longitude are swapped: the routes intersect {raster.name} only in the opposite order"
            )
    return pixel_points


def concatenate_points(routes: Iterable[Polylines]) -> NDArray[np.float64]:
    """Return the vertices of all routes as one array of shape (n_points, 2)."""
    return np.concatenate([line for lines in routes for line in lines])


def split_points(points: NDArray[np.float64], routes: list[Polylines]) -> list[Polylines]:
    """Split ``points`` into polylines with the structure of ``routes``. This is the inverse of `concatenate_points`."""
    vertex_counts = [len(line) for lines in routes for line in lines]
    split_lines = iter(np.split(points, np.cumsum(vertex_counts)))
    return [[next(split_lines) for _ in lines] for lines in routes]


def read_cases(
    source: TableSource, image: RasterSource | None, with_labels: bool = False, by: str = "event"
) -> tuple[RouteDataset, Routes]:
    """Read routes that all lie on ``image`` or, if it is None, on the images in the file column.

    ``by`` names the column of events.
    """
    routes = read_routes(source)
    table = routes.table
    images: list[RasterSource]
    if image is not None:
        images = [image] * len(table)
    elif "file" in table:
        names = table.get_strings("file")
        paths = resolve_table_paths(table)
        if with_labels:
            table.reject_rows([path is None for path in paths], names, "no such file")
        images = [path or str(table.path.parent / name) for path, name in zip(paths, names, strict=True)]
    else:
        raise OptionError(f"{table.path} has no file column; specify the image with `image`")

    passable = table.parse_booleans("passable") if with_labels else [None] * len(table)
    blocked = 1 - np.array(passable, float)
    if by != "event" and by not in table:
        raise OptionError(f"{table.path} has no column {by!r} for `by`")
    events = table.get_optional_categories(by)
    groups = table.get_optional_categories("group")
    return RouteDataset(images, routes.lines, blocked, groups, events, routes.crs), routes


def read_labelled_cases(
    source: TableSource, image: RasterSource | None, split: str | None, default_split: str, by: str = "event"
) -> RouteDataset:
    """Read the cases of one split that have a label."""
    cases, routes = read_cases(source, image, with_labels=True, by=by)
    split_table = select_split(routes.table, split, default_split)
    is_selected = np.isin(routes.table.row_numbers, split_table.row_numbers) & ~np.isnan(cases.blocked)
    if not is_selected.any():
        raise ValueError(f"{routes.table.path} has no case with a label in its passable column")
    return cases.select_rows(is_selected)


def _validate_pixel_coordinates(raster: Raster, points: NDArray[np.float64]) -> None:
    """Reject points that are declared as pixels of a georeferenced raster, but are evidently map coordinates."""
    if np.abs(points).max() <= 180 and raster.contains_pixels(raster.to_pixels(points)).mean() > 0.5:
        raise ValueError("x and y must be pixels, and these look like degrees; name the columns lon1, lat1, lon2, lat2")
    if not raster.contains_pixels(points).any() and raster.contains_pixels(raster.to_pixels(points, raster.crs)).any():
        raise ValueError(
            "x and y must be pixels, and these look like metres in the image's CRS; "
            "use the columns lon1, lat1, lon2, lat2, or save the routes as a GeoPackage"
        )
