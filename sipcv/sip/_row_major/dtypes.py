"""Selection of the dtypes in which filters read, accumulate and write."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sipcv.errors import OptionError

Dtype = np.dtype[Any]

UINT8 = np.dtype(np.uint8)
UINT16 = np.dtype(np.uint16)
INT16 = np.dtype(np.int16)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
# For bool, float16 and longdouble.
_SUPPORTED_EQUIVALENTS: dict[str, Dtype] = {"?": UINT8, "e": FLOAT32, "g": FLOAT64}


def validate_dtype(dtype: DTypeLike | None) -> Dtype | None:
    if dtype is None:
        return None
    result = np.dtype(dtype)
    if result.kind not in "uif":
        raise OptionError(f"`dtype` must be an integer or float dtype, got {result}")
    return result


def to_kernel_input(images: NDArray[Any]) -> NDArray[Any]:
    """Return ``images`` in a dtype that the kernels support, and read-only, so that each is compiled once per dtype."""
    dtype = images.dtype
    if dtype.kind == "c":
        raise ValueError("complex numbers are not supported; filter the real and imaginary parts separately")
    if dtype.char in _SUPPORTED_EQUIVALENTS or not dtype.isnative:
        images = images.astype(_SUPPORTED_EQUIVALENTS.get(dtype.char, dtype.newbyteorder("=")))
    if images.flags.writeable:
        images = images.view()
        images.setflags(write=False)
    return images


@cache
def get_limits(dtype: Dtype) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return limits.min, limits.max


def is_representable(value: float, dtype: Dtype) -> bool:
    """Return whether ``value`` is a valid pixel value in ``dtype``."""
    if dtype.kind == "f":
        return True
    minimum, maximum = (0, 1) if dtype.kind == "b" else get_limits(dtype)
    return minimum <= value <= maximum and value == int(value)


def select_integer_dtype(images: NDArray[Any], gain: int, border_value: float = 0) -> Dtype:
    """Return the narrowest dtype, from int16, for any weighted sum whose absolute weights add up to ``gain``."""
    minimum, maximum = get_limits(images.dtype)
    bound = max(gain, 1) * max(-minimum, maximum)
    if bound < 2**31:
        return INT16 if bound < 2**15 else INT32
    if bound >= 2**63:
        magnitude = max(-int(images.min(initial=0)), int(images.max(initial=1)), abs(int(border_value)))
        if gain * magnitude >= 2**63:
            raise ValueError(
                f"values up to {magnitude:,} with a total weight of {gain:,} could overflow int64; "
                "convert the image to float"
            )
    return INT64


@cache
def select_float_dtype(image_dtype: Dtype, result_dtype: Dtype | None = None) -> Dtype:
    """Return float32 if it represents every value of both dtypes, or else float64."""
    for dtype in (image_dtype, result_dtype):
        if dtype is not None and dtype.itemsize > (4 if dtype.kind == "f" else 2):
            return FLOAT64
    return FLOAT32


def select_smoothing_dtype(image_dtype: Dtype) -> Dtype:
    """Return the default dtype of a weighted mean: that of the image, unless it is boolean."""
    return FLOAT32 if image_dtype.kind == "b" else image_dtype


@cache
def select_output_dtype(work_dtype: Dtype, result_dtype: Dtype) -> Dtype:
    """Return ``result_dtype`` if a kernel can cast ``work_dtype`` to it, or else ``work_dtype``."""
    is_supported = result_dtype.isnative and result_dtype.char not in "eg"
    if work_dtype.kind == "f" and result_dtype.kind != "f":
        is_supported &= result_dtype.itemsize <= 2 or (result_dtype == INT32 and work_dtype == FLOAT64)
    return result_dtype if is_supported else work_dtype


def check_castable(images: NDArray[Any], border_value: float, result_dtype: Dtype) -> None:
    """Raise ValueError if the result could be NaN, but ``result_dtype`` is an integer dtype."""
    if result_dtype.kind == "f":
        return
    if not abs(border_value) < np.inf or (images.dtype.kind == "f" and not np.isfinite(images).all()):
        raise ValueError(
            f"the image or `cval` contains NaN or infinity, so `dtype` must be a float, not {result_dtype}"
        )


def cast_saturating(values: NDArray[Any], dtype: Dtype) -> NDArray[Any]:
    """Cast ``values`` to ``dtype``. Integer results are rounded half to even, and saturate."""
    if values.dtype == dtype or dtype.kind in "bf" or values.dtype.kind == "b":
        return values.astype(dtype, copy=False)
    minimum, maximum = get_limits(dtype)
    if values.dtype.kind != "f":
        source_minimum, source_maximum = get_limits(values.dtype)
        return values.clip(max(minimum, source_minimum), min(maximum, source_maximum)).astype(dtype)
    rounded = np.rint(values, dtype=FLOAT64).clip(float(minimum), None)
    is_saturated = rounded >= float(maximum)  # The maximum of a 64-bit dtype rounds up, out of the dtype's range.
    result = np.where(is_saturated, 0, rounded).astype(dtype)
    result[is_saturated] = maximum
    return result
