"""A small first fit is interpreted, with the bits that compiled kernels give."""

import io
import sys
from unittest.mock import patch

import exact
import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.covariance import small
from leastwise.kernels import firstuse, interpreter
from leastwise.kernels.doubledouble import _add_into, added
from leastwise.rows.block import Block
from leastwise.rows.gram import merge_grams, read_gram
from leastwise.rows.residuals import _weight_remainders

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.FitWarning")


def outcomes(seed):
    """The numbers of fits that between them call every kernel that may be interpreted."""
    random = np.random.default_rng(seed)
    rows = int(random.integers(20, 60)) + 250 * (seed == 0)
    X, y = exact.ordinary(seed, rows, int(random.integers(3, 7)))
    X *= 10.0 ** random.integers(-9, 9, X.shape[1])
    weights, counts = random.random(rows), random.integers(0, 3, rows)
    frame = pd.DataFrame({"y": y, "x": X[:, 0].astype("f4"), "g": random.choice([*"abc"], rows)})
    frame["stamp"] = 1_700_000_000 * 10**9 + random.integers(0, 10**9, rows)
    frame["small"], frame["flag"] = counts.astype("i1"), weights > 0.5
    frame.loc[3, "y"] = np.nan
    fits = [
        (lw.ols(X, y, cov_type="hc3"), X),
        (lw.ols(X, y, cov_type="hc2", counts=counts), X),
        (lw.ols(np.asfortranarray(X), np.c_[y, y * y], weights=weights, counts=counts), X),
        (lw.ols(X[::2], y[::2], sigma=weights[::2] + 1, intercept=False), X),
        (lw.ols(*exact.conditioned(seed, 30, X.shape[1], 1e9)), X),
        (lw.ols(np.c_[X[:, 0], X[:, 0], np.ones(rows)], y), X[:, :3]),
        (lw.ols("y ~ x + g + stamp + small + flag", frame), frame),
        (lw.ridge(X, y, standardize=True), X),
        (
            lw.tls(X[:, :2], y, sigma_x=X[:, :2].std(axis=0), sigma_y=9 * y.std(), relative=True),
            X[:, :2],
        ),
        (lw.pls(X, y, k=2, standardize=True), X),
    ]
    with patch.object(small, "_MOST_PRODUCTS", 0):
        fits.append((lw.ols(X, y, cov_type="hc3"), X))
    found = [
        np.r_[f.coef.ravel(), f.se.ravel(), f.rss, f.digits, f.predict(new).ravel()]
        for f, new in fits
    ]
    tallies = [fit.solution.tally for fit, _ in fits]
    grams = [read_gram(Block([X, y], rows), 1, True)] * 2
    return [
        values.tobytes() for values in (*found, merge_grams(*grams).products, added(X[:2], X[2:4]))
    ], tallies


def early_kernels():
    """Each, with every module and name that it is called by."""
    modules = [module for name, module in sys.modules.items() if name.startswith("leastwise.")]
    return [
        (module, name, value)
        for module in modules
        for name, value in vars(module).items()
        if type(value) is type(_add_into) and "_compile_for_args" in vars(value)
    ]


def test_interpreted_kernels_give_the_same_bits(monkeypatch):
    compiled, kernels, called = [*map(outcomes, range(4))], early_kernels(), set()

    def interpreted(kernel):
        interpreter._body(kernel)  # Its callees are found before they are replaced.

        def call(*arguments):
            called.add(kernel)
            return interpreter.interpret(kernel, *arguments)

        return call

    for module, name, call in [(m, n, interpreted(kernel)) for m, n, kernel in kernels]:
        monkeypatch.setattr(module, name, call)
    assert [*map(outcomes, range(4))] == compiled
    assert called == {kernel for _, _, kernel in kernels}


def test_what_python_refuses_is_left_to_compiled_code():
    loss, counts, scale = np.array([[0.5, 0], [2, 2], [2, np.inf]])
    out = np.full(2, 7.0)
    arguments = loss, counts, scale, True, out
    with pytest.raises(ValueError, match="fma"):
        interpreter.interpret(_weight_remainders, *arguments)
    assert out.tolist() == [7, 7]
    allowance = firstuse._Allowance(lambda: (2, 1))
    firstuse._interpreted(_weight_remainders, allowance, *arguments)
    assert out[0] == 0 and np.isnan(out[1]) and not allowance.covers_more()


@pytest.mark.parametrize("terminal", [True, False])
def test_only_a_terminal_is_told_of_compiling_and_only_once(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(firstuse, "_announces", True)
    for _ in range(2):
        assert _add_into._cache.load_overload("no such signature", _add_into.targetctx) is None
    assert stream.getvalue().count("leastwise warm-up") == terminal
