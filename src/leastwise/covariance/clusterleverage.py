"""Passes that find the leverage M = Σ w·zzᵀ of clusters: whole, as their rows, or as a product."""

from functools import partial
from operator import add

import numpy as np

from leastwise.covariance.groups import (
    TILE_ROWS,
    Way,
    cluster_labels,
    columns_of,
    whitener_of_columns,
)
from leastwise.covariance.leverage import safely_coded, whitened_squares
from leastwise.covariance.scoring import Scoring
from leastwise.covariance.stretching import Batch
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import seat, sizes_of, starts_of
from leastwise.kernels.grouping import Numbering, add_images, add_multiples, add_squares
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.effects.holding import held, tabulated
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.panel import aligned
lazy from leastwise.covariance.codedclusters import add_coded_squares

_MANY_TERMS, _CACHED_CELLS = 24, 2**18  # Past both, adding rows to the M waits for memory.
_FEW_ROWS = 0.75  # A cluster with up to this many rows for each term is kept as its rows.
_WHITENING_COST = 4  # Whitening a cluster's M costs as much as this many rows for each term.


def _for_table(source: Source, cells: int) -> Source:
    """Blocks that are held share their tables. A large one for each would cost more than its rows."""
    return held(source) if cells > _CACHED_CELLS else source


def _add_squares(
    sums: Floats, block: Block, scoring: Scoring, way: Way, clusters: Numbering
) -> None:
    places = clusters.find(cluster_labels(block.groupings, way))
    if not scoring.whitened and (parts := safely_coded(block, scoring.bread)):
        by_cluster = sums.reshape(len(clusters.labels), -1, sums.shape[1])
        return add_coded_squares(by_cluster, parts, places, scoring.bread)
    members = np.flatnonzero(places >= 0)
    if sums.shape[1] > _MANY_TERMS and sums.size > _CACHED_CELLS:  # Each M is then fetched once.
        members = members[np.argsort(places[members], kind="stable")]
        block, places = block.take(members), places[members]
    elif 2 * len(members) < block.rows:
        block, places = block.take(members), places[members]
    tile = aligned(TILE_ROWS, sums.shape[1])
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
    sums = tabulated(_for_table(source, len(labels) * size**2), len(labels) * size, blank, add_to)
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


def _add_images(
    sums: Floats,
    block: Block,
    scoring: Scoring,
    way: Way,
    clusters: Numbering,
    planes: Floats,
    traces: bool,
) -> None:
    places, width = clusters.find(cluster_labels(block.groupings, way)), planes.shape[2]
    squares = np.fmax(whitened_squares(block, scoring.bread), 0.0) if traces else None
    for rows, weights, columns in columns_of(block, scoring):
        for t, own in enumerate(planes):
            add_images(sums, 1 + t * width, places[rows], weights, columns, own)
        if squares is not None:
            add_multiples(sums, 0, places[rows], weights * squares[rows], columns[:0])


def leverage_images(
    source: Source, scoring: Scoring, way: Way, clusters: Numbering, vectors: Floats, traces: bool
) -> tuple[Floats, Floats]:
    """M v for each cluster's own `vectors`, with no M formed, and M's trace if `traces`."""
    whitener = whitener_of_columns(scoring)
    (targets, count, _), planes = vectors.shape, vectors @ whitener.T
    add_to = partial(
        _add_images, scoring=scoring, way=way, clusters=clusters, planes=planes, traces=traces
    )
    blank = partial(np.zeros, (count, 1 + targets * len(whitener)))
    sums = tabulated(_for_table(source, planes.size), count, blank, add_to)
    images = sums[:, 1:].reshape(len(sums), -1, len(whitener)).swapaxes(0, 1)
    return images @ whitener, sums[:, 0]
