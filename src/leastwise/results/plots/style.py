"""The look that figures share. It is set on each artist, as rcParams belong to the user."""

from collections.abc import Sequence

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colorbar import Colorbar
from matplotlib.image import AxesImage

from leastwise.results.figure import Plot
from leastwise.results.layout import printable

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, RED = PALETTE[:2]
GREY, PALE = "#555555", "#BBBBBB"
MOST_TARGETS = 4  # Each has panels of its own, and more would not fit a page.
SMALL = 9  # Points: legible at a journal's column width.
_PADDING = 0.08  # Inches: enough to show which panel a label belongs to.
_LONGEST_LABEL = 36  # Characters that fit along the side of a panel.


def literal(text: str, longest: int = _LONGEST_LABEL) -> str:
    """A user's text, shortened in the middle, as Matplotlib will draw it and not typeset it."""
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def panels(count: int, across: int, size: tuple[float, float]) -> tuple[Plot, list[Axes]]:
    """A figure of `count` panels in reading order, each of `size` inches."""
    across = min(across, count)
    down = -(-count // across)
    figure = Plot(figsize=(across * size[0], down * size[1]))
    figure.set_layout_engine("constrained", h_pad=_PADDING, w_pad=_PADDING)
    FigureCanvasAgg(figure)
    axes = [figure.add_subplot(down, across, n + 1) for n in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=SMALL)
        ax.locator_params(nbins=5)
        ax.ticklabel_format(scilimits=(-3, 5))
    return figure, axes


def target_panels(
    targets: Sequence[str], each: int, size: tuple[float, float]
) -> tuple[Plot, list[list[Axes]]]:
    """`each` panels for each of the first targets, titled with its name if there are several."""
    shown = targets[:MOST_TARGETS]
    figure, axes = panels(each * len(shown), 2 if each != 3 else 3, size)
    if len(targets) > 1:
        for n, ax in enumerate(axes):
            ax.set_title(literal(shown[n // each]), fontsize=SMALL + 1, loc="left")
    if len(shown) < len(targets):
        figure.suptitle(f"The first {len(shown)} of {len(targets):,} targets", fontsize=SMALL + 1)
    return figure, [axes[n : n + each] for n in range(0, len(axes), each)]


def label(ax: Axes, x: str, y: str) -> None:
    """Name both axes."""
    ax.set_xlabel(x, fontsize=SMALL + 1)
    ax.set_ylabel(y, fontsize=SMALL + 1)


def colour_bar(ax: Axes, image: AxesImage, name: str) -> Colorbar:
    """The scale of an image's colours, beside it."""
    bar = ax.figure.colorbar(image, ax=ax, aspect=30, pad=0.02)
    bar.set_label(name, fontsize=SMALL)
    bar.ax.tick_params(labelsize=SMALL)
    return bar


def legend(figure: Plot, axes: Sequence[Axes], named: Sequence[tuple[Artist, str]] = ()) -> None:
    """One key below the panels, where it hides nothing. `named` are artists with users' names."""
    own = {t: a for ax in axes for a, t in zip(*ax.get_legend_handles_labels(), strict=True)}
    entries = [*((a, literal(t, 24)) for a, t in named), *((a, t) for t, a in own.items())]
    if not entries:
        return
    key = figure.legend(
        [artist for artist, _ in entries],
        ["-"] * len(entries),  # Matplotlib would drop a name that starts with an underscore.
        loc="outside lower center",
        ncols=min(len(entries), 4),
        frameon=False,
        fontsize=SMALL,
        columnspacing=1.2,
    )
    for text, (_, name) in zip(key.get_texts(), entries, strict=True):
        text.set_text(name)
