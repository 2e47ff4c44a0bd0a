"""Filter kernels. Each reads an image once and writes it once; intermediate rows stay in a buffer in the cache.

Images have shape (image count, height, width, channel count). ``source_rows`` and ``source_columns`` are from
`get_source_indices`, and ``value`` is the value of a constant border.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv.sip._row_major.borders import CONSTANT_INDEX, fill_margins
from sipcv.sip._row_major.taps import reduce_taps

Indices = NDArray[np.intp]


@compile_kernel
def filter_windows(
    images: NDArray[Any],
    source_rows: Indices,
    source_columns: Indices,
    value: Any,
    taps: Indices,
    operation: Any,
    row_step: int,
    ring: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Set ``out[:, y, x]`` to the ``operation`` of `reduce_taps` on the extended image at ``(y * row_step, x) + taps``.

    ``ring`` is a circular buffer with one extended row for each row of the window.
    """
    image_count, height, width, channel_count = images.shape
    window_height, ring_stride = ring.shape
    buffer = ring.reshape(-1)
    row_length = width * channel_count
    margin_length = (len(source_columns) - width) // 2 * channel_count
    out_height = out.shape[1]
    out_length = out.shape[2] * channel_count
    offsets = np.empty(len(taps), np.intp)
    for image_index in range(image_count):
        next_row = 0
        for y in range(out_height):
            top = y * row_step
            for row in range(max(next_row, top), top + window_height):
                start = row % window_height * ring_stride
                if source_rows[row] == CONSTANT_INDEX:
                    for index in range(ring_stride):
                        buffer[start + index] = value
                    continue
                image_start = (image_index * height + source_rows[row]) * row_length
                reduce_taps(images, image_start, None, 0, None, None, None, buffer, start + margin_length, row_length)
                fill_margins(buffer, start, source_columns, width, channel_count, value)
            next_row = top + window_height
            top_slot = top % window_height
            for tap in range(len(taps)):
                slot = top_slot + taps[tap, 0]
                slot -= window_height if slot >= window_height else 0
                offsets[tap] = slot * ring_stride + taps[tap, 1] * channel_count
            out_start = (image_index * out_height + y) * out_length
            reduce_taps(buffer, 0, offsets, len(taps), operation, 0, None, out, out_start, out_length)


@compile_kernel
def filter_separably(
    images: NDArray[Any],
    source_rows: Indices,
    source_columns: Indices,
    value: Any,
    vertical_weights: NDArray[Any],
    horizontal_offsets: Indices,
    horizontal_weights: NDArray[Any],
    bias: int,
    buffer: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Filter the columns into the extended row ``buffer``, and that into ``out``, adding ``bias``."""
    image_count, height, width, channel_count = images.shape
    row_length = width * channel_count
    margin_length = (len(source_columns) - width) // 2 * channel_count
    offsets = np.empty(len(vertical_weights), np.intp)
    weights = np.empty_like(vertical_weights)
    margin_value = 0
    for weight in vertical_weights:
        margin_value += weight * value
    for image_index in range(image_count):
        image_start = image_index * height * row_length
        for y in range(height):
            tap_count = 0
            border_sum = 0
            for tap, weight in enumerate(vertical_weights):
                if weight == 0:
                    continue
                if source_rows[y + tap] == CONSTANT_INDEX:
                    border_sum += weight * value
                    continue
                offsets[tap_count] = source_rows[y + tap] * row_length
                weights[tap_count] = weight
                tap_count += 1
            reduce_taps(
                images, image_start, offsets, tap_count, weights, border_sum, None, buffer, margin_length, row_length
            )
            fill_margins(buffer, 0, source_columns, width, channel_count, margin_value)
            out_start = image_start + y * row_length
            tap_count = len(horizontal_offsets)
            reduce_taps(
                buffer, 0, horizontal_offsets, tap_count, horizontal_weights, bias, None, out, out_start, row_length
            )


@compile_kernel
def sum_boxes(
    images: NDArray[Any],
    source_rows: Indices,
    source_columns: Indices,
    value: Any,
    is_exact: bool,
    group_size: int,
    scale: Any,
    buffers: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Sum the box around each pixel. ``buffers`` contains three extended rows.

    If ``is_exact``, each row's column sums are updated from the previous row's. In floating point, that would
    accumulate rounding error and spread a NaN to all later rows. Horizontally, runs of ``group_size`` columns are
    summed first, so that a pixel requires about ``2 * sqrt(size)`` additions.
    """
    image_count, height, width, channel_count = images.shape
    size = len(source_rows) - height + 1
    row_length = width * channel_count
    margin_length = size // 2 * channel_count
    buffer = buffers.reshape(-1)
    group_start = 2 * buffers.shape[1]
    group_length = row_length + (size - group_size) * channel_count
    group_count = size // group_size if group_size > 1 else 0
    grouped_size = group_count * group_size
    offsets = np.empty(size, np.intp)
    weights = np.empty(size, buffer.dtype)
    ones = np.empty(size, buffer.dtype)
    for tap in range(size):
        ones[tap] = 1
    for row in range(image_count * height):
        y = row % height
        image_start = (row - y) * row_length
        start = y % 2 * buffers.shape[1]
        previous_start = buffers.shape[1] - start
        is_update = is_exact and y > 0 and size > 3
        tap_count = 0
        border_sum = 0
        for tap in range(2 if is_update else size):
            source_row = source_rows[y - 1 + tap * size if is_update else y + tap]
            weight = -1 if is_update and tap == 0 else 1
            if source_row == CONSTANT_INDEX:
                border_sum += weight * value
                continue
            offsets[tap_count] = image_start + source_row * row_length
            weights[tap_count] = weight
            tap_count += 1
        sums_start = start + margin_length
        if is_update:
            previous = (previous_start + margin_length,)
            reduce_taps(images, 0, offsets, tap_count, weights, previous, None, buffer, sums_start, row_length)
            if border_sum != 0:
                for index in range(row_length):
                    buffer[sums_start + index] += border_sum
        else:
            reduce_taps(images, 0, offsets, tap_count, weights, border_sum, None, buffer, sums_start, row_length)
        fill_margins(buffer, start, source_columns, width, channel_count, size * value)
        if group_count:
            for tap in range(group_size):
                offsets[tap] = tap * channel_count
            reduce_taps(buffer, start, offsets, group_size, ones, 0, None, buffer, group_start, group_length)
        for group in range(group_count):
            offsets[group] = group_start + group * group_size * channel_count
        for column in range(grouped_size, size):
            offsets[group_count + column - grouped_size] = start + column * channel_count
        tap_count = group_count + size - grouped_size
        reduce_taps(buffer, 0, offsets, tap_count, ones, 0, scale, out, row * row_length, row_length)


@compile_kernel
def sum_cells(
    images: NDArray[Any], top: int, left: int, channels: Any, buffer: NDArray[Any], out: NDArray[Any]
) -> None:
    """Sum the 3×3 cells of a grid that starts ``top`` rows and ``left`` columns outside the image.

    ``buffer`` contains one row of the grid, and must be zero. Only the length of ``channels`` is used.
    """
    image_count, height, width, _ = images.shape
    _, out_height, out_width, _ = out.shape
    channel_count = len(channels)
    row_length = width * channel_count
    sums = out.reshape(-1)
    offsets = np.empty(3, np.intp)
    ones = np.empty(3, buffer.dtype)
    for tap in range(3):
        offsets[tap] = tap * row_length
        ones[tap] = 1
    for image_index in range(image_count):
        for y in range(out_height):
            first_row = max(3 * y - top, 0)
            row_count = min(3 * y + 3 - top, height) - first_row
            start = (image_index * height + first_row) * row_length
            reduce_taps(images, start, offsets, row_count, ones, 0, None, buffer, left * channel_count, row_length)
            out_start = (image_index * out_height + y) * out_width * channel_count
            for x in range(out_width):
                for channel in range(channel_count):
                    index = 3 * x * channel_count + channel
                    pair_sum = buffer[np.uintp(index)] + buffer[np.uintp(index + channel_count)]
                    cell_sum = pair_sum + buffer[np.uintp(index + 2 * channel_count)]
                    sums[np.uintp(out_start + x * channel_count + channel)] = cell_sum


@compile_kernel
def divide_block_sums(
    sums: NDArray[Any], block_size: int, top: int, left: int, height: int, width: int, out: NDArray[Any]
) -> None:
    """Divide each sum by the number of pixels that its block shares with an image of ``height`` × ``width`` pixels.

    The first block starts ``top`` rows and ``left`` columns outside the image.
    """
    image_count, row_count, column_count, channel_count = sums.shape
    for row in range(image_count * row_count):
        block_top = row % row_count * block_size - top
        block_height = min(block_top + block_size, height) - max(block_top, 0)
        column = 0
        while column < column_count:  # The first block, the complete blocks, and the last block.
            stop = column + 1 if column == 0 else max(column + 1, column_count - 1)
            block_left = column * block_size - left
            block_width = min(block_left + block_size, width) - max(block_left, 0)
            scale = sums.dtype.type(1 / (block_height * block_width))
            start = (row * column_count + column) * channel_count
            reduce_taps(sums, start, None, 0, None, None, scale, out, start, (stop - column) * channel_count)
            column = stop
