"""Robust regression: minimise Σ ρ(r/scale), for a loss ρ that far rows cannot dominate.

1. `bisquare` or `huber` finds the plane and the scale, by Newton's method on the passes of `sums`.
   The bisquare has many minima, so its starts come from a `search` on a `sample`.
2. Least squares with the `weights` at that optimum gives the same plane. It checks the answer, and
   settles collinear columns as `ols` does.
3. `errors` gives the covariance.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Unpack

import numpy as np
from scipy import special

from leastwise.data.rowoptions import given
from leastwise.data.sources import in_blocks_for
from leastwise.estimators.robust.errors import OF_ALL_ROWS, unless_by_chance, with_errors
from leastwise.estimators.robust.sums import Optimum
from leastwise.estimators.robust.weights import (
    FAR_WEIGHT,
    Reweighted,
    Shape,
    Weigher,
    flagged_pass,
    reweighted_fit,
)
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import Collinear, Common, CovType, Data, PerRow, covariance_kind
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.linalg.constant import centred_variation
from leastwise.linalg.coordinates import coordinates_of
from leastwise.linalg.summary import summarise
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Schema, Source
from leastwise.rows.fields import Count, Magnitude, one_of, require
from leastwise.rows.numbering import numbered
from leastwise.support.errors import InputError, Note, counted, require_choice
lazy from leastwise.estimators.robust.bisquare import mm_optimum
lazy from leastwise.estimators.robust.huber import Problem, huber_optimum
lazy from leastwise.estimators.robust.plots import draw_weights
lazy from leastwise.results.figure import Drawing

LOSSES = ("bisquare", "huber")
_HUBER_CUTOFF = 1.345  # In standard deviations, for 95% efficiency under normal noise.
_ROWS_PER_TERM = 5  # With fewer, an MM fit takes good rows for junk.

# Under normal noise: the share of rows within Huber's cutoff, and the mean of ψ² in cutoffs.
_WITHIN = math.erf(_HUBER_CUTOFF / math.sqrt(2))
_DENSITY = math.exp(-(_HUBER_CUTOFF**2) / 2) / math.sqrt(2 * math.pi)
_MEAN_SQUARE = (_WITHIN - 2 * _HUBER_CUTOFF * _DENSITY) / _HUBER_CUTOFF**2 + 1 - _WITHIN
# And what the rows beyond it add to the mean weight.
_WEIGHT_BEYOND = _HUBER_CUTOFF * special.exp1(_HUBER_CUTOFF**2 / 2) / math.sqrt(2 * math.pi)
# The mean weight over the mean of ψ', by which weights shrink the residuals' variance.
_SHRINKAGE = {"bisquare": 1.207617, "huber": 1 + _WEIGHT_BEYOND / _WITHIN}
_MAY_BE_CLEAN = Note(
    "There are too few rows to be sure that those set aside are junk, so the standard errors and "
    "intervals allow for their scatter too."
)


class RobustFit(Fit):
    """A robust fit."""

    set_aside: Count  # How many rows have no weight.
    # The residual at which the bisquare's weight ends, or Huber's starts to fall.
    cutoff: Magnitude

    def row_weights(self, data: Data, y: Data | None = None, *, weights: PerRow = None) -> Floats:
        """How much each row counts, from 0 for one that is set aside to 1. NaN where it has a gap.

        The rows may be new ones. If the fit's `weights` were an array, give these rows' too.
        """
        options = given(weights=weights)
        if "weights" in self.usage.options:
            own = self.usage._replace(options={"weights": self.usage.options["weights"]})
            options = own.for_rows(options, same_rows=True, known_noise=False)
        source = self.usage.new_rows(self.encoder, data, y, options, responses=True)
        read = partial(self._weigher.weights, packed=self._packed_plane)
        return in_blocks_for(source, 2 * self._packed_plane.work).per_row(read)

    @property
    def _unit_noise(self) -> Floats:
        errors = self.solution.uncertainty
        return errors.scale if errors and errors.label == OF_ALL_ROWS else super()._unit_noise

    @property
    def _weigher(self) -> Weigher:
        assert isinstance(self.spec, Robust)
        shape: Shape = "huber" if self.spec.loss == "huber" else "bisquare"
        return Weigher(self.solution.plane, self.cutoff, shape if self.scale else "exact")


@dataclass(frozen=True)
class Robust(Spec[RobustFit]):
    """Weights divide a row's variance, as in least squares, and counts repeat it."""

    loss: Annotated[str, one_of(LOSSES)] = "bisquare"
    collinear: Annotated[str, one_of(COLLINEAR_CHOICES)] = "min_norm"
    covariance: str = "classical"
    lags: Count = 0
    kind, result = "robust", RobustFit
    caveat = "A robust fit's R² and scale are those of the rows that it trusts."

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Robust regression (Huber)" if self.loss == "huber" else "Robust regression (MM)"

    @property
    def has_use_for_time(self) -> bool:  # type: ignore[override]
        return self.covariance.endswith("by time")

    def check(self, solution: Solution, schema: Schema) -> None:
        require(solution.scale is not None and len(schema.targets) == 1, "needs one scale")

    def unexplained(self, solution: Solution) -> Floats:
        """Renaud and Victoria-Feser's, which under normal noise is that of least squares."""
        share, shrinkage = super().unexplained(solution), _SHRINKAGE[self.loss]
        return shrinkage * share / (1 + (shrinkage - 1) * share)

    def plots(self, fit: RobustFit) -> dict[str, Drawing]:
        draw = partial(draw_weights, fit._weigher, float(fit.scale))
        return {"weights": Drawing("The weight of each row", draw, needs_rows=True)}

    def solve(self, source: Source) -> Solution:
        if len(source.schema.targets) > 1:
            raise InputError("A robust fit takes one response. Fit each in turn.")
        source = source.keeping()
        whole = summarise(source)
        plain = Reweighted(source, whole, whole.least_squares("min_norm", known_noise=False))
        tally, rank = whole.moments.tally, whole.basis().rank + source.schema.intercept
        if not 0 < rank < tally.nobs:
            raise InputError(
                f"A robust fit needs a term, and more rows than terms to tell which are junk. This "
                f"has {counted(tally.nobs, 'row')} for {counted(rank, 'term')}. Use fewer terms, "
                "or ridge."
            )
        optimum = self._optimum(plain, rank)
        near = reweighted_fit(source, optimum.weigher, self.collinear)
        estimate, aside = near.estimate, tally.nobs - near.factor.moments.tally.nobs
        if optimum.sums is not None:
            estimate = with_errors(source, near, optimum, self.covariance, self.lags)
            if aside and self.covariance == "classical":
                estimate = unless_by_chance(estimate, plain.estimate, tally.nobs)
        elif aside:
            estimate = estimate._replace(uncertainty=None)
        notes = [*estimate.notes, *self._notes(near, optimum, tally.nobs, rank)]
        if estimate.uncertainty is not None and estimate.uncertainty.label == OF_ALL_ROWS:
            notes.append(_MAY_BE_CLEAN)
        details = {"set_aside": aside, "cutoff": optimum.weigher.cutoff}
        scale = np.array([optimum.scale])
        solution = finish(near.factor, estimate._replace(notes=tuple(notes)), details, scale=scale)
        centred = None
        if not source.schema.intercept:
            centred = centred_variation(near.factor.moments, near.plane.slopes, solution.residual)
        # What shows that two fits are of the same data must not depend on the rows set aside.
        return solution._replace(tally=tally, moments=whole.kept, centred=centred)

    def _optimum(self, plain: Reweighted, rank: int) -> Optimum:
        source, whole, estimate = plain
        nobs, errors = whole.moments.tally.nobs, estimate.uncertainty
        assert errors is not None
        if self.loss == "bisquare":
            return mm_optimum(source, errors, nobs, rank)
        if plain.is_exact:
            return Optimum(plain.on_plane(), 0.0, None)
        axes = coordinates_of(whole.moments, errors.inverse, source.schema, math.sqrt(nobs))
        problem = Problem(source, axes, nobs, (nobs - rank) * _MEAN_SQUARE)
        optimum = huber_optimum(problem, plain.plane, _HUBER_CUTOFF * float(errors.scale[0]))
        return optimum._replace(scale=optimum.scale / _HUBER_CUTOFF)

    def _notes(self, near: Reweighted, optimum: Optimum, nobs: int, rank: int) -> list[Note]:
        notes, softened = [], optimum.weigher.shape == "huber"
        _, count, places, _ = near.source.run(flagged_pass(FAR_WEIGHT if softened else 0.0))
        if count:
            named = ", ".join(map(str, places))
            more = f" and {count - len(places):,} more" if count > len(places) else ""
            fate = f"given a weight under {FAR_WEIGHT}" if softened else "set aside"
            notes.append(
                Note(
                    f"{counted(count, 'row')} far from the plane {'was' if count == 1 else 'were'} "
                    f"{fate} (counting from 0): {named}{more}. row_weights() has every row's weight."
                )
            )
        if count and optimum.sums is None:
            text = (
                "The other rows lie exactly on the plane, so the scale is 0 and there are no "
                "standard errors. If y takes few values, ols suits it better."
            )
            notes.append(Note(text))
        elif self.loss == "bisquare" and nobs < _ROWS_PER_TERM * rank and optimum.sums is not None:
            text = (
                f"With under {_ROWS_PER_TERM} rows for each term, good rows may be taken for junk."
            )
            notes.append(Note(text))
        return notes


@estimator
def robust(
    X: Data,
    y: Data | None = None,
    *,
    loss: Literal["bisquare", "huber"] = "bisquare",
    cov_type: CovType = None,
    cluster: PerRow = None,
    lags: int | None = None,
    collinear: Collinear = "min_norm",
    **common: Unpack[Common],
) -> RobustFit:
    """Robust regression, for data in which some rows are junk.

    The fit names the rows that it set aside, and `row_weights` gives each row's weight. Parameters
    that are not below are those of `ols`.

    Parameters
    ----------
    loss
        "bisquare" gives the MM estimate of R's lmrob, which survives junk in nearly half the rows,
        in X as well as in y. "huber" gives Huber's, which is quicker and guards against junk in y
        alone. Under normal noise both have 95% of the efficiency of least squares.
    """
    require_choice("loss", loss, LOSSES)
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    covariance = covariance_kind(cov_type, cluster, lags, common.get("time"))
    spec = Robust(loss, collinear, covariance, int(lags or 0))
    view = None if common.get("by") is None else numbered  # So that notes name the data's rows.
    return fit_with(spec, X, y, cluster=cluster, view=view, **common)
