"""Local colour statistics on the dense grid, in opponent channels: lightness, red-green and yellow-blue."""

import math

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import Lanes
from sipcv.features._dense.grid import Grid


def compute_colour_cells(rgb: NDArray[np.uint8], grid: Grid) -> NDArray[float32]:
    """Return the three channel means and three standard deviations of each cell, with shape (rows, cols, 6)."""
    cells = np.zeros((grid.rows, grid.cols, 6), float32)
    if cells.size:
        sum_colour_cells(rgb.reshape(len(rgb), -1), *grid, cells)
    return cells


@compile_inline
def to_opponent(red: float32, green: float32, blue: float32) -> tuple[float32, float32, float32]:
    """Convert an RGB pixel to lightness, R − G and (R + G)/2 − B."""
    lightness = float32(0.299) * red + float32(0.587) * green + float32(0.114) * blue
    return lightness, red - green, (red + green) * float32(0.5) - blue


@compile_inline
def compute_mean_and_std(value_sum: Lanes, square_sum: Lanes, pixel_count: int) -> tuple[float, float]:
    """Return the mean and standard deviation, scaled to 0..1, from sums of intensities in 0..255."""
    mean = value_sum * (1 / (255 * pixel_count))
    variance = square_sum * (1 / (255 * 255 * pixel_count)) - mean * mean
    return mean, math.sqrt(max(variance, 0))


@compile_kernel
def sum_colour_cells(
    rgb_rows: NDArray[np.uint8], top: int, left: int, rows: int, cols: int, cell_size: int, out: NDArray[float32]
) -> None:
    width = cols * cell_size
    opponent_row = np.empty((3, width), float32)
    column_sums = np.empty((6, width), float32)
    for row in range(rows):
        column_sums[:] = 0
        for y in range(top + row * cell_size, top + (row + 1) * cell_size):
            rgb_row = rgb_rows[y, 3 * left :]
            for x in range(width):
                pixel = to_opponent(float32(rgb_row[3 * x]), float32(rgb_row[3 * x + 1]), float32(rgb_row[3 * x + 2]))
                opponent_row[0, x], opponent_row[1, x], opponent_row[2, x] = pixel
            for channel in range(3):
                values = opponent_row[channel]
                value_sums = column_sums[channel]
                square_sums = column_sums[channel + 3]
                for x in range(width):
                    value_sums[x] += values[x]
                    square_sums[x] += values[x] * values[x]
        for channel in range(3):
            for col in range(cols):
                value_sum = float32(0)
                square_sum = float32(0)
                for x in range(col * cell_size, (col + 1) * cell_size):
                    value_sum += column_sums[channel, uintp(x)]
                    square_sum += column_sums[channel + 3, uintp(x)]
                mean, std = compute_mean_and_std(value_sum, square_sum, cell_size * cell_size)
                out[row, col, channel] = mean
                out[row, col, channel + 3] = std
