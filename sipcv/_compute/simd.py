"""SIMD vectors for Numba kernels. A vector has 16 lanes, unless it was loaded with 8 or 4.

LLVM's loop vectoriser performs poorly on the short rows of a descriptor: it adds overlap checks and scalar remainder
loops, or does not vectorise at all. These values are portable LLVM vectors, which compile to one AVX-512 register, two
AVX2 registers or four NEON registers. They support the arithmetic and comparison operators, and a scalar operand is
cast to the vector's dtype and broadcast. int32 lanes wrap on overflow.

Arrays must be contiguous. Indices are flat and are not bounds-checked, so callers pad arrays to a multiple of the lane
count. The ``emit_`` functions generate LLVM IR for the intrinsics here and in `_surf.gathers`, `sip.cell_shuffles` and
`sip.vector_blocks`. `sipcv._compute.cuda` refers to intrinsics by name.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy import float32
from numpy.typing import DTypeLike, NDArray

from sipcv._compute.jit import compile_inline

LANES = 16
Lanes = Any
"""Annotation for a SIMD vector."""

Emitter = Callable[..., ir.Value]
Lowering = tuple[Signature, Emitter]
"""Result of typing an intrinsic: its signature and its code generator."""
Typer = Callable[..., Lowering | None]
Intrinsic = Callable[..., Lanes]

intrinsic: Callable[[Typer], Intrinsic] = extending.intrinsic
_INT32 = ir.IntType(32)
_LLVM_ELEMENT_TYPES: dict[object, ir.Type] = {
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
    types.int32: _INT32,
    types.int64: ir.IntType(64),
    types.boolean: ir.IntType(1),
}


def round_up_to_lanes(count: int) -> int:
    """Round ``count`` up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return an uninitialised array that is aligned to a cache line. ``dtype`` must have 4 or 8 bytes."""
    size = math.prod(shape)
    buffer = np.empty(size + LANES, dtype)
    address = buffer.__array_interface__["data"][0]
    start = -address % (4 * LANES) // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


class VectorType(types.Type):
    """Numba type of a SIMD vector."""

    def __init__(self, dtype: types.Type, lanes: int = LANES) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"lanes({dtype}, {lanes})")


def to_llvm_type(vector_type: VectorType) -> ir.VectorType:
    return ir.VectorType(_LLVM_ELEMENT_TYPES[vector_type.dtype], vector_type.lanes)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector_type: VectorType) -> None:
        super().__init__(manager, vector_type, to_llvm_type(vector_type))


_FLOAT_VECTOR = VectorType(types.float32)


def emit_shuffle(
    builder: ir.IRBuilder, indices: Sequence[int], first: ir.Value, second: ir.Value | None = None
) -> ir.Value:
    """Select the lanes at ``indices`` from the concatenation of ``first`` and ``second``."""
    mask = ir.Constant(ir.VectorType(_INT32, len(indices)), list(indices))
    return builder.shuffle_vector(first, second or first, mask)


def emit_concatenate(builder: ir.IRBuilder, vectors: list[ir.Value]) -> ir.Value:
    """Concatenate vectors of equal length. Their number must be a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [emit_shuffle(builder, range(2 * left.type.count), left, right) for left, right in pairs]
    return vectors[0]


def emit_transpose(builder: ir.IRBuilder, rows: list[ir.Value]) -> list[ir.Value]:
    """Transpose the two 4×4 matrices formed by the lower and the upper halves of four 8-lane vectors."""
    interleave_low = (0, 8, 1, 9, 4, 12, 5, 13)
    interleave_high = (2, 10, 3, 11, 6, 14, 7, 15)
    for _ in range(2):
        rows = [
            emit_shuffle(builder, interleave_low, rows[0], rows[2]),
            emit_shuffle(builder, interleave_high, rows[0], rows[2]),
            emit_shuffle(builder, interleave_low, rows[1], rows[3]),
            emit_shuffle(builder, interleave_high, rows[1], rows[3]),
        ]
    return rows


def emit_broadcast(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, value_type: types.Type, vector_type: VectorType
) -> ir.Value:
    """Cast a scalar ``value`` and broadcast it to ``vector_type``. A vector is returned unchanged."""
    if isinstance(value_type, VectorType):
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    vector = builder.insert_element(to_llvm_type(vector_type)(None), scalar, _INT32(0))
    return emit_shuffle(builder, [0] * vector_type.lanes, vector)


def emit_address(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    """Compute the address of ``array[index]`` for an intrinsic whose first arguments are ``array`` and ``index``."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(data, [index])


def emit_load(builder: ir.IRBuilder, address: ir.Value, llvm_type: ir.Type) -> ir.Value:
    return builder.load(builder.bitcast(address, llvm_type.as_pointer()), align=4)


def emit_store(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)


def emit_intrinsic_call(builder: ir.IRBuilder, name: str, *args: ir.Value) -> ir.Value:
    """Call the LLVM intrinsic ``llvm.<name>``, whose arguments and result have the same vector type."""
    llvm_type = args[0].type
    function_name = f"llvm.{name}.v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    function_type = ir.FunctionType(llvm_type, [llvm_type] * len(args))
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, function_name), args)


def _get_vector_type(*operand_types: types.Type) -> VectorType:
    return next(operand_type for operand_type in operand_types if isinstance(operand_type, VectorType))


def _make_load(lane_count: int) -> Intrinsic:
    """Return an intrinsic that loads ``array[index : index + lane_count]`` as a vector."""

    def infer_types(_: object, array: types.Array, index: types.Integer) -> Lowering | None:
        vector_type = VectorType(array.dtype, lane_count)

        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
        ) -> ir.Value:
            return emit_load(builder, emit_address(context, builder, signature, args), to_llvm_type(vector_type))

        return vector_type(array, index), generate_code

    return intrinsic(infer_types)


load = _make_load(LANES)
load_8_lanes = _make_load(8)
load_4_lanes = _make_load(4)


@intrinsic
def load_offsets(_: object, array: types.Array, index: types.Integer) -> Lowering:
    """Return ``tuple(array[index : index + 8])``.

    Extracting the offsets from a vector would cost as much as the loads that they address.
    """
    tuple_type = types.UniTuple(array.dtype, 8)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        address = emit_address(context, builder, signature, args)
        offsets = [builder.load(builder.gep(address, [_INT32(k)])) for k in range(8)]
        return context.make_tuple(builder, tuple_type, offsets)

    return tuple_type(array, index), generate_code


@intrinsic
def store_vector(_: object, array: types.Array, index: types.Integer, vector: VectorType) -> Lowering:
    """Write ``vector`` to ``array[index:]``."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        emit_store(builder, emit_address(context, builder, signature, args), args[2])
        return context.get_dummy_value()

    return types.none(array, index, VectorType(array.dtype, vector.lanes)), generate_code


@compile_inline
def store_lanes(array: NDArray[float32], index: int, vector: Lanes, lane: int, lane_count: int) -> None:
    """Store a vector of which only the first ``lane_count`` lanes are valid.

    On the CPU this is `store_vector`. A GPU thread computes a single ``lane`` and must not write the others.
    """
    store_vector(array, index, vector)


@intrinsic
def prefetch_element(_: object, array: types.Array, index: types.Integer) -> Lowering:
    """Start loading ``array[index]`` into the cache."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        address = builder.bitcast(emit_address(context, builder, signature, args), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # Read, maximum locality, data cache.
        return context.get_dummy_value()

    return types.none(array, index), generate_code


@intrinsic
def extract_lane(_: object, vector: VectorType, lane: types.Integer) -> Lowering:
    """Return ``vector[lane]``."""
    return vector.dtype(vector, types.intp), lambda context, builder, signature, args: builder.extract_element(*args)


@intrinsic
def broadcast_scalar(_: object, value: types.Number) -> Lowering:
    """Return a float32 vector with ``value`` in every lane."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return emit_broadcast(context, builder, args[0], value, _FLOAT_VECTOR)

    return _FLOAT_VECTOR(value), generate_code


@intrinsic
def select_lanes(_: object, condition: VectorType, if_true: types.Type, if_false: types.Type) -> Lowering:
    """Return ``np.where(condition, if_true, if_false)``. One of the last two arguments may be a scalar."""
    vector_type = _get_vector_type(if_true, if_false)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        true_vector = emit_broadcast(context, builder, args[1], signature.args[1], vector_type)
        false_vector = emit_broadcast(context, builder, args[2], signature.args[2], vector_type)
        return builder.select(args[0], true_vector, false_vector)

    return vector_type(VectorType(types.boolean, vector_type.lanes), if_true, if_false), generate_code


@intrinsic
def multiply_add(_: object, left: VectorType, right: types.Type, addend: types.Type) -> Lowering:
    """Return ``left * right + addend``, fused if the processor supports it."""
    vector_type = VectorType(types.float32, left.lanes)

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        operands = [
            emit_broadcast(context, builder, value, value_type, vector_type)
            for value, value_type in zip(args, signature.args, strict=True)
        ]
        return emit_intrinsic_call(builder, "fmuladd", *operands)

    return vector_type(left, right, addend), generate_code


def _make_unary(input_dtype: types.Type, output_dtype: types.Type, emit: Emitter) -> Intrinsic:
    """Return an element-wise intrinsic that is generated by ``emit(builder, vector, output LLVM type)``."""

    def infer_types(_: object, vector: VectorType) -> Lowering | None:
        if vector.dtype != input_dtype:
            return None
        result_type = VectorType(output_dtype, vector.lanes)
        llvm_type = to_llvm_type(result_type)
        return result_type(vector), lambda context, builder, signature, args: emit(builder, args[0], llvm_type)

    return intrinsic(infer_types)


def _make_float_function(name: str) -> Intrinsic:
    return _make_unary(
        types.float32, types.float32, lambda builder, vector, _: emit_intrinsic_call(builder, name, vector)
    )


def _make_scalar_function(result_type: types.Type, emit: Emitter) -> Intrinsic:
    """Return a unary intrinsic with a scalar result that is generated by ``emit(builder, value)``."""

    def infer_types(_: object, value: types.Type) -> Lowering:
        return result_type(value), lambda context, builder, signature, args: emit(builder, args[0])

    return intrinsic(infer_types)


def _make_binary_typer(
    emit_float: Emitter | None, emit_integer: Emitter | None, output_dtype: types.Type | None = None
) -> Typer:
    """Return the typer of an element-wise operation on two vectors of the same type, or of a vector and a scalar."""

    def infer_types(_: object, left: types.Type, right: types.Type) -> Lowering | None:
        vector_type = _get_vector_type(left, right)
        emit = emit_float if isinstance(vector_type.dtype, types.Float) else emit_integer
        if emit is None or (isinstance(right, VectorType) and right != vector_type):
            return None

        def generate_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
        ) -> ir.Value:
            left_vector = emit_broadcast(context, builder, args[0], left, vector_type)
            right_vector = emit_broadcast(context, builder, args[1], right, vector_type)
            return emit(builder, left_vector, right_vector)

        result_type = VectorType(output_dtype or vector_type.dtype, vector_type.lanes)
        return result_type(left, right), generate_code

    return infer_types


def _make_comparison_typer(symbol: str) -> Typer:
    return _make_binary_typer(
        lambda builder, left, right: builder.fcmp_ordered(symbol, left, right), None, types.boolean
    )


def _make_reduction(emit_combine: Emitter) -> Intrinsic:
    """Return an intrinsic that reduces all lanes pairwise, in the same order on every processor."""

    def emit_reduction(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        while vector.type.count > 1:
            half = vector.type.count // 2
            lower = emit_shuffle(builder, range(half), vector)
            upper = emit_shuffle(builder, range(half, 2 * half), vector)
            vector = emit_combine(builder, lower, upper)
        return builder.extract_element(vector, _INT32(0))

    return _make_scalar_function(types.float32, emit_reduction)


def _emit_maximum(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _emit_minimum(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _register_operators(python_operators: tuple[Callable[..., object], ...], infer_types: Typer) -> None:
    """Emit operators directly into the caller. Numba's ``overload`` would compile a function for each signature."""

    def infer_result_type(left: types.Type, right: types.Type) -> types.Type | None:
        has_vector = isinstance(left, VectorType) or isinstance(right, VectorType)
        lowering = infer_types(None, left, right) if has_vector else None
        return None if lowering is None else lowering[0].return_type

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        _, emit = cast(Lowering, infer_types(None, *signature.args))
        return emit(context, builder, signature, args)

    for python_operator in python_operators:
        type_callable(python_operator)(lambda context: infer_result_type)
        for scalar_type in (types.Number, types.Boolean):
            lower_builtin(python_operator, VectorType, scalar_type)(generate_code)
            lower_builtin(python_operator, scalar_type, VectorType)(generate_code)
        lower_builtin(python_operator, VectorType, VectorType)(generate_code)


fabs = _make_float_function("fabs")
sqrt = _make_float_function("sqrt")
rint = _make_float_function("rint")
floor = _make_float_function("floor")
maximum = intrinsic(_make_binary_typer(_emit_maximum, None))
minimum = intrinsic(_make_binary_typer(_emit_minimum, None))
to_float = _make_unary(types.int32, types.float32, ir.IRBuilder.sitofp)
to_int = _make_unary(types.float32, types.int32, ir.IRBuilder.fptosi)
bitcast_to_float = _make_unary(types.int32, types.float32, ir.IRBuilder.bitcast)
broadcast_first_lane = _make_unary(
    types.int32, types.int32, lambda builder, vector, llvm_type: emit_shuffle(builder, [0] * llvm_type.count, vector)
)
to_bitmask = _make_scalar_function(types.uint16, lambda builder, mask: builder.bitcast(mask, ir.IntType(LANES)))
count_trailing_zeros = _make_scalar_function(types.intp, lambda builder, value: builder.cttz(value, cgutils.true_bit))
reduce_add = _make_reduction(ir.IRBuilder.fadd)
reduce_max = _make_reduction(_emit_maximum)

_register_operators((operator.add, operator.iadd), _make_binary_typer(ir.IRBuilder.fadd, ir.IRBuilder.add))
_register_operators((operator.sub, operator.isub), _make_binary_typer(ir.IRBuilder.fsub, ir.IRBuilder.sub))
_register_operators((operator.mul, operator.imul), _make_binary_typer(ir.IRBuilder.fmul, ir.IRBuilder.mul))
_register_operators((operator.truediv,), _make_binary_typer(ir.IRBuilder.fdiv, None))
_register_operators((operator.and_,), _make_binary_typer(None, ir.IRBuilder.and_))
_register_operators((operator.gt,), _make_comparison_typer(">"))
_register_operators((operator.ge,), _make_comparison_typer(">="))
_register_operators((operator.lt,), _make_comparison_typer("<"))


@intrinsic
def interleave_lanes(_: object, even: VectorType, odd: VectorType) -> Lowering:
    """Return a vector of twice the length, whose lanes alternate between ``even`` and ``odd``."""
    indices = [lane + start for lane in range(even.lanes) for start in (0, even.lanes)]
    result_type = VectorType(even.dtype, 2 * even.lanes)
    return result_type(even, odd), lambda context, builder, signature, args: emit_shuffle(builder, indices, *args)
