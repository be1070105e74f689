"""How far a new method reads from a reference, at chosen levels: the curve less the line y = x."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from leastwise.data.converting import as_array
from leastwise.data.formula.inverse import undo
from leastwise.results.calibration.curve import Curve
from leastwise.results.curves import own_units
from leastwise.results.distributions import critical_value, two_sided
from leastwise.results.statistics import Statistics
from leastwise.support.errors import InputError


def bias_table(fit: Statistics, at: ArrayLike, level: float) -> pd.DataFrame:
    """A row for each level, in the columns' own units."""
    curve, x = Curve(fit, "bias"), np.ravel(as_array("at", at))
    if x.dtype.kind not in "iuf" or not x.size or not np.isfinite(x).all():
        raise InputError(f"at must hold numbers: the levels of {curve.column!r} to compare at.")
    x, steps = x.astype(float), own_units(fit)
    if curve.design and not steps and curve.design.formula.responses[0].node.operation != "column":
        raise InputError(f"bias cannot undo {fit.targets[0]!r}. Fit the method's own column.")
    heights, (se, df) = curve.heights(x), curve.spread(x)
    half = critical_value(level, df) * se
    bias, low, high = np.array(undo(steps, heights, heights - half, heights + half)) - x
    with np.errstate(all="ignore"):
        pvalue = two_sided(fit._ratios(heights - curve.as_response(x), se), df)
        se = (high - low) / (2 * critical_value(level, df)) if steps else se
        percent = np.where(x == 0, np.nan, 100 * bias / x)
    columns = {"value": bias, "se": se, "low": low, "high": high, "percent": percent}
    columns["pvalue"] = pvalue if fit.spec.inference == "tests" else pvalue * np.nan
    return pd.DataFrame(columns, pd.Index(x, name=curve.column))
