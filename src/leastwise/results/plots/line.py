"""The data with the fitted line or curve or, for several inputs, observed against fitted."""

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from leastwise.data.columns import Column
from leastwise.data.formula.design import Design
from leastwise.data.frames import Frame
from leastwise.data.rowoptions import Options
from leastwise.data.streams import Request, table_of
from leastwise.data.terms import with_terms
from leastwise.kernels.arrays import Floats
from leastwise.results.figure import Plot
from leastwise.results.plots import style
from leastwise.results.plots.clouds import clouds, survey
from leastwise.results.plots.marks import FEW_POINTS, draw_cloud
from leastwise.results.plots.rows import SIGMA_X, SIGMA_Y, Facts, X, input_column, reading_of
from leastwise.results.plots.style import GREY, RED, label, literal
from leastwise.results.prediction import interval_reader, new_noise, read_predictions
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Block, Source
from leastwise.support.errors import InputError

_CURVE_POINTS = 400  # Segments of a pixel or two.
_WIDE_RATIO = 10  # Over a narrower range, even steps are nearly even ratios too.
_TICKS_PER_DAY = 86_400 * 10**6
# Durations are stored as dates are. Times that start this near zero are labelled in days, which
# is true of both.
_LONGEST_DURATION = 366


def draw_fit(fit: Statistics, level: float, rows: Source) -> Plot:
    """One panel for each target."""
    column = input_column(fit)
    figure, groups = style.target_panels(fit.targets, 1, (6.2, 4.3))
    reading = reading_of(fit, len(groups))._replace(column=column)
    views = [(X if column else ("fitted", t), ("y", t)) for t in range(len(groups))]
    found = survey(rows, reading, views)
    shown = clouds(rows, reading, views, found)
    for t, ((ax,), view) in enumerate(zip(groups, views, strict=True)):
        draw_cloud(ax, shown[view])
        target, span = literal(fit.targets[t]), found.ranges[view[0]]
        if column is None:
            ax.plot(span, span, color=RED, label="Observed = fitted", zorder=3)
            label(ax, f"Fitted {target}", f"Observed {target}")
            continue
        _draw_curve(ax, fit, t, column, _grid(*span), level)
        if found.facts is not None:
            _draw_error_bars(ax, fit, t, found.facts)
        label(ax, literal(column), target)
        if isinstance(fit.encoder, Design) and column in fit.encoder.times:
            _time_axis(ax, span[0])
    style.legend(figure, groups[0])
    return figure


def _grid(low: float, high: float) -> Floats:
    """Even steps, and even ratios too: log(x) and 1/x bend most near zero."""
    ratios = np.geomspace(low, high, _CURVE_POINTS) if 0 < _WIDE_RATIO * low < high else np.empty(0)
    return np.unique(np.r_[np.linspace(low, high, _CURVE_POINTS), ratios])


def _block_at(fit: Statistics, column: str, x: Floats, options: Options) -> Block:
    encoder, values = fit.encoder, Column("number", (x,))
    if isinstance(encoder, Design) and column in encoder.times:
        values = Column("time", (np.round(x * _TICKS_PER_DAY).astype(np.int64),), _TICKS_PER_DAY)
    frame, options = Frame([column], len(x), lambda _: values), with_terms(options, [column])
    table = table_of(frame, Request([column]), options)
    if not isinstance(encoder, Design):
        return Block((x,), len(x), weighting=table.weighting())
    block = encoder.encode(table, "drop", responses=False)
    block.audit = dict  # A term that is undefined between the rows only breaks the curve.
    return block


def _draw_curve(ax: Axes, fit: Statistics, t: int, column: str, x: Floats, level: float) -> None:
    plane, base = fit.solution.plane, fit.encoder.schema.base
    curve = read_predictions(_block_at(fit, column, x, {}), plane, base)[:, t]
    ax.plot(x, curve, color=RED, linewidth=1.6, label="Fit", zorder=3)
    if fit.solution.uncertainty is None:
        return
    low, high = interval_reader(fit, None, level)(_block_at(fit, column, x, {}))[:, t].T
    if not np.isnan(low).all():
        text = (
            f"{100 * level:g}% {'credible' if fit.spec.inference == 'credible' else 'confidence'}"
        )
        ax.fill_between(x, low, high, color=RED, alpha=0.25, linewidth=0, label=text, zorder=1.5)
    try:
        options, noise = new_noise(fit, {})
        block = _block_at(fit, column, x, options)
    except InputError:  # The noise of a new row is not always known.
        return
    low, high = interval_reader(fit, noise, level)(block)[:, t].T
    if not np.isnan(low).all():
        lines = ax.plot(x, low, x, high, color=RED, linewidth=0.9, linestyle="--")
        lines[0].set_label(f"{100 * level:g}% prediction")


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
