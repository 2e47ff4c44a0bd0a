"""Mosaicking of the water maps of several tiles.

Class codes are mosaicked instead of images, because tiles can differ in sensor, units, haze and date.
"""

import logging
import math
from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.errors import import_optional
from sipcv.io.provenance import DataSource
from sipcv.io.raster.base import Raster
from sipcv.io.raster.water_map import WaterMap, allocate_plane
from sipcv.water.segmentation import DRY, NO_DATA, WATER

_OUTSIDE = 254  # The code of a pixel that a reprojected tile does not cover.
_ROWS_PER_STRIP = 1024
_SNAP_TOLERANCE = 1e-3  # Pixels. Absorbs the rounding error in the bounds of aligned tiles.


def mosaic_water_maps(tiles: Sequence[WaterMap]) -> WaterMap:
    """Combine ``tiles`` on the pixel grid of the finest one, extended to cover all of them.

    Among tiles of one date, water takes precedence over dry, and dry over no data. A tile of a later date replaces the
    earlier ones, except that their water remains where it has no data. If any tile is undated, all count as one date.
    """
    if len(tiles) == 1:
        return tiles[0]
    for tile in tiles:
        if tile.resolution is None:
            raise ValueError(f"{tile.name} has no georeference, so it cannot be mosaicked with other tiles")
    grid = _make_union_grid(tiles)
    mosaic = WaterMap(allocate_plane(grid), grid)
    if grid.source and grid.source.time:
        mosaic.latest_time = max(tile.source.time for tile in tiles if tile.source and tile.source.time)
    groups = _group_by_date(tiles)
    for top in range(0, grid.height, _ROWS_PER_STRIP):
        strip = mosaic.codes[top : top + _ROWS_PER_STRIP]
        strip[:] = NO_DATA
        transform = grid.transform * grid.transform.translation(0, top)
        for group in groups:
            codes = _merge_tiles(group, grid.crs, transform, strip.shape)
            retains_water = (codes == NO_DATA) & (strip == WATER)
            np.copyto(strip, codes, where=(codes != _OUTSIDE) & ~retains_water)
    return mosaic


def _group_by_date(tiles: Sequence[WaterMap]) -> list[list[WaterMap]]:
    """Return the tiles of each date, earliest first."""
    tiles_by_date: dict[date, list[WaterMap]] = {}
    for tile in tiles:
        if not (tile.source and tile.source.time):
            return [list(tiles)]
        tiles_by_date.setdefault(tile.source.time.date(), []).append(tile)
    dates = sorted(tiles_by_date)
    if len(dates) > 1:
        logging.getLogger("sipcv").warning(
            f"The tiles are dated from {dates[0]} to {dates[-1]}. An earlier tile does not show a later flood."
        )
    return [tiles_by_date[tile_date] for tile_date in dates]


def _merge_tiles(tiles: list[WaterMap], crs: Any, transform: Any, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return the codes of simultaneous tiles on one strip of the mosaic."""
    warp = import_optional("rasterio.warp", "geo", "A mosaic")
    merged = np.full(shape, _OUTSIDE, np.uint8)
    for tile in tiles:
        left, top, right, bottom = _compute_pixel_bounds(tile, crs, transform)
        left, top = max(left, 0), max(top, 0)
        target = merged[top : max(bottom, 0), left : max(right, 0)]
        if not target.size:
            continue
        codes = np.empty(target.shape, np.uint8)
        warp.reproject(
            tile.codes,
            codes,
            src_transform=tile.transform,
            src_crs=tile.crs,
            dst_transform=transform * transform.translation(left, top),
            dst_crs=crs,
            dst_nodata=_OUTSIDE,
        )
        has_precedence = (target == _OUTSIDE) | (codes == WATER) | ((codes == DRY) & (target == NO_DATA))
        np.copyto(target, codes, where=has_precedence)
    return merged


def _compute_pixel_bounds(tile: Raster, crs: Any, transform: Any) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of ``tile`` in the pixels of another grid."""
    warp = import_optional("rasterio.warp", "geo", "A mosaic")
    # A lattice, because the edges of a reprojected tile are curved.
    columns, rows = np.meshgrid(np.linspace(0, tile.width, 9), np.linspace(0, tile.height, 9))
    message = f"{tile.name} is too far from the other tiles to be mosaicked; check its CRS, or map it separately"
    try:
        points = np.array(warp.transform(tile.crs, crs, *(tile.transform * (columns.ravel(), rows.ravel()))))
    except import_optional("rasterio._err", "geo", "A mosaic").CPLE_BaseError as error:
        raise ValueError(message) from error
    if not np.isfinite(points).all():
        raise ValueError(message)
    columns, rows = ~transform * tuple(points)
    return (
        math.floor(columns.min() + _SNAP_TOLERANCE),
        math.floor(rows.min() + _SNAP_TOLERANCE),
        math.ceil(columns.max() - _SNAP_TOLERANCE),
        math.ceil(rows.max() - _SNAP_TOLERANCE),
    )


def _make_union_grid(tiles: Sequence[WaterMap]) -> Raster:
    """Return a raster without pixel storage that covers ``tiles``."""
    reference = min(tiles, key=lambda tile: float(f"{tile.resolution:.2g}"))
    bounds = np.array([_compute_pixel_bounds(tile, reference.crs, reference.transform) for tile in tiles])
    left, top = bounds[:, :2].min(axis=0).tolist()
    right, bottom = bounds[:, 2:].max(axis=0).tolist()
    pixels = np.broadcast_to(np.uint8(NO_DATA), (bottom - top, right - left))
    grid = Raster(pixels, f"the mosaic of {len(tiles)} tiles", raw=True)
    grid.crs = reference.crs
    grid.transform = reference.transform * reference.transform.translation(left, top)
    grid.source = _merge_sources([tile.source for tile in tiles if tile.source])
    return grid


def _merge_sources(sources: list[DataSource]) -> DataSource | None:
    """Describe the mosaic. Its time is the earliest, so that no part of it appears more recent than it is."""
    if not sources:
        return None
    names = dict.fromkeys(source.name for source in sources)
    products = dict.fromkeys(source.product for source in sources if source.product)
    times = [source.time for source in sources if source.time]
    return DataSource(", ".join(names), ", ".join(products), min(times) if len(times) == len(sources) else None)
