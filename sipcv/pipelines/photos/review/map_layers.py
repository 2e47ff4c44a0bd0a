"""The basemap of the review page, in map units: images of the water, and SVG paths of the roads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv.io.crs import LON_LAT, compute_metres_per_degree, wrap_longitudes
from sipcv.io.raster.flood_products import FloodMap
from sipcv.io.vector.layer import import_shapely
from sipcv.pipelines.passability.plotting.basemap import Bounds, compute_image_size, render_water
from sipcv.pipelines.passability.roads.linear_referencing import Intervals, Roads
from sipcv.pipelines.passability.roads.overlay import build_interval_layer
from sipcv.pipelines.passability.roads.verdicts import RoadConditions
from sipcv.pipelines.photos.review.rendering import encode_base64

_FRAME_SIZE = 1_000_000  # The longer side, in map units.
_OVERVIEW_PIXELS = 1400
_TILE_PIXELS = 512
_TILE_METRES = 4000
_MAX_TILES = 16
_SIMPLIFICATION_METRES = 2
_MAX_VERTICES = 150_000  # Of one path. It bounds the page's size and the time of a redraw.
_LAND_RGB = (246, 243, 236)


class MapProjection(NamedTuple):
    """An equirectangular projection to map units, which run east and south from the frame's north-west corner."""

    bounds: Bounds
    size: tuple[int, int]
    metres_per_unit: float

    @classmethod
    def from_bounds(cls, bounds: Bounds) -> "MapProjection":
        west, south, east, north = bounds
        size = compute_image_size(bounds, _FRAME_SIZE)
        width_metres = (east - west) * float(compute_metres_per_degree((south + north) / 2)[0])
        return cls(bounds, size, width_metres / size[0])

    def project_points(self, lon_lat: NDArray[np.float64]) -> NDArray[np.float64]:
        west, south, east, north = self.bounds
        offsets = wrap_longitudes(lon_lat, (west + east) / 2) - (west, north)
        return np.asarray(offsets / (east - west, south - north) * self.size)

    def compute_box_bounds(self, left: float, top: float, width: float, height: float) -> Bounds:
        west, south, east, north = self.bounds
        x_scale = (east - west) / self.size[0]
        y_scale = (north - south) / self.size[1]
        box_west = west + left * x_scale
        box_north = north - top * y_scale
        return box_west, box_north - height * y_scale, box_west + width * x_scale, box_north


def build_water_images(
    water: Sequence[FloodMap], projection: MapProjection, marker_points: NDArray[np.float64]
) -> list[dict[str, Any]]:
    """Return an image of the whole frame and, if it is coarse, finer tiles where most of ``marker_points`` lie."""
    if not water:
        return []
    overview_size = compute_image_size(projection.bounds, _OVERVIEW_PIXELS)
    images = [_render_box(water, projection, (0, 0, *projection.size), overview_size)]
    tile_size = _TILE_METRES / projection.metres_per_unit
    if 2 * tile_size / _TILE_PIXELS > _FRAME_SIZE / _OVERVIEW_PIXELS:
        return images
    points = projection.project_points(marker_points)
    points = points[((points >= 0) & (points < projection.size)).all(axis=1)]
    # A marker near the edge of its tile also counts for the adjacent tile.
    corners = points[:, None] + np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) * tile_size / 8
    cells, counts = np.unique(corners.reshape(-1, 2) // tile_size, axis=0, return_counts=True)
    for left, top in (cells[np.argsort(-counts, kind="stable")[:_MAX_TILES]] * tile_size).tolist():
        images.append(_render_box(water, projection, (left, top, tile_size, tile_size), (_TILE_PIXELS, _TILE_PIXELS)))
    return images


def _render_box(
    water: Sequence[FloodMap], projection: MapProjection, box: tuple[float, float, float, float], size: tuple[int, int]
) -> dict[str, Any]:
    """Return the attributes of an opaque SVG image. ``box`` is left, top, width and height; ``size`` is in pixels."""
    rgba = render_water(water, projection.compute_box_bounds(*box), size)
    land = np.array(_LAND_RGB, np.float32)
    pixels = (land + (rgba[..., :3] - land) * (rgba[..., 3:] / np.float32(255))).astype(np.uint8)
    _, png = cv2.imencode(".png", pixels[..., ::-1])
    attributes = dict(zip(("x", "y", "width", "height"), box, strict=True))
    return attributes | {"href": "data:image/png;base64," + encode_base64(png.tobytes())}


def build_road_paths(
    verdicts: RoadConditions | None, projection: MapProjection, marker_points: NDArray[np.float64]
) -> list[dict[str, Any]]:
    """Return a path for all roads, the unobserved intervals and the flooded intervals, in drawing order."""
    if not verdicts:
        return []
    points = projection.project_points(marker_points) if len(marker_points) else np.divide([projection.size], 2)
    centre = np.median(points, axis=0)
    layers = {"road": verdicts.roads.lines, "unobserved": verdicts.unobserved, "flooded": verdicts.flooded}
    return [
        {"className": name} | _build_path(verdicts.roads, intervals, projection, centre)
        for name, intervals in layers.items()
    ]


def _build_path(
    roads: Roads, intervals: Intervals, projection: MapProjection, centre: NDArray[np.float64]
) -> dict[str, Any]:
    """Return the SVG path data within the frame, and the number of lines omitted: those farthest from ``centre``."""
    shapely = import_shapely()
    lines = shapely.transform(
        build_interval_layer(roads, intervals).to_crs(LON_LAT).geometries, projection.project_points
    )
    lines = lines[shapely.intersects(lines, shapely.box(0, 0, *projection.size))]
    lines = shapely.simplify(lines, _SIMPLIFICATION_METRES / projection.metres_per_unit, preserve_topology=False)
    lines = lines[np.argsort(shapely.distance(lines, shapely.points(centre)))]
    is_drawn = np.cumsum(shapely.get_num_coordinates(lines)) <= _MAX_VERTICES
    points, line_indices = shapely.get_coordinates(lines[is_drawn], return_index=True)
    # Relative coordinates are shorter. The pairs that follow an "m" command are line segments.
    offsets = np.diff(np.rint(points).astype(np.int64), axis=0, prepend=0).tolist()
    separators = np.where(np.diff(line_indices, prepend=-1), "m", " ").tolist()
    data = "".join(f"{separator}{x} {y}" for separator, (x, y) in zip(separators, offsets, strict=True))
    return {"data": data, "omittedCount": int((~is_drawn).sum())}
