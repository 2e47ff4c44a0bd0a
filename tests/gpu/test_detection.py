"""The tests of `test_device` may be skipped only if there is no GPU. CuPy is mocked."""

import sys
from unittest import mock

import gpu_detection
import pytest

# pytest's outcomes are BaseExceptions. Catching them all keeps an unexpected skip from skipping these tests.
OUTCOMES = (pytest.skip.Exception, pytest.fail.Exception, Exception)


class CUDARuntimeError(Exception):
    def __init__(self, status):
        self.status = status


def make_cupy_mock(driver_version=13000, error_status=None):
    cupy = mock.Mock()
    runtime = cupy.cuda.runtime
    runtime.CUDARuntimeError = CUDARuntimeError
    runtime.driverGetVersion.return_value = driver_version
    runtime.getDeviceCount.return_value = 1
    runtime.getDeviceCount.side_effect = None if error_status is None else CUDARuntimeError(error_status)
    return cupy


@pytest.mark.parametrize(("required", "expected"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)])
@pytest.mark.parametrize(
    ("cupy", "message"),
    [(None, "CuPy"), (make_cupy_mock(0, 35), "driver"), (make_cupy_mock(error_status=100), "no CUDA device")],
)
def test_absent_gpu_skips_unless_required(monkeypatch, cupy, message, required, expected):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setenv("SIPCV_REQUIRE_GPU", required)
    with pytest.raises(OUTCOMES, match=message) as outcome:
        gpu_detection.get_gpu_or_skip()
    assert outcome.type is expected


@pytest.mark.parametrize(("error_status", "expected"), [(None, OSError), (35, CUDARuntimeError)])
def test_failed_self_test_or_outdated_driver_raises(monkeypatch, error_status, expected):
    monkeypatch.setitem(sys.modules, "cupy", make_cupy_mock(error_status=error_status))
    monkeypatch.setattr(gpu_detection, "get_gpu", mock.Mock(side_effect=OSError("the GPU self-test failed")))
    with pytest.raises(OUTCOMES) as outcome:
        gpu_detection.get_gpu_or_skip()
    assert outcome.type is expected
