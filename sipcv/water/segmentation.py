"""Class codes, and the segmentation of open water in one window of an optical image by seeded region growing.

Pixels that are water with high confidence are seeds. A pixel near a seed is also water if it passes a threshold about
midway between the window's land and water levels. The threshold therefore adapts to haze, silt and soil, and a window
without seeds contains no water. Any other pixel is dry unless it is occluded or uncertain.

`compute_optical_flags` assigns bit flags to each pixel, and `segment_water` converts the flags to class codes.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

# Class codes.
DRY = 0
WATER = 1
NO_DATA = 255  # Unobserved or uncertain.

# Pixel flags.
SEED = 1 << 0
CANDIDATE = 1 << 1  # Water if it is within `_GROWTH_RADIUS` of a seed.
DARK = 1 << 2  # Indistinguishable from cloud shadow.
CLOUD = 1 << 3
HAZE = 1 << 4
OCCLUDED = 1 << 5
UNCERTAIN = 1 << 6  # Possibly water, so never dry.

MARGIN = 16
"""The radius, in pixels, of the neighbourhood that `segment_water` reads."""

SUBSAMPLE = np.s_[::4, ::4]
"""The pixels from which a window's statistics are estimated."""

_PIXELS_PER_SAMPLE = 16
_PRIOR_PIXEL_COUNT = 200  # The weight of a prior level, in pixels of the window.
_GROWTH_RADIUS = 6
_MIN_SEED_COUNT = 3  # In a 3×3 neighbourhood.
_MIN_CLOUD_SIZE = 5


def segment_water(flags: NDArray[np.uint8], shadow_mask: NDArray[np.bool_] | None) -> NDArray[np.uint8]:
    """Convert pixel flags to class codes.

    Dark ground resembles clear water, so it becomes `NO_DATA` inside ``shadow_mask``, where cloud shadow is possible.
    """
    is_occluded = _find_occlusions(flags, shadow_mask)
    is_uncertain = (flags & UNCERTAIN) > 0
    seeds = (flags & SEED) * ~is_occluded
    if not seeds.any():
        return encode_mask(is_occluded | is_uncertain, NO_DATA)
    seeds *= cv2.boxFilter(seeds, -1, (3, 3), normalize=False) >= _MIN_SEED_COUNT
    near_seed = _dilate_mask(seeds, _GROWTH_RADIUS)
    water = near_seed & (flags // CANDIDATE)
    return water | encode_mask(is_occluded | (is_uncertain & (water == 0)), NO_DATA)


def estimate_level(samples: NDArray[Any], prior: float) -> float:
    """Return the median of ``samples``, which come from `SUBSAMPLE`, shrunk towards ``prior``."""
    pixel_count = _PIXELS_PER_SAMPLE * len(samples)
    stride = len(samples) // 4000 + 1
    median = float(np.median(samples[::stride])) if pixel_count else 0
    return (median * pixel_count + prior * _PRIOR_PIXEL_COUNT) / (pixel_count + _PRIOR_PIXEL_COUNT)


def encode_mask(mask: NDArray[np.bool_], value: int) -> NDArray[np.uint8]:
    """Return ``value`` where ``mask`` is true, and 0 elsewhere."""
    return mask.view(np.uint8) * np.uint8(value)


def _find_occlusions(flags: NDArray[np.uint8], shadow_mask: NDArray[np.bool_] | None) -> NDArray[np.bool_]:
    occluded = flags & OCCLUDED
    clouds: Any = flags & CLOUD
    if clouds.any():
        clouds = cv2.erode(clouds, _make_square_kernel(_MIN_CLOUD_SIZE // 2))  # Removes white roofs.
        is_near_cloud = _dilate_mask(clouds, MARGIN - 2) > 0
        occluded |= _dilate_mask(clouds, _MIN_CLOUD_SIZE) | (flags & HAZE) * is_near_cloud
    if shadow_mask is not None:
        occluded |= (flags & DARK) * shadow_mask
    return occluded > 0


def _dilate_mask(mask: NDArray[Any], radius: int) -> NDArray[np.uint8]:
    return np.asarray(cv2.dilate(mask, _make_square_kernel(radius)), np.uint8)


def _make_square_kernel(radius: int) -> NDArray[np.uint8]:
    size = 2 * radius + 1
    return np.ones((size, size), np.uint8)
