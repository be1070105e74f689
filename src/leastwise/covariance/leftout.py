"""Leaving out a few clusters in earnest, where the fixed effects are too large to join the terms.

With A = DᵀWD, a cluster's rows have the products u = DᵀWz with the dummies. Fitting the effects again
without it adds Δ = uᵀ(A less its own part)⁺u to its leverage M, and likewise to its score.

That is all the jackknife needs. CR2 and the degrees of freedom must know what part of the leverage is
the effects', and how it ties the clusters together. So the terms are joined by a few combinations of
the dummies, A⁺u, which are what those clusters pull on.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from leastwise.covariance.groups import ONE_WAY, GroupSums, Way, cluster_labels, without_clusters
from leastwise.covariance.jackknife import LeftOut, TooLarge, highest
from leastwise.covariance.joined import Crossing
from leastwise.covariance.scoring import Scoring
from leastwise.data.grouped import blocks_as_they_are
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.dealing import starts_of
from leastwise.kernels.grouping import Numbering
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.effects.dummies import Dummies
from leastwise.linalg.effects.holding import Held, changed, tabulated
from leastwise.linalg.effects.links import Links, find_links
from leastwise.linalg.effects.parted import Parted, parted
from leastwise.linalg.effects.slopes import with_slopes
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.demeaning import DUMMIES, add_level_sums
from leastwise.rows.panel import aligned, chunks
from leastwise.rows.picking import Reshaped
from leastwise.support.errors import InputError
from leastwise.support.tasks import run_all

# A direction gets a combination of the dummies if the effects add this much to its leverage.
_LEAST_GAIN = 1e-6
_LEAST_SQUARE = 1e-10  # Of a combination that the others do not repeat, next to the largest.
# A level's sum is rounding, or what the effects were allowed to leave, below this share of its limit.
_NO_SUM = 1e-10
# The combinations are found together, in a table of at most so many values unless they are this few.
_MOST_CELLS, _FEW_COMBINATIONS = 2**24, 16


class _Refitted(NamedTuple):
    """What fitting the effects again adds to a cluster's [M s], and its u in the levels that it has."""

    gains: Floats
    levels: Array
    pulls: Floats


def _whitened(block: Block, scoring: Scoring, way: Way) -> Block:
    """The rows as [z, the influence], with one grouping of clusters."""
    bread = scoring.bread
    count, width = bread.inverse.root.shape
    z, loss = np.empty((width, block.rows)), np.empty(block.rows)
    for rows, weights, columns in chunks(block, centre=(bread.origin, bread.mean)):
        z[:, rows], loss[rows] = bread.whiten(0.0, columns[:count])[1:], weights
    pieces = [z.T, np.nan_to_num(scoring.influence(block))]
    groupings = {n: own for n, own in block.groupings.items() if not n.startswith("cluster")}
    groupings["cluster"] = cluster_labels(block.groupings, way)
    return replace(block, pieces=pieces, groupings=groupings, audit=dict).with_loss(loss)


def _whitened_rows(source: Source, scoring: Scoring, crossing: Crossing) -> Source:
    count = scoring.bread.inverse.root.shape[1]
    names = [str(j) for j in range(count + len(scoring.bread.scale))]
    zeros = np.zeros(len(names))
    schema = Schema(names[:count], names[count:], False, zeros, zeros + EPSILON, single=False)
    rows = Reshaped(source, partial(_whitened, scoring=scoring, way=crossing.way), schema)
    in_memory = isinstance(crossing.dummies.rows, Held)
    return Held(schema, blocks_as_they_are(rows)) if in_memory else rows


def _add_sums(table: Floats, block: Block, frame: Floats, label: int | None) -> None:
    if label is not None:
        members = np.flatnonzero(block.groupings["cluster"] == label)
        codes = block.groupings[DUMMIES].take(members, axis=0)
        block = replace(block.take(members), groupings={DUMMIES: codes})
    if block.rows:
        add_level_sums(table, block, frame)


def _sums(rows: Source, links: Links, label: int | None = None) -> Floats:
    """DᵀW times the columns, over all the rows or those of one cluster."""
    size, width = len(links.diagonal), len(rows.schema.base)
    frame = np.zeros((2, whole_vectors(width)))
    frame[1, :width] = 1.0
    blank = partial(aligned, size + 1, frame.shape[1])
    if label is None or not isinstance(rows, Held):
        return tabulated(rows, size, blank, partial(_add_sums, frame=frame, label=label))[:-1]
    table = blank()  # The threads are busy with other clusters, so one is enough.
    for block in rows.blocks:
        _add_sums(table, block, frame, label)
    return table[:-1]


def _pulls(sums: Floats, links: Links, count: int) -> tuple[Array, Floats]:
    """The levels in which a cluster has a u, and that u, from its `sums` for the last levels."""
    start = len(links.diagonal) - len(sums)
    squares = np.einsum("ij,ij->i", sums[:, :count], sums[:, :count])
    levels = np.flatnonzero(squares > _NO_SUM**2 * links.diagonal[start:])
    return start + levels, sums.take(levels, axis=0)[:, :count]


def _refit(
    rows: Source, dummies: Dummies, total: Floats, parts: Parted | None, labels: Array, n: int
) -> _Refitted:
    """Without the cluster `labels[n]`. `total` has the sums of all the rows, which are little more
    than rounding."""
    count, width = len(rows.schema.predictors), len(rows.schema.base)
    sums = _sums(rows, dummies.links, labels[n])
    pulls = _pulls(sums, dummies.links, count)
    if parts:
        rest = replace(dummies, links=parts.without(n + 1))
    else:
        others = changed(rows, partial(without_clusters, way=ONE_WAY, labels=labels[[n]]))
        others, slopes = with_slopes(others, dummies.effects, dummies.places)
        links = find_links(others, dummies.places)
        rest = replace(dummies, slopes=slopes, links=links, rows=others)
    # The columns of slopes are made anew, and so need new sums.
    sums = _sums(rest.rows, rest.links) if any(rest.slopes) else np.subtract(total, sums, out=sums)
    return _Refitted(rest.explained_products(sums)[:count, :width], *pulls)


def _refit_nested(dummies: Dummies, parts: Parted, sums: Floats, n: int) -> _Refitted:
    """The same where each level of the first effect lies in one cluster, and so has sums of zero.
    `sums` are those of each later level in each part."""
    count, width = len(parts.rows.schema.predictors), len(parts.rows.schema.base)
    rest = replace(dummies, links=parts.without(n + 1))
    gains = rest.later_products(np.delete(sums, n + 1, axis=1).sum(axis=1))
    return _Refitted(gains[:count, :width], *_pulls(sums[:, n + 1], dummies.links, count))


def _part_of(block: Block, chosen: Numbering) -> Array:
    """Zero, or one more than the place of a row's cluster among the `chosen` ones."""
    return chosen.find(block.groupings["cluster"]) + 1


def _refitter(rows: Source, crossing: Crossing, labels: Array) -> Callable[[int], _Refitted]:
    """What leaves out the cluster at some place among the `labels`."""
    dummies, links = crossing.dummies, crossing.dummies.links
    parts = parted(rows, dummies, partial(_part_of, chosen=Numbering(labels)), len(labels) + 1)
    if not parts or min(dummies.places) in crossing.places:
        return partial(_refit, rows, dummies, _sums(rows, links), parts, labels)
    sums = _sums(parts.rows, parts.split)[links.first :]
    return partial(_refit_nested, dummies, parts, sums.reshape(links.others, -1, sums.shape[1]))


def _coordinates(dummies: Dummies, found: list[_Refitted], axes: list[Floats]) -> Floats:
    """C with CᵀC = UᵀA⁺U, where U has each cluster's u along some `axes` of its own."""
    starts = starts_of(np.array([own.shape[1] for own in axes]))
    table = aligned(len(dummies.links.diagonal), whole_vectors(count := starts[-1]))
    for (_, levels, pulls), own, columns in zip(found, axes, pairwise(starts), strict=True):
        table[levels, slice(*columns)] = pulls @ own[1:]
    values, turns = np.linalg.eigh(dummies.explained_products(table)[:count, :count])
    kept = values > _LEAST_SQUARE * values[-1]
    return (turns[:, kept] * np.sqrt(values[kept])).T


def _joined(
    matrices: Floats, sums: Floats, found: list[_Refitted], dummies: Dummies, most: int
) -> LeftOut:
    """Each M and s among the terms and at `most` so many combinations of the dummies.

    Along its own combinations C, a cluster gets the leverage I - CΔ⁻¹Cᵀ. Eliminating them again
    then gives the true M + Δ, so the jackknife is exact.
    """
    terms = matrices.shape[1]
    of_terms, of_scores = np.split(np.array([own.gains for own in found]), [terms - 1], axis=2)
    gains, axes = np.linalg.eigh(of_terms)
    of_scores, axes = axes.mT @ of_scores, np.pad(axes, ((0, 0), (1, 0), (0, 0)))
    most = min(most, max(_MOST_CELLS // len(dummies.links.diagonal), _FEW_COMBINATIONS))
    chosen = highest(gains, most) & (gains > _LEAST_GAIN)
    directions = [own[:, some] for own, some in zip(axes, chosen, strict=True)]
    coordinates = _coordinates(dummies, found, directions) if chosen.any() else np.empty((0, 0))
    more, owners, others = (0, len(coordinates)), np.nonzero(chosen)[0], axes * ~chosen[:, None]
    matrices = np.pad(matrices, ((0, 0), more, more))
    sums = np.pad(sums + np.moveaxis(others @ of_scores, 2, 0), ((0, 0), (0, 0), more))
    for g in np.unique(owners):
        span = orth(own := coordinates[:, owners == g])
        matrices[g, terms:, :terms] = between = own @ directions[g].T
        matrices[g, :terms, terms:] = between.T
        scaled = own / gains[g, chosen[g]]
        matrices[g, terms:, terms:] = span @ span.T - scaled @ own.T
        sums[:, g, terms:] = (scaled @ of_scores[g, chosen[g]]).T
    return LeftOut(matrices, sums, others * gains[:, None] @ others.mT)


def left_out(
    source: Source,
    scoring: Scoring,
    crossing: Crossing,
    clusters: GroupSums,
    labels: Array,
    matrices: Floats,
    most: int,
) -> LeftOut:
    """The clusters with these `labels`, whose M among the terms are `matrices`."""
    rows, dummies = _whitened_rows(source, scoring, crossing), crossing.dummies
    refit, each = _refitter(rows, crossing, labels), range(len(labels))
    sums = clusters.sums[:, Numbering(clusters.labels).find(labels)]
    try:
        found = run_all(refit, each) if isinstance(rows, Held) else [*map(refit, each)]
        return _joined(matrices, sums, found, dummies, most)
    except InputError:
        raise TooLarge from None
