"""How far from a model of components a new sample may lie, if it is like those that were fitted.

The rows of X are taken to be normal. Formulas give both limits where the components stand clear of
the noise. Components that were chosen partly by chance treat new samples differently, so the
formulas are tried on held-out samples, and corrected if they fail there. That needs no rows: any
rotation of normal rows is as likely as the rows themselves, and the moments give every rotation.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.spectrum import decompose
from leastwise.rows.moments import SAFE_NORM
from leastwise.support.errors import InputError

# A tenth of the rows are held out at a time, until there are about this many samples.
_FOLDS, _SAMPLES, _MOST_REFITS, _MOST_HELD = 10, 1000, 200, 250
# They show whether this share is under a limit to about 0.007. Other levels take the same correction.
_TRIED_LEVEL, _CONVINCING = 0.95, 3.0


class Training(NamedTuple):
    """The fitted rows in the coordinates of X's SVD, with `freedom` rows left after centring.
    `choose` takes singular values and Uᵀy, and gives each component's scores at unit length."""

    values: Floats
    image: Floats
    leftover: Floats  # The norm of the rest of each target.
    freedom: int
    choose: Callable[[Floats, Floats], Floats]


def hotelling(count: int, freedom: int, level: float) -> float:
    """The limit of a new sample's T² along `count` fixed directions, if centring cost nothing."""
    spare = freedom - count + 1
    return count * freedom / spare * special.fdtri(count, spare, level) if count else 0.0


class _Law(NamedTuple):
    """Of the distances of a new sample, if centring cost nothing.

    T² is a multiple of F. Q is a sum of χ² variables, for which a shifted F with the same three
    `cumulants` stands in. Jackson and Mudholkar take those from the fitted residuals as they are.
    Here they are a new sample's, which differ much when rows are few.
    """

    components: int
    freedom: int
    cumulants: tuple[float, float, float]

    def limits(self, level: float) -> Floats:
        count, freedom, (mean, variance, third) = self
        spare = freedom - count
        t2 = hotelling(count, freedom, level)
        if spare < 1:  # The components pass through every row, so no residual was seen.
            return np.array([t2, math.nan])
        if not variance > 0:
            return np.array([t2, mean])
        leverage = 1 + count / max(spare - 1, 1)
        variance += mean**2 * count * freedom / spare**3 / leverage**2  # It varies too.
        third = max(third, variance**2 / mean)
        shift, shape = mean - variance**2 / third, variance**3 / third**2
        q = leverage * (shift + (mean - shift) * special.fdtri(shape, shape * spare, level))
        return np.array([t2, q])


def _law(values: Floats, scores: Floats, freedom: int) -> _Law:
    n = freedom - len(scores)
    residuals = np.diag(values) - scores.T @ (scores * values)
    if n < 1 or len(scores) == len(values) or np.square(residuals).sum() < EPSILON**2:
        return _Law(len(scores), freedom, (0.0, 0.0, 0.0))
    covariance = residuals.T @ residuals / n
    a = float(covariance.trace())
    if n < 3:
        return _Law(len(scores), freedom, (a, a**2, a**3))
    # A covariance's eigenvalues are spread more widely than Σ's. These estimates of the traces of
    # Σ² and Σ³ are unbiased.
    b, c = np.square(covariance).sum(), (covariance * (covariance @ covariance)).sum()
    second = (b - a**2 / n) * n**2 / ((n - 1) * (n + 2))
    third = (c - 3 * a * b / n + 2 * a**3 / n**2) * n**4 / ((n - 1) * (n - 2) * (n + 2) * (n + 4))
    return _Law(len(scores), freedom, (a, float(second), float(third)))


def _rotated_rows(random: np.random.Generator, count: int, used: int, freedom: int) -> Floats:
    """`count` random orthonormal columns of length `freedom`. Past the first `used` rows only their
    products matter, and Bartlett's triangle has the same."""
    rest = min(freedom - used, count)
    triangle = np.triu(random.normal(size=(rest, count)))
    np.fill_diagonal(triangle, np.sqrt(random.chisquare(float(freedom - used) - np.arange(rest))))
    return np.linalg.qr(np.vstack([random.normal(size=(used, count)), triangle]))[0]


def _held_out(training: Training, count: int, random: np.random.Generator) -> tuple[Floats, Floats]:
    """T² and Q of `count` samples, and beside each its limit in a model of the others."""
    values, image, leftover, freedom, choose = training
    rank = len(values)
    rows = np.block(
        [[np.diag(values), image], [np.zeros((len(leftover), rank)), np.diag(leftover)]]
    )
    rows = rows[:freedom]
    turn = _rotated_rows(random, count, len(rows), freedom)
    held = turn[: len(rows)].T @ rows
    others = np.pad(rows, [(0, len(turn) - len(rows)), (0, 0)]) - turn @ held
    left, values, right = (part[..., : freedom - count] for part in decompose(others[:, :rank]))
    basis = choose(values, left.T @ others[:, rank:])
    scores = held[:, :rank] @ right @ (basis / values).T
    missed = held[:, :rank] - scores @ (basis * values) @ right.T
    distances = (freedom - count) * np.square(scores).sum(axis=1), np.square(missed).sum(axis=1)
    limits = _law(values, basis, freedom - count).limits(_TRIED_LEVEL)
    return np.column_stack(distances), np.tile(limits, (count, 1))


def _corrections(training: Training, law: _Law) -> Floats:
    """What each formula is multiplied by: one, unless held-out samples convincingly disagree."""
    count, corrections = min(math.ceil(training.freedom / _FOLDS), _MOST_HELD), np.ones(2)
    if not 0 < law.components < min(len(training.values), training.freedom - count):
        return corrections
    random, refits = np.random.default_rng(0), min(math.ceil(_SAMPLES / count), _MOST_REFITS)
    distances, limits = np.hstack([_held_out(training, count, random) for _ in range(refits)])
    chance = math.sqrt(_TRIED_LEVEL * (1 - _TRIED_LEVEL) / len(distances))
    fails = np.abs((distances <= limits).mean(axis=0) - _TRIED_LEVEL) > _CONVINCING * chance
    own = law.limits(_TRIED_LEVEL)
    for j in np.flatnonzero(fails & (limits > 0).all(axis=0) & (own > 0)):
        # A formula that fails may also be wrong about what a few more rows change.
        ratios = distances[:, j] / np.minimum(limits[:, j], own[j])
        corrections[j] = np.quantile(ratios, _TRIED_LEVEL)
    corrections[0] = max(corrections[0], 1.0)  # Hotelling's familiar limit stays where it is safe.
    return corrections


class Limits:
    """The limits of T² and of Q, in the squared units of the singular values."""

    def __init__(self, training: Training) -> None:
        self._unit = math.hypot(*training.values) or 1.0
        training = training._replace(values=training.values / self._unit)
        scores = training.choose(training.values, training.image)
        self._law = _law(training.values, scores, training.freedom)
        self._corrections = _corrections(training, self._law)

    def at(self, level: float) -> Floats:
        if not 1 / SAFE_NORM < self._unit < SAFE_NORM:
            raise InputError(
                "In these units Q, a sum of squares of X, lies beyond the range of float64. "
                "Rescale X, or pass standardize=True."
            )
        t2, q = self._law.limits(level) * self._corrections
        rounding = EPSILON / max(self._law.freedom, 1)  # Of Q, which must not count as a misfit.
        return np.array([t2, np.maximum(q, rounding) * self._unit**2])
