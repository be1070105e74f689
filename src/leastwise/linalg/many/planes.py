"""The planes of many fits, as rows of one table, and each row of data on the plane of its own fit.

A row of the table holds the origin, a probe, its tolerance, and each target's pairs of coefficients.
The probe mixes the directions in which a fit was free. It is nearly zero at the rows that the fit
determines, and almost surely at no other.
"""

import math

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, add_product, two_sum
from leastwise.kernels.jit import inline, kernel, routine
from leastwise.kernels.scattered import of_each
from leastwise.kernels.simd import LANES, Vector, fma, greater, lane, load, splat
from leastwise.kernels.wide import WIDE
from leastwise.linalg.many.tile import BASE, BLUR, CONSTANT, KEPT, NORM, STORED, Problem, Tile
from leastwise.rows.panel import SKEW, load_panel, padded
from leastwise.rows.products import LEAST, MOST, ORIGIN, ROWS, column_at, tally_at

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
            most = tile.sums[column_at(tile.sums, size, MOST) + column, f]
            extent = most + tile.sums[column_at(tile.sums, size, LEAST) + column, f]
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
    origins = column_at(tile.sums, size, ORIGIN)
    for f in range(count):
        row, fitted = table[places[f]], tile.sums[tally_at(tile.sums, ROWS), f] > 0
        for a in range(width):
            row[a] = tile.sums[origins + problem.order[a], f] if fitted else math.nan
        _write_probe(problem, tile, f, row[width:])
        for n in range(2 * problem.targets):
            for j in range(terms):
                row[width + terms + 1 + n * terms + j] = tile.planes[n, j * WIDE + f]


@inline
def _shifted(
    panel: Floats, columns: Array, j: int, i: int, origin: Vector
) -> tuple[Vector, Vector]:
    """Position j less its origin. `columns` has its place in the panel, and that of its remainder."""
    column, remainder = columns[0, np.uint64(j)], columns[1, np.uint64(j)]
    high, low = two_sum(load(panel, column, i) if column else splat(1.0), -origin)
    return two_sum(high, low + load(panel, remainder, i)) if remainder else (high, low)


@kernel
def read_planes(
    problem: Problem,
    planes: Floats,
    probed: bool,
    responses: bool,
    table: Array,
    weights: Floats,
    columns: Array,
    panel: Floats,
    places: Array,
    start: int,
    stop: int,
    starts: Array,
    out: Floats,
) -> int:
    """Write each row's ŷ from the plane at its place or, with `responses`, its residual. Rows with
    no place, a gap, or no determined ŷ are left as they are. Returns how many are broken."""
    terms, width, zero = problem.terms, problem.terms + problem.targets, splat(0.0)
    step, broken = panel.shape[1] - SKEW, 0
    for first in range(start, stop, step):
        count, own = min(step, stop - first), places[first:]
        broken += load_panel(table, weights, first, count, panel)[1]
        for i in range(padded(count)):
            starts[i] = max(own[i], 0) * planes.shape[1] if i < count else 0
        for i in range(0, count, LANES):
            missed = length = zero
            for j in range(terms if probed else 0):
                x = _shifted(panel, columns, j, i, of_each(planes, starts, i, j))[0]
                part = of_each(planes, starts, i, width + j) * x
                missed, length = missed + part, length + greater(part, -part)
            allowed = fma(of_each(planes, starts, i, width + terms), length, splat(1.0))
            slack = allowed - greater(missed, -missed)
            for t in range(problem.targets):
                high, low, at = zero, zero, width + terms + 1 + 2 * t * terms
                for j in range(terms):
                    x, x_low = _shifted(panel, columns, j, i, of_each(planes, starts, i, j))
                    slope = of_each(planes, starts, i, at + j)
                    slope_low = of_each(planes, starts, i, at + terms + j)
                    high, low = add_product(high, fma(x_low, slope, low), x, slope, slope_low)
                origin = of_each(planes, starts, i, terms + t)
                if responses:
                    y, y_low = _shifted(panel, columns, terms + t, i, origin)
                    found = add(y, y_low, -high, -low)[0]
                else:
                    top = two_sum(origin, splat(problem.columns[BASE, terms + t]))
                    found = add(top[0], top[1], high, low)[0]
                for n in range(min(LANES, count - i)):
                    if (own[i + n] >= 0) & (panel[0, i + n] > 0) & (lane(slack, n) >= 0):
                        out[first + i + n, t] = lane(found, n)
    return broken
