"""Opening of raster sources. Satellite products are read with rasterio, and a scene's files form one raster."""

import functools
import itertools
import math
import operator
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.image_conversion import ImageLike, check_image_size
from sipcv._types import BoundingBox, FilePath
from sipcv.errors import Unreadable, import_optional
from sipcv.io.media.image import open_image
from sipcv.io.provenance import DataSource
from sipcv.io.raster.bands import parse_band_label, resolve_band_names
from sipcv.io.raster.base import MaskedPixels, Raster, get_pixel_type
from sipcv.io.raster.drivers import is_product
from sipcv.io.raster.registry import QUALITY_MASKS, Units, identify_stack, parse_backscatter_scale
from sipcv.io.raster.scenes import BandFile, SceneFiles, find_scenes

MAX_BANDS = 1000  # Hyperspectral sensors have a few hundred.
_CACHE_MEGABYTES = 256
_MAX_CHUNK_PIXELS = 1 << 22  # Source pixels per read while downsampling.

RasterSource = FilePath | Sequence[FilePath] | ImageLike | Raster | SceneFiles


class _BandLocation(NamedTuple):
    file_index: int
    dtype: str
    number_in_file: int


class GeoRaster(Raster):
    """A scene on the grid of its highest-resolution file. `read` returns stored values and ignores overviews."""

    def __init__(self, scene: SceneFiles, rasterio: ModuleType, exit_stack: ExitStack) -> None:
        self.name = scene.name
        self._files = scene.files + scene.mask_files
        self._rasterio = rasterio
        self._exit_stack = exit_stack
        self._datasets: dict[tuple[int, int], Any] = {}
        datasets = [self._get_dataset(file_index) for file_index in range(len(scene.files))]
        self.band_count = sum(dataset.count for dataset in datasets)
        if self.band_count > MAX_BANDS:
            raise ValueError(
                f"{self.name} has more than {MAX_BANDS:,} bands ({self.band_count:,}); extract the required bands"
            )
        for dataset, file in zip(datasets, scene.files, strict=True):
            if "complex" in dataset.dtypes[0]:
                raise ValueError(f"{file.path} is raw radar; it must be calibrated and terrain-corrected first")

        reference = max(datasets, key=lambda dataset: dataset.width)
        self.height, self.width = reference.height, reference.width
        self.transform = reference.transform
        self.crs = None if self.transform.is_identity or self.transform.is_degenerate else reference.crs
        self.is_striped = reference.block_shapes[0][1] == reference.width
        self.tags: dict[str, str] = datasets[0].tags()
        self.pixel_type = get_pixel_type(max(np.dtype(dataset.dtypes[0]) for dataset in datasets))
        self._band_locations = [
            _BandLocation(file_index, dtype, number)
            for file_index, dataset in enumerate(datasets)
            for number, dtype in enumerate(dataset.dtypes, 1)
        ]
        self._describe_bands(scene, datasets)
        self._attach_masks(scene)
        self.source = DataSource(
            os.path.basename(os.path.abspath(self.name)), self.product.name if self.product else "", scene.time
        )

    def _describe_bands(self, scene: SceneFiles, datasets: list[Any]) -> None:
        """Set the product, and each band's label, name, units and no-data value."""
        self.band_labels = [
            label
            for dataset, file in zip(datasets, scene.files, strict=True)
            for label in _get_band_labels(dataset, file)
        ]
        file_names = " ".join(file.path.stem for file in scene.files)
        self.product = scene.product or identify_stack(self.band_labels, file_names, self.resolution)
        self.band_names = resolve_band_names(self.band_labels, self.product.band_names if self.product else ())
        self.metadata = scene.metadata
        self.units = []
        self._no_data_values = []
        backscatter_scales = []
        for location, name in zip(self._band_locations, self.band_names, strict=True):
            dataset = datasets[location.file_index]
            file = scene.files[location.file_index]
            index = location.number_in_file - 1
            units = (dataset.scales[index], dataset.offsets[index])
            self.units.append(_get_product_units(scene, file, dataset) if units == (1, 0) else units)
            no_data_value = dataset.nodatavals[index]
            if no_data_value is None and scene.product and file.label:
                no_data_value = scene.product.fill_value
            # A stack has one no-data value for all bands, usually 0, which is also the clear value of most masks.
            self._no_data_values.append(None if name in QUALITY_MASKS else no_data_value)
            texts = (dataset.units[index], dataset.descriptions[index], file.path.stem)
            backscatter_scales.append(next(filter(None, map(parse_backscatter_scale, filter(None, texts))), None))
        self.backscatter_scales = tuple(backscatter_scales)

    def _attach_masks(self, scene: SceneFiles) -> None:
        attached_masks = {}
        for file_index, file in enumerate(scene.mask_files, len(scene.files)):
            mask = QUALITY_MASKS[file.label]
            for number, dtype in enumerate(self._get_dataset(file_index).dtypes[: mask.band_count], 1):
                self._band_locations.append(_BandLocation(file_index, dtype, number))
                self._no_data_values.append(None)
                attached_masks[len(self._band_locations)] = mask
        self.attached_masks = attached_masks

    def _get_dataset(self, file_index: int) -> Any:
        """Return the calling thread's handle of a file, since GDAL datasets are not thread-safe."""
        key = (threading.get_ident(), file_index)
        if key not in self._datasets:
            self._datasets[key] = self._files[file_index].open_dataset()
            self._exit_stack.callback(self._datasets[key].close)
        return self._datasets[key]

    def read(self, window: BoundingBox, bands: Sequence[int], size: tuple[int, int] | None = None) -> MaskedPixels:
        if size is None or size == (window.width, window.height):
            return self._read_window(window, bands, (window.width, window.height))
        return self._read_downsampled(window, bands, size)

    def read_thumbnail(self, bands: Sequence[int], max_size: int) -> MaskedPixels:
        return self._read_window(self.full_window, bands, self._compute_thumbnail_size(max_size))

    def _read_downsampled(self, window: BoundingBox, bands: Sequence[int], size: tuple[int, int]) -> MaskedPixels:
        """Average full-resolution chunks, because GDAL would use overviews, which may be stale or not averaged."""
        width, height = size
        rows_per_chunk = max(_MAX_CHUNK_PIXELS * height // window.area, 1)
        chunks = []
        for start_row in range(0, height, rows_per_chunk):
            end_row = min(start_row + rows_per_chunk, height)
            top = min(window.top + round(start_row * window.height / height), window.bottom - 1)
            bottom = max(window.top + round(end_row * window.height / height), top + 1)
            chunk_window = BoundingBox(left=window.left, top=top, right=window.right, bottom=bottom)
            values, missing = self._read_window(chunk_window, bands, (window.width, bottom - top))
            mask_plane = np.zeros(values.shape[:2]) if missing is None else missing
            planes = [
                cv2.resize(plane.astype(float32), (width, end_row - start_row), interpolation=cv2.INTER_AREA)
                for plane in [*np.moveaxis(values, 2, 0), mask_plane]
            ]
            chunks.append(np.dstack(planes))
        downsampled = np.concatenate(chunks)
        return downsampled[..., :-1], downsampled[..., -1] > 0

    def _read_window(self, window: BoundingBox, bands: Sequence[int], size: tuple[int, int]) -> MaskedPixels:
        """Read through GDAL. A pixel is masked if any of ``bands`` has no data there."""
        width, height = size
        stacks = []
        masks = []
        locations = [self._band_locations[band - 1] for band in bands]
        # A VRT may mix dtypes, and one read supports only one.
        for (file_index, _), group in itertools.groupby(locations, operator.attrgetter("file_index", "dtype")):
            dataset = self._get_dataset(file_index)
            numbers = [location.number_in_file for location in group]
            file_window = self._scale_window(window, dataset)
            try:
                stack = dataset.read(numbers, out_shape=(len(numbers), height, width), window=file_window)
                if any(flag.name == "per_dataset" for flag in dataset.mask_flag_enums[numbers[0] - 1]):
                    masks.append(dataset.read_masks(numbers[0], out_shape=(height, width), window=file_window) == 0)
            except self._rasterio.RasterioIOError as error:
                raise ValueError(f"{self.name} is corrupt or truncated") from error
            stacks.append(stack)
        for plane, band in zip(itertools.chain.from_iterable(stacks), bands, strict=True):
            masks += _compute_no_data_masks(plane, self._no_data_values[band - 1])
        values = stacks[0] if len(stacks) == 1 else np.concatenate(stacks)
        missing = functools.reduce(operator.ior, masks) if masks else None
        return np.moveaxis(values, 0, -1), missing

    def _scale_window(self, window: BoundingBox, dataset: Any) -> Any:
        """Convert ``window`` to a rasterio window on the grid of ``dataset``, which may be coarser."""
        x_scale, y_scale = dataset.width / self.width, dataset.height / self.height
        left, top = window.left * x_scale, window.top * y_scale
        right = window.right * x_scale
        bottom = window.bottom * y_scale
        return self._rasterio.windows.Window(left, top, right - left, bottom - top)


def _get_band_labels(dataset: Any, file: BandFile) -> Sequence[str]:
    """Label each band by its product's specification, its description, its file name or its colour, in that order."""
    if file.identity and file.label and dataset.count in file.identity.product.stacked_band_names:
        return file.identity.product.stacked_band_names[dataset.count]
    descriptions = [description or "" for description in dataset.descriptions]
    if dataset.count == 1 and file.label and (file.identity or not parse_band_label(descriptions[0])):
        return [file.label]
    colours = [colour.name.replace("gray", "").replace("undefined", "") for colour in dataset.colorinterp]
    return [description or colour for description, colour in zip(descriptions, colours, strict=True)]


def _get_product_units(scene: SceneFiles, file: BandFile, dataset: Any) -> Units:
    """Return the units of a product's own band file. A stack may have been rescaled, so it gets none."""
    if dataset.count > 1 or file.is_mask or not (file.label and scene.product):
        return 1.0, 0.0
    return scene.metadata.units.get(file.label) or scene.product.units or (1.0, 0.0)


def _compute_no_data_masks(plane: NDArray[Any], nodata: float | None) -> list[NDArray[np.bool_]]:
    is_float = plane.dtype.kind == "f"
    masks = [~np.isfinite(plane)] if is_float else []
    if nodata is not None and math.isfinite(nodata):
        masks.append(plane == (nodata if is_float else int(nodata)))
    return masks


def get_source_paths(source: RasterSource | None) -> list[str]:
    """Return the paths in ``source``, which are none for an in-memory image."""
    items = source if isinstance(source, list | tuple) else [source]
    return [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]


def split_scenes(source: RasterSource) -> Sequence[RasterSource]:
    """Return one source for each of the adjacent tiles in ``source``. `open_raster` accepts each of them."""
    paths = get_source_paths(source)
    if not paths or (len(paths) == 1 and not is_product(paths[0])):
        return [source]
    with _configure_gdal(), _translate_gdal_errors(paths[0]):
        return find_scenes(paths)


@contextmanager
def open_raster(source: RasterSource) -> Iterator[Raster]:
    """Open a path or the paths of one scene's bands, or wrap an array or Pillow image. EXIF orientation is ignored."""
    scene, *other_scenes = split_scenes(source)
    paths = get_source_paths(source)
    if other_scenes:
        raise ValueError(
            f"{paths[0]} has more than one scene, as its files differ in CRS, bounds or date; "
            "pass the bands of one scene, or mosaic scenes with gdalbuildvrt"
        )
    if isinstance(scene, SceneFiles):
        with _configure_gdal() as rasterio, ExitStack() as exit_stack:
            with _translate_gdal_errors(scene.name):
                raster = GeoRaster(scene, rasterio, exit_stack)
            yield raster
    elif paths:
        yield _load_image(paths[0])
    else:
        yield scene if isinstance(scene, Raster) else Raster(scene)


@contextmanager
def _configure_gdal() -> Iterator[ModuleType]:
    rasterio = import_optional("rasterio", "geo", "A satellite image")
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    with rasterio.Env(GDAL_CACHEMAX=_CACHE_MEGABYTES << 20):
        yield rasterio


@contextmanager
def _translate_gdal_errors(name: str) -> Iterator[None]:
    rasterio = import_optional("rasterio", "geo", "A satellite image")
    try:
        yield
    except (rasterio.RasterioIOError, rasterio.errors.CRSError, rasterio._err.CPLE_BaseError, UnicodeError) as error:
        raise ValueError(f"{name} is corrupt or truncated") from error


def _load_image(path: str) -> Raster:
    if not os.path.isfile(path):
        raise ValueError(f"{path}: no such file")
    try:
        with open_image(path) as image:
            check_image_size(image.height, image.width)
            raster = Raster(image, path)
    except Unreadable as error:
        raise ValueError(f"{path}: {error}") from error
    raster.source = DataSource(os.path.basename(path))
    return raster
