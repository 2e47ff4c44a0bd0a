"""Field reports through the commands, from the tables to `access` and its map."""

import json

import pytest
from helpers import invoke_cli, read_csv_rows


def write_geojson(path, geometry_type, features):
    objects = [
        {"type": "Feature", "geometry": {"type": geometry_type, "coordinates": points}, "properties": properties}
        for points, properties in features
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": objects}))


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_access_follows_reports_of_several_tables(tmp_path, monkeypatch, suffix):
    """Roads lead from a base at 10 E, 45 N to four places. The eastern one is flooded."""
    monkeypatch.chdir(tmp_path)
    ends = {"east": (10.02, 45), "west": (9.98, 45), "north": (10, 45.02), "south": (10, 44.98)}
    roads = [([(10, 45), end], {"osm_id": name}) for name, end in ends.items() if name != "west"]
    roads += [
        ([(10, 45), (9.991, 45)], {}),
        ([(9.991, 45), (9.99, 45)], {"bridge": "yes"}),
        ([(9.99, 45), ends["west"]], {}),
    ]
    write_geojson(tmp_path / "roads.geojson", "LineString", roads)
    write_geojson(tmp_path / "places.geojson", "Point", [(end, {"name": name}) for name, end in ends.items()])
    ring = [(10.009, 44.999), (10.011, 44.999), (10.011, 45.001), (10.009, 45.001), (10.009, 44.999)]
    write_geojson(tmp_path / "flood.geojson", "Polygon", [([ring], {})])
    (tmp_path / "police.csv").write_text(
        "Lat,Long,Status,Date\n45,10.01,Reopened,2024-11-02\n45,9.9905,bridge out,2024-11-01\n45,11,closed,2024-11-01"
    )
    (tmp_path / "scores.csv").write_text(
        "file,status,flood,group,latitude,longitude,time,error\na.jpg,ok,0.9,1,45.01,10,,\nb.jpg,ok,0,2,44.99,10,,"
    )

    verdicts = f"verdicts{suffix}"
    reports = ["--reports", "police.csv", "--reports", "scores.csv"]
    for _ in range(2):  # The second run replaces the outputs of the first.
        invoke_cli("passability", "predict", "roads.geojson", "--water", "flood.geojson", *reports, "-o", verdicts)
    options = ["--from=10,45", "--places", "places.geojson", "-o", "access.csv", "--plot", "access.svg"]
    summary = invoke_cli("passability", "access", verdicts, *options).stderr
    for text in ("Cut off: west.", "Uncertain: north.", "Wrote access.csv and access.svg."):
        assert text in summary
    named_base = invoke_cli("passability", "access", verdicts, "--from=West", "--places", "places.geojson")
    assert "Cut off: east, north, south." in named_base.stderr

    actual = {row["name"]: row["access"] for row in read_csv_rows(tmp_path / "access.csv")}
    assert actual == {"east": "reachable", "west": "cut off", "north": "uncertain", "south": "reachable"}
    svg = (tmp_path / "access.svg").read_text("utf-8")
    for text in ("flood.geojson", "police.csv, scores.csv", "closed 2024-11-01", "OpenStreetMap", "1 cut off"):
        assert text in svg

    rerun = invoke_cli("passability", "predict", "roads.geojson", "--water", "flood.geojson", "-o", verdicts)
    assert "was made with field reports" in rerun.stderr
