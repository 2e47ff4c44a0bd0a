"""Linear referencing of roads.

All lines are concatenated on one axis, so that a single number, the measure in metres, identifies a position on a road.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.threads import map_in_threads
from sipcv.io.crs import LON_LAT, compute_metres_per_degree, reproject_points, to_local_metres
from sipcv.io.vector.intervals import RouteIntervals
from sipcv.io.vector.layer import find_column, import_shapely
from sipcv.io.vector.routes import Routes
from sipcv.pipelines.passability.roads.way_rules import WayClass, classify_ways

MAX_SNAP_DISTANCE_METRES = 2000
"""The maximum distance of a place from its road."""

_CHUNK_VERTEX_COUNT = 1 << 16  # The temporary arrays of a chunk fit in the CPU cache.
_LINE_GAP_METRES = 1.0  # Separates consecutive lines on the axis.
_ROUNDING_MARGIN_METRES = 0.06  # Slightly more than the rounding error of an interval in a result.
_TRACK_COST_FACTOR = 10  # About the ratio of a secondary road's speed to a track's in OSRM's car profile.


class Closure(NamedTuple):
    """Lines that are not passable whatever the water, with their verdict."""

    line_mask: NDArray[np.bool_]
    verdict: str
    reason: str


class Intervals(NamedTuple):
    """Sorted, disjoint intervals on the axis: the line index, start measure and end measure of each."""

    line: NDArray[np.intp]
    start: NDArray[np.float64]
    end: NDArray[np.float64]

    @property
    def lengths(self) -> NDArray[np.float64]:
        return self.end - self.start

    @property
    def midpoints(self) -> NDArray[np.float64]:
        return (self.start + self.end) / 2

    def select_rows(self, index: NDArray[Any] | slice) -> "Intervals":
        return Intervals(self.line[index], self.start[index], self.end[index])

    def find_containing(self, measures: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the index of the interval that contains each measure, or -1."""
        indices = np.searchsorted(self.start, measures, "right") - 1
        ends = np.r_[self.end, -np.inf]  # The sentinel is for index -1.
        return np.where(measures <= ends[indices], indices, -1)


class Roads:
    """Routes with a linear reference system.

    Attributes
    ----------
    lon_lat : ndarray of shape (n_vertices, 2)
        The longitude and latitude of each vertex.
    measures : ndarray of shape (n_vertices,)
        The position of each vertex on the axis.
    lines : Intervals
        The full extent of each line.
    origin : ndarray of shape (2,)
        The vertex of median latitude, which is the origin of ``local_points``.
    """

    def __init__(self, routes: Routes, jobs: int | None = 1) -> None:
        self.routes = routes
        self.line_starts = routes.line_starts
        self.route_indices = routes.route_indices
        self.lon_lat, segment_lengths = _measure_segments(routes, jobs)
        self.first_vertices = self.line_starts[:-1]
        self.last_vertices = self.line_starts[1:] - 1

        segment_lengths[self.last_vertices[:-1]] = _LINE_GAP_METRES
        self.measures = np.r_[0, np.cumsum(segment_lengths)]
        line_indices = np.arange(len(self.route_indices))
        self.lines = Intervals(line_indices, self.measures[self.first_vertices], self.measures[self.last_vertices])

        median_rank = len(self.lon_lat) // 2
        self.origin = self.lon_lat[np.argpartition(self.lon_lat[:, 1], median_rank)[median_rank]]

    @cached_property
    def local_points(self) -> NDArray[np.float64]:
        """The vertices in metres east and north of ``origin``."""
        return to_local_metres(self.lon_lat, self.origin)

    @cached_property
    def route_offsets(self) -> NDArray[np.float64]:
        """The measure at which each route starts."""
        first_lines = np.searchsorted(self.route_indices, np.arange(len(self.routes)))
        return self.lines.start[first_lines]

    @cached_property
    def ways(self) -> NDArray[np.void]:
        """For each line, the record of `way_rules.WAY_DTYPE` that its tags imply."""
        return classify_ways(self.routes.columns, len(self.routes))[self.route_indices]

    @property
    def is_bridge(self) -> NDArray[np.bool_]:
        """Whether each line is a bridge from end to end, and so exempt from the water under it."""
        return self.ways["is_bridge"]

    @property
    def is_ambiguous_under_water(self) -> NDArray[np.bool_]:
        """Whether each line includes a bridge at an unknown position, so that water may lie under or on it."""
        return self.ways["is_partial_bridge"]

    @property
    def is_grade_separated(self) -> NDArray[np.bool_]:
        """Whether each line is a bridge or a tunnel, and so does not join the roads that it crosses."""
        return self.ways["is_grade_separated"]

    def find_closures(self) -> list[Closure]:
        return [Closure(self.ways["is_destroyed"], "blocked", "the road is tagged as destroyed or impassable")]

    def find_usable_lines(self, on_foot: bool) -> NDArray[np.bool_]:
        """Return a mask of the lines that were open before the flood."""
        is_drivable = self.ways["vehicle_class"] <= WayClass.TRACK
        return is_drivable | self.ways["is_walkable"] if on_foot else is_drivable

    def compute_cost_factors(self, on_foot: bool) -> NDArray[np.float64]:
        """Return the routing cost of a metre of each line."""
        is_penalised = (self.ways["vehicle_class"] == WayClass.TRACK) & (not on_foot)
        return np.where(is_penalised, _TRACK_COST_FACTOR, 1.0)

    def find_segments(self, line_mask: NDArray[np.bool_] | None = None) -> NDArray[np.intp]:
        """Return the segments of the selected lines, each as the index of its first vertex."""
        if line_mask is None:
            line_mask = np.ones(len(self.route_indices), bool)
        is_segment_start = np.repeat(line_mask, np.diff(self.line_starts))
        is_segment_start[self.last_vertices] = False
        return np.flatnonzero(is_segment_start)

    def get_segment_coordinates(self, segments: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return a row of (x1, y1, x2, y2) in local metres for each segment."""
        return self.local_points.take(np.column_stack([segments, segments + 1]), axis=0).reshape(-1, 4)

    def interpolate_measures(self, segments: NDArray[np.intp], fractions: NDArray[np.float64]) -> NDArray[np.float64]:
        """Convert fractional positions along segments to measures. A fraction of 1 maps exactly to the end vertex."""
        start = self.measures[segments]
        end = self.measures[segments + 1]
        return np.where(fractions < 1, start + fractions * (end - start), end)

    def find_lines(self, measures: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the index of the line at each measure."""
        return np.searchsorted(self.lines.start, measures, "right") - 1

    def interpolate_points(self, measures: NDArray[np.float64], vertices: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the point at each measure, in the coordinate system of ``vertices``, of shape (n_vertices, 2)."""
        return np.column_stack([np.interp(measures, self.measures, coordinates) for coordinates in vertices.T])

    def interpolate_lon_lat(self, measures: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the longitude and latitude at each measure, also on a segment that crosses the antimeridian."""
        local_points = self.interpolate_points(measures, self.local_points)
        lon_lat = self.origin + local_points / compute_metres_per_degree(self.origin[1])
        lon_lat[:, 0] = (lon_lat[:, 0] + 180) % 360 - 180
        return lon_lat

    def build_geometries(self, intervals: Intervals) -> NDArray[np.object_]:
        """Return a line string for each interval, in the CRS of the routes."""
        first_interior = np.searchsorted(self.measures, intervals.start, "right")
        interior_counts = np.maximum(np.searchsorted(self.measures, intervals.end) - first_interior, 0)
        point_counts = interior_counts + 2
        output_ends = np.cumsum(point_counts)
        output_starts = output_ends - point_counts
        interval_indices = np.repeat(np.arange(len(point_counts)), point_counts)

        # Gather the interior vertices and one more at each end, which the interpolated endpoints then replace.
        index_offsets = first_interior - 1 - output_starts
        vertex_indices = index_offsets[interval_indices] + np.arange(len(interval_indices))
        points = self.routes.points[vertex_indices.clip(0, len(self.measures) - 1)]
        points[output_starts] = self.interpolate_points(intervals.start, self.routes.points)
        points[output_ends - 1] = self.interpolate_points(intervals.end, self.routes.points)
        if not len(points):
            return np.empty(0, object)
        return import_shapely().linestrings(points, indices=interval_indices)

    def get_road_ids(self, line_indices: NDArray[np.intp]) -> list[Any]:
        """Return the ID of each line's road, or its row number if the input has no IDs."""
        ids = find_column(self.routes.columns, "osm_id", "id") or self.routes.ids or range(1, len(self.routes) + 1)
        return [ids[index] for index in self.route_indices[line_indices].tolist()]

    def get_road_names(self, line_indices: NDArray[np.intp]) -> list[Any]:
        """Return the ``name`` or else the ``ref`` of each line's road, or None."""
        route_indices = self.route_indices[line_indices].tolist()
        names: list[Any] = [None] * len(route_indices)
        for column in ("name", "ref"):
            values = find_column(self.routes.columns, column)
            if values:
                names = [name or values[index] or None for name, index in zip(names, route_indices, strict=True)]
        return names

    def add_destroyed_lines(self, flooded: Intervals) -> Intervals:
        """Return ``flooded`` with every destroyed line covered from end to end."""
        is_destroyed = self.ways["is_destroyed"]
        if not is_destroyed.any():
            return flooded
        return _concatenate_intervals(
            flooded.select_rows(~is_destroyed[flooded.line]), self.lines.select_rows(is_destroyed)
        )

    def to_route_intervals(self, intervals: Intervals) -> RouteIntervals:
        """Convert measures to distances from the start of each route."""
        route_indices = self.route_indices[intervals.line]
        offsets = self.route_offsets[route_indices]
        return RouteIntervals(route_indices, intervals.start - offsets, intervals.end - offsets)

    def locate_intervals(self, rounded: RouteIntervals, fallback_mask: NDArray[np.bool_]) -> Intervals:
        """Invert `to_route_intervals` for intervals that were rounded to 0.1 m.

        A route where ``fallback_mask`` is true and that has no valid interval is covered from end to end.
        """
        offsets = self.route_offsets[rounded.route_indices]
        start = rounded.start + offsets
        end = rounded.end + offsets
        line = self.find_lines((start + end) / 2 + _LINE_GAP_METRES / 4)
        line_start = self.lines.start[line]
        line_end = self.lines.end[line]

        # Rounding must neither extend an interval across a junction nor detach it from the end of its line.
        margin = np.minimum((end - start) / 4, _ROUNDING_MARGIN_METRES)
        start = np.clip(start + margin, line_start, line_end)
        end = np.clip(end - margin, line_start, line_end)
        start = np.where(start - line_start < 2 * _ROUNDING_MARGIN_METRES, line_start, start)
        end = np.where(line_end - end < 2 * _ROUNDING_MARGIN_METRES, line_end, end)
        is_valid = (self.route_indices[line] == rounded.route_indices) & (start <= end)
        located = Intervals(line, start, end).select_rows(is_valid)

        needs_fallback = fallback_mask.copy()
        needs_fallback[rounded.route_indices[is_valid]] = False
        full_lines = self.lines.select_rows(needs_fallback[self.route_indices])
        return _concatenate_intervals(located, full_lines)


def _measure_segments(routes: Routes, jobs: int | None) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the longitude and latitude of each vertex, and the metres from each vertex to the next."""
    lon_lat = np.empty(routes.points.shape)
    distances = np.empty(len(lon_lat) - 1)

    def measure_chunk(start: int) -> None:
        stop = start + _CHUNK_VERTEX_COUNT
        vertices = reproject_points(routes.points[start : stop + 1], routes.crs, LON_LAT)
        if not np.isfinite(vertices).all():
            raise ValueError(f"{routes.table.path} has coordinates that are out of range for its CRS")
        lon_lat[start:stop] = vertices[:_CHUNK_VERTEX_COUNT]
        distances[start:stop] = np.hypot(*to_local_metres(vertices[1:], vertices[:-1]).T)

    list(map_in_threads(measure_chunk, range(0, len(lon_lat), _CHUNK_VERTEX_COUNT), jobs))
    return lon_lat, distances


def _concatenate_intervals(first: Intervals, second: Intervals) -> Intervals:
    merged = Intervals(np.r_[first.line, second.line], np.r_[first.start, second.start], np.r_[first.end, second.end])
    return merged.select_rows(np.argsort(merged.start))


def compute_point_keys(lon_lat: NDArray[np.float64]) -> NDArray[np.int64]:
    """Pack each point into an integer, quantised to OpenStreetMap's precision of 1e-7 degrees (about 1 cm)."""
    quantised = np.rint(lon_lat * 1e7).astype(np.int64)
    longitudes = quantised[:, 0] % 3_600_000_000
    latitudes = quantised[:, 1] + 900_000_000
    return (longitudes << 31) | latitudes
