"""Linear regression that is right to the last digits and runs at the speed of the machine."""

from typing import TYPE_CHECKING

from leastwise import catalogue
from leastwise.support import forks, registry  # noqa: F401  `forks` must see every fork.
from leastwise.support.errors import FitWarning, InputError
from leastwise.support.version import __version__ as __version__

# Lazy, so that importing the package, or asking for --help, does not wait for Numba.
lazy from leastwise.data.files.scan import scan
lazy from leastwise.results.assay.run import calibrate
lazy from leastwise.results.comparison import compare
lazy from leastwise.results.fit import Fit
lazy from leastwise.results.fits import Fits, load
lazy from leastwise.results.nesting import anova

__all__ = [
    "Fit",
    "FitWarning",
    "Fits",
    "InputError",
    "anova",
    "calibrate",
    "compare",
    "load",
    "scan",
]
__all__ += catalogue.__all__

if TYPE_CHECKING:
    from leastwise.catalogue import *  # noqa: F403  If it ran, it would load every estimator.
else:

    def __getattr__(name: str) -> object:
        if name in registry.ESTIMATORS:
            globals()[name] = registry.ESTIMATORS[name].load()
        elif name in catalogue.__all__:
            globals()[name] = getattr(catalogue, name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *registry.ESTIMATORS})
