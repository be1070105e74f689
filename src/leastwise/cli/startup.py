"""Settings for the whole process, which the command may make and a library may not."""

import sys
from importlib import util
lazy import ctypes

# SciPy copies every name in NumPy, which would load these: a tenth of the command's start-up.
_SELDOM_USED = ("f2py", "testing")
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, with sizes that hold a few chunks of a file.
_MALLOC_SETTINGS = {-1: 2**26, -3: 2**25}


def defer_unused_modules() -> None:
    """Let some of NumPy's modules load only if something uses them."""
    for short in _SELDOM_USED:
        name = f"numpy.{short}"
        if name not in sys.modules and (spec := util.find_spec(name)) and spec.loader:
            spec.loader = util.LazyLoader(spec.loader)
            module = sys.modules[name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(sys.modules["numpy"], short, module)


def reuse_freed_memory() -> None:
    """glibc would hand each chunk's memory back to the system, and fault it in again for the next.
    That is a tenth of the time that a large text file takes."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for setting, size in _MALLOC_SETTINGS.items():
            mallopt(setting, size)
