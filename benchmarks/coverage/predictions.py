"""Intervals for a row of a new cluster, or of a time long after the series. The last row of each draw
is the new one, and its y is taken from the ends, so that the truth is zero."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

import leastwise as lw
from benchmarks.coverage.harness import Design
from benchmarks.coverage.serial import persistent


def in_clusters(random, sizes, of_noise, of_x=0.0):
    """So much of the variance of the noise, and of x, is shared within each cluster."""
    g, shares = np.repeat(np.arange(len(sizes) + 1), [*sizes, 1]), np.c_[[of_x, of_noise]]
    shared, own = random.normal(size=(2, len(sizes) + 1))[:, g], random.normal(size=(2, len(g)))
    x, y = np.sqrt(shares) * shared + np.sqrt(1 - shares) * own
    return pd.DataFrame({"x": x, "y": y, "g": g})


def in_time(random, rho, rows):
    x, y = np.c_[persistent(random, rho, rows), random.normal(size=2)]
    return pd.DataFrame({"x": x, "y": y})


def in_units(random, rho, units, times):
    x, y = np.hstack(
        [*(persistent(random, rho, times) for _ in range(units)), random.normal(size=(2, 1))]
    )
    g, t = np.divmod(np.arange(len(x)), times)
    return pd.DataFrame({"x": x, "y": y, "g": g, "t": t})


def ours(data, **options):
    return lw.ols("y ~ x", data[:-1], **options).interval(data[-1:])[0] - data.y.iloc[-1]


def statsmodels(data):
    design, y = sm.add_constant(data.x.to_numpy()), data.y.to_numpy()
    kind, settings = "HAC", {"maxlags": int(4 * (len(y) / 100) ** (2 / 9))}
    if "g" in data:
        kind, settings = "cluster", {"groups": data.g.to_numpy()[:-1]}
    model = sm.OLS(y[:-1], design[:-1]).fit(cov_type=kind, cov_kwds=settings)
    return model.get_prediction(design[-1:]).conf_int(obs=True)[0] - y[-1]


def clustered(name, sizes, of_noise, of_x=0.0):
    draw = partial(in_clusters, sizes=sizes, of_noise=of_noise, of_x=of_x)
    textbook = None if of_noise else ours
    return Design(
        f"a new row, {name}", draw, partial(ours, cluster="g"), statsmodels, None, textbook
    )


def serial(rho, rows, draws=1000):
    name, draw = f"a new row, HAC, ρ = {rho}, {rows} rows", partial(in_time, rho=rho, rows=rows)
    name += f", {draws:,} draws" if draws != 1000 else ""
    hac, textbook = partial(ours, cov_type="hac"), None if rho else ours
    return Design(name, draw, hac, statsmodels, textbook=textbook, draws=draws)


DESIGNS = [
    clustered("5 clusters that share 90% of the noise and of x", [20] * 5, 0.9, 0.9),
    clustered("5 clusters that share half the noise", [20] * 5, 0.5),
    clustered("5 clusters that share none", [20] * 5, 0.0),
    clustered("20 clusters that share 70%, one with half the rows", [190] + [10] * 19, 0.7),
    serial(0.9, 50, draws=5000),  # It is too near 92% for a thousand to tell.
    serial(0.9, 100),
    serial(0.7, 50),
    serial(0, 100),
    Design(
        "a new row, `ar=1`, 5 units at 24 times, ρ = 0.9",
        partial(in_units, rho=0.9, units=5, times=24),
        partial(ours, ar=1, panel="g", time="t"),
    ),
]
