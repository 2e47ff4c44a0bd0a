"""Conversion of a raster to a model's input: 8-bit RGB at the training resolution, with an occlusion mask."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._schema import register_schema
from sipcv._types import BoundingBox
from sipcv.errors import OptionError
from sipcv.io.raster.bands import is_standard_band_order, parse_band_label
from sipcv.io.raster.base import Raster
from sipcv.io.raster.gdal import RasterSource, open_raster
from sipcv.pipelines._shared.config import RasterConfig
from sipcv.pipelines.passability.classifier.scaling import compute_scale_factor

# Occlusion codes. A route reports the highest code that it crosses.
VISIBLE = 0
CLOUD = 1
NO_DATA = 2
OUTSIDE = 3
OCCLUSION_REASONS = {
    CLOUD: "cloud hides part of the route",
    NO_DATA: "the image has no data for part of the route",
    OUTSIDE: "the route lies partly or wholly outside the image",
}

_FULL_SCALE_TO_MEDIAN_RATIO = 3
_MAX_BLACK_LEVEL = 4
_MIN_BLACK_REGION_SIZE = 5
_MIN_CLOUD_LEVEL = 200
_MAX_STORED_SIZE = 4096
_logger = logging.getLogger("sipcv")


@register_schema("Imagery", pixel_type="kind", band_names="names")
@dataclass(frozen=True)
class ImagerySpec:
    """The properties of a model's training images.

    ``bands`` are the three band numbers, counted from 1, and ``band_names`` is empty if they were unnamed.
    ``full_scale`` is the pixel value that maps to white, and ``resolution`` is in metres per pixel. ``applies_units``
    is False for models of format 1, which ignored a raster's declared scale and offset.

    With ``frame_size``, an image of unknown resolution is taken to be an uncropped photo, and its longer side is
    reduced to that many pixels. ``min_cloud_size`` is the width in pixels from which a near-white area is cloud; if
    None, it is derived from the patch size.
    """

    bands: tuple[int, ...]
    band_count: int
    pixel_type: str
    full_scale: float
    resolution: float | None
    band_names: tuple[str, ...] = ()
    applies_units: bool = False
    frame_size: int | None = None
    min_cloud_size: int | None = None

    def __post_init__(self) -> None:
        if len(self.bands) != 3 or min(self.bands) <= 0:
            raise ValueError(f"`bands` must be 3 positive band numbers, got {self.bands}")
        if len(self.band_names) not in (0, 3):
            raise ValueError(f"`band_names` must contain 0 or 3 names, got {len(self.band_names)}")
        if self.full_scale <= 0:
            raise ValueError(f"`full_scale` must be positive, got {self.full_scale}")
        if self.resolution is not None and self.resolution <= 0:
            raise ValueError(f"`resolution` must be positive, got {self.resolution}")
        for name, size in (("frame_size", self.frame_size), ("min_cloud_size", self.min_cloud_size)):
            if size is not None and not 0 < size <= _MAX_STORED_SIZE:
                raise ValueError(f"`{name}` must be from 1 to {_MAX_STORED_SIZE}, got {size}")


def infer_imagery_spec(raster: Raster, raster_config: RasterConfig) -> ImagerySpec:
    """Return the properties of a training image. The values in ``raster_config`` override those of the raster."""
    bands = _resolve_bands(raster, raster_config.bands or raster.find_rgb_bands())
    full_scale = raster_config.full_scale
    if full_scale is None and raster.pixel_type != "8-bit":
        full_scale = _estimate_full_scale(raster, bands, _get_scales_and_offsets(raster, bands))
    band_names = tuple(raster.band_names[band - 1] for band in bands)
    if not all(name and raster.band_names.count(name) == 1 for name in band_names):
        band_names = ()
    return ImagerySpec(
        bands=bands,
        band_count=raster.band_count,
        pixel_type=raster.pixel_type,
        full_scale=full_scale or 255.0,
        resolution=raster_config.resolution or raster.resolution,
        band_names=band_names,
        applies_units=True,
    )


class Scene:
    """A view of a raster with a model's bands, value range and resolution.

    ``scale_factor`` is the number of scene pixels per raster pixel along each axis.
    """

    def __init__(self, raster: Raster, imagery: ImagerySpec, raster_config: RasterConfig, min_cloud_size: int) -> None:
        resolution = raster_config.resolution or raster.resolution
        self.scale_factor = compute_scale_factor(raster, resolution, imagery.resolution, imagery.frame_size)
        if raster_config.full_scale is None and raster.pixel_type != imagery.pixel_type:
            raise ValueError(
                f"{raster.name} is {raster.pixel_type}, and the model is for {imagery.pixel_type} images; "
                "train on this pixel type, or set `full_scale` to the pixel value of white"
            )
        self.raster = raster
        self.min_cloud_size = min_cloud_size

        self.bands = _resolve_bands(raster, raster_config.bands or _match_training_bands(raster, imagery))
        band_names = tuple(raster.band_names[band - 1] for band in self.bands)
        if imagery.band_names and all(band_names) and band_names != imagery.band_names:
            _logger.warning(
                "The model was trained on bands %s, but the input bands are %s.",
                ", ".join(imagery.band_names),
                ", ".join(band_names),
            )

        self.full_scale = raster_config.full_scale or imagery.full_scale
        self.units = _get_scales_and_offsets(raster, self.bands)
        if self.units is not None and not imagery.applies_units:
            # The training image may have had the same offset, so use the units only if the brightness matches better.
            raw_error = abs(math.log(_estimate_full_scale(raster, self.bands, None) / self.full_scale))
            scaled_error = abs(math.log(_estimate_full_scale(raster, self.bands, self.units) / self.full_scale))
            if raw_error <= scaled_error:
                self.units = None

        self.width = max(round(raster.width * self.scale_factor), 1)
        self.height = max(round(raster.height * self.scale_factor), 1)

    def to_uint8(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Rescale the raster's pixel values so that ``full_scale`` maps to 255."""
        if values.dtype == np.uint8 and self.full_scale == 255:
            return values
        if self.units is not None:
            values = values * self.units[0] + self.units[1]
        levels = np.nan_to_num(values * np.float32(255 / self.full_scale) + np.float32(0.5))
        return levels.clip(0, 255).astype(np.uint8)

    def read_window(self, box: BoundingBox) -> tuple[NDArray[np.uint8], NDArray[np.uint8] | None]:
        """Return the RGB pixels in ``box`` and their occlusion codes, which are None if every pixel is visible."""
        raster_box = BoundingBox(
            left=min(round(box.left / self.scale_factor), self.raster.width),
            top=min(round(box.top / self.scale_factor), self.raster.height),
            right=min(round(box.right / self.scale_factor), self.raster.width),
            bottom=min(round(box.bottom / self.scale_factor), self.raster.height),
        )
        output_size = None if self.scale_factor == 1 else (box.width, box.height)
        values, is_missing = self.raster.read(raster_box, self.bands, output_size)
        values = self.to_uint8(values)
        is_interleaved = values.strides[2] == 1
        rgb = np.ascontiguousarray(values if is_interleaved else cv2.merge(list(np.moveaxis(values, 2, 0))))

        # Rasters without a no-data value have black margins.
        is_black = _find_uniform_regions(rgb, 0, _MAX_BLACK_LEVEL, _MIN_BLACK_REGION_SIZE)
        is_cloud = _find_uniform_regions(rgb, _MIN_CLOUD_LEVEL, 255, self.min_cloud_size)
        occlusion = None
        for code, mask in ((CLOUD, is_cloud), (NO_DATA, is_black), (NO_DATA, is_missing)):
            if mask is not None and mask.any():
                if occlusion is None:
                    occlusion = np.zeros(rgb.shape[:2], np.uint8)
                occlusion[mask] = code
        return rgb, occlusion


@contextmanager
def open_scene(
    image: RasterSource, imagery: ImagerySpec, patch_size: int, raster_config: RasterConfig
) -> Iterator[Scene]:
    """Open ``image`` as the input of a model with the given imagery and patch size."""
    min_cloud_size = imagery.min_cloud_size or compute_default_cloud_size(patch_size)
    with open_raster(image) as raster:
        yield Scene(raster, imagery, raster_config, min_cloud_size)


def compute_default_cloud_size(patch_size: int) -> int:
    """Return the width in pixels from which a near-white area is cloud, unless the model stores another."""
    return max(3 * patch_size // 4, 12)


def _match_training_bands(raster: Raster, imagery: ImagerySpec) -> Sequence[int | str] | None:
    """Return the model's bands in ``raster``: by name, or by number if it has the training images' band layout."""
    if raster.band_count < 3:
        return None
    if imagery.band_names and set(imagery.band_names) <= set(raster.band_names):
        return imagery.band_names

    is_rgb_model = imagery.bands == (1, 2, 3) and imagery.band_count <= 4
    is_unnamed_rgb_raster = raster.band_count == 3 and not any(raster.band_names)
    if is_rgb_model and is_unnamed_rgb_raster and imagery.band_names in ((), ("red", "green", "blue")):
        return imagery.bands
    if not imagery.band_names and is_standard_band_order(raster.band_labels):
        if raster.band_count == imagery.band_count:
            return imagery.bands
        if is_rgb_model and raster.band_count <= 4 and raster.find_rgb_bands() == imagery.bands:
            return imagery.bands

    band_numbers = ",".join(map(str, imagery.bands))
    training_bands = ", ".join(imagery.band_names) or f"bands {band_numbers} of {imagery.band_count}"
    raster_bands = ", ".join(label or "unnamed" for label in raster.band_labels)
    raise OptionError(
        f"the model was trained on {training_bands}, which cannot be identified in {raster.name} "
        f"({raster_bands:.200}); specify the three bands with `bands`"
    )


def _resolve_bands(raster: Raster, bands: Sequence[int | str] | None) -> tuple[int, ...]:
    """Convert three band names, labels or numbers to band numbers."""
    if raster.band_count < 3:
        band_description = "one band" if raster.band_count == 1 else "two bands"
        raise ValueError(f"{raster.name} has {band_description}; red, green and blue are required")
    band_numbers: dict[int | str, int] = {number: number for number in range(1, raster.band_count + 1)}
    for number, (label, name) in enumerate(zip(raster.band_labels, raster.band_names, strict=True), 1):
        band_numbers.setdefault(name, number)
        band_numbers.setdefault(_normalise_band_label(label), number)
    keys = [_normalise_band_label(band) if isinstance(band, str) else band for band in bands or ()]
    if len(keys) != 3 or not all(key and key in band_numbers for key in keys):
        raise OptionError(
            f"{raster.name} has {raster.band_count} bands; select red, green and blue, as in `bands=(4, 3, 2)`"
        )
    return tuple(band_numbers[key] for key in keys)


def _normalise_band_label(label: str) -> str:
    return parse_band_label(label) or label.casefold()


def _get_scales_and_offsets(raster: Raster, bands: Sequence[int]) -> NDArray[float32] | None:
    """Return the bands' scales and offsets, of shape (2, n_bands), or None if they do not apply.

    Integer pixels are converted to reflectance × 10,000, the unit of products that declare no scale.
    """
    units = np.array([raster.units[band - 1] for band in bands]).T
    if raster.pixel_type == "8-bit" or (units.T == (1, 0)).all():
        return None
    is_scaled_integer = (raster.pixel_type == "16-bit") & (units[0] != 1)
    return (units * np.where(is_scaled_integer, 10_000, 1)).astype(float32)


def _estimate_full_scale(raster: Raster, bands: Sequence[int], units: NDArray[float32] | None) -> float:
    """Estimate the pixel value of white from the median, which is robust to cloud and glare."""
    values = raster.sample_pixels(bands, 8, 64)
    if units is not None:
        values = values * units[0] + units[1]
    positive_values = values[values > 0]
    if not positive_values.size:
        raise ValueError(
            f"{raster.name} has too little data to estimate its range; set `full_scale` to the pixel value of white"
        )
    return _FULL_SCALE_TO_MEDIAN_RATIO * float(np.median(positive_values))


def _find_uniform_regions(
    rgb: NDArray[np.uint8], min_level: int, max_level: int, min_size: int
) -> NDArray[np.bool_] | None:
    """Return the mask of the pixels whose channels are all in the range, opened with a square of ``min_size``.

    None stands for an empty mask.
    """
    lower_bound = (min_level,) * 3
    upper_bound = (max_level,) * 3
    # Every such square contains a lattice point, so most windows are rejected without the opening.
    lattice = np.ascontiguousarray(rgb[min_size // 2 :: min_size, min_size // 2 :: min_size])
    if not lattice.size or not cv2.countNonZero(cv2.inRange(lattice, lower_bound, upper_bound)):
        return None
    in_range = cv2.inRange(rgb, lower_bound, upper_bound)
    structuring_element = np.ones((min_size | 1, min_size | 1), np.uint8)
    return cv2.morphologyEx(in_range, cv2.MORPH_OPEN, structuring_element, borderValue=0) > 0
