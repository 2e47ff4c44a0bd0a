"""Reading of places, and snapping of places to the nearest road."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from sipcv._types import FilePath
from sipcv.errors import OptionError
from sipcv.io.crs import LON_LAT, is_in_degree_range, to_local_metres
from sipcv.io.tables.columns import POINT_ALIASES
from sipcv.io.tables.table import TableSource, read_table
from sipcv.io.vector.layer import POINTS, Layer, find_column, import_shapely, to_columns
from sipcv.io.vector.readers import is_vector_file, list_layer_names, read_layer, split_layer_name
from sipcv.pipelines.passability.roads.graph import RoadGraph, label_components
from sipcv.pipelines.passability.roads.linear_referencing import MAX_SNAP_DISTANCE_METRES, Roads
from sipcv.pipelines.passability.roads.verdicts import Predictions
from sipcv.pipelines.passability.roads.way_rules import WayClass

_MAX_EXTRA_DISTANCE_METRES = 200  # A connected road is preferred to a disconnected one that is up to this much nearer.
_MAX_LOGGED_NAMES = 5
_SWAP_HINT = "longitude comes first, and the coordinates appear to be swapped"


class SnappedPoints(NamedTuple):
    """For each point, the measure of its position on a road and its distance in metres, infinite if it has no road."""

    measures: NDArray[np.float64]
    distances: NDArray[np.float64]


def read_places(source: TableSource) -> Layer:
    """Read places from a vector file or a table, in longitude and latitude."""
    if is_vector_file(source):
        return _read_place_layer(cast(FilePath, source))
    table = read_table(source, *POINT_ALIASES["longitude"])
    names = [table.find_column(POINT_ALIASES[axis]) or axis for axis in ("longitude", "latitude")]
    points = np.array([table.parse_floats(name, allow_ambiguous_comma=True) for name in names], float).T
    is_valid = np.asarray(is_in_degree_range(points).all(axis=1))
    message = "longitude or latitude is missing or out of range" + _format_range_hint(points[~is_valid])
    cells = list(map(" ".join, zip(*map(table.get_strings, names), strict=True)))
    table.reject_rows(~is_valid, cells, message)
    return Layer(import_shapely().points(points), LON_LAT, to_columns(table.to_dicts()))


def read_embedded_places(verdicts: FilePath | Predictions) -> Layer:
    """Read the places that `predict` copied from an OpenStreetMap extract. The layer is empty if there are none."""
    empty_layer = Layer(np.empty(0, object), LON_LAT, {})
    if isinstance(verdicts, Predictions):
        return verdicts.layers.get("places", empty_layer)
    path, _ = split_layer_name(verdicts)
    return _read_place_layer(path) if "places" in list_layer_names(path) else empty_layer


def _read_place_layer(path: FilePath) -> Layer:
    layer = read_layer(path, POINTS).to_crs(LON_LAT)
    points = import_shapely().get_coordinates(layer.geometries)
    if not is_in_degree_range(points).all():
        raise ValueError(
            f"{path} has places whose coordinates are out of range for its CRS{_format_range_hint(points)}"
        )
    return layer


def _format_range_hint(points: NDArray[np.float64]) -> str:
    """Return a suffix for the error message if ``points``, which are out of range, are in range when swapped."""
    return f"; {_SWAP_HINT}" if (np.abs(points) <= (90, 180)).all() else ""


def resolve_target(places: Layer, to: Sequence[float] | str | None) -> tuple[Layer, int | None]:
    """Return the places and the index of ``to`` among them. A name is looked up, and a point is appended."""
    if to is None:
        if not len(places):
            raise OptionError("the verdicts contain no places; specify `places` or `to`")
        return places, None
    if isinstance(to, str):
        return places, _find_named_place(places, "to", to)

    input_columns = places.columns or {"name": [None] * len(places)}
    columns = {name: [*values, None] for name, values in input_columns.items()}
    names = find_column(columns, "name")
    if names:
        names[-1] = "destination"
    geometries = np.append(places.geometries, import_shapely().points(validate_point("to", to)))
    ids = places.ids and [*places.ids, None]
    return Layer(geometries, LON_LAT, columns, ids), len(places)


def resolve_base(places: Layer, base: Sequence[float] | str) -> NDArray[np.float64]:
    """Return the longitude and latitude of ``base``. A name is looked up in ``places``."""
    if isinstance(base, str):
        geometry = places.geometries[_find_named_place(places, "base", base)]
        return np.array([geometry.x, geometry.y])
    return validate_point("base", base)


def _find_named_place(places: Layer, parameter: str, name: str) -> int:
    key = name.strip().casefold()
    indices = [index for index, candidate in enumerate(get_place_names(places)) if candidate.casefold() == key]
    if len(indices) != 1 or not key:
        raise OptionError(f"{len(indices)} places are named {name!r}; specify `{parameter}` as longitude and latitude")
    return indices[0]


def get_place_names(places: Layer) -> list[str]:
    names = find_column(places.columns, "name", "place", "title") or [""] * len(places)
    return [str(name or "").strip() for name in names]


def validate_point(parameter: str, point: Sequence[float]) -> NDArray[np.float64]:
    hint = ""
    with suppress(TypeError, ValueError):
        lon_lat = np.array(point, float)
        if lon_lat.shape == (2,):
            if is_in_degree_range(lon_lat).all():
                return lon_lat
            hint = _format_range_hint(lon_lat)
    raise OptionError(f"`{parameter}` must be a longitude and a latitude, in degrees, got {point!r:.100}{hint}")


def snap_points(roads: Roads, graph: RoadGraph, lon_lat: NDArray[np.float64]) -> SnappedPoints:
    """Snap each point to a usable road on the ground. The first point is the base.

    The base prefers the connected component with the greatest road length, and the other points that of the base.
    """
    edge_components = label_components(graph.node_count, graph.edge_nodes)[graph.edge_nodes[:, 0]]
    line_components = np.full(len(roads.route_indices), -1)
    line_components[graph.edges.line] = edge_components
    is_candidate = (line_components >= 0) & (~roads.is_grade_separated | roads.is_ambiguous_under_water)
    if not is_candidate.any():
        raise ValueError("none of the lines is an open road for vehicles; set `on_foot` to use paths")

    points = to_local_metres(lon_lat, roads.origin)
    measures, distances = _find_nearest_positions(roads, points, is_candidate)
    if not np.isfinite(distances[0]):
        hint = _format_base_hint(roads, lon_lat[0], is_candidate)
        raise OptionError(f"`base` is more than {MAX_SNAP_DISTANCE_METRES:,} m from any road; {hint}")

    def prefer_component(indices: NDArray[np.intp], component: np.integer) -> None:
        indices = indices[line_components[roads.find_lines(measures[indices])] != component]
        preferred = _find_nearest_positions(roads, points[indices], is_candidate & (line_components == component))
        max_distances = distances[indices] + _MAX_EXTRA_DISTANCE_METRES
        is_accepted = np.isfinite(preferred.distances) & (preferred.distances <= max_distances)
        measures[indices[is_accepted]] = preferred.measures[is_accepted]
        distances[indices[is_accepted]] = preferred.distances[is_accepted]

    longest_component = np.bincount(edge_components, graph.edge_lengths).argmax()
    prefer_component(np.arange(1), longest_component)
    base_component = line_components[roads.find_lines(measures[:1])[0]]
    prefer_component(np.arange(1, len(points)), base_component)
    return SnappedPoints(measures, distances)


def find_points_on_closed_roads(
    roads: Roads, lon_lat: NDArray[np.float64], distances: NDArray[np.float64], is_usable: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Return whether each point is much nearer to a closed road than to its usable one, at ``distances``."""
    is_closed = (roads.ways["vehicle_class"] == WayClass.CLOSED) & ~is_usable
    is_affected = np.isfinite(distances) & (distances > _MAX_EXTRA_DISTANCE_METRES) & is_closed.any()
    closed = _find_nearest_positions(roads, to_local_metres(lon_lat[is_affected], roads.origin), is_closed)
    is_on_closed_road = np.zeros(len(lon_lat), bool)
    is_on_closed_road[is_affected] = closed.distances + _MAX_EXTRA_DISTANCE_METRES < distances[is_affected]
    return is_on_closed_road


def check_coordinate_order(
    roads: Roads, places: Layer, has_road: NDArray[np.bool_], input_count: int
) -> NDArray[np.bool_]:
    """Return whether each place is near a road only if its longitude and latitude are swapped.

    That is an error for the point ``to``, which follows the ``input_count`` places, or for most of those places.
    Otherwise it is logged.
    """
    is_swapped = ~has_road
    lon_lat = import_shapely().get_coordinates(places.geometries[~has_road])
    is_swapped[~has_road] = _is_near_road_if_swapped(roads, lon_lat, np.ones(len(roads.route_indices), bool))
    if not is_swapped.any():
        return is_swapped
    limit = f"more than {MAX_SNAP_DISTANCE_METRES:,} m from any road"
    if is_swapped[input_count:].any():
        raise OptionError(f"`to` is {limit}; {_SWAP_HINT}")
    names = get_place_names(places)
    indices = np.flatnonzero(is_swapped)[:_MAX_LOGGED_NAMES]
    examples = ", ".join(f"{names[index]!r:.60}" if names[index] else f"place {index + 1}" for index in indices)
    message = (
        f"Latitude and longitude appear to be swapped for {is_swapped.sum():,} of {input_count:,} places, "
        f"which are {limit}: {examples}"
    )
    if is_swapped.sum() > has_road[:input_count].sum():
        raise ValueError(message)
    logging.getLogger("sipcv").warning(f"{message}.")
    return is_swapped


def _is_near_road_if_swapped(
    roads: Roads, lon_lat: NDArray[np.float64], line_mask: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    points = to_local_metres(lon_lat[:, ::-1], roads.origin)
    return np.isfinite(_find_nearest_positions(roads, points, line_mask).distances)


def _format_base_hint(roads: Roads, base: NDArray[np.float64], line_mask: NDArray[np.bool_]) -> str:
    if _is_near_road_if_swapped(roads, base[None], line_mask)[0]:
        return _SWAP_HINT
    longitude, latitude = np.median(roads.lon_lat, axis=0)
    return f"the roads are centred on {longitude:.3f},{latitude:.3f}"


def _find_nearest_positions(roads: Roads, points: NDArray[np.float64], line_mask: NDArray[np.bool_]) -> SnappedPoints:
    """Project ``points``, in local metres, on to the nearest of the lines in ``line_mask``."""
    shapely = import_shapely()
    measures = np.zeros(len(points))
    distances = np.full(len(points), np.inf)
    if not len(points):
        return SnappedPoints(measures, distances)
    segments = roads.find_segments(_prune_distant_lines(roads, points, line_mask))
    segment_geometries = shapely.linestrings(roads.get_segment_coordinates(segments).reshape(-1, 2, 2))
    point_geometries = shapely.points(points)
    (point_indices, segment_indices), nearest_distances = shapely.STRtree(segment_geometries).query_nearest(
        point_geometries, MAX_SNAP_DISTANCE_METRES, return_distance=True, all_matches=False
    )
    fractions = shapely.line_locate_point(
        segment_geometries[segment_indices], point_geometries[point_indices], normalized=True
    )
    measures[point_indices] = roads.interpolate_measures(segments[segment_indices], np.nan_to_num(fractions))
    distances[point_indices] = nearest_distances
    return SnappedPoints(measures, distances)


def _prune_distant_lines(roads: Roads, points: NDArray[np.float64], line_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Deselect the lines that cannot be nearest to any point, to limit the number of Shapely objects.

    A point's distance to the nearest first vertex of a line is an upper bound on its distance to the nearest line.
    """
    if not line_mask.any():
        return line_mask
    vertex_tree = KDTree(roads.local_points[roads.first_vertices[line_mask]], balanced_tree=False)
    vertex_distances, _ = vertex_tree.query(points)
    search_radius = np.minimum(vertex_distances, MAX_SNAP_DISTANCE_METRES).max()

    lower_corners = np.minimum.reduceat(roads.local_points, roads.first_vertices)
    upper_corners = np.maximum.reduceat(roads.local_points, roads.first_vertices)
    bounding_radii = np.hypot(*(upper_corners - lower_corners).T) / 2
    centre_distances, _ = KDTree(points).query((lower_corners + upper_corners) / 2)
    return line_mask & (centre_distances <= search_radius + bounding_radii + 1)
