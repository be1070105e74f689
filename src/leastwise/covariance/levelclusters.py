"""CR1 and the jackknife beside a large category, in the terms z of a `LevelFactor`.

A *cell* is the rows of one level in one cluster. A cluster's leverage M is an arrow, with its cells'
shares d of their levels on the diagonal. So (I - M)⁻¹ is 1 / (1 - d) for the levels, plus WᵀW, where
W has only a row for each slope.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.covariance.clusters import as_clustered, cr1_factor, cr1_notes, too_large
from leastwise.covariance.groups import ONE_WAY, TILE_ROWS, cluster_labels
from leastwise.covariance.jackknife import are_all_formed, are_too_large, leverages_of_all
from leastwise.covariance.levelrows import LEAST_SHARE, arrow_spreads, known
from leastwise.covariance.scoring import Scoring, pulls_of, triangles
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import Numbering, add_multiples, add_rows, add_squares
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.bylevel import LevelErrors, LevelFactor
from leastwise.linalg.degrees import Degrees, Leverages, summed_variance
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.levelsums import parted
from leastwise.rows.panel import aligned, chunks
from leastwise.rows.survey import MEAN, ORIGIN
from leastwise.support.errors import Note

# With no more than this, a table of every cell is quicker than finding those in use.
_CELLS_PER_KEY = 2
_BATCH_CELLS = 2**17


class _Cells(NamedTuple):
    """The clusters' Σ w·r·(1, x) by target, and the cells' Σ w·r and then Σ w. A cell's key is its
    cluster's place times the number of levels, plus its level. For the jackknife, a cell's sums go on
    to Σ w·x, and `squares` has the lower triangle of each cluster's Σ w·(1, x)(1, x)ᵀ."""

    labels: Array
    scores: Floats
    squares: Floats
    keys: Array
    sums: Floats


def _numbered(keys: Array, possible: int) -> tuple[Array, Array]:
    """Some cells that have these keys among them, and the place of each key."""
    if possible <= _CELLS_PER_KEY * len(keys):
        return np.arange(possible), keys
    cells = Numbering(keys)
    return cells.labels, cells.places


def _read_cells(block: Block, scoring: Scoring, factor: LevelFactor, kind: str) -> _Cells | None:
    if "cluster[1]" in block.groupings:
        return None
    pulls, size = np.ascontiguousarray(pulls_of(block, scoring)), 1 + len(factor.root)
    clusters = Numbering(cluster_labels(block.groupings, ONE_WAY))
    count, parts = len(clusters.labels), parted(block, factor.place)
    assert parts is not None
    levels, survey = len(factor.means), factor.sums.gram.survey
    keys, places = _numbered(clusters.places * levels + (parts[0] + 1), count * levels)
    for_jackknife = kind != "cr1" and are_all_formed(count, len(factor.lengths))
    summed, width = (size, whole_vectors(size)) if for_jackknife else (1, 0)
    scores, sums = np.zeros((count, len(pulls) * size)), np.zeros((len(keys), len(pulls) + summed))
    squares, tile = aligned(count * size, width), aligned(TILE_ROWS, width)
    for rows, weights, columns in chunks(parts[1], centre=(survey[ORIGIN], survey[MEAN])):
        add_multiples(sums, len(pulls), places[rows], weights, columns[: summed - 1])
        for t, pull in enumerate(pulls[:, rows]):
            add_multiples(sums, t, places[rows], pull, columns[:0])
            add_multiples(scores, t * size, clusters.places[rows], pull, columns[: size - 1])
        if for_jackknife:
            add_squares(squares, clusters.places[rows], weights, columns[: size - 1], tile)
    return _Cells(clusters.labels, scores, squares.reshape(count, size * width), keys, sums)


def _totals(places: Array, count: int, first: Floats, second: Floats) -> Floats:
    """The rows of both, added up by their places, in the columns that both have."""
    sums = np.zeros((count, min(first.shape[1], second.shape[1])))
    for rows, own in (first, places[: len(first)]), (second, places[len(first) :]):
        add_rows(sums, own, np.ascontiguousarray(rows[:, : sums.shape[1]]))
    return sums


def _merge_cells(first: _Cells | None, second: _Cells | None, levels: int) -> _Cells | None:
    if first is None or second is None:
        return None
    clusters = Numbering(np.concatenate([first.labels, second.labels]))
    moves = clusters.places[len(first.labels) :] - np.arange(len(second.labels))
    later = second.keys + levels * moves[second.keys // levels]
    keys, places = _numbered(np.concatenate([first.keys, later]), levels * len(clusters.labels))
    count = len(clusters.labels)
    scores = _totals(clusters.places, count, first.scores, second.scores)
    squares = _totals(clusters.places, count, first.squares, second.squares)
    sums = _totals(places, len(keys), first.sums, second.sums)
    return _Cells(clusters.labels, scores, squares, keys, sums)


class _Scores(NamedTuple):
    """The clusters that have weight. Each cell has its cluster, its level and its `share` of that,
    and how far it moves the level's height. Those and the whitened `slopes` are by target.
    `arrows` has its Σ w·(1, x), if the clusters have their `squares`."""

    arrows: Floats
    squares: Floats
    clusters: Array
    levels: Array
    shares: Floats
    heights: Floats
    slopes: Floats
    nested: int

    def whitened(self, factor: LevelFactor) -> Floats:
        """Each cluster's Σ w·r·z, shape (targets, clusters, terms)."""
        found = np.zeros((*self.slopes.shape[:2], len(factor.means)))
        found[:, self.clusters, self.levels] = self.heights
        return np.concatenate([found * np.sqrt(factor.sums.weights), self.slopes], axis=2)


def _nested(
    scoring: Scoring, factor: LevelFactor, scores: Floats, levels: Array, pulls: Floats
) -> int:
    """How many columns have `scores` that vanish in every cluster, if the intercept's do."""
    least = scoring.bread.resolution
    if abs(scores[:, :, 0]).max() * scoring.bread.level_root > least:
        return 0
    of_levels = np.sqrt([np.bincount(levels, pull**2)[1:] for pull in pulls])
    sizes = np.hstack([of_levels, np.linalg.norm(scores[:, :, 1:], axis=1)]).max(axis=0)
    norms = factor.norms[np.r_[factor.place, factor.others[: len(factor.root)]]]
    return int(np.count_nonzero(sizes <= least * norms))


def _cluster_scores(
    scoring: Scoring, factor: LevelFactor, kind: str, source: Source
) -> _Scores | None:
    """None if there are several groupings."""
    count, slopes, weights = len(factor.means), len(factor.root), factor.sums.weights
    reader = partial(_read_cells, scoring=scoring, factor=factor, kind=kind)
    if (cells := source.run(Pass(reader, partial(_merge_cells, levels=count)))) is None:
        return None
    (_, scores, squares, keys, sums), targets = cells, len(scoring.bread.scale)
    used = np.flatnonzero(sums[:, targets])
    keys, sums = keys.take(used), sums.take(used, axis=0)
    clusters = keys // count
    levels = keys - count * clusters
    if not (kept := np.bincount(clusters, minlength=len(scores)) > 0).all():
        scores, squares, clusters = scores[kept], squares[kept], (np.cumsum(kept) - 1)[clusters]
    pulls, scores = (
        sums.T[:targets].copy(),
        scores.reshape(len(scores), -1, 1 + slopes).swapaxes(0, 1),
    )
    within = np.zeros(scores.shape)
    means = factor.means.T[:slopes].take(levels, axis=1)
    for own, pull in zip(within, pulls, strict=True):
        add_multiples(own, 0, clusters, pull, means)
    nested = _nested(scoring, factor, scores, levels, pulls)
    totals, whitened = weights.take(levels), (scores - within)[:, :, 1:] @ factor.root
    arrows, shares = sums[:, targets:], sums[:, targets] / totals
    return _Scores(arrows, squares, clusters, levels, shares, pulls / totals, whitened, nested)


def _plain_fields(factor: LevelFactor, scores: _Scores, multiple: float) -> dict[str, Any]:
    return {"middle": triangles((scores.whitened(factor) @ factor.turning()).mT) * multiple}


def _plain(
    scoring: Scoring, factor: LevelFactor, scores: _Scores, multiple: float
) -> LevelErrors | None:
    count, clusters, levels = len(factor.means), scores.clusters, scores.levels
    spreads, in_baseline = [], levels == 0
    for heights, slopes in zip(scores.heights, scores.slopes, strict=True):
        baseline = np.bincount(clusters[in_baseline], heights[in_baseline], len(slopes))
        others = np.vstack([baseline, slopes.T]).take(clusters, axis=1)
        add_multiples(edge := np.zeros((count, 1 + len(others))), 0, levels, heights, others)
        arrow = np.bincount(levels, heights**2), edge[:, 2:], slopes.T @ slopes, edge[:, 1]
        if (found := arrow_spreads(scoring, factor, *arrow)) is None:
            return None
        spreads.append(found * multiple)
    errors = known(factor, np.transpose(spreads), scoring.bread.resolution, np.zeros(count, bool))
    return LevelErrors(
        factor, scoring.bread, errors, partial(_plain_fields, factor, scores, multiple)
    )


class _Jackknife(NamedTuple):
    """Each cluster has (I - M)⁻¹ - I = diag(`gains`) + WᵀW, for its W among the `wings`. A level that
    lies in one cluster is `blind`, and has no part in any M."""

    shares: Floats
    edges: Floats
    corners: Floats
    gains: Floats
    wings: Floats
    blind: Array

    def moves(self, vectors: Floats) -> Floats:
        """(I - M)⁻¹v - v, for vectors (clusters or 1, count, terms)."""
        return self.gains[:, None] * vectors + vectors @ self.wings.mT @ self.wings

    def leverages(self, turning: Floats) -> Leverages:
        """Those of the square factor, for the degrees of freedom of any contrast."""
        of_levels, of_slopes = np.split(turning, [len(self.blind)])
        half = (of_levels.T @ self.edges.mT + of_slopes.T @ self.corners / 2) @ of_slopes
        matrices = (of_levels.T * self.shares[:, None]) @ of_levels + half + half.mT
        return leverages_of_all(matrices, 1.0, 1 - LEAST_SHARE / 2)


def _jackknife(factor: LevelFactor, scores: _Scores) -> _Jackknife | None:
    """None if a cluster decides, or nearly decides, more than some whole levels."""
    count, size, weights = len(scores.squares), 1 + len(factor.root), factor.sums.weights
    cells = np.zeros((count, size, len(weights)))
    cells[scores.clusters, :, scores.levels] = scores.arrows
    lower = scores.squares.reshape(count, size, -1)[:, 1:, 1:size]
    means, root, blind = factor.means[:, : size - 1], factor.root, np.bincount(scores.levels) == 1
    within = cells[:, 1:] - cells[:, :1] * means.T
    between = cells[:, 1:] @ means + (within @ means).mT
    corners = root.T @ (np.tril(lower) + np.tril(lower, -1).mT - between) @ root
    shares, edges = cells[:, 0] * (~blind / weights), root.T @ within * (~blind / np.sqrt(weights))
    if shares.max() > 1 - LEAST_SHARE:
        return None
    stretched = edges / (1 - shares[:, None])
    values, axes = np.linalg.eigh(np.eye(size - 1) - corners - stretched @ edges.mT)
    if not (values * (1 - shares.max(axis=1, keepdims=True)) > LEAST_SHARE).all():
        return None
    roots = axes.mT / np.sqrt(values)[:, :, None]
    gains = np.hstack([shares / (1 - shares), -np.ones((count, size - 1))])
    return _Jackknife(shares, edges, corners, gains, np.dstack([roots @ stretched, roots]), blind)


def _term_degrees(factor: LevelFactor, found: _Jackknife) -> Floats:
    """`Leverages.degrees` of each coefficient."""
    contrasts = np.hstack([factor.contrasts(np.diag(factor.sums.weights**-0.5)), factor.levers])
    contrasts /= factor.lengths[:, None]
    degrees, batches = [], math.ceil(len(contrasts) * found.gains.size / _BATCH_CELLS)
    for some in np.array_split(contrasts, batches):
        moves = found.moves(some[None]).swapaxes(0, 1)
        means, selves = np.matvec(moves, some), np.vecdot(moves, moves)
        blocks = means[:, :, None, None], selves[:, :, None, None], moves[:, :, None]
        variance = summed_variance(*blocks, np.ones(len(found.gains)))
        degrees.append(2 * means.sum(axis=1) ** 2 / np.where(variance > 0, variance, np.nan))
    return np.clip(np.concatenate(degrees), 1.0, len(found.gains))


def _adjusted_fields(factor: LevelFactor, found: _Jackknife, scores: Floats) -> dict[str, Any]:
    turning, levels = factor.turning(), len(found.blind)
    diagonal = found.gains.sum(axis=0)
    diagonal[:levels] += found.blind
    bias = np.diag(diagonal) + np.tensordot(found.wings, found.wings, ((0, 1), (0, 1)))
    return {
        "middle": triangles((scores @ turning).mT),
        "bias": np.ascontiguousarray(lapack.dpotrf(turning.T @ bias @ turning)[0]),
        "leverages": (Degrees(partial(found.leverages, turning)),),
        "blind": turning[:levels][found.blind] if found.blind.any() else None,
    }


def _adjusted(
    scoring: Scoring, factor: LevelFactor, scores: _Scores, found: _Jackknife
) -> LevelErrors:
    """The M add up to I, so under classical noise the scores' squares average Σ (I - M)⁻¹ - I."""
    levels, roots, levers = len(found.blind), np.sqrt(factor.sums.weights), factor.levers

    def along_coefficients(vectors: Floats) -> Floats:
        return factor.contrasts(vectors[:levels] / roots[:, None]) + levers @ vectors[levels:]

    sums = scores.whitened(factor)
    sums += found.moves(sums.swapaxes(0, 1)).swapaxes(0, 1)
    squares = np.transpose([np.square(along_coefficients(own.T)).sum(axis=1) for own in sums])
    wings = along_coefficients(found.wings.reshape(-1, sums.shape[2]).T)
    expected = factor.contrasts((found.gains.sum(axis=0)[:levels] + found.blind) / roots**2, 1)
    expected += np.vecdot(wings, wings) - len(found.gains) * np.vecdot(levers, levers)
    spreads = np.sqrt(squares * (factor.lengths**2 / expected)[:, None])
    errors = known(factor, spreads, scoring.bread.resolution, found.blind)
    later = partial(_adjusted_fields, factor, found, sums), partial(_term_degrees, factor, found)
    return LevelErrors(factor, scoring.bread, errors, *later)


def clustered_by_level(
    scoring: Scoring, factor: LevelFactor, kind: str, source: Source
) -> tuple[LevelErrors | None, list[Note]]:
    """As `clustered`, for one grouping and any `kind` but "cr2". None leaves the errors to that."""
    scores, rank = _cluster_scores(scoring, factor, kind, source), len(factor.lengths)
    if scores is None or (count := len(scores.squares)) < 2:
        return None, []
    notes = []
    if kind != "cr1" and are_too_large(np.bincount(scores.clusters, scores.shares), rank):
        kind, notes = "cr1", [too_large(kind, rank)]
    scoring = scoring._replace(bread=as_clustered(scoring.bread, kind, [count]))
    if kind == "cr1":
        multiple = cr1_factor(count, factor.outline.tally.nobs, rank - scores.nested)
        return _plain(scoring, factor, scores, multiple), notes + cr1_notes(count)
    is_formed = scores.squares.size > 0 and are_all_formed(count, rank)
    found = _jackknife(factor, scores) if is_formed else None
    return found and _adjusted(scoring, factor, scores, found), notes
