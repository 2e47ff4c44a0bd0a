"""Intrinsics that copy complete 3×3 cells with vector shuffles instead of one value at a time.

As in `sipcv._compute.simd`, arrays must be contiguous, and indices are flat and are not bounds-checked.
"""

import copy
from collections.abc import Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from sipcv._compute.simd import Intrinsic, Lowering, emit_concatenate, emit_shuffle, intrinsic

_CELL_DIGITS = ((2, 3, 4), (1, 0, 5), (8, 7, 6))
# For three horizontally adjacent cells: the index in spiral order of each of their 27 pixels in row-major order.
_SPIRAL_INDICES = [9 * cell + digit for row in _CELL_DIGITS for cell in range(3) for digit in row]


class ArrayAccessor:
    """Emits unaligned vector loads and stores, at the flat position ``index + offset``, for an array of any dtype."""

    def __init__(self, context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value) -> None:
        self.builder = builder
        self.data = context.make_array(array_type)(context, builder, array).data
        self.element_type = context.get_data_type(array_type.dtype)

    def _emit_pointer(self, index: ir.Value, offset: int, lane_count: int) -> ir.Value:
        address = self.builder.gep(self.data, [self.builder.add(index, index.type(offset))])
        return self.builder.bitcast(address, ir.VectorType(self.element_type, lane_count).as_pointer())

    def emit_slice(self, start: ir.Value) -> "ArrayAccessor":
        """Return an accessor whose flat position 0 is ``start``."""
        accessor = copy.copy(self)
        accessor.data = self.builder.gep(self.data, [start])
        return accessor

    def emit_load(self, index: ir.Value, offset: int, lane_count: int) -> ir.Value:
        return self.builder.load(self._emit_pointer(index, offset, lane_count), align=1)

    def emit_store(self, index: ir.Value, offset: int, vector: ir.Value) -> None:
        self.builder.store(vector, self._emit_pointer(index, offset, vector.type.count), align=1)


@intrinsic
def copy_element(
    _: object, source: types.Array, source_index: object, target: types.Array, target_index: object
) -> Lowering:
    """Set ``target[target_index] = source[source_index]`` word by word. Numba would copy a record byte by byte."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        reader = ArrayAccessor(context, builder, signature.args[0], args[0])
        writer = ArrayAccessor(context, builder, signature.args[2], args[2])
        byte_count = args[1].type(context.get_abi_sizeof(reader.element_type))
        target_address = builder.gep(writer.data, [args[3]])
        source_address = builder.gep(reader.data, [args[1]])
        cgutils.raw_memcpy(builder, target_address, source_address, byte_count, 1)
        return context.get_dummy_value()

    return types.none(source, types.intp, target, types.intp), generate_code


def _make_permuted_copy(permutation: list[int]) -> Intrinsic:
    """Return an intrinsic that reads three runs of nine values, permutes them, and writes three runs of nine.

    Its arguments are ``(source, source_starts, target, target_starts)``. Output value i is input ``permutation[i]``.
    """
    # Values are loaded into one vector: the first eight of each run in lanes 0-23, and the ninths in lanes 24-26.
    lanes = [24 + index // 9 if index % 9 == 8 else index // 9 * 8 + index % 9 for index in permutation]

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        reader = ArrayAccessor(context, builder, signature.args[0], args[0])
        writer = ArrayAccessor(context, builder, signature.args[2], args[2])
        source_starts = cgutils.unpack_tuple(builder, args[1])
        target_starts = cgutils.unpack_tuple(builder, args[3])
        tails = [reader.emit_load(start, 8, 1) for start in source_starts]
        heads = [reader.emit_load(start, 0, 8) for start in source_starts]
        padded_tails = emit_concatenate(builder, (tails * 3)[:8])
        values = emit_concatenate(builder, [*heads, padded_tails])
        for run, target_start in enumerate(target_starts):
            writer.emit_store(target_start, 0, emit_shuffle(builder, lanes[9 * run : 9 * run + 8], values))
            source_run, offset = divmod(permutation[9 * run + 8], 9)
            writer.emit_store(target_start, 8, reader.emit_load(source_starts[source_run], offset, 1))
        return context.get_dummy_value()

    def infer_types(
        _: object, source: types.Array, source_starts: object, target: types.Array, target_starts: object
    ) -> Lowering:
        starts_type = types.UniTuple(types.intp, 3)
        return types.none(source, starts_type, target, starts_type), generate_code

    return intrinsic(infer_types)


copy_cells_to_rows = _make_permuted_copy(_SPIRAL_INDICES)
copy_rows_to_cells = _make_permuted_copy([_SPIRAL_INDICES.index(index) for index in range(27)])
