"""`access`, on a synthetic road network and against NetworkX on a real one."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import DATA_DIRECTORY, invoke_cli, requires_data

from sipcv.io.crs import LON_LAT, reproject_points
from sipcv.pipelines.passability import Predictions, access, predict
from sipcv.pipelines.passability.roads import verdicts

geopandas = pytest.importorskip("geopandas")
shapely = pytest.importorskip("shapely")
from geo_files import UTM, to_utm, write_features, write_raster  # noqa: E402

from sipcv.bench.baselines.geopandas_roads import compute_access_distances  # noqa: E402

# In metres east and south of the base. Water crosses the main road at 500 m.
ROADS = [
    ([(0, 0), (505, 0)], {"name": "Main"}),
    ([(505, 0), (1000, 0), (1500, 0), (2000, 0)], {"name": "Main"}),
    ([(0, 0), (0, 1000), (0, 2000)], {}),
    ([(0, 1000), (1500, 1000)], {}),
    ([(1500, 1000), (1500, 500)], {}),
    ([(1500, 500), (1500, 0), (1500, -5)], {"bridge": "yes"}),
    ([(700, 1500), (700, 1000.2)], {}),
    ([(1000, 0), (1000, 1000)], {"highway": "footway"}),
    ([(2500, 2500), (2600, 2500)], {}),
]
PLACES = {
    "near": (400, 0),
    "east": (1000, 0),
    "far east": (2000, 0),
    "south": (0, 2000),
    "side": (700, 1500),
    "isle": (2550, 2500),
}
BASE_OFFSET_METRES = 15  # From the raster's corner, along both axes.


class Scenario(NamedTuple):
    predictions: Predictions
    verdicts_path: Path
    places_path: Path
    base: tuple[float, float]


def to_lon_lat(point):
    utm_points = np.array(to_utm([np.add(point, BASE_OFFSET_METRES)]), float)
    return tuple(reproject_points(utm_points, UTM, LON_LAT)[0].tolist())


@pytest.fixture
def scenario(tmp_path):
    codes = np.zeros((300, 300), np.uint8)
    codes[:10, 49:53] = 1
    codes[150:160, :10] = 255
    water = write_raster(tmp_path / "water.tif", codes, ())
    features = [(np.add(points, BASE_OFFSET_METRES), tags) for points, tags in ROADS]
    roads = write_features(tmp_path / "roads.geojson", features)
    predictions = predict(roads, water=water, output=tmp_path / "verdicts.gpkg")
    lines = ["{};{};{}\n".format(name, *to_lon_lat(point)) for name, point in PLACES.items()]
    (tmp_path / "places.csv").write_text("Name;Lon;Lat\n" + "".join(lines))
    return Scenario(predictions, tmp_path / "verdicts.gpkg", tmp_path / "places.csv", to_lon_lat((0, 0)))


def test_access_returns_statuses_distances_route_and_cuts(scenario):
    rows = access(scenario.verdicts_path, scenario.base, places=scenario.places_path, to="Side")
    assert [(row["access"], row["metres_before"], row["metres_now"]) for row in rows] == [
        ("reachable", 400, 400),
        ("cut off", 1000, None),
        ("cut off", 2000, None),
        ("uncertain", 2000, 2000),
        ("reachable", 2200, 2200),
        ("no road", None, None),
    ]
    cuts = [(cut["name"], cut["places_reconnected"], round(cut["flooded_metres"])) for cut in rows.reopen]
    assert cuts == [("Main", 2, 40)]
    assert rows.layers["route"].geometries[0].length == pytest.approx(2200, abs=1)


def test_access_on_foot_uses_footways(scenario):
    rows = access(scenario.verdicts_path, scenario.base, places=scenario.places_path, on_foot=True)
    assert rows[1]["metres_now"] == 3000


def test_access_command_writes_and_replaces_every_format(scenario, tmp_path):
    longitude, latitude = scenario.base
    plot = tmp_path / "access.svg"
    arguments = ["passability", "access", scenario.verdicts_path, "--places", scenario.places_path]
    arguments += ["--from", f"{longitude},{latitude}", "--to", "side", "--plot", plot]
    for suffix in ("gpkg", "geojson", "csv") * 2:
        result = invoke_cli(*arguments, "-o", tmp_path / f"access.{suffix}")
    assert "40 m of Main would reconnect 2 places" in result.stderr
    assert "far east" in plot.read_text()


def test_access_command_rejects_swapped_base_coordinates(scenario):
    longitude, latitude = scenario.base
    arguments = ["passability", "access", scenario.verdicts_path, "--places", scenario.places_path]
    assert "swapped" in invoke_cli(*arguments, "--from", f"{latitude},{longitude}", exit_code=2).stderr


def test_access_with_edited_verdicts_overrides_intervals(scenario, tmp_path):
    roads = geopandas.read_file(scenario.verdicts_path, layer="roads")
    roads.loc[:2, "verdict"] = ["Passable", "passable", "blocked"]
    roads.to_file(tmp_path / "edited.gpkg")
    rows = access(tmp_path / "edited.gpkg", scenario.base, places=scenario.places_path)
    assert [row["access"] for row in rows[1:5]] == ["reachable", "reachable", "cut off", "cut off"]


def test_access_with_predictions_equals_file_result_without_parsing(scenario, monkeypatch):
    expected = access(scenario.verdicts_path, scenario.base, places=scenario.places_path)
    monkeypatch.delattr(verdicts, "parse_intervals")
    actual = access(scenario.predictions, scenario.base, places=scenario.places_path)
    assert actual == expected
    assert actual.reopen == expected.reopen


def test_access_with_predictions_uses_edited_intervals(scenario):
    scenario.predictions.layers["roads"].columns["flooded_at"][0] = "100.0..110.0"
    rows = access(scenario.predictions, scenario.base, places=scenario.places_path)
    assert rows[0]["access"] == "cut off"


@requires_data
def test_access_on_liechtenstein_matches_networkx(tmp_path):
    base = (9.5215, 47.1392)
    flood = shapely.box(9.47, 47.168, 9.64, 47.17).union(shapely.Point(9.535, 47.125).buffer(0.006))
    geopandas.GeoSeries([flood], crs=4326).to_file(tmp_path / "flood.geojson")
    output = tmp_path / "verdicts.gpkg"
    geopandas.GeoSeries([shapely.box(9, 46, 10, 48)], crs=4326).to_file(tmp_path / "area.geojson")
    extract = DATA_DIRECTORY / "satellite" / "liechtenstein.osm.pbf"
    predict(extract, water=tmp_path / "flood.geojson", area=tmp_path / "area.geojson", output=output)
    rows = access(output, base)

    roads = geopandas.read_file(output, layer="roads")
    places = geopandas.read_file(output, layer="places")
    roads = roads[~roads.highway.isin(["footway", "path", "steps", "cycleway", "bridleway", "platform", "proposed"])]
    is_bridge = roads.other_tags.fillna("").str.contains('"bridge"=>"(?:yes|viaduct|covered)"')
    distances = compute_access_distances(roads.geometry, is_bridge, flood, base, places.geometry)

    statuses = np.array([row["access"] for row in rows])
    has_road = statuses != "no road"
    assert has_road.sum() > 30
    assert 5 < rows.counts["cut off"] < 30
    np.testing.assert_array_equal(statuses[has_road] == "reachable", np.isfinite(distances)[has_road])
