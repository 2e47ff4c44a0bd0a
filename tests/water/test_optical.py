"""Classification of synthetic reflectance. Spectra are blue, green, NIR and SWIR, at the top of the atmosphere."""

import numpy as np
import pytest

from sipcv.water.optical import compute_optical_flags
from sipcv.water.segmentation import DRY, NO_DATA, WATER, segment_water

VEGETATION = np.array([0.09, 0.085, 0.32, 0.18])
BARE_SOIL = np.array([0.13, 0.14, 0.26, 0.32])
TURBID_WATER = np.array([0.13, 0.14, 0.09, 0.02])
CLOUD = np.array([0.45, 0.45, 0.47, 0.36])
SHADED_FOREST = np.array([0.095, 0.06, 0.055, 0.022])
PATCH = np.s_[50:70, 50:70]


def make_reflectance(spectrum, size=130):
    noise = np.random.default_rng(0).normal(1, 0.03, (size, size, 1))
    return spectrum * noise


def classify_reflectance(reflectance, missing=None, has_swir=True):
    blue, green, nir, swir = np.moveaxis(reflectance, 2, 0).astype(np.float32, order="C")
    units = np.array([(1, 0)] * 4, np.float32)
    planes = [green, nir, swir if has_swir else nir, blue]
    return segment_water(compute_optical_flags(planes, units, missing, True, has_swir=has_swir), None)


@pytest.mark.parametrize("has_swir", [True, False])
@pytest.mark.parametrize("land", [VEGETATION, BARE_SOIL])
@pytest.mark.parametrize("water_fraction", [0.6, 0.8, 1])
def test_pixel_that_is_mostly_water_is_not_dry(land, water_fraction, has_swir):
    reflectance = make_reflectance(land)
    reflectance[65, 65] = water_fraction * TURBID_WATER + (1 - water_fraction) * land
    codes = classify_reflectance(reflectance, has_swir=has_swir)
    assert np.argwhere(codes != DRY).tolist() == [[65, 65]]


@pytest.mark.parametrize("cloud_fraction", np.linspace(0, 1, 11))
@pytest.mark.parametrize("background", [VEGETATION, TURBID_WATER])
def test_water_under_cloud_of_any_opacity_is_not_dry(background, cloud_fraction):
    reflectance = make_reflectance(background)
    reflectance[PATCH] = TURBID_WATER
    codes = classify_reflectance((1 - cloud_fraction) * reflectance + cloud_fraction * CLOUD)
    assert (codes[PATCH] != DRY).all()


@pytest.mark.parametrize(
    "spectrum",
    [(0.085, 0.055, 0.02, 0.005), (0.012, 0.006, -0.002, 0.001), (0.12, 0.095, 0.075, 0.06), TURBID_WATER],
    ids=["clear", "surface reflectance", "sun glint", "turbid"],
)
def test_open_sea_without_land_is_water(spectrum):
    assert (classify_reflectance(make_reflectance(np.array(spectrum))) == WATER).all()


def test_shaded_forest_is_uncertain():
    reflectance = make_reflectance(VEGETATION)
    reflectance[PATCH] = SHADED_FOREST
    codes = classify_reflectance(reflectance)
    assert (codes[PATCH] == NO_DATA).all()
    assert np.count_nonzero(codes) == codes[PATCH].size


@pytest.mark.parametrize("fill_value", [np.nan, np.inf, -3.4e38, 0.9])
def test_missing_pixels_do_not_affect_other_pixels(fill_value):
    reflectance = make_reflectance(VEGETATION)
    reflectance[PATCH] = (TURBID_WATER + VEGETATION) / 2
    missing = np.zeros(reflectance.shape[:2], bool)
    missing[:, :40] = True
    expected = classify_reflectance(reflectance, missing)
    reflectance[missing] = fill_value
    assert (expected[PATCH] == NO_DATA).all()
    np.testing.assert_array_equal(classify_reflectance(reflectance, missing)[:, 60:], expected[:, 60:])


@pytest.mark.parametrize("size", [1, 3, 17])
def test_tiny_window_is_classified(size):
    assert (classify_reflectance(make_reflectance(VEGETATION, size)) == DRY).all()
