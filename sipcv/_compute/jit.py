"""Numba compilation options and on-disk caching for every kernel in the package.

Kernels are serial and release the GIL; callers run threads over images or tiles. Numba's ``parallel=True`` is unsafe
after a fork or when two threads call it.

Numba invalidates a cached kernel only when the kernel's own file changes. The cache key therefore also includes the
source of every module in the kernel's directory, in its parent directories and in this directory. Values from any other
module must be passed as arguments.

This module uses private Numba APIs, so requirements.txt caps the Numba version and tests/_compute checks each API.
"""

import contextlib
import logging
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, types
from numba.core.base import BaseContext
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from sipcv._compute.compiler import KernelCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

_JIT_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}

cache_miss_callbacks: list[Callable[[str, tuple[types.Type, ...]], None]] = []
"""Functions that may fill a writable cache before a kernel is compiled, given its ``module:name`` and signature."""


class _FastLoadCache(caching.FunctionCache):
    """Function cache that loads machine code without the slow import of Numba's compiler modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._kernel_name = f"{function.__module__}:{function.__name__}"

    def load_overload(self, signature: tuple[types.Type, ...], context: BaseContext) -> CompileResult | None:
        cached_result = self._load_machine_code(signature, context)
        if cached_result is not None:
            return cached_result
        logging.getLogger("sipcv").info("sipcv is compiling for this computer. Later runs start faster.")
        for callback in cache_miss_callbacks.copy():
            callback(self._kernel_name, signature)
        return self._load_machine_code(signature, context)

    def _load_machine_code(self, signature: tuple[types.Type, ...], context: BaseContext) -> CompileResult | None:
        # The temporary patch is thread-safe, because Numba holds its compiler lock throughout.
        vars(context)["refresh"] = lambda: rtsys.initialize(context)
        try:
            cached_result = super().load_overload(signature, context)
        finally:
            del vars(context)["refresh"]
        # Two processes that save different signatures at the same time can select the same file name.
        if cached_result is not None and cached_result.signature.args != signature:
            return None
        return cached_result


@cache
def _compute_source_checksum(directory: Path) -> int:
    """Return the CRC-32 of the modules in ``directory`` and its parents, excluding the top-level package."""
    if not (directory.parent / "__init__.py").is_file():
        return 0
    source = b"".join(path.read_bytes() for path in sorted(directory.glob("*.py")))
    return zlib.crc32(source, _compute_source_checksum(directory.parent))


def compile_kernel(function: Function) -> Function:
    """Compile a function that is called from Python, and cache its machine code on disk."""
    kernel_directory = Path(function.__code__.co_filename).parent
    checksum = _compute_source_checksum(kernel_directory) ^ _compute_source_checksum(Path(__file__).parent)
    function.__qualname__ += f"_{checksum:08x}"  # Numba derives the cache file name from this.
    dispatcher = numba.njit(pipeline_class=KernelCompiler, **_JIT_OPTIONS)(function)
    # A read-only installation without a writable home directory has no cache, and compiles in each process.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _FastLoadCache(function)
    return cast(Function, dispatcher)


def compile_inline(function: Function) -> Function:
    """Compile a function that is called only from kernels, and inline it into them.

    Reference counting is disabled, to keep atomic operations out of inner loops. The function can therefore neither
    allocate nor return an array.
    """
    return cast(Function, numba.njit(**_JIT_OPTIONS | _INLINE_OPTIONS)(function))


def compile_subroutine(kernel: Function) -> Function:
    """Return a copy of ``kernel`` for other kernels to call, for which no separate machine code is generated."""
    options: dict[str, Any] = _JIT_OPTIONS | {"no_cpython_wrapper": True}
    return cast(Function, numba.njit(**options)(cast(Any, kernel).py_func))
