"""The planes of many fits in one table, so that predicting costs the same for any number of fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.data.blocking import long_bounds
from leastwise.data.formula.design import OFFSET
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.many.planes import plane_length, plane_parts, read_planes
from leastwise.linalg.many.tile import Problem, plain_problem
from leastwise.results.fit import Fit
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import kept_rows, scratch_panel
from leastwise.support.tasks import run_all

_VALUE_WORK = 4  # Each value, with its own coefficients, takes as long as reading this many.


@dataclass(frozen=True)
class Planes:
    """`table` is that of `linalg.many.planes`. The fits that are `apart` are not in it."""

    problem: Problem | None
    table: Floats
    apart: Array

    @staticmethod
    def none(count: int) -> Planes:
        return Planes(None, np.empty((0, 0)), np.ones(count, bool))

    @cached_property
    def any_apart(self) -> bool:
        return bool(self.apart.any())

    @cached_property
    def _probed(self) -> bool:
        """Whether some fit has rows that it cannot determine."""
        return self.problem is not None and bool(plane_parts(self.problem, self.table)[1].any())

    def read(self, block: Block, places: Array, responses: bool, out: Floats) -> None:
        """Write each row's ŷ or, with `responses`, its residual, unless its fit is apart."""
        if self.any_apart:
            places = np.where(self.apart[places], -1, places)
        if self.problem is None or places.max(initial=-1) < 0:
            if not kept_rows(block).all():
                block.audit()
            return
        layout, order, first = layout_of(block), self.problem.order, self.problem.intercept
        rests = np.zeros(len(order) if len(layout.twins) else 0, np.int64)
        if len(rests):
            rests[first + layout.twins] = first + layout.width + np.arange(len(layout.twins))
        planes = self.problem, self.table, self._probed, responses
        rows = layout.exact_table, layout.weights, rests

        def read_part(bound: tuple[int, int]) -> int:
            panel = scratch_panel(layout.width + len(layout.twins), block.rows)
            starts = np.empty(panel.shape[1], int)
            return read_planes(*planes, *rows, panel, places, *bound, starts, out)

        # Shared out here, the threads do not wait for each other's Python.
        if any(run_all(read_part, long_bounds(block.rows, _VALUE_WORK * len(order)))):
            block.audit()
        if OFFSET in block.extras and not responses:
            out[places >= 0] += block.extras[OFFSET][places >= 0, None]


def planes_of(fits: Sequence[Fit]) -> Planes:
    """The planes of the fits whose plane is all that a prediction needs."""
    # A plane has a level at its origin, whether or not the fit had an intercept.
    problem = plain_problem(fits[0].encoder.schema._replace(intercept=True))
    table = np.zeros((len(fits), plane_length(problem)))
    origins, _, pairs = plane_parts(problem, table)
    origins[:, 1:] = [fit.solution.plane.origin for fit in fits]
    pairs[:] = [fit.solution.plane.terms.swapaxes(0, 1) for fit in fits]
    apart = [fit.solution.effects is not None or fit._span is not None for fit in fits]
    return Planes(problem, table, np.array(apart))
