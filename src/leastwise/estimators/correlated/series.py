"""All the rows of a fit at once. Correlated noise ties each to others, wherever they lie."""

from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.data.sources import is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import added
from leastwise.linalg.coordinates import Coordinates
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.panel import kept_rows
from leastwise.rows.residuals import Plane, combination_pass, read_residuals
from leastwise.support.errors import counted
from leastwise.support.limits import require_memory

_COPIES = 6  # Of the rows, at the peak of a fit.


class Series(NamedTuple):
    """The rows that are fitted, in the source's order. Matrices have a row for each."""

    blocks: list[Block]
    roots: Floats | None  # √weight, as a column, if the rows have weights.
    places: Array  # In the source.
    groupings: dict[str, Array]

    def weighted(self, matrix: Floats) -> Floats:
        """The matrix, with each row multiplied in place by its √weight."""
        return matrix if self.roots is None else np.multiply(matrix, self.roots, out=matrix)

    def terms(self, axes: Coordinates) -> Floats:
        """√weight·z."""
        terms = np.empty((axes.terms, len(self.places)))
        for block in self.blocks:
            axes.write(block, terms[:, block.start :])
        return self.weighted(terms.T)

    def residuals(self, plane: Plane) -> Floats:
        """√weight·(y - ŷ)."""
        parts = [read_residuals(block, plane) for block in self.blocks]
        return self.weighted(parts[0] if len(parts) == 1 else np.concatenate(parts))

    def combination(self, origin: Floats, multipliers: Floats) -> Floats:
        """Σ a·√weight·(1, x - origin) as a row for each column a, summed in double-double. The
        `multipliers` are used up."""
        task = combination_pass(origin, np.ascontiguousarray(self.weighted(multipliers)))
        return reduce(added, map(task.read, self.blocks)).sum(axis=0)[:, :-1]


def _read_series_rows(block: Block, as_it_is: bool) -> list[tuple[Array, Block]]:
    if as_it_is:
        return [(np.ones(block.rows, bool), replace(block))]
    kept = kept_rows(block)
    groupings = {name: labels[kept] for name, labels in block.groupings.items()}
    return [(kept, replace(block.take(np.flatnonzero(kept)), groupings=groupings))]


def series_of(source: Source, rows: int) -> Series:
    """The `rows` that are fitted, which are copied unless they are all in memory."""
    require_memory(
        8 * _COPIES * rows * (len(source.schema.base) + 2),
        f"Correlated noise in {counted(rows, 'row')}",
        "Use cov_type='hac', which reads them in passes.",
    )
    read = partial(_read_series_rows, as_it_is=rows == source.rows and is_in_memory(source))
    kept, found = zip(*source.run(Pass(read, add)), strict=True)
    blocks, start = [block for block in found if block.rows], 0
    for block in blocks:
        block.start, start = start, start + block.rows
    roots = None
    if any(block.weighting for block in blocks):
        losses = [b.weighting.loss if b.weighting else np.ones(b.rows) for b in blocks]
        roots = np.sqrt(np.concatenate(losses))[:, None]
    groupings = {n: np.concatenate([b.groupings[n] for b in blocks]) for n in blocks[0].groupings}
    places = np.flatnonzero(np.concatenate(kept))
    return Series(blocks, roots, places, groupings)
