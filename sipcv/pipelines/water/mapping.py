"""Water mapping of an image, which may consist of several tiles, and its comparison with a pre-flood image."""

import logging
from collections.abc import Sequence

import numpy as np

from sipcv._types import FilePath
from sipcv.io.raster.base import Raster
from sipcv.io.raster.gdal import RasterSource, get_source_paths, open_raster, split_scenes
from sipcv.io.raster.water_map import WaterMap
from sipcv.pipelines._shared.config import ExecutionConfig, RasterConfig
from sipcv.pipelines._shared.output_checks import WATER_MAP_OUTPUT, validate_output_path
from sipcv.pipelines.options import ProgressCallback, validate_options
from sipcv.pipelines.water.mosaic import mosaic_water_maps
from sipcv.pipelines.water.scene import classify_scene
from sipcv.sip.spiral_image import SpiralImage
from sipcv.water.segmentation import NO_DATA, WATER

# Above this fraction of an image's water, the pre-flood image probably shows the flood too.
_MAX_EXPECTED_PERSISTENT_FRACTION = 0.5


@validate_options
def water(
    image: RasterSource,
    output: FilePath | None = None,
    *,
    before: RasterSource | None = None,
    bands: Sequence[str] | None = None,
    full_scale: float | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> WaterMap:
    """Map open water from green and infrared bands or from terrain-corrected radar.

    Parameters
    ----------
    image : path, list of paths or ndarray of shape (height, width, n_bands)
        A raster file, a product's directory or zip archive, the band files of one scene, or pixel values. Several
        georeferenced tiles are mosaicked.
    output : path, optional
        The GeoTIFF to write.
    before : path, list of paths or ndarray, optional
        A pre-flood image, in any form that ``image`` accepts. Pixels that are water in both images get 255:
        they are not newly flooded, but neither are they dry.
    bands : sequence of str, optional
        The name of every band, in order, such as ``("blue", "green", "red", "nir")``. Overrides the file's names.
    full_scale : float, optional
        The pixel value of a reflectance of 1. By default it is read from the file or inferred from the values.
    overwrite : bool, default=False
        Whether to replace a file that was edited, or that is not an earlier output of the same type.
    jobs : int, optional
        The number of threads. By default, one per core.
    progress : callable, optional
        Called with the number of windows read and their total, for each image.

    Returns
    -------
    WaterMap
        Its ``codes``, a uint8 array of shape (height, width), are 1 for water, 0 for dry and 255 for unobserved or
        uncertain. Its ``crs`` and ``transform`` are rasterio's; ``crs`` is None for an image without a georeference.

    Raises
    ------
    OptionError
        If an argument is invalid, or ``output`` would replace another file without ``overwrite``.
    ValueError
        If an image is unreadable or lacks the required bands, or ``before`` is dated later than ``image`` or has no
        data within it.
    MissingExtra
        If a file requires the ``geo`` extra and it is not installed.
    """
    inputs = [*get_source_paths(image), *get_source_paths(before)]
    output = validate_output_path(output, WATER_MAP_OUTPUT, overwrite, inputs)
    raster_config = RasterConfig(bands=bands, full_scale=full_scale)
    water_map = map_water(image, before, raster_config, ExecutionConfig(jobs=jobs, progress=progress))
    if output:
        water_map.write(output, jobs)
    return water_map


def map_water(
    image: RasterSource, before: RasterSource | None, raster_config: RasterConfig, config: ExecutionConfig
) -> WaterMap:
    """Classify ``image``, and mask the water that ``before`` also shows."""
    tiles = _classify_tiles(image, raster_config, config)
    water_map = mosaic_water_maps(tiles)
    if before is not None:
        pre_flood_tiles = _classify_tiles(before, raster_config, config)
        for pre_flood_tile in pre_flood_tiles:
            _validate_chronology(pre_flood_tile, water_map)
        _mask_persistent_water(water_map, mosaic_water_maps(pre_flood_tiles))
    return water_map


def _classify_tiles(image: RasterSource, raster_config: RasterConfig, config: ExecutionConfig) -> list[WaterMap]:
    if isinstance(image, np.ndarray | SpiralImage) and raster_config.bands:
        image = Raster(np.asarray(image), raw=True)
    tiles = []
    for scene in split_scenes(image):
        with open_raster(scene) as raster:
            tiles.append(classify_scene(raster, raster_config, config))
    return tiles


def _validate_chronology(pre_flood_map: WaterMap, water_map: WaterMap) -> None:
    """Reject swapped images, whose map would show the flooded area as dry."""
    pre_flood_time = pre_flood_map.source and pre_flood_map.source.time
    flood_time = water_map.source and water_map.source.time
    # Dates are compared, because a product without a time of day is dated at midnight.
    if pre_flood_time and flood_time and pre_flood_time.date() > flood_time.date():
        raise ValueError(
            f"`before` must not be later than the image, but {pre_flood_map.name} is dated {pre_flood_time:%Y-%m-%d} "
            f"and {water_map.name} {flood_time:%Y-%m-%d}; swap them"
        )


def _mask_persistent_water(water_map: WaterMap, pre_flood_map: WaterMap) -> None:
    """Set the pixels that are water in both maps to `NO_DATA`, since `DRY` would make a road under them passable."""
    pre_flood_codes = pre_flood_map.resample_codes(water_map)
    if pre_flood_codes.min() == NO_DATA:
        raise ValueError(f"{pre_flood_map.name} has no valid pixels within the area of {water_map.name}")
    water_count = 0
    persistent_count = 0
    for row, pre_flood_row in zip(water_map.codes, pre_flood_codes, strict=True):
        is_water = row == WATER
        is_persistent = is_water & (pre_flood_row == WATER)
        water_count += int(np.count_nonzero(is_water))
        persistent_count += int(np.count_nonzero(is_persistent))
        row[is_persistent] = NO_DATA

    persistent_fraction = persistent_count / max(water_count, 1)
    message = (
        f"{persistent_count / water_map.codes.size:.1%} of the map ({persistent_fraction:.0%} of its water) is also "
        f"water in {pre_flood_map.name}. It gets {NO_DATA}, and roads there are unknown."
    )
    if persistent_fraction > _MAX_EXPECTED_PERSISTENT_FRACTION:
        logging.getLogger("sipcv").warning(f"{message} Check that this image predates the flood.")
    else:
        logging.getLogger("sipcv").info(message)
