"""`water`, on synthetic copies of each product as it is delivered."""

import gc
import logging
import shutil
import tarfile
import tempfile
from datetime import UTC, datetime
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sipcv.io.raster.gdal import open_raster, split_scenes
from sipcv.pipelines._shared.config import RasterConfig
from sipcv.pipelines.passability import water
from sipcv.pipelines.water.sensors import select_sensor

rasterio = pytest.importorskip("rasterio")
from geo_files import LEFT, RIVER_MASK, TOP, TURBID_WATER, make_scene, write_raster  # noqa: E402
from product_files import (  # noqa: E402
    MASKED_ROW_COUNT,
    write_hls,
    write_hyp3,
    write_landsat,
    write_opera,
    write_planetscope,
    write_sentinel_2,
    write_snap,
)

LANDSAT_TIME = "2019-12-17 10:43"
OPTICAL_PRODUCTS = [
    (partial(write_sentinel_2, level="L2A"), "Sentinel-2 L2A", "2024-10-30 10:51"),
    (partial(write_sentinel_2, level="L1C"), "Sentinel-2 L1C", "2024-10-30 10:51"),
    (partial(write_landsat, satellite="LC09", level="L2SP"), "Landsat 8-9 Level 2", LANDSAT_TIME),
    (partial(write_landsat, satellite="LT05", level="L2SP"), "Landsat 4-7 Level 2", LANDSAT_TIME),
    (partial(write_landsat, satellite="LC08", level="L1TP"), "Landsat 8-9 Level 1", LANDSAT_TIME),
    (partial(write_landsat, satellite="LE07", level="L1TP", metadata_format="xml"), "4-7 Level 1", LANDSAT_TIME),
    (partial(write_landsat, satellite="LT04", level="L1TP", metadata_format="json"), "4-7 Level 1", LANDSAT_TIME),
    (partial(write_hls, instrument="L30"), "HLS L30", "2019-09-17 10:45"),
    (partial(write_hls, instrument="S30"), "HLS S30", "2019-09-17 10:45"),
    (partial(write_planetscope, band_count=4, is_surface_reflectance=True), "surface reflectance", "2024-10-30 10:15"),
    (partial(write_planetscope, band_count=8, is_surface_reflectance=True), "surface reflectance", "2024-10-30 10:15"),
    (partial(write_planetscope, band_count=8, is_surface_reflectance=False), "radiance", "2024-10-30 10:15"),
]
RADAR_PRODUCTS = [
    *((partial(write_hyp3, scale_letter=letter), "Sentinel-1 RTC (HyP3)", "2019-09-17 06:10") for letter in "pad"),
    (write_opera, "Sentinel-1 RTC (OPERA)", "2025-04-18 14:16"),
    (write_snap, "Sentinel-1", "2019-09-17 06:10"),
]


def assert_river_and_mask(codes):
    assert codes.shape == RIVER_MASK.shape
    assert (codes[:MASKED_ROW_COUNT] == 255).all()
    assert (codes[50:, 95:105] == 1).mean() > 0.98
    assert (codes[50:, :60] == 0).mean() > 0.98


@pytest.mark.parametrize(("write_product", "product_name", "time"), OPTICAL_PRODUCTS + RADAR_PRODUCTS)
def test_water_with_product_finds_river_applies_mask_and_logs_it(tmp_path, caplog, write_product, product_name, time):
    with caplog.at_level(logging.INFO, "sipcv"):
        water_map = water(write_product(tmp_path))
    assert_river_and_mask(water_map.codes)
    assert water_map.source.product.endswith(product_name)
    assert water_map.source.time.replace(second=0, microsecond=0) == datetime.fromisoformat(time).replace(tzinfo=UTC)
    assert f"{product_name}, {time} UTC; bands " in caplog.text


@pytest.mark.parametrize("write_product", [write_product for write_product, *_ in OPTICAL_PRODUCTS])
def test_optical_sensor_recovers_reflectance_of_product(tmp_path, write_product):
    with open_raster(write_product(tmp_path)) as raster:
        sensor = select_sensor(raster, RasterConfig())
        values, _ = raster.read(raster.full_window, sensor.spectral_bands[:2])
    reflectance = values[100, 100] * sensor.units[:2, 0] + sensor.units[:2, 1]
    assert_allclose(reflectance, np.array(TURBID_WATER)[[1, 3]] / 1e4, atol=0.002)


@pytest.mark.parametrize("archive_format", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("write_product", [OPTICAL_PRODUCTS[1][0], OPTICAL_PRODUCTS[4][0], write_snap])
def test_water_with_archive_equals_directory_and_leaves_no_files(tmp_path, monkeypatch, write_product, archive_format):
    product = write_product(tmp_path / "product")
    archive = shutil.make_archive(tmp_path / "download" / "scene", archive_format, product.parent)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "download"))
    assert_array_equal(water(archive).codes, water(product).codes)
    gc.collect()
    assert len(list((tmp_path / "download").iterdir())) == 1


@pytest.mark.parametrize(
    ("write_product", "pattern"),
    [
        (OPTICAL_PRODUCTS[4][0], "*"),
        (OPTICAL_PRODUCTS[2][0], "*_SR_B[356].TIF"),
        (OPTICAL_PRODUCTS[11][0], "*/*Analytic*.tif"),
        (RADAR_PRODUCTS[1][0], "*_V?.tif"),
        (RADAR_PRODUCTS[1][0], "*"),
        (write_snap, "Sigma0*.img"),
        (write_snap, "../*.dim"),
    ],
)
def test_water_with_listed_files_finds_their_metadata_and_mask(tmp_path, write_product, pattern):
    assert_river_and_mask(water(sorted(write_product(tmp_path).glob(pattern))).codes)


def test_water_with_bands_option_keeps_quality_mask(tmp_path):
    product = write_hls(tmp_path, "L30")
    assert_river_and_mask(water(product, bands=["-", "blue", "green", "red", "nir", "swir1", "-", "-", "-"]).codes)


def test_water_with_level_1_open_sea_is_water(tmp_path):
    product = write_landsat(tmp_path, "LC08", "L1TP", river=np.s_[:])
    assert (water(product).codes[50:] == 1).all()


def test_level_1_without_mtl_estimates_sun_elevation_or_raises(tmp_path):
    products = [write_landsat(tmp_path, satellite, "L1TP") for satellite in ("LC08", "LE07")]
    for path in tmp_path.glob("*/*_MTL.txt"):
        path.unlink()
    with open_raster(products[0]) as raster:
        scale = select_sensor(raster, RasterConfig()).units[0, 0]
    # At 38 degrees north in mid-December, the sun is 28.6 degrees high at noon and a few degrees lower at 10:20.
    assert 22 < np.degrees(np.arcsin(2e-5 / scale)) < 27
    with pytest.raises(ValueError, match=r"Put its _MTL\.txt file"):
        water(products[1])


def test_water_with_adjacent_tiles_in_one_directory_maps_both(tmp_path):
    write_hls(tmp_path, "L30")
    write_hls(tmp_path, "S30", "T30SYH", transform=rasterio.Affine(30, 0, LEFT + 6000, 0, -30, TOP))
    left_codes, right_codes = np.hsplit(water(tmp_path).codes, 2)
    assert_river_and_mask(left_codes)
    assert_river_and_mask(right_codes)
    with pytest.raises(ValueError, match="more than one scene"), open_raster(tmp_path):
        pass


def test_split_scenes_separates_tiles_of_export_and_skips_earlier_output(tmp_path):
    for index in range(2):
        transform = rasterio.Affine(10, 0, LEFT + 2000 * index, 0, -10, TOP)
        write_raster(tmp_path / f"export-0000000000-000000{index}200.tif", make_scene(), transform=transform)
    write_raster(tmp_path / "water.tif", RIVER_MASK, ())
    assert [len(scene.files) for scene in split_scenes(tmp_path)] == [1, 1]


@pytest.mark.parametrize("shift_metres", [0, 600])
def test_water_with_two_dates_of_one_area_raises(tmp_path, shift_metres):
    write_hls(tmp_path, "L30")
    write_hls(tmp_path, "L30", day=244, transform=rasterio.Affine(30, 0, LEFT + shift_metres, 0, -30, TOP))
    with pytest.raises(ValueError, match=r"more than one scene.*`before`"):
        water(tmp_path)


def test_water_with_equal_band_names_in_two_subdirectories_raises(tmp_path):
    for name in ("after/B03", "after/B08", "before/B03", "before/B08"):
        write_raster(tmp_path / f"{name}.tif", make_scene()[1], ())
    with pytest.raises(ValueError, match="more than one scene"):
        water(tmp_path)


def test_water_with_snap_stack_of_two_dates_raises(tmp_path):
    product = write_snap(tmp_path)
    for suffix in ("img", "hdr"):
        shutil.copy(product / f"Sigma0_VV_db.{suffix}", product / f"Sigma0_VV_slv1_05Sep2019.{suffix}")
    with pytest.raises(ValueError, match="more than one scene"):
        water(product)


def test_tar_members_stay_in_temporary_directory_and_links_are_skipped(tmp_path, monkeypatch):
    scene = make_scene()
    with tarfile.open(tmp_path / "scene.tar.gz", "w:gz") as archive:
        archive.add(write_raster(tmp_path / "a.tif", scene[1], ()), "../B03.tif")
        archive.add(write_raster(tmp_path / "b.tif", scene[3], ()), "B08.tif")
        link = tarfile.TarInfo("B11.tif")
        link.type = tarfile.SYMTYPE
        link.linkname = str(tmp_path / "a.tif")
        archive.addfile(link)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    with open_raster(tmp_path / "scene.tar.gz") as raster:
        assert raster.band_names == ("green", "nir")
        assert not (tmp_path / "temporary" / "B03.tif").exists()


def test_tar_with_oversized_member_is_rejected_before_extraction(tmp_path):
    info = tarfile.TarInfo("B03.tif")
    info.size = 10**9
    (tmp_path / "scene.tar").write_bytes(info.tobuf() + bytes(2048))
    with pytest.raises(ValueError, match="would unpack to more than"):
        water(tmp_path / "scene.tar")
