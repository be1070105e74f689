"""Standard errors of a quantile plane: Powell's sandwich H⁻¹ J H⁻¹.

H = Σ w·f(0)·zzᵀ needs the density of the residuals at zero. It is estimated with Epanechnikov's
kernel over the rows nearest the plane, as many as Hall and Sheather's bandwidth says.
J = Σ (w·ρ'(r))²·zzᵀ uses the rows' own sides, so that it holds where the quantile is not linear.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.covariance.sandwich import sandwich
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.proof import Proven
from leastwise.estimators.quantile.samples import Whitening
from leastwise.estimators.quantile.sifting import ON_PLANE
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block
from leastwise.rows.panel import chunks
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.support.errors import Note

# A coefficient whose density rests on fewer rows than this has no standard error.
_FEWEST_ROWS = 2.5
_SINGULAR = 1e-10
# With this many rows for each term on the rarer side of the plane, their pattern is half believed.
_SIGNS_PER_TERM = 5
# Where the noise is under this share of the usual, the kernel would smooth over its whole
# distribution, so it is narrowed in proportion.
_QUIET, _NARROWEST, _ADAPTATIONS = 0.4, 0.02, 4


class _Signs(NamedTuple):
    """Each row's influence ρ'(r), times a `unit`. Residuals within `rounding` are on the plane."""

    plane: Plane
    q: float
    rounding: float
    unit: float

    def balanced(self, whitening: Whitening, balance: Floats, block: Block) -> Floats:
        """ρ'(r), made to sum to zero as residuals do by the rows on the plane, so that a cluster
        with a term of its own shows no noise."""
        residuals, (centre, matrix, intercept) = read_residuals(block, self.plane), whitening
        signs, tied = self.q - (residuals < 0), np.flatnonzero(np.abs(residuals) <= self.rounding)
        level, slopes = balance[0] if intercept else 0.0, matrix @ balance[int(intercept) :]
        for rows, _, columns in chunks(block.take(tied), centre=(centre, np.zeros(len(centre)))):
            signs[tied[rows], 0] = level + slopes @ columns[:-1]
        return self.unit * signs

    def sizes(self, trust: float, block: Block) -> Floats:
        """The size of ρ'(r). Its square averages q(1 - q) wherever the quantile is truly linear,
        and `trust` is the share that is taken from the row's own side instead."""
        plane, q, rounding, unit = self
        if not trust:
            return np.full((block.rows, 1), unit * math.sqrt(q * (1 - q)))
        residuals, by_side = read_residuals(block, plane), np.array([1 - q, 0, -q])
        below, on, above = unit * np.sqrt(q * (1 - q) + trust * (1 - 2 * q) * by_side)
        return np.where(residuals < -rounding, below, np.where(residuals > rounding, above, on))


def _kernel_width(sizes: Floats, copies: Floats, wanted: int, rank: int) -> float:
    """The size of residual within which the `wanted` number of copies of rows lie."""
    # Each row is at least one copy, but for `rank` in all, so only this many need sorting.
    last = min(wanted + rank + 1, len(sizes) - 1)
    nearest = np.flatnonzero(sizes <= np.partition(sizes, last)[last])
    order = nearest[np.argsort(sizes[nearest])]
    place = int(np.searchsorted(np.cumsum(copies[order]), wanted + 0.5))
    return sizes[order[min(place, len(order) - 1)]]


def quantile_errors(
    problem: Problem, found: Proven, bread: Uncertainty, clustered: bool, weighted: bool
) -> tuple[Uncertainty | None, list[Note]]:
    """The covariance in `bread`'s whitened terms, which are the problem's over √W."""
    (answer, optimum, _), tally, rank, q = found, problem.tally, problem.terms, problem.q
    if optimum.sums[ON_PLANE] - rank > problem.band_rows / 2:
        cause = "Many rows lie exactly on the plane, so the residuals have no density there"
        return None, [Note(f"{cause} and standard errors are undefined.")]
    # The rows that the plane was drawn through say nothing about the density, so they are given
    # the average. Of a row seen several times, the other copies do count.
    band = optimum.band.sample
    sizes, copies = np.abs(optimum.residuals), band.counts / band.chance
    drawn = np.where(sizes == 0, copies * (rank / max(copies[sizes == 0].sum(), rank)), 0.0)
    width = _kernel_width(sizes, copies - drawn, math.floor(problem.band_rows), rank)
    inside = np.flatnonzero(sizes < width)
    sizes, copies, drawn = sizes[inside] / width, copies[inside], drawn[inside]
    too_few = "Too few rows lie near the plane to give {} standard error."
    if (copies - drawn).sum() <= rank:
        return None, [Note(too_few.format("any term a"))]
    terms, (centre, matrix, intercept) = optimum.band.terms[:, inside], problem.whitening
    # The terms were measured from the centre as rounded, and the bread is about the true one.
    terms[int(intercept) :] -= (((bread.origin - centre) + bread.mean)[:-1] @ matrix)[:, None]
    weights, narrowing = (band.loss / band.counts)[inside] / tally.weight, np.ones(1)
    for _ in range(_ADAPTATIONS):
        kernel = 0.75 * np.maximum(1 - (sizes / narrowing) ** 2, 0.0) / narrowing
        kernel *= 1 - drawn / copies
        kernel = weights * (kernel + (kernel @ copies) / (tally.nobs - rank) * drawn / copies)
        hessian = (terms * (kernel * copies)) @ terms.T
        values, axes, _ = lapack.dsyevd(hessian)
        if not intercept or values[0] <= _SINGULAR * values[-1]:
            break
        # Under a linear quantile model 1/f is linear too, and H⁻¹ gives its coefficients.
        spreads = (axes @ (axes[0] / values) * hessian[0, 0]) @ terms
        if spreads.min() > _QUIET:
            break
        narrowing = np.clip(spreads / _QUIET, _NARROWEST, 1.0)
    # The bread's first term is always the level, even without an intercept.
    known, first = values > _SINGULAR * values[-1], 0 if intercept else 1
    embedded = np.zeros((first + rank, rank))
    embedded[first:] = axes
    inverse = (embedded[:, known] / values[known]) @ embedded[:, known].T
    # At the median every sign has the same size, whatever the model.
    minority = tally.nobs * min(q, 1 - q)
    trust = 0.0 if q == 0.5 else minority / (minority + _SIGNS_PER_TERM * rank)
    notes: list[Note] = []
    if clustered or weighted or trust:
        signs = _Signs(answer.plane, q, optimum.rounding, 1 / math.sqrt(tally.weight))
        influence, kind = partial(signs.sizes, trust), "hc0"
        if clustered:
            influence = partial(signs.balanced, problem.whitening, optimum.balance(q))
            kind = "cluster"
        bread, notes = sandwich(bread, influence, kind, 0, problem.source, tally.nobs, rank)
        assert bread.middle is not None
        middle, scale = bread.middle @ inverse, width / signs.unit
    else:
        middle, scale = inverse[None], width * math.sqrt(q * (1 - q))
    label = bread.label if clustered else "sandwich (Hall-Sheather)"
    blind = None if known.all() else embedded[:, ~known].T
    errors = bread._replace(middle=middle, scale=np.array([scale]), blind=blind, label=label)
    roots = errors.coefficient_roots(problem.source.schema.base)[0]
    shares = kernel * np.square((inverse @ roots)[first:].T @ terms)
    support = np.square(shares @ copies) >= _FEWEST_ROWS * (np.square(shares) @ copies)
    if blind is not None or not support.all():
        errors = errors._replace(unsupported=np.flatnonzero(~support))
        notes.append(Note(too_few.format("every term a")))
    return errors, notes
