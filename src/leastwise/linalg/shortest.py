"""Of all the slopes that give the same fitted values, those of least norm."""

import numpy as np
from scipy import linalg

from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.rank import Dependence

# Each correction of the shortest solution gains about 16 orders of spread among the slopes.
_NULL_CORRECTIONS, _NULL_ROUNDING = 4, 8 * EPSILON


class Shortener:
    """With C the multiples in the data's units, finds the least-norm w with [I C] w = [I C] slopes."""

    def __init__(self, dependence: Dependence, norms: Floats) -> None:
        used = dependence.multiples.any(axis=1)
        self.basis, self.dependent = dependence.basis[used], dependence.dependent
        self.multiples = dependence.multiples[used] * (
            norms[self.dependent] / norms[self.basis, None]
        )
        constraint = np.vstack([np.eye(len(self.basis)), self.multiples.T])
        # Sorted rows and pivoted columns make Householder QR stable row by row, in any units.
        order = np.argsort(-np.abs(constraint).max(axis=1, initial=0.0), kind="stable")
        orthogonal, self._triangle, self._pivots = linalg.qr(
            constraint[order], mode="economic", pivoting=True
        )
        self._orthogonal = orthogonal[np.argsort(order)[len(self.basis) :]]

    def _dependent_part(self, wanted: Floats) -> Floats:
        """The dependent columns' slopes in the least-norm w with [I C] w = `wanted`."""
        solved = linalg.solve_triangular(
            self._triangle, wanted.T[self._pivots], "T", check_finite=False
        )
        return (self._orthogonal @ solved).T

    def null_part(self, excess: Floats, predictors: int) -> Floats:
        """The null part of slopes for which w_dependent - Cᵀ w_basis is `excess`.

        Shortening them and subtracting would lose it to cancellation where C is large.
        """
        solved = np.empty((len(excess), len(self.basis)))
        solved[:, self._pivots] = linalg.solve_triangular(
            self._triangle, (excess @ self._orthogonal).T, check_finite=False
        ).T
        part = np.zeros((len(excess), predictors))
        part[:, self.basis], part[:, self.dependent] = -solved, excess - solved @ self.multiples
        return part - self(part)

    def __call__(self, slopes: Floats) -> Floats:
        """Slopes are (targets, predictors)."""
        if not len(self.basis):
            return slopes
        multiples = self.multiples
        wanted = slopes[:, self.basis] + slopes[:, self.dependent] @ multiples.T
        own = self._dependent_part(wanted)
        # The solve spreads the rounding of large slopes over small ones. A null part shows where
        # w_dependent differs from Cᵀ w_basis by more than its own rounding, and is taken out.
        for _ in range(_NULL_CORRECTIONS):
            excess = own - (wanted - own @ multiples.T) @ multiples
            sizes = (np.abs(wanted) + np.abs(own) @ np.abs(multiples.T)) @ np.abs(multiples)
            excess[np.abs(excess) <= _NULL_ROUNDING * sizes] = 0.0
            if not excess.any():
                break
            own = own - (excess - self._dependent_part(excess @ multiples.T))
        # Substituting back keeps the fitted values exact, whatever error the solve had.
        shortest = slopes.copy()
        shortest[:, self.dependent], shortest[:, self.basis] = own, wanted - own @ multiples.T
        return shortest
