"""Intrinsics that compute one output plane of a convolution step.

A convolution is indirect (Dukhan 2019): it reads ``workspace[source + source_pixels[pixel] + taps[k]]``, so one loop
serves every kernel size, stride and padding. A plane's weights are one vector per tap, the biases and, if they are
quantised, the scales. The loops are generated as LLVM IR, because Numba compiles the unrolled source slowly, to code
that spills its accumulators.
"""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature

from sipcv._compute.simd import LANES, Intrinsic, Lowering, emit_intrinsic_call, emit_shuffle, intrinsic
from sipcv.networks._native import steps
from sipcv.networks._native.quantised_vectors import emit_pair_products

_INDEX = ir.IntType(64)
_FLOAT = ir.FloatType()
_FLOAT_VECTOR = ir.VectorType(_FLOAT, LANES)
_INT32_VECTOR = ir.VectorType(ir.IntType(32), LANES)


class PlaneEmitter:
    """Generates the loops for one ``operation``. The intrinsic's arguments are step, offsets, weights and workspace."""

    def __init__(
        self, operation: int, context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[Any]
    ) -> None:
        self.context = context
        self.builder = builder
        self._operation = operation
        self._is_quantised = operation in (steps.POINTWISE, steps.FULLY_CONNECTED)
        self._block_size = 1 if operation == steps.FULLY_CONNECTED else steps.PIXEL_BLOCK_SIZE
        fields = builder.bitcast(args[0], _INDEX.as_pointer())
        self._step = {
            name: builder.load(builder.gep(fields, [_INDEX(index)])) for index, name in enumerate(steps.STEP_FIELDS)
        }
        self._offsets, self._weights, self._workspace = (
            context.make_array(array_type)(context, builder, array)
            for array_type, array in zip(signature.args[1:], args[1:], strict=True)
        )

    def emit_plane(self) -> None:
        builder = self.builder
        activation = self._step["activation"]
        is_clamp = builder.icmp_signed("<=", activation, _INDEX(steps.RELU))
        is_swish = builder.icmp_signed("==", activation, _INDEX(steps.HARD_SWISH))
        is_identity = builder.icmp_signed("==", activation, _INDEX(steps.IDENTITY))
        lower_bound = self._emit_broadcast(builder.select(is_identity, _FLOAT(-math.inf), _FLOAT(0)))
        with cgutils.for_range_slice(builder, _INDEX(0), self._step["count"], _INDEX(self._block_size)) as (first, _):
            pixels = [builder.add(first, _INDEX(index)) for index in range(self._block_size)]
            sources = [self._emit_pixel_start("source", pixel) for pixel in pixels]
            sums = self._emit_sums(sources)
            with builder.if_else(is_clamp) as (clamp_branch, gate_branch):
                with clamp_branch:
                    for pixel, source, pixel_sums in zip(pixels, sources, sums, strict=True):
                        values = self._emit_dequantise(pixel_sums, source)
                        self._emit_output(pixel, self._emit_bound("<", values, lower_bound))
                with gate_branch:
                    for pixel, source, pixel_sums in zip(pixels, sources, sums, strict=True):
                        values = self._emit_dequantise(pixel_sums, source)
                        self._emit_output(pixel, self._emit_hard_activation(values, is_swish))

    def emit_pointer(self, array: Any, llvm_type: ir.Type, *indices: ir.Value) -> ir.Value:
        """Address the element at the sum of ``indices``. Loop-invariant ones come first, so they are hoisted."""
        pointer = array.data
        for index in indices:
            pointer = self.builder.gep(pointer, [index], inbounds=True)
        return self.builder.bitcast(pointer, llvm_type.as_pointer())

    def _emit_sums(self, sources: list[ir.Value]) -> list[ir.Value]:
        builder = self.builder
        depth = self._step["depth"]
        initial_sums = _INT32_VECTOR(None) if self._is_quantised else self._emit_weights(depth)
        accumulators = [cgutils.alloca_once_value(builder, initial_sums) for _ in sources]
        with cgutils.for_range(builder, depth) as loop:
            tap = loop.index if self._is_quantised else self._emit_offset("taps", loop.index)
            factors = self._emit_weights(loop.index)
            for source, accumulator in zip(sources, accumulators, strict=True):
                sums = self._emit_multiply_add(factors, self._emit_input(source, tap), builder.load(accumulator))
                builder.store(sums, accumulator)
        return [builder.load(accumulator) for accumulator in accumulators]

    def _emit_input(self, source: ir.Value, tap: ir.Value) -> ir.Value:
        if self._operation == steps.DEPTHWISE:
            return self._emit_load(self._workspace, _FLOAT_VECTOR, source, tap)
        return self._emit_broadcast(self._emit_load(self._workspace, _FLOAT, source, tap))

    def _emit_multiply_add(self, factors: ir.Value, inputs: ir.Value, sums: ir.Value) -> ir.Value:
        if not self._is_quantised:
            return emit_intrinsic_call(self.builder, "fmuladd", factors, inputs, sums)
        operands = [self.builder.bitcast(value, _INT32_VECTOR) for value in (factors, inputs)]
        return self.builder.add(sums, emit_pair_products(self.builder, *operands))

    def _emit_dequantise(self, sums: ir.Value, source: ir.Value) -> ir.Value:
        if not self._is_quantised:
            return sums
        builder = self.builder
        depth = self._step["depth"]
        values = builder.fmul(builder.sitofp(sums, _FLOAT_VECTOR), self._emit_input(source, depth))
        scales = self._emit_weights(builder.add(depth, _INDEX(1)))
        return emit_intrinsic_call(builder, "fmuladd", values, scales, self._emit_weights(depth))

    def _emit_hard_activation(self, values: ir.Value, is_swish: ir.Value) -> ir.Value:
        clipped = self._emit_bound(">", self._emit_bound("<", values, _make_constant(-3)), _make_constant(3))
        gates = emit_intrinsic_call(self.builder, "fmuladd", clipped, _make_constant(1 / 6), _make_constant(0.5))
        return self.builder.fmul(gates, self.builder.select(is_swish, values, _make_constant(1)))

    def _emit_bound(self, comparison: str, values: ir.Value, bound: ir.Value) -> ir.Value:
        """Replace the lanes for which ``comparison`` with ``bound`` is true by ``bound``. NaN is preserved."""
        return self.builder.select(self.builder.fcmp_ordered(comparison, values, bound), bound, values)

    def _emit_output(self, pixel: ir.Value, values: ir.Value) -> None:
        pointer = self.emit_pointer(self._workspace, _FLOAT_VECTOR, self._emit_pixel_start("target", pixel))
        self.builder.store(values, pointer, align=4)

    def _emit_pixel_start(self, tensor_field: str, pixel: ir.Value) -> ir.Value:
        return self.builder.add(self._step[tensor_field], self._emit_offset(f"{tensor_field}_pixels", pixel))

    def _emit_offset(self, table_field: str, index: ir.Value) -> ir.Value:
        return self._emit_load(self._offsets, _INDEX, self._step[table_field], index)

    def _emit_weights(self, row: ir.Value) -> ir.Value:
        row_start = self.builder.mul(row, _INDEX(LANES))
        return self._emit_load(self._weights, _FLOAT_VECTOR, self._step["weights"], row_start)

    def _emit_load(self, array: Any, llvm_type: ir.Type, *indices: ir.Value) -> ir.Value:
        return self.builder.load(self.emit_pointer(array, llvm_type, *indices), align=4)

    def _emit_broadcast(self, scalar: ir.Value) -> ir.Value:
        vector = self.builder.insert_element(_FLOAT_VECTOR(None), scalar, _INDEX(0))
        return emit_shuffle(self.builder, [0] * LANES, vector)


def _make_constant(value: float) -> ir.Constant:
    return _FLOAT_VECTOR([value] * LANES)


def _make_convolution(operation: int) -> Intrinsic:
    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        PlaneEmitter(operation, context, builder, signature, args).emit_plane()
        return context.get_dummy_value()

    def infer_types(
        _: object, step: types.Record, offsets: types.Array, weights: types.Array, workspace: types.Array
    ) -> Lowering:
        return types.none(step, offsets, weights, workspace), generate_code

    return intrinsic(infer_types)


convolve_dense = _make_convolution(steps.DENSE)
convolve_depthwise = _make_convolution(steps.DEPTHWISE)
convolve_pointwise = _make_convolution(steps.POINTWISE)
apply_fully_connected = _make_convolution(steps.FULLY_CONNECTED)
