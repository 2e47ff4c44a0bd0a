"""Overlay of roads on flood maps, to find their flooded, dry and unobserved intervals."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from sipcv.io.crs import LON_LAT, is_in_degree_range, to_local_metres
from sipcv.io.raster.flood_products import FloodMap, get_data_source
from sipcv.io.raster.water_map import WaterMap
from sipcv.io.vector.flood_polygons import FloodPolygons, Polygons
from sipcv.io.vector.layer import Layer, import_shapely
from sipcv.io.vector.routes import Routes
from sipcv.pipelines._shared.output_schemas import CUTS_SCHEMA
from sipcv.pipelines.passability.dataset import to_pixel_coordinates
from sipcv.pipelines.passability.roads.evidence import BLOCKED, PASSABLE, UNKNOWN, Observation, Overlay, split_intervals
from sipcv.pipelines.passability.roads.fusion import OUT_OF_BOUNDS_REASON, fuse_overlays
from sipcv.pipelines.passability.roads.intersections import OUT_OF_BOUNDS, find_intersections, trace_pixel_runs
from sipcv.pipelines.passability.roads.linear_referencing import Intervals, Roads, compute_point_keys
from sipcv.water.segmentation import WATER

_BRIDGE_END_TOLERANCE_PIXELS = 1.5  # A river's pixels extend this far beyond the end of its bridge.
_INTERSECTION_TOLERANCE_METRES = 1e-6
_MIN_INTERVAL_METRES = 1e-4
_MAX_UNINDEXED_POLYGONS = 8  # Testing every point against so few is faster than building an index of the points.

_NO_DATA_REASON = (
    "part of the road was not seen or is uncertain: cloud, shadow, no data, or water from before the flood"
)
_NOT_ANALYSED_REASON = "part of the road lies in an area that was not analysed"
_SUSPECT_REASON = "part of the road lies in permanent or modelled water"
_PARTIAL_BRIDGE_REASON = "water lies on an edge that merges a bridge with other ways"

# Indices into the observations of one flood map.
_DRY, _FLOODED, _OUTSIDE, _UNOBSERVED, _SUSPECT = range(5)


def georeference_routes(routes: Routes, flood_maps: Sequence[FloodMap]) -> Routes:
    """Convert routes in pixels to longitude and latitude, on the grid that ``flood_maps`` share."""
    if routes.crs:
        return routes
    water_maps = [flood_map for flood_map in flood_maps if isinstance(flood_map, WaterMap)]
    if len(water_maps) < len(flood_maps) or len({(item.crs, item.transform) for item in water_maps}) > 1:
        raise ValueError(
            "routes in pixels cannot be overlaid on polygons, or on water maps with different grids; "
            "use the columns lon1, lat1, lon2, lat2"
        )
    pixels = to_pixel_coordinates(water_maps[0], routes.points, None)
    return replace(routes, points=water_maps[0].to_lon_lat(pixels), crs=LON_LAT)


def overlay_roads(roads: Roads, flood_maps: Sequence[FloodMap]) -> Overlay:
    """Intersect ``roads`` with each flood map, and fuse the results. Water under a bridge is ignored."""
    overlay = fuse_overlays(
        [
            _overlay_water_map(roads, item) if isinstance(item, WaterMap) else _overlay_polygons(roads, item)
            for item in flood_maps
        ]
    )
    is_ambiguous = overlay.has_verdict(BLOCKED) & roads.is_ambiguous_under_water[overlay.intervals.line]
    for index in np.unique(overlay.observation_indices[is_ambiguous]):
        observation = Observation(UNKNOWN, overlay.observations[index].source, _PARTIAL_BRIDGE_REASON)
        overlay = overlay.replace_rows(is_ambiguous & (overlay.observation_indices == index), observation)
    return overlay


def check_coverage(roads: Roads, overlay: Overlay, flood_maps: Sequence[FloodMap]) -> None:
    """Warn if all roads are outside the mapped area. Raise ValueError if they would not be with swapped axes."""
    if _is_partly_mapped(overlay):
        return
    swapped_points = np.ascontiguousarray(roads.lon_lat[:, ::-1])
    if is_in_degree_range(swapped_points).all():
        swapped_roads = Roads(replace(roads.routes, points=swapped_points, crs=LON_LAT))
        if _is_partly_mapped(overlay_roads(swapped_roads, flood_maps)):
            raise ValueError(
                "latitude and longitude are swapped: the roads intersect the mapped area only in the opposite order"
            )
    logging.getLogger("sipcv").warning("No road lies in the mapped area; check that the inputs cover the same region.")


def build_interval_layer(roads: Roads, intervals: Intervals) -> Layer:
    """Return each interval as a line feature, with its road's ID and name and its length."""
    values = (
        roads.get_road_ids(intervals.line),
        roads.get_road_names(intervals.line),
        intervals.lengths.round(1).tolist(),
    )
    columns = dict(zip(CUTS_SCHEMA.build_columns(), values, strict=True))
    return Layer(roads.build_geometries(intervals), cast(str, roads.routes.crs), columns)


def _is_partly_mapped(overlay: Overlay) -> bool:
    is_mapped = np.array([observation.reason != OUT_OF_BOUNDS_REASON for observation in overlay.observations])
    return bool(is_mapped[overlay.observation_indices].any())


def _make_observations(flood_map: FloodMap) -> tuple[Observation, ...]:
    """If the images of a map differ in time, its dry ground has the earliest time, and all else the latest."""
    source = get_data_source(flood_map)
    is_raster = isinstance(flood_map, WaterMap)
    latest_source = replace(source, time=flood_map.latest_time or source.time)
    is_assumed = isinstance(flood_map, FloodPolygons) and flood_map.is_area_derived
    return (
        Observation(PASSABLE, source, is_assumed=is_assumed),
        Observation(BLOCKED, latest_source),
        Observation(UNKNOWN, source, OUT_OF_BOUNDS_REASON),
        Observation(UNKNOWN, latest_source, _NO_DATA_REASON if is_raster else _NOT_ANALYSED_REASON),
        Observation(UNKNOWN, latest_source, _SUSPECT_REASON),
    )


def _overlay_water_map(roads: Roads, water_map: WaterMap) -> Overlay:
    pixels = water_map.to_pixels(roads.routes.points, cast(str, roads.routes.crs))
    records = trace_pixel_runs(water_map.codes, pixels + 0.5, roads.measures, roads.line_starts)
    runs = Intervals(records[:, 0].astype(np.intp), records[:, 1], records[:, 2])
    state_by_code = np.full(256, _UNOBSERVED)
    state_by_code[[WATER, OUT_OF_BOUNDS]] = _FLOODED, _OUTSIDE
    run_states = state_by_code[records[:, 3].astype(np.intp)]

    dry, *others = _make_observations(water_map)
    overlay = Overlay.from_observation(roads, dry).overwrite_intervals(runs, run_states - 1, others)
    if roads.is_bridge.any():
        states = overlay.observation_indices
        tolerance_metres = _BRIDGE_END_TOLERANCE_PIXELS * (water_map.resolution or 0)
        states[_is_exempt_on_bridge(roads, overlay.intervals, states, tolerance_metres)] = _DRY
    return overlay


def _is_exempt_on_bridge(
    roads: Roads, intervals: Intervals, states: NDArray[np.intp], tolerance_metres: float
) -> NDArray[np.bool_]:
    """Return whether each interval is the river under a bridge, or in the pixel where a road joins one.

    A river that was there before the flood is no data. That is exempt if the ground at both ends of the bridge was
    observed, which distinguishes it from a cloud.
    """
    end_vertices = np.column_stack([roads.first_vertices, roads.last_vertices])
    end_keys = compute_point_keys(roads.lon_lat[end_vertices.ravel()]).reshape(-1, 2)
    touches_end = np.column_stack([intervals.start, intervals.end]) == roads.measures[end_vertices[intervals.line]]
    is_short = intervals.lengths < tolerance_metres

    def find_spans(bridge_mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
        joins_bridge = np.isin(end_keys, end_keys[bridge_mask])[intervals.line]
        return bridge_mask[intervals.line] | ((joins_bridge & touches_end).any(axis=1) & is_short)

    is_observed = (states == _DRY) | (states == _FLOODED)
    is_near_observed = is_observed | (is_short & ~touches_end.all(axis=1))
    observed_keys = end_keys[intervals.line][touches_end & is_near_observed[:, None]]
    has_observed_ends = np.isin(end_keys, observed_keys).all(axis=1)
    is_exempt_water = (states == _FLOODED) & find_spans(roads.is_bridge)
    return is_exempt_water | ((states == _UNOBSERVED) & find_spans(roads.is_bridge & has_observed_ends))


def _overlay_polygons(roads: Roads, flood_map: FloodPolygons) -> Overlay:
    """Split the lines at every boundary, and classify the midpoint of each part."""
    shapely = import_shapely()
    layers = [
        shapely.get_parts(shapely.transform(polygons, lambda points: to_local_metres(points, roads.origin)))
        for polygons in (flood_map.water, flood_map.suspect, flood_map.not_analysed, *flood_map.mapped)
    ]
    water, suspect, not_analysed, *mapped = layers
    intervals = _split_lines(roads, np.concatenate(layers))
    midpoints = roads.interpolate_points(intervals.midpoints, roads.local_points)
    is_bridge = roads.is_bridge[intervals.line]

    states = np.full(len(midpoints), _DRY)
    states[_is_in_polygons(midpoints, suspect) & ~is_bridge] = _SUSPECT
    states[_is_in_polygons(midpoints, not_analysed)] = _UNOBSERVED
    for polygons in mapped:
        states[~_is_in_polygons(midpoints, polygons)] = _OUTSIDE
    is_water = _is_in_polygons(midpoints, water)
    states[is_water] = np.where(is_bridge[is_water], _DRY, _FLOODED)
    return Overlay(intervals, states, _make_observations(flood_map))


def _is_in_polygons(points: NDArray[np.float64], polygons: Polygons) -> NDArray[np.bool_]:
    shapely = import_shapely()
    is_inside = np.zeros(len(points), bool)
    if len(polygons) <= _MAX_UNINDEXED_POLYGONS:
        for polygon in polygons:
            shapely.prepare(polygon)
            is_inside |= shapely.intersects_xy(polygon, points[:, 0], points[:, 1])
    else:
        _, inside_indices = shapely.STRtree(shapely.points(points)).query(polygons, "intersects")
        is_inside[inside_indices] = True
    return is_inside


def _split_lines(roads: Roads, polygons: Polygons) -> Intervals:
    """Split every line where it crosses a ring of ``polygons``, which are in local metres."""
    shapely = import_shapely()
    vertices, ring_indices = shapely.get_coordinates(shapely.get_rings(polygons), return_index=True)
    ring_edges = np.hstack([vertices[:-1], vertices[1:]])[ring_indices[1:] == ring_indices[:-1]]
    segments = roads.find_segments()
    pairs, fractions = find_intersections(
        roads.get_segment_coordinates(segments), ring_edges, _INTERSECTION_TOLERANCE_METRES
    )
    crossings = np.unique(roads.interpolate_measures(segments[pairs[:, 0]], fractions[:, 0]))

    # Rounding errors would otherwise leave slivers between coincident boundaries, and at the ends of lines.
    lines = roads.lines.select_rows(roads.find_lines(crossings))
    gaps = np.minimum(crossings - lines.start, lines.end - crossings)
    gaps = np.minimum(gaps, np.diff(crossings, prepend=-np.inf))
    intervals, _ = split_intervals(roads.lines, crossings[gaps >= _MIN_INTERVAL_METRES])
    return intervals
