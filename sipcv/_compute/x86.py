"""The x86 multiply-and-add instructions, which LLVM does not select reliably from portable IR."""

from functools import cache
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils, codegen, config

from sipcv._compute.simd import emit_concatenate, emit_shuffle


class PairInstruction(NamedTuple):
    """The LLVM intrinsics of an instruction that adds the products of adjacent values, each of ``bit_count`` bits."""

    avx2_name: str
    avx512_name: str
    bit_count: int


PMADDUBSW = PairInstruction("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx512.pmaddubs.w.512", 8)
PMADDWD = PairInstruction("llvm.x86.avx2.pmadd.wd", "llvm.x86.avx512.pmaddw.d.512", 16)


@cache
def has_cpu_feature(name: str) -> bool:
    """Return whether Numba generates code for a processor with the LLVM feature ``name``."""
    features = getattr(config, "CPU_FEATURES", None)
    return f"+{name}" in (codegen.get_host_cpu_features() if features is None else features).split(",")


def emit_pair_instruction(
    instruction: PairInstruction, builder: ir.IRBuilder, left: ir.Value, right: ir.Value
) -> ir.Value:
    """Apply ``instruction`` to two 512-bit vectors, one register at a time. Requires AVX2."""
    has_avx512 = has_cpu_feature("avx512bw")
    name = instruction.avx512_name if has_avx512 else instruction.avx2_name
    register_count = 1 if has_avx512 else 2
    value_count = 512 // register_count // instruction.bit_count
    operand_type = ir.VectorType(ir.IntType(instruction.bit_count), value_count)
    result_type = ir.VectorType(ir.IntType(2 * instruction.bit_count), value_count // 2)
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result_type, [operand_type] * 2), name)
    lane_count = left.type.count // register_count
    products = []
    for start in range(0, left.type.count, lane_count):
        registers = [emit_shuffle(builder, range(start, start + lane_count), value) for value in (left, right)]
        products.append(builder.call(function, [builder.bitcast(register, operand_type) for register in registers]))
    return emit_concatenate(builder, products)
