"""The tiled products equal NumPy's, wherever a strip, a run, a panel or a tile ends."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from leastwise.rows.block import Block
from leastwise.rows.multiply import Multiplier, dense_lengths

ROWS = [1, 11, 12, 13, 25, 47, 48, 49, 96, 97, 205]
SHAPES = [(1, 1), (3, 0), (4, 4), (5, 2), (7, 7), (6, 9), (33, 33), (170, 170)]


def problem(rows, inputs, outputs):
    random = np.random.default_rng(rows)
    return random.normal(size=(rows, inputs)), np.triu(random.normal(size=(inputs, outputs)))


@pytest.mark.parametrize("shape", SHAPES)
def test_lengths_are_those_of_the_centred_products(shape):
    for rows in ROWS:
        X, matrix = problem(rows, *shape)
        X += 1e9
        X[5::7, -1] = np.nan
        origin, mean = np.full(shape[0], 1e9), np.linspace(0.1, 0.3, shape[0])
        expected = np.square((X - origin - mean) @ matrix).sum(axis=1) + 0 * X[:, -1]
        assert_allclose(dense_lengths(Block([X], rows), origin, mean, matrix), expected, 1e-12)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("order", "CF")
def test_one_multiplier_serves_chunks_of_any_length(shape, order):
    matrix = problem(1, *shape)[1]
    multiply = Multiplier(matrix)
    for rows in ROWS + ROWS[::-1]:
        columns = np.asarray(problem(rows, *shape)[0].T, order=order)
        assert_allclose(multiply(columns), matrix.T @ columns, atol=1e-12)
