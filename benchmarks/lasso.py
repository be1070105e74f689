"""The cross-validated lasso and non-negative fits, against scikit-learn and glmnet.

Every contender gets the same 100 values of α and the same ten folds. The peers run at their default
tolerances, and count if they have one digit: asking them for more would only make them slower.

On 1,000 or more correlated columns scikit-learn's descent crawls for minutes, and glmnet is far ahead
of it, so those cases race glmnet alone.
"""

import numpy as np
from scipy import linalg, optimize

import leastwise as lw
from benchmarks import problems
from benchmarks.harness import Race, against, case
from benchmarks.rscript import r_peer

FOLDS = 10
_CORRELATION = 0.9
_SIGNALS = 20
_MANY_COLUMNS = 1000


def problem(rows, columns, correlation):
    """Columns that are all correlated alike, of which a few have a slope."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, columns)) * np.sqrt(1 - correlation)
    X += random.standard_normal((rows, 1)) * np.sqrt(correlation)
    signal = X[:, :_SIGNALS] @ np.resize([1.0, -1.0], _SIGNALS)
    return X, 1 + signal + signal.std() / 3 * random.standard_normal(rows)


def optimality(X, y, alphas):
    """A check of slopes: the digits to which they meet the lasso's conditions, at any α tried."""
    X, y = X - X.mean(axis=0), y - y.mean()

    def digits(slopes):
        pulls = X.T @ (y - X @ slopes) / len(y)
        misses = np.abs(pulls - np.outer(alphas, np.sign(slopes))) - np.outer(alphas, slopes == 0)
        return -np.log10(misses.max(axis=1).min() / alphas[0] + 1e-16)

    return digits


def scikit_learn(X, y, alphas, labels):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    return LassoCV(alphas=alphas, cv=PredefinedSplit(labels)).fit(X, y).coef_


def glmnet(X, y, alphas):
    options = (
        f"lambda = exp(seq({np.log(alphas[0]):.17g}, {np.log(alphas[-1]):.17g}, length = 100)), "
        f"foldid = (seq_along(y) - 1) %% {FOLDS} + 1, standardize = FALSE"
    )
    code = f'as.numeric(coef(glmnet::cv.glmnet(X, y, {options}), s = "lambda.min"))[-1]'
    return r_peer("glmnet", code, X, y)


@case("lasso wide 300 x 5000, correlated", 2, 300, 5000, _CORRELATION)
@case("lasso wide 300 x 5000, independent", 2, 300, 5000, 0.0)
@case("lasso 2e4 x 1000, correlated", 10, 20_000, 1000, _CORRELATION)
@case("lasso 2e4 x 1000, independent", 10, 20_000, 1000, 0.0)
@case("lasso 2e5 x 100, correlated", 25, 200_000, 100, _CORRELATION)
@case("lasso 2e5 x 100, independent", 25, 200_000, 100, 0.0)
def path(rows, columns, correlation):
    X, y = problem(rows, columns, correlation)
    first = np.abs((y - y.mean()) @ X).max() / rows
    alphas = np.geomspace(first, first * (1e-3 if rows > columns else 1e-2), 100)
    labels = np.arange(rows) % FOLDS
    peers = {"glmnet": glmnet(X, y, alphas)}
    if not correlation or columns < _MANY_COLUMNS:
        peers["scikit-learn"] = lambda: scikit_learn(X, y, alphas, labels)
    return Race(
        lambda: lw.lasso(X, y, alpha=alphas, folds=labels).slopes,
        peers,
        optimality(X, y, alphas),
        needed_of_peers=1,
    )


@case("elastic net 2e4 x 12", 1, 20_000, 12)
@case("elastic net 1e5 x 100", 1, 100_000, 100)
def elastic(rows, columns):
    """Each chooses among its own 100 values of α, so the answers are only near each other."""
    from sklearn.linear_model import ElasticNetCV

    X, y = problems.noise(rows, columns)
    model = ElasticNetCV(cv=FOLDS)
    peers, check = {"scikit-learn": lambda: model.fit(X, y).coef_}, against(model.fit(X, y).coef_)
    return Race(lambda: lw.lasso(X, y, l1_ratio=0.5).slopes, peers, check, 1)


def positive(X, y):
    from sklearn.linear_model import LinearRegression

    return LinearRegression(positive=True).fit(X, y).coef_


@case("non-negative 2e5 x 100, correlated", 8, _CORRELATION)
@case("non-negative 2e5 x 100, independent", 8, 0.0)
def non_negative(correlation):
    X, y = problem(200_000, 100, correlation)
    y += X[:, ::2].sum(axis=1) / 10  # So that about half the slopes are free.
    both = np.column_stack([X, y])
    triangle = linalg.qr(both - both.mean(axis=0), mode="r")[0][: both.shape[1]]
    check = against(optimize.nnls(triangle[:, :-1], triangle[:, -1])[0])
    peers = {"scikit-learn": lambda: positive(X, y)}
    return Race(lambda: lw.ols(X, y, bounds=(0, None)).slopes, peers, check)
