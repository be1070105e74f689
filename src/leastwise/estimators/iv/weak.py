"""Anderson and Rubin's tests, which hold however weak the instruments are.

If β is right, y - Dβ has nothing left for the instruments to explain. Write it as Ba, for the responses
B = [the fit's residuals, D] and a = (1, b - β). In whitened terms the regression of B on [W Z] has the
coefficients G, and those of Ba have a covariance V(a) that is quadratic in a. The statistic is

    (G_z a)ᵀ V(a)⁻¹ (G_z a)

A restriction that involves W adds its own direction to those of Z. Whatever the restrictions leave
free is chosen to make the statistic least, and costs a degree of freedom.
"""

import math
from functools import partial
from itertools import combinations_with_replacement
from operator import add
from typing import Annotated, NamedTuple

import numpy as np
from scipy import linalg
lazy from scipy.optimize import elementwise

from leastwise.covariance.leverage import read_leverage
from leastwise.estimators.iv.joint import Joint, Regression
from leastwise.estimators.iv.least import least_statistic
from leastwise.estimators.iv.second import Stage
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.hypotheses import WaldTest, chi2_as_test, degrees_along, noise_along
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.fields import Count, below, finite, shape
from leastwise.rows.moments import column_norms

# The noise of a first stage that is exact counts as this share of the column.
_LEAST_NOISE = 1e-6
_SINGULAR = 1e-10  # A direction with this share of the largest variance has none.
# Values are tried at so many angles, and then ever nearer to the best or the worst of them.
_ANGLES, _NEARER, _ZOOMS = 33, 12, 5
# The uncertainty of a covariance is allowed for once it moves the statistic by this share of its spread.
_NOTICEABLE = 0.05
# A direction of W hardly moves the joint degrees of freedom of more instruments than this, and its own
# are counted in any case. So all hypotheses share those of the instruments, which are slow to find.
_MANY = 30


class ReducedForm(NamedTuple):
    """The regression of B / `units` on [W Z]. `errors` are for each Bᵢ + Bⱼ with i ≤ j, which is how a
    sandwich that treats one response at a time gives the covariances between them."""

    errors: Uncertainty
    coef: Annotated[Floats, shape("directions", "1+endogenous"), finite]  # G.
    units: Annotated[Floats, shape("1+endogenous"), finite]
    places: Annotated[tuple[Count, ...], shape("endogenous")]  # Of D, among the fit's predictors.
    exogenous: Annotated[Count, below("predictors")]  # The number of columns in W.

    @property
    def instruments(self) -> int:
        """The number of independent instruments."""
        return int(np.count_nonzero(self.errors.inverse.reach[self.exogenous :]))

    def covariances(self, directions: Floats) -> Floats:
        """V along some whitened directions, with V(a) = Σ aᵢaⱼV[i, j]."""
        images = noise_along(self.errors, directions) * self.errors.scale[:, None, None]
        count, size = len(self.units), directions.shape[1]
        pairs, blocks = np.triu_indices(count), np.empty((count, count, size, size))
        blocks[pairs] = blocks[pairs[::-1]] = images.mT @ images
        own = blocks[range(count), range(count)] / 4
        return (blocks - own[:, None] - own[None]) / 2

    def along_instruments(self) -> Floats:
        """The whitened directions of Z, as columns."""
        size = 1 + len(self.coef)
        return np.eye(size, self.instruments, self.instruments - size)

    def correlation(self) -> float:
        """The multiple correlation of the second stage's noise with the first stages'."""
        noise = np.einsum("ijkk->ij", self.covariances(self.along_instruments()))
        if not (np.isfinite(noise).all() and noise[0, 0] > 0):
            return 1.0
        explained = noise[0, 1:] @ np.linalg.pinv(noise[1:, 1:], rtol=_SINGULAR) @ noise[1:, 0]
        return math.sqrt(min(abs(explained) / noise[0, 0], 1.0))


def reduced_form(joint: Joint, first: list[Regression], stage: Stage, target: int) -> ReducedForm:
    """What the tests of one target need."""
    roles, sizes = joint.roles, [stage.estimate.answer.residual[target]]
    for own in (first[j].estimate for j in stage.kept):
        sizes.append(max(own.answer.residual[0], _LEAST_NOISE * own.variation[0]))
    units = np.array(sizes) / math.sqrt(joint.moments.tally.nobs)
    residuals = joint.residuals_as_sums(stage.plane)[:, [target]]
    columns = joint.columns_as_sums([roles.endogenous[j] for j in stage.kept])
    units = np.ldexp(1.0, np.frexp(units)[1])  # So that dividing by them is exact.
    alone = np.concatenate([residuals, columns], axis=1) / units[:, None]
    pairs = list(combinations_with_replacement(range(len(units)), 2))
    sums = np.stack([alone[:, i] + alone[:, j] for i, j in pairs], axis=1)
    view = joint.computed(roles.explaining, sums, stage.plane.origin)
    factor, estimate = joint.regression(view)
    assert estimate.uncertainty is not None
    coef = factor.basis(in_order=True).projection[:, [i == j for i, j in pairs]] / 2
    places = tuple(len(roles.exogenous) + j for j in stage.kept)
    form = ReducedForm(estimate.uncertainty, coef, units, places, len(roles.exogenous))
    if joint.covariance.startswith("hc"):
        return _with_few_rows(form, view, joint.covariance)
    return form


def read_squared_leverages(block: Block, errors: Uncertainty) -> float:
    """Σ h² over the rows and their copies."""
    return float(np.nansum(read_leverage(block, errors) ** 2 * block.copies()))


def _with_few_rows(form: ReducedForm, view: Source, kind: str) -> ReducedForm:
    """An HC covariance of many instruments is uncertain, and its inverse too large. As for clusters,
    Hotelling's law allows for that, with the degrees of freedom that equal noise would give it."""
    errors, count = form.errors, form.instruments
    inverse = errors.inverse._replace(root=errors.inverse.root[:, -count:])
    reader = partial(
        read_squared_leverages, errors=errors._replace(inverse=inverse, level_root=0.0)
    )
    share = 0.5 if kind == "hc3" else 1.0  # HC3's own inflation makes up the other half.
    df = min(count * (count + 1) / (2 * share * view.run(Pass(reader, add))), errors.df)
    if count * math.sqrt(count / 2) < _NOTICEABLE * df:
        return form
    return form._replace(errors=errors._replace(df=df, wishart=True))


class Hypothesis:
    """That some linear functions of the coefficients differ from their estimates by given amounts.

    The functions are as `Uncertainty.coefficient_functions` gives them. The unknowns are x = (a, e),
    where e is the noise along the directions of W that the functions involve.
    """

    def __init__(self, form: ReducedForm, levels: Floats, points: Floats) -> None:
        errors, count, instruments = form.errors, len(form.units), form.instruments
        padded = np.zeros((len(errors.inverse.root), len(levels)))
        padded[: form.exogenous] = points[: form.exogenous]
        whitened = errors.whiten(levels, padded)
        whitened[-instruments:] = 0.0
        lengths = column_norms(whitened)
        of_w = linalg.orth(whitened[:, lengths > 0] / lengths[lengths > 0])
        of_z, explained = form.along_instruments(), form.coef[-instruments:]
        if errors.middle is None:  # The noise is alike in every direction, so G_z's own will do.
            axes, explained = np.linalg.qr(explained)
            of_z = of_z @ axes
        directions = np.hstack([of_z, of_w])
        self._moments = linalg.block_diag(explained, np.eye(of_w.shape[1]))
        self._restrictions = np.hstack([whitened[1:].T @ form.coef, -whitened.T @ of_w])
        self._restrictions[:, 1:count] -= points[list(form.places)].T / form.units[1:]
        self._restrictions *= form.units[0]
        self._errors, self._count = errors, instruments - (count - 1) + len(levels)
        noise, main = form.covariances(directions), of_z if instruments > _MANY else directions
        self._df = min(degrees_along(errors, own) for own in (main, of_w) if own.size)
        self.is_defined = bool(np.isfinite(noise).all()) and not any(
            errors.undefined(directions, directions)
        )
        if self.is_defined:
            sizes = np.linalg.eigvalsh(np.einsum("iikl->kl", noise))
            self.is_defined = bool(sizes[0] > _SINGULAR * sizes[-1])
            self._noise = noise

    def test(self, gaps: Floats) -> WaldTest:
        """The test of each row of `gaps`, which has each function's value less its estimate."""
        if not self.is_defined:
            return chi2_as_test(np.full(len(gaps), np.nan), self._count, self._df, self._errors)
        restrictions = np.repeat(self._restrictions[None], len(gaps), axis=0)
        restrictions[:, :, 0] -= gaps
        restrictions /= np.abs(restrictions).max(axis=2, keepdims=True)
        free = np.linalg.svd(restrictions)[2][:, gaps.shape[1] :].mT
        of_a, is_classical = free[:, : len(self._noise)], self._errors.middle is None
        least = least_statistic(self._moments @ free, of_a, self._noise, is_classical)
        return chi2_as_test(least, self._count, self._df, self._errors)

    def accepted(self, level: float, unit: float) -> list[tuple[float, float]]:
        """The intervals of gaps that the test of one function accepts. Gaps are sought as
        `unit`·tan(angle), so that both ends of the line are tried too."""

        def tried(angles: Floats) -> Floats:
            statistic, pvalue, _, _ = self.test(unit * np.tan(angles)[:, None])
            return np.array([angles, statistic, np.subtract(pvalue, 1 - level)])

        found = tried(np.linspace(-np.pi / 2, np.pi / 2, _ANGLES))
        for zooms_left in reversed(range(1 + _ZOOMS)):
            angles, statistics, slacks = found
            inside = slacks > 0
            if inside.any() != inside.all() or not zooms_left:
                break
            nearest = statistics.argmax() if inside[0] else statistics.argmin()
            around = angles[max(nearest - 1, 0) : nearest + 2]
            more = tried(np.linspace(around[0], around[-1], _NEARER)[1:-1])
            found = np.unique(np.hstack([found, more]), axis=1)
        turns = np.flatnonzero(inside[1:] != inside[:-1])
        ends = []
        if len(turns):
            brackets = angles[turns], angles[turns + 1]
            close = {"xatol": 1e-12}
            roots = elementwise.find_root(lambda own: tried(own)[2], brackets, tolerances=close).x
            # There is none if an end of the bracket is within rounding of it.
            nearer = np.where(np.abs(slacks[turns]) < np.abs(slacks[turns + 1]), *brackets)
            ends = (unit * np.tan(np.where(np.isnan(roots), nearer, roots))).tolist()
        ends = [*([-math.inf] if inside[0] else []), *ends, *([math.inf] if inside[-1] else [])]
        return list(zip(ends[::2], ends[1::2], strict=True))
