"""The frame of the review page's map: it encloses the flood and the photos, except those at implausible distances."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sipcv.io.crs import LON_LAT, to_local_metres, wrap_longitudes
from sipcv.io.raster.flood_products import FloodMap
from sipcv.io.raster.water_map import WaterMap
from sipcv.io.vector.layer import import_shapely
from sipcv.pipelines.passability.plotting.basemap import Bounds, compute_bounds
from sipcv.pipelines.passability.roads.overlay import build_interval_layer
from sipcv.pipelines.passability.roads.verdicts import RoadConditions
from sipcv.water.segmentation import WATER

_MIN_ASPECT_RATIO = 1.5
_MIN_INLIER_RADIUS_METRES = 50_000
_INLIER_RADIUS_FACTOR = 3  # Times the upper quartile of the distances from the central point.

Points = NDArray[np.float64]
"""Longitudes and latitudes, of shape (n_points, 2)."""


def compute_frame(
    photo_points: Points, place_points: Points, verdicts: RoadConditions | None, water: Sequence[FloodMap]
) -> Bounds:
    """Enclose all water, cuts and places, and the photos that are not outliers.

    Across the antimeridian, west or east lies beyond 180 degrees.
    """
    flood_points = np.vstack([place_points, _get_cut_points(verdicts), *map(_compute_water_points, water)])
    points = np.vstack([flood_points, _select_inlier_photos(photo_points, flood_points)])
    if not len(points):
        points = verdicts.roads.lon_lat if verdicts else _compute_mapped_points(water)
    return compute_bounds(_unwrap_longitudes(points), min_aspect_ratio=_MIN_ASPECT_RATIO)


def _unwrap_longitudes(points: Points) -> Points:
    """Return the points in their shortest range of longitudes, which is opposite the widest gap between them."""
    longitudes = np.sort(points[:, 0] % 360)
    gaps = np.diff(longitudes, append=longitudes[0] + 360)
    gap_centre = longitudes[gaps.argmax()] + gaps.max() / 2
    return wrap_longitudes(points, gap_centre % 360 - 180)


def _select_inlier_photos(photo_points: Points, flood_points: Points) -> Points:
    """Return the photos near the flood and, unless those are at least half, the photos near the central photo."""
    if not len(photo_points):
        return photo_points
    is_inlier = np.zeros(len(photo_points), bool)
    if len(flood_points):
        is_inlier = _find_near_points(photo_points, flood_points)
    if is_inlier.mean() < 0.5:
        is_inlier |= _find_near_points(photo_points, photo_points)
    return photo_points[is_inlier]


def _find_near_points(points: Points, reference_points: Points) -> NDArray[np.bool_]:
    """Return whether each of ``points`` is within the inlier radius of the most central of ``reference_points``."""
    median = np.median(_unwrap_longitudes(reference_points), axis=0)
    centre = reference_points[_compute_distances(reference_points, median).argmin()]
    upper_quartile = np.quantile(_compute_distances(reference_points, centre), 0.75, method="lower")
    radius = max(_INLIER_RADIUS_FACTOR * float(upper_quartile), _MIN_INLIER_RADIUS_METRES)
    return _compute_distances(points, centre) <= radius


def _compute_distances(points: Points, origin: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.linalg.norm(to_local_metres(points, origin), axis=1))


def _get_cut_points(verdicts: RoadConditions | None) -> Points:
    if not verdicts:
        return np.empty((0, 2))
    cuts = build_interval_layer(verdicts.roads, verdicts.flooded).to_crs(LON_LAT)
    return np.asarray(import_shapely().get_coordinates(cuts.geometries))


def _compute_water_points(flood_map: FloodMap) -> Points:
    """Return points that enclose the water. Those of a raster are the first and last water pixel of each row."""
    if not isinstance(flood_map, WaterMap):
        return np.asarray(import_shapely().get_coordinates(flood_map.water))
    pixels = []
    for row_index, row in enumerate(flood_map.codes):
        is_water = row == WATER
        if is_water.any():
            pixels += [(is_water.argmax(), row_index), (len(row) - 1 - is_water[::-1].argmax(), row_index)]
    return flood_map.to_lon_lat(np.array(pixels, float)) if pixels else np.empty((0, 2))


def _compute_mapped_points(water: Sequence[FloodMap]) -> Points:
    """Return points that span the area of maps without water, or the origin if they declare none."""
    points = [np.empty((0, 2))]
    for flood_map in water:
        if isinstance(flood_map, WaterMap):
            points.append(flood_map.to_lon_lat(np.array([[0.0, 0], [flood_map.width, flood_map.height]])))
        else:
            points += map(import_shapely().get_coordinates, flood_map.mapped)
    return np.vstack(points) if any(map(len, points)) else np.zeros((1, 2))
