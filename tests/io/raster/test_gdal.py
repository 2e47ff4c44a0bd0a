"""Reading of rasters through GDAL."""

import numpy as np
import pytest

from sipcv.io.raster.gdal import open_raster

rasterio = pytest.importorskip("rasterio")
from geo_files import FIELD, write_raster  # noqa: E402


def test_read_with_downsampling_ignores_stale_overviews(tmp_path):
    path = write_raster(tmp_path / "scene.tif", np.full((5, 64, 64), FIELD[0], np.uint16))
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4])
    with rasterio.open(path, "r+") as dataset:
        dataset.write(np.full((5, 64, 64), 7, np.uint16))
    with open_raster(path) as raster:
        values, _ = raster.read(raster.full_window, [1], (16, 16))
    assert (values == 7).all()


def test_to_pixels_wraps_longitude_across_antimeridian(tmp_path):
    transform = rasterio.Affine(0.01, 0, 179.9, 0, -0.01, 0.1)
    path = write_raster(tmp_path / "scene.tif", np.ones((20, 20), np.uint8), (), crs="EPSG:4326", transform=transform)
    with open_raster(path) as raster:
        np.testing.assert_allclose(raster.to_pixels(np.array([[-179.955, 0.055]])), [[14, 4]], atol=1e-6)
