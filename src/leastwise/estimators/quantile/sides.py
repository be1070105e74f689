"""J = Σ (w·ρ'(r))²·zzᵀ for independent rows, at several quantiles in one pass.

Where the quantile is truly linear, ρ'(r)² averages q(1 - q), and J = q(1 - q)·A for A = Σ w²·zzᵀ. A
row's own side adds (1 - 2q)(b - q), where b is one below the plane and zero above, and with that J
holds where the quantile is curved. B = Σ w²·b·zzᵀ changes from one quantile to the next only by the
rows between their planes. It is summed in terms in which A is the identity.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.covariance.sandwich import sandwich
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.samples import REACH
from leastwise.kernels.arrays import Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass
from leastwise.rows.panel import chunks
from leastwise.rows.residuals import Plane, read_residuals

# With this many rows for each term on the rarer side of the plane, their pattern is half believed.
_SIGNS_PER_TERM = 5
# Errors would jump as the plane crosses a row of high leverage. So past the first of these its side
# is believed less, and only half if it is past by the second.
_ORDINARY, _SWAYING = 0.005, 0.05


class Fitted(NamedTuple):
    """The plane of a quantile. Residuals within `rounding` are on it."""

    q: float
    plane: Plane
    rounding: float


def constant_influence(size: float, block: Block) -> Floats:
    """For a sandwich that depends on the design alone."""
    return np.full((block.rows, 1), size)


def _sides(block: Block, fits: Sequence[Fitted], n: int) -> Iterator[Floats]:
    """Each row's b for each plane. It is q for a row whose side says nothing."""
    leverages = np.square(block.extras[REACH], dtype=np.float64) / n
    far = np.flatnonzero(leverages > _ORDINARY)
    belief = 1 / (1 + np.square((leverages[far] - _ORDINARY) / _SWAYING))
    for q, plane, rounding in fits:
        residuals = read_residuals(block, plane)[:, 0]
        below = (residuals < 0).astype(np.float64)
        below[np.abs(residuals, out=residuals) <= rounding] = q
        below[far] = q + belief * (below[far] - q)
        yield below


def _read_changes(
    block: Block, fits: Sequence[Fitted], n: int, centre: tuple[Floats, Floats], matrix: Floats
) -> Floats:
    """How B changes at each plane, from that of a plane below or above all the rows. The terms are
    `matrix` @ (1, x - centre)."""
    changes = np.zeros((len(fits), len(matrix), len(matrix)))
    earlier = np.full(block.rows, float(round(fits[0].q)))
    for change, below in zip(changes, _sides(block, fits, n), strict=True):
        moved = np.flatnonzero(below != earlier)
        part = block.take(moved)
        steps = (below[moved] - earlier[moved]) / part.copies()
        for rows, weights, columns in chunks(part, centre=centre):
            terms = matrix[:, 1:] @ columns[:-1]
            terms += matrix[:, :1]
            terms *= weights
            change += (terms * steps[rows]) @ terms.T
        earlier = below
    return changes


def _design_root(problem: Problem, bread: Uncertainty, weighted: bool) -> Floats:
    """R with RᵀR = A, for the terms that the fit has."""
    if not weighted:
        return np.eye(problem.terms)
    size, n = 1 / math.sqrt(problem.tally.weight), problem.tally.nobs
    influence = partial(constant_influence, size)
    middle = sandwich(bread, influence, "hc0", 0, problem.source, n, problem.terms)[0].middle
    assert middle is not None
    return np.linalg.qr(middle[0, :, -problem.terms :], mode="r") / size


def score_roots(
    problem: Problem, bread: Uncertainty, fits: Sequence[Fitted], weighted: bool
) -> dict[float, Floats]:
    """For each q, F with FᵀF = J / q(1 - q), in `bread`'s whitened terms."""
    rank, n, design = problem.terms, problem.tally.nobs, _design_root(problem, bread, weighted)
    roots = dict.fromkeys((fit.q for fit in fits), design)
    # At the median every sign has the same size, whatever the model.
    if fits := sorted((fit for fit in fits if fit.q != 0.5), key=lambda fit: fit.q):
        units = np.eye(1 + len(bread.inverse.root))
        matrix = np.linalg.solve(design.T, bread.whiten(units[0], units[1:])[-rank:])
        centre = bread.origin, bread.mean
        read = partial(_read_changes, fits=fits, n=n, centre=centre, matrix=matrix)
        changes, identity = problem.with_reach.run(Pass(read, add)), np.eye(rank)
        for (q, _, _), change in zip(fits, changes.cumsum(axis=0), strict=True):
            minority = problem.at(q).minority
            trust = minority / (minority + _SIGNS_PER_TERM * rank)
            excess = (change + (round(fits[0].q) - q) * identity) * ((1 - 2 * q) / (q * (1 - q)))
            values, axes = np.linalg.eigh(identity + trust * excess)
            roots[q] = (axes * np.sqrt(np.maximum(values, 0.0))).T @ design
    # The bread's first term is always the level, even without an intercept.
    return {q: np.pad(root, (1 - problem.whitening.intercept, 0)) for q, root in roots.items()}
