"""Every estimator and method through every interface: `python -m benchmarks.sweep [ROWS [COLUMNS]]`.

Each line has the fastest right peer's time, then our speed-up through each interface. Peers are
timed on their own best input, plus the time to read a file, convert a frame or encode a category.
ROWS and COLUMNS are lists such as 1e4,1e6.
"""

import sys
import tempfile
import time
import warnings
from collections import defaultdict
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from sklearn import linear_model
from sklearn.utils.validation import validate_data

import leastwise as lw
from benchmarks import least_squares, shrinkage
from benchmarks.harness import SETTLE, SelfTimed, against
from benchmarks.older_python import intelex, intelex_ridge, older_peer
from benchmarks.rscript import r_peer
from leastwise import sklearn as wrappers

ROWS, COLUMNS = "1e2,1e4,1e6", "1,7,33,150,600"
# Past this many cells, peers that make several copies of X would not fit in 24 GB.
_COPYING_PEERS = 1.6e8
# Brief calls are upset by whatever else the machine does, so both sides take several turns.
_BRIEF, _ROUNDS = 2e6, 3
_RIGHT_DIGITS = 5
_ALPHAS = np.geomspace(1e-2, 1e4, 10)


def seconds(function):
    """The best time and the answer, from as many calls as fit in a moment."""
    best, spent, calls = np.inf, 0.0, 0
    while spent < 0.06 or (calls < 3 and spent < 1):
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


def _conversion(frame):
    """What scikit-learn spends on a frame before it has an array."""
    check = partial(validate_data, linear_model.Ridge(), frame, ensure_all_finite=False)
    return seconds(check)[0]


def interfaces(X, y, folder):
    """Each interface's name and arguments, and what it would add to a peer's time. They are made
    one at a time, to save memory."""
    yield "C", (X, y), 0
    yield "F", (np.asfortranarray(X), y), 0
    yield "f32", (X.astype(np.float32), y), 0
    frame, path = least_squares.polars_frame(X, y), Path(folder, "data.parquet")
    frame.write_parquet(path)
    yield "Polars", ("y ~ .", frame), _conversion(frame)
    frame = frame.to_pandas()
    yield "pandas", ("y ~ .", frame), _conversion(frame)
    frame = frame.assign(g=pd.Categorical(np.arange(len(y)) % 4))
    encoding = seconds(lambda frame=frame: pd.get_dummies(frame, dtype=float).to_numpy())[0]
    yield "categories", ("y ~ .", frame), encoding
    del frame
    yield "file", ("y ~ .", path), seconds(lambda: pl.read_parquet(path))[0]


def estimators(rows, columns):
    """For each: our call, and its scikit-learn wrapper."""
    k = min(5, columns)
    table = {
        "ols": (lw.ols, wrappers.LinearRegression()),
        "ridge": (partial(lw.ridge, alpha=1.0), wrappers.Ridge()),
        "ridge LOO": (partial(lw.ridge, alpha=_ALPHAS), wrappers.RidgeCV(_ALPHAS)),
        "bayes": (lw.bayes, wrappers.BayesianRidge()),
        "pcr": (partial(lw.pcr, k=k), wrappers.PCR(k)),
    }
    if rows > 2 * columns:
        table["tls"] = lw.tls, wrappers.TotalLeastSquares()
        table["lad"] = lw.lad, wrappers.QuantileRegressor()
    return table


def our_calls(given, rows, columns):
    calls = {name: partial(call, *given) for name, (call, _) in estimators(rows, columns).items()}
    if rows <= 2 * columns:
        return calls
    fit, data, groups = lw.ols(*given), given[isinstance(given[0], str) :], np.arange(rows) // 20
    return calls | {
        "predict": lambda: fit.predict(data[0]),
        "interval": lambda: fit.interval(data[0]),
        "diagnose": lambda: fit.diagnose(*data),
        "ols, diagnose": lambda: lw.ols(*given).diagnose(*data),
        "HC1": lambda: lw.ols(*given, cov_type="hc1").se,
        "cluster": lambda: lw.ols(*given, cluster=groups).se,
    }


def total(X, y):
    """Total least squares by an SVD."""
    centred = np.c_[X, y]
    normal = np.linalg.svd(centred - centred.mean(axis=0), full_matrices=False)[2][-1]
    return -normal[:-1] / normal[-1]


def diagnostics(model):
    """What `diagnose` gives, by closed forms: statsmodels's own would refit without each row."""
    influence = model.get_influence()
    h, internal = influence.hat_matrix_diag, influence.resid_studentized_internal
    studentized = internal * np.sqrt((model.df_resid - 1) / (model.df_resid - internal**2))
    return h, studentized, internal**2 * h / (1 - h) / len(model.params)


def peer_calls(X, y):
    rows, columns = X.shape
    line = linear_model.Ridge().fit(X[:99], y[:99])
    peers = {
        "ols": [older_peer(intelex, X, y)],
        "ridge": [older_peer(intelex_ridge, X, y, 1.0), lambda: shrinkage.ridge(X, y, 1.0)],
        "pcr": [lambda: shrinkage.pcr(X, y, min(5, columns))],
        "predict": [lambda: line.predict(X)],
    }
    if X.size > _COPYING_PEERS:
        return peers
    frame, design = least_squares.polars_frame(X, y), sm.add_constant(X)
    model, groups = sm.OLS(y, design).fit(), {"groups": np.arange(rows) // 20}
    method = "pfn" if rows > 100 * columns else "fn"
    median = f'quantreg::rq.fit(design, y, method = "{method}")$coefficients[-1]'
    peers["ols"].append(lambda: least_squares.scikit_learn(X, y))
    if rows > columns:
        peers["ols"].append(lambda: least_squares.polars_ds(frame))
    return peers | {
        "ridge LOO": [lambda: shrinkage.ridge_cv(X, y, _ALPHAS)],
        "bayes": [lambda: linear_model.BayesianRidge().fit(X, y).coef_],
        "tls": [lambda: total(X, y)],
        "lad": [r_peer("quantreg", median, X, y)],
        "interval": [lambda: model.get_prediction(design).conf_int(obs=True)],
        "diagnose": [lambda: diagnostics(model)],
        "ols, diagnose": [lambda: diagnostics(sm.OLS(y, design).fit())],
        "HC1": [lambda: sm.OLS(y, design).fit(cov_type="HC1").bse],
        "cluster": [lambda: sm.OLS(y, design).fit(cov_type="cluster", cov_kwds=groups).bse],
    }


def fastest(peers, answer):
    """The time of the fastest peer that agrees with `answer`, or NaN."""
    times = []
    for peer in peers:
        time.sleep(SETTLE)
        try:
            took, found = seconds(peer)
        except ImportError, FileNotFoundError:
            continue
        if answer is None or against(answer)(found) >= _RIGHT_DIGITS:
            times.append(took)
    return min(times, default=np.nan)


def time_ours(X, y, folder):
    """Our time for each (call, interface), and what each interface would add to a peer's."""
    times, extra, answers = {}, {"sklearn": 0}, {}
    for how, given, added in interfaces(X, y, folder):
        time.sleep(SETTLE)
        extra[how] = added
        times |= {
            (name, how): seconds(call)[0] for name, call in our_calls(given, *X.shape).items()
        }
        del given
    for name, (_, wrapper) in estimators(*X.shape).items():
        times[name, "sklearn"], fitted = seconds(partial(wrapper.fit, X, y))
        if name not in ("bayes", "ridge LOO"):  # Their peers' choices differ.
            answers[name] = fitted.coef_
    return times, extra, answers


def sweep(rows, columns, correlated, folder):
    X, y = problem(rows, columns, correlated)
    ours, extra, theirs = (defaultdict(lambda: np.nan) for _ in range(3))
    for _ in range(_ROUNDS if X.size < _BRIEF else 1):
        times, added, answers = time_ours(X, y, folder)
        peers = {
            name: fastest(calls, answers.get(name))
            for name, calls in peer_calls(X, y).items()
            if (name, "C") in times
        }
        for best, found in ((ours, times), (extra, added), (theirs, peers)):
            best.update({key: np.fmin(best[key], took) for key, took in found.items()})
    for name in dict.fromkeys(name for name, _ in ours):
        peer, times = theirs[name], {how: took for (own, how), took in ours.items() if own == name}
        cells = [  # Without a peer, our own times are shown in its place.
            f"{how} {took * 1e3:.3g}ms"
            if np.isnan(peer)
            else f"{how} {(peer + extra[how]) / took:.2f}"
            for how, took in times.items()
        ]
        label = f"{rows:.0e} x {columns} {'correlated' if correlated else 'noise'} {name}"
        print(f"{label:38}{peer * 1e3:8.3g} ms | {', '.join(cells)}", flush=True)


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
    lists = [*sys.argv[1:3], *(ROWS, COLUMNS)[len(sys.argv) - 1 :]]
    counts, widths = ([int(float(word)) for word in words.split(",")] for words in lists)
    with tempfile.TemporaryDirectory() as scratch:
        for shape in product(counts, widths, (False, True)):
            sweep(*shape, scratch)
    if len(sys.argv) < 3:
        growth()
