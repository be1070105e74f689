"""Bland and Altman's plot: the difference between two methods against their mean.

On a logarithmic axis it is their ratio, which suits differences that grow with the level.
"""

import math
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from leastwise.kernels.arrays import Floats
from leastwise.results.curves import input_column, own_units, response_column
from leastwise.results.distributions import critical_value
from leastwise.results.plots.clouds import clouds, survey
from leastwise.results.plots.line import curve_at, grid_over
from leastwise.results.plots.marks import draw_cloud
from leastwise.results.plots.outliers import Outliers, most_outliers
from leastwise.results.plots.page import Page
from leastwise.results.plots.rows import COUNT, Facts, X, reading_of
from leastwise.results.plots.style import GREY, PALE, RED, label, literal
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Source

_MEAN, _DIFFERENCE = ("mean", 0), ("difference", 0)

type _Scatter = tuple[float, float, float]  # A count, a mean, and the sum of squares about it.


def _contrast(x: Floats, y: Floats, ratio: bool) -> Facts:
    with np.errstate(all="ignore"):
        difference = np.where((x > 0) & (y > 0), y / x, np.nan) if ratio else y - x
    return {_MEAN: (x + y) / 2, _DIFFERENCE: difference}


def _with_contrast(facts: Facts, ratio: bool) -> Facts:
    return facts | _contrast(facts[X], facts["y", 0], ratio)


def _read_scatter(facts: Facts, ratio: bool) -> _Scatter:
    known = np.isfinite(facts[_DIFFERENCE])
    values, counts = facts[_DIFFERENCE][known], facts[COUNT][known]
    if not counts.sum():
        return 0.0, 0.0, 0.0
    values = np.log(values) if ratio else values
    mean = counts @ values / counts.sum()
    return counts.sum(), mean, counts @ (values - mean) ** 2


def _merge_scatters(first: _Scatter, second: _Scatter) -> _Scatter:
    count, step = first[0] + second[0], second[1] - first[1]
    share = second[0] / (count or 1.0)
    return count, first[1] + share * step, first[2] + second[2] + first[0] * share * step**2


def draw_agreement(fit: Statistics, page: Page, rows: Source) -> None:
    """The rows, the mean difference and the limits of agreement, and the bias that the fit implies."""
    column, ratio, view = str(input_column(fit)), "y" in page.log, (_MEAN, _DIFFERENCE)
    reading = reading_of(fit, 1)._replace(
        column=column, steps=own_units(fit), derive=partial(_with_contrast, ratio=ratio)
    )
    found = survey(rows, reading, [view], page.log, most_outliers(page))
    (ax,) = page.panels(1, 1, (6.2, 4.5))
    page.set_scales(ax)
    draw_cloud(ax, clouds(rows, reading, [view], found)[view])
    ax.axhline(float(ratio), color=PALE, linewidth=0.7, zorder=1)
    _draw_limits(ax, reading.run(rows, partial(_read_scatter, ratio=ratio), _merge_scatters), page)
    low, high = found.ranges[_MEAN]
    x = grid_over(*found.ranges[X], "x" in page.log)
    bias = _contrast(x, curve_at(fit, column, x, reading.steps)[:, 0], ratio)
    seen = (bias[_MEAN] >= low) & (bias[_MEAN] <= high)
    ax.plot(
        bias[_MEAN][seen], bias[_DIFFERENCE][seen], color=RED, label="Bias of the fit", zorder=3
    )
    new, old = literal(str(response_column(fit)), 17), literal(column, 17)
    unit = literal(fit.usage.with_unit(column).removeprefix(column), 14)
    contrast = f"{new} / {old}" if ratio else f"{new} − {old}{unit}"
    label(ax, f"Mean of {new} and {old}{unit}", contrast)
    Outliers(fit, page, found).label(ax, view, 0)
    page.legend([ax])


def _draw_limits(ax: Axes, scatter: _Scatter, page: Page) -> None:
    """The mean and mean ± z·sd, each in a band that shows how well it is known."""
    count, mean, squares = scatter
    if count < 2:
        return
    sd, z = math.sqrt(squares / (count - 1)), critical_value(page.level, math.inf)
    reach = critical_value(page.level, count - 1) * sd
    ratio, centres = "y" in page.log, mean + z * sd * np.array([0, -1, 1])
    halves = reach * np.sqrt(1 / count + np.array([0, 1, 1]) * z**2 / (2 * (count - 1)))
    bands = np.array([centres, centres - halves, centres + halves])
    bands = np.exp(bands) if ratio else bands
    middle, lower, upper = bands[0]
    names = [
        f"Mean {'ratio' if ratio else 'difference'} {middle:.3g}",
        f"{100 * page.level:g}% limits {lower:.3g} to {upper:.3g}",
        None,
    ]
    for (centre, low, high), name, dashes in zip(bands.T, names, ("-", "--", "--"), strict=True):
        ax.axhspan(low, high, color=GREY, alpha=0.1, linewidth=0, zorder=1)
        ax.axhline(centre, color=GREY, linewidth=0.9, linestyle=dashes, label=name)
