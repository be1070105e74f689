"""The planes of many fits, as rows of one table, and each row of data on the plane of its own fit.

A row of the table holds the origin, a probe, its tolerance, and each target's pairs of coefficients.
The probe mixes the directions in which a fit was free. It is nearly zero at the rows that the fit
determines, and almost surely at no other.
"""

import math

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, two_sum
from leastwise.kernels.jit import kernel, routine
from leastwise.kernels.pairs import plus_product
from leastwise.kernels.wide import WIDE
from leastwise.linalg.many.tile import (
    BASE,
    BLUR,
    CONSTANT,
    KEPT,
    NORM,
    STORED,
    Problem,
    Tile,
)
from leastwise.rows.products import LEAST, MOST, ORIGIN, ROWS, Rows, column_at, tally_at

# As in `linalg.span`: a row may miss by this many roundings, which are taken to be at least so large.
_SLACK, _LEAST_NOISE, _TINY = 100.0, 1e-11, 1e-100
_LOOSEST = 0.01


def plane_length(problem: Problem) -> int:
    return problem.terms + problem.targets + problem.terms + 1 + 2 * problem.targets * problem.terms


def plane_parts(problem: Problem, table: Floats) -> tuple[Floats, Floats, Floats]:
    """Views of a table: the origins, the probes with their tolerances, and the coefficients, whose
    shape is (fits, targets, 2, terms)."""
    width = problem.terms + problem.targets
    origins, probes, pairs = np.split(table, [width, width + problem.terms + 1], axis=1)
    return origins, probes, pairs.reshape(-1, problem.targets, 2, problem.terms, copy=False)


@routine
def _write_probe(problem: Problem, tile: Tile, f: int, probe: Floats) -> None:
    size, facts = problem.order.shape[0], tile.facts
    for j in range(problem.terms + 1):
        probe[j] = 0.0
    for j in range(problem.terms):
        own, column = j * WIDE + f, problem.order[j]
        if facts[KEPT, own]:
            continue
        mixture = 1.5 + 0.5 * math.sin(1.0 + j * j)
        if facts[CONSTANT, own]:
            most = tile.sums[column_at(size, MOST) + column, f]
            extent = most + tile.sums[column_at(size, LEAST) + column, f]
            probe[j] += mixture / (
                _SLACK * max(extent, problem.columns[STORED, j] * abs(most), _TINY)
            )
            continue
        noise = max(math.sqrt(facts[BLUR, own] / facts[NORM, own]), _LEAST_NOISE)
        tolerance = min(_SLACK * noise, _LOOSEST)
        mixture /= tolerance * math.sqrt(facts[NORM, own] / tile.sums[0, f])
        for k in range(j + 1):
            probe[k] += mixture * tile.inverse[j, k * WIDE + f]
        probe[problem.terms] = max(probe[problem.terms], tolerance)


@routine
def write_planes(problem: Problem, tile: Tile, places: Array, count: int, table: Floats) -> None:
    """Write the planes in the first `count` lanes, each in the row at its place."""
    size, terms, width = problem.order.shape[0], problem.terms, problem.terms + problem.targets
    for f in range(count):
        row, fitted = table[places[f]], tile.sums[tally_at(size, ROWS), f] > 0
        for a in range(width):
            row[a] = (
                tile.sums[column_at(size, ORIGIN) + problem.order[a], f] if fitted else math.nan
            )
        _write_probe(problem, tile, f, row[width:])
        for n in range(2 * problem.targets):
            for j in range(terms):
                row[width + terms + 1 + n * terms + j] = tile.planes[n, j * WIDE + f]


@routine
def _shifted(
    problem: Problem, rows: Rows, i: int, position: int, plane: Floats
) -> tuple[float, float]:
    column = problem.order[position]
    high, low = two_sum(rows.values[i, column], -plane[position])
    return (
        two_sum(high, low + rows.remainders[i, column]) if rows.remainders.shape[0] else (high, low)
    )


@kernel
def read_planes(problem: Problem, table: Floats, rows: Rows, places: Array, out: Floats) -> None:
    """Write each row's residual from the plane at its place or, if the rows have no y, its ŷ. Rows
    with no place, a gap, or no determined ŷ are left as they are."""
    terms, width = problem.terms, problem.terms + problem.targets
    responses = rows.values.shape[1] == problem.order.shape[0]
    for i in range(places.shape[0]):
        if places[i] < 0 or not rows.values[i, 0]:
            continue
        plane, missed, length = table[places[i]], 0.0, 0.0
        for j in range(terms):
            part = plane[width + j] * _shifted(problem, rows, i, j, plane)[0]
            missed, length = missed + part, length + abs(part)
        if not abs(missed) <= 1 + plane[width + terms] * length:
            continue
        for t in range(problem.targets):
            height, at = (0.0, 0.0), width + terms + 1 + 2 * t * terms
            for j in range(terms):
                slope = plane[at + j], plane[at + terms + j]
                height = plus_product(height, _shifted(problem, rows, i, j, plane), slope)
            if responses:
                high, low = _shifted(problem, rows, i, terms + t, plane)
                out[i, t] = add(high, low, -height[0], -height[1])[0]
            else:
                high, low = two_sum(plane[terms + t], problem.columns[BASE, terms + t])
                out[i, t] = add(high, low, height[0], height[1])[0]
