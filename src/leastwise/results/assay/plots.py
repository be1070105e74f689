"""A calibration's curves with their unknowns, and how well each gives back its standards."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from leastwise.results.assay.standards import Panel
from leastwise.results.curves import input_column
from leastwise.results.figure import Drawing, Plot
from leastwise.results.plots.line import draw_fit
from leastwise.results.plots.marks import draw_points
from leastwise.results.plots.page import Page
from leastwise.results.plots.rows import open_rows
from leastwise.results.plots.style import GREY, PALETTE, SMALL, label, literal
from leastwise.support.errors import InputError

_MOST_CURVES = 6  # What fits a page.
_WIDE_RATIO = 100  # Standards that span this much crowd into a corner of linear axes.


def is_wide(panels: Sequence[Panel]) -> bool:
    """Whether logarithmic axes would show every standard, and show them better."""
    return bool(panels) and all(
        0 < _WIDE_RATIO * own.levels.min() <= own.levels.max() and own.signals.min() > 0
        for own in panels
    )


def draw_calibration(panels: Sequence[Panel], page: Page) -> Plot:
    """Two panels for each of the first curves."""
    if not panels:
        raise InputError("There are no standards to plot. Give them to calibrate.")
    return page.draw("calibration", Drawing("Calibration", partial(_draw, panels), log_axes="xy"))


def _draw(panels: Sequence[Panel], page: Page) -> None:
    shown = panels[:_MOST_CURVES]
    axes = page.panels(2 * len(shown), 2, (4.4, 3.8 if len(shown) == 1 else 3.0))
    for panel, curve, recovery in zip(shown, axes[::2], axes[1::2], strict=True):
        _draw_curve(curve, panel, page)
        _draw_recovery(recovery, panel, page)
        curve.set_title(literal(panel.label), fontsize=SMALL + 1, loc="left")
    if len(shown) < len(panels):
        page.title(f"The first {len(shown)} of {len(panels):,} curves")
    page.legend(axes)


def _draw_curve(ax: Axes, panel: Panel, page: Page) -> None:
    own = Page(ax, page.level, page.log or False, 0)
    rows = open_rows(panel.fit, panel.frame, None, {})
    drawing = Drawing("", partial(draw_fit, panel.fit, in_own_units=True), True, "xy")
    own.draw("fit", drawing, rows)
    if legend := ax.get_legend():  # The page has one for all its panels.
        legend.remove()
    x, y = panel.found, panel.readings
    placed = np.isfinite(x) & ((x > 0) | ("x" not in page.log)) & ((y > 0) | ("y" not in page.log))
    if placed.any():
        ax.plot(x[placed], y[placed], "x", color=PALETTE[2], label="Unknowns", zorder=4)


def _draw_recovery(ax: Axes, panel: Panel, page: Page) -> None:
    page.set_scales(ax, "x")
    known = np.isfinite(panel.recovery)
    draw_points(ax, panel.levels[known], panel.recovery[known])
    ax.axhline(100, color=GREY, linewidth=0.7)
    label(ax, literal(panel.fit.usage.with_unit(str(input_column(panel.fit)))), "Recovery, %")
