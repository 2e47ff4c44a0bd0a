"""Water maps and their GeoTIFF format: 1 is water, 0 is dry and 255 is no data."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.threads import get_thread_count
from sipcv._types import BoundingBox, FilePath
from sipcv.errors import import_optional
from sipcv.io.files.outputs import open_output
from sipcv.io.files.text import escape_unprintable
from sipcv.io.provenance import DataSource, parse_time
from sipcv.io.raster.base import Raster
from sipcv.io.raster.drivers import detect_driver
from sipcv.io.raster.gdal import open_raster
from sipcv.water.segmentation import DRY, NO_DATA, WATER, encode_mask

WATER_MAP_MARKER = "sipcv water map"
MAX_WATER_MAP_PIXELS = 2_000_000_000
_ROWS_PER_READ = 1024
_UNDECLARED_CODE = 2
_SOURCE_TAG = "SIPCV_SOURCE"
_PRODUCT_TAG = "SIPCV_PRODUCT"
_TIME_TAG = "SIPCV_ACQUISITION_TIME"
_LATEST_TIME_TAG = "SIPCV_LATEST_ACQUISITION_TIME"
_COLOUR_MAP = {DRY: (238, 232, 218), WATER: (20, 110, 220)}


class TiffMetadata(NamedTuple):
    """The tags of a TIFF file, and the description and no-data value of its first band."""

    tags: Mapping[str, str]
    description: str = ""
    nodata: float | None = None


class WaterMap(Raster):
    """A classification of each pixel of an image as water, dry or no data.

    Parameters
    ----------
    codes : ndarray of shape (height, width), dtype uint8
        The class of each pixel.
    grid : Raster
        The raster whose name, source and georeference the map takes.

    Attributes
    ----------
    codes : ndarray of shape (height, width), dtype uint8
        1 for water, 0 for dry and 255 for no data.
    crs : rasterio.crs.CRS or None
        The coordinate reference system, or None if the image has no georeference.
    transform : affine.Affine or None
        The transform from pixels to ``crs``.
    source : DataSource or None
        The name, product and acquisition time of the image, where they are known. A mosaic has its earliest time.
    latest_time : datetime or None
        The acquisition time of a mosaic's latest tile.
    """

    def __init__(self, codes: NDArray[np.uint8], grid: Raster) -> None:
        super().__init__(codes, grid.name)
        self.codes = codes
        self.crs = grid.crs
        self.transform = grid.transform
        self.source = grid.source
        self.latest_time: datetime | None = None

    def compute_fractions(self) -> dict[str, float]:
        """Return the fraction of pixels in each class, keyed by "water", "dry" and "not seen"."""
        pixel_count = self.codes.size
        # Row by row, to avoid a temporary array of the map's size.
        nonzero_count = sum(np.count_nonzero(row) for row in self.codes)
        water_count = sum(np.count_nonzero(row == WATER) for row in self.codes)
        return {
            "water": water_count / pixel_count,
            "dry": 1 - nonzero_count / pixel_count,
            "not seen": (nonzero_count - water_count) / pixel_count,
        }

    def resample_codes(self, grid: Raster) -> NDArray[np.uint8]:
        """Return ``codes`` on the pixel grid of another raster."""
        if (self.crs, self.transform, self.codes.shape) == (grid.crs, grid.transform, (grid.height, grid.width)):
            return self.codes
        if not (self.crs and grid.crs):
            raise ValueError(f"{self.name} and {grid.name} differ in size or georeference, so they cannot be compared")
        codes = np.full((grid.height, grid.width), NO_DATA, np.uint8)
        import_optional("rasterio.warp", "geo", "A water map").reproject(
            self.codes,
            codes,
            src_transform=self.transform,
            src_crs=self.crs,
            src_nodata=NO_DATA,
            dst_transform=grid.transform,
            dst_crs=grid.crs,
        )
        return codes

    def write(self, path: Path, jobs: int | None = None) -> None:
        """Write a GeoTIFF atomically, compressing it in ``jobs`` threads."""
        rasterio = import_optional("rasterio", "geo", "A water map")
        warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
        profile = {
            "driver": "GTiff",
            "count": 1,
            "dtype": "uint8",
            "nodata": NO_DATA,
            "width": self.width,
            "height": self.height,
            "crs": self.crs,
            "transform": self.transform,
            "tiled": True,
            "compress": "deflate",
            "zlevel": 1,
            "num_threads": get_thread_count(jobs),
        }
        with rasterio.Env(GDAL_CACHEMAX=1 << 26), rasterio.MemoryFile() as memory_file:
            with memory_file.open(**profile) as dataset:
                dataset.update_tags(TIFFTAG_SOFTWARE=WATER_MAP_MARKER, **_build_source_tags(self))
                dataset.write_colormap(1, _COLOUR_MAP)
                dataset.write(self.codes[None])
            with open_output(path) as stream:
                stream.write(memory_file.getbuffer())


def _build_source_tags(water_map: WaterMap) -> dict[str, str]:
    source = water_map.source
    if source is None:
        return {}
    times = {_TIME_TAG: source.time, _LATEST_TIME_TAG: water_map.latest_time}
    tags = {_SOURCE_TAG: source.name, _PRODUCT_TAG: source.product}
    tags |= {name: time.isoformat() for name, time in times.items() if time}
    return {name: escape_unprintable(value) for name, value in tags.items() if value}


def allocate_plane(grid: Raster) -> NDArray[np.uint8]:
    """Return an uninitialised array with one byte for each pixel of ``grid``."""
    if grid.width * grid.height > MAX_WATER_MAP_PIXELS:
        raise ValueError(
            f"{grid.name} has more than {MAX_WATER_MAP_PIXELS:,} pixels ({grid.width:,} × {grid.height:,}); "
            "crop it to the area of interest"
        )
    return np.empty((grid.height, grid.width), np.uint8)


def read_tiff_metadata(path: FilePath) -> TiffMetadata:
    """Return the metadata, which is empty if ``path`` is not a readable TIFF file."""
    if detect_driver(path) != "GTiff":
        return TiffMetadata({})
    rasterio = import_optional("rasterio", "geo", "A water map")
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    try:
        with rasterio.open(Path(path).absolute(), driver="GTiff") as dataset:
            return TiffMetadata(dataset.tags(), dataset.descriptions[0] or "", dataset.nodata)
    except (rasterio.RasterioIOError, rasterio.errors.CRSError, rasterio._err.CPLE_BaseError, UnicodeError):
        return TiffMetadata({})  # `open_raster` reports the error.


def read_water_map(path: FilePath) -> WaterMap:
    """Read a water map. Negative and masked values become `NO_DATA`, but 0 is dry even if it is the no-data value."""
    metadata = read_tiff_metadata(path)
    has_mask_apart_from_zero = bool(metadata.tags) and metadata.nodata != DRY
    with open_raster(path) as raster:
        codes = allocate_plane(raster)
        has_undeclared_no_data = False
        has_water = False
        for rows, values, missing in _read_strips(raster, path):
            is_water = values == WATER
            is_no_data = (values != DRY) & ~is_water
            unmasked_values = values[is_no_data if missing is None else is_no_data & ~missing]
            invalid_values = unmasked_values[(unmasked_values > 0) & (unmasked_values != NO_DATA)]
            if len(invalid_values):
                raise ValueError(
                    f"{path} contains the value {invalid_values[0]:g}; a water map has 1 for water, 0 for dry and 255 "
                    "for no data, and a layer of OPERA DSWx or GFM requires its original file name"
                )
            has_undeclared_no_data = has_undeclared_no_data or NO_DATA in unmasked_values
            has_water = has_water or is_water.any()
            if missing is not None and has_mask_apart_from_zero:
                is_no_data |= missing & ~is_water
            codes[rows] = is_water.view(np.uint8) + encode_mask(is_no_data, NO_DATA)
        if has_undeclared_no_data and not has_water:
            logging.getLogger("sipcv").warning(f"{path} contains no 1 (water). Its value 255 is read as no data.")
        water_map = WaterMap(codes, raster)
    time = parse_time(metadata.tags.get(_TIME_TAG))
    water_map.source = DataSource(Path(path).name, metadata.tags.get(_PRODUCT_TAG, ""), time)
    water_map.latest_time = parse_time(metadata.tags.get(_LATEST_TIME_TAG))
    return water_map


def read_class_raster(path: FilePath, code_by_class: Mapping[int, int], product: str) -> WaterMap:
    """Read a layer of ``product``, with classes from 0 to 255. Reject a class that is not in ``code_by_class``."""
    table = np.full(256, _UNDECLARED_CODE, np.uint8)
    table[list(code_by_class)] = list(code_by_class.values())
    with open_raster(path) as raster:
        codes = allocate_plane(raster)
        for rows, values, missing in _read_strips(raster, path):
            # A GIS may have converted the layer to another type, with another no-data value.
            classes = values if missing is None else np.where(missing & (values != 0), NO_DATA, values)
            with np.errstate(invalid="ignore"):
                byte_classes = classes.astype(np.uint8)
            codes[rows] = table[byte_classes]
            is_invalid = (codes[rows] == _UNDECLARED_CODE) | (byte_classes != classes)
            if is_invalid.any():
                raise ValueError(
                    f"{path} contains the value {classes[is_invalid][0]:g}, which {product} does not define"
                )
        return WaterMap(codes, raster)


def _read_strips(raster: Raster, path: FilePath) -> Iterator[tuple[slice, NDArray[Any], NDArray[np.bool_] | None]]:
    """Yield the rows, the values and the no-data mask of each strip of a single-band raster."""
    if raster.band_count != 1:
        raise ValueError(f"{path} has {raster.band_count} bands, but a water map must have 1; is it an `image`?")
    for top in range(0, raster.height, _ROWS_PER_READ):
        bottom = min(top + _ROWS_PER_READ, raster.height)
        values, missing = raster.read(BoundingBox(left=0, top=top, right=raster.width, bottom=bottom), [1])
        yield slice(top, bottom), values[..., 0], missing
