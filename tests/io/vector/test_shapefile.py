"""Rejection of a Shapefile whose attributes are incomplete."""

import numpy as np
import pytest

from sipcv.io.vector.layer import LINES
from sipcv.io.vector.readers import read_layer

pyogrio = pytest.importorskip("pyogrio")
shapely = pytest.importorskip("shapely")


@pytest.mark.parametrize(("retained_fraction", "is_zero_filled"), [(0, False), (0, True), (0.5, True)])
def test_read_layer_with_incomplete_dbf_raises(tmp_path, retained_fraction, is_zero_filled):
    path = tmp_path / "roads.shp"
    geometries = shapely.to_wkb([shapely.LineString([(index, 1), (index, 2)]) for index in range(4)])
    fields = [np.array(["primary", "proposed", "proposed", None], object)]
    pyogrio.raw.write(str(path), geometries, fields, ["highway"], geometry_type="LineString", crs="EPSG:4326")
    assert read_layer(path, LINES).columns == {"highway": fields[0].tolist()}

    content = path.with_suffix(".dbf").read_bytes()
    prefix = content[: int(retained_fraction * len(content))]
    path.with_suffix(".dbf").write_bytes(prefix.ljust(len(content), b"\0") if is_zero_filled else prefix)
    with pytest.raises(ValueError, match=r"roads\.dbf is truncated or corrupt"):
        read_layer(path, LINES)
