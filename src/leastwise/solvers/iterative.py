"""Least squares and ridge on sparse rows with too many columns to factor: conjugate gradients.

X is centred only in the arithmetic, and scaled to unit columns, which is the preconditioner.
"""

import math
from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from leastwise.errors import InputError
from leastwise.passes.block import EPSILON, Array, Block, Floats, Pass, Source
from leastwise.passes.jit import kernel
from leastwise.passes.moments import Moments, Tally, merge_surveys, tally_block
from leastwise.passes.sparse import (
    SparseRows,
    add_normal_product,
    as_matrix,
    sparse_origin,
    sparse_rows,
    survey_rows,
)
from leastwise.passes.survey import HIGH, LOW, MEAN, ORIGIN
from leastwise.solvers.conditioning import random_probe
from leastwise.solvers.folds import Folds, require_two_folds
from leastwise.solvers.measure import require_rows
from leastwise.threads import map_in_order

# Up to here a factor takes seconds, and gives the exact answer and standard errors.
MOST_FACTORED = 4096
# What a fit aims for and must reach, and what is enough to score a candidate α.
_GOAL, _REQUIRED, _ROUGH = 2e-9, 1e-8, 1e-3
_MOST_STEPS, _MOST_RESTARTS = 5000, 3
# Squares and their products must stay in range.
_LARGEST = 1e70


def needs_iteration(source: Source) -> bool:
    """Whether the source is a sparse matrix with too many columns to factor."""
    return source.schema.sparse and len(source.schema.predictors) > MOST_FACTORED


class _Part(NamedTuple):
    rows: SparseRows
    folds: Array | None
    tally: Tally
    survey: Floats


def _read_part(block: Block, targets: int, centred: bool, folds: Folds | None) -> list[_Part]:
    rows = sparse_rows(block)
    assert rows is not None
    survey, counters = survey_rows(rows, targets, centred)
    return [_Part(rows, folds and folds.of(block), tally_block(block, counters), survey)]


class SparseProblem:
    """All the rows of a sparse source, by reference."""

    def __init__(self, source: Source, folds: Folds | None) -> None:
        self.schema = schema = source.schema
        reader = partial(
            _read_part, targets=len(schema.targets), centred=schema.intercept, folds=folds
        )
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
        self.survey[ORIGIN] = sparse_origin(self.survey) * schema.intercept
        self.matrices = [as_matrix(part.rows, self.survey[ORIGIN]) for part in parts]
        self.rows = [
            part.rows._replace(values=m.data) for part, m in zip(parts, self.matrices, strict=True)
        ]
        self.folds: Any = [part.folds for part in parts]

    def system(self, standardize: bool, fold: Any = None) -> System:
        """The normal equations of all the rows, or of those outside a fold."""
        losses = [
            rows.loss * (fold is None or own != fold)
            for rows, own in zip(self.rows, self.folds, strict=True)
        ]
        return System(self, losses, standardize)

    def errors(self, vector: Floats, level: float, losses: list[Floats]) -> float:
        """Σ loss·([X y] @ vector - level)²."""
        return sum(
            float(loss @ (matrix @ vector - level) ** 2)
            for matrix, loss in zip(self.matrices, losses, strict=True)
        )

    def splits(self, standardize: bool) -> Iterator[tuple[System, list[Floats]]]:
        """For each fold, the training rows' system and the held-out rows' weights."""
        names = np.unique(
            np.concatenate(
                [own[rows.loss > 0] for rows, own in zip(self.rows, self.folds, strict=True)]
            )
        )
        require_two_folds(len(names))
        for name in names:
            system = self.system(standardize, name)
            yield (
                system,
                [rows.loss - loss for rows, loss in zip(self.rows, system.losses, strict=True)],
            )

    def moments(self, system: System) -> Moments:
        """The origin and the means, with no factor."""
        survey = self.survey.copy()
        survey[MEAN] = system.mean
        constant = np.flatnonzero(~system.active[: system.predictors])
        survey[HIGH, constant] = survey[LOW, constant]
        return Moments(
            self.tally, survey, np.empty((0, len(system.mean))), np.zeros(len(self.schema.targets))
        )


@kernel
def _add_sums(starts: Array, columns: Array, values: Floats, loss: Floats, sums: Floats) -> None:
    for i in range(loss.shape[0]):
        for n in range(starts[i], starts[i + 1]):
            sums[0, columns[n]] += loss[i] * values[n]
            sums[1, columns[n]] += loss[i] * values[n] * values[n]


class System:
    """(XᵀWX + α·penalty) w = XᵀWy for centred X and y. Vectors run over [X y]."""

    def __init__(self, problem: SparseProblem, losses: list[Floats], standardize: bool) -> None:
        self.problem, self.losses, self.predictors = problem, losses, len(problem.schema.predictors)

        def sums(number: int) -> Floats:
            starts, columns, values, *_ = problem.rows[number]
            _add_sums(
                starts,
                columns,
                values,
                losses[number],
                out := np.zeros((2, problem.rows[0].width)),
            )
            return out

        (totals, squares) = reduce(add, map_in_order(sums, range(len(losses))))
        weight = sum(loss.sum() for loss in losses)
        self.mean = totals / weight * problem.schema.intercept
        self.squares = np.maximum(squares - self.mean * totals, 0.0)
        rounding = (EPSILON * (problem.survey[ORIGIN] + self.mean)) ** 2 * weight
        self.active = (self.squares > rounding) & (np.arange(len(squares)) < self.predictors)
        self.penalty = self.squares / weight if standardize else np.ones(len(squares))

    def product(self, vector: Floats) -> Floats:
        """The centred Gram matrix times a vector, in the rows of the predictors."""
        level = float(self.mean @ vector)

        def part(number: int) -> Floats:
            out, (starts, columns, values, *_) = np.zeros(len(vector)), self.problem.rows[number]
            out -= (
                add_normal_product(starts, columns, values, self.losses[number], vector, level, out)
                * self.mean
            )
            return out

        return reduce(add, map_in_order(part, range(len(self.losses)))) * self.active

    def solve(
        self,
        alpha: float,
        target: int,
        start: Floats | None = None,
        rough: bool = False,
        dependent: Array | None = None,
    ) -> tuple[Floats, float]:
        """The vector (slopes, -1 at the target), and an estimate of the slopes' relative error."""
        vector = np.zeros(len(self.mean)) if start is None else start.copy()
        vector[self.predictors + target] = -1.0
        return self._iterate(
            vector, alpha * self.penalty * self.active, _ROUGH if rough else _GOAL, dependent
        )

    def _iterate(
        self,
        vector: Floats,
        penalty: Floats,
        goal: float,
        dependent: Array | None,
        offset: Floats | float = 0.0,
    ) -> tuple[Floats, float]:
        """Drive product(vector) + penalty·vector + offset to zero, and check it afresh."""
        diagonal = np.where(self.active, self.squares + penalty, np.inf)
        if dependent is not None:
            # Scaled alike, they keep the iterates on the way to the solution of least norm.
            diagonal[dependent] = np.median(diagonal[dependent])
        least, steps, error = math.inf, 0, math.inf
        floor = math.sqrt(diagonal.min())

        def estimate(size: float) -> float:
            # ‖e‖ ≤ ‖residual‖ / λ in scaled terms, and no column is shorter than `floor`.
            return math.sqrt(size) / (
                least * floor * (np.abs(vector[: self.predictors]).max() or 1e-300)
            )

        for restart in range(_MOST_RESTARTS + 1):
            residual = -(self.product(vector) + penalty * vector + offset)
            direction = residual / diagonal
            size, lengths, carries = float(residual @ direction), [], []
            error = 0.0 if not size else estimate(size) if least < math.inf else math.inf
            if error <= 2 * goal or restart == _MOST_RESTARTS or steps >= _MOST_STEPS:
                break
            while size and steps < _MOST_STEPS:
                image = self.product(direction) + penalty * direction
                if not (curvature := float(direction @ image)) > 0:
                    break
                lengths.append(size / curvature)
                vector += lengths[-1] * direction
                residual -= lengths[-1] * image
                previous, size, steps = size, float(residual @ (residual / diagonal)), steps + 1
                carries.append(size / previous)
                direction = residual / diagonal + carries[-1] * direction
                if least == math.inf or estimate(size) <= goal or not size:
                    least = min(least, _least_eigenvalue(lengths, carries))
                    if estimate(size) <= goal:
                        break
            if goal == _ROUGH:
                return vector, estimate(size)
        return vector, error

    def dependent_columns(self) -> Array:
        """Where a random vector does not come back from its own image: none, at full rank."""
        if self.active.sum() >= self.problem.tally.rows + (not self.problem.schema.intercept):
            return self.active
        probe = random_probe(len(self.mean)) * self.active
        probe[self.active] /= np.sqrt(self.squares[self.active])
        found, _ = self._iterate(
            np.zeros(len(probe)), np.zeros(len(probe)), _GOAL, None, -self.product(probe)
        )
        lost = np.abs(found - probe) * np.sqrt(self.squares)
        return (lost > 1e-5 * lost.max()) & (lost.max() > 1e-5)

    def accurate(self, alpha: float, target: int, dependent: Array | None) -> tuple[Floats, float]:
        """`solve`, to at least 8 digits."""
        dependent = None if alpha else dependent  # A penalty makes the solution unique.
        vector, error = self.solve(alpha, target, dependent=dependent)
        if dependent is not None:
            # The estimate is blind to columns much shorter than those they are scaled with.
            lengths = np.sqrt(self.squares)
            slack = np.abs(self.product(vector))[self.active] / lengths[self.active]
            if slack.max() > 1e-6 * (np.abs(vector) * lengths).max():
                error = math.inf
        if not error <= _REQUIRED:
            raise InputError(
                f"The iterative solve of {self.predictors:,} sparse columns did not converge to 8 "
                f"digits, because they are so nearly dependent, or so unlike in size. "
                f"Use ridge with {'a larger' if alpha else 'an'} alpha."
            )
        return vector, max(error, EPSILON)


def _least_eigenvalue(lengths: list[float], carries: list[float]) -> float:
    """The smallest Ritz value: conjugate gradients are Lanczos's method in disguise."""
    inverse, carry = 1 / np.array(lengths), np.array(carries[:-1])
    diagonal = inverse + np.r_[0.0, carry * inverse[:-1]]
    least = eigvalsh_tridiagonal(
        diagonal, np.sqrt(carry) * inverse[:-1], select="i", select_range=(0, 0)
    )
    return max(float(least[0]), EPSILON * diagonal.max())
