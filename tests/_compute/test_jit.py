"""Tests of the private Numba APIs that `jit.py` uses. A failure means that Numba has changed the API in question."""

import re

import numba
import numpy as np
import pytest
from helpers import ROOT, run_python

from sipcv._compute.jit import compile_inline

KERNEL_SOURCE = """
from sipcv._compute.jit import compile_kernel
from package.{constants_module} import STEP

@compile_kernel
def add_step(value):
    return value + STEP
"""
# Prints the result, the number of cache hits, and whether Numba's compiler was imported.
CALL_KERNEL = """
import sys
from package.algorithm.inner.kernels import add_step
print(add_step(1), sum(add_step.stats.cache_hits.values()), "numba.np.linalg" in sys.modules)
"""


def write_package(directory, constants_module):
    """Write a package whose kernel imports a constant from `constants_module`, and return that module's path."""
    root = directory / "package"
    for package_directory in (root, root / "algorithm", root / "algorithm/inner"):
        package_directory.mkdir()
        (package_directory / "__init__.py").touch()
    (root / "algorithm/inner/kernels.py").write_text(KERNEL_SOURCE.format(constants_module=constants_module))
    constants_path = root / f"{constants_module.replace('.', '/')}.py"
    constants_path.write_text("STEP = 1")
    return constants_path


def test_cached_kernel_loads_without_importing_compiler(tmp_path):
    write_package(tmp_path, "algorithm.constants")
    assert run_python(CALL_KERNEL, cwd=tmp_path).split() == ["2", "0", "True"]
    _, cache_hits, has_compiler = run_python(CALL_KERNEL, cwd=tmp_path).split()
    assert cache_hits == "1", "Numba's dispatcher no longer stores its cache in _cache"
    assert has_compiler == "False", "Numba no longer loads its compiler through the target context's refresh()"


@pytest.mark.parametrize("constants_module", ["algorithm.constants", "algorithm.inner.constants"])
def test_change_in_same_or_parent_directory_recompiles_kernel(tmp_path, constants_module):
    constants_path = write_package(tmp_path, constants_module)
    assert run_python(CALL_KERNEL, cwd=tmp_path).split()[0] == "2"
    constants_path.write_text("STEP = 100")
    assert run_python(CALL_KERNEL, cwd=tmp_path).split()[0] == "101"


def test_compile_inline_disables_reference_counting():
    def sum_new_array(size):
        return np.zeros(size).sum()

    inlined = compile_inline(sum_new_array)
    assert numba.njit(sum_new_array)(3) == 0
    with pytest.raises(Exception, match="NRT"):  # Allocation requires reference counting.
        numba.njit(lambda size: inlined(size))(3)


def test_installed_numba_version_is_below_cap():
    version_cap = re.search(r"numba>=.*,<0\.(\d+)", (ROOT / "requirements.txt").read_text())
    assert numba.version_info.minor < int(version_cap[1])


def test_importing_sipcv_does_not_affect_other_numba_functions():
    """SymPy creates functions with exec, and those have no module."""
    code = """
import numba, sipcv
sipcv.features.surf
namespace = {}
exec("def increment(x): return x + 1", namespace)
print(numba.njit(namespace["increment"])(1))
"""
    assert run_python(code) == "2\n"
