"""Tests of the GPU path without a GPU: every kernel runs in the emulator, and compiles to PTX."""

import importlib
import os
import sys
import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from gpu_cases import CASES, assert_results_close, fit_estimators
from helpers import CHINA, ROOT, run_cli

from sipcv._compute.gpu import Gpu, get_gpu, is_on_gpu
from sipcv.features import _gpu_batches

cuda = pytest.importorskip("numba_cuda_mlir.cuda")
emulator = importlib.import_module("gpu_emulator")
pytestmark = pytest.mark.extras


def install_emulator(monkeypatch, compute_capability=emulator.COMPUTE_CAPABILITY):
    # The compiler queries the driver's context for the compute capability.
    context = SimpleNamespace(device=SimpleNamespace(compute_capability=compute_capability))
    monkeypatch.setattr("numba_cuda_mlir.numba_cuda.cudadrv.devices.get_context", lambda: context)
    monkeypatch.setitem(sys.modules, "cupy", emulator.CuPyStub())
    monkeypatch.setattr(Gpu, "launch_kernel", emulator.launch_kernel)
    get_gpu.cache_clear()


@pytest.fixture(scope="module")
def case_results():
    """The emulated and the CPU results of each case."""
    estimators = fit_estimators()
    results = {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        install_emulator(monkeypatch)
        gpu = get_gpu()
        for name, run_case in CASES.items():
            arrays = run_case(gpu.to_device, estimators)
            # Keypoints, which are structured arrays, are the only results on the host.
            assert all(is_on_gpu(array) != bool(array.dtype.names) for array in arrays), name
            results[name] = list(map(gpu.to_host, arrays)), run_case(np.asarray, estimators)
    get_gpu.cache_clear()
    return results


@pytest.mark.parametrize("case", CASES)
def test_emulated_kernels_match_cpu_results(case_results, case):
    actual, expected = case_results[case]
    assert any(array.size for array in expected)
    assert_results_close(actual, expected)


def test_all_kernels_compile_for_oldest_supported_gpu(case_results, monkeypatch):
    install_emulator(monkeypatch, (7, 5))
    for kernel, signature in emulator.launched_kernels:
        assert ".target sm_75" in cuda.compile_ptx(kernel.py_func, signature, cc=(7, 5))[0]
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "sipcv").rglob("*.py")]
    defined_kernel_count = sum(source.count("@cuda.jit\n") for source in sources)
    assert len({kernel for kernel, _ in emulator.launched_kernels}) == defined_kernel_count


def test_get_gpu_without_cublas_raises(monkeypatch):
    def raise_import_error(*_):
        raise ImportError("libcublas.so.13: cannot open shared object file")

    install_emulator(monkeypatch)
    monkeypatch.setattr(emulator.DeviceArray, "__matmul__", raise_import_error, raising=False)
    with pytest.raises(OSError, match=r"no usable NVIDIA GPU.*libcublas"):
        get_gpu()


def test_small_launch_does_not_warn_about_occupancy():
    class ConfiguringKernel:
        """Passes the launch configuration to the real compiler, and launches nothing."""

        def __getitem__(self, configuration):
            cuda.jit(lambda: None).configure(*configuration)
            return lambda *_: None

    cupy = SimpleNamespace(cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0)))
    with warnings.catch_warnings(action="error"):
        Gpu(cupy).launch_kernel(ConfiguringKernel(), 4)


def test_device_images_are_converted_in_calling_thread(monkeypatch):
    thread_ids = set()

    def record_thread(image):
        thread_ids.add(threading.get_ident())
        return image[..., 0]

    def extract_nothing(images):
        return [[] for _ in images], np.empty((0, 64))

    gpu = Gpu(emulator.CuPyStub())
    monkeypatch.setattr("sipcv._compute.gpu.get_gpu", lambda: gpu)
    monkeypatch.setattr("sipcv._compute.threads.get_thread_count", lambda n_jobs: n_jobs or 4)
    monkeypatch.setattr(_gpu_batches, "get_gpu", lambda: gpu)
    monkeypatch.setattr(_gpu_batches, "to_grey", record_thread)
    _gpu_batches.extract_in_gpu_batches(extract_nothing, [gpu.to_device(CHINA)] * 3, 1)
    assert thread_ids == {threading.get_ident()}


def test_split_batches_respects_free_memory(monkeypatch):
    monkeypatch.setattr(Gpu, "get_free_bytes", lambda _: 100 << 20)
    assert list(Gpu(np).split_batches([15 << 20] * 3 + [90 << 20])) == [slice(0, 2), slice(2, 3), slice(3, 4)]
    with pytest.raises(MemoryError, match="insufficient GPU memory"):
        list(Gpu(np).split_batches([101 << 20]))


def test_score_without_gpu_fails_with_single_line_and_no_fallback(photos):
    result = run_cli("score", photos, "--device", "cuda", exit_code=1, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
    assert "GPU" in result.stderr
