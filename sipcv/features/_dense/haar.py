"""SIPF on a grid. The Haar sums of each cell are computed once and reused by the nine blocks that contain it."""

import math

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv import sip
from sipcv._compute.gpu import get_namespace
from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import LANES, Lanes, broadcast_scalar, fabs, load, sqrt, store_vector
from sipcv.features._dense.grid import Grid
from sipcv.features.keypoints import Features

_SQRT_HALF = math.sqrt(0.5)


def assemble_descriptors(cells: NDArray[float32], grid: Grid, diagonals: bool) -> Features:
    """Concatenate and normalise the cells of each 3×3 block. The result is empty if all cells are zero."""
    xp = get_namespace(cells)
    channel_count = 8 if diagonals else 4
    blocks = grid.gather_blocks(xp.ascontiguousarray(cells[..., :channel_count]))
    descriptors = blocks.reshape(grid.descriptor_count, 9 * channel_count)
    norms = xp.sqrt(xp.einsum("nk,nk->n", descriptors, descriptors))
    descriptors /= xp.maximum(norms, float32(1e-12))[:, None]
    keypoint_count = grid.descriptor_count if norms.any() else 0
    return grid.make_keypoints()[:keypoint_count], descriptors[:keypoint_count]


def compute_haar_cells(grey: NDArray[np.uint8], grid: Grid, knee: float = 0) -> NDArray[float32]:
    """Return each cell's mean dx, dy, |dx|, |dy| and the same along the diagonals, for intensities in 0..1.

    If ``knee`` is positive, gradient magnitudes above it are compressed to their square root, so that one strong
    edge does not dominate adjacent weak texture such as ripples.
    """
    cells = np.zeros((grid.rows, grid.cols, 8), float32)
    if cells.size:
        sum_haar_cells(grey, *grid, float32(knee), cells)
    return cells


def compute_spiral_haar_cells(grey: NDArray[np.uint8], grid: Grid, channel_count: int) -> NDArray[float32]:
    """Apply the Haar filters with the eye-tremor method, then sum each cell as one range of the spiral vector."""
    layer = sip.layer_for((grid.cell_size,))
    if 3**layer != grid.cell_size:
        raise ValueError(f'`cell` must be a power of 3 if `layout` is "spiral", got {grid.cell_size}')
    tile_layer = max(layer, 4)
    region = grey[grid.top :, grid.left :]
    padding = [(0, -length % 3**tile_layer) for length in region.shape]
    tiles = sip.to_tiles(np.pad(region, padding), layer=tile_layer).astype(float32)
    diagonal = np.array([[-1, 0], [0, 1]])
    antidiagonal = np.array([[0, 1], [-1, 0]])
    channel_wavelets = [
        (0, (diagonal + antidiagonal) * _SQRT_HALF),
        (1, (diagonal - antidiagonal) * _SQRT_HALF),
        (4, diagonal),
        (5, antidiagonal),
    ]
    cells = np.empty((grid.rows, grid.cols, channel_count), float32)
    for signed_channel, wavelet in channel_wavelets[: channel_count // 2]:
        # Integer weights keep the response of a uniform region exactly zero.
        responses = sip.correlate(tiles, np.pad(np.sign(wavelet), (1, 0)), tiled=True)
        for channel, values in ((signed_channel, responses), (signed_channel + 2, np.abs(responses))):
            sums = sip.from_tiles(sip.block_sums(values, layer, tiled=True))
            cells[..., channel] = sums[: grid.rows, : grid.cols] * wavelet.max()
    return cells


@compile_inline
def compute_haar_responses(
    top_left: Lanes, top_right: Lanes, bottom_left: Lanes, bottom_right: Lanes, knee: float32
) -> tuple[Lanes, ...]:
    """Return the dx, dy, diagonal and antidiagonal responses of a 2×2 square."""
    diagonal = bottom_right - top_left
    antidiagonal = top_right - bottom_left
    if knee > 0:
        gain = float32(1) / sqrt(sqrt(diagonal * diagonal + antidiagonal * antidiagonal) + knee)
        diagonal = diagonal * gain
        antidiagonal = antidiagonal * gain
    dx = (diagonal + antidiagonal) * float32(_SQRT_HALF)
    dy = (diagonal - antidiagonal) * float32(_SQRT_HALF)
    return dx, dy, diagonal, antidiagonal


@compile_kernel
def sum_haar_cells(
    grey: NDArray[np.uint8],
    top: int,
    left: int,
    rows: int,
    cols: int,
    cell_size: int,
    knee: float32,
    out: NDArray[float32],
) -> None:
    width = cols * cell_size
    row_stride = ((width + cell_size) // LANES + 2) * LANES
    band = np.zeros((cell_size + 1, row_stride), float32)
    column_sums = np.zeros((8, row_stride), float32)
    for row in range(rows):
        for y in range(cell_size + 1):
            grey_row = grey[top + row * cell_size + y, left:]
            for x in range(width + 1):
                band[y, x] = grey_row[x] * float32(1 / 255)
        for x in range(0, width, LANES):
            # The suffixes u and v denote the diagonal and the antidiagonal.
            sum_x = sum_y = abs_x = abs_y = sum_u = sum_v = abs_u = abs_v = broadcast_scalar(0)
            for upper in range(x, x + cell_size * row_stride, row_stride):
                lower = upper + row_stride
                dx, dy, du, dv = compute_haar_responses(
                    load(band, upper), load(band, upper + 1), load(band, lower), load(band, lower + 1), knee
                )
                sum_x += dx
                sum_y += dy
                abs_x += fabs(dx)
                abs_y += fabs(dy)
                sum_u += du
                sum_v += dv
                abs_u += fabs(du)
                abs_v += fabs(dv)
            for channel, sums in enumerate((sum_x, sum_y, abs_x, abs_y, sum_u, sum_v, abs_u, abs_v)):
                store_vector(column_sums, channel * row_stride + x, sums)
        for channel in range(8):
            for x in range(0, width, LANES):
                window_sum = broadcast_scalar(0)
                for k in range(cell_size):
                    window_sum += load(column_sums, channel * row_stride + x + k)
                store_vector(band, x, window_sum * (1 / (cell_size * cell_size)))
            for col in range(cols):
                out[row, col, channel] = band[0, uintp(col * cell_size)]
