"""What is known of each coefficient: its interval, or its prior and posterior."""

import numpy as np
from matplotlib.axes import Axes

from leastwise.kernels.arrays import Floats
from leastwise.results.fit import Fit
from leastwise.results.plots import style
from leastwise.results.plots.style import BLUE, GREY, LEVEL, SMALL, Plot, label, literal
from leastwise.results.summary import table_columns

_MOST_INTERVALS, _MOST_DENSITIES = 30, 12  # What fits a page.
_REACH = np.linspace(-4, 4, 201)  # In standard deviations: densities are invisible beyond.
# A prior up to this much wider than the posterior is shown whole. Past it, the posterior would be
# a mere spike.
_WIDEST_PRIOR = 8


def _chosen(fit: Fit, sizes: Floats, most: int, intercept: bool) -> list[int]:
    """The places in `names` of the terms with the largest sizes, in their own order."""
    first = int(fit.encoder.schema.intercept and not intercept and len(sizes) > 1)
    return sorted((first + np.argsort(-np.abs(sizes[first:]), kind="stable")[:most]).tolist())


def draw_coefficients(fit: Fit) -> Plot:
    """The slopes, with intervals where the estimator has them."""
    columns = table_columns(fit, LEVEL)
    coef, names = columns["coef"], fit.names
    shown = _chosen(fit, np.abs(coef).max(axis=1), _MOST_INTERVALS, intercept=False)
    figure, groups = style.target_panels(fit.targets, 1, (6.2, 1.3 + 0.24 * len(shown)))
    heights, slopes = np.arange(len(shown)), len(fit.encoder.schema.predictors)
    for t, (ax,) in enumerate(groups):
        ax.plot(coef[shown, t], heights, "o", color=BLUE, markersize=5)
        if "low" in columns:
            ax.hlines(heights, columns["low"][shown, t], columns["high"][shown, t], color=BLUE)
        ax.axvline(0, color=GREY, linewidth=0.7)
        ax.set_yticks(heights, [literal(names[j]) for j in shown])
        ax.set_ylim(len(shown) - 0.5, -0.5)
        some = f"The {len(shown)} largest of {slopes:,}" if len(shown) < slopes else "Term"
        label(ax, "Coefficient" + f", with {LEVEL:.0%} interval" * ("low" in columns), some)
    return figure


def _prior_marginals(fit: Fit) -> tuple[Floats, Floats]:
    """The prior's mean and standard deviation for each of `names`: infinite where it is flat."""
    schema = fit.encoder.schema
    informed, mean, root, anchor = fit.prior.over(schema)
    means, sds = np.zeros(len(schema.base)), np.full(len(schema.base), np.inf)
    root = np.full(len(informed), fit.prior_sd) if root is None else root
    means[1 + informed] = mean
    sds[1 + informed] = root if root.ndim == 1 else np.linalg.norm(root, axis=1)
    if anchor is not None:
        point = anchor.point.sum(axis=0)
        if not np.delete(point[:-1], informed).any():
            x = point[informed]
            means[0] = point[-1] - x @ mean
            sds[0] = np.hypot(anchor.sd, np.linalg.norm(x * root if root.ndim == 1 else x @ root))
    return means[1 - schema.intercept :], sds[1 - schema.intercept :]


def draw_posterior(fit: Fit) -> Plot:
    """The marginal densities of the best determined terms."""
    means, sds = _prior_marginals(fit)
    with np.errstate(divide="ignore", invalid="ignore"):
        shown = _chosen(fit, fit.coef / fit.se, _MOST_DENSITIES, intercept=sds[0] < np.inf)
    size = (2.9, 2.3) if len(shown) > 1 else (5.5, 3.6)
    figure, axes = style.panels(len(shown), 2 if len(shown) == 4 else 3, size)
    errors, names = fit.solution.uncertainty, fit.names
    df = np.inf if errors is None else errors.df
    for ax, j in zip(axes, shown, strict=True):
        _draw_densities(ax, (means[j], sds[j]), (fit.coef[j], fit.se[j]), df)
        label(ax, literal(names[j], 28), "Density")
        ax.locator_params(nbins=4)
    if len(shown) < len(fit.slopes):
        text = f"The {len(shown)} of {len(names):,} terms that lie most clearly off zero"
        figure.suptitle(text, fontsize=SMALL + 1)
    style.legend(figure, axes)
    return figure


def _draw_densities(
    ax: Axes, prior: tuple[float, float], posterior: tuple[float, float], df: float
) -> None:
    from scipy import stats  # Slow to import, and no other figure needs it.

    (mean, sd), (centre, error) = prior, posterior
    x = centre + error * _REACH if error > 0 else np.empty(0)
    if 0 < sd < np.inf:
        whole = not error > 0 or sd < _WIDEST_PRIOR * error
        x = np.union1d(x, mean + sd * _REACH if whole else centre + 3 * error * _REACH)
        ax.plot(x, stats.norm.pdf(x, mean, sd), color=GREY, linestyle="--", label="Prior", zorder=3)
    elif sd == np.inf:
        ax.set_title("flat prior", fontsize=SMALL, color=GREY, loc="right")
    if error > 0:
        density = stats.t.pdf(x, df, centre, error)
        ax.plot(x, density, color=BLUE, label="Posterior")
        ax.fill_between(x, density, color=BLUE, alpha=0.2, linewidth=0)
    else:
        ax.set_title("no posterior", fontsize=SMALL, color=GREY, loc="left")
    ax.set_ylim(bottom=0)
