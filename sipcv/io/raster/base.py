"""The windowed raster interface, and its implementation for in-memory images, which does not require GDAL."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray
from PIL import Image

from sipcv._compute.image_conversion import to_uint8
from sipcv._types import BoundingBox
from sipcv.io.crs import LON_LAT, reproject_points, to_local_metres, wrap_longitudes
from sipcv.io.provenance import DataSource
from sipcv.io.raster.metadata import SceneMetadata
from sipcv.io.raster.registry import BackscatterScale, Product, QualityMask

MaskedPixels = tuple[NDArray[Any], NDArray[np.bool_] | None]
"""Values of shape (height, width, n_bands), and a no-data mask of shape (height, width) or None."""

_RGB_NAMES = ("red", "green", "blue")


class Raster:
    """An in-memory image without a georeference. Pixel coordinates (0, 0) are the centre of the top-left pixel.

    For each band, ``band_labels`` contains the file's label, ``band_names`` the canonical name, and ``units`` the scale
    and offset. Bands are numbered from 1. With ``raw``, ``pixels`` keeps its dtype and has no alpha channel.
    """

    crs: Any = None
    transform: Any = None
    is_striped = False
    source: DataSource | None = None
    product: Product | None = None
    metadata = SceneMetadata()
    backscatter_scales: Sequence[BackscatterScale | None] = ()  # What each band's name states; empty for an array.
    attached_masks: Mapping[int, QualityMask] = MappingProxyType({})  # By band number, after ``band_count``.

    def __init__(self, pixels: Any, name: str = "the image", raw: bool = False) -> None:
        self.name = name
        self._pixels = np.atleast_3d(pixels if raw else _convert_to_8_bit(pixels))
        self._has_alpha = not raw and self._pixels.shape[2] == 4
        self.pixel_type = get_pixel_type(self._pixels.dtype)
        self.height, self.width = self._pixels.shape[:2]
        self.band_count = self._pixels.shape[2] - self._has_alpha
        self.band_labels: Sequence[str] = _RGB_NAMES if self.band_count == 3 else ("",) * self.band_count
        self.band_names = tuple(self.band_labels)
        self.units = [(1.0, 0.0)] * self.band_count

    @property
    def full_window(self) -> BoundingBox:
        return BoundingBox(left=0, top=0, right=self.width, bottom=self.height)

    def find_rgb_bands(self) -> tuple[int, ...] | None:
        """Return the numbers of the red, green and blue bands, or None if they cannot be identified."""
        if set(_RGB_NAMES) <= set(self.band_names):
            return tuple(self.band_names.index(name) + 1 for name in _RGB_NAMES)
        return (1, 2, 3) if self.band_count == 3 else None

    def read(self, window: BoundingBox, bands: Sequence[int], size: tuple[int, int] | None = None) -> MaskedPixels:
        """Read ``bands`` within ``window``, area-averaged to ``size`` (width, height) if that is specified."""
        pixels = self._pixels[window.slices]
        if size and size != pixels.shape[1::-1]:
            pixels = np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
        values = pixels[..., :3] if tuple(bands) == (1, 2, 3) else pixels[..., np.subtract(bands, 1)]
        if self.pixel_type == "float":
            return values, np.asarray(~np.isfinite(values).all(axis=2))
        return values, pixels[..., 3] < 255 if self._has_alpha else None

    def read_thumbnail(self, bands: Sequence[int], max_size: int) -> MaskedPixels:
        """Read the full image with at most ``max_size`` pixels per side. The resampling may be approximate."""
        return self.read(self.full_window, bands, self._compute_thumbnail_size(max_size))

    def _compute_thumbnail_size(self, max_size: int) -> tuple[int, int]:
        reduction = max(self.width, self.height, max_size) / max_size
        return max(round(self.width / reduction), 1), max(round(self.height / reduction), 1)

    def sample_pixels(self, bands: Sequence[int], grid_size: int, patch_size: int) -> NDArray[Any]:
        """Return the valid pixels, of shape (n_pixels, n_bands), of ``grid_size`` × ``grid_size`` square patches."""
        lefts = np.linspace(0, max(self.width - patch_size, 0), grid_size, dtype=int).tolist()
        tops = np.linspace(0, max(self.height - patch_size, 0), grid_size, dtype=int).tolist()
        samples = []
        for left in lefts:
            for top in tops:
                right = min(left + patch_size, self.width)
                bottom = min(top + patch_size, self.height)
                values, missing = self.read(BoundingBox(left=left, top=top, right=right, bottom=bottom), bands)
                samples.append(values.reshape(-1, len(bands)) if missing is None else values[~missing])
        return np.concatenate(samples)

    def to_pixels(self, points: NDArray[np.float64], crs: str = LON_LAT) -> NDArray[np.float64]:
        self.check_crs()
        coordinates = reproject_points(points, crs, self.crs)
        with np.errstate(invalid="ignore"):
            if self.crs.is_geographic:  # A raster across the antimeridian has longitudes beyond 180 degrees.
                central_longitude, _ = self.transform * (self.width / 2, self.height / 2)
                coordinates = wrap_longitudes(coordinates, central_longitude)
            x, y = coordinates.T
            return np.column_stack(~self.transform * (x, y)) - 0.5

    def to_lon_lat(self, pixels: NDArray[np.float64]) -> NDArray[np.float64]:
        self.check_crs()
        x, y = pixels.T + 0.5
        return reproject_points(np.column_stack(self.transform * (x, y)), self.crs, LON_LAT)

    def check_crs(self) -> None:
        if self.crs is None:
            raise ValueError(
                f"{self.name} has no CRS, so longitude and latitude are undefined; "
                "use pixel coordinates, or georeference it"
            )

    def contains_pixels(self, pixels: NDArray[np.float64]) -> NDArray[np.bool_]:
        x, y = pixels.T + 0.5
        return (x >= 0) & (x <= self.width) & (y >= 0) & (y <= self.height)

    @cached_property
    def resolution(self) -> float | None:
        """The square root of the central pixel's ground area, in metres; None without a valid georeference."""
        if self.crs is None:
            return None
        centre = np.array([self.width, self.height]) / 2
        corners = self.to_lon_lat(np.array([[0, 0], [1, 0], [0, 1]]) + centre)
        if not np.isfinite(corners).all():
            return None
        pixel_area = abs(np.linalg.det(to_local_metres(corners[1:], corners[0])))
        return math.sqrt(pixel_area) or None


def get_pixel_type(dtype: DTypeLike) -> str:
    """Return "8-bit", "float" or, for every other integer type, "16-bit"."""
    if dtype == np.uint8:
        return "8-bit"
    return "float" if np.dtype(dtype).kind == "f" else "16-bit"


def _convert_to_8_bit(image: Any) -> NDArray[np.uint8]:
    """Convert as `to_uint8` does, but preserve an alpha channel."""
    if isinstance(image, Image.Image):
        has_alpha = image.has_transparency_data and not image.mode.startswith("I")
        return np.asarray(image.convert("RGBA")) if has_alpha else to_uint8(image)
    pixels = np.asarray(image)
    if pixels.ndim != 3 or pixels.shape[2] != 4:
        return to_uint8(pixels)
    if pixels.dtype == np.uint8:
        return pixels
    return np.dstack([to_uint8(pixels[..., :3]), to_uint8(pixels[..., 3])])
