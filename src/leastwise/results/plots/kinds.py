"""Which figures a fit has, which of them suits it best, and writing one to a file."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from leastwise.results.curves import input_column, response_column
from leastwise.results.plots.rows import open_rows
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, listing
from leastwise.support.output import replacing
from leastwise.support.registry import ESTIMATORS
from leastwise.support.threads import serial_blas
lazy from leastwise.results.figure import Drawing, Plot
lazy from leastwise.results.plots.agreement import draw_agreement
lazy from leastwise.results.plots.events import draw_event, event_of
lazy from leastwise.results.plots.line import draw_fit
lazy from leastwise.results.plots.page import Page
lazy from leastwise.results.plots.residuals import draw_residuals
lazy from leastwise.results.plots.terms import draw_coefficients

PLOT_SUFFIXES = (".png", ".pdf", ".svg", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
_SHARED = ("residuals", "fit", "coefficients", "agreement", "event")


def known_kinds() -> tuple[str, ...]:
    """Every kind of figure. A fit offers those that suit it."""
    own = [kind for estimator in ESTIMATORS.values() for kind in estimator.plots]
    return tuple(dict.fromkeys([*_SHARED, *own]))


def _offered(fit: Statistics) -> dict[str, Drawing]:
    """A fit's figures by kind, the most useful first."""
    own = fit.spec.plots(fit)
    of_rows = partial(Drawing, needs_rows=True, labels_rows=True)
    drawings = own | {
        "residuals": of_rows("Residual diagnostics", partial(draw_residuals, fit), log_axes="x"),
        "fit": of_rows("The data and the fit", partial(draw_fit, fit), log_axes="xy"),
        "coefficients": Drawing("Coefficients", partial(draw_coefficients, fit)),
    }
    order = [*list(own)[:1], *_SHARED]
    if input_column(fit):
        order.insert(0, "fit")
        if response_column(fit):
            drawings["agreement"] = of_rows(
                "Agreement", partial(draw_agreement, fit), log_axes="xy"
            )
    if event := event_of(fit):
        order.insert(0, "event")
        drawings["event"] = Drawing("Event study", partial(draw_event, fit, event))
    return {name: drawings[name] for name in (*order, *drawings) if name in drawings}


def _drawn(kind: str, drawing: Drawing, page: Page, rows: Source | None) -> Plot:
    with serial_blas:
        return page.draw(kind, drawing, *([rows] if drawing.needs_rows else []))


def draw(
    fit: Statistics, data: Any, y: Any, kind: str | None, options: Mapping[str, Any], page: Page
) -> Plot:
    """The figure of this `kind` or, with none, the one that suits the fit and the data."""
    offered = _offered(fit)
    names = [name for name, one in offered.items() if data is not None or not one.needs_rows]
    if kind is not None and kind not in names:
        with_rows = [name for name in offered if name not in names]
        if kind in with_rows:
            cause = "needs the data"
        else:
            cause = "does not suit this fit" if kind in known_kinds() else "is not known"
        more = f" or, given the data, {listing(with_rows)}" if with_rows else ""
        raise InputError(f"The plot {kind!r} {cause}. Choose from {listing(names)}{more}.")
    kind, page.data = kind or names[0], data
    drawing = offered[kind]
    if not drawing.needs_response and y is None and not options:
        rows = fit.usage.new_rows(fit.encoder, data, None, {}, responses=False)
        return _drawn(kind, drawing, page, rows)
    wanted = drawing.needs_rows or data is None or options  # Opening also checks them.
    return _drawn(kind, drawing, page, open_rows(fit, data, y, options) if wanted else None)


def draw_all(
    fit: Statistics, data: Any, y: Any, options: Mapping[str, Any], level: float = 0.95
) -> Iterator[tuple[str, Plot]]:
    """Every figure that suits the fit, after its caption."""
    rows = open_rows(fit, data, y, options)
    for kind, drawing in _offered(fit).items():
        # Only the user knows whether x and y are two measurements of one thing.
        if kind != "agreement" and (rows is not None or not drawing.needs_rows):
            page = Page(level=level)
            page.data = data
            yield drawing.caption, _drawn(kind, drawing, page, rows)


def save_plot(figure: Plot, path: str | os.PathLike[str]) -> None:
    """Write a figure in the format that the suffix names. The file is replaced whole, or not at all."""
    suffix = Path(path).suffix.lower()
    if suffix not in PLOT_SUFFIXES:
        raise InputError(
            f"{os.fspath(path)!r} does not name a picture format. End it with one of "
            f"{', '.join(PLOT_SUFFIXES)}."
        )
    with replacing(path) as temporary:
        temporary.write_bytes(figure.as_bytes(suffix[1:]))
