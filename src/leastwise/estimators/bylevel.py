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
_FEW_OTHERS = 24  # So many other predictors are never too dear to read as dense.
_COVARIANCES = ("classical", "hc0", "hc1", "hc2", "hc3", "cr1", "cr3", "cluster")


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


def _row_work(covariance: str, others: int) -> float:
    """Some errors read the `others` as dense, even if they too are categories. This is about the
    cost of a row, where the square factor costs the cube of the predictors."""
    if covariance in ("hc2", "hc3"):
        return others**2 / 4
    if covariance in ("cr3", "cluster"):
        return others**2 / 64
    return 5 * others if covariance == "cr1" else 0


def _large_category(source: Source, covariance: str) -> range | None:
    """The columns of the category with the most levels, if it is worth setting apart."""
    schema = source.schema
    if covariance not in _COVARIANCES or not schema.intercept or absorbed_by(source).rank:
        return None
    coded = (own for own in schema.terms.values() if own and own.start in schema.coded)
    place = max(coded, key=len, default=range(0))
    if 1 + len(place) < _FEWEST_LEVELS or len(place) * source.rows < _FEWEST_CELLS:
        return None
    others = len(schema.predictors) - len(place)
    is_cheap = _row_work(covariance, others) * source.rows <= len(schema.predictors) ** 3
    return place if others <= _FEW_OTHERS or is_cheap else None


def solve_by_level(source: Source, known_noise: bool, covariance: str) -> Solution | None:
    """The solution, or None if the problem is one for the square factor."""
    place = _large_category(source, covariance)
    if place is None or (factor := level_factor(source, place)) is None:
        return None
    if (answer := factor.answer(source)) is None:
        return None
    moments, rank = factor.outline, len(factor.lengths)
    no_root = Inverse(np.empty((rank - 1, 0)), factor.norms, np.empty(0), factor.amplification)
    outline = classical_errors(moments, source.schema, no_root, answer, rank, known_noise)
    errors: Any = LevelErrors(factor, outline, factor.lengths[:, None])
    notes: list[Note] = []
    if covariance != "classical":
        errors, notes = robust_by_level(errors, answer, source, covariance)
    return _LateSolution(
        plane=answer.plane,
        coef=answer.coef,
        tally=moments.tally,
        residual=answer.residual,
        variation=factor.norms[moments.predictors :],
        rank=rank,
        parameters=rank,
        error=answer.error,
        uncertainty=errors,
        moments=cast(Any, factor),
        notes=tuple(notes),
    )
