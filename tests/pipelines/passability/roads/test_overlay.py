"""The mapped area of polygons, bridges over no data, and the antimeridian."""

import numpy as np
import pytest

from sipcv.pipelines.passability import predict

rasterio = pytest.importorskip("rasterio")
from geo_files import make_box_feature, write_features, write_raster  # noqa: E402


def write_roads(directory, *eastings):
    return write_features(directory / "roads.geojson", [([(x, 0), (x, 100)], {}) for x in eastings])


def make_route(lon1, lat1, lon2, lat2):
    return {"lon1": lon1, "lat1": lat1, "lon2": lon2, "lat2": lat2}


def test_predict_without_area_maps_only_the_surroundings_of_polygons(tmp_path, caplog):
    caplog.set_level("INFO", "sipcv")
    boxes = [make_box_feature(0, 0, 100, 100), make_box_feature(60_000, 0, 60_100, 100)]
    water = write_features(tmp_path / "water.geojson", boxes, "Polygon")
    roads = write_roads(tmp_path, 50, 4500, 5600, 30_000, 58_000, 200_000)
    assert predict(roads, water=water).verdicts == ["blocked", "passable", "unknown", "unknown", "passable", "unknown"]
    assert "5 km" in caplog.text


def test_predict_with_distant_polygons_returns_unknown_and_warns(tmp_path, caplog):
    water = write_features(tmp_path / "water.geojson", [make_box_feature(0, 0, 100, 100)], "Polygon")
    assert predict(write_roads(tmp_path, 150_000), water=water).verdicts == ["unknown"]
    assert "No road lies in the mapped area" in caplog.text


def test_predict_with_empty_polygon_file_requires_area_for_passable(tmp_path):
    water = write_features(tmp_path / "water.geojson", [], "Polygon")
    area = write_features(tmp_path / "area.geojson", [make_box_feature(-10, -10, 100, 200)], "Polygon")
    roads = write_roads(tmp_path, 50, 500)
    assert predict(roads, water=water).verdicts == ["unknown", "unknown"]
    assert predict(roads, water=water, area=area).verdicts == ["passable", "unknown"]


def test_predict_with_swapped_axes_raises(tmp_path):
    polygons = write_features(tmp_path / "water.geojson", [make_box_feature(0, 0, 100, 100)], "Polygon")
    water_map = write_raster(tmp_path / "water.tif", np.zeros((200, 200), np.uint8), ())
    for water in (polygons, water_map):
        with pytest.raises(ValueError, match="swapped"):
            predict([make_route(38.102, -0.826, 38.103, -0.825)], water=water)


def test_predict_reports_both_no_data_and_out_of_bounds(tmp_path):
    water = write_raster(tmp_path / "water.tif", np.array([[0, 255, 0]], np.uint8), ())
    [row] = predict(write_features(tmp_path / "roads.geojson", [([(5, 5), (55, 5)], {})]), water=water)
    assert row["unseen_at"] == "5.0..15.0 25.0..50.0"
    assert "not seen" in row["reason"]
    assert "outside" in row["reason"]


@pytest.mark.parametrize(
    ("codes", "bridge", "expected"),
    [
        ([0, 0, 255, 255, 255, 255, 0, 0], "yes", ["passable"] * 3),  # A river from before the flood.
        ([0, 0, 255, 255, 255, 255, 0, 0], "no", ["unknown"] * 3),
        ([255] * 8, "yes", ["unknown"] * 3),  # A cloud.
        ([0, 0, 0, 255, 255, 255, 255, 255], "yes", ["passable", "unknown", "unknown"]),
    ],
)
def test_predict_exempts_bridge_over_no_data_only_between_observed_ends(tmp_path, codes, bridge, expected):
    water = write_raster(tmp_path / "water.tif", np.array([codes], np.uint8), ())
    lines = [([(1, 5), (25, 5)], {}), ([(25, 5), (55, 5)], {"bridge": bridge}), ([(55, 5), (79, 5)], {})]
    assert predict(write_features(tmp_path / "roads.geojson", lines), water=water).verdicts == expected


@pytest.mark.parametrize("west", [179.99, -180.01])
def test_predict_with_geographic_map_across_antimeridian_finds_water_on_both_sides(tmp_path, west):
    transform = rasterio.Affine(0.001, 0, west, 0, -0.001, -16.79)
    water = write_raster(tmp_path / "water.tif", np.ones((20, 20), np.uint8), (), crs="EPSG:4326", transform=transform)
    longitudes = [(179.995, 180), (-180, -179.995), (179.9975, -179.9975)]
    rows = predict([make_route(start, -16.8, end, -16.8) for start, end in longitudes], water=water)
    assert [(row["flooded_metres"], row["unseen_metres"]) for row in rows] == [(533, 0)] * 3
