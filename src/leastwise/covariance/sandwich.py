"""Robust covariances: bread · Σ uuᵀ · bread, for scores u = weight · residual · (1, x).

In whitened coordinates the bread is the identity, so only the middle is needed.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import lapack
lazy from scipy.sparse import csr_array

from leastwise.covariance.leverage import read_leverage
from leastwise.covariance.scores import (
    GroupSums,
    LaggedProducts,
    add_to_groups,
    lagged_products,
    merge_group_sums,
    merge_lagged_products,
)
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.conditioning import invert_triangle, spectral_norm
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.gram import read_gram
from leastwise.rows.householder import read_moments, triangulate
from leastwise.rows.panel import chunk_rows, chunks, kept_rows
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.sparse import SparseRows, leading, sparse_rows
from leastwise.rows.survey import MEAN, ORIGIN, SAFE_SIZE
from leastwise.rows.transform import centred_sparse
from leastwise.support.errors import InputError, Note, counted

COVARIANCE_TYPES = ("classical", "hc0", "hc1", "hc2", "hc3", "hac")
# The powers of 1 - leverage that divide a squared residual.
_LEVERAGE_POWERS = {"hc2": 1, "hc3": 2}
# Whitening the sum, not each row, loses ε·amplification², which up to here leaves ten digits.
_WHITEN_AFTERWARDS = 500.0
# Σ uuᵀ keeps 8 digits in every direction up to this condition; past it, its QR factor is taken.
_SQUARABLE_CONDITION = 1e6
# A standard error this far below the classical one is rounding. Sums of many residuals, and
# matrices that had to be squared, resolve less.
_RESOLUTION, _SUMMED_RESOLUTION = 1e-11, 1e-7
# Below this, cluster-robust tests are known to reject too often.
_FEW_CLUSTERS = 30


class Scoring(NamedTuple):
    """How to find the scores of a block. `influence` maps it to its residuals, (rows, targets)."""

    influence: Callable[[Block], Floats]
    bread: Uncertainty
    whitened: bool


class _Chunk(NamedTuple):
    rows: slice
    weights: Floats  # Of all copies of each row.
    counts: Floats | float
    directions: Floats  # (width, rows)
    pulls: Floats  # weight · residual, (targets, rows)

    def scores(self, multiples: Floats | float = 1.0) -> Floats:
        return (self.pulls * multiples)[:, None, :] * self.directions


def _scored_chunks(block: Block, scoring: Scoring, at_least: int = 0) -> Iterator[_Chunk]:
    pulls, bread = _pulls(block, scoring), scoring.bread
    copies = None if block.counts is None else block.copies()
    count = len(bread.inverse.root)
    whiten = bread.whitener()
    for rows, weights, columns in chunks(
        block, max(chunk_rows(block), at_least), (bread.origin, bread.mean)
    ):
        if scoring.whitened:
            directions = whiten(1.0, columns[:count])
        else:
            directions = np.empty((1 + count, len(weights)))
            directions[0] = bread.level_root
            np.multiply(columns[:count], 1 / bread.inverse.norms[:count, None], out=directions[1:])
        counts = 1.0 if copies is None else copies[rows]
        yield _Chunk(rows, weights, counts, directions, np.where(weights > 0, pulls[:, rows], 0.0))


def _triangles(scores: Floats) -> Floats:
    """For each target, F with FᵀF = Σ uuᵀ."""
    return np.array([triangulate(own.T, np.empty(0))[0] for own in scores])


def _stack(first: Floats, second: Floats) -> Floats:
    return _triangles(np.hstack([first, second]).swapaxes(1, 2))


def _roots(squares: Floats) -> Floats:
    """For each target, F with FᵀF = Σ uuᵀ, at any rank."""
    sizes, axes = np.linalg.eigh(squares)
    return np.sqrt(np.maximum(sizes, 0.0))[:, :, None] * axes.swapaxes(1, 2)


def _cholesky_roots(squares: Floats, used: Array) -> Floats | None:
    """The same more quickly, or None if squaring has cost some `used` direction its digits."""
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


def _pulls(block: Block, scoring: Scoring) -> Floats:
    """weight · residual, shape (targets, rows), and zero in the rows that are left out."""
    pulls = scoring.influence(block).T
    with np.errstate(invalid="ignore"):
        pulls = pulls if block.weighting is None else pulls * block.weighting.loss
    return np.where(np.isnan(pulls), 0.0, pulls)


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


def _read_independent(
    block: Block, scoring: Scoring, power: int, summarise: Callable
) -> tuple[Floats, list[Floats]]:
    """Σ uuᵀ is a Gram matrix whose weights are the squared pulls. Also gives the whitened
    directions of the rows of leverage one."""
    bread, weights, blind = scoring.bread, np.square(_pulls(block, scoring), order="C"), []
    if block.counts is not None:
        weights /= block.copies()
    if power:
        leverage = read_leverage(block, bread)
        weights /= np.where(leverage < 1, 1 - leverage, np.inf) ** power
        alone = block.take(np.flatnonzero(leverage == 1))
        for _, _, columns in chunks(alone, centre=(bread.origin, bread.mean)):
            directions = bread.whiten(1.0, columns[: len(bread.inverse.root)])
            blind += list((directions / np.linalg.norm(directions, axis=0)).T)
    if len(weights) > 1:  # Or each target's turn would read all the others.
        block = Block(
            [*leading(block.pieces, len(bread.inverse.root)), np.zeros(block.rows)], block.rows
        )
    return np.array([summarise(block.reweighted(own), bread) for own in weights]), blind


def _merge_both(first: tuple, second: tuple, combine: Callable) -> tuple:
    return combine(first[0], second[0]), first[1] + second[1]


def _sparse_sums(rows: SparseRows, places: Array, pulls: Floats, bread: Uncertainty) -> Floats:
    """Each group's scores, shape (groups, targets, width), centred after they are summed."""
    (matrix, centre) = centred_sparse(rows, bread.origin, bread.mean)
    count = len(bread.inverse.root)
    kept, shape = np.flatnonzero(places >= 0), (places.max(initial=-1) + 1, len(places))
    sums = np.empty((shape[0], len(pulls), 1 + count))
    for t, pull in enumerate(pulls):
        members = csr_array((pull[kept], (places[kept], kept)), shape)
        totals = members.sum(axis=1)
        centred = (members @ matrix).toarray() - np.outer(totals, centre)
        sums[:, t, 0] = totals * bread.level_root
        sums[:, t, 1:] = centred[:, :count] / bread.inverse.norms[:count]
    return sums


def _read_clusters(block: Block, scoring: Scoring) -> GroupSums:
    assert block.groups is not None
    kept, places = kept_rows(block), np.full(block.rows, -1)
    groups, places[kept] = np.unique(block.groups[kept], return_inverse=True)
    if not scoring.whitened and (sparse := sparse_rows(block)) is not None:
        return GroupSums(
            groups, _sparse_sums(sparse, places, _pulls(block, scoring), scoring.bread)
        )
    sums = np.empty(0)
    for chunk in _scored_chunks(block, scoring):
        scores = chunk.scores()
        if not chunk.rows.start:
            sums = np.zeros((len(groups), *scores.shape[:2]))
        flat = sums.reshape(len(groups), scores.shape[0] * scores.shape[1])
        add_to_groups(flat, places[chunk.rows], scores.reshape(flat.shape[1], -1))
    return GroupSums(groups, sums)


def _read_lagged(block: Block, scoring: Scoring, lags: int) -> LaggedProducts:
    def products(chunk: _Chunk) -> LaggedProducts:
        copies = np.where(chunk.weights > 0, chunk.counts, 0.0)
        return lagged_products(chunk.scores(1 / chunk.counts), copies, lags)

    # Long chunks have few seams, each of which costs as much as 4·lags rows.
    scored = _scored_chunks(block, scoring, min(8 * lags, block.rows))
    return reduce(merge_lagged_products, map(products, scored))


def _scaled_residuals(block: Block, plane: Plane, sizes: Floats) -> Floats:
    return read_residuals(block, plane) / sizes


def robust_to_residuals(
    estimate: Estimate, source: Source, n: int, kind: str, lags: int
) -> Estimate:
    """A least-squares estimate of `n` rows with a sandwich in place of its classical errors, if any."""
    if estimate.uncertainty is None or estimate.fitted is None:
        return estimate
    sizes = estimate.answer.residual
    influence = partial(
        _scaled_residuals, plane=estimate.fitted, sizes=np.where(sizes > 0, sizes, 1.0)
    )
    bread, rank = estimate.uncertainty._replace(scale=sizes), cast(int, estimate.rank)
    errors, notes = sandwich(bread, influence, kind, lags, source, n, rank)
    return estimate._replace(uncertainty=errors, notes=(*estimate.notes, *notes))


def _whitener(scoring: Scoring) -> Floats:
    """What takes the directions of scores to whitened coordinates."""
    root = scoring.bread.inverse.root
    if scoring.whitened:
        return np.eye(1 + root.shape[1])
    whitener = np.zeros((1 + len(root), 1 + root.shape[1]))
    whitener[0, 0], whitener[1:, 1:] = 1.0, root
    return whitener


def _independent_rows(scoring: Scoring, power: int, source: Source) -> tuple[Floats, list[Floats]]:
    def run(summarise: Callable, combine: Callable) -> tuple[Floats, list[Floats]]:
        read = partial(_read_independent, scoring=scoring, power=power, summarise=summarise)
        return source.run(Pass(read, partial(_merge_both, combine=combine)))

    whitener = _whitener(scoring._replace(whitened=False))
    if not scoring.whitened:
        squares, blind = run(_by_gram, add)
        squares = whitener.T @ squares @ whitener
        used = np.flatnonzero(
            np.append(scoring.bread.level_root > 0, scoring.bread.inverse.root.any(axis=0))
        )
        if (found := _cholesky_roots(squares, used)) is not None:
            return found, blind
    triangles, blind = run(_by_factor, _stack)
    return triangles @ whitener, blind


def _clusters(scoring: Scoring, source: Source) -> tuple[Floats, int]:
    groups, sums = source.run(Pass(partial(_read_clusters, scoring=scoring), merge_group_sums))
    if len(groups) < 2:
        raise InputError(
            "`cluster` has one value in the rows used, and clustered errors need at least two. "
            "Cluster by a finer grouping."
        )
    return _triangles(sums.transpose(1, 2, 0)) @ _whitener(scoring), len(groups)


def sandwich(
    bread: Uncertainty,
    influence: Callable[[Block], Floats],
    kind: str,
    lags: int,
    source: Source,
    n: int,
    rank: int,
) -> tuple[Uncertainty, list[Note]]:
    """`bread` with its middle filled in. `kind` is a covariance type or "cluster".

    `influence` should be scaled so that Σ w·influence² is about one.
    """
    power = _LEVERAGE_POWERS.get(kind, 0)
    _, norms, _, amplification = bread.inverse
    squarable = ((norms < SAFE_SIZE) & (norms > 1 / SAFE_SIZE)).all()
    whitened = bool(amplification > _WHITEN_AFTERWARDS or not squarable)
    scoring, notes = Scoring(influence, bread, whitened), []
    correction, resolution = n / (n - rank) if n > rank else np.nan, _SUMMED_RESOLUTION
    if kind == "cluster":
        middle, count = _clusters(scoring, source)
        middle *= np.sqrt(count / (count - 1) * (n - 1) / n * correction)
        bread = bread._replace(df=count - 1, label=f"clustered (CR1), {counted(count, 'cluster')}")
        if count < _FEW_CLUSTERS:
            notes.append(Note(f"There are few clusters ({count}), so tests may reject too often."))
    elif kind == "hac":
        if lags >= n:
            raise InputError(
                f"lags={lags} needs more than the {counted(n, 'row')}. Use fewer lags."
            )
        reader, whitener = partial(_read_lagged, scoring=scoring, lags=lags), _whitener(scoring)
        middle = _roots(
            whitener.T
            @ source.run(Pass(reader, merge_lagged_products, same_order=True)).products
            @ whitener
        )
        bread = bread._replace(label=f"HAC (Newey-West), {counted(lags, 'lag')}")
    else:
        (middle, blind), resolution = _independent_rows(scoring, power, source), _RESOLUTION
        if kind == "hc1":
            middle *= np.sqrt(correction)
        bread = bread._replace(label=kind.upper(), blind=np.array(blind) if blind else None)
    if middle.shape[1] > middle.shape[2]:  # Collinear columns leave more rows than directions.
        middle = _triangles(middle.swapaxes(1, 2))
    bread = bread._replace(
        middle=middle if n > rank else middle * np.nan, resolution=resolution / np.sqrt(n)
    )
    first = 1 - source.schema.intercept
    if n > rank and np.isnan(bread.coefficient_errors(source.schema.base)[first:]).any():
        cause = "a row of leverage 1" if kind != "cluster" else "clusters that are fitted exactly"
        notes.append(
            Note(
                f"Some terms rest on {cause}, whose noise cannot be estimated, and have no standard error."
            )
        )
    return bread, notes
