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


def room_for(model: Model, count: int, df_by_term: bool = False) -> tuple[Figures, Outcome]:
    """Blank figures, and the same arrays as kernels take them."""
    figures = blank_figures(model, count, df_by_term)._replace(reasons=[*_REASONS])
    return figures, Outcome._make(getattr(figures, name) for name in Outcome._fields)


class Compiled(Members):
    """Fits that are rows of arrays, but for a few that the ordinary solver made."""

    @cached_property
    def problem(self) -> Problem | None:
        return problem_of(self.model)

    @abstractmethod
    def _planes(self) -> Floats:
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

    @cached_property
    def _table(self) -> tuple[Floats, Array]:
        """The planes, and which fits must each predict their own rows."""
        apart = np.zeros(len(self.figures.nobs), bool)
        apart[self.ordinary] = True
        if self.problem is None:
            return np.empty((0, 0)), apart
        planes, terms = self._planes(), self.problem.terms
        if not getattr(self.model.encoder, "text", None):
            # A fit of X and y predicts every row, by the shortest plane if its columns depend.
            probes = planes[:, terms + self.problem.targets :][:, : terms + 1]
            apart |= (probes[:, -1] > 0) & (not self.problem.drops)
            probes[:] = 0.0
        return planes, apart

    def prepare(self) -> None:
        _ = self._table

    def read(self, block: Block, places: Array, responses: bool) -> Floats:
        planes, apart = self._table[0], self._table[1][places]
        found = super().read(block, np.where(apart, places, -1), responses)
        if self.problem is not None and (places >= 0).any():
            rows = gather([block], np.arange(block.rows), np.array([0, block.rows]))
            read_planes(self.problem, planes, Rows.of(rows), np.where(apart, -1, places), found)
            if OFFSET in block.extras and not responses:
                found[~apart] += block.extras[OFFSET][~apart, None]
        return found
