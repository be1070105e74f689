"""An event study: the coefficients of i(event_time, ref=-1) against event time."""

from typing import NamedTuple

import numpy as np

from leastwise.data.formula.design import Design, Part
from leastwise.kernels.arrays import Array, Floats
from leastwise.results.statistics import Statistics
from leastwise.results.summary import table_columns
lazy from leastwise.results.plots import style
lazy from leastwise.results.plots.page import Page
lazy from leastwise.results.plots.terms import ends_in_sight

_MOST_TICKS = 16


class Event(NamedTuple):
    """A term that has one coefficient for each level of an i(), but for its references."""

    part: Part
    levels: tuple
    places: Array  # Of each level among the fit's `names`, or -1 for a reference.


def event_of(fit: Statistics) -> Event | None:
    """The fit's first such term, if it has one. A term that has a `ref` comes before any other."""
    design, found = fit.encoder, []
    if not isinstance(design, Design):
        return None
    for term, parts in design.products:
        columns = design.term_columns[term]
        for part in parts:
            is_i = "ref" in part.factor.node.settings
            if part.coding and is_i and len(part.names) == len(columns) > 0:
                own, first = part.coding.by_level, design.schema.intercept + columns.start
                found.append(
                    Event(part, design.levels[part.factor], np.where(own < 0, -1, first + own))
                )
    return min(found, key=lambda event: not event.part.factor.node.settings["ref"], default=None)


def _as_numbers(levels: tuple) -> Floats | None:
    """The levels' values, if all are numbers. Those of a text file are held as they were written."""
    try:
        values = np.array([str(level) for level in levels], float)
    except ValueError:
        return None
    return values if np.isfinite(values).all() else None


def _near(times: Floats, estimated: Array) -> Array:
    """All but a reference that lies far off, as a code such as -1000 for the never treated does."""
    low, high = times[estimated].min(), times[estimated].max()
    reach = max(high - low, np.diff(np.sort(times)).min(initial=np.inf))
    return (times >= low - reach) & (times <= high + reach)


def draw_event(fit: Statistics, event: Event, page: Page) -> None:
    """Each level's estimate and interval. A reference is a hollow point at zero."""
    columns, estimated = table_columns(fit, page.level), event.places >= 0
    numeric = (values := _as_numbers(event.levels)) is not None
    times = np.arange(len(event.levels), dtype=float) if values is None else values
    shown = _near(times, estimated)
    references, rows = times[shown & ~estimated], event.places[estimated]
    for t, (ax,) in enumerate(page.target_panels(fit.targets, 1, (6.2, 3.8))):
        ax.axhline(0, color=style.GREY, linewidth=0.7)
        ax.plot(times[estimated], columns["coef"][rows, t], "o", color=style.BLUE, gid="estimates")
        ax.plot(references, 0 * references, "o", color=style.BLUE, mfc="white", gid="references")
        name = f"Effect on {style.literal(fit.targets[t], 22)}"
        if "low" in columns:
            ends = np.array([columns["low"][rows, t], columns["high"][rows, t]])
            ends = ends_in_sight(ax, "y", ends)
            ax.vlines(times[estimated], *ends, color=style.BLUE, gid="intervals")
            name += f", with {100 * page.level:g}% interval"
        if numeric and 0 in times and times[shown].min() < 0:
            ax.axvline(times[times < 0].max() / 2, color=style.PALE, linestyle="--", linewidth=1)
        ticked = np.flatnonzero(shown)[:: -(-shown.sum() // (_MOST_TICKS if numeric else 8))]
        if not numeric:
            ax.set_xticks(times[ticked], [style.literal(str(event.levels[n]), 12) for n in ticked])
        elif len(ticked) == shown.sum():
            ax.set_xticks(times[ticked])
        style.label(
            ax,
            style.literal(", ".join(map(fit.usage.with_unit, event.part.factor.node.columns()))),
            name,
        )
