"""Spiral conversion and correlation on the GPU, with one thread per value and the same address tables as the CPU."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.cuda import cuda, get_grid_stride_range
from sipcv._compute.gpu import get_gpu
from sipcv.sip.addressing import get_layer_addresses, get_layer_offsets
from sipcv.sip.layout import SpiralArray, get_block_starts

_BLOCK_LAYER = 3


def copy_pixels_on_gpu(images: Any, spirals: SpiralArray, origin: tuple[int, int], to_spiral: bool) -> None:
    """GPU equivalent of `sipcv.sip.block_copy.copy_pixels_on_cpu`."""
    image_count = len(images)
    height, width = images.shape[1:3]
    pixel_bytes = images.itemsize * math.prod(images.shape[3:])
    word_bytes = math.gcd(pixel_bytes, 8)  # Values are copied as raw words, so four kernels cover every dtype.
    word_shape = (image_count, -1, pixel_bytes // word_bytes)
    image_words = images.reshape(-1).view(f"u{word_bytes}").reshape(word_shape)
    spiral_words = spirals.values.reshape(-1).view(f"u{word_bytes}").reshape(word_shape)
    tables = _upload_address_tables(spirals)
    pixel_count = image_count * height * width
    get_gpu().launch_kernel(_copy_pixels, pixel_count, image_words, spiral_words, width, *origin, *tables, to_spiral)


def correlate_on_gpu(
    spirals: SpiralArray, kernel: NDArray[Any], dtype: np.dtype[Any], shift: int | None = None
) -> NDArray[Any]:
    """Compute all nine passes, or only that of ``shift``. A 1-D ``kernel`` is applied along both axes."""
    if kernel.ndim == 1:
        filtered_rows = correlate_on_gpu(spirals, kernel[None], dtype)
        return correlate_on_gpu(spirals._replace(values=filtered_rows), kernel[:, None], dtype)
    xp = get_gpu().xp
    values = spirals.values
    has_channels = values.ndim > spirals.axis + 1
    shifts = np.arange(9) if shift is None else np.array([shift])
    planes = xp.ascontiguousarray(xp.moveaxis(values, -1, 0) if has_channels else values, dtype)
    out = xp.empty((*planes.shape[:-1], 9 ** (spirals.layer - 1) * len(shifts)), dtype)
    _launch_correlation(planes, out, spirals, kernel, shifts)
    return xp.ascontiguousarray(xp.moveaxis(out, 0, -1)) if has_channels else out


def _launch_correlation(
    planes: Any, out: Any, spirals: SpiralArray, kernel: NDArray[Any], shifts: NDArray[np.int64]
) -> None:
    gpu = get_gpu()
    tile_count = math.prod(spirals.grid_shape)
    tables = _upload_address_tables(spirals)
    taps = np.argwhere(kernel if kernel.any() else np.ones_like(kernel))
    weights = gpu.to_device(kernel[tuple(taps.T)].astype(planes.dtype))
    tap_offsets = gpu.to_device(np.ascontiguousarray(taps - np.array(kernel.shape) // 2))
    shift_offsets = gpu.to_device(get_layer_offsets(1)[shifts])
    vectors = planes.reshape(-1, tile_count * planes.shape[-1])
    results = out.reshape(-1, tile_count * out.shape[-1])
    gpu.launch_kernel(_correlate_vectors, out.size, vectors, results, *tables, weights, tap_offsets, shift_offsets)


def _upload_address_tables(spirals: SpiralArray) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return, on the device, the start index of each block and the address of each pixel within a block."""
    gpu = get_gpu()
    block_layer = min(spirals.layer, _BLOCK_LAYER)
    block_starts = get_block_starts(spirals.grid_shape, spirals.layer, block_layer)
    return gpu.to_device(block_starts), gpu.to_device(get_layer_addresses(block_layer))


@cuda.jit(device=True)
def _get_address(block_starts: NDArray[np.int64], block_addresses: NDArray[np.int64], y: int, x: int) -> int:
    block_size = block_addresses.shape[0]
    return block_starts[y // block_size, x // block_size] + block_addresses[y % block_size, x % block_size]


@cuda.jit
def _copy_pixels(
    item_count: int,
    images: Any,
    vectors: Any,
    width: int,
    top: int,
    left: int,
    block_starts: NDArray[np.int64],
    block_addresses: NDArray[np.int64],
    to_spiral: bool,
) -> None:
    for item in get_grid_stride_range(item_count):
        image_index = item // images.shape[1]
        pixel = item % images.shape[1]
        address = _get_address(block_starts, block_addresses, pixel // width - top, pixel % width - left)
        for word in range(images.shape[2]):
            if to_spiral:
                vectors[image_index, address, word] = images[image_index, pixel, word]
            else:
                images[image_index, pixel, word] = vectors[image_index, address, word]


@cuda.jit
def _correlate_vectors(
    item_count: int,
    vectors: Any,
    results: Any,
    block_starts: NDArray[np.int64],
    block_addresses: NDArray[np.int64],
    weights: Any,
    tap_offsets: NDArray[np.int64],
    shift_offsets: NDArray[np.int64],
) -> None:
    block_size = block_addresses.shape[0]
    height, width = block_starts.shape[0] * block_size, block_starts.shape[1] * block_size
    shift_count = shift_offsets.shape[0]
    for item in get_grid_stride_range(item_count):
        vector_index = item // results.shape[1]
        cell = item % results.shape[1] // shift_count
        shift = item % shift_count
        top, left = cell // (width // 3) * 3, cell % (width // 3) * 3
        total = weights[0] - weights[0]  # Zero, in the dtype of `weights`.
        for tap in range(len(weights)):
            y = top + shift_offsets[shift, 0] + tap_offsets[tap, 0]
            x = left + shift_offsets[shift, 1] + tap_offsets[tap, 1]
            if 0 <= y < height and 0 <= x < width:
                total += weights[tap] * vectors[vector_index, _get_address(block_starts, block_addresses, y, x)]
        cell_address = _get_address(block_starts, block_addresses, top + 1, left + 1) // 9
        results[vector_index, cell_address * shift_count + shift] = total
