"""Least squares with a large category, whose square factor is put off until something needs it."""

from typing import Any, cast

import numpy as np

from leastwise.covariance.sandwich import robust_by_level
from leastwise.linalg.bylevel import LevelErrors, LevelFactor, level_factor
from leastwise.linalg.conditioning import Inverse
from leastwise.linalg.leastsquares import classical_errors
from leastwise.results.solution import Solution
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Source
from leastwise.support.errors import Note

# With fewer levels, or fewer rows times levels, the square factor costs no more.
_FEWEST_LEVELS, _FEWEST_CELLS = 32, 2**16
# Some errors read the other predictors as dense, even if they too are categories. With more than a
# few, each row then costs a multiple of a power of their number, where the square factor costs a cube.
_FEW_OTHERS = 24
_ROW_WORK = {
    "classical": (0, 0),
    "hc0": (0, 0),
    "hc1": (0, 0),
    "hc2": (1 / 4, 2),
    "hc3": (1 / 4, 2),
    "cr1": (5, 1),
    "cr3": (1 / 64, 2),
    "cluster": (1 / 64, 2),
}


class _LateSolution(Solution):
    """It may hold a `LevelFactor` for its moments and `LevelErrors` for its uncertainty."""

    __slots__ = ()

    def _whole(self, field: str) -> Any:
        held = self[self._fields.index(field)]
        return held.whole if isinstance(held, LevelFactor | LevelErrors) else held

    moments = property(lambda self: self._whole("moments"))
    uncertainty = property(lambda self: self._whole("uncertainty"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Solution, tuple(map(self._whole, self._fields))


def _large_category(source: Source, covariance: str) -> range | None:
    """The columns of the category with the most levels, if it is worth setting apart."""
    schema = source.schema
    if covariance not in _ROW_WORK or not schema.intercept or absorbed_by(source).rank:
        return None
    coded = (own for own in schema.terms.values() if own and own.start in schema.coded)
    place = max(coded, key=len, default=range(0))
    if 1 + len(place) < _FEWEST_LEVELS or len(place) * source.rows < _FEWEST_CELLS:
        return None
    others, (multiple, power) = len(schema.predictors) - len(place), _ROW_WORK[covariance]
    is_cheap = multiple * others**power * source.rows <= len(schema.predictors) ** 3
    return place if others <= _FEW_OTHERS or is_cheap else None


def solve_by_level(source: Source, known_noise: bool, covariance: str) -> Solution | None:
    """The solution, or None if the problem is one for the square factor."""
    place = _large_category(source, covariance)
    if place is None or (factor := level_factor(source, place)) is None:
        return None
    if (answer := factor.answer(source)) is None:
        return None
    schema, tally, rank = source.schema, factor.outline.tally, len(factor.lengths)
    no_root = Inverse(np.empty((rank - 1, 0)), factor.norms, np.empty(0), factor.amplification)
    outline = classical_errors(factor.outline, schema, no_root, answer, rank, known_noise)
    errors: Any = LevelErrors(factor, outline, factor.lengths[:, None])
    variation, notes = factor.norms[rank - 1 :], list[Note]()
    if covariance != "classical":
        errors, notes = robust_by_level(errors, answer, source, covariance)
    fit = answer.plane, answer.coef, tally, answer.residual, variation, rank, rank, answer.error
    return _LateSolution(*fit, errors, cast(Any, factor), (*notes,))
