"""Run every case whose name holds one of the given words, each in a process of its own."""

import compileall
import subprocess
import sys
import warnings
from pathlib import Path

import leastwise
from benchmarks import distributed,
    files, least_squares, quantiles, shrinkage, sparse, total  # noqa: F401  They register their cases.
from benchmarks.harness import CASES, run_case


def main(words):
    if words[:1] == ["--case"]:
        warnings.simplefilter("ignore")
        return 0 if run_case(words[1]) else f"WRONG ANSWER in {words[1]}"
    compileall.compile_dir(Path(leastwise.__file__).parent, quiet=1)  # As an install would.
    chosen = [name for name in CASES if not words or any(word in name for word in words)]
    command = [sys.executable, "-m", "benchmarks", "--case"]
    return max((subprocess.run([*command, name]).returncode for name in chosen), default=0)


sys.exit(main(sys.argv[1:]))
