"""The active-set method on a Gram matrix G of unit columns.

It minimises wᵀGw/2 - crossᵀw + α·Σ (absolute·|w| + squared·w²/2) for low ≤ w ≤ high. The free slopes
move towards their joint minimum, and one that meets a bound or zero on the way is held there. Held
slopes that are pulled harder than their penalty resists are then freed. A Cholesky triangle of the
free columns, listed in `order`, is kept up to date throughout.
"""

import math

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import LANES, fma, greater, lesser, load, splat, store, total

# Rows of the table, with an entry for each column. PULL is cross - Gw. SIDE is the sign that a free
# slope keeps. The last three are scratch, and _EXCESS and _STEP go by the places in `order`.
CROSS, LOW, HIGH, ABSOLUTE, SQUARED, SLOPE, PULL, SIDE, STATE, _URGE, _EXCESS, _STEP = range(12)
TABLE_ROWS = 12
HELD, FREE, _BARRED = 0.0, 1.0, 2.0
FAILED = -1

# Pulls below this share of the slopes' sizes are rounding.
TOLERANCE = 1e-13
# A column nearer than this to the span of the free ones counts as lying in it.
LEAST_PIVOT = 1e-6
# A later column must beat an earlier one by this factor, so that rounding never breaks a tie.
_CLEARLY = 1 + 1e-9
_MOST_FREED, _MOST_POLISHES, _ROUNDS_PER_COLUMN = 32, 3, 20


@inline
def _subtract_row(
    out: Floats, into: int, matrix: Floats, row: int, first: int, end: int, multiple: float
) -> None:
    whole, factor = first + (end - first) // LANES * LANES, splat(-multiple)
    for j in range(first, whole, LANES):
        store(out, into, j, fma(factor, load(matrix, row, j), load(out, into, j)))
    for j in range(whole, end):
        out[into, j] = fma(-multiple, matrix[row, j], out[into, j])


@routine
def _solve_forward(triangle: Floats, count: int, table: Floats) -> None:
    """_STEP = R⁻ᵀ _STEP."""
    for i in range(count):
        table[_STEP, i] /= triangle[i, i]
        _subtract_row(table, _STEP, triangle, i, i + 1, count, table[_STEP, i])


@routine
def _solve_back(triangle: Floats, count: int, table: Floats) -> None:
    """_STEP = R⁻¹ _STEP."""
    for i in range(count - 1, -1, -1):
        first = count - (count - i - 1) // (2 * LANES) * 2 * LANES
        even = odd = splat(0.0)
        for j in range(first, count, 2 * LANES):
            even = fma(load(triangle, i, j), load(table, _STEP, j), even)
            odd = fma(load(triangle, i, j + LANES), load(table, _STEP, j + LANES), odd)
        rest = table[_STEP, i] - total(even + odd)
        for j in range(first - 1, i, -1):
            rest -= triangle[i, j] * table[_STEP, j]
        table[_STEP, i] = rest / triangle[i, i]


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
    for j in range(size):
        if table[SLOPE, j] != 0:
            _subtract_row(table, PULL, gram, j, variable(0), size, table[SLOPE, j])


@inline
def _net_pull(table: Floats, j: int, alpha: float, side: float) -> float:
    resistance = table[ABSOLUTE, j] * side + table[SQUARED, j] * table[SLOPE, j]
    return table[PULL, j] - alpha * resistance


@inline
def _stop(table: Floats, j: int, rising: bool) -> float:
    """Where a free slope would next be held."""
    if rising:
        return lesser(table[HIGH, j], 0.0) if table[SIDE, j] < 0 else table[HIGH, j]
    return greater(table[LOW, j], 0.0) if table[SIDE, j] > 0 else table[LOW, j]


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
            table[_STEP, i] = table[_EXCESS, i]
        _solve_forward(triangle, count, table)
        _solve_back(triangle, count, table)
        share, blocked = 1.0, -1
        for i in range(count):
            j, step = order[i], table[_STEP, i]
            reach = (_stop(table, j, step > 0) - table[SLOPE, j]) / step
            if step != 0 and reach <= share:
                share, blocked = greater(reach, 0.0), i
        for i in range(count):
            j, step = order[i], table[_STEP, i]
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
    while count - settled < _MOST_FREED:
        best, urge = -1, tolerance
        for j in range(table.shape[1]):
            if table[_URGE, j] > urge * _CLEARLY:
                best, urge = j, table[_URGE, j]
        if best < 0:
            break
        table[_URGE, best] = 0.0
        for i in range(count):
            table[_STEP, i] = gram[best, order[i]]
        _solve_forward(triangle, count, table)
        square = gram[best, best] + alpha * table[SQUARED, best]
        for i in range(count):
            square -= table[_STEP, i] * table[_STEP, i]
        # A dependent column is freed alone, and only if it is cheaper than those that it repeats.
        # Its tiny pivot then makes a long step, which ends where one of those is held.
        dependent = not square > LEAST_PIVOT**2
        if dependent and (count > settled or urge < LEAST_PIVOT * residual):
            continue
        for i in range(count):
            triangle[i, count] = table[_STEP, i]
        triangle[count, count] = LEAST_PIVOT if dependent else math.sqrt(square)
        order[count], table[STATE, best] = best, FREE
        count += 1
        if dependent:
            break
    return count


@kernel
def descend(
    gram: Floats, triangle: Floats, order: Array, count: int, table: Floats, alpha: float
) -> int:
    """Go from the table's slopes to the minimum at α, for a y of length one or zero. Returns how
    many slopes are then free, or FAILED."""
    size, settled, polishes = table.shape[1], count, 0
    for j in range(size):
        if table[STATE, j] == _BARRED:
            table[STATE, j] = HELD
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
