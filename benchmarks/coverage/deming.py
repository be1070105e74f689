"""Two methods that measure the same values. statsmodels and R itself have no Deming fit. Widths are
over those of York's errors."""

from functools import partial

import pandas as pd

import leastwise as lw
from benchmarks.coverage.harness import Design


def proportional(random, rows, spread):
    true = random.lognormal(0, spread, rows)
    return pd.DataFrame(random.normal(true, 0.05 * true, (2, rows)).T, columns=["x", "y"])


def equal(random, rows, noise):
    true = random.uniform(1, 10, rows)
    return pd.DataFrame(random.normal(true, noise, (2, rows)).T, columns=["x", "y"])


def interval(data, cov_type=None):
    fit = lw.tls("y ~ x", data, sigma_x=1, sigma_y=1, relative=True, cov_type=cov_type)
    return fit.confint()[1]


def unequal(random, rows):
    true, sd = random.normal(size=rows), random.uniform(0.7, 1.3, rows)
    x, y = random.normal(true, sd, (2, rows))
    return pd.DataFrame({"x": x, "y": y, "sd": sd})


def with_known_errors(data):
    return lw.tls("y ~ x", data, sigma_x="sd", sigma_y="sd").confint()[1]


def design(name, draw, benign=False):
    textbook = partial(interval, cov_type="classical") if benign else None
    return Design(f"Deming, {name}", draw, interval, textbook=textbook, truth=1.0)


DESIGNS = [
    design("5% errors, 40 lognormal values", partial(proportional, rows=40, spread=1)),
    design("5% errors, 200 lognormal values", partial(proportional, rows=200, spread=1)),
    design("errors as large as the spread, 100 rows", partial(equal, rows=100, noise=2.6)),
    design("equal errors, 20 rows", partial(equal, rows=20, noise=0.3), benign=True),
    Design(
        "York, known errors as large as the spread, 200 rows",
        partial(unequal, rows=200),
        with_known_errors,
        truth=1.0,
    ),
]
