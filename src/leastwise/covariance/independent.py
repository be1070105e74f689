"""The middle of the sandwich for independent rows: Σ uuᵀ, which is HC0 to HC3."""

from collections.abc import Callable
from functools import partial
from operator import add

import numpy as np
from scipy.linalg import lapack

from leastwise.covariance.leverage import read_leverage
from leastwise.covariance.scoring import (
    Scoring,
    pulls_of,
    triangles,
    whitener_of,
)
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.conditioning import invert_triangle, spectral_norm
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.gram import read_gram
from leastwise.rows.householder import read_moments
from leastwise.rows.panel import chunks
from leastwise.rows.sparse import leading
from leastwise.rows.survey import MEAN, ORIGIN

# Σ uuᵀ keeps 8 digits in every direction up to this condition; past it, its QR factor is taken.
_SQUARABLE_CONDITION = 1e6
# A row of leverage one has no residual, so only rows under this share of the typical residual need
# be looked at. It is far above rounding, and leaves one row in a thousand.
_NO_RESIDUAL = 1e-3


def _stack(first: Floats, second: Floats) -> Floats:
    return triangles(np.hstack([first, second]).swapaxes(1, 2))


def _cholesky_roots(squares: Floats, used: Array) -> Floats | None:
    """For each target, F with FᵀF = Σ uuᵀ. None if squaring has cost a `used` direction its digits."""
    roots, place = np.zeros_like(squares), np.ix_(used, used)
    for root, square in zip(roots, squares, strict=True) if len(used) else ():
        root[place], failure = lapack.dpotrf(square[place])
        inverse = None if failure else invert_triangle(root[place])
        if (
            inverse is None
            or not (spectral_norm(root) * spectral_norm(inverse)) ** 2 < _SQUARABLE_CONDITION
        ):
            return None
    return roots


def _centre_row(survey: Floats, weight: float, bread: Uncertainty) -> Floats:
    """The score that reweighted rows have in common: the rest is about their own centre."""
    count = len(bread.inverse.root)
    gap = (survey[ORIGIN, :count] - bread.origin[:count]) + (
        survey[MEAN, :count] - bread.mean[:count]
    )
    scaled = np.nan_to_num(gap) / bread.inverse.norms[:count]
    return np.sqrt(weight) * np.concatenate([[bread.level_root], scaled])


def _by_gram(block: Block, bread: Uncertainty) -> Floats:
    gram, count = read_gram(block, 1, centred=True), len(bread.inverse.root)
    centre, norms = _centre_row(gram.survey, gram.tally.weight, bread), bread.inverse.norms[:count]
    middle = np.outer(centre, centre)
    middle[1:, 1:] += gram.square(count) / np.outer(norms, norms)
    return middle


def _by_factor(block: Block, bread: Uncertainty) -> Floats:
    moments, count = read_moments(block, 1, centred=True), len(bread.inverse.root)
    factor = np.zeros((1 + count, 1 + count))
    factor[0] = _centre_row(moments.survey, moments.tally.weight, bread)
    factor[1:, 1:] = moments.triangle / bread.inverse.norms[:count]
    return factor


def _directions(alone: Block, bread: Uncertainty) -> list[Floats]:
    """The whitened direction of each of some rows."""
    found = []
    for _, _, columns in chunks(alone, centre=(bread.origin, bread.mean)):
        directions = bread.whiten(1.0, columns[: len(bread.inverse.root)])
        found += list((directions / np.linalg.norm(directions, axis=0)).T)
    return found


def _rows_alone(block: Block, bread: Uncertainty, squared_pulls: Floats, typical: float) -> Array:
    """The places of the rows of leverage one, without the cost of every row's leverage. `typical`
    is the mean of weight · residual²."""
    limit = _NO_RESIDUAL**2 * typical * (1.0 if block.weighting is None else block.weighting.loss)
    near = np.flatnonzero((squared_pulls < limit).all(axis=0))
    return near[read_leverage(block.take(near), bread) == 1] if len(near) else near


def _read_independent(
    block: Block, scoring: Scoring, power: int, typical: float, summarise: Callable
) -> tuple[Floats, list[Floats]]:
    """Σ uuᵀ is a Gram matrix whose weights are the squared pulls. Also gives the whitened
    directions of the rows of leverage one."""
    bread, weights = scoring.bread, np.square(pulls_of(block, scoring), order="C")
    if block.counts is not None:
        weights /= block.copies()
    if power:
        leverage = read_leverage(block, bread)
        weights /= np.where(leverage < 1, 1 - leverage, np.inf) ** power
        alone = np.flatnonzero(leverage == 1)
    else:
        alone = _rows_alone(block, bread, weights, typical)
    blind = _directions(block.take(alone), bread) if len(alone) else []
    if len(weights) > 1:  # Or each target's turn would read all the others.
        block = Block(
            [*leading(block.pieces, len(bread.inverse.root)), np.zeros(block.rows)], block.rows
        )
    return np.array([summarise(block.reweighted(own), bread) for own in weights]), blind


def _merge_both(first: tuple, second: tuple, combine: Callable) -> tuple:
    return combine(first[0], second[0]), first[1] + second[1]


def independent_middle(scoring: Scoring, power: int, source: Source) -> tuple[Floats, list[Floats]]:
    def run(summarise: Callable, combine: Callable) -> tuple[Floats, list[Floats]]:
        read = partial(
            _read_independent,
            scoring=scoring,
            power=power,
            typical=1 / source.rows,
            summarise=summarise,
        )
        return source.run(Pass(read, partial(_merge_both, combine=combine)))

    whitener = whitener_of(scoring._replace(whitened=False))
    if not scoring.whitened:
        squares, blind = run(_by_gram, add)
        squares = whitener.T @ squares @ whitener
        used = np.flatnonzero(
            np.append(scoring.bread.level_root > 0, scoring.bread.inverse.root.any(axis=0))
        )
        if (found := _cholesky_roots(squares, used)) is not None:
            return found, blind
    factors, blind = run(_by_factor, _stack)
    return factors @ whitener, blind
