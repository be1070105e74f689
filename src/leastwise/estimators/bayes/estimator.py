"""Maximum a posteriori: minimise Σ (r/σ)² + (w - μ)ᵀS⁻¹(w - μ).

With S = LLᵀ the prior is a set of rows, σL⁻¹w ≈ σL⁻¹μ. The posterior is least squares on the
data's moments merged with those rows.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack, cast

import numpy as np

from leastwise.estimators.bayes.evidence import Evidence, Scales
from leastwise.estimators.bayes.posterior import Posterior, SavedPrior, posterior_of
from leastwise.estimators.bayes.prior import Anchor, Gaussian, Prior
from leastwise.estimators.ridge import ridge_filters
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import CommonWithSigma, Data
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.accuracy import Answer, with_intercept
from leastwise.linalg.conditioning import Inverse
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor, factor_of
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.spectrum import Spectrum, decompose
from leastwise.linalg.summary import extended, summarise
from leastwise.linalg.uncertainty import LowRankUncertainty
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Schema, Source
from leastwise.rows.fields import require
from leastwise.rows.householder import merge_moments
from leastwise.rows.moments import Moments, Tally, column_norms
from leastwise.rows.survey import FRACTION, HIGH, LOW, MEAN, ORIGIN, blank_survey
from leastwise.support.errors import InputError, Note, listing
from leastwise.support.limits import require_room
from leastwise.support.threads import serial_blas

_NO_BELIEF = Prior()
_LEAST_RATIO = 1e-5
_VANISHING = {
    "prior": "The evidence is greatest with no slopes at all, so they are held at the prior mean "
    "and their intervals are too narrow. Give lw.bayes a prior with `sd`.",
    "noise": "The evidence is greatest with no noise at all, so intervals are too narrow. "
    "Give more rows, or give lw.bayes the `sigma`.",
}


def _as_repeats(tally: Tally, schema: Schema) -> Tally:
    """Count each row as often as its weight says. Weights that add up to too few rows to show the
    noise, as shares of one do, cannot be counts: each row then counts once."""
    enough = min(tally.rows, len(schema.predictors) + schema.intercept + 1)
    seen: Any = tally.weight if tally.weight >= enough else tally.rows
    return tally._replace(nobs=seen, log_weight=0.0)


class BayesFit(Fit):
    """A posterior."""

    log_evidence: float
    prior_sd: float  # If it was estimated.

    @property
    def prior(self) -> Prior:
        """The prior that the fit was given."""
        prior = cast(Bayes, self.spec).prior
        if isinstance(prior, Posterior) and prior.encoder is None:  # It is not saved twice.
            return Posterior(prior.mean, prior.cov, prior.factored, self.encoder)
        return prior

    @cached_property
    def posterior(self) -> Prior:
        """The posterior, as the prior of a later fit."""
        with serial_blas:
            return posterior_of(self.solution, self.encoder)


@dataclass(frozen=True)
class Bayes(Spec[BayesFit]):
    """A Gaussian prior and Gaussian noise. A scale that is not given maximises the evidence."""

    known_noise: bool = False
    prior: SavedPrior = Prior()  # noqa: RUF009  It is immutable.
    repeats: bool = False  # Whether `weights` count rows, and may be fractions of one.
    kind, result, title = "bayes", BayesFit, "Bayesian regression"
    inference, headline = "credible", ("log_evidence",)

    def solve(self, source: Source) -> Solution:
        if len(source.schema.targets) > 1:
            raise InputError("bayes takes one response. Fit each in turn.")
        gaussian = self.prior.over(source.schema)
        return self._posterior(summarise(source, with_residual=True), gaussian)

    def update(self, earlier: Solution, source: Source) -> Solution:
        gaussian = self.prior.over(source.schema)
        return self._posterior(extended(earlier.moments, source), gaussian)

    def check(self, solution: Solution, schema: Schema) -> None:
        require(solution.uncertainty is not None and len(schema.targets) == 1, "is no posterior")
        gaussian = self.prior.over(schema)
        require(len(gaussian.informed) == len(gaussian.mean), "does not match its prior")

    def _scales(self, evidence: Evidence, gaussian: Gaussian) -> Scales:
        noise, prior = 1.0 if self.known_noise else None, None if gaussian.root is None else 1.0
        if noise and prior:
            return Scales(noise, prior)
        if evidence.free <= 0:
            return Scales(noise or math.nan, prior or math.nan)
        found = evidence.maximise(noise, prior)
        if not self.known_noise and 0 < len(evidence.values) < len(gaussian.informed):
            # With less noise than this, the prior would be lost in the rounding of the rows.
            least = _LEAST_RATIO * evidence.values[-1] * found.prior
            return Scales(least, found.prior, "noise") if found.noise < least else found
        return found

    def _posterior(self, factor: Factor, gaussian: Gaussian) -> Solution:
        moments, schema = factor.moments, factor.schema
        if self.repeats:
            moments = moments._replace(tally=_as_repeats(moments.tally, schema))
            factor = factor_of(moments, schema)
        diagonal = (gaussian.root is None or gaussian.root.ndim == 1) and gaussian.anchor is None
        if factor.has_low_rank and diagonal and len(gaussian.informed) == moments.predictors:
            estimate, evidence, scales = self._low_rank(moments, gaussian, schema)
        else:
            require_room(moments.predictors, moments.predictors)
            evidence = _evidence(moments, gaussian, schema)
            scales = self._scales(evidence, gaussian)
            factor = factor_of(moments := factor.triangular(), schema)
            estimate = _with_prior_rows(moments, gaussian, scales, evidence, schema)
        noise, prior, vanishing = scales
        used = float(ridge_filters(evidence.values / _ratio(scales, evidence), np.ones(1)).sum())
        used += moments.tally.nobs - evidence.free
        notes = [Note(_VANISHING[vanishing], warns=True)] if vanishing else []
        if math.isnan(noise + prior):
            notes.append(
                Note("There are too few rows to estimate a scale, so errors are undefined.")
            )
        elif gaussian.root is None:
            notes.append(
                Note(f"The prior's standard deviation, {prior:.4g}, maximises the evidence.")
            )
        notes += estimate.notes[bool(estimate.aliased) :]  # Aliasing has other advice here.
        if estimate.aliased:
            names = listing(["Intercept", *schema.predictors][j] for j in estimate.aliased)
            text = f"Neither the rows nor the prior determine {names}. Give them a prior, or more rows."
            notes.append(Note(text, warns=True))
        if self.known_noise:
            df = math.inf
        elif vanishing:
            df = evidence.free
        else:
            df = min(max(moments.tally.nobs - used, 1.0), evidence.free)
        assert estimate.uncertainty is not None
        uncertainty = estimate.uncertainty._replace(
            scale=np.array([noise if prior >= 0 else math.nan]),
            df=df,
            label=f"posterior, with {'known' if self.known_noise else 'estimated'} noise",
        )
        estimate = estimate._replace(
            variation=moments.variation,
            parameters=used,
            uncertainty=uncertainty,
            notes=tuple(notes),
        )
        details = {
            "log_evidence": evidence.log(noise, prior) if noise > 0 and prior >= 0 else math.nan,
            "prior_sd": prior if gaussian.root is None else math.nan,
        }
        return finish(
            factor, estimate, details, scale=None if self.known_noise else np.array([noise])
        )

    def _low_rank(
        self, moments: Moments, gaussian: Gaussian, schema: Schema
    ) -> tuple[Estimate, Evidence, Scales]:
        """Ridge in units of the prior's standard deviations, with no p × p matrix."""
        order = np.argsort(gaussian.informed)
        mean = gaussian.mean[order]
        sd = np.ones(len(order)) if gaussian.root is None else gaussian.root[order]
        shifted = moments
        if mean.any():
            shifted = moments._replace(
                factor=np.c_[moments.triangle, moments.projection[:, 0] - moments.triangle @ mean]
            )
        tally, factor = moments.tally, factor_of(shifted, schema)
        factor.scales = 1 / sd
        constant = (tally.log_weight - schema.intercept * math.log(tally.weight)) / 2

        def fitted(spectrum: Spectrum) -> tuple[Evidence, Scales, float]:
            parts = spectrum.values, spectrum.image[:, 0], float(spectrum.leftover[0])
            evidence = Evidence(*parts, tally.nobs - schema.intercept, constant)
            scales = self._scales(evidence, gaussian)
            return evidence, scales, _ratio(scales, evidence)

        spectrum = factor.spectrum(lambda s: fitted(s)[2] ** 2 + s.values.min(initial=np.inf) ** 2)
        evidence, scales, ratio = fitted(spectrum)
        filters = ridge_filters(spectrum.values, np.array([ratio**2]))
        plane, coef = plane_through_means(moments, mean + spectrum.slopes(filters), schema)
        directions, left = spectrum.directions(), ratio / np.hypot(spectrum.values, ratio)
        reach = np.sqrt(np.maximum(1 - np.square(directions) @ filters[:, 0], 0.0))
        inverse = Inverse(directions * np.sqrt(1 - left), ratio / sd, reach, 1.0)
        level = schema.intercept / math.sqrt(tally.weight)
        uncertainty = LowRankUncertainty(
            moments.origin, moments.mean, level, inverse, np.ones(1), math.inf, ""
        )
        rank, residual = len(spectrum.values) + schema.intercept, spectrum.residual(filters)
        error = with_intercept(spectrum.error(filters), coef, moments, schema)
        answer = Answer(plane, coef, residual, error)
        return Estimate(answer, residual, rank, rank, uncertainty=uncertainty), evidence, scales


def _ratio(scales: Scales, evidence: Evidence) -> float:
    """σ/β, the weight of the prior's rows. Where it is undefined, the data has no say anyway."""
    noise, prior, _ = scales
    if noise > 0 and prior > 0:
        return noise / prior
    return float(evidence.values[0]) if len(evidence.values) else 1.0


def _gap(anchor: Anchor, moments: Moments, schema: Schema) -> Floats:
    """The data's centre, measured from the anchor, largest parts first."""
    gap = schema.base - anchor.point[0]
    for own, other in zip(
        (moments.origin, moments.mean), (*anchor.point[1:], 0.0, 0.0), strict=False
    ):
        gap = gap + (own - other)
    return gap


def _evidence(moments: Moments, gaussian: Gaussian, schema: Schema) -> Evidence:
    """Whiten the informed terms, and integrate out the flat ones."""
    tally, (informed, mean, root, anchor) = moments.tally, gaussian
    rows, free, constant = moments.factor, tally.nobs, tally.log_weight / 2
    if anchor is not None:
        rows = np.vstack([rows, math.sqrt(tally.weight) * _gap(anchor, moments, schema)])
    elif schema.intercept:
        free, constant = free - 1, constant - math.log(tally.weight) / 2
    own, root = rows[:, informed], np.ones(1) if root is None else root
    columns = [own @ root if root.ndim == 2 else own * root]
    if anchor is not None:
        columns.append(np.eye(len(rows), 1, 1 - len(rows)) * math.sqrt(tally.weight) * anchor.sd)
    system = np.column_stack([*columns, rows[:, -1] - own @ mean])
    flat = np.delete(rows[:, :-1], informed, axis=1)
    if flat.size:
        sizes = column_norms(flat)
        left, values, _ = np.linalg.svd(flat / np.where(sizes > 0, sizes, 1.0), full_matrices=False)
        left = left[
            :, : min(max(math.ceil(free), 0), np.count_nonzero(values > 1e3 * EPSILON * values[0]))
        ]
        system, free = system - left @ (left.T @ system), free - left.shape[1]
        proper = left.shape[1] == len(sizes)
        constant -= np.log(values).sum() + np.log(sizes).sum() if proper else math.nan
    left, values, right = decompose(system[:, :-1])
    # A singular value within the rounding of the columns that make it is zero.
    rounding = 1e3 * EPSILON * column_norms(right * column_norms(np.column_stack(columns))[:, None])
    # Counting a row again adds no direction.
    most = min(math.ceil(free), tally.rows - round(tally.nobs - free))
    kept = np.flatnonzero(values > rounding)[: max(most, 0)]
    image = left[:, kept].T @ system[:, -1]
    rest = column_norms(system[:, -1:] - left[:, kept] @ image[:, None])[0]
    leftover = math.hypot(rest, moments.leftover[0]) if len(kept) < free else 0.0
    return Evidence(values[kept], image, leftover, free, float(constant))


def _with_prior_rows(
    moments: Moments, gaussian: Gaussian, scales: Scales, evidence: Evidence, schema: Schema
) -> Estimate:
    (informed, mean, root, anchor), predictors = gaussian, moments.predictors
    ratio, count = _ratio(scales, evidence), len(informed)
    if root is None or root.ndim == 1:
        precision = np.eye(count) * (ratio / (1.0 if root is None else root))
    else:
        sizes = column_norms(root.T)
        precision = ratio * np.linalg.inv(root / sizes[:, None]) / sizes
    rows = np.zeros((count, predictors + 1))
    rows[:, informed], rows[:, -1] = precision, precision @ mean
    survey, weight = blank_survey(predictors + 1, centred=False).copy(), 0.0
    if anchor is not None:
        weight = (ratio / anchor.sd) ** 2
        point = np.vstack([anchor.point, np.zeros((2, predictors + 1))])
        survey[ORIGIN], survey[MEAN] = (point[0] - schema.base) + point[1], point[2]
        survey[LOW] = survey[HIGH] = survey[ORIGIN] + survey[MEAN]
        survey[FRACTION] = moments.survey[FRACTION]
    tally = Tally(count + 1, count + 1, weight, 0.0, 0, 0, 0, {})
    merged = merge_moments(moments, Moments(tally, survey, rows, np.zeros(1)))
    if count == predictors:  # The prior settles any direction that is only the columns' rounding.
        schema = schema._replace(epsilon=np.full_like(schema.epsilon, EPSILON**2), inherited=None)
    estimate = Factor(merged, schema).least_squares("min_norm", known_noise=True)
    slopes = estimate.answer.plane.slopes
    gap = (moments.origin - merged.origin) + (moments.mean - merged.mean)
    off_centre = math.sqrt(moments.tally.weight) * (gap[-1] - slopes @ gap[:-1])
    residual = np.hypot(moments.residual(slopes), off_centre)
    return estimate._replace(answer=estimate.answer._replace(residual=residual))


@estimator
def bayes(
    X: Data, y: Data | None = None, *, prior: Prior | None = None, **common: Unpack[CommonWithSigma]
) -> BayesFit:
    """Bayesian regression: the posterior of a Gaussian prior under Gaussian noise.

    Parameters
    ----------
    prior
        A `Prior`, or an earlier fit's `posterior`. By default N(0, β²I) on the slopes, with the β
        that maximises the evidence.
    sigma
        The noise's standard deviation. By default it too maximises the evidence.

    The other parameters are those of `ols`.
    """
    if prior is not None and not isinstance(prior, Prior):
        raise InputError(f"`prior` is a {type(prior).__name__}. Give lw.Prior(mean, sd=...).")
    spec = Bayes(common.get("sigma") is not None, prior or _NO_BELIEF)
    earlier = prior.encoder if isinstance(prior, Posterior) else None
    return fit_with(spec, X, y, earlier=earlier, **common)
