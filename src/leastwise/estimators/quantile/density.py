"""H = Σ w·f(0)·zzᵀ, the curvature of the expected loss, where f is a row's density of residuals.

Where many rows lie near the plane, this is Powell's estimate: Epanechnikov's kernel over the nearest
rows, as many as Hall and Sheather's bandwidth says. Terms that this leaves with few rows get the
densities of `scarce`, and so does every term of a small fit.
"""

import math
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.estimators.quantile.pinball import Optimum, Problem, size_holding
from leastwise.estimators.quantile.proof import Proven
from leastwise.estimators.quantile.samples import REACH, Sample, Whitened, gather, joined
from leastwise.estimators.quantile.scanning import ABSOLUTE
from leastwise.estimators.quantile.scarce import scarce_densities
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass

_SINGULAR = 1e-10
# Where the noise is under this share of the usual, the kernel would smooth over its whole
# distribution, so it is narrowed in proportion.
_QUIET, _NARROWEST, _ADAPTATIONS = 0.4, 0.02, 4
# The kernel is not used if some coefficient rests on fewer of its rows than the first, and is used
# alone from the second. Between them the estimates are blended, so that errors do not jump with q.
_FEW_ROWS, _ENOUGH_ROWS = 25, 45
# Up to this many rows, `scarce` is given them all. Past it, it gets those of a leverage that leaves
# fewer than `_RARE_ROWS` in the kernel, and that is `_RARE_LEVERAGE` times the average or more.
_SMALL, _RARE_ROWS, _RARE_LEVERAGE = 5000, 100, 1.5
# A density that rests on m rows is lowered by this over m, and more in the tails, as t would widen
# an interval.
_CAUTION = 1.5
_FEWEST_ROWS = 2.5  # With fewer, and no model, the kernel is not used at all.


class Curvature(NamedTuple):
    """H⁻¹ over a `unit`, in the bread's whitened terms, and the directions in which H is unknown."""

    inverse: Floats
    unit: float
    blind: Floats


class _Densities(NamedTuple):
    """Some rows' parts in H. Densities are in units of one over the mean absolute residual."""

    terms: Floats
    leverages: Floats
    copies: Floats
    heights: Floats  # w·f(0) for one copy.

    def hessian(self, shares: Floats | float = 1.0) -> Floats:
        scaled = self.terms * np.sqrt(self.heights * self.copies * shares)
        return scaled @ scaled.T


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


def _described(problem: Problem, rows: Whitened, places: Array) -> tuple[Floats, Floats, Floats]:
    """Some rows' terms, and the share of the weight and the leverage of one copy of each."""
    terms = rows.terms.take(places, axis=1)
    terms[int(problem.whitening.intercept) :] -= problem.true_centre()[:, None]
    weights = rows.sample.loss[places] / rows.sample.counts[places] / problem.tally.weight
    return terms, weights, weights * np.einsum("ij,ij->j", terms, terms)


def _by_kernel(problem: Problem, optimum: Optimum, unit: float) -> tuple[_Densities, Floats] | None:
    """The rows in the kernel, and their H."""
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
        kernel = 0.75 * np.maximum(1 - (sizes / narrowing) ** 2, 0.0) / narrowing
        kernel *= 1 - drawn / copies
        kernel += (kernel @ copies) / (problem.tally.nobs - rank) * drawn / copies
        found = _Densities(terms, leverages, copies, weights * kernel * (unit / width))
        values, axes, _ = lapack.dsyevd(hessian := found.hessian())
        if not problem.whitening.intercept or values[0] <= _SINGULAR * values[-1]:
            break
        # Under a linear quantile model 1/f is linear too, and H⁻¹ gives its coefficients.
        spreads = (axes @ (axes[0] / values) * hessian[0, 0]) @ terms
        if spreads.min() > _QUIET:
            break
        narrowing = np.clip(spreads / _QUIET, _NARROWEST, 1.0)
    return found, hessian


def _least_support(rows: _Densities, hessian: Floats, contrasts: Floats) -> float:
    """The effective number of rows behind the coefficient that has fewest."""
    values, axes, _ = lapack.dsyevd(hessian)
    if values[0] <= _SINGULAR * values[-1]:
        return 0.0
    contrasts = contrasts[:, contrasts.any(axis=0)]
    directions = (axes / values) @ (axes.T @ (contrasts / np.abs(contrasts).max(axis=0)))
    shares = directions.T @ rows.terms
    np.square(shares, out=shares)
    shares *= rows.heights
    sums = shares @ rows.copies
    return float((np.square(sums) / (np.square(shares, out=shares) @ rows.copies)).min())


def _read_rare(block: Block, least: float) -> list[Sample]:
    loss = 1.0 if block.weighting is None else block.weighting.loss / block.copies()
    squares = np.square(block.extras[REACH], dtype=np.float64)
    sample = gather(block, np.flatnonzero(loss * squares >= least))
    return [sample.where(sample.loss > 0)]


def _by_model(problem: Problem, found: Proven, least: float, unit: float) -> _Densities | None:
    """The rows whose leverage is `least` or more, with each copy apart."""
    near = 0.99 * least * problem.tally.weight  # Their reach is rounded, so they are sifted again.
    if problem.direct:
        rows = problem.first
    else:
        sample = joined(problem.with_reach.run(Pass(partial(_read_rare, least=near), add)))
        if not len(sample.loss):
            return None
        rows = problem.whitening.apply(sample)
    residuals = problem.residuals_from(found.answer.plane, found.optimum.rounding, rows)
    counts = rows.sample.counts
    places = np.flatnonzero(rows.sample.loss / counts * rows.reach**2 >= near)
    places = places.repeat(counts[places].astype(np.intp))
    terms, weights, leverages = _described(problem, rows, places)
    if not (rare := leverages >= least).all():
        terms, places = terms.compress(rare, axis=1), places[rare]
        weights, leverages = weights[rare], leverages[rare]
    residuals = residuals[places] / unit
    densities = scarce_densities(terms, residuals, weights, leverages, problem.q)
    if densities is None:
        return None
    n, tail = problem.tally.nobs, 1 / (4 * problem.q * (1 - problem.q))
    rarity = tail * np.maximum(leverages - problem.terms / n, 0.0) + (tail - 1) / n
    heights = weights * densities / (1 + _CAUTION * rarity)
    return _Densities(terms, leverages, np.ones(len(weights)), heights)


def curvature(problem: Problem, found: Proven, bread: Uncertainty) -> Curvature | None:
    """H⁻¹, or None if no direction's density is known."""
    if not (unit := found.optimum.sums[ABSOLUTE] / problem.tally.weight):
        return None
    # The bread's first term is always the level, even without an intercept.
    first, rank, n = 1 - problem.whitening.intercept, problem.terms, problem.tally.nobs
    hessian, support, near = np.zeros((rank, rank)), 0.0, None
    worthwhile = n > _SMALL or problem.band_rows > 2 * _ENOUGH_ROWS
    if worthwhile and (by_kernel := _by_kernel(problem, found.optimum, unit)):
        near, hessian = by_kernel
        contrasts = bread.coefficient_roots(problem.source.schema.base)[0]
        contrasts[1:, 0] = 0.0  # The level stands for the intercept, which depends on offsets.
        support = _least_support(near, hessian, contrasts[first:, first:])
    alone = np.zeros((rank, 0))
    if support < _ENOUGH_ROWS:
        least = max(problem.band_rows / _RARE_ROWS, _RARE_LEVERAGE * rank) / n if n > _SMALL else 0
        share = min((_ENOUGH_ROWS - support) / (_ENOUGH_ROWS - _FEW_ROWS), 1.0)
        rare = _by_model(problem, found, least, unit)
        if near and (rare or support < _FEWEST_ROWS):
            hessian = near.hessian(np.where(near.leverages >= least, 1 - share, 1.0))
        if rare:
            hessian += rare.hessian(share)
            alone = rare.terms[:, rare.leverages > bread.full_leverage]
    values, axes, _ = lapack.dsyevd(hessian)
    if not (known := values > _SINGULAR * values[-1]).any():
        return None
    inverse = np.zeros((first + rank, first + rank))
    inverse[first:, first:] = (axes[:, known] * (values[-1] / values[known])) @ axes[:, known].T
    blind = np.hstack([axes[:, ~known], alone / np.linalg.norm(alone, axis=0)]).T
    return Curvature(inverse, unit / values[-1], np.hstack([np.zeros((len(blind), first)), blind]))
