"""Robust covariances: bread · Σ uuᵀ · bread, for scores u = weight · residual · (1, x).

In whitened coordinates the bread is the identity, so only the middle is needed.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from leastwise.errors import InputError, counted
from leastwise.passes.block import Block, Floats, Pass, Source
from leastwise.passes.gram import read_gram
from leastwise.passes.householder import triangulate
from leastwise.passes.panel import chunk_rows, chunks, kept_rows
from leastwise.passes.residuals import Plane, read_residuals
from leastwise.passes.scores import (
    GroupSums,
    LaggedProducts,
    add_to_groups,
    lagged_products,
    merge_group_sums,
    merge_lagged_products,
)
from leastwise.passes.survey import MEAN, ORIGIN, SAFE_SIZE
from leastwise.solvers.solution import Note
from leastwise.solvers.uncertainty import Uncertainty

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
    influence, bread = scoring.influence(block), scoring.bread
    copies, count, whiten = (
        None if block.counts is None else block.copies(),
        len(bread.inverse.root),
        bread.whitener(),
    )
    for rows, weights, columns in chunks(
        block, max(chunk_rows(block), at_least), (bread.origin, bread.mean)
    ):
        if scoring.whitened:
            directions = whiten(1.0, columns[:count])
        else:
            directions = np.empty((1 + count, len(weights)))
            directions[0] = bread.level_root
            np.multiply(columns[:count], 1 / bread.inverse.norms[:count, None], out=directions[1:])
        pulls = np.where(weights > 0, influence[rows].T, 0.0) * weights
        yield _Chunk(rows, weights, 1.0 if copies is None else copies[rows], directions, pulls)


def _square(scores: Floats) -> Floats:
    return np.array([own @ own.T for own in scores])


def _triangles(scores: Floats) -> Floats:
    """For each target, F with FᵀF = Σ uuᵀ."""
    return np.array([triangulate(own.T, np.empty(0))[0] for own in scores])


def _stack(first: Floats, second: Floats) -> Floats:
    return _triangles(np.hstack([first, second]).swapaxes(1, 2))


def _roots(squares: Floats) -> tuple[Floats, float]:
    """For each target, F with FᵀF = Σ uuᵀ; and the least share that an eigenvalue has."""
    sizes, axes = np.linalg.eigh(squares)
    least = float((sizes[:, 0] / np.where(sizes[:, -1] > 0, sizes[:, -1], 1.0)).min())
    return np.sqrt(np.maximum(sizes, 0.0))[:, :, None] * axes.swapaxes(1, 2), least


def _read_independent(
    block: Block, scoring: Scoring, power: int, summarise: Callable, combine: Callable
) -> tuple[Floats, list[Floats]]:
    parts: list[Floats] = []
    blind = []
    for chunk in _scored_chunks(block, scoring):
        multiples = 1 / np.sqrt(chunk.counts)
        if power:
            squares = np.einsum("ij,ij->j", chunk.directions, chunk.directions)
            leverage = chunk.weights / chunk.counts * squares
            alone = leverage > scoring.bread.full_leverage
            blind += list((chunk.directions[:, alone] / np.sqrt(squares[alone])).T)
            multiples = multiples / np.where(alone, np.inf, 1 - leverage) ** (power / 2)
        parts = [reduce(combine, [*parts, summarise(chunk.scores(multiples))])]
    return parts[0], blind


def _read_by_gram(block: Block, scoring: Scoring) -> tuple[Floats, list[Floats]]:
    """Σ uuᵀ is a Gram matrix whose weights are the squared pulls, and that kernel is the fastest."""
    bread, pulls, middles = scoring.bread, scoring.influence(block).T, []
    count, targets = len(bread.inverse.root), len(pulls)
    if (weighting := block.weighting) is not None:
        with np.errstate(invalid="ignore"):
            pulls = pulls * weighting.loss / np.sqrt(block.copies())
    norms = bread.inverse.norms[:count]
    for pull in pulls:
        gram = read_gram(block.reweighted(np.fmax(pull * pull, 0.0)), targets, centred=True)
        gap = (gram.survey[ORIGIN] - bread.origin) + (gram.survey[MEAN] - bread.mean)
        centre = np.r_[bread.level_root, np.nan_to_num(gap[:count]) / norms]
        middles.append(gram.tally.weight * np.outer(centre, centre))
        middles[-1][1:, 1:] += gram.square(count) / np.outer(norms, norms)
    return np.array(middles), []


def _merge_both(first: tuple, second: tuple, combine: Callable) -> tuple:
    return combine(first[0], second[0]), first[1] + second[1]


def _read_clusters(block: Block, scoring: Scoring) -> GroupSums:
    assert block.groups is not None
    kept, places = kept_rows(block), np.full(block.rows, -1)
    groups, places[kept] = np.unique(block.groups[kept], return_inverse=True)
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
        scores, copies = chunk.scores(1 / chunk.counts), (chunk.weights > 0) * chunk.counts
        if (copies != 1).any():
            scores = np.repeat(scores, copies.astype(np.intp), axis=2)
        return lagged_products(scores, lags)

    return reduce(merge_lagged_products, map(products, _scored_chunks(block, scoring, 8 * lags)))


def _scaled_residuals(block: Block, plane: Plane, sizes: Floats) -> Floats:
    return read_residuals(block, plane) / sizes


def robust_to_residuals(
    classical: Uncertainty,
    plane: Plane,
    sizes: Floats,
    kind: str,
    lags: int,
    source: Source,
    n: int,
    rank: int,
) -> tuple[Uncertainty, list[Note]]:
    """The sandwich of a least-squares fit whose residuals have norms `sizes`."""
    influence = partial(_scaled_residuals, plane=plane, sizes=np.where(sizes > 0, sizes, 1.0))
    return sandwich(classical._replace(scale=sizes), influence, kind, lags, source, n, rank)


def _whitener(scoring: Scoring) -> Floats:
    """What takes the directions of scores to whitened coordinates."""
    root = scoring.bread.inverse.root
    return np.eye(1 + root.shape[1]) if scoring.whitened else block_diag(1.0, root)


def _independent_rows(scoring: Scoring, power: int, source: Source) -> tuple[Floats, list[Floats]]:
    def run(read: Callable, combine: Callable) -> tuple[Floats, list[Floats]]:
        return source.run(
            Pass(partial(read, scoring=scoring), partial(_merge_both, combine=combine))
        )

    by_rows = partial(_read_independent, power=power, summarise=_square, combine=add)
    squares, blind = run(by_rows if scoring.whitened else _read_by_gram, add)
    whitener = _whitener(scoring)
    used = np.r_[scoring.bread.level_root > 0, scoring.bread.inverse.root.any(axis=0)]
    squares = whitener.T @ squares @ whitener
    if not used.any() or _roots(squares[:, used][:, :, used])[1] > 1 / _SQUARABLE_CONDITION:
        return _roots(squares)[0], blind
    triangles, blind = run(partial(by_rows, summarise=_triangles, combine=_stack), _stack)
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
    whitened = bool(power or amplification > _WHITEN_AFTERWARDS or not squarable)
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
        middle, _ = _roots(
            whitener.T @ source.run(Pass(reader, merge_lagged_products)).products @ whitener
        )
        bread = bread._replace(label=f"HAC (Newey-West), {counted(lags, 'lag')}")
    else:
        (middle, blind), resolution = _independent_rows(scoring, power, source), _RESOLUTION
        middle *= np.sqrt(correction) if kind == "hc1" else 1.0
        bread = bread._replace(label=kind.upper(), blind=np.array(blind) if blind else None)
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
