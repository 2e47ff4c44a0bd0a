import ctypes

import numpy as np
import pytest
from llvmlite import binding, ir
from numba.core.registry import cpu_target

from sipcv._compute import x86
from sipcv._compute.simd import LANES
from sipcv.networks._native.quantised_vectors import emit_pair_products


def build_module():
    """Return a module with the function ``multiply(left, right, out)``."""
    _ = cpu_target.target_context  # Initialises LLVM.
    module = ir.Module()
    pointer_type = ir.VectorType(ir.IntType(32), LANES).as_pointer()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [pointer_type] * 3), "multiply")
    builder = ir.IRBuilder(function.append_basic_block())
    left, right, out = function.args
    products = emit_pair_products(builder, builder.load(left, align=2), builder.load(right, align=2))
    builder.store(products, out, align=4)
    builder.ret_void()
    parsed_module = binding.parse_assembly(str(module))
    parsed_module.verify()
    return parsed_module


@pytest.mark.parametrize("features", [[], ["+avx2"], ["+avx2", "+avx512bw"]])
def test_pair_products_equal_numpy_dot_products(monkeypatch, features):
    monkeypatch.setattr(x86, "has_cpu_feature", lambda name: f"+{name}" in features)
    module = build_module()
    if not set(features) <= set(binding.get_host_cpu_features().flatten().split(",")):
        pytest.skip("the processor lacks the instruction, so only its signature is verified")
    machine = binding.Target.from_default_triple().create_target_machine(features=",".join(features))
    left, right = np.random.default_rng(0).integers(-32_000, 32_000, (2, LANES, 2), np.int16)
    products = np.zeros(LANES, np.int32)
    with binding.create_mcjit_compiler(module, machine) as engine:
        engine.finalize_object()
        multiply = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(engine.get_function_address("multiply"))
        multiply(left.ctypes.data, right.ctypes.data, products.ctypes.data)
    np.testing.assert_array_equal(products, (left.astype(int) * right).sum(axis=1))
