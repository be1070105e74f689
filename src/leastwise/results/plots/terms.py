"""Each coefficient, with its interval."""

import numpy as np
from matplotlib.axes import Axes

from leastwise.kernels.arrays import Floats
from leastwise.results.ordered import Ordered, ordered_predictors
from leastwise.results.plots.page import Page
from leastwise.results.plots.spectra import curve_axes
from leastwise.results.plots.style import BLUE, GREY, label, literal
from leastwise.results.statistics import Statistics
from leastwise.results.summary import table_columns

_MOST_INTERVALS = 30  # What fits a page.


def largest_terms(fit: Statistics, sizes: Floats, most: int, intercept: bool) -> list[int]:
    """The places in `names` of the terms with the largest sizes, in their own order."""
    first = 1 if fit.encoder.schema.intercept and not intercept and len(sizes) > 1 else 0
    return sorted((first + np.argsort(-np.abs(sizes[first:]), kind="stable")[:most]).tolist())


def ends_in_sight(ax: Axes, axis: str, ends: Floats) -> Floats:
    """Widen the "x" or "y" axis to hold some intervals. One without an end runs to the panel's edge."""
    finite = ends[np.isfinite(ends)]
    ax.update_datalim(np.column_stack([finite, finite]), updatex=axis == "x", updatey=axis == "y")
    ax.autoscale_view()
    limits = ax.get_xlim() if axis == "x" else ax.get_ylim()
    ax.set(**{f"{axis}lim": limits})
    return ends.clip(*limits)


def draw_coefficients(fit: Statistics, page: Page) -> None:
    """The slopes, with intervals where the estimator has them."""
    level = page.level
    columns = table_columns(fit, level)
    name = f"Coefficient, with {100 * level:g}% interval" if "low" in columns else "Coefficient"
    if run := ordered_predictors(fit.encoder.schema):
        _draw_curves(fit, page, run, columns, name)
        return
    coef, names = columns["coef"], fit.names
    shown = largest_terms(fit, np.abs(coef).max(axis=1), _MOST_INTERVALS, intercept=False)
    groups = page.target_panels(fit.targets, 1, (6.2, 1.3 + 0.24 * len(shown)))
    heights, slopes = np.arange(len(shown)), len(fit.encoder.schema.predictors)
    for t, (ax,) in enumerate(groups):
        ax.plot(coef[shown, t], heights, "o", color=BLUE, markersize=5)
        ax.axvline(0, color=GREY, linewidth=0.7)
        if "low" in columns:
            ends = np.array([columns["low"][shown, t], columns["high"][shown, t]])
            ax.hlines(heights, *ends_in_sight(ax, "x", ends), color=BLUE)
        ax.set_yticks(heights, [literal(names[j]) for j in shown])
        ax.set_ylim(max(len(shown), 1) - 0.5, -0.5)
        some = f"The {len(shown)} largest of {slopes:,}" if len(shown) < slopes else "Term"
        label(ax, name, some)


def _draw_curves(
    fit: Statistics, page: Page, run: Ordered, columns: dict[str, Floats], name: str
) -> None:
    first = int(fit.encoder.schema.intercept)
    curves = {key: values[first:][run.places] for key, values in columns.items()}
    for t, (ax,) in enumerate(page.target_panels(fit.targets, 1, (6.6, 3.6))):
        ax.plot(run.positions, curves["coef"][:, t], color=BLUE, linewidth=1)
        if "low" in curves:
            ends = curves["low"][:, t], curves["high"][:, t]
            ax.fill_between(run.positions, *ends, color=BLUE, alpha=0.2, linewidth=0)
        curve_axes(ax, fit, run, name)
