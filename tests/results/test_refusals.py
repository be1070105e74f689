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
