"""Residual diagnostics: against the fitted values, the noise law, and leverage."""

import numpy as np
from matplotlib.axes import Axes

from leastwise.kernels.arrays import Floats
from leastwise.results.plots import style
from leastwise.results.plots.clouds import Cloud, View, clouds, survey
from leastwise.results.plots.marks import draw_cloud, draw_points
from leastwise.results.plots.outliers import Outliers, most_outliers
from leastwise.results.plots.page import Page
from leastwise.results.plots.rows import LEVERAGE, influence_of, reading_of
from leastwise.results.plots.style import GREY, RED, SMALL, label
from leastwise.results.solution import Spec
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Source

_COOK = 0.5  # The customary distance from which a row deserves a look.
# A median of fewer rows is mostly noise, and more groups add no shape.
_ROWS_PER_GROUP, _MOST_GROUPS = 50, 20
_STANDARD = "Standardised residual"
_NAMES = {
    "fitted": "Fitted value",
    "residual": "Residual",
    "standard": _STANDARD,
    "root": "√|standardised residual|",
    "leverage": "Leverage",
}


def _views(t: int, leverage: bool) -> list[View]:
    fitted, standard = ("fitted", t), ("standard", t)
    views: list[View] = [(fitted, ("residual", t)), (standard,), (fitted, ("root", t))]
    return [*views, (LEVERAGE, standard)] if leverage else views


def draw_residuals(fit: Statistics, page: Page, rows: Source) -> None:
    """Three panels for each target, and a fourth for the rows of a least-squares fit."""
    targets = min(len(fit.targets), style.MOST_TARGETS)
    errors = influence_of(fit)
    for influence in (errors, None):
        reading = reading_of(fit, targets)._replace(influence=influence)
        plans = [_views(t, influence is not None) for t in range(targets)]
        views = [view for plan in plans for view in plan]
        found = survey(rows, reading, views, page.log, most_outliers(page))
        if influence is None or found.nobs == fit.nobs:  # Only fitted rows have a leverage.
            break
    shown = clouds(rows, reading, views, found)
    outliers = Outliers(fit, page, found)
    groups = page.target_panels(fit.targets, len(plans[0]), (4.0, 3.2))
    for t, (axes, plan) in enumerate(zip(groups, plans, strict=True)):
        for ax, view in zip(axes, plan, strict=True):
            if len(view) == 1:
                _draw_quantiles(ax, shown[view], fit.spec)
            else:
                if view[0] in found.logged:
                    page.set_scales(ax)
                draw_cloud(ax, shown[view])
                outliers.label(ax, view, t)
                label(ax, *(_NAMES[name] for name, _ in view))
            if not len(shown[view].counts):
                text = "Undefined: the fit leaves no noise"
                ax.text(0.5, 0.6, text, ha="center", transform=ax.transAxes, fontsize=SMALL)
        for ax in axes[::3]:
            ax.axhline(0, color=GREY, linewidth=0.7)
        _draw_trend(axes[0], shown[plan[0]], fit.spec.share_below)
        _draw_trend(axes[2], shown[plan[2]], 0.5)
        if influence is not None:
            _draw_cook(axes[3], fit.rank)
    page.legend(groups[0])


def _draw_quantiles(ax: Axes, cloud: Cloud, spec: Spec) -> None:
    order = np.argsort(cloud.points[0])
    counts = cloud.counts[order]
    law, expected = spec.noise_law((np.cumsum(counts) - counts / 2) / counts.sum())
    draw_points(ax, expected, cloud.points[0, order], fade=False)
    if len(expected):
        ax.plot(expected[[0, -1]], expected[[0, -1]], color=GREY, linewidth=0.7)
    label(ax, f"{law} quantile", _STANDARD)


def _draw_trend(ax: Axes, cloud: Cloud, q: float) -> None:
    """The q-quantile of y in groups of about equal size along x."""
    (x, y), counts = cloud.points, cloud.counts
    groups = min(int(counts.sum()) // _ROWS_PER_GROUP, _MOST_GROUPS)
    if groups < 3:
        return
    edges = _quantiles(x, counts, np.arange(1, groups) / groups)
    places = np.searchsorted(edges, x)
    members = [places == place for place in np.unique(places)]
    ax.plot(
        [np.average(x[m], weights=counts[m]) for m in members],
        [_quantiles(y[m], counts[m], q) for m in members],
        color=RED,
        linestyle="-" if q == 0.5 else "-.",
        label="Local median" if q == 0.5 else f"Local {q:g} quantile",
        zorder=3,
    )


def _quantiles(values: Floats, counts: Floats, levels: Floats | float) -> Floats:
    order = np.argsort(values)
    return values[order][np.searchsorted(np.cumsum(counts[order]), levels * counts.sum())]


def _draw_cook(ax: Axes, rank: int) -> None:
    """Where Cook's distance, r²h / (rank·(1 - h)), is `_COOK`, if that is within sight."""
    (left, right), (low, high) = ax.get_xlim(), ax.get_ylim()
    h = np.linspace(max(left, 0.0), min(right, 1.0), 200)[1:]
    r = np.sqrt(_COOK * rank * (1 - h) / h)
    if r[-1] < max(high, -low):
        lines = ax.plot(h, r, h, -r, color=RED, linestyle="--", linewidth=0.9)
        lines[0].set_label(f"Cook's distance {_COOK}")
        ax.set(xlim=(left, right), ylim=(low, high))
