"""Random draws of the coefficients from a posterior."""

import math
from numbers import Integral

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import LowRankUncertainty
from leastwise.results.statistics import Statistics
from leastwise.support.errors import InputError
from leastwise.support.limits import require_room


def posterior_draws(fit: Statistics, draws: int, seed: int) -> Floats:
    """Shape (draws, terms), from the t or normal distribution that `confint` uses."""
    for name, value, least in (("draws", draws, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or isinstance(value, bool) or value < least:
            raise InputError(f"{name}={value!r} cannot be used. Give a whole number from {least}.")
    errors, schema = fit.solution.uncertainty, fit.encoder.schema
    assert errors is not None
    require_room(draws, len(schema.base))
    random, (root, norms, _, _) = np.random.default_rng(seed), errors.inverse
    if isinstance(errors, LowRankUncertainty):
        normal = random.standard_normal((draws, len(root)))
        slopes = normal - (normal @ root) @ root.T
    else:
        slopes = random.standard_normal((draws, root.shape[1])) @ root.T
    slopes /= np.where(norms > 0, norms, np.inf)[: len(root)]
    # The level at the centre of the rows is independent of the slopes.
    centre = (schema.base + errors.origin + errors.mean)[: len(root)]
    intercept = errors.level_root * random.standard_normal(draws) - slopes @ centre
    moves = errors.scale[0] * (np.c_[intercept, slopes] if schema.intercept else slopes)
    if 0 < errors.df < math.inf:
        moves *= np.sqrt(errors.df / random.chisquare(errors.df, (draws, 1)))
    return np.where(np.isnan(fit.se), np.nan, fit.coef + moves)
