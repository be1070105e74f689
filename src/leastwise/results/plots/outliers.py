"""Naming the rows that lie farthest from a fit."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
lazy import pandas as pd

from leastwise.data.frames import is_dask
from leastwise.data.named import named_tables, texts_of
from leastwise.results.distributions import critical_value
from leastwise.results.plots.clouds import Survey, View
from leastwise.results.plots.page import Page
from leastwise.results.plots.rows import NUMBER, POSITION, Facts
from leastwise.results.plots.style import GREY, SMALL, literal
from leastwise.results.statistics import Statistics
from leastwise.support.errors import InputError, counted

_MOST_UNASKED = 5  # More labels would hide the rows.
_WIDTH, _LINE = 0.25, 0.045  # About the share of a panel that a label takes up.
_LIFTS = (0, 1, -1, 2, -2, 3, -3)  # The lines by which one may move, to be clear of others.
_FALSE_ALARM = 0.05  # The share of figures of well-behaved rows that get a label all the same.


def most_outliers(page: Page) -> int:
    """How many of the farthest rows a survey must keep."""
    return _MOST_UNASKED if page.outliers is None else int(page.outliers)


def _limit(fit: Statistics, rows: float) -> float:
    """The standardised residual that the largest of so many rows seldom passes, by Bonferroni."""
    tail, df = _FALSE_ALARM / rows, float(np.min(fit.df_resid))
    if fit.spec.has_leverage and not fit.spec.known_noise and df > 1:
        t = critical_value(1 - tail, df - 1)
        return t * math.sqrt(df / (df - 1 + t * t))  # An outlier inflates its own yardstick.
    return float(np.abs(fit.spec.noise_law(np.array([tail / 2, 1 - tail / 2]))[1]).max())


class Outliers:
    """The rows to label for each target, and their names."""

    def __init__(self, fit: Statistics, page: Page, found: Survey) -> None:
        limit = _limit(fit, found.nobs) if page.outliers is None else -1.0
        self._rows: dict[int, Facts] = {}
        numbers: dict[int, int] = {}
        for t, facts in found.farthest.items():
            far = np.abs(facts["standard", t]) > limit
            self._rows[t] = own = {key: values[far] for key, values in facts.items()}
            numbers.update(zip(own[POSITION].tolist(), own[NUMBER].tolist(), strict=True))
        self._names = row_names(page.data, page.labels, numbers)

    def of(self, t: int) -> Facts:
        """The facts of a target's outliers."""
        return self._rows.get(t, {})

    def label(self, ax: Axes, view: View, t: int) -> None:
        """Write each name beside its row."""
        if not (facts := self.of(t)):
            return
        names = [self._names[position] for position in facts[POSITION]]
        annotate(ax, zip(names, facts[view[0]], facts[view[1]], strict=True))


def annotate(ax: Axes, points: Iterable[tuple[str, float, float]]) -> None:
    """Write each name beside its point, on the side that has more room."""
    ax.autoscale_view()
    taken: list[tuple[float, float]] = []
    for name, x, y in points:
        if (ax.get_xscale() == "log" and x <= 0) or (ax.get_yscale() == "log" and y <= 0):
            continue
        across, up = (ax.transScale + ax.transLimits).transform((x, y))
        side = -1 if across > 0.5 else 1
        near = [own for left, own in taken if abs(left - across) < _WIDTH]
        lift = next(
            (n for n in _LIFTS if all(abs(up + n * _LINE - own) > _LINE * 0.9 for own in near)),
            0,
        )
        taken.append((across, up + lift * _LINE))
        ax.annotate(
            literal(name, 20),
            (x, y),
            ((14 if lift else 5) * side, SMALL * lift),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=SMALL - 1,
            color=GREY,
            arrowprops={"arrowstyle": "-", "color": GREY, "lw": 0.4} if lift else None,
            zorder=4,
        )


def row_names(data: Any, labels: Any, numbers: Mapping[int, int]) -> dict[int, str]:
    """By position: a row's entry in `labels`, or in a pandas index, or else its number."""
    if labels is None and hasattr(data, "iloc") and not is_dask(data):
        labels = data.index
    if labels is None:
        return {position: str(number) for position, number in numbers.items()}
    if not isinstance(labels, str):
        # An index of millions of rows is not copied for the sake of five.
        plain = isinstance(labels, pd.Index | np.ndarray) and labels.ndim
        values = labels if plain else np.atleast_1d(np.array(labels, object))
        rows = len(data) if hasattr(data, "shape") and not is_dask(data) else len(values)
        if len(values) != rows or max(numbers, default=0) >= rows:
            raise InputError(
                f"labels has {counted(len(values), 'value')}. Give one for each row, or the name "
                "of a column."
            )
        return {position: str(values[position]) for position in numbers}
    names: dict[int, str] = {}
    for table in named_tables(data, [labels], [labels]):
        own = [p for p in numbers if table.start <= p < table.start + table.rows]
        names.update(zip(own, texts_of(table, labels, [p - table.start for p in own]), strict=True))
    return names
