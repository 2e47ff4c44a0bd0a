"""GeoPackage output through Arrow arrays, read back with SQLite and pyogrio."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from sipcv.io.vector.layer import Layer, write_layers

pyogrio = pytest.importorskip("pyogrio")
shapely = pytest.importorskip("shapely")

LINE = "LINESTRING (0 0, 1 1)"


def write_layer(directory, wkt, columns, ids=None):
    path = directory / "layer.gpkg"
    write_layers(path, "test", {"roads": Layer(shapely.from_wkt(np.array(wkt, object)), "EPSG:4326", columns, ids)})
    return path


def test_columns_keep_their_types_and_nulls(tmp_path):
    cases = {
        "count": ([2**62, None], "INTEGER", [2**62, None]),
        "flag": ([None, True], "BOOLEAN", [None, 1]),
        "length": ([1, float("nan")], "REAL", [1.0, None]),
        "name": (["", "Straße"], "TEXT", ["", "Straße"]),
        "missing": ([None, None], "TEXT", [None, None]),
        "nested": ([[1], "a"], "TEXT", ["[1]", "a"]),
        "overflow": ([2**70, None], "TEXT", [str(2**70), None]),
        "OGC_FID": ([5, 5], "INTEGER", [5, 5]),  # GDAL's default name of the feature ID in an Arrow stream.
    }
    path = write_layer(tmp_path, [LINE] * 2, {name: case[0] for name, case in cases.items()}, ids=[3, 2**40])
    with closing(sqlite3.connect(path)) as database:
        types = dict(database.execute("SELECT name, type FROM pragma_table_info('roads')"))
        assert database.execute("SELECT fid FROM roads").fetchall() == [(3,), (2**40,)]
        for name, (_, expected_type, expected_values) in cases.items():
            assert types[name] == expected_type
            assert [value for (value,) in database.execute(f"SELECT {name} FROM roads")] == expected_values


@pytest.mark.parametrize(
    ("wkt", "expected_wkt"),
    [
        ([], None),
        ([LINE, "LINESTRING EMPTY", "LINESTRING (2 3, 4.125 5, -6 7)"], None),
        ([LINE, None, "POINT (1 2)"], None),
        ([LINE, "MULTILINESTRING ((2 2, 3 3))"], ["MULTILINESTRING ((0 0, 1 1))", "MULTILINESTRING ((2 2, 3 3))"]),
    ],
)
def test_geometries_round_trip(tmp_path, wkt, expected_wkt):
    metadata, _, wkb, _ = pyogrio.raw.read(write_layer(tmp_path, wkt, {"name": ["a"] * len(wkt)}))
    assert shapely.to_wkt(shapely.from_wkb(wkb)).tolist() == (expected_wkt or wkt)
    assert metadata["fields"].tolist() == ["name"]
