"""The concentration of one unknown, from 12 standards. statsmodels and R itself have no inverse
prediction. The last row of each draw is the unknown: the mean of its replicates."""

from functools import partial

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.coverage.harness import Design

EVEN, DECADES = np.repeat(np.linspace(1, 11, 6), 2), np.repeat([1.0, 3, 10, 30, 100, 300], 2)


def line(x):
    return 2 + 10 * x


def bent(x):
    return 2 + 10 * x - 0.3 * x**2


def draw(random, levels, truth, curve, noise, replicates, x_noise):
    x = np.r_[levels, truth]
    sizes = noise(x) / np.sqrt(np.r_[np.ones(len(levels)), replicates])
    return pd.DataFrame({"x": random.normal(x, x_noise), "y": random.normal(curve(x), sizes)})


def interval(data, fit, replicates):
    return fit(data[:-1]).invert(data.y.iloc[-1], replicates=replicates)[1:]


def design(name, fit, truth, curve=line, noise=lambda x: 2.0, levels=EVEN, replicates=1, x_noise=0):
    setting = {"curve": curve, "noise": noise, "replicates": replicates, "x_noise": x_noise}
    draws = partial(draw, levels=levels, truth=truth, **setting)
    ours = partial(interval, fit=fit, replicates=replicates)
    return Design(f"Unknown, {name}", draws, ours, truth=truth)


def methods(random):
    true = random.uniform(1, 10, 30)
    return pd.DataFrame({"x": random.normal(true, 0.3), "y": random.normal(0.2 + 1.1 * true, 0.3)})


def bias(data):
    fit = lw.tls("y ~ x", data, sigma_x=1, sigma_y=1, relative=True)
    return fit.bias(8).loc[8, ["low", "high"]]


WEIGHTED = {"noise": lambda x: 0.5 * x, "levels": DECADES}
DESIGNS = [
    design("a line, 3 replicates", partial(lw.ols, "y ~ x"), 4.0, replicates=3),
    design(
        "weights 1/x², near the lowest", partial(lw.ols, "y ~ x", weights="1/x^2"), 1.5, **WEIGHTED
    ),
    design("a quadratic, near the highest", partial(lw.ols, "y ~ x + I(x^2)"), 10.0, bent),
    design(
        "a log-log line",
        partial(lw.ols, "log(y) ~ log(x)"),
        50.0,
        curve=lambda x: 10 * x**0.9,
        noise=lambda x: 0.5 * x**0.9,
        levels=DECADES,
    ),
    design(
        "errors in both",
        partial(lw.tls, "y ~ x", sigma_x=0.1, sigma_y=1, relative=True),
        9.0,
        x_noise=0.2,
    ),
    Design("Deming, bias at a level, 30 rows", methods, bias, truth=1.0),
]
