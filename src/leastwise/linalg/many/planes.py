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
from leastwise.kernels.simd import LANES, Vector, fma, greater, load, splat, store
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
    columns: Floats, rests: Array, j: int, i: int, origin: Vector
) -> tuple[Vector, Vector]:
    """Position j less its origin. `rests` has the place of each remainder, or is empty if none has one."""
    high, low = two_sum(load(columns, j, i), -origin)
    rest = rests[j] if rests.shape[0] else 0
    return two_sum(high, low + load(columns, rest, i)) if rest else (high, low)


@inline
def _height(
    columns: Floats, rests: Array, planes: Floats, starts: Array, i: int, at: int, terms: int
) -> tuple[Vector, Vector]:
    """A vector of rows on the planes whose coefficients start `at` this place, about their origins."""
    high = low = splat(0.0)
    for j in range(terms):
        x, x_low = two_sum(load(columns, j, i), -of_each(planes, starts, i, j))
        slope = of_each(planes, starts, i, at + j), of_each(planes, starts, i, at + terms + j)
        high, low = add_product(high, fma(x_low, slope[0], low), x, *slope)
    for j in range(terms if rests.shape[0] else 0):
        slope = of_each(planes, starts, i, at + j), of_each(planes, starts, i, at + terms + j)
        if rests[j]:
            high, low = add_product(high, low, load(columns, rests[j], i), *slope)
    return high, low


@kernel
def read_planes(
    problem: Problem,
    planes: Floats,
    probed: bool,
    responses: bool,
    table: Array,
    weights: Floats,
    rests: Array,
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
    step, broken, spare = panel.shape[1] - SKEW, 0, panel.shape[0] - 1
    # The weights become the column of ones, with zeros in the rows that are not to be written.
    columns, ones, found = panel[1 - problem.intercept :], panel[0], panel[spare]
    for first in range(start, stop, step):
        count, own = min(step, stop - first), places[first:]
        broken += load_panel(table, weights, first, count, panel)[1]
        for i in range(count):
            starts[i] = max(own[i], 0) * planes.shape[1]
            ones[i] = 1.0 if (own[i] >= 0) & (ones[i] > 0) else 0.0
        for i in range(count, padded(count)):
            starts[i] = 0
        for i in range(0, count if probed else 0, LANES):
            missed = length = zero
            for j in range(terms):
                x = _shifted(columns, rests, j, i, of_each(planes, starts, i, j))[0]
                part = of_each(planes, starts, i, width + j) * x
                missed, length = missed + part, length + greater(part, -part)
            allowed = fma(of_each(planes, starts, i, width + terms), length, splat(1.0))
            store(panel, spare, i, allowed - greater(missed, -missed))
        for i in range(count if probed else 0):
            ones[i] = ones[i] if found[i] >= 0 else 0.0
        for t in range(problem.targets):
            at, base = width + terms + 1 + 2 * t * terms, splat(problem.columns[BASE, terms + t])
            for i in range(0, count, LANES):
                high, low = _height(columns, rests, planes, starts, i, at, terms)
                origin = of_each(planes, starts, i, terms + t)
                if responses:
                    y, y_low = _shifted(columns, rests, terms + t, i, origin)
                    store(panel, spare, i, add(y, y_low, -high, -low)[0])
                else:
                    top, top_low = two_sum(origin, base)
                    store(panel, spare, i, add(top, top_low, high, low)[0])
            for i in range(count):
                if ones[i]:
                    out[np.uint64(first + i), t] = found[i]
    return broken
