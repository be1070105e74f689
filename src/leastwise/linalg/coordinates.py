"""Terms in which some rows are orthogonal, for solvers that improve on a plane in small steps.

Units, offsets and collinearity are then the factor's business, and such a solver sees none of them.
"""

from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.conditioning import Inverse, level_root
from leastwise.linalg.planes import stepped
from leastwise.rows.block import Block, Schema
from leastwise.rows.moments import Moments
from leastwise.rows.panel import chunk_rows
from leastwise.rows.residuals import Plane
from leastwise.rows.transform import transformed

_MOST_ROWS = 2048  # In a chunk. With few columns, a longer one is mostly spare room to be cleared.


class Coordinates(NamedTuple):
    """z = (level, (x - mean) @ matrix), without the first if there is no intercept."""

    moments: Moments
    level: float
    matrix: Floats

    @property
    def first(self) -> int:
        """The place of the first term that is not the level."""
        return 1 if self.level else 0

    @property
    def terms(self) -> int:
        return self.first + self.matrix.shape[1]

    def write(self, block: Block, out: Floats) -> None:
        """Put each row's z in a column of `out`. Rows that are left out get finite values."""
        first, moments = self.first, self.moments
        out[:first, : block.rows] = self.level
        if self.matrix.size:
            step = min(chunk_rows(block), _MOST_ROWS)
            for rows, _, z, _ in transformed(
                block, moments.origin, moments.mean, self.matrix, step
            ):
                out[first : self.terms, rows] = z

    def moved(self, plane: Plane, points: Floats) -> Plane:
        """The plane plus z·point, with a row of `points` for each target."""
        levels = self.level * points[:, : self.first].sum(axis=1)
        return stepped(plane, self.moments, levels, points[:, self.first :] @ self.matrix.T)


def coordinates_of(
    moments: Moments, inverse: Inverse, schema: Schema, size: float = 1.0
) -> Coordinates:
    """A term for each independent column, such that Σ w·zzᵀ = size²·I."""
    root = inverse.root[:, inverse.root.any(axis=0)]
    matrix = np.ascontiguousarray(root / inverse.norms[: len(root), None] * size)
    return Coordinates(moments, level_root(moments, schema) * size, matrix)
