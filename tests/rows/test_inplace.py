"""Sums from an anchor agree with double-double, which is left the rows that they cannot vouch for."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from leastwise.rows import inplace
from leastwise.rows.block import Block
from leastwise.rows.inplace import PackedPlane
from leastwise.rows.layout import bundle_of
from leastwise.rows.residuals import Plane, read_residuals

LAYOUTS = {
    "C": lambda X: [X],
    "F": lambda X: [np.asfortranarray(X)],
    "float32": lambda X: [X.astype("f4")],
    "integers": lambda X: [(X / np.abs(X).max() * 1e4).astype("i2")],
    "reversed": lambda X: [X[::-1]],
    "mixed": lambda X: [np.asfortranarray(X[:, :1]), X[:, 1:-1], X[:, -1]],
    "frame": lambda X: [bundle_of([*np.asfortranarray(X).T])],
}


def problem(seed, rows, columns, with_y=False):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, columns)) * np.geomspace(1, 1e3, rows)[:, None]
    terms = random.standard_normal((2, 1, 1 + columns - with_y))
    terms[1] *= terms[0] * 1e-17
    return X + 100, Plane(100 + random.standard_normal(columns + 1 - with_y), terms)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_bits_of_double_double(layout, monkeypatch):
    monkeypatch.delattr(inplace, "write_targets")
    for seed, shape in enumerate(
        [(1, 3), (3, 4), (18, 9), (603, 3), (1, 14), (3, 13), (1030, 16), (2501, 37)]
    ):
        X, plane = problem(seed, *shape, with_y=seed % 2)
        block = Block(LAYOUTS[layout](X), len(X))
        assert_array_equal(PackedPlane(plane).residuals(block), read_residuals(block, plane))


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("size", [np.nan, np.inf, 1e307, 1e25, 1e-25, 0.0])
@pytest.mark.parametrize("columns", [11, 13])
def test_a_row_unlike_the_others_loses_nothing(layout, size, columns):
    X, (origin, terms) = problem(0, 1500, columns)
    terms[:, :, 0], X = 0.0, X - 100
    X[1200] = X[0] * size
    block, plane = Block(LAYOUTS[layout](X), len(X)), Plane(0 * origin, terms)
    assert_array_equal(PackedPlane(plane).residuals(block), read_residuals(block, plane))


@pytest.mark.parametrize("columns", [8, 14])
def test_large_terms_that_cancel_and_strided_columns_lose_nothing(columns):
    X, plane = problem(1, 200, columns)
    plane.terms[:, 0, 2], plane.origin[1] = -plane.terms[:, 0, 1], plane.origin[0]
    X[150, :2] = 1e15
    for rows in X, np.asfortranarray(X), np.repeat(X, 2, axis=1)[:, ::2]:
        block = Block([rows], len(X))
        assert_array_equal(PackedPlane(plane).residuals(block), read_residuals(block, plane))
