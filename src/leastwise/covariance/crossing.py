"""Leaving out a cluster where fixed effects have been taken from the rows.

An effect whose levels each lie within a cluster goes with that cluster, and changes nothing. One
that crosses the clusters, as years cross states, would be fitted again, so it has leverage too.
Where that is cheap, its dummies join the terms, and the result is that of the dummy regression.
Otherwise each cluster's score is scaled for the share that those effects take from it, and only a
cluster that is large, or comes near to deciding some term, is left out in earnest.
"""

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from leastwise.covariance.groups import GroupSums, Way, cluster_labels, cluster_scores
from leastwise.covariance.jackknife import (
    Refit,
    Stretched,
    TooLarge,
    are_heavy,
    stretched,
    stretched_by,
)
from leastwise.covariance.joined import Crossing, joint_leverages
from leastwise.covariance.scoring import Scoring
from leastwise.data.grouped import blocks_as_they_are
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.effects.holding import Held
from leastwise.linalg.effects.schur import reciprocals
from leastwise.linalg.effects.within import absorb
from leastwise.rows.block import Block, Pass, Schema, Source
from leastwise.rows.demeaning import DUMMIES, entries_of
from leastwise.rows.panel import chunks
from leastwise.rows.picking import Reshaped
from leastwise.rows.views import View
from leastwise.support.errors import InputError

# The dummies join the terms up to this many values in all the clusters' leverages.
_MOST_JOINT_CELLS = 2**21
# Where no cluster has more than this share of a level, the effects take alike from every direction.
_THIN_SHARE = 0.01
_MOST_CELL_SUMS = 2**24
# A cluster is left out in earnest if it has this share of the weight, as twelve at most can,
_LARGE_SHARE = 0.08
# or this share of the most leverage that the effects leave possible.
_NEARLY_ALONE = 0.6
# What a cluster decides of the dummies alone has no more than this much of the terms in it.
_UNTOUCHED = 1e-7
_WAY = ("cluster",)


def _with_dummies(
    source: Source, scoring: Scoring, crossing: Crossing, clusters: GroupSums, power: float
) -> Stretched:
    """`stretched` among the terms and the dummies. Its degrees of freedom keep all those axes."""
    matrices, sums = joint_leverages(source, scoring, crossing, clusters)
    scores, bias, degrees, blind = stretched_by(matrices, sums, power, scoring)
    terms = slice(clusters.sums.shape[2])
    blind = blind[np.abs(blind[:, terms]).max(axis=1) > _UNTOUCHED, terms]
    return Stretched(scores[:, :, terms], bias[terms, terms], degrees, blind)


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
    extras = {name: own for name, own in block.extras.items() if name != DUMMIES}
    changed = replace(block, pieces=pieces, groupings=groupings, extras=extras, audit=dict)
    return changed.with_loss(loss)


def _whitened_rows(source: Source, scoring: Scoring, crossing: Crossing) -> Source:
    count = scoring.bread.inverse.root.shape[1]
    names = [str(j) for j in range(count + len(scoring.bread.scale))]
    zeros = np.zeros(len(names))
    schema = Schema(names[:count], names[count:], False, zeros, zeros + EPSILON, single=False)
    rows = Reshaped(source, partial(_whitened, scoring=scoring, way=crossing.way), schema)
    in_memory = isinstance(crossing.dummies.rows, Held)
    return Held(schema, blocks_as_they_are(rows)) if in_memory else rows


def _in_cells(block: Block, way: Way, entry: int) -> Block:
    """The block with a cluster for each level within each of its clusters."""
    codes = block.groupings[DUMMIES]
    cells = cluster_labels({**block.groupings, "level": codes[:, entry]}, (*way, "level"))
    return replace(block, groupings={"cluster": cells, DUMMIES: codes})


def _unit_dummy(block: Block, entry: int, sizes: Floats) -> Floats:
    """Each row's value in the dummy of its level, which is scaled to unit length."""
    codes, values, _ = entries_of(block)
    own = sizes[codes[:, entry]] * (values[:, entry] if len(values) else 1.0)
    return own[:, None]


def _without(block: Block, way: Way, labels: Array) -> Block:
    return block.only(~np.isin(cluster_labels(block.groupings, way), labels))


def _shares_taken(
    source: Source, scoring: Scoring, crossing: Crossing, clusters: GroupSums, large: Array, n: int
) -> list[Floats]:
    """For each crossing effect, the share of the scores' variance that fitting it takes away from the
    clusters that are not `large`.

    A level takes the square of each cluster's sum of z within it, over its own weight.
    """
    dummies, (_, count, terms) = crossing.dummies, clusters.sums.shape
    if large.all():
        return []
    diagonal, width = dummies.links.diagonal, sum(p.stop - p.start for p in crossing.places)
    thin = width * clusters.weights.max() <= _THIN_SHARE * clusters.weights.sum()
    if thin or min(n, count * width) * terms > _MOST_CELL_SUMS:
        columns = sum(np.count_nonzero(diagonal[p.start : p.stop]) for p in crossing.places)
        own = min(int(columns), dummies.rank)
        return [np.eye(terms) * own / max(n - dummies.rank + own, own + 1)]
    if large.any():
        source = View(source, partial(_without, way=crossing.way, labels=clusters.labels[large]))
    shares, sizes = [], np.sqrt(reciprocals(diagonal))
    for entry in (entry for place in crossing.places for entry in place.entries):
        cells = View(source, partial(_in_cells, way=crossing.way, entry=entry))
        summing = scoring._replace(influence=partial(_unit_dummy, entry=entry, sizes=sizes))
        (sums,) = cluster_scores(cells, summing)[_WAY].sums
        shares.append(sums.T @ sums)
    return shares


def _read_products(block: Block) -> Floats:
    return np.sum(
        [(columns * weights) @ columns.T for _, weights, columns in chunks(block)], axis=0
    )


def _left_out(
    source: Source, scoring: Scoring, crossing: Crossing, labels: Array
) -> tuple[Floats, Floats]:
    """The true M and s of some clusters, from the fit of all the other rows with their own effects."""
    rows = _whitened_rows(source, scoring, crossing)
    count, products = len(rows.schema.predictors), []
    for label in labels:
        try:
            others = absorb(
                View(rows, partial(_without, way=_WAY, labels=label)), crossing.dummies.effects
            )
        except InputError:
            raise TooLarge from None
        products.append(others.run(Pass(_read_products, add)))
    found = np.array(products)
    leverages = np.pad(np.eye(count) - found[:, :count, :count], ((0, 0), (1, 0), (1, 0)))
    return leverages, np.pad(-found[:, count:, :count].swapaxes(0, 1), ((0, 0), (0, 0), (1, 0)))


def is_exact(crossing: Crossing, clusters: GroupSums) -> bool:
    """Whether the dummies can join the terms, or need not."""
    _, count, terms = clusters.sums.shape
    if not crossing.places or terms == 1:
        return True
    joint = terms + int(crossing.joined().sum())
    if count * joint**2 <= _MOST_JOINT_CELLS:
        return True
    return joint < 2 * terms and are_heavy(
        count, joint
    )  # The terms alone would cost nearly as much.


def stretched_within(
    source: Source, scoring: Scoring, crossing: Crossing, clusters: GroupSums, power: float, n: int
) -> Stretched:
    """`stretched`, for the `n` rows of a source whose effects were taken out."""
    if not crossing.places or not scoring.bread.inverse.root.size:
        return stretched(source, scoring, crossing.way, clusters, power)
    if is_exact(crossing, clusters):
        return _with_dummies(source, scoring, crossing, clusters, power)
    scores, room = clusters.sums, 1.0
    large = clusters.weights > _LARGE_SHARE * clusters.weights.sum()
    for share in _shares_taken(source, scoring, crossing, clusters, large, n):
        values, axes = np.linalg.eigh(share)
        scores, room = scores @ (axes / np.sqrt(1 - values)) @ axes.T, room * (1 - values.max())
    refit = Refit(large, _NEARLY_ALONE * room, partial(_left_out, source, scoring, crossing))
    return stretched(source, scoring, crossing.way, clusters._replace(sums=scores), power, refit)
