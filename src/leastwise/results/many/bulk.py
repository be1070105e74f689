"""What the fits of compiled code have in common, for groups and for windows."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from leastwise.data.formula.design import OFFSET
from leastwise.data.rowoptions import is_effect
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.conditioning import noise_floor
from leastwise.linalg.many.outcome import Outcome
from leastwise.linalg.many.planes import read_planes
from leastwise.linalg.many.tile import Problem, positions
from leastwise.results.many import members
from leastwise.results.many.members import Figures, Members, Model, blank_figures
from leastwise.rows.block import Block
from leastwise.rows.gathered import gather
from leastwise.rows.products import Rows
from leastwise.support.errors import Note

# In the order of the verdicts in `linalg.many.outcome`.
_REASONS = (
    members.FITTED,
    members.NO_ROWS,
    members.TOO_FEW,
    members.COLLINEAR,
    members.DROPPED,
    members.NO_FREEDOM,
    Note("The rows are needed for this fit, and were not kept.", warns=True),
    Note("The fit is exact to within rounding, so the size of its tiny errors is uncertain."),
)
# The powers of 1 - leverage in the errors that compiled code has.
_POWERS = {"classical": 0, "hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}


def problem_of(model: Model) -> Problem | None:
    """What compiled code is to solve for each fit, if it can."""
    bulk, schema = model.spec.in_bulk(), model.encoder.schema
    if bulk is None or bulk.covariance not in _POWERS or any(map(is_effect, model.usage.options)):
        return None
    count, size = len(schema.predictors), 1 + len(schema.base)
    order, where = positions(size, schema.intercept)
    columns = np.zeros((3, size))
    columns[0, 1:], columns[1, 1:] = schema.base, schema.epsilon
    columns[2, 1 : 1 + count] = 0.0 if schema.inherited is None else schema.inherited
    return Problem(
        intercept=int(schema.intercept),
        terms=model.terms,
        targets=len(schema.targets),
        order=order,
        where=where,
        columns=np.ascontiguousarray(columns[:, order]),
        floor=noise_floor(count),
        alpha=float(bulk.alpha),
        standardize=bulk.standardize,
        known_noise=model.spec.known_noise,
        drops=bulk.collinear == "drop",
        refuses=bulk.collinear == "raise",
        robust=bulk.covariance != "classical",
        power=_POWERS[bulk.covariance],
        corrected=bulk.covariance == "hc1",
    )


def room_for(model: Model, count: int, df_columns: int = 1) -> tuple[Figures, Outcome]:
    """Blank figures, and the same arrays as kernels take them."""
    figures = blank_figures(model, count, df_columns)._replace(reasons=[*_REASONS])
    return figures, Outcome(*figures[: len(Outcome._fields)])


class Compiled(Members):
    """Fits that are rows of arrays, but for a few that the ordinary solver made."""

    @cached_property
    def problem(self) -> Problem | None:
        return problem_of(self.model)

    @property
    @abstractmethod
    def planes(self) -> Floats:
        """The table of `linalg.many.planes`."""

    @property
    @abstractmethod
    def ordinary(self) -> Array:
        """The places of the fits that the ordinary solver made."""

    def shared_notes(self, incomplete: int, weightless: int, gaps: tuple[str, ...]) -> list[str]:
        notes = [*self.model.usage.remarks.notes, *self.model.encoder.notes]
        if incomplete:
            notes.append(f"Rows dropped for missing values in {' or '.join(gaps)}: {incomplete:,}.")
        if weightless:
            notes.append(f"Rows of weight zero left out: {weightless:,}.")
        return notes

    def prepare(self) -> None:
        if self.problem is not None:
            _ = self.ordinary, self.planes

    def read(self, block: Block, places: Array, responses: bool) -> Floats:
        apart = np.isin(places, self.ordinary)
        found = super().read(block, np.where(apart, places, -1), responses)
        if self.problem is not None and (places >= 0).any():
            rows = gather([block], np.arange(block.rows), np.array([0, block.rows]))
            read_planes(
                self.problem, self.planes, Rows.of(rows), np.where(apart, -1, places), found
            )
            if OFFSET in block.extras and not responses:
                found[~apart] += block.extras[OFFSET][~apart, None]
        return found
