"""Device selection and array transfer. CUDA is initialised only if it is requested or an input is on the GPU."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sipcv.errors import MissingExtra, OptionError, format_install_hint

_THREADS_PER_BLOCK = 128
_MIN_BLOCK_COUNT = 128  # numba-cuda-mlir warns about smaller grids. Surplus threads return immediately.
_MAX_BLOCK_COUNT = 1 << 20
_HOST_TYPES = frozenset({np.ndarray, int, float, tuple})  # Fast path for `is_on_gpu`, which runs for every photo.
_FREE_MEMORY_FRACTION = 0.4
_MAX_BATCH_BYTES = 4 << 30  # Smaller batches already saturate a GPU, and offsets stay within int32.


class Gpu:
    """A CUDA device. CuPy (``xp``) allocates the arrays, and Numba kernels run in CuPy's current stream."""

    def __init__(self, xp: ModuleType) -> None:
        self.xp = xp

    def to_device(self, values: Any) -> Any:
        """Return ``values`` as a CuPy array. Device arrays of other libraries, such as Torch, are not copied."""
        if is_on_gpu(values) and not isinstance(values, self.xp.ndarray):
            return self.xp.from_dlpack(values.detach() if hasattr(values, "detach") else values)
        return self.xp.asarray(values)

    def to_host(self, array: Any) -> Any:
        return self.xp.asnumpy(array)

    def pack_images(self, images: Sequence[NDArray[np.uint8]]) -> NDArray[np.uint8]:
        """Concatenate the flattened ``images`` on the device, in a single transfer if all are on the host."""
        if not any(map(is_on_gpu, images)):
            return self.to_device(np.concatenate([image.reshape(-1) for image in images]))
        return self.xp.concatenate([self.to_device(image).reshape(-1) for image in images])

    def launch_kernel(self, kernel: Any, item_count: int, *arguments: object) -> None:
        """Launch ``kernel(item_count, *arguments)``, which must loop over `get_grid_stride_range`."""
        if item_count:
            block_count = min(max(-(-item_count // _THREADS_PER_BLOCK), _MIN_BLOCK_COUNT), _MAX_BLOCK_COUNT)
            stream = self.xp.cuda.get_current_stream()
            kernel[block_count, _THREADS_PER_BLOCK, stream.ptr](item_count, *arguments)

    def get_thread_stream(self) -> AbstractContextManager[object]:
        """Return the per-thread default stream, so that transfers and kernels of different threads overlap."""
        return self.xp.cuda.Stream(ptds=True)

    def get_free_bytes(self) -> int:
        return self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()

    def split_batches(self, item_bytes: Sequence[int], thread_count: int = 1) -> Iterator[slice]:
        """Yield slices of items that fit in free device memory, which ``thread_count`` threads share.

        ``item_bytes`` contains the memory that each item requires.
        """
        free_bytes = self.get_free_bytes()
        if max(item_bytes, default=0) > free_bytes:
            raise MemoryError(
                f"insufficient GPU memory: one image requires {max(item_bytes) >> 20:,} MB, "
                f"but {free_bytes >> 20:,} MB are free"
            )
        max_batch_bytes = min(free_bytes * _FREE_MEMORY_FRACTION / thread_count, _MAX_BATCH_BYTES)
        start = 0
        batch_bytes = 0
        for index, required_bytes in enumerate(item_bytes):
            if index > start and batch_bytes + required_bytes > max_batch_bytes:
                yield slice(start, index)
                start = index
                batch_bytes = 0
            batch_bytes += required_bytes
        if item_bytes:
            yield slice(start, len(item_bytes))


@cache
def get_gpu() -> Gpu:
    """Return the GPU after a self-test: one sipcv kernel and one matrix product, which requires cuBLAS.

    Any failure raises `MissingExtra` or OSError with a single-line message.
    """
    try:
        import cupy

        from sipcv._compute.cuda import fill_indices
    except ImportError as error:
        hint = format_install_hint("cuda13")
        raise MissingExtra(f"The GPU path {hint}, or the cuda12 extra for an older driver") from error
    gpu = Gpu(cupy)
    try:
        matrix = cupy.zeros((2, 2), np.float32)
        gpu.launch_kernel(fill_indices, 4, matrix.reshape(-1))
        product = gpu.to_host(matrix @ matrix).tolist()
    except Exception as error:  # The runtime, the driver and the compiler each have their own exception class.
        reason = " ".join(str(error).split())
        raise OSError(f"no usable NVIDIA GPU or driver: {reason:.200}") from error
    expected = [[2, 3], [6, 11]]
    if product != expected:
        raise OSError(f"the GPU self-test failed: expected the matrix product {expected}, got {product}")
    return gpu


def is_on_gpu(values: object) -> bool:
    return type(values) not in _HOST_TYPES and (
        getattr(values, "is_cuda", False) or hasattr(values, "__cuda_array_interface__")
    )


def is_gpu_requested(device: str | None, *inputs: object) -> bool:
    """Return whether ``device`` is "cuda", or is None while any of ``inputs`` is on the GPU."""
    if device not in (None, "cpu", "cuda"):
        raise OptionError(f'`device` must be "cpu" or "cuda", got {device!r}')
    return any(map(is_on_gpu, inputs)) if device is None else device == "cuda"


def move_to_device(values: Any, device: str | None) -> Any:
    """Return ``values`` on ``device``. Host values that stay on the host are returned unchanged."""
    return get_gpu().to_device(values) if is_gpu_requested(device, values) else to_host(values)


def to_host(values: Any) -> Any:
    """Copy a device array to NumPy. Host values are returned unchanged."""
    if not is_on_gpu(values):
        return values
    gpu = get_gpu()
    return gpu.to_host(gpu.to_device(values))


def match_device(values: Any, reference: object) -> Any:
    """Return ``values`` on the same device as ``reference``."""
    return get_gpu().to_device(values) if is_on_gpu(reference) else to_host(values)


def get_namespace(array: object) -> ModuleType:
    """Return the array module for ``array``: CuPy or NumPy."""
    return get_gpu().xp if is_on_gpu(array) else np
