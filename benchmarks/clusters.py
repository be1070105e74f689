"""Clustered errors against fixest and pyfixest, and the default against CR1."""

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.harness import Race, against, case
from benchmarks.older_python import older_peer, pyfixest
from benchmarks.rscript import r_peer

_ROWS, _COLUMNS = 10**6, 10
_FORMULA = "y ~ " + " + ".join(f"X{j + 1}" for j in range(_COLUMNS))


def _frame(clusters):
    random = np.random.default_rng(clusters)
    X, g = random.normal(size=(_ROWS, _COLUMNS)), random.integers(clusters, size=_ROWS)
    y = X.sum(axis=1) + random.normal(size=clusters)[g] + random.normal(size=_ROWS)
    return pd.DataFrame({f"X{j + 1}": X[:, j] for j in range(_COLUMNS)} | {"g": g, "y": y})


def plain(clusters):
    data = _frame(clusters)
    in_r = r_peer(
        "fixest",
        f"fixest::se(fixest::feols({_FORMULA}, d, cluster = ~g, nthreads = 0))",
        data.drop(columns="y").to_numpy(),
        data.y.to_numpy(),
        setup=f"d <- data.frame(X[, 1:{_COLUMNS}], g = as.integer(X[, {_COLUMNS + 1}]), y)",
    )
    terms = ["Intercept", *data.columns[:_COLUMNS]]
    peers = {"fixest": in_r, "pyfixest": older_peer(pyfixest, _FORMULA, data, terms, {"CRV1": "g"})}
    residuals = lw.ols(_FORMULA, data).residuals(data)
    design = np.c_[np.ones(_ROWS), data[terms[1:]]]
    scores = pd.DataFrame(design * residuals[:, None]).groupby(data.g).sum().to_numpy()
    factor = len(scores) / (len(scores) - 1) * (_ROWS - 1) / (_ROWS - len(terms))
    check = against(np.linalg.norm(scores @ np.linalg.inv(design.T @ design), axis=0) * factor**0.5)
    return Race(lambda: lw.ols(_FORMULA, data, cluster="g", cov_type="cr1").se, peers, check, 10)


def default(clusters):
    """On such even clusters the two kinds of interval nearly agree."""
    data = _frame(clusters)

    def widths(cov_type=None):
        return np.diff(lw.ols(_FORMULA, data, cluster="g", cov_type=cov_type).confint())

    return Race(widths, {"our cr1": lambda: widths("cr1")}, against(widths("cr1")), needed=1)


for count in (50, 1000, 100_000):
    case(f"cr1, 1e6 x 10, {count:,} clusters", 4, count)(plain)
    case(f"jackknife over cr1, 1e6 x 10, {count:,} clusters", 0.5, count)(default)
