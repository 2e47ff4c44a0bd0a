"""The x86 byte products, evaluated by LLVM's constant folding, so that the host needs neither AVX2 nor AVX-512."""

import platform
import re

import numpy as np
import pytest
from llvmlite import binding, ir

from sipcv._compute import x86

pytestmark = [
    pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="requires LLVM's x86 backend"),
    pytest.mark.parametrize(("cpu_name", "register"), [("haswell", "ymm"), ("skylake-avx512", "zmm")]),
]
LANE_COUNT = 32
VECTOR_TYPE = ir.VectorType(ir.IntType(16), LANE_COUNT)


@pytest.fixture(autouse=True)
def select_instruction_set(monkeypatch, register):
    monkeypatch.setattr(x86, "has_cpu_feature", lambda name: register == "zmm")


def compile_byte_products(cpu_name, constants=()):
    """Return the optimised IR and the assembly of the product of two arguments, or of two ``constants``."""
    module = ir.Module()
    module.triple = binding.get_process_triple()
    function = ir.Function(module, ir.FunctionType(VECTOR_TYPE, [VECTOR_TYPE] * 2), "multiply_bytes")
    builder = ir.IRBuilder(function.append_basic_block())
    operands = [VECTOR_TYPE(values) for values in constants] or function.args
    builder.ret(x86.emit_pair_instruction(x86.PMADDUBSW, builder, *operands))
    machine = binding.Target.from_triple(module.triple).create_target_machine(cpu_name)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    pass_builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
    pass_builder.getModulePassManager().run(parsed, pass_builder)
    return str(parsed), machine.emit_assembly(parsed)


def test_byte_products_compile_to_full_width_instruction(cpu_name, register):
    _, assembly = compile_byte_products(cpu_name)
    assert re.search(rf"vpmaddubsw\s+%{register}", assembly)


@pytest.mark.skipif(binding.llvm_version_info < (20,), reason="older LLVM versions may not fold this intrinsic")
def test_byte_products_equal_numpy(cpu_name):
    codes = np.random.default_rng(0).integers(0, 128, (2, LANE_COUNT, 2), np.uint8)
    codes[:, 0] = 127
    optimised_ir, _ = compile_byte_products(cpu_name, codes.view(np.int16)[..., 0].tolist())
    (return_line,) = re.findall(r"ret <.*", optimised_ir)
    actual = [int(value) for value in re.findall(r"i16 (-?\d+)", return_line)]
    assert actual == codes.astype(int).prod(axis=0).sum(axis=1).tolist()
