"""Flood maps in vector form: polygons of water, and of the area that was mapped."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sipcv._types import FilePath
from sipcv.io.crs import LON_LAT, compute_metres_per_degree, is_in_degree_range, to_local_metres, wrap_longitudes
from sipcv.io.provenance import DataSource
from sipcv.io.vector.layer import POLYGONS, Layer, find_column, import_shapely
from sipcv.io.vector.readers import read_layer, split_layer_name

_MAPPED_DISTANCE_METRES = 5000  # Without a declared area, ground within this distance of water counts as mapped.
_CLOSING_RADIUS_METRES = 3000  # Narrower gaps in that area are filled.
_CELL_SIZE_METRES = 2500  # The water in each cell is generalised to its convex hull, which is much faster to buffer.
_MAX_BOUNDARY_POINTS = 5_000_000
_NOT_ANALYSED_PREFIXES = ("not analysed", "not analyzed")  # Of `obj_type` in Copernicus EMS, as "Not Analysed - Cloud".

Polygons = NDArray[np.object_]
"""Shapely polygons or multi-polygons, in longitude and latitude."""


@dataclass(frozen=True)
class FloodPolygons:
    """A flood map of polygons.

    Attributes
    ----------
    water : ndarray of polygons
        The flooded ground.
    mapped : tuple of ndarray of polygons
        A point was mapped if it lies in a polygon of every array.
    source : DataSource
        Its time is that of the earliest image that was analysed.
    not_analysed : ndarray of polygons
        Parts of the mapped area that could not be observed.
    suspect : ndarray of polygons
        Permanent or modelled water, which is neither an observed flood nor dry.
    latest_time : datetime or None
        The time of the latest image, if there are several.
    is_area_derived : bool
        Whether ``mapped`` was derived from ``water``, since no area was declared.
    """

    water: Polygons
    mapped: tuple[Polygons, ...]
    source: DataSource
    not_analysed: Polygons = field(default_factory=lambda: np.empty(0, object))
    suspect: Polygons = field(default_factory=lambda: np.empty(0, object))
    latest_time: datetime | None = None
    is_area_derived: bool = False


def read_polygons(source: FilePath, *, is_area: bool = False) -> Layer:
    """Read a layer of polygons in longitude and latitude. ``is_area`` states that they bound the mapped area."""
    layer = read_layer(source, POLYGONS, partial(_validate_geometries, source, is_area)).to_crs(LON_LAT)
    if not is_in_degree_range(import_shapely().get_coordinates(layer.geometries)).all():
        raise ValueError(f"{source}: the polygons have coordinates that are out of range for their CRS")
    return layer


def _validate_geometries(source: FilePath, is_area: bool, layer: Layer) -> None:
    """Raise ValueError for a null or empty geometry, if skipping its feature could make ground dry.

    Clipping leaves such geometries for features that are irrelevant, but simplification also does for real water, and
    the file does not distinguish the two. Skipping a part of the mapped area only makes more ground unknown.
    """
    shapely = import_shapely()
    is_invalid = shapely.is_missing(layer.geometries) | shapely.is_empty(layer.geometries)
    if is_area:
        is_invalid &= find_not_analysed(layer)
    if is_invalid.any():
        raise ValueError(
            f"{source} has a null or empty geometry in {is_invalid.sum():,} of {len(layer):,} features, first in "
            f"feature {is_invalid.argmax() + 1}, so the ground under them would count as dry. Export it again without "
            'simplification or, if they lie outside your area, delete them (in QGIS, "Remove null geometries")'
        )


def read_flood_polygons(source: FilePath, area: Layer | None) -> FloodPolygons:
    """Read a file in which every polygon is water. ``area``, from `read_polygons`, is the region that was mapped."""
    path, layer_name = split_layer_name(source)
    name = f"{path.name}:{layer_name}" if layer_name else path.name
    water = read_polygons(source).geometries
    mapped, not_analysed = resolve_mapped_area(name, water, [] if area is None else [area])
    return FloodPolygons(water, mapped, DataSource(name), not_analysed, is_area_derived=area is None)


def resolve_mapped_area(name: str, water: Polygons, areas: Sequence[Layer]) -> tuple[tuple[Polygons, ...], Polygons]:
    """Return the mapped and the not-analysed polygons of ``areas``. Without any, derive the former from ``water``."""
    logger = logging.getLogger("sipcv")
    if areas:
        if not len(water):
            logger.warning(f"{name} has no water polygons, so all of its mapped area counts as dry.")
        masks = [(area.geometries, find_not_analysed(area)) for area in areas]
        mapped = tuple(geometries[~mask] for geometries, mask in masks)
        return mapped, np.concatenate([geometries[mask] for geometries, mask in masks])
    if not len(water):
        logger.warning(f"{name} has no polygons and no mapped area, so it shows no road to be dry.")
        return (water,), water
    logger.info(
        f"{name} declares no mapped area: ground within about {_MAPPED_DISTANCE_METRES / 1000:g} km of its polygons "
        "counts as mapped, and roads beyond are unknown. Pass the true extent as `area`."
    )
    return (derive_mapped_area(water),), water[:0]


def find_not_analysed(layer: Layer) -> NDArray[np.bool_]:
    object_types = find_column(layer.columns, "obj_type") or [None] * len(layer)
    return np.array([str(value).strip().lower().startswith(_NOT_ANALYSED_PREFIXES) for value in object_types], bool)


def derive_mapped_area(water: Polygons) -> Polygons:
    """Return the surroundings of the boundaries of ``water``, as the region that its author must have examined."""
    shapely = import_shapely()
    vertices = shapely.get_coordinates(water)
    # Degrees are longest nearest the equator, so this origin understates no distance.
    origin = vertices[np.abs(vertices[:, 1]).argmin()]
    metres_per_degree = compute_metres_per_degree(origin[1])
    if np.ptp(vertices[:, 0]) > 180:
        water = shapely.transform(water, lambda points: wrap_longitudes(points, origin[0]))
    rings = shapely.boundary(water)
    max_spacing = max(_CELL_SIZE_METRES / 2 / metres_per_degree[1], shapely.length(rings).sum() / _MAX_BOUNDARY_POINTS)
    points = to_local_metres(shapely.get_coordinates(shapely.segmentize(rings, max_spacing)), origin)

    cells = np.floor(points / _CELL_SIZE_METRES).astype(np.int64)
    _, cell_indices = np.unique((cells[:, 0] << 32) + cells[:, 1], return_inverse=True)
    order = np.argsort(cell_indices, kind="stable").repeat(2)  # A line string requires two points.
    hulls = shapely.convex_hull(shapely.linestrings(points[order], indices=cell_indices[order]))
    dilated = shapely.union_all(shapely.buffer(hulls, _MAPPED_DISTANCE_METRES + _CLOSING_RADIUS_METRES, quad_segs=4))
    # Part by part, since the time to buffer one multi-polygon is quadratic in its number of parts.
    closed = shapely.get_parts(shapely.buffer(shapely.get_parts(dilated), -_CLOSING_RADIUS_METRES, quad_segs=4))
    return shapely.transform(closed, lambda metres: origin + metres / metres_per_degree)
