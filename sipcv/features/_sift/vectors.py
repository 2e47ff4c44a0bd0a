"""SIMD intrinsics that only SIFT uses. They follow the conventions of `sipcv._compute.simd`."""

from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Signature

from sipcv._compute import simd
from sipcv._compute.simd import LANES, Lowering, VectorType, emit_intrinsic_call, emit_shuffle, intrinsic

_FLOAT_VECTOR = VectorType(types.float32)
_BYTE_VECTOR = ir.VectorType(ir.IntType(8), LANES)


@intrinsic
def store_bytes(_: object, array: types.Array, index: types.Integer, vector: VectorType) -> Lowering:
    """Write float32 lanes in 0..255 to ``array[index:]`` as uint8. ``index`` must be a multiple of 4."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        values = builder.fptoui(args[2], _BYTE_VECTOR)
        simd.emit_store(builder, simd.emit_address(context, builder, signature, args), values)
        return context.get_dummy_value()

    return types.none(array, index, _FLOAT_VECTOR), generate_code


@intrinsic
def take_even_lanes(_: object, first: VectorType, second: VectorType) -> Lowering:
    """Return ``np.concatenate([first, second])[::2]``."""
    indices = range(0, 2 * first.lanes, 2)
    return first(first, second), lambda context, builder, signature, args: emit_shuffle(builder, indices, *args)


@intrinsic
def copy_sign(_: object, magnitude: VectorType, sign: VectorType) -> Lowering:
    """Return ``np.copysign(magnitude, sign)``."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return emit_intrinsic_call(builder, "copysign", *args)

    return magnitude(magnitude, sign), generate_code


@intrinsic
def find_lanes_outside(_: object, values: VectorType, lower: VectorType, upper: VectorType) -> Lowering:
    """Return an integer whose bit i is set if ``values[i] <= lower[i]`` or ``values[i] >= upper[i]``."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        is_below = builder.fcmp_ordered("<=", args[0], args[1])
        is_above = builder.fcmp_ordered(">=", args[0], args[2])
        bits = builder.bitcast(builder.or_(is_below, is_above), ir.IntType(values.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(values, lower, upper), generate_code


@intrinsic
def fill_lanes(_: object, template: VectorType, value: types.Number) -> Lowering:
    """Return a vector of the type of ``template`` with ``value`` in every lane."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return simd.emit_broadcast(context, builder, args[1], value, template)

    return template(template, value), generate_code
