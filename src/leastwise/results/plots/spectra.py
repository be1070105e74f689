"""Hundreds of ordered values, as a curve over the numbers in their predictors' names."""

from matplotlib.axes import Axes

from leastwise.results.ordered import Ordered
from leastwise.results.plots.style import GREY, label, literal
from leastwise.results.statistics import Statistics


def curve_axes(ax: Axes, fit: Statistics, run: Ordered, name: str) -> None:
    """Label a panel whose curves are drawn. Positions keep their order, as wavenumbers fall."""
    names = fit.encoder.schema.predictors[run.places]
    first, last = (literal(fit.usage.with_unit(names[end].strip("`")), 18) for end in (0, -1))
    ax.axhline(0, color=GREY, linewidth=0.7, zorder=1)
    ax.set_xlim(*run.positions[[0, -1]])
    others = len(fit.encoder.schema.predictors) - len(names)
    label(ax, f"{first} to {last}" + (f" ({others:,} more not drawn)" if others else ""), name)
