"""Seeded pseudo-random numbers that depend on a row's position or values alone, wherever it is read."""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def _mix(bits: np.uint64) -> np.uint64:
    """The scrambling step of the SplitMix64 generator."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)


@inline
def scattered(bits: np.uint64) -> np.uint64:
    """A quicker scrambling, whose upper half is good enough to choose a slot of a hash table."""
    bits = bits * _GOLDEN
    return (bits ^ (bits >> np.uint64(32))) * _GOLDEN


@inline
def uniform(position: int, seed: int) -> float:
    """A number in [0, 1)."""
    mixed = _mix((np.uint64(position) + (np.uint64(seed) << np.uint64(40))) * _GOLDEN)
    return float(np.int64(mixed >> np.uint64(11))) * 2.0**-53


@kernel
def mix_into(hashes: Array, bits: Array) -> None:
    """Add a column to each row's hash."""
    for i in range(hashes.shape[0]):
        hashes[i] = _mix(hashes[i] + bits[i] + _GOLDEN)


@kernel
def pick_by_value(bits: Array, share: float, places: Array) -> tuple[int, int, int]:
    """Write the places of about a `share` of the distinct values, picked by their hashes.

    Returns their count, the sum of all the hashes, and a sum that depends on their order.
    """
    count, total, ordered = 0, np.uint64(0), np.uint64(0)
    limit = np.uint64(share * 2.0**63)
    for i in range(bits.shape[0]):
        mixed = (bits[i] ^ (bits[i] >> np.uint64(32))) * _GOLDEN + _GOLDEN
        total += mixed
        ordered += total
        if mixed >> np.uint64(1) < limit:
            places[count] = i
            count += 1
    return count, int(total), int(ordered)


@kernel
def _fill(first: int, seed: int, out: Floats) -> None:
    for i in range(out.shape[0]):
        out[i] = uniform(first + i, seed)


def uniforms(first: int, count: int, seed: int) -> Floats:
    """`uniform` for `count` positions from `first`."""
    out = np.empty(count)
    _fill(first, seed, out)
    return out
