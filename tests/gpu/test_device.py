"""Tests that require a real GPU."""

import numpy as np
import pytest
from gpu_cases import CASES, assert_results_close, fit_estimators
from gpu_detection import get_gpu_or_skip
from helpers import GREY

from sipcv import features
from sipcv._compute.gpu import to_host


@pytest.fixture(scope="module")
def gpu():
    return get_gpu_or_skip()


@pytest.mark.parametrize("case", CASES)
def test_gpu_results_match_cpu_and_are_deterministic(gpu, case):
    estimators = fit_estimators()
    run_case = CASES[case]
    first_results = list(map(to_host, run_case(gpu.to_device, estimators)))
    second_results = list(map(to_host, run_case(gpu.to_device, estimators)))
    assert_results_close(first_results, run_case(np.asarray, estimators))
    assert [array.tobytes() for array in first_results] == [array.tobytes() for array in second_results]


def test_surf_returns_descriptors_on_device_of_image(gpu):
    assert isinstance(features.surf(GREY, device="cuda")[1], np.ndarray)
    assert isinstance(features.surf(gpu.to_device(GREY))[1], gpu.xp.ndarray)


def test_to_device_does_not_copy_torch_tensor(gpu):
    tensor = pytest.importorskip("torch").tensor(GREY, device="cuda")
    assert gpu.to_device(tensor).data.ptr == tensor.data_ptr()
    assert len(features.surf(tensor)[1]) == len(features.surf(gpu.to_device(GREY))[1])
