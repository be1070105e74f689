"""pyfixest has no build for Python 3.15, so it runs in a process of its own and times itself."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import SelfTimed

# Made by `make bench`.
_PYTHON = Path(__file__).parents[1] / ".venv-3.14" / "bin" / "python"
_SCRIPT = """
import sys, time, warnings
import pandas, pyfixest

warnings.simplefilter("ignore")
file, formula, *terms = sys.argv[1:]
data, times = pandas.read_parquet(file), []
for _ in range(3):  # The first call is cold, as it is for the other contenders.
    start = time.perf_counter()
    errors = pyfixest.feols(formula, data, vcov="HC1").se()[terms]
    times.append(time.perf_counter() - start)
print(min(times), *errors)
"""


def pyfixest_peer(formula, data, terms):
    """A contender that gives the HC1 standard errors of some terms."""

    def run():
        if not _PYTHON.exists():
            raise ImportError("it needs python3.14 on the PATH when `make bench` is run")
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "data.parquet")
            data.to_parquet(file)
            command = [_PYTHON, "-I", "-c", _SCRIPT, file, formula, *terms]
            output = subprocess.check_output(command, text=True)
        seconds, *answer = map(float, output.splitlines()[-1].split())
        return SelfTimed(np.array(answer), seconds)

    return run
