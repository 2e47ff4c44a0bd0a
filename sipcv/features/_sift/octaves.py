"""A single streaming pass over each octave. Detection and description lag the filtering by a fixed number of rows."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy import float32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import LANES, allocate_aligned, load, round_up_to_lanes, store_vector
from sipcv._compute.threads import get_thread_count, map_in_threads
from sipcv.features._sift.extrema import BORDER_WIDTH, find_candidates, refine_extremum
from sipcv.features._sift.histograms import (
    BUFFER_LENGTH,
    DESCRIPTOR_LENGTH,
    MAX_ORIENTATION_COUNT,
    find_orientations,
    prefetch_window,
    write_descriptor,
)
from sipcv.features._sift.scale_space import (
    BASE_SIGMA,
    BLOCK_ROWS,
    LAYER_COUNT,
    LEVEL_COUNT,
    LEVEL_DELAYS,
    RING_ROWS,
    Octave,
    allocate_octave,
    allocate_workspace,
    blur_block,
    get_row_offset,
)
from sipcv.features._sift.selection import DETECTION, KeypointSelector
from sipcv.features._sift.upsampling import pad_image, upsample_row
from sipcv.features._sift.vectors import take_even_lanes

_DESCRIPTION_DELAY = 48  # The number of rows below a candidate that its refinement and its descriptor can read.
_CANDIDATE_ROWS = 64  # The ring of candidates is longer than `_DESCRIPTION_DELAY` plus one block.
_BAND_OVERLAP = 80  # The number of rows above a band on which its first keypoints depend.
_MIN_BAND_HEIGHT = 400
# Interpolation rarely raises the contrast of an extremum by a third, so weaker samples are not tested.
_MIN_CONTRAST_RATIO = 0.75

Batch = tuple[NDArray[np.void], NDArray[np.uint8]]
"""An array of dtype `DETECTION`, and its descriptors."""


class SiftOptions(NamedTuple):
    """The parameters of SIFT detection. The thresholds are in OpenCV's units."""

    contrast_threshold: float
    edge_threshold: float
    upright: bool
    compute_descriptors: bool


class _Band(NamedTuple):
    """The rows ``range(start, stop)`` of one octave, which one thread processes.

    Octave -1 is computed from ``padded_image``, and the others from ``base_level``. The rows of ``base_level`` and
    ``next_base_level`` are padded to a multiple of `LANES`.
    """

    octave_index: int
    height: int
    width: int
    start: int
    stop: int
    padded_image: NDArray[float32]
    base_level: NDArray[float32]
    next_base_level: NDArray[float32]


def detect_in_octaves(
    grey: NDArray[np.uint8], options: SiftOptions, selector: KeypointSelector, n_jobs: int | None
) -> Batch:
    """Detect and describe keypoints. The result includes at least those that ``selector`` selects."""
    # Smaller octaves have no pixels outside the border.
    octave_count = max((2 * min(grey.shape) // (2 * BORDER_WIDTH + 1)).bit_length(), 1)
    batches = []
    for bands in _split_octaves(grey, octave_count, n_jobs):
        for band_batches in map_in_threads(partial(_detect_in_band, options, selector), bands, n_jobs):
            batches += band_batches
    detections, descriptors = zip(*batches, strict=True)
    # Concatenating bytes is faster than concatenating structured arrays.
    return np.concatenate([rows.view(np.uint8) for rows in detections]).view(DETECTION), np.concatenate(descriptors)


def describe_in_octaves(grey: NDArray[np.uint8], detections: NDArray[np.void], n_jobs: int | None) -> NDArray[np.uint8]:
    """Return the descriptors of ``detections``, which must be sorted by octave and then by row."""
    descriptors: list[NDArray[np.uint8]] = []
    for bands in _split_octaves(grey, detections["octave"][-1] + 2, n_jobs):
        descriptors += map_in_threads(partial(_describe_in_band, detections), bands, n_jobs)
    return np.concatenate(descriptors)


def _split_octaves(grey: NDArray[np.uint8], octave_count: int, n_jobs: int | None) -> Iterator[list[_Band]]:
    """Yield the bands of each octave. They must be processed before those of the next octave."""
    padded_image = pad_image(grey)
    base_level = np.empty((0, 0), float32)
    height = 2 * grey.shape[0]
    width = 2 * grey.shape[1]
    # Consecutive octaves alternate between two buffers. Only the first octave reads `padded_image`.
    workspaces = (padded_image.reshape(-1), allocate_workspace(padded_image.size))
    for octave_index in range(-1, octave_count - 1):
        shape = (height // 2, round_up_to_lanes(width // 2))
        next_base_level = workspaces[octave_index % 2][: math.prod(shape)].reshape(shape)
        band_count = max(min(get_thread_count(n_jobs), height // _MIN_BAND_HEIGHT), 1)
        block_count = -(-height // BLOCK_ROWS)
        starts = [block_count * band // band_count * BLOCK_ROWS for band in range(band_count)]
        yield [
            _Band(octave_index, height, width, start, stop, padded_image, base_level, next_base_level)
            for start, stop in itertools.pairwise([*starts, height])
        ]
        base_level = next_base_level
        height //= 2
        width //= 2


class _BandScanner:
    """The buffers and the position of `_scan_rows` in one band."""

    def __init__(self, band: _Band, options: SiftOptions, detect: bool) -> None:
        octave = allocate_octave(band.height, band.width, 2 * band.padded_image.shape[1])
        rings, row_stride, _, _ = octave
        row_buffer = allocate_aligned((2 * LEVEL_COUNT * band.padded_image.shape[1],))
        if band.octave_index >= 0:
            row_buffer[: BLOCK_ROWS * row_stride] = 0
            if band.start:  # The filters read rows above the overlap, and a NaN there would spread to the padding.
                rings[:] = 0
        float_buffer = allocate_aligned((BUFFER_LENGTH,))
        float_buffer[:] = 0
        self._candidate_counts = np.zeros(_CANDIDATE_ROWS, np.intp)
        self._scan_rows = partial(
            _scan_rows,
            octave,
            band.octave_index,
            band.start,
            band.stop,
            band.padded_image.reshape(-1),
            band.padded_image.shape[1],
            band.base_level,
            band.next_base_level,
            detect,
            *options,
            _compute_dog_threshold(options.contrast_threshold),
            row_buffer,
            np.empty(RING_ROWS, np.int64),
            np.empty((_CANDIDATE_ROWS, LAYER_COUNT * band.width), np.int32),
            self._candidate_counts,
            np.empty((3, 3, 8), float32),
            np.zeros(MAX_ORIENTATION_COUNT, float32),
            float_buffer,
            allocate_aligned((BUFFER_LENGTH,), np.int32),
        )
        self._compute_descriptors = options.compute_descriptors
        self.row = max(band.start - _BAND_OVERLAP, 0) - _DESCRIPTION_DELAY - LEVEL_DELAYS[LAYER_COUNT]

    def get_required_capacity(self) -> int:
        """Return the largest number of keypoints that the next row can have."""
        return MAX_ORIENTATION_COUNT * int(self._candidate_counts[self.row % _CANDIDATE_ROWS])

    def scan_batch(self, detections: NDArray[np.void], batch_size: int, min_response: float) -> Batch:
        """Advance until the band ends or about ``batch_size`` keypoints are written to ``detections``."""
        descriptors = np.empty((len(detections) * self._compute_descriptors, DESCRIPTOR_LENGTH), np.uint8)
        self.row, count = self._scan_rows(self.row, batch_size, min_response, detections, descriptors)
        return detections[:count], descriptors[:count]


def _compute_dog_threshold(contrast_threshold: float) -> float:
    """Return the smallest absolute difference of Gaussians of a candidate, in grey levels. It is greater than 0."""
    min_contrast = min(contrast_threshold / LAYER_COUNT, 1) * 255
    return max(_MIN_CONTRAST_RATIO * min_contrast, 1e-30)


def _detect_in_band(options: SiftOptions, selector: KeypointSelector, band: _Band) -> list[Batch]:
    scanner = _BandScanner(band, options, detect=True)
    batch_size = min(selector.batch_size, band.height * band.width // 64 + 1)
    batches = []
    while scanner.row < band.stop:
        capacity = batch_size + max(scanner.get_required_capacity(), band.width)
        detections, descriptors = scanner.scan_batch(np.empty(capacity, DETECTION), batch_size, selector.min_response)
        selector.update_min_response(detections)
        batches.append((detections, descriptors))
    return batches


def _describe_in_band(detections: NDArray[np.void], band: _Band) -> NDArray[np.uint8]:
    rows = detections["row"]
    detections = detections[(detections["octave"] == band.octave_index) & (rows >= band.start) & (rows < band.stop)]
    options = SiftOptions(contrast_threshold=0.0, edge_threshold=0.0, upright=False, compute_descriptors=True)
    return _BandScanner(band, options, detect=False).scan_batch(detections, len(detections) + 1, 0.0)[1]


@compile_kernel
def _scan_rows(
    octave: Octave,
    octave_index: int,
    band_start: int,
    band_stop: int,
    padded_image: NDArray[float32],
    image_stride: int,
    base_level: NDArray[float32],
    next_base_level: NDArray[float32],
    detect: bool,
    contrast_threshold: float,
    edge_threshold: float,
    upright: bool,
    compute_descriptors: bool,
    dog_threshold: float,
    row_buffer: NDArray[float32],
    index_buffer: NDArray[np.int64],
    candidates: NDArray[np.int32],
    candidate_counts: NDArray[np.intp],
    cube: NDArray[float32],
    angles: NDArray[float32],
    float_buffer: NDArray[float32],
    int_buffer: NDArray[np.int32],
    start_row: int,
    batch_size: int,
    min_response: float,
    detections: NDArray[np.void],
    descriptors: NDArray[np.uint8],
) -> tuple[int, int]:
    """Describe the keypoints from ``start_row`` on. Return the row at which to resume, and the keypoint count.

    The rows before ``band_start`` only fill the ring buffers, which persist between calls with the candidates.
    ``detections`` is an output if ``detect`` is set, and otherwise an input that is sorted by row.
    """
    rings, _, height, width = octave
    first_row = max(band_start - _BAND_OVERLAP, 0)
    level_count = LEVEL_COUNT if detect else LAYER_COUNT + 1
    scale = 2.0**octave_index
    count = 0
    for row in range(start_row, band_stop):
        slot = uintp(row & (_CANDIDATE_ROWS - 1))
        if count >= batch_size or count + MAX_ORIENTATION_COUNT * candidate_counts[slot] > len(detections):
            return row, count

        # Advance each level by one block. `top` is the block's first row in level 3.
        top = row + _DESCRIPTION_DELAY
        if row % BLOCK_ROWS == 0 and octave_index < 0:
            for y in range(max(top, first_row), min(top + BLOCK_ROWS, height), 2):
                upsample_row(octave, padded_image, image_stride, y >> 1, level_count, row_buffer)
        elif row % BLOCK_ROWS == 0:
            base_top = top + LEVEL_DELAYS[LAYER_COUNT]
            for y in range(base_top, min(base_top + BLOCK_ROWS, height)):
                offset = get_row_offset(octave, 0, y)
                for col in range(0, width, LANES):
                    store_vector(rings, offset + col, load(base_level, y * base_level.shape[1] + col))
            for level in range(1, level_count):
                if first_row <= base_top - LEVEL_DELAYS[level] < height:
                    blur_block(octave, level, base_top - LEVEL_DELAYS[level], row_buffer, index_buffer)

        # Downsample the level of twice the base sigma for the next octave.
        if row % 2 == 0 and band_start <= top < min(band_stop, height - 1):
            offset = get_row_offset(octave, LAYER_COUNT, top)
            for col in range(0, width >> 1, LANES):
                pixels = take_even_lanes(load(rings, offset + 2 * col), load(rings, offset + 2 * col + LANES))
                store_vector(next_base_level, (top >> 1) * next_base_level.shape[1] + col, pixels)

        # Search the newest complete row, while it is still in the cache.
        y = top - 1 - (octave_index >= 0) * (LEVEL_DELAYS[-1] - LEVEL_DELAYS[LAYER_COUNT])
        if detect and max(band_start, BORDER_WIDTH) <= y < min(band_stop, height - BORDER_WIDTH):
            new_slot = uintp(y & (_CANDIDATE_ROWS - 1))
            candidate_counts[new_slot] = find_candidates(
                octave, y, float32(dog_threshold), index_buffer, candidates[new_slot]
            )

        first_index = count
        for index in range(candidate_counts[slot]):
            candidate = candidates[slot, uintp(index)]
            layer, y, x, layer_offset, y_offset, x_offset, response = refine_extremum(
                octave, candidate & 3, row, candidate >> 2, contrast_threshold, edge_threshold, cube
            )
            if not layer or response < min_response:
                continue
            sigma = BASE_SIGMA * math.exp((layer + layer_offset) * (math.log(2.0) / LAYER_COUNT))
            if compute_descriptors:
                prefetch_window(octave, layer, y, x, sigma)
            angle_count = (
                1 if upright else find_orientations(octave, layer, y, x, sigma, float_buffer, int_buffer, angles)
            )
            for k in range(angle_count):
                detection = detections[uintp(count)]
                detection["x"] = (x + x_offset) * scale
                detection["y"] = (y + y_offset) * scale
                detection["response"] = response
                detection["size"] = 2 * sigma * scale
                detection["angle"] = angles[uintp(k)]
                detection["octave"] = octave_index
                detection["layer"] = layer
                detection["row"] = y
                detection["col"] = x
                count += 1
        candidate_counts[slot] = 0
        while not detect and count < len(detections) and detections[uintp(count)]["row"] == row:
            count += 1

        for index in range(first_index, count if compute_descriptors else first_index):
            detection = detections[uintp(index)]
            write_descriptor(
                octave,
                detection["layer"],
                detection["row"],
                detection["col"],
                detection["size"] / (2 * scale),
                np.float64(detection["angle"]),
                float_buffer,
                int_buffer,
                descriptors,
                index,
            )
    return band_stop, count
