"""A rerun keeps the verdicts that a user has edited."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import invoke_cli

PREDICT = ["passability", "predict", "roads.geojson", "--water", "water.geojson"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ring = [(10.009, 44.999), (10.011, 44.999), (10.011, 45.001), (10.009, 45.001), (10.009, 44.999)]
    geometries = {
        "roads": {"type": "LineString", "coordinates": [(10, 45), (10.02, 45)]},
        "water": {"type": "Polygon", "coordinates": [ring]},
    }
    for name, geometry in geometries.items():
        feature = {"type": "Feature", "geometry": geometry, "properties": {"osm_id": "east"}}
        Path(f"{name}.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))


def test_predict_keeps_edited_geopackage_unless_overwrite_is_given():
    invoke_cli(*PREDICT, "-o", "out.gpkg")
    with closing(sqlite3.connect("out.gpkg", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; ALTER TABLE roads ADD note TEXT")
        assert "--reports" in invoke_cli(*PREDICT, "-o", "out.gpkg", exit_code=2).stderr
    assert "has changed" in invoke_cli(*PREDICT, "-o", "out.gpkg", exit_code=2).stderr
    invoke_cli(*PREDICT, "-o", "out.gpkg", "--overwrite")
    invoke_cli(*PREDICT, "-o", "out.gpkg")
    assert [path.name for path in Path().glob("out*")] == ["out.gpkg"]


@pytest.mark.parametrize("name", ["out.geojson", "out.cuts.geojson"])
def test_predict_keeps_edited_geojson_layer(name):
    invoke_cli(*PREDICT, "-o", "out.geojson")
    edited_text = Path(name).read_text().replace('"properties": {', '"properties":  {')
    Path(name).write_text(edited_text)
    assert f"{name} has changed" in invoke_cli(*PREDICT, "-o", "out.geojson", exit_code=2).stderr
    assert Path(name).read_text() == edited_text


def test_predict_without_reports_backs_up_edited_report_layer():
    Path("reports.csv").write_text("road,status\neast,closed\n")
    invoke_cli(*PREDICT, "-o", "out.geojson", "--reports", "reports.csv")
    path = Path("out.reports.geojson")
    edited_text = path.read_text().replace("reports.csv", "police")
    path.write_text(edited_text)
    invoke_cli(*PREDICT, "-o", "out.geojson")
    assert Path("out.reports.backup.geojson").read_text() == edited_text
    assert not path.exists()
    assert not list(Path().glob("out.conflicts*"))


@pytest.mark.parametrize("name", ["out.gpkg", "out.geojson", "out.csv"])
def test_predict_accepts_reports_without_rows(name):
    Path("reports.csv").write_text("lon,lat,road,status,time\n")
    for _ in range(2):
        assert "has no rows" in invoke_cli(*PREDICT, "-o", name, "--reports", "reports.csv").stderr
