"""The marginal densities of each coefficient, before and after the data."""

import numpy as np
from matplotlib.axes import Axes
lazy from scipy import stats

from leastwise.estimators.bayes.prior import Prior
from leastwise.kernels.arrays import Floats
from leastwise.results.plots.page import Page
from leastwise.results.plots.style import BLUE, GREY, SMALL, label, literal
from leastwise.results.plots.terms import largest_terms
from leastwise.results.statistics import Statistics
from leastwise.rows.block import Schema

_MOST_DENSITIES = 12  # What fits a page.
_REACH = np.linspace(-4, 4, 201)  # In standard deviations: densities are invisible beyond.
# A prior up to this much wider than the posterior is shown whole. Past it, the posterior would be
# a mere spike.
_WIDEST_PRIOR = 8


def _prior_marginals(
    prior: Prior, prior_sd: Floats | float, schema: Schema
) -> tuple[Floats, Floats]:
    """The prior's mean and standard deviation for each of `names`: infinite where it is flat."""
    informed, mean, root, anchor = prior.over(schema)
    means, sds = np.zeros(len(schema.base)), np.full(len(schema.base), np.inf)
    root = np.full(len(informed), prior_sd) if root is None else root
    means[1 + informed] = mean
    sds[1 + informed] = root if root.ndim == 1 else np.linalg.norm(root, axis=1)
    if anchor is not None:
        point = anchor.point.sum(axis=0)
        if not np.delete(point[:-1], informed).any():
            x = point[informed]
            means[0] = point[-1] - x @ mean
            sds[0] = np.hypot(anchor.sd, np.linalg.norm(x * root if root.ndim == 1 else x @ root))
    return (means, sds) if schema.intercept else (means[1:], sds[1:])


def draw_posterior(fit: Statistics, prior: Prior, prior_sd: Floats | float, page: Page) -> None:
    """The densities of the best determined terms. `prior_sd` is the slopes', if it was estimated."""
    means, sds = _prior_marginals(prior, prior_sd, fit.encoder.schema)
    # A single row informs the intercept, and little else.
    intercept = sds[0] < np.inf or fit.nobs == 1
    with np.errstate(divide="ignore", invalid="ignore"):
        shown = largest_terms(fit, fit.coef / fit.se, _MOST_DENSITIES, intercept)
    size = (2.9, 2.3) if len(shown) > 1 else (5.5, 3.6)
    axes = page.panels(len(shown), 2 if len(shown) == 4 else 3, size)
    names, reason = fit.names, "No posterior: the rows do not\nshow its spread. Give a prior sd."
    if not fit._unit_noise[0] > 0:
        reason = "No posterior: the rows do not\nshow the noise. Give sigma."
    for ax, j in zip(axes, shown, strict=True):
        _draw_densities(ax, (means[j], sds[j]), (fit.coef[j], fit.se[j]), fit._df, reason)
        label(ax, literal(names[j], 28), "Density")
        ax.locator_params(nbins=4)
    if len(shown) < len(fit.slopes):
        text = f"The {len(shown)} of {len(names):,} terms that lie most clearly off zero"
        page.title(text)
    page.legend(axes)


def _draw_densities(
    ax: Axes, prior: tuple[float, float], posterior: tuple[float, float], df: float, reason: str
) -> None:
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
        ax.axvline(centre, color=BLUE, linewidth=0.9, ymax=0.6, label="Estimate")
        ax.text(0.5, 0.8, reason, ha="center", va="center", transform=ax.transAxes, size=SMALL - 1)
        ax.set(ylim=(0, 1.7 * ax.get_ylim()[1]), yticks=[])
    ax.set_ylim(bottom=0)
