"""Every estimator and method through every interface: `python -m benchmarks.sweep [ROWS...]`.

Each line has the fastest right peer's time, then our speed-up through each interface. Peers are
timed on their own best input, plus the time to read a file, convert a frame or encode a category.
"""

import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from sklearn import linear_model
from sklearn.utils import check_array

import leastwise as lw
from benchmarks import least_squares, shrinkage
from benchmarks.harness import SelfTimed, against
from benchmarks.rscript import r_peer
from leastwise import sklearn as wrappers

COLUMNS = (1, 7, 33, 150, 600)
# Past these many cells: the problem is left out; only arrays are tried; slow peers are not run.
_MOST_CELLS, _EVERY_INTERFACE, _SLOW_PEERS = 1.6e8, 4e7, 8e6
_RIGHT_DIGITS = 5


def seconds(function):
    """The best time and the answer, from as many calls as fit in a moment."""
    time.sleep(0.03)
    best, spent, calls = np.inf, 0.0, 0
    while spent < 0.04 or (calls < 2 and spent < 0.5):
        start = time.perf_counter()
        answer = function()
        if isinstance(answer, SelfTimed):
            return answer.seconds, answer.answer
        took = time.perf_counter() - start
        best, spent, calls = min(best, took), spent + took, calls + 1
    return best, answer


def problem(rows, columns, correlated):
    """Noise, or a few shared factors in mixed units with offsets and uneven noise."""
    random = np.random.default_rng(0)
    X, noise = random.standard_normal((rows, columns)), random.standard_normal(rows)
    if correlated:
        X += 3 * random.standard_normal((rows, 3)) @ random.standard_normal((3, columns))
        noise *= np.exp(X[:, 0] / X[:, 0].std() / 2)
    y = X @ random.standard_normal(columns) + noise * np.sqrt(columns)
    if correlated:
        X += random.uniform(-30, 30, columns)
        X *= 10 ** random.uniform(-1, 1, columns)
    return X, y


def _total(X, y):
    centred = np.c_[X, y]
    normal = np.linalg.svd(centred - centred.mean(axis=0), full_matrices=False)[2][-1]
    return -normal[:-1] / normal[-1]


def estimators(X, y, frame):
    """For each: our call, its options, its wrapper, quick peers and slow peers."""
    k, alphas = min(5, X.shape[1]), np.geomspace(1e-2, 1e4, 10)
    method = "pfn" if len(y) > 100 * X.shape[1] else "fn"
    median = r_peer(
        "quantreg",
        f'quantreg::rq.fit(design, y, method = "{method}")$coefficients[-1]',
        X,
        y,
    )
    table = {
        "ols": (
            lw.ols,
            {},
            wrappers.LinearRegression(),
            [lambda: least_squares.intelex(X, y), lambda: least_squares.polars_ds(frame)],
            [lambda: least_squares.scikit_learn(X, y)],
        ),
        "ridge": (
            lw.ridge,
            {"alpha": 1.0},
            wrappers.Ridge(),
            [lambda: shrinkage.intelex_ridge(X, y, 1.0), lambda: shrinkage.ridge(X, y, 1.0)],
            [],
        ),
        "ridge LOO": (
            lw.ridge,
            {"alpha": alphas},
            wrappers.RidgeCV(alphas),
            [],
            [lambda: shrinkage.ridge_cv(X, y, alphas)],
        ),
        "bayes": (
            lw.bayes,
            {},
            wrappers.BayesianRidge(),
            [],
            [lambda: linear_model.BayesianRidge().fit(X, y).coef_],
        ),
        "pcr": (lw.pcr, {"k": k}, wrappers.PCR(k), [lambda: shrinkage.pcr(X, y, k)], []),
    }
    if len(y) > 2 * X.shape[1]:
        table["tls"] = lw.tls, {}, wrappers.TotalLeastSquares(), [], [lambda: _total(X, y)]
        if X.size * X.shape[1] < 2e9:
            table["lad"] = lw.lad, {}, wrappers.QuantileRegressor(), [], [median]
    return table


def fastest(peers, answer):
    """The time of the fastest peer that agrees with `answer`, or NaN."""
    times = []
    for peer in peers:
        try:
            took, found = seconds(peer)
        except (ImportError, FileNotFoundError):
            continue
        if answer is None or against(answer)(found) >= _RIGHT_DIGITS:
            times.append(took)
    return min(times, default=np.nan)


def show(label, peer, ours, extra=None):
    """Without a peer, our own times are shown in its place."""
    cells = [
        f"{name} {took * 1e3:.3g}ms"
        if np.isnan(peer)
        else f"{name} {(peer + (extra or {}).get(name, 0)) / took:.1f}"
        for name, took in ours.items()
    ]
    print(f"{label:34}{peer * 1e3:8.3g} ms | {', '.join(cells)}", flush=True)


def sweep(rows, columns, correlated, folder):
    X, y = problem(rows, columns, correlated)
    label = f"{rows:.0e} x {columns} {'correlated' if correlated else 'noise'}"
    frame, inputs, extra = least_squares.polars_frame(X, y), {"C": (X, y)}, {}
    if X.size <= _EVERY_INTERFACE:
        data, path = frame.to_pandas(), Path(folder, "data.parquet")
        frame.write_parquet(path)
        inputs |= {
            "F": (np.asfortranarray(X), y),
            "f32": (X.astype(np.float32), y),
            "pandas": ("y ~ .", data),
        }
        inputs |= {"Polars": ("y ~ .", frame), "file": ("y ~ .", path)}
        inputs["categories"] = "y ~ .", data.assign(g=pd.Categorical(np.arange(rows) % 4))
        extra["pandas"], extra["Polars"] = (
            seconds(partial(check_array, f, ensure_all_finite=False))[0] for f in (data, frame)
        )
        extra["file"] = seconds(lambda: pl.read_parquet(path))[0]
        extra["categories"] = seconds(
            lambda: pd.get_dummies(inputs["categories"][1], dtype=float).to_numpy()
        )[0]
    slow = X.size <= _SLOW_PEERS
    for name, (call, options, wrapper, quick_peers, slow_peers) in estimators(X, y, frame).items():
        ours = {how: seconds(partial(call, *given, **options))[0] for how, given in inputs.items()}
        ours["sklearn"], fitted = seconds(lambda wrapper=wrapper: wrapper.fit(X, y))
        answer = (
            None if name in ("bayes", "ridge LOO") else fitted.coef_
        )  # Their peers' choices differ.
        show(f"{label} {name}", fastest(quick_peers + slow_peers * slow, answer), ours, extra)
    if rows > 2 * columns:
        methods(label, X, y, inputs, extra, slow)


def methods(label, X, y, inputs, extra, slow):
    fits = {how: lw.ols(*given) for how, given in inputs.items()}
    data = {how: given[isinstance(given[0], str) :] for how, given in inputs.items()}
    groups, design = np.arange(len(y)) // 20, sm.add_constant(X) if slow else None
    model, line = (
        sm.OLS(y, design).fit() if slow else None,
        linear_model.Ridge().fit(X[:99], y[:99]),
    )

    def robust(**options):
        return sm.OLS(y, design).fit(**options).bse

    for name, call, peer in [
        ("predict", lambda how: fits[how].predict(data[how][0]), lambda: line.predict(X)),
        (
            "interval",
            lambda how: fits[how].interval(data[how][0]),
            slow and (lambda: model.get_prediction(design).conf_int(obs=True)),
        ),
        (
            "diagnose",
            lambda how: fits[how].diagnose(*data[how]),
            slow and (lambda: model.get_influence().resid_studentized_internal),
        ),
        (
            "HC1",
            lambda how: lw.ols(*inputs[how], cov_type="hc1").se,
            slow and (lambda: robust(cov_type="HC1")),
        ),
        (
            "cluster",
            lambda how: lw.ols(*inputs[how], cluster=groups).se,
            slow and (lambda: robust(cov_type="cluster", cov_kwds={"groups": groups})),
        ),
    ]:
        ours = {how: seconds(lambda how=how, call=call: call(how))[0] for how in inputs}
        show(f"{label} {name}", fastest([peer] * bool(peer), None), ours, extra)


def growth():
    """Ten times the rows should take about ten times as long."""
    problems = [problem(rows, 20, correlated=True) for rows in (4 * 10**5, 4 * 10**6)]
    for call in (lw.ols, lw.ridge, lw.bayes, lw.pcr, lw.tls, lw.lad):
        small, large = (
            seconds(lambda given=given, call=call: call(*given))[0] for given in problems
        )
        print(f"{call.__name__}: ten times the rows takes {large / small:.1f} times as long")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        for count in [int(float(word)) for word in sys.argv[1:]] or (10**2, 10**4, 10**6):
            for width in (width for width in COLUMNS if count * width <= _MOST_CELLS):
                sweep(count, width, False, scratch)
                sweep(count, width, True, scratch)
    growth()
