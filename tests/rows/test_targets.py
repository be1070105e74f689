"""Predictions and residuals of several targets keep their digits, whatever cancels in them."""

import numpy as np
import pandas as pd
import pytest
from exact import floats, matrix, with_ones
from numpy.testing import assert_allclose, assert_array_equal

import leastwise as lw
from leastwise.rows.block import Block
from leastwise.rows.inplace import PackedPlane
from leastwise.rows.residuals import Plane, read_residuals


def problem(rows, columns, targets, unit=1.0):
    """Each column, and each target, has a unit of its own."""
    random = np.random.default_rng(columns)
    of_x, of_y = 2.0 ** random.integers(-30, 30, columns), 2.0 ** random.integers(-30, 30, targets)
    terms = random.standard_normal((2, targets, 1 + columns)) * unit * of_y[:, None]
    terms[:, :, 1:] /= of_x
    terms[1] *= 1e-17
    X = (100 + random.standard_normal((rows, columns))) * of_x
    return X, Plane(np.r_[100 * of_x, unit * of_y], terms)


def exact_residuals(X, Y, plane):
    count = X.shape[1]
    terms = matrix(plane.terms[0].T) + matrix(plane.terms[1].T)
    shifted = matrix(Y) - matrix(np.broadcast_to(plane.origin[count:], Y.shape))
    return floats(shifted - matrix(with_ones(X - plane.origin[:count])) * terms)


@pytest.mark.parametrize("unit", [1.0, 1e-200, 1e200])
@pytest.mark.parametrize("shape", [(1, 1, 2), (101, 3, 5), (53, 37, 11)])
def test_results_keep_their_digits_however_much_cancels(shape, unit):
    X, plane = problem(*shape, unit)
    packed, random = PackedPlane(plane), np.random.default_rng(0)
    # These rows lie ever nearer to where the first target's prediction is zero.
    step = packed.heights(Block([X], len(X)))[:, 0] / plane.slopes[0, 0]
    X[:, 0] -= step * (1 - np.geomspace(1, 1e-15, len(X)))
    X[:, 0] = plane.origin[0] + (X[:, 0] - plane.origin[0])
    heights = packed.heights(Block([X], len(X)))
    # A prediction is rounded twice: as its distance from y's origin, and then with that origin.
    exact = -exact_residuals(X, 0 * heights, plane)
    assert (
        np.abs(heights - exact) <= 2 * np.spacing(np.abs(exact) + plane.origin[shape[1] :])
    ).all()
    # A fit takes zero as the origin of a y that changes sign, so that subtracting it is exact.
    Y, plane.origin[shape[1] :] = heights - plane.origin[shape[1] :], 0.0
    Y += np.abs(Y).max(axis=0) * 10 ** random.uniform(-15, 0, Y.shape)
    found = PackedPlane(plane).residuals(Block([X, Y], len(X)))
    assert_allclose(found, exact_residuals(X, Y, plane), 1e-14)


def test_a_row_has_the_same_bits_in_any_company_and_layout():
    X, plane = problem(700, 21, 9)
    packed = PackedPlane(plane)
    Y = packed.heights(Block([X], len(X))) * (1 + np.geomspace(1e-9, 1, len(X)))[:, None]
    whole = packed.residuals(Block([X, Y], len(X)))
    X[5, 3], Y[6, 0], whole[5:7] = np.nan, np.nan, np.nan
    for rows in np.arange(700)[::-1], np.arange(3, 58), [5], [0], [699]:
        for order in "CF":
            pieces = [np.asarray(side[rows], order=order) for side in (X, Y)]
            assert_array_equal(packed.residuals(Block(pieces, len(rows))), whole[rows])


@pytest.mark.parametrize("size", [1e307, 1e25, 1e-25, 0.0])
def test_odd_rows_and_targets_give_the_bits_of_double_double(size):
    X, (origin, terms) = problem(130, 6, 4)
    X, plane = X / origin[:6] - 1, Plane(0 * origin, terms * np.r_[0, origin[:6]])
    plane.terms[:, 0], plane.terms[:, 1, 1:4] = 0.0, 0.0
    plane.terms[:, 2] *= 1e-290
    X[100] *= size
    for block in Block([X], 130), Block([X, X[:, :4] * 1e-3], 130):
        assert_array_equal(PackedPlane(plane).residuals(block), read_residuals(block, plane))


def test_many_blocks_of_a_frame_with_a_category_agree_with_each_target_alone():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(150_000, 4)), columns=["x", "a", "b", "c"])
    data["g"] = pd.Categorical(random.integers(3, size=len(data)))
    fit = lw.ols("a + b + c ~ x + g", data[:200])
    alone = [lw.ols(f"{name} ~ x + g", data[:200]) for name in "abc"]
    data.loc[140_000, "x"] = np.nan
    for method in "predict", "residuals":
        expected = np.column_stack([getattr(own, method)(data) for own in alone])
        assert_allclose(getattr(fit, method)(data), expected, atol=1e-14)
