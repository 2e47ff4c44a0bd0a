"""Orientation assignment and the descriptor of a keypoint (Lowe 2004, sections 5 and 6).

Lowe's descriptor samples every pixel of its window. The level is blurred over several pixels, so a fixed grid of 15×15
samples, rotated with the keypoint, produces nearly the same histogram from fewer samples and with constant weights.
The samples are at most 37 rows from their keypoint.
"""

import math

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline
from sipcv._compute.simd import (
    LANES,
    Lanes,
    broadcast_scalar,
    fabs,
    load,
    load_8_lanes,
    load_offsets,
    maximum,
    minimum,
    multiply_add,
    prefetch_element,
    reduce_add,
    reduce_max,
    rint,
    round_up_to_lanes,
    select_lanes,
    sqrt,
    store_vector,
    to_int,
)
from sipcv.features._sift.scale_space import RING_ROWS, ROW_PADDING, Octave, get_row_offset
from sipcv.features._sift.vectors import copy_sign, fill_lanes, store_bytes

CELLS_PER_AXIS = 4
BIN_COUNT = 8
DESCRIPTOR_LENGTH = 128
CELL_WIDTH_IN_SIGMAS = 3
BUFFER_LENGTH = 3200
"""The length of ``float_buffer`` and ``int_buffer``."""
_ORIENTATION_BINS = 36
MAX_ORIENTATION_COUNT = _ORIENTATION_BINS // 2
_MAX_WINDOW_RADIUS = 16
_HISTOGRAM_STRIDE = 48
# Offsets into `float_buffer`, which starts with dx. An orientation window has at most 33 rows of 40 samples.
_DY_START = 1344
_WINDOW_CENTRE = 2 * _DY_START + _MAX_WINDOW_RADIUS
_HISTOGRAM_START = 2 * _DY_START + 64
_PEAK_RATIO = 0.8
_SAMPLES_PER_CELL = 3
_SAMPLES_PER_AXIS = (CELLS_PER_AXIS + 1) * _SAMPLES_PER_CELL
_SAMPLE_COUNT = _SAMPLES_PER_AXIS * _SAMPLES_PER_AXIS
_PADDED_COUNT = round_up_to_lanes(_SAMPLE_COUNT)
_CELL_ROW_LENGTH = CELLS_PER_AXIS * BIN_COUNT
_ANGLE_STEPS = 256
_ANGLE_MASK = (_ANGLE_STEPS - 1) * BIN_COUNT
_CLIP_RATIO = 0.2
_DESCRIPTOR_NORM = 512


def compute_cell_weights(positions: NDArray[np.float64]) -> NDArray[float32]:
    """Return the interpolation weight of each position in the four cells of one axis, times the Gaussian window.

    ``positions`` are measured in cell widths from the keypoint.
    """
    cell_centres = np.arange(CELLS_PER_AXIS) - 1.5
    linear_weights = (1 - np.abs(positions[:, None] - cell_centres)).clip(0)
    window = np.exp(-(positions[:, None] ** 2) / (CELLS_PER_AXIS**2 / 2))
    return (linear_weights * window).astype(float32)


def _compute_bin_weights() -> NDArray[float32]:
    """Return the circular interpolation weights of each quantised angle in the orientation bins, flattened."""
    differences = np.arange(_ANGLE_STEPS)[:, None] * BIN_COUNT / _ANGLE_STEPS - np.arange(BIN_COUNT)
    distances = np.abs((differences + BIN_COUNT / 2) % BIN_COUNT - BIN_COUNT / 2)
    return (1 - distances).clip(0).astype(float32).ravel()


_POSITIONS = (np.arange(_SAMPLES_PER_AXIS) + 0.5) / _SAMPLES_PER_CELL - (CELLS_PER_AXIS + 1) / 2
_CELL_WEIGHTS = compute_cell_weights(_POSITIONS)
_SAMPLE_X, _SAMPLE_Y = (np.resize(axis, _PADDED_COUNT).astype(float32) for axis in np.meshgrid(_POSITIONS, _POSITIONS))
_BIN_WEIGHTS = _compute_bin_weights()
# Each of 8 lanes has a separate histogram, so that consecutive additions are independent. Bin 0 is at -180°.
_LANE_OFFSETS = (np.arange(LANES) % 8 * _HISTOGRAM_STRIDE + _ORIENTATION_BINS / 2 + 0.5).astype(float32)


@compile_inline
def _convert_to_polar(
    float_buffer: NDArray[float32],
    int_buffer: NDArray[np.int32],
    sample_count: int,
    steps_per_degree: float,
    offsets: Lanes,
    bit_mask: int,
) -> None:
    """Replace each dx in ``float_buffer`` by the gradient's magnitude, and write its angle to ``int_buffer``.

    The angle, from -180° to 180°, is stored as ``int(angle * steps_per_degree + offsets) & bit_mask``.
    """
    for k in range(0, sample_count, LANES):
        dx = load(float_buffer, k)
        dy = load(float_buffer, _DY_START + k)
        store_vector(float_buffer, k, sqrt(multiply_add(dx, dx, dy * dy)))
        # This is the tangent of the angle from the diagonal, which needs fewer operations than a reduction to octants.
        ratio = (fabs(dx) - fabs(dy)) / (fabs(dx) + fabs(dy) + 1e-30)
        squared = ratio * ratio
        polynomial = multiply_add(squared, -2.2337, 8.3803)
        polynomial = multiply_add(squared, polynomial, -18.4020)
        polynomial = multiply_add(squared, polynomial, 57.2507)
        angle_from_vertical = copy_sign(multiply_add(ratio, polynomial, 45.0), dx)
        angle = copy_sign(90.0 - angle_from_vertical, dy)
        store_vector(int_buffer, k, to_int(multiply_add(angle, steps_per_degree, offsets)) & bit_mask)


@compile_inline
def find_orientations(
    octave: Octave,
    layer: int,
    row: int,
    col: int,
    sigma: float,
    float_buffer: NDArray[float32],
    int_buffer: NDArray[np.int32],
    angles: NDArray[float32],
) -> int:
    """Write the peaks of the orientation histogram to ``angles``, in degrees clockwise, and return the count."""
    rings, _, height, width = octave
    radius = round(4.5 * sigma)
    min_x = max(col - radius, 1)
    max_x = min(col + radius, width - 2)
    zeros = broadcast_scalar(0.0)

    # Evaluate the Gaussian by recurrence, with a single exponential.
    ratio = math.exp(-1 / (4.5 * sigma * sigma))
    decay = ratio * ratio
    weight = 1.0
    for k in range(_MAX_WINDOW_RADIUS + 1):
        float_buffer[_WINDOW_CENTRE - k] = weight
        float_buffer[_WINDOW_CENTRE + k] = weight
        weight *= ratio
        ratio *= decay
    store_vector(float_buffer, _WINDOW_CENTRE + max_x - col + 1, zeros)

    sample_count = 0
    min_y = max(row - radius, 1)
    current_row = get_row_offset(octave, layer, min_y - 1)
    next_row = get_row_offset(octave, layer, min_y)
    for y in range(min_y, min(row + radius, height - 2) + 1):
        previous_row = current_row
        current_row = next_row
        next_row = get_row_offset(octave, layer, y + 1)
        row_weight = float_buffer[uintp(_WINDOW_CENTRE - abs(y - row))]
        x = min_x
        while x <= max_x:
            weights = load_8_lanes(float_buffer, _WINDOW_CENTRE + x - col) * row_weight
            dx = load_8_lanes(rings, current_row + x + 1) - load_8_lanes(rings, current_row + x - 1)
            dy = load_8_lanes(rings, previous_row + x) - load_8_lanes(rings, next_row + x)
            store_vector(float_buffer, sample_count, dx * weights)
            store_vector(float_buffer, _DY_START + sample_count, dy * weights)
            sample_count += 8
            x += 8
    _convert_to_polar(float_buffer, int_buffer, sample_count, _ORIENTATION_BINS / 360, load(_LANE_OFFSETS, 0), -1)

    for offset in range(0, 8 * _HISTOGRAM_STRIDE, LANES):
        store_vector(float_buffer, _HISTOGRAM_START + offset, zeros)
    for start in range(0, sample_count, 8):
        # Loading the offsets first keeps each load from waiting for the address of the preceding store.
        bin_offsets = load_offsets(int_buffer, start)
        for lane in range(8):
            float_buffer[uintp(_HISTOGRAM_START + bin_offsets[lane])] += float_buffer[uintp(start + lane)]

    # Merge the lane histograms, and extend the result periodically.
    for offset in range(0, _HISTOGRAM_STRIDE, LANES):
        merged = zeros
        for lane in range(8):
            merged = merged + load(float_buffer, _HISTOGRAM_START + lane * _HISTOGRAM_STRIDE + offset)
        store_vector(float_buffer, offset, merged)
    float_buffer[0] += float_buffer[_ORIENTATION_BINS]
    store_vector(float_buffer, _ORIENTATION_BINS, load(float_buffer, 0))

    # Smooth with the binomial kernel (1, 4, 6, 4, 1). This moves each bin down by 2.
    max_values = zeros
    for offset in range(0, _HISTOGRAM_STRIDE, LANES):
        outer = load(float_buffer, offset) + load(float_buffer, offset + 4)
        inner = load(float_buffer, offset + 1) + load(float_buffer, offset + 3)
        smoothed = multiply_add(load(float_buffer, offset + 2), 6.0, multiply_add(inner, 4.0, outer))
        store_vector(float_buffer, _HISTOGRAM_START + offset, smoothed)
        max_values = maximum(max_values, smoothed)
    min_peak = _PEAK_RATIO * reduce_max(max_values)

    # Interpolate each peak with a parabola.
    peak_count = 0
    for k in range(_ORIENTATION_BINS):
        left = float_buffer[_HISTOGRAM_START + k]
        centre = float_buffer[_HISTOGRAM_START + k + 1]
        right = float_buffer[_HISTOGRAM_START + k + 2]
        if (centre >= min_peak) & (centre > left) & (centre > right):
            peak = k + 3 + (left - right) / (2 * (left - 2 * centre + right))
            angle = float32(540 - 360 / _ORIENTATION_BINS * peak)
            angles[uintp(peak_count)] = angle - 360 if angle >= 360 else angle
            peak_count += 1
    return peak_count


@compile_inline
def prefetch_window(octave: Octave, layer: int, row: int, col: int, sigma: float) -> None:
    """Start loading most of the pixels that `write_descriptor` reads into the cache."""
    radius = int(8 * sigma)
    for y in range(row - radius, row + radius + 1):
        offset = get_row_offset(octave, layer, y) + col
        prefetch_element(octave[0], offset - 24)
        prefetch_element(octave[0], offset - 8)
        prefetch_element(octave[0], offset + 8)
        prefetch_element(octave[0], offset + 24)


@compile_inline
def _load_sample_histogram(float_buffer: NDArray[float32], int_buffer: NDArray[np.int32], sample: int) -> Lanes:
    """Return the magnitude of one sample, interpolated between its two nearest orientation bins."""
    return load_8_lanes(_BIN_WEIGHTS, int_buffer[uintp(sample)]) * float_buffer[uintp(sample)]


@compile_inline
def write_descriptor(
    octave: Octave,
    layer: int,
    row: int,
    col: int,
    sigma: float,
    angle: float,
    float_buffer: NDArray[float32],
    int_buffer: NDArray[np.int32],
    out: NDArray[np.uint8],
    out_row: int,
) -> None:
    """Write the descriptor of one keypoint to ``out[out_row]`` (section 6.1)."""
    rings, row_stride, height, width = octave
    cos = CELL_WIDTH_IN_SIGMAS * sigma * math.cos(angle * (math.pi / 180))
    sin = CELL_WIDTH_IN_SIGMAS * sigma * math.sin(angle * (math.pi / 180))

    # Rotate the sample grid. Samples outside the image read the zeros in the padding at the start of the level.
    for k in range(0, _PADDED_COUNT, LANES):
        grid_x = load(_SAMPLE_X, k)
        grid_y = load(_SAMPLE_Y, k)
        x = rint(multiply_add(grid_x, cos, grid_y * -sin)) + float(col)
        y = rint(multiply_add(grid_x, sin, grid_y * cos)) + float(row)
        margin = minimum(minimum(x, width - 1.0 - x), minimum(y, height - 1.0 - y))
        inside_mask = to_int(select_lanes(margin > 0.0, broadcast_scalar(-1.0), 0.0))
        col_offsets = to_int(x + (ROW_PADDING - 1.0))  # The column to the left of the sample.
        for index in range(3):
            ring_rows = to_int(y + (index - 1.0)) & (RING_ROWS - 1)
            store_vector(int_buffer, index * _PADDED_COUNT + k, (ring_rows * row_stride + col_offsets) & inside_mask)

    level = rings[layer * RING_ROWS * row_stride :]
    for k in range(_SAMPLE_COUNT):
        previous_row = int_buffer[k]
        current_row = int_buffer[_PADDED_COUNT + k]
        next_row = int_buffer[2 * _PADDED_COUNT + k]
        float_buffer[k] = level[uintp(current_row + 2)] - level[uintp(current_row)]
        float_buffer[_DY_START + k] = level[uintp(previous_row + 1)] - level[uintp(next_row + 1)]
    # The quantised angle is the offset of a row of `_BIN_WEIGHTS`.
    steps_per_degree = _ANGLE_STEPS * BIN_COUNT / 360
    offsets = broadcast_scalar((angle + 360) * steps_per_degree + BIN_COUNT / 2)
    _convert_to_polar(float_buffer, int_buffer, _SAMPLE_COUNT, steps_per_degree, offsets, _ANGLE_MASK)

    # Trilinear interpolation is separable. The cell centres divide a row of samples into five segments, and a sample
    # contributes only to the cells at the two ends of its segment.
    for sample_row in range(_SAMPLES_PER_AXIS):
        for cell in range(CELLS_PER_AXIS):
            total = fill_lanes(load_8_lanes(_BIN_WEIGHTS, 0), 0.0)
            for tap in range(2 * _SAMPLES_PER_CELL):
                sample_col = cell * _SAMPLES_PER_CELL + tap
                sample = sample_row * _SAMPLES_PER_AXIS + sample_col
                histogram = _load_sample_histogram(float_buffer, int_buffer, sample)
                total = multiply_add(histogram, _CELL_WEIGHTS[sample_col, cell], total)
            store_vector(float_buffer, _DY_START + sample_row * _CELL_ROW_LENGTH + cell * BIN_COUNT, total)
    for cell in range(CELLS_PER_AXIS):
        for offset in range(0, _CELL_ROW_LENGTH, LANES):
            pooled = broadcast_scalar(0.0)
            for tap in range(2 * _SAMPLES_PER_CELL):
                sample_row = cell * _SAMPLES_PER_CELL + tap
                histograms = load(float_buffer, _DY_START + sample_row * _CELL_ROW_LENGTH + offset)
                pooled = multiply_add(histograms, _CELL_WEIGHTS[sample_row, cell], pooled)
            store_vector(float_buffer, cell * _CELL_ROW_LENGTH + offset, pooled)
    normalise_descriptor(float_buffer, 0)
    for k in range(0, DESCRIPTOR_LENGTH, LANES):
        store_bytes(out, out_row * DESCRIPTOR_LENGTH + k, load(float_buffer, k))


@compile_inline
def _compute_norm(descriptors: NDArray[float32], offset: int) -> float32:
    squares = load(descriptors, offset) * load(descriptors, offset)
    for k in range(offset + LANES, offset + DESCRIPTOR_LENGTH, LANES):
        squares = multiply_add(load(descriptors, k), load(descriptors, k), squares)
    return float32(math.sqrt(reduce_add(squares)))


@compile_inline
def normalise_descriptor(descriptors: NDArray[float32], offset: int) -> None:
    """Clip the bins at 0.2 times the norm, scale to a norm of 512, and round to integers of at most 255."""
    max_value = _CLIP_RATIO * _compute_norm(descriptors, offset)
    for k in range(offset, offset + DESCRIPTOR_LENGTH, LANES):
        store_vector(descriptors, k, minimum(load(descriptors, k), max_value))
    scale = _DESCRIPTOR_NORM / max(float(_compute_norm(descriptors, offset)), 1e-7)
    for k in range(offset, offset + DESCRIPTOR_LENGTH, LANES):
        store_vector(descriptors, k, minimum(rint(load(descriptors, k) * scale), 255))
