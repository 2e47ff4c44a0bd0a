"""Selection of the sensor for water mapping, which converts stored values to the input of a classifier."""

import logging
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.io.raster.base import Raster
from sipcv.pipelines._shared.config import RasterConfig
from sipcv.pipelines.water.backscatter import calibrate_backscatter, find_border_noise
from sipcv.pipelines.water.band_selection import BandSelection, select_bands
from sipcv.pipelines.water.reflectance import VALID_REFLECTANCE_RANGE, calibrate_reflectance, find_fill_pixels
from sipcv.water.optical import compute_optical_flags
from sipcv.water.radar import RADAR_MARGIN, classify_backscatter
from sipcv.water.segmentation import CLOUD, DARK, HAZE, OCCLUDED

# Band names, in order of preference.
_NIR_NAMES = ("nir", "nir08")
_SWIR_NAMES = ("swir1", "swir2")
_NAMES_BY_POLARISATION = {"cross": ("vh", "hv"), "co": ("vv", "hh")}
_RADAR_NAMES = (*_NAMES_BY_POLARISATION["cross"], *_NAMES_BY_POLARISATION["co"])

_MAX_FILL_REFLECTANCE = 0.4


class OpticalSensor:
    """Computes pixel flags from green and infrared bands. ``bands`` are the band numbers to read."""

    def __init__(self, selection: BandSelection, full_scale: float | None) -> None:
        self._selection = selection
        green = selection.find_bands("green")[0]
        nir = selection.find_bands(*_NIR_NAMES, *_SWIR_NAMES)[0]
        swir = selection.find_bands(*_SWIR_NAMES, *_NIR_NAMES)[0]
        blue = selection.find_bands("blue", "green")[0]
        self.spectral_bands = [green, nir, swir, blue]
        self.has_blue = blue != green
        self.has_swir = bool(selection.find_bands(*_SWIR_NAMES))
        self.has_cloud_mask = any(mask.has_cloud_shadow for mask in selection.masks.values())
        self.bands = sorted({*self.spectral_bands, *selection.masks})

        calibration = calibrate_reflectance(selection, self.spectral_bands, full_scale)
        self.units = calibration.units.astype(float32)
        scales, offsets = calibration.units.T
        self._valid_ranges = ((np.array(VALID_REFLECTANCE_RANGE)[:, None] - offsets) / scales).T.tolist()
        self.units_description = f"reflectance = {scales[0]:.4g} × value {offsets[0]:+.4g} ({calibration.origin})"

    def compute_flags(self, values: NDArray[Any], missing: NDArray[np.bool_] | None) -> NDArray[np.uint8]:
        planes = [np.ascontiguousarray(values[..., self.bands.index(band)]) for band in self.spectral_bands]
        is_occluded = self._find_invalid_pixels(planes)
        if self._selection.masks:
            is_occluded |= self._selection.find_masked_pixels(values, self.bands)
        if missing is not None:
            is_occluded |= missing
        flags = compute_optical_flags(planes, self.units, is_occluded, self.has_blue, has_swir=self.has_swir)
        if self.has_cloud_mask:  # The product's cloud mask replaces the estimated one.
            flags &= ~np.uint8(CLOUD | HAZE | DARK)
        if is_occluded.any():
            flags[is_occluded] = OCCLUDED
        return flags

    def _find_invalid_pixels(self, planes: list[NDArray[Any]]) -> NDArray[np.bool_]:
        has_third_band = self.spectral_bands[1] != self.spectral_bands[2]
        is_invalid = find_fill_pixels(planes[0], planes[1], planes[2] if has_third_band else None)
        if is_invalid.any():  # A bright, uniform pixel may be saturated cloud, whose shadow must still be found.
            is_invalid &= planes[0] * self.units[0, 0] + self.units[0, 1] < _MAX_FILL_REFLECTANCE
        for plane, (low, high) in zip(planes, self._valid_ranges, strict=True):
            if not (low <= plane.min() and plane.max() <= high):
                is_invalid |= (plane < low) | (plane > high)
        return is_invalid


class RadarSensor:
    """Classifies backscatter in one or two polarisations. ``bands`` are the band numbers to read."""

    margin = RADAR_MARGIN

    def __init__(self, selection: BandSelection) -> None:
        self._selection = selection
        number_by_polarisation = {
            polarisation: numbers[0]
            for polarisation, names in _NAMES_BY_POLARISATION.items()
            if (numbers := selection.find_bands(*names))
        }
        self._backscatter_bands, self._is_calibrated = calibrate_backscatter(selection, number_by_polarisation)
        self.bands = sorted({*number_by_polarisation.values(), *selection.masks})
        scales = " and ".join(dict.fromkeys(band.scale for band in self._backscatter_bands))
        self.units_description = f"backscatter in {scales}" if self._is_calibrated else "uncalibrated backscatter"

    def classify(self, values: NDArray[Any], missing: NDArray[np.bool_] | None) -> NDArray[np.uint8]:
        is_missing = self._selection.find_masked_pixels(values, self.bands)
        if missing is not None:
            is_missing |= missing
        decibels = {
            band.polarisation: band.to_decibels(values[..., self.bands.index(band.number)])
            for band in self._backscatter_bands
        }
        # Cross-polarised water is itself at the noise floor, so the co-polarised band is preferred.
        polarisation = "co" if "co" in decibels else "cross"
        is_noise = find_border_noise(decibels[polarisation], polarisation) if self._is_calibrated else None
        if is_noise is not None:
            is_missing |= is_noise
        return classify_backscatter(
            decibels.get("cross"),
            decibels.get("co"),
            is_missing,
            resolution_metres=self._selection.raster.resolution,
            is_calibrated=self._is_calibrated,
        )


Sensor = OpticalSensor | RadarSensor


def select_sensor(raster: Raster, raster_config: RasterConfig) -> Sensor:
    """Select the sensor from the band names, and log what was recognised."""
    selection = select_bands(raster, raster_config)
    for name in ("green", "nir", "swir1", *_RADAR_NAMES):
        if selection.names.count(name) > 1:
            raise ValueError(f"{raster.name} has more than one {name} band; pass the bands of one scene")
    sensor: Sensor
    if selection.find_bands("green") and selection.find_bands(*_NIR_NAMES, *_SWIR_NAMES):
        sensor = OpticalSensor(selection, raster_config.full_scale)
    elif selection.find_bands(*_RADAR_NAMES):
        sensor = RadarSensor(selection)
    else:
        raise ValueError(_describe_unusable_bands(selection))
    logging.getLogger("sipcv").info(_describe_recognition(selection, sensor))
    return sensor


def _describe_recognition(selection: BandSelection, sensor: Sensor) -> str:
    raster = selection.raster
    product_name = selection.product.name if selection.product else "unidentified product"
    time = raster.source.time if raster.source else None
    date = f"{time:%Y-%m-%d %H:%M} UTC".removesuffix(" 00:00 UTC") if time else "date unknown"
    band_descriptions = []
    for number in sensor.bands:
        if number not in selection.masks:
            name = selection.names[number - 1]
            label = (selection.user_labels or raster.band_labels)[number - 1]
            band_descriptions.append(name if label.casefold() == name else f"{name} ({label.upper():.40})")
    mask_names = ", ".join(dict.fromkeys(mask.name for mask in selection.masks.values()))
    return (
        f"{raster.source.name if raster.source else raster.name}: {product_name}, {date}; "
        f"bands {', '.join(band_descriptions)}; {sensor.units_description}; quality mask: {mask_names or 'none'}."
    )


def _describe_unusable_bands(selection: BandSelection) -> str:
    name = selection.raster.name
    if {"red", "green", "blue"} <= set(selection.names) and all(selection.names):
        return (
            f"{name} has only true colour, in which turbid water resembles soil. Use an image with a green and "
            "an infrared band, or radar; or train a model on labelled routes. If the band names are wrong, set `bands`"
        )
    name_list = ", ".join(band_name or "unnamed" for band_name in selection.names)
    has_numbers = selection.product is None and any(band_name[1:].isdecimal() for band_name in selection.names)
    cause = " These numbers are ambiguous, as they do not identify one sensor." if has_numbers else ""
    return (
        f"{name} must have a green and an infrared band, or VV or VH, but has: {name_list:.200}.{cause} "
        "Name each band in order, as in `bands=(blue, green, red, nir)`"
    )
