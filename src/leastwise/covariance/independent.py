"""The middle of the sandwich for independent rows: Σ uuᵀ, which is HC0 to HC3."""

from collections.abc import Callable
from functools import partial
from operator import add

import numpy as np
from scipy.linalg import bandwidth, lapack

from leastwise.covariance.alone import Alone, all_leverage, confirmed, rows_alone
from leastwise.covariance.farrows import from_other_rows
from leastwise.covariance.leveraged import leveraged_middle
from leastwise.covariance.scoring import (
    Scoring,
    squared_pulls,
    triangles,
    whitener_of,
    without_targets,
)
from leastwise.covariance.small import small_rows
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.conditioning import invert_triangle, spectral_norm
from leastwise.linalg.staircase import sparing_product
from leastwise.linalg.substitution import gauged
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.gram import read_gram
from leastwise.rows.householder import read_moments
from leastwise.rows.panel import chunks
from leastwise.rows.survey import MEAN, ORIGIN
from leastwise.support.threads import serial_blas
lazy from leastwise.linalg.effects.leverage import whitening_of

# Σ uuᵀ keeps 8 digits in every direction up to this condition; past it, its QR factor is taken.
_SQUARABLE_CONDITION = 1e6
# Past this many rows, the kernel for HC2 and HC3 is quicker than factoring the scores.
_FEW_ROWS = 2000
_MANY_TERMS = 100  # From here on, the work that goes as their cube is felt.
# Targets that outnumber so few terms share the products of those, which are made for this many rows.
_MOST_PAIRED_TERMS, _PRODUCT_ROWS = 24, 512


def _stack(first: Floats, second: Floats) -> Floats:
    return triangles(np.hstack([first, second]).swapaxes(1, 2))


def _is_squarable(root: Floats, inverse: Floats) -> bool:
    """Frobenius norms bound the condition from above, and are far quicker to find."""
    norms = np.linalg.norm, spectral_norm
    return any((norm(root) * norm(inverse)) ** 2 < _SQUARABLE_CONDITION for norm in norms)


def _cholesky_roots(squares: Floats, used: Array) -> Floats | None:
    """For each target, F with FᵀF = Σ uuᵀ. None if squaring has cost a `used` direction its digits."""
    roots, place = np.zeros_like(squares), np.ix_(used, used)
    for root, square in zip(roots, squares, strict=True) if len(used) else ():
        root[place], failure = lapack.dpotrf(square[place])
        inverse = None if failure else invert_triangle(root[place])
        if inverse is None or not _is_squarable(root, inverse):
            return None
    return roots


def _roots_by_triangles(squares: Floats, whitener: Floats, used: Array) -> Floats | None:
    """`_cholesky_roots` of WᵀSW for a triangle W. That is the factor of S times W, which is a fifth
    of the work of whitening S first. Uses up the `squares`."""
    roots, unused = [], np.setdiff1d(np.arange(len(whitener)), used)
    for square in squares:
        square[unused] = square[:, unused] = 0.0
        square[unused, unused] = 1.0
        factor, failure = lapack.dpotrf(square.T, lower=1, overwrite_a=1)
        if failure:
            return None
        root = sparing_product(factor.T, whitener)
        root[unused, unused] = root[used[0], used[0]]  # This leaves the condition as it is.
        inverse = gauged(root, np.ones(len(root)))
        if not spectral_norm(root) * inverse.amplification < _SQUARABLE_CONDITION**0.5:
            return None
        root[unused, unused] = 0.0
        roots.append(root)
    return np.array(roots)


def _whitened_roots(squares: Floats, whitener: Floats, used: Array) -> Floats | None:
    """`_cholesky_roots` in whitened terms, from the upper triangles of the `squares`."""
    is_large_square = len(used) > _MANY_TERMS and whitener.shape == squares.shape[1:]
    if is_large_square and not bandwidth(whitener)[0] and whitener.diagonal()[used].all():
        return _roots_by_triangles(squares, whitener, used)
    whole = np.where(np.tri(len(whitener), dtype=bool), squares.mT, squares)
    return _cholesky_roots(whitener.T @ whole @ whitener, used)


def _centre_row(survey: Floats, weight: float, bread: Uncertainty) -> Floats:
    """The score that reweighted rows have in common: the rest is about their own centre."""
    count = len(bread.inverse.root)
    gap = (survey[ORIGIN, :count] - bread.origin[:count]) + (
        survey[MEAN, :count] - bread.mean[:count]
    )
    scaled = np.nan_to_num(gap) / bread.inverse.norms[:count]
    return np.sqrt(weight) * np.concatenate([[bread.level_root], scaled])


def _by_gram(block: Block, bread: Uncertainty) -> Floats:
    """The upper triangle of Σ uuᵀ."""
    gram, count = read_gram(block, 1, centred=True), len(bread.inverse.root)
    centre, norms = _centre_row(gram.survey, gram.tally.weight, bread), bread.inverse.norms[:count]
    middle, about_centre = np.outer(centre, centre), gram.products[1 : 1 + count, 1 : 1 + count]
    about_centre *= 1 / norms
    about_centre *= 1 / norms[:, None]
    middle[1:, 1:] += about_centre
    return np.triu(middle)


def _by_products(block: Block, bread: Uncertainty, weights: Floats) -> Floats:
    """`_by_gram` for every target at once, from the products of each pair of columns."""
    count = len(bread.inverse.root)
    first, second = np.triu_indices(1 + count)
    sums = np.zeros((len(weights), len(first)))
    middles = np.empty((len(weights), 1 + count, 1 + count))
    for rows, _, columns in chunks(block, _PRODUCT_ROWS, (bread.origin, bread.mean)):
        scaled = columns[:count] / bread.inverse.norms[:count, None]
        terms = np.vstack([np.full(scaled.shape[1], bread.level_root), scaled])
        with serial_blas:
            sums += weights[:, rows] @ (terms[first] * terms[second]).T
    middles[:, first, second] = middles[:, second, first] = sums
    return middles


def _by_factor(block: Block, bread: Uncertainty) -> Floats:
    moments, count = read_moments(block, 1, centred=True), len(bread.inverse.root)
    factor = np.zeros((1 + count, 1 + count))
    factor[0] = _centre_row(moments.survey, moments.tally.weight, bread)
    factor[1:, 1:] = moments.triangle / bread.inverse.norms[:count]
    return factor


def _read_independent(
    block: Block, scoring: Scoring, power: int, find: Callable, summarise: Callable
) -> tuple[Floats, list[Alone]]:
    """Σ uuᵀ is a Gram matrix whose weights are the squared pulls. `find` gives the rows of leverage
    one and, for a `power`, every row's leverage before them."""
    bread, weights = scoring.bread, squared_pulls(block, scoring)
    if power:
        leverage, blind = find(block, bread)
        weights /= np.where(leverage < 1, 1 - leverage, np.inf) ** power
    else:
        blind = find(block, bread, weights)
    if len(weights) > 1:
        terms = 1 + len(bread.inverse.root)
        block = without_targets(block, terms - 1)
        if summarise is _by_gram and terms <= min(len(weights), _MOST_PAIRED_TERMS):
            return _by_products(block, bread, weights), blind
        weights = np.ascontiguousarray(weights)
    return np.array([summarise(block.reweighted(own), bread) for own in weights]), blind


def _merge_both(first: tuple, second: tuple, combine: Callable) -> tuple:
    return combine(first[0], second[0]), first[1] + second[1]


def independent_middle(
    scoring: Scoring, power: int, source: Source, is_least_squares: bool = False
) -> tuple[Floats, list[Floats]]:
    """The middle for residuals over (1 - leverage)^(power / 2), and the directions that one row decides."""
    may_factor = not power or source.rows <= _FEW_ROWS
    if may_factor and (small := small_rows(scoring, source, power)):
        return triangles(small.scores.T[None]), []
    middle = leveraged_middle(scoring, power, source, _SQUARABLE_CONDITION) if power else None
    if middle is not None:
        return middle, []
    dummies = absorbed_by(source).dummies
    find: Callable
    if power:
        find = partial(all_leverage, effects=dummies and whitening_of(dummies))
    else:
        levels = len(dummies.links.diagonal) if dummies else 0
        find = partial(rows_alone, typical=1 / source.rows, levels=levels)

    def run(summarise: Callable, combine: Callable) -> tuple[Floats, list[Alone]]:
        read = partial(
            _read_independent, scoring=scoring, power=power, find=find, summarise=summarise
        )
        return source.run(Pass(read, partial(_merge_both, combine=combine)))

    whitener = whitener_of(scoring._replace(whitened=False))
    if not scoring.whitened:
        squares, suspects = run(_by_gram, add)
        used = np.flatnonzero(
            np.append(scoring.bread.level_root > 0, scoring.bread.inverse.root.any(axis=0))
        )
        middle = _whitened_roots(squares, whitener, used)
    if middle is None:
        factors, suspects = run(_by_factor, _stack)
        middle = factors @ whitener
    if len(far := np.array([row.direction for row in suspects if row.is_far])):
        left, pulls = from_other_rows(
            source, scoring.bread, far, scoring.influence, is_least_squares
        )
        middle = _stack(middle, (pulls / left ** (power / 2)).T[:, :, None] * far)
    return middle, confirmed(suspects, dummies) if suspects else []
