"""Quantile regression: minimise Σ w·ρ(r), with ρ(r) = r·(q - [r < 0]).

At q = ½ this is least absolute deviations, the maximum-likelihood fit under Laplace noise. An
optimum passes through as many rows as it has terms, so once those rows are found the
coefficients are solved from them to the last digit. `search` finds them in float64, `proof` checks
that rounding had no say, and `recovery` goes on in double-double where it may have had.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from leastwise.data.sources import kept_view
from leastwise.estimators.quantile.baseline import Baseline
from leastwise.estimators.quantile.density import band_rows, quantile_errors
from leastwise.estimators.quantile.pinball import Optimum, Problem
from leastwise.estimators.quantile.proof import confirmed
from leastwise.estimators.quantile.recovery import recovered
from leastwise.estimators.quantile.samples import LOSS, Whitening, with_reach
from leastwise.estimators.quantile.search import find_candidate
from leastwise.estimators.quantile.sifting import ABSOLUTE, ON_PLANE, PINBALL
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import (
    fraction,
)
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES, rounding_notes, settle
from leastwise.linalg.conditioning import inverse_from
from leastwise.linalg.constant import variation_about_mean
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.span import span_of
from leastwise.linalg.summary import summarise
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.fields import Magnitude, must, one_of, require
from leastwise.rows.residuals import Plane
from leastwise.rows.survey import HIGH, LOW
from leastwise.support.errors import InputError, Note, require_choice

# The share of its weight that each tied row must have to spare.
_ROOM = 1e-6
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
        tally = moments.tally
        inverse, rank = basis.inverse, basis.rank + schema.intercept
        if not rank:
            raise InputError(
                "Every predictor is zero and there is no intercept, so there is nothing to fit."
            )
        if basis.rank < inverse.root.shape[1]:
            inverse = inverse_from(inverse.root[:, inverse.root.any(axis=0)].copy(), inverse.norms)
        matrix = inverse.root * (math.sqrt(tally.weight) / inverse.norms[:-1, None])
        whitening = Whitening(moments.origin + moments.mean, matrix, schema.intercept)
        problem = Problem(
            whitening, tally, inverse.amplification, self.q, band_rows(tally.nobs, self.q)
        )
        baseline = Baseline(tally, moments.survey[LOW : HIGH + 1, -1], self.q)
        if not schema.intercept and variation_about_mean(moments) is None:
            baseline.fix_at(-float(schema.base[-1]))
        measured = kept_view(source, partial(with_reach, whitening=whitening))
        candidate = find_candidate(problem, source, measured, baseline)
        proven = confirmed(candidate, problem, moments, measured) if candidate else None
        answer, optimum, level_edge = proven or recovered(candidate, problem, moments, measured)
        level = schema.intercept / math.sqrt(tally.weight)
        bread = Uncertainty(
            moments.origin, moments.mean, level, inverse, np.ones(1), tally.nobs - rank, ""
        )
        errors, notes = quantile_errors(
            optimum, bread, answer.plane, self.q, self.clustered, self.weighted, tally, source
        )
        unique = not level_edge or _held_by_ties(optimum, self.q)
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
        return finish(
            factor, estimate, details, scale=optimum.sums[ABSOLUTE : ABSOLUTE + 1] / tally.nobs
        )


def _held_by_ties(optimum: Optimum, q: float) -> bool:
    """Whether the rows on the plane can balance all the others with room to spare, in which case
    any move raises the loss. The simplex method's own balance has none, as it uses a few of them."""
    tied = optimum.band_residuals == 0
    terms, facts = optimum.band_terms[:, tied], optimum.band.facts[:, tied]
    if not len(terms) < tied.sum() == optimum.sums[ON_PLANE]:
        return False
    weights = facts[LOSS]
    wanted = terms @ (weights * (0.5 - optimum.band_below[tied])) - optimum.pull
    shares = np.linalg.lstsq((terms * weights) @ terms.T, wanted)[0] @ terms
    return bool(np.abs(shares).max() < 0.5 - _ROOM)


@estimator
def lad(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    weights: Any = None,
    counts: Any = None,
    cluster: Any = None,
    intercept: bool = True,
    missing: str | None = None,
    collinear: str = "min_norm",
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
    X: Any,
    y: Any = None,
    *,
    q: float = 0.5,
    data: Any = None,
    weights: Any = None,
    counts: Any = None,
    cluster: Any = None,
    intercept: bool = True,
    missing: str | None = None,
    collinear: str = "min_norm",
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
