"""A fit's rows as its solver saw them: with any fixed effects taken out again."""

import numpy as np

from leastwise.results.statistics import Statistics
from leastwise.rows.block import Source
from leastwise.rows.residuals import Plane
from leastwise.support.threads import serial_blas
lazy from leastwise.data.effects import effects_in
lazy from leastwise.linalg.effects.within import absorb


def as_fitted(fit: Statistics, source: Source) -> Source:
    """The rows less the fit's effects, whose columns they must carry."""
    if fit.solution.effects is None:
        return source
    with serial_blas:
        return absorb(source, effects_in(fit.usage.options))


def plane_as_fitted(fit: Statistics) -> Plane:
    """The fit's plane through those rows."""
    plane = fit.solution.plane
    if fit.solution.effects is None:
        return plane
    return Plane(np.zeros_like(plane.origin), plane.terms)
