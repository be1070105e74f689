"""Leaving out a cluster where fixed effects have been taken from the rows.

An effect whose levels each lie within a cluster goes with that cluster, and changes nothing. One
that crosses the clusters, as years cross states, would be fitted again, so it has leverage too.
Where that is cheap, its dummies join the terms, and the result is that of the dummy regression.
Otherwise each cluster's score is scaled for the share that those effects take from it, and only a
cluster that comes near to deciding some term is left out in earnest.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from leastwise.covariance.groups import GroupSums, Way, cluster_labels, cluster_scores
from leastwise.covariance.jackknife import Refit, Stretched, TooLarge, stretched
from leastwise.covariance.scoring import Scoring
from leastwise.data.grouped import blocks_as_they_are
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.conditioning import inverse_from
from leastwise.linalg.effects.dummies import Dummies
from leastwise.linalg.effects.holding import Held
from leastwise.linalg.effects.layout import Place
from leastwise.linalg.effects.schur import reciprocals
from leastwise.linalg.effects.within import absorb
from leastwise.linalg.summary import summarise
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Indicators, Pass, Piece, Schema, Source
from leastwise.rows.demeaning import DUMMIES, entries_of, with_loss
from leastwise.rows.panel import chunks
from leastwise.rows.picking import Reshaped
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.views import View
from leastwise.support.errors import InputError

# The dummies join the terms up to this many values in the rows, and in the leverages that a fit keeps.
_MOST_ROW_CELLS, _MOST_KEPT_CELLS = 2**21, 2**21
# Leverages add up to the number of terms, so no more clusters than this for each are heavy.
_HEAVY_PER_TERM = 20
# Where no cluster has more than this share of a level, the effects take alike from every direction.
_THIN_SHARE = 0.01
_MOST_CELL_SUMS = 2**24
# A cluster with this share of the most leverage that the effects leave possible is left out in earnest.
_NEARLY_ALONE = 0.6
# What a cluster decides of the dummies alone has no more than this much of the terms in it.
_UNTOUCHED = 1e-7
_WAY = ("cluster",)


class Crossing(NamedTuple):
    """The effects, by their numbers, that are nested in one way of clustering, and the others."""

    dummies: Dummies
    way: Way
    nested: list[int]
    places: list[Place]

    @property
    def width(self) -> int:
        """The number of columns of the effects that cross the clusters."""
        return sum(place.stop - place.start for place in self.places)


def crossing_of(dummies: Dummies, way: Way) -> Crossing:
    """How the effects lie across some clusters."""
    every = range(len(dummies.places))
    nested = [k for k in every if all(k in dummies.nested[name] for name in way)]
    return Crossing(dummies, way, nested, [dummies.places[k] for k in every if k not in nested])


def _whitened(block: Block, scoring: Scoring, way: Way, places: Sequence[Place]) -> Block:
    """The rows as [z, the dummies of some effects, the influence], with one grouping of clusters."""
    bread, (codes, values, _) = scoring.bread, entries_of(block)
    count, width = bread.inverse.root.shape
    z, loss = np.empty((width, block.rows)), np.empty(block.rows)
    for rows, weights, columns in chunks(block, centre=(bread.origin, bread.mean)):
        z[:, rows], loss[rows] = bread.whiten(0.0, columns[:count])[1:], weights
    pieces: list[Piece] = [z.T]
    for place in places:
        for n, entry in enumerate(place.entries):
            own = np.where(loss > 0, codes[:, entry] - (place.start + n * place.count), 0)
            sizes = np.where(loss > 0, values[:, entry] if len(values) else 1.0, 0.0)
            pieces.append(Indicators(own.astype(np.int32), sizes, place.count))
    pieces.append(np.nan_to_num(scoring.influence(block)))
    groupings = {n: own for n, own in block.groupings.items() if not n.startswith("cluster")}
    groupings["cluster"] = cluster_labels(block, way)
    extras = {name: own for name, own in block.extras.items() if name != DUMMIES}
    changed = replace(block, pieces=pieces, groupings=groupings, extras=extras, audit=dict)
    return with_loss(changed, loss)


def _whitened_rows(
    source: Source, scoring: Scoring, crossing: Crossing, with_dummies: bool
) -> Source:
    count = scoring.bread.inverse.root.shape[1] + (crossing.width if with_dummies else 0)
    names = [str(j) for j in range(count + len(scoring.bread.scale))]
    zeros = np.zeros(len(names))
    schema = Schema(names[:count], names[count:], False, zeros, zeros + EPSILON, single=False)
    places = crossing.places if with_dummies else []
    change = partial(_whitened, scoring=scoring, way=crossing.way, places=places)
    rows = Reshaped(source, change, schema)
    in_memory = isinstance(crossing.dummies.rows, Held)
    return Held(schema, blocks_as_they_are(rows)) if in_memory else rows


def _with_dummies(source: Source, scoring: Scoring, crossing: Crossing, power: float) -> Stretched:
    """`stretched` among the terms and the crossing dummies. Its leverages keep all those axes."""
    rows = _whitened_rows(source, scoring, crossing, with_dummies=True)
    if crossing.nested:
        rows = absorb(rows, [crossing.dummies.effects[k] for k in crossing.nested])
    # The z come first, and are already orthonormal and at right angles to the dummies.
    root, norms, _, _ = summarise(rows).basis(in_order=True).inverse
    count, targets = scoring.bread.inverse.root.shape[1], len(rows.schema.targets)
    # A term that the effects absorbed has a z of zero, which takes no direction of this root.
    root = block_diag(np.diag(norms[:count]), root[count:, root[count:].any(axis=0)])
    origin, inverse = np.zeros(len(norms)), inverse_from(np.ascontiguousarray(root), norms)
    flat = Plane(origin, np.zeros((2, targets, 1 + len(root))))
    bread = Uncertainty(origin, origin, 0.0, inverse, np.ones(targets), 0, "")
    joint = Scoring(partial(read_residuals, plane=flat), bread, whitened=True)
    scores, bias, degrees, blind = stretched(
        rows, joint, _WAY, cluster_scores(rows, joint)[_WAY], power
    )
    terms = slice(1 + count)
    blind = blind[np.abs(blind[:, terms]).max(axis=1) > _UNTOUCHED, terms]
    return Stretched(scores[:, :, terms], bias[terms, terms], degrees, blind)


def _in_cells(block: Block, way: Way, entry: int) -> Block:
    """The block with a cluster for each level within each of its clusters."""
    groupings = {**block.groupings, "level": block.groupings[DUMMIES][:, entry]}
    cells = cluster_labels(replace(block, groupings=groupings), (*way, "level"))
    return replace(block, groupings={"cluster": cells, DUMMIES: groupings[DUMMIES]})


def _unit_dummy(block: Block, entry: int, sizes: Floats) -> Floats:
    """Each row's value in the dummy of its level, which is scaled to unit length."""
    codes, values, _ = entries_of(block)
    own = sizes[codes[:, entry]] * (values[:, entry] if len(values) else 1.0)
    return own[:, None]


def _shares_taken(
    source: Source, scoring: Scoring, crossing: Crossing, clusters: GroupSums, n: int
) -> list[Floats]:
    """For each crossing effect, the share of the scores' variance that fitting it takes away.

    A level takes the square of each cluster's sum of z within it, over its own weight.
    """
    dummies, (_, count, terms) = crossing.dummies, clusters.sums.shape
    diagonal = dummies.links.diagonal
    thin = (
        crossing.width * clusters.heaviest <= _THIN_SHARE * diagonal[dummies.places[0].levels].sum()
    )
    if thin or min(n, count * crossing.width) * terms > _MOST_CELL_SUMS:
        columns = sum(np.count_nonzero(diagonal[p.start : p.stop]) for p in crossing.places)
        own = min(int(columns), dummies.rank)
        return [np.eye(terms) * own / max(n - dummies.rank + own, own + 1)]
    shares, sizes = [], np.sqrt(reciprocals(diagonal))
    for entry in (entry for place in crossing.places for entry in place.entries):
        cells = View(source, partial(_in_cells, way=crossing.way, entry=entry))
        summing = scoring._replace(influence=partial(_unit_dummy, entry=entry, sizes=sizes))
        (sums,) = cluster_scores(cells, summing)[_WAY].sums
        shares.append(sums.T @ sums)
    return shares


def _without(block: Block, label: int) -> Block:
    return block.only(block.groupings["cluster"] != label)


def _read_products(block: Block) -> Floats:
    return np.sum(
        [(columns * weights) @ columns.T for _, weights, columns in chunks(block)], axis=0
    )


def _left_out(
    source: Source, scoring: Scoring, crossing: Crossing, labels: Array
) -> tuple[Floats, Floats]:
    """The true M and s of some clusters, from the fit of all the other rows with their own effects."""
    rows = _whitened_rows(source, scoring, crossing, with_dummies=False)
    count, products = len(rows.schema.predictors), []
    for label in labels:
        try:
            others = absorb(View(rows, partial(_without, label=label)), crossing.dummies.effects)
        except InputError:
            raise TooLarge from None
        products.append(others.run(Pass(_read_products, add)))
    found = np.array(products)
    leverages = np.pad(np.eye(count) - found[:, :count, :count], ((0, 0), (1, 0), (1, 0)))
    return leverages, np.pad(-found[:, count:, :count].swapaxes(0, 1), ((0, 0), (0, 0), (1, 0)))


def is_exact(crossing: Crossing, clusters: GroupSums, n: int) -> bool:
    """Whether the crossing dummies can join the terms."""
    _, count, terms = clusters.sums.shape
    joint = terms + crossing.width
    kept = min(count, _HEAVY_PER_TERM * joint) * joint**2
    if crossing.width < terms:  # They then add less than the terms themselves cost.
        return True
    return n * joint <= _MOST_ROW_CELLS and kept <= _MOST_KEPT_CELLS


def stretched_within(
    source: Source, scoring: Scoring, crossing: Crossing, clusters: GroupSums, power: float, n: int
) -> Stretched:
    """`stretched`, for the `n` rows of a source whose effects were taken out."""
    if not crossing.places or not scoring.bread.inverse.root.size:
        return stretched(source, scoring, crossing.way, clusters, power)
    if is_exact(crossing, clusters, n):
        return _with_dummies(source, scoring, crossing, power)
    scores, room = clusters.sums, 1.0
    for share in _shares_taken(source, scoring, crossing, clusters, n):
        values, axes = np.linalg.eigh(share)
        scores, room = scores @ (axes / np.sqrt(1 - values)) @ axes.T, room * (1 - values.max())
    refit = Refit(_NEARLY_ALONE * room, partial(_left_out, source, scoring, crossing))
    return stretched(source, scoring, crossing.way, clusters._replace(sums=scores), power, refit)
