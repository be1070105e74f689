"""Each coefficient of many fits, over their keys."""

from collections.abc import Sequence

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.results.plots import style
from leastwise.results.plots.page import Page
from leastwise.results.plots.style import BLUE, literal
from leastwise.results.statistics import Statistics

_MOST_PANELS = 12  # What fits a page.


def draw_bands(by: str, keys: Array, fits: Sequence[Statistics], page: Page) -> None:
    """A panel for each term, with a band for its intervals."""
    order, names = np.argsort(keys), fits[0].names
    coef = np.array([fits[n].coef for n in order])
    ends = np.array([fits[n].confint(page.level) for n in order])
    axes = page.panels(min(len(names), _MOST_PANELS), 3, (3.2, 2.6))
    for j, ax in enumerate(axes):
        ax.fill_between(keys[order], *ends[:, j].T, color=BLUE, alpha=0.2, linewidth=0)
        ax.plot(keys[order], coef[:, j], "o-", color=BLUE, markersize=3)
        style.label(ax, literal(by), literal(names[j]))
    some = f"The first {len(axes)} of {len(names):,}" if len(axes) < len(names) else "The"
    page.title(f"{some} coefficients, with {100 * page.level:g}% intervals")
