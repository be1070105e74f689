import numpy as np
import pytest

import leastwise as lw

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("options", [{}, {"prior": lw.Prior(sd=2.0), "sigma": 0.5}])
@pytest.mark.parametrize("shape", [(12, 3), (10, 40)])
def test_draws_have_the_posteriors_intervals_and_correlations(shape, options):
    X = RNG.normal(size=shape) + RNG.normal(size=(shape[0], 1)) + 3
    fit = lw.bayes(X, X[:, 0] + RNG.normal(size=shape[0]), **options)
    draws = fit.sample(40_000, seed=1)
    ends = np.quantile(draws, [0.05, 0.95], axis=0).T
    assert (np.abs(ends - fit.confint(0.9)) < 0.07 * fit.se[:, None]).all()
    np.testing.assert_allclose(np.corrcoef(draws.T), fit.cov / np.outer(fit.se, fit.se), atol=0.03)
    assert np.array_equal(fit.sample(5, seed=2), fit.sample(5, seed=2))


def test_the_plot_of_one_row_shows_its_posterior_or_says_what_is_lacking():
    row = {"x": [2.0], "y": [3.0]}
    x, density = lw.bayes("y ~ x", row, sigma=1.0).plot().axes[0].lines[0].get_data()
    assert x[density.argmax()] == pytest.approx(3)
    assert all("Give sigma" in ax.texts[0].get_text() for ax in lw.bayes("y ~ x", row).plot().axes)
