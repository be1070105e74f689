"""The table of several fits: what each is, its coefficients, its statistics, and the notes."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from leastwise.results.layout import Numeric, Sheet
from leastwise.results.statistics import Statistics
from leastwise.results.styling import Style
from leastwise.results.summary import effect_levels, table_columns
from leastwise.support.errors import InputError, suggestion
from leastwise.support.names import spelt_alike

_HEADINGS = {
    "nobs": "N", "weighting": "Weighting", "r2": "R²", "adjusted_r2": "Adjusted R²",
    "r2_within": "Within R²",
    "scale": "Scale", "loglik": "Log-likelihood", "aic": "AIC", "bic": "BIC", "delta_aic": "ΔAIC",
    "covariance": "Covariance", "clusters": "Clusters", "first_stage_f": "First-stage F",
}  # fmt: skip
_PARTS = re.compile(r"[:\[]")


def side_by_side(
    fits: Mapping[str, Statistics], style: Style, excess: Sequence[float], verdict: str
) -> Sheet:
    """A column for each fit. `excess` is its AIC over the best, and `verdict` the note on that."""
    models = fits.values()
    _require_honoured(models, style)
    parts = [
        part
        for fit in models
        for name in effect_levels(fit)
        for part in (name, *_PARTS.split(name))
    ]
    style.require_labelled(
        [*fits, *parts, *(name for f in models for name in (*f.names, *f.targets))]
    )
    rows = [
        ["Estimator", *(fit.spec.title for fit in models)],
        ["Response", *(style.label(fit.targets[0]) for fit in models)],
    ]
    if any(offsets := [fit._offset for fit in models]):
        rows.append(["Offset", *offsets])
    estimates = [*_estimates(models, style)]
    rules = len(rows), len(rows) + len(estimates)
    rows += estimates
    rows += _effects(models, style)
    chosen = _chosen_statistics(style)
    for name in chosen:
        cells = [_statistic(name, *pair, style) for pair in zip(models, excess, strict=True)]
        if any(cells):
            rows.append([_HEADINGS[name], *cells])
    footer = [*_notes(models, style, estimates)]
    if {"loglik", "aic", "bic", "delta_aic", "r2", "adjusted_r2"}.intersection(chosen):
        footer += dict.fromkeys(fit.spec.caveat for fit in models if fit.spec.caveat)
    if any(offsets) and {"r2", "adjusted_r2", "r2_within"}.intersection(chosen):
        footer.append("R² is of the response less any offset.")
    if verdict and "delta_aic" in chosen:
        footer.append(verdict)
    return Sheet("Comparison", ["", *map(style.label, fits)], rows, footer, rules)


def _require_honoured(fits: Collection[Statistics], style: Style) -> None:
    offered = {fit.spec.inference for fit in fits}
    if style.thresholds and "tests" not in offered:
        raise InputError("None of these fits has p-values, so none can have stars. Leave them out.")
    if style.beneath == "interval" and offered == {"none"}:
        raise InputError("None of these fits has intervals. Leave out beneath='interval'.")


def _chosen_statistics(style: Style) -> list[str]:
    if style.statistics is None:
        return [name for name in _HEADINGS if name != "adjusted_r2"]
    for name in style.statistics:
        if name not in _HEADINGS:
            raise InputError(
                f"statistics: {name!r} is not known. {suggestion(name, _HEADINGS, 20)}"
            )
    return [*style.statistics]


def _estimates(fits: Collection[Statistics], style: Style) -> Iterator[list[str]]:
    """Each term's row of coefficients, and the row beneath it if any fit has one."""
    tables = []
    for fit, names in zip(fits, spelt_alike(fit.names for fit in fits), strict=True):
        columns = table_columns(fit, style.coverage).items()
        tables.append({n: {c: v[j, 0] for c, v in columns} for j, n in enumerate(names)})
    for name in style.terms(fits):
        upper, lower = zip(*(_cells(table.get(name), style) for table in tables), strict=True)
        yield [style.label(name), *upper]
        if any(lower):
            yield ["", *lower]


def _effects(fits: Collection[Statistics], style: Style) -> Iterator[list[str]]:
    """A row for each fixed effect, which says which fits have it."""
    each = [*spelt_alike([*effect_levels(fit)] for fit in fits)]
    for name in dict.fromkeys(name for own in each for name in own):
        yield [f"{style.label(name)} effects", *("Yes" if name in own else "No" for own in each)]


def _cells(term: Mapping[str, float] | None, style: Style) -> tuple[str, str]:
    if term is None:
        return "", ""
    stars = "*" * sum(term.get("p", math.nan) < threshold for threshold in style.thresholds)
    estimate = style.figure(term["coef"], 6, "{}" + stars)
    if "se" not in term or style.beneath == "none" or math.isnan(term["coef"]):
        return estimate, ""
    if style.beneath == "se":
        return estimate, style.figure(term["se"], 4, "({})")
    return estimate, Numeric(f"[{style.written(term['low'], 6)}, {style.written(term['high'], 6)}]")


def _statistic(name: str, fit: Statistics, excess: float, style: Style) -> str:
    errors = fit.solution.uncertainty
    covariance, counts = ("", ()) if errors is None else (errors.label, errors.clusters)
    match name:
        case "nobs":
            return Numeric(f"{fit.nobs:,}", fit.nobs)
        case "weighting":
            return fit.usage.weighting
        case "covariance":
            return covariance.rpartition(", ")[0] if counts else covariance
        case "r2_within" if fit.solution.effects is None:
            return ""
        case "clusters":
            return _clusters(fit, counts, style)
        case "first_stage_f" if name not in fit.solution.details:
            return ""
    value = excess if name == "delta_aic" else getattr(fit, name)
    return "" if math.isnan(value) else style.figure(value, 6)


def _clusters(fit: Statistics, counts: Sequence[int], style: Style) -> str:
    """How many there are in each grouping, and its column where it had one."""
    columns = [value for option, value in fit.usage.options.items() if option.startswith("cluster")]
    return ", ".join(
        f"{count:,} ({style.label(column)})" if isinstance(column, str) else f"{count:,}"
        for count, column in zip(counts, columns, strict=False)
    )


def _notes(fits: Collection[Statistics], style: Style, rows: list[list[str]]) -> Iterator[str]:
    offered = {fit.spec.inference for fit in fits}
    if style.beneath == "se" and offered != {"none"}:
        yield "Standard errors are in parentheses."
    if style.beneath == "interval":
        kinds = {"tests": "confidence", "credible": "credible"}
        kind = " or ".join(word for inference, word in kinds.items() if inference in offered)
        yield f"{100 * style.coverage:g}% {kind} intervals are in brackets."
    if style.thresholds:
        yield ", ".join(f"{'*' * n} p < {p:g}" for n, p in enumerate(style.thresholds, 1)) + "."
        titles = (fit.spec.title for fit in fits if fit.spec.inference != "tests")
        yield from (f"{title} has no p-values, and no stars." for title in dict.fromkeys(titles))
    if style.thresholds or style.beneath == "interval":
        for method in dict.fromkeys(fit._own_tests for fit in fits if fit._own_tests):
            columns = [str(n) for n, fit in enumerate(fits, 1) if fit._own_tests == method]
            yield f"Tests and intervals use {method} in column {', '.join(columns)}."
    if any("NaN" in cell for row in rows for cell in row[1:]):
        yield "NaN marks what the data cannot determine."
