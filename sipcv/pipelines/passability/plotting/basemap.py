"""Basemaps: an image or the water, resampled to a small grid in longitude and latitude."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.errors import import_optional
from sipcv.io.crs import LON_LAT, compute_metres_per_degree
from sipcv.io.raster.base import Raster
from sipcv.io.raster.flood_products import FloodMap, get_data_source
from sipcv.io.raster.gdal import RasterSource, open_raster
from sipcv.io.raster.water_map import WaterMap
from sipcv.io.vector.flood_polygons import Polygons
from sipcv.io.vector.layer import import_shapely
from sipcv.water.segmentation import DRY, NO_DATA, WATER

WATER_COLOUR = (30, 130, 240, 170)
NO_DATA_COLOUR = (190, 190, 190, 170)
_MIN_METRES_PER_DEGREE = 1000  # Bounds the distortion near the poles.
_MIN_EXTENT_METRES = 300

Bounds = tuple[float, float, float, float]
"""West, south, east and north, in degrees."""


def render_image(image: RasterSource, bounds: Bounds, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return RGBA pixels in true colour, or else in grey, lightened for contrast with the lines drawn over them."""
    with open_raster(image) as raster:
        raster.check_crs()
        values, missing = raster.read_thumbnail(raster.find_rgb_bands() or [1] * 3, 2 * max(size))
        is_valid = np.ones(values.shape[:2], bool) if missing is None else ~missing
        low, high = np.percentile(values[is_valid][::7], (1, 98)) if is_valid.any() else (0, 1)
        normalised = np.nan_to_num(values.astype(float32) - low) / max(high - low, 1e-9)
        rgb = 60 + 195 * normalised.clip(0, 1) ** 0.7
        rgba = np.dstack([rgb, 255 * is_valid]).astype(np.uint8)
        return _warp_pixels(rgba, raster, bounds, size)


def render_water(flood_maps: Sequence[FloodMap], bounds: Bounds, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return RGBA pixels that are blue for water, grey where no map shows the ground and otherwise transparent.

    As for the verdicts, dry ground replaces water only if both are dated and it is the later.
    """
    width, height = size
    is_observed = np.zeros((height, width), bool)
    water_times = np.full((height, width), -np.inf)
    dry_times = water_times.copy()
    for flood_map in flood_maps:
        codes = _rasterise_wrapped_map(flood_map, bounds, size)
        is_observed |= codes != NO_DATA
        time = get_data_source(flood_map).time
        np.maximum(water_times, time.timestamp() if time else np.inf, out=water_times, where=codes == WATER)
        if time:
            np.maximum(dry_times, time.timestamp(), out=dry_times, where=codes == DRY)
    pixels = np.zeros((height, width, 4), np.uint8)
    pixels[~is_observed] = NO_DATA_COLOUR
    pixels[(water_times > -np.inf) & (water_times >= dry_times)] = WATER_COLOUR
    return pixels


def _rasterise_wrapped_map(flood_map: FloodMap, bounds: Bounds, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Also rasterise the part of ``bounds`` beyond the antimeridian, where the map's longitudes differ by 360."""
    west, south, east, north = bounds
    codes = _rasterise_map(flood_map, bounds, size)
    if west < -180 or east > 180:
        shift = 360 if west < -180 else -360
        shifted_codes = _rasterise_map(flood_map, (west + shift, south, east + shift, north), size)
        np.copyto(codes, shifted_codes, where=(codes == NO_DATA) | (shifted_codes == WATER))
    return codes


def _rasterise_map(flood_map: FloodMap, bounds: Bounds, size: tuple[int, int]) -> NDArray[np.uint8]:
    if isinstance(flood_map, WaterMap):
        flood_map.check_crs()
        return _warp_pixels(flood_map.codes[..., None], flood_map, bounds, size, fill_value=NO_DATA)[..., 0]
    is_mapped = np.logical_and.reduce([_rasterise_polygons(area, bounds, size) for area in flood_map.mapped])
    codes = np.where(is_mapped, DRY, NO_DATA).astype(np.uint8)
    codes[_rasterise_polygons(np.r_[flood_map.not_analysed, flood_map.suspect], bounds, size)] = NO_DATA
    codes[_rasterise_polygons(flood_map.water, bounds, size)] = WATER
    return codes


def _rasterise_polygons(polygons: Polygons, bounds: Bounds, size: tuple[int, int]) -> NDArray[np.bool_]:
    features = import_optional("rasterio.features", "geo", "A map")
    width, height = size
    polygons = polygons[~import_shapely().is_empty(polygons)]
    if not len(polygons):
        return np.zeros((height, width), bool)
    return features.rasterize(polygons, (height, width), transform=_make_transform(bounds, size), dtype="uint8") > 0


def _make_transform(bounds: Bounds, size: tuple[int, int]) -> Any:
    return import_optional("rasterio.transform", "geo", "A map").from_bounds(*bounds, *size)


def _warp_pixels(
    pixels: NDArray[np.uint8], raster: Raster, bounds: Bounds, size: tuple[int, int], fill_value: int = 0
) -> NDArray[np.uint8]:
    """Resample ``pixels``, which cover ``raster`` at any resolution, to ``size`` (width, height) within ``bounds``."""
    width, height = size
    scaling = raster.transform.scale(raster.width / pixels.shape[1], raster.height / pixels.shape[0])
    planes = np.full((pixels.shape[2], height, width), fill_value, np.uint8)
    import_optional("rasterio.warp", "geo", "A map").reproject(
        np.moveaxis(pixels, 2, 0),
        planes,
        src_transform=raster.transform * scaling,
        src_crs=raster.crs,
        dst_transform=_make_transform(bounds, size),
        dst_crs=LON_LAT,
        init_dest_nodata=False,
    )
    return np.moveaxis(planes, 0, 2)


def compute_bounds(lon_lat: NDArray[np.float64], min_aspect_ratio: float = 0.5) -> Bounds:
    """Return padded bounds of the points, with a ratio of width to height between ``min_aspect_ratio`` and 2."""
    low = lon_lat.min(axis=0)
    high = lon_lat.max(axis=0)
    centre = (low + high) / 2
    scale = compute_metres_per_degree(centre[1]).clip(_MIN_METRES_PER_DEGREE)
    width, height = (high - low) * scale
    extent_metres = np.maximum((width, height), (height * min_aspect_ratio, width / 2)).clip(_MIN_EXTENT_METRES)
    half_extent = 0.54 * extent_metres / scale  # An 8% margin.
    west, south = (centre - half_extent).tolist()
    east, north = (centre + half_extent).tolist()
    return west, south, east, north


def remove_outliers(lon_lat: NDArray[np.float64]) -> NDArray[np.float64]:
    """Remove points far outside the central 90%. A few distant roads in an extract would otherwise set the scale."""
    low, high = np.percentile(lon_lat, (5, 95), axis=0)
    margin = (high - low).max()
    is_inlier = ((lon_lat >= low - margin) & (lon_lat <= high + margin)).all(axis=1)
    return lon_lat[is_inlier]


def compute_image_size(bounds: Bounds, max_size: int) -> tuple[int, int]:
    """Return the width and height in pixels that preserve the aspect ratio of ``bounds`` on the ground."""
    west, south, east, north = bounds
    scale = compute_metres_per_degree((south + north) / 2).clip(_MIN_METRES_PER_DEGREE)
    width, height = (east - west, north - south) * scale
    longer_side = max(width, height)
    return round(max_size * width / longer_side), round(max_size * height / longer_side)
