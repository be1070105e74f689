"""The figure of a lasso fit: where each term enters, and what α does to held-out errors."""

import numpy as np
from numpy.typing import ArrayLike

from leastwise.estimators.filterplots import (
    MOST_CURVES,
    PANEL,
    draw_scores,
    draw_slopes,
    mark_choice,
    penalty_axis,
)
from leastwise.estimators.lassopath import LassoPath
from leastwise.results.plots.page import Page
from leastwise.results.plots.style import BLUE
from leastwise.results.statistics import Statistics
from leastwise.selection.validation import Path


def draw_path(fit: Statistics, path: LassoPath, alpha: ArrayLike, page: Page) -> None:
    """The slopes against α, with names for the largest of the fit's; and the scores."""
    alphas, chosen, targets = path.candidates, np.atleast_1d(alpha), len(fit.targets)
    groups, spreads = page.target_panels(fit.targets, 2, PANEL), path.spreads[path.entered]
    curves = path.values.reshape(len(alphas), len(spreads), targets) * spreads[:, None]
    sizes = np.abs(fit.solution.plane.slopes[:, path.entered] * spreads).max(axis=0)
    largest = np.lexsort([-np.abs(curves).max(axis=(0, 2)), -sizes])[:MOST_CURVES].tolist()
    scores, se = (values.reshape(len(alphas), targets) for values in (path.scores, path.se))
    for t, (left, right) in enumerate(groups):
        named = draw_slopes(left, alphas, curves[:, :, t], largest)
        draw_scores(right, Path(alphas, scores), t, "Penalty α")
        low, high = scores[:, t] - se[:, t], scores[:, t] + se[:, t]
        right.fill_between(alphas, low, high, color=BLUE, alpha=0.15, linewidth=0)
        for ax in left, right:
            penalty_axis(ax, alphas)
            mark_choice(ax, chosen[t], f"α = {chosen[t]:.3g}" if targets == 1 else "α of the fit")
    names = fit.encoder.schema.predictors
    page.legend(groups[0], [(line, names[path.entered[j]]) for j, line in named.items()])
