"""Mosaics of water maps that differ in extent, grid and date."""

from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sipcv.io.provenance import DataSource
from sipcv.io.raster.base import Raster
from sipcv.io.raster.water_map import WaterMap
from sipcv.pipelines.water.mosaic import mosaic_water_maps

rasterio = pytest.importorskip("rasterio")

# Every pair of codes.
FIRST_CODES = [[0, 0, 0, 1, 1, 1, 255, 255, 255]]
SECOND_CODES = [[0, 1, 255, 0, 1, 255, 0, 1, 255]]


def make_tile(codes, left=700_000, top=4_200_000, resolution=10, epsg=32630, day=None):
    codes = np.array(codes, np.uint8)
    grid = Raster(codes, "tile.tif", raw=True)
    grid.crs = rasterio.CRS.from_epsg(epsg)
    grid.transform = rasterio.Affine(resolution, 0, left, 0, -resolution, top)
    grid.source = DataSource(f"day {day}.tif", "Sentinel-2", day and datetime(2024, 10, day, tzinfo=UTC))
    return WaterMap(codes, grid)


def test_mosaic_of_aligned_tiles_restores_map_and_leaves_gap_unobserved():
    codes = np.random.default_rng(0).choice(np.array([0, 1, 255], np.uint8), (1100, 60))
    tiles = [
        make_tile(codes[500:, 20:], left=700_200, top=4_195_000),
        make_tile(codes[:500]),
        make_tile(codes[450:1050, :30], top=4_195_500),
    ]
    mosaic = mosaic_water_maps(tiles)
    codes[1050:, :20] = 255
    assert_array_equal(mosaic.codes, codes)
    assert mosaic.transform == tiles[1].transform


@pytest.mark.parametrize("days", [(30, 30), (None, None), (None, 30)])
def test_mosaic_of_one_date_prefers_water_then_dry(days):
    tiles = [make_tile(FIRST_CODES, day=days[0]), make_tile(SECOND_CODES, day=days[1])]
    for ordered_tiles in (tiles, tiles[::-1]):
        assert mosaic_water_maps(ordered_tiles).codes.tolist() == [[0, 1, 0, 1, 1, 1, 0, 1, 255]]


def test_mosaic_of_two_dates_never_fills_later_cloud_with_earlier_dry_ground(caplog):
    mosaic = mosaic_water_maps([make_tile(SECOND_CODES, day=30), make_tile(FIRST_CODES, day=15)])
    assert mosaic.codes.tolist() == [[0, 1, 255, 0, 1, 1, 0, 1, 255]]
    assert mosaic.source.time.day == 15
    assert "from 2024-10-15 to 2024-10-30" in caplog.text


def test_mosaic_across_utm_zones_keeps_positions_at_finest_resolution():
    coarse_codes = np.zeros((30, 30))
    coarse_codes[10:20, 10:20] = 1
    tiles = [make_tile(coarse_codes, left=238_000, resolution=30, epsg=32631), make_tile(np.zeros((90, 90)), 762_000)]
    mosaic = mosaic_water_maps(tiles)
    assert (mosaic.crs, mosaic.transform.a) == (tiles[1].crs, 10)
    expected_centre = tiles[0].to_lon_lat(np.array([[14.5, 14.5]]))
    water_pixels = np.argwhere(mosaic.codes == 1)[:, ::-1]
    assert water_pixels.mean(axis=0) == pytest.approx(mosaic.to_pixels(expected_centre)[0], abs=0.5)
    assert np.count_nonzero(mosaic.codes != 255) == pytest.approx(2 * 90**2, rel=0.01)


def test_mosaic_rejects_distant_or_unreferenced_tiles():
    with pytest.raises(ValueError, match="more than 2,000,000,000 pixels"):
        mosaic_water_maps([make_tile([[0]]), make_tile([[0]], left=200_000, top=1_000_000)])
    codes = np.zeros((1, 1), np.uint8)
    with pytest.raises(ValueError, match="has no georeference"):
        mosaic_water_maps([make_tile(codes), WaterMap(codes, Raster(codes))])


def test_mosaic_with_tile_outside_range_of_its_crs_raises_value_error():
    with pytest.raises(ValueError, match="check its CRS"):
        mosaic_water_maps([make_tile([[0]]), make_tile([[0]], epsg=4326)])
