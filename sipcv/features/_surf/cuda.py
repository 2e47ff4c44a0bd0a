"""CUDA implementation of SURF, for a batch of images of different sizes in eight kernel launches.

The formulas are those of the CPU kernels; only the loops differ. There are no atomic floating-point additions, so the
results are deterministic.
"""

from collections.abc import Sequence

import numpy as np
from numpy import complex64, float32, int32
from numpy.typing import NDArray

from sipcv._compute.angles import compute_angle_degrees
from sipcv._compute.cuda import compile_device_function, cuda, find_table_row, get_grid_stride_range
from sipcv._compute.gpu import get_gpu
from sipcv.features._surf import descriptor, detector, hessian, orientation, patches
from sipcv.features._surf.descriptor import GAUSSIAN_WINDOW
from sipcv.features._surf.hessian import MAX_FILTER_SIZE
from sipcv.features._surf.options import UPRIGHT_ANGLE, SurfOptions
from sipcv.features._surf.orientation import DISC_SAMPLES, PADDED_SECTOR_COUNT
from sipcv.features._surf.patches import PATCH_SIZE
from sipcv.features._surf.resampling import SIPF_MATRIX
from sipcv.features.keypoints import KEYPOINT

# Columns of the image table: four offsets into the concatenation of all images, and the image shape.
_PIXEL_START, _SUM_START, _ROW_START, _COL_START, _HEIGHT, _WIDTH = range(6)
# Columns of the table of response maps.
_RESPONSE_START, _IMAGE, _OCTAVE, _LAYER = range(4)
_PATCH_AREA = PATCH_SIZE * PATCH_SIZE
_IMAGE_INDEX_SHIFT = 44  # The bit position of the image index in a sort key.
_KEYPOINTS_PER_LAUNCH = 1 << 17

_arctan2_degrees = compile_device_function(compute_angle_degrees)
_get_filter_size = compile_device_function(hessian.get_filter_size)
_compute_filter_edges = compile_device_function(hessian.compute_filter_edges)
_get_filter_offset = compile_device_function(hessian.get_filter_offset)
_compute_response = compile_device_function(hessian.compute_response)
_get_border_margin = compile_device_function(detector.get_border_margin)
_refine_maximum = compile_device_function(detector.refine_maximum)
_is_masked_out = compile_device_function(detector.is_masked_out)
_compute_wavelet_scale = compile_device_function(orientation.compute_wavelet_scale)
_locate_wavelet = compile_device_function(orientation.locate_wavelet)
_compute_haar_response = compile_device_function(orientation.compute_haar_response)
_compute_sector_range = compile_device_function(orientation.compute_sector_range)
_find_dominant_response = compile_device_function(orientation.find_dominant_response)
_compute_window_size = compile_device_function(patches.compute_window_size)
_locate_upright_window = compile_device_function(patches.locate_upright_window)
_compute_sampling_frame = compile_device_function(patches.compute_sampling_frame)
_adjust_for_small_window = compile_device_function(patches.adjust_for_small_window)
_to_image_coordinates = compile_device_function(patches.to_image_coordinates)
_locate_box = compile_device_function(patches.locate_box)
_compute_box_mean = compile_device_function(patches.compute_box_mean)
_compute_patch_gradient = compile_device_function(descriptor.compute_patch_gradient)


def extract_features(
    grey_images: list[NDArray[np.uint8]], options: SurfOptions
) -> tuple[list[NDArray[np.void]], NDArray[float32]]:
    """Return the keypoints of each image, and the concatenated descriptors of all images."""
    gpu = get_gpu()
    batch = IntegralBatch(grey_images)
    if options.keypoints is None:
        options.check_detection_parameters()
        masks = [options.make_mask(grey.shape) for grey in grey_images]
        mask_batch = None if options.mask is None else IntegralBatch([mask for mask in masks if mask is not None])
        detections = batch.detect_keypoints(mask_batch, options.threshold, int(options.octaves), int(options.layers))
        keypoint_sets = list(map(options.select_keypoints, detections, masks))
    else:
        keypoint_sets = [options.filter_input_keypoints(grey.shape) for grey in grey_images]

    keypoints = np.concatenate(keypoint_sets)
    image_indices = np.repeat(np.arange(len(keypoint_sets)), list(map(len, keypoint_sets)))
    geometry = gpu.to_device(np.column_stack([keypoints[name] for name in ("x", "y", "size", "angle")]))
    if options.upright:
        keypoints["angle"] = UPRIGHT_ANGLE
    else:
        keypoints["angle"] = gpu.to_host(batch.assign_orientations(geometry, gpu.to_device(image_indices)))
    is_valid = ~np.isnan(keypoints["angle"])
    if not is_valid.all():
        keypoints = keypoints[is_valid]
        image_indices = image_indices[is_valid]
        geometry = geometry[gpu.to_device(is_valid)]

    descriptors = batch.describe_keypoints(
        geometry, gpu.to_device(image_indices), bool(options.upright), bool(options.extended)
    )
    descriptors = _normalise_rows(descriptors)
    if options.resample_to_sipf:
        descriptors = _normalise_rows(descriptors @ gpu.to_device(SIPF_MATRIX).T)
    boundaries = np.searchsorted(image_indices, np.arange(1, len(keypoint_sets)))
    return np.split(keypoints, boundaries), descriptors


def _normalise_rows(matrix: NDArray[float32]) -> NDArray[float32]:
    return matrix / ((matrix * matrix).sum(axis=1, keepdims=True) ** 0.5 + float32(1e-7))


class IntegralBatch:
    """The concatenated integral images of several grey images, which may be on either device."""

    def __init__(self, grey_images: Sequence[NDArray[np.uint8]]) -> None:
        gpu = get_gpu()
        self.gpu = gpu
        self.shapes = np.array([grey.shape for grey in grey_images], np.int64)
        heights, widths = self.shapes.T
        counts = np.column_stack([heights * widths, (heights + 1) * (widths + 1), heights, widths])
        starts = np.cumsum(counts, axis=0) - counts
        self.image_table = gpu.to_device(np.hstack([starts, self.shapes]))
        _, sum_count, row_count, col_count = counts.sum(axis=0).tolist()
        self.sums = gpu.xp.zeros(sum_count, int32)
        gpu.launch_kernel(_integrate_rows, row_count, gpu.pack_images(grey_images), self.image_table, self.sums)
        gpu.launch_kernel(_integrate_columns, col_count, self.image_table, self.sums)

    def detect_keypoints(
        self, masks: "IntegralBatch | None", threshold: float, octave_count: int, layer_count: int
    ) -> list[NDArray[np.void]]:
        """Return the keypoints of each image, in the order in which the CPU detects those of one tile."""
        gpu = self.gpu
        map_rows = []
        response_count = 0
        for image_index, (height, width) in enumerate(self.shapes.tolist()):
            for octave in range(detector.limit_octave_count(height, width, octave_count)):
                for layer in range(layer_count + 2):
                    map_rows.append((response_count, image_index, octave, layer))
                    response_count += (height >> octave) * (width >> octave)
        if not response_count:
            return [np.empty(0, KEYPOINT) for _ in self.shapes]

        tables = (self.image_table, gpu.to_device(np.array(map_rows, np.int64)))
        responses = gpu.xp.zeros(response_count, float32)
        is_peak = gpu.xp.zeros(response_count, np.uint8)
        gpu.launch_kernel(_compute_responses, response_count, self.sums, *tables, responses)
        gpu.launch_kernel(_find_maxima, response_count, *tables, responses, float32(threshold), layer_count, is_peak)

        peaks = gpu.xp.flatnonzero(is_peak)
        fields = gpu.xp.zeros((len(peaks), 7), float32)
        sort_keys = gpu.xp.zeros(len(peaks), np.int64)
        has_mask = masks is not None
        mask_sums = self.sums if masks is None else masks.sums
        gpu.launch_kernel(
            _refine_maxima, len(peaks), self.sums, mask_sums, has_mask, *tables, responses, peaks, fields, sort_keys
        )

        order = gpu.xp.argsort(sort_keys)
        keypoints = np.rec.fromarrays(gpu.to_host(fields[order]).T, KEYPOINT).view(KEYPOINT, np.ndarray)
        image_keys = np.arange(len(self.shapes) + 1) << _IMAGE_INDEX_SHIFT
        boundaries = np.searchsorted(gpu.to_host(sort_keys[order]), image_keys)
        return np.split(keypoints, boundaries)[1:-1]  # Rejected maxima have the key -1 and form the first part.

    def assign_orientations(self, geometry: NDArray[float32], image_indices: NDArray[np.int64]) -> NDArray[float32]:
        """Set and return the angles of the (x, y, size, angle) rows; NaN if no wavelet is inside the image."""
        disc_samples = self.gpu.to_device(DISC_SAMPLES)
        self.gpu.launch_kernel(
            _assign_orientations, len(geometry), self.sums, self.image_table, geometry, image_indices, disc_samples
        )
        return geometry[:, 3]

    def describe_keypoints(
        self, geometry: NDArray[float32], image_indices: NDArray[np.int64], upright: bool, extended: bool
    ) -> NDArray[float32]:
        """Return the unnormalised descriptors of the (x, y, size, angle) rows."""
        gpu = self.gpu
        cells = gpu.xp.zeros((len(geometry), 16, 8 if extended else 4), float32)
        weights = gpu.to_device(GAUSSIAN_WINDOW)
        for start in range(0, len(geometry), _KEYPOINTS_PER_LAUNCH):
            rows = slice(start, start + _KEYPOINTS_PER_LAUNCH)
            samples = gpu.xp.empty((len(cells[rows]), PATCH_SIZE, PATCH_SIZE), np.int16)
            inputs = (self.sums, self.image_table, geometry[rows], image_indices[rows])
            gpu.launch_kernel(_sample_patches, samples.size, *inputs, upright, samples)
            gpu.launch_kernel(_sum_cells, 16 * len(samples), samples, weights, cells[rows])
        return cells.reshape(len(geometry), 128 if extended else 64)


@cuda.jit
def _integrate_rows(
    count: int, pixels: NDArray[np.uint8], image_table: NDArray[np.int64], sums: NDArray[int32]
) -> None:
    for item in get_grid_stride_range(count):
        image = image_table[find_table_row(image_table, _ROW_START, item)]
        y = item - image[_ROW_START]
        width = image[_WIDTH]
        cumulative_sum = 0
        for x in range(width):
            cumulative_sum += int(pixels[image[_PIXEL_START] + y * width + x])
            sums[image[_SUM_START] + (y + 1) * (width + 1) + x + 1] = cumulative_sum


@cuda.jit
def _integrate_columns(count: int, image_table: NDArray[np.int64], sums: NDArray[int32]) -> None:
    for item in get_grid_stride_range(count):
        image = image_table[find_table_row(image_table, _COL_START, item)]
        offset = image[_SUM_START] + item - image[_COL_START] + 1
        cumulative_sum = 0
        for _ in range(image[_HEIGHT]):
            offset += image[_WIDTH] + 1
            cumulative_sum += sums[offset]
            sums[offset] = cumulative_sum


@cuda.jit(device=True)
def _locate_response(image_table: NDArray[np.int64], map_table: NDArray[np.int64], item: int) -> tuple[int, ...]:
    """Return the image index, octave, layer, row and column of response ``item``, and the shape of its map."""
    entry = map_table[find_table_row(map_table, _RESPONSE_START, item)]
    image_index = entry[_IMAGE]
    octave = entry[_OCTAVE]
    offset = item - entry[_RESPONSE_START]
    rows = image_table[image_index, _HEIGHT] >> octave
    cols = image_table[image_index, _WIDTH] >> octave
    return image_index, octave, entry[_LAYER], offset // cols, offset % cols, rows, cols


@cuda.jit(device=True)
def _get_neighbour_offset(k: int, rows: int, cols: int) -> int:
    """Return the offset from a response to element ``k`` of its 3×3×3 neighbourhood."""
    return (k // 9 - 1) * rows * cols + (k // 3 % 3 - 1) * cols + k % 3 - 1


@cuda.jit
def _compute_responses(
    count: int,
    sums: NDArray[int32],
    image_table: NDArray[np.int64],
    map_table: NDArray[np.int64],
    responses: NDArray[float32],
) -> None:
    for item in get_grid_stride_range(count):
        image_index, octave, layer, row, col, rows, cols = _locate_response(image_table, map_table, item)
        step = 1 << octave
        radius = _get_filter_size(layer) // 2
        size = _get_filter_size(layer) * step
        row_stride = image_table[image_index, _WIDTH] + 1
        if radius <= row < rows - radius and radius <= col < cols - radius and size <= MAX_FILTER_SIZE:
            offset = image_table[image_index, _SUM_START] + _get_filter_offset(row, col, layer, step, row_stride)
            responses[item] = _compute_response(sums, offset, row_stride, _compute_filter_edges(size))


@cuda.jit
def _find_maxima(
    count: int,
    image_table: NDArray[np.int64],
    map_table: NDArray[np.int64],
    responses: NDArray[float32],
    threshold: float32,
    layer_count: int,
    is_peak: NDArray[np.uint8],
) -> None:
    for item in get_grid_stride_range(count):
        value = responses[item]
        if value > threshold:
            _, octave, layer, row, col, rows, cols = _locate_response(image_table, map_table, item)
            margin = _get_border_margin(layer)
            is_maximum = 1 <= layer <= layer_count and margin <= row < rows - margin and margin <= col < cols - margin
            is_maximum = is_maximum and _get_filter_size(layer + 1) << octave <= MAX_FILTER_SIZE
            for k in range(27):
                is_maximum = is_maximum and (k == 13 or responses[item + _get_neighbour_offset(k, rows, cols)] < value)
            is_peak[item] = is_maximum


@cuda.jit
def _refine_maxima(
    count: int,
    sums: NDArray[int32],
    mask_sums: NDArray[int32],
    has_mask: bool,
    image_table: NDArray[np.int64],
    map_table: NDArray[np.int64],
    responses: NDArray[float32],
    peaks: NDArray[np.int64],
    fields: NDArray[float32],
    sort_keys: NDArray[np.int64],
) -> None:
    """Write the `KEYPOINT` fields and the sort key of each peak. The key of a rejected peak is -1."""
    cube = cuda.local.array((3, 3, 3), float32)
    for item in get_grid_stride_range(count):
        image_index, octave, layer, row, col, rows, cols = _locate_response(image_table, map_table, peaks[item])
        for k in range(27):
            cube[k // 9, k // 3 % 3, k % 3] = responses[peaks[item] + _get_neighbour_offset(k, rows, cols)]
        start = image_table[image_index, _SUM_START]
        row_stride = image_table[image_index, _WIDTH] + 1
        is_valid, x, y, size, sign = _refine_maximum(sums[start:], row_stride, row, col, layer, octave, cube)
        filter_offset = _get_filter_offset(row, col, layer, 1 << octave, row_stride)
        if has_mask and _is_masked_out(mask_sums[start:], filter_offset, row_stride, _get_filter_size(layer) << octave):
            is_valid = False
        keypoint = fields[item]
        keypoint[0] = x
        keypoint[1] = y
        keypoint[2] = size
        keypoint[3] = -1
        keypoint[4] = cube[1, 1, 1]
        keypoint[5] = octave
        keypoint[6] = sign
        sort_key = (image_index << _IMAGE_INDEX_SHIFT) + (octave << 40) + (row * 64 + layer) * cols + col
        sort_keys[item] = sort_key if is_valid else -1


@cuda.jit
def _assign_orientations(
    count: int,
    sums: NDArray[int32],
    image_table: NDArray[np.int64],
    geometry: NDArray[float32],
    image_indices: NDArray[np.int64],
    disc_samples: NDArray[float32],
) -> None:
    sectors = cuda.local.array(PADDED_SECTOR_COUNT, complex64)
    for item in get_grid_stride_range(count):
        image = image_table[image_indices[item]]
        keypoint = geometry[item]
        row_stride = image[_WIDTH] + 1
        scale, half_size = _compute_wavelet_scale(keypoint[2])
        has_samples = False
        for index in range(PADDED_SECTOR_COUNT):
            sectors[index] = 0
        for k in range(disc_samples.shape[1]):
            x = disc_samples[0, k] * scale + keypoint[0]
            y = disc_samples[1, k] * scale + keypoint[1]
            left, top, is_inside = _locate_wavelet(x, y, half_size, image[_HEIGHT], image[_WIDTH])
            if is_inside:
                has_samples = True
                offset = image[_SUM_START] + int(top) * row_stride + int(left)
                dx, dy = _compute_haar_response(sums, offset, half_size, row_stride)
                dx, dy = dx * disc_samples[2, k], dy * disc_samples[2, k]
                start, stop = _compute_sector_range(dx, dy)
                sectors[start] += complex64(complex(dx, dy))
                sectors[stop] -= complex64(complex(dx, dy))
        dominant = _find_dominant_response(sectors)
        keypoint[3] = float32(_arctan2_degrees(dominant.imag, dominant.real)) % 360 if has_samples else np.nan


@cuda.jit(device=True)
def _load_square(sums: NDArray[int32], offset: int, row_stride: int) -> tuple[int, int, int, int]:
    return sums[offset], sums[offset + 1], sums[offset + row_stride], sums[offset + row_stride + 1]


@cuda.jit
def _sample_patches(
    count: int,
    sums: NDArray[int32],
    image_table: NDArray[np.int64],
    geometry: NDArray[float32],
    image_indices: NDArray[np.int64],
    upright: bool,
    samples: NDArray[np.int16],
) -> None:
    for item in get_grid_stride_range(count):
        index = item // _PATCH_AREA
        row, col = item % _PATCH_AREA // PATCH_SIZE, item % PATCH_SIZE
        image = image_table[image_indices[index]]
        keypoint = geometry[index]
        image_sums = sums[image[_SUM_START] :]
        row_stride = image[_WIDTH] + 1
        window_size = _compute_window_size(keypoint[2])
        if upright:  # The patch is rotated by 270°.
            left, top = _locate_upright_window(keypoint[0], keypoint[1], window_size)
            box_size = window_size / PATCH_SIZE
            x = left + (row + 0.5) * box_size
            y = top + (PATCH_SIZE - 0.5 - col) * box_size
            half_size = box_size / 2
        else:
            step_x, step_y, half_size = _compute_sampling_frame(keypoint[2], keypoint[3])
            centred_row = float32(row - PATCH_SIZE // 2)
            centred_col = float32(col - PATCH_SIZE // 2)
            if window_size < PATCH_SIZE:
                centred_row = float32(_adjust_for_small_window(centred_row, window_size))
                centred_col = float32(_adjust_for_small_window(centred_col, window_size))
            x, y = _to_image_coordinates(keypoint[0], keypoint[1], centred_row, centred_col, step_x, step_y)
        integral = (image_sums, row_stride, image[_HEIGHT], image[_WIDTH])
        corners, fractions = _locate_box(integral, x, y, half_size, False)
        top_left, top_right, bottom_left, bottom_right = corners
        squares = (
            _load_square(image_sums, top_left, row_stride),
            _load_square(image_sums, top_right, row_stride),
            _load_square(image_sums, bottom_left, row_stride),
            _load_square(image_sums, bottom_right, row_stride),
        )
        samples[index, row, col] = _compute_box_mean(squares, fractions, half_size)


@cuda.jit
def _sum_cells(count: int, samples: NDArray[np.int16], weights: NDArray[float32], out: NDArray[float32]) -> None:
    for item in get_grid_stride_range(count):
        patch = samples[item // 16]
        cell = out[item // 16, item % 16]
        for k in range(25):
            y = item % 16 // 4 * 5 + k // 5
            x = item % 4 * 5 + k % 5
            upper = patch[y]
            lower = patch[y + 1]
            square = (float32(upper[x]), float32(upper[x + 1]), float32(lower[x]), float32(lower[x + 1]))
            dx, dy = _compute_patch_gradient(square)
            dx, dy = dx * weights[y, x], dy * weights[y, x]
            bins = (0, 2, 1, 3)
            if len(cell) == 8:
                dx_bin = 0 if dy >= 0 else 2
                dy_bin = 4 if dx >= 0 else 6
                bins = (dx_bin, dx_bin + 1, dy_bin, dy_bin + 1)
            cell[bins[0]] += dx
            cell[bins[1]] += abs(dx)
            cell[bins[2]] += dy
            cell[bins[3]] += abs(dy)
