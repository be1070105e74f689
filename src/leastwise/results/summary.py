"""The coefficient table of a fit, and the conventions behind it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from leastwise.kernels.arrays import Floats
from leastwise.results.distributions import two_sided
from leastwise.results.layout import Sheet, number, probability
from leastwise.results.ordered import MANY_TERMS, ordered_predictors
from leastwise.results.statistics import Statistics
from leastwise.support.errors import counted
lazy from leastwise.results.effects import written

_MOST_TERMS, _MOST_TARGETS = 200, 10
_ENDS = 4  # The terms shown at each end of a long ordered run.
_DIGITS = {"coef": 7, "se": 4, "t": 4, "z": 4, "df": 3, "low": 6, "high": 6}
_RECORDED = ("nobs", "rank", "df_model", "df_resid", "rss", "scale", "r2", "loglik", "aic", "bic")


def table_columns(fit: Statistics, level: float) -> dict[str, Floats]:
    """The columns that the estimator supports, each of shape (terms, targets)."""
    shape = (len(fit.names), len(fit.targets))
    columns = {"coef": fit.coef.reshape(shape)}
    if fit.spec.inference == "none":
        return columns
    columns["se"] = fit.se.reshape(shape)
    if fit.spec.inference == "tests":
        statistic = fit._ratios(columns["coef"], columns["se"])
        columns["z" if math.isinf(fit._df) else "t"] = statistic
        if fit._term_df is not None:
            columns["df"] = fit._term_df.reshape(shape)
        columns["p"] = fit._term_pvalues(two_sided(statistic, columns.get("df", fit._df)))
    low, high = np.moveaxis(fit.confint(level), -1, 0)
    return columns | {"low": low.reshape(shape), "high": high.reshape(shape)}


def table_frame(fit: Statistics, level: float) -> pd.DataFrame:
    """The table as a pandas frame, indexed by term, or by target and term."""
    columns = {name: values.T.ravel() for name, values in table_columns(fit, level).items()}
    if fit.coef.ndim == 1:
        return pd.DataFrame(columns, pd.Index(fit.names, name="term"))
    index = pd.MultiIndex.from_product([fit.targets, fit.names], names=["target", "term"])
    return pd.DataFrame(columns, index)


def sheets(fit: Statistics, with_notes: bool = True, level: float = 0.95) -> list[Sheet]:
    """One sheet for each target. The last carries what they share."""
    columns, text = table_columns(fit, level), fit._formula
    ends = {"low": f"{50 - 50 * level:.10g}%", "high": f"{50 + 50 * level:.10g}%"}
    header = ["", *(ends.get(name, name) for name in columns)]
    result, names = [], fit.names
    listed, omission = _listed_terms(fit)
    for t, target in enumerate(fit.targets[:_MOST_TARGETS]):
        rows = [
            ["..."] * len(header)
            if j is None
            else [names[j], *(_cell(name, values[j, t]) for name, values in columns.items())]
            for j in listed[:_MOST_TERMS]
        ]
        subject = " ".join(text.split()) if text and len(fit.targets) == 1 else target
        result.append(Sheet(f"{fit.spec.title}: {subject}", header, rows, _statistics(fit, t)))
    shared = [f"Rows are weighted: {fit.usage.weighting}."] if fit.usage.weighting else []
    if levels := effect_levels(fit):
        each = (f"{name} ({counted(count, 'level')})" for name, count in levels.items())
        shared.insert(0, f"Fixed effects: {', '.join(each)}.")
    shared += _conventions(fit) + [f"Note: {note}" for note in fit.notes if with_notes]
    if omission:
        shared.insert(0, f"Not shown: {omission}. They are in table(), and in --json.")
    if len(listed) > _MOST_TERMS or len(fit.targets) > _MOST_TARGETS:
        size = f"{counted(len(fit.names), 'term')} and {counted(len(fit.targets), 'target')}"
        shared.insert(0, f"Only the first are shown of {size}; table() has them all.")
    result[-1] = result[-1]._replace(footer=[*result[-1].footer, *shared])
    return result


def effect_levels(fit: Statistics) -> dict[str, int]:
    """Each fixed effect as it is written, and the number of its levels."""
    each = fit.solution.effects.each if fit.solution.effects else ()
    return {written(own.effect, fit.usage.options): len(own.cells) for own in each}


def _listed_terms(fit: Statistics) -> tuple[Sequence[int | None], str]:
    """The places of the terms that are worth a line, with None for a gap, and what is left out."""
    names, first = fit.names, int(fit.encoder.schema.intercept)
    if len(names) - first < MANY_TERMS:
        return range(len(names)), ""
    kept = np.flatnonzero(fit.coef.reshape(len(names), -1).any(axis=1)).tolist()
    if 0 < len(kept) <= len(names) / 2:
        return kept, f"{len(names) - len(kept):,} terms whose coefficients are zero"
    if (run := ordered_predictors(fit.encoder.schema)) is None:
        return range(len(names)), ""
    start, end = first + run.places.start + _ENDS, first + run.places.stop - _ENDS
    hidden = f"{end - start:,} terms, {names[start]} to {names[end - 1]}"
    listed = [*range(start), None, *range(end, len(names))]
    return listed, f"{hidden}, which the plot 'coefficients' draws as a curve"


def _cell(column: str, value: float) -> str:
    return probability(value) if column == "p" else number(value, _DIGITS[column])


def plain(values: Any) -> Any:
    """Numbers as JSON can hold them."""
    held = np.array(values, object)
    held[~np.isfinite(values)] = None
    return held.tolist()


def record(fit: Statistics, level: float) -> dict[str, Any]:
    """The table and the statistics as plain values, with None for what is undefined."""
    schema, errors = fit.encoder.schema, fit.solution.stated
    columns = {name: schema.by_target(values) for name, values in table_columns(fit, level).items()}
    statistics = [*_RECORDED, "chi2", "chi2_p"] if fit.spec.known_noise else [*_RECORDED]
    statistics += [*fit.spec.headline, "digits", *(["r2_within"] if fit.solution.effects else [])]
    numbers = {**columns, "se": fit.se} | {name: getattr(fit, name) for name in statistics}
    return {
        "estimator": fit.spec.title,
        "formula": fit._formula,
        "targets": fit.targets,
        "names": fit.names,
        "weighting": fit.usage.weighting or None,
        **{name: plain(values) for name, values in numbers.items()},
        **({"level": level} if "low" in columns else {}),
        **({"effects": effect_levels(fit)} if fit.solution.effects else {}),
        "covariance": errors and errors.label,
        "aliased": fit.aliased,
        "notes": fit.notes,
    }


def _statistics(fit: Statistics, t: int) -> list[str]:
    def of(name: str, digits: int = 6) -> str:
        values = np.atleast_1d(getattr(fit, name))
        return number(values[t % len(values)], digits)

    df = f"{np.resize(fit.df_resid, t + 1)[t]:,.1f}".removesuffix(".0")
    uncentred = "" if fit.has_constant else " (uncentred)"
    lines = [
        f"{counted(fit.nobs, 'row')}, {df} residual degrees of freedom, "
        f"scale {of('scale', 5)}, R² {of('r2')}{uncentred}"
    ]
    if fit.solution.effects is not None:
        lines[0] += f", within {of('r2_within')}"
    if fit.spec.known_noise:
        lines.append(f"χ² {of('chi2')}, p {probability(np.atleast_1d(fit.chi2_p)[t])}")
    if of("loglik") != "NaN":
        lines.append(f"Log-likelihood {of('loglik', 7)}, AIC {of('aic', 7)}, BIC {of('bic', 7)}")
    if fit.spec.headline:
        captions = {n: n.replace("_", " ") for n in fit.spec.headline} | {**fit.spec.captions}
        lines.append(", ".join(f"{caption} {of(n)}" for n, caption in captions.items()))
    return lines


def _conventions(fit: Statistics) -> list[str]:
    errors = fit.solution.stated
    accuracy = f"Coefficients computed to {min(int(fit.digits), 15)} digits."
    if errors is None:
        return [accuracy]
    tests = fit.spec.inference == "tests"
    use = "tests and intervals use" if tests else "intervals are credible, from"
    law = "the normal distribution" if math.isinf(errors.df) else f"t({errors.df:,.0f})"
    if errors.leverages:
        law = "t, with each term's own df"
    return [f"Standard errors: {errors.label}; {use} {fit._own_tests or law}.", accuracy]
