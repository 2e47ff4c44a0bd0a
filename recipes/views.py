"""Random views of a training image, and the teacher's tokens for the same region."""

import io
from typing import NamedTuple

import cv2
import numpy as np
from numpy import float32
from numpy.typing import NDArray
from PIL import Image

from sipcv.pipelines.photos.training.augmentation import simulate_progressive_decode

_MONOCHROME_PROBABILITY = 0.06  # Many waterscape floods are archive photos.
_PROGRESSIVE_PROBABILITY = 0.04  # Rare, because encoding costs as much as a training step.


class View(NamedTuple):
    """``row_edges`` and ``column_edges`` bound the view as fractions of the image; a flip reverses the latter."""

    pixels: NDArray[np.uint8]
    row_edges: tuple[float, float]
    column_edges: tuple[float, float]

    def pool_tokens(self, tokens: NDArray[np.float16], grid_size: int) -> NDArray[float32]:
        """Return the mean of the image's ``tokens`` in each cell of the view, of shape (grid_size, grid_size, n)."""
        row_weights = _compute_overlaps(self.row_edges, grid_size, tokens.shape[0])
        column_weights = _compute_overlaps(self.column_edges, grid_size, tokens.shape[1])
        return column_weights @ np.tensordot(row_weights, tokens.astype(float32), axes=1)


def sample_view(pixels: NDArray[np.uint8], min_scale: float, rng: np.random.Generator) -> View:
    """Randomise the framing, colour, sharpness and compression, so that none of them identifies the data source."""
    height, width = pixels.shape[:2]
    crop_height, crop_width = np.rint(pixels.shape[:2] * rng.uniform(min_scale, 1, 2)).astype(int)
    top = rng.integers(height - crop_height + 1)
    left = rng.integers(width - crop_width + 1)
    pixels = pixels[top : top + crop_height, left : left + crop_width]
    row_edges = (top / height, (top + crop_height) / height)
    column_edges = (left / width, (left + crop_width) / width)
    if rng.random() < 0.5:
        pixels = np.asarray(cv2.flip(pixels, 1))
        column_edges = column_edges[::-1]
    return View(_degrade_image(_shift_colours(pixels, rng), rng), row_edges, column_edges)


def make_progressive_copy(pixels: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    """Return what scoring decodes from a progressive JPEG of twice the size."""
    enlarged = np.asarray(cv2.resize(pixels, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC), np.uint8)
    return simulate_progressive_decode(enlarged, int(rng.integers(70, 95)), 2)


def _shift_colours(pixels: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    saturation = 0 if rng.random() < _MONOCHROME_PROBABILITY else rng.uniform(0.7, 1.3)
    white_balance = rng.uniform(0.96, 1.04, (3, 1))
    min_exposure = 0.45 if rng.random() < 0.1 else 0.8
    gains = white_balance * rng.uniform(min_exposure, 1.15)
    colour_matrix = gains * (saturation * np.eye(3) + (1 - saturation) / 3)
    offsets = np.full(3, rng.uniform(-12, 12))
    return np.asarray(cv2.transform(pixels, np.column_stack([colour_matrix, offsets])))


def _degrade_image(pixels: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
    if rng.random() < 0.25:
        scale = rng.uniform(0.5, 0.9)
        pixels = np.asarray(cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    if rng.random() < _PROGRESSIVE_PROBABILITY:
        return make_progressive_copy(pixels, rng)
    if rng.random() < 0.25:
        stream = io.BytesIO()
        Image.fromarray(pixels).save(stream, "JPEG", quality=int(rng.integers(45, 90)))
        pixels = np.asarray(Image.open(stream))
    return pixels


def _compute_overlaps(edges: tuple[float, float], cell_count: int, patch_count: int) -> NDArray[float32]:
    """Return the fraction of each cell between ``edges`` that each patch covers, of shape (n_cells, n_patches)."""
    cell_edges = np.linspace(*edges, cell_count + 1) * patch_count
    covered_lengths = (cell_edges[:, None] - np.arange(patch_count)).clip(0, 1)
    return (np.diff(covered_lengths, axis=0) / np.diff(cell_edges)[:, None]).astype(float32)
