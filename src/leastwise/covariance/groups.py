"""Passes that sum the rows of each cluster, in the whitened terms z of a fit."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from leastwise.covariance.leverage import safely_coded
from leastwise.covariance.scoring import Scoring, pulls_of, whitener_of
from leastwise.covariance.small import SmallRows, small_rows
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import Numbering, add_multiples, add_rows, whole_labels
from leastwise.kernels.hashing import mix_into
from leastwise.kernels.jit import kernel
from leastwise.linalg.staircase import sparing_product
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.coded import Coded, coded_group_sums, codes_pay
from leastwise.rows.panel import chunks
from leastwise.rows.sparse import SparseRows, sparse_rows
from leastwise.rows.transform import centred_sparse
from leastwise.support.tasks import run_all
lazy from leastwise.covariance.nested import nested_sums
lazy from leastwise.kernels.dealing import numbered
lazy from leastwise.linalg.effects.holding import as_held, tabulated

# Among many rows, clusters count as scattered if this share of the first few each begin a new one.
_MANY_ROWS, _SAMPLED_ROWS, _MOSTLY_NEW = 2**17, 4096, 0.8
_PLACES = "places"  # Where a block has its rows of their table, among the groupings.

# The names of some groupings. Rows are in one cluster if they agree in all of them.
type Way = tuple[str, ...]
ONE_WAY = ("cluster",)
TILE_ROWS = 32  # Of the tile that `add_squares` takes.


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


def without_clusters(block: Block, way: Way, labels: Array) -> Block:
    """The block with weight zero in these clusters."""
    return block.only(~np.isin(cluster_labels(block.groupings, way), labels))


def columns_of(block: Block, scoring: Scoring) -> Iterator[tuple[slice, Floats, Floats]]:
    """Each chunk's rows and weights, and the columns x for which z = (1, x) @ `whitener_of_columns`."""
    bread, count = scoring.bread, len(scoring.bread.inverse.root)
    whiten = bread.whitener() if scoring.whitened else None
    for rows, weights, columns in chunks(block, centre=(bread.origin, bread.mean)):
        yield rows, weights, columns[:count] if whiten is None else whiten(1.0, columns[:count])[1:]


def whitener_of_columns(scoring: Scoring) -> Floats:
    """`whitener_of`, for columns that have not been scaled."""
    if not scoring.whitened:
        return scoring.bread.whitening()
    whitener = whitener_of(scoring)
    whitener[0, 0] = scoring.bread.level_root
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


@kernel
def _add_targets(sums: Floats, places: Array, pulls: Floats, columns: Floats) -> None:
    """`add_multiples` for each target in turn, a row of `pulls` (rows, targets) at a time."""
    size = 1 + columns.shape[0]
    for i in range(places.shape[0]):
        for j in range(size):
            own, value = sums[places[i], 1 + j :], columns[j - 1, i] if j else 1.0
            for t in range(pulls.shape[1]):
                own[np.uint64(t * size)] += pulls[i, t] * value


def _add_dense(
    tables: list[tuple[Floats, Array]], block: Block, pulls: Floats, scoring: Scoring
) -> None:
    """Add the rows' weights and scores to each of some tables, at their places in it."""
    for rows, weights, columns in columns_of(block, scoring):
        kept = pulls[:, rows] if weights.all() else np.where(weights > 0, pulls[:, rows], 0.0)
        kept = np.ascontiguousarray(kept.T)
        for sums, places in tables:
            add_multiples(sums, 0, places[rows], weights, columns[:0])
            if len(pulls) == 1:
                add_multiples(sums, 1, places[rows], kept[:, 0], columns)
            else:
                _add_targets(sums, places[rows], kept, columns)


def _read_scores(block: Block, scoring: Scoring, width: int) -> _Tables:
    ways, pulls = _ways(block.groupings), pulls_of(block, scoring)
    groups = {way: Numbering(cluster_labels(block.groupings, way)) for way in ways}
    if not scoring.whitened and (parts := safely_coded(block, scoring.bread)):
        return {way: _coded_sums(parts, own, pulls, scoring) for way, own in groups.items()}
    if not scoring.whitened and (sparse := sparse_rows(block)) is not None:
        pulls = np.where(sparse.loss > 0, pulls, 0.0)
        return {way: _sparse_sums(sparse, own, pulls, scoring) for way, own in groups.items()}
    sums = {way: np.zeros((len(own.labels), 1 + len(pulls) * width)) for way, own in groups.items()}
    _add_dense([(sums[way], own.places) for way, own in groups.items()], block, pulls, scoring)
    return {way: _Table(own.labels, sums[way]) for way, own in groups.items()}


def _add_scores(table: Floats, block: Block, scoring: Scoring) -> None:
    tables = [(table, places) for places in block.groupings[_PLACES]]
    _add_dense(tables, block, pulls_of(block, scoring), scoring)


def _labels_by_way(block: Block) -> dict[Way, Array]:
    return {way: cluster_labels(block.groupings, way) for way in _ways(block.groupings)}


def _scattered_scores(source: Source, scoring: Scoring, width: int) -> _Tables | None:
    """The tables of many clusters whose rows lie all over. Each block would have a table nearly as
    large as the whole, so they are numbered first. None unless such rows are dense and in memory."""
    schema = source.schema
    if source.rows < _MANY_ROWS or schema.sparse or codes_pay(len(schema.coded), 1):
        return None
    if (rows := as_held(source, hold=True)) is None:
        return None
    groupings = rows.seen(rows.blocks[0]).groupings
    first = cluster_labels(groupings, _ways(groupings)[-1])[:_SAMPLED_ROWS]
    if len(Numbering(first).labels) < _MOSTLY_NEW * _SAMPLED_ROWS:
        return None
    each = run_all(lambda block: _labels_by_way(rows.seen(block)), rows.blocks)
    ends = np.cumsum([block.rows for block in rows.blocks])[:-1]
    labels, places, count = {}, np.empty((len(each[0]), source.rows), np.int64), 0
    for way, own in zip(each[0], places, strict=True):  # Their tables lie end to end.
        every = np.concatenate([found[way] for found in each])
        numbers, firsts = numbered(every)
        np.add(numbers, count, out=own)
        labels[way], count = every[firsts], count + len(firsts)
    by_block = dict(zip(map(id, rows.blocks), np.split(places, ends, axis=1), strict=True))

    def with_places(block: Block) -> Block:
        seen = rows.seen(block)
        return replace(seen, groupings={**seen.groupings, _PLACES: by_block[id(block)]})

    blank = partial(np.zeros, (count, 1 + len(scoring.bread.scale) * width))
    add_to = partial(_add_scores, scoring=scoring)
    table = tabulated(replace(rows, change=with_places), count, blank, add_to)
    sums = np.split(table, np.cumsum([*map(len, labels.values())])[:-1])
    return {way: _Table(labels[way], own) for way, own in zip(labels, sums, strict=True)}


def cluster_scores(source: Source, scoring: Scoring, as_fitted: bool = False) -> ByWay:
    """For each grouping and each crossing of them, its clusters that have weight. Say if the rows'
    clusters and weights are `as_fitted`, and not a view's own, so that what any fixed effects know of
    them holds."""
    if small := small_rows(scoring, source):
        return {way: _small_sums(small, way) for way in _ways(small.groupings)}
    whitener, found = whitener_of_columns(scoring), {}
    if as_fitted and absorbed_by(source).rank and (nested := nested_sums(source, scoring)):
        labels, weights, sums = nested  # With effects there is no level, so its score is zero.
        return {ONE_WAY: GroupSums(labels, sums @ whitener[1:], weights)}
    reader = partial(_read_scores, scoring=scoring, width=len(whitener))
    tables = _scattered_scores(source, scoring, len(whitener))
    for way, (labels, sums) in (tables or source.run(Pass(reader, _merge_ways))).items():
        if not (used := sums[:, 0] > 0).all():
            labels, sums = labels[used], sums[used]
        scores = sums[:, 1:].reshape(len(labels), -1, len(whitener)).swapaxes(0, 1)
        found[way] = GroupSums(labels, sparing_product(scores, whitener), sums[:, 0])
    return found
