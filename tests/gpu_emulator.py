"""Emulation of the GPU path on the CPU.

The real CUDA compiler generates each kernel's LLVM IR, which then runs on the host with the C maths library instead of
NVIDIA's. A NumPy-based stub replaces CuPy and, like CuPy, rejects operations that mix host and device arrays.
"""

import contextlib
import ctypes
import functools
import re
import threading
from types import SimpleNamespace

import numpy as np
from llvmlite import binding as llvm
from numba_cuda_mlir import types

THREAD_COUNT = 3
COMPUTE_CAPABILITY = (10, 0)
"""From this compute capability on, the compiler generates IR for current LLVM versions."""
launched_kernels = set()
"""The (kernel, signature) pair of every launch."""
_compile_lock = threading.Lock()


def wrap_numpy_function(function):
    """Return a version of `function` that accepts and returns only device arrays."""

    def call_function(*arguments, **options):
        host_options = {name: unwrap_device_arrays(value) for name, value in options.items()}
        result = function(*unwrap_device_arrays(arguments), **host_options)
        return result.view(DeviceArray) if isinstance(result, np.ndarray) else result

    return call_function


def unwrap_device_arrays(value):
    """Recursively replace device arrays with NumPy views, and raise TypeError for a host array."""
    if isinstance(value, list | tuple):
        return type(value)(map(unwrap_device_arrays, value))
    if type(value) is np.ndarray and value.ndim:
        raise TypeError("a host array was passed to a device operation")
    return value.view(np.ndarray) if isinstance(value, DeviceArray) else value


class DeviceArray(np.ndarray):
    __cuda_array_interface__ = None

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return wrap_numpy_function(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        raise TypeError(f"a device array was passed to numpy.{function.__name__}")

    def __getitem__(self, key):
        return wrap_numpy_function(np.ndarray.__getitem__)(self, key)

    def __setitem__(self, key, value):
        wrap_numpy_function(np.ndarray.__setitem__)(self, key, value)


class CuPyStub:
    ndarray = DeviceArray
    cuda = SimpleNamespace(
        Stream=lambda ptds: contextlib.nullcontext(), runtime=SimpleNamespace(memGetInfo=lambda: (200 << 20, 0))
    )

    def __getattr__(self, name):
        attribute = getattr(np, name)
        return wrap_numpy_function(attribute) if callable(attribute) else attribute

    def asarray(self, values):
        return np.asarray(values).view(DeviceArray)

    def asnumpy(self, array):
        return np.array(array.view(np.ndarray))

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0)


def launch_kernel(_, kernel, item_count, *arguments):
    """Replacement for `Gpu.launch_kernel`. Threads run sequentially, which sipcv's kernels permit."""
    arguments = unwrap_device_arrays((item_count, *arguments))
    signature = tuple(map(_infer_numba_type, arguments))
    launched_kernels.add((kernel, signature))
    with _compile_lock:
        engine = _compile_for_host(kernel, signature)
    c_arguments = [value for argument in arguments for value in _to_c_arguments(argument)]
    function_type = ctypes.CFUNCTYPE(None, ctypes.c_int32, *map(type, c_arguments))
    run_thread = function_type(engine.get_function_address("kernel"))
    for thread_index in reversed(range(THREAD_COUNT)):
        run_thread(thread_index, *c_arguments)
    error_code = ctypes.c_int32.from_address(engine.get_global_value_address("__numba_cuda_mlir_error_code"))
    assert error_code.value == 0


def _infer_numba_type(argument):
    array = np.asarray(argument)
    assert array.flags.c_contiguous
    element_type = types.boolean if array.dtype == bool else getattr(types, array.dtype.name)
    return types.Array(element_type, array.ndim, "C") if array.ndim else element_type


def _to_c_arguments(argument):
    """An array is passed as an MLIR memref: two addresses, an offset, the shape, and the strides in elements."""
    array = np.asarray(argument)
    if not array.ndim:
        return [np.ctypeslib.as_ctypes_type(array.dtype)(array.item())]
    strides = [stride // array.itemsize for stride in array.strides]
    return list(map(ctypes.c_int64, [array.ctypes.data, array.ctypes.data, 0, *array.shape, *strides]))


@functools.cache
def _compile_for_host(kernel, signature):
    """Compile the kernel's IR as a host function, `kernel`, whose first argument is the thread index."""
    kernel.compile(signature)
    code = re.sub(r"(?m)^(target |declare .*@llvm\.nvvm).*", "", kernel.inspect_llvm(signature))
    code = re.sub(r"define ptx_kernel void @\w+\(", "define void @kernel(i32 %thread, ", code)
    code = code.replace("@__nv_", "@")
    for register, value in {"tid": "%thread", "ntid": THREAD_COUNT, "ctaid": 0, "nctaid": 1}.items():
        code = code.replace(f"call i32 @llvm.nvvm.read.ptx.sreg.{register}.x()", f"add i32 {value}, 0")
    code = re.sub(r"(?ms)^define .*?^}", lambda match: _hoist_allocas(match[0]), code)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target_machine = llvm.Target.from_default_triple().create_target_machine()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(code), target_machine)
    engine.finalize_object()
    return engine


def _hoist_allocas(code):
    """Move a function's `alloca` instructions to its entry block.

    A GPU allocates each variable once. On a CPU, an `alloca` inside a loop would grow the stack in every iteration.
    """
    header = re.search(r"define .*", code)[0]
    entry_label = len(re.findall(r"%\d+", header))  # The entry block is numbered after the arguments.
    # Numbered values must be defined in order, so they are converted to named values.
    code = re.sub(r"%(\d+)", r"%v\1", code)
    code = re.sub(r"(?m)^(\d+):", r"v\1:", code)
    alloca_pattern = re.compile(r".* = alloca .*\n")
    allocas = "".join(alloca_pattern.findall(code))
    return re.sub(r"(define .*\n)", rf"\1v{entry_label}:\n{allocas}", alloca_pattern.sub("", code))
