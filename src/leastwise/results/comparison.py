"""Several fits side by side, ranked where their likelihoods are comparable."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

lazy import pandas as pd

from leastwise.results.fit import Fit
from leastwise.results.layout import Sheet, as_html, as_latex, as_markdown, as_text, number
from leastwise.results.samedata import same_data, same_response
from leastwise.support.errors import InputError

_LABELS = {"r2": "R²", "scale": "Scale", "loglik": "Log-likelihood", "aic": "AIC", "bic": "BIC"}
_STATISTICS = ("nobs", *_LABELS)


@dataclass(frozen=True, repr=False)
class Comparison:
    """Fits under their labels."""

    fits: dict[str, Fit]

    @cached_property
    def same_rows(self) -> bool:
        """Whether all the fits had the same response, and those with an AIC had the same y and
        weight in each row."""
        first, *others = self.fits.values()
        scored = [fit for fit in self.fits.values() if not math.isnan(fit.aic)]
        return all(same_response(first, fit) for fit in others) and all(
            same_data(*pair) for pair in combinations(scored, 2)
        )

    @property
    def ranking(self) -> tuple[str, ...]:
        """The labels of the fits that have an AIC, best first. Empty if they cannot be ranked."""
        scored = [label for label, fit in self.fits.items() if not math.isnan(fit.aic)]
        ranked = sorted(scored, key=lambda label: float(self.fits[label].aic))
        return tuple(ranked) if self.same_rows and len(ranked) > 1 else ()

    @property
    def best(self) -> Fit | None:
        """The fit with the lowest AIC, or None if they cannot be ranked."""
        return self.fits[self.ranking[0]] if self.ranking else None

    def table(self) -> pd.DataFrame:
        """A pandas frame of the statistics, with a row for each fit."""
        rows = [[getattr(fit, name) for name in _STATISTICS] for fit in self.fits.values()]
        table = pd.DataFrame(rows, index=list(self.fits), columns=list(_STATISTICS))
        return table.assign(delta_aic=self._excess())

    def coefficients(self) -> pd.DataFrame:
        """A pandas frame of every fit's coefficient table, indexed by its label and the term."""
        return pd.concat({label: fit.table() for label, fit in self.fits.items()}, names=["fit"])

    def _excess(self) -> list[float]:
        lowest = math.nan if self.best is None else self.best.aic
        return [float(fit.aic - lowest) for fit in self.fits.values()]

    def sheet(self) -> Sheet:
        """Coefficients over their standard errors, then the statistics."""
        fits = list(self.fits.values())
        tables = [
            dict(zip(f.names, zip(f.coef.flat, f.se.flat, strict=True), strict=True)) for f in fits
        ]
        rows = [
            ["Estimator", *(f.spec.title for f in fits)],
            ["Response", *(f.targets[0] for f in fits)],
        ]
        for name in dict.fromkeys(name for table in tables for name in table):
            cells = [table.get(name) for table in tables]
            rows.append([name, *(number(cell[0]) if cell else "" for cell in cells)])
            if any(fit.spec.inference != "none" for fit in fits):
                rows.append(["", *(_blank(cell[1], 4, "({})") if cell else "" for cell in cells)])
        rules = (2, len(rows))
        errors = [fit.solution.uncertainty for fit in fits]
        statistics = [
            ["Rows", *(number(fit.nobs, 12) for fit in fits)],
            ["Weighting", *(fit.usage.weighting for fit in fits)],
            *([label, *(_blank(getattr(f, n), 6) for f in fits)] for n, label in _LABELS.items()),
            ["Standard errors", *("" if e is None else e.label for e in errors)],
        ]
        rows += [row for row in statistics if any(row[1:])]
        footer = ["Standard errors are in parentheses."] if any(errors) else []
        footer += dict.fromkeys(fit.spec.caveat for fit in fits if fit.spec.caveat)
        if self.ranking:
            rows.insert(-1, ["ΔAIC", *(_blank(excess, 4) for excess in self._excess())])
            footer.append(f"Ranked by AIC, best first: {', '.join(self.ranking)}.")
        elif not self.same_rows:
            footer.append("Not ranked: the fits differ in their response, rows or weights.")
        return Sheet("Comparison", ["", *self.fits], rows, footer, rules)

    def to_markdown(self) -> str:
        """The table in Markdown."""
        return as_markdown(self.sheet())

    def to_latex(self) -> str:
        """The table as a LaTeX `tabular`."""
        return as_latex(self.sheet())

    def __repr__(self) -> str:
        return as_text(self.sheet())

    def _repr_html_(self) -> str:
        return as_html(self.sheet())


def _blank(value: float, digits: int, pattern: str = "{}") -> str:
    return "" if math.isnan(value) else pattern.format(number(value, digits))


def compare(*fits: Fit, **named: Fit) -> Comparison:
    """Set fits side by side. Those given by keyword take that label; the others are numbered.

    Fits of the same response, rows and weights are also ranked by AIC.
    """
    labelled = {f"({n})": fit for n, fit in enumerate(fits, start=1)} | named
    if not labelled:
        raise InputError("There is nothing to compare. Give fits, as in compare(fit_a, fit_b).")
    for label, fit in labelled.items():
        if not isinstance(fit, Fit):
            raise InputError(
                f"{label} is a {type(fit).__name__}. Give each fit as its own argument."
            )
        if fit.coef.ndim > 1:
            raise InputError(f"{label} has a target axis. Compare fits of one response each.")
    return Comparison(labelled)
