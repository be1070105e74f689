"""The normal equations of sparse rows with too many columns to factor, as products with vectors.

X is centred only in the arithmetic.
"""

from functools import cached_property, partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import added
from leastwise.kernels.jit import kernel
from leastwise.linalg.conditioning import ROUNDING
from leastwise.rows.block import Block, Pass, Schema, Source
from leastwise.rows.moments import Moments, Tally, merge_surveys, require_rows, tally_block
from leastwise.rows.sparse import (
    SparseRows,
    accumulate_residuals,
    add_normal_product,
    as_matrix,
    sparse_origin,
    sparse_rows,
    survey_rows,
)
from leastwise.rows.survey import HIGH, LOW, MEAN, ORIGIN
from leastwise.support.errors import InputError
from leastwise.support.threads import map_in_order

# Up to here a factor takes seconds, and gives the exact answer and standard errors.
MOST_FACTORED = 4096
# Centring by subtraction must leave a column's square at least this share of what it was.
_LEAST_CENTRED_SHARE = 1e-12
_NOTHING = np.empty(0)
# Squares and their products must stay in range.
_LARGEST = 1e70

type _Weighted = tuple[Array, Array, Floats, Floats]  # A block's CSR arrays, and its weights.


def needs_iteration(schema: Schema) -> bool:
    """Whether X is a sparse matrix with too many columns to factor."""
    return schema.sparse and len(schema.predictors) > MOST_FACTORED


class _Part(NamedTuple):
    rows: SparseRows
    tally: Tally
    survey: Floats


def _read_part(block: Block, targets: int, centred: bool) -> list[_Part]:
    rows = sparse_rows(block)
    assert rows is not None
    survey, counters = survey_rows(rows, targets, centred)
    return [_Part(rows, tally_block(block, counters), survey)]


class SparseProblem:
    """All the rows of a sparse source, by reference."""

    def __init__(self, source: Source) -> None:
        self.schema = schema = source.schema
        reader = partial(_read_part, targets=len(schema.targets), centred=schema.intercept)
        parts = source.run(Pass(reader, add))
        self.tally = reduce(Tally.plus, (part.tally for part in parts))
        require_rows(self.tally)
        surveys = [part.survey for part in parts if part.tally.rows]
        self.survey = reduce(lambda a, b: merge_surveys(a, 1.0, b, 1.0)[0], surveys).copy()
        sizes = np.abs(self.survey[[LOW, HIGH]]).max(axis=0)
        if (extreme := (sizes > _LARGEST) | ((sizes > 0) & (sizes < 1 / _LARGEST))).any():
            name = (*schema.predictors, *schema.targets)[extreme.argmax()]
            raise InputError(
                f"The values of {name!r} are too large or small for an iterative solve. "
                f"Rescale it to between {1 / _LARGEST:.0e} and {_LARGEST:.0e}."
            )
        self.survey[ORIGIN] = sparse_origin(self.survey) if schema.intercept else 0.0
        self.matrices = [as_matrix(part.rows, self.survey[ORIGIN]) for part in parts]
        self.rows = [
            part.rows._replace(values=m.data) for part, m in zip(parts, self.matrices, strict=True)
        ]


@kernel
def _add_sums(starts: Array, columns: Array, values: Floats, loss: Floats, sums: Floats) -> None:
    for i in range(loss.shape[0]):
        for n in range(starts[i], starts[i + 1]):
            sums[0, columns[n]] += loss[i] * values[n]
            sums[1, columns[n]] += loss[i] * values[n] * values[n]


class System:
    """(XᵀWX + α·penalty) w = XᵀWy for centred X and y. Vectors run over [X y]."""

    def __init__(
        self, problem: SparseProblem, standardize: bool, losses: list[Floats] | None = None
    ) -> None:
        """`losses` are other weights for each block's rows."""
        losses = losses or [rows.loss for rows in problem.rows]
        self.problem, self.losses, self.predictors = problem, losses, len(problem.schema.predictors)
        self._blocks: list[_Weighted] = [
            (rows.starts, rows.columns, rows.values, loss)
            for rows, loss in zip(problem.rows, losses, strict=True)
        ]

        def sums(block: _Weighted) -> Floats:
            out = np.zeros((2, problem.rows[0].width))
            _add_sums(*block, out)
            return out

        totals, squares = reduce(add, map_in_order(sums, self._blocks))
        weight = sum(loss.sum() for loss in losses)
        self.mean = totals / weight if problem.schema.intercept else np.zeros_like(totals)
        self.squares = np.maximum(squares - self.mean * totals, 0.0)
        rounding = (EPSILON * (problem.survey[ORIGIN] + self.mean)) ** 2 * weight
        self.active = (self.squares > rounding) & (np.arange(len(squares)) < self.predictors)
        self.penalty = self.squares / weight if standardize else np.ones(len(squares))
        self._uncentred, self.standardize = squares, standardize

    def shared_losses(self, shares: Floats) -> list[Floats]:
        """Each block's weights, times a share for every row of the source."""
        seams = np.cumsum([len(loss) for loss in self.losses[:-1]], dtype=int)
        return [loss * own for loss, own in zip(self.losses, np.split(shares, seams), strict=True)]

    @cached_property
    def scale_rounding(self) -> float:
        """The relative error of the penalty, for a system of all the rows."""
        survey = self.problem.survey
        varies = survey[LOW] < survey[HIGH]
        share = float((self.squares[varies] / self._uncentred[varies]).min(initial=1.0))
        if not share > _LEAST_CENTRED_SHARE:
            raise InputError(
                "The weights are too uneven for an iterative solve: a few rows hold nearly all of "
                "them. Bring them closer together, or pass X.toarray() if it fits."
            )
        return 4 * EPSILON / share if self.standardize else 0.0

    @cached_property
    def moments(self) -> Moments:
        """The origin and the means, with no factor."""
        survey, targets = self.problem.survey.copy(), len(self.problem.schema.targets)
        survey[MEAN] = self.mean
        constant = np.flatnonzero(~self.active[: self.predictors])
        survey[HIGH, constant] = survey[LOW, constant]
        return Moments(self.problem.tally, survey, np.empty((0, len(self.mean))), np.zeros(targets))

    def squared_residual(self, vector: Floats, losses: list[Floats] | None = None) -> float:
        """Σ loss·(centred [X y] @ vector)², by default with the system's own weights."""
        level, matrices = self.mean @ vector, self.problem.matrices
        return sum(
            float(loss @ (matrix @ vector - level) ** 2)
            for matrix, loss in zip(matrices, losses or self.losses, strict=True)
        )

    def product(self, vector: Floats) -> Floats:
        """The centred Gram matrix times a vector, in the rows of the predictors."""
        level = float(self.mean @ vector)

        def part(block: _Weighted) -> Floats:
            out = np.zeros(len(vector))
            total = add_normal_product(*block, vector, level, out)
            out -= total * self.mean
            return out

        return reduce(add, map_in_order(part, self._blocks)) * self.active

    def product_rounding(self, vector: Floats) -> Floats:
        """How far each entry of `product` may be off."""
        sizes = np.sqrt(self._uncentred)
        return ROUNDING * float(np.linalg.norm(vector * sizes)) * np.where(self.active, sizes, 0.0)

    def exact_gradient(self, vector: Floats, target: int) -> Floats:
        """XᵀW(y - Xw) in double-double, for the high and low parts of a vector."""
        count, terms = self.predictors, np.zeros((2, 1, 1 + self.predictors))
        terms[:, 0, 1:], terms[0, 0, 0] = vector[:, :count], -self.mean @ vector[0]
        origin, units, chosen = np.zeros(len(self.mean)), np.ones(1), np.array([target])

        def part(block: _Weighted) -> Floats:
            sums, plane = np.zeros((2, 1, count + 2)), (origin, terms, units, chosen)
            accumulate_residuals(*block, _NOTHING, *plane, np.empty((0, 0)), sums)
            return sums

        high, low = reduce(added, map_in_order(part, self._blocks))[:, 0]
        gradient = np.zeros(len(self.mean))
        gradient[:count] = (high[1:-1] - high[0] * self.mean[:count]) + low[1:-1]
        return gradient * self.active
