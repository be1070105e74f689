"""Passes that find on which side of a plane each row lies, and gather a bounded sample of rows.

Rows are sampled in strata by their distance from the plane: all the nearest, and an equal number
from each doubling of the distance. Weighted by one over its chance, the sample is an unbiased
model of the loss at every scale, and an exact one near the plane.
"""

from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.baseline import Bracket, Clipped, clipped
from leastwise.estimators.quantile.samples import REACH, Sample, gather, joined
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.hashing import uniform
from leastwise.kernels.jit import inline, kernel, routine
from leastwise.kernels.memory import bits_of
from leastwise.kernels.simd import LANES, fma, greater, load, splat, store, total
from leastwise.rows.block import Block, by_field
from leastwise.rows.panel import SKEW, layout_of, load_panel, padded, scratch_panel

# Entries of `sums`. CONTRADICTED counts rows whose side the perturbation has changed, and
# DOUBTFUL those so near the plane that float64 does not settle their side.
PERTURBED_LOSS, PINBALL, ABSOLUTE, SQUARES, ON_PLANE, CONTRADICTED, DOUBTFUL = range(7)
SUMS = 7

_OCTAVES = 2048  # One for each exponent of float64.
# Further strata compare a row's residual with how far the last step moved it. They find the rows
# that matter where the noise differs greatly between parts of the data.
_PACES = 3
# A row's code is its octave, plus `_OCTAVES` times its flags: its pace, and these where they apply.
_IN_BAND, _BELOW = 4, 8
NO_BAND = -1.0, 0.0
_STRATA = _OCTAVES + _PACES + 1
# A block takes more than its share of the budget, since near rows may bunch up in sorted data.
_GENEROSITY, _LEAST_BUDGET = 1.5, 24
# A residual within this many roundings of the terms that cancelled in it is zero.
ROUNDINGS = 16 * EPSILON
# A residual within this many times that is doubtful, since the plane has an error too.
DOUBT = 256.0
_RUN = 1024  # Sums are made in runs of this many rows, to keep their rounding small.


class Sampling(NamedTuple):
    """Which rows a scan is to gather."""

    seed: int
    budget: float  # Rows for each stratum.
    share: float  # One over the rows of the source.
    band: float  # Rows with true residuals this small are gathered too, with `band_chance`.
    band_chance: float


class Probe(NamedTuple):
    """What a scan is to look at. Each of `planes` is (level, slopes) about the `centre`: the optimum
    so far of y plus `jitter` times each row's own, its last step, and the same vertex for y itself."""

    centre: Floats
    planes: Floats
    q: float
    jitter: float
    size: float  # The size of the terms that cancel in a residual, for each unit of reach.


class Gathered(NamedTuple):
    """The number of rows in each stratum, the rows drawn from them, and those in the band."""

    strata: Array
    near: list[tuple[Sample, Floats]]  # With the random number that drew each row.
    band: list[Sample]


class Scan(NamedTuple):
    """`pull` is Σ w·ρ'(r)·(1, x - centre) over all the rows, for the perturbed residuals."""

    sums: Floats
    pull: Floats
    gathered: Gathered
    clipped: Clipped | None  # What the baseline asked about y itself.


merge_scans = by_field(gathered=by_field(), clipped=by_field())


@kernel
def sum_residuals(
    residuals: Floats, rounding: Floats, weights: Floats, below: Array, q: float, sums: Floats
) -> None:
    """A scan's `sums`, for rows in memory. Residuals within their rounding are set to zero."""
    for start in range(0, residuals.shape[0], _RUN):
        pinball = absolute = squares = on_plane = contradicted = doubtful = 0.0
        for i in range(start, min(start + _RUN, residuals.shape[0])):
            weight, size = weights[i], abs(residuals[i])
            exact = residuals[i] = residuals[i] if size > rounding[i] else 0.0
            pinball = pinball + weight * greater(q * exact, (q - 1) * exact)
            absolute, squares = absolute + weight * abs(exact), squares + weight * exact * exact
            on_plane += exact == 0
            contradicted += (exact != 0) & ((exact < 0) != below[i])
            doubtful += size <= DOUBT * rounding[i]
        sums[PINBALL] += pinball
        sums[ABSOLUTE] += absolute
        sums[SQUARES] += squares
        sums[ON_PLANE] += on_plane
        sums[CONTRADICTED] += contradicted
        sums[DOUBTFUL] += doubtful


@routine
def _add_losses(
    panel: Floats, rows: int, near: int, true: int, out: int, q: float, sums: Floats
) -> None:
    """Add a panel's losses to `sums`, from its perturbed and true residuals and its pulls."""
    perturbed = pinball = absolute = squares = splat(0.0)
    for i in range(0, rows, LANES):
        exact = load(panel, true, i)
        weighted = load(panel, 0, i) * exact
        perturbed = fma(load(panel, out, i), load(panel, near, i), perturbed)
        pinball = pinball + greater(splat(q) * weighted, splat(q - 1) * weighted)
        absolute, squares = absolute + greater(weighted, -weighted), fma(weighted, exact, squares)
    sums[PERTURBED_LOSS] += total(perturbed)
    sums[PINBALL] += total(pinball)
    sums[ABSOLUTE] += total(absolute)
    sums[SQUARES] += total(squares)


@kernel
def _scan(reading: tuple, panel: Floats, probe: Probe, band: float, results: tuple) -> None:
    """`codes` gets each row's code, or -1 if it is left out. `targets`, if it has room, gets each
    row's y or NaN."""
    table, weights, rows, position, reach = reading
    centre, planes, q, jitter, size = probe
    sums, pull, codes, targets = results
    step, y = panel.shape[1] - SKEW, centre.shape[0]
    near, moved, true, out = y + 1, y + 2, y + 3, y + 4
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        kept = load_panel(table, weights, start, count, panel)[0]
        for i in range(count if targets.shape[0] else 0):
            targets[start + i] = panel[y, i] if panel[0, i] > 0 else np.nan
        if not kept:
            for i in range(count):
                codes[start + i] = -1
            continue
        for i in range(0, padded(count), LANES):
            target = load(panel, y, i) - splat(centre[y - 1])
            first, second = target - splat(planes[0, 0]), splat(planes[1, 0])
            third = target - splat(planes[2, 0])
            for j in range(1, y):
                x = load(panel, j, i) - splat(centre[j - 1])
                store(panel, j, i, x)
                first = fma(splat(-planes[0, j]), x, first)
                second = fma(splat(planes[1, j]), x, second)
                third = fma(splat(-planes[2, j]), x, third)
            store(panel, y, i, target)
            store(panel, near, i, first)
            store(panel, moved, i, second)
            store(panel, true, i, third)
            store(panel, out, i, splat(0.0))
        own_reach, own_codes = reach[start : start + count], codes[start : start + count]
        for i in range(count):
            panel[near, i] += jitter * ((uniform(position + start + i, 0) - 0.5) * own_reach[i])
        # This loop has no branch and no sum of floats, so that it is compiled to vectors.
        on_plane = contradicted = doubtful = 0
        for i in range(count):
            weight, far, residual = panel[0, i], float(own_reach[i]), panel[near, i]
            exact, rounding = panel[true, i], ROUNDINGS * (abs(panel[y, i]) + far * size)
            present, below, tied = weight > 0, residual < 0, abs(exact) <= rounding
            doubtful += present & (abs(exact) <= DOUBT * rounding)
            on_plane += present & tied
            contradicted += present & (not tied) & ((exact < 0) != below)
            exact = panel[true, i] = 0.0 if tied else exact
            panel[out, i] = weight * (q - below)
            gap, pace = abs(residual), abs(panel[moved, i])
            stratum = (8 * gap >= pace) + (2 * gap >= pace) + (gap >= 2 * pace)
            flags = stratum + _IN_BAND * (abs(exact) <= band) + _BELOW * below
            code = (bits_of(gap / far) >> 52) + _OCTAVES * flags
            own_codes[i] = code if present else -1
        _add_losses(panel, padded(count), near, true, out, q, sums)
        sums[ON_PLANE] += on_plane
        sums[CONTRADICTED] += contradicted
        sums[DOUBTFUL] += doubtful
        for j in range(y):
            lanes = splat(0.0)
            for i in range(0, padded(count), LANES):
                lanes = fma(load(panel, out, i), load(panel, j, i) if j else splat(1.0), lanes)
            pull[j] += total(lanes)


@inline
def _crowd(code: int, strata: Array) -> int:
    """A row is in a stratum by its distance and in one by its pace. The less crowded one counts."""
    own, paced = strata[code % _OCTAVES], strata[_OCTAVES + code // _OCTAVES % 4]
    return own if own < paced else paced


@kernel
def _limit_chances(codes: Array, strata: Array, budget: float, chances: Floats) -> None:
    for i in range(codes.shape[0]):
        chances[i] = min(chances[i], budget / _crowd(codes[i], strata))


@kernel
def _choose(
    codes: Array, position: int, sampling: Sampling, strata: Array, places: Array, draws: Floats
) -> tuple[int, int]:
    """Count the strata and sample them. `places[0]` gets the sample and `places[1]` the band."""
    for i in range(codes.shape[0]):
        if codes[i] >= 0:
            strata[codes[i] % _OCTAVES] += 1
            pace = codes[i] // _OCTAVES % 4
            if pace < _PACES:
                strata[_OCTAVES + pace] += 1
    strata[_OCTAVES + _PACES] = 2**40  # Rows far outside the last step gain no chance from it.
    near = band = 0
    for i in range(codes.shape[0]):
        if codes[i] < 0:
            continue
        draw, flags = uniform(position + i, sampling.seed), codes[i] // _OCTAVES
        if draw * _crowd(codes[i], strata) < sampling.budget:
            places[0, near], draws[near] = i, draw
            near += 1
        if flags & _IN_BAND and draw < sampling.band_chance:
            places[1, band] = i
            band += 1
    return near, band


def read_scan(block: Block, probe: Probe, sampling: Sampling, bracket: Bracket | None) -> Scan:
    """One block's part of a scan."""
    layout, y = layout_of(block), np.empty(block.rows if bracket else 0)
    sums, pull, codes = np.zeros(SUMS), np.zeros(layout.width), np.empty(block.rows, np.int16)
    reading = layout.table, layout.weights, block.rows, block.start, block.extras[REACH]
    _scan(reading, scratch_panel(layout.width), probe, sampling.band, (sums, pull, codes, y))
    about_y = clipped(block, y, bracket) if bracket else None
    return Scan(sums, pull, sift(block, codes, sampling), about_y)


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
    own = sampling._replace(budget=budget)
    count, banded = _choose(codes, block.start, own, strata, places, draws)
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
