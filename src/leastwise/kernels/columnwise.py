"""Arithmetic on the columns of a tall table, whose rows are a few whole vectors long. NumPy is slow
on such short rows."""

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import LANES, fma, load, splat, store

_ONES = np.empty(0)


@kernel
def _add_dots(x: Floats, y: Floats, weights: Floats, out: Floats) -> None:
    for row in range(x.shape[0]):
        weight = splat(weights[np.uint64(row)] if weights.shape[0] else 1.0)
        for b in range(0, x.shape[1], LANES):
            store(out, 0, b, fma(load(x, row, b) * weight, load(y, row, b), load(out, 0, b)))


def dots(x: Floats, y: Floats, weights: Floats = _ONES) -> Floats:
    """Σ weights[i] · x[i] · y[i], for each column."""
    _add_dots(x, y, weights, out := np.zeros((1, x.shape[1])))
    return out[0]


@kernel
def _combine(x: Floats, y: Floats, factors: Floats, out: Floats) -> None:
    for row in range(x.shape[0]):
        for b in range(0, x.shape[1], LANES):
            store(out, row, b, fma(load(y, row, b), load(factors, 0, b), load(x, row, b)))


def combine(x: Floats, y: Floats, factors: Floats, out: Floats) -> None:
    """out = x + y · factors, with a factor for each column. `out` may be x or y."""
    _combine(x, y, factors[None], out)
