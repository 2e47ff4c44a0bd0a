"""Conversion of a file, Pillow image or array to the pixels that a model scores."""

import os
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sipcv._compute.gpu import to_host
from sipcv._compute.image_conversion import ImageLike, to_uint8
from sipcv._types import BoundingBox, FilePath
from sipcv.errors import Unusable
from sipcv.features.border_detection import find_content_box
from sipcv.io.media.image import (
    check_integer_scale,
    compute_reduction_factor,
    downsample_image,
    read_image,
    to_oriented_array,
)

MIN_IMAGE_SIZE = 24
_MAX_ASPECT_RATIO = 40
_MAX_BLANK_DEVIATION = 2.0  # In grey levels. It covers the sensor noise under a lens cap.
_MIN_AREA_FRACTION = 0.7  # A crop with less than this fraction of the requested area is decoded again, larger.


class PreprocessedImage(NamedTuple):
    """An image with and without its borders, such as letterbox bars or a screenshot's interface.

    Attributes
    ----------
    uncropped : uint8 array
        The complete image.
    cropped : uint8 array
        The content of ``box``, possibly at a higher resolution. It is ``uncropped`` if there are no borders.
    box : BoundingBox
        The position of ``cropped``, in the coordinates of ``uncropped``.
    """

    uncropped: NDArray[np.uint8]
    cropped: NDArray[np.uint8]
    box: BoundingBox

    def get_pixels(self, crop_borders: bool) -> NDArray[np.uint8]:
        return self.cropped if crop_borders else self.uncropped


def preprocess_image(source: FilePath | ImageLike, area: int | None, approximate: bool = False) -> PreprocessedImage:
    """Load an image at about ``area`` pixels and crop its borders. Raise `Unreadable` if it cannot be scored.

    With ``area=None``, the image keeps its size. ``approximate`` is passed to `read_image`.
    """
    pixels = load_usable_pixels(source, area, approximate)
    height, width = pixels.shape[:2]
    full_box = BoundingBox(left=0, top=0, right=width, bottom=height)
    box = find_content_box(pixels)
    if box.area == full_box.area:
        return PreprocessedImage(pixels, pixels, full_box)

    detailed_pixels = pixels
    if area and box.area < _MIN_AREA_FRACTION * area <= full_box.area:
        detailed_pixels = _load_pixels(source, area * full_box.area // box.area, approximate)
    scale = round(detailed_pixels.shape[1] / width)
    cropped = detailed_pixels[box.top * scale : box.bottom * scale, box.left * scale : box.right * scale]
    cropped = np.ascontiguousarray(cropped)
    if not is_usable(cropped):
        return PreprocessedImage(pixels, pixels, full_box)
    return PreprocessedImage(pixels, cropped, box)


def load_usable_pixels(source: FilePath | ImageLike, area: int | None, approximate: bool = False) -> NDArray[np.uint8]:
    pixels = _load_pixels(source, area, approximate)
    check_usable(pixels)
    return pixels


def check_usable(pixels: NDArray[np.uint8]) -> None:
    """Raise `Unusable` if an image is too small, too narrow or blank."""
    height, width = pixels.shape[:2]
    if min(height, width) < MIN_IMAGE_SIZE:
        raise Unusable(f"too small to score: under {MIN_IMAGE_SIZE} pixels on one side", "tiny")
    if max(height, width) > _MAX_ASPECT_RATIO * min(height, width):
        raise Unusable(f"too narrow to score: the aspect ratio is over {_MAX_ASPECT_RATIO}", "tiny")
    # The deviation of every 16th row is at most four times that of the image, so most photos need only this sample.
    may_be_blank = _compute_max_deviation(pixels[::16]) < 4 * _MAX_BLANK_DEVIATION
    if may_be_blank and _compute_max_deviation(pixels) < _MAX_BLANK_DEVIATION:
        raise Unusable("blank: a uniform colour")


def is_usable(pixels: NDArray[np.uint8]) -> bool:
    try:
        check_usable(pixels)
    except Unusable:
        return False
    return True


def _load_pixels(source: FilePath | ImageLike, area: int | None, approximate: bool) -> NDArray[np.uint8]:
    """Downsample a file, Pillow image or array by the same method, so that all three get the same scores."""
    if isinstance(source, str | os.PathLike):
        return read_image(source, area, approximate=approximate)
    if isinstance(source, Image.Image):
        check_integer_scale(source)
        return to_oriented_array(source, compute_reduction_factor(source.width, source.height, area))
    pixels = to_uint8(to_host(source), check_scale=True)
    factor = compute_reduction_factor(pixels.shape[1], pixels.shape[0], area)
    return pixels if factor == 1 else downsample_image(Image.fromarray(pixels), factor)


def _compute_max_deviation(pixels: NDArray[np.uint8]) -> float:
    """Return the largest standard deviation of any channel."""
    _, deviations = cv2.meanStdDev(pixels)
    return float(max(deviations.flat))
