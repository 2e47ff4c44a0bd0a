"""Radar classification of synthetic scenes with speckle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sipcv.water.radar import RADAR_MARGIN, classify_backscatter
from sipcv.water.radar_model import MODEL_POLARISATIONS, RadarModel, load_radar_model, write_radar_models

LAND = {"cross": -15.5, "co": -9}
CALM_WATER = {"cross": -27, "co": -21}
SHAPE = (192, 320)
LAKE = np.s_[48:144, 32:128]
LAKE_INTERIOR = np.s_[56:136, 40:120]
DISTANT_LAND = np.s_[:, 220:]


def make_scene(patch_levels=CALM_WATER, patch=LAKE, shape=SHAPE, look_count=5):
    """Return the decibels of uniform land with one patch, by polarisation."""
    rng = np.random.default_rng(0)
    scene = {}
    for polarisation, land_level in LAND.items():
        plane = np.full(shape, land_level, float)
        plane[patch] = patch_levels[polarisation]
        scene[polarisation] = (plane + 10 * np.log10(rng.gamma(look_count, 1 / look_count, shape))).astype(np.float32)
    return scene


def classify_scene(scene, polarisations=("co", "cross"), missing=None, **options):
    planes = [scene[name] if name in polarisations else None for name in ("cross", "co")]
    return classify_backscatter(*planes, missing, **options)


@pytest.mark.parametrize("polarisations", MODEL_POLARISATIONS.values())
@pytest.mark.parametrize(("resolution_metres", "look_count"), [(5, 2), (10, 5), (10, 1e6), (20, 10), (30, 20)])
def test_lake_is_water_and_land_is_not(polarisations, resolution_metres, look_count):
    codes = classify_scene(make_scene(look_count=look_count), polarisations, resolution_metres=resolution_metres)
    assert (codes[LAKE_INTERIOR] == 1).all()
    assert (codes[LAKE] != 0).all()
    assert (codes[DISTANT_LAND] != 1).all()


@pytest.mark.parametrize("polarisations", [("co", "cross"), ("cross",)])
def test_vegetation_far_from_water_is_dry(polarisations):
    assert (classify_scene(make_scene(), polarisations)[DISTANT_LAND] == 0).mean() > 0.95


@pytest.mark.parametrize(
    ("levels", "patch"),
    [
        pytest.param({"cross": -25, "co": -10}, LAKE, id="rough water"),
        pytest.param({"cross": -23, "co": -15}, LAKE, id="dark field"),
        pytest.param(CALM_WATER, np.s_[:, 101:104], id="narrow channel"),
    ],
)
def test_possible_water_is_not_dry(levels, patch):
    assert (classify_scene(make_scene(levels, patch))[patch] != 0).all()


@pytest.mark.parametrize("levels", [{"cross": -15, "co": -2}, {"cross": -10.5, "co": -7}])
def test_buildings_and_closed_canopy_are_no_data(levels):
    assert (classify_scene(make_scene(levels))[LAKE_INTERIOR] == 255).all()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    cross=st.floats(-60, -23),
    co=st.floats(-60, -8),
    polarisations=st.sampled_from([("co", "cross"), ("cross",)]),
    look_count=st.sampled_from([1, 5, 1e6]),
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
)
def test_scene_of_only_open_water_has_no_dry_pixel(cross, co, polarisations, look_count, shape):
    codes = classify_scene(make_scene({"cross": cross, "co": co}, np.s_[:], shape, look_count), polarisations)
    assert codes.shape == shape
    assert (codes != 0).all()


def test_uncalibrated_backscatter_has_water_but_no_dry_pixel():
    codes = classify_scene(make_scene(), is_calibrated=False)
    assert (codes[LAKE_INTERIOR] == 1).all()
    assert (codes[DISTANT_LAND] == 255).all()


@pytest.mark.parametrize("co", [-12, -9, -7])
def test_co_polarised_band_alone_has_no_dry_pixel(co):
    assert (classify_scene(make_scene({"cross": -25, "co": co}), ("co",)) != 0).all()


@pytest.mark.parametrize("co", [-14, -11])
def test_rough_sea_without_land_is_water(co):
    assert (classify_scene(make_scene({"cross": -26, "co": co}, np.s_[:])) == 1).mean() > 0.99


@pytest.mark.parametrize("fill_value", [np.nan, -np.inf, -9999])
def test_missing_pixels_are_no_data_and_do_not_change_their_neighbours(fill_value):
    scene = make_scene()
    missing = np.zeros(SHAPE, bool)
    missing[:91] = True
    missing[150, 251] = True
    scene["co"][missing] = fill_value
    original = scene["co"].copy()
    codes = classify_scene(scene, missing=missing if np.isfinite(fill_value) else None)
    assert (codes[missing] == 255).all()
    assert (codes[91:136, 40:120] == 1).all()
    assert (codes[91:95, 220:] == 0).mean() > 0.9
    np.testing.assert_array_equal(scene["co"], original)


def test_window_with_margin_equals_full_scene():
    rng = np.random.default_rng(1)
    field_levels = rng.uniform(-9, 2, (16, 20)).repeat(16, axis=0).repeat(16, axis=1).astype(np.float32)
    scene = {name: plane + field_levels for name, plane in make_scene(LAND, shape=field_levels.shape).items()}
    scene = {name: np.hstack([plane, make_scene(LAND, shape=(256, 160))[name]]) for name, plane in scene.items()}
    expected = classify_scene(scene)
    actual = classify_scene({name: plane[16:, 48:] for name, plane in scene.items()})
    assert set(np.unique(expected)) == {0, 1, 255}
    interior = np.s_[RADAR_MARGIN:, RADAR_MARGIN:]
    np.testing.assert_array_equal(actual[interior], expected[16:, 48:][interior])


def test_classification_without_a_plane_raises():
    with pytest.raises(ValueError, match="at least one"):
        classify_backscatter(None, None, None)


def test_ensemble_kernel_equals_matrix_products():
    model = load_radar_model("dual")
    features = np.random.default_rng(0).normal(-15, 3, (model.input_layer.shape[1] - 1, 13, 17)).astype(np.float32)
    values = features.reshape(len(features), -1).T.astype(float)
    for layer in (model.input_layer, model.hidden_layer):
        values = np.maximum(values @ layer[:, :-1] + layer[:, -1:], 0)
    outputs = (values @ model.output_layer[:, :-1] + model.output_layer[:, -1:]).mean(axis=0)
    np.testing.assert_allclose(model.predict_logits(features), outputs.T[:2].reshape(2, 13, 17), atol=1e-3)


def test_written_model_loads_unchanged(tmp_path, monkeypatch):
    layers = np.random.default_rng(0).random((3, 2, 17, 16), np.float32)
    expected = RadarModel(*layers, water_threshold=0.25, dry_threshold=-2)
    write_radar_models({"co": expected}, tmp_path / "radar.npz")
    monkeypatch.setattr("sipcv.water.radar_model.WEIGHTS_PATH", tmp_path / "radar.npz")
    np.testing.assert_equal(vars(load_radar_model.__wrapped__("co")), vars(expected))
