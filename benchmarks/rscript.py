"""Peers in R, timed inside R so that starting it and reading the data are not counted."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import SelfTimed

_SCRIPT = """
if (!requireNamespace("{package}", quietly = TRUE)) quit(status = 3)
values <- matrix(readBin("{file}", "double", {rows} * {columns}), {rows})
X <- values[, -1]; y <- values[, 1]; design <- cbind(1, X)
{setup}
calls <- 0; start <- unclass(Sys.time())
repeat {{
  answer <- suppressWarnings({code}); calls <- calls + 1
  seconds <- unclass(Sys.time()) - start  # A difftime takes as long as a small fit.
  if (seconds > 0.3) break
}}
cat(sprintf("%.17g", c(seconds / calls, answer)))
"""


def fixest_peer(call, answer, data, text=()):
    """`call` is feols on the frame `d`, and `answer` reads its result `m`. Columns of whole numbers
    are integers there, or else `text`. A few rows go first, as R is slow to load what it calls."""
    label = {name: 'paste0("id", v)' if name in text else "v" for name in data.select_dtypes(int)}
    setup = [
        f"d <- setNames(data.frame(values), c({', '.join(map(repr, data.columns))}))",
        "rm(X, y, design, values); fixest::setFixest_nthreads(0); fixest::setFixest_notes(FALSE)",
        *(f"v <- as.integer(d${name}); d${name} <- {own}" for name, own in label.items()),
        f"fit <- function(d) {{ m <- fixest::{call}; {answer} }}",
        "invisible(capture.output(try(suppressMessages(fit(d[rep(1:1000, 2), ])), silent = TRUE)))",
    ]
    values = data.to_numpy(float)
    return r_peer("fixest", "fit(d)", values[:, 1:], values[:, 0], "\n".join(setup))


def r_peer(package, code, X, y, setup=""):
    """A contender that evaluates `code`, which may use X, y and `design` (X with a column of ones).
    `setup` runs first, and is not timed."""

    def run():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "values.bin")
            np.c_[y, X].T.tofile(file)
            shape = {"rows": len(y), "columns": X.shape[1] + 1}
            script = _SCRIPT.format(
                package=package, code=code, setup=setup, file=file.as_posix(), **shape
            )
            result = subprocess.run(["Rscript", "-"], input=script, capture_output=True, text=True)
        if result.returncode == 3:
            raise ImportError(f"R has no package {package}")
        result.check_returncode()
        seconds, *answer = map(float, result.stdout.split())
        return SelfTimed(np.array(answer), seconds)

    return run
