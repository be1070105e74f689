"""Which rows a robust fit trusts."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from leastwise.estimators.robust.weights import FAR_WEIGHT, Weigher, weights_at
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import uniforms
from leastwise.results.plots import style
from leastwise.results.plots.clouds import MOST_POINTS
from leastwise.results.plots.marks import FEW_POINTS
from leastwise.results.plots.page import Page
from leastwise.results.plots.style import BLUE, PALE, RED, SMALL
from leastwise.rows.block import Block, Pass, Source
from leastwise.support.errors import InputError

_MOST_LABELS = 12
_DIGIT_WIDTH = 0.7  # As a share of the font's size, with a little to spare.
_EVEN = 30.0  # If residuals reach past this many scales, their axis is logarithmic far out.


class _Shown(NamedTuple):
    """Of some `rows`, of which `used` are complete, those to draw."""

    rows: int
    used: int
    places: Array
    residuals: Floats
    luck: Floats

    def thinned(self) -> _Shown:
        """A random choice if there are many, and always those furthest out."""
        if len(self.places) <= MOST_POINTS:
            return self
        lucky = np.argsort(self.luck)[: MOST_POINTS - FEW_POINTS]
        kept = np.union1d(lucky, np.argsort(-np.abs(self.residuals))[:FEW_POINTS])
        return _Shown(
            self.rows, self.used, self.places[kept], self.residuals[kept], self.luck[kept]
        )


def _read_shown(weigher: Weigher, block: Block) -> _Shown:
    residuals = weigher.residuals(block)
    places, luck = np.flatnonzero(~np.isnan(residuals)), uniforms(block.start, block.rows, 0)
    return _Shown(block.rows, len(places), places, residuals[places], luck[places]).thinned()


def _merge_shown(first: _Shown, second: _Shown) -> _Shown:
    second = second._replace(places=second.places + first.rows)
    arrays = map(np.concatenate, zip(first[2:], second[2:], strict=True))
    return _Shown(first.rows + second.rows, first.used + second.used, *arrays).thinned()


def _draw_rows(ax: Axes, x: Floats, weights: Floats) -> None:
    few, aside = len(x) <= FEW_POINTS, weights == 0
    look: dict[str, Any] = {
        "s": 18 if few else 6,
        "alpha": 0.8 if few else 0.45,
        "rasterized": not few,
    }
    ax.scatter(x[~aside], weights[~aside], color=BLUE, linewidths=0, gid="rows", **look)
    if aside.any():
        ax.scatter(x[aside], weights[aside], color=RED, marker="x", label="Set aside", **look)
    ax.set_ylim(-0.05, 1.05)


def _name_rows(ax: Axes, shown: _Shown, weights: Floats) -> None:
    """Number the rows that are furthest out, as far as their labels have room."""
    size, (left, right) = SMALL - 1, ax.get_xlim()
    points = ax.get_position().width * ax.figure.bbox.width * 72 / ax.figure.dpi
    room = (len(str(shown.rows)) + 1) * _DIGIT_WIDTH * size / points * (right - left)
    look: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": size}
    named: list[int] = []
    for n in np.argsort(-np.abs(shown.residuals))[:FEW_POINTS]:
        clear = (np.abs(shown.places[named] - shown.places[n]) > room).all()
        if weights[n] < FAR_WEIGHT and clear and len(named) < _MOST_LABELS:
            named.append(n)
            ax.annotate(str(shown.places[n]), (shown.places[n], weights[n]), (0, 5), **look)


def _far_ticks(low: float, high: float) -> Floats:
    """Zero and a few powers of ten, far enough apart to be read."""
    below, above = np.log10(np.maximum([-low, high], 10.0))
    stride = np.ceil((below + above + 2) / 6)
    left, right = (10 ** np.arange(1, end + 1e-9, stride) for end in (below, above))
    return np.r_[-left, 0, right]


def draw_weights(weigher: Weigher, scale: float, page: Page, rows: Source) -> None:
    """Each row's weight, against its place in the data and against its residual."""
    shown = rows.run(Pass(partial(_read_shown, weigher), _merge_shown))
    if not shown.used:
        raise InputError("The data has no complete rows to plot. Check what was read or filtered.")
    _, cutoff, shape = weigher
    weights = weights_at(shown.residuals, cutoff, shape)
    by_row, by_size = page.panels(2, 2, (4.0, 3.2))
    _draw_rows(by_row, shown.places, weights)
    _name_rows(by_row, shown, weights)
    style.label(by_row, "Row (counting from 0)", "Weight")
    _draw_rows(by_size, shown.residuals / (scale or 1.0), weights)
    style.label(by_size, "Residual, in scales" if scale else "Residual", "Weight")
    if scale:
        low, high = min(shown.residuals.min(), -cutoff), max(shown.residuals.max(), cutoff)
        grid = cutoff * np.sinh(np.linspace(np.asinh(low / cutoff), np.asinh(high / cutoff), 2000))
        curve = grid / scale, weights_at(grid, cutoff, shape)
        by_size.plot(*curve, color=PALE, linewidth=1, zorder=0, label="Weight of the loss")
        if max(-low, high) > _EVEN * scale:
            by_size.set_xscale("symlog", linthresh=10, linscale=2)
            by_size.set_xticks(_far_ticks(low / scale, high / scale))
            by_size.autoscale(axis="x")
    if len(shown.places) < shown.used:
        count = f"{len(shown.places):,} of {shown.used:,} rows"
        page.title(f"{count}: the furthest out, and a random choice")
    page.legend([by_row, by_size])
