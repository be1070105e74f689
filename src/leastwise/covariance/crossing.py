"""Leaving out a cluster where fixed effects have been taken from the rows.

An effect whose levels each lie within a cluster goes with that cluster, and changes nothing. One
that crosses the clusters, as years cross states, would be fitted again, so it has leverage too.
Where that is cheap, its dummies join the terms, and the result is that of the dummy regression.
Otherwise each cluster's score is scaled for the share that those effects take from it, and only a
cluster that is large, or has much of some term's leverage, is left out in earnest.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.covariance.groups import (
    ONE_WAY,
    GroupSums,
    Way,
    cluster_labels,
    cluster_scores,
    without_clusters,
)
from leastwise.covariance.jackknife import (
    Refit,
    Stretched,
    among_terms,
    are_heavy,
    stretched,
    stretched_by,
)
from leastwise.covariance.joined import Crossing, joint_leverages
from leastwise.covariance.leftout import left_out
from leastwise.covariance.scoring import Scoring
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.effects.schur import reciprocals
from leastwise.rows.block import Block, Source
from leastwise.rows.demeaning import DUMMIES, entries_of
from leastwise.rows.views import View

# The dummies join the terms up to this many values in all the clusters' leverages.
_MOST_JOINT_CELLS = 2**21
# Where no cluster has more than this share of a level, the effects take alike from every direction.
_THIN_SHARE = 0.01
_MOST_CELL_SUMS = 2**24
# A cluster is left out in earnest if it has this share of the weight, as twelve at most can,
_LARGE_SHARE = 0.08
# or this share of the most leverage that the effects leave possible.
_NEARLY_ALONE = 0.6


def _with_dummies(
    source: Source, scoring: Scoring, crossing: Crossing, clusters: GroupSums, power: float
) -> Stretched:
    """`stretched` among the terms and the dummies. Its degrees of freedom keep all those axes."""
    matrices, sums = joint_leverages(source, scoring, crossing, clusters)
    scores, bias, degrees, blind = stretched_by(matrices, sums, power, scoring)
    scores, bias, blind = among_terms(scores, bias, blind, clusters.sums.shape[2])
    return Stretched(scores, bias, degrees, blind)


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
    if len(chosen := clusters.labels[large]):
        source = View(source, partial(without_clusters, way=crossing.way, labels=chosen))
    shares, sizes = [], np.sqrt(reciprocals(diagonal))
    for entry in (entry for place in crossing.places for entry in place.entries):
        cells = View(source, partial(_in_cells, way=crossing.way, entry=entry))
        summing = scoring._replace(influence=partial(_unit_dummy, entry=entry, sizes=sizes))
        (sums,) = cluster_scores(cells, summing)[ONE_WAY].sums
        shares.append(sums.T @ sums)
    return shares


def is_exact(crossing: Crossing, clusters: GroupSums) -> bool:
    """Whether the dummies can join the terms, or need not."""
    _, count, terms = clusters.sums.shape
    if not crossing.places or terms == 1:
        return True
    joint = terms + int(crossing.joined().sum())
    if count * joint**2 <= _MOST_JOINT_CELLS:
        return True
    # The terms alone would cost nearly as much.
    return joint < 2 * terms and are_heavy(count, joint)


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
    refit = Refit(
        large, _NEARLY_ALONE * room, partial(left_out, source, scoring, crossing, clusters)
    )
    return stretched(source, scoring, crossing.way, clusters._replace(sums=scores), power, refit)
