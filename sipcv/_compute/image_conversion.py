"""Validation of input images and their conversion to 8-bit greyscale or RGB arrays."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from sipcv._compute.gpu import get_namespace, is_on_gpu, move_to_device, to_host

MAX_PIXELS = 500_000_000
"""Larger than any camera image: pixel-shift composites reach 400 million pixels."""

ImageLike = ArrayLike | Image.Image
"""Functions with a GPU path also accept a CuPy array or a Torch tensor."""

_BACKGROUND_LEVEL = 255  # Transparent pixels are composited over white, as on a web page.
_MAX_14_BIT_VALUE = 2**14 - 1
_MAX_16_BIT_VALUE = 2**16 - 1
_MIN_BRIGHT_FRACTION = 0.01  # Fewer values above 14 bits may be hot pixels, or clouds in a reflectance image.
_RESCALING_ADVICE = "divide by their full scale, such as 4095 for 12 bits, 10000 for reflectance or 65535 for 16 bits"


def to_grey(image: ImageLike) -> NDArray[np.uint8]:
    """Convert ``image`` to a contiguous uint8 array of shape (height, width). Its scale must be unambiguous."""
    pixels = to_uint8(image, check_scale=True)
    if pixels.ndim == 2:
        return pixels
    if is_on_gpu(pixels):  # OpenCV's fixed-point weights, so that both devices produce identical values.
        red, green, blue = (pixels[..., channel].astype(np.uint32) for channel in range(3))
        return ((9798 * red + 19235 * green + 3735 * blue + 16384) >> 15).astype(np.uint8)
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)) if pixels.size else pixels[..., 0]


def to_rgb(image: ImageLike) -> NDArray[np.uint8]:
    """Convert ``image`` to a contiguous uint8 array of shape (height, width, 3). Its scale must be unambiguous."""
    pixels = to_uint8(image, check_scale=True)
    return pixels if pixels.ndim == 3 else get_namespace(pixels).dstack([pixels] * 3)


def to_uint8(image: ImageLike, *, check_scale: bool = False) -> NDArray[np.uint8]:
    """Convert ``image`` to a contiguous uint8 array, greyscale or RGB like the input, composited over white.

    ``check_scale`` rejects integers that appear to have a lower full scale than their dtype implies. It needs the
    whole image: a strip of one can be dark.
    """
    if type(image) is np.ndarray and image.dtype == np.uint8 and image.ndim > 1 and image.shape[2:] in ((), (3,)):
        check_image_size(*image.shape[:2])  # Scoring converts each photo several times, so this case returns early.
        return np.ascontiguousarray(image)
    if isinstance(image, Image.Image):
        pixels = _from_pillow(image)
    else:
        pixels = get_namespace(image).asarray(move_to_device(image, None))
    if pixels.dtype.kind not in "buif":
        raise TypeError(f"an image must be a numeric array or a Pillow image, got {type(image).__name__}")
    if pixels.ndim != 2 and not (pixels.ndim == 3 and 1 <= pixels.shape[2] <= 4):
        raise ValueError(f"an image must have shape (height, width) or (height, width, 1 to 4), got {pixels.shape}")
    check_image_size(*pixels.shape[:2])
    if check_scale:
        _check_full_scale(pixels)
    pixels = _rescale_to_uint8(pixels)
    if pixels.ndim == 3 and pixels.shape[2] in (2, 4):
        alpha = pixels[..., -1:].astype(np.uint16)
        pixels = ((pixels[..., :-1] * alpha + _BACKGROUND_LEVEL * (255 - alpha) + 127) // 255).astype(np.uint8)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    return get_namespace(pixels).ascontiguousarray(pixels)


def resize_to_square(image: ImageLike, size: int) -> NDArray[np.uint8]:
    """Resize ``image`` to an RGB array of shape (size, size, 3), without cropping."""
    return np.array(Image.fromarray(to_rgb(image)).resize((size, size), Image.Resampling.BICUBIC))


def resize_to_area(pixels: NDArray[np.uint8], area: int) -> NDArray[np.uint8]:
    """Resize to an RGB image of about ``area`` pixels, so that the descriptor count is independent of the shape."""
    height, width = pixels.shape[:2]
    scale = math.sqrt(area / (height * width))
    size = round(width * scale), round(height * scale)
    if size == (width, height):
        return to_rgb(pixels)
    if scale >= 1:
        return to_rgb(cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR))
    from sipcv._compute.area_resize import resize_by_area  # It imports Numba, which reading an image does not need.

    return to_rgb(resize_by_area(pixels, *size))


def to_mask(mask: ArrayLike, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Convert ``mask``, which must have the image's ``shape``, to a uint8 array that is 1 where it is non-zero."""
    is_nonzero = np.ascontiguousarray(np.asarray(to_host(mask)) != 0)
    if is_nonzero.shape != shape:
        raise ValueError(f"the mask has shape {np.shape(mask)}, but the image has shape {shape}")
    return is_nonzero.view(np.uint8)


def check_image_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"too large: {width}x{height} pixels, and the limit is {MAX_PIXELS // 10**6} million")


def _from_pillow(image: Image.Image) -> NDArray[Any]:
    if image.mode.startswith(("I", "F")):  # `Image.convert` would clip these modes to white.
        pixels = np.asarray(image)
        if image.mode == "I" and pixels.size and pixels.min() >= 0 and 255 < pixels.max() <= 65535:
            pixels = pixels.astype(np.uint16)
        if "transparency" in image.info and pixels.dtype.itemsize == 2:
            pixels = np.where(pixels == image.info["transparency"], np.uint16(_BACKGROUND_LEVEL * 257), pixels)
        return pixels
    if image.has_transparency_data:
        mode = "RGBA"
    elif image.mode in ("1", "L"):
        mode = "L"
    else:
        mode = "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _check_full_scale(pixels: NDArray[Any]) -> None:
    """Raise ValueError if integer ``pixels`` would become nearly black. A dark image and a low bit depth look alike."""
    if pixels.dtype.kind not in "ui" or pixels.dtype == np.uint8 or pixels.size == 0:
        return
    has_alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
    values = pixels[..., :-1] if has_alpha else pixels
    minimum = values.min().item()
    maximum = values.max().item()
    if minimum == maximum:
        return
    if (minimum, maximum) == (0, 1):
        raise ValueError(f"the {pixels.dtype} pixels are all 0 or 1, which is black; convert a mask to bool")
    if pixels.dtype.kind != "u" or pixels.dtype.itemsize != 2:
        return
    bright_count = int(((values > _MAX_14_BIT_VALUE) & (values < _MAX_16_BIT_VALUE)).sum())  # 65535 may be no data.
    # Multiples of 257 are 8-bit values that were widened to the full scale.
    if bright_count < _MIN_BRIGHT_FRACTION * values.size and (values % 257).any():
        raise ValueError(
            f"uint16 pixels have a full scale of 65535, but these lie in {minimum}..{maximum}, with under 1% of "
            f"them in 16384..65534; {_RESCALING_ADVICE}, and clip to 0..1"
        )


def _rescale_to_uint8(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    dtype = pixels.dtype
    if dtype == np.uint8 or pixels.size == 0:
        return pixels.astype(np.uint8, copy=False)
    if dtype.kind == "b":
        return pixels.astype(np.uint8) * np.uint8(255)
    if dtype.kind == "u" and dtype.itemsize == 2:
        return ((pixels.astype(np.uint32) + 128) // 257).astype(np.uint8)
    minimum = pixels.min().item()
    maximum = pixels.max().item()
    if dtype.kind != "f":
        if minimum < 0 or maximum > 255:
            raise ValueError(f"{dtype} pixels must lie in 0..255, got {minimum}..{maximum}; {_RESCALING_ADVICE}")
        return pixels.astype(np.uint8)
    if np.isnan(minimum):
        raise ValueError("the image contains NaN")
    if minimum < -0.5 / 255 or maximum > 1 + 0.5 / 255:  # Tolerate rounding error in the caller's arithmetic.
        raise ValueError(f"float pixels must lie in 0..1, got {minimum:g}..{maximum:g}; divide by their full scale")
    return get_namespace(pixels).rint(pixels.astype(np.float32) * 255).clip(0, 255).astype(np.uint8)
