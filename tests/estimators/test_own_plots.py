"""The figures that an estimator brings with it show its own numbers."""

import numpy as np
from scipy import stats

import leastwise as lw
from leastwise.estimators.ols import LeastSquares
from leastwise.results.figure import Drawing

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4)) * [1, 2, 3, 4]
Y = X @ [1, -1, 0.5, 0] + RNG.normal(size=40)
close = np.testing.assert_allclose


def line(ax, name):
    return next(line for line in ax.lines if line.get_label().startswith(name)).get_data()


def test_ridge_path_passes_through_ridge_fits():
    fit = lw.ridge(X, Y, standardize=True)
    path, scores = fit.plot().axes
    alpha = path.lines[0].get_xdata()[60]
    expected = lw.ridge(X, Y, alpha=alpha, standardize=True).slopes * X.std(axis=0)
    close(sorted(curve.get_ydata()[60] for curve in path.lines[:4]), sorted(expected))
    close(scores.lines[0].get_data(), fit.path)
    close(line(fit.plot(kind="filters").axes[0], "Ridge")[1], fit.filter_factors)


def test_pcr_shows_its_loadings_and_the_ridge_of_equal_freedom():
    fit = lw.pcr(X, Y, k=2)
    close(fit.plot().axes[1].images[0].get_array(), fit.components.T)
    close(line(fit.plot(kind="filters").axes[0], "Ridge")[1].sum(), 2)


def test_densities_are_the_prior_and_the_posterior():
    fit = lw.bayes(X, Y, prior=lw.Prior(0.2, sd=0.5), sigma=1.0)
    ax = fit.plot().axes[1]
    x, density = line(ax, "Posterior")
    close(density, stats.norm.pdf(x, fit.coef[2], fit.se[2]), atol=1e-12)
    close(line(ax, "Prior")[1], stats.norm.pdf(x, 0.2, 0.5))


def test_a_spec_can_offer_a_figure_of_a_new_kind(monkeypatch):
    offer = {"blank": Drawing("Nothing at all", lambda page: page.panels(5, 5, (1, 1)))}
    monkeypatch.setattr(LeastSquares, "plots", lambda spec, fit: offer)
    assert len(lw.ols(X, Y).plot(kind="blank").axes) == 5
