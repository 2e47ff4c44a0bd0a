"""The determinant of the Hessian, approximated by box filters on an integral image (Bay et al. 2006).

The integral image is int32 and overflows above 8 megapixels. Truncating every box sum to int32 cancels the overflow.
"""

from numpy import float32, int32
from numpy.typing import NDArray

from sipcv._compute.jit import compile_inline
from sipcv._compute.simd import (
    LANES,
    Lanes,
    allocate_aligned,
    extract_lane,
    load,
    load_8_lanes,
    round_up_to_lanes,
    store_vector,
    to_float,
)
from sipcv.features._surf.gathers import load_even_elements, select_alternate_lanes

MAX_FILTER_SIZE = 4096
"""Larger filters are skipped, because their sums would overflow int32."""


@compile_inline
def get_filter_size(layer: int) -> int:
    """Return the filter width in samples. The samples of an octave are ``2**octave`` pixels apart."""
    return 9 + 6 * layer


@compile_inline
def compute_filter_edges(size: int) -> tuple[int, ...]:
    """Return the ten grid lines of the 9×9 filter, scaled to ``size`` pixels."""
    lobe = size // 3
    edge1 = (size + 4) // 9
    edge2 = (2 * size + 4) // 9
    return 0, edge1, edge2, lobe, lobe + edge1, lobe + edge2, 2 * lobe, 2 * lobe + edge1, 2 * lobe + edge2, size


@compile_inline
def get_filter_offset(row: int, col: int, layer: int, step: int, row_stride: int) -> int:
    """Return the offset in the integral image of the top-left corner of the filter at one sample."""
    radius = get_filter_size(layer) // 2
    return ((row - radius) * row_stride + col - radius) * step


@compile_inline
def _compute_lobe_weights(edges: tuple[int, ...]) -> tuple[float32, float32]:
    """Return the reciprocal lobe area for Dxx and Dyy, and the same for Dxy with the paper's factor of 0.9."""
    return float32(1 / (edges[3] * (edges[7] - edges[2]))), float32(0.9 / (edges[3] * edges[3]))


@compile_inline
def _compute_determinant(dxx: Lanes, dyy: Lanes, dxy: Lanes, weights: tuple[float32, float32]) -> Lanes:
    """Return det(H) = Dxx Dyy − (0.9 Dxy)², normalised by the lobe areas."""
    weighted_dxy = dxy * weights[1]
    return (dxx * weights[0]) * (dyy * weights[0]) - weighted_dxy * weighted_dxy


# Each filter is separable into two of the following 1-D filters. Their arguments are the cumulative sums at the
# numbered filter edges, as scalars or vectors.
@compile_inline
def _apply_box(sum2: Lanes, sum7: Lanes) -> Lanes:
    return sum7 - sum2


@compile_inline
def _apply_second_derivative(sum0: Lanes, sum3: Lanes, sum6: Lanes, sum9: Lanes) -> Lanes:
    return sum9 - sum0 - (sum6 - sum3) * 3


@compile_inline
def _apply_first_derivative(sum1: Lanes, sum4: Lanes, sum5: Lanes, sum8: Lanes) -> Lanes:
    return sum4 - sum1 - (sum8 - sum5)


@compile_inline
def _differentiate_line(sums: NDArray[int32], offset: int, stride: int, edges: tuple[int, ...]) -> tuple[Lanes, Lanes]:
    """Return the second and first derivatives along one line. The compiler eliminates an unused result."""
    second_derivative = _apply_second_derivative(
        load_8_lanes(sums, offset + edges[0] * stride),
        load_8_lanes(sums, offset + edges[3] * stride),
        load_8_lanes(sums, offset + edges[6] * stride),
        load_8_lanes(sums, offset + edges[9] * stride),
    )
    first_derivative = _apply_first_derivative(
        load_8_lanes(sums, offset + edges[1] * stride),
        load_8_lanes(sums, offset + edges[4] * stride),
        load_8_lanes(sums, offset + edges[5] * stride),
        load_8_lanes(sums, offset + edges[8] * stride),
    )
    return second_derivative, first_derivative


@compile_inline
def _compute_hessian(
    sums: NDArray[int32], offset: int, row_stride: int, edges: tuple[int, ...]
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the unscaled Dxx, Dyy and Dxy of the filters whose top-left corners are ``sums[offset : offset + 8]``."""
    dxx = _apply_box(
        _differentiate_line(sums, offset + edges[2] * row_stride, 1, edges)[0],
        _differentiate_line(sums, offset + edges[7] * row_stride, 1, edges)[0],
    )
    dyy = _apply_box(
        _differentiate_line(sums, offset + edges[2], row_stride, edges)[0],
        _differentiate_line(sums, offset + edges[7], row_stride, edges)[0],
    )
    dxy = _apply_first_derivative(
        _differentiate_line(sums, offset + edges[1], row_stride, edges)[1],
        _differentiate_line(sums, offset + edges[4], row_stride, edges)[1],
        _differentiate_line(sums, offset + edges[5], row_stride, edges)[1],
        _differentiate_line(sums, offset + edges[8], row_stride, edges)[1],
    )
    return to_float(dxx), to_float(dyy), to_float(dxy)


@compile_inline
def compute_response(sums: NDArray[int32], offset: int, row_stride: int, edges: tuple[int, ...]) -> Lanes:
    """Return the determinant of the Hessian for the filters whose top-left corners start at ``sums[offset]``."""
    dxx, dyy, dxy = _compute_hessian(sums, offset, row_stride, edges)
    return _compute_determinant(dxx, dyy, dxy, _compute_lobe_weights(edges))


@compile_inline
def compute_laplacian_sign(sums: NDArray[int32], offset: int, row_stride: int, edges: tuple[int, ...]) -> int:
    dxx, dyy, _ = _compute_hessian(sums, offset, row_stride, edges)
    trace = extract_lane(dxx + dyy, 0)
    return int(trace > 0) - int(trace < 0)


def allocate_row_buffer(width: int, octave_count: int) -> NDArray[int32]:
    """Allocate the buffer of `compute_row_responses`: three vertically filtered rows and five decimated copies."""
    return allocate_aligned((8, round_up_to_lanes(width + MAX_FILTER_SIZE + (3 * LANES << octave_count))), int32)


@compile_inline
def compute_row_responses(
    sums: NDArray[int32],
    row_stride: int,
    first_sample: tuple[int, int, int, int],
    sample_count: int,
    buffer: NDArray[int32],
    out: NDArray[float32],
    out_offset: int,
) -> None:
    """Write the responses of ``sample_count`` samples of one row. ``first_sample`` is (row, col, layer, octave)."""
    row, col, layer, octave = first_sample
    offset = get_filter_offset(row, col, layer, 1 << octave, row_stride)
    edges = compute_filter_edges(get_filter_size(layer) << octave)
    misalignment = offset % LANES  # Loads are faster from the start of a cache line.
    width = misalignment + ((sample_count - 1) << octave) + edges[9] + 1
    if octave == 0:
        _filter_vertically(sums, offset - misalignment, row_stride, edges, width, buffer)
    else:
        _filter_alternate_columns(sums, offset - misalignment, row_stride, edges, width, buffer)
    taps = _prepare_taps(buffer, misalignment, octave, edges, sample_count)
    _filter_horizontally(buffer, taps, edges, sample_count, out, out_offset)


@compile_inline
def _filter_columns(
    sums: NDArray[int32], offset: int, row_stride: int, edges: tuple[int, ...]
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the vertical box filter, second derivative and first derivative. Unused results are eliminated."""

    def load_edge(k: int) -> Lanes:
        return load(sums, offset + edges[k] * row_stride)

    return (
        _apply_box(load_edge(2), load_edge(7)),
        _apply_second_derivative(load_edge(0), load_edge(3), load_edge(6), load_edge(9)),
        _apply_first_derivative(load_edge(1), load_edge(4), load_edge(5), load_edge(8)),
    )


@compile_inline
def _filter_vertically(
    sums: NDArray[int32], offset: int, row_stride: int, edges: tuple[int, ...], width: int, buffer: NDArray[int32]
) -> None:
    """Write the results of `_filter_columns` to rows 0 to 2 of ``buffer``."""

    def filter_row(row: int) -> None:
        for x in range(0, width, LANES):
            store_vector(buffer, row * buffer.shape[1] + x, _filter_columns(sums, offset + x, row_stride, edges)[row])

    filter_row(0)
    filter_row(1)
    filter_row(2)


@compile_inline
def _filter_alternate_columns(
    sums: NDArray[int32], offset: int, row_stride: int, edges: tuple[int, ...], width: int, buffer: NDArray[int32]
) -> None:
    """Write every second value of `_filter_vertically`.

    The lobes have an even width above octave 0, so all the edges that read one row have the same parity.
    """

    def filter_row(row: int, parity: int) -> None:
        for x in range(0, (width + 1) // 2, LANES):
            first = _filter_columns(sums, offset + 2 * x, row_stride, edges)[row]
            second = _filter_columns(sums, offset + 2 * x + LANES, row_stride, edges)[row]
            store_vector(buffer, row * buffer.shape[1] + x, select_alternate_lanes(first, second, parity))

    filter_row(0, 0)
    filter_row(1, edges[2] & 1)
    filter_row(2, edges[1] & 1)


@compile_inline
def _decimate_row(buffer: NDArray[int32], start: int, halvings: int, count: int, target_row: int) -> int:
    """Copy every ``2**halvings``-th value to ``target_row``, and return the offset of the result."""
    target = target_row * buffer.shape[1]
    for remaining_passes in range(halvings - 1, -1, -1):
        for k in range(0, count << remaining_passes, LANES):
            store_vector(buffer, target + k, load_even_elements(buffer, start + 2 * k))
        start = target
    return start


@compile_inline
def _prepare_taps(
    buffer: NDArray[int32], misalignment: int, octave: int, edges: tuple[int, ...], sample_count: int
) -> tuple[int, ...]:
    """Return, for each filter edge, the offset in ``buffer`` of its contiguous values for ``sample_count`` samples.

    Edges that are a third of the filter apart differ by an integer number of samples, so they use one decimated row.
    """
    step = 1 << octave
    buffer_stride = buffer.shape[1]
    applied_halvings = min(octave, 1)  # By `_filter_alternate_columns`.

    def decimate_for_edge(source_row: int, k: int, target_row: int) -> int:
        start = source_row * buffer_stride + ((misalignment + (edges[k] & (step - 1))) >> applied_halvings)
        return _decimate_row(buffer, start, octave - applied_halvings, sample_count + (edges[9] >> octave), target_row)

    start0 = decimate_for_edge(0, 0, 3)
    start1 = decimate_for_edge(2, 1, 4)
    start2 = decimate_for_edge(1, 2, 5)
    start5 = decimate_for_edge(2, 5, 6)
    start7 = decimate_for_edge(1, 7, 7)
    return (
        start0,
        start1 + (edges[1] >> octave),
        start2 + (edges[2] >> octave),
        start0 + (edges[3] >> octave),
        start1 + (edges[4] >> octave),
        start5 + (edges[5] >> octave),
        start0 + (edges[6] >> octave),
        start7 + (edges[7] >> octave),
        start5 + (edges[8] >> octave),
        start0 + (edges[9] >> octave),
    )


@compile_inline
def _filter_horizontally(
    buffer: NDArray[int32],
    taps: tuple[int, ...],
    edges: tuple[int, ...],
    sample_count: int,
    out: NDArray[float32],
    out_offset: int,
) -> None:
    weights = _compute_lobe_weights(edges)

    def load_tap(k: int, x: int) -> Lanes:
        return load(buffer, taps[k] + x)

    for x in range(0, sample_count, LANES):
        dxx = _apply_second_derivative(load_tap(0, x), load_tap(3, x), load_tap(6, x), load_tap(9, x))
        dyy = _apply_box(load_tap(2, x), load_tap(7, x))
        dxy = _apply_first_derivative(load_tap(1, x), load_tap(4, x), load_tap(5, x), load_tap(8, x))
        store_vector(out, out_offset + x, _compute_determinant(to_float(dxx), to_float(dyy), to_float(dxy), weights))
