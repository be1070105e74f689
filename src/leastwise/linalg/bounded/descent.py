"""The active-set method on a Gram matrix G of unit columns.

It minimises wᵀGw/2 - crossᵀw + α·Σ (absolute·|w| + squared·w²/2) for low ≤ w ≤ high. The free slopes
move towards their joint minimum, and one that meets a bound or zero on the way is held there. Held
slopes that are pulled harder than their penalty resists are then freed. A Cholesky triangle of the
free columns, listed in `order`, is kept up to date throughout.
"""

import math

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import LANES, greater, lesser, load, splat, store
from leastwise.kernels.tiles import TILE, add_scaled, load_quad
from leastwise.kernels.vectors import dot, subtract_row, subtract_rows

_MOST_FREED, _MOST_POLISHES, _ROUNDS_PER_COLUMN = 32, 3, 20
# Rows of the table, with an entry for each column. PULL is cross - Gw. SIDE is the sign that a free
# slope keeps. _EARLIER is PULL at the α before last. The rest are scratch. _EXCESS and STEP go by the
# places in `order`, and STEP is the first of a row for each column that may be freed at once.
CROSS, LOW, HIGH, ABSOLUTE, SQUARED, SLOPE, PULL, SIDE, STATE = range(9)
_EARLIER, _URGE, _EXCESS, STEP = range(9, 13)
TABLE_ROWS = STEP + _MOST_FREED
HELD, FREE, _BARRED = 0.0, 1.0, 2.0
FAILED = -1

# Pulls below this share of the slopes' sizes are rounding.
TOLERANCE = 1e-13
# A column nearer than this to the span of the free ones counts as lying in it.
LEAST_PIVOT = 1e-6
# A later column must beat an earlier one by this factor, so that rounding never breaks a tie.
_CLEARLY = 1 + 1e-9
_DEPTH = 16  # So many rows of the triangle are taken from a step while it is held in registers.


@inline
def _subtract_tile(
    triangle: Floats, top: int, bottom: int, j: int, table: Floats, row: int
) -> None:
    """Take the triangle's rows from `top` out of four steps, in two vectors of columns from j."""
    left, right = load_quad(table, row, j), load_quad(table, row, j + LANES)
    for i in range(np.uint64(top), np.uint64(bottom)):
        a, b = splat(table[row, i]), splat(table[row + 1, i])
        solved = a, b, splat(table[row + 2, i]), splat(table[row + 3, i])
        left = add_scaled(left, -load(triangle, i, j), solved)
        right = add_scaled(right, -load(triangle, i, j + LANES), solved)
    for n in range(TILE):
        store(table, row + n, j, left[n])
        store(table, row + n, j + LANES, right[n])


@routine
def _solve_forward(triangle: Floats, count: int, table: Floats, steps: int) -> None:
    """STEP = R⁻ᵀ STEP, for so many `steps`, while the triangle is read only once."""
    tiled, end = STEP + steps // TILE * TILE, STEP + steps
    for i in range(count % TILE):  # The rest of the rows come in fours.
        for row in range(STEP, end):
            table[row, i] /= triangle[i, i]
            subtract_row(table, row, triangle, i, i + 1, count, table[row, i])
    top = count % TILE
    for bottom in range(count % _DEPTH, count + 1, _DEPTH):
        for i in range(top, bottom, TILE):
            own, rows = triangle[i : i + TILE, i : i + TILE], (i, i + 1, i + 2, i + 3)
            for row in range(STEP, end):
                a = table[row, i] / own[0, 0]
                b = (table[row, i + 1] - a * own[0, 1]) / own[1, 1]
                c = (table[row, i + 2] - a * own[0, 2] - b * own[1, 2]) / own[2, 2]
                d = (table[row, i + 3] - a * own[0, 3] - b * own[1, 3] - c * own[2, 3]) / own[3, 3]
                table[row, i], table[row, i + 1], table[row, i + 2], table[row, i + 3] = a, b, c, d
                last = bottom if row < tiled else count
                subtract_rows(table, row, triangle, rows, i + TILE, last, (a, b, c, d))
        for j in range(bottom, count, 2 * LANES):
            for row in range(STEP, tiled, TILE):
                _subtract_tile(triangle, top, bottom, j, table, row)
        top = bottom


@routine
def solve_step(triangle: Floats, count: int, table: Floats) -> None:
    """STEP = (RᵀR)⁻¹ STEP."""
    _solve_forward(triangle, count, table, variable(1))
    for i in range(count - 1, -1, -1):
        known = dot(triangle, i, table, variable(STEP), i + 1, count)
        table[STEP, i] = (table[STEP, i] - known) / triangle[i, i]


@routine
def _remove(triangle: Floats, order: Array, count: int, table: Floats, place: int) -> None:
    """Take a column out of the triangle, and rotate its rows back into shape."""
    for i in range(place, count - 1):
        order[i], table[_EXCESS, i] = order[i + 1], table[_EXCESS, i + 1]
    for i in range(place):
        row = triangle[i, place:count]
        for j in range(count - place - 1):
            row[j] = row[j + 1]
    for i in range(place, count - 1):
        upper, lower = triangle[i, i:count], triangle[i + 1, i:count]
        length = math.hypot(upper[1], lower[1])
        cosine, sine = upper[1] / length, lower[1] / length
        for j in range(count - i - 1):
            a, b = upper[j + 1], lower[j + 1]
            upper[j], lower[j + 1] = cosine * a + sine * b, cosine * b - sine * a


@kernel
def write_pulls(gram: Floats, table: Floats) -> None:
    """Work out PULL afresh."""
    size = table.shape[1]
    for j in range(size):
        table[PULL, j] = table[CROSS, j]
    rows, waiting = (variable(0), variable(0), variable(0), variable(0)), 0
    for j in range(size):
        if table[SLOPE, j] != 0:
            rows, waiting = (j, rows[0], rows[1], rows[2]), waiting + 1
        if waiting == 4:
            a, b, c, d = rows
            slopes = table[SLOPE, a], table[SLOPE, b], table[SLOPE, c], table[SLOPE, d]
            subtract_rows(table, PULL, gram, rows, variable(0), size, slopes)
            waiting = 0
    for n in range(waiting):
        subtract_row(table, PULL, gram, rows[n], variable(0), size, table[SLOPE, rows[n]])


@inline
def _net_pull(table: Floats, j: int, alpha: float, side: float) -> float:
    resistance = table[ABSOLUTE, j] * side + table[SQUARED, j] * table[SLOPE, j]
    return table[PULL, j] - alpha * resistance


@inline
def next_stop(low: float, high: float, side: float, rising: bool) -> float:
    """Where a free slope would next be held, if it must keep to one `side` of zero or to none."""
    if rising:
        return lesser(high, 0.0) if side < 0 else high
    return greater(low, 0.0) if side > 0 else low


@inline
def _stop(table: Floats, j: int, rising: bool) -> float:
    return next_stop(table[LOW, j], table[HIGH, j], table[SIDE, j], rising)


@routine
def _move(
    triangle: Floats, order: Array, count: int, table: Floats, alpha: float, settled: int
) -> int:
    """Go to the minimum over the free slopes, of which those from `settled` on have just been
    freed. Returns how many are still free."""
    for i in range(count):
        table[_EXCESS, i] = _net_pull(table, order[i], alpha, table[SIDE, order[i]])
    moved = False
    while True:
        for i in range(count):
            table[STEP, i] = table[_EXCESS, i]
        solve_step(triangle, count, table)
        share, blocked = 1.0, -1
        for i in range(count):
            j, step = order[i], table[STEP, i]
            reach = (_stop(table, j, step > 0) - table[SLOPE, j]) / step
            if step != 0 and reach <= share:
                share, blocked = greater(reach, 0.0), i
        for i in range(count):
            j, step = order[i], table[STEP, i]
            stop, slope = _stop(table, j, step > 0), table[SLOPE, j] + share * step
            table[SLOPE, j] = stop if i == blocked or (slope - stop) * step > 0 else slope
            table[_EXCESS, i] *= 1 - share
        if blocked < 0:
            return count
        moved |= share > 0
        # The only slope that was freed goes the wrong way only if its pull was rounding.
        futile = not moved and blocked == settled == count - 1
        table[STATE, order[blocked]] = _BARRED if futile else HELD
        _remove(triangle, order, count, table, blocked)
        count -= 1
        if blocked < settled:
            settled -= 1


@routine
def _write_urges(table: Floats, alpha: float) -> None:
    """How much harder each held slope is pulled than it resists, and the side it would move on."""
    for j in range(table.shape[1]):
        slope, urge = table[SLOPE, j], 0.0
        if table[STATE, j] == HELD:
            rising = _net_pull(table, j, alpha, 0.0) > 0
            side = (1.0 if rising else -1.0) if slope == 0 else math.copysign(1.0, slope)
            table[SIDE, j] = side if table[ABSOLUTE, j] > 0 else 0.0
            net = _net_pull(table, j, alpha, side)
            if slope < table[HIGH, j] and (rising or slope != 0):
                urge = net
            if slope > table[LOW, j] and (not rising or slope != 0):
                urge = greater(urge, -net)
        table[_URGE, j] = urge


@routine
def _pick_most_urged(gram: Floats, order: Array, count: int, table: Floats, least: float) -> int:
    """List held columns in `order` after the free ones, the most urged first, and put their products
    with those in STEP. Returns how many were picked."""
    end = count
    for j in range(table.shape[1]):
        if table[_URGE, j] > least * _CLEARLY:
            order[end], end = j, end + 1
    for place in range(count, min(end, count + _MOST_FREED)):
        best = place
        for n in range(place + 1, end):
            if table[_URGE, order[n]] > table[_URGE, order[best]] * _CLEARLY:
                best = n
        for n in range(best, place, -1):  # The others stay in order.
            order[n], order[n - 1] = order[n - 1], order[n]
        products, step = gram[order[place]], table[STEP + place - count]
        table[_URGE, order[place]] *= -1  # So that it is not picked again.
        for i in range(count):
            step[i] = products[np.uint64(order[i])]
    return min(end - count, _MOST_FREED)


@routine
def _free_most_urged(
    gram: Floats,
    triangle: Floats,
    order: Array,
    count: int,
    table: Floats,
    alpha: float,
    tolerance: float,
    residual: float,
) -> int:
    """Add columns to the triangle. Returns how many it then has."""
    settled = count
    while count == settled:
        picked = _pick_most_urged(gram, order, settled, table, tolerance)
        if not picked:
            return count
        _solve_forward(triangle, settled, table, picked)
        for n in range(picked):
            column, row = order[settled + n], STEP + count - settled
            for i in range(settled):  # Those that were passed over leave gaps.
                table[row, i] = table[STEP + n, i]
            for i in range(settled, count):
                known = dot(table, STEP + i - settled, table, row, variable(0), i)
                table[row, i] = (gram[column, order[i]] - known) / triangle[i, i]
            square = gram[column, column] + alpha * table[SQUARED, column]
            square -= dot(table, row, table, row, variable(0), count)
            # A dependent column is freed alone, and only if it is cheaper than those that it
            # repeats. Its tiny pivot then makes a long step, which ends where one of those is held.
            dependent = not square > LEAST_PIVOT**2
            if dependent and (count > settled or -table[_URGE, column] < LEAST_PIVOT * residual):
                continue
            triangle[count, count] = LEAST_PIVOT if dependent else math.sqrt(square)
            order[count], table[STATE, column] = column, FREE
            count += 1
            if dependent:
                break
    for i in range(count):
        for j in range(i + 1 if i >= settled else settled, count):
            triangle[i, j] = table[STEP + j - settled, i]
    return count


@routine
def factor_afresh(gram: Floats, triangle: Floats, order: Array, table: Floats, alpha: float) -> int:
    """Make the triangle for every slope that is at no stop. Returns how many those are, or FAILED
    if their columns are dependent."""
    count, wanted = variable(0), 0
    for j in range(table.shape[1]):
        slope = table[SLOPE, j]
        is_free = slope != 0 and table[LOW, j] < slope < table[HIGH, j]
        table[STATE, j], table[_URGE, j] = HELD, 1.0 if is_free else 0.0
        table[SIDE, j] = math.copysign(1.0, slope) if table[ABSOLUTE, j] > 0 else 0.0
        wanted += is_free
    while count < wanted:
        before = count
        count = _free_most_urged(gram, triangle, order, count, table, alpha, 0.0, np.inf)
        if count == before:
            return FAILED
    return count


@routine
def descend(
    gram: Floats,
    triangle: Floats,
    order: Array,
    count: int,
    table: Floats,
    alpha: float,
    further: float,
) -> int:
    """Go from the table's slopes to the minimum at α, for a y of length one or zero. Returns how
    many slopes are then free, or FAILED.

    α has moved `further` times as far as it did last time, or that is zero. Pulls are nearly linear in
    α, so most of the slopes that it frees are known beforehand, which saves a round.
    """
    size, polishes = table.shape[1], 0
    for j in range(size):
        if table[STATE, j] == _BARRED:
            table[STATE, j] = HELD
        pull = table[PULL, j]
        table[PULL, j], table[_EARLIER, j] = pull + further * (pull - table[_EARLIER, j]), pull
    if further:
        _write_urges(table, alpha)
        count = _free_most_urged(gram, triangle, order, count, table, alpha, TOLERANCE, np.inf)
    for j in range(size):
        table[PULL, j] = table[_EARLIER, j]
    settled = count
    for _ in range(_ROUNDS_PER_COLUMN * (size + _MOST_POLISHES)):
        settled = _move(triangle, order, count, table, alpha, settled)
        write_pulls(gram, table)
        squares, sizes = 1.0, 0.0
        for j in range(size):
            squares -= table[SLOPE, j] * (table[CROSS, j] + table[PULL, j])
            sizes += abs(table[SLOPE, j])
        tolerance, residual = TOLERANCE * (1 + sizes), math.sqrt(greater(squares, 0.0))
        _write_urges(table, alpha)
        count = _free_most_urged(gram, triangle, order, settled, table, alpha, tolerance, residual)
        if count == settled:
            worst = 0.0
            for i in range(count):
                j = order[i]
                worst = greater(abs(_net_pull(table, j, alpha, table[SIDE, j])), worst)
            if worst <= tolerance or polishes == _MOST_POLISHES:
                return count if math.isfinite(sizes) else FAILED
            polishes += 1
    return FAILED
