"""The first fit after installing, when no kernel is compiled. It should take under 4 s."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import problems
from benchmarks.files import COMMAND
from benchmarks.harness import Race, against, case


@case("first use: a cold cache, ols on a CSV of 1000 x 10", 0)
def cold_cache():
    X, y = problems.noise(1000, 10)
    header = ",".join(["y", *(f"x{j}" for j in range(10))])

    def first_fit():
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "small.csv")
            np.savetxt(file, np.c_[y, X], "%.17g", ",", header=header, comments="")
            command = [COMMAND, "ols", "y ~ .", file, "--json"]
            printed = subprocess.check_output(command, env=os.environ | {"NUMBA_CACHE_DIR": folder})
        return json.loads(printed)["coef"][1:]

    check = against(problems.ridge_reference(X, y))
    return Race(first_fit, {}, check, notes=["the target is under 4 s"])
