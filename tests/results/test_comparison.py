"""Fits are ranked only where their likelihoods are of the same data."""

from pathlib import Path
from runpy import run_path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import leastwise as lw

FIXTURES = Path(__file__).parents[1] / "fixtures" / "models"
_RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(_RANDOM.normal(size=(1500, 3)), columns=["a", "b", "y"]).assign(
    w=_RANDOM.uniform(1, 2, 1500), g=_RANDOM.integers(60, size=1500)
)
DATA["y"] = (DATA.y + DATA.a > 0) + 0.0  # Two values, many zeros: the hardest for a checksum.
ORDER = _RANDOM.permutation(1500)


def ranked(*fits):
    comparison = lw.compare(*fits)
    assert ("Not ranked" in str(comparison)) == (comparison.best is None)
    return bool(comparison.ranking)


@pytest.mark.parametrize("estimator", [lw.ols, lw.lad])
@pytest.mark.parametrize("terms", ["a", "b", "1", "0 + a"])
def test_a_permuted_response_is_other_data(estimator, terms):
    permuted = DATA.assign(y=DATA.y.to_numpy()[ORDER])
    assert not ranked(lw.ols("y ~ a", DATA), estimator(f"y ~ {terms}", permuted))


def test_every_swap_of_two_responses_is_noticed():
    X, y = DATA[["a"]].to_numpy()[:12], DATA.y.to_numpy()[:12]
    for i, j in zip(*np.triu_indices(12, 1), strict=True):
        swapped = y.copy()
        swapped[[i, j]] = y[[j, i]]
        assert ranked(lw.ols(X, y), lw.ols(X**2, swapped)) == (y[i] == y[j])


def test_other_weights_are_other_data():
    fit = lw.ols("y ~ a", DATA, weights="w")
    for weights in (None, DATA.w**2, DATA.w.to_numpy()[ORDER]):
        assert not ranked(fit, lw.ols("y ~ a", DATA, weights=weights))
        assert not ranked(fit, lw.lad("y ~ b", DATA, weights=weights))
    assert ranked(lw.ols("y ~ a", DATA), lw.ols("y ~ b", DATA, weights=np.ones(1500)))


@pytest.mark.parametrize("weights", [None, "w"])
def test_the_same_rows_are_ranked_by_every_route(weights, tmp_path):
    """No two fits share a predictor, so only the checksums can show that they agree."""
    DATA.to_csv(tmp_path / "data.csv", index=False)
    lw.lad("y ~ I(a^3)", DATA, weights=weights).save(tmp_path / "model.json")
    gappy = pd.concat([DATA[:700], DATA[:3].assign(b=np.nan), DATA[700:]], ignore_index=True)
    given = None if weights is None else DATA.w
    assert ranked(
        lw.ols("y ~ a", DATA, weights=weights),
        lw.ols("y ~ b", gappy, weights=weights),
        lw.ols("y ~ C(g)", DATA, weights=weights),
        lw.ols("y ~ I(a*b)", tmp_path / "data.csv", weights=weights),
        lw.ols("y ~ I(a^2)", dd.from_pandas(DATA, 4), weights=weights),
        lw.ols("y ~ I(b^2)", DATA[:333], weights=weights).update(DATA[333:]),
        lw.ols(sparse.csr_array(DATA[["w"]]), DATA.y, weights=given),
        lw.load(tmp_path / "model.json"),
        lw.pcr("y ~ a + b", DATA, weights=weights),
    )


@pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
def test_wide_rows_have_the_same_checksums():
    wide, y = np.random.default_rng(1).normal(size=(21, 40)), DATA.a[:21]
    assert ranked(lw.ols(wide, y, sigma=2.0), lw.ols(DATA.b[:21], y, sigma=2.0))


@pytest.mark.parametrize("estimator", [lw.ols, lw.lad])
def test_whole_rows_in_another_order_are_the_same_data(estimator):
    moved = estimator("y ~ a + b", DATA.iloc[ORDER], weights="w")
    assert ranked(lw.ols("y ~ a", DATA, weights="w"), moved)


def test_models_saved_without_their_order_are_still_ranked():
    rows = run_path(str(FIXTURES / "make.py"))["ROWS"]
    ols, lad = lw.load(FIXTURES / "v1-ols.json"), lw.load(FIXTURES / "v1-lad.json")
    assert ranked(ols, lad, lw.ols("y ~ g", rows))
    assert not ranked(ols, lw.ols("y ~ x", rows.assign(y=rows.y.to_numpy()[::-1])))
    assert not ranked(ols, lw.ols("y ~ x", rows, weights="sd"))


def test_an_interaction_has_one_row_in_whichever_order_it_is_written():
    data = DATA.assign(h=DATA.g % 2, k=DATA.g % 3)
    first, second = lw.ols("y ~ a*b | h:k", data), lw.ols("y ~ b*a + w | k:h", data)
    for options in ({}, {"keep": ["b:a"]}, {"labels": {"b:a": "a:b"}}):
        lines = str(lw.compare(first, second, digits=4, **options)).splitlines()
        rows = [line.split() for line in lines if line[1:2] == ":"]
        assert rows == [
            ["a:b", f"{first.coef[2]:.4f}", f"{second.coef[3]:.4f}"],
            ["h:k", "effects", "Yes", "Yes"],
        ]
