"""`bayes` without a prior, on independent columns. Neither statsmodels nor R has such a default. Widths
are over those of least squares."""

from functools import partial

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.coverage.harness import Design


def draw(random, rows, slopes, units):
    X = random.normal(size=(rows, len(slopes)))
    return pd.DataFrame(X * units).add_prefix("x").assign(y=X @ slopes + random.normal(size=rows))


def interval(data, call):
    return call(data.drop(columns="y"), data.y).confint()[1]


def design(name, rows, slopes, units=1.0):
    ours, plain = partial(interval, call=lw.bayes), partial(interval, call=lw.ols)
    return Design(
        f"`bayes`, {name}",
        partial(draw, rows=rows, slopes=slopes, units=units),
        ours,
        textbook=plain if rows > len(slopes) else None,
        truth=slopes[0] / np.ravel(units)[0],
    )


DESIGNS = [
    design("5 columns in units from 0.001 to 1,000", 50, [1.0] * 5, np.geomspace(1e-3, 1e3, 5)),
    design("5 weak slopes, 50 rows", 50, [0.2] * 5),
    design("10 weak slopes, 100 rows", 100, [0.1] * 10),
    design("a line through 12 rows", 12, [3.0]),
    design("60 slopes, 30 rows", 30, [0.2] * 60),
    design("the one real slope of 5", 100, [0.3, 0, 0, 0, 0]),
]
