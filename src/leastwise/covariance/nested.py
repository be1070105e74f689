"""Clusters' scores by way of a fixed effect that is nested in them, whose levels are numbered already."""

from functools import partial

import numpy as np

from leastwise.covariance.scoring import Scoring
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import Numbering, add_rows
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.effects.holding import tabulated
from leastwise.linalg.effects.layout import Place
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Source
from leastwise.rows.demeaning import DUMMIES, add_level_sums
from leastwise.rows.panel import aligned
from leastwise.rows.sparse import leading

_FEW_TARGETS = 8  # Each takes a reading of its own.


def _add_scores(table: Floats, block: Block, scoring: Scoring, place: Place) -> None:
    """With a row's residual as its one entry, a level's sum is its score."""
    count, residuals = len(scoring.bread.inverse.root), scoring.influence(block)
    residuals[np.isnan(residuals)] = 0.0
    codes = block.groupings[DUMMIES][:, place.entry, None] - np.int32(place.start)
    frame = np.zeros((2, table.shape[1]))
    frame[0, :count], frame[1, :count] = (scoring.bread.origin + scoring.bread.mean)[:count], 1.0
    terms = Block(leading(block.pieces, count), block.rows, 0, block.weighting, {DUMMIES: codes})
    for t, own in enumerate(np.split(table, residuals.shape[1])):
        terms.extras = {DUMMIES: np.ascontiguousarray(residuals[:, t, None])}
        add_level_sums(own, terms, frame)


def nested_sums(source: Source, scoring: Scoring) -> tuple[Array, Floats, Floats] | None:
    """The clusters' labels, weights and Σ w·r·x, shape (targets, clusters, predictors). None unless
    there is one grouping, and some effect is nested in it."""
    dummies, count = absorbed_by(source).dummies, len(scoring.bread.inverse.root)
    targets = len(scoring.bread.scale)
    if scoring.whitened or not count or len(dummies.nested) > 1 or targets > _FEW_TARGETS:
        return None
    if not (nested := dummies.nested.get("cluster")):
        return None
    k = min(nested, key=lambda k: dummies.places[k].count)
    place = dummies.places[k]
    blank = partial(aligned, targets * (place.count + 1), whole_vectors(count))
    table = tabulated(
        source, place.count, blank, partial(_add_scores, scoring=scoring, place=place)
    )
    weights = dummies.links.diagonal[place.levels]
    alive = np.flatnonzero(weights)
    homes = dummies.homes[k, "cluster"][alive]
    sums = table.reshape(targets, place.count + 1, -1).take(alive, axis=1)
    if (homes[1:] > homes[:-1]).all():  # Each level is a cluster.
        return homes, weights[alive], sums[:, :, :count]
    clusters = Numbering(homes)
    by_level, sums = sums, np.zeros((targets, len(clusters.labels), table.shape[1]))
    for total, own in zip(sums, by_level, strict=True):
        add_rows(total, clusters.places, own)
    return clusters.labels, np.bincount(clusters.places, weights[alive]), sums[:, :, :count]
