"""Tests of the private Numba APIs that `compiler.py` uses."""

import numba
import numpy as np
import pytest
from numba.core import event

from sipcv._compute.compiler import KernelCompiler
from sipcv._compute.jit import compile_inline

compile_uncached = numba.njit(pipeline_class=KernelCompiler)


def test_helper_has_no_machine_code_and_links_into_other_functions():
    add_one = compile_inline(lambda value: value + 1)
    assert compile_uncached(lambda value: 2 * add_one(value))(3) == 8
    (result,) = add_one.overloads.values()
    assert result.library.get_pointer_to_function(result.fndesc.mangled_name) == 0
    assert numba.njit(lambda value: 3 * add_one(value))(3) == 12


def test_kernel_that_was_compiled_for_another_kernel_is_callable():
    allocate = compile_uncached(lambda size: np.empty(size))
    assert compile_uncached(lambda size: len(allocate(size)))(3) == 3
    assert allocate(4).shape == (4,)


def test_numba_overload_has_no_machine_code():
    with event.install_recorder("numba:compile") as recorder:
        assert compile_uncached(lambda size: np.empty((size, 1, 1, 1, 1, 2), np.int8).size)(3) == 6
    dispatchers = [item.data["dispatcher"] for _, item in recorder.buffer]
    overload = next(item for item in dispatchers if item.py_func.__module__.startswith("numba."))
    (result,) = overload.overloads.values()
    assert result.library.get_pointer_to_function(result.fndesc.mangled_name) == 0


def test_failed_compilation_restores_code_generator():
    kernel = compile_uncached(lambda value: value.missing_attribute)
    with pytest.raises(numba.TypingError):
        kernel(1)
    assert {"_library_class", "set_env"}.isdisjoint(vars(kernel.targetctx.codegen()))
    assert "create_cfunc_wrapper" not in vars(kernel.targetctx)
