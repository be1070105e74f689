"""Leave-one-out and k-fold scores, against refits in arithmetic of 200 digits."""

from contextlib import nullcontext

import containers
import exact
import numpy as np
import problems
import pytest
from flint import arb, arb_mat, ctx
from numpy.testing import assert_allclose
from scipy import sparse
from threadpoolctl import threadpool_limits

import leastwise as lw
from leastwise.linalg import iterative
from leastwise.rows.block import Block
from leastwise.selection.folds import Folds

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")


def diagonal(values):
    result = arb_mat(len(values), len(values))
    for j, value in enumerate(values):
        result[j, j] = value
    return result


def held_out_squares(problem, share, alphas, standardize):
    """Ridge's Σ w·r² over a `share` of each row, when it is fitted to the rest."""
    rows, width = arb_mat(np.c_[problem.X, problem.y].tolist()), problem.X.shape[1]
    held = [arb(w) * part for w, part in zip(problem.loss, share.tolist(), strict=True)]
    kept = [arb(w) - part for w, part in zip(problem.loss, held, strict=True)]
    if problem.intercept:
        rows -= arb_mat([[1]] * len(held)) * (arb_mat([kept]) * rows) / sum(kept)
    products = (rows.transpose() * diagonal(kept) * rows).mid().tolist()[:width]
    gram, cross = arb_mat([r[:-1] for r in products]), arb_mat([r[-1:] for r in products])
    penalty = [1] * width
    if standardize:
        penalty = [gram[j, j] / sum(kept) if gram[j, j] > 1e-200 else 1 for j in range(width)]
    for alpha in alphas:
        slopes = (gram + diagonal(penalty) * alpha).solve(cross, algorithm="approx")
        residuals = rows * arb_mat(width + 1, 1, [*slopes.entries(), -1])
        yield float(sum(w * r * r for w, r in zip(held, residuals.entries(), strict=True)))


def refitted_scores(problem, shares, alphas, standardize, times=1.0):
    with ctx.workprec(700):
        squares = [list(held_out_squares(problem, own, alphas, standardize)) for own in shares]
    return (np.transpose(squares) * times).sum(axis=1) / problem.loss.sum()


def refitted_one_by_one(problem, alphas, standardize):
    copies = np.ones(len(problem.y)) if problem.counts is None else problem.counts
    return refitted_scores(problem, np.diag(1 / copies), alphas, standardize, copies)


def scores(problem, alphas, standardize, convert=np.asarray, **options):
    X, y, weights, counts, intercept, _ = problem
    rows = {"weights": weights, "counts": counts, "intercept": intercept}
    return lw.ridge(
        convert(X), y, alpha=alphas, standardize=standardize, **rows, **options
    ).path.scores


def plain(X, y, counts=None):
    return problems.Problem(X, y, None, counts, True, ())


# The last few have rows of leverage exactly one, beside a sentinel or a huge offset.
@pytest.mark.parametrize("seed", [*problems.seeds(10), 18, 91, 167, 177, 876])
def test_scores_of_random_problems_equal_refits(seed):
    problem = problems.draw(seed)
    labels = np.arange(len(problem.y)) % 3
    folds = [(labels == label).astype(float) for label in np.unique(labels)]
    spread = np.median(np.abs(problem.X - np.median(problem.X, axis=0))) or 1.0
    # Residuals are compared down to the rounding of y, for fits that are all but exact.
    floor = 1e-11 * np.sqrt(np.average(problem.y**2, weights=problem.loss))
    for standardize, unit in ((False, spread**2), (True, 1.0)):
        alphas = (np.array([1e-8, 1e-2, 10]) * problem.loss.mean() * unit).tolist()
        with containers.in_pieces() if seed % 2 else nullcontext():
            dense, compressed = (
                [scores(problem, alphas, standardize, convert, folds=f) for f in (None, labels)]
                for convert in (np.asarray, sparse.csr_array)
            )
        expected = [
            refitted_one_by_one(problem, alphas, standardize),
            refitted_scores(problem, folds, alphas, standardize),
        ]
        for found in (dense, compressed):
            assert_allclose(np.sqrt(found), np.sqrt(expected), rtol=1e-5, atol=floor)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("outlier", [0.5, 50, 1e5, 1e30])
def test_leave_one_out_standardises_without_the_row(outlier, convert):
    X, y = exact.ordinary(0, 30, 3)
    X[0, 0] = outlier
    X = np.c_[X, np.arange(30) == 4, np.arange(30) > 27]
    expected = refitted_one_by_one(plain(X, y), [1e-3, 1, 100], True)
    assert_allclose(scores(plain(X, y), [1e-3, 1, 100], True, convert), expected, rtol=1e-7)


@threadpool_limits.wrap(1)
def standardised_refits(X, Y, alphas):
    """Quick refits in float64, for larger data."""
    squares = []
    for i in range(len(X)):
        others, targets = np.delete(X, i, axis=0), np.delete(Y, i, axis=0)
        spread = np.where(np.ptp(others, axis=0) > 0, others.std(axis=0), 1.0)
        Z, z = ((rows - others.mean(axis=0)) / spread for rows in (others, X[i]))
        left, values, right = np.linalg.svd(Z, full_matrices=False)
        gains = right @ z * values / (values**2 + np.array(alphas)[:, None])
        centre = targets.mean(axis=0)
        squares.append((Y[i] - centre - gains @ left.T @ (targets - centre)) ** 2)
    return np.mean(squares, axis=0)


@pytest.mark.parametrize("shape", [(20, 600), (70, 160), (260, 40)])
@pytest.mark.parametrize("kind", ["outliers", "heavy tails", "rare dummies"])
def test_larger_data_follows_the_rows_that_move_a_scale(kind, shape):
    random = np.random.default_rng(0)
    X = random.normal(size=shape)
    if kind == "outliers":
        X[[0, 1, 1], [0, 1, 2]] = 200, -80, 300
    elif kind == "heavy tails":
        X = np.exp(2 * X)
    else:
        X = (random.random(shape) < 3 / len(X)).astype(float)
    Y = np.clip(X, -5, 5) @ random.normal(size=(shape[1], 2)) + random.normal(size=(len(X), 2))
    found = lw.ridge(X, Y, alpha=[1, 30, 1000], standardize=True).path.scores
    tolerance = 1e-8 if len(X) < 64 else 1e-2
    assert_allclose(found, standardised_refits(X, Y, [1, 30, 1000]), rtol=tolerance)


def test_refitted_rows_count_as_often_as_they_were_seen():
    random = np.random.default_rng(0)
    X, y, counts = random.normal(size=(12, 900)), random.normal(size=12), np.arange(12) % 4
    found = scores(plain(X, y, counts), [30, 1000], True)
    rows = X.repeat(counts, axis=0), y.repeat(counts)[:, None]
    assert_allclose(found, standardised_refits(*rows, [30, 1000])[:, 0], rtol=1e-8)


@pytest.mark.parametrize("standardize", [False, True])
def test_wild_rows_are_refitted_among_any_number_of_levels_seen_once(standardize):
    X, y = exact.ordinary(1, 40, 2)
    X[-1, 0] = 1e10
    problem = plain(np.c_[X, np.eye(40, 20)], y)
    expected = refitted_one_by_one(problem, [1e-12, 1], standardize)
    assert_allclose(scores(problem, [1e-12, 1], standardize), expected, rtol=1e-7)


def test_any_number_of_wild_rows_is_refitted():
    X, y = exact.ordinary(2, 50, 18)
    problem = plain(X + 1e9 * np.eye(50, 18), y)
    expected = refitted_one_by_one(problem, [0.1, 10], False)
    assert_allclose(scores(problem, [0.1, 10], False), expected, rtol=1e-7)


@pytest.mark.parametrize("shape", [(30, 3), (8, 34)])
def test_a_count_of_folds_deals_out_the_copies_of_a_row(shape):
    X, y = exact.ordinary(3, *shape)
    counts = np.arange(len(y)) % 7
    first = Folds(4).of(Block((), len(y)))
    held = [
        np.bincount((f + np.arange(c)) % 4, minlength=4) for f, c in zip(first, counts, strict=True)
    ]
    problem = plain(X, y, counts.astype(float))
    expected = refitted_scores(problem, np.transpose(held) / np.maximum(counts, 1), [0.1, 10], True)
    assert_allclose(scores(problem, [0.1, 10], True, folds=4), expected, rtol=1e-8)
    fit, fixed = (lw.ridge(X, y, counts=counts, alpha=1, folds=folds) for folds in (4, None))
    assert (fit.nobs, fit.notes) == (counts.sum(), fixed.notes)


def test_pcr_on_a_frequency_table_chooses_as_on_its_rows():
    cells = np.indices((2, 2, 2, 2)).reshape(4, -1).T.astype(float)
    X, y = cells[:, :3] * [3, 2, 1], cells[:, 3]
    chance = 0.2 + 0.15 * cells[:, :3].sum(axis=1)
    counts = np.round(1000 * np.where(y == 1, chance, 1 - chance)).astype(int)
    table, rows = lw.pcr(X, y, counts=counts), lw.pcr(X.repeat(counts, 0), y.repeat(counts))
    assert table.k == rows.k == 3
    assert_allclose(table.path.scores, rows.path.scores, rtol=2e-3)


def test_the_iterative_route_deals_out_copies_too(monkeypatch):
    X, y = exact.ordinary(4, 40, 5)
    problem = plain(X, y, 1.0 + np.arange(40) % 6)
    expected = scores(problem, [0.1, 10], True, folds=4)
    monkeypatch.setattr(iterative, "MOST_FACTORED", 2)
    assert_allclose(
        scores(problem, [0.1, 10], True, sparse.csr_array, folds=4), expected, rtol=1e-3
    )


@pytest.mark.parametrize("third", [(2, 2), (1, -1)])
def test_folds_that_lie_far_apart_lose_no_digits(third):
    """Each fold is well conditioned, but all the rows are not, or those without one fold are not."""
    X, y = exact.ordinary(rows=90, columns=2)
    labels = np.arange(90) % 3
    shifts = 1e7 * np.array([(0, 0), (1, 1), third])[labels]
    problem = plain(X + shifts, y + 1e3 * np.sin(np.arange(90)))
    alphas, folds = [1e-3, 1.0], [(labels == label).astype(float) for label in range(3)]
    expected = refitted_scores(problem, folds, alphas, False)
    assert_allclose(scores(problem, alphas, False, folds=labels), expected, rtol=1e-6)


@pytest.mark.parametrize("fold", range(3))
def test_columns_that_only_one_fold_tells_apart_lose_no_digits(fold):
    X, y = exact.ordinary(rows=60, columns=3)
    labels, alphas = np.arange(60) % 3, [1e-12, 1e-9]
    X[:, 2] = np.where(labels == fold, X[:, 2], X[:, 1] + 1e-6 * X[:, 2])
    expected = refitted_scores(plain(X, y), np.eye(3)[:, labels], alphas, False)
    assert_allclose(lw.ridge(X, y, alpha=alphas, folds=labels).path.scores, expected, rtol=1e-7)
