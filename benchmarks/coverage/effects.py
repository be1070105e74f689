"""Differences in differences, with state and year effects and noise that persists in each state."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

import leastwise as lw
from benchmarks.coverage.harness import Design


def states(random, treated, years=10, count=50, staggered=False):
    state, year = np.divmod(np.arange(count * years), years)
    noise = random.normal(size=(count, years))
    for t in range(1, years):
        noise[:, t] += 0.8 * noise[:, t - 1]
    start = random.integers(2, years - 1, count) if staggered else np.full(count, years // 2)
    x = 1.0 * ((state < treated) & (year >= start[state]))
    y = noise.ravel() + random.normal(size=count)[state] + random.normal(size=years)[year]
    data = pd.DataFrame({"x": x, "y": y, "state": state, "year": year})
    return data[random.random(len(data)) < 0.9] if staggered else data


def ours(data, cov_type=None):
    return lw.ols("y ~ x | state + year", data, cluster="state", cov_type=cov_type).confint()[0]


def statsmodels(data):
    dummies = pd.get_dummies(data[["state", "year"]].astype(str), drop_first=True, dtype=float)
    model = sm.OLS(data.y.to_numpy(), sm.add_constant(np.column_stack([data.x, dummies])))
    return model.fit(cov_type="cluster", cov_kwds={"groups": data.state}).conf_int()[1]


def design(name, benign=False, **shape):
    return Design(
        f"state and year effects, {name}",
        partial(states, **shape),
        ours,
        statsmodels,
        "unlist(confint(fixest::feols(y ~ x | state + year, d, cluster = ~state))[1, ])",
        partial(ours, cov_type="cr1") if benign else None,
    )


DESIGNS = [
    design("2 of 50 states treated", treated=2),
    design("5 of 50, staggered and with gaps", treated=5, staggered=True),
    # So many times make their leverage approximate. The peers would take too long.
    Design(
        "state and time effects, 2 of 50 over 250 times",
        partial(states, treated=2, years=250),
        ours,
    ),
    design("25 of 50", treated=25, benign=True),
]
