"""Calibration of radar bands: their conversion to decibels, its validation, and the detection of border noise."""

import logging
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.io.raster.registry import BackscatterScale, parse_backscatter_scale
from sipcv.pipelines.water.band_selection import BandSelection

# Decibels, by polarisation. The limits on medians enclose those of the 512-pixel chips of Sen1Floods11 and of Lima.
_LAND_LEVELS = {"co": -9, "cross": -16}
_VALID_MEDIAN_RANGES = {"co": (-32, 0), "cross": (-38, -6)}
# If linear values are read as power: the median below which they are power, and above which they are amplitude.
_MEDIAN_LIMITS = {"co": (-7.3, -5.8), "cross": (-14.2, -11)}
_MAX_AMPLITUDE_MEDIANS = {"co": -12.5, "cross": -16}  # Amplitude below this would be under the noise floor.
_POLARISATION_DIFFERENCE_LIMITS = (4.5, 5.3)  # Land has 5 to 9 dB, and half of that if amplitude is read as power.
_MIN_SPECKLE_DEVIATION = 1.4
_NOISE_THRESHOLDS = {"co": -30, "cross": -39}  # Under 0.1% of labelled water has a lower local mean.

_VALID_RANGE = (-90, 60)  # Decibels. A value outside it is fill.
_MIN_POWER = 1e-5  # Noise subtraction leaves zero and negative power.
_DECIBEL_RANGE_8_BIT = 25
_NOISE_WINDOW_SIZE = 7  # Pixels.
_DECIBELS_PER_DECADE = {"power": 10, "amplitude": 20}
_SCALE_REMEDY = "State the scale in the band names, as in `bands=(vv_amplitude, vh_amplitude)` or with _power or _db"
_logger = logging.getLogger("sipcv")


@dataclass(frozen=True)
class BackscatterBand:
    """A band's number, its polarisation ("co" or "cross"), and the conversion of its stored values to ``scale``."""

    number: int
    polarisation: str
    gain: float
    offset: float
    scale: BackscatterScale

    def to_decibels(self, stored: NDArray[Any]) -> NDArray[float32]:
        """Return a new array, in which fill is NaN."""
        plane = stored.astype(float32)
        is_fill = plane == 0
        if (self.gain, self.offset) != (1, 0):
            plane = plane * float32(self.gain) + float32(self.offset)
        if self.scale != "dB":
            is_fill |= plane < -0.5
            decibels_per_decade = _DECIBELS_PER_DECADE[self.scale]
            np.maximum(plane, float32(_MIN_POWER ** (10 / decibels_per_decade)), out=plane)
            np.log(plane, out=plane)  # Vectorised on more processors than `np.log10` is.
            plane *= float32(decibels_per_decade / np.log(10))
        is_fill |= (plane < _VALID_RANGE[0]) | (plane > _VALID_RANGE[1])
        plane[is_fill] = np.nan
        return plane


def calibrate_backscatter(
    selection: BandSelection, number_by_polarisation: dict[str, int]
) -> tuple[list[BackscatterBand], bool]:
    """Return the bands' conversions, and whether they are absolute. Raise ValueError if implausible or ambiguous."""
    raster = selection.raster
    numbers = list(number_by_polarisation.values())
    stored = selection.sample_pixels(numbers, _find_fill_samples)
    units = np.array([raster.units[number - 1] for number in numbers])
    values = stored * units[:, 0] + units[:, 1]
    medians = np.median(values, axis=0) if len(values) else np.full(len(numbers), -1)

    scales: list[BackscatterScale] = ["dB"] * len(numbers)
    is_calibrated = raster.pixel_type != "8-bit" or medians.min() < 2
    if not is_calibrated:
        _logger.warning(
            f"{raster.name} has no units, so the 70th percentile of its values is taken as the level of land."
        )
        units[:, 0] = _DECIBEL_RANGE_8_BIT / 255
        land_levels = [_LAND_LEVELS[polarisation] for polarisation in number_by_polarisation]
        units[:, 1] = land_levels - np.percentile(stored, 70, axis=0) * units[:, 0]
    elif medians.min() < -60 or medians.max() >= 2:
        raise ValueError(
            f"{raster.name} is raw radar, or in unknown units. It must be calibrated and terrain-corrected, "
            "in dB, power or amplitude: use a Sentinel-1 RTC product, or process it in SNAP"
        )
    elif medians.max() > 0:  # Linear values are positive, whatever name a converted file has kept.
        linear_planes = {
            polarisation: plane
            for polarisation, plane, median in zip(number_by_polarisation, values.T, medians, strict=True)
            if median > 0
        }
        linear_scale = _select_linear_scale(selection, numbers[int(medians.argmax())], linear_planes)
        scales = [linear_scale if median > 0 else "dB" for median in medians]

    bands = [
        BackscatterBand(number, polarisation, gain, offset, scale)
        for (polarisation, number), (gain, offset), scale in zip(
            number_by_polarisation.items(), units.tolist(), scales, strict=True
        )
    ]
    if is_calibrated and len(stored):
        _validate_backscatter(raster.name, bands, stored)
    return bands, bool(is_calibrated)


def _find_fill_samples(samples: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(
        ((samples == 0) | np.isin(samples, (-99, -999, -9999, -32768)) | (abs(samples) > 1e6)).any(axis=1)
    )


def _select_linear_scale(selection: BandSelection, number: int, planes: dict[str, NDArray[Any]]) -> BackscatterScale:
    """Return power or amplitude: as the user states, or as the file states unless its values contradict that."""
    raster = selection.raster
    user_scale = parse_backscatter_scale(selection.user_labels[number - 1]) if selection.user_labels else None
    if user_scale:
        return user_scale
    declared_scale = raster.backscatter_scales[number - 1] if raster.backscatter_scales else None
    declared_scale = declared_scale or (selection.product.backscatter_scale if selection.product else None)
    if declared_scale == "amplitude":
        return declared_scale
    inferred_scale = _infer_linear_scale(planes)
    if declared_scale == "power" and inferred_scale == "amplitude":
        raise ValueError(f"{raster.name} is named as power, but its values are those of amplitude. {_SCALE_REMEDY}")
    if declared_scale == "power":
        return declared_scale
    if inferred_scale is None:
        raise ValueError(f"{raster.name} has ambiguous units: its values may be power or amplitude. {_SCALE_REMEDY}")
    return inferred_scale


def _infer_linear_scale(planes: dict[str, NDArray[Any]]) -> BackscatterScale | None:
    """Distinguish power from amplitude, which read as power has half the decibels, or return None."""
    decibels = {polarisation: 10 * np.log10(np.maximum(plane, _MIN_POWER)) for polarisation, plane in planes.items()}
    polarisation, plane = next(iter(decibels.items()))
    low, median, high = np.percentile(plane, (1, 50, 99))
    if median < _MAX_AMPLITUDE_MEDIANS[polarisation]:
        return "power"
    if len(decibels) == 2:
        difference = np.median(decibels["co"] - decibels["cross"])
        is_amplitude = difference < _POLARISATION_DIFFERENCE_LIMITS[0]
        is_power = difference > _POLARISATION_DIFFERENCE_LIMITS[1]
    else:
        is_amplitude = median > _MEDIAN_LIMITS[polarisation][1]
        # The amplitude of a mostly flooded scene has the median of land in power, but nothing much darker.
        has_dark_tail = median - low > min(high - median, 7)
        is_power = median < _MEDIAN_LIMITS[polarisation][0] and has_dark_tail
    if is_amplitude:
        return "amplitude"
    # The amplitude of open water has the levels of forest in power, but half the speckle.
    deviation = min(plane.std() for plane in decibels.values())
    return "power" if is_power and deviation > _MIN_SPECKLE_DEVIATION else None


def _validate_backscatter(name: str, bands: list[BackscatterBand], stored: NDArray[Any]) -> None:
    medians = {}
    for band, plane in zip(bands, stored.T, strict=True):
        median = float(np.median(np.nan_to_num(band.to_decibels(plane), nan=_VALID_RANGE[0])))
        low, high = _VALID_MEDIAN_RANGES[band.polarisation]
        if not low <= median <= high:
            raise ValueError(
                f"{name} has implausible backscatter as {band.scale}: the {band.polarisation}-polarised median must be "
                f"from {low} to {high} dB, got {median:.1f}. It must be calibrated to sigma0 or gamma0. {_SCALE_REMEDY}"
            )
        medians[band.polarisation] = median
    if len(medians) == 2 and medians["cross"] > medians["co"] + 1:
        raise ValueError(
            f"{name} has implausible backscatter: the cross-polarised band ({medians['cross']:.1f} dB) is brighter "
            f"than the co-polarised band ({medians['co']:.1f} dB). If they are swapped, name them in order with `bands`"
        )


def find_border_noise(decibels: NDArray[float32], polarisation: str) -> NDArray[np.bool_] | None:
    """Find areas far below the instrument's noise floor, as along the edges of a swath. None stands for none."""
    threshold = _NOISE_THRESHOLDS[polarisation]
    window = (_NOISE_WINDOW_SIZE, _NOISE_WINDOW_SIZE)
    # No data counts as the threshold, so that a narrow strip next to it is found.
    plane = decibels - float32(threshold)
    cv2.patchNaNs(plane, 0)
    kernel = np.full(_NOISE_WINDOW_SIZE, 1 / _NOISE_WINDOW_SIZE, float32)  # `cv2.blur` accumulates in float64.
    is_noise = cv2.sepFilter2D(plane, -1, kernel, kernel) < -0.01
    if not is_noise.any():
        return None
    # The local mean misses the outer pixels of a strip.
    return np.asarray(cv2.dilate(is_noise.view(np.uint8), np.ones(window, np.uint8))).view(bool)
