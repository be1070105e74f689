"""Standard errors of a quantile plane: the sandwich H⁻¹ J H⁻¹, with H from `density`.

For independent rows, J is from `sides`. With clusters, scores are summed and stretched as for least
squares. The stretch (I - H_g H⁻¹)⁻¹ is taken at an equal density for all rows, where H_g H⁻¹ is the
cluster's leverage in least squares: one cluster has too few rows near the plane to show its own.
"""

import math
from functools import partial

import numpy as np

from leastwise.covariance.sandwich import CLUSTER_TYPES, sandwich
from leastwise.estimators.quantile.density import Curvature, curvature
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.proof import Proven
from leastwise.estimators.quantile.samples import Whitening
from leastwise.estimators.quantile.scanning import ON_PLANE
from leastwise.estimators.quantile.sides import Fitted
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block
from leastwise.rows.panel import chunks
from leastwise.rows.residuals import read_residuals
from leastwise.support.errors import Note

_FEW_TIES = 3  # So many rows beyond those that fix the plane may lie on it by chance.
_ONE_ROW = 1 - 1e-9  # Allows for the rounding of q times the rows.
# How much of a row's squared skewness a cluster's score is taken to keep. All of it would suit
# clusters of identical rows, and make other intervals a third too wide.
_KEPT_SKEWNESS = 0.5


def _balanced_signs(
    fitted: Fitted, whitening: Whitening, balance: Floats, unit: float, block: Block
) -> Floats:
    """ρ'(r) times a `unit`, made to sum to zero as residuals do by the rows on the plane, so that a
    cluster with a term of its own shows no noise."""
    residuals, (centre, matrix, intercept) = read_residuals(block, fitted.plane), whitening
    signs, tied = fitted.q - (residuals < 0), np.flatnonzero(np.abs(residuals) <= fitted.rounding)
    level, slopes = balance[0] if intercept else 0.0, matrix @ balance[int(intercept) :]
    for rows, _, columns in chunks(block.take(tied), centre=(centre, np.zeros(len(centre)))):
        signs[tied[rows], 0] = level + slopes @ columns[:-1]
    return unit * signs


def too_few_beyond(problem: Problem) -> list[Note]:
    """The reason that there are no errors, if the quantile lies past what the rows can show."""
    if problem.minority >= _ONE_ROW and problem.tally.nobs > problem.terms + 1:
        return []
    return [Note("Too few rows lie beyond the plane to give any term a standard error.")]


def independent_errors(bread: Uncertainty, bend: Curvature, q: float) -> Uncertainty:
    """The sandwich for independent rows, if J is q(1 - q) in whitened terms."""
    origin, mean, level_root, inverse, _, df = bread[:6]
    scale, label = np.array([bend.unit * math.sqrt(q * (1 - q))]), "sandwich (Hall-Sheather)"
    return Uncertainty(origin, mean, level_root, inverse, scale, df, label, bend.inverse[None])


def _allowing_for_skew(bias: Floats, q: float) -> Floats:
    """Away from the median, the few clusters that lie beyond the plane make the scores skewed, and a t
    interval too short. Its variance then grows by the squared skewness over the number of clusters
    behind a contrast, whose inverse is about the jackknife's excess."""
    means, axes = np.linalg.eigh(bias.T @ bias)
    skewness = _KEPT_SKEWNESS * (1 - 2 * q) ** 2 / (q * (1 - q))
    means /= 1 + skewness * np.maximum(means - 1, 0.0)
    return np.ascontiguousarray((axes * np.sqrt(means)).T)


def sandwich_errors(
    problem: Problem, found: Proven, bread: Uncertainty, kind: str
) -> tuple[Uncertainty | None, list[Note]]:
    """The covariance in `bread`'s whitened terms, which are the problem's over √W. `kind` is
    a cluster type, or "sandwich", whose middle has yet to be multiplied by the root of J."""
    (answer, optimum, _), tally, rank, q = found, problem.tally, problem.terms, problem.q
    ties, bend = optimum.sums[ON_PLANE] - rank, None
    if ties <= max(problem.band_rows / 2, _FEW_TIES):
        bend = curvature(problem, found, bread)
    if bend is None:
        cause = "Many rows lie exactly on the plane" if ties else "Too few rows lie near the plane"
        return None, [Note(f"{cause} to show a density there, so standard errors are undefined.")]
    if kind in CLUSTER_TYPES:
        unit, fitted = 1 / math.sqrt(tally.weight), Fitted(q, answer.plane, optimum.rounding)
        influence = partial(_balanced_signs, fitted, problem.whitening, optimum.balance(q), unit)
        bread, notes = sandwich(bread, influence, kind, 0, problem.source, tally.nobs, rank)
        assert bread.middle is not None
        middle, scale = bread.middle @ bend.inverse, np.array([bend.unit / unit])
        errors = bread._replace(middle=middle, scale=scale)
        if errors.bias is not None and kind != "cr2" and q != 0.5:
            errors = errors._replace(bias=_allowing_for_skew(errors.bias, q))
    else:
        errors, notes = independent_errors(bread, bend, q), []
    if bend.blind is not None:
        blind = bend.blind if errors.blind is None else np.vstack([errors.blind, bend.blind])
        errors = errors._replace(blind=blind)
        notes.append(Note("Some terms rest on too few rows to have a standard error."))
    return errors, notes
