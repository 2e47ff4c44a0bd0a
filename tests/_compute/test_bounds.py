"""SIMD kernels do not check bounds. These tests compile them with a check on every load and store."""

import os

import pytest
from helpers import ROOT, run_python

pytestmark = pytest.mark.extras  # Recompiling every kernel takes a minute.

SETUP_CODE = f"""
import sys
sys.path.insert(0, {str(ROOT / "tests")!r})
import checked_kernels
checked_kernels.enable_bounds_checks()
"""


def run_with_bounds_checks(code, cache_directory):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory), "NUMBA_BOUNDSCHECK": "1"}
    return run_python(SETUP_CODE + code, env=environment)


def test_bounds_check_detects_load_outside_array(tmp_path):
    output = run_with_bounds_checks("print(*map(checked_kernels.is_load_in_bounds, (-1, 0, 4, 5)))", tmp_path)
    assert output.split() == ["False", "True", "True", "False"]


def test_all_kernels_stay_in_bounds(tmp_path):
    assert run_with_bounds_checks("checked_kernels.run_all_kernels()", tmp_path).split() == ["done"]
