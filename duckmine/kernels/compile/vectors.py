"""Portable SIMD for kernels: 64-byte LLVM vectors, which the compiler maps to whatever the CPU has.

A vector holds 16 float32 or int32 values, or 8 float64 or int64. Loads and stores take a contiguous array of
any shape and a flat index, and check no bounds. `+`, `+=`, `-` and `*` work on two vectors of one type,
`/` on floats, and `&` on integers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

VECTOR_BYTES = 64
_WIDE_SUM = "define <8 x double> @sum(<8 x double> %a) { %b = fadd <8 x double> %a, %a  ret <8 x double> %b }"


def _target_has_avx512() -> bool:
    """`NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` may name another processor than this one."""
    settings: Any = config
    if settings.CPU_FEATURES is None:
        return bool(binding.get_host_cpu_features().get("avx512f"))
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    name = settings.CPU_NAME or binding.get_host_cpu_name()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        name, settings.CPU_FEATURES
    )
    return "zmm" in machine.emit_assembly(binding.parse_assembly(_WIDE_SUM))


HAS_AVX512 = _target_has_avx512()
"""If not, a vector takes several registers, and a kernel can hold fewer at once."""

# Untyped, since callers do not pass the first parameter, numba's typing context.
intrinsic: Any = extending.intrinsic


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """An array that starts on a cache line, since a vector across two lines takes twice as long to load."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    zeros = np.zeros(size + VECTOR_BYTES, np.uint8)
    return np.ndarray(shape, dtype, zeros, -zeros.ctypes.data % VECTOR_BYTES)


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element, self.lanes = element, VECTOR_BYTES * 8 // element.bitwidth
        self.is_float = isinstance(element, types.Float)
        super().__init__(name=f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.element).get_value_type(), vector.lanes))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(Vector(array_type.dtype)).as_pointer())


def _llvm(builder: Any, name: str, vector: Vector, result: Any, arguments: Any) -> Any:
    suffix = f"v{vector.lanes}{'f' if vector.is_float else 'i'}{vector.element.bitwidth}"
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), arguments)


def _lane_numbers(lanes: list[int]) -> Any:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)


def _compare(builder: Any, vector: Vector, relation: str, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if vector.is_float else builder.icmp_signed)(relation, left, right)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=1)

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=1)

    return types.void(array, types.intp, Vector(array.dtype)), generate


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """The value in every lane."""
    vector = Vector(types.unliteral(value))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
        first = builder.insert_element(empty, values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), vector.lanes), None))

    return vector(vector.element), generate


def _binary(emit: Callable[[Any, Vector, Any, Any], Any], result: Any = None) -> Any:
    """An intrinsic of two vectors of one type, from `emit(builder, type, left, right)`."""

    @intrinsic
    def operation(typing: Any, left: Any, right: Any) -> Any:
        return (result or left)(left, left), lambda _, builder, __, values: emit(builder, left, *values)

    return operation


def _unary(name: str) -> Any:
    """An intrinsic that applies an LLVM function to each lane of a float vector."""

    @intrinsic
    def operation(typing: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, values: _llvm(builder, name, vector, values[0].type, values)

    return operation


def _reduction(emit: Callable[[Any, Vector, Any, Any], Any]) -> Any:
    """An intrinsic that folds a vector's lanes by halves, so in the same order on every CPU."""

    @intrinsic
    def operation(typing: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            folded, half = values[0], vector.lanes
            while half := half // 2:
                upper = _lane_numbers([lane ^ half for lane in range(vector.lanes)])
                folded = emit(builder, vector, folded, builder.shuffle_vector(folded, folded, upper))
            return builder.extract_element(folded, ir.IntType(32)(0))

        return vector.element(vector), generate

    return operation


def _lesser(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
    return builder.select(_compare(builder, vector, "<", left, right), left, right)


def _arithmetic(python_operator: Any, name: str) -> None:
    operation = _binary(lambda builder, vector, a, b: getattr(builder, "f" * vector.is_float + name)(a, b))

    @overload(python_operator)
    def implementation(a, b):  # type: ignore[no-untyped-def]  # numba compares this signature with the lambda's
        return (lambda a, b: operation(a, b)) if isinstance(a, Vector) and a == b else None


def _mask(relation: str) -> Any:
    def emit(builder: Any, vector: Vector, left: Any, right: Any) -> Any:
        bits = builder.bitcast(_compare(builder, vector, relation, left, right), ir.IntType(vector.lanes))
        return builder.zext(bits, ir.IntType(64))

    return _binary(emit, types.int64)


for _operator in (operator.add, operator.sub, operator.mul):
    _arithmetic(_operator, _operator.__name__)
_arithmetic(operator.and_, "and_")
_arithmetic(operator.iadd, "add")
_arithmetic(operator.truediv, "div")

absolute, square_root = _unary("fabs"), _unary("sqrt")
minimum = _binary(_lesser)
maximum = _binary(lambda builder, vector, a, b: builder.select(_compare(builder, vector, ">", a, b), a, b))

# The smallest lane, if none is NaN, and the sum of a float vector's lanes.
least = _reduction(_lesser)
total = _reduction(lambda builder, _, a, b: builder.fadd(a, b))

# Bit i of the result says whether the relation holds in lane i.
lanes_below = _mask("<")
lanes_at_most = _mask("<=")


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, fused where the CPU can."""
    return a(a, a, a), lambda _, builder, __, values: _llvm(builder, "fmuladd", a, values[0].type, values)


@intrinsic
def where_below(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then` if left < right, else `otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_compare(builder, left, "<", *values[:2]), *values[2:])

    return then(left, left, then, then), generate


@intrinsic
def shift_in(typing: Any, previous: Any, vector: Any) -> Any:
    """The vector moved up by one lane, with the last lane of `previous` as its first."""
    lanes = _lane_numbers(list(range(vector.lanes - 1, 2 * vector.lanes - 1)))
    return vector(vector, vector), lambda _, builder, __, values: builder.shuffle_vector(*values, lanes)


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit of a 64-bit integer; `bits &= bits - 1` moves on to the next."""
    return types.int64(bits), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    """The number of set bits of a 64-bit integer."""
    return types.int64(bits), lambda _, builder, __, values: builder.ctpop(values[0])
