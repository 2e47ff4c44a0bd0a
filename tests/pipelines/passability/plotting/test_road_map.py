"""The map of `predict` and `access`: its text, and the rendered extents of that text."""

import itertools
import re
from datetime import UTC, datetime
from unittest import mock

import numpy as np
import pytest
import shapely
from geo_files import make_box_feature, write_features
from matplotlib.figure import Figure
from matplotlib.text import Text

from sipcv.io.crs import LON_LAT
from sipcv.io.provenance import DataSource, Provenance
from sipcv.io.vector.flood_polygons import FloodPolygons
from sipcv.io.vector.layer import Layer
from sipcv.pipelines.passability import predict
from sipcv.pipelines.passability.plotting.basemap import NO_DATA_COLOUR, WATER_COLOUR, render_water
from sipcv.pipelines.passability.plotting.captions import format_image_summary
from sipcv.pipelines.passability.plotting.road_map import Annotations, plot_road_map
from sipcv.pipelines.passability.roads.verdicts import read_verdicts

RADAR_SOURCE = DataSource(
    "S1A_IW_GRDH_1SDV_20241031T180235_" * 4, "Sentinel-1 RTC", datetime(2024, 10, 31, 18, tzinfo=UTC)
)


def predict_roads(directory, properties, end=(2000, 100), **options):
    roads = write_features(directory / "roads.geojson", [([(0, 100), end], properties)])
    water = write_features(directory / "flood.geojson", [make_box_feature(900, 0, 1100, 200)], "Polygon")
    return predict(roads, water=water, **options)


@pytest.mark.parametrize("end", [(2000, 100), (1000, 3000)], ids=["landscape", "portrait"])
def test_texts_of_crowded_map_do_not_overlap(tmp_path, end):
    reports = [{"road": "way/0", "status": "closed", "time": f"2024-11-0{day}"} for day in range(1, 6)]
    predictions = predict_roads(tmp_path, {"name": "Causeway"}, end, reports=reports)
    conditions = read_verdicts(predictions)
    rng = np.random.default_rng(0)
    centre = conditions.roads.lon_lat.mean(axis=0)
    points = np.vstack([rng.normal(centre, 0.001, (60, 2)), rng.uniform(centre - 0.014, centre + 0.014, (200, 2))])
    names = [f"{index} " + "Wi"[index % 2] * int(rng.integers(1, 40)) for index in range(len(points))]
    annotations = Annotations(
        places=Layer(shapely.points(points), LON_LAT, {"name": names}),
        statuses=rng.choice(["cut off", "reachable", "uncertain", "no road"], len(points)).tolist(),
        base=centre,
        provenance=Provenance((RADAR_SOURCE,) * 6, uses_osm=True),
        reports=predictions.layers["reports"],
    )
    with mock.patch.object(Figure, "savefig", autospec=True, side_effect=Figure.savefig) as savefig:
        plot_road_map(tmp_path / "map.png", conditions, None, [], annotations)

    # Drawing records only the texts that are really shown, unlike a search of the figure, which finds spare ticks.
    figure = savefig.call_args.args[0]
    with mock.patch.object(Text, "draw", autospec=True, side_effect=Text.draw) as draw:
        figure.draw_without_rendering()
    texts = {call.args[0] for call in draw.call_args_list}
    boxes = {text: text.get_window_extent() for text in texts if text.get_text() and text.get_visible()}
    assert sum(text.get_text().split()[0] in map(str, range(260)) for text in boxes) > 25
    (note,) = (text.get_text().splitlines()[0] for text in boxes if text.get_text().startswith("Labels left out"))
    drawn_count = sum(bool(re.match(r"\d+ [Wi]+…?$", text.get_text())) for text in boxes)
    assert drawn_count + sum(map(int, re.findall(r"places (\d+)", note))) == len(points)
    assert [pair for pair in itertools.combinations(boxes, 2) if boxes[pair[0]].overlaps(boxes[pair[1]])] == []
    assert [text for text, box in boxes.items() if (box.min < 0).any() or (box.max > figure.bbox.max).any()] == []


@pytest.mark.parametrize(("properties", "is_osm"), [({"osm_id": "7"}, True), ({"id": "7"}, False)])
def test_map_names_sources_and_credits_only_osm_roads(tmp_path, properties, is_osm):
    reports = tmp_path / "police.csv"
    reports.write_text("road,status,time\n7,closed,2024-11-02 14:05")
    predict_roads(tmp_path, properties, reports=reports, plot=tmp_path / "map.svg")
    svg = (tmp_path / "map.svg").read_text("utf-8")
    for text in ("Image date unknown", "flood.geojson (undated)", "police.csv", "closed 2024-11-02", "1 blocked"):
        assert text in svg
    assert ("© OpenStreetMap contributors" in svg) == is_osm


def test_image_summary_states_period_sensors_and_undated_sources():
    optical = DataSource("b.tif", "Sentinel-2 L2A", datetime(2024, 11, 2, tzinfo=UTC))
    assert format_image_summary(Provenance((RADAR_SOURCE,))) == "Image date 2024-10-31 · Sentinel-1 RTC"
    assert format_image_summary(Provenance((optical, RADAR_SOURCE, DataSource("c.tif")))) == (
        "Image date 2024-10-31 to 2024-11-02 (1 undated) · Sentinel-2 L2A, Sentinel-1 RTC, sensor unknown"
    )


@pytest.mark.parametrize(("dry_day", "is_water"), [(1, True), (2, True), (None, True), (3, False)])
def test_render_water_replaces_water_only_with_later_dry_ground(dry_day, is_water):
    def make_map(water, day):
        source = DataSource("flood", time=day and datetime(2024, 11, day, tzinfo=UTC))
        return FloodPolygons(np.array(water, object), (np.array([shapely.box(0, 0, 2, 1)]),), source)

    pixels = render_water([make_map([shapely.box(0, 0, 1, 1)], 2), make_map([], dry_day)], (0, 0, 3, 1), (3, 1))
    transparent = (0, 0, 0, 0)
    assert list(map(tuple, pixels[0])) == [WATER_COLOUR if is_water else transparent, transparent, NO_DATA_COLOUR]


def test_map_frames_cut_far_from_most_roads(tmp_path):
    town = [([(0, offset), (200, offset)], {}) for offset in range(0, 200, 5)]
    roads = write_features(tmp_path / "roads.geojson", [*town, ([(2900, 100), (3300, 100)], {"name": "Far Bridge"})])
    boxes = [make_box_feature(3000, 0, 3200, 200), make_box_feature(-200, -100, -100, 300)]
    predict(roads, water=write_features(tmp_path / "flood.geojson", boxes, "Polygon"), plot=tmp_path / "map.svg")
    assert "Far Bridge" in (tmp_path / "map.svg").read_text("utf-8")


def test_crowded_map_labels_most_populous_place(tmp_path):
    conditions = read_verdicts(predict_roads(tmp_path, {}))
    columns = {"name": [f"Hamlet {index}" for index in range(30)] + ["Town"], "population": [None, *[9] * 29, "1,200"]}
    places = Layer(shapely.points([conditions.roads.lon_lat.mean(axis=0)] * 31), LON_LAT, columns)
    plot_road_map(tmp_path / "map.svg", conditions, None, [], Annotations(places, ["cut off"] * 31))
    svg = (tmp_path / "map.svg").read_text("utf-8")
    assert "Town" in svg
    assert "Hamlet 0" not in svg
