"""Quantile regression: minimise Σ w·ρ(r), with ρ(r) = r·(q - [r < 0]).

At q = ½ this is least absolute deviations, the maximum-likelihood fit under Laplace noise. An
optimum passes through as many rows as it has terms, so once those rows are found the
coefficients are solved from them to the last digit.

1. `pinball` whitens the problem and reads a first sample, which for small data is all of it.
2. `search` finds those rows in float64: it solves samples (`vertex`, `simplex`) and checks each
   answer in a pass over the data (`sifting`), which also draws the next sample.
3. `proof` checks that rounding had no say. Where it may have had, `recovery` goes on in
   double-double (`corner`).
4. `density` gives standard errors from the rows near the plane, and `baseline` the loss for R².
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from leastwise.estimators.quantile.baseline import Baseline
from leastwise.estimators.quantile.density import quantile_errors
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.proof import confirmed
from leastwise.estimators.quantile.recovery import recovered
from leastwise.estimators.quantile.search import find_candidate
from leastwise.estimators.quantile.sifting import ABSOLUTE, PINBALL
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import Collinear, Data, Missing, PerRow, fraction
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES, rounding_notes, settle
from leastwise.linalg.conditioning import inverse_from, level_root
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.span import span_of
from leastwise.linalg.summary import summarise
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.fields import Magnitude, must, one_of, require
from leastwise.rows.residuals import Plane
from leastwise.support.errors import InputError, Note, require_choice

_LEAST_SHARE = 1e-12


class QuantileFit(Fit):
    """A fit of a quantile, or by least absolute deviations."""

    q: float
    unique: bool  # False if other coefficients may have the same loss.
    loss: float
    null_loss: Magnitude  # That of the best constant.


@dataclass(frozen=True)
class Quantile(Spec[QuantileFit]):
    """`absolute` reports the fit as least absolute deviations. `weighted` says that the rows have
    `weights`, and not only `counts`."""

    q: Annotated[float, must(lambda q: 0 < q < 1, "is not between 0 and 1")] = 0.5
    absolute: bool = True
    collinear: Annotated[str, one_of(COLLINEAR_CHOICES)] = "min_norm"
    clustered: bool = False
    weighted: bool = False
    kind, result, headline = "quantile", QuantileFit, ("loss",)
    no_prediction_interval = (
        "A quantile fit assumes nothing about the spread of new readings. Fit the quantiles that "
        "bound the interval you want, such as q=0.025 and q=0.975, or use kind='confidence'."
    )
    instead = "Use lw.ols or lw.bayes."

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Least absolute deviations" if self.absolute else f"Quantile {self.q:g}"

    def update(self, earlier: Solution, source: Source) -> Solution:
        raise InputError(
            "A quantile fit cannot be updated: its optimum depends on every row, and it keeps none. "
            "Fit all the rows at once."
        )

    def check(self, solution: Solution, schema: Schema) -> None:
        require(solution.scale is not None, "has no scale")

    def unexplained(self, solution: Solution) -> Floats:
        """Koenker and Machado's ratio of losses."""
        return np.array([solution.details["loss"] / (solution.details["null_loss"] or math.nan)])

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float] | None:
        if self.q != 0.5:
            return None
        assert solution.scale is not None
        n, scale = solution.tally.nobs, np.where(solution.scale > 0, solution.scale, np.nan)
        return solution.tally.log_weight - n * (np.log(2 * scale) + 1), solution.rank + 1

    @property
    def share_below(self) -> float:
        return self.q

    def noise_law(self, shares: Floats) -> tuple[str, Floats]:
        q = self.q
        below, above = np.log(shares / q) / (1 - q), -np.log((1 - shares) / (1 - q)) / q
        mean_size = q / (1 - q) + (1 - q) / q
        name = "Laplace" if q == 0.5 else "Asymmetric Laplace"
        return name, np.where(shares < q, below, above) / mean_size

    def precision(self, block: Block, weights: Floats, plane: Plane, schema: Schema) -> Floats:
        """Weights divide the scale of Laplace noise, and not its variance."""
        return weights

    def solve(self, source: Source) -> Solution:
        schema = source.schema
        if len(schema.targets) > 1:
            raise InputError("A quantile fit takes one response. Fit each in turn.")
        source = source.keeping()
        factor = summarise(source)
        moments, basis = factor.moments, factor.basis(self.collinear == "drop")
        tally, inverse, rank = moments.tally, basis.inverse, basis.rank + schema.intercept
        if not rank:
            raise InputError(
                "Every predictor is zero and there is no intercept, so there is nothing to fit."
            )
        if basis.rank < inverse.root.shape[1]:
            inverse = inverse_from(inverse.root[:, inverse.root.any(axis=0)].copy(), inverse.norms)
        problem = Problem(source, moments, inverse, self.q)
        baseline = Baseline(moments, schema, self.q, problem.first.sample)
        candidate = find_candidate(problem, baseline)
        proven = (candidate and confirmed(candidate, problem)) or recovered(candidate, problem)
        answer, optimum, level_edge = proven
        level, df = level_root(moments, schema), tally.nobs - rank
        bread = Uncertainty(moments.origin, moments.mean, level, inverse, np.ones(1), df, "")
        errors, notes = quantile_errors(problem, proven, bread, self.clustered, self.weighted)
        unique = not level_edge or optimum.is_held_by_ties()
        if not unique:
            notes.append(
                Note("The optimum may not be unique: other coefficients can have the same loss.")
            )
        aliased: tuple[int, ...] = ()
        if basis.rank < len(schema.predictors):
            answer, settled, aliased, note = settle(
                self.collinear, moments, basis, answer, errors or bread, schema
            )
            errors, notes = errors and settled, [note, *notes]
        details = {
            "q": self.q,
            "unique": unique,
            "loss": float(optimum.sums[ABSOLUTE if self.absolute else PINBALL]),
            "null_loss": baseline.finished(source) * (2 if self.absolute else 1),
        }
        notes += rounding_notes(basis, schema)
        span = span_of(moments, basis, schema)
        estimate = Estimate(
            answer, inverse.norms[-1:], rank, rank, tuple(notes), aliased, errors, span
        )
        scale = optimum.sums[ABSOLUTE : ABSOLUTE + 1] / tally.nobs
        return finish(factor, estimate, details, scale=scale)


@estimator
def lad(
    X: Data,
    y: Data | None = None,
    *,
    data: Data | None = None,
    weights: PerRow = None,
    counts: PerRow = None,
    cluster: PerRow = None,
    intercept: bool = True,
    missing: Missing = None,
    collinear: Collinear = "min_norm",
) -> QuantileFit:
    """Least absolute deviations: minimises Σ w·|r|, the maximum-likelihood fit under Laplace noise.

    The optimum is exact, and is checked on every row. The parameters are those of `ols`.
    """
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    spec = Quantile(0.5, True, collinear, cluster is not None, weights is not None)
    return fit_with(
        spec,
        X,
        y,
        data=data,
        intercept=intercept,
        missing=missing,
        weights=weights,
        counts=counts,
        cluster=cluster,
    )


@estimator
def quantile(
    X: Data,
    y: Data | None = None,
    *,
    q: float = 0.5,
    data: Data | None = None,
    weights: PerRow = None,
    counts: PerRow = None,
    cluster: PerRow = None,
    intercept: bool = True,
    missing: Missing = None,
    collinear: Collinear = "min_norm",
) -> QuantileFit:
    """Quantile regression: the plane with a share `q` of the rows below it.

    It minimises the pinball loss exactly. The other parameters are those of `ols`.
    """
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    if not _LEAST_SHARE <= fraction("q", q) <= 1 - _LEAST_SHARE:
        raise InputError(
            f"q={q!r} is lost in rounding. Keep it {_LEAST_SHARE:g} or more from 0 and 1."
        )
    spec = Quantile(float(q), False, collinear, cluster is not None, weights is not None)
    return fit_with(
        spec,
        X,
        y,
        data=data,
        intercept=intercept,
        missing=missing,
        weights=weights,
        counts=counts,
        cluster=cluster,
    )
