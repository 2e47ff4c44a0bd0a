"""SURF orientation assignment: the 60° sector whose Haar responses have the longest vector sum (Bay et al. 2006)."""

import numpy as np
from numpy import float32, int32, uintp
from numpy.typing import NDArray

from sipcv._compute.angles import compute_angle_degrees
from sipcv._compute.jit import compile_inline, compile_kernel
from sipcv._compute.simd import (
    LANES,
    Lanes,
    broadcast_scalar,
    count_trailing_zeros,
    extract_lane,
    floor,
    interleave_lanes,
    load,
    maximum,
    prefetch_element,
    reduce_max,
    rint,
    round_up_to_lanes,
    select_lanes,
    store_vector,
    to_bitmask,
    to_float,
    to_int,
)
from sipcv.features._surf.gathers import accumulate_two_lanes, select_alternate_lanes
from sipcv.features._surf.ordering import prefetch_band

_SECTOR_COUNT = 72  # One every 5°. A sector contains the integer angles less than 30° from its centre.
PADDED_SECTOR_COUNT = _SECTOR_COUNT + 13
# The CPU sums (dx, dy) in two histograms with bins of 5°. The first is for the multiples of 5°, which are in 11
# sectors, and the second is for the other angles, which are in 12.
_HISTOGRAM_LENGTH = 2 * _SECTOR_COUNT
_HISTOGRAM_STRIDE = _HISTOGRAM_LENGTH + 3 * LANES
_DISC_POINTS = np.array([(x, y) for y in range(-6, 7) for x in range(-6, 7) if x * x + y * y <= 36], float32)
_GAUSSIAN_WEIGHTS = np.exp(-(_DISC_POINTS**2).sum(axis=1) / float32(2 * 2.5**2))
DISC_SAMPLES = np.vstack([_DISC_POINTS.T, _GAUSSIAN_WEIGHTS]).copy(order="C")
"""The x, y and weight of the samples, with shape (3, n_samples)."""
_SAMPLE_COUNT = len(_DISC_POINTS)
_PADDED_SAMPLE_COUNT = round_up_to_lanes(_SAMPLE_COUNT)
_SAMPLE_X, _SAMPLE_Y, _SAMPLE_WEIGHTS = (np.pad(row, (0, _PADDED_SAMPLE_COUNT - _SAMPLE_COUNT)) for row in DISC_SAMPLES)


@compile_inline
def compute_wavelet_scale(size: float32) -> tuple[float32, int]:
    """Return the sample spacing and the half-width of the Haar wavelet, for a keypoint of diameter ``size``."""
    scale = size * float32(1.2) / float32(9)
    return scale, max(round(2 * scale), 1)


@compile_inline
def locate_wavelet(x: Lanes, y: Lanes, half_size: int, height: int, width: int) -> tuple[Lanes, Lanes, Lanes]:
    """Return the top-left corner of the wavelet centred on (x, y), and whether the wavelet is inside the image."""
    left = rint(x - float32(half_size - 0.5))
    top = rint(y - float32(half_size - 0.5))
    is_inside = (left >= 0) & (left < width + 1 - 2 * half_size) & (top >= 0) & (top < height + 1 - 2 * half_size)
    return left, top, is_inside


@compile_inline
def _combine_differences(diagonal: Lanes, antidiagonal: Lanes, vertical: Lanes, horizontal: Lanes) -> tuple[Lanes, ...]:
    """Return (dx, dy) from the differences of the integral image between opposite points on a wavelet's outline."""
    return to_float(diagonal + antidiagonal - vertical * 2), to_float(diagonal - antidiagonal - horizontal * 2)


@compile_inline
def compute_haar_response(sums: NDArray[int32], top: int, half_size: int, row_stride: int) -> tuple[float32, ...]:
    """Return the (dx, dy) response of the wavelet whose top-left corner is ``sums[top]``, in one GPU thread."""
    middle = top + half_size * row_stride
    bottom = top + 2 * half_size * row_stride
    return _combine_differences(
        sums[bottom + 2 * half_size] - sums[top],
        sums[bottom] - sums[top + 2 * half_size],
        sums[bottom + half_size] - sums[top + half_size],
        sums[middle + 2 * half_size] - sums[middle],
    )


@compile_inline
def _compute_sector_coordinate(dx: Lanes, dy: Lanes) -> Lanes:
    """Return the integer angle in units of 5°. It is anticlockwise, which breaks ties in the same way as OpenCV."""
    return rint(compute_angle_degrees(0 - dy, dx)) * 0.2


@compile_inline
def compute_sector_range(dx: Lanes, dy: Lanes) -> tuple[Lanes, Lanes]:
    """Return the (start, stop) indices of the sectors that contain a response. Index 6 is the sector at 0°."""
    coordinate = _compute_sector_coordinate(dx, dy)
    return to_int(coordinate + 1.1), to_int(coordinate + 12.9)


@compile_inline
def _compute_bins(dx: Lanes, dy: Lanes) -> Lanes:
    """Return the index of the (dx, dy) pair of each response in the two histograms. Bin 6 starts at 0°."""
    coordinate = _compute_sector_coordinate(dx, dy) + 6.1
    bins = floor(coordinate)
    wrapped_bins = select_lanes(bins >= _SECTOR_COUNT, bins - _SECTOR_COUNT, bins)
    return to_int(select_lanes(coordinate - bins > 0.2, wrapped_bins + _HISTOGRAM_STRIDE // 2, wrapped_bins))


@compile_inline
def find_dominant_response(sectors: NDArray[np.complex64]) -> np.complex64:
    """Convert the difference array ``sectors`` to sector sums in place, and return the sum of largest magnitude.

    This is the scalar form of `_sum_sectors` and `_find_dominant_sector`, for one GPU thread.
    """
    cumulative_sum = np.complex64(0)
    for index in range(len(sectors)):
        cumulative_sum += sectors[index]
        sectors[index] = cumulative_sum
    for index in range(6):  # Wrap the ranges that cross 0°.
        sectors[index + _SECTOR_COUNT] += sectors[index]
        sectors[index + 6] += sectors[index + 6 + _SECTOR_COUNT]
    max_squared_norm = float32(0)
    best_index = 6
    for index in range(6, 6 + _SECTOR_COUNT):
        squared_norm = sectors[index].real * sectors[index].real + sectors[index].imag * sectors[index].imag
        best_index = index if squared_norm > max_squared_norm else best_index
        max_squared_norm = squared_norm if squared_norm > max_squared_norm else max_squared_norm
    return sectors[best_index]


@compile_inline
def _gather_wavelets(
    sums: NDArray[int32], row_stride: int, half_size: int, offsets: NDArray[int32], out: NDArray[int32]
) -> None:
    """Write the four differences of `compute_haar_response` for each of ``offsets`` to the rows of ``out``."""
    # With one view for each corner, the loop has no address arithmetic.
    top_middle = sums[half_size:]
    top_right = sums[2 * half_size :]
    middle_left = sums[half_size * row_stride :]
    middle_right = middle_left[2 * half_size :]
    bottom_left = sums[2 * half_size * row_stride :]
    bottom_middle = bottom_left[half_size:]
    bottom_right = bottom_left[2 * half_size :]
    for k in range(_SAMPLE_COUNT):
        offset = uintp(offsets[k])
        out[k] = bottom_right[offset] - sums[offset]
        out[k + _PADDED_SAMPLE_COUNT] = bottom_left[offset] - top_right[offset]
        out[k + 2 * _PADDED_SAMPLE_COUNT] = bottom_middle[offset] - top_middle[offset]
        out[k + 3 * _PADDED_SAMPLE_COUNT] = middle_right[offset] - middle_left[offset]


@compile_inline
def _sum_sectors(histograms: NDArray[float32], buffer: NDArray[float32]) -> None:
    """Replace the first histogram with the (dx, dy) sum of each sector.

    Sector s contains the bins s + 1 to s + 11 of both histograms, and bin s of the second.
    """
    for start in (0, _HISTOGRAM_STRIDE):  # Repeat the first bins, for the sectors that cross 0°.
        for k in range(start, start + 3 * LANES, LANES):
            store_vector(histograms, _HISTOGRAM_LENGTH + k, load(histograms, k))
    for k in range(0, _HISTOGRAM_LENGTH + 2 * LANES, LANES):
        store_vector(histograms, k, load(histograms, k) + load(histograms, _HISTOGRAM_STRIDE + k))
    for k in range(0, _HISTOGRAM_LENGTH + LANES, LANES):
        store_vector(buffer, k, load(histograms, k + 2) + load(histograms, k + 4) + load(histograms, k + 6))
    for k in range(0, _HISTOGRAM_LENGTH, LANES):
        nine_bins = load(buffer, k) + load(buffer, k + 6) + load(buffer, k + 12)
        other_bins = load(histograms, _HISTOGRAM_STRIDE + k) + load(histograms, k + 20) + load(histograms, k + 22)
        store_vector(histograms, k, nine_bins + other_bins)


@compile_inline
def _find_dominant_sector(sector_sums: NDArray[float32], buffer: NDArray[float32]) -> int:
    """Return the first sector whose (dx, dy) in ``sector_sums`` has the largest magnitude."""
    store_vector(sector_sums, _HISTOGRAM_LENGTH, broadcast_scalar(0))
    max_squared_norms = broadcast_scalar(0)
    for k in range(0, _SECTOR_COUNT, LANES):
        first = load(sector_sums, 2 * k)
        second = load(sector_sums, 2 * k + LANES)
        dx = select_alternate_lanes(first, second, 0)
        dy = select_alternate_lanes(first, second, 1)
        squared_norms = dx * dx + dy * dy
        store_vector(buffer, k, squared_norms)
        max_squared_norms = maximum(max_squared_norms, squared_norms)
    max_squared_norm = reduce_max(max_squared_norms)
    best_sector = 0
    for k in range(_SECTOR_COUNT // LANES * LANES, -1, -LANES):
        lane_mask = np.intp(to_bitmask(load(buffer, k) >= max_squared_norm))
        best_sector = k + count_trailing_zeros(lane_mask) if lane_mask else best_sector
    return best_sector


@compile_kernel
def assign_orientations(
    sums: NDArray[int32],
    row_stride: int,
    height: int,
    width: int,
    keypoints: NDArray[np.void],
    indices: NDArray[np.intp],
) -> None:
    """Set the angle of ``keypoints[indices]``. The angle is NaN if no wavelet is inside the image."""
    offsets = np.empty(_PADDED_SAMPLE_COUNT, int32)
    weights = np.empty(_PADDED_SAMPLE_COUNT, float32)
    differences = np.zeros(4 * _PADDED_SAMPLE_COUNT, int32)
    responses = np.empty(2 * _PADDED_SAMPLE_COUNT, float32)
    bins = np.empty(_PADDED_SAMPLE_COUNT, int32)
    histograms = np.empty(2 * _HISTOGRAM_STRIDE, float32)
    buffer = np.empty(_HISTOGRAM_STRIDE, float32)
    prefetched_offset = 0
    for position, index in enumerate(indices):
        prefetch_element(keypoints, indices[min(position + 2, len(indices) - 1)])
        keypoint = keypoints[index]
        prefetched_offset = prefetch_band(sums, row_stride, keypoint, prefetched_offset)
        scale, half_size = compute_wavelet_scale(keypoint["size"])
        valid_lanes = 0
        for k in range(0, _PADDED_SAMPLE_COUNT, LANES):
            x = load(_SAMPLE_X, k) * scale + keypoint["x"]
            y = load(_SAMPLE_Y, k) * scale + keypoint["y"]
            left, top, is_inside = locate_wavelet(x, y, half_size, height, width)
            store_vector(offsets, k, select_lanes(is_inside, to_int(top) * row_stride + to_int(left), 0))
            store_vector(weights, k, select_lanes(is_inside, load(_SAMPLE_WEIGHTS, k), 0))
            valid_lanes |= int(to_bitmask(is_inside))
        if not valid_lanes:
            keypoint["angle"] = np.nan
            continue
        _gather_wavelets(sums, row_stride, half_size, offsets, differences)
        for k in range(0, _PADDED_SAMPLE_COUNT, LANES):
            dx, dy = _combine_differences(
                load(differences, k),
                load(differences, k + _PADDED_SAMPLE_COUNT),
                load(differences, k + 2 * _PADDED_SAMPLE_COUNT),
                load(differences, k + 3 * _PADDED_SAMPLE_COUNT),
            )
            dx *= load(weights, k)
            dy *= load(weights, k)
            store_vector(responses, 2 * k, interleave_lanes(dx, dy))
            store_vector(bins, k, _compute_bins(dx, dy))
        for k in range(0, _HISTOGRAM_LENGTH, LANES):
            store_vector(histograms, k, broadcast_scalar(0))
            store_vector(histograms, _HISTOGRAM_STRIDE + k, broadcast_scalar(0))
        for k in range(_SAMPLE_COUNT):
            accumulate_two_lanes(histograms, 2 * bins[k], responses, 2 * k)
        _sum_sectors(histograms, buffer)
        sector = _find_dominant_sector(histograms, buffer)
        dominant_x = broadcast_scalar(histograms[2 * sector])
        dominant_y = broadcast_scalar(histograms[2 * sector + 1])
        angle = extract_lane(compute_angle_degrees(dominant_y, dominant_x), 0)
        keypoint["angle"] = angle if angle < 360 else 0
