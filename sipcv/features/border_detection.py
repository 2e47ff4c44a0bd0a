"""Detection of the image content inside letterbox bars, a screenshot or a social media post.

A border has complete rows or columns of one colour on opposite sides of the content, and meets the content at a sharp,
straight edge. A uniform sky is on one side only, and the dark regions of a night photo have no such edge, so neither
is cropped. Stored models that crop borders depend on the boxes detected here.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._types import BoundingBox

# Intensity differences, on a scale of 0 to 255.
_UNIFORM_TOLERANCE = 2  # The maximum variation within the uniform part of a border.
_FOREGROUND_THRESHOLDS = (7, 22)  # The first tolerates JPEG ringing, and the second a patterned chat background.
_MIN_EDGE_CONTRAST = 10

_MAX_GAP_FILL = 0.04  # A line with at most this fraction of foreground pixels is empty.
_MAX_SIDEBAR_FILL = 0.4  # The foreground that a sidebar or title bar may add to every line, relative to the maximum.
_EDGE_SEARCH_RADIUS = 8  # One JPEG block, which is the extent of the ringing at an edge.
# Fractions of the length of a side that have a sharp edge: required on two sides, or on a single side.
_MIN_SHARPNESS = 0.6
_MIN_SINGLE_SHARPNESS = 0.85
_MIN_CONTENT_SIZE = 24
_MIN_AREA_FRACTION = 0.05
_MAX_ASPECT_RATIO = 6
_MIN_RELATIVE_DETAIL = 0.3
_MIN_SECONDARY_FILL = 0.65
_MAX_BORDER_COLOURS = 3
_MAX_NESTED_BORDERS = 3
_MAX_SPLIT_DEPTH = 4
_LEVEL_COUNT = 256

# In kernels, a box is a 2×2 array: (top, bottom) for axis 0, and (left, right) for axis 1. ``contrasts[axis]`` is the
# contrast image, transposed for axis 1, so that the lines along either axis are contiguous.
_Box = NDArray[np.intp]
_Contrasts = tuple[NDArray[np.uint8], NDArray[np.uint8]]


def find_content_box(pixels: NDArray[np.uint8]) -> BoundingBox:
    """Return the bounding box of the content of a grey or RGB image, which is the full image if it has no border.

    The box of a collage contains all of its photos.

    Examples
    --------
    >>> screenshot = np.zeros((200, 100), np.uint8)
    >>> screenshot[60:140] = np.random.default_rng(0).integers(50, 250, (80, 100))
    >>> find_content_box(screenshot)
    BoundingBox(left=0, top=60, right=100, bottom=140)
    """
    box = BoundingBox(left=0, top=0, right=pixels.shape[1], bottom=pixels.shape[0])
    min_area = _MIN_AREA_FRACTION * box.area
    for _ in range(_MAX_NESTED_BORDERS):
        region = np.ascontiguousarray(np.atleast_3d(pixels[box.slices]))
        region.setflags(write=False)  # Numba would compile the kernels again for a writable array.
        inner = _find_box_inside_border(region, min_area)
        if inner is None:
            break
        (top, bottom), (left, right) = inner.tolist()
        box = BoundingBox(left=box.left + left, top=box.top + top, right=box.left + right, bottom=box.top + bottom)
    return box


def _find_box_inside_border(pixels: NDArray[np.uint8], min_area: float) -> _Box | None:
    """Return the box inside the outermost border, or None if there is no border."""
    for colour in _find_border_colours(pixels).tolist():
        contrast = _compute_contrast(pixels, colour)
        contrasts = (contrast, np.asarray(cv2.transpose(contrast), np.uint8))
        for threshold in _FOREGROUND_THRESHOLDS:
            blocks = _split_into_blocks(contrasts, threshold, min_area)
            box = _merge_content_blocks(blocks, pixels, contrasts, threshold, min_area)
            if box[0, 1]:
                return box
    return None


def _compute_contrast(pixels: NDArray[np.uint8], colour: list[int]) -> NDArray[np.uint8]:
    """Return the maximum over channels of the absolute difference between each pixel and ``colour``."""
    scalar = (*colour, 0, 0, 0)[:4]  # An OpenCV scalar has four elements.
    differences = cv2.absdiff(pixels, scalar)  # type: ignore[call-overload]
    if differences.ndim == 2:
        return differences
    red, green, blue = cv2.split(differences)
    return np.asarray(cv2.max(cv2.max(red, green), blue))


@compile_inline
def _find_uniform_lines(
    pixels: NDArray[np.uint8], axis: int, indices: NDArray[np.intp], colours: NDArray[np.int16]
) -> int:
    """Store the indices and colours of the uniform rows, or columns if ``axis`` is 1, and return their count.

    A line is uniform if its central three fifths have one colour, with at most a faint pattern.
    """
    # Indices are swapped explicitly, because `ndarray.transpose` takes seconds to compile.
    length = pixels.shape[1 - axis]
    channel_count = pixels.shape[2]
    count = 0
    for line in range(pixels.shape[axis]):
        row, column = (length // 2, line) if axis else (line, length // 2)
        for channel in range(channel_count):
            colours[count, channel] = pixels[row, column, channel]
        score = 4  # Incremented for each uniform pixel, and decremented for each patterned pixel.
        for position in range(length // 5, length - length // 5, 2):
            row, column = (position, line) if axis else (line, position)
            difference = 0
            for channel in range(channel_count):
                difference = max(difference, abs(np.int16(pixels[row, column, channel]) - colours[count, channel]))
            increment = 1 if difference <= _UNIFORM_TOLERANCE else -1
            score = 0 if difference > _FOREGROUND_THRESHOLDS[1] else score + increment
            if score == 0:
                break
        indices[count] = line
        count += score > length // 16
    return count


@compile_inline
def _find_modal_line(colours: NDArray[np.int16], indices: NDArray[np.intp], histogram: NDArray[np.intp]) -> int:
    """Return the first line that has the most common channel sum, ignoring the lines whose index is negative."""
    histogram[:] = 0
    modal_line = 0
    modal_sum = 0
    for line in range(len(indices) - 1, -1, -1):
        if indices[line] >= 0:
            channel_sum = 0
            for level in colours[line]:
                channel_sum += level
            histogram[channel_sum] += 1
            excess = histogram[channel_sum] - histogram[modal_sum]
            if excess > 0 or (excess == 0 and channel_sum <= modal_sum):
                modal_line = line
                modal_sum = channel_sum
    return modal_line


@compile_inline
def _remove_matching_lines(colours: NDArray[np.int16], indices: NDArray[np.intp], modal_line: int) -> int:
    """Set the index of each line with the colour of ``modal_line`` to -1.

    Return their count if there is room for content between two of them, and otherwise 0.
    """
    match_count = 0
    previous_index = 0
    has_gap = False
    for line in range(len(indices)):
        is_match = indices[line] >= 0
        for channel in range(colours.shape[1]):
            is_match &= abs(colours[line, channel] - colours[modal_line, channel]) <= _UNIFORM_TOLERANCE
        if is_match:
            has_gap |= match_count > 0 and indices[line] - previous_index > _MIN_CONTENT_SIZE
            match_count += 1
            previous_index = indices[line]
            indices[line] = -1
    return match_count if has_gap else 0


@compile_kernel
def _find_border_colours(pixels: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return the colours of uniform lines that occur on both sides of other content, by descending line count."""
    channel_count = pixels.shape[2]
    border_colours = np.zeros((2 * _MAX_BORDER_COLOURS, channel_count), np.intp)
    line_counts = np.zeros(2 * _MAX_BORDER_COLOURS, np.intp)
    histogram = np.zeros(channel_count * _LEVEL_COUNT, np.intp)
    colour_count = 0
    for axis in range(2):
        indices = np.empty(pixels.shape[axis], np.intp)
        colours = np.empty((pixels.shape[axis], channel_count), np.int16)
        indices = indices[: _find_uniform_lines(pixels, axis, indices, colours)]
        if len(indices) < 2 or indices[-1] - indices[0] - len(indices) < _MIN_CONTENT_SIZE:
            continue
        for _ in range(_MAX_BORDER_COLOURS):
            modal_line = _find_modal_line(colours, indices, histogram)
            line_count = _remove_matching_lines(colours, indices, modal_line)
            if line_count == 0:
                continue
            rank = colour_count
            while rank > 0 and line_counts[rank - 1] < line_count:  # A stable insertion sort.
                line_counts[rank] = line_counts[rank - 1]
                for channel in range(channel_count):
                    border_colours[rank, channel] = border_colours[rank - 1, channel]
                rank -= 1
            line_counts[rank] = line_count
            for channel in range(channel_count):
                border_colours[rank, channel] = colours[modal_line, channel]
            colour_count += 1
    return border_colours[: min(colour_count, _MAX_BORDER_COLOURS)]


@compile_inline
def _copy_box(source: _Box, destination: _Box) -> None:
    for axis in range(2):
        for side in range(2):
            destination[axis, side] = source[axis, side]


@compile_inline
def _has_valid_size(box: _Box, min_area: float, max_aspect_ratio: float) -> bool:
    shorter = min(box[0, 1] - box[0, 0], box[1, 1] - box[1, 0])
    longer = max(box[0, 1] - box[0, 0], box[1, 1] - box[1, 0])
    return shorter >= _MIN_CONTENT_SIZE and shorter * longer >= min_area and longer <= max_aspect_ratio * shorter


@compile_inline
def _compute_line_fills(
    lines: NDArray[np.uint8], threshold: int, box: _Box, axis: int, max_baseline: float, fills: NDArray[np.float64]
) -> float:
    """Store the foreground fraction of each line of ``box``, and return the fill up to which a line is empty.

    The minimum fill is ignored as a baseline if it is less than ``max_baseline`` times the maximum fill.
    """
    min_fill = 1.0
    max_fill = 0.0
    for index in range(box[axis, 0], box[axis, 1]):
        line = lines[index, box[1 - axis, 0] : box[1 - axis, 1]]
        foreground_count = 0
        for position in range(len(line)):
            foreground_count += line[position] > threshold
        fills[index] = foreground_count / len(line)
        min_fill = min(min_fill, fills[index])
        max_fill = max(max_fill, fills[index])
    return (min_fill if min_fill < max_baseline * max_fill else 0.0) + _MAX_GAP_FILL


@compile_inline
def _split_at_empty_lines(
    contrasts: _Contrasts, threshold: int, box: _Box, fills: NDArray[np.float64], runs: NDArray[np.intp]
) -> tuple[int, int]:
    """Store the runs of non-empty rows of ``box``, or of columns if no row is empty. Return their axis and count.

    If no line is empty, the only run is that of ``box``.
    """
    for max_baseline in (0.0, _MAX_SIDEBAR_FILL):
        for axis in range(2):
            max_empty_fill = _compute_line_fills(contrasts[axis], threshold, box, axis, max_baseline, fills)
            run_count = 0
            run_start = box[axis, 0]
            for index in range(box[axis, 0], box[axis, 1] + 1):
                if index == box[axis, 1] or fills[index] <= max_empty_fill:
                    runs[run_count, 0] = run_start
                    runs[run_count, 1] = index
                    run_count += index > run_start
                    run_start = index + 1
            if run_count != 1 or runs[0, 0] != box[axis, 0] or runs[0, 1] != box[axis, 1]:
                return axis, run_count
    return 1, 1


@compile_kernel
def _split_into_blocks(contrasts: _Contrasts, threshold: int, min_area: float) -> NDArray[np.intp]:
    """Split the image repeatedly at empty rows, or otherwise at empty columns (Nagy and Seth's X-Y cut)."""
    height, width = contrasts[0].shape
    max_block_count = int(height * width / min_area) + 2  # Blocks are disjoint.
    blocks = np.zeros((max_block_count, 2, 2), np.intp)
    parts = np.zeros((max_block_count, 2, 2), np.intp)
    runs = np.zeros((max(height, width) + 1, 2), np.intp)
    fills = np.zeros(max(height, width), np.float64)
    blocks[0, 0, 1] = height
    blocks[0, 1, 1] = width
    block_count = 1 if _has_valid_size(blocks[0], min_area, np.inf) else 0
    for _ in range(_MAX_SPLIT_DEPTH):
        part_count = 0
        for block in blocks[:block_count]:
            axis, run_count = _split_at_empty_lines(contrasts, threshold, block, fills, runs)
            for run in runs[:run_count]:
                part = parts[part_count]
                _copy_box(block, part)
                part[axis, 0] = run[0]
                part[axis, 1] = run[1]
                part_count += _has_valid_size(part, min_area, np.inf)
        blocks, parts = parts, blocks
        block_count = part_count
    return blocks[:block_count]


@compile_inline
def _locate_side(contrasts: _Contrasts, box: _Box, axis: int, side: int) -> tuple[int, int, int]:
    """Return the index of the outermost line of ``box`` on a side, the inward step, and the margin's line count."""
    if side == 0:
        return box[axis, 0], 1, box[axis, 0]
    return box[axis, 1] - 1, -1, len(contrasts[axis]) - box[axis, 1]


@compile_inline
def _refine_edges(box: _Box, contrasts: _Contrasts, gradient: NDArray[np.float64], refined_box: _Box) -> None:
    """Move each side inwards past the JPEG ringing, and past a line that blends border and content."""
    _copy_box(box, refined_box)
    for axis in range(2):
        for side in range(2):
            start, step, margin = _locate_side(contrasts, box, axis, side)
            if margin == 0:
                continue
            previous_level = 0.0
            for depth in range(-1, len(gradient)):
                line = contrasts[axis][start + step * depth, box[1 - axis, 0] : box[1 - axis, 1]]
                contrast_sum = 0
                for position in range(len(line)):
                    contrast_sum += line[position]
                level = math.sqrt(contrast_sum / len(line))
                if depth >= 0:
                    gradient[depth] = level - previous_level
                previous_level = level
            edge = 0
            for depth in range(len(gradient) - 1):
                edge = depth if gradient[depth] > gradient[edge] else edge
            is_blended = gradient[edge + 1] > 0.2 * gradient[edge]
            refined_box[axis, side] += step * (edge + is_blended)


@compile_inline
def _has_border(box: _Box, contrasts: _Contrasts, threshold: int) -> bool:
    """Test whether two opposite sides of ``box`` have a margin, and its edges are sharp.

    One edge may be invisible, such as that of a white sky against a white border.
    """
    has_opposite_margins = False
    has_single_sharp_edge = False
    sharp_edge_count = 0
    for axis in range(2):
        lines = contrasts[axis]
        has_opposite_margins |= box[axis, 0] > 0 and box[axis, 1] < len(lines)
        for side in range(2):
            start, step, margin = _locate_side(contrasts, box, axis, side)
            if margin == 0:
                continue
            sharp_count = 0
            for position in range(box[1 - axis, 0], box[1 - axis, 1]):
                outside = _LEVEL_COUNT
                for distance in range(1, min(margin, 3) + 1):
                    outside = min(outside, lines[start - step * distance, position])
                inside = lines[start, position]
                sharp_count += outside <= 2 * threshold and inside > max(outside, threshold) + _MIN_EDGE_CONTRAST
            sharpness = sharp_count / (box[1 - axis, 1] - box[1 - axis, 0])
            sharp_edge_count += sharpness > _MIN_SHARPNESS
            has_single_sharp_edge |= sharpness > _MIN_SINGLE_SHARPNESS
    return has_opposite_margins and (sharp_edge_count >= 2 or has_single_sharp_edge)


@compile_inline
def _measure_detail(
    box: _Box, pixels: NDArray[np.uint8], contrast: NDArray[np.uint8], threshold: int, histogram: NDArray[np.intp]
) -> tuple[int, float]:
    """Return the number of foreground pixels outside the dominant intensity, and the foreground fraction of ``box``.

    Interface panels and message bubbles have mostly one colour, so they have little detail.
    """
    histogram[:] = 0
    foreground_count = 0
    for row in range(box[0, 0], box[0, 1]):
        for column in range(box[1, 0], box[1, 1]):
            is_foreground = contrast[row, column] > threshold
            histogram[pixels[row, column, pixels.shape[2] // 2]] += is_foreground
            foreground_count += is_foreground
    dominant_count = 0
    for level in range(_LEVEL_COUNT - 2):
        dominant_count = max(dominant_count, histogram[level] + histogram[level + 1] + histogram[level + 2])
    area = (box[0, 1] - box[0, 0]) * (box[1, 1] - box[1, 0])
    return foreground_count - dominant_count, foreground_count / area


@compile_kernel
def _merge_content_blocks(
    blocks: NDArray[np.intp], pixels: NDArray[np.uint8], contrasts: _Contrasts, threshold: int, min_area: float
) -> _Box:
    """Return the box around the block with the most detail and the well-filled blocks with comparable detail.

    The box is all zeros if none of these blocks has a border.
    """
    boxes = np.zeros((len(blocks), 2, 2), np.intp)
    details = np.zeros(len(blocks), np.intp)
    fills = np.zeros(len(blocks), np.float64)
    gradient = np.zeros(_EDGE_SEARCH_RADIUS + 2, np.float64)
    histogram = np.zeros(_LEVEL_COUNT, np.intp)
    max_detail = 0
    for index in range(len(blocks)):
        _refine_edges(blocks[index], contrasts, gradient, boxes[index])
        if _has_valid_size(boxes[index], min_area, _MAX_ASPECT_RATIO):
            details[index], fills[index] = _measure_detail(boxes[index], pixels, contrasts[0], threshold, histogram)
            max_detail = max(max_detail, details[index])

    union = np.zeros((2, 2), np.intp)
    has_border = False
    for index in range(len(blocks)):
        is_filled = details[index] == max_detail or fills[index] > _MIN_SECONDARY_FILL
        if is_filled and details[index] > _MIN_RELATIVE_DETAIL * max_detail:
            box = boxes[index]
            has_border |= _has_border(box, contrasts, threshold)
            if union[0, 1] == 0:
                _copy_box(box, union)
            for axis in range(2):
                union[axis, 0] = min(union[axis, 0], box[axis, 0])
                union[axis, 1] = max(union[axis, 1], box[axis, 1])
    return union if has_border else np.zeros((2, 2), np.intp)
