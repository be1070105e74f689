"""On any problem, container and route, a fit is the exact answer, and `digits` is honest.

Set LEASTWISE_DRAWS to a count, or to `first:last`, for a longer run.
"""

import warnings
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import containers
import numpy as np
import problems
import pytest
import references

import leastwise as lw
from leastwise.linalg import iterative, refinement

PROMISED_CONDITION = 1e10
# A column this many times its spread from zero is taken to be constant.
CONSTANT_TO_THE_LAST_BIT = 1 / np.finfo(float).eps


def _ols(problem, random):
    return lw.ols, references.penalised(problem, 0)


def _ridge(problem, random):
    alpha, standardize = 10.0 ** random.integers(-8, 5), bool(random.random() < 0.3)
    call = partial(lw.ridge, alpha=alpha, standardize=standardize)
    return call, references.penalised(problem, alpha, standardize)


def _bayes(problem, random):
    sd = 2.0 ** random.integers(-6, 10)

    def call(*data, **options):
        weights = options.pop("weights", None)
        return lw.bayes(*data, prior=lw.Prior(0, sd=sd), sigma=weights or 1.0, **options)

    if problem.weights is not None:
        return _ridge(problem, random)
    return call, references.penalised(problem, sd**-2)


def _pcr(problem, random):
    k = int(random.integers(1, min(problem.X.shape) + 1))
    return partial(lw.pcr, k=k), references.principal(problem, k)


ESTIMATORS = {"ols": _ols, "ridge": _ridge, "bayes": _bayes, "pcr": _pcr}


def _updated(call, problem, folder):
    """Fitted in two parts, the second without the rows of the first."""
    cut = len(problem.y) // 2 + 1
    first, rest = (
        problems.Problem(*(v if v is None else v[rows] for v in problem[:4]), *problem[4:])
        for rows in (slice(cut), slice(cut, None))
    )
    fit = containers.DENSE["C order"](call, first, folder)
    options = {"weights": rest.weights, "counts": rest.counts}
    return fit.update(rest.X, rest.y, **{k: v for k, v in options.items() if v is not None})


def _iterated(call, problem, folder):
    with patch.object(iterative, "MOST_FACTORED", 0):
        return containers.SPARSE["csr"](call, problem, folder)


def _choose_container(estimator, problem, random):
    choices = dict(containers.DENSE)
    if estimator in ("ols", "ridge"):
        choices |= containers.SPARSE | {"iterated": _iterated}
    if problem.traits[0] != "wide" and len(problem.y) > 3:
        choices["updated"] = _updated
    odds = {"iterated": 2, "updated": 2} | dict.fromkeys(containers.SLOW, 0.1)
    chances = np.array([odds.get(name, 1) for name in choices])
    name = random.choice(list(choices), p=chances / chances.sum())
    return str(name), choices[name]


def check(seed, folder):
    problem, random = problems.draw(seed), np.random.default_rng(seed)
    estimator = str(random.choice(list(ESTIMATORS), p=[0.4, 0.4, 0.1, 0.1]))
    call, exact = ESTIMATORS[estimator](problem, random)
    name, container = _choose_container(estimator, problem, random)
    as_large = random.random() < 0.5
    about = (
        f"seed {seed}: {estimator}, {name}, large={as_large}, {problem.X.shape}, {problem.traits}"
    )
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=lw.FitWarning))
        if as_large:  # Large data is cut up, and gets no second pass unless its bound asks.
            stack.enter_context(containers.in_pieces())
            stack.enter_context(patch.object(refinement, "_SMALL_CELLS", 0))
        try:
            fit = container(call, problem, folder)
        except lw.InputError as refusal:
            assert name == "iterated" and "iterative solve" in str(refusal), f"{about}: {refusal}"
            return "refused"
    condition = references.condition(problem, exact.rank)
    # With the rows at hand, ridge can measure what a null direction costs, unless an offset hid it.
    measured = estimator == "ridge" and name != "updated" and references.rounding(problem) < 1e6
    if fit.rank < exact.rank and not measured:
        assert condition * references.rounding(problem) > PROMISED_CONDITION, (
            f"{about}: rank {fit.rank}, condition {condition:.0e}"
        )
        return "rounding"
    if name == "iterated" and condition > 1e12 and any("collinear" in n for n in fit.notes):
        return "rounding"
    if references.rounding(problem) > CONSTANT_TO_THE_LAST_BIT:
        return "rounding"
    error = references.error(fit.coef, exact.coef, problem)
    about += f": error {error:.1e}, digits {fit.digits:.1f}, rank {exact.rank}, κ {condition:.0e}"
    assert error <= 10 ** (1 - fit.digits) or fit.digits < 1, f"overstated, {about}"
    if estimator not in ("ols", "ridge") or name == "updated" or condition > PROMISED_CONDITION:
        return "honest"
    if error <= (1e-8 if name == "iterated" else 1e-12):
        return "exact"
    # The shortest of many solutions can be far more sensitive than κ says.
    assert exact.rank < len(exact.coef), f"inexact, {about}"
    return "sensitive"


@pytest.mark.parametrize("part", range(4))
def test_fits_are_exact_and_digits_are_honest(part, tmp_path):
    outcomes = [check(seed, tmp_path) for seed in problems.seeds(800)[part::4]]
    assert outcomes.count("exact") > 0.6 * len(outcomes)
    assert outcomes.count("sensitive") < 0.01 * len(outcomes)
