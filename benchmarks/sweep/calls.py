"""What the sweep times. Each function takes X and y, and gives our call with its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
from sklearn import linear_model

import leastwise as lw
from benchmarks import groups, lasso, latent, least_squares, shrinkage
from benchmarks.older_python import ikpls, ikpls_with_scores, intelex, intelex_ridge, older_peer
from benchmarks.rscript import fixest_peer, r_peer
from leastwise import sklearn as wrappers

_ALPHAS = np.geomspace(1e-2, 1e4, 10)
_CLUSTER_ROWS, _WINDOW_ROWS = 20, 250


@dataclass
class Call:
    prepare: Callable  # From an interface's arguments to the function that is timed.
    peers: list[Callable]
    wrapper: object = None
    checked: bool = False  # Whether a peer counts only if it has the wrapper's slopes.
    wrapper_peers: list[Callable] | None = None  # If the wrapper does more than the call.


def _fitting(estimator, **options):
    return lambda *given: partial(estimator, *given, **options)


def _errors(**options):
    return lambda *given: lambda: lw.ols(*given, **options).se


def _rows(given):
    return given[1:] if isinstance(given[0], str) else given


def _sklearn(model, X, y):
    return lambda: model.fit(X, y).coef_


def ols(X, y):
    peers = [older_peer(intelex, X, y), _sklearn(linear_model.LinearRegression(), X, y)]
    if len(X) > X.shape[1]:
        peers.append(partial(least_squares.polars_ds, least_squares.polars_frame(X, y)))
    return Call(_fitting(lw.ols), peers, wrappers.LinearRegression(), checked=True)


def ridge(X, y):
    peers = [older_peer(intelex_ridge, X, y, 1.0), partial(shrinkage.ridge, X, y, 1.0)]
    return Call(_fitting(lw.ridge, alpha=1.0), peers, wrappers.Ridge(), checked=True)


def leave_one_out(X, y):
    peers = [partial(shrinkage.ridge_cv, X, y, _ALPHAS)]
    return Call(_fitting(lw.ridge, alpha=_ALPHAS), peers, wrappers.RidgeCV(_ALPHAS))


def bayes(X, y):
    peers = [_sklearn(linear_model.BayesianRidge(), X, y)]
    return Call(_fitting(lw.bayes), peers, wrappers.BayesianRidge())


def pcr(X, y):
    k = min(5, X.shape[1])
    peers = [partial(shrinkage.pcr, X, y, k)]
    return Call(_fitting(lw.pcr, k=k), peers, wrappers.PCR(k), checked=True)


def pls(X, y):
    k = min(5, X.shape[1])
    peers = [older_peer(ikpls, X, y, k, algorithm) for algorithm in (1, 2)]
    peers.append(partial(latent.scikit_learn, X, y, k))
    with_scores = [older_peer(ikpls_with_scores, X, y, k, algorithm) for algorithm in (1, 2)]
    wrapper = wrappers.PLSRegression(k, scale=False)
    return Call(_fitting(lw.pls, k=k), peers, wrapper, wrapper_peers=[*with_scores, peers[-1]])


def _first_alpha(X, y):
    return np.abs((y - y.mean()) @ X).max() / len(y)


def lasso_at_alpha(X, y):
    alpha = _first_alpha(X, y) / 100
    peers = [_sklearn(linear_model.Lasso(alpha, precompute=gram), X, y) for gram in (False, True)]
    return Call(_fitting(lw.lasso, alpha=alpha), peers, wrappers.Lasso(alpha))


def lasso_path(X, y):
    alphas = _first_alpha(X, y) * np.geomspace(1, 1e-2, 100)
    labels = np.arange(len(y)) % lasso.FOLDS
    peers = [partial(lasso.scikit_learn, X, y, alphas, labels)]
    peers += [lasso.glmnet(X, y, alphas)] if X.shape[1] > 1 else []
    wrapper = wrappers.LassoCV(alphas=alphas, cv=lasso.FOLDS)
    return Call(_fitting(lw.lasso, alpha=alphas, folds=labels), peers, wrapper)


def non_negative(X, y):
    wrapper = wrappers.LinearRegression(positive=True)
    return Call(_fitting(lw.ols, bounds=(0, None)), [partial(lasso.positive, X, y)], wrapper)


def total(X, y):
    """Total least squares by an SVD."""
    centred = np.c_[X, y]
    normal = np.linalg.svd(centred - centred.mean(axis=0), full_matrices=False)[2][-1]
    return -normal[:-1] / normal[-1]


def tls(X, y):
    peers = [partial(total, X, y)]
    return Call(_fitting(lw.tls), peers, wrappers.TotalLeastSquares(), checked=True)


def lad(X, y):
    method = "pfn" if len(X) > 100 * X.shape[1] else "fn"
    median = f'quantreg::rq.fit(design, y, method = "{method}")$coefficients[-1]'
    peers = [r_peer("quantreg", median, X, y)]
    return Call(_fitting(lw.lad), peers, wrappers.QuantileRegressor())


def huber(X, y):
    peers = [_sklearn(linear_model.HuberRegressor(), X, y)]
    return Call(_fitting(lw.robust, loss="huber"), peers, wrappers.HuberRegressor())


def mm(X, y):
    peers = [r_peer("robustbase", "coef(robustbase::lmrob(y ~ X))", X, y)]
    return Call(_fitting(lw.robust), peers)


def _panel(X, y, **more):
    """A frame for fixest, with two effects, and the formula's terms."""
    random, rows = np.random.default_rng(1), len(y)
    labels = {"a": random.integers(rows // 20, size=rows), "b": random.integers(12, size=rows)}
    frame = pd.DataFrame(X).add_prefix("x")
    return frame.assign(y=y, **labels, **more), " + ".join(frame.columns)


def effects(X, y):
    frame, terms = _panel(X, y)
    call = f"feols(y ~ {terms} | a + b, d, cluster = ~a)"
    a, b = frame.a.to_numpy(), frame.b.to_numpy()
    ours = _errors(absorb=[a, b], cluster=a, cov_type="cr1")
    return Call(ours, [fixest_peer(call, "fixest::se(m)", frame)])


def iv(X, y):
    """Frames and files hold only X and y, so those interfaces are left to `benchmarks.instruments`."""
    z, shared = np.random.default_rng(2).standard_normal((2, len(y)))
    price = z + shared
    frame, terms = _panel(X, y, price=price, z=z)
    peer = fixest_peer(f"feols(y ~ {terms} | price ~ z, d)", "fixest::se(m)", frame)

    def prepare(X, y):
        if isinstance(X, str):
            return None
        return lambda: lw.iv(X, y, endogenous=price, instruments=z).se

    return Call(prepare, [peer])


def by(X, y):
    labels = np.arange(len(y)) % max(len(y) // (20 * (X.shape[1] + 1)), 1)
    frame = least_squares.polars_frame(X, y)
    names, frame = frame.columns[:-1], frame.with_columns(g=pl.Series(labels))
    peers = [
        partial(peer, frame, names, False) for peer in (groups.by_polars_ds, groups.by_polars_ols)
    ]
    return Call(lambda *given: lambda: lw.ols(*given, by=labels).coef, peers)


def window(X, y):
    frame, length = least_squares.polars_frame(X, y), min(_WINDOW_ROWS, len(y) // 2)
    peers = [
        partial(peer, frame, frame.columns[:-1], length)
        for peer in (groups.rolling_polars_ds, groups.rolling_polars_ols)
    ]
    return Call(lambda *given: lambda: lw.ols(*given, window=length).coef, peers)


def _method(name, inputs):
    return lambda *given: partial(getattr(lw.ols(*given), name), *_rows(given)[:inputs])


def predict(X, y):
    line = linear_model.Ridge().fit(X[:99], y[:99])
    return Call(_method("predict", 1), [partial(line.predict, X)])


def interval(X, y):
    design = sm.add_constant(X)
    model = sm.OLS(y, design).fit()
    return Call(_method("interval", 1), [lambda: model.get_prediction(design).conf_int(obs=True)])


def diagnostics(model):
    """What `diagnose` gives, by closed forms: statsmodels's own would refit without each row."""
    influence = model.get_influence()
    h, internal = influence.hat_matrix_diag, influence.resid_studentized_internal
    studentized = internal * np.sqrt((model.df_resid - 1) / (model.df_resid - internal**2))
    return h, studentized, internal**2 * h / (1 - h) / len(model.params)


def diagnose(X, y):
    model = sm.OLS(y, sm.add_constant(X)).fit()
    return Call(_method("diagnose", 2), [partial(diagnostics, model)])


def fit_and_diagnose(X, y):
    design = sm.add_constant(X)
    return Call(
        lambda *given: lambda: lw.ols(*given).diagnose(*_rows(given)),
        [lambda: diagnostics(sm.OLS(y, design).fit())],
    )


def hc1(X, y):
    design = sm.add_constant(X)
    return Call(_errors(cov_type="hc1"), [lambda: sm.OLS(y, design).fit(cov_type="HC1").bse])


def clustered(X, y, **options):
    """The peer gives CR1, whatever we are asked for."""
    design, labels = sm.add_constant(X), np.arange(len(y)) // _CLUSTER_ROWS
    theirs = {"cov_type": "cluster", "cov_kwds": {"groups": labels}}
    peers = [lambda: sm.OLS(y, design).fit(**theirs).bse]
    return Call(_errors(cluster=labels, **options), peers)


# Calls that need more rows than columns, and then those that do not.
TALL = {
    "tls": tls,
    "lad": lad,
    "huber": huber,
    "mm": mm,
    "effects": effects,
    "iv": iv,
    "by": by,
    "window": window,
    "predict": predict,
    "interval": interval,
    "diagnose": diagnose,
    "fit+diagnose": fit_and_diagnose,
    "hc1": hc1,
    "cr1": partial(clustered, cov_type="cr1"),
    "cluster": clustered,
}
ANY_SHAPE = {
    "ols": ols,
    "ridge": ridge,
    "loo": leave_one_out,
    "bayes": bayes,
    "pcr": pcr,
    "pls": pls,
    "lasso": lasso_at_alpha,
    "path": lasso_path,
    "nonnegative": non_negative,
}
# With more columns than these, the peers take minutes.
MOST_COLUMNS = {"mm": 33, "window": 33, "huber": 150, "path": 150, "lad": 150}
