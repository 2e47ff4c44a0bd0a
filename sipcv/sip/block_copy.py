"""CPU kernel that copies pixels between row-major images and spiral arrays, one square block at a time."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy import uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import prefetch_element
from sipcv.sip.addressing import get_layer_addresses, get_layer_offsets
from sipcv.sip.cell_shuffles import copy_cells_to_rows, copy_element, copy_rows_to_cells
from sipcv.sip.layout import SpiralArray, get_block_starts

_BLOCK_LAYER = 3


def copy_pixels_on_cpu(images: NDArray[Any], spirals: SpiralArray, origin: tuple[int, int], to_spiral: bool) -> None:
    """Copy ``images``, of shape (n, height, width[, channels]), to ``spirals`` if ``to_spiral``, or else back.

    ``origin`` is the (row, column) of the padded image's top-left corner in image coordinates.
    """
    image_count = len(images)
    height, width = images.shape[1:3]
    block_layer = min(spirals.layer, _BLOCK_LAYER)
    block_starts = get_block_starts(spirals.grid_shape, spirals.layer, block_layer)
    # All channels of a pixel are copied as one element.
    pixel_bytes = images.nbytes // (image_count * height * width)
    pixel_dtype = np.dtype(f"u{pixel_bytes}" if pixel_bytes in (1, 2, 4, 8) else [("bytes", "u1", (pixel_bytes,))])
    flat_images = images.reshape(image_count, -1).view(np.uint8).view(pixel_dtype)
    flat_spirals = spirals.values.reshape(image_count, -1).view(np.uint8).view(pixel_dtype)
    sources = flat_images if to_spiral else flat_spirals
    targets = flat_spirals if to_spiral else flat_images
    pixel_offsets = get_layer_offsets(block_layer)
    cell_addresses = get_layer_addresses(max(block_layer - 1, 0))
    _copy_blocks(sources, targets, to_spiral, height, width, origin, block_starts, pixel_offsets, cell_addresses)


def _copy_full_block(
    source: Any, target: Any, to_spiral: bool, width: int, cell_addresses: Any, image_start: int, spiral_start: int
) -> None:
    """Copy a block that lies entirely inside the image. Pixels that fit in a register are shuffled there."""
    raise NotImplementedError("_copy_full_block can only be called from a kernel")


@overload(_copy_full_block, strict=False, jit_options={"forceinline": True})
def _select_block_copy(source: Any, *_: Any) -> Any:
    def copy_elementwise(
        source: Any, target: Any, to_spiral: bool, width: int, cell_addresses: Any, image_start: int, spiral_start: int
    ) -> None:
        digit_offsets = (0, -1, -width - 1, -width, 1 - width, 1, width + 1, width, width - 1)
        for row in range(len(cell_addresses)):
            for col in range(len(cell_addresses)):
                centre = image_start + (3 * row + 1) * width + 3 * col + 1
                cell_start = spiral_start + 9 * cell_addresses[row, col]
                for digit in range(9):
                    pixel = centre + digit_offsets[digit]
                    address = cell_start + digit
                    copy_element(source, pixel if to_spiral else address, target, address if to_spiral else pixel)

    def copy_with_shuffles(
        source: Any, target: Any, to_spiral: bool, width: int, cell_addresses: Any, image_start: int, spiral_start: int
    ) -> None:
        for row in range(len(cell_addresses)):
            for col in range(0, len(cell_addresses) - 2, 3):
                pixel = image_start + 3 * (row * width + col)
                row_addresses = cell_addresses[row]
                row_starts = (pixel, pixel + width, pixel + 2 * width)
                cell_starts = (
                    spiral_start + 9 * row_addresses[uintp(col)],
                    spiral_start + 9 * row_addresses[uintp(col + 1)],
                    spiral_start + 9 * row_addresses[uintp(col + 2)],
                )
                if to_spiral:
                    copy_rows_to_cells(source, row_starts, target, cell_starts)
                else:
                    copy_cells_to_rows(source, cell_starts, target, row_starts)

    return copy_elementwise if isinstance(source.dtype, types.Record) else copy_with_shuffles


@compile_kernel
def _copy_blocks(
    sources: NDArray[Any],
    targets: NDArray[Any],
    to_spiral: bool,
    height: int,
    width: int,
    origin: tuple[int, int],
    block_starts: NDArray[np.int64],
    pixel_offsets: NDArray[np.int64],
    cell_addresses: NDArray[np.int64],
) -> None:
    block_size = 3 * len(cell_addresses) if len(pixel_offsets) > 1 else 1
    for image_index in range(len(sources)):
        source = sources[image_index]
        target = targets[image_index]
        for row in range(block_starts.shape[0]):
            for col in range(block_starts.shape[1]):
                top, left = origin[0] + row * block_size, origin[1] + col * block_size
                start = block_starts[row, col]
                is_full = block_size >= 9 and 0 <= top <= height - block_size and 0 <= left <= width - block_size
                next_start = block_starts[row, min(col + 1, block_starts.shape[1] - 1)]
                for index in range(next_start, next_start + len(pixel_offsets), max(64 // source.itemsize, 1)):
                    prefetch_element(target if to_spiral else source, index)
                if is_full and to_spiral:  # With a constant direction, each call compiles to a specialised loop.
                    _copy_full_block(source, target, True, width, cell_addresses, top * width + left, start)
                elif is_full:
                    _copy_full_block(source, target, False, width, cell_addresses, top * width + left, start)
                elif -block_size < top < height and -block_size < left < width:
                    for k in range(len(pixel_offsets)):
                        y, x = top + pixel_offsets[k, 0], left + pixel_offsets[k, 1]
                        if 0 <= y < height and 0 <= x < width:
                            pixel = uintp(y * width + x)
                            address = uintp(start + k)
                            target[address if to_spiral else pixel] = source[pixel if to_spiral else address]
