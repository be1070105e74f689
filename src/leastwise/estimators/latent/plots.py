"""Figures of PCR and PLS: the components, and where samples lie among them."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from matplotlib.ticker import MaxNLocator

from leastwise.estimators.filterplots import draw_scores, mark_choice, marker
from leastwise.estimators.latent.fit import LatentFit
from leastwise.estimators.latent.limits import hotelling
from leastwise.kernels.arrays import Floats
from leastwise.results.figure import Drawing
from leastwise.results.ordered import ordered_predictors
from leastwise.results.plots import style
from leastwise.results.plots.marks import draw_points
from leastwise.results.plots.outliers import annotate, most_outliers, row_names
from leastwise.results.plots.page import Page
from leastwise.results.plots.rows import row_numbers
from leastwise.results.plots.spectra import curve_axes
from leastwise.results.plots.style import BLUE, GREY, PALETTE, RED, label
from leastwise.rows.block import Source
from leastwise.selection.validation import Path
from leastwise.support.errors import InputError

_MOST_LOADINGS = (16, 12)  # The predictors and components whose labels fit.
_MOST_CURVES = 3  # More would hide each other.
_PAST_THE_CHOICE = 3, 20  # Curves go up to this multiple of k, or this far if that is more.


def latent_plots(fit: LatentFit, shares: Floats) -> dict[str, Drawing]:
    """`shares` has the share of X's variance in each component, used or not."""
    if not len(shares):
        return {}
    plots = {"components": Drawing("Components", partial(_draw_components, fit, shares))}
    if np.any(fit.solution.details["k"]):
        of_rows = partial(Drawing, needs_rows=True, needs_response=False, labels_rows=True)
        plots["scores"] = of_rows("Scores", partial(_draw_samples, fit))
        plots["distances"] = of_rows("T² and Q", partial(_draw_distances, fit), log_axes="xy")
    return plots


def _draw_components(fit: LatentFit, shares: Floats, page: Page) -> None:
    """The errors or, for a k that was given, the variance explained; and the loadings."""
    groups = page.target_panels(fit.targets, 2, (4.4, 3.8))
    counts = np.full(len(fit.targets), fit.solution.details["k"]).tolist()
    for t, (curve, table) in enumerate(groups):
        k = counts[t]
        farthest = max(_PAST_THE_CHOICE[0] * k, _PAST_THE_CHOICE[1])
        if fit.path is not None:
            path = fit.path
            if fit.spec.counts == ():  # All were tried, and the far ones would flatten the rest.
                near = path.candidates <= farthest
                path = Path(path.candidates[near], path.scores[near])
            draw_scores(curve, path, t, "Components kept")
        else:
            sums = shares[:farthest].cumsum()
            curve.plot(1 + np.arange(len(sums)), sums, color=BLUE, **marker(len(sums)))
            label(curve, "Components kept", "Share of X's variance")
        curve.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        mark_choice(curve, k, f"k = {k}" if len(groups) == 1 else "k of the fit")
        if k:
            _draw_loadings(table, fit, fit.axes.loadings[: min(k, _MOST_LOADINGS[1])])
        else:
            table.set_axis_off()
    page.legend(groups[0])


def _draw_loadings(ax: Axes, fit: LatentFit, loadings: Floats) -> None:
    names = fit.encoder.schema.predictors
    if run := ordered_predictors(fit.encoder.schema):
        for n, values in enumerate(loadings[:_MOST_CURVES, run.places]):
            ax.plot(
                run.positions, values, color=PALETTE[n], linewidth=1, label=f"Component {n + 1}"
            )
        curve_axes(ax, fit, run, "Loading")
        return
    shown = np.sort(np.argsort(-np.abs(loadings).max(axis=0))[: _MOST_LOADINGS[0]])
    reach = np.abs(loadings).max()
    image = ax.imshow(
        loadings.T[shown], "RdBu_r", aspect="auto", interpolation="nearest", vmin=-reach, vmax=reach
    )
    ax.set_xticks(range(len(loadings)), [str(n + 1) for n in range(len(loadings))])
    ax.set_yticks(range(len(shown)), [style.literal(names[j], 20) for j in shown])
    some = f"The {len(shown)} largest of {len(names):,}" if len(shown) < len(names) else "Predictor"
    label(ax, "Component", some)
    style.colour_bar(ax, image, "Loading")


def _draw_rows(ax: Axes, page: Page, rows: Source, points: Floats, excess: Floats) -> None:
    """The rows, with names for those whose `excess` over their limit is largest."""
    complete = np.flatnonzero(np.isfinite(points).all(axis=1))
    if not len(complete):
        raise InputError("The data has no complete rows to plot. Check what was read or filtered.")
    draw_points(ax, *points[complete].T)
    farthest = complete[np.argsort(-excess[complete], kind="stable")[: most_outliers(page)]]
    if page.outliers is None:
        farthest = farthest[excess[farthest] > 1]
    numbers = row_numbers(rows) if len(farthest) else None
    known_as = farthest if numbers is None else numbers[farthest]
    names = row_names(page.data, page.labels, dict(zip(farthest.tolist(), known_as, strict=True)))
    annotate(ax, [(name, points[row, 0], points[row, 1]) for row, name in names.items()])


def _draw_samples(fit: LatentFit, page: Page, rows: Source) -> None:
    """The first two scores, in the ellipse that should hold the page's share of new samples."""
    whole = fit.projection
    two = whole._replace(rotations=whole.rotations[:2], spreads=whole.spreads[:2])
    scores, (ax,) = np.asarray(rows.per_row(two.score_reader())), page.panels(1, 1, (5.6, 4.6))
    centred = fit.encoder.schema.intercept
    limit = hotelling(len(two.spreads), fit.nobs - centred, page.level) * (1 + centred / fit.nobs)
    reach = two.spreads * np.sqrt(limit)
    excess = np.square(scores / two.spreads).sum(axis=1) / limit
    look: dict[str, Any] = {
        "color": RED,
        "linestyle": "--",
        "linewidth": 0.9,
        "label": f"{100 * page.level:g}% limit",
    }
    shares = fit.explained_variance_ratio[:2]
    names = [
        f"Score {n + 1} ({100 * share:.3g}% of X's variance)" for n, share in enumerate(shares)
    ]
    if len(reach) == 2:
        ax.add_patch(Ellipse((0, 0), *2 * reach, fill=False, zorder=3, **look))
    else:
        ax.hlines([-reach[0], reach[0]], 0, len(scores) - 1, **look)
        scores, names = np.c_[np.arange(len(scores)), scores], ["Row", *names]
    ax.axhline(0, color=GREY, linewidth=0.5, zorder=1)
    _draw_rows(ax, page, rows, scores, excess)
    label(ax, *names)
    page.legend([ax])


def _draw_distances(fit: LatentFit, page: Page, rows: Source) -> None:
    """Q against T², with their limits."""
    distances = np.asarray(rows.per_row(fit.projection.read_distances))
    limits, (ax,) = fit.distance_limits(page.level), page.panels(1, 1, (5.6, 4.6))
    page.set_scales(ax)
    look: dict[str, Any] = {"color": RED, "linestyle": "--", "linewidth": 0.9}
    ax.axvline(limits[0], label=f"{100 * page.level:g}% limits", **look)
    if np.isfinite(limits[1]):
        ax.axhline(limits[1], **look)
    _draw_rows(ax, page, rows, distances, np.fmax.reduce(distances / limits, axis=1))
    label(ax, "T², along the components", "Q, away from them")
    page.legend([ax])
