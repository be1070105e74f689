"""Residuals of any number of targets, from panels, and as accurate as `read_residuals`.

As in `rows/inplace.py`, each sum starts from an anchor, so a product takes two additions and
three fused multiply-adds, or two if the slopes have no low parts. Here the anchor is a bound on the
sum's own terms, found beforehand: Σ |x·b| ≤ (Σ |x|·size)·max(|b| / size), for any sizes of the columns.
The few sums that cancel too far for their anchor are done again in double-double.
"""

from typing import NamedTuple

import numpy as np
from numba import uintp

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import add_product
from leastwise.kernels.jit import inline, kernel, routine
from leastwise.kernels.simd import LANES, Vector, fma, greater, lesser, load, splat, store, total
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.multiply import PANEL_ROWS, write_across
from leastwise.rows.panel import SKEW, SPARE, aligned, load_panel
from leastwise.rows.residuals import Plane

type Pair = tuple[Vector, Vector]  # A sum, and what it has lost.

# A sum then stays within a factor of two of its anchor, and the difference of two steps is exact.
_ROOM = 4.0
_STRIP = 4 * LANES  # Four sums need not wait for each other, and more would not stay in registers.
_LEAST_REACH = 1e-300  # In place of a ratio that underflows.


class Targets(NamedTuple):
    """A plane as the kernel takes it."""

    origin: Floats
    multiples: Floats  # In a residual, of 1 and of each predictor: shape (targets, terms, 2).
    sizes: Floats  # Each predictor's largest slope.
    reaches: Floats  # Each target's largest slope, as a share of its predictor's size.
    has_low: bool  # Slopes that needed no refinement have no low parts.


def packed_targets(plane: Plane) -> Targets:
    slopes = np.abs(plane.slopes)
    sizes = slopes.max(axis=0)
    with np.errstate(invalid="ignore", under="ignore"):
        shares = np.where(slopes > 0, slopes / sizes + _LEAST_REACH, 0.0)
    multiples = np.ascontiguousarray(-plane.terms.transpose(1, 2, 0))
    reaches, has_low = shares.max(axis=1, initial=0.0), bool(plane.terms[1, :, 1:].any())
    return Targets(plane.origin.copy(), multiples, sizes, reaches, has_low)


@inline
def _size(x: Vector) -> Vector:
    return greater(x, -x)


@inline
def plus_multiple(sums: Pair, x: Vector, high: Vector, low: Vector, has_low: bool) -> Pair:
    """Add x·(high + low) to a sum that starts from an anchor."""
    rounded = fma(x, high, sums[0])
    lost = fma(x, high, sums[0] - rounded)
    return rounded, sums[1] + (fma(x, low, lost) if has_low else lost)


@inline
def _plus(sums: Pair, x: Vector) -> Pair:
    rounded = sums[0] + x
    return rounded, sums[1] + ((sums[0] - rounded) + x)


@inline
def _shift_column(panel: Floats, j: int, i: int, origin: float, shifted: Floats) -> Vector:
    """Take the origin from a strip of column j. Returns the largest size in each lane."""
    least = most = splat(0.0)
    for n in range(0, _STRIP, LANES):
        x = load(panel, 1 + j, i + n) - splat(origin)
        store(shifted, j, n, x)
        least, most = (lesser(least, x), greater(most, x)) if n else (x, x)
    return greater(most, -least)


@inline
def _summed(shifted: Floats, start: Pair, multiples: Floats, has_low: bool) -> tuple:
    """Add a target's products to the `start` of each of a strip's sums."""
    a = b = c = d = start
    # The compiler unrolls a loop whose step it knows. With low parts, it would run out of registers.
    at, j, step = 0, 1, shifted.shape[1] if has_low else _STRIP
    while at < (multiples.shape[0] - 1) * step:
        high, low = splat(multiples[uintp(j), 0]), splat(multiples[uintp(j), 1])
        a = plus_multiple(a, load(shifted, 0, at), high, low, has_low)
        b = plus_multiple(b, load(shifted, 0, at + LANES), high, low, has_low)
        c = plus_multiple(c, load(shifted, 0, at + 2 * LANES), high, low, has_low)
        d = plus_multiple(d, load(shifted, 0, at + 3 * LANES), high, low, has_low)
        at, j = at + step, j + 1
    return a, b, c, d


@routine
def _sum_slowly(shifted: Floats, multiples: Floats, y: int, i: int) -> Vector:
    high, low = splat(multiples[0, 0]), splat(multiples[0, 1])
    for j in range(multiples.shape[0] - 1):
        multiple = splat(multiples[1 + j, 0]), splat(multiples[1 + j, 1])
        high, low = add_product(high, low, load(shifted, j, i), *multiple)
    high, low = add_product(high, low, load(shifted, y, i), splat(1.0), splat(0.0))
    return high + low


@inline
def _write_strip(
    panel: Floats, i: int, width: int, plane: Targets, responses: bool, room: tuple
) -> None:
    """Write the results for the rows from i. A y that is not among `width` columns stays zero."""
    (origin, multiples, sizes, reaches, has_low), (shifted, found) = plane, room
    inputs, spread, sign = sizes.shape[0], splat(0.0), splat(1.0 if responses else -1.0)
    for j in range(inputs):
        largest = _shift_column(panel, j, i, origin[uintp(j)], shifted)
        spread = fma(largest, splat(sizes[uintp(j)]), spread)
    for t in range(reaches.shape[0]):
        own, y = multiples[t], inputs + t
        bound = fma(spread, splat(reaches[t]), splat(abs(own[0, 0])))
        if y < width:
            bound = bound + _shift_column(panel, y, i, origin[y], shifted)
        anchor, top = bound * splat(_ROOM), splat(0.0 if responses else origin[y])
        start, smallest = _plus((anchor, splat(own[0, 1])), splat(own[0, 0])), anchor
        # Each call is compiled apart, so that the loop does not look at the flag.
        sums = (
            _summed(shifted, start, own, True) if has_low else _summed(shifted, start, own, False)
        )
        for n in range(0, _STRIP, LANES):
            high, low = sums[n // LANES]
            if y < width:
                high, low = _plus((high, low), load(shifted, y, n))
            residual = (high - anchor) + low
            store(found, t, i + n, fma(residual, sign, top))
            smallest = lesser(smallest, _size(residual))
        # Each loss is under ε·anchor, and is added to a sum of as many as there are terms.
        least = anchor * splat(EPSILON * (inputs + 3) ** 2)
        if total(greater(splat(0.0), least - smallest)) != 0:  # An overflow makes it NaN.
            for n in range(0, _STRIP, LANES):
                store(found, t, i + n, fma(_sum_slowly(shifted, own, y, n), sign, top))


@kernel
def _write_targets(
    table: Array,
    weights: Floats,
    width: int,
    panel: Floats,
    plane: Targets,
    responses: bool,
    room: tuple[Floats, Floats],
    out: Floats,
) -> int:
    """Returns how many rows are broken."""
    broken = 0
    for start in range(0, out.shape[0], PANEL_ROWS):
        count = min(PANEL_ROWS, out.shape[0] - start)
        broken += load_panel(table, weights, start, count, panel)[1]
        for i in range(0, count, _STRIP):
            _write_strip(panel, i, width, plane, responses, room)
        write_across(room[1], panel[0], out[start : start + count])
    return broken


def write_targets(block: Block, plane: Targets, responses: bool, out: Floats) -> None:
    """Write y - ŷ or, without `responses`, ŷ, for a dense block with no remainders."""
    layout, targets = layout_of(block), len(plane.reaches)
    columns = aligned(targets + 1 + layout.width + SPARE, PANEL_ROWS + SKEW)
    room = aligned(len(plane.origin), _STRIP), columns[:targets]
    reading = layout.table, layout.weights, layout.width, columns[targets:]
    if _write_targets(*reading, plane, responses, room, out):
        block.audit()
