"""Standard errors of a quantile plane: Powell's sandwich H⁻¹ J H⁻¹.

H = Σ w·f(0)·zzᵀ needs the density of the residuals at zero. It is estimated with Epanechnikov's
kernel over the rows nearest the plane, as many as Hall and Sheather's bandwidth says.
J = Σ (w·ρ'(r))²·zzᵀ uses the rows' own sides, so that it holds where the quantile is not linear.
"""

import math
from functools import partial
from statistics import NormalDist

import numpy as np
from scipy.linalg import lapack

from leastwise.covariance.sandwich import sandwich
from leastwise.estimators.quantile.pinball import Optimum
from leastwise.estimators.quantile.samples import CHANCE, COUNT, LOSS, Whitening
from leastwise.estimators.quantile.sifting import ON_PLANE
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Source
from leastwise.rows.moments import Tally
from leastwise.rows.panel import chunks
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.support.errors import Note

_NORMAL = NormalDist()
# Epanechnikov's kernel smooths as much as a flat one when it is this much wider.
_KERNEL_WIDTH = 1.27
# A coefficient whose density rests on fewer rows than this has no standard error.
_FEWEST_ROWS = 2.5
_SINGULAR = 1e-10
# With this many rows for each term on the rarer side of the plane, their pattern is half believed.
_SIGNS_PER_TERM = 5
# Where the noise is under this share of the usual, the kernel would smooth over its whole
# distribution, so it is narrowed in proportion.
_QUIET, _NARROWEST, _ADAPTATIONS = 0.4, 0.02, 4


def band_rows(n: int, q: float) -> float:
    """How many rows the kernel covers: Hall and Sheather's rate, for 95% intervals."""
    z = _NORMAL.inv_cdf(q)
    shape = 1.5 * _NORMAL.pdf(z) ** 2 / (2 * z * z + 1)
    half = (_NORMAL.inv_cdf(0.975) ** 2 * shape / n) ** (1 / 3)
    return 2 * n * min(_KERNEL_WIDTH * half, 0.9 * min(q, 1 - q))


def _balance(optimum: Optimum, q: float) -> Floats:
    """c such that ρ' = c·z in the rows on the plane cancels the pull of all the others."""
    tied = optimum.band_residuals == 0
    terms, facts = optimum.band_terms[:, tied], optimum.band.facts[:, tied]
    weights = facts[LOSS] / facts[CHANCE]
    others = optimum.pull - terms @ (weights * (q - optimum.band_below[tied]))
    return -np.linalg.lstsq((terms * weights) @ terms.T, others)[0]


def _signs(
    block: Block,
    plane: Plane,
    q: float,
    rounding: float,
    unit: float,
    whitening: Whitening,
    balance: Floats,
) -> Floats:
    """ρ'(r). It sums to zero as residuals do, so a cluster with a term of its own shows no noise."""
    residuals, (centre, matrix, intercept) = read_residuals(block, plane), whitening
    signs, tied = q - (residuals < 0), np.flatnonzero(np.abs(residuals) <= rounding)
    slopes = matrix @ balance[int(intercept) :]
    for rows, _, columns in chunks(block.take(tied), centre=(centre, np.zeros(len(centre)))):
        signs[tied[rows], 0] = balance[0] * intercept + slopes @ columns[:-1]
    return unit * signs


def _sign_sizes(
    block: Block, plane: Plane, q: float, rounding: float, unit: float, trust: float
) -> Floats:
    """The size of each row's ρ'(r). Its square averages q(1 - q) wherever the quantile is truly
    linear, and `trust` is the share that is taken from the row's own side instead."""
    if not trust:
        return np.full((block.rows, 1), unit * math.sqrt(q * (1 - q)))
    residuals = read_residuals(block, plane)
    below, on, above = unit * np.sqrt(q * (1 - q) + trust * (1 - 2 * q) * np.array([1 - q, 0, -q]))
    return np.where(residuals < -rounding, below, np.where(residuals > rounding, above, on))


def quantile_errors(
    optimum: Optimum,
    bread: Uncertainty,
    plane: Plane,
    q: float,
    clustered: bool,
    weighted: bool,
    tally: Tally,
    source: Source,
) -> tuple[Uncertainty | None, list[Note]]:
    """The covariance in `bread`'s whitened terms, which are the optimum's over √W."""
    terms, facts = optimum.band_terms, optimum.band.facts
    balance = _balance(optimum, q) if clustered else np.empty(0)
    rank, wanted = len(terms), band_rows(tally.nobs, q)
    if optimum.sums[ON_PLANE] - rank > wanted / 2:
        cause = "Many rows lie exactly on the plane, so the residuals have no density there"
        return None, [Note(f"{cause} and standard errors are undefined.")]
    # The rows that the plane was drawn through say nothing about the density, so they are given
    # the average. Of a row seen several times, the other copies do count.
    sizes, copies = np.abs(optimum.band_residuals), facts[COUNT] / facts[CHANCE]
    drawn = np.where(sizes == 0, copies * (rank / max(copies[sizes == 0].sum(), rank)), 0.0)
    # Each row is at least one copy, so the kernel ends among this many of the nearest.
    last = min(math.floor(wanted) + rank + 1, len(sizes) - 1)
    nearest = np.flatnonzero(sizes <= np.partition(sizes, last)[last])
    order = nearest[np.argsort(sizes[nearest])]
    place = int(np.searchsorted(np.cumsum((copies - drawn)[order]), math.floor(wanted) + 0.5))
    width = sizes[order[min(place, len(order) - 1)]]
    inside = np.flatnonzero(sizes < width)
    too_few = "Too few rows lie near the plane to give {} standard error."
    if (copies - drawn)[inside].sum() <= rank:
        return None, [Note(too_few.format("any term a"))]
    terms = terms[:, inside]
    sizes = sizes[inside] / width
    copies = copies[inside]
    drawn = drawn[inside]
    centre, matrix, intercept = optimum.whitening
    # The terms were measured from the centre as rounded, and the bread is about the true one.
    terms[int(intercept) :] -= (((bread.origin - centre) + bread.mean)[:-1] @ matrix)[:, None]
    weights, narrowing = (facts[LOSS] / facts[COUNT])[inside] / tally.weight, np.ones(1)
    for _ in range(_ADAPTATIONS):
        kernel = (
            0.75 * np.maximum(1 - (sizes / narrowing) ** 2, 0.0) / narrowing * (1 - drawn / copies)
        )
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
    known = values > _SINGULAR * values[-1]
    first = 1 + bread.inverse.root.shape[1] - rank
    embedded = np.zeros((first + rank, rank))
    embedded[first:] = axes
    inverse = (embedded[:, known] / values[known]) @ embedded[:, known].T
    notes: list[Note] = []
    spread, unit = math.sqrt(q * (1 - q)), 1 / math.sqrt(tally.weight)
    # At the median every sign has the same size, whatever the model.
    minority = tally.nobs * min(q, 1 - q)
    trust = 0.0 if q == 0.5 else minority / (minority + _SIGNS_PER_TERM * rank)
    if clustered or weighted or trust:
        signs = partial(_sign_sizes, trust=trust)
        if clustered:
            signs = partial(_signs, whitening=optimum.whitening, balance=balance)
        influence = partial(signs, plane=plane, q=q, rounding=optimum.rounding, unit=unit)
        bread, notes = sandwich(
            bread, influence, "cluster" if clustered else "hc0", 0, source, tally.nobs, rank
        )
        assert bread.middle is not None
        middle, scale = bread.middle @ inverse, width / unit
    else:
        middle, scale = inverse[None], width * spread
    label = bread.label if clustered else "sandwich (Hall-Sheather)"
    blind = None if known.all() else embedded[:, ~known].T
    errors = bread._replace(
        middle=middle,
        scale=np.array([scale]),
        blind=blind,
        label=label,
    )
    shares = kernel * np.square(
        (inverse @ errors.coefficient_roots(source.schema.base)[0])[first:].T @ terms
    )
    support = np.square(shares @ copies) >= _FEWEST_ROWS * (np.square(shares) @ copies)
    if blind is not None or not support.all():
        errors = errors._replace(unsupported=np.flatnonzero(~support))
        notes.append(Note(too_few.format("every term a")))
    return errors, notes
