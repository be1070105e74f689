"""The look that figures share. It is set on each artist, as rcParams belong to the user."""

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar

from leastwise.results.layout import printable

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, RED = PALETTE[:2]
GREY, PALE = "#555555", "#BBBBBB"
MOST_TARGETS = 4  # Each has panels of its own, and more would not fit a page.
SMALL = 9  # Points: legible at a journal's column width.
_LONGEST_LABEL = 36  # Characters that fit along the side of a panel.


def literal(text: str, longest: int = _LONGEST_LABEL) -> str:
    """A user's text, shortened in the middle, as Matplotlib will draw it and not typeset it."""
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text.replace("$", r"\$")


def label(ax: Axes, x: str, y: str) -> None:
    """Name both axes."""
    ax.set_xlabel(x, fontsize=SMALL + 1)
    ax.set_ylabel(y, fontsize=SMALL + 1)


def colour_bar(ax: Axes, image: ScalarMappable, name: str) -> Colorbar:
    """The scale of an image's colours, beside it."""
    bar = ax.figure.colorbar(image, ax=ax, aspect=30, pad=0.02)
    bar.set_label(name, fontsize=SMALL)
    bar.ax.tick_params(labelsize=SMALL)
    return bar
