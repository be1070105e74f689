"""Fits from files: against a bare scan, and as whole processes against pandas and polars-ds."""

import atexit
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import leastwise as lw
from benchmarks import problems
from benchmarks.harness import Race, against, case
from benchmarks.least_squares import polars_frame

COMMAND = str(Path(sys.executable).with_name("leastwise"))
_PANDAS = """
import sys, pandas as pd, statsmodels.api as sm
data = pd.read_csv(sys.argv[1])
fit = sm.OLS(data.pop("y"), sm.add_constant(data)).fit()
fit.summary()
print(fit.params.tolist())
"""
_POLARS_DS = """
import sys, polars as pl, polars_ds
data = pl.read_csv(sys.argv[1])
coef = data.select(polars_ds.lin_reg(*data.columns[:-1], target="y", add_bias=True)).item().to_list()
print(coef[-1:] + coef[:-1])
"""
# A child's peak counts its parent's at the fork, so a small process starts each one that is measured.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def _temporary(suffix):
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return Path(folder, f"data.{suffix}")


def _file(suffix, rows=2 * 10**6, copies=1):
    """A file of 20 predictors and y, and the slopes that fit it."""
    import polars as pl

    X, y = (np.round(values, 6) for values in problems.noise(rows, 20))
    frame = pl.DataFrame({f"x{j}": X[:, j] for j in range(20)} | {"y": y})
    path = _temporary(suffix)
    getattr(pl.concat([frame.lazy()] * copies), f"sink_{suffix}")(path)
    return str(path), problems.ridge_reference(X, y)


def _bare_scan(path, answer):
    import polars as pl

    for _ in getattr(pl, f"scan_{path.rpartition('.')[2]}")(path).collect_batches():
        pass
    return answer


@case("file: Parquet against a bare scan", round(1 / 1.5, 2), "parquet")
@case("file: CSV against a bare scan", round(1 / 1.5, 2), "csv")
def against_a_scan(suffix):
    path, slopes = _file(suffix)
    return Race(
        lambda: lw.ols("y ~ .", path).slopes,
        {"Polars scan": lambda: _bare_scan(path, slopes)},
        against(slopes),
    )


def measured(command):
    """The lines that a command prints, and the most bytes of memory that it held."""
    *output, peak = subprocess.check_output(
        [sys.executable, "-S", "-c", _MEASURE, *command], text=True
    ).splitlines()
    return output, int(peak)


def _process(who, peaks, *command):
    # Installing a package compiles it, as it did the peers. A checkout may have no bytecode.
    compileall.compile_dir(Path(lw.__file__).parent, quiet=2)

    def run():
        output, peak = measured(command)
        peaks[who] = max(peaks.get(who, 0), peak)
        answer = json.loads(output[0])
        return (answer["coef"] if isinstance(answer, dict) else answer)[1:]

    return run


class _Peaks(dict):
    def __str__(self):
        return "peak memory: " + ", ".join(
            f"{who} {peak / 1e6:.0f} MB" for who, peak in self.items()
        )


def written(X, y, suffix, by_pandas=False):
    """Polars writes Parquet in small row groups with Zstandard, and pandas in large ones with Snappy."""
    frame, path = polars_frame(X, y), _temporary(suffix)
    write = frame.to_pandas().to_parquet if by_pandas else getattr(frame, f"write_{suffix}")
    write(path)
    return path


def _correlated(rows, columns):
    from benchmarks.sweep.inputs import problem  # It loads scikit-learn.

    return problem(rows, columns, correlated=True)


_CORRELATED = False, "parquet", _correlated


@case("file: CSV against polars-ds, 1e5 x 12", 1.1, 10**5, 12, False, "csv")
@case("file: CSV against polars-ds, 1e4 x 33", 1.1, 10**4, 33, False, "csv")
@case("file: CSV against polars-ds, 1e4 x 7", 1.1, 10**4, 7, False, "csv")
@case("file: CSV against polars-ds, 1e4 x 1", 1.1, 10**4, 1, False, "csv")
@case("file: Parquet against polars-ds, 3e6 x 7, correlated", 1.1, 3 * 10**6, 7, *_CORRELATED)
@case("file: Parquet against polars-ds, 1e6 x 7, correlated", 1.1, 10**6, 7, *_CORRELATED)
@case("file: Parquet against polars-ds, 1e6 x 33, by pandas", 1.1, 10**6, 33, True)
@case("file: Parquet against polars-ds, 1e6 x 33", 1.1, 10**6, 33, False)
@case("file: Parquet against polars-ds, 1e6 x 7", 1.1, 10**6, 7, False)
@case("file: Parquet against polars-ds, 3e4 x 70", 1.1, 3 * 10**4, 70, False)
@case("file: Parquet against polars-ds, 1e4 x 150", 1.1, 10**4, 150, False)
@case("file: Parquet against polars-ds, 1e4 x 33", 1.1, 10**4, 33, False)
@case("file: Parquet against polars-ds, 1e4 x 7, by pandas", 1.1, 10**4, 7, True)
@case("file: Parquet against polars-ds, 1e4 x 1", 1.1, 10**4, 1, False)
def against_polars_ds(rows, columns, by_pandas, suffix="parquet", make=problems.noise):
    import polars as pl
    import polars_ds

    X, y = make(rows, columns)
    path, read = written(X, y, suffix, by_pandas), getattr(pl, f"read_{suffix}")
    fit = polars_ds.lin_reg(*(f"x{j}" for j in range(columns)), target="y", add_bias=True)
    return Race(
        lambda: lw.ols("y ~ .", path).slopes,
        {"polars-ds": lambda: read(path).select(fit).item().to_numpy()[:-1]},
        against(problems.ridge_reference(X, y)),
    )


@case("file: a workbook, 2e4 x 8", 1, 2 * 10**4, "xlsx")
@case("file: Stata, 3e5 x 8", 1, 3 * 10**5, "dta")
@case("file: CSV in gzip, 3e5 x 8", 1, 3 * 10**5, "csv.gz")
@case("file: CSV with decimal commas, 2e4 x 8", 1, 2 * 10**4, "commas.csv")
@case("file: CSV with quoted numbers, 3e5 x 8", 1, 3 * 10**5, "quoted.csv")
def as_people_save_them(rows, kind):
    """The peer is told how the file is laid out, and we work that out."""
    import pandas as pd
    import polars as pl
    import polars_ds

    X, y = (own.round(6) for own in problems.noise(rows, 8))
    frame, path = polars_frame(X, y), _temporary(kind)
    commas = {"separator": ";", "decimal_comma": True}
    write, read = {
        "xlsx": (frame.write_excel, partial(pd.read_excel, engine="calamine")),
        "dta": (partial(frame.to_pandas().to_stata, write_index=False), pd.read_stata),
        "csv.gz": (partial(frame.write_csv, compression="gzip"), pl.read_csv),
        "commas.csv": (partial(frame.write_csv, **commas), partial(pl.read_csv, **commas)),
        "quoted.csv": (partial(frame.write_csv, quote_style="always"), pl.read_csv),
    }[kind]
    write(path)
    fit = polars_ds.lin_reg(*frame.columns[:-1], target="y", add_bias=True)
    peers = {"polars-ds": lambda: pl.DataFrame(read(path)).select(fit).item().to_numpy()[:-1]}
    return Race(
        lambda: lw.ols("y ~ .", path).slopes, peers, against(problems.ridge_reference(X, y))
    )


@case("file: Parquet with a text category against polars-ds, 1e6 x 7", 1.1, 10**6)
@case("file: Parquet with a text category against polars-ds, 1e4 x 7", 1.1, 10**4)
def with_a_category(rows):
    import polars as pl
    import polars_ds

    X, y = problems.noise(rows, 7)
    names, sites = [f"x{j}" for j in range(7)], np.array(["east", "north", "south", "west"])
    site = np.random.default_rng(1).choice(sites, rows)
    path = _temporary("parquet")
    pl.DataFrame(dict(zip(names, X.T, strict=True)) | {"site": site, "y": y}).write_parquet(path)
    dummies = [(pl.col("site") == own).cast(pl.Float64).alias(own) for own in sites[1:].tolist()]
    fit = polars_ds.lin_reg(*names, *dummies, target="y", add_bias=True)
    return Race(
        lambda: lw.ols("y ~ .", path).slopes,
        {"polars-ds": lambda: pl.read_parquet(path).select(fit).item().to_numpy()[:-1]},
        against(problems.ridge_reference(np.c_[X, site[:, None] == sites[1:]], y)),
    )


@case("file: a folder of ten Parquet files against polars-ds, 4e5 x 12", 1.1, 4 * 10**5, 10, 0)
@case("file: a folder of ten Parquet files against polars-ds, 3e4 x 12", 1.1, 3 * 10**4, 10, 0)
@case("file: a folder of forty Parquet files against polars-ds, 5e4 x 12", 1.1, 5 * 10**4, 40, 0)
@case("file: Parquet with nulls against polars-ds, 2e5 x 12", 1.1, 2 * 10**5, 1, 0.01)
def in_parts(rows, count, share_of_nulls):
    """Any nulls are in every other column."""
    import polars as pl
    import polars_ds

    (X, y), folder = problems.noise(rows, 12), _temporary("parquet").parent
    X[:, ::2][np.random.default_rng(1).random((rows, 6)) < share_of_nulls] = np.nan
    for number, part in enumerate(polars_frame(X, y).fill_nan(None).iter_slices(rows // count)):
        part.write_parquet(folder / f"part{number}.parquet")
    options = {"add_bias": True, "null_policy": "skip" if share_of_nulls else "raise"}
    fit = polars_ds.lin_reg(*(f"x{j}" for j in range(12)), target="y", **options)
    complete = ~np.isnan(X).any(axis=1)
    return Race(
        lambda: lw.ols("y ~ .", folder).slopes,
        {"polars-ds": lambda: pl.read_parquet(folder).select(fit).item().to_numpy()[:-1]},
        against(problems.ridge_reference(X[complete], y[complete])),
    )


@case("file: whole process, 40 MB of CSV", 1.1, "polars-ds", _POLARS_DS, 2 * 10**5)
@case("file: whole process, CSV, against polars-ds", 1.1, "polars-ds", _POLARS_DS)
@case("file: whole process, CSV, against pandas", 4, "pandas + statsmodels", _PANDAS)
def whole_process(peer, script, rows=2 * 10**6):
    (path, slopes), peaks = _file("csv", rows), _Peaks()
    ours = _process("leastwise", peaks, COMMAND, "ols", "y ~ .", path, "--json")
    return Race(
        ours,
        {peer: _process(peer, peaks, sys.executable, "-c", script, path)},
        against(slopes),
        notes=[peaks],
    )


@case("file: 5 GB of Parquet", 0, "parquet", 18)
@case("file: 5 GB of CSV", 0, "csv", 14)
def large(suffix, copies):
    (path, slopes), peaks = _file(suffix, copies=copies), _Peaks()
    ours = _process("leastwise", peaks, COMMAND, "ols", "y ~ .", path, "--json")
    return Race(ours, {}, against(slopes), notes=[f"{os.path.getsize(path) / 1e9:.1f} GB", peaks])


@case("file: start-up, a small CSV", 0)
def small_file():
    path, slopes = _file("csv", rows=100)
    return Race(
        _process("leastwise", {}, COMMAND, "ols", "y ~ .", path, "--json"), {}, against(slopes)
    )


@case("file: start-up, --help", 0)
def help_text():
    return Race(
        lambda: subprocess.check_output([COMMAND, "--help"]),
        {},
        lambda text: 16 * (b"Example" in text),
    )
