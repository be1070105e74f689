"""All the checks of a fit, as a frame that prints what to do about them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from leastwise.kernels.arrays import EPSILON
from leastwise.results.asfitted import as_fitted, plane_as_fitted
from leastwise.results.checks.noise import breusch_pagan, jarque_bera, power_sums
from leastwise.results.checks.replicates import lack_of_fit
from leastwise.results.checks.serial import has_unit_levels, serial_checks, wooldridge
from leastwise.results.checks.subject import Finding, Residuals, Subject, undefined
from leastwise.results.checks.terms import max_vif, reset
from leastwise.results.diagnostics import require_fitted_rows
from leastwise.results.layout import Sheet, as_html, as_text, number, probability
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, suggestion
from leastwise.support.threads import serial_blas

_OF_RESIDUALS = ("breusch_pagan", "reset", "jarque_bera", "durbin_watson")
# Residuals below this share of y's variation, or an ulp of its level, are the rounding of y.
_EXACT = 1e-14


class Checks(pd.DataFrame):
    """A frame of `statistic` and `pvalue`, with a row for each check. Its parts are plain frames."""

    @property
    def advice(self) -> dict[Any, str]:
        """By row: what to do about each check that fails, or why it has no result."""
        return self.attrs["advice"]

    def _sheet(self) -> Sheet:
        def name(row: Any) -> str:
            return ": ".join(row) if isinstance(row, tuple) else str(row)

        rows = [
            [name(row), number(statistic, 4), "" if math.isnan(pvalue) else probability(pvalue)]
            for row, statistic, pvalue in self[["statistic", "pvalue"]].itertuples()
        ]
        footer = [f"{name(row)}: {text}" for row, text in self.advice.items()]
        passed = ["No test fails at the 5% level."]
        return Sheet("Checks", ["", "statistic", "pvalue"], rows, footer or passed)

    def __repr__(self) -> str:
        return as_text(self._sheet())

    def _repr_html_(self) -> str:
        return as_html(self._sheet())


def _findings(subject: Subject, given: Source, exact: bool) -> dict[str, Finding]:
    """`given` has the same rows as the subject, before any fixed effects were taken out."""
    fit, _, _, residuals = subject
    count, _, squares, *_ = power_sums(subject)
    residual, variation = fit.solution.residual, fit.solution.variation
    gap = math.sqrt(squares) * residuals.size - residual[residuals.target]
    require_fitted_rows("check", fit, count, gap / (variation[residuals.target] or 1.0))
    has_effects = fit.solution.effects is not None
    has_levels = has_unit_levels(subject)
    names = (*_OF_RESIDUALS, "wooldridge" if has_levels else "breusch_godfrey")
    if exact:
        return dict.fromkeys(names, undefined("the fit is exact")) | {"max_vif": max_vif(subject)}
    even, (watson, godfrey) = subject.evened(), serial_checks(subject)
    whole = subject._replace(source=given, residuals=residuals._replace(plane=fit.solution.plane))
    each = breusch_pagan(even), reset(whole), jarque_bera(even), watson
    found = dict(zip(names, (*each, wooldridge(subject) if has_levels else godfrey), strict=True))
    found["max_vif"] = max_vif(subject)
    # Rows with the same terms are no replicates if their effects differ.
    if not has_effects and (replicated := lack_of_fit(subject)) is not None:
        found["lack_of_fit"] = replicated
    return found


def own_row_options(fit: Statistics, options: Mapping[str, Any]) -> dict[str, Any]:
    """The fit's own options for each row. Those that were arrays must be given again."""
    own, options = fit.usage.options, dict(options)
    if fit.solution.effects is not None:
        options |= fit.usage.for_levels(options.pop("absorb", None))
    for option in options.keys() - own.keys():
        hint = suggestion(option, own) if own else "Leave it out."
        raise InputError(f"check takes only the per-row options of the fit, not `{option}`. {hint}")
    for option in (option for option in own if own[option] is None and option not in options):
        name = option.partition("[")[0]
        raise InputError(
            f"The fit was made with `{name}` for each row. Give the same {name}= here too."
        )
    return {**own, **options}


def checks_of(fit: Statistics, data: Any, y: Any, options: Mapping[str, Any]) -> Checks:
    """The checks of each target, on rows that are refused unless they are the fit's own."""
    if not fit.spec.has_leverage:
        raise InputError(
            f"{fit.spec.title} has no check, which needs a least-squares fit by plain ols. "
            "Use plot(data, kind='residuals')."
        )
    solution, errors = fit.solution, fit._errors("check")
    if errors is None or not fit.df_resid > 0:
        raise InputError(
            "check needs a least-squares fit with more rows than terms, and not an iterative one. "
            "Use ols, or plot(data, kind='residuals')."
        )
    source = fit.usage.new_rows(fit.encoder, data, y, own_row_options(fit, options), responses=True)
    given, found = source.keeping(), []
    source, plane = as_fitted(fit, given), plane_as_fitted(fit)
    levels = np.abs(solution.plane.origin[-len(fit.targets) :])
    rounding = _EXACT * solution.variation + EPSILON * levels * math.sqrt(solution.tally.weight)
    for t in range(len(fit.targets)):
        exact = not solution.residual[t] > rounding[t]
        size = (solution.variation[t] or 1.0) if exact else solution.residual[t]
        residuals = Residuals(plane, t, size / math.sqrt(fit.nobs))
        with serial_blas:
            found.append(_findings(Subject(fit, errors, source, residuals), given, exact))
    return checks_frame(fit, found)


def checks_frame(fit: Statistics, by_target: Sequence[Mapping[str, Finding]]) -> Checks:
    """The frame of each target's findings."""
    single, found = fit.encoder.schema.single, dict[Any, Finding]()
    for target, own in zip(fit.targets, by_target, strict=True):
        found |= {name if single else (target, name): own[name] for name in own}
    index = pd.Index([*found]).set_names("check" if single else ["target", "check"])
    checks = Checks([finding[:2] for finding in found.values()], index, ["statistic", "pvalue"])
    checks.attrs["advice"] = {row: own.advice for row, own in found.items() if own.advice}
    return checks
