"""A vector of several registers' lanes, for kernels that solve a small problem in each lane.

Their loops are short and each step waits for the last. A wider vector gives the processor
independent work for those waits, and shares the cost of the loops among more problems.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from leastwise.kernels.simd import INT32, call_llvm, define_arithmetic, element_pointer, shuffle

WIDE = 16
_LLVM_WIDE = ir.VectorType(ir.DoubleType(), WIDE)


class _WideType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"leastwise.wide{WIDE}")


_wide = _WideType()


@register_model(_WideType)
class _WideModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_WIDE)


define_arithmetic(_wide)


def _lanewise(name: str) -> Callable[..., Any]:
    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        suffix = f"v{WIDE}f64" if signature.return_type == _wide else "f64"
        return call_llvm(builder, f"llvm.{name}.{suffix}", arguments[0].type, arguments)

    return code


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c with one rounding, for wide vectors or scalars."""
    return a(a, a, a), _lanewise("fma")


@intrinsic
def root(typing: Any, a: Any) -> Any:
    """The square root of each lane."""
    return a(a), _lanewise("sqrt")


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        empty = ir.Constant(_LLVM_WIDE, None)
        first = builder.insert_element(empty, arguments[0], INT32(0))
        return shuffle(builder, first, empty, [0] * WIDE)

    return _wide(types.float64), code


@intrinsic(prefer_literal=False)
def load(typing: Any, array: Any, i: Any, j: Any) -> Any:
    """`array[i, j:j + WIDE]` of a C-ordered matrix, unchecked."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = element_pointer(context, builder, signature, arguments, _LLVM_WIDE)
        return builder.load(pointer, align=8)

    return _wide(array, i, j), code


@intrinsic(prefer_literal=False)
def store(typing: Any, array: Any, i: Any, j: Any, value: Any) -> Any:
    """`array[i, j:j + WIDE] = value`, unchecked."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = element_pointer(context, builder, signature, arguments, _LLVM_WIDE)
        builder.store(arguments[3], pointer, align=8)

    return types.void(array, i, j, _wide), code
