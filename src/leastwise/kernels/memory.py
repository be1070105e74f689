"""Reading arrays of any numeric dtype by address, as float64 vectors.

The dtype is a number that is looked at while running, so one compiled kernel serves every dtype,
order and stride, and any mixture of them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from leastwise.kernels.simd import (
    INT32,
    LANES,
    LLVM_VECTOR,
    broadcast,
    call_llvm,
    element_pointer,
    shuffle,
    vector,
)

_DTYPES = [np.dtype(code) for code in ("f8", "f4", "i8", "i4", "i2", "i1", "u2", "u1", "?")]
KINDS = {dtype: kind for kind, dtype in enumerate(_DTYPES)}
FLOAT64, FLOAT32, INT64 = (KINDS[np.dtype(code)] for code in ("f8", "f4", "i8"))


def _read(builder: Any, dtype: np.dtype, address: Any, count: Any) -> Any:
    """Code that loads `count` neighbours, touching nothing beyond them; other lanes are zero."""
    bits = 8 * dtype.itemsize
    floats = {32: ir.FloatType(), 64: ir.DoubleType()}
    stored = ir.VectorType(floats[bits] if dtype.kind == "f" else ir.IntType(bits), LANES)
    lanes = ir.Constant(ir.VectorType(count.type, LANES), list(range(LANES)))
    mask = builder.icmp_signed("<", lanes, broadcast(builder, count))
    name = f"llvm.masked.load.v{LANES}{'f' if dtype.kind == 'f' else 'i'}{bits}.p0"
    pointer = builder.inttoptr(address, stored.as_pointer())
    values = call_llvm(builder, name, stored, [pointer, INT32(1), mask, ir.Constant(stored, None)])
    if dtype.kind == "b":  # NumPy takes any byte but zero as True.
        truths = builder.icmp_unsigned("!=", values, ir.Constant(stored, None))
        return builder.uitofp(truths, LLVM_VECTOR)
    convert = {"f": builder.fpext, "i": builder.sitofp, "u": builder.uitofp}[dtype.kind]
    return convert(values, LLVM_VECTOR)


def _by_kind(builder: Any, kind: Any, case: Callable[[np.dtype], list[Any]]) -> list[Any]:
    """Code that runs `case` for the dtype numbered `kind`, and gives its vectors."""
    branches = [builder.append_basic_block() for _ in _DTYPES]
    after = builder.append_basic_block()
    switch = builder.switch(kind, branches[0])
    outcomes = []
    for number, (dtype, branch) in enumerate(zip(_DTYPES, branches, strict=True)):
        switch.add_case(kind.type(number), branch)
        builder.position_at_end(branch)
        outcomes.append(case(dtype))
        builder.branch(after)
    builder.position_at_end(after)
    results = [builder.phi(LLVM_VECTOR) for _ in outcomes[0]]
    for branch, outcome in zip(branches, outcomes, strict=True):
        for result, value in zip(results, outcome, strict=True):
            result.add_incoming(value, branch)
    return results


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Code that transposes a square of vectors, by swapping ever larger blocks."""
    rows = list(rows)
    for step in (1, 2, 4)[: LANES.bit_length() - 1]:
        upper = [LANES + n - step if n & step else n for n in range(LANES)]
        lower = [LANES + n if n & step else n + step for n in range(LANES)]
        for i in (n for n in range(LANES) if not n & step):
            pair = rows[i], rows[i + step]
            rows[i], rows[i + step] = shuffle(builder, *pair, upper), shuffle(builder, *pair, lower)
    return rows


@intrinsic
def read(typing: Any, address: Any, kind: Any, count: Any) -> Any:
    """Up to LANES neighbouring values at `address`, as a vector padded with zeros."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, kind, count = arguments
        return _by_kind(builder, kind, lambda dtype: [_read(builder, dtype, address, count)])[0]

    return vector(types.intp, types.intp, types.intp), code


@intrinsic
def copy_transposed(
    typing: Any, out: Any, j: Any, i: Any, address: Any, kind: Any, step: Any, rows: Any, count: Any
) -> Any:
    """Turn up to LANES rows of `count` neighbours, `step` bytes apart, into columns.

    Fills the whole square at `out[j, i]`: columns past `count` are zero, and rows past `rows`
    repeat the first. Returns the sum of the columns.
    """

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        out, j, i, address, kind, step, rows, count = arguments
        number = count.type
        offsets = [
            builder.select(builder.icmp_signed(">", rows, number(n)), number(n), number(0))
            for n in range(LANES)
        ]
        starts = [builder.add(address, builder.mul(step, offset)) for offset in offsets]
        square = _by_kind(
            builder, kind, lambda dtype: [_read(builder, dtype, start, count) for start in starts]
        )
        columns = _transposed(builder, square)
        for n, column in enumerate(columns):
            place = out, builder.add(j, number(n)), i
            builder.store(
                column, element_pointer(context, builder, signature, place, LLVM_VECTOR), 8
            )
        while len(columns) > 1:
            columns = [
                builder.fadd(*pair) for pair in zip(columns[::2], columns[1::2], strict=True)
            ]
        return columns[0]

    return vector(out, *[types.intp] * 7), code


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Ask for the cache line at `address`. Any address is safe."""

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        for_reading, second_level, data = INT32(0), INT32(2), INT32(1)
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), [pointer, for_reading, second_level, data]
        )

    return types.void(types.intp), code


@intrinsic
def bits_of(typing: Any, value: Any) -> Any:
    """The bits of a float64, as an integer."""
    signature = types.int64(types.float64)
    return signature, lambda _, builder, __, values: builder.bitcast(values[0], ir.IntType(64))
