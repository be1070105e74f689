"""Predictions and residuals of several targets, by a plain product about the plane's origin.

Its rounding is in proportion to the size of its terms, Σ|xⱼwⱼ|. That has a bound which is one number
for the row times one for the target, and so costs little. Only a result that is far smaller than
its bound is summed again in double-double, so a row's result never depends on the other rows.
"""

import numpy as np
from numba import uintp

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add, add_product, two_sum
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import (
    LANES,
    Vector,
    fma,
    greater,
    lane,
    lesser,
    load,
    splat,
    store,
    total,
)
from leastwise.kernels.tiles import whole_tiles
from leastwise.rows.block import Block, Indicators, Rounded
from leastwise.rows.coded import codes_pay
from leastwise.rows.inplace import residual_terms, write_in_place
from leastwise.rows.layout import layout_of
from leastwise.rows.multiply import (
    RUN,
    STRIP,
    load_strip,
    multiply_run,
    packed,
    panel_and_strips,
    store_strip,
    write_across,
)
from leastwise.rows.panel import SKEW, aligned, load_panel
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.sparse import sparse_rows

# A result this many times smaller than its bound still has about 12 digits.
_MOST_CANCELLATION = 2.0**13
_FEW_TARGETS = 8  # Up to here, a large category is read by its codes.


@inline
def _size(a: Vector) -> Vector:
    return greater(a, -a)


@routine
def _shift_run(
    panel: Floats, start: int, count: int, origin: Floats, scales: Floats, strips: Floats
) -> None:
    """Copy `count` strips of x - origin, and leave Σ|x - origin|·scales in the panel's last column."""
    inputs, zero = scales.shape[0], splat(0.0)
    for n in range(count):
        sizes = zero, zero, zero
        for j in range(inputs):
            x, shift = load_strip(panel, 1 + j, start + n * STRIP), splat(origin[j])
            a, b, c, scale = x[0] - shift, x[1] - shift, x[2] - shift, splat(scales[j])
            store_strip(strips, n * inputs + j, variable(0), (a, b, c))
            sizes = (
                fma(_size(a), scale, sizes[0]),
                fma(_size(b), scale, sizes[1]),
                fma(_size(c), scale, sizes[2]),
            )
        store_strip(panel, panel.shape[0] - 1, start + n * STRIP, sizes)


@routine
def _compensated(y: float, shift: float, terms: Floats, t: int, points: Floats, i: int) -> float:
    """y - ŷ in double-double, for the row whose x - origin is points[i]."""
    inputs = points.shape[1]
    whole, high, low = inputs - inputs % LANES, -terms[0, t, 0], -terms[1, t, 0]
    highs = lows = splat(0.0)
    for j in range(0, whole, LANES):
        slopes = load(terms[0], t, 1 + j), load(terms[1], t, 1 + j)
        highs, lows = add_product(highs, lows, load(points, i, j), *slopes)
    for n in range(LANES if whole else 0):
        high, lost = two_sum(high, -lane(highs, n))
        low += lost - lane(lows, n)
    for j in range(whole, inputs):
        high, low = add_product(high, low, -points[i, j], terms[0, t, 1 + j], terms[1, t, 1 + j])
    return add(high, low, *two_sum(y, -shift))[0]


@inline
def _doubt(result: Vector, least: Vector) -> Vector:
    """Zero in the lanes whose result is large enough."""
    return lesser(splat(0.0), _size(result) - least)


@routine
def _finish_run(
    panel: Floats,
    start: int,
    rows: int,
    responses: bool,
    origin: Floats,
    terms: Floats,
    limits: Floats,
    strips: Floats,
    points: Floats,
    sums: Floats,
) -> None:
    """Turn each target's sums into y - ŷ or, without `responses`, into ŷ."""
    inputs, sizes, zero = points.shape[1], panel.shape[0] - 1, splat(0.0)
    sign, copied = 1.0 if responses else -1.0, 0  # A bit for each row that is among the `points`.
    for t in range(terms.shape[1]):
        shift, limit, doubts = splat(origin[inputs + t]), splat(limits[t]), zero
        level, level_low = splat(terms[0, t, 0]), splat(terms[1, t, 0])
        for i in range(0, rows, LANES):
            y = load(panel, 1 + inputs + t, start + i) if responses else zero
            residual = y - shift - level - load(sums, t, i) - level_low
            store(sums, t, i, fma(residual, splat(sign), zero))  # Adding zero clears a zero's sign.
            doubts = doubts + _doubt(residual, limit * load(panel, sizes, start + i))
        # Only the lanes that had a doubt are looked through.
        for n in range(LANES if total(doubts) != 0 else 0):
            for i in range(n, rows if lane(doubts, n) != 0 else 0, LANES):
                if abs(sums[t, uintp(i)]) - limits[t] * panel[sizes, uintp(start + i)] >= 0:
                    continue
                point, top = points[i], i // STRIP * inputs
                for j in range(0 if copied >> i & 1 else inputs):
                    point[j] = strips[uintp(top + j), i % STRIP]
                copied |= 1 << i
                own = panel[1 + inputs + t, start + i] if responses else 0.0
                sums[t, i] = sign * _compensated(own, origin[inputs + t], terms, t, points, i) + 0.0


@kernel
def _write_targets(
    table: Array,
    weights: Floats,
    responses: bool,
    panel: Floats,
    strips: Floats,
    points: Floats,
    sums: Floats,
    origin: Floats,
    terms: Floats,
    scales: Floats,
    limits: Floats,
    tiles: Floats,
    depths: Array,
    out: Floats,
) -> int:
    """Returns how many rows are broken."""
    (rows, targets), step, broken = out.shape, panel.shape[1] - SKEW, 0
    own = sums[sums.shape[0] - targets :]
    for first in range(0, rows, step):
        length = min(step, rows - first)
        broken += load_panel(table, weights, first, length, panel)[1]
        for start in range(0, length, RUN):
            count = min(RUN, length - start)
            whole = (count - 1) // STRIP + 1
            _shift_run(panel, start, whole, origin, scales, strips)
            multiply_run(tiles, depths, strips, whole, sums)
            _finish_run(panel, start, count, responses, origin, terms, limits, strips, points, own)
            write_across(own, panel[0, start:], out[first + start : first + start + count])
    return broken


def _size_bounds(slopes: Floats) -> tuple[Floats, Floats]:
    """A scale for each predictor and a size for each target, whose product is at least |slope|.

    The bound is close only if no target's units decide the scales, so they are balanced in turn.
    """
    slopes, sizes = np.abs(slopes), np.ones((len(slopes), 1))
    with np.errstate(all="ignore"):
        for _ in range(3):
            scales = np.fmax.reduce(slopes / sizes, axis=0, initial=0.0)
            shares = np.nan_to_num(slopes / scales, posinf=np.inf)
            sizes = shares.sum(axis=1, keepdims=True) / max(len(scales), 1)
    return scales, shares.max(axis=1, initial=0.0)


class PackedPlane:
    """A plane that is ready for any number of blocks and threads."""

    def __init__(self, plane: Plane) -> None:
        self._plane, (self._targets, self._inputs) = plane, plane.slopes.shape
        if self._targets == 1:
            self._terms = residual_terms(plane)
        else:
            scales, sizes = _size_bounds(plane.slopes)
            limits = sizes / _MOST_CANCELLATION
            self._product = (
                plane.origin.copy(),
                plane.terms.copy(),
                scales,
                limits,
                *packed(plane.slopes.T),
            )

    @property
    def work(self) -> float:
        """What a row costs, in values that are only read."""
        return (
            self._inputs + 1
            if self._targets == 1
            else (self._inputs + 24) * (2 + self._targets / 7)
        )

    def residuals(self, block: Block, out: Floats | None = None) -> Floats:
        """y - ŷ, shape (rows, targets), and NaN in rows that are left out."""
        return self._read(block, True, out)

    def heights(self, block: Block, out: Floats | None = None) -> Floats:
        """ŷ, likewise, for a block of predictors."""
        return self._read(block, False, out)

    def _read(self, block: Block, responses: bool, out: Floats | None) -> Floats:
        out = np.empty((block.rows, self._targets)) if out is None else out
        if self._multiplies(block):
            self._multiply(block, responses, out)
        elif self._targets > 1 or not write_in_place(block, self._terms, responses, out):
            residuals = read_residuals(block, self._plane)
            out[:] = residuals if responses else self._plane.origin[self._inputs :] - residuals
        return out

    def _multiplies(self, block: Block) -> bool:
        """This depends on the kinds of the block's columns, and not on its rows."""
        if self._targets == 1 or Rounded in map(type, block.pieces):
            return False
        widths = [piece.width for piece in block.pieces if isinstance(piece, Indicators)]
        by_codes = self._targets <= _FEW_TARGETS and codes_pay(sum(widths), len(widths))
        return not by_codes and sparse_rows(block) is None

    def _multiply(self, block: Block, responses: bool, out: Floats) -> None:
        layout, sums = layout_of(block), aligned(whole_tiles(self._targets), RUN + SKEW)
        scratch = *panel_and_strips(layout.width, self._inputs), np.empty((RUN, self._inputs)), sums
        if _write_targets(layout.table, layout.weights, responses, *scratch, *self._product, out):
            block.audit()
