"""Feature extraction at sample points along routes.

A scene is processed tile by tile, so that each part of a large raster is read once and memory use is bounded.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.threads import map_in_threads
from sipcv._types import BoundingBox
from sipcv.io.vector.routes import Polylines
from sipcv.pipelines.passability.classifier.preprocessing import OUTSIDE

MAX_SAMPLE_POINTS = 20_000_000
_TILE_SIZE = 1024
_MAX_SEGMENT_LENGTH = 64  # Lines are checked for occlusion pixel by pixel, in segments of at most this length.

PointExtractor = Callable[[NDArray[np.uint8], NDArray[np.uint8] | None, NDArray[np.int64]], NDArray[np.float32]]
"""Maps a window's pixels, its occlusion codes and points in it to one row per point, which is NaN if occluded."""
SampleSelector = Callable[[NDArray[np.intp]], NDArray[np.bool_]]
"""Maps the route index of each sample point to the mask of the points to extract."""


class WindowSource(Protocol):
    """An image that is read in windows, each with optional per-pixel codes."""

    width: int
    height: int
    scale_factor: float

    def read_window(self, box: BoundingBox) -> tuple[Any, NDArray[np.uint8] | None]: ...


class RouteSamples(NamedTuple):
    """Sample points in order along each line, with a row of ``values`` for each.

    ``route_codes`` has one element per route: the highest code that the route crosses.
    """

    points: NDArray[np.float64]
    line_indices: NDArray[np.intp]
    route_indices: NDArray[np.intp]
    values: NDArray[Any]
    route_codes: NDArray[np.uint8]


def sample_routes(
    scene: WindowSource,
    routes: Sequence[Polylines],
    extract_values: PointExtractor,
    *,
    value_count: int,
    spacing: float | None,
    radius: int,
    jobs: int | None,
    select_samples: SampleSelector | None = None,
) -> RouteSamples:
    """Extract ``value_count`` values at points at most ``spacing`` apart or, if that is None, at the route endpoints.

    ``routes`` and the returned points are in raster pixels. ``spacing`` and ``radius``, the distance around a point
    that ``extract_values`` reads, are in scene pixels.
    """
    lines = [line for route in routes for line in route]
    route_of_line = np.repeat(np.arange(len(routes)), [len(route) for route in routes])
    vertex_counts = np.array([len(line) for line in lines])
    line_starts = np.cumsum(vertex_counts) - vertex_counts
    vertices = (np.concatenate(lines).clip(-1e9, 1e9) + 0.5) * scene.scale_factor - 0.5

    scene_size = np.array([scene.width, scene.height])
    line_minima = np.minimum.reduceat(vertices, line_starts)
    line_maxima = np.maximum.reduceat(vertices, line_starts)
    exceeds_scene = ((line_minima < -0.5) | (line_maxima > scene_size - 0.5)).any(axis=1)
    overlaps_scene = ((line_maxima >= -0.5) & (line_minima <= scene_size - 0.5)).all(axis=1)
    segments, line_of_segment = _split_into_segments(vertices, vertex_counts, overlaps_scene)

    if spacing is None:
        points, line_indices = _find_endpoints(vertices, vertex_counts, route_of_line, len(routes))
    else:
        points, line_indices = _interpolate_sample_points(vertices, vertex_counts, overlaps_scene, spacing)
    if select_samples:
        is_selected = select_samples(route_of_line[line_indices])
        points = points[is_selected]
        line_indices = line_indices[is_selected]

    values, segment_codes = _extract_by_tile(scene, points, segments, extract_values, value_count, radius, jobs)
    route_codes = np.zeros(len(routes), np.uint8)
    route_codes[route_of_line[exceeds_scene]] = OUTSIDE
    np.maximum.at(route_codes, route_of_line[line_of_segment], segment_codes)
    raster_points = (points + 0.5) / scene.scale_factor - 0.5
    return RouteSamples(raster_points, line_indices, route_of_line[line_indices], values, route_codes)


def find_route_codes(scene: WindowSource, routes: Sequence[Polylines], radius: int) -> NDArray[np.uint8]:
    """Return the highest code that each route crosses. The codes may depend on the pixels within ``radius``."""

    def extract_no_values(pixels: object, codes: object, points: NDArray[np.int64]) -> NDArray[np.float32]:
        return np.empty((len(points), 0), np.float32)

    samples = sample_routes(scene, routes, extract_no_values, value_count=0, spacing=None, radius=radius, jobs=1)
    return samples.route_codes


def normalise_direction(lines: Polylines) -> Polylines:
    """Return the lines in a canonical direction and order, which do not depend on how they were digitised."""
    oriented_lines = [min(line, line[::-1], key=np.ndarray.tolist) for line in lines]
    return sorted(oriented_lines, key=np.ndarray.tolist)


def _extract_by_tile(
    scene: WindowSource,
    points: NDArray[np.float64],
    segments: NDArray[np.float64],
    extract_values: PointExtractor,
    value_count: int,
    radius: int,
    jobs: int | None,
) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """Return the values at each point, which are NaN outside the scene, and the highest code on each segment."""
    scene_size = np.array([scene.width, scene.height])
    # The extra 0.0001 makes the pixel of a point on a pixel boundary independent of rounding error.
    pixel_points = np.floor(points + 0.5001).astype(np.int64)
    pixel_points[points == scene_size - 0.5] -= 1
    inside_indices = np.flatnonzero(((pixel_points >= 0) & (pixel_points < scene_size)).all(axis=1))
    points_by_tile = _group_by_tile(pixel_points[inside_indices], scene_size)
    segments_by_tile = _group_by_tile(segments[:, :2], scene_size)

    values = np.full((len(points), value_count), np.nan, np.float32)
    segment_codes = np.zeros(len(segments), np.uint8)
    no_indices = np.empty(0, np.intp)

    def process_tile(tile: int) -> None:
        point_indices = inside_indices[points_by_tile.get(tile, no_indices)]
        segment_indices = segments_by_tile.get(tile, no_indices)
        tile_points = pixel_points[point_indices]
        tile_segments = segments[segment_indices]
        coordinates = np.concatenate([tile_points, tile_segments.reshape(-1, 2)]).clip(0, scene_size - 1)
        origin = np.maximum(coordinates.min(axis=0) - radius, 0).astype(int)
        left, top = origin.tolist()
        right, bottom = np.minimum(coordinates.max(axis=0) + radius + 1, scene_size).astype(int).tolist()
        pixels, codes = scene.read_window(BoundingBox(left=left, top=top, right=right, bottom=bottom))
        if len(point_indices):
            values[point_indices] = extract_values(pixels, codes, tile_points - origin)
        if codes is not None:
            segment_codes[segment_indices] = _find_max_codes(codes, tile_segments - np.tile(origin, 2))

    tiles = sorted({*points_by_tile, *segments_by_tile})
    list(map_in_threads(process_tile, tiles, jobs))
    return values, segment_codes


def _subdivide_lengths(
    lengths: NDArray[np.float64], max_step: float, include_end: bool
) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """Divide each length into equal steps of at most ``max_step``.

    Returns three arrays with one element per division point: the index of its length, its index within that length,
    and the number of steps in that length.
    """
    end_count = int(include_end)
    step_counts = np.ceil(lengths / max_step - 1e-6).clip(1 - end_count).astype(np.intp)
    point_counts = step_counts + end_count
    if point_counts.sum() > MAX_SAMPLE_POINTS:
        raise ValueError(
            f"the routes are too long: they require {point_counts.sum():,} patches, and the limit is "
            f"{MAX_SAMPLE_POINTS:,}; check their coordinates, or process them in batches"
        )
    length_indices = np.repeat(np.arange(len(lengths)), point_counts)
    first_point_indices = np.cumsum(point_counts) - point_counts
    step_indices = np.arange(len(length_indices)) - first_point_indices[length_indices]
    return length_indices, step_indices, np.maximum(step_counts, 1)[length_indices]


def _split_into_segments(
    vertices: NDArray[np.float64], vertex_counts: NDArray[np.intp], line_mask: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Split the lines in ``line_mask`` into short segments, and return their (x1, y1, x2, y2) and line indices."""
    line_of_vertex = np.repeat(np.arange(len(vertex_counts)), vertex_counts)
    vertex_indices = np.arange(len(line_of_vertex))
    next_indices = np.minimum(vertex_indices + 1, np.cumsum(vertex_counts)[line_of_vertex] - 1)
    # A line with a single vertex has one edge of length zero.
    starts_edge = (next_indices > vertex_indices) | (vertex_counts[line_of_vertex] == 1)
    start_indices = np.flatnonzero(line_mask[line_of_vertex] & starts_edge)
    edge_starts = vertices[start_indices]
    edge_vectors = vertices[next_indices[start_indices]] - edge_starts

    edge_lengths = np.hypot(*edge_vectors.T)
    edge_indices, step_indices, step_counts = _subdivide_lengths(edge_lengths, _MAX_SEGMENT_LENGTH, include_end=False)
    step_vectors = edge_vectors[edge_indices] / step_counts[:, None]
    segment_starts = edge_starts[edge_indices] + step_vectors * step_indices[:, None]
    segments = np.hstack([segment_starts, segment_starts + step_vectors])
    return segments, line_of_vertex[start_indices][edge_indices]


def _find_endpoints(
    vertices: NDArray[np.float64], vertex_counts: NDArray[np.intp], route_of_line: NDArray[np.intp], route_count: int
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the first and last vertex of each route, and for both the index of the route's first line."""
    first_lines = np.searchsorted(route_of_line, np.arange(route_count))
    last_lines = np.searchsorted(route_of_line, np.arange(route_count), "right") - 1
    line_stops = np.cumsum(vertex_counts)
    line_starts = line_stops - vertex_counts
    endpoint_indices = np.column_stack([line_starts[first_lines], line_stops[last_lines] - 1]).ravel()
    return vertices[endpoint_indices], np.repeat(first_lines, 2)


def _interpolate_sample_points(
    vertices: NDArray[np.float64], vertex_counts: NDArray[np.intp], line_mask: NDArray[np.bool_], spacing: float
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return evenly spaced points on the lines in ``line_mask``, including both ends, and their line indices."""
    line_starts = np.cumsum(vertex_counts) - vertex_counts
    edge_lengths = np.r_[0, np.hypot(*np.diff(vertices, axis=0).T)]
    # All lines are parametrised on one distance axis, with a gap of 1 between them.
    edge_lengths[line_starts] = 1
    edge_lengths[~np.repeat(line_mask, vertex_counts)] = 1
    vertex_distances = np.cumsum(edge_lengths)

    selected_lines = np.flatnonzero(line_mask)
    start_distances = vertex_distances[line_starts[selected_lines]]
    end_distances = vertex_distances[(line_starts + vertex_counts - 1)[selected_lines]]
    line_lengths = end_distances - start_distances
    indices, step_indices, step_counts = _subdivide_lengths(line_lengths, spacing, include_end=True)
    distances = start_distances[indices] + line_lengths[indices] * step_indices / step_counts
    distances = np.minimum(distances, end_distances[indices])
    points = np.column_stack([np.interp(distances, vertex_distances, coordinates) for coordinates in vertices.T])
    return points, selected_lines[indices]


def _group_by_tile(points: NDArray[Any], scene_size: NDArray[np.int64]) -> dict[int, NDArray[np.intp]]:
    """Return the indices of the points in each non-empty tile."""
    tile_x, tile_y = (points.clip(0, scene_size - 1).astype(np.int64) // _TILE_SIZE).T
    tiles = tile_y * (scene_size[0] // _TILE_SIZE + 1) + tile_x
    order = np.argsort(tiles, kind="stable")
    unique_tiles, group_starts = np.unique(tiles[order], return_index=True)
    return dict(zip(unique_tiles.tolist(), np.split(order, group_starts[1:]), strict=False))


@compile_kernel
def _find_max_codes(codes: NDArray[np.uint8], segments: NDArray[np.float64]) -> NDArray[np.uint8]:
    max_codes = np.zeros(len(segments), np.uint8)
    for index in range(len(segments)):
        start_x, start_y, end_x, end_y = segments[index]
        step_count = 2 * int(max(abs(end_x - start_x), abs(end_y - start_y))) + 2
        for step in range(step_count + 1):
            x = start_x + (end_x - start_x) * step / step_count + 0.5
            y = start_y + (end_y - start_y) * step / step_count + 0.5
            if 0 <= y < codes.shape[0] and 0 <= x < codes.shape[1]:
                max_codes[index] = max(max_codes[index], codes[int(y), int(x)])
    return max_codes
