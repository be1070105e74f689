"""What a factor gives an estimator: a checked answer, and what it found out about the columns."""

from functools import partial
from typing import NamedTuple

from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.span import Span
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.residuals import Plane
from leastwise.support.errors import Note


class Estimate(NamedTuple):
    """An answer with its rank. Counts include the intercept, and are NaN where they are not known."""

    answer: Answer
    variation: Floats  # The norm of each weighted, centred target.
    rank: float | partial[float]  # A `partial` if it takes an SVD, which few users want.
    parameters: Floats | float  # The degrees of freedom used.
    notes: tuple[Note, ...] = ()
    aliased: tuple[int, ...] = ()
    uncertainty: Uncertainty | None = None
    span: Span | None = None
    # Before it was shortened, the plane had the same fitted values, and to more digits.
    fitted: Plane | None = None

    @property
    def plane(self) -> Plane:
        """The plane whose residuals have the most digits."""
        return self.fitted or self.answer.plane
