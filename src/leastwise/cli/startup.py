"""Settings for the whole process, which the command may make and a library may not."""

import os
import sys
from importlib import import_module, util
lazy import ctypes

# SciPy copies every name in NumPy, which would load these.
_SELDOM_USED = ("f2py", "testing")
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, with sizes that hold a few chunks of a file.
_MALLOC_SETTINGS = {-1: 2**26, -3: 2**25}


def load_numpy() -> None:
    """Import NumPy with no more of its work than a command needs."""
    if "numpy" in sys.modules:  # The process belongs to some other program.
        return
    # OpenBLAS's new threads would spin for a tenth of a second, and slow the imports by as much.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    numpy = import_module("numpy")
    for short in _SELDOM_USED:
        name = f"numpy.{short}"
        if name not in sys.modules and (spec := util.find_spec(name)) and spec.loader:
            spec.loader = util.LazyLoader(spec.loader)
            module = sys.modules[name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(numpy, short, module)


def reuse_freed_memory() -> None:
    """glibc would hand each chunk's memory back to the system, and fault it in again for the next.
    That is a tenth of the time that a large text file takes."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for setting, size in _MALLOC_SETTINGS.items():
            mallopt(setting, size)
