"""The frame and the basemap of the review page's map."""

import base64
import json

import cv2
import numpy as np
import pytest

from sipcv.pipelines import passability
from sipcv.pipelines.photos.review.map_overlay import MapLayers, build_map_data

shapely = pytest.importorskip("shapely")
geo_files = pytest.importorskip("geo_files")

ROAD_POINTS = [(9.5, 47.1), (9.51, 47.1)]


def write_water(path, *boxes):
    features = [{"type": "Feature", "properties": {}, "geometry": shapely.box(*box).__geo_interface__} for box in boxes]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return MapLayers(water=path)


def is_in_frame(data, point):
    return shapely.box(*data["bounds"]).contains(shapely.Point(point))


def is_water(data, longitude, latitude):
    """Return whether the topmost image is blue at this position."""
    west, south, east, north = data["bounds"]
    x, y = np.array([(longitude - west) % 360 / (east - west), (north - latitude) / (north - south)]) * data["size"]
    for image in reversed(data["waterImages"]):
        column = (x - image["x"]) / image["width"]
        row = (y - image["y"]) / image["height"]
        if 0 <= column < 1 and 0 <= row < 1:
            pixels = cv2.imdecode(np.frombuffer(base64.b64decode(image["href"].split(",")[1]), np.uint8), 1)
            blue, _, red = pixels[int(row * pixels.shape[0]), int(column * pixels.shape[1])].tolist()
            return blue > red + 50
    raise AssertionError("No image covers the position")


@pytest.mark.parametrize("photo_count", [1, 3, 100])
def test_frame_contains_water_and_photos_but_no_outlier(tmp_path, photo_count):
    photos = [(9.5 + index / 1e5, 47.1) for index in range(photo_count)]
    data = build_map_data([*photos, (0, 0)], write_water(tmp_path / "water.geojson", (9.54, 47.1, 9.55, 47.15)))
    assert all(is_in_frame(data, point) for point in [*photos, (9.55, 47.15)])
    assert not is_in_frame(data, (0, 0))


def test_frame_contains_photo_in_next_village():
    assert is_in_frame(build_map_data([(9.5, 47.1)] * 100 + [(9.6, 47.1)], MapLayers()), (9.6, 47.1))


def test_large_frame_keeps_detail_near_photos(tmp_path):
    layers = write_water(tmp_path / "water.geojson", (9.5, 47.1, 9.5004, 47.101), (12, 48, 12.1, 48.1))
    data = build_map_data([(9.5, 47.1)], layers)
    assert is_in_frame(data, (12.1, 48.1))
    assert [is_water(data, longitude, 47.1005) for longitude in (9.4998, 9.5002, 9.5006)] == [False, True, False]


def test_water_is_drawn_on_both_sides_of_antimeridian(tmp_path):
    layers = write_water(tmp_path / "water.geojson", (179.98, -16.8, 179.99, -16.79), (-179.99, -16.8, -179.98, -16.79))
    data = build_map_data([], layers)
    assert data["bounds"][2] - data["bounds"][0] < 0.1
    assert [is_water(data, longitude, -16.795) for longitude in (179.985, 180, -179.985)] == [True, False, True]


def test_roads_file_supplies_water_and_date_only_evidence(tmp_path):
    water_path = write_water(tmp_path / "water.geojson", (9.504, 47.099, 9.506, 47.101)).water
    road = {"type": "Feature", "properties": {}, "geometry": {"type": "LineString", "coordinates": ROAD_POINTS}}
    roads_path = tmp_path / "roads.geojson"
    roads_path.write_text(json.dumps({"type": "FeatureCollection", "features": [road]}))
    reports = [{"road": "1", "status": "closed", "time": "2024-10-30T00:00:00Z"}]
    passability.predict(roads_path, water=water_path, reports=reports, output=tmp_path / "verdicts.gpkg")
    data = build_map_data(ROAD_POINTS, MapLayers(roads=tmp_path / "verdicts.gpkg"))
    assert [is_water(data, longitude, 47.1005) for longitude in (9.502, 9.505)] == [False, True]
    assert [cut["time"] for cut in data["summary"]["roads"]["cuts"]] == ["2024-10-30"]
