"""The 21×21 patch around a keypoint, sampled as box means from the integral image.

The integral image is bilinear between its entries, so boxes with fractional coordinates are exact, and extrapolating
it replicates the border pixels. Patches are rounded to integer intensities as in OpenCV, so that a uniform region has
zero gradient instead of rounding noise.

Patches are row-major. The upright orientation is 270°, so the columns of an upright patch are parallel to the rows of
the image.
"""

import math

import numpy as np
from numpy import float32, int32
from numpy.typing import NDArray

from sipcv._compute.int16_pairs import extract_high_half, subtract_pairs
from sipcv._compute.jit import compile_inline
from sipcv._compute.simd import (
    LANES,
    Lanes,
    broadcast_first_lane,
    floor,
    load,
    load_8_lanes,
    load_offsets,
    maximum,
    minimum,
    multiply_add,
    rint,
    round_up_to_lanes,
    store_vector,
    to_float,
    to_int,
)
from sipcv.features._surf.gathers import load_neighbours, load_squares

PATCH_SIZE = 21
UPRIGHT_STRIDE = 24
"""The row stride of an upright patch. The row stride of a rotated patch is `PATCH_SIZE`."""
_PADDED_SAMPLE_COUNT = round_up_to_lanes(PATCH_SIZE * PATCH_SIZE)
_MAX_PACKED_BOX_SIZE = 15  # Such a box spans at most 16×16 whole pixels, whose sum fits in 16 bits.
BUFFER_LENGTH = 4 * _PADDED_SAMPLE_COUNT
"""The length of ``int_buffer`` and ``float_buffer``."""

IntegralTuple = tuple[NDArray[int32], int, int, int]
"""The fields of an `IntegralImage`, as they are passed inside a kernel."""
Square = tuple[Lanes, ...]
"""A 2×2 block of the integral image, in row-major order."""
BandSums = tuple[Lanes, Lanes, Lanes]
"""The sums over some rows of a box: between its corners, of its left end column, and of its right end column."""

EDGE_INDICES = np.minimum(np.arange(2 * LANES, dtype=float32), PATCH_SIZE)
_SAMPLE_INDICES = np.minimum(np.arange(_PADDED_SAMPLE_COUNT), PATCH_SIZE * PATCH_SIZE - 1)
_SAMPLE_ROWS = (_SAMPLE_INDICES // PATCH_SIZE - PATCH_SIZE // 2).astype(float32)
_SAMPLE_COLS = (_SAMPLE_INDICES % PATCH_SIZE - PATCH_SIZE // 2).astype(float32)


@compile_inline
def compute_window_size(size: float32) -> int:
    """Return the width in pixels of the square window that the patch of a keypoint of diameter ``size`` covers."""
    return max(int(float32(PATCH_SIZE) * (size * float32(1.2) / float32(9))), 1)


@compile_inline
def locate_upright_window(x: float32, y: float32, window_size: int) -> tuple[float, float]:
    """Return the (left, top) pixel of an upright window, with the same rounding as OpenCV."""
    radius = float32(window_size - 1) / float32(2)
    return float(round(x - radius)), float(round(y + radius) - (window_size - 1))


@compile_inline
def _split_coordinate(coordinate: Lanes, length: int, is_interior: bool) -> tuple[Lanes, Lanes]:
    """Return a pixel index in ``range(length)`` and the remaining fraction, which is outside 0..1 beyond the border."""
    pixel = floor(coordinate)
    if not is_interior:
        pixel = minimum(maximum(pixel, 0), length - 1)
    return to_int(pixel), coordinate - pixel


@compile_inline
def sample_large_upright_patch(
    integral: IntegralTuple,
    keypoint: np.void,
    int_buffer: NDArray[int32],
    float_buffer: NDArray[float32],
    patch: NDArray[float32],
) -> None:
    """Sample an axis-aligned patch, whose adjacent boxes have common corners. The cost is the same for every size."""
    sums, row_stride, height, width = integral
    window_size = compute_window_size(keypoint["size"])
    left, top = locate_upright_window(keypoint["x"], keypoint["y"], window_size)
    box_size = window_size / PATCH_SIZE
    for k in (0, LANES):
        cols, x_fractions = _split_coordinate(load(EDGE_INDICES, k) * box_size + left, width, False)
        store_vector(int_buffer, 8 + k, cols)
        store_vector(float_buffer, k, x_fractions)
    for start in range(0, PATCH_SIZE, 7):  # Eight edges bound seven boxes.
        y = (PATCH_SIZE - load_8_lanes(EDGE_INDICES, start)) * box_size + top
        rows, y_fractions = _split_coordinate(y, height, False)
        store_vector(int_buffer, 0, rows * row_stride)
        row_offsets = load_offsets(int_buffer, 0)
        # These initial values only fix the types: the result for the first edge is never read.
        previous_top_left = rows
        previous_row_sum = rows
        previous_fractional_sum = y_fractions
        for edge in range(PATCH_SIZE + 1):
            square = load_squares(sums, int_buffer[8 + edge], row_stride, row_offsets)
            top_left, top_right, bottom_left, bottom_right = square
            # Relative to the previous edge and to the first lane, the sums are small enough for float32.
            row_sum = bottom_left - top_left
            strip_sum = top_left - previous_top_left
            column_sum = top_right - top_left
            pixel = to_float(bottom_right - top_right - row_sum)
            relative_column_sum = to_float(column_sum - broadcast_first_lane(column_sum))
            fractional_sum = multiply_add(pixel, y_fractions, relative_column_sum) * float_buffer[edge]
            relative_strip_sum = to_float(strip_sum - broadcast_first_lane(strip_sum))
            full_columns_sum = multiply_add(to_float(row_sum - previous_row_sum), y_fractions, relative_strip_sum)
            edge_sums = full_columns_sum + (fractional_sum - previous_fractional_sum)
            store_vector(float_buffer, 2 * LANES + 8 * edge, edge_sums)
            previous_top_left = top_left
            previous_row_sum = row_sum
            previous_fractional_sum = fractional_sum
        for row in range(PATCH_SIZE):
            offset = 2 * LANES + 8 * (row + 1)
            box_sums = load_8_lanes(float_buffer, offset) - load_8_lanes(float_buffer, offset + 1)
            store_vector(patch, row * UPRIGHT_STRIDE + start, rint(box_sums * (PATCH_SIZE**2 / window_size**2)))


@compile_inline
def locate_box(
    integral: IntegralTuple, x: Lanes, y: Lanes, half_size: float32, is_interior: bool
) -> tuple[tuple[Lanes, ...], tuple[Lanes, ...]]:
    """Return the offsets of the four corners of a box in row-major order, and the fractions of its four edges.

    The fractions are in the order (left, right, top, bottom), and those of the left and top edges are negated.
    ``is_interior`` omits the clamping to the image.
    """
    _, row_stride, height, width = integral
    left, left_fraction = _split_coordinate(x - half_size, width, is_interior)
    right, right_fraction = _split_coordinate(x + half_size, width, is_interior)
    top, top_fraction = _split_coordinate(y - half_size, height, is_interior)
    bottom, bottom_fraction = _split_coordinate(y + half_size, height, is_interior)
    top_offset = top * row_stride
    bottom_offset = bottom * row_stride
    corners = (top_offset + left, top_offset + right, bottom_offset + left, bottom_offset + right)
    return corners, (left_fraction * -1, right_fraction, top_fraction * -1, bottom_fraction)


@compile_inline
def _compute_row_sums(left: Square, right: Square, k: int) -> BandSums:
    """Return the cumulative sums between two corners, of the left end column, and of the right end column.

    ``k`` is 0 for the upper row of the squares and 2 for the lower row.
    """
    return right[k] - left[k], left[k + 1] - left[k], right[k + 1] - right[k]


@compile_inline
def _subtract_rows(lower: BandSums, upper: BandSums) -> BandSums:
    return lower[0] - upper[0], lower[1] - upper[1], lower[2] - upper[2]


@compile_inline
def _sum_band(sums: BandSums, fractions: tuple[Lanes, ...]) -> Lanes:
    """Return the sum of a horizontal band of a box, including the fractional end columns."""
    to_right_edge = multiply_add(to_float(sums[2]), fractions[1], to_float(sums[0]))
    return multiply_add(to_float(sums[1]), fractions[0], to_right_edge)


@compile_inline
def _average_bands(
    top_row: BandSums, full_rows: BandSums, bottom_row: BandSums, fractions: tuple[Lanes, ...], half_size: float32
) -> Lanes:
    """Return the rounded mean intensity of a box, from its whole rows and the two rows that its edges intersect."""
    _, _, top_fraction, bottom_fraction = fractions
    to_bottom_edge = multiply_add(_sum_band(bottom_row, fractions), bottom_fraction, _sum_band(full_rows, fractions))
    box_sum = multiply_add(_sum_band(top_row, fractions), top_fraction, to_bottom_edge)
    return rint(box_sum * (1 / (4 * half_size * half_size)))


@compile_inline
def compute_box_mean(squares: tuple[Square, ...], fractions: tuple[Lanes, ...], half_size: float32) -> Lanes:
    """Return the rounded mean intensity of a box, from the squares at the corners that `locate_box` returns."""
    top = _compute_row_sums(squares[0], squares[1], 0)
    top_row = _subtract_rows(_compute_row_sums(squares[0], squares[1], 2), top)
    bottom = _compute_row_sums(squares[2], squares[3], 0)
    bottom_row = _subtract_rows(_compute_row_sums(squares[2], squares[3], 2), bottom)
    return _average_bands(top_row, _subtract_rows(bottom, top), bottom_row, fractions, half_size)


@compile_inline
def _compute_packed_row_sums(left: tuple[Lanes, Lanes], right: tuple[Lanes, Lanes]) -> BandSums:
    """Return the sums of `_compute_row_sums` in the low halves, and those of one pixel row in the high halves."""
    return subtract_pairs(right[0], left[0]), subtract_pairs(left[1], left[0]), subtract_pairs(right[1], right[0])


@compile_inline
def _compute_packed_box_mean(
    corners: tuple[tuple[Lanes, Lanes], ...], fractions: tuple[Lanes, ...], half_size: float32
) -> Lanes:
    """Return the same value as `compute_box_mean`, from two adjacent entries of the packed table at each corner."""
    top = _compute_packed_row_sums(corners[0], corners[1])
    bottom = _compute_packed_row_sums(corners[2], corners[3])
    difference = _subtract_rows(bottom, top)
    full_rows = (difference[0] & 0xFFFF, difference[1] & 0xFFFF, difference[2] & 0xFFFF)
    top_row = (extract_high_half(top[0]), extract_high_half(top[1]), extract_high_half(top[2]))
    bottom_row = (extract_high_half(bottom[0]), extract_high_half(bottom[1]), extract_high_half(bottom[2]))
    return _average_bands(top_row, full_rows, bottom_row, fractions, half_size)


@compile_inline
def compute_sampling_frame(size: float32, angle: float32) -> tuple[float32, float32, float32]:
    """Return the (x, y) step between the columns of a rotated patch, and the half-width of each sample's box.

    The box is axis-aligned, and enlarged to account for the blur of interpolation. Rounding it to integer pixels would
    be faster, but loses 7% of the correct matches.
    """
    spacing = float32(compute_window_size(size) / PATCH_SIZE)
    radians = angle * float32(math.pi / 180)
    half_size = float32(0.5 * math.sqrt(spacing * spacing + 1) if spacing >= 1 else 0.5)
    return float32(spacing * math.cos(radians)), float32(spacing * math.sin(radians)), half_size


@compile_inline
def adjust_for_small_window(index: Lanes, window_size: int) -> Lanes:
    """Move a sample to the centroid of the pixels that it covers.

    A window smaller than the patch is enlarged by replicating its pixels.
    """
    start = (index + float32(PATCH_SIZE // 2)) * float32(window_size / PATCH_SIZE)
    pixel = floor(start + float32(1e-4))
    overlap = maximum(start + float32(window_size / PATCH_SIZE - 1) - pixel, 0) * float32(PATCH_SIZE / window_size)
    return (pixel + overlap - float32((window_size - 1) / 2)) * float32(PATCH_SIZE / window_size)


@compile_inline
def to_image_coordinates(
    x: float32, y: float32, row: Lanes, col: Lanes, step_x: float32, step_y: float32
) -> tuple[Lanes, Lanes]:
    """Map the centred patch coordinates (row, col) of the keypoint at (x, y) to the integral image."""
    image_x = multiply_add(col, step_x, row * -step_y) + (x + float32(0.5))
    image_y = multiply_add(col, step_y, row * step_x) + (y + float32(0.5))
    return image_x, image_y


@compile_inline
def sample_rotated_patch(
    integral: IntegralTuple,
    packed_sums: NDArray[int32],
    keypoint: np.void,
    int_buffer: NDArray[int32],
    float_buffer: NDArray[float32],
    patch: NDArray[float32],
) -> None:
    """Sample a patch that is rotated by the angle of ``keypoint``, with one axis-aligned box per sample.

    ``packed_sums`` is the result of `pack_integral_image`, or empty. It halves the loads and does not change the patch.
    """
    sums, row_stride, height, width = integral
    centre_x, centre_y = keypoint["x"], keypoint["y"]
    step_x, step_y, half_size = compute_sampling_frame(keypoint["size"], keypoint["angle"])
    window_size = compute_window_size(keypoint["size"])

    def locate_boxes(is_interior: bool) -> None:
        for k in range(0, _PADDED_SAMPLE_COUNT, 8):
            row, col = load_8_lanes(_SAMPLE_ROWS, k), load_8_lanes(_SAMPLE_COLS, k)
            if not is_interior and window_size < PATCH_SIZE:
                row, col = adjust_for_small_window(row, window_size), adjust_for_small_window(col, window_size)
            x, y = to_image_coordinates(centre_x, centre_y, row, col, step_x, step_y)
            corners, fractions = locate_box(integral, x, y, half_size, is_interior)
            for i in range(4):
                store_vector(int_buffer, 4 * k + i * 8, corners[i])
                store_vector(float_buffer, 4 * k + i * 8, fractions[i])

    radius = (abs(step_x) + abs(step_y)) * (PATCH_SIZE // 2) + half_size
    border_distance = min(centre_x, centre_y, width - 1 - centre_x, height - 1 - centre_y)
    if window_size >= PATCH_SIZE and border_distance > radius + 1:
        locate_boxes(True)
    else:
        locate_boxes(False)

    def load_corner(k: int, i: int) -> Square:
        return load_squares(sums, 0, row_stride, load_offsets(int_buffer, 4 * k + i * 8))

    def load_packed(k: int, i: int) -> tuple[Lanes, Lanes]:
        return load_neighbours(packed_sums, 0, load_offsets(int_buffer, 4 * k + i * 8))

    if len(packed_sums) and 2 * half_size <= _MAX_PACKED_BOX_SIZE:
        for k in range(0, _PADDED_SAMPLE_COUNT, 8):
            entries = (load_packed(k, 0), load_packed(k, 1), load_packed(k, 2), load_packed(k, 3))
            store_vector(patch, k, _compute_packed_box_mean(entries, _load_fractions(float_buffer, k), half_size))
    else:
        for k in range(0, _PADDED_SAMPLE_COUNT, 8):
            squares = (load_corner(k, 0), load_corner(k, 1), load_corner(k, 2), load_corner(k, 3))
            store_vector(patch, k, compute_box_mean(squares, _load_fractions(float_buffer, k), half_size))


@compile_inline
def _load_fractions(buffer: NDArray[float32], k: int) -> tuple[Lanes, ...]:
    return (
        load_8_lanes(buffer, 4 * k),
        load_8_lanes(buffer, 4 * k + 8),
        load_8_lanes(buffer, 4 * k + 16),
        load_8_lanes(buffer, 4 * k + 24),
    )
