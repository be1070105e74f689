"""Moments that take more rows, batch by batch.

New rows wait until there are enough to be worth reflecting into the triangle. That is a QR update,
whose cost goes with the new rows alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.data.sources import is_in_memory
from leastwise.kernels.arrays import Floats
from leastwise.linalg.penalised import REFLECTOR_BLOCK
from leastwise.rows.block import Pass, Schema, Source
from leastwise.rows.householder import merge_moments, moments_pass, triangulate
from leastwise.rows.moments import Moments, Tally, column_norms, merge_surveys, require_rows
from leastwise.rows.survey import blank_survey
from leastwise.rows.wide import wide_moments
from leastwise.support.errors import InputError
from leastwise.support.limits import require_room

# Up to this many columns, it is as quick to factor a whole stack anew.
_FEW_COLUMNS = 32
# A batch with more rows than this for each column is first made a triangle, on every thread.
_ROWS_PER_COLUMN = 3
_NO_ROWS = Tally(0, 0, 0.0, 0.0, 0, 0, 0, {}, 0)


def require_moments(kept: Moments | None) -> Moments:
    """The moments that a fit kept, without which it takes no more rows."""
    if kept is None:
        raise InputError(
            "This fit cannot be updated: it had more columns than rows, or too many sparse ones. "
            "Fit all the rows at once."
        )
    return kept


class Stack(NamedTuple):
    """The `moments` of all the rows, except that those `waiting` are yet to join their factor."""

    moments: Moments
    waiting: tuple[Floats, ...] = ()

    @staticmethod
    def empty(schema: Schema) -> Stack:
        """The stack of no rows."""
        predictors, width = len(schema.predictors), len(schema.base)
        require_room(predictors, predictors)
        survey, factor = blank_survey(width, schema.intercept), np.zeros((predictors, width))
        return Stack(Moments(_NO_ROWS, survey, factor, np.zeros(width - predictors)))

    @staticmethod
    def upon(earlier: Moments | None) -> Stack:
        """The stack of the rows behind a fit's moments."""
        return Stack(require_moments(earlier))

    def plus(self, source: Source) -> Stack:
        """These rows, and those of a source."""
        earlier, more = self.moments, _moments_of(source)
        require_rows(tally := earlier.tally.plus(more.tally))
        survey, row = merge_surveys(
            earlier.survey, earlier.tally.weight, more.survey, more.tally.weight
        )
        moments = Moments(tally, survey, earlier.factor, np.hypot(earlier.leftover, more.leftover))
        stack = Stack(moments, (*self.waiting, more.factor, row[None]))
        return stack if sum(map(len, stack.waiting)) < moments.predictors else Stack(stack.whole())

    def whole(self) -> Moments:
        """The moments, with every row in their triangle."""
        moments, count = self.moments, self.moments.predictors
        if not self.waiting:
            return moments
        if count <= _FEW_COLUMNS:
            stacked = np.vstack([moments.factor, *self.waiting])
            return Moments(*moments[:2], *triangulate(stacked, moments.leftover))
        return _reflected(moments, self.waiting, ends_in_triangle=False)


def _reflected(moments: Moments, parts: Sequence[Floats], ends_in_triangle: bool) -> Moments:
    """The moments with these rows in their factor. The zeros of a triangle cost nothing."""
    count = moments.predictors
    rows = np.empty((sum(map(len, parts)), moments.factor.shape[1]), order="F")
    np.concatenate(parts, out=rows)
    sloping = count if ends_in_triangle else 0
    triangle, *reflectors, _ = lapack.dtpqrt(
        sloping, REFLECTOR_BLOCK, moments.triangle, rows[:, :count], overwrite_b=True
    )
    top, rest, _ = lapack.dtpmqrt(
        sloping, *reflectors, moments.projection, rows[:, count:], trans="T"
    )
    factor = np.empty(moments.factor.shape)
    factor[:, :count], factor[:, count:] = triangle, top
    factor *= np.where(triangle.diagonal() < 0, -1.0, 1.0)[:, None]
    return Moments(*moments[:2], factor, np.hypot(moments.leftover, column_norms(rest)))


def merge_triangles(first: Moments, second: Moments) -> Moments:
    """As `merge_moments`, and several times quicker for large factors, which must be triangles."""
    if first.predictors <= _FEW_COLUMNS:
        return merge_moments(first, second)
    survey, row = merge_surveys(
        first.survey, first.tally.weight, second.survey, second.tally.weight
    )
    leftover = np.hypot(first.leftover, second.leftover)
    both = Moments(first.tally.plus(second.tally), survey, first.factor, leftover)
    return _reflected(both, (row[None], second.factor), ends_in_triangle=True)


def triangles_pass(schema: Schema) -> Pass[Moments]:
    """`moments_pass`, with the quicker merge where the triangles are large."""
    task = moments_pass(len(schema.targets), schema.intercept)
    return task._replace(merge=merge_triangles) if len(schema.predictors) > _FEW_COLUMNS else task


def _moments_of(source: Source) -> Moments:
    """A few rows are their own factor, which saves reflecting them twice."""
    schema, count = source.schema, len(source.schema.predictors)
    dense = count > _FEW_COLUMNS and not schema.sparse
    if dense and is_in_memory(source) and source.rows <= _ROWS_PER_COLUMN * count:
        return wide_moments(source)[0]
    return source.run(triangles_pass(schema))
