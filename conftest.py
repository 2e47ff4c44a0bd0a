"""Settings shared by the tests and the docstring examples."""

from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# No deadline: an example may include compiling a kernel.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=3000, deadline=20_000)
settings.load_profile("seeded")

# Collecting a module's examples imports it.
_TORCH_SOURCES = ["sipcv/deep/*", "sipcv/pipelines/clips/*", "sipcv/pipelines/posts/networks.py"]
_CUDA_SOURCES = ["sipcv/*cuda.py", "tests/gpu_emulator.py"]
collect_ignore_glob = [] if find_spec("torch") else _TORCH_SOURCES
collect_ignore_glob += [] if find_spec("numba_cuda_mlir") else _CUDA_SOURCES


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "deep":
            item.add_marker("extras")


@pytest.fixture(scope="session", autouse=True)
def doctest_numpy(doctest_namespace):
    doctest_namespace["np"] = np
