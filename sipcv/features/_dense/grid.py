"""The regular grid of cells on which dense features are computed."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.gpu import match_device
from sipcv.errors import check_integer
from sipcv.features.keypoints import KEYPOINT
from sipcv.sip.addressing import get_layer_offsets

MAX_CELL_SIZE = 1024
SPIRAL_OFFSETS = get_layer_offsets(1)
"""The (row, column) of each cell of a 3×3 block, in spiral order."""


class Grid(NamedTuple):
    """Square cells, centred on the image. Each axis reserves one pixel for the last gradient."""

    top: int
    left: int
    rows: int
    cols: int
    cell_size: int

    @property
    def descriptor_count(self) -> int:
        """The number of 3×3 blocks: one for each cell that has eight neighbours."""
        return max(self.rows - 2, 0) * max(self.cols - 2, 0)

    def make_keypoints(self) -> NDArray[np.void]:
        """Return the block centres in row-major order. ``size`` is the block width in pixels."""
        keypoints = np.zeros((max(self.rows - 2, 0), max(self.cols - 2, 0)), KEYPOINT)
        keypoints["y"] = self.top + (np.arange(keypoints.shape[0])[:, None] + 1.5) * self.cell_size
        keypoints["x"] = self.left + (np.arange(keypoints.shape[1]) + 1.5) * self.cell_size
        keypoints["size"] = 3 * self.cell_size
        return keypoints.ravel()

    def gather_blocks(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Gather ``cells`` of shape (rows, cols, n_channels) into shape (descriptor_count, 9, n_channels)."""
        block_starts = np.arange(max(self.rows - 2, 0))[:, None] * self.cols + np.arange(max(self.cols - 2, 0))
        cell_indices = block_starts.reshape(-1, 1) + SPIRAL_OFFSETS @ (self.cols, 1)
        return cells.reshape(-1, cells.shape[-1]).take(match_device(cell_indices, cells), axis=0)


def make_grid(shape: tuple[int, ...], cell_size: int) -> Grid:
    """Return the largest grid of cells of ``cell_size`` pixels that fits an image of ``shape``."""
    check_integer("cell", cell_size, 1, MAX_CELL_SIZE)
    cell_size = int(cell_size)
    rows, vertical_margin = divmod(max(shape[0] - 1, 0), cell_size)
    cols, horizontal_margin = divmod(max(shape[1] - 1, 0), cell_size)
    return Grid(vertical_margin // 2, horizontal_margin // 2, rows, cols, cell_size)
