"""Fits on a Dask cluster, of data on disk that is larger than the workers' memory limit."""

import atexit
import shutil
import tempfile
from pathlib import Path

import numpy as np

import leastwise as lw
from benchmarks.harness import Race, against, case

# 2.5 GB in all, for workers that may hold 1 GB each.
FILES, ROWS, COLUMNS, MEMORY_LIMIT = 30, 200_000, 50, "1GB"


def _on_disk():
    """X and y as Dask arrays with a file for each chunk, and the slopes that fit them."""
    import dask
    import dask.array as da

    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, COLUMNS))
    y = X @ random.normal(size=COLUMNS) + random.normal(size=ROWS)

    def stored(name, values):
        paths = [Path(folder, f"{name}{number}.npy") for number in range(FILES)]
        for path in paths:  # Copies of the same rows leave the answer as it is.
            np.save(path, values)
        loads = map(dask.delayed(np.load), paths)
        return da.concatenate([da.from_delayed(load, values.shape, float) for load in loads])

    return stored("x", X), stored("y", y), np.linalg.lstsq(X, y)[0]


def _on_cluster(workers):
    """A function that wraps others to run on new single-threaded workers."""
    import dask
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=MEMORY_LIMIT,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its status pages need a free port.
    )
    client = Client(cluster, set_as_default=False)
    atexit.register(cluster.close)
    atexit.register(client.close)

    def run(function, *arguments):
        with dask.config.set(scheduler=client):
            return function(*arguments)

    # A worker's first fit loads the kernels.
    client.run(lambda: _ours(np.random.default_rng(0).normal(size=(10**4, 50)), np.ones(10**4)))
    return run


def _ours(X, y):
    return lw.ols(X, y, intercept=False).coef


def _lstsq(X, y):
    import dask.array as da

    return da.linalg.lstsq(X, y)[0].compute()


def _dask_ml(X, y):
    from dask_ml.linear_model import LinearRegression

    # Its default is penalised, and so answers another question. Its L-BFGS fails on SciPy 1.18.
    return LinearRegression(fit_intercept=False, solver="newton").fit(X, y).coef_


@case("dask: against dask.array.linalg.lstsq", 3, "da.linalg.lstsq", _lstsq)
@case("dask: against dask-ml", 5, "dask-ml", _dask_ml)
def against_a_peer(name, peer):
    (X, y, slopes), run = _on_disk(), _on_cluster(2)
    peers = {name: lambda: run(peer, X, y)}
    return Race(lambda: run(_ours, X, y), peers, against(slopes), needed_of_peers=3)


@case("dask: two workers against one, for a bare sum (the limit for a fit)", 0, True)
@case("dask: two workers against one", 1.7, False)
def scaling(bare):
    (X, y, slopes), one, two = _on_disk(), _on_cluster(1), _on_cluster(2)

    def job():
        return slopes + 0 * X.sum().compute() if bare else _ours(X, y)

    return Race(lambda: two(job), {"one worker": lambda: one(job)}, against(slopes))
