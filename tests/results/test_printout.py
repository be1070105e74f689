"""The printout says what was done."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw

_RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(_RANDOM.normal(size=(40, 3)), columns=["a", "b", "y"]).assign(
    w=_RANDOM.uniform(1, 2, 40), n=_RANDOM.integers(1, 4, 40), twin=lambda d: d.a, one=1, zero=0
)
DATA["y"] += 2 * DATA.a
GAUSSIAN = [lw.ols, lw.ridge, lw.pcr, lw.bayes]


@pytest.mark.parametrize("estimator", [*GAUSSIAN, lw.lad, lw.tls])
def test_weights_and_counts_are_stated(estimator, tmp_path):
    assert "weight" not in str(estimator("y ~ a + b", DATA))
    fit = estimator("y ~ a + b", DATA, weights="w", counts=DATA.n)
    fit.save(tmp_path / "model.json")
    for text in (str(fit), fit._repr_html_(), str(lw.load(tmp_path / "model.json"))):
        assert "Rows are weighted: weights = " in text and "counts given for each row" in text
    assert "weights = 'w'" in str(lw.compare(fit))


@pytest.mark.parametrize("estimator", GAUSSIAN)
def test_known_noise_is_stated(estimator):
    assert "Rows are weighted: sigma = 0.5." in str(estimator("y ~ a + b", DATA, sigma=0.5))


def test_weights_that_come_with_an_update_are_stated():
    assert "weights = 'w'" in str(lw.ols("y ~ a", DATA).update(DATA, weights="w"))


@pytest.mark.parametrize("estimator", [lw.ols, lw.lad])
@pytest.mark.parametrize(
    ("terms", "carriers"),
    [
        ("a + b + twin", "'a'"),
        ("0 + a + b + twin", "'a'"),
        ("a + b + w + I(a - 2*w)", "each of 'a', 'w'"),
        ("a + b + I(b + 3)", "each of 'Intercept', 'b'"),
        ("a + one", "'Intercept'"),
    ],
)
def test_kept_terms_are_said_to_carry_the_effect_of_dropped_ones(estimator, terms, carriers):
    fit = estimator(f"y ~ {terms}", DATA, collinear="drop")
    assert f"The coefficient of {carriers} carries the effect" in " ".join(str(fit).split())


def test_a_dropped_column_of_zeros_is_carried_by_nothing():
    assert "carries" not in str(lw.ols("y ~ a + zero", DATA, collinear="drop"))
