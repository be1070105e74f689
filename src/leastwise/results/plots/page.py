"""Where a figure is drawn, and what its user asked of it."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.ticker import LogFormatter

from leastwise.results.distributions import require_level
from leastwise.results.figure import Drawing, Plot
from leastwise.results.plots.style import MOST_TARGETS, SMALL, literal
from leastwise.support.errors import InputError

_PADDING = 0.08  # Inches: enough to show which panel a label belongs to.
_MOST_OUTLIERS = 100  # More labels than this could not be read.


class _PlainPowers(LogFormatter):
    """Ticks that read 0.01 and 20, as concentrations are written, and not as powers of ten."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


class Page:
    """The panels of one figure: the user's own axes, or those of a new figure.

    A user who gives fewer axes than the figure has panels gets the first panels.
    """

    figure: Plot

    def __init__(
        self,
        ax: Any = None,
        level: float = 0.95,
        log: bool | str = False,
        outliers: int | None = None,
        labels: Any = None,
    ) -> None:
        self._given: list[Axes] = [] if ax is None else np.ravel(np.array(ax, object)).tolist()
        if ax is not None and not (self._given and all(isinstance(a, Axes) for a in self._given)):
            raise InputError(
                f"ax is a {type(ax).__name__}. Give Matplotlib axes, as plt.subplots() returns."
            )
        if not isinstance(log, bool | np.bool) and str(log) not in ("x", "y", "xy"):
            raise InputError(f"log={log!r} is not known. Give True, 'x' or 'y'.")
        counts = isinstance(outliers, Integral) and 0 <= int(outliers) <= _MOST_OUTLIERS
        if outliers is not None and (outliers is True or not counts):
            raise InputError(
                f"outliers={outliers!r} is not a count from 0 to {_MOST_OUTLIERS}. Give how many "
                "rows to label, or leave it out to label those that chance does not explain."
            )
        require_level(level)
        self.level, self.outliers, self.labels, self._asked_log = level, outliers, labels, log
        self.log = ""  # The axes that are logarithmic, once the drawing is known.
        self.data: Any = None  # What the rows were opened from, which also has their names.
        self.chosen: Any = None  # Says which of a block's rows to draw, if not all.

    def draw(self, kind: str, drawing: Drawing, *rows: Any) -> Plot:
        """Carry out a drawing, unless it cannot honour what was asked."""
        asked = self._asked_log
        self.log = asked if isinstance(asked, str) else drawing.log_axes if asked else ""
        if asked and not (self.log and set(self.log) <= set(drawing.log_axes)):
            fix = f"Give log={drawing.log_axes!r}" if drawing.log_axes else "Leave it out"
            raise InputError(f"log={asked!r} does not suit the plot {kind!r}. {fix}.")
        if (self.outliers or self.labels is not None) and not drawing.labels_rows:
            raise InputError(
                f"The plot {kind!r} shows no rows to label. Leave out `outliers` and `labels`, or "
                "give the data and the kind 'fit' or 'residuals'."
            )
        drawing.draw(self, *rows)
        return self.figure

    @property
    def is_own(self) -> bool:
        """Whether the figure is a new one, whose size and title are ours to set."""
        return not self._given

    def panels(self, count: int, across: int, size: tuple[float, float]) -> list[Axes]:
        """`count` panels in reading order, each of `size` inches."""
        across = min(across, count)
        down = -(-count // across)
        figure = Plot(figsize=(across * size[0], down * size[1]))
        figure.set_layout_engine("constrained", h_pad=_PADDING, w_pad=_PADDING)
        FigureCanvasAgg(figure)
        new = [figure.add_subplot(down, across, n + 1) for n in range(len(self._given), count)]
        for ax in new:
            ax.spines[["top", "right"]].set_visible(False)
            ax.tick_params(which="both", labelsize=SMALL)
            ax.locator_params(nbins=5)
            ax.ticklabel_format(scilimits=(-3, 5))
        self.figure = figure if self.is_own else cast(Plot, self._given[0].get_figure(root=True))
        return [*self._given[:count], *new]

    def target_panels(
        self, targets: Sequence[str], each: int, size: tuple[float, float]
    ) -> list[list[Axes]]:
        """`each` panels for each of the first targets, titled with its name if there are several."""
        shown = targets[:MOST_TARGETS]
        axes = self.panels(each * len(shown), 2 if each != 3 else 3, size)
        if len(targets) > 1:
            for n, ax in enumerate(axes):
                ax.set_title(literal(shown[n // each]), fontsize=SMALL + 1, loc="left")
        if len(shown) < len(targets):
            self.title(f"The first {len(shown)} of {len(targets):,} targets")
        return [axes[n : n + each] for n in range(0, len(axes), each)]

    def set_scales(self, ax: Axes, among: str = "xy") -> None:
        """Make a panel's axes logarithmic, as far as that was asked for."""
        for name in set(self.log).intersection(among):
            ax.set(**{f"{name}scale": "log"})
            axis = ax.xaxis if name == "x" else ax.yaxis
            axis.set_major_formatter(_PlainPowers())
            axis.set_minor_formatter(_PlainPowers(minor_thresholds=(1.5, 0.4)))

    def title(self, text: str) -> None:
        """Say something of the whole figure."""
        if self.is_own:
            self.figure.suptitle(text, fontsize=SMALL + 1)
        else:
            self._given[0].set_title(text, fontsize=SMALL + 1)

    def legend(self, axes: Sequence[Axes], named: Sequence[tuple[Artist, str]] = ()) -> None:
        """One key, below the panels of our own figure. `named` are artists with users' names."""
        axes = [ax for ax in axes if self.is_own or ax in self._given]
        own = {t: a for ax in axes for a, t in zip(*ax.get_legend_handles_labels(), strict=True)}
        entries = [*((a, literal(t, 24)) for a, t in named), *((a, t) for t, a in own.items())]
        if not entries or not axes:
            return
        # Matplotlib would drop a name that starts with an underscore.
        artists, stand_ins = [artist for artist, _ in entries], ["-"] * len(entries)
        look: dict[str, Any] = {"frameon": False, "fontsize": SMALL, "columnspacing": 1.2}
        if self.is_own:
            columns = min(len(entries), 4)
            key = self.figure.legend(
                artists, stand_ins, loc="outside lower center", ncols=columns, **look
            )
        else:
            key = axes[0].legend(artists, stand_ins, **look)
        for text, (_, name) in zip(key.get_texts(), entries, strict=True):
            text.set_text(name)
