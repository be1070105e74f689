"""Maximum a posteriori: minimise Σ (r/σ)² + (w - μ)ᵀS⁻¹(w - μ).

With S = LLᵀ the prior is a set of rows, σL⁻¹w ≈ σL⁻¹μ. The posterior is least squares on the
data's moments merged with those rows, which `routes` solves. Where σ or the size β of the prior is
not given, `evidence` first finds the one under which y is the most probable. With no prior at
all, `hierarchical` integrates over β instead.
"""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Unpack, cast

import numpy as np

from leastwise.estimators.bayes.evidence import Scales
from leastwise.estimators.bayes.hierarchical import TOO_FEW_ROWS, hierarchical
from leastwise.estimators.bayes.posterior import Posterior, SavedPrior, posterior_of
from leastwise.estimators.bayes.prior import Gaussian, Prior
from leastwise.estimators.bayes.routes import find_mode
from leastwise.estimators.ridge import ridge_filters
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import CommonWithBoth, Data
from leastwise.kernels.arrays import Floats
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor, factor_of
from leastwise.linalg.summary import extended, in_range, summarise
from leastwise.results.fit import Fit
from leastwise.results.hypotheses import WaldTest
from leastwise.results.solution import Solution, Spec
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Schema, Source
from leastwise.rows.fields import PerPredictor, require
from leastwise.rows.moments import Tally
from leastwise.support.errors import InputError, Note, listing
from leastwise.support.threads import serial_blas
lazy from leastwise.estimators.bayes.draws import posterior_draws
lazy from leastwise.estimators.bayes.plots import draw_posterior
lazy from leastwise.results.figure import Drawing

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
    prior_sd: float  # If it was estimated. With no prior, it is that of the standardised slopes.
    column_sd: PerPredictor | None  # What each predictor was divided by, if no prior was given.

    @property
    def prior(self) -> Prior | None:
        """The prior that the fit was given, if any."""
        prior = cast(Bayes, self.spec).prior
        if isinstance(prior, Posterior) and prior.encoder is None:  # It is not saved twice.
            return Posterior(prior.mean, prior.cov, prior.factored, self.encoder)
        return prior

    @cached_property
    def posterior(self) -> Prior:
        """The posterior, as the prior of a later fit."""
        with serial_blas:
            return posterior_of(self.solution, self.encoder)

    @property
    def _ridge(self) -> float:
        return float(self._unit_noise[0]) / (self.prior_sd or math.nan)

    def sample(self, draws: int = 1000, *, seed: int = 0) -> Floats:
        """Draws from the posterior, shape (draws, terms): the distribution that `confint` uses."""
        with serial_blas:
            return posterior_draws(self, draws, seed)

    def test(self, hypothesis: str) -> WaldTest:
        """Not offered: use `confint`."""
        raise InputError("A Bayesian fit has no p-values. Use confint() for credible intervals.")


@dataclass(frozen=True)
class Bayes(Spec[BayesFit]):
    """A Gaussian prior and Gaussian noise. A scale that is not given maximises the evidence,
    unless there is no `prior` at all."""

    known_noise: bool = False
    prior: SavedPrior | None = None
    repeats: bool = False  # Whether `weights` count rows, and may be fractions of one.
    kind, result, title = "bayes", BayesFit, "Bayesian regression"
    inference, headline, takes_effects = "credible", ("log_evidence",), True

    @property
    def multiplies_rows(self) -> bool:
        return False

    def solve(self, source: Source) -> Solution:
        if len(source.schema.targets) > 1:
            raise InputError("bayes takes one response. Fit each in turn.")
        gaussian = None if self.prior is None else self.prior.over(source.schema)
        factor = summarise(source, standardize=gaussian is None, with_residual=True)
        factor = in_range(factor, with_targets=True)
        tally = factor.moments.tally
        if absorbed := absorbed_by(source).rank:  # Each flat effect takes one row's freedom.
            factor.moments = factor.moments._replace(
                tally=tally._replace(nobs=tally.nobs - absorbed)
            )
        if gaussian is None:
            solution = hierarchical(factor, self.known_noise)
        else:
            solution = self._posterior(factor, gaussian)
        # Such a fit cannot be updated, and its moments count fewer rows than they hold.
        return solution._replace(tally=tally, moments=None) if absorbed else solution

    def update(self, earlier: Solution, source: Source) -> Solution:
        if self.prior is None:
            factor = extended(earlier.moments, source, standardize=True)
            return hierarchical(factor, self.known_noise)
        gaussian = self.prior.over(source.schema)
        return self._posterior(extended(earlier.moments, source), gaussian)

    def check(self, solution: Solution, schema: Schema) -> None:
        require(solution.uncertainty is not None and len(schema.targets) == 1, "is no posterior")
        gaussian = (self.prior or Prior()).over(schema)
        require(len(gaussian.informed) == len(gaussian.mean), "does not match its prior")

    def plots(self, fit: BayesFit) -> dict[str, Drawing]:
        sd = fit.prior_sd if fit.column_sd is None else fit.prior_sd / fit.column_sd
        draw = partial(draw_posterior, fit, self.prior or Prior(), sd)
        return {"posterior": Drawing("Prior and posterior", draw)}

    def _posterior(self, factor: Factor, gaussian: Gaussian) -> Solution:
        if self.repeats:
            tally = _as_repeats(factor.moments.tally, factor.schema)
            factor = factor_of(factor.moments._replace(tally=tally), factor.schema)
        factor, estimate, evidence, scales = find_mode(factor, gaussian, self.known_noise)
        (noise, prior, vanishing), nobs = scales, factor.moments.tally.nobs
        # Informed directions use their filter factors of the freedom, and flat ones use one each.
        used = float(ridge_filters(evidence.values / evidence.ratio(scales), np.ones(1)).sum())
        used += nobs - evidence.free
        if self.known_noise:
            df = math.inf
        elif vanishing:
            df = evidence.free
        else:
            df = min(max(nobs - used, 1.0), evidence.free)
        assert estimate.uncertainty is not None
        uncertainty = estimate.uncertainty._replace(
            scale=np.array([noise if prior >= 0 else math.nan]),
            df=df,
            label=f"posterior, with {'known' if self.known_noise else 'estimated'} noise",
        )
        estimate = estimate._replace(
            variation=factor.moments.variation,
            parameters=used,
            uncertainty=uncertainty,
            notes=tuple(_notes(estimate, scales, gaussian, factor.schema)),
        )
        details = {
            "log_evidence": evidence.log(noise, prior) if noise > 0 and prior >= 0 else math.nan,
            "prior_sd": prior if gaussian.root is None else math.nan,
            "column_sd": None,
        }
        scale = None if self.known_noise else np.array([noise])
        return finish(factor, estimate, details, scale=scale)


def _notes(estimate: Estimate, scales: Scales, gaussian: Gaussian, schema: Schema) -> list[Note]:
    noise, prior, vanishing = scales
    notes = [Note(_VANISHING[vanishing], warns=True)] if vanishing else []
    if math.isnan(noise + prior):
        notes.append(TOO_FEW_ROWS)
    elif gaussian.root is None:
        notes.append(Note(f"The prior's standard deviation, {prior:.4g}, maximises the evidence."))
    if not estimate.aliased:
        return [*notes, *estimate.notes]
    # This takes the place of least squares' first note, whose advice does not apply.
    names = listing(["Intercept", *schema.predictors][j] for j in estimate.aliased)
    text = f"Neither the rows nor the prior determine {names}. Give them a prior, or more rows."
    return [*notes, *estimate.notes[1:], Note(text, warns=True)]


@estimator
def bayes(
    X: Data, y: Data | None = None, *, prior: Prior | None = None, **common: Unpack[CommonWithBoth]
) -> BayesFit:
    """Bayesian regression: the posterior of a Gaussian prior under Gaussian noise.

    Parameters
    ----------
    prior
        A `Prior`, or an earlier fit's `posterior`. By default the standardised slopes are
        N(0, β²I), and the unknown β is integrated over, so the units of X do not matter.
        `Prior()` takes the β that maximises the evidence, in the data's units.
    sigma
        The noise's standard deviation. By default it is estimated.

    The other parameters are those of `ols`.
    """
    if prior is not None and not isinstance(prior, Prior):
        raise InputError(f"`prior` is a {type(prior).__name__}. Give lw.Prior(mean, sd=...).")
    spec = Bayes(common.get("sigma") is not None, prior)
    earlier = prior.encoder if isinstance(prior, Posterior) else None
    return fit_with(spec, X, y, earlier=earlier, **common)
