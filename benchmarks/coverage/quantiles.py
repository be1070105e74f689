"""Quantile slopes. The peers are statsmodels' QuantReg and quantreg's `summary`, which inverts rank
tests up to 1,000 rows. Neither has clusters by default. The textbook interval knows the true density."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats

import leastwise as lw
from benchmarks.coverage.clusters import one_way
from benchmarks.coverage.harness import Design


def even(random, q, rows):
    return pd.DataFrame({"x": random.normal(size=rows), "y": random.normal(size=rows)})


def noisy_tenth(random, q, rows):
    x = 1.0 * (np.arange(rows) < rows / 10)
    return pd.DataFrame({"x": x, "y": (random.normal(size=rows) - stats.norm.ppf(q)) * (1 + 4 * x)})


def fanning(random, q, rows):
    x = random.lognormal(size=rows)
    return pd.DataFrame({"x": x, "y": (random.normal(size=rows) - stats.norm.ppf(q)) * x})


def far_row(random, q, rows):
    x = np.r_[1e4, random.uniform(1, 3, rows - 1)]
    return pd.DataFrame({"x": x, "y": (random.normal(size=rows) - stats.norm.ppf(q)) * x})


def widely_fanning(random, q, rows):
    x = random.lognormal(sigma=2.5, size=rows)
    return pd.DataFrame({"x": x, "y": (random.normal(size=rows) - stats.norm.ppf(q)) * x})


def levels(random, rows, count):
    """x marks one level, and g has the others."""
    level = np.arange(rows) % count
    g = np.where(level == 1, 0, level)
    return pd.DataFrame({"x": 1.0 * (level == 1), "g": g, "y": random.normal(size=rows)})


def ours(data, q, **options):
    return lw.quantile("y ~ x", data, q=q, **options).confint()[1]


def statsmodels(data, q):
    return sm.QuantReg(data.y.to_numpy(), sm.add_constant(data.x.to_numpy())).fit(q).conf_int()[1]


def textbook(data, q):
    variance = q * (1 - q) / (len(data) * np.var(data.x.to_numpy()))
    half = stats.t.ppf(0.975, len(data) - 2) * np.sqrt(variance) / stats.norm.pdf(stats.norm.ppf(q))
    return -half, half


def design(name, draw, q, rows):
    return Design(
        f"quantile {q}, {rows} rows, {name}",
        partial(draw, q=q, rows=rows),
        partial(ours, q=q),
        partial(statsmodels, q=q),
        f"summary(quantreg::rq(y ~ x, {q}, d), alpha = 0.05)$coefficients[2, 2:3]",
        partial(textbook, q=q) if draw is even else None,
    )


def dummies(q, rows, count):
    def theirs(data):
        design = np.c_[data.x, pd.get_dummies(data.g, dtype=float).iloc[:, 1:]]
        return sm.QuantReg(data.y.to_numpy(), sm.add_constant(design)).fit(q).conf_int()[1]

    return Design(
        f"quantile {q}, {rows} rows, {count} levels",
        partial(levels, rows=rows, count=count),
        lambda data: lw.quantile("y ~ x + C(g)", data, q=q).confint()[1],
        theirs,
        f"summary(quantreg::rq(y ~ x + factor(g), {q}, d), alpha = 0.05)$coefficients[2, 2:3]",
    )


def clustered(name, **options):
    return Design(f"median, {name}", partial(one_way, **options), partial(ours, q=0.5, cluster="g"))


DESIGNS = [
    design("even noise", even, 0.5, 30),
    design("even noise", even, 0.9, 500),
    design("a tenth five times as noisy", noisy_tenth, 0.5, 200),
    design("a tenth five times as noisy", noisy_tenth, 0.9, 500),
    design("noise in proportion to x", fanning, 0.75, 200),
    design("noise in proportion to an x over six orders", widely_fanning, 0.5, 200),
    design("noise in proportion to x, one row far out", far_row, 0.5, 200),
    design("even noise", even, 0.05, 50),
    dummies(0.2, 30, 10),
    dummies(0.95, 100, 10),
    clustered("5 of 50 clusters treated", sizes=[20] * 50, treated=5),
    clustered("one of 50 clusters has half the rows", sizes=[490] + [10] * 49),
]
