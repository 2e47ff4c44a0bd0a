"""The Fast-Hessian detector: scale-space maxima of the determinant of the Hessian, on OpenCV's sampling grid.

No complete response map is stored. A ring buffer contains three rows of each inner layer of a tile. The lowest and
highest layers of an octave contain no keypoints, and are evaluated only around candidates.
"""

import itertools
from typing import Any

import numpy as np
from numpy import float32, int32, uintp
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import (
    LANES,
    count_trailing_zeros,
    extract_lane,
    load,
    load_4_lanes,
    maximum,
    store_vector,
    to_bitmask,
)
from sipcv._compute.threads import map_in_threads
from sipcv.features._peak_interpolation import interpolate_peak
from sipcv.features._surf.hessian import (
    MAX_FILTER_SIZE,
    allocate_row_buffer,
    compute_filter_edges,
    compute_laplacian_sign,
    compute_response,
    compute_row_responses,
    get_filter_offset,
    get_filter_size,
)
from sipcv.features._surf.integral import IntegralImage
from sipcv.features.keypoints import KEYPOINT

_TILE_HEIGHT, _TILE_WIDTH = 384, 1280  # The rows that a filter spans fit in the L2 cache.
_MIN_OCTAVE_SIZE = 21  # The filter size of the third layer, since a maximum requires three layers.
_EMPTY_MASK = np.zeros(0, int32)

Tile = tuple[int, int, int, int]
"""The (top, bottom, left, right) of an image region, in pixels."""


def detect_keypoints(
    integral: IntegralImage,
    mask_integral: IntegralImage | None,
    threshold: float,
    octave_count: int,
    layer_count: int,
    n_jobs: int | None,
) -> NDArray[np.void]:
    """Return the scale-space maxima of the determinant of the Hessian above ``threshold``, in tile order."""
    height, width = integral.height, integral.width
    mask_sums = _EMPTY_MASK if mask_integral is None else mask_integral.sums
    octave_count = limit_octave_count(height, width, octave_count)

    def search_tile(tile: Tile) -> NDArray[np.void]:
        row_buffer = allocate_row_buffer(tile[3] - tile[2], octave_count)
        return _search_tile(*integral, mask_sums, float(threshold), octave_count, layer_count, tile, row_buffer)

    if height <= _TILE_HEIGHT and width <= _TILE_WIDTH:
        return search_tile((0, height, 0, width))
    ranges = itertools.product(_split_range(height, _TILE_HEIGHT), _split_range(width, _TILE_WIDTH))
    tiles = [(*row_range, *col_range) for row_range, col_range in ranges]
    # Concatenate as int32, because NumPy copies structured arrays field by field.
    results = [keypoints.view(int32) for keypoints in map_in_threads(search_tile, tiles, n_jobs)]
    return np.concatenate(results).view(KEYPOINT)


def _split_range(length: int, max_length: int) -> list[tuple[int, int]]:
    """Split ``range(length)`` into nearly equal (start, stop) intervals of at most ``max_length``."""
    count = -(-length // max_length)
    return [(length * index // count, length * (index + 1) // count) for index in range(count)]


def limit_octave_count(height: int, width: int, octave_count: int) -> int:
    """Return ``octave_count``, limited to the octaves whose filters fit in the image."""
    return min((min(height, width, MAX_FILTER_SIZE) // _MIN_OCTAVE_SIZE).bit_length(), octave_count)


@compile_inline
def get_border_margin(layer: int) -> int:
    """Return the distance from the border, in samples, at which the next layer's filter fits at every neighbour."""
    return get_filter_size(layer + 1) // 2 + 1


@compile_inline
def _get_row_offsets(responses: NDArray[float32], layer: int, latest_row: int) -> tuple[int, int, int]:
    """Return the ring-buffer offsets of the three rows of ``layer`` that end at ``latest_row``."""
    first_slot = 3 * layer
    stride = responses.shape[2]
    return (
        (first_slot + (latest_row + 1) % 3) * stride,
        (first_slot + (latest_row + 2) % 3) * stride,
        (first_slot + latest_row % 3) * stride,
    )


@compile_inline
def _find_candidates(
    responses: NDArray[float32],
    row_offsets: tuple[int, int, int],
    start: int,
    stop: int,
    threshold: float32,
    candidates: NDArray[np.intp],
) -> int:
    """Find the samples that exceed ``threshold``, their eight neighbours in the layer and their two in scale.

    Each entry of ``candidates`` packs the offset of a vector with a bitmask of such samples; the entry count is
    returned. The list is compacted without branches, which would be mispredicted. The first, cheaper pass accepts
    about one vector in five.
    """
    above, middle, below = row_offsets
    layer_stride = 3 * responses.shape[2]
    prefiltered_count = 0
    for x in range(start, stop, LANES):
        bound = maximum(maximum(load(responses, above + x), load(responses, below + x)), threshold)
        candidates[uintp(prefiltered_count)] = x
        prefiltered_count += to_bitmask(load(responses, middle + x) > bound) != 0
    count = 0
    for entry in range(prefiltered_count):
        x = candidates[entry]
        bound = maximum(load(responses, middle + x - layer_stride), load(responses, middle + x + layer_stride))
        bound = maximum(maximum(bound, threshold), maximum(load(responses, above + x), load(responses, below + x)))
        for neighbour_x in (x - 1, x + 1):
            diagonal_max = maximum(load(responses, above + neighbour_x), load(responses, below + neighbour_x))
            bound = maximum(bound, maximum(diagonal_max, load(responses, middle + neighbour_x)))
        lane_mask = to_bitmask(load(responses, middle + x) > bound)
        candidates[uintp(count)] = x << LANES | lane_mask
        count += lane_mask != 0
    return count


@compile_inline
def _is_above_outer_layer(
    sums: NDArray[int32], row_stride: int, row: int, col: int, layer: int, step: int, cube: NDArray[float32], plane: int
) -> bool:
    """Compute the 3×3 responses of ``layer`` into ``cube[plane]``, and test whether the centre of ``cube`` is higher.

    The computation stops after the first row that fails the test.
    """
    edges = compute_filter_edges(get_filter_size(layer) * step)
    for i in (1, 2, 0):  # The middle row is the most likely to fail.
        offset = get_filter_offset(row + i - 1, col - 1, layer, step, row_stride)
        is_maximum = True
        for j in range(3):
            if j * step % 8 == 0:  # Otherwise the previous vector already contains this response.
                values = compute_response(sums, offset + j * step, row_stride, edges)
            cube[plane, i, j] = extract_lane(values, j * step % 8)
            is_maximum &= cube[plane, i, j] < cube[1, 1, 1]
        if not is_maximum:
            return False
    return True


@compile_inline
def _is_above_buffered_layers(
    responses: NDArray[float32], row_offsets: tuple[int, int, int], x: int, cube: NDArray[float32]
) -> bool:
    """Copy the 3×3×3 responses around a sample into ``cube``, and test whether it exceeds both adjacent layers."""
    layer_stride = 3 * responses.shape[2]
    bound = load_4_lanes(responses, row_offsets[0] + x - 1 - layer_stride)
    for plane in range(3):
        for i in range(3):
            values = load_4_lanes(responses, row_offsets[i] + (plane - 1) * layer_stride + x - 1)
            store_vector(cube, 4 * (3 * plane + i), values)
            if plane != 1:
                bound = maximum(bound, values)
    centre = responses.flat[uintp(row_offsets[1] + x)]
    return bool(
        (extract_lane(bound, 0) < centre) & (extract_lane(bound, 1) < centre) & (extract_lane(bound, 2) < centre)
    )


@compile_inline
def refine_maximum(
    sums: NDArray[int32], row_stride: int, row: int, col: int, layer: int, octave: int, cube: NDArray[float32]
) -> tuple[bool, float, float, float, int]:
    """Return (is_valid, x, y, size, sign) of a maximum. It is valid if its interpolated peak is within one sample."""
    x_offset, y_offset, layer_offset = interpolate_peak(cube)
    is_within_cube = abs(x_offset) <= 1 and abs(y_offset) <= 1 and abs(layer_offset) <= 1
    if not is_within_cube or x_offset == y_offset == layer_offset == 0:
        return False, 0.0, 0.0, 0.0, 0
    step = 1 << octave
    size = get_filter_size(layer) * step
    filter_offset = get_filter_offset(row, col, layer, step, row_stride)
    sign = compute_laplacian_sign(sums, filter_offset, row_stride, compute_filter_edges(size))
    sample_centre = (step - 1) / 2
    x = (col + x_offset) * step + sample_centre
    y = (row + y_offset) * step + sample_centre
    return True, x, y, float(round(size + layer_offset * 6 * step)), sign


@compile_inline
def _write_keypoint(
    sums: NDArray[int32],
    row_stride: int,
    row: int,
    col: int,
    layer: int,
    octave: int,
    cube: NDArray[float32],
    keypoint: np.void,
) -> bool:
    """Refine a maximum, write it to ``keypoint``, and return whether it is valid."""
    is_valid, x, y, size, sign = refine_maximum(sums, row_stride, row, col, layer, octave, cube)
    keypoint["x"] = x
    keypoint["y"] = y
    keypoint["size"] = size
    keypoint["sign"] = sign
    keypoint["angle"] = -1
    keypoint["response"] = cube[1, 1, 1]
    keypoint["octave"] = octave
    return is_valid


@compile_inline
def is_masked_out(mask_sums: NDArray[int32], top: int, row_stride: int, size: int) -> bool:
    """Test whether the mask is non-zero on less than half of the filter at offset ``top``. It may be empty."""
    if len(mask_sums) == 0:
        return False
    bottom = top + size * row_stride
    enabled_area = int32(mask_sums[bottom + size] - mask_sums[bottom] - mask_sums[top + size] + mask_sums[top])
    return 2 * int(enabled_area) < size * size


@compile_inline
def _search_octave(
    sums: NDArray[int32],
    row_stride: int,
    height: int,
    width: int,
    mask_sums: NDArray[int32],
    threshold: float32,
    octave: int,
    layer_count: int,
    tile: Tile,
    buffers: tuple[Any, ...],
    keypoints: NDArray[np.void],
) -> int:
    """Write the keypoints of one octave of ``tile`` to ``keypoints``, and return the count."""
    row_buffer, responses, candidates, cube = buffers
    step = 1 << octave
    rows, cols = height >> octave, width >> octave
    top = tile[0] >> octave
    bottom = tile[1] >> octave
    left = tile[2] >> octave
    right = tile[3] >> octave
    origin = left - 1  # The column of the first sample in each row of `responses`.
    count = 0
    for latest_row in range(max(top - 1, 0), bottom + 1):
        for layer in range(1, layer_count + 1):
            radius = get_filter_size(layer) // 2
            size = get_filter_size(layer) * step
            start = max(left - 1, radius)
            stop = min(right + 1, cols - radius)
            if radius <= latest_row < rows - radius and start < stop and size <= MAX_FILTER_SIZE:
                out_offset = _get_row_offsets(responses, layer, latest_row)[2] + start - origin
                first_sample = (latest_row, start, layer, octave)
                compute_row_responses(sums, row_stride, first_sample, stop - start, row_buffer, responses, out_offset)

        # Non-maximum suppression on the middle row of the ring buffer.
        row = latest_row - 1
        for layer in range(1, layer_count + 1):
            margin = get_border_margin(layer)
            start = max(left, margin)
            stop = min(right, cols - margin)
            if not max(top, margin) <= row < rows - margin or get_filter_size(layer + 1) * step > MAX_FILTER_SIZE:
                continue
            row_offsets = _get_row_offsets(responses, layer, latest_row)
            entry_count = _find_candidates(responses, row_offsets, start - origin, stop - origin, threshold, candidates)
            for entry in range(entry_count):
                lane_mask = candidates[entry] & ((1 << LANES) - 1)
                while lane_mask:
                    col = origin + (candidates[entry] >> LANES) + count_trailing_zeros(lane_mask)
                    lane_mask &= lane_mask - 1
                    if col >= stop or not _is_above_buffered_layers(responses, row_offsets, col - origin, cube):
                        continue
                    if layer <= 1 and not _is_above_outer_layer(sums, row_stride, row, col, 0, step, cube, 0):
                        continue
                    is_last = layer >= layer_count
                    if is_last and not _is_above_outer_layer(sums, row_stride, row, col, layer + 1, step, cube, 2):
                        continue
                    filter_offset = get_filter_offset(row, col, layer, step, row_stride)
                    if not is_masked_out(mask_sums, filter_offset, row_stride, get_filter_size(layer) * step):
                        count += _write_keypoint(sums, row_stride, row, col, layer, octave, cube, keypoints[count])
    return count


@compile_kernel
def _search_tile(
    sums: NDArray[int32],
    row_stride: int,
    height: int,
    width: int,
    mask_sums: NDArray[int32],
    threshold: float,
    octave_count: int,
    layer_count: int,
    tile: Tile,
    row_buffer: NDArray[int32],
) -> NDArray[np.void]:
    rows, cols = tile[1] - tile[0], tile[3] - tile[2]
    # Strict maxima are never adjacent, which bounds their number. Unwritten pages use no physical memory.
    keypoints = np.empty((rows // 2 + 1) * (cols // 2 + 1) * (layer_count + 2), KEYPOINT)
    candidates = np.empty(cols // LANES + 3, np.intp)
    cube = np.empty((3, 3, 4), float32)  # The rows are padded to a vector.
    count = 0
    for octave in range(octave_count):
        # The two outer layers remain 0, so they suppress no candidate.
        responses = np.zeros((layer_count + 2, 3, ((cols >> octave) // LANES + 4) * LANES), float32)
        buffers = (row_buffer, responses, candidates, cube)
        remaining = keypoints[count:]
        count += _search_octave(
            sums,
            row_stride,
            height,
            width,
            mask_sums,
            float32(threshold),
            octave,
            layer_count,
            tile,
            buffers,
            remaining,
        )
    return keypoints[:count].copy()
