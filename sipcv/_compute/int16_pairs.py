"""LLVM intrinsics for int32 lanes that each contain a pair of 16-bit integers, the first in the low half.

The arithmetic is modulo 2**16 in each half, so an instruction processes twice as many values as with int32.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature

from sipcv._compute.simd import Emitter, Intrinsic, Lowering, VectorType, emit_broadcast, emit_shuffle, intrinsic

_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)


def make_pair_operation(emit: Emitter, scalar_type: types.Type | None = None) -> Intrinsic:
    """Return an intrinsic that applies ``emit`` to the 16-bit halves of a vector, and of a vector or a scalar.

    Its result has ``scalar_type``, or by default the type of the first vector.
    """

    def infer_types(_: object, left: VectorType, right: types.Type) -> Lowering:
        result_type = scalar_type or left

        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
        ) -> ir.Value:
            halves_type = ir.VectorType(_INT16, 2 * left.lanes)
            left_halves = builder.bitcast(args[0], halves_type)
            right_halves = builder.bitcast(emit_broadcast(context, builder, args[1], right, left), halves_type)
            return builder.bitcast(emit(builder, left_halves, right_halves), context.get_value_type(result_type))

        return result_type(left, right), generate_code

    return intrinsic(infer_types)


def emit_dot_products(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Return the int32 dot product of each two signed pairs. LLVM compiles this to one instruction on x86."""
    count = left.type.count
    wide_type = ir.VectorType(_INT32, count)
    products = builder.mul(builder.sext(left, wide_type), builder.sext(right, wide_type))
    first_products = emit_shuffle(builder, range(0, count, 2), products)
    second_products = emit_shuffle(builder, range(1, count, 2), products)
    return builder.add(first_products, second_products)


add_pairs = make_pair_operation(ir.IRBuilder.add)
subtract_pairs = make_pair_operation(ir.IRBuilder.sub)
multiply_pairs = make_pair_operation(ir.IRBuilder.mul)
dot_pairs = make_pair_operation(emit_dot_products)


@intrinsic
def extract_high_half(_: object, pairs: VectorType) -> Lowering:
    """Return the second value of each pair, as an unsigned integer."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.lshr(args[0], ir.Constant(args[0].type, [16] * pairs.lanes))

    return pairs(pairs), generate_code
