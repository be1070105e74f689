"""Linear regression that is right to the last digits and runs at the speed of the machine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from leastwise import forks  # noqa: F401  It must see any fork, also one before the first fit.
from leastwise.errors import FitWarning, InputError

if TYPE_CHECKING:
    from leastwise.api.absolute import lad, quantile
    from leastwise.api.gaussian import bayes, ols, pcr, ridge
    from leastwise.api.total import tls
    from leastwise.data.files.scan import scan
    from leastwise.results.comparison import compare
    from leastwise.results.fit import Fit
    from leastwise.results.storage import load
    from leastwise.solvers.prior import Prior

__version__ = "0.1.0"
__all__ = [
    "Fit",
    "FitWarning",
    "InputError",
    "Prior",
    "bayes",
    "compare",
    "lad",
    "load",
    "ols",
    "pcr",
    "quantile",
    "ridge",
    "scan",
    "tls",
]

# Loaded on first use, so that importing the package, or asking for --help, does not wait for Numba.
_HOMES = {
    **dict.fromkeys(("ols", "ridge", "bayes", "pcr"), "api.gaussian"),
    **dict.fromkeys(("lad", "quantile"), "api.absolute"),
    "load": "results.storage",
    "scan": "data.files.scan",
    "tls": "api.total",
    "Prior": "solvers.prior",
    "compare": "results.comparison",
    "Fit": "results.fit",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'leastwise' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"leastwise.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
