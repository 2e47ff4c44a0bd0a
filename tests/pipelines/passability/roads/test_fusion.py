"""The overlay record and the fusion of flood maps, against pixel-by-pixel oracles."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sipcv.io.provenance import DataSource
from sipcv.io.raster.water_map import read_water_map
from sipcv.pipelines.passability import predict
from sipcv.pipelines.passability.roads.evidence import Observation, Overlay
from sipcv.pipelines.passability.roads.linear_referencing import Intervals
from sipcv.pipelines.water.mosaic import mosaic_water_maps

pytest.importorskip("rasterio")
from geo_files import make_box_feature, write_features, write_raster

START = datetime(2024, 10, 30, 10, 50, tzinfo=UTC)
WIDTH = 12


def make_map(directory, name, codes, day=None):
    water_map = read_water_map(write_raster(directory / name, np.array([codes], np.uint8), ()))
    water_map.source = DataSource(name, "", None if day is None else START + timedelta(day))
    return water_map


def write_pixel_roads(directory, width=WIDTH):
    """Write one road within each pixel of a row."""
    lines = [([(10 * column + 2, 5), (10 * column + 8, 5)], {}) for column in range(width)]
    return write_features(directory / "roads.geojson", lines)


def fuse_pixel(samples):
    """Apply the documented rule to pairs of a code and a day."""
    observed = [(code, day) for code, day in samples if code != 255]
    newest_day = max((day for _, day in observed if day is not None), default=None)
    remaining_codes = [code for code, day in observed if day in (None, newest_day)]
    if 1 in remaining_codes:
        return "blocked"
    is_expired = newest_day is not None and any(day is not None and day > newest_day + 1 for _, day in samples)
    return "passable" if remaining_codes and not is_expired else "unknown"


@given(st.integers(0, 10**6))
def test_predict_with_several_maps_matches_pixel_rule_in_any_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    codes = rng.choice([0, 1, 255], (4, WIDTH))
    days = rng.choice(np.array([None, 0, 1, 1, 3]), 4)
    maps = [make_map(tmp_path, f"{index}.tif", codes[index], days[index]) for index in range(4)]
    expected = [fuse_pixel(list(zip(column, days, strict=True))) for column in codes.T]
    roads = write_pixel_roads(tmp_path)
    rows = predict(roads, water=maps)
    assert rows.verdicts == expected
    assert predict(roads, water=maps[::-1]) == rows

    long_road = write_features(tmp_path / "long.geojson", [([(0.01, 5), (10 * WIDTH - 0.01, 5)], {})])
    [row] = predict(long_road, water=maps)
    assert (row["flooded_metres"] or 0) == pytest.approx(10 * expected.count("blocked"), abs=0.15)
    assert row["unseen_metres"] == pytest.approx(10 * expected.count("unknown"), abs=0.15)


def test_predict_names_the_deciding_source_and_time(tmp_path):
    maps = [make_map(tmp_path, "old.tif", [1, 1, 0, 0], 0), make_map(tmp_path, "new.tif", [0, 255, 255, 0], 1)]
    lines = [([(2, 5), (8, 5)], {}), ([(12, 5), (18, 5)], {}), ([(22, 5), (38, 5)], {})]
    rows = predict(write_features(tmp_path / "roads.geojson", lines), water=maps)
    assert [(row["verdict"], row["source"], row["source_time"]) for row in rows] == [
        ("passable", "new.tif", "2024-10-31T10:50:00Z"),
        ("blocked", "old.tif", "2024-10-30T10:50:00Z"),
        ("passable", "old.tif; new.tif", "2024-10-30T10:50:00Z"),
    ]


def test_predict_keeps_old_dry_ground_that_a_newer_map_does_not_cover(tmp_path):
    maps = [make_map(tmp_path, "old.tif", [0, 0], 0), make_map(tmp_path, "new.tif", [255], 5)]
    assert predict(write_pixel_roads(tmp_path, 2), water=maps).verdicts == ["unknown", "passable"]


def test_predict_with_map_and_polygons_uses_water_of_both(tmp_path):
    polygons = write_features(tmp_path / "water.geojson", [make_box_feature(10, 0, 20, 10)], "Polygon")
    water = [make_map(tmp_path, "map.tif", [1, 0, 0], 0), polygons]
    assert predict(write_pixel_roads(tmp_path, 3), water=water).verdicts == ["blocked", "blocked", "passable"]


def test_predict_fills_no_data_from_polygons_only_within_declared_area(tmp_path):
    polygons = write_features(tmp_path / "water.geojson", [make_box_feature(0, 50, 20, 60)], "Polygon")
    area = write_features(tmp_path / "area.geojson", [make_box_feature(-50, -50, 90, 90)], "Polygon")
    water = [make_map(tmp_path, "map.tif", [255, 0], 0), polygons]
    roads = write_pixel_roads(tmp_path, 3)
    assert predict(roads, water=water).verdicts == ["unknown", "passable", "passable"]
    assert predict(roads, water=water, area=area).verdicts == ["passable"] * 3


def test_predict_dates_water_of_mosaic_by_its_latest_tile(tmp_path):
    tiles = [make_map(tmp_path, "old.tif", [0, 0], 0), make_map(tmp_path, "new.tif", [1], 4)]
    path = tmp_path / "mosaic.tif"
    mosaic_water_maps(tiles).write(path)
    roads = write_pixel_roads(tmp_path, 2)
    assert predict(roads, water=[path, make_map(tmp_path, "dry.tif", [0], 2)]).verdicts == ["blocked", "passable"]
    opening = {"road": "way/0", "status": "open", "time": "2024-11-01T12:00Z"}
    rows = predict(roads, water=path, reports=[opening])
    assert (rows[0]["verdict"], rows[0]["source_time"]) == ("blocked", "2024-11-03T10:50:00Z")
    assert [conflict["outcome"] for conflict in rows.conflicts] == ["overruled"]


def test_overwrite_intervals_splits_lines_and_covers_empty_lines():
    lines = Intervals(np.arange(3), np.array([0.0, 11, 12]), np.array([10.0, 11, 20]))
    overlay = Overlay(lines, np.zeros(3, np.intp), (Observation("passable"),))
    closed = Intervals(np.array([0, 0, 1]), np.array([2.0, 4, 11]), np.array([4.0, 10, 11]))
    overlay = overlay.overwrite_intervals(closed, np.zeros(3, np.intp), [Observation("blocked")])
    assert np.column_stack(overlay.select_intervals("blocked")).tolist() == [[0, 2, 10], [1, 11, 11]]
    assert np.column_stack(overlay.select_intervals("passable")).tolist() == [[0, 0, 2], [2, 12, 20]]
