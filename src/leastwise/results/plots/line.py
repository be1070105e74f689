"""The data with the fitted line or curve or, for several inputs, observed against fitted."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from leastwise.data.formula.design import Design
from leastwise.data.formula.inverse import Step, undo, undone
from leastwise.data.rowoptions import Options
from leastwise.kernels.arrays import Floats
from leastwise.results.curves import block_at, input_column, own_units, response_column
from leastwise.results.plots.clouds import clouds, survey
from leastwise.results.plots.marks import FEW_POINTS, draw_cloud
from leastwise.results.plots.outliers import Outliers, most_outliers
from leastwise.results.plots.page import Page
from leastwise.results.plots.rows import SIGMA_X, SIGMA_Y, Facts, X, influence_of, reading_of
from leastwise.results.plots.style import GREY, MOST_TARGETS, PALETTE, RED, label, literal
from leastwise.results.prediction import Intervals, for_readings, read_predictions
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Source
from leastwise.support.errors import InputError

_CURVE_POINTS = 400  # Segments of a pixel or two.
_WIDE_RATIO = 10  # Over a narrower range, even steps are nearly even ratios too.
_MOST_BANDS = 3  # More would blur into one.
# Durations are stored as dates are. Times that start this near zero are labelled in days, which
# is true of both.
_LONGEST_DURATION = 366


def draw_fit(fit: Statistics, page: Page, rows: Source, in_own_units: bool = False) -> None:
    """One panel for each target."""
    # The logarithm of a response such as log(y) would mean nothing, so its column is shown.
    steps = own_units(fit) if (in_own_units or "y" in page.log) and input_column(fit) else []
    panels = _draw_rows(fit, page, rows, steps)
    for t, (ax, span) in enumerate(panels):
        if (column := input_column(fit)) is None:
            ax.plot(span, span, color=RED, label="Observed = fitted", zorder=3)
            continue
        # A user may draw several fits on the same axes.
        earlier = sum(line.get_gid() == "fit" for line in ax.lines)
        curve = _Curve(fit, t, column, grid_over(*span, "x" in page.log), steps, _look(earlier))
        curve.draw(ax, f"Fit {earlier + 1}" if earlier else "Fit")
        curve.draw_band(ax, page.level, named=not earlier)
        curve.draw_predictions(ax, page.level, named=not earlier)
    page.legend([panels[0][0]])


def draw_curves(fits: Mapping[str, Statistics], page: Page, rows: Source) -> None:
    """The curves of several fits of one column on another. `rows` are opened for the first."""
    first = next(iter(fits.values()))
    alike = "y" not in page.log and all(fit.targets == first.targets for fit in fits.values())
    [(ax, span)] = _draw_rows(first, page, rows, [] if alike else own_units(first))
    x, named = grid_over(*span, "x" in page.log), []
    for n, (name, fit) in enumerate(fits.items()):
        curve = _Curve(fit, 0, str(input_column(fit)), x, [] if alike else own_units(fit), _look(n))
        named.append((curve.draw(ax), name))
        if len(fits) <= _MOST_BANDS:
            curve.draw_band(ax, page.level, named=not n)
    page.legend([ax], named)


def _look(number: int) -> tuple[str, str]:
    """The colour and dashes of one of several curves. The first colour is the rows'."""
    turn, place = divmod(number, len(PALETTE) - 1)
    return PALETTE[1 + place], ("-", "-.", ":")[turn % 3]


def _draw_rows(
    fit: Statistics, page: Page, rows: Source, steps: Sequence[Step]
) -> list[tuple[Axes, tuple[float, float]]]:
    """Each target's panel with the rows in it, and their range along x."""
    column, targets = input_column(fit), min(len(fit.targets), MOST_TARGETS)
    errors = influence_of(fit) if fit.nobs <= FEW_POINTS else None
    reading = reading_of(fit, targets)._replace(
        column=column, steps=steps, influence=errors, chosen=page.chosen
    )
    views = [(X if column else ("fitted", t), ("y", t)) for t in range(targets)]
    found = survey(rows, reading, views, page.log, most_outliers(page))
    shown, outliers = clouds(rows, reading, views, found), Outliers(fit, page, found)
    panels = []
    for t, (ax,) in enumerate(page.target_panels(fit.targets, 1, (6.2, 4.3))):
        view, name = views[t], str(response_column(fit)) if steps else fit.targets[t]
        target = literal(fit.usage.with_unit(name))
        page.set_scales(ax)
        draw_cloud(ax, shown[view])
        outliers.label(ax, view, t)
        panels.append((ax, found.ranges[view[0]]))
        if column is None:
            label(ax, f"Fitted {target}", f"Observed {target}")
            continue
        if found.facts is not None and not steps:
            _draw_error_bars(ax, fit, t, found.facts)
        label(ax, literal(fit.usage.with_unit(column)), target)
        if isinstance(fit.encoder, Design) and column in fit.encoder.times:
            _time_axis(ax, found.ranges[X][0])
    return panels


def grid_over(low: float, high: float, log: bool = False) -> Floats:
    """Even steps, and even ratios too: log(x) and 1/x bend most near zero."""
    wide = 0 < (1 if log else _WIDE_RATIO) * low < high
    ratios = np.geomspace(low, high, _CURVE_POINTS) if wide else np.empty(0)
    return np.unique(np.r_[np.linspace(low, high, _CURVE_POINTS), ratios])


def curve_at(fit: Statistics, column: str, x: Floats, steps: Sequence[Step]) -> Floats:
    """The curve's heights, shape (points, targets), in the units that `steps` lead to."""
    plane, base = fit._packed_plane, fit.encoder.schema.base
    return undone(steps, read_predictions(block_at(fit, column, x, {}), plane, base))


class _Curve(NamedTuple):
    """One target of a fit, at some values of its input column."""

    fit: Statistics
    t: int
    column: str
    x: Floats
    steps: Sequence[Step]
    look: tuple[str, str]

    def draw(self, ax: Axes, name: str = "") -> Line2D:
        heights = curve_at(self.fit, self.column, self.x, self.steps)[:, self.t]
        colour, dashes = self.look
        with _within_sight(ax, heights):
            (line,) = ax.plot(
                self.x, heights, dashes, color=colour, lw=1.6, label=name, gid="fit", zorder=3
            )
        return line

    @property
    def _has_bands(self) -> bool:
        """Bands come from t, which would mislead where the fit tests in a way of its own."""
        return self.fit.solution.uncertainty is not None and not self.fit._own_tests

    def _ends(self, level: float, weighting: Options | None) -> tuple[Floats, Floats]:
        block = block_at(self.fit, self.column, self.x, weighting or {})
        low, high = Intervals(self.fit, weighting, level)(block)[:, self.t].T
        _, low, high = undo(self.steps, (low + high) / 2, low, high)
        return low, high

    def draw_band(self, ax: Axes, level: float, named: bool) -> None:
        if not self._has_bands:
            return
        low, high = self._ends(level, None)
        word = "credible" if self.fit.spec.inference == "credible" else "confidence"
        name = f"{100 * level:g}% {word}" if named else ""
        if not np.isnan(low).all():
            with _within_sight(ax, low):
                ax.fill_between(
                    self.x, low, high, color=self.look[0], alpha=0.22, lw=0, label=name, zorder=1.5
                )

    def draw_predictions(self, ax: Axes, level: float, named: bool) -> None:
        if not self._has_bands:
            return
        try:
            low, high = self._ends(level, for_readings(self.fit, {}))
        except InputError:  # The noise of a new row is not always known.
            return
        if not np.isnan(low).all():
            with _within_sight(ax, low):
                lines = ax.plot(self.x, low, self.x, high, color=self.look[0], lw=0.9, ls="--")
            lines[0].set_label(f"{100 * level:g}% prediction" if named else "")


@contextmanager
def _within_sight(ax: Axes, low: Floats) -> Iterator[None]:
    """A line that falls to zero would stretch a logarithmic axis over many empty decades."""
    limits = ax.get_ylim() if ax.get_yscale() == "log" and (low <= 0).any() else None
    yield
    if limits:
        ax.set_ylim(limits)


def _draw_error_bars(ax: Axes, fit: Statistics, t: int, facts: Facts) -> None:
    if SIGMA_Y not in facts or len(facts[X]) > FEW_POINTS:
        return
    unit = fit._unit_noise[t]
    # The errors of a term such as log(x) are not in the units of the axis.
    bare = SIGMA_X in facts and list(fit.encoder.schema.predictors) == [input_column(fit)]
    ax.errorbar(
        facts[X],
        facts["y", t],
        yerr=unit * facts[SIGMA_Y],
        xerr=unit * facts[SIGMA_X] if bare else None,
        fmt="none",
        ecolor=GREY,
        elinewidth=0.7,
        label="±1 σ",
        zorder=1.8,
    )


def _time_axis(ax: Axes, first: float) -> None:
    # Values are days since 1970, as Matplotlib's are unless the user has moved its epoch.
    if abs(first) < _LONGEST_DURATION or dates.date2num(np.datetime64("1970-01-01")):
        ax.xaxis.label.set_text(f"{ax.get_xlabel()} (days)")
        return
    locator = dates.AutoDateLocator(minticks=3, maxticks=8)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
