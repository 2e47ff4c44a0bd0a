"""Fixed 3×3 filters that read the image directly, without a row buffer.

Several output rows are computed together, so that they share the loads and the horizontal reduction of each input row.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numpy.typing import NDArray

from sipcv._compute.jit import compile_kernel
from sipcv._compute.simd import Lowering, intrinsic
from sipcv.sip._row_major.taps import MAXIMUM, MEDIAN_OF_NINE, MINIMUM
from sipcv.sip._row_major.vector_casts import (
    emit_cast,
    emit_high_product,
    emit_maximum,
    emit_median_of_nine,
    emit_minimum,
)
from sipcv.sip.cell_shuffles import ArrayAccessor

SOBEL = 3
"""The derivatives downwards and to the right, which is the only operation with two outputs."""
MEAN_OF_NINE = 4
"""The rounded mean, from uint8 to uint8 only."""

BLOCK_HEIGHT = 4
"""The number of output rows that are computed together, and so the minimum height of an image."""

_VECTOR_BYTES = 32
_RECIPROCAL_OF_NINE = 7282  # 2**16 / 9, rounded up. It divides every sum of nine uint8 values exactly.

_Window = Sequence[Sequence[ir.Value]]
"""Three rows of three vectors."""
_WindowEmitter = Callable[[_Window], ir.Value]


@compile_kernel
def filter_3x3(
    images: NDArray[Any],
    source_rows: NDArray[np.intp],
    source_columns: NDArray[np.intp],
    operation: int,
    outputs: tuple[NDArray[Any], ...],
) -> None:
    """Apply ``operation`` in the dtype of ``outputs``. The border must not be constant."""
    image_count, height, width, channel_count = images.shape
    row_length = width * channel_count
    row_starts = np.empty(BLOCK_HEIGHT + 2, np.intp)
    for image_index in range(image_count):
        for block_top in range(0, height, BLOCK_HEIGHT):
            top = min(block_top, height - BLOCK_HEIGHT)
            for row in range(BLOCK_HEIGHT + 2):
                row_starts[row] = (image_index * height + source_rows[top + row]) * row_length
            x = 0
            while x < width:  # The first column, the interior, and the last column.
                stop = x + 1 if x == 0 else max(x + 1, width - 1)
                left = (source_columns[x] - x) * channel_count
                right = (source_columns[x + 2] - x) * channel_count
                start = x * channel_count
                _filter_block(images, row_starts, left, right, start, stop * channel_count, operation, outputs)
                x = stop


@intrinsic
def _filter_block(
    _: object,
    source: types.Array,
    row_starts: types.Array,
    left: object,
    right: object,
    start: object,
    stop: object,
    operation: object,
    outputs: types.UniTuple,
) -> Lowering:
    """Compute the elements ``start:stop`` of the output rows that begin at the flat indices ``row_starts[1:-1]``.

    ``left`` and ``right`` are the flat offsets of an element's horizontal neighbours. Indices are not bounds-checked.
    """

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        _BlockEmitter(context, builder, signature, args).emit_operation()
        return context.get_dummy_value()

    index = types.intp
    return types.none(source, row_starts, index, index, index, index, index, outputs), generate_code


class _BlockEmitter:
    """Code generator for one call of `_filter_block`."""

    def __init__(
        self, context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> None:
        source, row_starts, left, right, self.start, self.stop, self.operation, outputs = args
        source_type, row_starts_type, *_, outputs_type = signature.args
        out_type = outputs_type.dtype
        self.context = context
        self.builder = builder
        self.source_dtype = source_type.dtype
        self.out_dtype = out_type.dtype
        self.column_offsets = (left, left.type(0), right)
        data = ArrayAccessor(context, builder, row_starts_type, row_starts).data
        starts = [builder.load(builder.gep(data, [left.type(row)])) for row in range(BLOCK_HEIGHT + 2)]
        reader = ArrayAccessor(context, builder, source_type, source)
        writers = [ArrayAccessor(context, builder, out_type, out) for out in cgutils.unpack_tuple(builder, outputs)]
        self.source_rows = [reader.emit_slice(start) for start in starts]
        self.out_rows = [[writer.emit_slice(start) for writer in writers] for start in starts[1:-1]]
        self.is_float = isinstance(self.out_dtype, types.Float)
        self.add = builder.fadd if self.is_float else builder.add
        self.subtract = builder.fsub if self.is_float else builder.sub

    def emit_operation(self) -> None:
        if len(self.out_rows[0]) == 2:
            self._emit_run(self._emit_vertical_sobel, self._emit_horizontal_sobel)
            return
        emitters: dict[int, _WindowEmitter] = {
            MINIMUM: partial(self._emit_extremum, emit_minimum),
            MAXIMUM: partial(self._emit_extremum, emit_maximum),
            MEDIAN_OF_NINE: partial(emit_median_of_nine, self.builder, self.out_dtype),
        }
        if self.out_dtype == types.uint8:
            emitters[MEAN_OF_NINE] = self._emit_mean
        for code, emitter in emitters.items():
            with self.builder.if_then(self.builder.icmp_signed("==", self.operation, self.operation.type(code))):
                self._emit_run(emitter)

    def _emit_run(self, *emitters: _WindowEmitter) -> None:
        """Cover the run with vectors, or with scalars if it is shorter than a vector."""
        builder = self.builder
        constant = self.start.type
        item_size = self.out_dtype.bitwidth // 8
        lane_count = _VECTOR_BYTES // item_size
        last_position = builder.sub(self.stop, constant(lane_count))
        with builder.if_else(builder.icmp_signed(">=", last_position, self.start)) as (if_long, if_short):
            with if_long:
                # The first and the last vector overlap their neighbours, so that the other stores are aligned.
                pointer = builder.gep(self.out_rows[0][0].data, [self.start])
                misalignment = builder.urem(builder.ptrtoint(pointer, constant), constant(_VECTOR_BYTES))
                first = builder.sub(self.start, builder.udiv(misalignment, constant(item_size)))
                with cgutils.for_range_slice(builder, first, self.stop, constant(lane_count)) as (position, _):
                    position = emit_maximum(builder, types.intp, position, self.start)
                    position = emit_minimum(builder, types.intp, position, last_position)
                    self._emit_rows(emitters, position, lane_count)
            with if_short, cgutils.for_range(builder, self.stop, start=self.start) as loop:
                self._emit_rows(emitters, loop.index, 1)

    def _emit_rows(self, emitters: Sequence[_WindowEmitter], position: ir.Value, lane_count: int) -> None:
        """Compute one vector of each output row. LLVM merges the subexpressions that their windows share."""
        builder = self.builder
        indices = [builder.add(position, offset) for offset in self.column_offsets]
        rows = []
        for row, source_row in enumerate(self.source_rows):
            taps = [source_row.emit_load(index, 0, lane_count) for index in indices]
            rows.append([emit_cast(self.context, builder, tap, self.source_dtype, self.out_dtype) for tap in taps])
            if row >= 2:
                for out_row, emit_window in zip(self.out_rows[row - 2], emitters, strict=True):
                    out_row.emit_store(position, 0, emit_window(rows[-3:]))

    def _emit_extremum(self, emit_extremum: Callable[..., ir.Value], window: _Window) -> ir.Value:
        compare = partial(emit_extremum, self.builder, self.out_dtype)
        return reduce(compare, [reduce(compare, row) for row in window])

    def _emit_mean(self, window: _Window) -> ir.Value:
        builder = self.builder
        byte_type = window[0][0].type
        sum_type = ir.VectorType(ir.IntType(16), byte_type.count)
        row_sums = [reduce(builder.add, [builder.zext(tap, sum_type) for tap in row]) for row in window]
        total = builder.add(reduce(builder.add, row_sums), sum_type(9 // 2))
        return builder.trunc(emit_high_product(builder, total, sum_type(_RECIPROCAL_OF_NINE)), byte_type)

    def _emit_vertical_sobel(self, window: _Window) -> ir.Value:
        top, _, bottom = window
        if self.is_float:  # Subtracting first avoids the rounding error of large sums.
            return self._emit_smoothing(*map(self.subtract, bottom, top))
        return self.subtract(self._emit_smoothing(*bottom), self._emit_smoothing(*top))

    def _emit_horizontal_sobel(self, window: _Window) -> ir.Value:
        return self._emit_smoothing(*(self.subtract(right, left) for left, _, right in window))

    def _emit_smoothing(self, first: ir.Value, middle: ir.Value, last: ir.Value) -> ir.Value:
        return self.add(self.add(first, last), self.add(middle, middle))
