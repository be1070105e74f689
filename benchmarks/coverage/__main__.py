"""Print the table of coverage: `python -m benchmarks.coverage [TOPIC ...]`. Each topic is a module here."""

import pkgutil
import sys
import warnings
from importlib import import_module

from benchmarks import coverage
from benchmarks.coverage.harness import HEADER, table_row


def main(topics):
    warnings.simplefilter("ignore")
    modules = [module.name for module in pkgutil.iter_modules(coverage.__path__)]
    print(HEADER)
    for topic in topics or [name for name in modules if name not in ("__main__", "harness")]:
        for design in import_module(f"benchmarks.coverage.{topic}").DESIGNS:
            print(table_row(design), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
