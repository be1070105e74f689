"""Peers that time themselves in a process of their own. That is Python 3.14, which ikpls needs."""

import pickle
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import SelfTimed

_ROOT = Path(__file__).parents[1]
_PYTHON = _ROOT / ".venv-3.14" / "bin" / "python"  # Made by `make bench`.
_NOT_INSTALLED = 3
# The first call is cold, and the best of the others counts.
_FEWEST_CALLS, _SECONDS = 3, 0.3


def pyfixest(formula, data, terms, vcov="HC1"):
    from pyfixest import feols

    return feols(formula, data, vcov=vcov).se()[terms]


def pyfixest_slopes(formula, data, cluster, lsmr):
    import pandas as pd
    from pyfixest import feols
    from pyfixest.demeaners import LsmrDemeaner, MapDemeaner

    demeaner = LsmrDemeaner() if lsmr else MapDemeaner()
    fit = feols(formula, pd.DataFrame(data, copy=False), vcov={"CRV1": cluster}, demeaner=demeaner)
    return np.r_[fit.coef(), fit.se()]


def intelex(X, y):
    from sklearnex.linear_model import LinearRegression

    return LinearRegression().fit(X, y).coef_


def intelex_ridge(X, y, alpha):
    from sklearnex.linear_model import Ridge

    return Ridge(alpha).fit(X, y).coef_


def ikpls(X, y, k, algorithm):
    from ikpls.numpy import PLS

    model = PLS(algorithm, scale_X=False, scale_Y=False)
    model.fit(X, y, k)
    return model.B[model.max_stable_components - 1]


def ikpls_with_scores(X, y, k, algorithm):
    """Its first algorithm keeps the scores of the fitted rows, and its second must find them."""
    from ikpls.numpy import PLS

    model = PLS(algorithm, scale_X=False, scale_Y=False)
    model.fit(X, y, k)
    if algorithm == 2:
        model.transform(X)
    return model.B[model.max_stable_components - 1]


def ikpls_validated(X, y, most, folds):
    """The held-out mean squared error with each number of components, by its fast validation."""
    from ikpls.fast_cross_validation.numpy import PLS

    def squares(actual, predicted):
        return np.square(predicted - actual).sum(axis=(1, 2))

    model = PLS(2, scale_X=False, scale_Y=False)
    by_fold = model.cross_validate(X, y, most, folds, squares, n_jobs=1, verbose=0)
    return sum(by_fold.values()) / len(y)


def older_peer(function, *arguments):
    """A contender that calls one of the functions above."""

    def run():
        if not _PYTHON.exists():
            raise ImportError("`make bench` installs it only if python3.14 is on the PATH")
        command, call = [_PYTHON, "-m", __name__], pickle.dumps((function, arguments))
        result = subprocess.run(command, input=call, stdout=subprocess.PIPE, cwd=_ROOT)
        if result.returncode == _NOT_INSTALLED:
            raise ImportError(f"it is not installed for {_PYTHON}")
        result.check_returncode()
        seconds, *answer = map(float, result.stdout.splitlines()[-1].split())
        return SelfTimed(np.array(answer), seconds)

    return run


def _time_call():
    warnings.simplefilter("ignore")
    function, arguments = pickle.load(sys.stdin.buffer)
    times = []
    while len(times) < _FEWEST_CALLS or sum(times[1:]) < _SECONDS:
        start = time.perf_counter()
        try:
            answer = function(*arguments)
        except ModuleNotFoundError:
            sys.exit(_NOT_INSTALLED)
        times.append(time.perf_counter() - start)
    print(min(times), *np.ravel(answer).tolist())


if __name__ == "__main__":
    _time_call()
