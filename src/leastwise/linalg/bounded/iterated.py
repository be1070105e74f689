"""The system of very many free sparse columns, which a squared penalty lets conjugate gradients solve."""

import math

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, cg

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.bounded.forms import SparseRows
from leastwise.linalg.conditioning import random_probe
from leastwise.support.errors import InputError

_TOLERANCE = 1e-12  # Of a residual, as a share of the right-hand side.
_TRIAL_STEPS, _MOST_STEPS = 1000, 10_000


class Iterated:
    """Solves (XᵀX + diag(ridge)) w = b for the `free` columns. No eigenvalue is below the least
    ridge, so a small residual bounds the error."""

    def __init__(self, form: SparseRows, free: Array, ridge: Floats) -> None:
        columns, means = form.columns[free], form.means[free]

        def times(slopes: Floats) -> Floats:
            centring = form.weight * (means @ slopes) * means
            return columns @ (slopes @ columns) - centring + ridge * slopes

        self._matrix = LinearOperator((len(free), len(free)), times, dtype=float)
        self._scaling = diags_array(1 / (1 + ridge))
        # The share of its fitted values by which a solution may miss.
        self.contraction = _TOLERANCE * math.sqrt((len(free) + ridge.max()) / ridge.min())

    def _attempt(self, side: Floats, steps: int) -> tuple[Floats, int]:
        return cg(self._matrix, side, rtol=_TOLERANCE, maxiter=steps, M=self._scaling)

    def converges(self) -> bool:
        """Whether a problem that has every direction in it is solved quickly."""
        return not self._attempt(random_probe(self._matrix.shape[0]), _TRIAL_STEPS)[1]

    def __call__(self, sides: Floats) -> Floats:
        """The solution for each right-hand side along the last axis."""
        if sides.ndim > 1:
            return np.array([*map(self, sides)])
        slopes, failure = self._attempt(sides, _MOST_STEPS)
        if failure:
            raise InputError(
                "The iterative solve for the free slopes did not converge, because their columns are "
                "so nearly dependent. Give a larger alpha."
            )
        return slopes
