"""Running a kernel's own Python body, which is a thousand times slower and needs no compiling.

Kernels use no `fastmath`, so each operation rounds as it does in NumPy, and the bits are the same.
The functions here stand in for the intrinsics of their names, with arrays for vectors.
"""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

from leastwise.kernels.arrays import Floats
from leastwise.kernels.memory import KINDS
from leastwise.kernels.simd import LANES

_DTYPES = list(KINDS)
# Python's own root gives a float that cannot be divided by zero.
_MATH = SimpleNamespace(**vars(math) | {"sqrt": np.sqrt})


def _fma(a: Any, b: Any, c: Any) -> Any:
    if isinstance(a, np.ndarray):
        return np.array([*map(math.fma, a.tolist(), b.tolist(), c.tolist(), strict=True)])
    return np.float64(math.fma(a, b, c))


def _load(array: Floats, i: int, j: int) -> Floats:
    return array[i, j : j + LANES].reshape(LANES).copy()


def _store(array: Floats, i: int, j: int, value: Floats) -> None:
    array[i, j : j + LANES] = value


def _total(lanes: Floats) -> float:
    while len(lanes) > 1:
        lanes = lanes[::2] + lanes[1::2]
    return lanes[0]


def _add_totals(array: Floats, i: int, j: int, vectors: tuple[Floats, ...]) -> None:
    array[i, j : j + len(vectors)] += [*map(_total, vectors)]


def _read(address: int, kind: int, count: int) -> Floats:
    dtype, count, lanes = _DTYPES[kind], min(max(int(count), 0), LANES), np.zeros(LANES)
    lanes[:count] = np.frombuffer(ctypes.string_at(int(address), count * dtype.itemsize), dtype)
    return lanes


def _copy_transposed(
    out: Floats, j: int, i: int, address: int, kind: int, step: int, rows: int, count: int
) -> Floats:
    starts = [address + step * n if n < rows else address for n in range(LANES)]
    columns = np.array([_read(start, kind, count) for start in starts]).T
    out[j : j + LANES, i : i + LANES] = columns
    return np.asarray(_total(columns))


_INTRINSICS: dict[str, Callable[..., Any]] = {
    "fma": _fma,
    "root": np.sqrt,
    "floor": np.floor,
    "lesser": lambda a, b: np.where(a < b, a, b)[()],
    "greater": lambda a, b: np.where(a > b, a, b)[()],
    "splat": lambda value: np.full(LANES, value, np.float64),
    "lane": lambda lanes, index: lanes[index],
    "load": _load,
    "store": _store,
    "total": _total,
    "add_totals": _add_totals,
    "read": _read,
    "copy_transposed": _copy_transposed,
    "prefetch": lambda address: None,
    "bits_of": lambda value: np.float64(value).view(np.int64),
    "variable": lambda number: number,
}


@cache
def _body(kernel: Dispatcher) -> Callable[..., Any]:
    """The kernel's function, calling the bodies of its callees."""
    function = kernel.py_func
    used = function.__globals__.keys() & function.__code__.co_names
    scope = {name: _stand_in(function.__globals__[name]) for name in used}
    scope["__builtins__"] = function.__builtins__
    return FunctionType(function.__code__, scope, argdefs=function.__defaults__)


def _stand_in(value: Any) -> Any:
    if isinstance(value, Dispatcher):
        return _body(value)
    if isinstance(value, _Intrinsic):
        return _INTRINSICS[value.__name__]
    return _MATH if value is math else value


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.item() if isinstance(value, np.generic) else value


def interpret(kernel: Dispatcher, *arguments: Any) -> Any:
    """What the compiled kernel would do. Python raises on a few things that machine code passes
    over, such as a fused product of zero and infinity. The arrays are then as they were."""
    arrays = [a for a in arguments if isinstance(a, np.ndarray) and a.flags.writeable]
    before = [array.copy() for array in arrays]
    try:
        with np.errstate(all="ignore"):
            return _plain(
                _body(kernel)(*(np.float64(a) if type(a) is float else a for a in arguments))
            )
    except Exception:
        for array, values in zip(arrays, before, strict=True):
            array[...] = values
        raise
