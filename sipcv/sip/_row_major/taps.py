"""The inner loop of the general row-major filters: an intrinsic that reduces shifted runs of an array to one run.

A tap is one input of a filter, identified by its flat offset. As in `sipcv._compute.simd`, arrays must be contiguous,
and indices are flat and are not bounds-checked.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from sipcv._compute.simd import Lowering, emit_intrinsic_call, emit_shuffle, intrinsic
from sipcv.sip._row_major.vector_casts import (
    emit_cast,
    emit_high_product,
    emit_maximum,
    emit_median_of_nine,
    emit_minimum,
)
from sipcv.sip.cell_shuffles import ArrayAccessor

MINIMUM = 0
MAXIMUM = 1
MEDIAN_OF_NINE = 2

_WIDE_LANES = 32
_NARROW_LANES = 16
_ACCUMULATOR_BITS = 2048  # Eight AVX2 registers, enough to hide the latency of a multiply-add.
_MAX_VECTOR_COUNT = 4
_PARAMETERS = (
    "source",
    "source_start",
    "offsets",
    "tap_count",
    "operation",
    "initial",
    "scale",
    "out",
    "out_start",
    "length",
)

_BlockEmitter = Callable[[ir.Value, int, int], list[ir.Value]]
"""Computes ``vector_count`` consecutive vectors from ``(position, lane_count, vector_count)``."""


@intrinsic
def reduce_taps(
    _: object,
    source: types.Array,
    source_start: object,
    offsets: types.Type,
    tap_count: object,
    operation: types.Type,
    initial: types.Type,
    scale: types.Type,
    out: types.Array,
    out_start: object,
    length: object,
) -> Lowering:
    """For each ``i < length``, reduce ``source[source_start + i + offsets[:tap_count]]`` to ``out[out_start + i]``.

    ``operation`` is one of:

    - an array of weights, for a weighted sum in its dtype. The sum starts from ``initial``, which is a scalar, or an
      index of ``out`` in a 1-tuple for a run of initial values. uint16 weights select fixed-point arithmetic: they
      have 16 fractional bits, sums have 8, and a uint8 array contains the integer part.
    - `MINIMUM`, `MAXIMUM` or `MEDIAN_OF_NINE`, which are computed in the dtype of ``out``.
    - None, which copies ``source[source_start + i]``.

    ``scale`` is None, a float factor, or three uint16 values that map a non-negative int16 sum to
    ``(sum + scale[0]) * scale[1] >> (16 + scale[2])``. The result is cast as in `emit_cast`. The output run must not
    overlap an input run, because the last vector recomputes values of the previous one.
    """

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        _RunEmitter(context, builder, signature, args).emit_operation()
        return context.get_dummy_value()

    index = types.intp
    operation = index if isinstance(operation, types.Integer) else operation
    return types.none(source, index, offsets, index, operation, initial, scale, out, index, index), generate_code


class _RunEmitter:
    """Code generator for one call of `reduce_taps`."""

    def __init__(
        self, context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> None:
        self.context = context
        self.builder = builder
        self.values = dict(zip(_PARAMETERS, args, strict=True))
        self.types: dict[str, Any] = dict(zip(_PARAMETERS, signature.args, strict=True))
        self.arrays = {
            name: ArrayAccessor(context, builder, array_type, self.values[name])
            for name, array_type in self.types.items()
            if isinstance(array_type, types.Array)
        }
        if "operation" in self.arrays:
            self.work_dtype = self.types["operation"].dtype
        else:
            self.work_dtype = self.types["source" if self.types["operation"] == types.none else "out"].dtype
        self.is_fixed_point = "operation" in self.arrays and self.work_dtype == types.uint16

    def emit_operation(self) -> None:
        operation = self.values["operation"]
        if "operation" in self.arrays:
            self._emit_run(self._emit_weighted_sums)
        elif self.types["operation"] == types.none:
            self._emit_run(partial(self._emit_loads, self.values["source_start"]))
        else:
            emitters: dict[int, _BlockEmitter] = {
                MINIMUM: partial(self._emit_extrema, emit_minimum),
                MAXIMUM: partial(self._emit_extrema, emit_maximum),
                MEDIAN_OF_NINE: self._emit_medians,
            }
            for code, emit_block in emitters.items():
                with self.builder.if_then(self.builder.icmp_signed("==", operation, operation.type(code))):
                    self._emit_run(emit_block)

    def _emit_run(self, emit_block: _BlockEmitter) -> None:
        """Cover the run with wide blocks and then narrow vectors, or with scalars if it is shorter than a vector."""
        builder = self.builder
        length = self.values["length"]
        constant = length.type
        vector_count = min(_ACCUMULATOR_BITS // (_WIDE_LANES * self.work_dtype.bitwidth), _MAX_VECTOR_COUNT)
        block_length = constant(vector_count * _WIDE_LANES)
        wide_stop = builder.sub(length, builder.srem(length, block_length))
        with cgutils.for_range_slice(builder, constant(0), wide_stop, block_length) as (position, _):
            self._emit_stores(position, emit_block(position, _WIDE_LANES, vector_count))
        last_position = builder.sub(length, constant(_NARROW_LANES))
        with builder.if_else(builder.icmp_signed(">=", last_position, constant(0))) as (if_long, if_short):
            with if_long, cgutils.for_range_slice(builder, wide_stop, length, constant(_NARROW_LANES)) as (start, _):
                position = emit_minimum(builder, types.intp, start, last_position)
                self._emit_stores(position, emit_block(position, _NARROW_LANES, 1))
            with if_short, cgutils.for_range(builder, length) as loop:
                self._emit_stores(loop.index, emit_block(loop.index, 1, 1))

    def _emit_weighted_sums(self, position: ir.Value, lane_count: int, vector_count: int) -> list[ir.Value]:
        builder = self.builder
        if isinstance(self.types["initial"], types.BaseTuple):
            start = builder.extract_value(self.values["initial"], 0)
            initial = self._emit_loads(start, position, lane_count, vector_count, "out")
        else:
            scalar = self.context.cast(builder, self.values["initial"], self.types["initial"], self.work_dtype)
            initial = [self._emit_broadcast(scalar, lane_count)] * vector_count

        def add_tap(tap_index: ir.Value, total: ir.Value, vector: ir.Value) -> ir.Value:
            weights = self._emit_broadcast(self._emit_element("operation", tap_index), lane_count)
            if isinstance(self.work_dtype, types.Float):
                return emit_intrinsic_call(builder, "fmuladd", vector, weights, total)
            if self.is_fixed_point:
                return builder.add(total, emit_high_product(builder, vector, weights))
            return builder.add(total, builder.mul(vector, weights))

        return self._emit_tap_loop(position, initial, 0, add_tap)

    def _emit_extrema(
        self, emit_extremum: Callable[..., ir.Value], position: ir.Value, lane_count: int, vector_count: int
    ) -> list[ir.Value]:
        def compare_tap(_: ir.Value, extremum: ir.Value, vector: ir.Value) -> ir.Value:
            return emit_extremum(self.builder, self.work_dtype, extremum, vector)

        initial = self._emit_loads(self._emit_tap_start(position.type(0)), position, lane_count, vector_count)
        return self._emit_tap_loop(position, initial, 1, compare_tap)

    def _emit_medians(self, position: ir.Value, lane_count: int, vector_count: int) -> list[ir.Value]:
        starts = [self._emit_tap_start(position.type(tap_index)) for tap_index in range(9)]
        medians = []
        for vector_index in range(vector_count):
            vector_position = self.builder.add(position, position.type(vector_index * lane_count))
            taps = [self._emit_loads(start, vector_position, lane_count, 1)[0] for start in starts]
            medians.append(emit_median_of_nine(self.builder, self.work_dtype, [taps[:3], taps[3:6], taps[6:]]))
        return medians

    def _emit_tap_loop(
        self, position: ir.Value, initial: list[ir.Value], first_tap: int, emit_update: Callable[..., ir.Value]
    ) -> list[ir.Value]:
        builder = self.builder
        accumulators = [cgutils.alloca_once_value(builder, vector) for vector in initial]
        with cgutils.for_range(builder, self.values["tap_count"], start=position.type(first_tap)) as loop:
            vectors = self._emit_loads(self._emit_tap_start(loop.index), position, initial[0].type.count, len(initial))
            for accumulator, vector in zip(accumulators, vectors, strict=True):
                builder.store(emit_update(loop.index, builder.load(accumulator), vector), accumulator)
        return [builder.load(accumulator) for accumulator in accumulators]

    def _emit_loads(
        self, start: ir.Value, position: ir.Value, lane_count: int, vector_count: int, name: str = "source"
    ) -> list[ir.Value]:
        index = self.builder.add(start, position)
        vectors = [self.arrays[name].emit_load(index, k * lane_count, lane_count) for k in range(vector_count)]
        vectors = [self._emit_cast(vector, self.types[name].dtype, self.work_dtype) for vector in vectors]
        if self.is_fixed_point and self.types[name].dtype == types.uint8:
            return [self.builder.shl(vector, vector.type(8)) for vector in vectors]
        return vectors

    def _emit_stores(self, position: ir.Value, vectors: list[ir.Value]) -> None:
        index = self.builder.add(self.values["out_start"], position)
        for vector_index, vector in enumerate(vectors):
            result = self._emit_cast(*self._emit_scaling(vector), self.types["out"].dtype)
            self.arrays["out"].emit_store(index, vector_index * vector.type.count, result)

    def _emit_scaling(self, vector: ir.Value) -> tuple[ir.Value, types.Type]:
        """Return the scaled ``vector`` and its dtype."""
        builder = self.builder
        scale = self.values["scale"]
        scale_type = self.types["scale"]
        lane_count = vector.type.count
        if isinstance(scale_type, types.Float):
            floats = self._emit_cast(vector, self.work_dtype, scale_type)
            return builder.fmul(floats, self._emit_broadcast(scale, lane_count)), scale_type
        if isinstance(scale_type, types.BaseTuple):
            scalars = cgutils.unpack_tuple(builder, scale)
            addend, factor, shift = (self._emit_broadcast(scalar, lane_count) for scalar in scalars)
            return builder.lshr(emit_high_product(builder, builder.add(vector, addend), factor), shift), types.int16
        if self.is_fixed_point and self.types["out"].dtype == types.uint8:
            return builder.lshr(vector, vector.type(8)), types.int16
        return vector, self.work_dtype

    def _emit_tap_start(self, tap_index: ir.Value) -> ir.Value:
        return self.builder.add(self.values["source_start"], self._emit_element("offsets", tap_index))

    def _emit_element(self, name: str, index: ir.Value) -> ir.Value:
        return self.builder.load(self.builder.gep(self.arrays[name].data, [index]))

    def _emit_broadcast(self, scalar: ir.Value, lane_count: int) -> ir.Value:
        vector = self.builder.insert_element(ir.VectorType(scalar.type, lane_count)(None), scalar, ir.IntType(32)(0))
        return emit_shuffle(self.builder, [0] * lane_count, vector)

    def _emit_cast(self, vector: ir.Value, source: types.Type, target: types.Type) -> ir.Value:
        return emit_cast(self.context, self.builder, vector, source, target)
