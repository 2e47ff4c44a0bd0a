"""The process that compiles kernels in the background."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from numba import int64

from sipcv._compute import background_compilation
from sipcv._compute.background_compilation import compile_in_background
from sipcv._compute.jit import cache_miss_callbacks

KERNEL_SOURCE = """
import time
from sipcv._compute.jit import compile_kernel

@compile_kernel
def increment(value):
    return value + 1

@compile_kernel
def decrement(value):
    return value - 1

class SlowKernel:
    def compile(signature):
        time.sleep(600)
"""
SLOW_SIGNATURES = {"background_kernels:SlowKernel": ()}
TIMEOUT_SECONDS = 120


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    (tmp_path / "background_kernels.py").write_text(KERNEL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("background_kernels")
    del sys.modules["background_kernels"]
    assert cache_miss_callbacks == []


@pytest.fixture
def processes(monkeypatch):
    started_processes = []

    class RecordedProcess(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            started_processes.append(self)

    monkeypatch.setattr(subprocess, "Popen", RecordedProcess)
    return started_processes


def test_cache_miss_waits_for_process_that_compiles_kernel(kernels, processes):
    with compile_in_background({"background_kernels:decrement": (int64,)}):
        assert processes == []
        kernels.increment(1)
        kernels.increment(1.5)
        assert len(processes) == 1
        assert kernels.decrement(1) == 0
    assert kernels.decrement.stats.cache_hits.total() == 1


@pytest.mark.parametrize(
    "signatures",
    [
        SLOW_SIGNATURES | {"background_kernels:decrement": (int64,)},
        {"background_kernels:decrement": (int64,), "missing_module:kernel": ()},
    ],
    ids=["busy", "failed"],
)
def test_caller_compiles_kernel_that_process_is_not_compiling(kernels, monkeypatch, signatures):
    monkeypatch.setattr(background_compilation, "_WAIT_TIMEOUT_SECONDS", None)
    with compile_in_background(signatures):
        kernels.increment(1)
        assert kernels.decrement(1) == 0
    assert kernels.decrement.stats.cache_hits.total() == 0


def test_cache_file_of_another_signature_is_ignored(kernels):
    kernels.increment(1)
    kernels.increment(1.5)
    first_path, second_path = sorted(Path(kernels.increment.stats.cache_path).glob("*increment*.nbc"))
    second_path.write_bytes(first_path.read_bytes())
    assert importlib.reload(kernels).increment(1.5) == 2.5


def test_interrupt_kills_process(kernels, processes):
    with pytest.raises(KeyboardInterrupt), compile_in_background(SLOW_SIGNATURES):
        kernels.increment(1)
        raise KeyboardInterrupt
    assert processes[0].returncode is not None


def test_process_exits_when_parent_closes_pipe(kernels, processes):
    with compile_in_background(SLOW_SIGNATURES):
        kernels.increment(1)
        processes[0].stdin.close()
        assert processes[0].wait(TIMEOUT_SECONDS) == 0


@pytest.mark.parametrize(
    ("name", "value"), [("frozen", True), ("executable", None), ("executable", "qgis"), ("executable", "none/python")]
)
def test_kernel_compiles_without_python_executable(kernels, processes, monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    with compile_in_background(SLOW_SIGNATURES):
        assert kernels.increment(1) == 2
    assert processes == []
