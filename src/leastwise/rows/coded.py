"""Blocks in which categories make many of the columns. Those are read by their codes, and only the
other columns go through a panel, so a category costs the same whatever its number of levels.

Tables have a *slot* for each column of a category, after one for its rows that have no column.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add_product, two_sum
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.simd import LANES, load, splat, store
from leastwise.rows.block import Block, Indicators, Rounded, width_of
from leastwise.rows.layout import address_of, layout_of
from leastwise.rows.panel import SKEW, load_panel, padded, scratch_panel

# Codes pay for themselves with this many columns, and as many more for each category.
_FEWEST_COLUMNS, _COLUMNS_PER_CATEGORY = 8, 4
_FEWEST_CELLS = 2**16  # A smaller block is not worth the setting up.


class Coded(NamedTuple):
    """A block in two parts. `dense` leaves out the rows that have a gap in either."""

    dense: Block
    categories: Array  # For each: the addresses of its codes and its values, and its first slot.
    is_coded: Array  # For each column of the whole block.
    slots: Array  # Of each coded column.


def codes_pay(columns: int, categories: int) -> bool:
    """Whether some categories make enough columns to be read by their codes."""
    return columns >= _FEWEST_COLUMNS + _COLUMNS_PER_CATEGORY * categories


@lru_cache(maxsize=16)
def _coded_columns(widths: tuple[int, ...], kinds: tuple[type, ...]) -> tuple[Array, Array] | None:
    """`is_coded` and `slots` for pieces of these widths and types, if codes suit them."""
    coded = [width for width, kind in zip(widths, kinds, strict=True) if kind is Indicators]
    if not codes_pay(sum(coded), len(coded)) or len(coded) == len(kinds) or Rounded in kinds:
        return None
    slots = np.arange(sum(coded)) + np.repeat(np.arange(1, 1 + len(coded)), coded)
    return np.repeat([kind is Indicators for kind in kinds], widths), slots


def coded_columns(block: Block) -> tuple[Array, Array] | None:
    """A block's `is_coded` and `slots`, which are shared. None if it is better read as dense."""
    if Indicators not in (kinds := tuple(map(type, block.pieces))):
        return None
    found = _coded_columns(tuple(map(width_of, block.pieces)), kinds)
    return found if found and len(found[1]) * block.rows >= _FEWEST_CELLS else None


def coded_parts(block: Block) -> Coded | None:
    """The parts of a block, which must outlive them, if it has `coded_columns`."""
    if (columns := coded_columns(block)) is None:
        return None
    categories = [piece for piece in block.pieces if isinstance(piece, Indicators)]
    others = [piece for piece in block.pieces if not isinstance(piece, Indicators)]
    dense, table, first = block.with_pieces(others), [], 1
    with np.errstate(invalid="ignore", over="ignore"):
        for codes, values, width in categories:
            table.append((address_of(codes), address_of(values), first))
            first += 1 + width
            if not np.isfinite(values.sum()):
                loss = 1.0 if dense.weighting is None else dense.weighting.loss
                dense = dense.with_loss(np.where(loss == 0, 0.0, loss + 0 * values))
    return Coded(dense, np.array(table), *columns)


@intrinsic(prefer_literal=False)
def _pointer(typing: Any, address: Any, like: Any) -> Any:
    """What reads numbers `like` this one from an address, by their places."""
    result = types.CPointer(like)

    def code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, like), code


@inline
def category_at(categories: Array, k: int, start: int) -> tuple[Array, Floats, int]:
    """The codes and values of category k from a row on, and the slot of its code zero."""
    codes = _pointer(categories[k, 0] + 4 * start, np.int32(0))
    return codes, _pointer(categories[k, 1] + 8 * start, 0.0), categories[k, 2]


@inline
def slot_of(code: int, first: int) -> Any:
    """Unsigned, which spares each access the test for a negative place."""
    return np.uint64(first + max(code, -1))


@kernel
def _write_sums(
    table: Array,
    weights: Floats,
    panel: Floats,
    origin: Floats,
    multiples: Floats,
    categories: Array,
    by_slot: Floats,
    out: Floats,
) -> int:
    """Write multiples·(1, x - origin) plus each category's part, with NaN in rows that are left out.
    Those two, and `out`, are (high, low). Returns the number of broken rows."""
    step, rows, width, broken = panel.shape[1] - SKEW, out.shape[1], origin.shape[0], 0
    highs, lows = panel[1 + width], panel[2 + width]
    for start in range(0, rows, step):
        count = min(step, rows - start)
        broken += load_panel(table, weights, start, count, panel)[1]
        for i in range(0, padded(count), LANES):
            high, low = splat(multiples[0, 0]), splat(multiples[1, 0])
            for j in range(width):
                x = load(panel, 1 + j, i) - splat(origin[j])
                slope, slope_low = splat(multiples[0, 1 + j]), splat(multiples[1, 1 + j])
                high, low = add_product(high, low, x, slope, slope_low)
            store(panel, 1 + width, i, high)
            store(panel, 2 + width, i, low)
        for k in range(categories.shape[0]):
            codes, values, first = category_at(categories, k, start)
            for i in range(count):
                slot = slot_of(codes[i], first)
                highs[i], lows[i] = add_product(
                    highs[i], lows[i], values[i], by_slot[0, slot], by_slot[1, slot]
                )
        own, rest = out[0, start:], out[1, start:]
        for i in range(count):
            own[i], rest[i] = two_sum(highs[i] if panel[0, i] > 0 else np.nan, lows[i])
    return broken


def coded_residuals(parts: Coded, origin: Floats, terms: Floats, target: int) -> Floats:
    """y - ŷ as (high, low), for one plane's `terms` of that shape. `origin` is of the predictors and
    then of y, and is zero in the coded columns. A block of predictors alone has y at its origin."""
    dense, categories, is_coded, slots = parts
    layout, count = layout_of(dense), terms.shape[1] - 1
    plain = np.flatnonzero(~is_coded[:count])
    multiples, shifts = np.zeros((2, 1 + layout.width)), np.zeros(layout.width)
    multiples[:, 0], multiples[:, 1 : 1 + len(plain)] = -terms[:, 0], -terms[:, 1 + plain]
    shifts[: len(plain)] = origin[plain]
    if (y := len(plain) + target) < layout.width:
        multiples[0, 1 + y], shifts[y] = 1.0, origin[-1]
    by_slot, out = np.zeros((2, len(slots) + len(categories))), np.empty((2, dense.rows))
    by_slot[:, slots] = -terms[:, 1:][:, is_coded[:count]]
    reading = layout.table, layout.weights, scratch_panel(layout.width, dense.rows)
    if _write_sums(*reading, shifts, multiples, categories, by_slot, out):
        dense.audit()
    return out


@kernel
def _add_pulls(
    categories: Array, weights: Floats, weights_low: Floats, residuals: Floats, sums: Floats
) -> None:
    for k in range(categories.shape[0]):
        codes, values, first = category_at(categories, k, 0)
        for i in range(residuals.shape[1]):
            pull, low, slot = residuals[0, i], residuals[1, i], slot_of(codes[i], first)
            if pull == pull:
                if weights.shape[0]:
                    cross = pull * weights_low[i] if weights_low.shape[0] else 0.0
                    pull, low = add_product(0.0, cross, weights[i], pull, low)
                sums[0, slot], sums[1, slot] = add_product(
                    sums[0, slot], sums[1, slot], values[i], pull, low
                )
    for slot in range(sums.shape[1]):
        sums[0, slot], sums[1, slot] = two_sum(sums[0, slot], sums[1, slot])


def coded_pulls(parts: Coded, weights_low: Floats, residuals: Floats) -> Floats:
    """Σ w·r·x for each coded column, as (high, low), from `coded_residuals`."""
    sums = np.zeros((2, len(parts.slots) + len(parts.categories)))
    _add_pulls(parts.categories, layout_of(parts.dense).weights, weights_low, residuals, sums)
    return sums[:, parts.slots]


@kernel
def _add_by_group(categories: Array, places: Array, factors: Floats, sums: Floats) -> None:
    for k in range(categories.shape[0]):
        codes, values, first = category_at(categories, k, 0)
        for i in range(places.shape[0]):
            if factors[i] != 0:
                sums[np.uint64(places[i]), slot_of(codes[i], first)] += factors[i] * values[i]


def coded_group_sums(parts: Coded, places: Array, groups: int, factors: Floats) -> Floats:
    """Σ factor·x for each group and coded column. Rows that are left out must have no factor."""
    sums = np.zeros((groups, len(parts.slots) + len(parts.categories)))
    _add_by_group(parts.categories, places, factors, sums)
    return sums[:, parts.slots]
