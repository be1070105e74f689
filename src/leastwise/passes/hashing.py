"""Seeded pseudo-random numbers that depend on a row's position or values alone, wherever it is read."""

import numpy as np

from leastwise.passes.block import Array, Floats
from leastwise.passes.jit import inline, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def _mix(bits: np.uint64) -> np.uint64:
    """The scrambling step of the SplitMix64 generator."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


@inline
def uniform(position: int, seed: int) -> float:
    """A number in [0, 1)."""
    mixed = _mix((np.uint64(position) + (np.uint64(seed) << np.uint64(40))) * _GOLDEN)
    return float(np.int64(mixed >> np.uint64(11))) * 2.0**-53


@kernel
def mix_into(hashes: Array, bits: Array) -> tuple[int, int]:
    """Add a column to each row's hash. Returns their sum, and one that depends on their order."""
    total = ordered = np.uint64(0)
    for i in range(hashes.shape[0]):
        hashes[i] = mixed = _mix(hashes[i] + bits[i] + _GOLDEN)
        total += mixed
        ordered += mixed * np.uint64(i)
    return int(total), int(ordered)


@kernel
def _fill(first: int, seed: int, out: Floats) -> None:
    for i in range(out.shape[0]):
        out[i] = uniform(first + i, seed)


def uniforms(first: int, count: int, seed: int) -> Floats:
    """`uniform` for `count` positions from `first`."""
    out = np.empty(count)
    _fill(first, seed, out)
    return out
