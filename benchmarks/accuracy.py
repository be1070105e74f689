"""Correct digits on the NIST sets, beside the peers: `python -m benchmarks.accuracy FOLDER`."""

import runpy
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import leastwise as lw
from benchmarks.rscript import r_peer

nist = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "tests" / "nist.py")))


def _sklearn(X, y, intercept):
    fit = LinearRegression(fit_intercept=intercept).fit(X, y)
    return np.r_[fit.intercept_, fit.coef_][1 - intercept :]


def _design(X, intercept):
    return np.c_[np.ones(len(X)), X] if intercept else X


def _r(X, y, intercept):
    code = f"{{b <- coef(lm(y ~ X{'' if intercept else ' - 1'})); b[is.na(b)] <- 0; b}}"
    return r_peer("stats", code, X, y)().answer


CONTENDERS = {
    "leastwise": lambda X, y, intercept: lw.ols(X, y, intercept=intercept).coef,
    "scikit-learn": _sklearn,
    "statsmodels": lambda X, y, intercept: sm.OLS(y, _design(X, intercept)).fit().params,
    "NumPy `lstsq`": lambda X, y, intercept: np.linalg.lstsq(_design(X, intercept), y)[0],
    "R `lm`": _r,
}


def _digits(solve, X, y, intercept, certified):
    try:
        return f"{max(0, nist.digits(solve(X, y, intercept), certified)):.1f}"
    except FileNotFoundError:
        return "not installed"


warnings.simplefilter("ignore")
print("| set |", " | ".join(CONTENDERS), "|\n|---|" + "--:|" * len(CONTENDERS))
for name in nist.DEGREES:
    *problem, _ = nist.read(Path(sys.argv[1]), name)
    print(f"| {name} |", " | ".join(_digits(solve, *problem) for solve in CONTENDERS.values()), "|")
