"""Gathering a bounded sample of rows, by the codes that a scan has given them.

Rows are sampled in strata by their distance from the plane: all the nearest, and an equal number
from each doubling of the distance. Weighted by one over its chance, the sample is an unbiased
model of the loss at every scale, and an exact one near the plane.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.clipping import if_less
from leastwise.estimators.quantile.samples import DRAW_RANGE, Sample, draw_of, gather, joined
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import uniform
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.memory import bits_of
from leastwise.kernels.simd import Vector, greater, splat
from leastwise.rows.block import Block

_OCTAVES = 2048  # One for each exponent of float64.
# Further strata compare a row's residual with how far the last step moved it. They find the rows
# that matter where the noise differs greatly between parts of the data.
_PACES = 3
# A row's code is its octave, plus `_OCTAVES` times its flags: its pace, and these where they apply.
_IN_BAND, _BELOW = 4, 8
_CELLS = _OCTAVES * _IN_BAND  # One for each octave and pace.
_CERTAIN = 1  # In place of the octave of a row that must be drawn. Real distances are larger.
_WHOLE = 2.0**52  # A whole number added to this is in the last bits of the sum.
NO_BAND = -1.0, 0.0
_STRATA = _OCTAVES + _PACES + 1
# A block takes more than its share of the budget, since near rows may bunch up in sorted data.
_GENEROSITY, _LEAST_BUDGET = 1.5, 24


class Sampling(NamedTuple):
    """Which rows a scan is to gather."""

    seed: int
    budget: float  # Rows for each stratum.
    share: float  # One over the rows of the source.
    band: float  # Rows with true residuals this small are gathered too, with `band_chance`.
    band_chance: float


class Gathered(NamedTuple):
    """The number of rows in each stratum, the rows drawn from them, and those in the band."""

    strata: Array
    near: list[tuple[Sample, Floats]]  # With the random number that drew each row.
    band: list[Sample]


@inline
def flags_of(residuals: Vector, moved: Vector, outside_band: Vector) -> Vector:
    """The flags of some rows, at which the last step `moved` the plane. `outside_band` is 0 or 1."""
    gaps, moves = greater(residuals, -residuals), greater(moved, -moved)
    one, two = splat(1.0), splat(2.0)
    outrun = if_less(splat(8.0) * gaps, moves, one) + if_less(two * gaps, moves, one)
    paces = splat(_PACES) - (outrun + if_less(gaps, two * moves, one))
    below = if_less(residuals, splat(0.0), splat(_BELOW))
    return paces + below + splat(_IN_BAND) * (one - outside_band)


@inline
def code_of(distance: float, flags: float, certain: float) -> int:
    """A row's code. Rows nearer than `certain` are all drawn."""
    octave = _CERTAIN if distance < certain else (bits_of(distance) >> 52) & (_OCTAVES - 1)
    return octave + _OCTAVES * (bits_of(flags + _WHOLE) & 0xFF)


@inline
def _crowd(code: int, strata: Array) -> int:
    """A row is in a stratum by its distance and in one by its pace. The less crowded one counts."""
    own, paced = strata[code % _OCTAVES], strata[_OCTAVES + code // _OCTAVES % 4]
    return 1 if code % _OCTAVES == _CERTAIN else own if own < paced else paced


@kernel
def _limit_chances(codes: Array, strata: Array, budget: float, chances: Floats) -> None:
    for i in range(codes.shape[0]):
        chances[i] = min(chances[i], budget / _crowd(codes[i], strata))


@kernel
def _count(codes: Array, budget: float, strata: Array, limits: Array) -> None:
    """Count the strata. `limits` gets, for each cell, the draw that a row must fall below."""
    for i in range(codes.shape[0]):
        limits[codes[i] & (_CELLS - 1)] += codes[i] >= 0
    for pace in range(_PACES + 1):
        for octave in range(_OCTAVES):
            strata[octave] += limits[octave + _OCTAVES * pace]
            strata[_OCTAVES + pace] += limits[octave + _OCTAVES * pace]
    strata[_OCTAVES + _PACES] = 2**40  # Rows far outside the last step gain no chance from it.
    for cell in range(_CELLS):
        if limits[cell]:
            limits[cell] = math.ceil(min(budget / _crowd(cell, strata), 1.0) * DRAW_RANGE)


@kernel
def _choose(
    codes: Array, position: int, sampling: Sampling, limits: Array, places: Array, draws: Floats
) -> tuple[int, int]:
    """Draw the rows. `places[0]` gets the sample and `places[1]` the band."""
    near = band = 0
    for i in range(codes.shape[0]):
        draw = draw_of(position + i, sampling.seed)
        if draw < limits[codes[i] & (_CELLS - 1)] and codes[i] >= 0:
            places[0, near], draws[near] = i, draw / DRAW_RANGE
            near += 1
    for i in range(codes.shape[0] if sampling.band >= 0 else 0):
        if codes[i] & (_OCTAVES * _IN_BAND) and codes[i] >= 0:
            places[1, band] = i
            band += uniform(position + i, sampling.seed) < sampling.band_chance
    return near, band


def codes_of(distances: Floats, in_band: Array, below: Array) -> Array:
    """The codes that `sift` takes, for rows at these distances from a plane."""
    flags = _PACES + _IN_BAND * in_band + _BELOW * below
    return ((np.abs(distances).view(np.int64) >> 52) + _OCTAVES * flags).astype(np.int16)


def is_below(sample: Sample) -> Array:
    """Which of the rows that `sift` gathered lie below the plane."""
    return sample.code >= _OCTAVES * _BELOW


def sift(block: Block, codes: Array, sampling: Sampling) -> Gathered:
    """Gather a block's share of the sample and of the band, by its rows' codes."""
    budget, strata = sampling.budget, np.zeros(_STRATA, np.int64)
    budget = min(budget, _GENEROSITY * budget * sampling.share * block.rows + _LEAST_BUDGET)
    places, draws = np.empty((2, block.rows), np.intp), np.empty(block.rows)
    limits = np.zeros(_CELLS, np.int64)
    _count(codes, budget, strata, limits)
    count, banded = _choose(codes, block.start, sampling, limits, places, draws)
    near, inside, band = places[0, :count], places[1, :banded], []
    sample = gather(block, near)._replace(code=codes[near], chance=np.ones(count))
    _limit_chances(sample.code, strata, budget, sample.chance)
    if sampling.band >= 0:
        chance = np.full(banded, sampling.band_chance)
        band = [gather(block, inside)._replace(code=codes[inside], chance=chance)]
    return Gathered(strata, [(sample, draws[:count].copy())], band)


def thinned(gathered: Gathered, budget: float) -> Sample:
    """The sample cut down to the budget. Its parts are used up, to free them."""
    parts: list[Sample] = []
    while gathered.near:
        part, draws = gathered.near.pop()
        _limit_chances(part.code, gathered.strata, budget, part.chance)
        parts.insert(0, part.where(draws < part.chance))
    return joined(parts)
