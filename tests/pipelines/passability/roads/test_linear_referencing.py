"""The measures of roads, compared with geodesic distances."""

from pathlib import Path

import numpy as np
import pytest

from sipcv.io.vector.layer import Layer
from sipcv.io.vector.routes import Routes
from sipcv.pipelines.passability.roads import linear_referencing

pyproj = pytest.importorskip("pyproj")
shapely = pytest.importorskip("shapely")


@pytest.mark.parametrize("vertex_count", [7, 8, 9, 10, 17])
def test_measures_are_continuous_across_chunks(monkeypatch, vertex_count):
    monkeypatch.setattr(linear_referencing, "_CHUNK_VERTEX_COUNT", 8)
    points = np.random.default_rng(0).uniform(0, 500, (vertex_count, 2)) + np.array([600_000, 4_200_000])
    routes = Routes.from_layer(Layer(shapely.linestrings([points]), "EPSG:32630", {}), Path("roads"))
    roads = linear_referencing.Roads(routes, jobs=2)
    expected_lon_lat = pyproj.Transformer.from_crs(32630, 4326, always_xy=True).transform(*points.T)
    np.testing.assert_array_equal(roads.lon_lat.T, expected_lon_lat)
    expected_lengths = pyproj.Geod(ellps="WGS84").line_lengths(*expected_lon_lat)
    np.testing.assert_allclose(np.diff(roads.measures), expected_lengths, rtol=1e-4)
