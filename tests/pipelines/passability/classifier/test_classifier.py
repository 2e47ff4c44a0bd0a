import json

import numpy as np
import pytest
from helpers import DATA_DIRECTORY, invoke_cli, make_texture, read_csv_rows, requires_data, save_image
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

from sipcv import Passability, features
from sipcv.pipelines.passability.classifier import fitting, patch_method

rasterio = pytest.importorskip("rasterio")
from rasterio.warp import transform  # noqa: E402

IMAGE_SIZE = 1200
RIVER_COLUMNS = slice(560, 660)
RIVER_CENTRE_X = 610
UTM_CRS = "EPSG:32630"
UTM_ORIGIN = (690_000, 4_220_000)
DRY_ROUTE = [(100, 300), (400, 300)]
FLOODED_ROUTE = [(400, 300), (800, 320)]


def make_landscape(seed, water_colour=(140, 120, 85)):
    """Return an RGB image of textured green land with a smooth vertical river."""
    rgb = np.dstack([make_texture(seed, IMAGE_SIZE, IMAGE_SIZE)] * 3) * (0.6, 0.75, 0.5) + 15
    rgb[:, RIVER_COLUMNS] = np.add(water_colour, np.random.default_rng(seed).normal(0, 1.5, (IMAGE_SIZE, 100, 3)))
    return rgb.astype(np.uint8)


def make_routes(seed, count):
    """Return routes and their labels. All endpoints are on land, and half of the routes cross the river."""
    rng = np.random.default_rng(seed)
    is_passable = np.arange(count) % 2
    start_x = rng.uniform(380, 480, count)
    end_x = np.where(is_passable, 100, 740) + rng.uniform(0, 100, count)
    x = np.column_stack([start_x, end_x])
    y = rng.uniform(100, IMAGE_SIZE - 100, (count, 1)) + rng.uniform(-60, 60, (count, 2))
    return np.dstack([x, y]).round(), is_passable


def make_endpoint_routes(count):
    """Return routes and their labels. A route is passable if neither endpoint is in the river."""
    routes = np.random.default_rng(0).integers((450, 30), (770, 1170), (count, 2, 2))
    is_passable = (abs(routes[..., 0] - RIVER_CENTRE_X) > 50).all(axis=1)
    return routes, is_passable


def make_cases(image, routes):
    return [(image, route) for route in routes]


def write_geotiff(path, pixels, resolution=1.0, crs=UTM_CRS, **options):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    geotransform = rasterio.Affine(resolution, 0, UTM_ORIGIN[0], 0, -resolution, UTM_ORIGIN[1])
    with rasterio.open(path, "w", "GTiff", *bands.shape[::-1], crs, geotransform, bands.dtype, **options) as dataset:
        dataset.write(bands)
    return path


def add_alpha_channel(rgb):
    return np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)])


def to_lon_lat(points):
    x, y = np.transpose(points) + 0.5
    return np.column_stack(transform(UTM_CRS, "EPSG:4326", UTM_ORIGIN[0] + x, UTM_ORIGIN[1] - y)).tolist()


def to_multispectral(rgb):
    """Return five 16-bit bands, of which 4, 3 and 2 are red, green and blue."""
    return rgb[..., [0, 2, 1, 0, 1]].astype(np.int16) * 20


LANDSCAPE = make_landscape(0)


@pytest.fixture(scope="module")
def model():
    routes, is_passable = make_routes(0, 60)
    return Passability().fit(make_cases(LANDSCAPE, routes), is_passable)


@pytest.fixture(scope="module")
def geotiff_model(tmp_path_factory):
    """The path of a model that the train command fitted to a GeoTIFF and a water mask."""
    directory = tmp_path_factory.mktemp("geotiff")
    mask = np.zeros((IMAGE_SIZE, IMAGE_SIZE), np.int16)
    mask[:, RIVER_COLUMNS] = 1
    mask[:50] = -1
    mask_path = write_geotiff(directory / "mask.tif", mask)
    image_path = write_geotiff(directory / "image.tif", to_multispectral(LANDSCAPE))
    model_path = directory / "model.npz"
    options = ["--mask", mask_path, "--bands", "4,3,2", "--patch", 16]
    invoke_cli("passability", "train", image_path, *options, "-o", model_path)
    return model_path


@given(st.integers(-30, 130), st.integers(-30, 110), st.integers(1, 60))
def test_patch_histograms_with_mask_match_numpy(x, y, size):
    image = LANDSCAPE[:80, 500:600]
    mask = LANDSCAPE[:80, :100, 0] > 60
    left, top = x - size // 2, y - size // 2
    patch = np.s_[max(top, 0) : max(top + size, 0), max(left, 0) : max(left + size, 0)]
    pixels = image[patch][mask[patch]]
    expected = [np.histogram(channel, 16, (0, 256))[0] / max(len(pixels), 1) for channel in pixels.T]

    (actual,) = features.patch_histograms(image, [(x, y)], size, mask=mask)

    assert_allclose(actual, np.ravel(expected), atol=1e-6)


@pytest.mark.parametrize("method", ["concat", "sep", "join"])
def test_endpoint_methods_match_scikit_learn_svc(method):
    def fit_svc(X, y):
        return SVC(gamma=0.5 / X.var(axis=0).sum()).fit(X, y)

    routes, is_passable = make_endpoint_routes(300)
    histograms = features.patch_histograms(LANDSCAPE, routes.reshape(-1, 2)).reshape(-1, 2, 48)
    X_train, X_test = np.split(histograms, [200])
    y_train = is_passable[:200]
    if method == "concat":
        expected = fit_svc(X_train.reshape(200, -1), y_train).predict(X_test.reshape(100, -1))
    else:
        if method == "sep":
            svms = [fit_svc(X_train[:, endpoint], y_train) for endpoint in (0, 1)]
        else:
            svms = [fit_svc(X_train.reshape(400, -1), y_train.repeat(2))] * 2
        expected = svms[0].predict(X_test[:, 0]) & svms[1].predict(X_test[:, 1])
    assert 0.1 < expected.mean() < 0.9

    cases = make_cases(LANDSCAPE, routes)
    assert_array_equal(Passability(method).fit(cases[:200], y_train).predict(cases[200:]), expected)
    assert cross_val_score(Passability(method), cases, is_passable, cv=3, scoring="f1").mean() > 0.7


@pytest.mark.parametrize(
    "image",
    [
        pytest.param(make_landscape(1), id="same conditions"),
        pytest.param(make_landscape(1, water_colour=(95, 105, 90)), id="grey water"),
        pytest.param((make_landscape(1) * 0.75 + 45).astype(np.uint8), id="haze"),
        pytest.param((make_landscape(1) * 0.7).astype(np.uint8), id="underexposed"),
    ],
)
def test_route_method_detects_water_between_endpoints_on_new_image(model, image):
    routes, is_passable = make_routes(1, 40)

    verdicts = model.judge(make_cases(image, routes))

    assert_array_equal(verdicts.verdict, np.where(is_passable, "passable", "blocked"))
    assert (abs(verdicts.worst[is_passable == 0, 0] - RIVER_CENTRE_X) < 60).all()


@given(st.lists(st.tuples(st.integers(0, IMAGE_SIZE - 1), st.integers(0, IMAGE_SIZE - 1)), min_size=1, max_size=4))
def test_verdict_is_invariant_to_route_direction_and_batch(model, points):
    forward = model.judge(make_cases(LANDSCAPE, [points]))
    backward = model.judge(make_cases(LANDSCAPE, [FLOODED_ROUTE, points[::-1]]))

    assert forward.verdict[0] == backward.verdict[1]
    assert forward.probability[0] == backward.probability[1]


def test_route_method_samples_intermediate_vertices(model):
    polyline = [(400, 300), (700, 500), (400, 700)]
    straight_line = [(400, 300), (400, 700)]

    verdicts = model.judge(make_cases(LANDSCAPE, [polyline, straight_line]))

    assert verdicts.verdict.tolist() == ["blocked", "passable"]


@pytest.mark.parametrize(
    ("occluder_rgba", "expected_reason"),
    [((0, 0, 0, 255), "no data"), ((90, 90, 90, 0), "no data"), ((245, 245, 250, 255), "cloud")],
)
def test_occluded_route_is_unknown_unless_visible_part_is_flooded(model, occluder_rgba, expected_reason):
    image = add_alpha_channel(LANDSCAPE)
    image[200:420, 200:300] = occluder_rgba
    routes = [DRY_ROUTE, [(100, 300), (800, 300)], [(100, 700), (400, 700)]]

    verdicts = model.judge(make_cases(image, routes))

    assert verdicts.verdict.tolist() == ["unknown", "blocked", "passable"]
    assert expected_reason in verdicts.reason[0]


@pytest.mark.parametrize("method", ["route", "join"])
def test_route_over_no_data_pixel_or_outside_image_is_unknown(model, method):
    if method != "route":
        train_routes, is_passable = make_endpoint_routes(100)
        model = Passability(method).fit(make_cases(LANDSCAPE, train_routes), is_passable)
    image = add_alpha_channel(LANDSCAPE)
    image[300, 233, 3] = 0
    cases = make_cases(image, [DRY_ROUTE, [(-1, 700), (300, 700)], [(5e8, 0), (6e8, 9)], [(0, 700), (300, 700)]])

    assert model.judge(cases).verdict.tolist() == ["unknown", "unknown", "unknown", "passable"]
    assert model.predict(cases).tolist() == [0, 0, 0, 1]


def test_fit_above_patch_limit_subsamples_and_stays_accurate(monkeypatch):
    patch_counts = []
    original_fit = patch_method.fit_multiple_instance_svm

    def record_patch_count(vectors, *arguments):
        patch_counts.append(len(vectors))
        return original_fit(vectors, *arguments)

    monkeypatch.setattr(fitting, "MAX_PATCHES", 240)
    monkeypatch.setattr(patch_method, "fit_multiple_instance_svm", record_patch_count)
    train_routes, train_labels = make_routes(0, 60)

    model = Passability().fit(make_cases(LANDSCAPE, train_routes), train_labels)

    assert max(patch_counts) == 240
    test_routes, test_labels = make_routes(1, 40)
    assert_array_equal(model.predict(make_cases(LANDSCAPE, test_routes)), test_labels)


def test_commands_train_evaluate_and_predict_on_image_without_crs(tmp_path):
    save_image(tmp_path / "scene.png", LANDSCAPE)
    routes, is_passable = make_routes(0, 60)
    lines = ["File;X1;Y1;X2;Y2;Passable;Road"]
    for route, label in zip(routes, is_passable, strict=True):
        coordinates = ";".join(map(str, route.ravel()))
        lines.append(f"scene.png;{coordinates};{'yes' if label else 'no'};=A1")
    table = tmp_path / "cases.csv"
    table.write_text("\n".join(lines))
    model_path = tmp_path / "model.npz"
    invoke_cli("passability", "train", table, "--validation", table, "-o", model_path)

    metrics_path = tmp_path / "metrics.json"
    invoke_cli("passability", "evaluate", table, "--method", "route", "--folds", 3, "-o", metrics_path)
    assert json.loads(metrics_path.read_text())[0]["overall"]["f1"] > 0.9

    table.write_text("\n".join([*lines, "missing.png;1;1;9;9;;"]))
    plot_path = tmp_path / "routes.png"
    rows = read_csv_rows(invoke_cli("passability", "predict", table, "--model", model_path, "--plot", plot_path))
    assert [row["verdict"] for row in rows] == [*np.where(is_passable, "passable", "blocked"), "unknown"]
    assert rows[0]["Road"] == "'=A1"
    assert rows[-1]["blocked_probability"] == ""
    assert plot_path.stat().st_size > 10_000

    table.write_text("file,x1,y1,x2,y2,passable\n" + "scene.png,1,1,99,99,1\n" * 9)
    assert "single class" in invoke_cli("passability", "train", table, "-o", model_path, exit_code=1).stderr


@pytest.mark.extras
@pytest.mark.parametrize("scale", [1, 2])
def test_predict_classifies_geojson_roads_at_equal_or_finer_resolution(geotiff_model, tmp_path, scale):
    pixels = to_multispectral(make_landscape(1)).repeat(scale, axis=0).repeat(scale, axis=1)
    pixels[850 * scale : 900 * scale] = -9999
    image_path = write_geotiff(tmp_path / "image.tif", pixels, 1 / scale, nodata=-9999, tiled=True, compress="deflate")
    geometries = [
        {"type": "LineString", "coordinates": to_lon_lat(DRY_ROUTE)},
        {"type": "MultiLineString", "coordinates": [to_lon_lat(DRY_ROUTE), to_lon_lat(FLOODED_ROUTE)]},
        {"type": "LineString", "coordinates": to_lon_lat([(200, 700), (200, 1100)])},
    ]
    roads = [
        {"type": "Feature", "geometry": geometry, "properties": {"Name": f"N-{index}", "lanes": index}}
        for index, geometry in enumerate(geometries)
    ]
    roads_path = tmp_path / "roads.geojson"
    roads_path.write_text(json.dumps({"type": "FeatureCollection", "features": roads}))
    output = tmp_path / "verdicts.geojson"

    invoke_cli("passability", "predict", roads_path, "--image", image_path, "--model", geotiff_model, "-o", output)

    output_features = json.loads(output.read_text())["features"]
    assert [feature["geometry"] for feature in output_features] == geometries
    rows = [feature["properties"] for feature in output_features]
    assert [(row["lanes"], row["verdict"]) for row in rows] == [(0, "passable"), (1, "blocked"), (2, "unknown")]
    (expected_position,) = to_lon_lat([(RIVER_CENTRE_X, 310)])
    assert_allclose([rows[1]["worst_lon"], rows[1]["worst_lat"]], expected_position, atol=7e-4)


@pytest.mark.parametrize(
    ("pixels", "geotiff_options", "swap_axes", "expected_message"),
    [
        (to_multispectral(LANDSCAPE), {}, True, "latitude and longitude are swapped"),
        (to_multispectral(LANDSCAPE), {"crs": None}, False, "has no CRS"),
        (to_multispectral(LANDSCAPE)[..., 0], {}, False, "one band"),
        (to_multispectral(LANDSCAPE), {"resolution": 3}, False, "coarser than the model's 1 m"),
        (LANDSCAPE, {}, False, "is 8-bit, and the model is for 16-bit"),
    ],
)
def test_predict_with_incompatible_geodata_reports_error(
    geotiff_model, tmp_path, pixels, geotiff_options, swap_axes, expected_message
):
    image_path = write_geotiff(tmp_path / "image.tif", pixels, **geotiff_options)
    endpoints = np.array(to_lon_lat(DRY_ROUTE))
    if swap_axes:
        endpoints = endpoints[:, ::-1]
    table = tmp_path / "cases.csv"
    table.write_text("lon1,lat1,lon2,lat2\n" + ",".join(map(str, endpoints.ravel())))

    result = invoke_cli("passability", "predict", table, "--image", image_path, "--model", geotiff_model, exit_code=1)

    assert expected_message in result.stderr


@pytest.mark.extras
@requires_data
def test_route_method_meets_accuracy_target_on_satellite_test_area(tmp_path):
    data_directory = DATA_DIRECTORY / "satellite"
    model_path = tmp_path / "model.npz"
    metrics_path = tmp_path / "metrics.json"

    invoke_cli("passability", "train", data_directory / "train.csv", "-o", model_path)
    invoke_cli("passability", "evaluate", data_directory / "test.csv", "--model", model_path, "-o", metrics_path)

    metrics = json.loads(metrics_path.read_text())[0]["overall"]
    assert metrics["f1"] >= 0.82
    assert metrics["recall"] >= 0.85
