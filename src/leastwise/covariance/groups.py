"""Passes that sum the rows of each cluster, in the whitened terms z of a fit."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations
from operator import add
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from leastwise.covariance.leverage import whitened_squares
from leastwise.covariance.scoring import Scoring, pulls_of, whitener_of
from leastwise.covariance.small import SmallRows, small_rows
from leastwise.covariance.stretching import Batch
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import seat, sizes_of, starts_of
from leastwise.kernels.grouping import (
    Numbering,
    add_images,
    add_multiples,
    add_rows,
    add_squares,
    whole_labels,
)
from leastwise.kernels.hashing import mix_into
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.effects.holding import held, tabulated
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.coded import Coded, coded_group_sums, coded_parts
from leastwise.rows.panel import aligned, chunks
from leastwise.rows.sparse import SparseRows, sparse_rows
from leastwise.rows.transform import centred_sparse
lazy from leastwise.covariance.nested import nested_sums

_TILE_ROWS = 32
_MANY_TERMS, _CACHED_CELLS = 24, 2**18  # Past both, adding rows to the M waits for memory.
_FEW_ROWS = 0.75  # A cluster with up to this many rows for each term is kept as its rows.
_WHITENING_COST = 4  # Whitening a cluster's M costs as much as this many rows for each term.

# The names of some groupings. Rows are in one cluster if they agree in all of them.
type Way = tuple[str, ...]


class GroupSums(NamedTuple):
    """Some clusters, their Σ w·r·z, shape (targets, clusters, terms), and their Σ w. A small problem
    has each one's M in place of that weight, which only fixed effects need."""

    labels: Array
    sums: Floats
    weights: Floats = np.empty(0)
    leverages: Floats | None = None


class _Table(NamedTuple):
    """`sums[g]` belongs to `labels[g]`. It is the cluster's weight, and then its scores by target."""

    labels: Array
    sums: Floats


type ByWay = dict[Way, GroupSums]
type _Tables = dict[Way, _Table]


def _merge_ways(first: _Tables, second: _Tables) -> _Tables:
    merged = {}
    for way, earlier in first.items():
        later = second[way]
        both = Numbering(np.concatenate([earlier.labels, later.labels]))
        sums = np.zeros((len(both.labels), earlier.sums.shape[1]))
        sums[: len(earlier.sums)] = earlier.sums
        add_rows(sums, both.places[len(earlier.sums) :], later.sums)
        merged[way] = _Table(both.labels, sums)
    return merged


def cluster_labels(groupings: Mapping[str, Any], way: Way) -> Array:
    """A number for each row, which those of one cluster share."""
    if len(way) == 1:
        labels = groupings[way[0]]
        return labels if labels.dtype == np.int64 and labels.flags.carray else whole_labels(labels)
    hashes = np.zeros(len(groupings[way[0]]), np.uint64)
    for name in way:
        mix_into(hashes, whole_labels(groupings[name]).view(np.uint64))
    return hashes.view(np.int64)


def columns_of(block: Block, scoring: Scoring) -> Iterator[tuple[slice, Floats, Floats]]:
    """Each chunk's rows and weights, and the columns x for which z = (1, x) @ `whitener_of_columns`."""
    bread, count = scoring.bread, len(scoring.bread.inverse.root)
    whiten = bread.whitener() if scoring.whitened else None
    for rows, weights, columns in chunks(block, centre=(bread.origin, bread.mean)):
        yield rows, weights, columns[:count] if whiten is None else whiten(1.0, columns[:count])[1:]


def whitener_of_columns(scoring: Scoring) -> Floats:
    """`whitener_of`, for columns that have not been scaled."""
    whitener = whitener_of(scoring)
    whitener[0, 0] = scoring.bread.level_root
    if not scoring.whitened:
        whitener[1:] /= scoring.bread.inverse.norms[: len(whitener) - 1, None]
    return whitener


def _sparse_sums(rows: SparseRows, groups: Numbering, pulls: Floats, scoring: Scoring) -> _Table:
    """Zeros cannot be shifted, so these are centred after they are summed."""
    bread, places = scoring.bread, groups.places
    matrix, centre = centred_sparse(rows, bread.origin, bread.mean)
    shape, count = (len(groups.labels), len(places)), len(bread.inverse.root)
    parts = [np.bincount(places, rows.loss, shape[0])]
    for pull in pulls:
        members = csr_array((pull, (places, np.arange(len(places)))), shape)
        totals = members.sum(axis=1)
        parts += [totals, ((members @ matrix).toarray() - np.outer(totals, centre))[:, :count]]
    return _Table(groups.labels, np.column_stack(parts))


def _coded_sums(parts: Coded, groups: Numbering, pulls: Floats, scoring: Scoring) -> _Table:
    """As with sparse rows, the coded columns are centred after they are summed."""
    bread, places, count = scoring.bread, groups.places, len(groups.labels)
    plain, terms = ~parts.is_coded, 1 + len(bread.inverse.root)
    coded = np.append(False, parts.is_coded[: terms - 1])
    weights, dense = np.zeros((count, 1)), np.zeros((len(pulls), count, terms - len(parts.slots)))
    pulls = pulls.copy()
    for rows, own, columns in chunks(parts.dense, centre=(bread.origin[plain], bread.mean[plain])):
        add_multiples(weights, 0, places[rows], own, columns[:0])
        pulls[:, rows] *= own > 0
        for sums, pull in zip(dense, pulls, strict=True):
            add_multiples(sums, 0, places[rows], pull[rows], columns[: dense.shape[2] - 1])
    scores, centre = np.empty((count, len(pulls), terms)), (bread.origin + bread.mean)[~plain]
    for t, (sums, pull) in enumerate(zip(dense, pulls, strict=True)):
        scores[:, t, ~coded] = sums
        scores[:, t, coded] = coded_group_sums(parts, places, count, pull) - sums[:, :1] * centre
    return _Table(groups.labels, np.hstack([weights, scores.reshape(count, -1)]))


def _ways(groupings: Mapping[str, Any]) -> list[Way]:
    names = [name for name in groupings if name.startswith("cluster")]
    return [way for size in range(len(names)) for way in combinations(names, size + 1)]


@kernel
def _add_small(terms: Floats, scores: Floats, places: Array, sums: Floats, squares: Floats) -> None:
    for i in range(places.shape[0]):
        g = np.uint64(places[i])
        for a in range(terms.shape[1]):
            sums[0, g, a] += scores[i, a]
            for b in range(terms.shape[1]):
                squares[g, a, b] += terms[i, a] * terms[i, b]


def _small_sums(rows: SmallRows, way: Way) -> GroupSums:
    clusters, size = Numbering(cluster_labels(rows.groupings, way)), rows.terms.shape[1]
    count = len(clusters.labels)
    sums, squares = np.zeros((1, count, size)), np.zeros((count, size, size))
    _add_small(rows.terms, rows.scores, clusters.places, sums, squares)
    return GroupSums(clusters.labels, sums, leverages=squares)


def _read_scores(block: Block, scoring: Scoring, width: int) -> _Tables:
    ways, pulls = _ways(block.groupings), pulls_of(block, scoring)
    groups = {way: Numbering(cluster_labels(block.groupings, way)) for way in ways}
    if not scoring.whitened and (parts := coded_parts(block)):
        return {way: _coded_sums(parts, own, pulls, scoring) for way, own in groups.items()}
    if not scoring.whitened and (sparse := sparse_rows(block)) is not None:
        pulls = np.where(sparse.loss > 0, pulls, 0.0)
        return {way: _sparse_sums(sparse, own, pulls, scoring) for way, own in groups.items()}
    sums = {way: np.zeros((len(own.labels), 1 + len(pulls) * width)) for way, own in groups.items()}
    for rows, weights, columns in columns_of(block, scoring):
        # With several targets a pull would be strided, and the kernel compiled again for that.
        kept = np.ascontiguousarray(np.where(weights > 0, pulls[:, rows], 0.0))
        for way, own in groups.items():
            add_multiples(sums[way], 0, own.places[rows], weights, columns[:0])
            for t, pull in enumerate(kept):
                add_multiples(sums[way], 1 + t * width, own.places[rows], pull, columns)
    return {way: _Table(own.labels, sums[way]) for way, own in groups.items()}


def cluster_scores(source: Source, scoring: Scoring, as_fitted: bool = False) -> ByWay:
    """For each grouping and each crossing of them, its clusters that have weight. Say if the rows'
    clusters and weights are `as_fitted`, and not a view's own, so that what any fixed effects know of
    them holds."""
    if small := small_rows(scoring, source):
        return {way: _small_sums(small, way) for way in _ways(small.groupings)}
    whitener, found = whitener_of_columns(scoring), {}
    if as_fitted and absorbed_by(source).rank and (nested := nested_sums(source, scoring)):
        labels, weights, sums = nested  # With effects there is no level, so its score is zero.
        return {("cluster",): GroupSums(labels, sums @ whitener[1:], weights)}
    reader = partial(_read_scores, scoring=scoring, width=len(whitener))
    for way, (labels, sums) in source.run(Pass(reader, _merge_ways)).items():
        if not (used := sums[:, 0] > 0).all():
            labels, sums = labels[used], sums[used]
        scores = sums[:, 1:].reshape(len(labels), -1, len(whitener)).swapaxes(0, 1)
        found[way] = GroupSums(labels, scores @ whitener, sums[:, 0])
    return found


def _add_squares(
    sums: Floats, block: Block, scoring: Scoring, way: Way, clusters: Numbering
) -> None:
    places = clusters.find(cluster_labels(block.groupings, way))
    members = np.flatnonzero(places >= 0)
    if sums.shape[1] > _MANY_TERMS and sums.size > _CACHED_CELLS:  # Each M is then fetched once.
        members = members[np.argsort(places[members], kind="stable")]
        block, places = block.take(members), places[members]
    elif 2 * len(members) < block.rows:
        block, places = block.take(members), places[members]
    tile = aligned(_TILE_ROWS, sums.shape[1])
    for rows, weights, columns in columns_of(block, scoring):
        add_squares(sums, places[rows], weights, columns, tile)


@kernel
def _mirror(sums: Floats, level: float, out: Floats) -> None:
    """Whole matrices from the lower triangles of `sums`, whose first term is scaled by `level`."""
    for g in range(out.shape[0]):
        for a in range(out.shape[1]):
            for b in range(a + 1):
                scale = (level if a == 0 else 1.0) * (level if b == 0 else 1.0)
                out[g, a, b] = out[g, b, a] = scale * sums[g, a, b]


def cluster_squares(source: Source, scoring: Scoring, way: Way, labels: Array, rows: int) -> Floats:
    """M = Σ w·zzᵀ for each of some clusters, which have at most this many `rows` in all."""
    if rows < _WHITENING_COST * len(labels) * len(scoring.bread.inverse.root):
        scoring = scoring._replace(whitened=True)
    whitener = whitener_of_columns(scoring)
    size, level = len(whitener), whitener[0, 0] if scoring.whitened else 1.0
    add_to = partial(_add_squares, scoring=scoring, way=way, clusters=Numbering(labels))
    blank = partial(aligned, len(labels) * size, whole_vectors(size))
    if (
        len(labels) * size**2 > _CACHED_CELLS
    ):  # A table for each block would cost more than its rows.
        source = held(source)
    sums = tabulated(source, len(labels) * size, blank, add_to)
    squares = np.empty((len(labels), size, size))
    _mirror(sums.reshape(len(labels), size, -1), level, squares)
    return squares if scoring.whitened else whitener.T @ squares @ whitener


def _read_sizes(block: Block, way: Way, clusters: Numbering) -> Array:
    return sizes_of(clusters.find(cluster_labels(block.groupings, way)), len(clusters.labels))


def _read_members(
    block: Block, scoring: Scoring, way: Way, clusters: Numbering, whitener: Floats
) -> list[tuple[Array, Floats]]:
    """The places of the clusters' rows, and their √w·z."""
    places = clusters.find(cluster_labels(block.groupings, way))
    if len(members := np.flatnonzero(places >= 0)) < block.rows:
        block, places = block.take(members), places[members]
    return [
        (places[rows], (columns.T @ whitener[1:] + whitener[0]) * np.sqrt(np.fmax(w, 0.0))[:, None])
        for rows, w, columns in (columns_of(block, scoring) if block.rows else ())
    ]


def _members(
    source: Source, scoring: Scoring, way: Way, labels: Array, sizes: Array
) -> list[Batch]:
    """The rows √w·z of some clusters. Those of like `sizes` are padded with zeros to make a batch."""
    whitener, classes = whitener_of_columns(scoring), np.ceil(np.log2(sizes))
    batches = [np.flatnonzero(classes == own) for own in np.unique(classes)]
    heights = [sizes[places].max() for places in batches]
    starts = starts_of(np.multiply(heights, [*map(len, batches)]))
    members, free = np.zeros((starts[-1], whitener.shape[1])), np.empty(len(labels), np.int64)
    found = []
    for places, height, start in zip(batches, heights, starts, strict=False):
        free[places] = start + height * np.arange(len(places))
        own = members[start : start + height * len(places)]
        found.append(Batch(places, own.reshape(len(places), height, -1), by_rows=True))
    clusters = Numbering(labels)
    reader = partial(_read_members, scoring=scoring, way=way, clusters=clusters, whitener=whitener)
    for places, rows in source.run(Pass(reader, add)):
        seats = np.empty_like(places)
        seat(places, free, seats)
        members[seats] = rows
    return found


def cluster_leverages(
    source: Source, scoring: Scoring, way: Way, labels: Array, by_rows: bool
) -> list[Batch]:
    """The M of some clusters. If `by_rows`, a cluster of few rows has those in place of M."""
    if not by_rows:
        return [
            Batch(
                np.arange(len(labels)), cluster_squares(source, scoring, way, labels, source.rows)
            )
        ]
    sizes = source.run(Pass(partial(_read_sizes, way=way, clusters=Numbering(labels)), add))
    few = sizes <= _FEW_ROWS * (1 + scoring.bread.inverse.root.shape[1])
    small, large, batches = np.flatnonzero(few), np.flatnonzero(~few), []
    if len(small):
        found = _members(source, scoring, way, labels[small], sizes[small])
        batches = [own._replace(places=small[own.places]) for own in found]
    if len(large):
        squares = cluster_squares(source, scoring, way, labels[large], sizes[large].sum())
        batches.append(Batch(large, squares))
    return batches


def _read_images(
    block: Block, scoring: Scoring, way: Way, clusters: Numbering, planes: Floats, traces: bool
) -> Floats:
    places, (targets, count, width) = (
        clusters.find(cluster_labels(block.groupings, way)),
        planes.shape,
    )
    sums = np.zeros((count, 1 + targets * width))
    squares = np.fmax(whitened_squares(block, scoring.bread), 0.0) if traces else None
    for rows, weights, columns in columns_of(block, scoring):
        for t, own in enumerate(planes):
            add_images(sums, 1 + t * width, places[rows], weights, columns, own)
        if squares is not None:
            add_multiples(sums, 0, places[rows], weights * squares[rows], columns[:0])
    return sums


def leverage_images(
    source: Source, scoring: Scoring, way: Way, clusters: Numbering, vectors: Floats, traces: bool
) -> tuple[Floats, Floats]:
    """M v for each cluster's own `vectors`, with no M formed, and M's trace if `traces`."""
    whitener = whitener_of_columns(scoring)
    planes = vectors @ whitener.T
    reader = partial(
        _read_images, scoring=scoring, way=way, clusters=clusters, planes=planes, traces=traces
    )
    sums = source.run(Pass(reader, add))
    images = sums[:, 1:].reshape(len(sums), -1, len(whitener)).swapaxes(0, 1)
    return images @ whitener, sums[:, 0]
