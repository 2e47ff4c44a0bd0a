"""Copying of pixels between row-major and spiral order, and selection of the layer."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sipcv._compute.buffer_pool import allocate_pooled
from sipcv._compute.gpu import get_namespace, is_on_gpu, move_to_device
from sipcv._compute.image_conversion import ImageLike, to_uint8
from sipcv.sip.addressing import layer_for
from sipcv.sip.block_copy import copy_pixels_on_cpu
from sipcv.sip.layout import MAX_LAYER, SpiralArray, check_layer, to_numeric_array, to_spiral_array

_MAX_TILE_LAYER = 5
# A padding ratio is the size of the spiral array divided by the size of the image.
_MAX_TILED_PADDING_RATIO = 1.3
# Above this layer, the padding ratio is limited to save memory. Every common aspect ratio is within the limit.
_MAX_UNCHECKED_LAYER = 7
_MAX_PADDING_RATIO = 20


def convert_to_vector(pixels: NDArray[Any], batch: bool, layer: int | None) -> NDArray[Any]:
    height, width = pixels.shape[1:3] if batch else pixels.shape[:2]
    min_layer = layer_for((height, width))
    has_excess_padding = min_layer > _MAX_UNCHECKED_LAYER and 9**min_layer > _MAX_PADDING_RATIO * height * width
    if min_layer > MAX_LAYER or has_excess_padding:
        raise ValueError(f"a {width}x{height} image would pad to {9**min_layer:,} values in one spiral; use to_tiles")
    return convert_to_spirals(pixels, batch, (), select_vector_layer(height, width, layer))


def convert_to_tiles(pixels: NDArray[Any], batch: bool, layer: int | None) -> NDArray[Any]:
    height, width = pixels.shape[1:3] if batch else pixels.shape[:2]
    if layer is None:
        layer = select_tile_layer(height, width)
    check_layer(layer)
    return convert_to_spirals(pixels, batch, _compute_grid_shape(height, width, layer), layer)


def select_vector_layer(height: int, width: int, layer: int | None) -> int:
    """Return ``layer`` if an untiled image fits in it, or the smallest layer that fits if it is None."""
    min_layer = layer_for((height, width))
    if layer is None:
        return min_layer
    check_layer(layer)
    if layer < min_layer:
        raise ValueError(f"`layer` must be at least {min_layer} for a {width}x{height} image, got {layer}")
    return layer


def compute_padding_mask(spirals: SpiralArray, shape: tuple[int, ...], batch: bool) -> NDArray[np.bool_]:
    """Return a mask, broadcastable to ``spirals.values``, that is true outside an image of this ``shape``."""
    grid_shape = spirals.grid_shape if spirals.axis >= 2 else ()
    image_mask = get_namespace(spirals.values).ones(_resolve_image_size(spirals, shape, batch), bool)
    is_padding = ~convert_to_spirals(image_mask, False, grid_shape, spirals.layer)
    has_channels = spirals.values.ndim > spirals.axis + 1
    return is_padding[..., None] if has_channels else is_padding


def validate_image(image: ImageLike, batch: bool, device: str | None) -> NDArray[Any]:
    pixels = to_uint8(image) if isinstance(image, Image.Image) else to_numeric_array(image, "image")
    if pixels.ndim - bool(batch) not in (2, 3):
        expected = "(n, height, width[, channels])" if batch else "(height, width[, channels]), unless batch=True"
        raise ValueError(f"`image` must have shape {expected}; got {pixels.shape}")
    is_on_device = device == "cpu" and type(pixels) is np.ndarray
    return pixels if is_on_device else move_to_device(pixels, device)


def _compute_grid_shape(height: int, width: int, layer: int) -> tuple[int, int]:
    return -(-height // 3**layer), -(-width // 3**layer)


def select_tile_layer(height: int, width: int) -> int:
    max_pixel_count = _MAX_TILED_PADDING_RATIO * height * width
    return max(
        layer
        for layer in range(_MAX_TILE_LAYER + 1)
        if math.prod(_compute_grid_shape(height, width, layer)) * 9**layer <= max_pixel_count
    )


def _resolve_image_size(spirals: SpiralArray, shape: tuple[int, ...] | None, batch: bool) -> tuple[int, ...]:
    """Return the (height, width) in ``shape``, or that of the padded image if ``shape`` is None."""
    padded_shape = spirals.padded_shape
    if shape is None:
        return padded_shape
    size = tuple(shape[1:3] if batch and len(shape) > 2 else shape[:2])
    if len(size) != 2 or not all(0 <= length <= limit for length, limit in zip(size, padded_shape, strict=True)):
        raise ValueError(f"`shape` must have a height and a width of at most {padded_shape}, got {tuple(shape)}")
    return size


def convert_to_spirals(pixels: NDArray[Any], batch: bool, grid_shape: tuple[int, ...], layer: int) -> NDArray[Any]:
    """Convert ``pixels`` to spirals. An empty ``grid_shape`` means an untiled result."""
    xp = get_namespace(pixels)
    row_axis = 1 if batch else 0
    shape = (*pixels.shape[:row_axis], *grid_shape, 9**layer, *pixels.shape[row_axis + 2 :])
    if xp is np and 2 * pixels.size > math.prod(shape):
        values = allocate_pooled(shape, pixels.dtype)
        if pixels.size < values.size:
            values.fill(0)
    else:
        values = xp.zeros(shape, pixels.dtype)  # Memory pages that contain only padding are never written.
    spirals = to_spiral_array(values, batch, bool(grid_shape))
    _copy_pixels(xp.ascontiguousarray(pixels), spirals, batch, to_spiral=True)
    return values


def convert_to_images(spirals: SpiralArray, shape: tuple[int, ...] | None, batch: bool) -> NDArray[Any]:
    xp = get_namespace(spirals.values)
    values = xp.ascontiguousarray(spirals.values)
    batch_shape = values.shape[:1] if batch else ()
    image_size = _resolve_image_size(spirals, shape, batch)
    allocate_array = allocate_pooled if xp is np else xp.empty
    pixels = allocate_array((*batch_shape, *image_size, *values.shape[spirals.axis + 1 :]), values.dtype)
    _copy_pixels(pixels, spirals._replace(values=values), batch, to_spiral=False)
    return pixels


def _copy_pixels(pixels: NDArray[Any], spirals: SpiralArray, batch: bool, to_spiral: bool) -> None:
    """Copy ``pixels`` to ``spirals`` if ``to_spiral``, or else back. Both must be contiguous and on one device."""
    if pixels.size == 0:
        return
    images = pixels if batch else pixels[None]
    height, width = images.shape[1:3]
    padded_height, padded_width = spirals.padded_shape
    origin = (height // 2 - padded_height // 2, width // 2 - padded_width // 2)
    if is_on_gpu(pixels):
        from sipcv.sip.cuda import copy_pixels_on_gpu

        copy_pixels_on_gpu(images, spirals, origin, to_spiral)
    else:
        copy_pixels_on_cpu(images, spirals, origin, to_spiral)
