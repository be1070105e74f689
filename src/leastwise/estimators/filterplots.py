"""Figures of ridge and PCR: what α or k does to the coefficients, and to held-out errors."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
lazy from scipy import optimize

from leastwise.kernels.arrays import Floats
from leastwise.linalg.factor import factor_of
from leastwise.linalg.penalised import Filters
from leastwise.results.figure import Drawing
from leastwise.results.plots.page import Page
from leastwise.results.plots.style import BLUE, GREY, PALE, PALETTE, RED, label
from leastwise.results.statistics import Statistics
from leastwise.rows.moments import column_norms
from leastwise.selection.validation import Path

PANEL = (4.2, 3.4)
_MARGIN = 1e3  # This far past the squared singular values, the path looks flat.
_PATH_POINTS = 120
MOST_CURVES = 60  # More would fill the panel.
_MOST_MARKERS = 40  # More would touch.
_STEEP = 30  # Errors that span more than this factor hide their minimum on a linear axis.
_FILTERS = "Filter factors of ridge and PCR"


class Filtered(NamedTuple):
    """A ridge or PCR fit, with the details that they share. Both are set beside ridge's filters."""

    fit: Statistics
    singular_values: Floats | None
    path: Path | None
    ridge_filters: Filters

    @property
    def values(self) -> Floats:
        """The singular values that are not zero."""
        known = np.empty(0) if self.singular_values is None else self.singular_values
        return known[known > 0]

    def freedom(self, alpha: float) -> float:
        """The degrees of freedom that ridge uses at α."""
        return self.ridge_filters(self.values, np.array([alpha])).sum()


def ridge_plots(shown: Filtered, alpha: ArrayLike, standardize: bool) -> dict[str, Drawing]:
    """The figures of a ridge fit, if it has a spectrum to show."""
    if not len(shown.values):
        return {}
    alphas = np.atleast_1d(alpha)
    pairs = ((own, round(shown.freedom(own))) for own in alphas)
    path = partial(_draw_path, shown, alphas, standardize)
    return {
        "path": Drawing("The effect of the penalty", path),
        "filters": Drawing(_FILTERS, partial(_draw_filters, shown, pairs)),
    }


def pcr_plots(shown: Filtered, k: ArrayLike) -> dict[str, Drawing]:
    """The figure that a PCR fit shares with ridge, if it has a spectrum to show."""
    if not len(shown.values):
        return {}
    counts = np.atleast_1d(k).tolist()
    pairs = ((_alpha_for(shown, own), own) for own in counts)
    return {"filters": Drawing(_FILTERS, partial(_draw_filters, shown, pairs))}


def marker(count: int, shape: str = "o") -> dict:
    """The look of a curve's points, which are left out where they would touch."""
    return {"marker": shape if count <= _MOST_MARKERS else "", "markersize": 4}


def mark_choice(ax: Axes, value: float, name: str) -> None:
    ax.axvline(value, color=GREY, linestyle="--", linewidth=0.9, label=name)


def draw_scores(ax: Axes, path: Path, t: int, name: str) -> None:
    candidates, scores = path
    order = np.argsort(candidates)
    scores = scores.reshape(len(candidates), -1)[order, t]
    ax.plot(candidates[order], scores, color=BLUE, **marker(len(scores)))
    if 0 < _STEEP * scores.min() < scores.max():
        ax.set_yscale("log")
    label(ax, name, "Held-out mean squared error")


def penalty_axis(ax: Axes, alphas: Floats) -> None:
    """A logarithmic axis, with a linear stretch at its start if it must reach zero."""
    if alphas.all():
        ax.set_xscale("log")
    else:
        least = alphas[alphas > 0].min(initial=alphas.max() or 1.0)
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)))
    ax.locator_params("x", numticks=6)


def draw_slopes(ax: Axes, alphas: Floats, curves: Floats, largest: list[int]) -> dict[int, Line2D]:
    """The `largest` columns of `curves` against α. Returns those that have a colour of their own."""
    named = {}
    for j, colour in zip(largest, PALETTE, strict=False):
        (named[j],) = ax.plot(alphas, curves[:, j], color=colour, zorder=3)
    for j in largest[len(PALETTE) :]:
        ax.plot(alphas, curves[:, j], color=PALE, linewidth=0.7)
    label(ax, "Penalty α", "Coefficient × sd of predictor")
    return named


def _draw_path(shown: Filtered, chosen: Floats, standardize: bool, page: Page) -> None:
    """The coefficients against α or, without moments, the degrees of freedom; and the errors."""
    fit, _, path, ridge_filters = shown
    schema, moments, values = fit.encoder.schema, fit.solution.moments, shown.values
    ends = np.r_[chosen[chosen > 0], values[-1] ** 2 / _MARGIN, values[0] ** 2 * _MARGIN]
    alphas = np.union1d(np.geomspace(ends.min(), ends.max(), _PATH_POINTS), chosen)
    groups = page.target_panels(fit.targets, 1 if path is None else 2, PANEL)
    named: dict[int, Line2D] = {}
    if moments is not None:
        spectrum = factor_of(moments, schema, standardize).spectrum()
        spreads = column_norms(moments.triangle) / np.sqrt(moments.tally.weight)
        sizes = np.abs(fit.solution.plane.slopes * spreads).max(axis=0)
        largest = np.argsort(-sizes, kind="stable")[:MOST_CURVES].tolist()
    for t, axes in enumerate(groups):
        if moments is None:
            axes[0].plot(alphas, ridge_filters(values, alphas).sum(axis=0), color=BLUE)
            label(axes[0], "Penalty α", "Effective degrees of freedom")
        else:
            own = spectrum._replace(image=spectrum.image[:, [t]])
            curves = own.slopes(ridge_filters(own.values, alphas)) * spreads
            named = draw_slopes(axes[0], alphas, curves, largest)
        if path is not None:
            draw_scores(axes[1], path, t, "Penalty α")
        for ax in axes:
            penalty_axis(ax, np.asarray(ax.lines[0].get_xdata()))
            name = f"α = {chosen[t]:.3g}" if len(chosen) == 1 else "α of the fit"
            mark_choice(ax, chosen[t], name)
    if page.is_own and len(page.figure.axes) == 1:
        page.figure.set_size_inches(6.2, 4.3)
    page.legend(groups[0], [(line, schema.predictors[j]) for j, line in named.items()])


def _alpha_for(shown: Filtered, freedom: int) -> float:
    """The α at which ridge uses this many degrees of freedom."""
    values = shown.values
    if not 0 < freedom < len(values):
        return 0.0 if freedom else np.inf

    def excess(log_alpha: float) -> float:
        return shown.freedom(np.exp(log_alpha)) - freedom

    margin = np.log(2 * len(values))  # Beyond it Σf is within a half of its limits.
    low, high = 2 * np.log(values[[-1, 0]])
    return float(np.exp(optimize.brentq(excess, low - margin, high + margin)))


def _draw_filters(shown: Filtered, pairs: Iterable[tuple[float, int]], page: Page) -> None:
    """Both methods' filter factors, at each target's α and k of equal degrees of freedom."""
    groups = page.target_panels(shown.fit.targets, 1, (6.2, 3.8))
    places = np.arange(1, len(shown.values) + 1)
    for (ax,), (alpha, k) in zip(groups, pairs, strict=False):
        soft = shown.ridge_filters(shown.values, np.array([alpha]))
        hard = np.where(places <= k, 1.0, 0.0)
        names = (
            (f"Ridge, α = {alpha:.3g}", f"PCR, k = {k}") if len(groups) == 1 else ("Ridge", "PCR")
        )
        ax.plot(places, soft, color=BLUE, label=names[0], zorder=3, **marker(len(places)))
        ax.step(places, hard, where="mid", color=RED, label=names[1], **marker(len(places), "s"))
        ax.set_ylim(-0.05, 1.05)
        ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
        label(ax, "Component, by falling singular value", "Filter factor")
    page.legend(groups[0])
