"""Robust fits: the interval of the first slope, beside statsmodels' RLM and R's lmrob or rlm.

Those have no clustered errors, so their defaults stand in every row.
"""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

import leastwise as lw
from benchmarks.coverage.harness import Design

_LMROB = "confint(robustbase::lmrob(y ~ ., d[grep('^[xy]', names(d))]))['x0', ]"
_RLM = "confint.default(MASS::rlm(y ~ ., d[grep('^[xy]', names(d))], maxit = 99))['x0', ]"


def _frame(X, y, **more):
    return pd.DataFrame(X).add_prefix("x").assign(y=y, **more)


def clean(random, rows, columns):
    return _frame(random.normal(size=(rows, columns)), random.normal(size=rows))


def heavy(random):
    return _frame(random.normal(size=(100, 3)), random.standard_cauchy(100))


def far_junk(random):
    data = clean(random, 100, 3)
    data.loc[:29, ["x0", "y"]] += [10, -100]
    return data


def rare(random):
    return clean(random, 100, 3).assign(x0=(np.arange(100) < 5) * 1.0)


def unequal(random):
    data = clean(random, 200, 2)
    return data.assign(y=data.y * (0.5 + data.x0.abs()))


def clustered(random):
    g = np.repeat(np.arange(20), 10)
    X = random.normal(size=(20, 2))[g] + random.normal(size=(200, 2)) / 2
    y = random.normal(size=20)[g] + random.normal(size=200)
    return _frame(X, y + (random.random(200) < 0.1) * random.normal(0, 30, 200), g=g)


def _formula(data):
    return "y ~ " + " + ".join(name for name in data if name.startswith("x"))


def _ours(data, **options):
    return lw.robust(_formula(data), data, **options).confint()[1]


def _rlm(data):
    return (
        sm.RLM(data.y.to_numpy(), sm.add_constant(data.filter(like="x").to_numpy()))
        .fit()
        .conf_int()[1]
    )


def _designs(name, draw, huber=True, **options):
    yield Design(f"MM, {name}", draw, partial(_ours, **options), r=_LMROB)
    if huber:
        yield Design(f"Huber, {name}", draw, partial(_ours, loss="huber", **options), _rlm, _RLM)


DESIGNS = [
    *_designs("8 clean rows, 3 terms", partial(clean, rows=8, columns=2), huber=False),
    *_designs("20 clean rows, 4 terms", partial(clean, rows=20, columns=3)),
    *_designs("50 clean rows, 10 terms", partial(clean, rows=50, columns=9)),
    *_designs("Cauchy noise", heavy, huber=False),
    *_designs("30% junk in x and y", far_junk, huber=False),
    *_designs("a dummy for 5 of 100 rows", rare, huber=False),
    *_designs("unequal noise, `hc3`", unequal, huber=False, cov_type="hc3"),
    *_designs("20 clusters, 10% junk, `cluster`", clustered, cluster="g"),
]
