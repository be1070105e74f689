"""Work that the command need not do before it fits."""

import sys
from importlib import util

# SciPy copies every name in NumPy, which would load these: a tenth of the command's start-up.
_SELDOM_USED = ("f2py", "testing")


def defer_unused_modules() -> None:
    """Let some of NumPy's modules load only if something uses them."""
    for short in _SELDOM_USED:
        name = f"numpy.{short}"
        if name not in sys.modules and (spec := util.find_spec(name)) and spec.loader:
            spec.loader = util.LazyLoader(spec.loader)
            module = sys.modules[name] = util.module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(sys.modules["numpy"], short, module)
