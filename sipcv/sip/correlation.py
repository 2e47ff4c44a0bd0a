"""Correlation of spiral vectors.

Nine consecutive values form a 3×3 cell. Applying a kernel at the centre of every cell is one non-overlapping pass.
Shifting the kernel by each of the nine digits ("eye tremor" in the Squiral papers) yields nine passes, which together
form the full correlation.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from sipcv._compute.buffer_pool import allocate_pooled
from sipcv._compute.gpu import get_namespace, is_on_gpu, match_device, move_to_device, to_host
from sipcv.sip._row_major.blocks import correlate_cells
from sipcv.sip._row_major.dtypes import is_representable, validate_dtype
from sipcv.sip._row_major.filters import correlate_images
from sipcv.sip.addressing import get_layer_offsets
from sipcv.sip.cells import sum_cells
from sipcv.sip.conversion import from_tiles, to_tiles
from sipcv.sip.dispatch import FilterOptions, check_output, filter_in_row_major_order, is_spiral_order_supported
from sipcv.sip.layout import SpiralArray, to_numeric_array, to_spiral_array
from sipcv.sip.spiral_copy import compute_padding_mask
from sipcv.sip.spiral_image import SpiralImage, check_layout_options, get_images, replace_images
from sipcv.sip.strips import BLOCK_LAYER, Kernel, filter_in_strips

MAX_KERNEL_SIZE = 2187


def correlate(
    vector: SpiralImage | ArrayLike,
    kernel: ArrayLike,
    *,
    shape: tuple[int, ...] | None = None,
    batch: bool = False,
    tiled: bool = False,
    out: NDArray[Any] | None = None,
    device: str | None = None,
    mode: str | None = None,
    cval: float = 0,
    dtype: DTypeLike | None = None,
) -> Any:
    """Compute the 2-D correlation of a `SpiralImage`, or of a spiral vector's padded square, with a kernel.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector. Channels are filtered separately. A `SpiralImage` requires no ``shape``, ``batch``
        or ``tiled``, and supports neither ``out`` nor the GPU.
    kernel : array-like of shape (kernel height, kernel width)
        A Cartesian kernel. Both dimensions must be odd and at most 2187.
    shape : tuple of int, optional
        The image's shape. If it is given, the padding is reset to zero, so that filters can be chained.
    batch : bool, default=False
        Whether ``vector`` has a leading batch axis.
    tiled : bool, default=False
        Whether ``vector`` is a grid of spirals from `to_tiles`.
    out : ndarray, optional
        The output array, which avoids a large allocation. It must have the result's shape and dtype.
    device : {"cpu", "cuda"}, optional
        As for `to_spiral`.
    mode : {"reflect", "constant", "nearest", "mirror", "wrap"}, optional
        How the image is extended beyond its edges, as in `scipy.ndimage`. The default is "reflect" for a
        `SpiralImage`, and "constant" for a vector, whose edges are those of ``shape`` or else of its padded square.
    cval : float, default=0
        The value beyond the edges if ``mode`` is "constant".
    dtype : dtype, optional
        The dtype of the result. Values are rounded to an integer dtype, and saturate at its limits.

    Returns
    -------
    SpiralImage or ndarray, like ``vector``
        An integer image with an integer kernel yields exact int32 values, or int64 if those could overflow.
        A float image keeps its precision, with a minimum of float32. An 8-bit or 16-bit `SpiralImage` with a float
        kernel yields float32.

    Raises
    ------
    ValueError
        If ``vector``, ``kernel``, ``shape`` or ``out`` has an invalid shape, ``kernel`` is not finite, an input is
        complex, or the result could overflow int64.
    TypeError
        If ``vector`` or ``kernel`` is not numeric.

    Examples
    --------
    >>> correlate(np.arange(9), [[0, 0, 1]])
    array([5, 0, 3, 4, 0, 0, 0, 6, 7])
    """
    weights = _validate_kernel(kernel)
    options = FilterOptions(shape, batch, tiled, out, device, mode, cval, dtype)
    if is_spiral_order_supported(vector, options):
        return apply_kernels(vector, [weights], [out], options)[0]
    return filter_in_row_major_order(vector, resolve_vector_dtype(vector, weights, options), correlate_images, weights)


def convolve(vector: SpiralImage | ArrayLike, kernel: ArrayLike, **options: Any) -> Any:
    """Compute the 2-D convolution: `correlate` with the kernel rotated by 180°.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image or a spiral vector.
    kernel : array-like of shape (kernel height, kernel width)
        A Cartesian kernel. Both dimensions must be odd and at most 2187.
    **options : dict
        Keyword arguments of `correlate`.

    Returns
    -------
    SpiralImage or ndarray, like ``vector``
        The dtype is as for `correlate`.

    Raises
    ------
    ValueError, TypeError
        As for `correlate`.

    Examples
    --------
    >>> convolve(np.arange(9), [[0, 0, 1]])
    array([1, 0, 0, 2, 3, 0, 7, 8, 0])
    """
    return correlate(vector, _validate_kernel(kernel)[::-1, ::-1], **options)


def single_pass(
    vector: SpiralImage | ArrayLike,
    kernel: ArrayLike,
    shift: int = 0,
    *,
    batch: bool = False,
    tiled: bool = False,
    device: str | None = None,
    mode: str | None = None,
    cval: float = 0,
    dtype: DTypeLike | None = None,
) -> Any:
    """Compute one non-overlapping pass, ``correlate(vector, kernel)[shift::9]``, without computing the other eight.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        An image, or a spiral vector whose layer is at least 1.
    kernel : array-like of shape (kernel height, kernel width)
        As for `correlate`.
    shift : int, default=0
        The digit, 0 to 8, of the pixel in each cell on which the kernel is centred (the "eye tremor").
    batch : bool, default=False
        Whether ``vector`` has a leading batch axis.
    tiled : bool, default=False
        Whether ``vector`` is a grid of spirals from `to_tiles`.
    device : {"cpu", "cuda"}, optional
        As for `to_spiral`.
    mode : str, optional
        As for `correlate`.
    cval : float, default=0
        As for `correlate`.
    dtype : dtype, optional
        As for `correlate`.

    Returns
    -------
    SpiralImage, or ndarray of shape (9**(layer - 1),) or (9**(layer - 1), channels)
        One value per cell, in the shape of level 1 of `pyramid`. The dtype is as for `correlate`.

    Raises
    ------
    ValueError
        If ``shift`` is not a digit from 0 to 8 or ``vector`` has a single pixel, and as for `correlate`.
    TypeError
        If ``vector`` or ``kernel`` is not numeric.

    Examples
    --------
    >>> single_pass(np.arange(9), np.ones((3, 3), int))
    array([36])
    """
    if not (isinstance(shift, int | np.integer) and 0 <= shift <= 8):
        raise ValueError(f"`shift` must be an integer from 0 to 8, got {shift!r}")
    weights = _validate_kernel(kernel)
    options = FilterOptions(batch=batch, tiled=tiled, device=device, mode=mode, cval=cval, dtype=dtype)
    if isinstance(vector, SpiralImage):
        check_layout_options(vector, None, batch, tiled, device)
        row, column = get_layer_offsets(1)[shift].tolist()
        border = options.get_border(vector)
        cells = correlate_cells(get_images(vector), border, validate_dtype(dtype), weights, row, column)
        return replace_images(vector, cells, level=1)
    spirals = to_spiral_array(move_to_device(vector, device), batch, tiled, reject_images=True)
    if spirals.layer == 0:
        raise ValueError("`vector` must have at least 9 values per spiral for a single pass, got 1")
    values, axis, layer, _ = spirals
    pass_index = (slice(None),) * axis + (slice(shift, None, 9),)
    if not is_spiral_order_supported(vector, options):
        return correlate(vector, weights, **options._asdict())[pass_index].copy()
    dtype = _infer_result_dtype(values, weights)
    if is_on_gpu(values) and values.size:
        from sipcv.sip.cuda import correlate_on_gpu

        return match_device(correlate_on_gpu(spirals, weights, dtype, shift), vector)
    if layer < BLOCK_LAYER or not values.size:
        all_passes = _correlate_spirals(spirals, [weights], dtype, [None])[0]
        return match_device(all_passes[pass_index].copy(), vector)
    is_nan_safe = values.dtype.kind != "f" or weights.all()  # A NaN must not propagate through a zero weight.
    if shift == 0 and weights.shape == (3, 3) and is_nan_safe:
        digit_weights = weights[tuple(get_layer_offsets(1).T)]
        return match_device(sum_cells(spirals, digit_weights, dtype), vector)
    result = np.empty((*values.shape[:axis], 9 ** (layer - 1), *values.shape[axis + 1 :]), dtype)
    filter_in_strips(spirals, [weights], [result], shift)
    return match_device(result, vector)


def apply_kernels(
    vector: ArrayLike, kernels: Sequence[Kernel], outputs: Sequence[NDArray[Any] | None], options: FilterOptions
) -> list[NDArray[Any]]:
    """Correlate in spiral order with each of ``kernels``, which have one dtype. ``outputs`` contains each ``out``."""
    shape = options.shape
    batch = options.batch
    spirals = to_spiral_array(move_to_device(vector, options.device), batch, options.tiled, reject_images=shape is None)
    values = spirals.values
    dtype = _infer_result_dtype(values, kernels[0])
    for out in outputs:
        if out is not None:
            check_output(out, values.shape, dtype)
    direct_outputs = [out if _is_directly_writable(out, values) else None for out in outputs]
    results = _correlate_spirals(spirals, kernels, dtype, direct_outputs)
    for index, (result, out) in enumerate(zip(results, outputs, strict=True)):
        if shape is not None:
            get_namespace(result).copyto(result, dtype.type(0), where=compute_padding_mask(spirals, shape, batch))
        if out is not None and result is not out:
            out[...] = match_device(result, out)
        results[index] = match_device(result, vector) if out is None else out
    return results


def resolve_vector_dtype(vector: SpiralImage | ArrayLike, kernel: Kernel, options: FilterOptions) -> FilterOptions:
    """Set the default ``dtype`` for a spiral vector, so that it is independent of ``mode``."""
    if isinstance(vector, SpiralImage) or options.dtype is not None:
        return options
    values = to_numeric_array(vector, "vector")
    if not is_representable(options.get_border(vector).value, values.dtype):
        kernel = kernel.astype(float)
    return options._replace(dtype=_infer_result_dtype(values, kernel))


def validate_box_size(size: int) -> int:
    if not (isinstance(size, int | np.integer) and 0 < size <= MAX_KERNEL_SIZE and size % 2):
        raise ValueError(f"`size` must be an odd integer from 1 to {MAX_KERNEL_SIZE}, got {size!r}")
    return int(size)


def infer_sum_dtype(values: NDArray[Any], gain: int) -> np.dtype[Any]:
    """Return an integer dtype for any weighted sum of ``values`` whose absolute weights add up to ``gain``."""
    if gain * 256**values.itemsize <= 2**31:
        return np.dtype(np.int32)
    if values.size and gain * 256**values.itemsize > 2**63:
        max_magnitude = max(-int(values.min()), int(values.max()), 1)
        if gain * max_magnitude >= 2**63:
            raise ValueError(
                f"values up to {max_magnitude:,} with a total weight of {gain:,} could overflow int64; "
                "convert `vector` to float"
            )
    return np.dtype(np.int64)


def _is_directly_writable(out: Any, values: NDArray[Any]) -> bool:
    if not (isinstance(out, np.ndarray) and isinstance(values, np.ndarray)):
        return False
    return out.flags.c_contiguous and out.flags.writeable and not np.may_share_memory(out, values)


def _correlate_spirals(
    spirals: SpiralArray, kernels: Sequence[Kernel], dtype: np.dtype[Any], outputs: Sequence[NDArray[Any] | None]
) -> list[NDArray[Any]]:
    values, axis, layer, grid_shape = spirals
    if not values.size:
        return [get_namespace(values).empty(values.shape, dtype) for _ in kernels]
    if layer == 0:  # One-pixel tiles contain no cells, but their grid is the image, which can be tiled again.
        image_count = len(values) if axis % 2 else 1
        images = values.reshape(image_count, *grid_shape, math.prod(values.shape[axis:]))
        cells = to_spiral_array(to_tiles(images, layer=1, batch=True), batch=True, tiled=True)
        cell_results = _correlate_spirals(cells, kernels, dtype, [None] * len(kernels))
        return [from_tiles(result, grid_shape, batch=True).reshape(values.shape) for result in cell_results]
    if is_on_gpu(values):
        from sipcv.sip.cuda import correlate_on_gpu

        return [correlate_on_gpu(spirals, kernel, dtype) for kernel in kernels]
    results = [allocate_pooled(values.shape, dtype) if out is None else out for out in outputs]
    filter_in_strips(spirals, kernels, results)
    return results


def _validate_kernel(kernel: ArrayLike) -> NDArray[Any]:
    weights = to_numeric_array(to_host(kernel), "kernel")
    if weights.ndim != 2 or not all(size % 2 and size <= MAX_KERNEL_SIZE for size in weights.shape):
        raise ValueError(f"`kernel` must be 2-D with odd dimensions of at most {MAX_KERNEL_SIZE}, got {weights.shape}")
    if not np.isfinite(weights).all():
        raise ValueError("`kernel` contains NaN or infinity")
    return weights


def _infer_result_dtype(values: NDArray[Any], weights: NDArray[Any]) -> np.dtype[Any]:
    if "c" in (values.dtype.kind, weights.dtype.kind):
        raise ValueError("complex numbers are not supported; filter the real and imaginary parts separately")
    if values.dtype.kind != "f" and weights.dtype.kind != "f":
        gain = sum(map(abs, weights.ravel().tolist()))
        return infer_sum_dtype(values, gain**2 if weights.ndim == 1 else gain)  # A 1-D kernel is applied twice.
    weight_dtype = np.float32 if values.dtype.kind == "f" else weights.dtype
    promoted_dtype = np.result_type(values.dtype, np.float32, weight_dtype)
    return np.dtype(np.float32 if promoted_dtype.itemsize == 4 else np.float64)
