"""A tile: room to solve a few small problems at once, one in each lane of a vector."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline
from leastwise.kernels.pairs import Pair, negated, plus_product, reciprocal, times
from leastwise.kernels.simd import Vector, greater
from leastwise.kernels.wide import WIDE, load, splat, store
from leastwise.linalg.conditioning import noise_floor
from leastwise.rows.block import Schema
from leastwise.rows.panel import aligned
from leastwise.rows.products import column_at, record_length, row_starts, tally_at

# Rows of `Problem.columns`.
BASE, STORED, INHERITED = range(3)
# Rows of `Tile.facts`, which has a vector for each position. These sizes are all squared:
# RAW about the origin, NORM about the mean, NOISE of the column's own rounding, BLUR of the rounding
# in what the earlier columns leave of it, and VARIANCE of its coefficient under unit noise.
RAW, NORM, NOISE, BLUR, VARIANCE, PENALTY, INVERSE, KEPT, VARIES, CONSTANT, LEVER = range(11)
# Those of a response: its sum of squared residuals, and the size of the terms that cancel in one.
RSS, BULK = 11, 12
# The last row holds what is known of each whole fit. GAP is the share of a constant that X leaves,
# and HELD counts the slopes that are at a bound, and so use no degree of freedom.
WHOLE, _FACTS_OF_WHOLE = 13, 7
DOUBT, ERROR, RANK, ROUNDING, AMPLIFICATION, GAP, HELD = range(0, _FACTS_OF_WHOLE * WIDE, WIDE)

_SPILL = 8  # Rows past a record, which transposition may write to.


class Problem(NamedTuple):
    """What is asked of every fit. Positions are those of the terms, then of the targets."""

    intercept: int
    terms: int
    targets: int
    order: Array  # The column of [1 X y] at each position. Without an intercept, 1 comes last.
    where: Array  # Of each pair of positions, along a row of `Tile.factor`.
    columns: Floats
    floor: float  # The least rounding of a unit column.
    alpha: float = 0.0
    standardize: bool = False
    known_noise: bool = False
    drops: bool = (
        False  # Whether dependent terms are dropped, so that the others keep their values.
    )
    refuses: bool = False  # Whether they are an error, which the ordinary solver must then word.
    robust: bool = False
    power: int = 0  # Of 1 - leverage, in robust errors.
    corrected: bool = False  # Whether those are scaled by n / (n - rank).


class Tile(NamedTuple):
    """Room for a fit in each lane. In `sums` and `seen` a row is a vector; elsewhere, many."""

    sums: Floats
    factor: Floats  # The pairs of L and D.
    inverse: Floats  # L⁻¹, in float64.
    facts: Floats
    planes: Floats  # For each target, the pairs of its coefficients about the origin.
    coef: Floats
    errors: Floats
    seen: Floats  # What a second look at the rows found.
    row: Floats


def seen_length(terms: int, targets: int) -> int:
    """Two counts, and for each target a sum of squares and a triangle."""
    return 2 + targets * (1 + terms * (terms + 1) // 2)


def blank_tile(problem: Problem) -> Tile:
    size, terms, targets = len(problem.order), problem.terms, problem.targets
    return Tile(
        sums=aligned(record_length(size, targets) + _SPILL, WIDE)[:-_SPILL],
        factor=aligned(2, row_starts(size, targets)[-1] * WIDE),
        inverse=aligned(terms, terms * WIDE),
        facts=aligned(WHOLE + 1, max(size, _FACTS_OF_WHOLE) * WIDE),
        planes=aligned(2 * targets, terms * WIDE),
        coef=aligned(targets, terms * WIDE),
        errors=aligned(targets, terms * WIDE),
        seen=aligned(seen_length(terms, targets), WIDE),
        row=aligned(4, (size + 2) * WIDE),
    )


def plain_problem(schema: Schema) -> Problem:
    """Least squares on these columns, with classical errors."""
    count, size = len(schema.predictors), 1 + len(schema.base)
    order, where = positions(size, len(schema.targets), schema.intercept)
    columns = np.zeros((3, size))
    columns[BASE, 1:], columns[STORED, 1:] = schema.base, schema.epsilon
    columns[INHERITED, 1 : 1 + count] = 0.0 if schema.inherited is None else schema.inherited
    return Problem(
        intercept=int(schema.intercept),
        terms=count + schema.intercept,
        targets=len(schema.targets),
        order=order,
        where=where,
        columns=columns.take(order, axis=1),
        floor=noise_floor(count),
    )


@lru_cache(maxsize=16)
def positions(size: int, targets: int, intercept: bool) -> tuple[Array, Array]:
    """`Problem.order` and `Problem.where`."""
    order = np.arange(size) if intercept else np.arange(1, size + 1) % size
    later, earlier = np.maximum.outer(order, order), np.minimum.outer(order, order)
    return order, (row_starts(size, targets)[later] + np.minimum(earlier, size - targets)) * WIDE


@inline
def get(array: Floats, row: int, position: int) -> Vector:
    return load(array, row, position * WIDE)


@inline
def put(array: Floats, row: int, position: int, value: Vector) -> None:
    store(array, row, position * WIDE, value)


@inline
def entry(problem: Problem, a: int, b: int) -> int:
    return problem.where[np.uint64(a), np.uint64(b)]


@inline
def of_column(problem: Problem, tile: Tile, kind: int, position: int) -> Vector:
    """The LEAST, MOST, FRACTION or ORIGIN of the column at a position."""
    size = problem.order.shape[0]
    return load(tile.sums, column_at(tile.sums, size, kind) + problem.order[np.uint64(position)], 0)


@inline
def doubt_unless(tile: Tile, sure: Vector) -> None:
    """`sure` is one or zero in each lane."""
    store(tile.facts, WHOLE, DOUBT, greater(load(tile.facts, WHOLE, DOUBT), splat(1.0) - sure))


@inline
def tally(tile: Tile, kind: int) -> Vector:
    """The ROWS or NOBS of each fit."""
    return load(tile.sums, tally_at(tile.sums, kind), 0)


@inline
def summed(problem: Problem, tile: Tile, a: int, b: int) -> Pair:
    """The sum of the products of the columns at two positions."""
    entries, n = tile.factor.shape[1] // WIDE, entry(problem, a, b) // WIDE
    return load(tile.sums, n, 0), load(tile.sums, entries + n, 0)


@inline
def mean_and_spread(problem: Problem, tile: Tile, a: int) -> tuple[Vector, Vector]:
    """A column's mean about the origin, and its sum of squares about that mean."""
    constant = 0 if problem.intercept else problem.order.shape[0] - 1
    total = summed(problem, tile, a, constant)
    mean = times(total, reciprocal(summed(problem, tile, constant, constant)))
    return mean[0], plus_product(summed(problem, tile, a, a), negated(mean), total)[0]
