"""x86 SIMD operations on 32 int16 lanes, which kernels load and store as vectors of 16 int32 lanes."""

from collections.abc import Sequence
from functools import partial

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from sipcv._compute import simd, x86
from sipcv._compute.int16_pairs import make_pair_operation
from sipcv._compute.simd import LANES, Lowering, VectorType, intrinsic

INT16_LANES = 2 * LANES
MIN_INT16 = -(2**15)
MAX_INT16 = 2**15 - 1

_PACKED_VECTOR = VectorType(types.int32)
_INT8 = ir.IntType(8)
_INT16 = ir.IntType(16)
_INT16_VECTOR = ir.VectorType(_INT16, INT16_LANES)


def _emit_broadcast_first(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    return simd.emit_shuffle(builder, [0] * INT16_LANES, vector)


def _emit_bitmask_at_most(builder: ir.IRBuilder, values: ir.Value, limit: ir.Value) -> ir.Value:
    is_at_most = builder.icmp_signed("<=", values, _emit_broadcast_first(builder, limit))
    bitmask = builder.bitcast(is_at_most, ir.IntType(INT16_LANES))
    return builder.zext(bitmask, ir.IntType(64))


def _emit_next_minimum(builder: ir.IRBuilder, values: ir.Value, floor: ir.Value) -> ir.Value:
    exceeds_floor = builder.icmp_signed(">", values, _emit_broadcast_first(builder, floor))
    masked = builder.select(exceeds_floor, values, _INT16_VECTOR([MAX_INT16] * INT16_LANES))
    name = f"llvm.vector.reduce.smin.v{INT16_LANES}i16"
    reduce_minimum = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_INT16, [_INT16_VECTOR]), name)
    return builder.sext(builder.call(reduce_minimum, [masked]), cgutils.intp_t)


@intrinsic
def broadcast_int32(_: object, value: types.Integer) -> Lowering:
    """Return a vector with ``value`` in every int32 lane. From memory, this is cheaper than an int16 broadcast."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return simd.emit_broadcast(context, builder, args[0], value, _PACKED_VECTOR)

    return _PACKED_VECTOR(value), generate_code


@intrinsic
def store_low_bytes(_: object, array: types.Array, index: types.Integer, vector: VectorType) -> Lowering:
    """Write the low byte of each int32 lane of ``vector`` to the uint8 ``array[index:]``."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        low_bytes = builder.trunc(args[2], ir.VectorType(_INT8, LANES))
        simd.emit_store(builder, simd.emit_address(context, builder, signature, args), low_bytes)
        return context.get_dummy_value()

    return types.none(array, index, _PACKED_VECTOR), generate_code


minimum_pairs = make_pair_operation(
    lambda builder, left, right: builder.select(builder.icmp_signed("<", left, right), left, right)
)
multiply_byte_pairs = make_pair_operation(partial(x86.emit_pair_instruction, x86.PMADDUBSW))
"""Return the dot product of the two bytes of each lane. The bytes must be at most 127. Requires AVX2."""
find_lanes_at_most = make_pair_operation(_emit_bitmask_at_most, types.int64)
"""Return the bitmask of the lanes of ``left`` that are at most the scalar ``right``."""
find_next_minimum = make_pair_operation(_emit_next_minimum, types.intp)
"""Return the minimum of the lanes of ``left`` that exceed the scalar ``right``, or `MAX_INT16` if none does."""
