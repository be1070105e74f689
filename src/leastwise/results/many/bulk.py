"""What the fits of compiled code have in common, for groups and for windows."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from leastwise.data.rowoptions import is_effect
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.many.outcome import Outcome
from leastwise.linalg.many.planes import plane_parts
from leastwise.linalg.many.tile import Problem, plain_problem
from leastwise.results.many import members
from leastwise.results.many.members import Figures, Members, Model, blank_figures
from leastwise.results.many.planes import Planes
from leastwise.results.solution import Bulk
from leastwise.support.errors import Note

# In the order of the verdicts in `linalg.many.outcome`.
_REASONS = (
    members.FITTED,
    members.NO_ROWS,
    members.TOO_FEW,
    members.COLLINEAR,
    members.DROPPED,
    members.NO_FREEDOM,
    Note("The fit is exact to within rounding, so the size of its tiny errors is uncertain."),
    Note("The rows are needed for this fit, and were not kept.", warns=True),
)
# The powers of 1 - leverage in the errors that compiled code has.
_POWERS = {"classical": 0, "hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2}


def bulk_of(model: Model, in_groups: bool) -> Bulk | None:
    """What the spec asks of each group or else each window, if compiled code can do it."""
    bulk = model.spec.in_bulk(model.encoder.schema)
    if bulk is None or bulk.covariance not in _POWERS or any(map(is_effect, model.usage.options)):
        return None
    if bulk.penalty and not (in_groups and len(model.encoder.schema.targets) == 1):
        return None
    return bulk


def problem_of(model: Model, in_groups: bool) -> Problem | None:
    """The same, as kernels take it."""
    if (bulk := bulk_of(model, in_groups)) is None:
        return None
    return plain_problem(model.encoder.schema)._replace(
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

    in_groups: ClassVar[bool] = False

    @cached_property
    def problem(self) -> Problem | None:
        return problem_of(self.model, self.in_groups)

    @abstractmethod
    def _table(self) -> Floats:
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
    def planes(self) -> Planes:
        if self.problem is None:
            return Planes.none(len(self.figures.nobs))
        table, apart = self._table(), np.zeros(len(self.figures.nobs), bool)
        apart[self.ordinary] = True
        if not getattr(self.model.encoder, "text", None):
            # A fit of X and y predicts every row, by the shortest plane if its columns depend.
            probes = plane_parts(self.problem, table)[1]
            apart |= (probes[:, -1] > 0) & (not self.problem.drops)
            probes[:] = 0.0
        return Planes(self.problem, table, apart)
