"""Standard errors of a quantile plane: the sandwich H⁻¹ J H⁻¹, with H from `density`.

J = Σ (w·ρ'(r))²·zzᵀ uses the rows' own sides, so that it holds where the quantile is not linear.
With clusters, scores are summed and stretched as for least squares. The stretch (I - H_g H⁻¹)⁻¹ is
taken at an equal density for all rows, where H_g H⁻¹ is the cluster's leverage in least squares: one
cluster has too few rows near the plane to show its own.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.covariance.sandwich import CLUSTER_TYPES, sandwich
from leastwise.estimators.quantile.density import curvature
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.proof import Proven
from leastwise.estimators.quantile.samples import REACH, Whitening
from leastwise.estimators.quantile.sifting import ON_PLANE
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block
from leastwise.rows.panel import chunks
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.support.errors import Note

# With this many rows for each term on the rarer side of the plane, their pattern is half believed.
_SIGNS_PER_TERM = 5
# The side of a row of this leverage is believed half as much, or errors would jump as it is crossed.
_SWAYING = 0.05
_FEW_TIES = 3  # So many rows beyond those that fix the plane may lie on it by chance.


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

    def sizes(self, trust: float, n: int, block: Block) -> Floats:
        """The size of ρ'(r). Its square averages q(1 - q) wherever the quantile is truly linear.
        `trust` is the share that is taken from the row's own side instead."""
        plane, q, rounding, unit = self
        if q == 0.5:  # Every sign has the same size, whatever the model.
            return np.full((block.rows, 1), unit * math.sqrt(q * (1 - q)))
        residuals = read_residuals(block, plane)[:, 0]
        squares = (1 - q) * (residuals < -rounding) - q * (residuals > rounding)
        leverages = np.square(block.extras[REACH], dtype=np.float64) / n
        squares /= 1 + np.square(leverages / _SWAYING)
        return unit * np.sqrt(q * (1 - q) + trust * (1 - 2 * q) * squares)[:, None]


def too_few_beyond(problem: Problem) -> list[Note]:
    """The reason that there are no errors, if the quantile lies past what the rows can show."""
    if problem.minority >= 1 - 1e-9 and problem.tally.nobs > problem.terms + 1:
        return []
    return [Note("Too few rows lie beyond the plane to give any term a standard error.")]


def sandwich_errors(
    problem: Problem, found: Proven, bread: Uncertainty, kind: str, weighted: bool
) -> tuple[Uncertainty | None, list[Note]]:
    """The covariance in `bread`'s whitened terms, which are the problem's over √W. `kind` is
    "sandwich" or a cluster type."""
    (answer, optimum, _), tally, rank, q = found, problem.tally, problem.terms, problem.q
    ties, bend = optimum.sums[ON_PLANE] - rank, None
    if ties <= max(problem.band_rows / 2, _FEW_TIES):
        bend = curvature(problem, found, bread)
    if bend is None:
        cause = "Many rows lie exactly on the plane" if ties else "Too few rows lie near the plane"
        return None, [Note(f"{cause} to show a density there, so standard errors are undefined.")]
    trust = problem.minority / (problem.minority + _SIGNS_PER_TERM * rank)
    notes, label = list[Note](), "sandwich (Hall-Sheather)"
    if kind in CLUSTER_TYPES or weighted or q != 0.5:
        signs = _Signs(answer.plane, q, optimum.rounding, 1 / math.sqrt(tally.weight))
        if kind in CLUSTER_TYPES:
            influence = partial(signs.balanced, problem.whitening, optimum.balance(q))
            bread, notes = sandwich(bread, influence, kind, 0, problem.source, tally.nobs, rank)
            label = bread.label
        else:
            influence = partial(signs.sizes, trust, tally.nobs)
            bread, _ = sandwich(bread, influence, "hc0", 0, problem.with_reach, tally.nobs, rank)
            bread = bread._replace(blind=None)
        assert bread.middle is not None
        middle, scale = bread.middle @ bend.inverse, bend.unit / signs.unit
    else:
        middle, scale = bend.inverse[None], bend.unit * math.sqrt(q * (1 - q))
    errors = bread._replace(middle=middle, scale=np.array([scale]), label=label)
    if len(bend.blind):
        blind = bend.blind if errors.blind is None else np.vstack([errors.blind, bend.blind])
        errors = errors._replace(blind=blind)
        notes.append(Note("Some terms rest on too few rows to have a standard error."))
    return errors, notes
