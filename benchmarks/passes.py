"""How many passes each kind of fit takes over Dask data, and what each pass sends to the client.

python -m benchmarks.passes
"""

import pickle
import warnings
from functools import partial
from unittest.mock import patch

import dask.array as da
import numpy as np

import leastwise as lw
from leastwise.data.distributed.partitions import Partitions

ROWS, COLUMNS, PARTITION_ROWS = 400_000, 20, 50_000


def _lazy(values):
    return da.from_array(values, (PARTITION_ROWS, *values.shape[1:]), name=False)


def _calls():
    random = np.random.default_rng(0)
    X, z = random.normal(size=(ROWS, COLUMNS)), random.normal(size=ROWS)
    y = X @ random.normal(size=COLUMNS) + random.normal(size=ROWS)
    few, many = (_lazy(random.integers(0, levels, ROWS)) for levels in (50, 1000))
    price, errors = z + random.normal(size=ROWS), random.uniform(0.01, 0.02, X.shape)
    options = {
        "ols": {},
        "ols, HC3": {"cov_type": "hc3"},
        "ols, 3 lags": {"cov_type": "hac", "lags": 3},
        "ols, CR1 in 1,000 clusters": {"cluster": many, "cov_type": "cr1"},
        "ols, 50 clusters": {"cluster": few},
        "ols, 1,000 clusters": {"cluster": many},
        "ols, two effects": {"absorb": [many, few]},
        "iv": {"endogenous": _lazy(price), "instruments": _lazy(z)},
        "ridge, one α": {"alpha": 1},
        "ridge, 5 folds": {"folds": 5},
        "pcr, one k": {"k": 3},
        "pls, one k": {"k": 3},
        "tls, classical": {"cov_type": "classical"},
        "tls, errors for each row": {"sigma_x": _lazy(errors), "sigma_y": 1},
        "quantile, 0.9": {"q": 0.9},
    } | {name: {} for name in ["ridge", "lasso", "pcr", "pls", "bayes", "tls", "lad", "robust"]}
    for name, own in options.items():
        yield name, partial(getattr(lw, name.partition(",")[0]), _lazy(X), _lazy(y), **own)


def _sizes(call):
    """The bytes in each pass's pickled result."""
    run, sizes = Partitions.run, []

    def measured(*arguments):
        sizes.append(len(pickle.dumps(result := run(*arguments))))
        return result

    with patch.object(Partitions, "run", measured):
        call()
    return sizes


if __name__ == "__main__":
    warnings.simplefilter("ignore", lw.FitWarning)
    for name, call in _calls():
        sizes = _sizes(call)
        print(f"{name:28}{len(sizes):3} passes, kB:", *(round(size / 1000) for size in sizes))
