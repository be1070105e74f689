"""H = Σ w·f(0)·zzᵀ, the curvature of the expected loss, where f is a row's density of residuals.

Where many rows lie near the plane, this is Powell's estimate: Epanechnikov's kernel over the nearest
rows, as many as Hall and Sheather's bandwidth says. Terms that this leaves with few rows get the
densities of `scarce`, and so does every term of a small fit.
"""

import math
from functools import partial
from operator import add
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.hessians import Inverted, hessian_of, inverted
from leastwise.estimators.quantile.pinball import Optimum, Problem
from leastwise.estimators.quantile.proof import Proven
from leastwise.estimators.quantile.ranking import size_holding
from leastwise.estimators.quantile.samples import (
    REACH,
    Sample,
    Whitened,
    gather,
    joined,
    lengths_of,
)
from leastwise.estimators.quantile.scanning import ABSOLUTE
from leastwise.estimators.quantile.scarce import scarce_densities
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass

# Where the noise is under this share of the usual, the kernel would smooth over its whole
# distribution, so it is narrowed in proportion.
_QUIET, _NARROWEST, _ADAPTATIONS = 0.4, 0.02, 4
# The kernel is not used if some coefficient rests on fewer of its rows than the first, and is used
# alone from the second. Between them the estimates are blended, so that errors do not jump with q.
_FEW_ROWS, _ENOUGH_ROWS = 25, 45
# Up to this many rows, `scarce` is given them all. Past it, it gets those of a leverage that leaves
# fewer than `_RARE_ROWS` in the kernel, and that is `_RARE_LEVERAGE` times the average or more.
_SMALL, _RARE_ROWS, _RARE_LEVERAGE = 5000, 100, 1.5
_FEWEST_ROWS = 2.5  # With fewer, and no model, the kernel is not used at all.
# Beyond a plane on the outermost rows lies about this share of the noise, for each term per row.
_OUTERMOST = 0.75
_NORMAL = NormalDist()


class Curvature(NamedTuple):
    """H⁻¹ over a `unit`, in the bread's whitened terms, and the directions in which H is unknown."""

    inverse: Floats
    unit: float
    blind: Floats | None


class Modelled(NamedTuple):
    """Some rows' part in H, by `scarce`, and the directions of any that are `alone` in theirs.

    The doubt about far rows is a `widening` of H⁻¹. As a lower density, it would magnify the noise in
    the rest of H, and spread to terms that those rows do not decide.
    """

    hessian: Floats
    widening: Floats | None
    alone: list[Floats]


class _Near(NamedTuple):
    """The rows in the kernel, and their H. Densities are in units of one over the mean absolute residual."""

    terms: Floats  # Padded to whole vectors.
    leverages: Floats
    copies: Floats
    heights: Floats  # w·f(0) for one copy.
    seen: Floats  # The same, without the average that a row which fixes the plane is given.
    hessian: Floats
    inverted: Inverted | None  # None unless H is known in every direction.


def uses_kernel(n: int, band_rows: float) -> bool:
    """Whether a kernel over `band_rows` of n rows can say enough to be tried."""
    return n > _SMALL or band_rows > 2 * _ENOUGH_ROWS


def _kernel_width(sizes: Floats, copies: Floats, drawn: Floats, wanted: int) -> float:
    """The size of residual within which the `wanted` number of copies of rows lie, not counting
    those that the plane was `drawn` through."""
    # Each row is at least one copy, so only this many can matter.
    last = min(wanted + round(drawn.sum()), len(sizes) - 1)
    widest = np.partition(sizes, last)[last]
    if (copies == 1).all():
        return widest
    nearest = np.flatnonzero(sizes <= widest)
    return size_holding(wanted + 0.5, sizes[nearest], (copies - drawn)[nearest])


@kernel
def describe(
    rows: tuple[Floats, Floats, Floats],
    places: Array,
    centre: Floats,
    whole: float,
    out: tuple[Floats, Floats, Floats],
) -> None:
    """Write what `_described` gives. The leverages must start at zero."""
    (columns, loss, counts), (terms, weights, leverages) = rows, out
    first = terms.shape[0] - centre.shape[0]
    for j in range(terms.shape[0]):
        middle = centre[j - first] if j >= first else 0.0
        for n in range(places.shape[0]):
            terms[j, n] = columns[j, places[n]] - middle
            leverages[n] += terms[j, n] * terms[j, n]
    for n in range(places.shape[0]):
        weights[n] = loss[places[n]] / counts[places[n]] / whole
        leverages[n] *= weights[n]


def _described(problem: Problem, rows: Whitened, places: Array) -> tuple[Floats, Floats, Floats]:
    """Some rows' padded terms, and the share of the weight and the leverage of one copy of each."""
    count, given = len(places), (rows.padded, rows.sample.loss, rows.sample.counts)
    out = np.zeros((problem.terms, whole_vectors(count))), np.empty(count), np.zeros(count)
    describe(given, places, problem.true_centre, problem.tally.weight, out)
    return out


def _by_kernel(problem: Problem, optimum: Optimum, unit: float) -> _Near | None:
    rank, band = problem.terms, optimum.band.sample
    sizes, copies = np.abs(optimum.residuals), band.counts / band.chance
    # The rows that the plane was drawn through say nothing about the density, so they are given
    # the average. Of a row seen several times, the other copies do count.
    drawn = np.where(sizes == 0, copies * (rank / max(copies[sizes == 0].sum(), rank)), 0.0)
    width = _kernel_width(sizes, copies, drawn, math.floor(problem.band_rows))
    inside = np.flatnonzero(sizes < width)
    sizes, copies, drawn = sizes[inside] / width, copies[inside], drawn[inside]
    if (copies - drawn).sum() <= rank:
        return None
    (terms, weights, leverages), narrowing = _described(problem, optimum.band, inside), np.ones(1)
    for _ in range(_ADAPTATIONS):
        seen = (
            0.75 * np.maximum(1 - (sizes / narrowing) ** 2, 0.0) / narrowing * (1 - drawn / copies)
        )
        heights = seen + (seen @ copies) / (problem.tally.nobs - rank) * drawn / copies
        heights *= weights * (unit / width)
        found = inverted(hessian := hessian_of(terms, heights * copies))
        if found is None or found.unknown is not None:
            found = None
        if found is None or not problem.whitening.intercept:
            break
        # Under a linear quantile model 1/f is linear too, and H⁻¹ gives its coefficients.
        spreads = (found.inverse[0] * (hessian[0, 0] / found.size)) @ terms[:, : len(inside)]
        if spreads.min() > _QUIET:
            break
        narrowing = np.clip(spreads / _QUIET, _NARROWEST, 1.0)
    return _Near(terms, leverages, copies, heights, seen * weights * (unit / width), hessian, found)


def _least_support(rows: _Near, inverse: Floats, contrasts: Floats) -> float:
    """The effective number of rows behind the coefficient that has fewest."""
    contrasts = contrasts[:, contrasts.any(axis=0)]
    directions = inverse @ (contrasts / np.abs(contrasts).max(axis=0))
    shares = directions.T @ rows.terms[:, : len(rows.copies)]
    np.square(shares, out=shares)
    shares *= rows.heights
    sums = shares @ rows.copies
    return float((np.square(sums) / (np.square(shares, out=shares) @ rows.copies)).min())


def _read_rare(block: Block, least: float) -> list[Sample]:
    reach = block.extras[REACH]
    if block.weighting is not None:
        reach = reach * np.sqrt(block.weighting.loss / block.copies())
    return [gather(block, np.flatnonzero(reach >= math.sqrt(least))).kept()]


def modelled(
    rows: tuple[Floats, Floats, Floats], residuals: Floats, q: float, n: int, full_leverage: float
) -> Modelled | None:
    """For some of n rows, as `describe` gives them. None if they show no density."""
    if not (found := scarce_densities(rows, residuals, q, n, full_leverage)):
        return None
    (terms, weights, leverages), (densities, hidden), alone = rows, found, []
    if leverages[leverages.argmax()] > full_leverage:
        lone = terms[:, np.flatnonzero(leverages > full_leverage)]
        alone.append(lone / lengths_of(lone))
    widening = None if hidden is None else hessian_of(terms, hidden * weights)
    return Modelled(hessian_of(terms, densities * weights), widening, alone)


def _by_model(
    problem: Problem, found: Proven, least: float, full_leverage: float
) -> Modelled | None:
    """The model of the rows whose leverage is `least` or more, with each copy apart."""
    tally = problem.tally
    if problem.direct:
        rows, residuals = found.optimum.band, found.optimum.residuals
    else:
        # A pass knows only a rounded reach, so these rows are sifted again.
        read = partial(_read_rare, least=0.99 * least * tally.weight)
        sample = joined(problem.with_reach.run(Pass(read, add)))
        if not len(sample.loss):
            return None
        rows = problem.whitening.apply(sample)
        residuals = problem.residuals_from(found.answer.plane, found.optimum.rounding, rows)
    counts, places = rows.sample.counts, np.arange(len(residuals))
    if least:
        places = places[rows.sample.loss / counts * rows.reach**2 >= least * tally.weight]
    if tally.nobs > tally.rows:
        places = places.repeat(counts[places].astype(np.intp))
    described, q = _described(problem, rows, places), problem.q
    return modelled(described, residuals[places], q, tally.nobs, full_leverage)


def _level_widening(problem: Problem) -> float:
    """A plane that rests on the outermost rows falls short of a quantile that is farther out. This
    multiplies the error of its level, to take in the shortfall that normal noise would leave."""
    n, rarer = problem.tally.nobs, min(problem.q, 1 - problem.q)
    reached = _OUTERMOST * problem.terms / (n + problem.terms)
    if reached <= rarer:
        return 1.0
    score = _NORMAL.inv_cdf(rarer)
    shortfall = (_NORMAL.inv_cdf(reached) - score) * _NORMAL.pdf(score)
    return math.sqrt(1 + n * shortfall**2 / (rarer * (1 - rarer)))


def curvature(problem: Problem, found: Proven, bread: Uncertainty) -> Curvature | None:
    """H⁻¹, or None if no direction's density is known."""
    if not (unit := float(found.optimum.sums[ABSOLUTE]) / problem.tally.weight):
        return None
    # The bread's first term is always the level, even without an intercept.
    first, rank, n = 1 - problem.whitening.intercept, problem.terms, problem.tally.nobs
    near = _by_kernel(problem, found.optimum, unit) if uses_kernel(n, problem.band_rows) else None
    hessian, support = None if near is None else near.hessian, 0.0
    blind: list[Floats] = []
    widening = None
    if near and near.inverted:
        contrasts = bread.coefficient_roots(problem.source.schema.base)[0]
        contrasts[1:, 0] = 0.0  # The level stands for the intercept, which depends on offsets.
        support = _least_support(near, near.inverted.inverse, contrasts[first:, first:])
    if support < _ENOUGH_ROWS:
        least = max(problem.band_rows / _RARE_ROWS, _RARE_LEVERAGE * rank) / n if n > _SMALL else 0
        share = min((_ENOUGH_ROWS - support) / (_ENOUGH_ROWS - _FEW_ROWS), 1.0)
        rare = _by_model(problem, found, least, bread.full_leverage)
        if near and (rare or support < _FEWEST_ROWS):
            # The average gives way too. It may be far too high for a row of some leverage.
            heights = (1 - share) * near.heights + share * near.seen * (near.leverages < least)
            hessian = hessian_of(near.terms, heights * near.copies)
        if rare:
            part, blind = rare.hessian * (unit * share), rare.alone
            hessian, widening = part if hessian is None else hessian + part, rare.widening
    if hessian is None or not (whole := inverted(hessian)):
        return None
    inverse = whole.inverse
    if widening is not None:
        inverse += widening * (share * whole.size / unit)
    if not first:
        inverse[0] *= _level_widening(problem)
    blind = blind if whole.unknown is None else [whole.unknown, *blind]
    return Curvature(
        np.pad(inverse, (first, 0)) if first else inverse,
        unit / whole.size,
        np.pad(np.hstack(blind).T, ((0, 0), (first, 0))) if blind else None,
    )
