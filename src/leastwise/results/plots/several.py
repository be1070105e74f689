"""Several fits on one plot: their curves over the data, or their coefficients side by side."""

from collections.abc import Mapping
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from leastwise.results.curves import input_column, response_column
from leastwise.results.figure import Drawing, Plot
from leastwise.results.plots.line import draw_curves
from leastwise.results.plots.page import Page
from leastwise.results.plots.rows import open_rows
from leastwise.results.plots.style import GREY, PALETTE, label, literal
from leastwise.results.plots.terms import ends_in_sight
from leastwise.results.statistics import Statistics
from leastwise.results.summary import table_columns
from leastwise.support.errors import InputError, require_choice
from leastwise.support.threads import serial_blas

_MOST_FITS, _MOST_TERMS = 12, 20  # What can be told apart, and what fits a page.
_SPREAD = 0.6  # The share of a term's line that its fits take up.


def draw_several(
    fits: Mapping[str, Statistics],
    data: Any,
    y: Any,
    kind: str | None,
    options: Mapping[str, Any],
    page: Page,
) -> Plot:
    """The curves, given the data and fits of one column on another. Otherwise the coefficients."""
    if len(fits) > _MOST_FITS:
        raise InputError(
            f"{len(fits):,} fits cannot be told apart on one plot. Choose at most {_MOST_FITS}."
        )
    pairs = {(input_column(fit), response_column(fit)) for fit in fits.values()}
    has_curves = data is not None and len(pairs) == 1 and None not in pairs.pop()
    kind = kind or ("fit" if has_curves else "coefficients")
    require_choice("kind", kind, ("fit", "coefficients"))
    if kind == "coefficients":
        return page.draw(kind, Drawing("Coefficients", partial(_draw_coefficients, fits)))
    if not has_curves:
        raise InputError(
            "The plot 'fit' needs the data, and fits that all predict one column from the same "
            "other one. Give those, or the kind 'coefficients'."
        )
    page.data, rows = data, open_rows(next(iter(fits.values())), data, y, options)
    drawing = Drawing("The data and the fits", partial(draw_curves, fits), True, "xy", True)
    with serial_blas:
        return page.draw(kind, drawing, rows)


def _draw_coefficients(fits: Mapping[str, Statistics], page: Page) -> None:
    names = list(dict.fromkeys(name for fit in fits.values() for name in fit.names))
    names = [name for name in names if name != "Intercept"] or names
    shown = names[:_MOST_TERMS]
    (ax,) = page.panels(1, 1, (6.2, 1.7 + (0.15 + 0.11 * len(fits)) * len(shown)))
    offsets = _SPREAD * ((np.arange(len(fits)) + 0.5) / len(fits) - 0.5)
    looks = cycle([(colour, marker) for marker in "os" for colour in PALETTE])
    named, intervals = [], []
    for (name, fit), offset, (colour, marker) in zip(fits.items(), offsets, looks, strict=False):
        columns, places = table_columns(fit, page.level), {n: j for j, n in enumerate(fit.names)}
        own = [places[term] for term in shown if term in places]
        heights = [n + offset for n, term in enumerate(shown) if term in places]
        (points,) = ax.plot(columns["coef"][own, 0], heights, marker, color=colour, markersize=4.5)
        if "low" in columns:
            ends = np.array([columns["low"][own, 0], columns["high"][own, 0]])
            intervals.append((heights, ends, colour))
        named.append((points, name))
    ax.axvline(0, color=GREY, linewidth=0.7)
    if intervals:
        ends_in_sight(ax, "x", np.hstack([ends for _, ends, _ in intervals]))
    for heights, ends, colour in intervals:
        ax.hlines(heights, *ends.clip(*ax.get_xlim()), color=colour)
    ax.set_yticks(range(len(shown)), [literal(name) for name in shown])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    some = f"The first {len(shown)} of {len(names):,}" if len(shown) < len(names) else "Term"
    quantity = f"Coefficient, with {100 * page.level:g}% interval" if intervals else "Coefficient"
    label(ax, quantity, some)
    page.legend([ax], named)
