"""Two-stage least squares with fixed effects and CR1 errors, against fixest and pyfixest."""

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.harness import Race, against, case
from benchmarks.older_python import older_peer, pyfixest
from benchmarks.rscript import fixest_peer


def _frame(rows, exogenous):
    random = np.random.default_rng(rows + exogenous)
    firm, year = random.integers(rows // 20, size=rows), random.integers(50, size=rows)
    level = random.normal(size=rows // 20)[firm] + random.normal(size=50)[year]
    X, (z, u, v) = random.normal(size=(exogenous, rows)) + level, random.normal(size=(3, rows))
    price = z + level + u + v
    columns = {f"x{j}": x for j, x in enumerate(X)} | {"price": price, "z": z}
    return pd.DataFrame(columns | {"firm": firm, "year": year, "y": X.sum(0) - price + level + u})


def _race(rows, columns, effects, text):
    data, exogenous = _frame(rows, columns - 1), [f"x{j}" for j in range(columns - 1)]
    formula = f"y ~ {' + '.join(exogenous) or 1} | {effects} | price ~ z"
    call, labels = f"feols({formula}, d, cluster = ~firm)", ("firm", "year") if text else ()
    peers = {"fixest": fixest_peer(call, "fixest::se(m)['fit_price']", data, labels)}
    if text:
        data = data.assign(**{name: "id" + data[name].astype(str) for name in labels})
    if (rows, columns, effects) == (10**6, 1, "firm"):  # It is slow, and comes nearest here.
        peers["pyfixest"] = older_peer(pyfixest, formula, data, ["price"], {"CRV1": "firm"})

    def ours():
        return lw.iv(formula, data, cluster="firm", cov_type="cr1").se[-1]

    # With one instrument, the error follows from two least-squares fits.
    rest = f"{' + '.join([*exogenous, 'z'])} | {effects}"
    first, reduced = (lw.ols(f"{name} ~ {rest}", data)["z"] for name in ("price", "y"))
    left = data.assign(y=data.y - reduced / first * data.price)
    error = lw.ols(f"y ~ {rest}", left, cluster="firm", cov_type="cr1").se[-1] / abs(first)
    return Race(ours, peers, against(error), needed=9, rounds_of_peers=1)


for rows, columns, effects, text in [
    (10**4, 5, "firm + year", False),
    (10**6, 1, "firm", False),
    (10**6, 1, "firm + year", False),
    (10**6, 5, "firm + year", True),
    (10**6, 20, "firm + year", False),
    (10**7, 1, "firm + year", False),
]:
    kind = ("two effects" if "+" in effects else "one effect") + (", text labels" if text else "")
    name = f"iv, 1e{len(str(rows)) - 1} x {columns}, {kind}"
    case(name, 2 if rows == 10**4 else 4, rows, columns, effects, text)(_race)
