"""Each runs in a process of its own, as this one has loaded kernels for other tests."""

import json
import os
import pickle
import subprocess
import sys

import exact
import numpy as np
import pandas as pd
from properties.test_invariance import ESTIMATORS

import leastwise as lw

WARM_UP_AND_FIT = """
import json, pickle, pkgutil, sys
from importlib import import_module
import pandas as pd, polars as pl
from numba.core.dispatcher import Dispatcher
import leastwise as lw
from leastwise.cli.app import build
from leastwise.kernels.cache import KernelCache

def loaded():
    modules = [import_module(m.name) for m in pkgutil.walk_packages(lw.__path__, "leastwise.")]
    values = [value for module in modules for value in vars(module).values()]
    kernels = [v for v in values if isinstance(v, Dispatcher) and isinstance(v._cache, KernelCache)]
    return {f"{k.__module__}.{k.__name__}": len(k.signatures) for k in kernels}

build()(["warm-up"], standalone_mode=False)
before, (data, estimators) = loaded(), pickle.load(sys.stdin.buffer)
for name, options in estimators.items():
    for rows in (data, pl.from_pandas(data), data.astype("float32")):
        fit = getattr(lw, name)(options.get("formula", "y ~ ."), rows, **options.get("own", {}))
        fit.save("model.json")
        repr(fit), lw.load("model.json").predict(rows), fit.residuals(rows)
pairs = pd.concat([data] * 30, ignore_index=True).assign(pair=lambda rows: rows.index // 2)
for formula in ("y ~ x0", "y + x1 ~ x0", "y + x1 ~ x0 + x2", "y ~ x0 | pair"):
    lw.ols(formula, pairs, cluster="pair"), lw.ridge(formula, pairs)
fit = lw.ols("y ~ x0 + x1 | g", data.assign(g=data.index % 13), cluster="g")
fit.plot(data.assign(g=data.index % 13))
print(json.dumps([before, loaded()]))
"""


def rows():
    X, y = exact.ordinary(rows=333, columns=5)
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def test_warm_up_reaches_every_kernel_and_nothing_compiles_after_it(tmp_path):
    estimators = {name: {"own": options} for name, options in ESTIMATORS.items()}
    estimators["iv"] = {"formula": "y ~ x0 | x1 ~ x2 + x3"}
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", WARM_UP_AND_FIT],
        input=pickle.dumps((rows(), estimators)),
        stdout=subprocess.PIPE,
        cwd=tmp_path,
        check=True,
    )
    before, after = json.loads(done.stdout.splitlines()[-1])
    assert [name for name, count in before.items() if not count] == []
    assert after == before


def test_a_small_first_fit_compiles_no_solver_and_has_the_same_bits(tmp_path):
    rows().to_csv(file := tmp_path / "rows.csv", index=False)
    command = [sys.executable, "-c", "from leastwise.cli.app import main; main()"]
    done = subprocess.run(
        [*command, "ols", "y ~ .", file, "--json"],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        check=True,
    )
    compiled = {path.name.partition(".")[0] for path in tmp_path.rglob("*.nbc")}
    assert compiled and not compiled & {"gram", "residuals", "refinement", "panel"}
    assert np.array_equal(json.loads(done.stdout)["coef"], lw.ols("y ~ .", file).coef)
    assert not done.stderr
