"""CUDA implementation of the dense features, for batches of images of different sizes."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from sipcv._compute.cuda import compile_device_function, cuda, find_table_row, get_grid_stride_range
from sipcv._compute.gpu import get_gpu
from sipcv._compute.image_conversion import to_grey
from sipcv.features._dense import colour, colour_sipf, haar, histograms
from sipcv.features._dense.colour_sipf import DESCRIPTOR_LENGTH, RECORD_LENGTH
from sipcv.features._dense.grid import SPIRAL_OFFSETS, Grid, make_grid
from sipcv.features._dense.histograms import BIN_COUNT

# Columns of the image table: three offsets into the concatenated arrays, the image width, and the fields of `Grid`.
_PIXEL_START, _CELL_START, _DESCRIPTOR_START, _WIDTH, _TOP, _LEFT, _ROWS, _COLS, _CELL_SIZE = range(9)

_compute_haar_responses = compile_device_function(haar.compute_haar_responses)
_get_bin_index = compile_device_function(histograms.get_bin_index)
_to_opponent = compile_device_function(colour.to_opponent)
_compute_mean_and_std = compile_device_function(colour.compute_mean_and_std)
_write_record = compile_device_function(colour_sipf.write_record)
_estimate_colour_cast = compile_device_function(colour_sipf.estimate_colour_cast)
_compute_vertical_position = compile_device_function(colour_sipf.compute_vertical_position)
_fill_record_offsets = compile_device_function(colour_sipf.fill_record_offsets)
_write_descriptor = compile_device_function(colour_sipf.write_descriptor)


class GridBatch:
    """The grids of several images. Each method concatenates its results over the images."""

    def __init__(self, images: Sequence[NDArray[np.uint8]], grids: Sequence[Grid]) -> None:
        self.gpu = get_gpu()
        self.images = images
        heights, widths = np.array([image.shape[:2] for image in images]).T
        grid_counts = [(grid.rows * grid.cols, grid.descriptor_count) for grid in grids]
        counts = np.column_stack([heights * widths, grid_counts])
        starts = np.cumsum(counts, axis=0) - counts
        self.image_table = self.gpu.to_device(np.column_stack([starts, widths, grids]).astype(np.int64))
        _, self.cell_count, self.descriptor_count = counts.sum(axis=0).tolist()

    def compute_haar_cells(self, knee: float = 0) -> NDArray[float32]:
        """Return the values of `haar.compute_haar_cells`, with shape (cell_count, 8)."""
        cells = self.gpu.xp.zeros((self.cell_count, 8), float32)
        pixels = self.gpu.pack_images([to_grey(image) for image in self.images])
        self.gpu.launch_kernel(_sum_haar_cells, self.cell_count, pixels, self.image_table, float32(knee), cells)
        return cells

    def compute_colour_cells(self) -> NDArray[float32]:
        """Return the values of `colour.compute_colour_cells`, with shape (cell_count, 6)."""
        cells = self.gpu.xp.zeros((self.cell_count, 6), float32)
        pixels = self.gpu.pack_images(self.images)
        self.gpu.launch_kernel(_sum_colour_cells, self.cell_count, pixels, self.image_table, cells)
        return cells

    def compute_colour_sipf(self) -> NDArray[float32]:
        """Return the `colour_sipf` descriptors, with shape (descriptor_count, 104)."""
        gpu = self.gpu
        colour_cells = self.compute_colour_cells()
        casts = gpu.xp.zeros((len(self.images), 3), float32)
        records = gpu.xp.zeros((self.cell_count, RECORD_LENGTH), float32)
        descriptors = gpu.xp.zeros((self.descriptor_count, DESCRIPTOR_LENGTH), float32)
        gpu.launch_kernel(_estimate_colour_casts, casts.size, self.image_table, colour_cells, casts)
        haar_cells = self.compute_haar_cells(colour_sipf.GRADIENT_KNEE)
        gpu.launch_kernel(_write_records, self.cell_count, self.image_table, haar_cells, colour_cells, casts, records)
        gpu.launch_kernel(
            _assemble_descriptors,
            self.descriptor_count,
            self.image_table,
            records.reshape(-1),
            gpu.to_device(SPIRAL_OFFSETS),
            descriptors.reshape(-1),
        )
        return descriptors


def extract_dense_sipf(
    grey_images: list[NDArray[np.uint8]], cell_size: int, diagonals: bool
) -> tuple[list[NDArray[np.void]], NDArray[float32]]:
    """Return the keypoints of each image, and the concatenated descriptors of all images."""
    grids = [make_grid(grey.shape, cell_size) for grey in grey_images]
    cells = GridBatch(grey_images, grids).compute_haar_cells()
    boundaries = np.cumsum([0, *(grid.rows * grid.cols for grid in grids)]).tolist()
    results = [
        haar.assemble_descriptors(cells[start:stop], grid, diagonals)
        for grid, (start, stop) in zip(grids, itertools.pairwise(boundaries), strict=True)
    ]
    keypoints, descriptors = zip(*results, strict=True)
    return list(keypoints), get_gpu().xp.concatenate(descriptors)


def compute_histograms(
    rgb: NDArray[np.uint8], mask: NDArray[np.uint8] | None, boxes: NDArray[np.int64]
) -> NDArray[float32]:
    """Run `histograms.compute_histograms` on the GPU."""
    gpu = get_gpu()
    counts = gpu.xp.zeros((len(boxes), 3, BIN_COUNT), float32)
    device_mask = gpu.to_device(np.ones((1, 1), np.uint8) if mask is None else mask)
    gpu.launch_kernel(_count_pixels, 3 * len(boxes), rgb, device_mask, mask is not None, gpu.to_device(boxes), counts)
    pixel_counts = gpu.xp.maximum(counts.sum(axis=2, keepdims=True), 1)
    return (counts / pixel_counts).reshape(len(boxes), 3 * BIN_COUNT)


@cuda.jit(device=True)
def _locate_cell(image_table: NDArray[np.int64], item: int) -> tuple[int, int, int]:
    """Return the offset of the first pixel of cell ``item``, the image width and the cell size."""
    image = image_table[find_table_row(image_table, _CELL_START, item)]
    cell_index = item - image[_CELL_START]
    cell_size = image[_CELL_SIZE]
    y = image[_TOP] + cell_index // image[_COLS] * cell_size
    x = image[_LEFT] + cell_index % image[_COLS] * cell_size
    return image[_PIXEL_START] + y * image[_WIDTH] + x, image[_WIDTH], cell_size


@cuda.jit
def _sum_haar_cells(
    count: int, pixels: NDArray[np.uint8], image_table: NDArray[np.int64], knee: float32, out: NDArray[float32]
) -> None:
    for item in get_grid_stride_range(count):
        start, width, cell_size = _locate_cell(image_table, item)
        scale = float32(1 / 255)
        weight = float32(1 / (cell_size * cell_size))
        for k in range(cell_size * cell_size):
            upper = start + k // cell_size * width + k % cell_size
            lower = upper + width
            responses = _compute_haar_responses(
                pixels[upper] * scale, pixels[upper + 1] * scale, pixels[lower] * scale, pixels[lower + 1] * scale, knee
            )
            for direction in range(4):
                channel = direction + (direction & 2)
                out[item, channel] += responses[direction] * weight
                out[item, channel + 2] += abs(responses[direction]) * weight


@cuda.jit
def _sum_colour_cells(
    count: int, pixels: NDArray[np.uint8], image_table: NDArray[np.int64], out: NDArray[float32]
) -> None:
    for item in get_grid_stride_range(count):
        start, width, cell_size = _locate_cell(image_table, item)
        for channel in range(3):
            value_sum = float32(0)
            square_sum = float32(0)
            for k in range(cell_size * cell_size):
                offset = 3 * (start + k // cell_size * width + k % cell_size)
                pixel = _to_opponent(float32(pixels[offset]), float32(pixels[offset + 1]), float32(pixels[offset + 2]))
                value = pixel[channel]
                value_sum += value
                square_sum += value * value
            mean, std = _compute_mean_and_std(value_sum, square_sum, cell_size * cell_size)
            out[item, channel] = mean
            out[item, channel + 3] = std


@cuda.jit
def _estimate_colour_casts(
    count: int, image_table: NDArray[np.int64], colour_cells: NDArray[float32], casts: NDArray[float32]
) -> None:
    for item in get_grid_stride_range(count):
        image = image_table[item // 3]
        channel = item % 3
        stop = image[_CELL_START] + image[_ROWS] * image[_COLS]
        casts[item // 3, channel] = _estimate_colour_cast(colour_cells[image[_CELL_START] : stop], channel)


@cuda.jit
def _write_records(
    count: int,
    image_table: NDArray[np.int64],
    haar_cells: NDArray[float32],
    colour_cells: NDArray[float32],
    casts: NDArray[float32],
    records: NDArray[float32],
) -> None:
    for item in get_grid_stride_range(count):
        image_index = find_table_row(image_table, _CELL_START, item)
        _write_record(haar_cells[item], colour_cells[item], casts[image_index], records[item])


@cuda.jit
def _assemble_descriptors(
    count: int,
    image_table: NDArray[np.int64],
    records: NDArray[float32],
    spiral_offsets: NDArray[np.int64],
    out: NDArray[float32],
) -> None:
    record_offsets = cuda.local.array((2, 9), np.int64)
    for item in get_grid_stride_range(count):
        image = image_table[find_table_row(image_table, _DESCRIPTOR_START, item)]
        descriptor_index = item - image[_DESCRIPTOR_START]
        cols = image[_COLS]
        row, col = descriptor_index // (cols - 2), descriptor_index % (cols - 2)
        block_start = (image[_CELL_START] + row * cols + col) * RECORD_LENGTH
        position = _compute_vertical_position(row, image[_ROWS])
        _fill_record_offsets(spiral_offsets, cols, record_offsets)
        for lane in range(8):
            _write_descriptor(records, block_start, record_offsets, position, out, item * DESCRIPTOR_LENGTH, lane)


@cuda.jit
def _count_pixels(
    count: int,
    rgb: NDArray[np.uint8],
    mask: NDArray[np.uint8],
    has_mask: bool,
    boxes: NDArray[np.int64],
    out: NDArray[float32],
) -> None:
    for item in get_grid_stride_range(count):
        box = boxes[item // 3]
        channel = item % 3
        for y in range(box[1], box[3]):
            for x in range(box[0], box[2]):
                if not has_mask or mask[y, x]:
                    out[item // 3, channel, _get_bin_index(rgb[y, x, channel])] += 1
