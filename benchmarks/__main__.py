"""Run every case whose name holds one of the given words, each in a process of its own."""

import compileall
import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path

import leastwise
from benchmarks.harness import CASES, run_case

# Importing each registers its cases.
_MODULES = (
    "least_squares",
    "categories",
    "clusters",
    "groups",
    "effects",
    "instruments",
    "shrinkage",
    "lasso",
    "latent",
    "quantiles",
    "robust",
    "correlated",
    "total",
    "everyday",
    "limits",
    "files",
    "firstuse",
    "sparse",
    "distributed",
)


def main(words):
    for module in _MODULES:
        import_module(f"benchmarks.{module}")
    if words[:1] == ["--case"]:
        warnings.simplefilter("ignore")
        return 0 if run_case(words[1]) else f"WRONG ANSWER in {words[1]}"
    compileall.compile_dir(Path(leastwise.__file__).parent, quiet=1)  # As an install would.
    chosen = [name for name in CASES if not words or any(word in name for word in words)]
    command = [sys.executable, "-m", "benchmarks", "--case"]
    return max((subprocess.run([*command, name]).returncode for name in chosen), default=0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
