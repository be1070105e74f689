"""The fit of two-stage least squares. Where its instruments are weak, it tests as Anderson and Rubin do."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, cast

import numpy as np

from leastwise.data.accepted import Data, PerRow
from leastwise.estimators.iv.weak import Hypothesis, ReducedForm
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.distributions import require_level
from leastwise.results.fit import Fit
from leastwise.results.hypotheses import WaldTest, independent_restrictions
from leastwise.results.layout import number
from leastwise.rows.fields import SavedAs
from leastwise.support.errors import InputError, suggestion
from leastwise.support.threads import serial_blas
lazy from leastwise.results.checks.table import Checks
lazy from leastwise.results.functions import Estimated
lazy from leastwise.results.storage import codecs, model

type Intervals = list[tuple[float, float]]

_FORMS = tuple[ReducedForm, ...]
# Each has columns of its own, so it is saved, and its shapes are checked, apart from the fit.
_AS_MODEL = SavedAs(object, lambda fit: model.write_model(fit), lambda own: model.read_model(own))
_APART = SavedAs(
    object, lambda forms: codecs.dump(forms, _FORMS), lambda own: codecs.restore(own, _FORMS, {})
)


class IVFit(Fit):
    """A fit by two-stage least squares. Its terms are the exogenous ones and then the endogenous ones."""

    first_stage: Mapping[str, Annotated[Fit, _AS_MODEL]]  # For each endogenous column.
    first_stage_f: float  # The least of their F, each conditional on the others.
    _reduced_forms: Annotated[tuple, _APART]  # One for each target, if the instruments are weak.

    @property
    def weak(self) -> bool:
        """Whether the instruments are too weak for t, so that tests are Anderson and Rubin's."""
        return bool(self.solution.details["_reduced_forms"])

    def confint(self, level: float = 0.95) -> Floats:
        """Intervals for the coefficients, shape (terms, 2). With `weak` instruments each is the
        shortest that holds the `confidence_set`: it may be unbounded, and is NaN if that is empty."""
        if not self.weak:
            return super().confint(level)
        ends = np.array([[_hull(own) for own in term] for term in self._sets(level)])
        return ends[:, 0] if self.encoder.schema.single else ends

    def confidence_set(self, term: str, level: float = 0.95) -> Intervals | list[Intervals]:
        """The values of a coefficient that its test accepts, as a list of intervals. With `weak`
        instruments that can be two rays, the whole line, or nothing."""
        if term not in self.names:
            raise InputError(f"The fit has no term {term!r}. {suggestion(term, self.names)}")
        place = self.names.index(term)
        if self.weak:
            found = self._term_sets(place, level)
        else:
            found = [
                [(low, high)] for low, high in self.confint(level)[place].reshape(-1, 2).tolist()
            ]
        return found[0] if self.encoder.schema.single else found

    def check(self, data: Data, y: Data | None = None, **options: PerRow) -> Checks:
        """Tests of the instruments and of the noise, on the fitted rows: a frame of `statistic` and
        `pvalue` that prints what to do about each that fails.

        With arrays, give X, y, `endogenous` and `instruments` as the fit had them. Other `options`
        are the fit's per-row options, such as `weights` or `cluster`, where they were arrays.
        """
        return cast(Any, self.spec).checks(self, data, y, options)

    @property
    def notes(self) -> list[str]:
        """Everything the fit has to say about itself."""
        return [*super().notes, *self._weak_notes] if self.weak else super().notes

    @property
    def _formula(self) -> str | None:
        return cast(Any, self.spec).formula

    @property
    def _own_tests(self) -> str:
        return "Anderson and Rubin's method" if self.weak else ""

    def _errors(self, method: str) -> Uncertainty | None:
        if self.weak and method in ("anova", "interval", "invert", "limits", "bias"):
            raise InputError(
                f"{method} would mislead, because the instruments are weak. Use test(), estimate() "
                "or margins(), which allow for that."
            )
        return super()._errors(method)

    def _hypothesis(self, target: int, levels: Floats, points: Floats) -> Hypothesis:
        return Hypothesis(self.solution.details["_reduced_forms"][target], levels, points)

    @cached_property
    def _term_hypotheses(self) -> list[list[tuple[Hypothesis, float, float]]]:
        """For each term and target: its hypothesis, its estimate and its standard error."""
        schema, errors = self.encoder.schema, cast(Uncertainty, self.solution.uncertainty)
        rows = np.eye(1 + len(schema.predictors))[1 - schema.intercept :]
        coef, se = (np.reshape(own, (len(rows), -1)).tolist() for own in (self.coef, self.se))
        found = []
        with serial_blas:
            for row, values, sizes in zip(rows, coef, se, strict=True):
                function = errors.coefficient_functions(row[None], schema.base)
                each = (self._hypothesis(t, *function) for t in range(len(values)))
                found.append([*zip(each, values, sizes, strict=True)])
        return found

    @cached_property
    def _found_sets(self) -> dict[tuple[int, float], list[Intervals]]:
        return {}

    def _term_sets(self, place: int, level: float) -> list[Intervals]:
        require_level(level)
        if (place, level) not in self._found_sets:
            found = [_accepted(*own, level) for own in self._term_hypotheses[place]]
            self._found_sets[place, level] = found
        return [list(own) for own in self._found_sets[place, level]]

    def _sets(self, level: float) -> list[list[Intervals]]:
        return [self._term_sets(place, level) for place in range(len(self.names))]

    def _term_pvalues(self, by_t: Floats) -> Floats:
        if not self.weak:
            return by_t
        return np.array([[_pvalue(*own) for own in term] for term in self._term_hypotheses])

    def _function_tests(
        self, by_t: Estimated, rows: Floats, points: Floats, level: float
    ) -> Estimated:
        if not self.weak:
            return by_t
        value, se = np.broadcast_arrays(by_t.value, by_t.se)
        low, high, pvalue = np.empty((3, *value.shape))
        # A place's first axis is the function's, and its last the target's.
        for place in np.ndindex(value.shape):
            n = [place[0]]
            hypothesis = self._hypothesis(place[-1], rows[n, 0], points[:, n])
            own = hypothesis, float(value[place]), float(se[place])
            (low[place], high[place]), pvalue[place] = _hull(_accepted(*own, level)), _pvalue(*own)
        return by_t._replace(low=low, high=high, pvalue=pvalue)

    def _joint_test(self, by_wald: WaldTest, restrictions: Floats) -> WaldTest:
        if not self.weak or np.isnan(by_wald.statistic).all():
            return by_wald
        schema, errors = self.encoder.schema, cast(Uncertainty, self.solution.uncertainty)
        coef = np.nan_to_num(self.solution.coef)
        levels, points = errors.coefficient_functions(restrictions[:, :-1], schema.base)
        kept = independent_restrictions(restrictions, errors.whiten(levels, points), coef) or []
        gaps = -(coef @ restrictions[kept, :-1].T + restrictions[kept, -1])
        found = [
            self._hypothesis(t, levels[kept], points[:, kept]).test(own[None])
            for t, own in enumerate(gaps)
        ]
        statistic, pvalue = (
            schema.by_target(np.concatenate([own[n] for own in found])) for n in (0, 1)
        )
        return found[0]._replace(statistic=statistic, pvalue=pvalue)

    @cached_property
    def _weak_notes(self) -> list[str]:
        notes = [
            f"The instruments are too weak for t tests (first-stage F {number(self.first_stage_f, 3)}), "
            "so p-values and intervals are Anderson and Rubin's. The standard errors can mislead."
        ]
        first = len(self.names) - len(self.first_stage)
        for place in range(first, len(self.names)):
            for target, own in zip(self.targets, self._term_sets(place, 0.95), strict=True):
                where = f" in {target!r}" if len(self.targets) > 1 else ""
                name = f"{self.names[place]!r}{where}"
                if not own:
                    notes.append(
                        f"No value of {name} is accepted at the 95% level, so it has no interval: "
                        "the instruments disagree with each other. See check()."
                    )
                elif len(own) > 1:
                    pieces = " and ".join(f"{number(a, 4)} to {number(b, 4)}" for a, b in own)
                    notes.append(f"The 95% set of {name} is in pieces: {pieces}.")
        if not any(own.is_defined for term in self._term_hypotheses[first:] for own, _, _ in term):
            notes.append("They are NaN, because too few rows or clusters bear on the instruments.")
        return notes


def _accepted(hypothesis: Hypothesis, value: float, se: float, level: float) -> Intervals:
    if se == 0:  # The fit is exact, or the function is a constant.
        return [(value, value)]
    if not (hypothesis.is_defined and math.isfinite(value + se)):
        return [(math.nan, math.nan)]
    with serial_blas:
        return [(value + low, value + high) for low, high in hypothesis.accepted(level, se)]


def _pvalue(hypothesis: Hypothesis, value: float, se: float) -> float:
    if not math.isfinite(value + se) or not (value or se):
        return math.nan
    return float(cast(Floats, hypothesis.test(np.array([[-value]])).pvalue)[0]) if se else 0.0


def _hull(intervals: Intervals) -> tuple[float, float]:
    return (intervals[0][0], intervals[-1][1]) if intervals else (math.nan, math.nan)
