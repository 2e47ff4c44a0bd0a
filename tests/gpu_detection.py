"""Decides whether the tests that require a GPU run, are skipped or fail."""

import os

import pytest

from sipcv._compute.gpu import get_gpu

_CUDA_ERROR_NO_DEVICE = 100


def get_gpu_or_skip():
    """Return the GPU. If there is none, skip the test, or fail it if SIPCV_REQUIRE_GPU is set.

    The errors of `get_gpu` propagate, because with a device present they mean that the CUDA path is broken.
    """
    reason = _get_absence_reason()
    if reason is None:
        return get_gpu()
    if os.environ.get("SIPCV_REQUIRE_GPU"):
        pytest.fail(f"SIPCV_REQUIRE_GPU is set, but {reason}", pytrace=False)
    return pytest.skip(reason)


def _get_absence_reason():
    """Return why there is no GPU to test, or None if there is one. This runs no sipcv code."""
    try:
        import cupy
    except ModuleNotFoundError as error:
        if error.name != "cupy":
            raise
        return "CuPy is not installed"
    runtime = cupy.cuda.runtime
    if runtime.driverGetVersion() == 0:
        return "no NVIDIA driver is installed"
    try:
        device_count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != _CUDA_ERROR_NO_DEVICE:
            raise
        device_count = 0
    return None if device_count else "there is no CUDA device"
