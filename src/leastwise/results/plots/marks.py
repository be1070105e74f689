"""Drawing a cloud of rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.ticker import NullLocator
lazy from scipy import ndimage

from leastwise.kernels.arrays import Floats
from leastwise.results.plots.clouds import Cloud
from leastwise.results.plots.style import BLUE, GREY, SMALL, colour_bar
from leastwise.support.errors import counted

FEW_POINTS = 300  # Up to here full-size markers and their error bars can be told apart.
# A filled cell with few others in the square around it gets a marker: alone, it is easily missed.
_AROUND, _FEW_CELLS = 7, 6
_SHADES = LinearSegmentedColormap.from_list("rows", ["#9CCBE8", BLUE, "#04213A"])


def draw_points(ax: Axes, x: Floats, y: Floats, fade: bool = True) -> None:
    """Markers that shrink and fade as they get more."""
    few = len(x) <= FEW_POINTS
    size, alpha = (18, 0.8) if few else (6, 0.45) if fade else (10, 1.0)
    ax.scatter(
        x, y, size, BLUE, alpha=alpha, linewidths=0, rasterized=not few, gid="rows", zorder=2
    )


def draw_cloud(ax: Axes, cloud: Cloud) -> None:
    """The rows as points or, if they were counted into cells, as shades with a scale."""
    if cloud.left_out >= 1:
        text = f"Not shown: {counted(cloud.left_out, 'row')} at or below zero"
        ax.set_title(text, fontsize=SMALL - 1, color=GREY, loc="right")
    if cloud.grid is None or not len(cloud.counts):
        draw_points(ax, *cloud.points)
        return
    ax.use_sticky_edges = False  # Keeps the extreme rows off the frame.
    filled = cloud.grid > 0
    company = ndimage.correlate(filled.astype(int), np.ones((_AROUND, _AROUND)), mode="constant")
    x, y = cloud.points[:, company[filled] <= _FEW_CELLS]
    ax.scatter(x, y, 10, BLUE, linewidths=0, rasterized=True, gid="rows", zorder=1.3)
    across, up = cloud.edges
    counts = np.ma.masked_equal(cloud.grid.T, 0)
    norm = LogNorm(1, max(cloud.counts.max(), 10))
    look: dict[str, Any] = {"cmap": _SHADES, "norm": norm, "zorder": 1.2}
    image: ScalarMappable
    if ax.get_xscale() == ax.get_yscale() == "linear":
        extent = across[0], across[-1], up[0], up[-1]
        image = ax.imshow(
            counts, aspect="auto", interpolation="nearest", origin="lower", extent=extent, **look
        )
    else:  # An image cannot follow a logarithmic axis, and a mesh is slower to draw.
        image = ax.pcolormesh(across, up, counts, rasterized=True, **look)
    ax.autoscale()
    colour_bar(ax, image, "Rows per cell").ax.yaxis.set_minor_locator(NullLocator())
