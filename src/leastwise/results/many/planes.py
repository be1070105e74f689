"""The planes of many fits in one table, so that predicting costs the same for any number of fits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leastwise.data.formula.design import OFFSET
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.many.planes import plane_length, plane_parts, read_planes
from leastwise.linalg.many.tile import Problem, plain_problem
from leastwise.results.fit import Fit
from leastwise.rows.block import Block
from leastwise.rows.gathered import gather
from leastwise.rows.products import Rows

# So few fits can each predict their own rows, which spares the wait for more kernels to compile.
_FEW_FITS = 16


class Planes(NamedTuple):
    """`table` is that of `linalg.many.planes`. The fits that are `apart` are not in it."""

    problem: Problem | None
    table: Floats
    apart: Array

    @staticmethod
    def none(count: int) -> Planes:
        return Planes(None, np.empty((0, 0)), np.ones(count, bool))

    def read(self, block: Block, places: Array, responses: bool, out: Floats) -> None:
        """Write each row's ŷ or, with `responses`, its residual, unless its fit is apart."""
        places = np.where(self.apart[places], -1, places)
        if self.problem is None or not (places >= 0).any():
            return
        rows = gather([block], np.arange(block.rows), np.array([0, block.rows]))
        read_planes(self.problem, self.table, Rows.of(rows), places, out)
        if OFFSET in block.extras and not responses:
            out[places >= 0] += block.extras[OFFSET][places >= 0, None]


def planes_of(fits: Sequence[Fit]) -> Planes:
    """The planes of the fits whose plane is all that a prediction needs."""
    if len(fits) <= _FEW_FITS:
        return Planes.none(len(fits))
    # A plane has a level at its origin, whether or not the fit had an intercept.
    problem = plain_problem(fits[0].encoder.schema._replace(intercept=True))
    table = np.zeros((len(fits), plane_length(problem)))
    origins, _, pairs = plane_parts(problem, table)
    origins[:, 1:] = [fit.solution.plane.origin for fit in fits]
    pairs[:] = [fit.solution.plane.terms.swapaxes(0, 1) for fit in fits]
    apart = [fit.solution.effects is not None or fit._span is not None for fit in fits]
    return Planes(problem, table, np.array(apart))
