"""Batches, predictions, diagnostics and small fits, where a call's fixed costs show."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize
from sklearn import linear_model
from sklearn.base import clone

import leastwise as lw
from benchmarks import problems
from benchmarks.harness import Race, against, case
from benchmarks.least_squares import polars_frame
from benchmarks.sweep import calls, inputs
from leastwise import sklearn as wrappers

_BATCH = 256


@case("partial_fit, 79 batches of 256 x 768, tls", 0, wrappers.TotalLeastSquares())
@case("partial_fit, 79 batches of 256 x 768, pcr", 0, wrappers.PCR(5))
@case("partial_fit, 79 batches of 256 x 768, bayes", 0, wrappers.BayesianRidge())
@case("partial_fit, 79 batches of 256 x 768, lasso", 0, wrappers.Lasso(0.1))
@case("partial_fit, 79 batches of 256 x 768, ridge", 0, wrappers.Ridge())
@case("partial_fit, 79 batches of 256 x 768, ols", 0, wrappers.LinearRegression())
def batches(model):
    """No peer takes batches exactly, so they are timed against one fit of all their rows.
    The target is a time, which is 2 s."""
    X, y = problems.noise(79 * _BATCH, 768)

    def in_batches():
        batched = clone(model)
        for start in range(0, len(y), _BATCH):
            batched.partial_fit(X[start : start + _BATCH], y[start : start + _BATCH])
        return batched.coef_

    whole = clone(model).fit(X, y)
    megabytes, small = (len(pickle.dumps(m)) / 1e6 for m in (whole, whole.for_prediction()))
    notes = [f"pickled: {megabytes:.2f} MB, and {small:.3f} MB for prediction alone"]
    peers = {"one fit": lambda: clone(model).fit(X, y).coef_}
    return Race(in_batches, peers, against(whole.coef_), needed=10, notes=notes)


@case("pickles of every wrapper, 4000 x 768", 0)
def pickles():
    """The target is a size, which is 3 MB. Total least squares misses it with its default errors,
    which need a second triangle."""
    X, y = problems.noise(4000, 768)
    models = {name: getattr(wrappers, name)().fit(X, y) for name in wrappers.__all__}

    def sizes():
        return {name: len(pickle.dumps(model)) / 1e6 for name, model in models.items()}

    notes = [
        f"{name}: {size:.2f} MB{'' if size <= 3 else ', MISSED'}" for name, size in sizes().items()
    ]
    return Race(sizes, {}, lambda _: np.inf, notes=notes)


@case("predict 2e5 x 3", 1, 3, 2 * 10**5)
@case("predict 1e4 x 600", 1, 600)
@case("predict 1e4 x 150", 1, 150)
@case("predict 1e4 x 33", 1, 33)
@case("predict 1e4 x 7", 1, 7)
def predictions(columns, rows=10**4):
    X, y = inputs.problem(rows, columns, correlated=True)
    fit, peer = lw.ols(X, y), linear_model.LinearRegression().fit(X, y)
    exact = X.astype(np.longdouble) @ fit.slopes + fit.intercept
    peers = {"scikit-learn": lambda: peer.predict(X)}
    return Race(lambda: fit.predict(X), peers, against(exact))


@case("residuals 1e4 x 33, 30 targets", 1, 33, 30, True)
@case("predict 1e4 x 150, 300 targets", 1, 150, 300)
@case("predict 1e4 x 33, 30 targets", 1, 33, 30)
@case("predict 1e4 x 33, 2 targets", 1, 33, 2)
def targets(columns, count, residuals=False):
    X, random = inputs.problem(10**4, columns, correlated=True)[0], np.random.default_rng(1)
    Y = (X - X.mean(axis=0)) / X.std(axis=0) @ random.standard_normal((columns, count))
    Y += Y.std(axis=0) * random.standard_normal(Y.shape) / 3
    fit, peer = lw.ols(X, Y), linear_model.LinearRegression().fit(X, Y)
    exact = X.astype(np.longdouble) @ fit.slopes + fit.intercept
    if residuals:
        peers = {"scikit-learn": lambda: Y - peer.predict(X)}
        return Race(lambda: fit.residuals(X, Y), peers, against(Y - exact))
    return Race(lambda: fit.predict(X), {"scikit-learn": lambda: peer.predict(X)}, against(exact))


@case("predict by 50 groups, 5e4 x 2", 1, 5 * 10**4, 2)
@case("predict by 50 groups, 2e4 x 21", 1, 2 * 10**4, 21)
def predictions_by_group(rows, columns):
    """No library predicts from many fits, so the peer looks up each row's coefficients."""
    X, y = inputs.problem(rows, columns, correlated=True)
    labels = np.random.default_rng(1).integers(50, size=rows)
    fits = lw.ols(X, y, by=labels)
    keys, coef = pd.Index(fits.keys), fits.coef

    def looked_up():
        own = coef[keys.get_indexer(labels)]
        return own[:, 0] + np.einsum("ij,ij->i", X, own[:, 1:])

    return Race(lambda: fits.predict(X, by=labels), {"NumPy": looked_up}, against(looked_up()))


@case("interval with HC1, 1e4 x 33", 1)
def robust_intervals():
    X, y = inputs.problem(10**4, 33, correlated=True)
    fit, design = lw.ols(X, y, cov_type="hc1"), sm.add_constant(X)
    model = sm.OLS(y, design).fit(cov_type="HC1", use_t=True)
    peers = {"statsmodels": lambda: model.get_prediction(design).conf_int(obs=True)}
    return Race(lambda: fit.interval(X), peers, against(peers["statsmodels"]()), needed=8)


@case("interval of the mean with clusters, 1e4 x 33", 1, 33, 50, 10**4, "confidence")
@case("interval of the mean with clusters, 1e4 x 7", 1, 7, 50, 10**4, "confidence")
@case("interval with clusters, 1e4 x 33", 1, 33, 50)
@case("interval with clusters, 1e4 x 7", 1, 7, 50)
@case("interval with clusters, 1e5 x 3", 1, 3, 12, 10**5)
def clustered_intervals(columns, clusters, rows=10**4, kind="prediction"):
    """The peer has only CR1, with the same degrees of freedom for all rows, so the middles are checked."""
    X, y = inputs.problem(rows, columns, correlated=True)
    groups, design = np.random.default_rng(1).integers(clusters, size=rows), sm.add_constant(X)
    fit = lw.ols(X, y, cluster=groups)
    model = sm.OLS(y, design).fit(cov_type="cluster", cov_kwds={"groups": groups})
    peers = {"statsmodels": lambda: model.get_prediction(design).conf_int(obs=kind == "prediction")}
    check = against(model.predict(design))
    return Race(
        lambda: fit.interval(X, kind), peers, lambda ends: check(ends.mean(axis=1)), needed=8
    )


@case("diagnose with 80 levels, 1e4 x 7", 1, 80)
@case("diagnose with 20 levels, 1e4 x 7", 1, 20)
def diagnostics_with_levels(levels):
    """The peer keeps its dummies from the fit, and we encode the frame again."""
    X, y = inputs.problem(10**4, 7, correlated=True)
    data = pd.DataFrame(X).add_prefix("x").assign(g=pd.Categorical(np.arange(len(y)) % levels))
    model = sm.OLS(y, pd.get_dummies(data, dtype=float).to_numpy()).fit()
    fit = lw.ols("y ~ .", data := data.assign(y=y))
    peers = {"statsmodels": lambda: calls.diagnostics(model)[1]}
    return Race(
        lambda: fit.diagnose(data).studentized, peers, against(peers["statsmodels"]()), needed=8
    )


@case("diagnose 1e4 x 150", 1, 150)
@case("diagnose 1e4 x 33", 1, 33)
@case("diagnose 1e4 x 7", 1, 7)
@case("diagnose 100 x 7", 1, 7, 100)
def diagnostics(columns, rows=10**4):
    X, y = inputs.problem(rows, columns, correlated=True)
    fit, model = lw.ols(X, y), sm.OLS(y, sm.add_constant(X)).fit()
    peers = {"statsmodels": lambda: calls.diagnostics(model)[1]}
    check = against(peers["statsmodels"]())
    return Race(lambda: fit.diagnose(X, y).studentized, peers, check, needed=8)


@case("clusters of 20 rows, 1e4 x 150, the jackknife against CR1", 1)
def short_clusters():
    (X, y), groups = problems.noise(10**4, 150), np.arange(10**4) // 20
    design, options = sm.add_constant(X), {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    peers = {"statsmodels": lambda: sm.OLS(y, design).fit(**options).params}
    return Race(lambda: lw.ols(X, y, cluster=groups).coef, peers, against(peers["statsmodels"]()))


@case("narrow frame, 3e5 x 3, with nulls", 1, 3 * 10**5, 3, lw.ols, {"null_policy": "skip"})
@case("narrow frame, 1e4 x 25, lasso", 1, 10**4, 25, partial(lw.lasso, alpha=0.1), {"l1_reg": 0.1})
@case("narrow frame, 1e4 x 3, lasso", 1, 10**4, 3, partial(lw.lasso, alpha=0.1), {"l1_reg": 0.1})
@case("narrow frame, 1e4 x 3, ridge", 1, 10**4, 3, partial(lw.ridge, alpha=1), {"l2_reg": 1.0})
@case("narrow frame, 1e4 x 3, ols", 1, 10**4, 3, lw.ols, {})
def narrow(rows, columns, estimator, options):
    """The peer is compiled from end to end, so this shows what a call costs us in Python."""
    import polars_ds

    X, y = problems.noise(rows, columns)
    if "null_policy" in options:
        X[np.random.default_rng(1).random(rows) < 0.05, 0] = np.nan
    frame = polars_frame(X, y).fill_nan(None)
    fit = polars_ds.lin_reg(*frame.columns[:-1], target="y", add_bias=True, **options)
    peers = {"polars-ds": lambda: frame.select(fit).item().to_numpy()[:-1]}
    return Race(lambda: estimator("y ~ .", frame).slopes, peers, against(peers["polars-ds"]()), 3)


@case("narrow arrays, 1e4 x 25, non-negative", 1, 25)
@case("narrow arrays, 1e4 x 3, non-negative", 1, 3)
def narrow_non_negative(columns):
    X, y = problems.noise(10**4, columns)
    peers = {"SciPy": lambda: optimize.nnls(X, y)[0]}
    ours = partial(lw.ols, X, y, bounds=(0, None), intercept=False)
    return Race(lambda: ours().slopes, peers, against(peers["SciPy"]()))


def _with_errors(fit):
    return (fit.coef, fit.se)[0]


@case("small errors 100 x 5, the jackknife against CR1", 1, "cr3")
@case("small errors 100 x 5, CR1", 1, "cr1")
@case("small errors 100 x 5, HC3", 1, "hc3")
@case("small errors 100 x 5, HC1", 1, "hc1")
def small_errors(kind):
    X, y = problems.noise(100, 5)
    design, ours, theirs = sm.add_constant(X), {"cov_type": kind}, {"cov_type": kind.upper()}
    if kind in ("cr1", "cr3"):
        ours["cluster"] = groups = np.arange(100) // 5
        theirs = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    peers = {"statsmodels": lambda: sm.OLS(y, design).fit(**theirs).bse}
    if kind == "cr3":  # The peer has no such errors, so the coefficients are checked.
        check = against(sm.OLS(y, design).fit().params)
        return Race(
            lambda: _with_errors(lw.ols(X, y, **ours)), peers, check, needed_of_peers=-np.inf
        )
    return Race(lambda: lw.ols(X, y, **ours).se, peers, against(peers["statsmodels"]()))


@case("small errors 100 x 5, tls", 1)
def small_tls():
    """odrpack is the peer that also gives standard errors."""
    X, y = problems.noise(100, 5)

    def odr():
        from odrpack import odr_fit

        start, tight = np.ones(6), {"sstol": 1e-14, "partol": 1e-12}
        return odr_fit(lambda x, b: b[0] + b[1:] @ x, X.T, y, start, **tight).beta[1:]

    check = against(calls.total(X, y))
    return Race(lambda: lw.tls(X, y).slopes, {"odrpack": odr}, check, needed=11, needed_of_peers=3)
