"""Seeded pseudo-random numbers that depend on a row's position alone, wherever it is read."""

import numpy as np

from leastwise.passes.block import Floats
from leastwise.passes.jit import inline, kernel


@inline
def uniform(position: int, seed: int) -> float:
    """A number in [0, 1), by the SplitMix64 generator."""
    mixed = (np.uint64(position) + (np.uint64(seed) << np.uint64(40))) * np.uint64(
        0x9E3779B97F4A7C15
    )
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64(mixed >> np.uint64(11))) * 2.0**-53


@kernel
def _fill(first: int, seed: int, out: Floats) -> None:
    for i in range(out.shape[0]):
        out[i] = uniform(first + i, seed)


def uniforms(first: int, count: int, seed: int) -> Floats:
    """`uniform` for `count` positions from `first`."""
    out = np.empty(count)
    _fill(first, seed, out)
    return out
