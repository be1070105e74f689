"""Series in which x and the noise are both AR(1). The peers are Newey-West's errors as statsmodels and
R's sandwich give them by default, on the rows as they come, and both Driscoll-Kraay's on panels."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.signal import lfilter

import leastwise as lw
from benchmarks.coverage.harness import Design

_BURN_IN = 100


def persistent(random, rho, length):
    shocks = random.normal(size=(2, _BURN_IN + length)) * np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks)[:, _BURN_IN:]


def series(random, rho, rows, absent=0):
    x, y = persistent(random, rho, rows + absent)
    data = pd.DataFrame({"x": x, "y": y, "t": np.arange(rows + absent)})
    return data.sample(rows, random_state=random) if absent else data


def following_time(random, rho, term):
    t = np.arange(100)
    return pd.DataFrame({"x": 1.0 * term(t), "y": persistent(random, rho, 100)[1], "t": t})


def panel(random, rho, firms, years):
    t = np.tile(np.arange(years), firms)
    x, y = persistent(random, rho, years)[:, t] + random.normal(size=(2, len(t)))
    return pd.DataFrame({"x": x, "y": y, "t": t, "g": np.repeat(np.arange(firms), years)})


def ours(data):
    return lw.ols("y ~ x", data, time="t", cov_type="hac").confint()[1]


def textbook(data):
    return lw.ols("y ~ x", data).confint()[1]


def statsmodels(data):
    model = sm.OLS(data.y.to_numpy(), sm.add_constant(data.x.to_numpy()))
    settings = {"maxlags": int(4 * (data.t.nunique() / 100) ** (2 / 9))}
    if "g" in data:
        settings["time"] = data.t.to_numpy()
    return model.fit(
        cov_type="hac-groupsum" if "g" in data else "HAC", cov_kwds=settings
    ).conf_int()[1]


_NEWEY_WEST = (
    "{m <- lm(y ~ x, d); coef(m)[2] + c(-1.96, 1.96) * sqrt(sandwich::NeweyWest(m)[2, 2])}"
)
_DRISCOLL_KRAAY = "unlist(confint(fixest::feols(y ~ x, d, vcov = DK ~ t))[2, ])"


def design(name, draw, r=_NEWEY_WEST, benign=False):
    return Design(name, draw, ours, statsmodels, r, textbook if benign else None)


DESIGNS = [
    design("HAC, ρ = 0.7, 200 rows", partial(series, rho=0.7, rows=200)),
    design("the same, shuffled and with gaps", partial(series, rho=0.7, rows=200, absent=50)),
    design("HAC, ρ = 0.9, 200 rows", partial(series, rho=0.9, rows=200)),
    design("HAC, ρ = 0, 200 rows", partial(series, rho=0.0, rows=200), benign=True),
    design("HAC, a trend, ρ = 0.5, 100 rows", partial(following_time, rho=0.5, term=lambda t: t)),
    design(
        "HAC, a dummy for the last 10 of those rows",
        partial(following_time, rho=0.5, term=lambda t: t >= 90),
    ),
    design(
        "HAC, 10 firms by 100 years, ρ = 0.5",
        partial(panel, rho=0.5, firms=10, years=100),
        _DRISCOLL_KRAAY,
    ),
]
