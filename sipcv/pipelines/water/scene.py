"""Classification of one scene, window by window."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv._compute.threads import get_thread_count, map_in_threads
from sipcv._types import BoundingBox
from sipcv.io.raster.base import Raster
from sipcv.io.raster.water_map import WaterMap, allocate_plane
from sipcv.pipelines._shared.config import ExecutionConfig, RasterConfig
from sipcv.pipelines.water.sensors import RadarSensor, select_sensor
from sipcv.water.segmentation import CLOUD, MARGIN, segment_water

_WINDOW_SIZE = 1024  # Pixels.
_CELL_SIZE = 16  # Pixels. The shadow mask has one value per cell.
_MAX_SHADOW_DISTANCE_METRES = 2500  # A cloud at an altitude of 3 km, with a solar elevation of 50 degrees.
_MIN_CLOUD_SIZE_METRES = 150  # Approximate; smaller clouds are assumed to cast no shadow.
_DEFAULT_RESOLUTION_METRES = 10
_MAX_STRIP_THREADS = 4  # Each thread buffers a strip of the scene's full width.

WindowFunction = Callable[[NDArray[Any], NDArray[np.bool_] | None], NDArray[np.uint8]]
"""Converts the stored values and the no-data mask of a window to one byte per pixel."""


def classify_scene(raster: Raster, raster_config: RasterConfig, config: ExecutionConfig) -> WaterMap:
    """Classify every pixel. Optical images take two passes, because a cloud's shadow can lie in another window."""
    sensor = select_sensor(raster, raster_config)
    if isinstance(sensor, RadarSensor):
        return WaterMap(_map_windows(raster, sensor.bands, sensor.classify, sensor.margin, config), raster)
    flags = _map_windows(raster, sensor.bands, sensor.compute_flags, 0, config)
    return WaterMap(_segment_in_place(raster, flags, config.jobs), raster)


def _map_windows(
    raster: Raster, bands: list[int], function: WindowFunction, margin: int, config: ExecutionConfig
) -> NDArray[np.uint8]:
    """Apply ``function`` to each window, padded by ``margin`` pixels.

    A striped file is read in full-width strips, so that no row is decoded once per window.
    """
    plane = allocate_plane(raster)

    def process_region(region: BoundingBox) -> None:
        padded_region = _pad_window(region, margin, raster)
        values, missing = raster.read(padded_region, bands)
        for window in _split_region(region, _WINDOW_SIZE):
            padded_window = _pad_window(window, margin, raster)
            slices = _get_relative_slices(padded_window, padded_region)
            result = function(values[slices], None if missing is None else missing[slices])
            plane[window.slices] = result[_get_relative_slices(window, padded_window)]

    jobs = min(get_thread_count(config.jobs), _MAX_STRIP_THREADS) if raster.is_striped else config.jobs
    regions = _split_region(raster.full_window, raster.width if raster.is_striped else _WINDOW_SIZE)
    map_regions = _map_in_column_threads if margin and not raster.is_striped else map_in_threads
    for completed_count, _ in enumerate(map_regions(process_region, regions, jobs), 1):
        if config.progress:
            config.progress(completed_count, len(regions))
    return plane


def _map_in_column_threads(
    function: Callable[[BoundingBox], None], windows: list[BoundingBox], jobs: int | None
) -> Iterator[None]:
    """Yield ``function(window)`` in order, with one thread for each range of adjacent columns.

    Padded windows overlap their neighbours, and GDAL reuses a decoded block only within the thread that read it.
    """
    column_count = windows[-1].left // _WINDOW_SIZE + 1
    thread_count = min(get_thread_count(jobs), column_count)
    executors = [ThreadPoolExecutor(1) for _ in range(thread_count)]
    try:
        futures = []
        for window in windows:
            thread_index = window.left // _WINDOW_SIZE * thread_count // column_count
            futures.append(executors[thread_index].submit(function, window))
        for future in futures:
            yield future.result()
    finally:
        for executor in executors:
            executor.shutdown(wait=False, cancel_futures=True)
        for executor in executors:
            executor.shutdown()


def _segment_in_place(raster: Raster, flags: NDArray[np.uint8], jobs: int | None) -> NDArray[np.uint8]:
    """Overwrite ``flags`` with class codes and return it, which saves a second plane of the scene's size."""
    shadow_cells = _find_shadow_cells(flags, raster.resolution or _DEFAULT_RESOLUTION_METRES)

    def segment_window(window: BoundingBox) -> NDArray[np.uint8]:
        padded_window = _pad_window(window, MARGIN, raster)
        padded_flags = np.ascontiguousarray(flags[padded_window.slices])
        padded_codes = segment_water(padded_flags, _expand_cells(shadow_cells, padded_window))
        return padded_codes[_get_relative_slices(window, padded_window)]

    def segment_strip(strip: BoundingBox) -> NDArray[np.uint8]:
        return np.hstack(list(map_in_threads(segment_window, _split_region(strip, _WINDOW_SIZE), jobs)))

    strips = _split_region(raster.full_window, raster.width)
    codes = segment_strip(strips[0])
    for strip, next_strip in itertools.pairwise(strips):
        next_codes = segment_strip(next_strip)  # Reads the last rows of `strip`, so it precedes their replacement.
        flags[strip.slices] = codes
        codes = next_codes
    flags[strips[-1].slices] = codes
    return flags


def _find_shadow_cells(flags: NDArray[np.uint8], resolution_metres: float) -> NDArray[np.bool_]:
    """Return whether each cell is close enough to a cloud to lie in its shadow."""
    stride = _CELL_SIZE // 4
    kernel_size = max(round(_MIN_CLOUD_SIZE_METRES / resolution_metres / stride), 2)
    clouds = cv2.erode(flags[::stride, ::stride] & CLOUD, np.ones((kernel_size, kernel_size), np.uint8), borderValue=0)
    cloud_cells = cv2.dilate(clouds, np.ones((4, 4), np.uint8), anchor=(0, 0))[::4, ::4]
    if not cloud_cells.any():
        return np.zeros(cloud_cells.shape, bool)
    cell_distances = cv2.distanceTransform((cloud_cells == 0).view(np.uint8), cv2.DIST_L2, 5)
    return cell_distances * _CELL_SIZE * resolution_metres < _MAX_SHADOW_DISTANCE_METRES


def _expand_cells(cells: NDArray[np.bool_], window: BoundingBox) -> NDArray[np.bool_] | None:
    """Return the cell value of each pixel of ``window``, which starts at a cell's corner; None if all are false."""
    rows = slice(window.top // _CELL_SIZE, window.bottom // _CELL_SIZE + 1)
    columns = slice(window.left // _CELL_SIZE, window.right // _CELL_SIZE + 1)
    window_cells = cells[rows, columns]
    if not window_cells.any():
        return None
    return window_cells.repeat(_CELL_SIZE, axis=1).repeat(_CELL_SIZE, axis=0)[: window.height, : window.width]


def _split_region(region: BoundingBox, width: int) -> list[BoundingBox]:
    corners = itertools.product(range(region.top, region.bottom, _WINDOW_SIZE), range(region.left, region.right, width))
    return [
        BoundingBox(
            left=left, top=top, right=min(left + width, region.right), bottom=min(top + _WINDOW_SIZE, region.bottom)
        )
        for top, left in corners
    ]


def _pad_window(window: BoundingBox, margin: int, raster: Raster) -> BoundingBox:
    return BoundingBox(
        left=max(window.left - margin, 0),
        top=max(window.top - margin, 0),
        right=min(window.right + margin, raster.width),
        bottom=min(window.bottom + margin, raster.height),
    )


def _get_relative_slices(inner: BoundingBox, outer: BoundingBox) -> tuple[slice, slice]:
    return np.s_[inner.top - outer.top : inner.bottom - outer.top, inner.left - outer.left : inner.right - outer.left]
