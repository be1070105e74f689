"""Clusters that share half of their noise. The peers are statsmodels' and fixest's clustered errors."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm

import leastwise as lw
from benchmarks.coverage.harness import Design


def one_way(random, sizes, treated=None):
    sizes = sizes(random) if callable(sizes) else sizes
    g = np.repeat(np.arange(len(sizes)), sizes)
    x, y = random.normal(size=(2, len(sizes)))[:, g] + random.normal(size=(2, len(g))) * [
        [0.5],
        [1],
    ]
    return pd.DataFrame({"x": x if treated is None else 1.0 * (g < treated), "y": y, "g": g})


def two_way(random, firms, years):
    g, h = np.divmod(np.arange(firms * years), years)
    shared = random.normal(size=(2, firms))[:, g] + random.normal(size=(2, years))[:, h]
    x, y = shared + random.normal(size=shared.shape)
    return pd.DataFrame({"x": x, "y": y, "g": g, "h": h})


def lognormal_sizes(random):
    return (15 * random.lognormal(size=30) + 1).astype(int)


def ours(data, groupings, cov_type=None):
    return lw.ols("y ~ x", data, cluster=groupings, cov_type=cov_type).confint()[1]


def statsmodels(data, groupings):
    model = sm.OLS(data.y.to_numpy(), sm.add_constant(data.x.to_numpy()))
    groups = data[groupings].to_numpy().squeeze()
    return model.fit(cov_type="cluster", cov_kwds={"groups": groups}).conf_int()[1]


def design(name, draw, groupings=("g",), benign=False):
    groupings = list(groupings)
    return Design(
        name,
        draw,
        partial(ours, groupings=groupings),
        partial(statsmodels, groupings=groupings),
        f"unlist(confint(fixest::feols(y ~ x, d, cluster = ~{' + '.join(groupings)}))[2, ])",
        partial(ours, groupings=groupings, cov_type="cr1") if benign else None,
    )


DESIGNS = [
    design("2 of 50 clusters treated", partial(one_way, sizes=[20] * 50, treated=2)),
    design("5 of 50 clusters treated", partial(one_way, sizes=[20] * 50, treated=5)),
    design("one of 50 clusters has half the rows", partial(one_way, sizes=[490] + [10] * 49)),
    design("30 clusters of lognormal sizes", partial(one_way, sizes=lognormal_sizes)),
    design("60 even clusters", partial(one_way, sizes=[20] * 60), benign=True),
    design("two-way, 50 firms by 8 years", partial(two_way, firms=50, years=8), "gh"),
    design("two-way, 40 by 40", partial(two_way, firms=40, years=40), "gh", benign=True),
]
