"""Rows read into columns, in order or at scattered places."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from leastwise.rows.block import Block, Indicators, Rounded, Weighting
from leastwise.rows.layout import ADDRESS, bundle_of, layout_of
from leastwise.rows.panel import chunks, rows_at


@pytest.mark.parametrize("count", [0, 1, 300])
def test_scattered_rows_are_those_that_a_pass_reads(count):
    random, rows = np.random.default_rng(0), 700
    X, weights = random.normal(size=(rows, 9)), random.integers(0, 4, rows).astype(float)
    codes, values = random.integers(-2, 3, rows, dtype=np.int32), random.normal(size=rows)
    X[::11, 0], X[::13, 8], values[::7], weights[::17] = np.nan, np.inf, np.nan, np.nan
    remainder, small = 1e-20 * random.normal(size=rows), random.integers(0, 9, rows, dtype=np.int8)
    pieces = [
        X[:, :3],
        Indicators(codes, values, 3),
        np.asfortranarray(X[:, 3:5], np.float32),
        bundle_of([small, X[::-1, 5], small > 4]),
        Rounded(X[:, 6].copy(), remainder),
        X[:, 8],
    ]
    block, places = Block(pieces, rows, weighting=Weighting(weights)), random.choice(rows, count)
    ((_, all_weights, all_columns),) = chunks(block, rows)
    found_weights, columns, remainders = rows_at(block, places)
    kept = found_weights > 0
    assert_array_equal(found_weights, all_weights[places])
    assert_array_equal(columns[:, kept], all_columns[:, places[kept]])
    assert_array_equal(remainders, [remainder[places]])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("rows", [16, 19])
def test_every_width_is_copied_and_a_gap_in_any_column_is_seen(order, dtype, rows):
    for width in range(1, 19):
        X = np.arange(rows * width).reshape(rows, width).astype(dtype, order)
        ((_, weights, columns),) = chunks(Block([X], rows))
        assert_array_equal(columns.T, X)
        assert_array_equal(weights, 1)
        for column in range(width if X.dtype.kind == "f" else 0):
            gapped = X.copy(order)
            gapped[column % rows, column] = np.nan
            ((_, weights, _),) = chunks(Block([gapped], rows))
            assert_array_equal(weights, np.arange(rows) != column % rows)


@pytest.mark.parametrize("order", "CF")
def test_values_whose_sum_overflows_are_no_gap(order):
    ((_, weights, _),) = chunks(Block([np.full((16, 8), 1e308, order=order)], 16))
    assert_array_equal(weights, 1)


def test_addresses_are_numpys_own():
    matrix = np.arange(60.0).reshape(6, 10)
    read_only = np.frombuffer(bytes(80), np.int32, offset=4)
    for array in (matrix, matrix[::-1, 3], matrix.T[2:], np.ma.array(matrix[1]), read_only):
        assert layout_of(Block([array], len(array))).table[0, ADDRESS] == array.ctypes.data
