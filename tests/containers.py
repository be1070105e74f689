"""The ways that the rows of a `Problem` can reach an estimator.

Each takes (call, problem, folder), where `call` is an estimator with its own options bound, and
returns the fit. Run it inside `in_pieces` to have even small data cut into many blocks.
"""

from contextlib import contextmanager
from unittest.mock import patch

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

from leastwise.data import sources, streams


def _row_options(problem):
    given = {"weights": problem.weights, "counts": problem.counts}
    return {name: values for name, values in given.items() if values is not None}


def _arrays(convert):
    def fit(call, problem, folder):
        options = _row_options(problem)
        return call(convert(problem.X), problem.y, intercept=problem.intercept, **options)

    return fit


def _frames(convert):
    def fit(call, problem, folder):
        frame, options = pd.DataFrame(problem.X).add_prefix("x"), _row_options(problem)
        formula = f"y ~ {int(problem.intercept)} + {' + '.join(frame)}"
        data = convert(frame.assign(y=problem.y, **options), folder)
        with dask.config.set(scheduler="synchronous"):
            return call(formula, data, **{name: name for name in options})

    return fit


def _csv(frame, folder):
    frame.to_csv(folder / "rows.csv", index=False, float_format="%.17e")
    return folder / "rows.csv"


def _parquet(frame, folder):
    frame.to_parquet(folder / "rows.parquet", row_group_size=9)
    return folder / "rows.parquet"


def _dask_arrays(call, problem, folder):
    X, y = da.from_array(problem.X, chunks=(17, -1)), da.from_array(problem.y, chunks=17)
    with dask.config.set(scheduler="synchronous"):
        return call(X, y, intercept=problem.intercept, **_row_options(problem))


def _float32(X):
    """In float32 where that holds the same whole numbers, which count as exact."""
    whole = np.array_equal(X, np.round(X)) and np.abs(X).max() < 2**24
    return X.astype(np.float32) if whole else X


DENSE = {
    "C order": _arrays(np.ascontiguousarray),
    "Fortran order": _arrays(np.asfortranarray),
    "float32": _arrays(_float32),
    "pandas": _frames(lambda frame, _: frame),
    "polars": _frames(lambda frame, _: pl.from_pandas(frame)),
    "iterator": _frames(lambda frame, _: (frame[n : n + 7] for n in range(0, len(frame), 7))),
    "csv": _frames(_csv),
    "parquet": _frames(_parquet),
    "dask array": _dask_arrays,
    "dask frame": _frames(lambda frame, _: dd.from_pandas(frame, npartitions=3)),
}
SPARSE = {"csr": _arrays(sparse.csr_array), "coo": _arrays(sparse.coo_array)}
# Draw these seldom, as each takes many times as long as the others.
SLOW = ("csv", "parquet", "dask array", "dask frame")


@contextmanager
def in_pieces(size=8):
    """Within this, arrays, frames and streams are read in blocks of a few rows."""

    def bounds(rows, *shape):
        return [(start, min(start + size, rows)) for start in range(0, max(rows, 1), size)]

    with (
        patch.object(sources, "block_bounds", bounds),
        patch.object(streams, "_SMALL_CELLS", 0),
        patch.object(streams, "_LEAST_ROWS", size),
    ):
        yield
