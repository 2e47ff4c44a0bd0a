"""Prediction with the bundled drone model, and resuming."""

import logging

import cv2
import numpy as np
import pytest
from helpers import DATA_DIRECTORY, invoke_cli, make_texture, read_csv_rows, requires_data, save_image
from numpy.testing import assert_allclose

import sipcv
from sipcv.pipelines import passability
from sipcv.pipelines._shared.model_loading import resolve_model_path

DRY_ROUTE = np.array([(100, 100), (100, 280)])
FLOODED_ROUTE = np.array([(400, 100), (400, 280)])
UTM_CRS = "EPSG:32630"


def make_photo():
    """Return a 500x375 photo of grass with a white road 70 pixels wide on the left, and brown water on the right."""
    rng = np.random.default_rng(0)
    rgb = (np.dstack([make_texture(0, 375, 500)] * 3) - 128.0) * 0.2 + (85, 125, 55) + rng.normal(0, 8, (375, 500, 1))
    rgb[:, 65:135] = rng.normal(225, 4, (375, 70, 1))
    rgb[:, 300:] = rng.normal((115, 100, 80), 1, (375, 200, 3))
    return rgb.astype(np.uint8)


PHOTO = make_photo()


def write_cases(path, image_name, routes):
    lines = [f"{image_name},{','.join(map(str, route.ravel()))},{label}" for route, label in routes]
    path.write_text("\n".join(["file,x1,y1,x2,y2,passable", *lines]))
    return path


def write_tiff(path, pixels, resolution=None, crs=None):
    rasterio = pytest.importorskip("rasterio")
    bands = np.moveaxis(pixels, 2, 0)
    transform = resolution and rasterio.Affine(resolution, 0, 690_000, 0, -resolution, 4_220_000)
    with rasterio.open(path, "w", "GTiff", *bands.shape[::-1], crs, transform, bands.dtype) as dataset:
        dataset.write(bands)
    return path


def test_predict_and_evaluate_accept_drone_model(tmp_path):
    save_image(tmp_path / "photo.jpg", PHOTO, quality=90)
    table = write_cases(tmp_path / "cases.csv", "photo.jpg", [(DRY_ROUTE, 1), (FLOODED_ROUTE, 0)])

    rows = read_csv_rows(invoke_cli("passability", "predict", table, "--model", "drone"))

    assert [row["verdict"] for row in rows] == ["passable", "blocked"]
    invoke_cli("passability", "evaluate", table, "--model", "drone")
    assert passability.evaluate(table, "drone")[0]["overall"]["f1"] == 1
    assert resolve_model_path("drone").stat().st_size < 2e6


@pytest.mark.parametrize("has_crs", [False, True])
def test_drone_model_logs_assumed_scale_only_for_image_without_crs(tmp_path, caplog, monkeypatch, has_crs):
    monkeypatch.setattr(logging.getLogger("sipcv"), "propagate", True)
    caplog.set_level(logging.INFO, "sipcv")
    image = write_tiff(tmp_path / "mosaic.tif", PHOTO, 0.2, UTM_CRS) if has_crs else PHOTO

    sipcv.load_model("drone").judge([(image, DRY_ROUTE)])

    assert ("without a CRS" in caplog.text) != has_crs


def test_score_rejects_drone_model(tmp_path):
    result = invoke_cli("score", save_image(tmp_path / "photo.jpg", PHOTO), "--model", "drone", exit_code=2)

    assert "'drone' is a road model" in result.stderr


def test_full_size_photo_has_verdicts_of_reduced_photo_in_its_own_pixels():
    estimator = sipcv.load_model("drone")
    full_size_photo = cv2.resize(PHOTO, (4000, 3000), interpolation=cv2.INTER_NEAREST)

    expected = estimator.judge([(PHOTO, route) for route in (DRY_ROUTE, FLOODED_ROUTE)])
    actual = estimator.judge([(full_size_photo, 8 * route + 3.5) for route in (DRY_ROUTE, FLOODED_ROUTE)])

    assert_allclose(actual.probability, expected.probability, atol=1e-6)
    assert_allclose(actual.worst, 8 * expected.worst + 3.5)


@pytest.mark.parametrize("size", [(320, 240), (512, 512), (1500, 500)])
def test_image_that_is_not_a_camera_frame_requires_resolution(size):
    estimator = sipcv.load_model("drone")
    cases = [(cv2.resize(PHOTO, size), DRY_ROUTE / 2)]

    with pytest.raises(ValueError, match="uncropped drone photos"):
        estimator.judge(cases)
    assert np.isfinite(estimator.set_params(resolution=0.2).judge(cases).probability).all()


@pytest.mark.parametrize(
    ("dtype", "resolution", "crs", "expected_message"),
    [
        (np.uint8, 0.3, UTM_CRS, "coarser than the model's 0.2 m"),
        (np.uint16, 10, UTM_CRS, "coarser than the model's 0.2 m"),
        (np.uint8, 10, None, "has no CRS"),
    ],
)
def test_drone_model_rejects_satellite_scene(tmp_path, dtype, resolution, crs, expected_message):
    path = write_tiff(tmp_path / "scene.tif", PHOTO.astype(dtype), resolution, crs)

    with pytest.raises(ValueError, match=expected_message):
        sipcv.load_model("drone").judge([(path, DRY_ROUTE)])


@pytest.mark.parametrize(("image_name", "world_name"), [("a.png", "a.pgw"), ("a.JPEG", "a.JGW"), ("a.jpg", "a.wld")])
def test_drone_model_rejects_image_with_world_file_and_no_crs(tmp_path, image_name, world_name):
    path = save_image(tmp_path / image_name, PHOTO)
    (tmp_path / world_name).write_text("10\n0\n0\n-10\n690000\n4220000\n")

    with pytest.raises(ValueError, match="has no CRS"):
        sipcv.load_model("drone").judge([(path, DRY_ROUTE)])


def test_orthophoto_is_resampled_by_resolution_and_not_by_size(tmp_path):
    mosaic = np.tile(PHOTO, (1, 3, 1))
    path = write_tiff(tmp_path / "mosaic.tif", mosaic.repeat(2, axis=0).repeat(2, axis=1), 0.1, UTM_CRS)
    estimator = sipcv.load_model("drone")

    actual = estimator.judge([(path, 2 * route) for route in (DRY_ROUTE, FLOODED_ROUTE)])

    assert actual.verdict.tolist() == ["passable", "blocked"]


@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_resumed_predict_notices_added_changed_and_removed_sidecars(tmp_path):
    write_tiff(tmp_path / "scene.tif", PHOTO)
    table = write_cases(tmp_path / "scene_cases.csv", "scene.tif", [(DRY_ROUTE, 1)])
    metadata_path = tmp_path / "scene.tif.aux.xml"
    world_path = tmp_path / "scene.tfw"

    def predict_verdict():
        predictions = passability.predict(table, "drone", output=tmp_path / "scene.csv", resolution=0.2)
        return predictions[0]["verdict"], predictions.resumed

    def write_no_data_value(value):
        band = f'<PAMRasterBand band="1"><NoDataValue>{value}</NoDataValue></PAMRasterBand>'
        metadata_path.write_text(f"<PAMDataset>{band}</PAMDataset>")

    assert predict_verdict() == ("passable", 0)
    assert predict_verdict() == ("passable", 1)
    write_no_data_value(1)
    assert predict_verdict() == ("passable", 0)
    write_no_data_value(225)
    assert predict_verdict() == ("unknown", 0)
    assert predict_verdict() == ("unknown", 1)
    metadata_path.unlink()
    assert predict_verdict() == ("passable", 0)
    for origin_x in (1000, 2000):
        world_path.write_text(f"0.2\n0\n0\n-0.2\n{origin_x}\n0\n")
        assert predict_verdict() == ("passable", 0)


@requires_data
def test_drone_model_meets_accuracy_target_on_floodnet_test_split():
    (metrics,) = passability.evaluate(DATA_DIRECTORY / "drone" / "test.csv", "drone")

    assert metrics["overall"]["f1"] >= 0.97
