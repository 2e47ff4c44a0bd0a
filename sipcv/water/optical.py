"""Pixel flags for water, possible water, cloud and shadow from green and infrared reflectance.

Dryness is infrared minus green reflectance. Wetness is the modified normalised difference water index, plus a multiple
of the number of standard deviations by which a pixel's dryness is below that of the surrounding land. The second term
detects water that haze or mixing with land hides from a fixed threshold.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv.water.land_statistics import CELL_SIZE, LandStatistics, estimate_land_statistics
from sipcv.water.segmentation import CANDIDATE, CLOUD, DARK, HAZE, OCCLUDED, SEED, SUBSAMPLE, UNCERTAIN, estimate_level

# Reflectances.
_MIN_CLEAR_GREEN = 0.03  # The darkest green without haze.
_MAX_HAZE = 0.04
_MAX_WATER_INFRARED = 0.15
_MAX_HAZY_WATER_INFRARED = 0.175
_MAX_SHADOW_INFRARED = 0.11
_MIN_CLOUD_BLUE = 0.24
_MIN_HAZE_BLUE = 0.17
_MIN_CLOUD_NIR = 0.2
_NO_BLUE_CLOUD_MARGIN = 0.12  # Without a blue band, sand and concrete are as bright as thin cloud.
_PRIOR_LAND_GREEN = 0.08
_MIN_SHADED_LAND_NIR = 0.03

# Ratios of blue to green. Shadows are lit by the blue sky.
_MIN_SHADE_BLUE_RATIO = 1.15
_MIN_DEEP_SHADE_BLUE_RATIO = 1.4

# Dryness, in reflectance.
_PRIOR_WATER_DRYNESS = -0.03
_PRIOR_LAND_DRYNESS = 0.12
_PRIOR_LAND_DEVIATION = 0.03
_DEVIATION_FLOOR = 0.01  # Added to the deviation, so that noise on uniform land is not significant.

# Selected by benchmarks/accuracy/water.py.
_CONTRAST_WEIGHT = 0.25  # Wetness per standard deviation.
_MAX_DRY_WETNESS = 0.4
_MAX_DRY_WETNESS_WITHOUT_SWIR = 0.1  # Flooded vegetation is bright in the near infrared.

# The threshold's position from the water level (0) to the land level (1). Haze moves flooded crops towards water.
_CLEAR_THRESHOLD_FRACTION = 0.6
_HAZY_THRESHOLD_FRACTION = 0.36


def compute_optical_flags(
    planes: Sequence[NDArray[Any]],
    units: NDArray[float32],
    missing: NDArray[np.bool_] | None,
    has_blue: bool,
    *,
    has_swir: bool = True,
) -> NDArray[np.uint8]:
    """Compute the pixel flags of one window.

    ``planes`` are the green, near-infrared, short-wave infrared and blue bands. One infrared band may replace the
    other, and green may replace blue. ``units`` has shape (4, 2): the scale and offset of each plane to reflectance.
    """
    is_valid = np.ones(planes[0][SUBSAMPLE].shape, bool) if missing is None else ~missing[SUBSAMPLE]
    if not is_valid.any():
        return np.full(planes[0].shape, OCCLUDED, np.uint8)
    green, nir, swir = (
        np.where(is_valid, plane[SUBSAMPLE], 0).astype(float32) * scale + offset
        for plane, (scale, offset) in zip(planes[:3], units, strict=False)
    )

    haze = _estimate_haze(green[is_valid])
    green = green - haze
    infrared = (nir + swir) / 2
    dryness = infrared - green

    is_water = is_valid & (infrared < green + 0.01) & (infrared < _MAX_WATER_INFRARED)
    is_land = is_valid & (infrared > 1.2 * green + 0.04) & (infrared < 1)  # Above 1 is saturated.
    water_level = estimate_level(dryness[is_water], _PRIOR_WATER_DRYNESS)
    land_level = estimate_level(dryness[is_land], _PRIOR_LAND_DRYNESS)
    fraction = np.interp(haze, (0, _MAX_HAZE), (_CLEAR_THRESHOLD_FRACTION, _HAZY_THRESHOLD_FRACTION))
    threshold = water_level + fraction * (land_level - water_level)

    land_green = estimate_level(green[is_land], _PRIOR_LAND_GREEN)
    cloud_margin = 0 if has_blue else _NO_BLUE_CLOUD_MARGIN
    max_dry_wetness = _MAX_DRY_WETNESS if has_swir else _MAX_DRY_WETNESS_WITHOUT_SWIR
    levels = np.array([haze, threshold, land_green, cloud_margin, max_dry_wetness], float32)

    land = estimate_land_statistics(dryness, is_land, LandStatistics(_PRIOR_LAND_DRYNESS, _PRIOR_LAND_DEVIATION))
    # One value per column lets the kernel's inner loop vectorise.
    land_dryness = np.repeat(land.mean, CELL_SIZE, axis=1)
    contrast_weights = np.repeat(_CONTRAST_WEIGHT / (land.deviation + _DEVIATION_FLOOR), CELL_SIZE, axis=1)
    return _flag_pixels(planes[0], planes[1], planes[2], planes[3], units, levels, land_dryness, contrast_weights)


def _estimate_haze(green: NDArray[float32]) -> float32:
    """Estimate the green reflectance of the atmosphere from the darkest pixels."""
    dark_rank = green.size // 5000
    darkest_green = np.partition(green, dark_rank)[dark_rank]
    return float32(np.clip(darkest_green - _MIN_CLEAR_GREEN, 0, _MAX_HAZE))


@compile_kernel
def _flag_pixels(
    green_plane: NDArray[Any],
    nir_plane: NDArray[Any],
    swir_plane: NDArray[Any],
    blue_plane: NDArray[Any],
    units: NDArray[float32],
    levels: NDArray[float32],
    land_dryness: NDArray[float32],
    contrast_weights: NDArray[float32],
) -> NDArray[np.uint8]:
    """``land_dryness`` and ``contrast_weights`` have one row per `CELL_SIZE` rows of the planes."""
    flags = np.empty(green_plane.shape, np.uint8)
    haze, threshold, land_green, cloud_margin, max_dry_wetness = levels
    green_scale, nir_scale, swir_scale, blue_scale = units[:, 0]
    green_offset, nir_offset, swir_offset, blue_offset = units[:, 1]
    for row in range(green_plane.shape[0]):
        cell_row = row // CELL_SIZE
        for col in range(green_plane.shape[1]):
            observed_green = float32(green_plane[row, col]) * green_scale + green_offset
            green = observed_green - haze
            nir = float32(nir_plane[row, col]) * nir_scale + nir_offset
            blue = float32(blue_plane[row, col]) * blue_scale + blue_offset
            swir = float32(swir_plane[row, col]) * swir_scale + swir_offset
            infrared = (nir + swir) * float32(0.5)
            dryness = infrared - green

            is_water_like = _is_water_like(observed_green, green, nir, swir)
            is_shaded = _is_shaded_land(blue, observed_green, nir, swir)
            is_seed = is_water_like & (not is_shaded)
            # Turbid water is bright in the near infrared, and brighter than land in green.
            is_turbid = (green > land_green) & (swir < green + float32(0.01))
            is_deeply_shaded = is_shaded & (blue > float32(_MIN_DEEP_SHADE_BLUE_RATIO) * observed_green)
            is_candidate = (is_water_like | is_turbid | (dryness < threshold)) & (not is_deeply_shaded)

            contrast = (land_dryness[cell_row, col] - dryness) * contrast_weights[cell_row, col]
            wetness = _compute_water_index(green, swir) + contrast
            is_uncertain = is_water_like | (wetness > max_dry_wetness)

            is_dark = (infrared < float32(_MAX_SHADOW_INFRARED)) & (green < land_green)
            is_white = (nir > float32(_MIN_CLOUD_NIR)) & (blue > float32(0.92) * green)
            is_cloud = is_white & (blue > float32(_MIN_CLOUD_BLUE) + cloud_margin)
            is_haze = is_white & (blue > float32(_MIN_HAZE_BLUE) + cloud_margin)
            water_flags = SEED * is_seed + CANDIDATE * is_candidate + UNCERTAIN * is_uncertain
            flags[row, col] = water_flags + DARK * is_dark + CLOUD * is_cloud + HAZE * is_haze
    return flags


@compile_inline
def _is_water_like(observed_green: float32, green: float32, nir: float32, swir: float32) -> np.bool_:
    """Return whether a pixel is as dark in the infrared as open water. ``green`` is corrected for haze."""
    infrared = (nir + swir) * float32(0.5)
    is_clear = (infrared < float32(_MAX_WATER_INFRARED)) & ((infrared < green + float32(0.01)) | (nir < green))
    # In a window of open water, the haze estimate includes the water's own reflectance.
    is_hazy = (nir < float32(1.15) * observed_green) & (swir < float32(0.7) * observed_green)
    return is_clear | (is_hazy & (infrared < float32(_MAX_HAZY_WATER_INFRARED)))


@compile_inline
def _is_shaded_land(blue: float32, green: float32, nir: float32, swir: float32) -> np.bool_:
    """Return whether a pixel resembles vegetation or snow in shadow: blue with skylight, and bright in the NIR.

    Sun glint on water is also blue and bright in the NIR, but about as bright in the short-wave infrared.
    """
    is_blue = blue > float32(_MIN_SHADE_BLUE_RATIO) * green
    return is_blue & (nir > float32(0.7) * green) & (nir > float32(_MIN_SHADED_LAND_NIR)) & (swir < float32(0.75) * nir)


@compile_inline
def _compute_water_index(green: float32, swir: float32) -> float32:
    """Return the MNDWI at a fixed haze, so that surface and top-of-atmosphere reflectance share one threshold."""
    hazy_green = max(green, float32(0)) + float32(_MAX_HAZE)
    return (hazy_green - swir) / (hazy_green + max(swir, float32(0)))
