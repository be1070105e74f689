"""J = Σ (w·ρ'(r))²·zzᵀ for independent rows, at several quantiles in one pass.

Where the quantile is truly linear, ρ'(r)² averages q(1 - q), and J = q(1 - q)·A for A = Σ w²·zzᵀ. A
row's own side adds (1 - 2q)(b - q), where b is one below the plane and zero above, and with that J
holds where the quantile is curved. B = Σ w²·b·zzᵀ changes from one quantile to the next only by the
rows between their planes. It is summed in terms in which A is the identity.
"""

import math
from collections.abc import Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.covariance.sandwich import sandwich
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.rarer import Planes, Terms, sums_on_side
from leastwise.estimators.quantile.samples import REACH
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass
from leastwise.rows.panel import chunks
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.survey import HIGH, LOW

# With this many rows for each term on the rarer side of the plane, their pattern is half believed.
_SIGNS_PER_TERM = 5
# Errors would jump as the plane crosses a row of high leverage. So past the first of these its side
# is believed less, and only half if it is past by the second.
_ORDINARY, _SWAYING = 0.005, 0.05


class Fitted(NamedTuple):
    """The plane of a quantile. Residuals within `rounding` are on it."""

    q: float
    plane: Plane
    rounding: float


def constant_influence(size: float, block: Block) -> Floats:
    """For a sandwich that depends on the design alone."""
    return np.full((block.rows, 1), size)


def _margin(fit: Fitted, survey: Floats) -> float:
    """A residual in float64 that is larger than this is surely off the plane, on the side it shows."""
    origin, terms = np.abs(fit.plane.origin), np.abs(fit.plane.terms[0, 0])
    spans = np.maximum(survey[HIGH], -survey[LOW]) + origin
    cancelled = origin[-1] + terms[0] + terms[1:] @ spans[:-1]
    return 2 * fit.rounding + 4 * EPSILON * (len(terms) + 4) * cancelled


def _products(rows: Block, terms: Terms, shares: Floats) -> Floats:
    """Σ share·w²·zzᵀ over every copy of some rows."""
    (origin, matrix), roots = terms, np.sqrt(shares / rows.copies())
    sums = np.zeros((matrix.shape[1], matrix.shape[1]))
    for part, weights, columns in chunks(rows, centre=(origin, np.zeros_like(origin))):
        scaled = (matrix[1:].T @ columns[:-1] + matrix[0, :, None]) * (weights * roots[part])
        sums += scaled @ scaled.T
    return sums


def _shares_below(rows: Block, fit: Fitted, n: int) -> Floats:
    """Each row's b, from its exact residual. It is q for a row whose side says nothing."""
    residuals = read_residuals(rows, fit.plane)[:, 0]
    leverages = np.square(rows.extras[REACH], dtype=np.float64) / n
    belief = 1 / (1 + np.square(np.maximum(leverages - _ORDINARY, 0.0) / _SWAYING))
    belief[np.abs(residuals) <= fit.rounding] = 0.0
    return np.where(residuals < 0, 1 - (1 - fit.q) * (1 - belief), fit.q * (1 - belief))


def _read_rarer(
    block: Block, fits: Sequence[Fitted], planes: Planes, n: int, terms: Terms
) -> Floats:
    """For each plane, B if the first has most rows above it, and otherwise A - B."""
    sums, unclear = sums_on_side(block, planes, terms)
    for own, fit, places in zip(sums, fits, map(np.flatnonzero, unclear), strict=True):
        if len(places):
            below = _shares_below(rows := block.take(places), fit, n)
            own += _products(rows, terms, below if planes.side < 0 else 1 - below)
    return sums


def _design_root(problem: Problem, bread: Uncertainty, weighted: bool) -> Floats:
    """R with RᵀR = A, for the terms that the fit has."""
    if not weighted:
        return np.eye(problem.terms)
    size, n = 1 / math.sqrt(problem.tally.weight), problem.tally.nobs
    influence = partial(constant_influence, size)
    middle = sandwich(bread, influence, "hc0", 0, problem.source, n, problem.terms)[0].middle
    assert middle is not None
    return np.linalg.qr(middle[0, :, -problem.terms :], mode="r") / size


def score_roots(
    problem: Problem, bread: Uncertainty, fits: Sequence[Fitted], weighted: bool
) -> dict[float, Floats]:
    """For each q, F with FᵀF = J / q(1 - q), in `bread`'s whitened terms."""
    rank, n, design = problem.terms, problem.tally.nobs, _design_root(problem, bread, weighted)
    roots = dict.fromkeys((fit.q for fit in fits), design)
    # At the median every sign has the same size, whatever the model.
    if fits := sorted((fit for fit in fits if fit.q != 0.5), key=lambda fit: fit.q):
        units = np.eye(1 + len(bread.inverse.root))
        matrix = np.linalg.solve(design.T, bread.whiten(units[0], units[1:])[-rank:])
        matrix[:, 0] -= matrix[:, 1:] @ problem.moments.mean[:-1]
        terms, identity = (
            Terms(problem.moments.origin, matrix.T),
            np.eye(rank),
        )
        planes = Planes(
            origin=fits[0].plane.origin,
            terms=np.array([fit.plane.terms[0, 0] for fit in fits]),
            margins=np.array([_margin(fit, problem.moments.survey) for fit in fits]),
            farthest=0.99 * math.sqrt(_ORDINARY * n),
            side=-1.0 if fits[0].q < 0.5 else 1.0,
        )
        read = partial(_read_rarer, fits=fits, planes=planes, n=n, terms=terms)
        for (q, _, _), rarer in zip(fits, problem.with_reach.run(Pass(read, add)), strict=True):
            minority = problem.at(q).minority
            trust = minority / (minority + _SIGNS_PER_TERM * rank)
            surplus = rarer - q * identity if fits[0].q < 0.5 else (1 - q) * identity - rarer
            excess = surplus * ((1 - 2 * q) / (q * (1 - q)))
            values, axes = np.linalg.eigh(identity + trust * excess)
            roots[q] = (axes * np.sqrt(np.maximum(values, 0.0))).T @ design
    # The bread's first term is always the level, even without an intercept.
    if problem.whitening.intercept:
        return roots
    return {q: np.pad(root, (1, 0)) for q, root in roots.items()}
