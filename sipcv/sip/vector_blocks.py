"""Intrinsics for vector blocks: 8×8 matrices of any numeric dtype, represented in kernels as eight 8-lane vectors.

As in `sipcv._compute.simd`, arrays must be contiguous, and indices are flat and are not bounds-checked.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from sipcv._compute.simd import (
    Lowering,
    VectorType,
    emit_broadcast,
    emit_intrinsic_call,
    emit_shuffle,
    emit_transpose,
    intrinsic,
    to_llvm_type,
)
from sipcv.sip.cell_shuffles import ArrayAccessor

VectorBlock = Any
"""Annotation for a tuple of eight 8-lane vectors."""

_ROW_STARTS_TYPE = types.UniTuple(types.intp, 8)


def _make_block_type(dtype: types.Type) -> types.UniTuple:
    return types.UniTuple(VectorType(dtype, 8), 8)


def _make_block_lowering(signature: Signature, emit_rows: Callable[..., list[ir.Value]]) -> Lowering:
    """Return the lowering of an intrinsic whose result is the tuple of ``emit_rows(context, builder, *args)``."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return context.make_tuple(builder, signature.return_type, emit_rows(context, builder, *args))

    return signature, generate_code


def _emit_cast(builder: ir.IRBuilder, row: ir.Value, source_dtype: Any, target_dtype: types.Type) -> ir.Value:
    """Cast ``row`` to ``target_dtype``, which must be a float or at least as wide as ``source_dtype``."""
    llvm_type = to_llvm_type(VectorType(target_dtype, 8))
    if isinstance(source_dtype, types.Float):
        return builder.fpext(row, llvm_type)
    if isinstance(target_dtype, types.Float):
        return builder.sitofp(row, llvm_type) if source_dtype.signed else builder.uitofp(row, llvm_type)
    return builder.sext(row, llvm_type) if source_dtype.signed else builder.zext(row, llvm_type)


@intrinsic
def load_block(_: object, array: types.Array, row_starts: object, offset: object, like: types.Array) -> Lowering:
    """Load ``array[start + offset :][:8]`` for each of the eight ``row_starts``, cast to the dtype of ``like``."""

    def emit_rows(context: BaseContext, builder: ir.IRBuilder, *args: ir.Value) -> list[ir.Value]:
        accessor = ArrayAccessor(context, builder, array, args[0])
        starts = cgutils.unpack_tuple(builder, args[1])
        rows = [accessor.emit_load(builder.add(start, args[2]), 0, 8) for start in starts]
        return [_emit_cast(builder, row, array.dtype, like.dtype) for row in rows]

    return _make_block_lowering(_make_block_type(like.dtype)(array, _ROW_STARTS_TYPE, types.intp, like), emit_rows)


@intrinsic
def store_block(_: object, array: types.Array, row_starts: object, offset: object, block: object) -> Lowering:
    """Store ``block``, as the inverse of `load_block`. If two ``row_starts`` are equal, the earlier row is stored."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        accessor = ArrayAccessor(context, builder, array, args[0])
        for row in reversed(range(8)):
            index = builder.add(builder.extract_value(args[1], row), args[2])
            accessor.emit_store(index, 0, builder.extract_value(args[3], row))
        return context.get_dummy_value()

    return types.none(array, _ROW_STARTS_TYPE, types.intp, _make_block_type(array.dtype)), generate_code


@intrinsic
def transpose_block(_: object, block: types.UniTuple) -> Lowering:
    """Return the transpose of ``block``."""

    def emit_rows(_: BaseContext, builder: ir.IRBuilder, *args: ir.Value) -> list[ir.Value]:
        rows = cgutils.unpack_tuple(builder, args[0])
        transposed_rows = []
        for first_lane in (0, 4):
            lanes = [*range(first_lane, first_lane + 4), *range(first_lane + 8, first_lane + 12)]
            half_rows = [emit_shuffle(builder, lanes, rows[k], rows[k + 4]) for k in range(4)]
            transposed_rows += emit_transpose(builder, half_rows)
        return transposed_rows

    return _make_block_lowering(block(block), emit_rows)


@intrinsic
def mask_lanes(_: object, block: types.UniTuple, lane_count: types.Integer) -> Lowering:
    """Return ``block`` with all but the first ``lane_count`` lanes of each row set to zero."""

    def emit_rows(context: BaseContext, builder: ir.IRBuilder, *args: ir.Value) -> list[ir.Value]:
        limits = emit_broadcast(context, builder, args[1], types.intp, VectorType(types.int32, 8))
        mask = builder.icmp_signed("<", ir.Constant(limits.type, list(range(8))), limits)
        return [builder.select(mask, row, row.type(None)) for row in cgutils.unpack_tuple(builder, args[0])]

    return _make_block_lowering(block(block, types.intp), emit_rows)


@intrinsic
def add_scaled_block(_: object, sums: types.UniTuple, block: object, weight: object) -> Lowering:
    """Return ``sums + block * weight``."""
    dtype = sums.dtype.dtype

    def emit_rows(context: BaseContext, builder: ir.IRBuilder, *args: ir.Value) -> list[ir.Value]:
        weights = emit_broadcast(context, builder, args[2], dtype, sums.dtype)
        pairs = zip(cgutils.unpack_tuple(builder, args[0]), cgutils.unpack_tuple(builder, args[1]), strict=True)
        if isinstance(dtype, types.Float):
            return [emit_intrinsic_call(builder, "fmuladd", row, weights, total) for total, row in pairs]
        return [builder.add(total, builder.mul(row, weights)) for total, row in pairs]

    return _make_block_lowering(sums(sums, sums, dtype), emit_rows)
