"""LLVM IR for saturating casts, comparisons and products of vectors of any real dtype."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext

from sipcv._compute.simd import emit_intrinsic_call


def emit_minimum(builder: ir.IRBuilder, dtype: Any, left: ir.Value, right: ir.Value) -> ir.Value:
    """Compute ``np.minimum(left, right)``, which propagates NaN."""
    return _emit_selection(builder, dtype, "<", left, right)


def emit_maximum(builder: ir.IRBuilder, dtype: Any, left: ir.Value, right: ir.Value) -> ir.Value:
    """Compute ``np.maximum(left, right)``, which propagates NaN."""
    return _emit_selection(builder, dtype, ">", left, right)


def emit_median_of_nine(builder: ir.IRBuilder, dtype: Any, triples: Sequence[Sequence[ir.Value]]) -> ir.Value:
    """Sort three triples. The median is that of the largest low, the median middle and the smallest high value."""
    minimum = partial(emit_minimum, builder, dtype)
    maximum = partial(emit_maximum, builder, dtype)

    def sort_triple(first: ir.Value, second: ir.Value, third: ir.Value) -> tuple[ir.Value, ...]:
        low = minimum(first, second)
        high = maximum(first, second)
        return minimum(low, third), maximum(low, minimum(high, third)), maximum(high, third)

    lows, middles, highs = zip(*(sort_triple(*triple) for triple in triples), strict=True)
    return sort_triple(reduce(maximum, lows), sort_triple(*middles)[1], reduce(minimum, highs))[1]


def emit_high_product(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    """Compute ``left * right >> 16`` for uint16 vectors, which is one instruction on x86."""
    wide_type = ir.VectorType(ir.IntType(32), left.type.count)
    product = builder.mul(builder.zext(left, wide_type), builder.zext(right, wide_type))
    return builder.trunc(builder.lshr(product, wide_type(16)), left.type)


def emit_cast(context: BaseContext, builder: ir.IRBuilder, vector: ir.Value, source: Any, target: Any) -> ir.Value:
    """Cast ``vector`` from dtype ``source`` to ``target``. Integer results are rounded half to even, and saturate.

    A float can be cast only to an integer dtype whose limits it represents exactly, and that fits in int32.
    """
    if source == target:
        return vector
    llvm_type = ir.VectorType(context.get_data_type(target), vector.type.count)
    is_widening = target.bitwidth > source.bitwidth
    if isinstance(target, types.Float):
        if isinstance(source, types.Float):
            return builder.fpext(vector, llvm_type) if is_widening else builder.fptrunc(vector, llvm_type)
        return builder.sitofp(vector, llvm_type) if source.signed else builder.uitofp(vector, llvm_type)
    if isinstance(source, types.Float):
        return emit_cast(context, builder, _emit_round_to_int32(builder, vector, target), types.int32, target)
    if target.minval > source.minval:
        vector = emit_maximum(builder, source, vector, vector.type(target.minval))
    if target.maxval < source.maxval:
        vector = emit_minimum(builder, source, vector, vector.type(target.maxval))
    if is_widening:
        return builder.sext(vector, llvm_type) if source.signed else builder.zext(vector, llvm_type)
    return builder.trunc(vector, llvm_type)


def _emit_round_to_int32(builder: ir.IRBuilder, vector: ir.Value, target: Any) -> ir.Value:
    # `fptosi` is undefined outside the range of int32, so the clamp comes first. It also replaces NaN.
    for symbol, limit in ((">", target.minval), ("<", target.maxval)):
        limits = vector.type(float(limit))
        vector = builder.select(builder.fcmp_ordered(symbol, vector, limits), vector, limits)
    rounded = emit_intrinsic_call(builder, "rint", vector)
    return builder.fptosi(rounded, ir.VectorType(ir.IntType(32), vector.type.count))


def _emit_selection(builder: ir.IRBuilder, dtype: Any, symbol: str, left: ir.Value, right: ir.Value) -> ir.Value:
    if isinstance(dtype, types.Float):
        selected = builder.select(builder.fcmp_ordered(symbol, left, right), left, right)
        return builder.select(builder.fcmp_unordered("uno", left, left), left, selected)
    compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
    return builder.select(compare(symbol, left, right), left, right)
