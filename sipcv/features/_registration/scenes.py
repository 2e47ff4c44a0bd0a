"""Images of any dtype, range and band count, read as 8-bit grey windows without converting the whole array."""

import math
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sipcv._compute.gpu import to_host
from sipcv._compute.image_conversion import ImageLike, check_image_size, to_grey, to_uint8
from sipcv.features._registration.geometry import Matrix, make_scaling

_MAX_BAND_COUNT = 8
_MAX_LEADING_BAND_COUNT = 32
_SAMPLE_SIZE = 256
_MAX_OVERVIEW_SIZE = 16_000  # OpenCV warps no image with a side of 32,767 pixels or more.
_STRIP_AREA = 1 << 20
_MIN_BLOCK_SIZE = 3  # A large reduction averages at least 3×3 samples of each block, instead of every pixel.
_CLIPPED_PERCENT = 0.5
_COMMON_FILL_VALUES = (0, -9999, -32768, 32767, 65535)
_MAX_MAGNITUDE = 1e30  # Float rasters use the limits of float32 as no-data values.


@dataclass(frozen=True)
class View:
    """A grey window, its validity mask (0 or 255), and the matrix from its pixels to those of the whole image."""

    grey: NDArray[np.uint8]
    mask: NDArray[np.uint8]
    to_image: Matrix

    @property
    def pixel_size(self) -> float:
        return float(self.to_image[0, 0])


class Scene:
    """An image, with the value range of each band. ``name`` is the parameter that error messages refer to."""

    def __init__(self, image: ImageLike, name: str) -> None:
        self._pixels = _to_band_last(image, name)
        self.shape = self._pixels.shape[:2]
        self.area = math.prod(self.shape)
        check_image_size(*self.shape)
        row_step, column_step = (max(1, size // _SAMPLE_SIZE) for size in self.shape)
        sample = self._pixels[::row_step, ::column_step]
        self._has_alpha = _has_alpha(sample)
        band_count = sample.shape[2] - self._has_alpha
        self._is_photo = sample.dtype == np.uint8 and band_count in (1, 3) and not np.ma.isMaskedArray(sample)
        self._band_ranges: dict[int, tuple[float, float]] = {}
        if not self._is_photo:
            for band in np.linspace(0, band_count - 1, min(band_count, _MAX_BAND_COUNT)).round().astype(int):
                low, high = _find_value_range(sample[..., band])
                if low < high:
                    self._band_ranges[band] = (low, high)

    def read_overview(self, max_area: int) -> View:
        """Return the whole image, reduced to about ``max_area`` pixels or fewer, with its borders masked."""
        factor = max(1, math.ceil(math.sqrt(self.area / max_area)), math.ceil(max(self.shape) / _MAX_OVERVIEW_SIZE))
        view = self.read_window(0, 0, self.shape[1], self.shape[0], factor)
        # No-data values saturate. Only those outside the convex hull of the rest are a border: others may be shadows.
        for fill_value in {0, 255}.intersection(view.grey[[0, 0, -1, -1], [0, -1, 0, -1]].tolist()):
            contours, _ = cv2.findContours(
                (view.grey != fill_value).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
            )
            footprint = np.zeros_like(view.mask)
            if contours:
                cv2.fillConvexPoly(footprint, cv2.convexHull(np.concatenate(contours)), (255,))
            view.mask[footprint == 0] = 0
        return view

    def read_window(self, left: int, top: int, right: int, bottom: int, factor: int) -> View:
        """Return the part of a window that is inside the image, reduced about ``factor`` times."""
        left = max(left, 0)
        top = max(top, 0)
        step = max(1, factor // _MIN_BLOCK_SIZE)
        block_size = math.ceil(factor / step)
        window = self._pixels[top : max(bottom, 0) : step, left : max(right, 0) : step]
        height, width = (size // block_size for size in window.shape[:2])
        offset = step * (block_size - 1) / 2
        to_image = make_scaling(step * block_size, left + offset, top + offset)
        if not height or not width:
            return View(np.zeros((1, 1), np.uint8), np.zeros((1, 1), np.uint8), to_image)
        values: NDArray[Any] = np.empty((height, width), np.uint8 if self._is_photo else np.float32)
        mask = np.empty((height, width), np.uint8)
        strip_height = max(1, _STRIP_AREA // (width * block_size**2))
        for start in range(0, height, strip_height):
            stop = min(start + strip_height, height)
            strip, is_valid = self._convert_to_grey(
                window[start * block_size : stop * block_size, : width * block_size]
            )
            size = (width, stop - start)
            values[start:stop] = cv2.resize(strip, size, interpolation=cv2.INTER_AREA)
            mask[start:stop] = cv2.resize(is_valid * np.uint8(255), size, interpolation=cv2.INTER_AREA)
        mask = (mask > 127) * np.uint8(255)
        return View(values if self._is_photo else _equalise_values(values), mask, to_image)

    def _convert_to_grey(self, pixels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return uint8 luma, or the mean of the bands scaled to 0..1, and a mask of the valid pixels."""
        is_valid = np.asarray(pixels[..., -1]) > 0 if self._has_alpha else np.ones(pixels.shape[:2], bool)
        if self._is_photo:
            return to_grey(pixels), is_valid
        total = np.zeros(pixels.shape[:2], np.float32)
        counts = np.zeros(pixels.shape[:2], np.uint8)
        for band, (low, high) in self._band_ranges.items():
            with np.errstate(over="ignore", invalid="ignore"):
                values = np.ma.getdata(pixels)[..., band].astype(np.result_type(pixels.dtype, np.float32))
                is_observed = np.isfinite(values) & ~np.ma.getmaskarray(pixels[..., band])
                values -= low
                values /= high - low
            np.add(total, values.clip(0, 1, out=values), out=total, where=is_observed)
            counts += is_observed
        return total / np.maximum(counts, 1), is_valid & (counts > 0)


def _to_band_last(image: ImageLike, name: str) -> NDArray[Any]:
    """Return ``image`` as an array of shape (height, width, n_bands), without copying an array."""
    if isinstance(image, Image.Image) and not image.mode.startswith(("I", "F")):
        image = to_uint8(image)
    pixels = image if isinstance(image, np.ma.MaskedArray) else np.asarray(to_host(image))
    if pixels.dtype.kind not in "buif":
        raise TypeError(f"`{name}` must be a real-valued array or a Pillow image, got {type(image).__name__}")
    if pixels.ndim == 2:
        return pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] == 0:
        raise ValueError(
            f"`{name}` must have shape (height, width), (height, width, n_bands) or (n_bands, height, width), "
            f"got {pixels.shape}"
        )
    is_band_first = 0 < pixels.shape[0] <= _MAX_LEADING_BAND_COUNT and pixels.shape[0] < min(pixels.shape[1:])
    return pixels.transpose(1, 2, 0) if is_band_first else pixels


def _has_alpha(sample: NDArray[Any]) -> bool:
    """Return whether the last of 2 or 4 bands is mostly 0 or its positive maximum, unlike a near-infrared band."""
    if sample.shape[2] not in (2, 4) or not sample.size:
        return False
    last_band = np.asarray(sample[..., -1])
    nonzero_values = last_band[last_band > 0]
    return bool(nonzero_values.size and (nonzero_values == nonzero_values.max()).mean() > 0.5)


def _find_value_range(sample: NDArray[Any]) -> tuple[float, float]:
    """Return the limits of the contrast stretch of one band, ignoring no-data values and outliers."""
    values = np.ma.compressed(sample).astype(np.float64)
    values = values[np.abs(values) < _MAX_MAGNITUDE]
    if not values.size:
        return 0, 0
    # An extreme value that fills a noticeable area is an undeclared no-data value, or saturation.
    extremes = (values.min(), values.max())
    fill_values = [value for value in extremes if (values == value).mean() > _CLIPPED_PERCENT / 100]
    measurements = values[~np.isin(values, [*fill_values, *_COMMON_FILL_VALUES])]
    if measurements.size:
        low, high = np.percentile(measurements, [_CLIPPED_PERCENT, 100 - _CLIPPED_PERCENT])
        if low < high:
            return float(low), float(high)
    return float(extremes[0]), float(extremes[1])


def _equalise_values(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Quantise 0..1 to uint8, halfway to histogram equalisation, so that land keeps its contrast beside clouds."""
    levels = np.rint(values * 65535).astype(np.uint16)
    histogram = np.bincount(levels.ravel(), minlength=65536)
    histogram[[0, -1]] = 0
    cumulative = np.cumsum(histogram) / max(histogram.sum(), 1)
    cumulative[-1] = 1
    table = np.rint(127.5 * (cumulative + np.linspace(0, 1, 65536))).astype(np.uint8)
    return np.asarray(table[levels])
