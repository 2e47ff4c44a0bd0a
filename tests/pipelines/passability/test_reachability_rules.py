"""`predict` followed by `access`: tags, water off the roads, populations and swapped coordinates."""

import numpy as np
import pytest
from helpers import invoke_cli, read_csv_rows

from sipcv import OptionError
from sipcv.io.crs import LON_LAT, reproject_points
from sipcv.pipelines.passability import access, predict

geopandas = pytest.importorskip("geopandas")
from geo_files import UTM, make_box_feature, to_utm, write_features, write_raster  # noqa: E402

# In metres east and south of the grid's corner.
ROAD = {"highway": "secondary"}
MAIN_ROAD = ([(100, 1000), (2900, 1000)], ROAD)
RIVER = (1400, 0, 1600, 3000)


def to_lon_lat(point):
    return tuple(reproject_points(np.array(to_utm([point]), float), UTM, LON_LAT)[0].tolist())


BASE = to_lon_lat((100, 1000))


def make_place(name, point, **columns):
    longitude, latitude = to_lon_lat(point)
    return {"name": name, "lon": longitude, "lat": latitude} | columns


def run_predict(directory, roads, water_boxes, water_type="polygons", output_name="verdicts.gpkg", cloud_box=None):
    if water_type == "polygons":
        water = write_features(directory / "water.geojson", [make_box_feature(*box) for box in water_boxes], "Polygon")
    else:
        codes = np.zeros((800, 800), np.uint8)
        for code, box in [*((1, box) for box in water_boxes), (255, cloud_box or (0, 0, 0, 0))]:
            left, top, right, bottom = np.floor_divide(box, 10)
            codes[top:bottom, left:right] = code
        water = write_raster(directory / "water.tif", codes, ())
    predictions = predict(
        write_features(directory / "roads.geojson", roads), water=water, output=directory / output_name
    )
    water.unlink()  # `access` must not depend on it.
    return predictions


def make_crossing(tags):
    return [
        ([(100, 1000), (1300, 1000)], ROAD),
        ([(1300, 1000), (1700, 1000)], tags),
        ([(1700, 1000), (2900, 1000)], ROAD),
    ]


@pytest.mark.parametrize("water_type", ["polygons", "raster"])
@pytest.mark.parametrize(
    ("tags", "expected_verdict", "expected_status"),
    [
        ({"bridge": "yes"}, "passable", "reachable"),
        ({"bridge": "<NA>"}, "blocked", "cut off"),
        ({"tunnel": "yes"}, "blocked", "cut off"),
        ({"bridge": "yes", "osmid": [1, 2, 3]}, "unknown", "uncertain"),
        ({"bridge": "yes", "access": "no"}, "passable", "no road"),
        ({"bridge": "collapsed"}, "blocked", "cut off"),
        ({"other_tags": '"bridge"=>"yes","destroyed:highway"=>"secondary"'}, "blocked", "cut off"),
    ],
)
def test_access_across_river_depends_on_tags(tmp_path, water_type, tags, expected_verdict, expected_status):
    predictions = run_predict(tmp_path, make_crossing(ROAD | tags), [RIVER], water_type)
    assert predictions.verdicts == ["passable", expected_verdict, "passable"]
    assert access(predictions, BASE, to=to_lon_lat((2900, 1000))).target["access"] == expected_status


def test_access_excludes_destroyed_road_on_dry_ground_despite_edited_verdict(tmp_path):
    predictions = run_predict(tmp_path, make_crossing(ROAD | {"bridge": "collapsed"}), [(1400, 0, 1600, 100)])
    assert predictions.verdicts[1] == "blocked"
    predictions.layers["roads"].columns["verdict"][1] = "passable"
    assert access(predictions, BASE, to=to_lon_lat((2900, 1000))).target["access"] == "cut off"


def test_access_joins_osmnx_bridge_with_one_line_per_direction(tmp_path):
    edges = [(points, tags | {"osmid": 1}) for points, tags in make_crossing(ROAD | {"bridge": "yes"})]
    predictions = run_predict(tmp_path, edges + [(points[::-1], tags) for points, tags in edges], [RIVER])
    assert access(predictions, BASE, to=to_lon_lat((2900, 1000))).target["metres_now"] == pytest.approx(2800, abs=2)


def test_access_prefers_road_to_shorter_track_and_reports_true_lengths(tmp_path):
    roads = [
        ([(100, 1000), (1100, 1000)], {"highway": "track"}),
        ([(100, 1000), (100, 2000), (1100, 2000), (1100, 1000)], ROAD),
        ([(1100, 1000), (1600, 1000)], {"highway": "track"}),
    ]
    target = to_lon_lat((1600, 1000))
    predictions = run_predict(tmp_path, roads, [(500, 0, 600, 100)])
    rows = access(predictions, BASE, to=target)
    assert rows.target["metres_now"] == pytest.approx(3500, abs=2)
    assert rows.layers["route"].geometries[0].length == pytest.approx(3500, abs=2)
    assert access(predictions, BASE, to=target, on_foot=True).target["metres_now"] == pytest.approx(1500, abs=2)

    row = access(run_predict(tmp_path, roads, [(500, 1900, 600, 2100)]), BASE, to=target).target
    assert (row["metres_before"], row["metres_now"]) == pytest.approx((3500, 1500), abs=2)


def test_access_does_not_snap_place_from_closed_road_to_distant_open_road(tmp_path):
    roads = [MAIN_ROAD, ([(2000, 1000), (2000, 1800)], ROAD | {"access": "no"})]
    places = [make_place("end", (2000, 1800)), make_place("gate", (2000, 1100))]
    rows = access(run_predict(tmp_path, roads, [(1400, 0, 1600, 100)]), BASE, places=places)
    assert [(row["access"], row["reason"]) for row in rows] == [
        ("no road", "the nearest road is closed or not built"),
        ("reachable", None),
    ]


POND = (900, 1200, 1100, 1400)
OFF_ROAD_PLACES = [
    make_place("island", (1000, 1300)),
    make_place("far bank", (1000, 1600)),
    make_place("dry", (2000, 1600)),
]


@pytest.mark.parametrize("water_type", ["polygons", "raster"])
@pytest.mark.parametrize("output_name", ["verdicts.gpkg", "verdicts.geojson"])
def test_access_detects_water_off_the_roads_from_stored_map(tmp_path, water_type, output_name):
    for _ in range(2):  # The second run replaces the outputs of the first.
        predictions = run_predict(tmp_path, [MAIN_ROAD], [POND], water_type, output_name)
    rows = access(tmp_path / output_name, BASE, places=OFF_ROAD_PLACES)
    assert [(row["access"], row["reason"]) for row in rows] == [
        ("cut off", "the place is under water"),
        ("cut off", "water lies between the place and its road"),
        ("reachable", None),
    ]
    assert rows.reopen == []
    assert access(predictions, BASE, places=OFF_ROAD_PLACES) == rows


def test_access_reads_cropped_map_at_correct_position(tmp_path):
    run_predict(tmp_path, [([(4000, 5000), (5000, 5000)], ROAD)], [(4490, 6890, 4510, 6910)], "raster")
    places = [make_place("in water", (4495, 6905)), make_place("next pixel", (4485, 6905))]
    rows = access(tmp_path / "verdicts.gpkg", to_lon_lat((4000, 5000)), places=places)
    assert [row["access"] for row in rows] == ["cut off", "reachable"]


@pytest.mark.parametrize("base", [(1000, 1300), (1000, 1600)])
def test_access_from_base_in_or_across_water_reaches_nothing(tmp_path, base, caplog):
    rows = access(run_predict(tmp_path, [MAIN_ROAD], [POND]), to_lon_lat(base), places=OFF_ROAD_PLACES[2:])
    assert rows.counts == {"cut off": 1}
    assert "base" in rows[0]["reason"]
    assert "The base is under water" in caplog.text


def test_access_over_unobserved_ground_is_uncertain_unless_road_was_opened(tmp_path):
    predictions = run_predict(tmp_path, [MAIN_ROAD], [], "raster", cloud_box=(1900, 900, 2100, 1700))
    predictions.layers["roads"].columns["verdict"][0] = "passable"
    rows = access(predictions, BASE, places=[make_place("field", (2000, 1600)), make_place("roadside", (2000, 1010))])
    assert [row["access"] for row in rows] == ["uncertain", "reachable"]


def test_access_without_stored_map_warns_and_uses_water(tmp_path, caplog):
    run_predict(tmp_path, [MAIN_ROAD], [POND])
    geopandas.read_file(tmp_path / "verdicts.gpkg", layer="roads").to_file(tmp_path / "copy.gpkg")
    access(tmp_path / "copy.gpkg", BASE, places=OFF_ROAD_PLACES)
    assert "no flood map" in caplog.text
    water = write_features(tmp_path / "pond.geojson", [make_box_feature(*POND)], "Polygon")
    assert access(tmp_path / "copy.gpkg", BASE, places=OFF_ROAD_PLACES, water=water).counts["cut off"] == 2


def test_access_with_newer_water_cuts_off_roadside_place_and_warns_of_roads(tmp_path, caplog):
    predictions = run_predict(tmp_path, [MAIN_ROAD], [], "raster")
    water = write_features(tmp_path / "new.geojson", [make_box_feature(1900, 900, 2100, 1100)], "Polygon")
    rows = access(predictions, BASE, places=[make_place("roadside", (2000, 1010))], water=water)
    assert rows[0]["access"] == "cut off"
    assert "floods 1 of the roads" in caplog.text


def test_access_with_same_water_keeps_opened_road_and_its_roadside(tmp_path, caplog):
    box = (1900, 900, 2100, 1100)
    predictions = run_predict(tmp_path, [MAIN_ROAD], [box])
    predictions.layers["roads"].columns["verdict"][0] = "passable"
    water = write_features(tmp_path / "same.geojson", [make_box_feature(*box)], "Polygon")
    rows = access(predictions, BASE, places=[make_place("roadside", (2000, 1010))], water=water)
    assert rows[0]["access"] == "reachable"
    assert "floods" not in caplog.text


def test_access_sums_population_and_ranks_cuts_by_it(tmp_path):
    roads = [(MAIN_ROAD[0], {"name": "East"}), ([(100, 1000), (100, 2900)], {"name": "South"})]
    run_predict(tmp_path, roads, [(1400, 900, 1450, 1100), (0, 2000, 200, 2200)])
    places = [
        make_place("town", (100, 2900), Population="4.200"),
        make_place("hamlet", (2000, 1000), Population="~30"),
        make_place("farm", (2500, 1000), Population=""),
        make_place("suburb", (500, 1000), Population="1 000"),
    ]
    rows = access(tmp_path / "verdicts.gpkg", BASE, places=places, to=to_lon_lat((2900, 1000)))
    assert rows.population == {"cut off": 4230, "reachable": 1000}
    assert rows.missing_population == {"cut off": 1}
    cuts = [(cut["name"], cut["places_reconnected"], cut["population_reconnected"]) for cut in rows.reopen]
    assert cuts == [("South", 1, 4200), ("East", 3, 30)]

    lines = [";".join(map(str, values)) for values in (places[0], *map(dict.values, places))]
    (tmp_path / "places.csv").write_text("\n".join(lines))
    arguments = ["passability", "access", tmp_path / "verdicts.gpkg", "--places", tmp_path / "places.csv"]
    arguments += ["--from", "{},{}".format(*BASE)]
    result = invoke_cli(*arguments)
    assert "Population cut off: 4,230, not counting 1 place without a figure." in result.stderr
    assert "would reconnect 1 place, with a population of 4,200." in result.stderr
    assert read_csv_rows(result)[0]["Population"] == "4.200"
    for _ in range(2):
        invoke_cli(*arguments, "-o", tmp_path / "access.geojson")


def test_access_reports_swapped_coordinates(tmp_path, caplog):
    predictions = run_predict(tmp_path, [MAIN_ROAD], [POND])
    place = make_place("correct", (2000, 1000))
    swapped_place = {"name": "swapped", "lon": place["lat"], "lat": place["lon"]}
    with pytest.raises(OptionError, match=r"`to`.*swapped"):
        access(predictions, BASE, places=[place], to=BASE[::-1])
    with pytest.raises(OptionError, match=r"`base`.*swapped"):
        access(predictions, (23.7, 100.5), places=[place])
    with pytest.raises(ValueError, match=r"out of range.*swapped"):
        access(predictions, BASE, places=[{"lon": 23.7, "lat": 100.5}])
    with pytest.raises(ValueError, match="swapped for 1 of 1 places"):
        access(predictions, BASE, places=[swapped_place])

    rows = access(predictions, BASE, places=[place, swapped_place, {"lon": 5, "lat": 5}])
    assert [row["reason"] for row in rows] == [None, "latitude and longitude appear to be swapped", None]
    assert "swapped for 1 of 3 places" in caplog.text


def test_predict_reports_swapped_route_table(tmp_path, caplog):
    water = write_features(tmp_path / "water.geojson", [make_box_feature(*POND)], "Polygon")
    longitude, latitude = BASE
    row = {"lon1": longitude, "lat1": latitude, "lon2": longitude + 0.001, "lat2": latitude}
    swapped_row = {"lon1": latitude, "lat1": longitude, "lon2": latitude, "lat2": longitude + 0.001}
    assert predict([row, swapped_row, row], water=water).verdicts == ["passable", "unknown", "passable"]
    assert "swapped in 1 of the rows: 2." in caplog.text
    with pytest.raises(ValueError, match="swapped"):
        predict([swapped_row], water=water)
