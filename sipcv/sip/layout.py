"""Axis layout of spiral arrays: ``[batch,] [tile rows, tile columns,] 9**layer [, channels]``."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sipcv._compute.gpu import get_namespace, move_to_device
from sipcv.errors import check_integer
from sipcv.sip.addressing import get_layer_addresses

MAX_LAYER = 9
"""This layer is 19,683 pixels wide. Larger images must be tiled."""
_MAX_UNCHECKED_CHANNELS = 16  # Enough for multispectral images.
_MAX_IMAGE_ASPECT_RATIO = 16


class SpiralArray(NamedTuple):
    """A validated array of spiral vectors. ``axis`` is the index of the axis of length ``9**layer``."""

    values: NDArray[Any]
    axis: int
    layer: int
    grid_shape: tuple[int, int]
    """Number of tile rows and tile columns; (1, 1) if the array is not tiled."""

    @property
    def padded_shape(self) -> tuple[int, int]:
        """Height and width of the padded image."""
        return self.grid_shape[0] * 3**self.layer, self.grid_shape[1] * 3**self.layer


def to_numeric_array(values: Any, name: str) -> NDArray[Any]:
    """Convert the argument called ``name`` to an array on its own device, or raise TypeError if it is not numeric."""
    array = values if type(values) is np.ndarray else get_namespace(values).asarray(move_to_device(values, None))
    if array.dtype.kind not in "buifc":
        raise TypeError(f"`{name}` must be a numeric array, got {type(values).__name__} of dtype {array.dtype}")
    return array


def to_spiral_array(
    vector: ArrayLike, batch: bool = False, tiled: bool = False, reject_images: bool = False
) -> SpiralArray:
    """Validate the shape of ``vector``, and return it together with its layout.

    ``reject_images`` also rejects a valid (9**layer, channels) that is more plausible as (height, width).
    """
    values = to_numeric_array(vector, "vector")
    axis = bool(batch) + 2 * bool(tiled)
    valid_lengths = [9**layer for layer in range(MAX_LAYER + 1)]
    if values.ndim not in (axis + 1, axis + 2) or values.shape[axis] not in valid_lengths:
        leading_axes = ("n, " if batch else "") + ("tile rows, tile columns, " if tiled else "")
        raise ValueError(
            f"expected shape ({leading_axes}9**layer) with an optional last axis of channels, got {values.shape}; "
            "convert images with SpiralImage.from_array, to_spiral or to_tiles, "
            "and pass batch=True or tiled=True where they apply"
        )
    if reject_images and not tiled and values.ndim == axis + 2 and _is_image_shape(*values.shape[axis:]):
        raise ValueError(
            f"expected a spiral vector, but shape {values.shape} is that of an ordinary image; convert it with "
            f"SpiralImage.from_array. If it is a vector of {values.shape[-1]} channels, pass it with the image's "
            "`shape` to SpiralImage.from_vector"
        )
    grid_shape = (values.shape[axis - 2], values.shape[axis - 1]) if tiled else (1, 1)
    return SpiralArray(values, axis, valid_lengths.index(values.shape[axis]), grid_shape)


def _is_image_shape(length: int, channel_count: int) -> bool:
    is_wide = channel_count > _MAX_UNCHECKED_CHANNELS and length <= _MAX_IMAGE_ASPECT_RATIO * channel_count
    return length > 1 and (is_wide or channel_count == length)


def to_supported_dtype(values: NDArray[Any], fallback_dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return ``values`` as a contiguous array, cast to ``fallback_dtype`` if the kernels do not support its dtype."""
    is_supported = values.dtype.isnative and values.dtype.char not in "?egGL"
    return np.ascontiguousarray(values, None if is_supported else fallback_dtype)


def check_layer(layer: int, max_layer: int = MAX_LAYER) -> None:
    check_integer("layer", layer, 0, max_layer)


@lru_cache(maxsize=8)
def get_block_starts(grid_shape: tuple[int, int], layer: int, block_layer: int) -> NDArray[np.int64]:
    """Return the flat index at which each block, ``3**block_layer`` pixels wide, of the padded image starts.

    The result has shape (block rows, block columns).
    """
    tile_rows, tile_cols = grid_shape
    starts_in_tile = get_layer_addresses(layer - block_layer) * 9**block_layer
    tile_starts = np.arange(tile_rows * tile_cols).reshape(tile_rows, 1, tile_cols, 1) * 9**layer
    blocks_per_side = len(starts_in_tile)
    return (tile_starts + starts_in_tile[:, None]).reshape(tile_rows * blocks_per_side, tile_cols * blocks_per_side)
