"""`water`, on synthetic scenes in each supported format."""

import shutil
from datetime import UTC, datetime

import numpy as np
import pytest
from helpers import invoke_cli
from numpy.testing import assert_array_equal

from sipcv.io.provenance import DataSource
from sipcv.io.raster.base import Raster
from sipcv.pipelines.passability import predict, water
from sipcv.water.radar import classify_backscatter

rasterio = pytest.importorskip("rasterio")
from geo_files import (  # noqa: E402
    BAND_NAMES,
    CLOUD,
    LEFT,
    RIVER_MASK,
    SENTINEL_2_METADATA,
    SHADOW,
    TOP,
    TURBID_WATER,
    fill_region,
    make_scene,
    write_raster,
    write_vrt,
)

LOSSLESS_JP2 = {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100}


def test_water_in_every_input_format_finds_river(tmp_path):
    bands = make_scene()
    haze = np.array([900, 600, 400, 200, 0], np.uint16)[:, None, None]
    sentinel_2_files = [
        write_raster(tmp_path / "s2" / f"x_{name}.jp2", band, (), **LOSSLESS_JP2)
        for name, band in zip(BAND_NAMES, bands, strict=True)
    ]
    landsat_bands = ((bands / 1e4 + 0.2) / 2.75e-5).astype(np.uint16)
    landsat_files = [
        write_raster(tmp_path / f"LC09_L2SP_199033_20241030_20241031_02_T1_SR_B{number}.TIF", band, ())
        for number, band in enumerate(landsat_bands, 2)
    ]
    vrt = write_vrt(tmp_path / "scene.vrt", "scene.tif")
    mixed_dtype_vrt = tmp_path / "mixed types.vrt"
    mixed_dtype_vrt.write_text(vrt.read_text().replace('"UInt16" band="2"', '"Int32" band="2"'))
    sources = [
        write_raster(tmp_path / "scene.tif", bands),
        write_raster(tmp_path / "cog.tif", bands, driver="COG"),
        write_raster(tmp_path / "reversed.tif", bands[::-1], BAND_NAMES[::-1]),
        write_raster(tmp_path / "float.tif", bands / 1e4, ("Blue", "Green", "Red", "Near infrared", "SWIR 1")),
        write_raster(tmp_path / "offset.tif", bands + 1000, units=(1e-4, -0.1)),
        write_raster(tmp_path / "undeclared offset.tif", bands + 1000),
        write_raster(tmp_path / "drone.tif", (bands[[1, 3]] // 20).astype(np.uint8), ("green", "nir")),
        write_raster(tmp_path / "hazy.tif", bands + haze),
        sentinel_2_files,
        tmp_path / "s2",
        landsat_files,
        vrt,
        mixed_dtype_vrt,
    ]
    for source in sources:
        assert_array_equal(water(source).codes, RIVER_MASK, str(source))
    assert_array_equal(water(np.moveaxis(bands, 0, 2), bands=BAND_NAMES).codes, RIVER_MASK)


def test_water_with_safe_directory_or_zip_applies_scene_classification(tmp_path):
    product = tmp_path / "S2B_MSIL2A_20241030.SAFE"
    bands = make_scene() + 1000
    bands[3, -4:] = 0
    classes = np.full((100, 100), 4, np.uint8)  # Vegetation.
    classes[:10] = 9  # Cloud.
    classes[10:20] = 3  # Shadow.
    band_by_name = {
        "B02_10m": bands[0],
        "B03_10m": bands[1],
        "B08_10m": bands[3],
        "B03_20m": classes,
        "B11_20m": bands[4, ::2, ::2],
        "SCL_20m": classes,
    }
    for name, band in band_by_name.items():
        resolution = int(name[-3:-1])
        path = product / f"GRANULE/L2A_T30SXH/IMG_DATA/R{resolution}m/T30SXH_20241030T105109_{name}.jp2"
        write_raster(path, band, (), resolution, **LOSSLESS_JP2)
    write_raster(product / "GRANULE/L2A_T30SXH/QI_DATA/MSK_DETFOO_B03.jp2", classes, (), 20, **LOSSLESS_JP2)
    (product / "MTD_MSIL2A.xml").write_text(SENTINEL_2_METADATA)
    archive = shutil.make_archive(tmp_path / "download", "zip", tmp_path, product.name)

    expected = RIVER_MASK.copy()
    expected[:40] = 255
    expected[-4:] = 255
    for source in (product, archive):
        invoke_cli("water", source, "-o", tmp_path / "water.tif")
        with rasterio.open(tmp_path / "water.tif") as dataset:
            assert (dataset.nodata, dataset.res, dataset.crs.to_epsg()) == (255, (10, 10), 32630)
            assert_array_equal(dataset.read(1), expected)
    user_file = write_raster(tmp_path / "user.tif", RIVER_MASK, ())
    invoke_cli("water", product, "-o", user_file, exit_code=2)


def test_water_in_dry_scene_finds_nothing(tmp_path):
    image = write_raster(tmp_path / "scene.tif", make_scene(river=None))
    assert not water(image).codes.any()


def test_water_finds_river_two_pixels_wide(tmp_path):
    image = write_raster(tmp_path / "scene.tif", make_scene(river=np.s_[:, 7:9]))
    assert water(image).codes[:, 7:9].all()


def test_water_marks_cloud_shadow_and_masked_pixel_as_no_data(tmp_path):
    cloud = np.s_[10:50, 10:50]
    shadow = np.s_[60:100, 20:60]
    bands = make_scene()
    fill_region(bands, cloud, CLOUD)
    fill_region(bands, shadow, SHADOW)
    fill_region(bands, np.s_[150:153, 20:23], CLOUD)  # A white roof.
    bands[4, 180, 180] = 9
    codes = water(write_raster(tmp_path / "scene.tif", bands, nodata=9)).codes
    assert (codes[cloud] == 255).all()
    assert (codes[shadow] == 255).all()
    assert codes[180, 180] == 255
    assert np.count_nonzero(codes[140:163, 10:33]) == 9  # Unlike a cloud, the roof has no buffer.
    assert_array_equal(codes == 1, RIVER_MASK)


def test_water_is_independent_of_windows_threads_and_tiling(tmp_path):
    bands = make_scene(1300, np.s_[1000:1050, 900:1200])
    expected = bands[4] == TURBID_WATER[4]
    striped = write_raster(tmp_path / "striped.tif", bands)
    tiled = write_raster(tmp_path / "tiled.tif", bands, tiled=True)
    assert_array_equal(water(striped, jobs=1).codes, expected)
    assert_array_equal(water(tiled, jobs=3).codes, expected)


def test_water_cloud_buffer_crosses_window_boundary(tmp_path):
    bands = np.tile(make_scene(river=None), (1, 6, 1))
    fill_region(bands, np.s_[1000:1024, 50:74], CLOUD)
    codes = water(write_raster(tmp_path / "scene.tif", bands)).codes
    assert_array_equal(np.flatnonzero(codes[990:1034, 60]) + 990, range(997, 1027))


def test_water_with_adjacent_tiles_in_different_units_returns_one_map(tmp_path):
    bands = make_scene()
    east_transform = rasterio.Affine(10, 0, LEFT + 1000, 0, -10, TOP)
    west = write_raster(tmp_path / "west.tif", bands[..., :100])
    east = write_raster(tmp_path / "east.tif", bands[..., 100:] / 1e4, transform=east_transform)
    invoke_cli("water", east, west, "-o", tmp_path / "water.tif")
    with rasterio.open(tmp_path / "water.tif") as dataset:
        assert (dataset.bounds.left, dataset.bounds.top) == (LEFT, TOP)
        assert_array_equal(dataset.read(1), RIVER_MASK)


def test_water_with_before_on_another_grid_returns_only_new_water(tmp_path):
    after = write_raster(tmp_path / "after.tif", make_scene(river=np.s_[:, 90:150]))
    before = write_raster(tmp_path / "before.tif", make_scene()[:, ::2, ::2], resolution=20)
    codes = water(after, before=before).codes
    assert_array_equal(np.flatnonzero((codes == 1).any(axis=0)), range(110, 150))
    assert (codes[:, 90:110] == 255).all()


def test_water_with_flood_on_both_dates_leaves_no_flooded_road_passable(tmp_path):
    after = write_raster(tmp_path / "after.tif", make_scene(river=np.s_[:, 50:150]))
    before = write_raster(tmp_path / "before.tif", make_scene(river=np.s_[:, 50:130]))
    result = invoke_cli("water", after, "--before", before, "-o", tmp_path / "water.tif")
    assert "40.0% of the map (80% of its water)" in result.stderr
    routes = [{"x1": column, "y1": 20, "x2": column, "y2": 50} for column in (20, 90, 140)]
    for predictions in (predict(routes, water=tmp_path / "water.tif"), predict(routes, image=after, before=before)):
        assert list(predictions.verdicts) == ["passable", "unknown", "blocked"]


def test_water_with_before_dated_later_than_image_raises():
    def make_dated_raster(day):
        raster = Raster(np.moveaxis(make_scene(), 0, 2), raw=True)
        raster.source = DataSource("scene.tif", time=datetime(2024, 10, day, tzinfo=UTC))
        return raster

    assert water(make_dated_raster(30), before=make_dated_raster(15), bands=BAND_NAMES).codes.max() == 255
    with pytest.raises(ValueError, match=r"`before` must not be later.*2024-10-30.*2024-10-15"):
        water(make_dated_raster(15), before=make_dated_raster(30), bands=BAND_NAMES)


@pytest.mark.parametrize("names", [("VV", "VH"), ("Sigma0_VV",), ("VH",)])
@pytest.mark.parametrize("is_linear", [False, True])
def test_water_with_radar_finds_river_and_masks_buildings(tmp_path, names, is_linear):
    cross_polarised = np.where(RIVER_MASK, -27.0, -16.5)
    cross_polarised[:40, :40] = -6  # Buildings.
    decibels = np.array([cross_polarised + 7 * ("VV" in name) for name in names])
    speckle = np.random.default_rng(0).gamma(5, 1 / 5, decibels.shape)
    power = 10 ** (decibels / 10) * speckle
    image = write_raster(tmp_path / "scene.tif", power if is_linear else 10 * np.log10(power), names)
    codes = water(image).codes
    assert ((codes == 1) != RIVER_MASK).mean() < 0.03  # Each bank is within 3 pixels, as cells have 4.
    assert (codes[RIVER_MASK == 1] != 0).all()
    assert (codes[:35, :35] == 255).all()
    # Without a cross-polarised band, uniform land is indistinguishable from rough water.
    assert np.median(codes[60:, :60]) == (0 if "VH" in names else 255)
    assert (codes[60:, :80] != 1).all()


@pytest.mark.parametrize(
    ("bands", "names", "expected_message"),
    [
        ((make_scene()[:3] // 20).astype(np.uint8), (), "only true colour"),
        (make_scene(), (), "--bands blue,green"),
        (make_scene()[:1] // 4, ("VV",), "terrain-corrected"),
    ],
)
def test_water_with_unusable_bands_reports_requirement(tmp_path, bands, names, expected_message):
    image = write_raster(tmp_path / "scene.tif", bands, names)
    result = invoke_cli("water", image, "-o", tmp_path / "water.tif", exit_code=1)
    assert expected_message in result.stderr
    assert not (tmp_path / "water.tif").exists()


@pytest.mark.parametrize("source", ["/vsimem/scene.tif", "scene.vrt", "missing.tif"])
def test_water_rejects_vrt_with_virtual_recursive_or_missing_source(tmp_path, source):
    with pytest.raises(ValueError, match=r"not a local raster file|unsupported VRT"):
        water(write_vrt(tmp_path / "scene.vrt", source))


@pytest.mark.parametrize("is_tiled", [False, True])
def test_water_with_radar_in_windows_equals_whole_scene(tmp_path, is_tiled):
    rng = np.random.default_rng(0)
    levels = np.where(rng.random((22, 43)) < 0.1, -27, -15.5).repeat(50, axis=0).repeat(50, axis=1)
    decibels = (np.array([levels + 7, levels]) + rng.normal(0, 2, (2, *levels.shape))).astype(np.float32)
    image = write_raster(tmp_path / "scene.tif", decibels, ("VV", "VH"), tiled=is_tiled)
    expected = classify_backscatter(decibels[1], decibels[0], None)
    assert set(np.unique(expected)) == {0, 1, 255}
    assert (water(image, jobs=2).codes != expected).sum() < 20  # Rounding can differ at a threshold.
