"""Two-stage least squares: minimises the part of Σ w·r² that the instruments explain."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple, Unpack, cast

import numpy as np

from leastwise.data.formula.design import Design
from leastwise.data.formula.parts import parts_of
from leastwise.data.rowoptions import given
from leastwise.estimators.iv import terms
from leastwise.estimators.iv.fit import IVFit
from leastwise.estimators.iv.joint import Joint, Regression, Roles
from leastwise.estimators.iv.second import Stage, second_stage
from leastwise.estimators.iv.strength import Strength, strengths
from leastwise.estimators.iv.weak import ReducedForm, reduced_form
from leastwise.estimators.squares import LeastSquares
from leastwise.fitting.calls import estimator, fit_with, opened
from leastwise.fitting.finish import finish
from leastwise.fitting.options import CommonWithEffects, CovType, Data, PerRow, covariance_kind
from leastwise.linalg.summary import summarise
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.results.usage import Usage
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.fields import Count, one_of, require
from leastwise.rows.moments import Moments
from leastwise.rows.panel import kept_rows
from leastwise.rows.picking import pick
from leastwise.rows.views import View
from leastwise.support.errors import InputError, require_choice
from leastwise.support.threads import serial_blas
lazy from leastwise.estimators.iv import checks
lazy from leastwise.fitting.absorbing import with_effects
lazy from leastwise.results.asfitted import as_fitted
lazy from leastwise.results.checks.table import Checks, checks_frame, own_row_options
lazy from leastwise.results.diagnostics import require_fitted_rows

_COLLINEAR_CHOICES = ("drop", "raise")
_LEFT_OUT = ("weightless", "incomplete", "gaps")
_SAME_COLUMN = 1e-14  # Columns whose factors differ by this share of their norm are copies.


class Stages(NamedTuple):
    """Both stages, and the strength of each first stage that the second one uses."""

    joint: Joint
    first: list[Regression]
    second: Stage
    strengths: dict[str, Strength]


def _complete_rows(block: Block) -> Block:
    return block.only(kept_rows(block))


def _with_any_effects(solution: Solution, source: Any, columns: list[int]) -> Solution:
    return with_effects(solution, source, columns) if absorbed_by(source).rank else solution


@dataclass(frozen=True)
class TwoStage(Spec[IVFit]):
    """It solves on the joint rows, whose terms are exogenous unless they are named here."""

    formula: str | None
    endogenous: tuple[str, ...]
    instruments: tuple[str, ...]
    collinear: Annotated[str, one_of(_COLLINEAR_CHOICES)] = "drop"
    covariance: str = "classical"
    lags: Count = 0
    kind, result, title = "iv", IVFit, "Two-stage least squares"
    headline, captions = ("first_stage_f",), frozendict(first_stage_f="First-stage F")
    takes_effects = has_use_for_time = True

    def _roles(self, schema: Schema) -> Roles:
        endogenous, instruments = (
            [j for name in names for j in schema.terms[name]]
            for names in (self.endogenous, self.instruments)
        )
        count = len(schema.predictors)
        exogenous = sorted(set(range(count)).difference(endogenous, instruments))
        return Roles(exogenous, endogenous, instruments, [*range(count, len(schema.base))])

    def _stages(self, source: Source) -> Stages:
        source, schema = source.keeping(), source.schema
        roles = self._roles(schema)
        if not (roles.endogenous and roles.instruments):
            raise InputError(
                "The endogenous terms or the instruments make no columns, as a category with one "
                "level does. Give terms that vary."
            )
        moments = summarise(source).kept
        if moments is None:
            raise InputError(
                f"iv cannot fit {len(schema.predictors):,} columns to these rows. Use fewer terms, "
                "or absorb large categories as fixed effects."
            )
        if self.formula is None:
            _refuse_copies(moments, roles, schema)
        if moments.tally.incomplete:  # Each regression has only some columns, and their gaps.
            source = View(source, _complete_rows)
        joint = Joint(source, moments, roles, self.covariance, self.lags)
        first = [joint.regression(pick(source, roles.explaining, [j])) for j in roles.endogenous]
        second = second_stage(joint, first, self.collinear)
        names = [schema.predictors[roles.endogenous[j]] for j in second.kept]
        found = dict(zip(names, strengths(joint, first, second), strict=True))
        return Stages(joint, first, second, found)

    def solve(self, source: Source) -> Solution:
        stages = self._stages(source)
        joint, first, second, found = stages
        # A first stage saw the rows with gaps as weightless, and is told why they were left out.
        left_out = {name: getattr(joint.moments.tally, name) for name in _LEFT_OUT}
        roles, solutions = joint.roles, []
        for j, regression in zip(roles.endogenous, first, strict=True):
            own = finish(*regression)
            own = own._replace(tally=own.tally._replace(**left_out))
            solutions.append(_with_any_effects(own, source, [*roles.explaining, j]))
        details = {
            "first_stage": solutions,
            "first_stage_f": float(np.min([own.test.statistic for own in found.values()])),
            "_reduced_forms": _forms_if_weak(stages),
        }
        solution = finish(second.factor, second.estimate, details)
        return _with_any_effects(solution, source, roles.regressors + roles.targets)

    @property
    def _model(self) -> terms.Model:
        return terms.Model(None, self.endogenous, self.instruments)

    def own_encoder(self, opened: Design) -> Design:
        return terms.second_design(opened, self._model, self.formula)

    def fitted(self, opened: Design, solution: Solution, usage: Usage) -> IVFit:
        """The fit reads no instruments, and each first stage becomes a fit of its own."""
        spec = LeastSquares(False, "drop", self.covariance, self.lags)
        designs = terms.first_designs(opened, self._model, self.formula).items()
        first = {
            name: Fit(design, spec, own, usage)
            for (name, design), own in zip(designs, solution.details["first_stage"], strict=True)
        }
        solution = solution._replace(details={**solution.details, "first_stage": first})
        return IVFit(self.own_encoder(opened), self, solution, usage)

    def check(self, solution: Solution, schema: Schema) -> None:
        forms, count = solution.details["_reduced_forms"], len(schema.predictors)
        require(len(forms) in (0, len(schema.targets)), "has no reduced form for some target")
        require(0 < len(solution.details["first_stage"]) <= count, "has the wrong first stages")
        for form in forms:
            size = len(form.units)
            require(
                all(form.exogenous <= place < count for place in form.places)
                and form.instruments >= size - 1 > 0
                and len(form.errors.scale) == size * (size + 1) // 2,
                "has a reduced form that does not suit its terms",
            )

    def checks(self, fit: IVFit, data: Any, y: Any, options: dict[str, Any]) -> Checks:
        """The checks of a fit. They need the instruments, so its stages are found again."""
        arrays = options.pop("endogenous", None), options.pop("instruments", None)
        model = _model(self.formula, data, y, *arrays)
        rows = (model.joint, y) if self.formula is None else (parts_of(model.joint).main, data)
        by_row = own_row_options(fit, given(**options))
        intercept = cast(Design, fit.encoder).formula.intercept
        spec = replace(self, endogenous=model.endogenous, instruments=model.instruments)
        _, source, _ = opened(spec, *rows, intercept=intercept, missing="drop", **by_row)
        with serial_blas:
            joint, first, second, found = spec._stages(as_fitted(fit, source))
            gaps = second.estimate.answer.residual - fit.solution.residual
            sizes = np.where(fit.solution.variation > 0, fit.solution.variation, 1.0)
            require_fitted_rows("check", fit, joint.moments.tally.nobs, np.abs(gaps / sizes).max())
            weak = checks.weak_instruments(found, fit.weak)
            each = [checks.of_target(fit, joint, first, second, t) for t in range(len(sizes))]
        return checks_frame(fit, [weak | own for own in each])


def _forms_if_weak(stages: Stages) -> tuple[ReducedForm, ...]:
    """What Anderson and Rubin's tests need, unless t tests hold for every target."""
    joint, first, second, found = stages
    inexact = second.estimate.answer.residual > 0
    if not inexact.any() or all(own.suffices(correlation=1.0) for own in found.values()):
        return ()
    forms = tuple(reduced_form(joint, first, second, t) for t in range(len(inexact)))
    largest = max(form.correlation() for form, own in zip(forms, inexact, strict=True) if own)
    return () if all(own.suffices(largest) for own in found.values()) else forms


def _refuse_copies(moments: Moments, roles: Roles, schema: Schema) -> None:
    """Arrays have no names that would show a regressor among the instruments."""
    columns = np.vstack([moments.triangle, (moments.origin + moments.mean)[: moments.predictors]])
    regressors = columns[:, roles.regressors]
    for j in roles.instruments:
        size = np.abs(columns[:-1, j]).max()
        gaps = np.abs(regressors - columns[:, [j]])
        same = (gaps[:-1] < _SAME_COLUMN * size).all(axis=0)
        for k in np.flatnonzero(same & (gaps[-1] <= _SAME_COLUMN * (size + abs(columns[-1, j])))):
            raise InputError(
                f"The instrument {schema.predictors[j]!r} is also a regressor, "
                f"{schema.predictors[roles.regressors[k]]!r}. An instrument must be left out of the "
                "model itself, and exogenous terms already serve as their own. Remove one."
            )


def _model(formula: str | None, X: Any, y: Any, endogenous: Any, instruments: Any) -> terms.Model:
    if formula is None:
        return terms.from_arrays(X, y, endogenous, instruments)
    if endogenous is not None or instruments is not None:
        raise InputError(
            "With a formula, name the endogenous terms and the instruments in it, as in "
            "'y ~ x | price ~ tax'. `endogenous` and `instruments` are for arrays."
        )
    return terms.from_formula(formula)


@estimator
def iv(
    X: Data | None,
    y: Data | None = None,
    *,
    endogenous: Data | None = None,
    instruments: Data | None = None,
    cov_type: CovType = None,
    cluster: PerRow = None,
    lags: int | None = None,
    collinear: Literal["drop", "raise"] = "drop",
    **common: Unpack[CommonWithEffects],
) -> IVFit:
    """Two-stage least squares, for predictors that are correlated with the noise.

    Where the instruments are too weak for t tests, p-values and intervals are Anderson and Rubin's.

    Parameters
    ----------
    X, y
        A formula such as "y ~ x | firm | price ~ tax + cost" and its data; the fixed effects in the
        middle are optional. Or the exogenous predictors, which may be None, and the response.
    endogenous, instruments
        With arrays: the predictors that are correlated with the noise, and at least as many columns
        that are not, and that are left out of the model itself.
    cov_type, cluster, lags
        As in `ols`. They apply to both stages and to the checks.
    collinear
        "drop" to remove the terms and instruments that earlier ones explain, or "raise".

    The other parameters are those of `ols`.
    """
    require_choice("collinear", collinear, _COLLINEAR_CHOICES)
    covariance = covariance_kind(cov_type, cluster, lags, common.get("time"))
    formula = X if isinstance(X, str) else None
    model = _model(formula, X, y, endogenous, instruments)
    spec = TwoStage(formula, *model[1:], collinear, covariance, int(lags or 0))
    return fit_with(spec, model.joint, y, cluster=cluster, **common)
