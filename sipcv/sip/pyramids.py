"""Downsampling of spiral vectors. Each aligned run of ``9**k`` values is one square block of the image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from sipcv._compute.gpu import match_device, to_host
from sipcv.sip._row_major.blocks import compute_block_means, sum_blocks
from sipcv.sip._row_major.dtypes import cast_saturating, check_castable, to_kernel_input, validate_dtype
from sipcv.sip.addressing import layer_for
from sipcv.sip.cells import sum_cells
from sipcv.sip.correlation import infer_sum_dtype
from sipcv.sip.layout import check_layer, to_spiral_array
from sipcv.sip.spiral_image import SpiralImage, check_layout_options, get_images, replace_images


def block_sums(
    vector: SpiralImage | ArrayLike,
    layer: int = 1,
    *,
    batch: bool = False,
    tiled: bool = False,
    dtype: DTypeLike | None = None,
) -> Any:
    """Sum the non-overlapping square blocks of a `SpiralImage` or a spiral vector.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**k,) or (9**k, channels)
        An image or a spiral vector.
    layer : int, default=1
        Each block is ``3**layer`` pixels wide. From 0 to k.
    batch : bool, default=False
        Whether ``vector`` has a leading batch axis.
    tiled : bool, default=False
        Whether ``vector`` is a grid of spirals from `to_tiles`.
    dtype : dtype, optional
        As for `correlate`.

    Returns
    -------
    SpiralImage, or ndarray of shape (9**(k - layer),) or (9**(k - layer), channels)
        The sums, in the shape of level ``layer`` of `pyramid`. Integers are widened so that they cannot overflow.

    Raises
    ------
    ValueError
        If ``vector`` is not a spiral vector, ``layer`` is out of range, or the sums could overflow int64.
    TypeError
        If ``vector`` is not numeric.

    Examples
    --------
    >>> block_sums(np.ones(81, np.uint8))
    array([9, 9, 9, 9, 9, 9, 9, 9, 9], dtype=int32)
    """
    if isinstance(vector, SpiralImage):
        check_layout_options(vector, None, batch, tiled, None)
        images = get_images(vector)
        check_layer(layer, max(vector.layer, layer_for(images.shape[1:3])))
        return replace_images(vector, sum_blocks(images, int(layer), validate_dtype(dtype)), int(layer))
    spirals = to_spiral_array(vector, batch, tiled, reject_images=True)
    check_layer(layer, spirals.layer)
    values = spirals.values
    sum_dtype = infer_sum_dtype(values, 9**layer) if values.dtype.kind in "bui" else _infer_float_dtype(values)
    for _ in range(layer):  # Summing nine values at a time limits float32 rounding error.
        values = sum_cells(spirals._replace(values=values), None, sum_dtype)
    return _cast_vector(values if layer else values.astype(sum_dtype), dtype)


def pyramid(
    vector: SpiralImage | ArrayLike, *, batch: bool = False, tiled: bool = False, dtype: DTypeLike | None = None
) -> list[Any]:
    """Build a pyramid of block means, from the vector itself down to a single value.

    Parameters
    ----------
    vector : SpiralImage, or array-like of shape (9**layer,) or (9**layer, channels)
        The means of a `SpiralImage` cover only its pixels. Those of a vector include its zero padding.
    batch : bool, default=False
        Whether ``vector`` has a leading batch axis.
    tiled : bool, default=False
        Whether ``vector`` is a grid of spirals from `to_tiles`.
    dtype : dtype, optional
        As for `correlate`.

    Returns
    -------
    list of SpiralImage, or of ``layer + 1`` ndarrays
        Level k contains the means of the blocks that are ``3**k`` pixels wide, one of which is centred on address 0.
        Level 0 is ``vector``. A `SpiralImage` keeps its dtype as in `gaussian`, and its last level has one pixel. A
        vector yields float vectors of length ``9**(layer - k)``.

    Raises
    ------
    ValueError
        If ``vector`` is not a spiral vector.
    TypeError
        If ``vector`` is not numeric.

    Examples
    --------
    >>> [len(level) for level in pyramid(np.ones(81))]
    [81, 9, 1]
    """
    if isinstance(vector, SpiralImage):
        check_layout_options(vector, None, batch, tiled, None)
        images = get_images(vector)
        means = compute_block_means(images, layer_for(images.shape[1:3]), validate_dtype(dtype))
        return [replace_images(vector, level_means, level) for level, level_means in enumerate(means)]
    spirals = to_spiral_array(vector, batch, tiled, reject_images=True)
    levels = [spirals.values]
    for _ in range(spirals.layer):
        values = levels[-1]
        levels.append(sum_cells(spirals._replace(values=values), None, _infer_float_dtype(values), 1 / 9))
    return [_cast_vector(level, dtype) for level in levels]


def _cast_vector(values: NDArray[Any], dtype: DTypeLike | None) -> NDArray[Any]:
    result_dtype = validate_dtype(dtype)
    if result_dtype is None:
        return values
    host_values = to_kernel_input(to_host(values))
    check_castable(host_values, 0, result_dtype)
    return match_device(cast_saturating(host_values, result_dtype).copy(), values)


def _infer_float_dtype(values: NDArray[Any]) -> np.dtype[Any]:
    """Promote the dtype of ``values`` to at least single precision, and reduce extended precision to double."""
    dtype = np.result_type(values.dtype, np.float32)
    return {"g": np.dtype(float), "G": np.dtype(complex)}.get(dtype.char, dtype)
