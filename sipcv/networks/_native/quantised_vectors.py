"""SIMD operations on pairs of int16 values, which x86 multiplies twice as fast as float32 values.

A pair is stored in the bits of a float32 lane, so that it shares the network's arrays.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature

from sipcv._compute import x86
from sipcv._compute.int16_pairs import emit_dot_products
from sipcv._compute.simd import LANES, Lowering, VectorType, intrinsic, to_llvm_type

PAIRS_PER_VECTOR = LANES // 2

_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)
_INT32_VECTOR = ir.VectorType(_INT32, LANES)
_PACKED_TYPE = VectorType(types.float32, PAIRS_PER_VECTOR)


def emit_pair_products(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Compute the dot product of the two int16 values in each int32 lane."""
    if x86.has_cpu_feature("avx2"):
        return x86.emit_pair_instruction(x86.PMADDWD, builder, left, right)
    operands = [builder.bitcast(value, ir.VectorType(_INT16, 2 * LANES)) for value in (left, right)]
    return emit_dot_products(builder, *operands)


@intrinsic
def pack_low_halves(_: object, values: VectorType) -> Lowering:
    """Return the low 16 bits of each lane, as a vector of `PAIRS_PER_VECTOR` pairs."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        low_halves = builder.trunc(builder.bitcast(args[0], _INT32_VECTOR), ir.VectorType(_INT16, LANES))
        return builder.bitcast(low_halves, to_llvm_type(_PACKED_TYPE))

    return _PACKED_TYPE(values), generate_code
