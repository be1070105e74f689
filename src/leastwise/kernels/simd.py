"""A vector of float64 lanes for Numba kernels.

Numba vectorises a sum only under fastmath. With explicit lanes the order of every addition is
fixed, so kernels are fast, reproducible and safe for double-double arithmetic. LLVM maps the
lanes to whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 8 if "+avx512f" in _FEATURES else 4

type Vector = Any
INT32 = ir.IntType(32)
LLVM_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"leastwise.float64x{LANES}")


vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, LLVM_VECTOR)


def shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    """Code that picks `lanes` from two vectors laid end to end."""
    lanes = list(lanes)
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes)
    )


def broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    """Code that puts a scalar in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), None)
    return shuffle(builder, builder.insert_element(empty, scalar, INT32(0)), empty, [0] * lanes)


def call_llvm(builder: Any, name: str, result: Any, arguments: Any) -> Any:
    """Code that calls one of LLVM's built-in functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def element_pointer(context: Any, builder: Any, signature: Any, arguments: Any, to: Any) -> Any:
    """Code for the address of `array[i, j]`, given as the first three arguments."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    indices = [context.cast(builder, arguments[n], signature.args[n], types.intp) for n in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], array, indices)
    return builder.bitcast(pointer, to.as_pointer())


def _define_operator(kind: types.Type, symbol: Any, instruction: str, arity: int) -> None:
    @type_callable(symbol)
    def typer(context: Any) -> Callable[..., Any]:
        if arity == 1:
            return lambda a: kind if a == kind else None
        return lambda a, b: kind if a == b == kind else None

    @lower_builtin(symbol, *[type(kind)] * arity)
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments)


def define_arithmetic(kind: types.Type) -> None:
    """Give a type of vector its operators."""
    _define_operator(kind, operator.add, "fadd", 2)
    _define_operator(kind, operator.sub, "fsub", 2)
    _define_operator(kind, operator.mul, "fmul", 2)
    _define_operator(kind, operator.truediv, "fdiv", 2)
    _define_operator(kind, operator.neg, "fneg", 1)


define_arithmetic(vector)


def _lanewise(name: str) -> Callable[..., Any]:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
        return call_llvm(builder, f"llvm.{name}.{suffix}", kind, arguments)

    return code


def _choice(comparison: str) -> Callable[..., Any]:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, *arguments), *arguments)

    return code


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c with one rounding, for vectors or scalars."""
    return a(a, a, a), _lanewise("fma")


@intrinsic
def root(typing: Any, a: Any) -> Any:
    """The square root of each lane."""
    return a(a), _lanewise("sqrt")


@intrinsic
def floor(typing: Any, a: Any) -> Any:
    """Each lane rounded down to a whole number."""
    return a(a), _lanewise("floor")


@intrinsic
def lesser(typing: Any, a: Any, b: Any) -> Any:
    """The minimum, of scalars or lane by lane."""
    return a(a, a), _choice("<")


@intrinsic
def greater(typing: Any, a: Any, b: Any) -> Any:
    """The maximum, of scalars or lane by lane."""
    return a(a, a), _choice(">")


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return vector(types.float64), lambda _, builder, __, values: broadcast(builder, values[0])


@intrinsic
def lane(typing: Any, a: Any, index: Any) -> Any:
    """One lane of a vector."""
    signature = types.float64(vector, types.intp)
    return signature, lambda _, builder, __, values: builder.extract_element(*values)


def loading(kind: Any) -> Callable[..., Any]:
    """Code that reads a vector of this LLVM type from a matrix."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(element_pointer(context, builder, signature, arguments, kind), align=8)

    return code


def storing(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    """Code that writes a vector of any width to a matrix."""
    pointer = element_pointer(context, builder, signature, arguments, arguments[3].type)
    builder.store(arguments[3], pointer, align=8)


@intrinsic(prefer_literal=False)
def load(typing: Any, array: Any, i: Any, j: Any) -> Any:
    """`array[i, j:j + LANES]` of a C-ordered matrix, unchecked."""
    return vector(array, i, j), loading(LLVM_VECTOR)


@intrinsic(prefer_literal=False)
def store(typing: Any, array: Any, i: Any, j: Any, value: Any) -> Any:
    """`array[i, j:j + LANES] = value`, unchecked."""
    return types.void(array, i, j, vector), storing


def _sum_lanes(builder: Any, vectors: list[Any]) -> Any:
    """Code for a short vector that holds each vector's sum, by adding neighbours in a tree."""
    count = len(vectors)
    while len(vectors) > 1 or vectors[0].type.count > count:
        width = vectors[0].type.count * min(len(vectors), 2)
        pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
        vectors = [
            builder.fadd(*(shuffle(builder, a, b, range(odd, width, 2)) for odd in (0, 1)))
            for a, b in pairs
        ]
    return vectors[0]


@intrinsic
def total(typing: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(_sum_lanes(builder, [arguments[0]]), INT32(0))

    return types.float64(vector), code


@intrinsic(prefer_literal=False)
def add_totals(typing: Any, array: Any, i: Any, j: Any, vectors: Any) -> Any:
    """`array[i, j + n] += total(vectors[n])` for a tuple of four vectors."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums = _sum_lanes(builder, cgutils.unpack_tuple(builder, arguments[3]))
        pointer = element_pointer(context, builder, signature, arguments, sums.type)
        builder.store(builder.fadd(builder.load(pointer, align=8), sums), pointer, align=8)

    return types.void(array, i, j, vectors), code


def whole_vectors(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return -(-count // LANES) * LANES
