"""Each cluster's leverage and score among the terms and the dummies of fixed effects together.

The rows are never widened. The terms z and the residuals are already at right angles to every dummy,
so the dummies D need only sums over each level within each cluster: DᵀWz, DᵀWr and DᵀWD. The largest
effect that is nested in the clusters goes with them, and is eliminated from DᵀWD by its links.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import block_array, csr_array

from leastwise.covariance.clusterleverage import cluster_squares
from leastwise.covariance.groups import (
    GroupSums,
    Way,
    cluster_labels,
    columns_of,
    whitener_of_columns,
)
from leastwise.covariance.scoring import Scoring, pulls_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import Numbering, add_multiples
from leastwise.kernels.jit import kernel
from leastwise.linalg.effects.dummies import Dummies
from leastwise.linalg.effects.holding import tabulated
from leastwise.linalg.effects.layout import Place
from leastwise.linalg.effects.links import Links, Pairs
from leastwise.linalg.effects.schur import LEAST_PIVOT, reciprocals
from leastwise.rows.block import Block, Source
from leastwise.rows.demeaning import entries_of


class Crossing(NamedTuple):
    """How the effects lie across one way of clustering. `nested` are the numbers of those whose every
    level is within one cluster."""

    dummies: Dummies
    way: Way
    nested: list[int]

    @property
    def places(self) -> list[Place]:
        """Of the effects that cross the clusters."""
        return [place for k, place in enumerate(self.dummies.places) if k not in self.nested]

    @property
    def eliminated(self) -> int | None:
        """The nested effect with the most columns."""
        return min(self.nested, key=self.dummies.places.__getitem__, default=None)

    def joined(self) -> Array:
        """Which columns of D join the terms: all but those of the effect that is eliminated."""
        joined = np.ones(len(self.dummies.links.diagonal), bool)
        if self.eliminated is not None:
            place = self.dummies.places[self.eliminated]
            joined[place.start : place.stop] = False
        return joined


def crossing_of(dummies: Dummies, way: Way) -> Crossing:
    """How the effects lie across some clusters."""
    every = range(len(dummies.places))
    return Crossing(dummies, way, [k for k in every if all(k in dummies.nested[n] for n in way)])


class _Cells(NamedTuple):
    """A table has a row for each cluster and joined dummy, which `columns` numbers. In it are the
    dummy's products with (1, x), with each residual, and with each joined dummy."""

    way: Way
    clusters: Numbering
    entries: list[int]
    columns: Array
    width: int


def _add_cells(table: Floats, block: Block, scoring: Scoring, cells: _Cells) -> None:
    (codes, values, _), pulls = entries_of(block), pulls_of(block, scoring)
    homes = cells.clusters.find(cluster_labels(block.groupings, cells.way))
    flat, length = table.reshape(-1, 1), table.shape[1]
    for rows, weights, columns in columns_of(block, scoring):
        # A row that is left out may have any code.
        dummies = [cells.columns.take(codes[rows, entry], mode="clip") for entry in cells.entries]
        sizes = [values[rows, entry] if len(values) else 1.0 for entry in cells.entries]
        for dummy, size in zip(dummies, sizes, strict=True):
            places = np.where(weights > 0, homes[rows] * cells.width + dummy, -1)
            add_multiples(table, 0, places, weights * size, columns)
            for t, pull in enumerate(pulls, 1 + len(columns)):
                add_multiples(table, t, places, pull[rows] * size, columns[:0])
            for other, its_size in zip(dummies, sizes, strict=True):
                seats = (places + 1) * length - cells.width + other  # Negative where `places` is.
                add_multiples(flat, 0, seats, weights * size * its_size, columns[:0])


def _links_from(links: Links, place: Place, joined: Array) -> Pairs:
    """The products of one effect's columns with the joined ones."""
    if place.start == 0:
        return links.across
    across, among = links.across.matrix(links.others), links.upper.matrix(links.others)
    whole = block_array([[None, across], [across.T, among + among.T]])
    return Pairs.of(csr_array(whole)[place.start : place.stop][:, joined])


@kernel
def _eliminate(
    starts: Array, places: Array, links: Floats, scales: Floats, homes: Array, products: Floats
) -> None:
    """Take the square of each column's links, over its weight, from the products of its cluster."""
    for k in range(homes.shape[0]):
        for m in range(starts[k], starts[k + 1] if homes[k] >= 0 else 0):
            row, multiple = products[homes[k], places[m]], links[m] * scales[k]
            for n in range(starts[k], starts[k + 1]):
                row[np.uint64(places[np.uint64(n)])] -= multiple * links[np.uint64(n)]


def joint_leverages(
    source: Source, scoring: Scoring, crossing: Crossing, clusters: GroupSums
) -> tuple[Floats, Floats]:
    """Each cluster's M and s, along the terms and then along the whitened dummies."""
    (dummies, way, _), joined = crossing, crossing.joined()
    (targets, count, _), whitener = clusters.sums.shape, whitener_of_columns(scoring)
    entries = [e for place in dummies.places if joined[place.start] for e in place.entries]
    width = int(joined.sum())
    cells = _Cells(way, Numbering(clusters.labels), entries, np.cumsum(joined).clip(1) - 1, width)
    blank = partial(np.zeros, (count * width, len(whitener) + targets + width))
    table = tabulated(
        source, count * width, blank, partial(_add_cells, scoring=scoring, cells=cells)
    )
    of_x, of_r, products = np.split(table.reshape(count, width, -1), [len(whitener), -width], 2)
    products, weights = products.copy(), dummies.links.diagonal
    if (k := crossing.eliminated) is not None:
        place = dummies.places[k]
        homes = cells.clusters.find(cluster_labels({n: dummies.homes[k, n] for n in way}, way))
        links, scales = _links_from(dummies.links, place, joined), reciprocals(weights[~joined])
        _eliminate(*links, scales, np.tile(homes, 1 + place.slopes), products)
    units = np.sqrt(reciprocals(weights[joined]))[:, None]
    sizes, axes = np.linalg.eigh(units * products.sum(axis=0) * units.T)
    root = units * axes[:, sizes > LEAST_PIVOT] / np.sqrt(sizes[sizes > LEAST_PIVOT])
    own = cluster_squares(source, scoring, way, clusters.labels, source.rows)
    between = root.T @ (of_x @ whitener)
    matrices = np.block([[own, between.mT], [between, root.T @ products @ root]])
    return matrices, np.concatenate([clusters.sums, np.moveaxis(of_r, 2, 0) @ root], axis=2)
