"""Linear and rank filters of arrays of shape (image count, height, width, channel count).

Each function validates its arguments, selects dtypes and calls a kernel. A ``dtype`` of None selects the default.
"""

from __future__ import annotations  # Evaluating the annotations of a nested function takes microseconds per call.

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv._compute.buffer_pool import allocate_pooled
from sipcv.errors import OptionError
from sipcv.sip._row_major import dtypes, kernels, stencils
from sipcv.sip._row_major.borders import Border, get_source_indices
from sipcv.sip._row_major.deferred import DeferredImages, FilterResult, defer_pair
from sipcv.sip._row_major.dtypes import FLOAT32, FLOAT64, INT16, INT32, UINT8, UINT16, Dtype

Weights = tuple[float, ...]

_MIN_GROUPED_BOX_SIZE = 9
_MAX_FLOAT32_MEAN_SUM = 2**21  # Up to this sum, a float32 mean rounds to the same integer as the exact mean.
_SOBEL_WEIGHTS = (((-1, 0, 1), (1, 2, 1)), ((1, 2, 1), (-1, 0, 1)))
_SOBEL_GAIN = 8
_MAX_FIXED_POINT_TAPS = 33  # Each tap adds up to 1/256 of a grey level of error.
_FIXED_POINT_ONE = 1 << 16
_MAX_DEFERRED_SIZE = 9


def correlate_images(
    images: NDArray[Any],
    border: Border,
    dtype: Dtype | None,
    kernel: NDArray[Any],
    min_integer_dtype: Dtype = INT32,
    margin: int = 0,
    row_step: int = 1,
    first_row: int = 0,
) -> NDArray[Any]:
    """Correlate with a 2-D ``kernel``.

    The result extends ``margin`` pixels beyond each edge, and contains only its rows ``first_row::row_step``.
    """
    if kernel.dtype.kind == "c":
        raise ValueError("complex numbers are not supported; filter the real and imaginary parts separately")
    images = dtypes.to_kernel_input(images)
    taps = np.array(kernel.nonzero()).T.copy()
    weights = kernel[kernel != 0]
    gain = None if kernel.dtype.kind == "f" else sum(map(abs, weights.tolist()))
    work_dtype, dtype = _select_sum_dtypes(images, border, dtype, gain, min_integer_dtype)
    image_count, height, width, channel_count = images.shape
    out_shape = (image_count, len(range(first_row, height + 2 * margin, row_step)), width + 2 * margin, channel_count)
    out = allocate_pooled(out_shape, dtypes.select_output_dtype(work_dtype, dtype))
    if images.size:
        rows, columns = _extend_axes(images, border, kernel.shape[0] + 2 * margin, kernel.shape[1] + 2 * margin)
        ring = np.empty((kernel.shape[0], len(columns) * channel_count), work_dtype)
        value = work_dtype.type(border.value)
        weights = weights.astype(work_dtype)
        kernels.filter_windows(images, rows[first_row:], columns, value, taps, weights, row_step, ring, out)
    return dtypes.cast_saturating(out, dtype)


def smooth_images(images: NDArray[Any], border: Border, dtype: Dtype | None, weights: Weights) -> NDArray[Any]:
    """Correlate both axes with ``weights``, whose sum is 1."""
    dtype = dtypes.select_smoothing_dtype(images.dtype) if dtype is None else dtype
    images = dtypes.to_kernel_input(images)
    is_8_bit = images.dtype == dtype == UINT8 and dtypes.is_representable(border.value, UINT8)
    if is_8_bit and len(weights) <= _MAX_FIXED_POINT_TAPS:
        fixed_weights = _quantise_weights(weights)
        fixed_border = border._replace(value=border.value / 256)  # Times a weight, this has 8 fractional bits.
        bias = 128 + len(weights)  # Rounds to nearest, and cancels the mean truncation error of both passes.
        return _correlate_separably(images, fixed_border, fixed_weights, fixed_weights, UINT16, dtype, bias)
    work_dtype, dtype = _select_sum_dtypes(images, border, dtype, None)
    return _correlate_separably(images, border, weights, weights, work_dtype, dtype)


def compute_sobel(images: NDArray[Any], border: Border, dtype: Dtype | None) -> Sequence[FilterResult]:
    """Compute the Sobel derivatives downwards and to the right."""
    images = dtypes.to_kernel_input(images)
    work_dtype, dtype = _select_sum_dtypes(images, border, dtype, _SOBEL_GAIN, INT16)
    if dtype != work_dtype or not _is_stencil_supported(images, border):
        correlate = partial(_correlate_separably, images, border, work_dtype=work_dtype, dtype=dtype)
        return [DeferredImages(images.shape, dtype, partial(correlate, *weights)) for weights in _SOBEL_WEIGHTS]

    def compute_derivatives() -> tuple[NDArray[Any], NDArray[Any]]:
        pair = allocate_pooled((2, *images.shape), dtype)  # This is faster than two allocations.
        derivatives = (pair[0], pair[1])
        stencils.filter_3x3(images, *_extend_axes(images, border, 3, 3), stencils.SOBEL, derivatives)
        return derivatives

    return defer_pair(images.shape, dtype, compute_derivatives)


def sum_boxes(
    images: NDArray[Any], border: Border, dtype: Dtype | None, size: int, normalise: bool = False
) -> FilterResult:
    """Compute the sum, or with ``normalise`` the mean, of the ``size`` × ``size`` box around each pixel."""
    if normalise and dtype is None:
        dtype = dtypes.select_smoothing_dtype(images.dtype)
    images = dtypes.to_kernel_input(images)
    if normalise and size == 3 and images.dtype == dtype == UINT8 and _is_stencil_supported(images, border):
        return _defer_stencil(images, border, stencils.MEAN_OF_NINE)
    gain = None if normalise and images.itemsize == 8 else size * size  # A mean must not fail through overflow.
    work_dtype, dtype = _select_sum_dtypes(images, border, dtype, gain)
    scale = _select_mean_scale(size * size, images.dtype, work_dtype, dtype) if normalise else None
    out_dtype = dtypes.select_output_dtype(scale.dtype if isinstance(scale, np.floating) else work_dtype, dtype)

    def compute() -> NDArray[Any]:
        out = allocate_pooled(images.shape, out_dtype)
        if images.size:
            rows, columns = _extend_axes(images, border, size, size)
            buffers = np.empty((3, len(columns) * images.shape[3]), work_dtype)
            group_size = math.isqrt(size) if size >= _MIN_GROUPED_BOX_SIZE else 1
            value = work_dtype.type(border.value)
            kernels.sum_boxes(images, rows, columns, value, work_dtype.kind != "f", group_size, scale, buffers, out)
        return dtypes.cast_saturating(out, dtype)

    return DeferredImages(images.shape, dtype, compute) if size <= _MAX_DEFERRED_SIZE else compute()


def select_ranks(images: NDArray[Any], border: Border, dtype: Dtype | None, size: int, operation: int) -> FilterResult:
    """Apply a rank ``operation`` of `reduce_taps` to the ``size`` × ``size`` box around each pixel."""
    source = dtypes.to_kernel_input(images)
    if not dtypes.is_representable(border.value, images.dtype):
        raise OptionError(f"`cval` must be a value of the image's dtype, {images.dtype}, got {border.value}")
    if dtype is None:
        dtype = images.dtype
    else:
        dtypes.check_castable(images, border.value, dtype)
    if size == 3 and dtype == source.dtype and _is_stencil_supported(source, border):
        return _defer_stencil(source, border, operation)
    windows = [(size, size)] if size <= 3 else [(size, 1), (1, size)]
    compute = partial(_filter_rank_windows, source, border, dtype, windows, operation)
    return DeferredImages(images.shape, dtype, compute) if size <= _MAX_DEFERRED_SIZE else compute()


def _is_stencil_supported(images: NDArray[Any], border: Border) -> bool:
    return border.numpy_mode != "constant" and images.size > 0 and images.shape[1] >= stencils.BLOCK_HEIGHT


def _defer_stencil(images: NDArray[Any], border: Border, operation: int) -> DeferredImages:
    def compute() -> NDArray[Any]:
        out = allocate_pooled(images.shape, images.dtype)
        rows, columns = _extend_axes(images, border, 3, 3)
        stencils.filter_3x3(images, rows, columns, operation, (out,))
        return out

    return DeferredImages(images.shape, images.dtype, compute)


def _filter_rank_windows(
    images: NDArray[Any], border: Border, dtype: Dtype, windows: list[tuple[int, int]], operation: int
) -> NDArray[Any]:
    for window in windows:
        source = dtypes.to_kernel_input(images)
        images = allocate_pooled(source.shape, source.dtype)
        if source.size:
            rows, columns = _extend_axes(source, border, *window)
            ring = np.empty((window[0], len(columns) * source.shape[3]), source.dtype)
            value = source.dtype.type(border.value)
            kernels.filter_windows(source, rows, columns, value, _get_window_taps(window), operation, 1, ring, images)
    return dtypes.cast_saturating(images, dtype)


@lru_cache(maxsize=32)
def _select_mean_scale(pixel_count: int, image_dtype: Dtype, work_dtype: Dtype, dtype: Dtype) -> Any:
    """Return the ``scale`` of `reduce_taps` that divides a sum by ``pixel_count``."""
    if image_dtype == dtype == UINT8 and work_dtype == INT16 and pixel_count > 1:
        shift = pixel_count.bit_length() - 1  # A 16-bit reciprocal that is rounded up divides 15-bit sums exactly.
        factor = -(-(_FIXED_POINT_ONE << shift) // pixel_count)
        return tuple(np.array([pixel_count // 2, factor, shift], UINT16))
    has_large_sums = work_dtype.kind != "f" and pixel_count * 256**image_dtype.itemsize > _MAX_FLOAT32_MEAN_SUM
    scale_dtype = FLOAT64 if has_large_sums and dtype != FLOAT32 else dtypes.select_float_dtype(image_dtype, dtype)
    return scale_dtype.type(1 / pixel_count)


@lru_cache(maxsize=32)
def _quantise_weights(weights: Weights) -> Weights:
    """Round symmetric ``weights`` to 16 fractional bits. The central weight absorbs the error of their sum."""
    fixed_weights = [round(weight * _FIXED_POINT_ONE) for weight in weights]
    centre = len(weights) // 2
    remainder = _FIXED_POINT_ONE - sum(fixed_weights)
    fixed_weights[centre] = min(fixed_weights[centre] + remainder, _FIXED_POINT_ONE - 1)
    return tuple(fixed_weights)


def _select_sum_dtypes(
    images: NDArray[Any], border: Border, dtype: Dtype | None, gain: int | None, min_integer_dtype: Dtype = INT32
) -> tuple[Dtype, Dtype]:
    """Return the accumulator's and the result's dtype. ``gain`` is the sum of absolute integer weights, or None."""
    if gain is not None and images.dtype.kind != "f" and dtypes.is_representable(border.value, images.dtype):
        work_dtype = dtypes.select_integer_dtype(images, gain, border.value)
        return work_dtype, np.promote_types(work_dtype, min_integer_dtype) if dtype is None else dtype
    work_dtype = dtypes.select_float_dtype(images.dtype, dtype)
    if dtype is None:
        return work_dtype, work_dtype
    dtypes.check_castable(images, border.value, dtype)
    return work_dtype, dtype


def _correlate_separably(
    images: NDArray[Any],
    border: Border,
    vertical: Weights,
    horizontal: Weights,
    work_dtype: Dtype,
    dtype: Dtype,
    bias: int = 0,
) -> NDArray[Any]:
    out = allocate_pooled(images.shape, dtypes.select_output_dtype(work_dtype, dtype))
    if images.size:
        channel_count = images.shape[3]
        rows, columns = _extend_axes(images, border, len(vertical), len(horizontal))
        taps = _get_separable_taps(vertical, horizontal, channel_count, work_dtype)
        buffer = np.empty(len(columns) * channel_count, work_dtype)
        value = float(border.value) if work_dtype == UINT16 else work_dtype.type(border.value)
        kernels.filter_separably(images, rows, columns, value, *taps, bias, buffer, out)
    return dtypes.cast_saturating(out, dtype)


def _extend_axes(
    images: NDArray[Any], border: Border, window_height: int, window_width: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    rows = get_source_indices(images.shape[1], window_height // 2, border.numpy_mode)
    columns = get_source_indices(images.shape[2], window_width // 2, border.numpy_mode)
    return rows, columns


@lru_cache(maxsize=16)
def _get_window_taps(window: tuple[int, int]) -> NDArray[np.intp]:
    return np.array(list(np.ndindex(window)), np.intp)


@lru_cache(maxsize=32)
def _get_separable_taps(
    vertical: Weights, horizontal: Weights, channel_count: int, dtype: Dtype
) -> tuple[NDArray[Any], NDArray[np.intp], NDArray[Any]]:
    """Return the vertical weights, and the flat offsets and the values of the non-zero horizontal weights."""
    horizontal_weights = np.array(horizontal, dtype)
    columns = np.flatnonzero(horizontal_weights)
    return np.array(vertical, dtype), columns * channel_count, horizontal_weights[columns]
