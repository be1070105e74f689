"""Linear regression that is right to the last digits and runs at the speed of the machine."""

from leastwise.support import forks  # noqa: F401  It must see any fork, also one before the first fit.
from leastwise.support.errors import FitWarning, InputError

# Lazy, so that importing the package, or asking for --help, does not wait for Numba.
lazy from leastwise.data.files.scan import scan
lazy from leastwise.estimators.bayes.estimator import BayesFit, bayes
lazy from leastwise.estimators.bayes.prior import Prior
lazy from leastwise.estimators.ols import ols
lazy from leastwise.estimators.pcr import PCRFit, pcr
lazy from leastwise.estimators.quantile.estimator import QuantileFit, lad, quantile
lazy from leastwise.estimators.ridge import RidgeFit, ridge
lazy from leastwise.estimators.tls.estimator import tls
lazy from leastwise.results.comparison import compare
lazy from leastwise.results.fit import Fit
lazy from leastwise.results.storage import load

__version__ = "0.1.0"
__all__ = [
    "BayesFit",
    "Fit",
    "FitWarning",
    "InputError",
    "PCRFit",
    "Prior",
    "QuantileFit",
    "RidgeFit",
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
