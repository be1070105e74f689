"""`ar=1`, beside statsmodels' GLSAR, which knows no gaps or units. Widths are over the textbook's."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

import leastwise as lw
from benchmarks.coverage.harness import Design


def _persistent(random, units, times, rho):
    values = random.normal(size=(times, units))
    for t in range(1, times):
        values[t] = rho * values[t - 1] + np.sqrt(1 - rho**2) * values[t]
    return values.ravel()


def series(random, times, rho, units=1, trend=False, kept=1.0):
    t, unit = np.divmod(np.arange(times * units), units)
    x = t if trend else _persistent(random, units, times, 0.8)
    data = pd.DataFrame({"t": t, "unit": unit, "x": x, "y": _persistent(random, units, times, rho)})
    return data[random.random(len(data)) < kept]


def _ours(data, term, **options):
    try:
        return lw.ols("y ~ x", data, ar=1, time="t", panel="unit", **options).confint()[term]
    except lw.InputError:  # The estimate of rho reached one.
        return np.nan, np.nan


def _glsar(data, term):
    data = data.sort_values(["unit", "t"])
    model = sm.GLSAR(data.y.to_numpy(), sm.add_constant(data.x.to_numpy()), rho=1)
    return model.iterative_fit(10).conf_int()[term]


def _design(name, term=1, **shape):
    return Design(
        f"`ar=1`, {name}",
        partial(series, **shape),
        partial(_ours, term=term),
        partial(_glsar, term=term),
        textbook=partial(_ours, term=term, cov_type="classical"),
    )


DESIGNS = [
    _design("30 times, ρ = 0.5", times=30, rho=0.5),
    _design("a trend, 30 times, ρ = 0.7", times=30, rho=0.7, trend=True),
    _design("a trend, 50 times, ρ = 0.9", times=50, rho=0.9, trend=True),
    _design("the intercept, 100 times, ρ = 0.9", term=0, times=100, rho=0.9),
    _design("a trend, 200 times with 30% gaps, ρ = 0.7", times=200, rho=0.7, trend=True, kept=0.7),
    _design("50 of 200 times, ρ = 0.9", times=200, rho=0.9, kept=0.25),
    _design("20 units at 6 times, ρ = 0.8", times=6, rho=0.8, units=20),
]
