"""Sparse fits against scikit-learn at a like accuracy, and a category of 2,000 levels."""

from functools import partial

import numpy as np
from scipy import sparse

import leastwise as lw
from benchmarks.harness import Race, against, case


def _tf_idf(documents=10**5, words=10**5, length=100):
    """Documents of Zipf-distributed words."""
    from sklearn.feature_extraction.text import TfidfTransformer

    random = np.random.default_rng(0)
    chances = 1 / np.arange(1, words + 1)
    used = random.choice(words, documents * length, p=chances / chances.sum()).astype(np.int32)
    counts = sparse.csr_array(
        (np.ones(len(used)), used, np.arange(documents + 1, dtype=np.int32) * length),
        (documents, words),
    )
    counts.sum_duplicates()
    X = TfidfTransformer().fit_transform(counts)
    return X, X @ random.standard_normal(words) + 0.5 * random.standard_normal(documents)


@case("sparse ridge, TF-IDF 1e4 x 3000", 1, 10**4, 3000)
@case("sparse ridge, TF-IDF 1e4 x 1000", 1, 10**4, 1000)
@case("sparse ridge, TF-IDF 1e5 x 300", 1, 10**5, 300, 10)
@case("sparse ridge, TF-IDF 1e5 x 1e5", 2)
def text(*shape):
    from sklearn.linear_model import Ridge

    def peer(solver, tol):
        return Ridge(1.0, solver=solver, tol=tol).fit(X, y).coef_

    X, y = _tf_idf(*shape)
    check = against(peer("sparse_cg", 1e-14))
    peers = {}
    for solver in ("sparse_cg", "lsqr"):  # Each at the loosest tolerance that gives 8 digits.
        tol = next(
            tol for tol in (1e-8, 1e-9, 1e-10, 1e-11, 1e-12, 1e-13) if check(peer(solver, tol)) >= 8
        )
        peers[f"scikit-learn {solver}"] = lambda solver=solver, tol=tol: peer(solver, tol)
    return Race(lambda: lw.ridge(X, y, alpha=1.0).slopes, peers, check, needed=8)


@case("sparse elastic net, TF-IDF 2e4 x 5e4", 1, 0.5)
@case("sparse lasso, TF-IDF 2e4 x 5e4", 1, 1.0)
def selecting(l1_ratio, alpha=5e-5):
    """The peer's tolerance gives it about eight digits."""
    from sklearn.linear_model import ElasticNet

    X, y = _tf_idf(2 * 10**4, 5 * 10**4)
    X, model = X.tocsc(), ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-9, max_iter=10**5)
    peers = {"scikit-learn": lambda: model.fit(X, y).predict(X)}
    ours = partial(lw.lasso, X, y, alpha=alpha, l1_ratio=l1_ratio)
    return Race(
        lambda: X @ (fit := ours()).slopes + fit.intercept,
        peers,
        against(peers["scikit-learn"]()),
        5,
    )


@case("sparse predict, TF-IDF 1e5 x 1e4, by columns", 1, "csc")
@case("sparse predict, TF-IDF 1e5 x 1e4", 1, "csr")
def predictions(order):
    from sklearn.linear_model import Ridge

    X, y = _tf_idf(words=10**4)
    fit, model, new = lw.ridge(X, y, alpha=1.0), Ridge().fit(X, y), X.asformat(order)
    model.coef_, model.intercept_ = fit.slopes, fit.intercept
    peers = {"scikit-learn": lambda: model.predict(new)}
    return Race(lambda: fit.predict(new), peers, against(model.predict(new)))


@case("sparse formula, 2,000 levels in 1e6 rows", 0)
def category():
    import pandas as pd

    random = np.random.default_rng(0)
    data = pd.DataFrame({"g": random.integers(0, 2000, 10**6), "x": random.standard_normal(10**6)})
    data["y"] = data.x + np.sin(data.g) + random.standard_normal(10**6)
    x, y = (data[["x", "y"]] - data.groupby("g").transform("mean")).to_numpy().T
    return Race(lambda: lw.ols("y ~ x + C(g)", data)["x"], {}, against(x @ y / (x @ x)))
