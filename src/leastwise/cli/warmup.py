"""`leastwise warm-up`: compiling every kernel now, by fitting made-up data in many ways.

Each estimator in the catalogue is tried with each job below. One that refuses a job is passed over.
"""

import pickle
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

import leastwise as lw
from leastwise.kernels.firstuse import compile_on_purpose
from leastwise.support.registry import ESTIMATORS

# Solvers take other routes on few rows and on many.
_FEW, _MANY = 240, 300_000
_STREAMED_ROWS = 6_000_000
_PLAIN = "y ~ x1 + x2"
_FORMULAS = (
    "y ~ x1",
    "y + z ~ x1 + x2",
    "y ~ 0 + x1 + I(x1^2) + I(2*x1)",
    "y ~ x1 + sector + date",
    "y ~ x1 + C(firm)",
    "y ~ x1 | firm",
    "y ~ x1 | firm + sector",
    "y ~ x1 | firm[x2] + sector + year",
    "y ~ x1 | x2 ~ z",
    "y ~ x1 | firm | x2 ~ z",
)
_COVARIANCES: tuple[dict[str, Any], ...] = (
    {"cov_type": "hc3"},
    {"cluster": "sector"},
    {"cov_type": "hac", "lags": 2, "time": "date", "panel": "firm"},
)
_OPTIONS: tuple[dict[str, Any], ...] = (
    {},
    *_COVARIANCES,
    {"weights": "w", "counts": "n"},
    {"sigma": "w"},
    {"cov_type": "hc1"},
    {"cov_type": "bootstrap"},
    {"cov_type": "hac"},
    {"cluster": "firm", "cov_type": "cr2"},
    {"cluster": ["firm", "year"], "cov_type": "cr1"},
    {"folds": 3},
    {"standardize": True},
    {"alpha": 0.1},
    {"bounds": (0, 0.5)},
    {"prior": lw.Prior()},
    {"q": [0.2, 0.5]},
    {"loss": "huber"},
    {"ar": 1, "time": "date", "panel": "firm"},
    {"by": "sector"},
)
# Kernels for many fits serve every estimator, and the others would only loop over the groups.
_OF_MANY_FITS: tuple[dict[str, Any], ...] = (
    {"by": "sector", "weights": "w", "cov_type": "hc3"},
    {"by": "sector", "alpha": 0.1},
    {"window": 30},
    {"window": "3d", "time": "date", "cov_type": "hc1"},
    {"window": "expanding", "by": "sector"},
)

type Job = tuple[tuple[Any, Any], dict[str, Any]]  # A call's arguments, and its options.


def _frame(rows: int) -> pd.DataFrame:
    random, place = np.random.default_rng(0), np.arange(rows)
    data = pd.DataFrame(random.normal(size=(rows, 4)), columns=["y", "x1", "x2", "z"])
    data["x2"] += data.z
    data["y"] += data.x1 + data.x2
    return data.assign(
        w=1 + random.random(rows),
        n=1 + place % 2,
        sector=random.choice(["a", "b", "c"], rows),
        firm=place % 40,
        year=random.integers(2000, 2008, rows),
        date=pd.Timestamp(2000, 1, 1) + pd.to_timedelta(place // 40, "D"),
    )


def _movers() -> pd.DataFrame:
    """Workers who seldom change firm. Some are seen once, and the firms are too many to factor."""
    worker = np.arange(_MANY // 10) // 3
    worker[-2:] += [1, 2]
    data = _frame(len(worker))
    return data.assign(worker=worker, firm=worker // 2 + (data.index % 3 == 0))


def _common_jobs(few: pd.DataFrame, many: pd.DataFrame) -> list[Job]:
    """Those that each estimator may do in a way of its own."""
    jobs: list[Job] = [((_PLAIN, few), options) for options in _OPTIONS]
    jobs += [((formula, few), {}) for formula in _FORMULAS]
    jobs.append(((_PLAIN, many), {}))
    random = np.random.default_rng(0)
    for X in (random.normal(size=(20, 60)), random.normal(size=(_FEW, 40))):
        jobs.append(((X, few.y[: len(X)]), {}))
    sentinel = np.r_[np.full((1, 4), 1e15), random.normal(size=(40, 4))]  # Too much for float64.
    return [*jobs, ((sentinel[:, 1:], sentinel[:, 0]), {})]


def _special_jobs(few: pd.DataFrame, many: pd.DataFrame, folder: Path) -> list[Job]:
    """Those that need only be done once, by the first estimator that takes them."""
    named = many.assign(name=(many.index // 5).astype("str"))
    random = np.random.default_rng(0)
    scattered = sparse.random_array((1000, 5000), density=0.005, rng=random, format="csr")
    long_indices, y = scattered[:, :30], many.y[:1000]
    long_indices.indices = long_indices.indices.astype(np.int64)
    # With a blank line at its end, the file's records need a scan of their own.
    (folder / "few.csv").write_bytes(few.to_csv(index=False).encode() + b"\n")
    many.loc[: _MANY // 10, ["y", "x1", "x2"]].to_csv(folder / "many.csv", index=False)
    # With errors this uneven, York's objective may have several minima.
    uneven = {"sigma_x": {"x1": "exp(z)", "x2": "n"}, "sigma_y": "exp(-z)"}
    return [
        *(((formula, few), options) for formula in _FORMULAS for options in _COVARIANCES),
        *(((_PLAIN, few), options) for options in _OF_MANY_FITS),
        ((np.sin(np.outer(few.z, range(1, 13))), few.y), {"window": 60}),
        ((_PLAIN, named), {"cluster": "name"}),
        # A lone column is contiguous, which is another type to a kernel.
        (("y ~ x1", many), {"cluster": many.index // 2}),
        (("y + x2 ~ x1", many), {"cluster": many.index // 2}),
        ((_PLAIN, many), {"cov_type": "hc3"}),
        (("y ~ x1 + C(firm)", few), {"cluster": few.index // 3}),
        (("y ~ x1 + I(x1 + x2 / 1000) + C(firm)", many), {"cov_type": "hc1"}),
        (("y ~ x1 + C(firm)", many), {"cluster": "year", "cov_type": "cr1"}),
        (("y ~ x1 + C(firm)", many), {"cluster": "year"}),
        (("y ~ x1 + C(firm)", many), {"cov_type": "hc3"}),
        (("y ~ 0 + x1 + C(firm)", many), {"cluster": "year"}),
        (("y ~ 0 + x1 + C(firm)", many), {"cov_type": "hc3"}),
        (("y ~ x1 | firm", many), {"cluster": many.index // 5}),
        ((_PLAIN, many), {"by": "firm", "cov_type": "hc1", "sigma": "w"}),
        ((_PLAIN, many), {"by": "firm", "bounds": (0, 1)}),
        (("y ~ x1 | worker + firm", _movers()), {"cluster": "firm", "cov_type": "cr1"}),
        (("y ~ x1 | worker + firm", _movers()), {"cluster": "sector"}),
        (("y ~ x1 | firm", few), {"cluster": few.firm / 2}),
        (("y ~ x1", few), {"sigma_x": "exp(z)", "sigma_y": "w"}),
        ((_PLAIN, few), uneven),
        (("y ~ x2 | x1 ~ z", few), {}),  # The instrument is weak.
        ((_PLAIN, few), {"noise_cov": np.eye(_FEW) + 1}),
        ((scattered, y), {}),
        ((scattered, y), {"alpha": 1.0}),
        ((scattered, y), {"alpha": 1e-3, "l1_ratio": 0.5}),
        ((random.normal(size=(len(y), 150)), y), {"alpha": 1e-3, "l1_ratio": 1.0}),
        ((long_indices, y), {}),
        ((random.normal(size=(len(y), 40)) + 1e4 * random.normal(size=(len(y), 1)), y), {}),
        ((random.normal(size=(2400, 210)), many.y[:2400]), {}),
        (("y ~ x1 + sector", folder / "few.csv"), {}),
        ((_PLAIN, folder / "many.csv"), {"cov_type": "hc1"}),
    ]


def _fit_a_long_stream() -> None:
    """Rows that are too many to keep are hashed in case they change, and summed in batches."""
    place = pl.int_range(_STREAMED_ROWS)
    rows = pl.LazyFrame().select(whole=place % 40, y=place.sin(), x=place.cos())
    lw.ols("y ~ x + whole", rows)
    lw.ols("y ~ x + I(x^2)", rows, by="whole")
    lw.ols("y ~ x", rows.collect(), by="whole")  # In memory, large groups are summed unsorted.


def _as_if_shared(fit: Any) -> Any:
    """A fit as Dask or joblib hands it to a worker, with arrays that cannot be written."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(fit, buffer_callback=buffers.append)
    return pickle.loads(pickled, buffers=[bytes(buffer.raw()) for buffer in buffers])


def _use(fit: Any, X: Any, y: Any) -> None:
    """Ask of a fit what users do."""
    new, rows = (y, [y]) if isinstance(X, str) else (X, [X, y])
    questions = {"table": [], "predict": [new], "interval": [new], "scores": [new]}
    questions |= dict.fromkeys(["residuals", "diagnose", "check", "update"], rows)
    for name, arguments in [*questions.items(), ("interval", [new, "confidence"])]:
        if hasattr(fit, name):
            with suppress(lw.InputError):
                getattr(fit, name)(*arguments)


def _does(call: Callable[..., Any], job: Job) -> bool:
    """Fit and use a model, unless the estimator refuses the job."""
    arguments, options = job
    try:
        fit = call(*arguments, **options)
    except lw.InputError:
        return False
    _use(fit, *arguments)
    if not options.keys() - {"cluster"} and getattr(arguments[1], "shape", ())[:1] == (_FEW,):
        _use(_as_if_shared(fit), *arguments)
    return True


def warm_up(report: Callable[[str], None]) -> None:
    """Compile whatever is not yet on disk. `report` is given each estimator's name as it starts."""
    compile_on_purpose()
    few, many = _frame(_FEW), _frame(_MANY)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        common, waiting = _common_jobs(few, many), _special_jobs(few, many, Path(folder))
        for name, estimator in ESTIMATORS.items():
            report(name)
            call = estimator.load()
            for job in common:
                _does(call, job)
            waiting = [job for job in waiting if not _does(call, job)]
        _fit_a_long_stream()
