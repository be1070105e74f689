"""A type checker accepts what the manual shows, and catches names that do not exist."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
# A line that must be reported says how.
PROGRAM = """
from pathlib import Path

import dask.array as da
import numpy as np
import polars as pl

import leastwise as lw

X, y = np.ones((9, 2)), np.ones(9)
frame = pl.DataFrame({"x": y, "y": y})
for data in (frame, frame.lazy(), Path("a.csv"), "a.csv", ["a.csv"], lw.scan("a.csv")):
    lw.ols("y ~ x", data, weights="w", cov_type="hc1", missing="drop", collinear="raise")
lw.ols("y ~ x", data={"x": [1, 2], "y": y}, cluster=["a", "b"], sigma=0.5)
lw.ols("y ~ x", (frame for _ in range(2)), counts=frame["x"])
lw.ols(da.ones((9, 2)), da.ones(9))
lw.ols([[1, 2.5]], [1], cluster=np.array(["a"]))
lw.pcr(X, y, k=range(1, 3), folds=5, rule="1se", weights=y).explained_variance
lw.bayes(X, y, prior=lw.bayes(X, y, prior=lw.Prior(0, sd=1)).posterior)
lw.tls(X, y, sigma_x={"x0": 0.1, "x1": y}, sigma_y=1)
lw.quantile("y ~ x", frame, q=0.9, cluster="firm")
fit: lw.RidgeFit = lw.ridge(X, y, alpha=[1, 10.0], folds="site", sigma=1, intercept=False)
fit.alpha, lw.ridge(X, y).alpha, lw.load("model.json").coef, lw.__version__
lw.ols("y ~ x", frame, by="firm", weights="w").keys, lw.tls(X, y, by=[y, y])[1, 1].coef
lw.quantile("y ~ x", frame, by=["a", "b"]).reasons, lw.ridge(X, y, by=None).alpha
lw.ols(X, y, window=250, min_rows=9).keys, lw.ridge(X, y, window="90d", time=y).keys
lw.ols(X, y, ar=1, time=y).rho, lw.ols(X, y, bounds=(0, None)).at_bounds

lw.ols(X, y, ar=1, by=y).rho  # attr-defined
lw.ridge(X, y, by=y).alpha  # attr-defined
lw.ols(X, y).alpha  # attr-defined
lw.ridge(X, y).k  # attr-defined
lw.nothing  # attr-defined
lw.ols(X, y, alpha=1)  # call-overload
lw.ridge(X, y, cluster="firm")  # call-overload
lw.ridge(X, y, missing="skip")  # call-overload
lw.ols(X, y, cov_type="hc9")  # call-overload
lw.ols(object(), y)  # call-overload
"""


def test_mypy_reports_just_the_mistakes(tmp_path, monkeypatch, cache):
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.setenv("MYPYPATH", str(ROOT / "src"))
    monkeypatch.setenv("MYPY_CACHE_DIR", str(cache.mkdir("mypy")))
    command = [sys.executable, "-m", "mypy", "--no-implicit-reexport", tmp_path / "program.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = re.findall(r"(?m)program\.py:(\d+): error: .*\[([\w-]+)\]$", report)
    lines = enumerate(PROGRAM.splitlines(), start=1)
    assert found == [(str(n), line.split("# ")[1]) for n, line in lines if "# " in line], report
