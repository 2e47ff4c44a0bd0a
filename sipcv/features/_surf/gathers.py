"""LLVM intrinsics for the gathers, shuffles and horizontal sums of SURF, which are not element-wise operations."""

import functools
from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from sipcv._compute.simd import (
    LANES,
    Lowering,
    VectorType,
    emit_address,
    emit_load,
    emit_shuffle,
    emit_store,
    emit_transpose,
    intrinsic,
    to_llvm_type,
)

_INT32 = ir.IntType(32)


@intrinsic
def load_even_elements(_: object, array: types.Array, offset: types.Integer) -> Lowering:
    """Load ``array[offset : offset + 2 * LANES : 2]``."""
    wide_type = to_llvm_type(VectorType(array.dtype, 2 * LANES))

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        elements = emit_load(builder, emit_address(context, builder, signature, args), wide_type)
        return emit_shuffle(builder, range(0, 2 * LANES, 2), elements)

    return VectorType(array.dtype)(array, offset), generate_code


@intrinsic
def accumulate_two_lanes(
    _: object, target: types.Array, index: types.Integer, source: types.Array, source_index: types.Integer
) -> Lowering:
    """Perform ``target[index : index + 2] += source[source_index : source_index + 2]`` on float32 arrays."""
    pair_type = to_llvm_type(VectorType(types.float32, 2))

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        source_address = emit_address(context, builder, types.none(*signature.args[2:]), args[2:])
        addend = emit_load(builder, source_address, pair_type)
        address = emit_address(context, builder, signature, args)
        emit_store(builder, address, builder.fadd(emit_load(builder, address, pair_type), addend))
        return context.get_dummy_value()

    return types.none(target, index, source, source_index), generate_code


@intrinsic
def select_alternate_lanes(_: object, first: VectorType, second: VectorType, parity: types.Integer) -> Lowering:
    """Return ``concatenate([first, second])[parity::2]``, for a ``parity`` of 0 or 1."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        even_lanes = emit_shuffle(builder, range(0, 2 * first.lanes, 2), args[0], args[1])
        odd_lanes = emit_shuffle(builder, range(1, 2 * first.lanes, 2), args[0], args[1])
        return builder.select(cgutils.is_not_null(builder, args[2]), odd_lanes, even_lanes)

    return first(first, second, types.intp), generate_code


@intrinsic
def load_squares(
    _: object, array: types.Array, start: types.Integer, row_stride: types.Integer, offsets: types.UniTuple
) -> Lowering:
    """Gather the eight 2×2 squares at ``array[start + offsets]``, as one vector per element in row-major order."""
    result_type = types.UniTuple(VectorType(array.dtype, 8), 4)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        upper_address = emit_address(context, builder, signature, args)
        offset_values = cgutils.unpack_tuple(builder, args[3])
        upper_row = _emit_pair_gather(builder, upper_address, offset_values)
        lower_row = _emit_pair_gather(builder, builder.gep(upper_address, [args[2]]), offset_values)
        vectors = [builder.bitcast(vector, to_llvm_type(result_type.dtype)) for vector in upper_row + lower_row]
        return context.make_tuple(builder, result_type, vectors)

    return result_type(array, types.intp, types.intp, offsets), generate_code


@intrinsic
def load_neighbours(_: object, array: types.Array, start: types.Integer, offsets: types.UniTuple) -> Lowering:
    """Gather the eight elements ``array[start + offsets]`` and their right neighbours, as two vectors."""
    result_type = types.UniTuple(VectorType(array.dtype, 8), 2)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        address = emit_address(context, builder, signature, args)
        row = _emit_pair_gather(builder, address, cgutils.unpack_tuple(builder, args[2]))
        vectors = [builder.bitcast(vector, to_llvm_type(result_type.dtype)) for vector in row]
        return context.make_tuple(builder, result_type, vectors)

    return result_type(array, types.intp, offsets), generate_code


@intrinsic
def transpose_8_vectors(_: object, rows: types.UniTuple) -> Lowering:
    """Transpose an 8×8 matrix, passed as a tuple of 8-lane vectors."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        vectors = cgutils.unpack_tuple(builder, args[0])
        blocks = list(zip(emit_transpose(builder, vectors[:4]), emit_transpose(builder, vectors[4:]), strict=True))
        columns = []
        for lanes in ((0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)):
            columns += [emit_shuffle(builder, lanes, upper, lower) for upper, lower in blocks]
        return context.make_tuple(builder, rows, columns)

    return rows(rows), generate_code


def _emit_gather(builder: ir.IRBuilder, addresses: list[ir.Value], element_type: ir.Type) -> ir.Value:
    vector = ir.VectorType(element_type, len(addresses))(None)
    for index, address in enumerate(addresses):
        vector = builder.insert_element(vector, emit_load(builder, address, element_type), _INT32(index))
    return vector


def _emit_pair_gather(builder: ir.IRBuilder, base_address: ir.Value, offsets: list[ir.Value]) -> list[ir.Value]:
    """Gather eight elements and their right neighbours, loading each pair as one 64-bit value."""
    pair_vectors = []
    # In this order, no shuffle crosses the 128-bit halves of a register.
    for indices in ((0, 1, 4, 5), (2, 3, 6, 7)):
        addresses = [builder.gep(base_address, [offsets[k]]) for k in indices]
        pair_vectors.append(_emit_gather(builder, addresses, ir.DoubleType()))
    interleaved = [builder.bitcast(vector, ir.VectorType(ir.FloatType(), 8)) for vector in pair_vectors]
    left_lanes = (0, 2, 8, 10, 4, 6, 12, 14)
    right_lanes = [lane + 1 for lane in left_lanes]
    return [emit_shuffle(builder, list(left_lanes), *interleaved), emit_shuffle(builder, right_lanes, *interleaved)]


@intrinsic
def sum_groups_of_five(_: object, blocks: types.UniTuple) -> Lowering:
    """Sum columns 0-4, 5-9, 10-14 and 15-19 of a 4×24 matrix, passed as three blocks of four 8-lane rows.

    Return one 4-lane vector of row sums for each group of columns.
    """
    result_type = types.UniTuple(VectorType(types.float32, 4), 4)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        columns = []
        for block in cgutils.unpack_tuple(builder, args[0]):
            transposed = emit_transpose(builder, cgutils.unpack_tuple(builder, block))
            for start in (0, 4):
                columns += [emit_shuffle(builder, range(start, start + 4), vector) for vector in transposed]
        sums = [functools.reduce(builder.fadd, columns[start : start + 5]) for start in range(0, 20, 5)]
        return context.make_tuple(builder, result_type, sums)

    return result_type(blocks), generate_code
