"""Least squares under linear equations among the coefficients."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.covariance.sandwich import robust_to_residuals
from leastwise.estimators.squares import LeastSquares
from leastwise.fitting.finish import finish
from leastwise.kernels.arrays import Floats
from leastwise.linalg.constrained import Constrained
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.summary import summarise
from leastwise.results.hypotheses import read_restrictions
from leastwise.results.solution import Solution
from leastwise.rows.block import Schema, Source
from leastwise.rows.moments import Moments
from leastwise.support.errors import InputError, Note

_EQUALS = re.compile(r"(?<![<>!])=")


def constraints_text(constraints: Any) -> str:
    """The option as one text, whose equations are set apart by commas."""
    parts = constraints if isinstance(constraints, list | tuple) else [constraints]
    if not parts or not all(isinstance(part, str) and _EQUALS.search(part) for part in parts):
        raise InputError(
            f"constraints={constraints!r} cannot be used. Write equations, as in 'a + b = 1, c = 0'. "
            "The columns of an array are x0, x1 and so on. For limits, use `bounds`."
        )
    return ", ".join(parts)


def equations_of(constraints: str, schema: Schema) -> Floats:
    """Rows [a, c] for each equation a·coef + c = 0."""
    return read_restrictions(
        constraints, schema.places(), np.zeros(1 + len(schema.predictors), bool)
    )


@dataclass(frozen=True)
class ConstrainedSquares(LeastSquares):
    """Minimises Σ w·r² over the coefficients that obey the `constraints`."""

    constraints: str = ""
    kind, title = "constrained", "Constrained least squares"
    takes_sparse = False
    no_update = "A fit with constraints cannot be updated. Fit all the rows at once."

    def solve(self, source: Source) -> Solution:
        equations, source = equations_of(self.constraints, source.schema), source.keeping()
        factor = summarise(source)
        return finish(factor, self._obeying(factor.moments, source, equations))

    @property
    def _stated(self) -> Note:
        return Note(f"The coefficients obey {self.constraints}.")

    def _obeying(self, moments: Moments, source: Source, equations: Floats) -> Estimate:
        problem = Constrained(moments, source, equations, self.collinear)
        estimate = problem.least_squares(self.known_noise)
        estimate = estimate._replace(notes=(self._stated, *estimate.notes))
        return robust_to_residuals(estimate, source, moments.tally.nobs, self.covariance, self.lags)
