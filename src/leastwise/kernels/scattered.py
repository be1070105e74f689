"""Vectors whose lanes are read one at a time, from values that are not neighbours."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from leastwise.kernels.simd import INT32, LANES, LLVM_VECTOR, vector


def _strided(stored: Any) -> Any:
    """What reads a vector from values of this LLVM type, which are `step` bytes apart."""

    @intrinsic
    def read(typing: Any, address: Any, step: Any) -> Any:
        def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (address, step), lanes = arguments, ir.VectorType(stored, LANES)(None)
            for n in range(LANES):
                place = builder.add(address, builder.mul(step, step.type(n)))
                value = builder.load(builder.inttoptr(place, stored.as_pointer()), align=1)
                lanes = builder.insert_element(lanes, value, INT32(n))
            return builder.fpext(lanes, LLVM_VECTOR)

        return vector(types.intp, types.intp), code

    return read


strided_doubles, strided_singles = _strided(ir.DoubleType()), _strided(ir.FloatType())


@intrinsic(prefer_literal=False)
def of_each(typing: Any, table: Any, starts: Any, i: Any, j: Any) -> Any:
    """`table[starts[i + n] + j]` in lane n, unchecked."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, starts = (
            context.make_array(signature.args[n])(context, builder, arguments[n]).data
            for n in (0, 1)
        )
        table, starts = builder.gep(table, [arguments[3]]), builder.gep(starts, [arguments[2]])
        lanes = LLVM_VECTOR(None)
        for n in map(INT32, range(LANES)):
            value = builder.load(builder.gep(table, [builder.load(builder.gep(starts, [n]))]))
            lanes = builder.insert_element(lanes, value, n)
        return lanes

    return vector(table, starts, types.intp, types.intp), code
