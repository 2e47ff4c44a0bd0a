"""Comparison of a registered query with the thumbnail of an indexed image.

Keypoints show that two images share something. This shows whether it is the photo, or a logo, banner or template.
"""

import math
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv.retrieval.records import THUMBNAIL_SIZE

_OVERSAMPLING = 3
_NOISE_VARIANCE = 1.0  # In squared grey levels, after the high-pass filter.
_MIN_CORRELATION = 0.7
_MAX_CONFLICT_CORRELATION = 0.4
# The range of the grey levels in a 3×3 neighbourhood separates flat fills and the edges of text from photos.
_MAX_FLAT_RANGE = 0
_MIN_TEXT_RANGE = 100
_MIN_FLAT_FRACTION = 0.5
_MIN_TEXT_FRACTION = 0.12
_MIN_COVERAGE = 240  # Of 255: the part of a thumbnail pixel that must be inside the query.
_BLOCK_SIZE = 16
# The two low bits of a thumbnail pixel.
_FLAT_BIT = 1
_TEXT_BIT = 2
_LEVEL_BITS = 0xFC


class Agreement(NamedTuple):
    """Areas in thumbnail pixels. A pixel without texture in either image is in none of them.

    The images agree in ``graphic_area``, near flat fills; in ``edge_area``, near edges as strong as those of text; and
    in ``photo_area``, elsewhere. They differ in ``occluded_area``, where one has text or a flat fill, and in
    ``conflict_area``, elsewhere. ``central_fraction`` is the agreeing fraction of the middle quarter of the shared
    region. ``block_fraction`` is the best balance of agreement and conflict in any square of `_BLOCK_SIZE` pixels,
    which is wider than a banner.
    """

    photo_area: int
    edge_area: int
    graphic_area: int
    conflict_area: int
    occluded_area: int
    central_fraction: float
    block_fraction: float


class QueryImage:
    """A grey query image, with the derived images that its candidates share."""

    def __init__(self, grey: NDArray[np.uint8]) -> None:
        self.grey = grey
        self.aspect_ratio = grey.shape[1] / grey.shape[0]

    @cached_property
    def _pyramid(self) -> list[NDArray[np.uint8]]:
        """Three levels, whose channels are the grey level and the masks of flat pixels, of text and of the image."""
        channels = [self.grey, *_find_graphics(self.grey), np.full_like(self.grey, 255)]
        levels = [np.asarray(cv2.merge(channels), np.uint8)]
        for _ in range(2):
            height, width = levels[-1].shape[:2]
            levels.append(np.asarray(cv2.resize(levels[-1], (max(width // 2, 1), max(height // 2, 1))), np.uint8))
        return levels

    def warp_to_thumbnail(self, matrix: NDArray[np.float64], scale: float) -> NDArray[np.uint8]:
        """Resample to the thumbnail's grid. ``scale`` is the size of the query relative to the indexed image."""
        size = _OVERSAMPLING * THUMBNAIL_SIZE
        step = math.sqrt(self.grey.size) / (scale * size)
        level = self._pyramid[min(round(math.log2(max(step, 1))), 2)]
        height, width = level.shape[:2]
        from_pixels = np.array([[1 / width, 0, 0.5 / width], [0, 1 / height, 0.5 / height], [0, 0, 1]])
        to_pixels = np.array([[size, 0, -0.5], [0, size, -0.5], [0, 0, 1]])
        warped = cv2.warpPerspective(level, to_pixels @ matrix @ from_pixels, (size, size))
        return _reduce_to_thumbnail(warped)


def make_thumbnail(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Resize to a square of `THUMBNAIL_SIZE` pixels, with flags for flat fills and text in the two low bits."""
    size = 2 * _OVERSAMPLING * THUMBNAIL_SIZE
    planes = [grey, *_find_graphics(grey)]
    levels, flat, text = (_reduce_to_thumbnail(cv2.resize(plane, (size, size))) for plane in planes)
    flags = _FLAT_BIT * (flat > 255 * _MIN_FLAT_FRACTION) + _TEXT_BIT * (text > 255 * _MIN_TEXT_FRACTION)
    return (levels & _LEVEL_BITS) | flags.astype(np.uint8)


def _reduce_to_thumbnail(pixels: cv2.typing.MatLike) -> NDArray[np.uint8]:
    return np.asarray(cv2.resize(pixels, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA))


def _find_graphics(grey: NDArray[np.uint8]) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Return the masks, of 0 and 255, of flat pixels and of the edges of text."""
    local_range = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    _, flat = cv2.threshold(local_range, _MAX_FLAT_RANGE, 255, cv2.THRESH_BINARY_INV)
    _, text = cv2.threshold(local_range, _MIN_TEXT_RANGE, 255, cv2.THRESH_BINARY)
    return np.asarray(flat), np.asarray(text)


def measure_agreement(warped: NDArray[np.uint8], thumbnail: NDArray[np.uint8]) -> Agreement:
    """Classify each shared pixel by the local correlation of the images."""
    is_shared = warped[..., 3] >= _MIN_COVERAGE
    query = (warped[..., 0] * (255 / np.maximum(warped[..., 3], 1))).astype(float32)
    indexed = (thumbnail & _LEVEL_BITS).astype(float32)
    is_text = (warped[..., 2] > 255 * _MIN_TEXT_FRACTION) | (thumbnail & _TEXT_BIT > 0)
    is_query_flat = warped[..., 1] > 255 * _MIN_FLAT_FRACTION
    is_indexed_flat = thumbnail & _FLAT_BIT > 0
    correlation = _correlate_locally(query, indexed, is_shared)
    # A caption also lowers the correlation of the pixels around it, so they are compared again without it.
    is_occluded = (is_text | (is_query_flat != is_indexed_flat)) & (correlation < _MIN_CORRELATION)
    if is_occluded.any():
        correlation = _correlate_locally(query, indexed, is_shared & ~is_occluded)
    is_agreeing = correlation >= _MIN_CORRELATION
    is_conflicting = correlation < _MAX_CONFLICT_CORRELATION
    is_graphic = is_agreeing & _dilate_mask(is_query_flat | is_indexed_flat, 5)
    is_edge = is_agreeing & ~is_graphic & _dilate_mask(is_text, 3)
    is_photo = is_agreeing & ~is_graphic & ~is_edge

    left, top, width, height = cv2.boundingRect(is_shared.view(np.uint8))
    centre = np.s_[top + height // 4 : top + height - height // 4, left + width // 4 : left + width - width // 4]
    central_agreement = np.count_nonzero(is_agreeing[centre])
    central_difference = np.count_nonzero((is_conflicting | is_occluded)[centre])
    balance = is_photo + is_edge * float32(0.5) - is_conflicting * float32(3)
    block_means = cv2.blur(balance, (_BLOCK_SIZE, _BLOCK_SIZE), borderType=cv2.BORDER_CONSTANT)
    return Agreement(
        photo_area=int(np.count_nonzero(is_photo)),
        edge_area=int(np.count_nonzero(is_edge)),
        graphic_area=int(np.count_nonzero(is_graphic)),
        conflict_area=int(np.count_nonzero(is_conflicting)),
        occluded_area=int(np.count_nonzero(is_occluded)),
        central_fraction=float(central_agreement / (central_agreement + central_difference + 1)),
        block_fraction=float(block_means.max()),
    )


def _dilate_mask(mask: NDArray[np.bool_], size: int) -> NDArray[np.bool_]:
    return np.asarray(cv2.dilate(mask.view(np.uint8), np.ones((size, size), np.uint8))).view(bool)


def _correlate_locally(first: NDArray[float32], second: NDArray[float32], mask: NDArray[np.bool_]) -> NDArray[float32]:
    """Return the correlation of the high-pass filtered images, or NaN outside ``mask`` and without texture."""
    weights = mask.astype(float32)
    counts = np.maximum(cv2.blur(weights, (3, 3)), 1e-3)
    details: list[NDArray[float32]] = []
    is_textured = np.zeros_like(mask)
    for image in (first, second):
        detail = (image - cv2.blur(image * weights, (3, 3)) / counts) * weights
        energy = np.abs(cv2.blur(detail * detail, (3, 3))) / counts
        is_textured |= energy > 3 * _NOISE_VARIANCE
        # Normalise the contrast, so that one shared edge does not dominate its window.
        details.append(np.asarray(detail / np.sqrt(energy + 4 * _NOISE_VARIANCE), float32))
    first, second = details
    energies = cv2.blur(first * first, (5, 5)) * cv2.blur(second * second, (5, 5))
    correlation = cv2.blur(first * second, (5, 5)) / np.sqrt(np.abs(energies) + 1e-6)
    return np.where(mask & is_textured, correlation, float32(np.nan))
