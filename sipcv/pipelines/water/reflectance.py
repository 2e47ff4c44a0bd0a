"""Calibration of optical bands: their conversion to reflectance, and its validation against physical limits."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.io.raster.bands import ETM_BANDS, OLI_BANDS, parse_band_label
from sipcv.io.raster.registry import LANDSAT_LEVEL_1_UNITS, LANDSAT_LEVEL_2_UNITS, Units
from sipcv.pipelines.water.band_selection import BandSelection

# Reflectances. Atmospheric correction leaves slightly negative values, and a fill value lies further out.
VALID_REFLECTANCE_RANGE = (-0.095, 2.0)
_SENTINEL_2_OFFSET = 0.1  # Added to every reflectance since processing baseline 04.00.
_BRIGHT_LAND_REFLECTANCE = 0.3
_MAX_UNSCALED_VALUE = 2  # Floats below this are reflectance, and not digital numbers.
_FILL_VALUES = (-9999, -32768, -32767, 65535)
_DARK_PERCENTILE = 0.5

# The range of a scene's darkest stored value at each Landsat level, whose zeros are 5,000 and 7,273.
_MIN_LEVEL_1_VALUE = 4500
_MIN_LEVEL_2_VALUE = 6500
_MAX_LEVEL_2_WATER_VALUE = 8500
_MAX_LEVEL_2_DARK_VALUE = 12_000
_LANDSAT_HOUR_ANGLE_DEGREES = 25  # It passes at about 10:20 local solar time.
_DEFAULT_SUN_ELEVATION_DEGREES = 55.0

_INFERRED_ORIGIN = "inferred from the values"
_UNITS_REMEDY = (
    "Use the product as it was delivered, declare the units with gdal_edit -scale -offset, "
    "or set `full_scale` to the pixel value of a reflectance of 1"
)
_logger = logging.getLogger("sipcv")


@dataclass(frozen=True)
class Calibration:
    """``units`` has shape (n_bands, 2): each band's scale and offset. ``origin`` states where they come from."""

    units: NDArray[np.float64]
    origin: str

    def to_reflectance(self, samples: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(samples * self.units[:, 0] + self.units[:, 1])

    def add_offset(self, offset: float, origin: str) -> "Calibration":
        return Calibration(self.units + np.array([0, offset]), origin)


@dataclass(frozen=True)
class _Samples:
    """``values`` has shape (n_pixels, n_bands). Its bands are green, NIR, SWIR, blue and, optionally, others."""

    values: NDArray[np.float64]
    selection: BandSelection

    @cached_property
    def darkest_values(self) -> NDArray[np.float64]:
        return np.asarray(np.percentile(self.values, _DARK_PERCENTILE, axis=0))

    def has_water(self, margin: float) -> bool:
        """Return whether some pixels are darker in the infrared than in green, by ``margin`` in stored values."""
        green, nir, swir = self.values.T[:3]
        return bool(np.mean(np.maximum(nir, swir) < green - margin) > _DARK_PERCENTILE / 100)


def calibrate_reflectance(selection: BandSelection, bands: list[int], full_scale: float | None) -> Calibration:
    """Return the units of ``bands``: green, NIR, SWIR and blue. Raise ValueError if implausible or ambiguous."""
    raster = selection.raster
    calibration = _get_declared_units(selection, bands)
    # Dark bands show best whether values include an offset.
    extra_bands = [] if calibration else selection.find_bands("red", "swir2", "cirrus")
    # Column-major order, since the statistics are by band.
    values = np.asfortranarray(selection.sample_pixels([*bands, *extra_bands], _find_fill_samples))
    samples = _Samples(values, selection)
    is_unscaled = bool(raster.pixel_type == "float" and len(values) and np.median(abs(values)) < _MAX_UNSCALED_VALUE)

    if full_scale:
        zero_values = [-offset / scale if scale else 0 for scale, offset in (raster.units[band - 1] for band in bands)]
        units = np.column_stack([np.ones(len(bands)), np.negative(zero_values)]) / full_scale
        calibration = Calibration(units, "from the full scale")
    elif is_unscaled and (calibration is None or calibration.units[:, 0].max() < 0.01):
        # A converted file often keeps the name or the tags of its product.
        calibration = _calibrate_unscaled_values(samples)
    elif calibration is None or _is_rescaled_landsat(calibration, samples):
        calibration = _infer_units(samples)
    elif selection.product and selection.product.needs_sun_elevation and not raster.metadata.illumination_units:
        calibration = _apply_estimated_sun_elevation(calibration, selection)
    if not (np.isfinite(calibration.units).all() and calibration.units[:, 0].min() > 0):
        raise ValueError(f"{raster.name} has a scale that is not positive ({calibration.origin}). {_UNITS_REMEDY}")
    if len(values):
        values = values[:, : len(bands)]
        if not full_scale:
            calibration = _restore_sentinel_2_offset(calibration, values, selection)
        _validate_reflectance(calibration, values, selection, has_swir=bands[1] != bands[2])
    return calibration


def find_fill_pixels(green: NDArray[Any], nir: NDArray[Any], swir: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Find undeclared padding: no surface has a green value of 0, or the same value in three bands."""
    is_uniform = green == nir
    if is_uniform.any():
        is_uniform &= (green == 1) if swir is None or green.dtype == np.uint8 else (green == swir)
    return np.asarray(is_uniform | (green == 0))


def _find_fill_samples(samples: NDArray[Any]) -> NDArray[np.bool_]:
    green, nir, swir = samples.T[:3]
    is_fill_value = (np.isin(samples[:, :4], _FILL_VALUES) | (np.abs(samples[:, :4]) > 1e6)).any(axis=1)
    # A zero in green alone is kept, as evidence of clipping.
    is_padding = find_fill_pixels(green, nir, None if np.array_equal(nir, swir) else swir) & (green == nir)
    return np.asarray(is_fill_value | is_padding)


def _make_calibration(units: Units, origin: str) -> Calibration:
    return Calibration(np.array([units] * 4, np.float64), origin)


def _get_declared_units(selection: BandSelection, bands: list[int]) -> Calibration | None:
    """Return the units that the metadata file, the raster or its product's specification declares, in that order."""
    raster = selection.raster
    product = selection.product
    illumination_units = raster.metadata.illumination_units
    if illumination_units and product:
        # A product with stacked bands numbers them by their position.
        labels = [parse_band_label(raster.band_labels[band - 1]) for band in bands]
        labels = [f"b{band}" for band in bands] if product.stacked_band_names else labels
        if not illumination_units.keys() >= set(labels):
            raise ValueError(f"{raster.metadata.file_name} lacks the reflectance coefficients of {', '.join(labels)}")
        return Calibration(
            np.array([illumination_units[label] for label in labels]), f"from {raster.metadata.file_name}"
        )

    units = np.array([raster.units[band - 1] for band in bands], np.float64)
    if (units[:, 0] != 1).any():
        return Calibration(units, f"from {raster.metadata.file_name}" if raster.metadata.units else "declared")
    if units[:, 1].any():  # An offset in digital numbers.
        return Calibration(units * (1 if np.abs(units[:, 1]).max() < 1 else 1e-4), "declared")
    if product and product.units and raster.pixel_type != "8-bit":
        return _make_calibration(product.units, "from the product's specification")
    return None


def _is_rescaled_landsat(calibration: Calibration, samples: _Samples) -> bool:
    """Return whether a file with Landsat's names has been converted to reflectance times 10,000."""
    is_level_2 = np.allclose(calibration.units, LANDSAT_LEVEL_2_UNITS)
    return bool(is_level_2 and len(samples.values) and np.median(samples.values[:, 0]) < _MIN_LEVEL_1_VALUE)


def _calibrate_unscaled_values(samples: _Samples) -> Calibration:
    calibration = _make_calibration((1, 0), "stored as reflectance")
    has_cirrus = "cirrus" in samples.selection.names and samples.values.shape[1] > 4
    # Haze also raises the darkest values, but not those of the cirrus band, or of water in the infrared.
    has_water = samples.has_water(0.02) and samples.darkest_values[2] < 0.125
    if (has_cirrus or has_water) and _has_sentinel_2_offset(samples, 1):
        return _subtract_sentinel_2_offset(calibration, samples.selection)
    return calibration


def _infer_units(samples: _Samples) -> Calibration:
    """Select the encoding of undeclared digital numbers by their darkest values, which are near zero reflectance."""
    raster = samples.selection.raster
    product = samples.selection.product
    if product and product.metadata_format in ("MTL", "Planet") and product.units is None:
        file_type = "_MTL.txt" if product.metadata_format == "MTL" else "_metadata.xml"
        raise ValueError(
            f"{raster.name} is {product.name}, whose calibration differs between scenes. "
            f"Put its {file_type} file in the same directory, or use the surface reflectance product"
        )
    if raster.pixel_type == "8-bit":
        return _normalise_by_land(samples)
    calibration = _make_calibration((1e-4, 0), _INFERRED_ORIGIN)
    if not len(samples.values):
        return calibration
    may_be_landsat = product is None or product.band_names in (OLI_BANDS, ETM_BANDS)
    if may_be_landsat and samples.darkest_values[:4].min() > _MIN_LEVEL_1_VALUE:
        return _infer_landsat_units(samples)
    if _has_sentinel_2_offset(samples, 1e-4):
        return _subtract_sentinel_2_offset(calibration, samples.selection)
    return calibration


def _is_sentinel_2_offset_possible(selection: BandSelection) -> bool:
    return selection.product.has_optional_offset if selection.product else "qa" not in selection.names


def _has_sentinel_2_offset(samples: _Samples, scale: float) -> bool:
    """Return whether no band is darker than the offset. The infrared of water can be slightly negative."""
    darkest = samples.darkest_values * scale
    green_median, blue_median = np.median(samples.values[:, [0, 3]], axis=0) * scale
    # Hazy land is as bright at the top of the atmosphere, but bluer than land at the surface.
    is_hazy_land = blue_median > green_median - 0.005 and darkest[3] < 0.15 and not samples.has_water(0.01 / scale)
    if is_hazy_land and samples.selection.find_bands("blue"):
        return False
    return bool(
        _is_sentinel_2_offset_possible(samples.selection)
        and darkest[0] > 0.98 * _SENTINEL_2_OFFSET
        and 0.85 * _SENTINEL_2_OFFSET < darkest.min() < 2.5 * _SENTINEL_2_OFFSET
    )


def _subtract_sentinel_2_offset(calibration: Calibration, selection: BandSelection) -> Calibration:
    _logger.info(f"{selection.raster.name} has no dark values, so Sentinel-2's offset of 0.1 is subtracted.")
    return calibration.add_offset(-_SENTINEL_2_OFFSET, _INFERRED_ORIGIN)


def _restore_sentinel_2_offset(calibration: Calibration, values: NDArray[Any], selection: BandSelection) -> Calibration:
    """Undo the subtraction of the offset from values that lacked it, which no atmospheric correction resembles."""
    reflectance = calibration.to_reflectance(values)
    darkest = np.percentile(reflectance, _DARK_PERCENTILE, axis=0)
    is_negative = darkest[1:3].min() < -0.05 or np.percentile(reflectance[:, 0], 25) < -0.01
    if not (is_negative and darkest.min() > -1.15 * _SENTINEL_2_OFFSET and _is_sentinel_2_offset_possible(selection)):
        return calibration
    _logger.warning(
        f"{selection.raster.name} has negative reflectance, down to {darkest.min():.2f}. Sentinel-2's offset of "
        f"{_SENTINEL_2_OFFSET} appears to have been subtracted twice, and is added back."
    )
    return calibration.add_offset(_SENTINEL_2_OFFSET, "corrected for a repeated offset")


def _infer_landsat_units(samples: _Samples) -> Calibration:
    selection = samples.selection
    darkest = samples.darkest_values
    if darkest[:4].min() < _MIN_LEVEL_2_VALUE or "pan" in selection.names:
        return _apply_estimated_sun_elevation(_make_calibration(LANDSAT_LEVEL_1_UNITS, "Landsat Level 1"), selection)
    # Level 1 would have darker water, and land that is brighter in blue than in green.
    green_median, blue_median = np.median(samples.values[:, [0, 3]], axis=0)
    has_dark_water = samples.has_water(0) and darkest[1:3].min() < _MAX_LEVEL_2_WATER_VALUE
    is_named_surface = selection.product is None and blue_median < green_median
    if darkest[:4].min() < _MAX_LEVEL_2_DARK_VALUE and (has_dark_water or is_named_surface):
        _logger.warning(
            f"{selection.raster.name} declares no units. Its values are read as Landsat Level 2; "
            "if it is Level 1, pass the original band files with their MTL file."
        )
        return _make_calibration(LANDSAT_LEVEL_2_UNITS, "Landsat Level 2, inferred from the values")
    raise ValueError(
        f"{selection.raster.name} has ambiguous units: its darkest value is {darkest[:4].min():.0f}, as in Landsat "
        f"Level 1, Level 2 or cloud. Name Level-2 bands as in `bands=(SR_B3, SR_B5, SR_B6)`. {_UNITS_REMEDY}"
    )


def _apply_estimated_sun_elevation(calibration: Calibration, selection: BandSelection) -> Calibration:
    raster = selection.raster
    elevation = _DEFAULT_SUN_ELEVATION_DEGREES
    if raster.resolution and raster.source and raster.source.time:
        latitude = math.radians(raster.to_lon_lat(np.array([[raster.width, raster.height]]) / 2)[0, 1])
        day_of_year = raster.source.time.timetuple().tm_yday
        declination = math.radians(-23.44) * math.cos(2 * math.pi * (day_of_year + 10) / 365)
        hour_term = math.cos(latitude) * math.cos(declination) * math.cos(math.radians(_LANDSAT_HOUR_ANGLE_DEGREES))
        elevation = max(math.degrees(math.asin(math.sin(latitude) * math.sin(declination) + hour_term)), 5)
    _logger.warning(f"{raster.name} has no MTL file, so the sun's elevation is estimated as {elevation:.0f} degrees.")
    return replace(calibration, units=calibration.units / math.sin(math.radians(elevation)))


def _normalise_by_land(samples: _Samples) -> Calibration:
    """Scale an 8-bit image, which has no units, by the infrared brightness of its land."""
    name = samples.selection.raster.name
    bright_land = 150.0
    if len(samples.values):
        infrared = samples.values[:, 1:3].mean(axis=1)
        bright_land = max(float(np.percentile(infrared, 90)), 1)
        is_land = infrared > 0.8 * samples.values[:, 0]
        if is_land.mean() < 0.01:
            raise ValueError(f"{name} has no units, and no land from which to estimate them. {_UNITS_REMEDY}")
        if is_land.mean() < 0.2:  # The 90th percentile of a flooded scene may be water.
            bright_land = max(bright_land, float(np.median(infrared[is_land])))
    return _make_calibration((_BRIGHT_LAND_REFLECTANCE / bright_land, 0), "estimated from the brightness of land")


def _validate_reflectance(
    calibration: Calibration, values: NDArray[Any], selection: BandSelection, has_swir: bool
) -> None:
    """Raise if the scene cannot be the Earth's surface. Wrong units or band names would otherwise show water as dry."""
    name = selection.raster.name
    reflectance = calibration.to_reflectance(values)
    green, nir, swir = reflectance.T[:3]
    is_vegetation = (nir > 0.15) & (nir > 1.5 * green)
    is_dark_in_nir = (nir < 0.7 * green) & (nir < 0.1)

    def compute_median(plane: NDArray[np.float64], is_selected: NDArray[np.bool_]) -> float:
        """Return NaN, which fails every comparison, if too few pixels are selected."""
        return float(np.median(plane[is_selected])) if is_selected.mean() > 0.02 else math.nan

    scale, offset = calibration.units[0]
    is_stretched = selection.raster.pixel_type == "8-bit" and not selection.raster.metadata.illumination_units
    is_inferred = calibration.origin == _INFERRED_ORIGIN
    is_unidentified = is_inferred and selection.product is None
    band_medians = np.median(reflectance, axis=0)
    unit_errors = {
        "it is mostly negative": band_medians.min() < -0.05,
        "it is mostly above 1.3": band_medians.max() > 1.3,
        "it is near zero in every band": np.percentile(reflectance, 99) < (0.01 if is_inferred else 0.002),
        "land is black in green": compute_median(green, nir > 0.1) < 0.002 and not is_stretched,
        "vegetation is above 0.8 in the near infrared": compute_median(nir, is_vegetation) > 0.8 and not is_stretched,
        "no pixel is below 0.35 in green": is_unidentified and np.percentile(green, _DARK_PERCENTILE) > 0.35,
    }
    for cause, is_violated in unit_errors.items():
        if is_violated:
            raise ValueError(
                f"{name} has implausible reflectance with scale {scale:.4g} and offset {offset:.4g} "
                f"({calibration.origin}): {cause}. {_UNITS_REMEDY}"
            )
    band_errors = {
        "what is water in the near infrared is bright in SWIR": compute_median(swir - green, is_dark_in_nir) > 0.08,
        "vegetation is black in SWIR": compute_median(swir, is_vegetation) < 0.015,
    }
    for cause, is_violated in band_errors.items():
        if is_violated and has_swir and not is_stretched:
            raise ValueError(
                f"{name} has implausible spectra: {cause}. Its bands were read as {', '.join(selection.names):.200}; "
                "name each band in order, as in `bands=(blue, green, red, nir)`"
            )
