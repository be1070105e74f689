"""Ridge, Bayes and PCR against scikit-learn, intelex, fastridge and R's pls."""

import numpy as np

import leastwise as lw
from benchmarks import problems
from benchmarks.harness import Race, against, case
from benchmarks.older_python import intelex_ridge, older_peer
from benchmarks.rscript import r_peer


def ridge(X, y, alpha):
    from sklearn.linear_model import Ridge

    return Ridge(alpha).fit(X, y).coef_


def ridge_cv(X, y, alphas):
    from sklearn.linear_model import RidgeCV

    return RidgeCV(alphas, alpha_per_target=True).fit(X, y).coef_.T


def _fastridge(name, X, y, **options):
    import fastridge

    return getattr(fastridge, name)(normalize=False, **options).fit(X, y).coef_


@case("ridge 1000 x 20000, fixed alpha", 1, 1000, 20_000)
@case("ridge 1e6 x 100", 3, 10**6, 100)
def fixed(rows, columns):
    X, y = problems.noise(rows, columns)
    peers = {"scikit-learn": lambda: ridge(X, y, 10.0)}
    if rows > columns:
        peers["intelex"] = older_peer(intelex_ridge, X, y, 10.0)
    check = against(problems.ridge_reference(X, y, 10.0))
    return Race(lambda: lw.ridge(X, y, alpha=10.0).slopes, peers, check)


@case("ridge 20000 x 200, 500 targets, 10 alphas each", 2, 20_000, 200, 10, 500)
@case("ridge 1000 x 20000, leave-one-out", 1, 1000, 20_000, 50, None)
@case("ridge 1e6 x 100, leave-one-out over 50 alphas", 50, 10**6, 100, 50, None)
@case("ridge 1e5 x 100, leave-one-out over 50 alphas", 15, 10**5, 100, 50, None)
def leave_one_out(rows, columns, count, targets):
    X, y = problems.noise(rows, columns, targets)
    y, alphas = y + 30 * np.sin(1000 * y), np.geomspace(1e-2, 1e6, count)
    peers = {"scikit-learn": lambda: ridge_cv(X, y, alphas)}
    if rows == 10**5:
        peers["fastridge"] = lambda: _fastridge("RidgeLOOCV", X, y, alphas=alphas)
    check = against(peers["scikit-learn"]())
    return Race(
        lambda: lw.ridge(X, y, alpha=alphas).slopes, peers, check, needed=10, needed_of_peers=3
    )


@case("bayes by evidence, 1e5 x 100", 20)
def evidence():
    from sklearn.linear_model import BayesianRidge

    X, y = problems.noise(10**5, 100)
    peers = {
        "fastridge": lambda: _fastridge("RidgeEM", X, y),
        "scikit-learn": lambda: BayesianRidge(tol=1e-10).fit(X, y).coef_,
    }
    # The peers' hyperpriors move the answer a little.
    return Race(
        lambda: lw.bayes(X, y, prior=lw.Prior()).slopes,
        peers,
        against(peers["scikit-learn"]()),
        8,
        3,
    )


def _components_problem():
    X, y = problems.noise(10**5, 100)
    X *= np.geomspace(3, 0.3, 100)
    return X, y


def pcr(X, y, k, solver="auto"):
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LinearRegression

    pca = PCA(k, svd_solver=solver)
    return LinearRegression().fit(pca.fit_transform(X), y).coef_ @ pca.components_


@case("pcr, k = 10, 1e5 x 100", 3)
def ten_components():
    X, y = _components_problem()
    peers = {"scikit-learn": lambda: pcr(X, y, 10)}
    return Race(lambda: lw.pcr(X, y, k=10).slopes, peers, against(pcr(X, y, 10, "full")), 11)


@case("pcr, 5-fold over 20 k, 1e5 x 100", 100)
def cross_validated():
    X, y = _components_problem()
    code = 'coef(pls::pcr(y ~ X, ncomp = 20, validation = "CV", segments = 5), ncomp = 20)'
    check = against(pcr(X, y, 20, "full"))
    return Race(
        lambda: lw.pcr(X, y, k=range(1, 21), folds=5).slopes,
        {"R pls": r_peer("pls", code, X, y)},
        check,
        11,
    )
