"""Exact intersections of line segments with each other and with the pixels of a raster.

The kernels write to arrays that the caller allocates. A kernel that uses a list or a NumPy function imports Numba's
implementation of it, and SciPy's BLAS, whenever it is loaded from the cache.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline, compile_kernel

OUT_OF_BOUNDS = 254
"""The class code of positions outside the raster."""

_MAX_SUBSEGMENTS = 4_000_000


def find_intersections(
    segments: NDArray[np.float64], other_segments: NDArray[np.float64] | None, tolerance: float = 0
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Find intersecting pairs of segments, which are rows of (x1, y1, x2, y2), with a spatial hash.

    Return the row indices of each pair and the intersection's fractional position along both segments, each of shape
    (n_pairs, 2). If ``other_segments`` is None, ``segments`` are tested against each other, except for pairs with a
    common endpoint. An endpoint within ``tolerance`` of a segment intersects it.

    Shapely's STRtree is not used because it requires a Python object for each segment.
    """
    is_self_join = other_segments is None
    if other_segments is None:
        other_segments = segments
    if not (len(segments) and len(other_segments)):
        return np.empty((0, 2), np.intp), np.empty((0, 2))
    lengths = [np.hypot(rows[:, 2] - rows[:, 0], rows[:, 3] - rows[:, 1]) for rows in (segments, other_segments)]
    median_length = max(np.median(values[:: len(values) // 1000 + 1]) for values in lengths)
    total_length = sum(map(np.sum, lengths))
    max_length = max(map(np.max, lengths))
    cell_size = max(2 * median_length, total_length / _MAX_SUBSEGMENTS, 4 * tolerance, 1e-3)
    bucket_count = 2 ** (len(other_segments).bit_length() + 1)
    grid = (float(cell_size), float(tolerance), bucket_count - 1)
    buckets = np.empty(9 * int(max_length / cell_size + 2), np.int64)

    # Counting sort of `other_segments` by bucket.
    negated_sizes = np.zeros(bucket_count + 1, np.int64)
    _sort_into_buckets(other_segments, *grid, buckets, negated_sizes, np.empty(0, np.int32))
    bucket_starts = np.cumsum(-negated_sizes)
    entries = np.empty(bucket_starts[-1], np.int32)
    _sort_into_buckets(other_segments, *grid, buckets, bucket_starts, entries)

    last_tested_with = np.empty(len(other_segments), np.int32)
    arguments = (segments, other_segments, is_self_join, *grid, buckets, bucket_starts, entries, last_tested_with)
    records = _collect_records(partial(_join_segments, *arguments), len(segments))
    return records[:, :2].astype(np.intp), records[:, 2:]


def trace_pixel_runs(
    codes: NDArray[np.uint8],
    vertices: NDArray[np.float64],
    measures: NDArray[np.float64],
    line_starts: NDArray[np.intp],
) -> NDArray[np.float64]:
    """Traverse the pixels under each polyline (Amanatides and Woo 1987), and run-length encode their codes.

    ``vertices`` are in pixels from the raster's top-left corner, and ``measures`` are their linear positions. Return a
    row of (line, start measure, end measure, code) for each run of a non-zero code.
    """
    return _collect_records(partial(_write_pixel_runs, codes, vertices, measures, line_starts), len(vertices))


def _collect_records(write_records: Callable[[NDArray[np.float64]], int], capacity: int) -> NDArray[np.float64]:
    """Call ``write_records``, which returns its record count, and again with a larger array if that was too small."""
    records = np.empty((capacity, 4))
    record_count = write_records(records)
    if record_count > capacity:
        records = np.empty((record_count, 4))
        write_records(records)
    return records[:record_count]


@compile_inline
def _append_record(records: NDArray[np.float64], record_count: int, record: tuple[float, float, float, float]) -> int:
    """Store ``record`` unless ``records`` is full, and return the incremented count."""
    if record_count < len(records):
        for column in range(4):
            records[record_count, column] = record[column]
    return record_count + 1


@compile_inline
def _hash_segment(
    segments: NDArray[np.float64], index: int, cell_size: float, tolerance: float, mask: int, out: NDArray[np.int64]
) -> int:
    """Write to ``out`` the bucket of each grid cell within ``tolerance`` of a segment, and return their count."""
    x, y = segments[index, 0] / cell_size, segments[index, 1] / cell_size
    dx, dy = segments[index, 2] / cell_size - x, segments[index, 3] / cell_size - y
    padding = tolerance / cell_size
    step_count = int(max(abs(dx), abs(dy))) + 1
    bucket_count = 0
    for step in range(step_count):
        x1, y1 = x + dx * step / step_count, y + dy * step / step_count
        x2, y2 = x + dx * (step + 1) / step_count, y + dy * (step + 1) / step_count
        for row in range(math.floor(min(y1, y2) - padding), math.floor(max(y1, y2) + padding) + 1):
            for col in range(math.floor(min(x1, x2) - padding), math.floor(max(x1, x2) + padding) + 1):
                out[bucket_count] = (row * 40_503 + col) & mask
                bucket_count += 1
    return bucket_count


@compile_kernel
def _sort_into_buckets(
    segments: NDArray[np.float64],
    cell_size: float,
    tolerance: float,
    mask: int,
    buckets: NDArray[np.int64],
    positions: NDArray[np.int64],
    entries: NDArray[np.int32],
) -> None:
    """Decrement the position of each bucket of each segment, and store the segment's index there in ``entries``.

    If ``entries`` is empty, only ``positions`` changes. ``buckets`` is a scratch buffer.
    """
    for index in range(len(segments)):
        for k in range(_hash_segment(segments, index, cell_size, tolerance, mask, buckets)):
            positions[buckets[k]] -= 1
            if len(entries):
                entries[positions[buckets[k]]] = index


@compile_kernel
def _join_segments(
    segments: NDArray[np.float64],
    other_segments: NDArray[np.float64],
    is_self_join: bool,
    cell_size: float,
    tolerance: float,
    mask: int,
    buckets: NDArray[np.int64],
    bucket_starts: NDArray[np.int64],
    entries: NDArray[np.int32],
    last_tested_with: NDArray[np.int32],
    records: NDArray[np.float64],
) -> int:
    """Write records of (index, other_index, fraction, other_fraction), and return their count.

    ``buckets`` and ``last_tested_with`` are scratch buffers.
    """
    last_tested_with[:] = -1
    record_count = 0
    for index in range(len(segments)):
        x1, y1 = segments[index, 0], segments[index, 1]
        x2, y2 = segments[index, 2], segments[index, 3]
        for k in range(_hash_segment(segments, index, cell_size, tolerance, mask, buckets)):
            for position in range(bucket_starts[buckets[k]], bucket_starts[buckets[k] + 1]):
                other_index = entries[position]
                if last_tested_with[other_index] == index or (is_self_join and other_index <= index):
                    continue
                last_tested_with[other_index] = index
                fraction, other_fraction = _intersect_segments(
                    x1, y1, x2, y2, other_segments, other_index, is_self_join, tolerance
                )
                if fraction >= 0:
                    record = (float(index), float(other_index), fraction, other_fraction)
                    record_count = _append_record(records, record_count, record)
    return record_count


@compile_inline
def _intersect_segments(
    x1: float,
    y1: float,
    x2: float,
    y2: float,
    other_segments: NDArray[np.float64],
    other_index: int,
    is_self_join: bool,
    tolerance: float,
) -> tuple[float, float]:
    """Return the intersection's fractional position along both segments, or (-1, -1) if there is none."""
    x3, y3 = other_segments[other_index, 0], other_segments[other_index, 1]
    x4, y4 = other_segments[other_index, 2], other_segments[other_index, 3]
    if max(x1, x2) + tolerance < min(x3, x4) or max(x3, x4) + tolerance < min(x1, x2):
        return -1.0, -1.0
    if max(y1, y2) + tolerance < min(y3, y4) or max(y3, y4) + tolerance < min(y1, y2):
        return -1.0, -1.0
    if is_self_join and ((x1, y1) == (x3, y3) or (x1, y1) == (x4, y4) or (x2, y2) == (x3, y3) or (x2, y2) == (x4, y4)):
        return -1.0, -1.0
    determinant = (x2 - x1) * (y4 - y3) - (y2 - y1) * (x4 - x3)
    fraction = ((x3 - x1) * (y4 - y3) - (y3 - y1) * (x4 - x3)) / determinant
    other_fraction = ((x3 - x1) * (y2 - y1) - (y3 - y1) * (x2 - x1)) / determinant
    if 0 <= fraction <= 1 and 0 <= other_fraction <= 1:
        return fraction, other_fraction
    for endpoint in (0.0, 1.0):
        projection = _project_point(x1 + endpoint * (x2 - x1), y1 + endpoint * (y2 - y1), x3, y3, x4, y4, tolerance)
        if projection >= 0:
            return endpoint, projection
        projection = _project_point(x3 + endpoint * (x4 - x3), y3 + endpoint * (y4 - y3), x1, y1, x2, y2, tolerance)
        if projection >= 0:
            return projection, endpoint
    return -1.0, -1.0


@compile_inline
def _project_point(x: float, y: float, x1: float, y1: float, x2: float, y2: float, tolerance: float) -> float:
    """Return the fractional position of the segment's nearest point to (x, y), or -1 if it is beyond ``tolerance``."""
    dx, dy = x2 - x1, y2 - y1
    fraction = ((x - x1) * dx + (y - y1) * dy) / (dx**2 + dy**2 + 1e-30)
    fraction = min(max(fraction, 0.0), 1.0)
    squared_distance = (x1 + fraction * dx - x) ** 2 + (y1 + fraction * dy - y) ** 2
    return fraction if squared_distance <= tolerance**2 else -1.0


@compile_kernel
def _write_pixel_runs(
    codes: NDArray[np.uint8],
    vertices: NDArray[np.float64],
    measures: NDArray[np.float64],
    line_starts: NDArray[np.intp],
    records: NDArray[np.float64],
) -> int:
    """Write the records of `trace_pixel_runs`, and return their count."""
    height, width = codes.shape
    record_count = 0
    for line in range(len(line_starts) - 1):
        run_code = -1
        run_start = measures[line_starts[line]]
        for vertex in range(line_starts[line], line_starts[line + 1] - 1):
            x, y = vertices[vertex, 0], vertices[vertex, 1]
            dx, dy = vertices[vertex + 1, 0] - x, vertices[vertex + 1, 1] - y
            fraction = 0.0
            while fraction < 1:
                x_boundary = _find_next_boundary(x, dx, fraction, width)
                y_boundary = _find_next_boundary(y, dy, fraction, height)
                next_fraction = min(x_boundary, y_boundary, 1.0)
                col, row = x + dx * (fraction + next_fraction) / 2, y + dy * (fraction + next_fraction) / 2
                code = int(codes[int(row), int(col)]) if 0 <= col < width and 0 <= row < height else OUT_OF_BOUNDS
                if code != run_code:
                    measure = measures[vertex] + fraction * (measures[vertex + 1] - measures[vertex])
                    if run_code > 0:
                        record = (float(line), run_start, measure, float(run_code))
                        record_count = _append_record(records, record_count, record)
                    run_code = code
                    run_start = measure
                fraction = next_fraction
        if run_code > 0:
            record = (float(line), run_start, measures[line_starts[line + 1] - 1], float(run_code))
            record_count = _append_record(records, record_count, record)
    return record_count


@compile_inline
def _find_next_boundary(origin: float, delta: float, fraction: float, size: int) -> float:
    """Return the fractional position of a segment's next pixel boundary along one axis, or 1 if there is none."""
    position = origin + delta * fraction
    if delta > 0:
        boundary = max(np.floor(position + 1e-7) + 1, 0.0)
    else:
        boundary = min(np.ceil(position - 1e-7) - 1, float(size))
    next_fraction = (boundary - origin) / delta
    return next_fraction if 0 <= boundary <= size and fraction < next_fraction < 1 else 1.0
