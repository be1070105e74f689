"""Several fits side by side, ranked where their likelihoods are comparable."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any, overload

from numpy.typing import ArrayLike
lazy import pandas as pd

from leastwise.data.accepted import Data, PerRow
from leastwise.results.fit import Fit
from leastwise.results.fits import Fits
from leastwise.results.latex import as_latex
from leastwise.results.layout import Sheet, as_html, as_markdown, as_text
from leastwise.results.samedata import same_data, same_response
from leastwise.results.sidebyside import side_by_side
from leastwise.results.styling import Names, Style
from leastwise.support.errors import InputError, require_choice, suggestion
from leastwise.support.output import replacing
lazy from leastwise.results.figure import Plot
lazy from leastwise.results.plots.page import Page
lazy from leastwise.results.plots.several import draw_several
lazy from leastwise.results.workbook import as_workbook

SUFFIXES = {".txt": "text", ".md": "markdown", ".html": "html", ".tex": "latex", ".xlsx": "xlsx"}
_STATISTICS = ("nobs", "r2", "scale", "loglik", "aic", "bic")
_OPTIONS = [option.name for option in fields(Style) if option.init]
_PAGE = """<!DOCTYPE html>
<meta charset="utf-8"><title>Comparison</title>
<style>
table { border-collapse: collapse; border-block: 2px solid; }
thead { border-bottom: 1px solid; }
th, td { padding: .1rem .7rem; font-weight: normal; }
</style>
"""


@dataclass(frozen=True, repr=False)
class Comparison:
    """Fits under their labels, and the options of their table."""

    fits: dict[str, Fit]
    style: Style

    def __post_init__(self) -> None:
        if not self.fits:
            raise InputError("There is nothing to compare. Give fits, as in compare(fit_a, fit_b).")
        for label, fit in self.fits.items():
            if not isinstance(fit, Fit):
                raise InputError(
                    f"{label} is a {type(fit).__name__}. Give each fit as its own argument."
                )
            if fit.coef.ndim > 1:
                raise InputError(
                    f"{label} has a target axis. Compare fits of one response each, given as a "
                    "vector and not as a matrix or frame."
                )
        self.sheet()  # An option that cannot be honoured is refused now, and not when it is printed.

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
        verdict = ""
        if self.ranking:
            verdict = (
                f"Ranked by AIC, best first: {', '.join(map(self.style.label, self.ranking))}."
            )
        elif not self.same_rows:
            has_other_offsets = len({fit._offset for fit in self.fits.values()}) > 1
            cause = "offset, response" if has_other_offsets else "response"
            verdict = f"Not ranked: the fits differ in their {cause}, rows or weights."
        return side_by_side(self.fits, self.style, self._excess(), verdict)

    def plot(
        self,
        data: Data | None = None,
        y: Data | None = None,
        *,
        kind: str | None = None,
        ax: Any = None,
        log: bool | str = False,
        outliers: int | None = None,
        labels: str | ArrayLike | None = None,
        level: float = 0.95,
        **options: PerRow,
    ) -> Plot:
        """The fits on one plot: their curves over `data`, if they predict one column from one other,
        or else their coefficients. The arguments are those of `Fit.plot`."""
        fits = {self.style.label(label): fit for label, fit in self.fits.items()}
        return draw_several(fits, data, y, kind, options, Page(ax, level, log, outliers, labels))

    def to_markdown(self) -> str:
        """The table in Markdown."""
        return as_markdown(self.sheet())

    def to_latex(self) -> str:
        """The table as a LaTeX `tabular`, for a document that uses the booktabs package."""
        return as_latex(self.sheet())

    def to_html(self) -> str:
        """The table as a part of an HTML page."""
        return as_html(self.sheet()._replace(title=""))

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Write the table as an .xlsx workbook."""
        self.save(path, "xlsx")

    def text(self, format: str = "text") -> str:
        """The table as "text", "markdown", "html" or "latex"."""
        writers = {
            "text": self.__repr__,
            "markdown": self.to_markdown,
            "html": self.to_html,
            "latex": self.to_latex,
        }
        require_choice("format", format, tuple(writers))
        return writers[format]()

    def save(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write the table to a file: .txt, .md, .html, .tex or .xlsx, unless `format` says which."""
        if format is None:
            require_choice("The table's suffix", suffix := Path(path).suffix.lower(), (*SUFFIXES,))
            format = SUFFIXES[suffix]
        if format == "xlsx":
            content = as_workbook(self.sheet())
        else:
            content = f"{_PAGE if format == 'html' else ''}{self.text(format)}\n".encode()
        with replacing(path) as temporary:
            temporary.write_bytes(content)

    def __repr__(self) -> str:
        return as_text(self.sheet())

    _repr_html_ = to_html


def one_by_one(models: Mapping[str, Fit | Fits]) -> dict[str, Fit]:
    """A label for each fit, and so for each of many `Fits`."""
    fits: dict[str, Fit] = {}
    for label, model in models.items():
        if isinstance(model, Fits):
            prefix = "" if [*models] == ["(1)"] else f"{label}, "  # A lone number says nothing.
            fits |= {prefix + name: fit for name, fit in model.labelled().items()}
        else:
            fits[label] = model
    return fits


@overload
def compare(
    *fits: Fit | Fits,
    keep: Names | None = None,
    drop: Names | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    stars: bool | Sequence[float] = False,
    beneath: str = "se",
    level: float | None = None,
    statistics: Names | None = None,
    **named: Fit | Fits,
) -> Comparison: ...
@overload
def compare(*fits: Fit | Fits, **named: Fit | Fits) -> Comparison: ...
def compare(*fits: Fit | Fits, **named: Any) -> Comparison:
    """Set fits side by side. Those given by keyword take that label; the others are numbered.

    `Fits` have a column for each key. Fits of the same response, rows and weights are also ranked by AIC.

    Parameters
    ----------
    keep, drop
        The terms to show, in that order, or to leave out. A term's name stands for all its columns.
    labels
        Text to show in place of the name of a term, a variable, a response or a fit.
    digits
        Decimal places. A number that would round to zero keeps two significant digits.
    stars
        True for a star at each of p < 0.1, 0.05 and 0.01, or other such thresholds.
    beneath, level
        Under each coefficient: "se" (the default), "interval" at `level` (0.95), or "none".
    statistics
        The rows below the terms, from "nobs", "weighting", "r2", "adjusted_r2", "r2_within",
        "scale", "loglik", "aic", "bic", "delta_aic", "covariance", "clusters" and "first_stage_f".
    """
    # A fit may have any label, even an option's name, as in compare(level=a, log=b).
    options = {name: value for name, value in named.items() if not isinstance(value, Fit | Fits)}
    for name, value in options.items():
        if name not in _OPTIONS:
            raise InputError(
                f"{name} is a {type(value).__name__}, not a fit, and compare has no such option. "
                f"{suggestion(name, _OPTIONS)}"
            )
    numbered = {f"({n})": fit for n, fit in enumerate(fits, start=1)}
    labelled = {name: fit for name, fit in named.items() if name not in options}
    return Comparison(one_by_one(numbered | labelled), Style(**options))
