"""Robust errors with a large category among the terms, against peers that absorb it.

They give no error for each level, as we do. Their HC1 and CR1 also stand in for HC3 and the jackknife.
"""

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.harness import Race, against, case
from benchmarks.older_python import older_peer, pyfixest
from benchmarks.rscript import fixest_peer

_TERMS, _CLUSTERS = [f"X{j + 1}" for j in range(5)], 50
_FORMULA = "y ~ " + " + ".join(_TERMS)


def _frame(rows, levels, others):
    random = np.random.default_rng(levels)
    X, g = random.normal(size=(rows, len(_TERMS))), random.integers(levels, size=rows)
    y = X.sum(axis=1) + random.normal(size=levels)[g] + random.normal(size=rows)
    labels = {"g": g, "c": random.integers(_CLUSTERS, size=rows)}
    return pd.DataFrame(X, columns=_TERMS).assign(
        y=y, **labels, h=random.integers(others, size=rows)
    )


def _reference(data, kind):
    """The slopes' errors from the rows less their levels' means. The jackknife gets CR1's."""
    columns = pd.concat(
        [data[_TERMS], pd.get_dummies(data.h, drop_first=True) * 1.0, data.y], axis=1
    )
    columns = (columns - columns.groupby(data.g).transform("mean")).to_numpy()
    X, y, n = columns[:, :-1], columns[:, -1], len(data)
    images, left = X @ np.linalg.inv(X.T @ X), n - X.shape[1] - data.g.nunique()
    scores = images[:, : len(_TERMS)] * (y - X @ (y @ images))[:, None]
    if kind == "hc1":
        return np.linalg.norm(scores, axis=0) * (n / left) ** 0.5
    if kind == "hc3":
        leverage = (images * X).sum(axis=1) + 1 / np.bincount(data.g)[data.g]
        return np.linalg.norm(scores / (1 - leverage)[:, None], axis=0)
    sums = pd.DataFrame(scores).groupby(data.c).sum().to_numpy()
    return np.linalg.norm(sums, axis=0) * (_CLUSTERS / (_CLUSTERS - 1) * (n - 1) / left) ** 0.5


def race(rows, levels, kind, others=1):
    """A second category has so many `others`, if that is more than one."""
    categories = "g + h" if others > 1 else "g"
    data, clustered = _frame(rows, levels, others), kind.startswith("cr")
    absorbed, vcov = (
        f"{_FORMULA} | {categories}",
        "cluster = ~c" if clustered else "vcov = 'hetero'",
    )
    peers = {
        "fixest": fixest_peer(f"feols({absorbed}, d, {vcov})", "fixest::se(m)", data),
        "pyfixest": older_peer(
            pyfixest, absorbed, data, _TERMS, {"CRV1": "c"} if clustered else "HC1"
        ),
    }
    typed, cluster = data.astype({"g": "category", "h": "category"}), "c" if clustered else None

    def ours():
        return lw.ols(f"{_FORMULA} + {categories}", typed, cov_type=kind, cluster=cluster).se[1:6]

    check, needed = against(_reference(data, kind)), 1.5 if kind == "cr3" else 10
    return Race(ours, peers, check, needed, needed_of_peers=1.5, rounds_of_peers=2)


for power in (5, 6):
    for count in (200, 1000):
        # With 1,000 levels the default for clusters is CR1.
        for name in ("hc1", "hc3", "cr1", "cr3")[: 4 if count < 1000 else 3]:
            case(f"category of {count:,}, 1e{power} x 5, {name}", 4, 10**power, count, name)(race)

for name in ("hc1", "cr1"):
    case(f"category of 50, 2e4 x 5, {name}", 4, 20_000, 50, name)(race)
    case(f"category of 3,000, 3e5 x 5, {name}", 4, 300_000, 3000, name)(race)
    case(f"categories of 350 and 12, 3e5 x 5, {name}", 4, 300_000, 350, name, 12)(race)
case("category of 350, 3e5 x 5, cr3", 4, 300_000, 350, "cr3")(race)
