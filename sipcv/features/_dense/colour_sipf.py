"""The `colour_sipf` descriptor: dense SIPF with diagonals, concatenated with local colour and vertical position.

The descriptor is invariant to a horizontal flip of its block, since floods have no left-right orientation. Stored
models depend on every constant here; different values require a new preset name.
"""

import math

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.image_conversion import to_grey
from sipcv._compute.jit import compile_inline, compile_kernel, compile_subroutine
from sipcv._compute.simd import LANES, load_4_lanes, load_8_lanes, store_lanes
from sipcv.features._dense.colour import sum_colour_cells
from sipcv.features._dense.grid import SPIRAL_OFFSETS, Grid
from sipcv.features._dense.haar import sum_haar_cells

# The first column of each part of a descriptor. The shape values start at column 0.
_POSITION_COLUMN = 72
_CONTRAST_COLUMN = 73
_COLOUR_COLUMN = 74
_DEVIATION_COLUMN = 101
DESCRIPTOR_LENGTH = 104

# Column ranges as (start, stop). Vertical position and contrast belong to both shape and colour.
SHAPE_COLUMNS = (0, _COLOUR_COLUMN)
COLOUR_COLUMNS = (_POSITION_COLUMN, DESCRIPTOR_LENGTH)
ALL_COLUMNS = (0, DESCRIPTOR_LENGTH)

GRADIENT_KNEE = 0.1
RECORD_LENGTH = 2 * LANES
_NOISE_FLOOR = 0.01  # Added under each square root, which would otherwise amplify compression artefacts.
_SIGNED_WEIGHT = 0.7  # Signed sums are noisier than absolute sums.
_NORM_OFFSET = 0.25  # Added to the norm before dividing by it, so that uniform regions keep small values.
_CAST_FRACTIONS = (0.5, 0.7, 0.7)  # The fraction of the image's mean lightness and chroma that is subtracted.
_CELL_COLOUR_WEIGHT = 0.6  # The weight of a cell's colour; the mean of its block has the remainder.
_MIRRORED_SPIRAL_ORDER = (0, 5, 4, 3, 2, 1, 8, 7, 6)

_sum_haar_cells = compile_subroutine(sum_haar_cells)
_sum_colour_cells = compile_subroutine(sum_colour_cells)


def compute_colour_sipf(rgb: NDArray[np.uint8], grid: Grid, overhead: bool = False) -> NDArray[float32]:
    """Return descriptors of shape (grid.descriptor_count, 104).

    For ``overhead`` imagery, the vertical position is 0 and the colour cast is not subtracted.
    """
    if not grid.descriptor_count:
        return np.empty((0, DESCRIPTOR_LENGTH), float32)
    return _describe_grid(to_grey(rgb), rgb.reshape(len(rgb), -1), *grid, SPIRAL_OFFSETS, not overhead)


@compile_inline
def write_record(
    haar: NDArray[float32], colour: NDArray[float32], cast: NDArray[float32], record: NDArray[float32]
) -> None:
    """Write the record of one cell.

    The first 16 values are 8 shape values, 3 colours, 3 colour deviations, the squared norm of the shape values, and
    padding. The other 16 are the same for the mirrored cell.
    """
    gain = float32(1) / math.sqrt((haar[2] + haar[3] + haar[6] + haar[7]) * float32(0.25) + float32(_NOISE_FLOOR))
    energy = float32(0)
    for k in range(8):
        value = haar[k] * (gain if k & 2 else gain * float32(_SIGNED_WEIGHT))
        record[k] = value
        energy += value * value
    for k in range(3):
        value = colour[k] - cast[k]
        record[8 + k] = value / math.sqrt(abs(value) + float32(4 * _NOISE_FLOOR)) if k else value
        record[11 + k] = math.sqrt(colour[3 + k] + float32(_NOISE_FLOOR))
    record[14] = energy
    record[15] = 0
    for k in range(8, 16):
        record[16 + k] = record[k]
    # Mirroring negates dx, and swaps and negates the diagonals.
    record[16] = -record[0]
    record[17] = record[1]
    record[18] = record[2]
    record[19] = record[3]
    record[20] = -record[5]
    record[21] = -record[4]
    record[22] = record[7]
    record[23] = record[6]


@compile_inline
def estimate_colour_cast(colour_cells: NDArray[float32], channel: int) -> float:
    """Return the value to subtract from ``channel``: a fixed fraction of its mean over all cells."""
    total = 0.0
    for cell in range(colour_cells.shape[0]):
        total += colour_cells[cell, channel]
    return total * _CAST_FRACTIONS[channel] / max(colour_cells.shape[0], 1)


@compile_inline
def fill_record_offsets(spiral_offsets: NDArray[np.int64], cols: int, record_offsets: NDArray[np.intp]) -> None:
    """Write the offsets of a block's nine records from its top-left record: unmirrored in row 0, mirrored in row 1."""
    for k in range(9):
        record_offsets[0, k] = (spiral_offsets[k, 0] * cols + spiral_offsets[k, 1]) * RECORD_LENGTH
        record_offsets[1, _MIRRORED_SPIRAL_ORDER[k]] = record_offsets[0, k] + LANES


@compile_inline
def write_descriptor(
    records: NDArray[float32],
    block_start: int,
    record_offsets: NDArray[np.intp],
    vertical_position: float,
    out: NDArray[float32],
    out_offset: int,
    lane: int,
) -> None:
    """Write the descriptor of one block to ``out[out_offset:]``.

    A GPU thread calls this for each ``lane`` from 0 to 7. The CPU processes all lanes in one call with ``lane=0``.
    """
    offset = block_start + record_offsets[0, 0]
    colour_sum = load_4_lanes(records, offset + 8 + lane)
    deviation_sum = load_4_lanes(records, offset + 11 + lane)
    dx_sum = records[uintp(offset)]
    energy = records[uintp(offset + 14)]
    for k in range(1, 9):
        offset = block_start + record_offsets[0, k]
        colour_sum += load_4_lanes(records, offset + 8 + lane)
        deviation_sum += load_4_lanes(records, offset + 11 + lane)
        dx_sum += records[uintp(offset)]
        energy += records[uintp(offset + 14)]
    mirror_index = 1 if dx_sum < 0 else 0
    norm = math.sqrt(energy)
    scale = float32(2) / (norm + float32(_NORM_OFFSET))
    block_colour = colour_sum * float32(2 / 3 * (1 - _CELL_COLOUR_WEIGHT) / 9)
    out[uintp(out_offset + _POSITION_COLUMN)] = vertical_position
    out[uintp(out_offset + _CONTRAST_COLUMN)] = norm * float32(0.13)
    for k in range(9):  # On the CPU, each store overwrites the unused lane of the previous store.
        offset = block_start + record_offsets[mirror_index, k] + lane
        store_lanes(out, out_offset + 8 * k, load_8_lanes(records, offset) * scale, lane, 8)
        colour = load_4_lanes(records, offset + 8) * float32(2 / 3 * _CELL_COLOUR_WEIGHT) + block_colour
        store_lanes(out, out_offset + _COLOUR_COLUMN + 3 * k, colour, lane, 3)
    store_lanes(out, out_offset + _DEVIATION_COLUMN, deviation_sum * float32(2 / 9), lane, 3)


@compile_inline
def compute_vertical_position(row: int, rows: int) -> float:
    """Return the y of the centre of the block that starts at ``row``, as a fraction of the grid height."""
    return (row + 1.5) / rows


@compile_kernel
def _describe_grid(
    grey: NDArray[np.uint8],
    rgb_rows: NDArray[np.uint8],
    top: int,
    left: int,
    rows: int,
    cols: int,
    cell_size: int,
    spiral_offsets: NDArray[np.int64],
    is_ground_level: bool,
) -> NDArray[float32]:
    haar_cells = np.empty((rows, cols, 8), float32)
    _sum_haar_cells(grey, top, left, rows, cols, cell_size, float32(GRADIENT_KNEE), haar_cells)
    colour_cells = np.empty((rows, cols, 6), float32)
    _sum_colour_cells(rgb_rows, top, left, rows, cols, cell_size, colour_cells)
    descriptor_count = (rows - 2) * (cols - 2)
    out = np.empty(descriptor_count * DESCRIPTOR_LENGTH + LANES, float32)
    cast = np.zeros(3, float32)
    records = np.empty((rows * cols, RECORD_LENGTH), float32)
    record_offsets = np.empty((2, 9), np.intp)
    for channel in range(3):
        cast[channel] = is_ground_level * estimate_colour_cast(colour_cells.reshape(rows * cols, 6), channel)
    for row in range(rows):
        for col in range(cols):
            write_record(haar_cells[row, col], colour_cells[row, col], cast, records[row * cols + col])
    fill_record_offsets(spiral_offsets, cols, record_offsets)
    flat_records = records.reshape(-1)
    for row in range(rows - 2):
        vertical_position = is_ground_level * compute_vertical_position(row, rows)
        for col in range(cols - 2):
            block_start = (row * cols + col) * RECORD_LENGTH
            out_offset = (row * (cols - 2) + col) * DESCRIPTOR_LENGTH
            write_descriptor(flat_records, block_start, record_offsets, vertical_position, out, out_offset, 0)
    return out[:-LANES].reshape(descriptor_count, DESCRIPTOR_LENGTH)
