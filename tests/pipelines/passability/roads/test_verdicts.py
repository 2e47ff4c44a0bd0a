"""Verdict files: their provenance, their field reports, and the columns of earlier runs."""

from datetime import UTC, datetime

import numpy as np
import pytest
from helpers import invoke_cli, read_csv_rows

from sipcv.io.provenance import DataSource, Provenance
from sipcv.io.raster.water_map import read_water_map
from sipcv.pipelines.passability import predict
from sipcv.pipelines.passability.roads.verdicts import read_provenance, read_report_layer, read_verdicts

pytest.importorskip("pyogrio")
from geo_files import write_features, write_raster

TIME = datetime(2024, 10, 30, 10, 50, 29, tzinfo=UTC)
FLOODED_LINE = [(2, 5), (8, 5)]
DRY_LINE = [(502, 5), (508, 5)]


@pytest.fixture
def water(tmp_path):
    path = write_raster(tmp_path / "water.tif", np.eye(1, 60, dtype=np.uint8), ())
    water_map = read_water_map(path)
    water_map.source = DataSource("S2B.zip", "Sentinel-2 L2A", TIME)
    water_map.write(path)
    return path


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_predict_stores_product_and_time_of_water_map(tmp_path, water, suffix):
    roads = write_features(tmp_path / "roads.geojson", [(FLOODED_LINE, {"highway": "primary"})])
    output = tmp_path / f"verdicts.{suffix}"
    for _ in range(2):  # The second run replaces the output of the first.
        [row] = predict(roads, water=water, output=output)
    assert row["source"] == "water.tif (Sentinel-2 L2A)"
    assert row["source_time"] == "2024-10-30T10:50:29Z"
    assert read_provenance(output) == Provenance((DataSource("water.tif", "Sentinel-2 L2A", TIME),), uses_osm=True)
    assert read_provenance(roads) == Provenance()


def test_predict_replaces_verdicts_without_source_columns(tmp_path, water):
    output = tmp_path / "verdicts.csv"
    output.write_text("name,verdict,flooded_metres,unseen_metres,flooded_at,unseen_at,reason\na,passable,0.0,0.0,,,\n")
    predict(write_features(tmp_path / "roads.geojson", [(FLOODED_LINE, {})]), water=water, output=output)
    assert read_csv_rows(output)[0]["verdict"] == "blocked"


@pytest.mark.parametrize("stale_names", [["sipcv_verdict"], ["verdict"], ["verdict", "sipcv_sipcv_verdict"]])
def test_read_verdicts_ignores_verdicts_of_earlier_runs(tmp_path, water, stale_names):
    properties = dict.fromkeys(stale_names, "passable") | {"sipcv_flooded_at": "1.0..2.0"}
    roads = write_features(tmp_path / "roads.geojson", [(FLOODED_LINE, properties)])
    predict(roads, water=water, output=tmp_path / "verdicts.geojson")
    assert read_verdicts(tmp_path / "verdicts.geojson").flooded.lengths == pytest.approx([6], abs=0.1)


@pytest.mark.parametrize("suffix", ["gpkg", "geojson", "csv"])
def test_predict_with_reports_writes_conflicts_and_removes_stale_files(tmp_path, water, suffix):
    features = [(FLOODED_LINE, {"osm_id": "7"}), (DRY_LINE, {"osm_id": "8"})]
    roads = write_features(tmp_path / "roads.geojson", features)
    (tmp_path / "police.csv").write_text("road_id,status,time\n7,open,2024-10-20T08:00Z\n")
    (tmp_path / "crew.csv").write_text("road_id,status,time\n8,closed,2024-11-02T08:00Z\n")
    output = tmp_path / f"verdicts.{suffix}"
    command = ["passability", "predict", roads, "--water", water, "-o", output]
    for _ in range(2):
        result = invoke_cli(*command, "--reports", tmp_path / "police.csv", "--reports", tmp_path / "crew.csv")
    assert "0 passable, 2 blocked" in result.stderr
    assert "police.csv row" in result.stderr.partition("in the field reports:")[2]
    if suffix == "csv":
        assert read_csv_rows(output)[1]["source"].startswith("crew.csv")
        assert read_csv_rows(output)[1]["source_time"] == "2024-11-02T08:00:00Z"
        assert read_csv_rows(tmp_path / "verdicts.conflicts.csv")[0]["status"] == "open"
    else:
        assert len(read_report_layer(output)) == 2

    assert "1 passable" in invoke_cli(*command).stderr
    assert read_report_layer(output) is None
    assert list(tmp_path.glob("verdicts.conflicts.*")) == []
