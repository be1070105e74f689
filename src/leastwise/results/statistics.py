"""The numbers of a fit, read off its solution when they are asked for."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.data.sources import ArrayDesign
from leastwise.kernels.arrays import Floats
from leastwise.linalg.constant import centred_variation
from leastwise.linalg.span import Span
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import chi2_tail, critical_value
from leastwise.results.record import Record, called, read_only
from leastwise.rows.inplace import PackedPlane
from leastwise.support.errors import InputError, counted
from leastwise.support.threads import serial_blas
lazy from leastwise.covariance.rowerrors import RowErrors
lazy from leastwise.results.effects import by_level
lazy from leastwise.results.newnoise import SharedNoise, shared_noise

type ByTarget = float | Floats  # A number or, if y has a target axis, one for each target.

UNDETERMINED = (
    "The prediction is NaN for a row that the data cannot determine: one in a cell that had no "
    "rows, or one that breaks a relation which held among the fitted columns."
)
UNSEEN = (
    "The prediction is NaN for a level that was not fitted, and for a row that the data cannot "
    "determine, such as one that joins two sets of levels which no fitted row connects."
)


class Statistics(Record):
    """The attributes of a `Fit`. Counts follow R's `lm`, and what is undefined is NaN."""

    def _by_target(self, values: Any) -> Any:
        return self.encoder.schema.by_target(values)

    def _by_term(self, values: Floats) -> Floats:
        """Rows for the intercept and each slope, as the user sees them."""
        values = values if self.encoder.schema.intercept else values[1:]
        return read_only(values[:, 0] if self.encoder.schema.single else values)

    def _require_inference(self, method: str) -> None:
        if self.spec.inference == "none":
            raise InputError(
                f"{method} is not offered for {self.spec.title.lower()}: its estimates are biased, "
                f"so the result would mislead. {self.spec.instead}"
            )

    def _errors(self, method: str) -> Uncertainty | None:
        """The uncertainty that a method needs, unless the estimator refuses all inference."""
        self._require_inference(method)
        return self.solution.uncertainty

    @cached_property
    def _packed_plane(self) -> PackedPlane:
        return PackedPlane(self.solution.plane)

    @cached_property
    def _row_errors(self) -> RowErrors | None:
        errors = self.solution.uncertainty
        return None if errors is None else RowErrors(errors)

    @cached_property
    def _shared_noise(self) -> SharedNoise:
        with serial_blas:
            noise, df = self._unit_noise, float(self.df_resid)
            return shared_noise(self.solution, noise, df, self.has_constant)

    @property
    def _influence(self) -> Uncertainty | None:
        """What the rows' leverages come from."""
        return self.solution.uncertainty

    @property
    def _df(self) -> float:
        """The degrees of freedom of tests and intervals."""
        return math.nan if self.solution.stated is None else self.solution.stated.df

    @property
    def _noise_df(self) -> float:
        """Those of a new reading's noise, unless that is `_shared_noise`."""
        return self._df

    def _noise_of_mean(self, replicates: Floats) -> Floats:
        """The noise of the mean of so many new readings, as a share of one's. They are taken to be
        of one cluster or period, whose shared noise does not average out."""
        errors, shared = self.solution.uncertainty, 0.0
        if errors and (errors.leverages or errors.wishart) and (replicates > 1).any():
            shared = self._shared_noise.correlation(self.nobs)
        return np.sqrt(shared + (1 - shared) / replicates)

    @cached_property
    def _term_df(self) -> Floats | None:
        """The degrees of freedom of each coefficient, shaped as `coef`, where each has its own."""
        errors = self.solution.stated
        if errors is None or not errors.leverages:
            return None
        with serial_blas:
            degrees = errors.coefficient_degrees(self.encoder.schema.base)
        return np.where(np.isnan(self.se), np.nan, self._by_term(degrees[:, None]))

    def _ratios(self, values: Floats, se: Floats) -> Floats:
        """Estimates over their errors. One that the constraints fix has no test."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return values / (np.where(se == 0, np.nan, se) if self.spec.constraints else se)

    # A fit whose estimates are far from t replaces what t would give, through these four.

    @property
    def _own_tests(self) -> str:
        """The method that its tests and intervals use in place of t, if any."""
        return ""

    def _term_pvalues(self, by_t: Floats) -> Floats:
        """The coefficients' p-values, shape (terms, targets)."""
        return by_t

    def _function_tests(self, by_t: Any, rows: Floats, points: Floats, level: float) -> Any:
        """The `Estimated` of some linear functions, which are as `standard_errors` takes them."""
        return by_t

    def _joint_test(self, by_wald: Any, restrictions: Floats) -> Any:
        """The `WaldTest` of some restrictions."""
        return by_wald

    @property
    def _divisor(self) -> Floats | np.float64:
        """`df_resid`, or NaN where none is left to divide by."""
        left = self.df_resid
        if isinstance(left, np.ndarray):
            return np.where(left > 0, left, np.nan)
        return np.float64(left if left > 0 else np.nan)

    @property
    def _unit_noise(self) -> Floats:
        """The standard deviation of a row of weight one, for each target."""
        if self.spec.known_noise:
            return np.ones(len(self.solution.residual))
        return np.array(self.scale, ndmin=1)

    @property
    def _formula(self) -> str | None:
        """The formula as it was written, if there was one."""
        return None if isinstance(self.encoder, ArrayDesign) else self.encoder.text

    @property
    def _offset(self) -> str:
        """The formula's offset() terms as they were written, if it has any."""
        offset = None if isinstance(self.encoder, ArrayDesign) else self.encoder.formula.offset
        return offset.name if offset else ""

    @property
    def _span(self) -> Span | None:
        """The rows that can be predicted, if not all. A fit of X and y predicts every row, as the
        pseudo-inverse does."""
        return self.solution.span if self._formula and not self.solution.effects else None

    @cached_property
    def _centred(self) -> Floats | None:
        """The variation of y about its mean, if there is an intercept or the columns span one."""
        solution = self.solution
        if self.encoder.schema.intercept:
            return solution.variation
        if solution.centred is not None or solution.moments is None:
            return called(solution.centred)
        with serial_blas:
            return centred_variation(solution.moments, solution.plane.slopes, solution.residual)

    @property
    def has_constant(self) -> bool:
        """Whether there is an intercept, or the columns span one, as a full set of dummies does."""
        return self._centred is not None

    @property
    def _variation(self) -> Floats:
        """What R² measures the residuals against."""
        return self.solution.variation if self._centred is None else self._centred

    @property
    def names(self) -> list[str]:
        """The terms' names, "Intercept" first."""
        schema = self.encoder.schema
        return ["Intercept", *schema.predictors] if schema.intercept else list(schema.predictors)

    @property
    def targets(self) -> list[str]:
        """The responses' names."""
        return list(self.encoder.schema.targets)

    @property
    def coef(self) -> Floats:
        """The coefficients, in the order of `names`."""
        return self._by_term(self.solution.coef.T)

    @property
    def intercept(self) -> ByTarget:
        """The intercept, or zero if none was fitted."""
        return self._by_target(read_only(self.solution.coef[:, 0]))

    @property
    def slopes(self) -> Floats:
        """The coefficients without the intercept."""
        return self.coef[1:] if self.encoder.schema.intercept else self.coef

    @cached_property
    def se(self) -> Floats:
        """The coefficients' standard errors."""
        solution = self.solution
        if solution.stated is None:
            return self._by_term(np.full(solution.coef.T.shape, np.nan))
        errors = solution.stated.coefficient_errors(self.encoder.schema.base)
        if solution.aliased:
            errors[list(solution.aliased)] = np.nan
        return self._by_term(errors)

    @cached_property
    def cov(self) -> Floats:
        """The coefficients' covariance, shape (terms, terms)."""
        errors, schema = self.solution.uncertainty, self.encoder.schema
        if errors is None:
            return np.broadcast_to(np.nan, (len(self.names), *self.coef.shape))
        first = 0 if schema.intercept else 1
        with serial_blas:
            matrix = np.moveaxis(errors.covariance(*errors.coefficient_roots(schema.base)), 0, -1)
        matrix = self._by_target(matrix[first:, first:])
        undefined = np.isnan(self.se)
        matrix[undefined[:, None] | undefined[None]] = np.nan
        return read_only(matrix)

    def confint(self, level: float = 0.95) -> Floats:
        """Intervals for the coefficients, shape (terms, 2)."""
        self._require_inference("confint")
        half = critical_value(level, self._df if self._term_df is None else self._term_df) * self.se
        return np.stack([self.coef - half, self.coef + half], axis=-1)

    @property
    def nobs(self) -> int:
        """The number of rows fitted, each as often as its `counts` says."""
        return self.solution.tally.nobs

    @property
    def rank(self) -> int:
        """The number of independent columns, the intercept included."""
        return called(self.solution.rank)

    @property
    def df_model(self) -> ByTarget:
        """The degrees of freedom that the model uses, not counting the constant."""
        used = self.solution.parameters - self.has_constant
        # A penalty can leave less than that one, if the constant is among the columns.
        return self._by_target(used.clip(0)) if isinstance(used, np.ndarray) else max(used, 0)

    @property
    def df_resid(self) -> ByTarget:
        """The degrees of freedom left to the residuals."""
        left = self.nobs - self.solution.parameters
        return self._by_target(left) if isinstance(left, np.ndarray) else left

    @property
    def aliased(self) -> list[str]:
        """The terms that the data cannot tell apart from others."""
        names = ["Intercept", *self.encoder.schema.predictors]
        return [names[j] for j in self.solution.aliased]

    @property
    def rss(self) -> ByTarget:
        """The weighted sum of squared residuals."""
        with np.errstate(over="ignore"):
            return self._by_target(self.solution.residual**2)

    @property
    def scale(self) -> ByTarget:
        """The size of the noise in a row of weight one: for least squares, √(rss / df_resid)."""
        if self.solution.scale is not None:
            return self._by_target(self.solution.scale.copy())
        return self._by_target(self.solution.residual / np.sqrt(self._divisor))

    @property
    def r2(self) -> ByTarget:
        """The explained share of y's variation about its mean or, without a constant, about zero."""
        solution = self.solution._replace(variation=self._variation)
        return self._by_target(1 - self.spec.unexplained(solution))

    @property
    def r2_within(self) -> ByTarget:
        """The share that the terms explain of what the fixed effects leave of y. With none, `r2`."""
        if self.solution.effects is None:
            return self.r2
        return self._by_target(1 - self.spec.unexplained(self.solution))

    @property
    def effects(self) -> dict[str, Any]:
        """Each fixed effect as a pandas Series by level, or a frame with a column for each target.

        The first carries the constant, and the others average zero. "firm[t]" has the slopes in t.
        """
        found, plane = self.solution.effects, self.solution.plane
        return by_level(found, plane, self.encoder.schema, self.usage.options) if found else {}

    def _refuse_effects(self, method: str, cause: str, instead: str) -> None:
        if self.solution.effects is not None:
            raise InputError(
                f"{method} is not offered for a fit with fixed effects, because {cause}. {instead}"
            )

    @property
    def adjusted_r2(self) -> ByTarget:
        """`r2` with each sum of squares divided by its degrees of freedom."""
        return (1 - (1 - self.r2) * (self.nobs - self.has_constant) / self._divisor)[()]

    @property
    def chi2(self) -> ByTarget:
        """Σ (r/σ)², where `sigma` was given."""
        return self.rss if self.spec.known_noise else self.rss * math.nan

    @property
    def chi2_p(self) -> ByTarget:
        """The chance of a larger `chi2` if the model and `sigma` are right."""
        return self._by_target(chi2_tail(np.atleast_1d(self.chi2), self.df_resid))

    def _criterion(self, weight: float, penalty: float) -> ByTarget:
        found = self.spec.log_likelihood(self.solution)
        loglik, parameters = found or (self.solution.residual * math.nan, 0)
        return self._by_target(weight * loglik + penalty * parameters)

    @property
    def loglik(self) -> ByTarget:
        """The log density of y given X, for least squares and least absolute deviations."""
        return self._criterion(1, 0)

    @property
    def aic(self) -> ByTarget:
        """Akaike's criterion. An estimated noise scale counts as a parameter."""
        return self._criterion(-2, 2)

    @property
    def bic(self) -> ByTarget:
        """Schwarz's criterion."""
        return self._criterion(-2, math.log(self.nobs))

    @property
    def digits(self) -> float:
        """How many digits of the worst coefficient are right."""
        return self.solution.digits

    @property
    def notes(self) -> list[str]:
        """Everything the fit has to say about itself."""
        tally, notes = self.solution.tally, [*self.usage.remarks.notes]
        if tally.incomplete:
            gaps = ", ".join(f"{name}: {count:,}" for name, count in tally.gaps.items())
            notes.append(f"{counted(tally.incomplete, 'row')} dropped for missing values ({gaps}).")
        if tally.weightless:
            notes.append(f"{counted(tally.weightless, 'row')} of weight zero left out.")
        if not self.has_constant:
            notes.append("There is no intercept, so R² is uncentred.")
        if not self._variation.all():
            notes.append("The response is constant, so R² is undefined.")
        notes += self.encoder.notes + [note.text for note in self.solution.notes]
        return notes if self._span is None else [*notes, UNDETERMINED]
