"""Code sharing between CPU and CUDA kernels.

A formula is written once, using the vectors of `sipcv._compute.simd`. `compile_device_function` compiles the same
code for one GPU thread, with each vector operation bound to its scalar equivalent.

Device code works around two bugs in numba-cuda-mlir 0.6. It calls ``len`` only on 1-D arrays, because for other arrays
``len`` returns the size. It defines no nested functions, because their annotations fail on Python 3.14.
"""

import math
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba_cuda_mlir import cuda as _cuda
from numpy import float32, int32
from numpy.typing import NDArray

cuda: Any = _cuda  # Its type stubs describe device functions as if Python called them.


def _store_lane(array: NDArray[float32], index: int, value: float32, lane: int, lane_count: int) -> None:
    if lane < lane_count:
        array[index + lane] = value


# The keys are the names of functions in `sipcv._compute.simd`.
_SCALAR_OPERATIONS: dict[str, Callable[..., object]] = {
    "extract_lane": lambda value, lane: value,
    "fabs": lambda value: abs(value),
    "floor": lambda value: float32(math.floor(value)),
    "load_4_lanes": lambda array, index: array[index],
    "load_8_lanes": lambda array, index: array[index],
    "maximum": lambda left, right: float32(max(left, right)),
    "minimum": lambda left, right: float32(min(left, right)),
    "multiply_add": lambda left, right, addend: float32(left * right + addend),
    "rint": lambda value: float32(round(value)),
    "select_lanes": lambda condition, if_true, if_false: if_true if condition else if_false,
    "sqrt": lambda value: float32(math.sqrt(value)),
    "store_lanes": _store_lane,
    "to_float": lambda value: float32(int32(value)),  # Scalar sums widen to 64 bits, whereas lanes wrap.
    "to_int": lambda value: int32(value),
}


@cache
def compile_device_function(formula: Callable[..., object]) -> Callable[..., Any]:
    """Compile ``formula`` and, recursively, the sipcv functions that it calls as CUDA device functions."""
    function = getattr(formula, "py_func", formula)
    namespace = dict(function.__globals__)
    for name in set(function.__code__.co_names) & set(namespace):
        value = namespace[name]
        if name in _SCALAR_OPERATIONS:
            namespace[name] = compile_device_function(_SCALAR_OPERATIONS[name])
        elif isinstance(value, FunctionType | Dispatcher) and value.__module__.startswith("sipcv."):
            namespace[name] = compile_device_function(value)
    return cuda.jit(device=True)(FunctionType(function.__code__, namespace, function.__name__))


@cuda.jit(device=True)
def get_grid_stride_range(item_count: int) -> range:
    """Return the item indices that the current thread processes in a grid-stride loop."""
    return range(cuda.grid(1), item_count, cuda.gridsize(1))


@cuda.jit(device=True)
def find_table_row(table: NDArray[np.int64], column: int, item_index: int) -> int:
    """Return the last row of ``table`` whose ascending ``column`` is at most ``item_index``.

    Threads use this binary search to find the image that contains their item.
    """
    low = 0
    high = table.shape[0] - 1
    while low < high:
        middle = (low + high + 1) // 2
        if table[middle, column] <= item_index:
            low = middle
        else:
            high = middle - 1
    return low


@cuda.jit
def fill_indices(item_count: int, out: NDArray[float32]) -> None:
    """Set ``out[i] = i``. This is the first kernel launched, as a test of the compiler and the driver."""
    for index in get_grid_stride_range(item_count):
        out[index] = index
