"""A vector of several registers' lanes, for kernels that solve a small problem in each lane.

Their loops are short and each step waits for the last. A wider vector gives the processor
independent work for those waits, and shares the cost of the loops among more problems.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from leastwise.kernels.simd import broadcast, define_arithmetic, loading, storing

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


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    return _wide(types.float64), lambda _, builder, __, values: broadcast(builder, values[0], WIDE)


@intrinsic(prefer_literal=False)
def load(typing: Any, array: Any, i: Any, j: Any) -> Any:
    """`array[i, j:j + WIDE]` of a C-ordered matrix, unchecked."""
    return _wide(array, i, j), loading(_LLVM_WIDE)


@intrinsic(prefer_literal=False)
def store(typing: Any, array: Any, i: Any, j: Any, value: Any) -> Any:
    """`array[i, j:j + WIDE] = value`, unchecked."""
    return types.void(array, i, j, _wide), storing
