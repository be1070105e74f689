"""Many plain columns are summed in strips. The answer must be that of the rows, whatever they hold."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.rows import gram, packed
from leastwise.rows.block import Block

ROWS = 5003


@pytest.fixture
def rows_packed(monkeypatch):
    """How far each block got in strips. Small blocks are packed too, so that tests are quick."""
    reached = []

    def add_packed(*arguments):
        reached.append(packed.add_packed(*arguments))
        return reached[-1]

    monkeypatch.setattr(packed, "_LEAST_COLUMNS", 32)
    monkeypatch.setattr(packed, "_LEAST_VALUES", 0)
    monkeypatch.setattr(gram, "add_packed", add_packed)
    return reached


def eighths(random, *shape):
    """Values whose products float64 sums exactly, with every third column whole."""
    values = random.integers(-400, 400, shape) / 8 + random.integers(-1000, 1000, shape[1])
    values[:, ::3] = values[:, ::3].round()
    return values


PIECES = {
    "C": lambda X: [X],
    "Fortran": lambda X: [np.asfortranarray(X)],
    "float32": lambda X: [X.astype("f4")],
    "Fortran float32": lambda X: [np.asfortranarray(X, "f4")],
    "part of a wider matrix": lambda X: [np.tile(X, 3)[:, : X.shape[1]]],
    "rows that run backwards": lambda X: [X[::-1].copy()[::-1]],
    "separate columns": lambda X: [column.copy() for column in X.T],
    "a tail of another dtype": lambda X: [X[:, :-3].copy(), X[:, -3:].astype("f4")],
}


@pytest.mark.parametrize("form", PIECES)
@pytest.mark.parametrize("seed", range(6))
def test_products_and_survey_are_exact(rows_packed, form, seed):
    random = np.random.default_rng(seed)
    columns, targets = 60 + 5 * seed, (1, 2, 7)[seed % 3]
    both = eighths(random, ROWS, columns + targets)
    both[ROWS // 2, 0] += 0.5  # A column that seemed whole.
    block = Block([*PIECES[form](both[:, :columns].copy()), both[:, columns:]], ROWS)
    found = gram.read_gram(block, targets, centred=False)
    assert rows_packed == [ROWS // 64 * 64]
    expected = np.triu(both.T @ both)
    assert_array_equal(np.triu(found.products[1:, 1 : 1 + len(expected)]), expected[:columns])
    assert_array_equal(found.squares, expected.diagonal())
    assert_array_equal(found.products[0, : 1 + len(expected)], [ROWS, *both.sum(axis=0)])
    assert_array_equal(found.survey[:2], [both.min(axis=0), both.max(axis=0)])
    assert_array_equal(found.survey[2] > 0, (both % 1).any(axis=0))


@pytest.mark.parametrize("seed", range(16))
def test_units_offsets_weights_and_gaps_do_not_change_a_fit(rows_packed, seed):
    random = np.random.default_rng(seed)
    columns = random.integers(40, 60)
    Z = random.normal(size=(ROWS // 2, columns))
    y = Z @ random.normal(size=columns) + 3 * random.normal(size=len(Z))
    weights = random.uniform(0.2, 5, len(Z)) if seed % 2 else np.ones(len(Z))
    units = 2.0 ** random.integers(-30, 30, columns)
    X = (Z + random.integers(-100, 100, columns)) * units
    kept, gap = np.ones(len(Z), bool), random.integers(600, len(Z))
    if spoilt := seed // 2 % 4:
        kept[gap], X[gap, 1] = False, 1e30  # The row's other values must leave no trace.
        (X[:, 5], y, X[:, -1])[spoilt - 1][gap] = np.nan
    root = np.sqrt(weights[kept])
    design = np.c_[np.ones(len(Z)), Z][kept] * root[:, None]
    slopes, (rss,), *_ = np.linalg.lstsq(design, y[kept] * root)
    variances = np.linalg.inv(design.T @ design).diagonal() * rss / (kept.sum() - columns - 1)
    container = (np.asarray, pd.DataFrame, pl.DataFrame)[seed % 3]
    fit = lw.ols(container(X), y, weights=weights if seed % 2 else None, missing="drop")
    assert rows_packed and fit.nobs == kept.sum()
    assert_allclose(fit.slopes * units, slopes[1:], atol=1e-12, rtol=0)
    assert_allclose(fit.se[1:] * units, np.sqrt(variances[1:]), rtol=1e-12)


@pytest.mark.parametrize("place", [300, 3000, ROWS - 1])
def test_a_gap_is_still_named_by_its_row(rows_packed, place):
    both = eighths(np.random.default_rng(0), ROWS, 50)
    both[place, 7] = np.inf
    with pytest.raises(lw.InputError, match=f"row {place} "):
        lw.ols(both[:, :-1], both[:, -1])


def test_a_row_of_no_weight_does_not_make_a_constant_column_vary(rows_packed):
    both, weights = eighths(np.random.default_rng(0), ROWS, 50), np.ones(ROWS)
    both[:, 4], both[2400, 4], weights[2400] = 0.1, 7.0, 0.0
    with pytest.warns(lw.FitWarning, match="Constant or collinear: 'x4'"):
        fit = lw.ols(both[:, :-1], both[:, -1], weights=weights)
    assert rows_packed and fit.rank == 49
