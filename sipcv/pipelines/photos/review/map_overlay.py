"""The review page's map: its bounds, a basemap of water and roads, and the places that are cut off."""

from typing import Any, NamedTuple

import numpy as np

from sipcv._types import FilePath
from sipcv.io.crs import LON_LAT
from sipcv.io.files.text import escape_unprintable
from sipcv.io.raster.flood_products import FloodMap, read_flood_maps
from sipcv.io.vector.layer import POINTS, Layer, find_column, import_shapely
from sipcv.io.vector.readers import read_layer, read_stored_provenance
from sipcv.pipelines.passability.roads.destinations import get_place_names
from sipcv.pipelines.passability.roads.population import argsort_by_population
from sipcv.pipelines.passability.roads.stored_water import read_stored_flood_maps
from sipcv.pipelines.passability.roads.verdicts import read_verdicts
from sipcv.pipelines.photos.review.brief_roads import build_road_summary
from sipcv.pipelines.photos.review.map_frame import compute_frame
from sipcv.pipelines.photos.review.map_layers import MapProjection, build_road_paths, build_water_images


class MapLayers(NamedTuple):
    """The files given as the options of `report` with these names."""

    water: FilePath | None = None
    roads: FilePath | None = None
    access: FilePath | None = None


def build_map_data(photo_coordinates: list[tuple[float, float]], layers: MapLayers) -> dict[str, Any] | None:
    """Return the page data of the map, or None if it would be empty. Coordinates are ``(longitude, latitude)``."""
    if not (photo_coordinates or any(layers)):
        return None
    verdicts = read_verdicts(layers.roads) if layers.roads else None
    water = _read_water(layers)
    access = read_layer(layers.access, POINTS).to_crs(LON_LAT) if layers.access else None
    places = _list_isolated_places(access, layers.access) if access is not None else []
    base = read_stored_provenance(layers.access).base if layers.access else None

    photo_points = np.reshape(photo_coordinates, (-1, 2)).astype(float)
    place_points = np.reshape([place["coordinates"] for place in places] + ([base] if base else []), (-1, 2))
    marker_points = np.vstack([photo_points, place_points])
    projection = MapProjection.from_bounds(compute_frame(photo_points, place_points, verdicts, water))
    return {
        "bounds": projection.bounds,
        "size": projection.size,
        "metresPerUnit": projection.metres_per_unit,
        "waterImages": build_water_images(water, projection, marker_points),
        "roadPaths": build_road_paths(verdicts, projection, marker_points),
        "base": base,
        "hasWater": bool(water),
        "floodedIntervalCount": len(verdicts.flooded.line) if verdicts else None,
        "places": places if layers.access else None,
        "summary": build_road_summary(layers.roads, layers.access, water, verdicts, access),
    }


def _read_water(layers: MapLayers) -> list[FloodMap]:
    """Return the maps in ``layers.water``, or else those that `predict` stored in ``layers.roads``."""
    if layers.water:
        return read_flood_maps(layers.water)
    return read_stored_flood_maps(layers.roads) if layers.roads else []


def _list_isolated_places(layer: Layer, path: FilePath | None) -> list[dict[str, Any]]:
    """Return the most populous first, which is the order in which the page labels them."""
    statuses = find_column(layer.columns, "sipcv_access", "access")
    if statuses is None:
        raise ValueError(f"{path} has no column named 'access'; expected an output of passability access")
    points = import_shapely().get_coordinates(layer.geometries).tolist()
    names = get_place_names(layer)
    return [
        {"name": escape_unprintable(names[index]), "status": statuses[index], "coordinates": points[index]}
        for index in argsort_by_population(layer).tolist()
        if statuses[index] in ("cut off", "uncertain")
    ]
