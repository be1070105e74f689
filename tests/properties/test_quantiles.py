"""Any quantile fit, by any route and from any container, is the exact optimum."""

from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import containers
import exact
import exact_quantile
import numpy as np
import problems
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.estimators.quantile import baseline, pinball

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")
OVERFLOWING = 9655  # A problem on which the search in float64 breaks down.


def lengthened(problem, random):
    """Enough rows to be sampled, drawn from the problem's own, with new noise in most."""
    X, y, weights, counts, intercept, traits = problem
    rows = np.r_[np.arange(len(y)), random.integers(len(y), size=random.integers(150, 400))]
    X, y = X[rows], y[rows]
    spread = np.median(np.abs(y - np.median(y))) * random.choice([0, 2.0**-20, 1, 1])
    y = y + spread * np.round(random.normal(size=len(y)) * 64) / 64
    weights, counts = (None if given is None else given[rows] for given in (weights, counts))
    return problems.Problem(X, y, weights, counts, intercept, (*traits, "sampled"))


def reshaped(problem, random):
    """The problem with a trait that matters to quantiles only, or as it was."""
    X, y = problem.X, problem.y
    trait = random.choice(["ties", "decimals", "zeros", "groups", "nothing"], p=[0.12] * 4 + [0.52])
    if trait == "ties":
        y = random.integers(0, 4, len(y)).astype(float)
    elif trait == "decimals":
        X, y = random.integers(0, 12, X.shape) / 10, random.integers(0, 30, len(y)) / 10
    elif trait == "zeros":
        y = np.where(random.random(len(y)) < 0.7, 0.0, y)
    elif trait == "groups":
        group = random.random(len(y)) < random.choice([0.2, 0.5, 0.8])
        coded = group if random.random() < 0.5 else ~group
        X = random.normal(size=(len(y), random.integers(3)))
        X = np.c_[coded, X, X * coded[:, None]] if random.random() < 0.7 else np.c_[coded, X]
        y = random.normal(size=len(y)) + random.choice([0, 5])
        y = y * np.where(group, 10.0 ** random.integers(6, 19), 1.0)
    return problem._replace(X=X, y=y, traits=(*problem.traits, trait))


def fitted(seed, folder):
    problem, random = problems.draw(seed), np.random.default_rng([seed, 5])
    sampled = random.random() < 0.25 and problem.X.shape[1] < 12
    problem = reshaped(lengthened(problem, random) if sampled else problem, random)
    if not (problem.intercept or problem.X[problem.loss > 0].any()):
        problem = problem._replace(intercept=True)
    q = float(random.choice([0.5, 0.5, 0.5, 0.25, 0.1, 0.9, 0.001, 1 - 1e-9, random.random()]))
    chances = np.array([0.1 if name in containers.SLOW else 1 for name in containers.DENSE])
    container = random.choice(list(containers.DENSE), p=chances / chances.sum())
    call = partial(lw.quantile, q=q, collinear=str(random.choice(["drop", "min_norm"])))
    with ExitStack() as stack:
        if random.random() < 0.3:
            stack.enter_context(containers.in_pieces(64 if sampled else 8))
        if sampled:
            stack.enter_context(patch.multiple(pinball, _DIRECT_CELLS=0, _DIRECT_ROWS_PER_TERM=0))
            stack.enter_context(patch.object(baseline, "_SAMPLE_ROWS", 32))
        print(problem.X.shape, problem.traits, container, call.keywords)
        return containers.DENSE[container](call, problem, folder), problem, q


def exact_residuals(fit, X, y):
    """Those of the plane that the fit predicts with, and the size of what cancels in them."""
    origin, terms = fit.solution.plane
    rows = exact.matrix(np.c_[np.ones(len(y)), X, y])
    rows -= exact.matrix(np.tile(np.r_[0.0, origin], (len(y), 1)))
    high, low = (exact.matrix(np.r_[-terms[n, 0], 1.0 - n][:, None]) for n in (0, 1))
    return rows * (high + low), np.abs(np.c_[np.ones(len(y)), X]) @ np.abs(terms[0, 0])


@pytest.mark.parametrize("seed", [*problems.seeds(150), OVERFLOWING])
def test_the_fit_is_the_exact_optimum_and_knows_its_digits(seed, tmp_path):
    fit, problem, q = fitted(seed, tmp_path)
    kept = problem.loss > 0
    X, y, weights = problem.X[kept], problem.y[kept], problem.loss[kept]
    design, given = exact.with_ones(X, problem.intercept), np.flatnonzero(~np.isnan(fit.coef))
    columns = exact.matrix(design[:, given])
    used = given[exact_quantile.independent_columns(columns)]
    null_loss = exact_quantile.null_loss(y, weights, q, fit.has_constant)
    assert_allclose(fit.null_loss, float(null_loss), rtol=1e-12)
    assert fit.rank <= len(used)
    if fit.rank < len(used):  # Columns that differ only in their rounding count as one.
        assert fit.aliased
        return
    residuals, sizes = exact_residuals(fit, X, y)
    nearest = np.argsort(np.abs(exact.floats(residuals)[:, 0]))
    coef, least = exact_quantile.optimum(design[:, used], y, weights, q, nearest)
    own = exact_quantile.pinball(
        residuals.entries(), map(exact.rational, weights), exact.rational(q)
    )
    # A minimum-norm plane is held in float64, and any other in double-double.
    turned = len(used) < len(given)
    floor = 1e-22 * (weights @ sizes)
    assert_allclose(fit.loss, float(least), rtol=1e-10, atol=floor)
    assert_allclose(float(own), float(least), rtol=1e-10, atol=floor * (1e9 if turned else 1))
    alone = np.count_nonzero(exact.floats(columns.rref()[0])[: len(used)], axis=1) == 1
    estimable = alone & [fit.names[j] not in fit.aliased for j in used]
    if fit.unique and estimable.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            spreads = np.r_[[1.0] * problem.intercept, np.std(X - X[0], axis=0)][used]
            natural = np.nan_to_num(np.std(y - y[0]) / spreads, posinf=0.0)
        coef = exact.floats(coef)[:, 0]
        errors, scales = np.abs(fit.coef[used] - coef), np.maximum(np.abs(coef), natural)
        assert (errors <= 10 ** (1 - max(fit.digits, 11)) * scales)[estimable].all()
