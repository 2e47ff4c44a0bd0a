"""Water mapping on a full satellite tile, compared with only reading its bands."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

import cv2
import numpy as np

from sipcv._compute.threads import map_in_threads
from sipcv.bench.context import SuiteContext
from sipcv.bench.timing import SIPCV, Measure, Tools
from sipcv.errors import import_optional
from sipcv.pipelines import passability

_BLOCK_SIZE = 1024
# For each Sentinel-2 band, the value of water and of land.
_BAND_VALUES = {"B2": (700, 400), "B3": (1000, 700), "B8": (600, 2900), "B11": (150, 1900)}


def benchmark_water_mapping(context: SuiteContext) -> Iterator[Measure]:
    """Time `water` and the reading of its input, both on all cores."""
    rasterio = import_optional("rasterio", "geo", "This suite")
    tile_size = 600 if context.smoke_test else 10_980
    path = context.temporary_directory / "tile.tif"
    _write_synthetic_tile(rasterio, path, tile_size)

    def read_block_row(top: int) -> None:
        with rasterio.open(path) as dataset:
            for left in range(0, tile_size, _BLOCK_SIZE):
                dataset.read(window=rasterio.windows.Window(left, top, _BLOCK_SIZE, _BLOCK_SIZE))

    tools: Tools = {
        SIPCV: partial(passability.water, path, context.temporary_directory / "water.tif"),
        "reading the bands alone": lambda: list(map_in_threads(read_block_row, range(0, tile_size, _BLOCK_SIZE), None)),
    }
    yield from context.time_tools(f"water, {tile_size:,}²", tools)


def _write_synthetic_tile(rasterio: ModuleType, path: Path, size: int) -> None:
    """Write a GeoTIFF of four compressed bands, with as much noise as a real tile."""
    rng = np.random.default_rng(0)
    field = rng.random((size // 60, size // 60), np.float32)
    is_water = cv2.resize(field, (size, size), interpolation=cv2.INTER_CUBIC) > 0.85
    profile = {
        "dtype": "uint16",
        "nodata": 0,
        "crs": "EPSG:32630",
        "transform": rasterio.Affine(10, 0, 600_000, 0, -10, 4_200_000),
        "tiled": True,
        "compress": "deflate",
        "predictor": 2,
        "zlevel": 1,
        "interleave": "band",
        "blockxsize": _BLOCK_SIZE,
        "blockysize": _BLOCK_SIZE,
    }
    with rasterio.open(path, "w", "GTiff", size, size, len(_BAND_VALUES), **profile) as dataset:
        dataset.descriptions = tuple(_BAND_VALUES)
        for band_number, (water_value, land_value) in enumerate(_BAND_VALUES.values(), 1):
            band = np.where(is_water, np.uint16(water_value), np.uint16(land_value))
            band += rng.integers(0, 200, is_water.shape, np.uint16)
            dataset.write(band, band_number)
