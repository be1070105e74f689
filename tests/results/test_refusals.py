"""What cannot be done is refused at once, and not after advice that leads nowhere."""

import exact
import numpy as np
import pytest

import leastwise as lw

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
X, Y = exact.ordinary(rows=40, columns=2)
SIZES = np.linspace(1, 2, 40)


@pytest.mark.parametrize(
    ("estimator", "options", "reason"),
    [
        (lw.ols, {"noise_cov": np.diag(SIZES) + 0.1}, "correlated with the old"),
        (lw.ols, {"ar": 1, "weights": SIZES}, "change rho"),
        (lw.ols, {"cov_type": "hc1", "sigma": SIZES}, "new residuals"),
        (lw.ols, {"cov_type": "hc1", "bounds": (0, None), "weights": SIZES}, "new residuals"),
        (lw.ols, {"constraints": "x0 = 1", "weights": SIZES}, "constraints"),
        (lw.lad, {"weights": SIZES}, "every row"),
        (lw.robust, {"weights": SIZES}, "Robust"),
        (lw.tls, {"sigma_x": 1, "sigma_y": SIZES, "relative": True, "weights": SIZES}, "slopes"),
    ],
)
def test_update_does_not_ask_for_weights_before_it_refuses(estimator, options, reason):
    with pytest.raises(lw.InputError, match="cannot be updated") as refusal:
        estimator(X, Y, **options).update(X, Y)
    assert reason in str(refusal.value)


def test_nor_does_that_of_a_wide_fit():
    rows, y = exact.ordinary(rows=40, columns=50)
    with pytest.raises(lw.InputError, match="more columns than rows"):
        lw.ridge(rows, y, alpha=1.0, weights=SIZES).update(rows, y)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (lw.ridge, {"panel": np.arange(40) % 4}, "uses `panel` only for lag"),
        (lw.ols, {"noise_cov": np.eye(40) + 1, "cov_type": "cr1"}, "`cov_type` cannot go"),
        (lw.ols, {"noise_cov": np.eye(40) + 1, "lags": 2}, "`lags` cannot go"),
    ],
)
def test_an_option_of_no_use_does_not_ask_for_its_partner(estimator, options, message):
    with pytest.raises(lw.InputError, match=message):
        estimator(X, Y, **options)


@pytest.mark.parametrize("method", ["interval", "invert"])
def test_a_biased_fit_is_not_told_to_move_its_effects(method):
    fit = lw.ridge(X[:, 0], Y, alpha=1.0, absorb=np.arange(40) % 4)
    with pytest.raises(lw.InputError, match="biased"):
        getattr(fit, method)(X[:, 0])
