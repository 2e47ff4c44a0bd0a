"""Comparison of the aligned pixels, which tells a shared scene from a shared overlay or a repeated pattern."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import fft

from sipcv.features._registration.alignment import AlignedPair

_CORRELATION_WINDOW = (13, 13)
_MIN_CORRELATION = 0.6
_MIN_WEAK_CORRELATION = 0.3
_MAJORITY_WINDOW = (35, 35)
_MIN_TEXTURE_VARIANCE = 0.25
_MARGIN_FRACTION = 0.4  # Of the distance from the edge of the overlap to its centre.
_BACKGROUND_PERCENT = 35
_MAX_BACKGROUND_SPREAD = 0.04  # As a fraction of the range of grey levels.
_PEAK_RADIUS = 3
_MIN_SHIFTED_OVERLAP = 0.4


@dataclass(frozen=True)
class Agreement:
    """Fractions of the overlap. The rest of it is uniform in at least one image, such as sky or calm water."""

    coverage: float
    """Where the two textures correlate."""
    central_coverage: float
    """The same, for the overlap without its margins."""
    conflict: float
    """Where both images have texture, and it does not correlate."""
    is_graphic: bool
    """Whether the correlated part is mostly one grey level, as text on a plain background is."""


def measure_agreement(pair: AlignedPair) -> Agreement:
    source_variance = cv2.blur(pair.source * pair.source, _CORRELATION_WINDOW)
    target_variance = cv2.blur(pair.target * pair.target, _CORRELATION_WINDOW)
    covariance = cv2.blur(pair.source * pair.target, _CORRELATION_WINDOW)
    is_textured = (np.minimum(source_variance, target_variance) > _MIN_TEXTURE_VARIANCE) & pair.is_valid
    correlation = covariance / np.sqrt(np.abs(source_variance * target_variance) + 1e-6)
    # Speckle and seasonal change weaken the correlation. Chance rarely raises it in most of a neighbourhood.
    is_weakly_correlated = is_textured & (correlation > _MIN_WEAK_CORRELATION)
    is_majority = cv2.blur(is_weakly_correlated.astype(np.float32), _MAJORITY_WINDOW) > 0.5
    is_correlated = (correlation > _MIN_CORRELATION) | is_majority
    is_agreeing = is_textured & is_correlated
    is_central = _find_central_pixels(pair.is_valid)
    valid_count = max(int(pair.is_valid.sum()), 1)
    return Agreement(
        coverage=float(is_agreeing.sum() / valid_count),
        central_coverage=float((is_agreeing & is_central).sum() / max(int(is_central.sum()), 1)),
        conflict=float((is_textured & ~is_correlated).sum() / valid_count),
        is_graphic=_has_plain_background(pair.source_grey[is_agreeing]),
    )


def measure_ambiguity(pair: AlignedPair) -> float:
    """Return the highest correlation at a second peak, relative to the correlation at zero shift.

    It is near 1 if what the images share is periodic, such as a chessboard or a tiled watermark.
    """
    shape = tuple(fft.next_fast_len(int(1.6 * size) + 1, real=True) for size in pair.is_valid.shape)
    mask = pair.is_valid.astype(np.float32)
    counts = _correlate_arrays(mask, mask, shape)
    products = _correlate_arrays(pair.source, pair.target, shape)
    centre = (shape[0] // 2, shape[1] // 2)
    if products[centre] <= 0:
        return 1.0
    correlations = products / np.maximum(counts, 1)
    is_peak = correlations >= cv2.dilate(correlations, np.ones((5, 5), np.uint8))
    is_peak &= counts > _MIN_SHIFTED_OVERLAP * counts[centre]
    is_peak[tuple(slice(max(index - _PEAK_RADIUS, 0), index + _PEAK_RADIUS + 1) for index in centre)] = False
    return float(correlations[is_peak].max(initial=0) / correlations[centre])


def _has_plain_background(levels: NDArray[np.float32]) -> bool:
    if not levels.size:
        return False
    percentiles = np.sort(levels)[np.arange(1, 100) * levels.size // 100]
    spreads = percentiles[_BACKGROUND_PERCENT:] - percentiles[:-_BACKGROUND_PERCENT]
    return bool(spreads.min() < _MAX_BACKGROUND_SPREAD * np.ptp(percentiles))


def _find_central_pixels(is_valid: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the valid pixels that are away from the convex hull of all of them."""
    contours, _ = cv2.findContours(is_valid.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return is_valid
    hull = cv2.convexHull(np.concatenate(contours))[:, 0]
    centre = np.argwhere(is_valid[::2, ::2]).mean(axis=0)[::-1] * 2 if is_valid[::2, ::2].any() else hull[0]
    central = np.zeros(is_valid.shape, np.uint8)
    cv2.fillConvexPoly(central, np.rint(hull + _MARGIN_FRACTION * (centre - hull)).astype(np.int32), (1,))
    return is_valid & (central > 0)


def _correlate_arrays(first: NDArray[Any], second: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return the cross-correlation after padding to ``shape``, with zero shift at the centre."""
    spectrum = fft.rfft2(first, shape).conj() * fft.rfft2(second, shape)
    return np.asarray(fft.fftshift(fft.irfft2(spectrum, shape)))
