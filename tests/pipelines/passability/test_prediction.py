"""`predict`: the overlay against Shapely, vector formats, and the band selection of a model."""

import itertools
import json
from dataclasses import replace
from unittest.mock import ANY

import numpy as np
import pytest
from helpers import DATA_DIRECTORY, invoke_cli, read_csv_rows, requires_data
from hypothesis import given
from hypothesis import strategies as st

from sipcv import OptionError
from sipcv.pipelines.passability import predict, train

geopandas = pytest.importorskip("geopandas")
shapely = pytest.importorskip("shapely")
from geo_files import (  # noqa: E402
    BAND_NAMES,
    LEFT,
    RIVER_MASK,
    TOP,
    UTM,
    make_box_feature,
    make_scene,
    to_utm,
    write_features,
    write_raster,
)

PIXEL_ROUTES = [{"x1": 20, "y1": 50, "x2": end, "y2": 60} for end in (60, 180)]
PIXEL_ROUTE_VERDICTS = ["passable", "blocked"]


def measure_intersection(line, region):
    """Sum by segment, so that a line that retraces itself counts twice."""
    return sum(shapely.LineString(segment).intersection(region).length for segment in itertools.pairwise(line))


@given(st.integers(0, 10**6))
def test_predict_flooded_metres_match_shapely(tmp_path, seed):
    rng = np.random.default_rng(seed)
    codes = rng.choice(np.array([0, 1], np.uint8), (6, 6))
    lines = [rng.uniform(0.1, 59.9, (vertex_count, 2)) for vertex_count in rng.integers(2, 6, 8)]
    roads = write_features(tmp_path / "roads.geojson", [(line, {}) for line in lines])
    cells = [make_box_feature(10 * x, 10 * y, 10 * x + 10, 10 * y + 10) for y, x in np.argwhere(codes)]
    flooded_region = shapely.union_all([shapely.Polygon(rings[0]) for rings, _ in cells])
    expected = [measure_intersection(line, flooded_region) for line in lines]

    water_map = write_raster(tmp_path / "water.tif", codes, ())
    water_polygons = write_features(tmp_path / "water.geojson", cells, "Polygon")
    for water in (water_map, water_polygons):
        rows = predict(roads, water=water)
        assert [row["flooded_metres"] for row in rows] == pytest.approx(expected, abs=0.11)
        assert rows.verdicts == ["blocked" if metres else "passable" for metres in expected]
        assert shapely.length(rows.layers["cuts"].geometries).sum() == pytest.approx(sum(expected), abs=0.01)


@pytest.fixture
def river_crossings(tmp_path):
    features = [
        ([(100, 105), (1900, 105)], {"name": "=ford"}),
        ([(905, 205), (1095, 205)], {"bridge": "yes"}),
        ([(100, 205), (905, 205)], {"bridge": "no"}),  # Ends in the river's first pixel.
        ([(950, 305), (1050, 305)], {"other_tags": '"bridge"=>"viaduct"'}),
        ([(100, 305), (950, 305)], {}),  # A flooded approach.
        ([(100, 405), (-50, 405)], {}),  # Leaves the image.
    ]
    return write_features(tmp_path / "roads.geojson", features)


def test_predict_with_image_exempts_bridges_but_not_approaches(river_crossings, tmp_path):
    image = write_raster(tmp_path / "scene.tif", make_scene())
    output = tmp_path / "verdicts.geojson"
    plot = tmp_path / "verdicts.svg"
    for _ in range(2):  # The second run replaces the outputs of the first.
        invoke_cli("passability", "predict", river_crossings, "--image", image, "-o", output, "--plot", plot)
    actual = [
        (feature["id"], feature["properties"]["verdict"], feature["properties"]["flooded_metres"])
        for feature in json.loads(output.read_text())["features"]
    ]
    assert actual == [
        ("way/0", "blocked", 200),
        ("way/1", "passable", 0),
        ("way/2", "passable", 0),
        ("way/3", "passable", 0),
        ("way/4", "blocked", 50),
        ("way/5", "unknown", None),
    ]
    cuts = geopandas.read_file(tmp_path / "verdicts.cuts.geojson").to_crs(UTM)
    assert cuts.bounds.to_numpy()[0] == pytest.approx([LEFT + 900, TOP - 105, LEFT + 1100, TOP - 105], abs=0.01)
    for text in ("flooded stretch", "=ford", "200 m"):
        assert text in plot.read_text()


def test_predict_outside_area_returns_unknown(river_crossings, tmp_path):
    water = write_features(tmp_path / "water.geojson", [make_box_feature(900, 0, 1100, 150)], "Polygon")
    area = write_features(tmp_path / "area.geojson", [make_box_feature(0, 0, 2000, 250)], "Polygon")
    verdicts = predict(river_crossings, water=water, area=area).verdicts
    assert verdicts == ["blocked", "passable", "passable", "unknown", "unknown", "unknown"]


@pytest.mark.parametrize(("suffix", "crs"), [("gpkg", 3857), ("shp", 25830), ("fgb", 4326), ("geojson", 4326)])
def test_predict_preserves_properties_in_every_format(tmp_path, suffix, crs):
    lines = [shapely.LineString(to_utm([(100, 105), (end, 105)])) for end in (500, 1900)]
    properties = {"Name": ["Río", None], "lanes": [2, None], "Verdict": ["007", "x"]}
    frame = geopandas.GeoDataFrame(properties, geometry=lines, crs=UTM)
    roads = tmp_path / f"roads.{suffix}"
    frame.astype({"lanes": "Int64"}).to_crs(crs).to_file(roads)
    image = write_raster(tmp_path / "scene.tif", make_scene())
    output = tmp_path / "verdicts.gpkg"
    for _ in range(2):  # The second run replaces the output of the first.
        rows = predict(roads, image=image, output=output)
    actual = sorted((row["Verdict"], row["Name"], repr(row["lanes"]), row["sipcv_verdict"]) for row in rows)
    assert actual == [("007", "Río", "2", "passable"), ("x", None, "None", "blocked")]
    assert list(tmp_path.glob("verdicts.*")) == [output]
    written = geopandas.read_file(output, layer="roads")
    assert written.crs.to_epsg() == crs
    assert set(written["Verdict"]) == {"007", "x"}
    assert len(geopandas.read_file(output, layer="cuts")) == 1

    frame.to_file(output, layer="my notes")  # A user's layer protects the file from replacement.
    invoke_cli("passability", "predict", roads, "--image", image, "-o", output, exit_code=2)


def test_predict_skips_and_counts_features_other_than_lines(tmp_path):
    line = shapely.LineString(to_utm([(100, 105), (500, 105)]))
    geometries = [line.centroid, line, None, line.buffer(9), shapely.GeometryCollection([line.centroid, line])]
    geopandas.GeoDataFrame(geometry=geometries, crs=UTM).to_file(tmp_path / "mixed.gpkg")
    image = write_raster(tmp_path / "scene.tif", make_scene())
    result = invoke_cli("passability", "predict", tmp_path / "mixed.gpkg", "--image", image)
    assert [row["id"] for row in read_csv_rows(result)] == ["2", "5"]
    assert "1 Point, 1 without geometry, 1 Polygon" in result.stderr


def test_predict_rejects_metres_in_pixel_columns(tmp_path):
    line = shapely.LineString(to_utm([(100, 105), (500, 105)]))
    routes = tmp_path / "routes.csv"
    routes.write_text("x1,y1,x2,y2\n" + ",".join(map(str, line.bounds)))
    image = write_raster(tmp_path / "scene.tif", make_scene())
    assert "metres" in invoke_cli("passability", "predict", routes, "--image", image, exit_code=1).stderr


@pytest.fixture(scope="module")
def estimator(tmp_path_factory):
    directory = tmp_path_factory.mktemp("training")
    image = write_raster(directory / "scene.tif", make_scene())
    mask = write_raster(directory / "mask.tif", RIVER_MASK, ())
    return train(image, mask=mask, bands=("B11", "nir", 3))


def test_predict_with_model_matches_bands_by_name_and_applies_offsets(estimator, tmp_path):
    bands = make_scene()
    expected = predict(PIXEL_ROUTES, estimator, image=write_raster(tmp_path / "scene.tif", bands))
    assert expected.verdicts == PIXEL_ROUTE_VERDICTS
    reordered = write_raster(tmp_path / "reordered.tif", bands[:1:-1], BAND_NAMES[:1:-1])
    assert expected[0]["source"] == "scene.tif (Sentinel-2)"
    assert predict(PIXEL_ROUTES, estimator, image=reordered) == [row | {"source": ANY} for row in expected]
    offset = write_raster(tmp_path / "offset.tif", bands + 1000, units=(1e-4, -0.1))
    assert predict(PIXEL_ROUTES, estimator, image=offset).verdicts == PIXEL_ROUTE_VERDICTS
    unnamed = write_raster(tmp_path / "unnamed.tif", bands, ())
    with pytest.raises(OptionError, match="swir1, nir, red"):
        predict(PIXEL_ROUTES, estimator, image=unnamed)


def test_predict_with_model_applies_reports_and_road_tags(estimator, tmp_path):
    tags = [{"osm_id": "1"}, {"osm_id": "2"}, {"osm_id": "3", "bridge": "collapsed"}]
    features = [([(200, 500 * index), (600, 500 * index)], properties) for index, properties in enumerate(tags, 1)]
    roads = write_features(tmp_path / "roads.geojson", features)
    reports = [{"road_id": "2", "status": "closed", "time": "2024-11-02"}]
    rows = predict(roads, estimator, image=write_raster(tmp_path / "scene.tif", make_scene()), reports=reports)
    assert rows.verdicts == ["passable", "blocked", "blocked"]
    assert rows[1]["source_time"] == "2024-11-02"
    assert "field report" in rows[1]["source"]


def test_predict_with_model_deletes_flood_maps_of_earlier_run(estimator, river_crossings, tmp_path):
    image = write_raster(tmp_path / "scene.tif", make_scene())
    output = tmp_path / "verdicts.geojson"
    predict(river_crossings, image=image, output=output)
    assert len(list(tmp_path.glob("verdicts.*.geojson"))) == 2
    predict(river_crossings, estimator, image=image, output=output)
    assert list(tmp_path.glob("verdicts.*.geojson")) == []


def test_predict_with_format_1_model_requires_bands_if_order_is_ambiguous(estimator, tmp_path):
    imagery = replace(estimator.model_.imagery, band_names=(), applies_units=False)
    model = replace(estimator.model_, imagery=imagery)
    bands = make_scene()
    for image in (
        write_raster(tmp_path / "scene.tif", bands),
        write_raster(tmp_path / "unnamed.tif", bands, ()),
        write_raster(tmp_path / "offset.tif", bands + 1000, units=(1e-4, -0.1)),
    ):
        assert predict(PIXEL_ROUTES, model, image=image).verdicts == PIXEL_ROUTE_VERDICTS
    reordered = write_raster(tmp_path / "reordered.tif", bands[::-1], BAND_NAMES[::-1])
    with pytest.raises(OptionError, match="`bands`"):
        predict(PIXEL_ROUTES, model, image=reordered)
    assert predict(PIXEL_ROUTES, model, image=reordered, bands=("B11", "B8", "B4")).verdicts == PIXEL_ROUTE_VERDICTS


@requires_data
def test_predict_on_real_scene_is_independent_of_band_layout():
    directory = DATA_DIRECTORY / "cases" / "bands"
    file_names = ("usual.tif", "sorted_names.tif", "twelve_bands.tif", "before_2022.tif", "since_2022.tif")
    reference, *others = (predict(directory / "roads.geojson", image=directory / name) for name in file_names)
    for predictions in others:
        assert predictions.verdicts == reference.verdicts
    assert np.mean([(row["verdict"] == "blocked") == row["touches_water"] for row in reference]) > 0.8
