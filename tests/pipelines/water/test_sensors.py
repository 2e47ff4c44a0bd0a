"""Band names, units, fill values and physical limits of stacks that are not a product's own files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sipcv.pipelines.passability import water

pytest.importorskip("rasterio")
from geo_files import BAND_NAMES, RIVER_MASK, make_scene, write_raster, write_vrt
from product_files import encode_values, make_backscatter, make_mask

REFLECTANCE = make_scene() / 1e4
LEVEL_2_VALUES = encode_values(REFLECTANCE, 2.75e-5, -0.2)
OLI_NAMES = ("SR_B2", "SR_B3", "SR_B4", "SR_B5", "SR_B6")
STAC_NAMES = ("blue", "green", "red", "nir08", "swir16")
POWER = np.array(list(make_backscatter().values()))


@pytest.mark.parametrize(
    ("file_name", "values", "names", "resolution"),
    [
        ("export.tif", LEVEL_2_VALUES, OLI_NAMES, 30),
        ("export.tif", LEVEL_2_VALUES, STAC_NAMES, 30),
        ("export.tif", LEVEL_2_VALUES, ("B2", "B3", "B4", "B5", "B6"), 30),
        ("export.tif", REFLECTANCE, OLI_NAMES, 30),
        ("export.tif", make_scene(), OLI_NAMES, 30),
        ("export.tif", LEVEL_2_VALUES[[0, 1, 2, 3, 4, 4]], [f"SR_B{number}" for number in "123457"], 30),
        ("LT05_export.tif", LEVEL_2_VALUES, [f"SR_B{number}" for number in "12345"], 30),
        ("TILE4.tif", make_scene(), BAND_NAMES, 10),
        ("PLOT_LC8_SALT5.tif", make_scene(), BAND_NAMES, 10),
        ("unharmonised.tif", REFLECTANCE + 0.1, BAND_NAMES, 10),
        ("planet.tif", make_scene()[[0, 0, 4, 1, 3]], ("coastal_blue", "blue", "green_i", "green", "nir"), 3),
    ],
)
def test_water_with_renamed_stack_equals_declared_reflectance(tmp_path, file_name, values, names, resolution):
    codes = water(write_raster(tmp_path / file_name, values, names, resolution)).codes
    assert_array_equal(codes, RIVER_MASK)


def test_water_with_stack_applies_only_quality_masks_that_are_defined(tmp_path):
    masks = [make_mask(0, 1024, np.uint16), make_mask(9, 9, np.uint16), make_mask(9, 9, np.uint16)]
    names = (*BAND_NAMES, "QA60", "ST_QA", "QA_RADSAT")
    codes = water(write_raster(tmp_path / "export.tif", np.array([*make_scene(), *masks]), names, nodata=0)).codes
    assert (codes[:24] == 255).all()
    assert_array_equal(codes[50:], RIVER_MASK[50:])


@pytest.mark.parametrize(("values", "units"), [(REFLECTANCE - 0.1, None), (make_scene(), (1e-4, -0.1))])
def test_water_with_offset_subtracted_twice_warns_and_corrects(tmp_path, caplog, values, units):
    codes = water(write_raster(tmp_path / "stack.tif", values, units=units)).codes
    assert "negative reflectance" in caplog.text
    assert ((codes == 1) != RIVER_MASK).mean() < 0.001
    assert (codes == 255).mean() < 0.01


@pytest.mark.parametrize(
    ("dtype", "fill_value", "bands"),
    [
        (np.uint16, 1, np.s_[:]),
        (np.uint16, 255, np.s_[:]),
        (np.uint16, 65535, np.s_[4]),
        (np.int16, -9999, np.s_[:]),
        (np.int16, -9999, np.s_[3]),
        (np.float32, -3.4e38, np.s_[:]),
    ],
)
def test_water_marks_undeclared_fill_as_no_data(tmp_path, dtype, fill_value, bands):
    values = make_scene().astype(dtype)
    values[bands, :, :20] = fill_value
    codes = water(write_raster(tmp_path / "scene.tif", values)).codes
    assert (codes[:, :20] == 255).all()
    assert_array_equal(codes[:, 40:], RIVER_MASK[:, 40:])


@pytest.mark.parametrize(
    ("values", "names", "expected_message"),
    [
        (REFLECTANCE * 100, ("blue", "green", "red", "nir", "swir1"), "near zero.*`full_scale`"),
        (REFLECTANCE * 100, BAND_NAMES, "near zero.*`full_scale`"),
        (encode_values(REFLECTANCE, 1 / 65535), BAND_NAMES, "implausible reflectance.*`full_scale`"),
        (REFLECTANCE - 0.2, BAND_NAMES, "mostly negative"),
        (make_scene()[[0, 3, 2, 1, 4]] * np.uint16([2, 1, 1, 1, 2])[:, None, None], BAND_NAMES, "implausible spectra"),
        (make_scene() // np.uint16([1, 1, 1, 1, 100])[:, None, None], BAND_NAMES, "vegetation is black in SWIR"),
        (LEVEL_2_VALUES, ("SR_B2", "SR_B3", "SR_B4", "SR_B5", "SR_B7"), "numbers are ambiguous"),
        (LEVEL_2_VALUES[:, :, :80], ("B2", "B3", "B4", "B5", "B6"), "ambiguous units"),
        ((make_scene(river=np.s_[:])[[1, 3]] // 20).astype(np.uint8), ("green", "nir"), "no land"),
        (10 * np.log10(POWER), ("VH", "VV"), "If they are swapped"),
        (np.sqrt(POWER), ("VV_power", "VH_power"), "named as power"),
        (np.sqrt(POWER[:1, :, 90:110]), ("VV",), "power or amplitude.*vv_amplitude"),
        (10 * np.log10(POWER) - 30, ("VV", "VH"), "implausible backscatter"),
    ],
)
def test_water_with_implausible_or_ambiguous_values_raises(tmp_path, values, names, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        water(write_raster(tmp_path / "scene.tif", values, names, 30))


def test_water_with_full_scale_accepts_other_units(tmp_path):
    image = write_raster(tmp_path / "scene.tif", encode_values(REFLECTANCE, 1 / 65535))
    assert_array_equal(water(image, full_scale=65535).codes, RIVER_MASK)


@pytest.mark.parametrize(
    ("values", "names"),
    [(POWER, ("VV", "VH")), (np.sqrt(POWER), ("VV", "VH")), (np.sqrt(POWER), ("vv_amplitude", "vh_amplitude"))],
)
def test_water_with_linear_radar_equals_decibels(values, names):
    expected = water(np.moveaxis(10 * np.log10(POWER), 0, 2), bands=("VV", "VH")).codes
    assert (water(np.moveaxis(values, 0, 2), bands=names).codes != expected).mean() < 0.001


@pytest.mark.parametrize("fill_value", [-9999, -99, 0, -38])
def test_water_marks_radar_fill_and_border_noise_as_no_data(fill_value):
    decibels = np.moveaxis(10 * np.log10(POWER), 0, 2)
    decibels[:, :10] = np.nan
    decibels[:, 10:25] = fill_value
    codes = water(decibels, bands=("VV", "VH")).codes
    assert (codes[:, :25] == 255).all()
    assert (codes[:, 95:105] == 1).mean() > 0.98


def test_vrt_with_envi_source_is_rejected(tmp_path):
    write_raster(tmp_path / "scene.img", make_scene(), driver="ENVI")
    with pytest.raises(ValueError, match="not a local raster file"):
        water(write_vrt(tmp_path / "scene.vrt", "scene.img"))
