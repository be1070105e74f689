"""How a row's held-out residual changes when the other rows are standardised without it.

Leaving out a row of weight w changes the variance of column j, and so its penalty, by the factor

    1 - δⱼ = (1 - shareⱼ) / (1 - w / Σ w)

where shareⱼ is the row's part of the column's sum of squares. Write A = ZᵀWZ + αI for the
standardised columns Z, and z for the row. On the columns that move, Woodbury's identity gives

    m = (δ⁻¹ - αA⁻¹)⁻¹ αA⁻¹z        r → r - m·slopes        1 - h → 1 - h - w·m·A⁻¹z
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.spectrum import Spectrum
from leastwise.rows.moments import Moments
from leastwise.rows.survey import HIGH, LOW

# Up to this many values in X, every move is followed, which takes some hundredths of a second.
EXACT_CELLS = 10_000
# In larger data, small moves are left alone: the least that is followed lies between these.
_LEAST_MOVE = 1 / 32, 1 / 4
# A row with a move this large may decide the score, so all of its moves are followed, unless V has
# more than this many cells.
_DECISIVE_MOVE, _MOST_CELLS = 0.9, 100_000
# A row that leaves less than this of a column's sum of squares would cost the update its digits.
_LEAST_REMAINDER = 1e-4
# So could a row that has more than this share of all the weight.
_HEAVY = 0.5
# Conjugate gradients stop at this squared relative error, just above their rounding.
_CONVERGED, _MOST_STEPS = 1e-14, 2000
_FEW_COLUMNS = 8  # Up to here it is quicker to form αA⁻¹ than to apply it through V.
_BATCH_CELLS = 2**16  # Of each working array, which should stay in the cache.


class Moves(NamedTuple):
    """What some rows do to the variances of the `columns` that any of them could move."""

    columns: Array
    directions: Floats  # Those columns' rows of V.
    sizes: Floats  # δ, (rows, columns), and zero where it is left alone.
    dominated: Array  # Where the row is all but the column's only variation, and δ is not given.
    heavy: Array  # The rows for which no δ is given at all.


class Rescaling(NamedTuple):
    """A standardised ridge path, as the update needs it."""

    spectrum: Spectrum
    shrinkage: Floats  # g, (rank, alphas).
    filters: Floats  # f = 1 - g.
    slopes: Floats  # Vᵀ slopes, (rank, alphas, targets).
    reach: Floats  # The largest z² in each column.
    weight: float
    least: float  # The least |δ| that is followed.

    def moves(self, u: Floats, one_copy: Floats, level: Floats) -> Moves:
        """The moves of rows of U, shape (rows, rank), whose weights are `one_copy`. The intercept or
        the fixed effects give them the leverage `level`."""
        heavy = one_copy > _HEAVY * self.weight
        part = np.where(heavy, 0.0, one_copy / self.weight)
        lever = part / np.where(heavy, 1.0, 1 - level)
        # δ lies between -part / (1 - part) and the share.
        farthest = np.maximum(lever.max() * self.reach, part.max() / (1 - part.max()))
        thorough = farthest.max() > _DECISIVE_MOVE and len(farthest) * u.shape[1] <= _MOST_CELLS
        columns = np.flatnonzero((farthest > self.least) | thorough)
        directions = _rows_of_v(self.spectrum, columns)
        remainders = 1 - lever[:, None] * ((u * self.spectrum.values) @ directions.T) ** 2
        sizes, dominated = 1 - remainders / (1 - part[:, None]), remainders < _LEAST_REMAINDER
        sizes[dominated] = 0.0
        decisive = thorough & (sizes > _DECISIVE_MOVE).any(axis=1, keepdims=True)
        sizes[(np.abs(sizes) <= self.least) & ~decisive] = 0.0
        return Moves(columns, directions, sizes, dominated, heavy)

    def update(
        self, moves: Moves, u: Floats, one_copy: Floats, residuals: Floats, slack: Floats
    ) -> None:
        """Change r, shape (rows, alphas, targets), and 1 - h, shape (rows, alphas), in place."""
        counts = np.count_nonzero(moves.sizes, axis=1)
        rank, alphas, targets = self.slopes.shape
        for count in np.unique(counts[counts > 0]).tolist():
            alike = np.flatnonzero(counts == count)
            step = max(_BATCH_CELLS // (count * max(rank, alphas * targets)), 1)
            for rows in np.split(alike, range(step, len(alike), step)):
                places = np.nonzero(moves.sizes[rows])[1].reshape(len(rows), count)
                directions, sizes = moves.directions[places], moves.sizes[rows[:, None], places]
                along, values = directions * u[rows, None], self.spectrum.values[:, None]
                pulls = _times(along, self.shrinkage * values)
                m = _solve(self._penalty_share(directions), sizes[:, :, None], pulls)
                residuals[rows] -= np.einsum("rja,rjat->rat", m, _times(directions, self.slopes))
                slack[rows] -= one_copy[rows, None] * _dot(m, _times(along, self.filters / values))

    def _penalty_share(self, directions: Floats) -> Callable[[Floats], Floats]:
        """Multiplies by αA⁻¹ = I - V diag(f) Vᵀ, on each row's columns and at each α."""
        count = directions.shape[1]
        if count > _FEW_COLUMNS:
            return lambda x: x - directions @ (self.filters * (directions.mT @ x))
        fitted = _times(directions[:, :, None] * directions[:, None], self.filters)
        return partial(np.einsum, "rija,rja->ria", np.eye(count)[:, :, None] - fitted)


def rescaling(
    spectrum: Spectrum,
    moments: Moments,
    shrinkage: Floats,
    filters: Floats,
    image: Floats,
) -> Rescaling:
    """The update for a path whose targets have Uᵀy = `image`."""
    tally, count = moments.tally, moments.predictors
    extremes = (moments.survey[[LOW, HIGH]] - moments.origin - moments.mean)[:, :count]
    reach = np.square(extremes / spectrum.scales).max(axis=0)
    least = 0.0
    if tally.rows * count > EXACT_CELLS:
        # Normal columns seldom give a row a z² over 2·ln(p), so they cost nothing.
        least = float(np.clip(2 * math.log(count) / tally.nobs, *_LEAST_MOVE))
    slopes = (filters / spectrum.values[:, None])[:, :, None] * image[:, None]
    return Rescaling(spectrum, shrinkage, filters, slopes, reach, tally.weight, least)


def _rows_of_v(spectrum: Spectrum, columns: Array) -> Floats:
    if spectrum.rows is None:
        return spectrum.directions()[columns]
    return spectrum._replace(rows=spectrum.rows[:, columns]).directions()


def _times(first: Floats, second: Floats) -> Floats:
    return np.tensordot(first, second, axes=1)


def _dot(first: Floats, second: Floats) -> Floats:
    return np.einsum("rja,rja->ra", first, second)


def _solve(multiply: Callable[[Floats], Floats], sizes: Floats, pulls: Floats) -> Floats:
    """m = (δ⁻¹ - B)⁻¹a for each row and α, where `multiply` applies B, and a is `pulls`.

    m = δ(a + t), where (B⁻¹ - δ)t = δa. That system is positive definite, and conjugate gradients
    preconditioned by B never need B⁻¹: `source` is the vector that B takes to `direction`.
    """
    missed = source = sizes * pulls
    correction = direction = multiply(missed)
    found, enough = np.zeros_like(pulls), _CONVERGED * _dot(missed, missed)
    error = _dot(missed, correction)
    for _ in range(_MOST_STEPS):
        image = source - sizes * direction
        curvature = _dot(direction, image)
        active = (error > enough) & (curvature > 0)
        if not active.any():
            return sizes * (pulls + found + correction)
        step = np.divide(error, curvature, out=np.zeros_like(error), where=active)[:, None]
        found += step * direction
        missed = missed - step * image
        correction = multiply(missed)
        earlier, error = error, _dot(missed, correction)
        turn = np.divide(error, earlier, out=np.zeros_like(error), where=active)[:, None]
        direction, source = correction + turn * direction, missed + turn * source
    raise np.linalg.LinAlgError("Leave-one-out did not converge. Choose alpha with `folds`.")
