"""CPU kernel that filters a spiral as eight vertical strips in parallel, one in each SIMD lane.

Every block of a spiral stores its pixels in the same order. Transposing eight values from each of eight blocks
therefore yields the same eight pixels of eight strips, and these can be stored at their row-major positions at no
extra cost. Only the rows that the kernel spans are buffered, so they stay in the cache.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy import uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import allocate_aligned, load_offsets, prefetch_element
from sipcv.sip.addressing import get_layer_offsets
from sipcv.sip.layout import SpiralArray, get_block_starts, to_supported_dtype
from sipcv.sip.vector_blocks import VectorBlock, add_scaled_block, load_block, mask_lanes, store_block, transpose_block

BLOCK_LAYER = 3
_CONTIGUOUS_STARTS = (0, 8, 16, 24, 32, 40, 48, 56)  # Row starts of a vector block of 64 consecutive values.

Kernel = NDArray[Any]
"""A 2-D kernel, or a 1-D separable kernel that is applied along both axes."""
Taps = tuple[NDArray[Any], NDArray[np.intp]]
"""The non-zero weights of a kernel and their offsets in the row buffer. Zero weights would propagate NaN."""
_StripGrid = tuple[NDArray[np.int64], NDArray[np.int64]]
"""Block starts, indexed by (row, column within a strip, strip), and the number of strips that have each column."""


class _BufferLayout(NamedTuple):
    """Layout of the row buffer. It contains the rows above a row of blocks, that row, and the block rows below it."""

    block_size: int
    pixel_stride: int
    """Values per pixel: eight, one from each strip, for each channel."""
    strip_width: int
    halo_width: int
    """Pixels on each side of a strip that are copied from the adjacent strips."""
    rows_above: int
    block_rows_below: int
    row_stride: int


def filter_in_strips(
    spirals: SpiralArray, kernels: Sequence[Kernel], outputs: Sequence[NDArray[Any]], shift: int | None = None
) -> None:
    """Correlate ``spirals`` with each of ``kernels``, which have the same shape, and write to ``outputs``.

    If ``shift`` is given, only that digit of each cell is computed.
    """
    values, axis, layer, grid_shape = spirals
    dtype = outputs[0].dtype
    image_count = len(values) if axis % 2 else 1
    channel_count = math.prod(values.shape[axis + 1 :])
    block_layer = min(layer, BLOCK_LAYER)
    block_starts, strip_counts = _get_strip_grid(grid_shape, layer, block_layer)
    layout = _compute_buffer_layout(kernels[0].shape, 3**block_layer, len(strip_counts), channel_count)

    # The buffer offset of each value of a block, in spiral order.
    pixel_offsets = get_layer_offsets(block_layer) @ (layout.row_stride, layout.pixel_stride)
    pixel_offsets += layout.halo_width * layout.pixel_stride
    input_offsets = pixel_offsets[:, None] + np.arange(0, layout.pixel_stride, 8)
    output_offsets = input_offsets if shift is None else input_offsets[shift::9]
    output_starts = block_starts if shift is None else block_starts // 9

    is_separable = kernels[0].ndim == 1
    kernel_taps = tuple(_compute_taps(kernel[:, None] if is_separable else kernel, layout, dtype) for kernel in kernels)
    horizontal_taps = _compute_taps(kernels[0][None] if is_separable else np.zeros((1, 1)), layout, dtype)
    buffer_row_count = layout.rows_above + layout.block_size * (1 + layout.block_rows_below)
    row_buffer = allocate_aligned((buffer_row_count * layout.row_stride + 64,), dtype)
    staging_buffer = allocate_aligned((layout.block_size * layout.row_stride + 64 if is_separable else 0,), dtype)
    _filter_vectors(
        to_supported_dtype(values, dtype).reshape(image_count, -1),
        (block_starts * channel_count, strip_counts),
        input_offsets.ravel(),
        tuple(out.reshape(image_count, -1) for out in outputs),
        (output_starts * channel_count, strip_counts),
        output_offsets.ravel(),
        tuple(layout),
        row_buffer,
        kernel_taps,
        staging_buffer,
        horizontal_taps,
    )


@lru_cache(maxsize=8)
def _get_strip_grid(grid_shape: tuple[int, int], layer: int, block_layer: int) -> _StripGrid:
    """Divide the block columns into eight strips. Columns beyond the image repeat the blocks of the first strip."""
    block_starts = get_block_starts(grid_shape, layer, block_layer)
    columns_per_strip = -(-block_starts.shape[1] // 8)
    cols = np.arange(columns_per_strip)[:, None] + columns_per_strip * np.arange(8)
    is_inside = cols < block_starts.shape[1]
    strip_starts = np.ascontiguousarray(block_starts[:, np.where(is_inside, cols, cols[:, :1])])
    return strip_starts, is_inside.sum(axis=1)


def _compute_buffer_layout(
    kernel_shape: tuple[int, ...], block_size: int, columns_per_strip: int, channel_count: int
) -> _BufferLayout:
    rows_above = kernel_shape[0] // 2
    block_rows_below = -(-rows_above // block_size)
    halo_width = kernel_shape[-1] // 2
    strip_width = block_size * columns_per_strip
    pixel_stride = 8 * channel_count
    row_stride = (strip_width + 2 * halo_width) * pixel_stride
    return _BufferLayout(block_size, pixel_stride, strip_width, halo_width, rows_above, block_rows_below, row_stride)


def _compute_taps(kernel: Kernel, layout: _BufferLayout, dtype: np.dtype[Any]) -> Taps:
    rows, cols = np.nonzero(kernel)
    offsets = (rows - kernel.shape[0] // 2) * layout.row_stride + (cols - kernel.shape[1] // 2) * layout.pixel_stride
    return kernel[rows, cols].astype(dtype), offsets


@compile_inline
def _apply_taps(buffer: NDArray[Any], row_starts: tuple[int, ...], index: int, taps: Taps) -> VectorBlock:
    weights, offsets = taps
    sums = mask_lanes(load_block(buffer, row_starts, index, buffer), 0)  # Zeros, in the buffer's dtype.
    for tap in range(len(weights)):
        sums = add_scaled_block(sums, load_block(buffer, row_starts, index + offsets[tap], buffer), weights[tap])
    return sums


@compile_inline
def _load_block_starts(block_starts: NDArray[np.int64], index: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the eight strips' block starts at the flat grid position ``index``, and those at the next position."""
    current_starts = load_offsets(block_starts, 8 * index)
    next_starts = load_offsets(block_starts, min(8 * index + 8, block_starts.size - 8))
    return current_starts, next_starts


@compile_inline
def _prefetch_blocks(array: NDArray[Any], block_starts: tuple[int, ...], offset: int) -> None:
    """Prefetch from eight blocks, whose addresses the hardware prefetcher cannot predict."""
    if offset % 16 == 0:
        for strip in range(8):
            prefetch_element(array, block_starts[strip] + offset)


@compile_inline
def _fill_halos(buffer: NDArray[Any], start: int, layout: tuple[int, ...]) -> None:
    """Copy the edge pixels of the adjacent strips into each strip's halo, or zeros outside the image."""
    block_size, pixel_stride, strip_width, halo_width, _, _, row_stride = layout
    for halo_index in range(2 * halo_width):
        col = halo_index - halo_width if halo_index < halo_width else strip_width + halo_index - halo_width
        strip_offset = col // strip_width
        source_col = col % strip_width
        for row in range(block_size):
            target = start + row * row_stride + (halo_width + col) * pixel_stride
            source = target + (source_col - col) * pixel_stride + strip_offset
            for k in range(pixel_stride):
                is_inside = 0 <= (k & 7) + strip_offset < 8
                buffer[uintp(target + k)] = buffer[uintp(source + k)] if is_inside else 0


@compile_inline
def _read_block_row(
    vector: NDArray[Any],
    grid: _StripGrid,
    row: int,
    offsets: NDArray[np.int64],
    buffer: NDArray[Any],
    start: int,
    block_stride: int,
) -> None:
    """Copy one row of blocks from ``vector`` to ``buffer[start:]``."""
    block_starts, strip_counts = grid
    for col in range(len(strip_counts)):
        current_starts, next_starts = _load_block_starts(block_starts, row * len(strip_counts) + col)
        for chunk_start in range(0, len(offsets), 8):
            index = min(chunk_start, len(offsets) - 8)
            _prefetch_blocks(vector, next_starts, index)
            pixels = transpose_block(load_block(vector, current_starts, index, buffer))
            pixels = mask_lanes(pixels, strip_counts[col])
            store_block(buffer, load_offsets(offsets, index), start + col * block_stride, pixels)


@compile_inline
def _write_block_row(
    out: NDArray[Any],
    grid: _StripGrid,
    row: int,
    offsets: NDArray[np.int64],
    buffer: NDArray[Any],
    start: int,
    block_stride: int,
    taps: Taps,
) -> None:
    """Filter the row of blocks at ``buffer[start:]``, and write it to ``out`` in spiral order."""
    block_starts, strip_counts = grid
    for col in range(len(strip_counts)):
        current_starts, next_starts = _load_block_starts(block_starts, row * len(strip_counts) + col)
        for chunk_start in range(0, len(offsets), 8):
            index = min(chunk_start, len(offsets) - 8)
            _prefetch_blocks(out, next_starts, index)
            sums = _apply_taps(buffer, load_offsets(offsets, index), start + col * block_stride, taps)
            store_block(out, current_starts, index, transpose_block(sums))


@compile_kernel
def _filter_vectors(
    vectors: NDArray[Any],
    input_grid: _StripGrid,
    input_offsets: NDArray[np.int64],
    outputs: tuple[NDArray[Any], ...],
    output_grid: _StripGrid,
    output_offsets: NDArray[np.int64],
    layout: tuple[int, ...],
    row_buffer: NDArray[Any],
    kernel_taps: tuple[Taps, ...],
    staging_buffer: NDArray[Any],
    horizontal_taps: Taps,
) -> None:
    """Slide ``row_buffer`` down each image, one row of blocks at a time.

    For a separable kernel, new rows are read into ``staging_buffer`` and filtered with ``horizontal_taps`` into
    ``row_buffer``. Otherwise ``staging_buffer`` is empty.
    """
    block_size, pixel_stride, strip_width, halo_width, rows_above, block_rows_below, row_stride = layout
    block_stride = block_size * pixel_stride
    block_row_stride = block_size * row_stride
    read_start = (rows_above + block_size * block_rows_below) * row_stride
    filter_start = rows_above * row_stride
    block_row_count = len(input_grid[0])
    is_separable = len(staging_buffer) > 0
    for image_index in range(len(vectors)):
        row_buffer[:] = 0
        for row in range(block_row_count + block_rows_below):
            for index in range(0, read_start, 64):  # Shift the buffer up by one row of blocks.
                block = load_block(row_buffer, _CONTIGUOUS_STARTS, index + block_row_stride, row_buffer)
                store_block(row_buffer, _CONTIGUOUS_STARTS, index, block)
            if row < block_row_count:
                buffer = staging_buffer if is_separable else row_buffer
                start = 0 if is_separable else read_start
                _read_block_row(vectors[image_index], input_grid, row, input_offsets, buffer, start, block_stride)
                _fill_halos(buffer, start, layout)
                for left in range(halo_width * pixel_stride, block_row_stride if is_separable else 0, row_stride):
                    for index in range(left, left + strip_width * pixel_stride, 64):
                        sums = _apply_taps(staging_buffer, _CONTIGUOUS_STARTS, index, horizontal_taps)
                        store_block(row_buffer, _CONTIGUOUS_STARTS, read_start + index, sums)
            else:
                row_buffer[read_start:] = 0
            output_row = row - block_rows_below
            for kernel_index in range(len(kernel_taps) if output_row >= 0 else 0):
                out = outputs[kernel_index][image_index]
                taps = kernel_taps[kernel_index]
                _write_block_row(
                    out, output_grid, output_row, output_offsets, row_buffer, filter_start, block_stride, taps
                )
