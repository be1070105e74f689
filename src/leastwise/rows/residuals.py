"""Residuals from a plane, and their products with X, in double-double on the rows as given."""

from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import add_product, added, divide, two_sum
from leastwise.kernels.jit import early_kernel, inline, routine, variable
from leastwise.kernels.memory import prefetch
from leastwise.kernels.simd import LANES, Vector, fma, lane, load, splat, store
from leastwise.rows.ahead import PANELS_AHEAD, blank_shares, share_out, to_fetch
from leastwise.rows.block import Block, Pass, Rounded, Weighting
from leastwise.rows.coded import Coded, coded_parts, coded_pulls, coded_residuals
from leastwise.rows.fields import PerColumn, shape
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import SKEW, load_panel, padded, scratch_panel
from leastwise.rows.sparse import SparseRows, accumulate_residuals, leading, sparse_rows
from leastwise.rows.survey import BROKEN

_NOTHING = np.empty(0)
_FEW_TARGETS = 8


class Plane(NamedTuple):
    """ŷ - origin_y = level + (x - origin_x)·slopes, for each target.

    `terms` has shape (2, targets, 1 + predictors): the high and low parts of the level and the
    slopes. Subtracting `origin` from any training row is exact.
    """

    origin: PerColumn
    terms: Annotated[Floats, shape(2, "targets", "1+predictors")]

    @property
    def slopes(self) -> Floats:
        """Shape (targets, predictors)."""
        return self.terms[0, :, 1:]


@routine
def _subtract_plane(
    panel: Floats,
    rows: int,
    twins: Array,
    origin: Floats,
    terms: Floats,
    t: int,
    y: int,
    out: int,
    shares: Array,
    later: int,
) -> None:
    """Write column y less plane t to panel[out] and panel[out + 1]. A missing y counts as zero.
    Meanwhile, fetch the panel that starts at row `later`."""
    predictors, width = terms.shape[2] - 1, out - 1 - twins.shape[0]
    for i in range(0, rows, LANES):
        store(panel, out, i, splat(-terms[0, t, 0]))
        store(panel, out + 1, i, splat(-terms[1, t, 0]))
    for m in range(predictors + 1 + twins.shape[0]):
        if m < predictors:
            n = j = m
        elif m > predictors:
            n, j = width + m - predictors - 1, twins[m - predictors - 1]
        elif y < width:
            n = j = y
        else:
            continue
        if j < predictors and not (terms[0, t, 1 + j] or terms[1, t, 1 + j]):
            continue  # As most of the lasso's are.
        if j < predictors:
            slope, slope_low = splat(-terms[0, t, 1 + j]), splat(-terms[1, t, 1 + j])
        elif j == y:
            slope, slope_low, j = splat(1.0), splat(0.0), predictors + t
        else:
            continue
        shift = splat(origin[j] if n < width else 0.0)
        address, stride = to_fetch(shares, n, variable(1), later, rows)
        for i in range(0, rows, LANES):
            prefetch(address)
            address += stride
            x = load(panel, 1 + n, i) - shift
            high, low = add_product(
                load(panel, out, i), load(panel, out + 1, i), x, slope, slope_low
            )
            store(panel, out, i, high)
            store(panel, out + 1, i, low)


@early_kernel
def _write_residuals(
    table: Array,
    twins: Array,
    weights: Floats,
    rows: int,
    panel: Floats,
    out: int,
    origin: Floats,
    terms: Floats,
    shares: Array,
    residuals: Floats,
) -> int:
    step, all_broken = panel.shape[1] - SKEW, 0
    share_out(table, rows, step, shares)
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        all_broken += load_panel(table, weights, start, count, panel)[1]
        later = start + PANELS_AHEAD * step
        for t in range(terms.shape[1]):
            y = terms.shape[2] - 1 + t
            _subtract_plane(panel, padded(count), twins, origin, terms, t, y, out, shares, later)
            for i in range(count):
                residual = panel[out, i] + panel[out + 1, i]
                residuals[start + i, t] = residual if panel[0, i] > 0 else np.nan
    return all_broken


def _exactly_sparse(block: Block) -> SparseRows | None:
    """Sparse rows have no room for what float64 leaves of a column."""
    rows = sparse_rows(block)
    return None if rows and any(isinstance(piece, Rounded) for piece in block.pieces) else rows


def _by_codes(block: Block, plane: Plane) -> Coded | None:
    """Zeros cannot be shifted, and each target takes a reading of its own."""
    if plane.terms.shape[1] > _FEW_TARGETS or not (parts := coded_parts(block)):
        return None
    count = plane.terms.shape[2] - 1
    shifted = plane.origin[:count][parts.is_coded[:count]]
    return parts if len(shifted) == len(parts.slots) and not shifted.any() else None


def _coded_residuals(parts: Coded, plane: Plane, t: int, target: int) -> Floats:
    count = plane.terms.shape[2] - 1
    origin = np.append(plane.origin[:count], plane.origin[count + t])
    return coded_residuals(parts, origin, plane.terms[:, t], target)


def read_residuals(block: Block, plane: Plane) -> Floats:
    """y - ŷ, shape (rows, targets), correctly rounded; NaN in rows that are left out.

    For a block of predictors alone, origin_y - ŷ.
    """
    if parts := _by_codes(block, plane):
        each = [_coded_residuals(parts, plane, t, t)[0] for t in range(plane.terms.shape[1])]
        return each[0][:, None] if len(each) == 1 else np.column_stack(each)
    if (rows := _exactly_sparse(block)) is not None:
        targets = plane.terms.shape[1]
        out = np.full((block.rows + 1, targets), np.nan)
        accumulate_residuals(
            *rows[:4], _NOTHING, *plane, _NOTHING, np.arange(targets), out, np.empty((0, 0, 0))
        )
        if rows.counters[BROKEN]:
            block.audit()
        return out[:-1]
    layout = layout_of(block)
    width = layout.width + len(layout.twins)
    residuals = np.empty((block.rows, plane.terms.shape[1]))
    panel = scratch_panel(width, block.rows)
    reading = layout.exact_table, layout.twins, layout.weights, block.rows, panel
    if _write_residuals(*reading, 1 + width, *plane, blank_shares(width), residuals):
        block.audit()
    return residuals


@inline
def _add_lanes(sums: Floats, t: int, j: int, high: Vector, low: Vector) -> None:
    """Add a double-double vector to sums[:, t, j]."""
    total_high, total_low = sums[0, t, j], sums[1, t, j]
    for n in range(LANES):
        total_high, lost = two_sum(total_high, lane(high, n))
        total_low += lost + lane(low, n)
    sums[0, t, j], sums[1, t, j] = two_sum(total_high, total_low)


@early_kernel
def _accumulate(
    table: Array,
    twins: Array,
    weights: Floats,
    weights_low: Floats,
    rows: int,
    panel: Floats,
    origin: Floats,
    terms: Floats,
    units: Floats,
    chosen: Array,
    width: int,
    shares: Array,
    sums: Floats,
) -> None:
    step, predictors = panel.shape[1] - SKEW, terms.shape[2] - 1
    out, zero = 1 + width + twins.shape[0], splat(0.0)
    share_out(table, rows, step, shares)
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if load_panel(table, weights, start, count, panel)[0] == 0:
            continue
        length, later = padded(count), start + PANELS_AHEAD * step
        for i in range(length if weights_low.shape[0] else 0):
            panel[out + 2, i] = weights_low[start + i] if panel[0, i] > 0 else 0.0
        for t in range(terms.shape[1]):
            y = predictors + chosen[t]
            _subtract_plane(panel, length, twins, origin, terms, t, y, out, shares, later)
            unit = splat(units[t])
            level = level_low = squares = zero
            for i in range(0, length, LANES):
                residual, low = two_sum(load(panel, out, i) * unit, load(panel, out + 1, i) * unit)
                weight = load(panel, 0, i)
                pull = weight * residual
                pull_low = fma(weight, low, fma(weight, residual, -pull))
                if weights_low.shape[0]:
                    pull_low = fma(residual, load(panel, out + 2, i), pull_low)
                store(panel, out, i, pull)
                store(panel, out + 1, i, pull_low)
                level, lost = two_sum(level, pull)
                level_low = level_low + (lost + pull_low)
                squares = fma(pull, residual, squares)
            _add_lanes(sums, t, variable(0), level, level_low)
            _add_lanes(sums, t, 1 + predictors, squares, zero)
            for m in range(predictors + twins.shape[0]):
                n = m if m < predictors else width + m - predictors
                j = n if n < width else twins[n - width]
                if j >= predictors:
                    continue
                shift, high, low = splat(origin[j] if n < width else 0.0), zero, zero
                for i in range(0, length, LANES):
                    x = load(panel, 1 + n, i) - shift
                    high, low = add_product(
                        high, low, x, load(panel, out, i), load(panel, out + 1, i)
                    )
                _add_lanes(sums, t, 1 + j, high, low)


@early_kernel
def _weight_remainders(
    loss: Floats, counts: Floats, scale: Floats, known: bool, out: Floats
) -> None:
    """What rounding took from counts·weights, or from counts/sigma² if the noise is `known`."""
    for i in range(loss.shape[0]):
        count = counts[i] if counts.shape[0] else 1.0
        if known:
            high, low = divide(count, 0.0 * count, scale[i])
            high, low = divide(high, low, scale[i])
        else:
            high = count * scale[i]
            low = fma(count, scale[i], -high)
        out[i] = (high - loss[i]) + low


def _low_parts(weighting: Weighting | None) -> Floats:
    if weighting is None:
        return _NOTHING
    loss, weights, sigma, counts = weighting
    if sigma is None and (weights is None or counts is None):
        return _NOTHING
    out = np.empty_like(loss)
    scale = weights if sigma is None else sigma
    assert scale is not None
    _weight_remainders(loss, _NOTHING if counts is None else counts, scale, sigma is not None, out)
    return out


def _coded_gradient(parts: Coded, plane: Plane, t: int, target: int, unit: float) -> Floats:
    """The residuals are the dense part's target, from a flat plane."""
    residuals, dense = _coded_residuals(parts, plane, t, target), parts.dense
    residuals *= unit
    coded = parts.is_coded[: plane.terms.shape[2] - 1]
    origin = np.append(plane.origin[: len(coded)][~coded], 0.0)
    rest = dense.with_pieces([*leading(dense.pieces, len(origin) - 1), Rounded(*residuals)])
    flat = Plane(origin, np.zeros((2, 1, len(origin))))
    sums, places = np.empty((2, len(coded) + 2)), np.r_[False, coded, False]
    sums[:, ~places] = _read_gradient(rest, flat, np.ones(1), np.arange(1))[:, 0]
    sums[:, places] = coded_pulls(parts, _low_parts(dense.weighting), residuals)
    return sums


def _read_gradient(block: Block, plane: Plane, units: Floats, chosen: Array) -> Floats:
    _, targets, terms = plane.terms.shape
    sums = np.zeros((2, targets, terms + 1))
    if parts := _by_codes(block, plane):
        for t in range(targets):
            sums[:, t] = _coded_gradient(parts, plane, t, chosen[t], units[t])
        return sums
    if (rows := _exactly_sparse(block)) is not None:
        accumulate_residuals(
            *rows[:4], _low_parts(block.weighting), *plane, units, chosen, np.empty((0, 0)), sums
        )
        return sums
    layout = layout_of(block)
    weights = layout.weights, _low_parts(block.weighting)
    width = layout.width + len(layout.twins)
    reading = (
        layout.exact_table,
        layout.twins,
        *weights,
        block.rows,
        scratch_panel(width, block.rows),
    )
    _accumulate(*reading, *plane, units, chosen, layout.width, blank_shares(width), sums)
    return sums


def gradient_pass(plane: Plane, units: Floats, chosen: Array) -> Pass[Floats]:
    """Σ w·r·[1, x - origin, r] for r = units·(y - ŷ): shape (2, targets, predictors + 2).

    `units` are powers of two, one for each target, that keep the products in range. `chosen`
    lists the source's targets that the plane is for.
    """
    return Pass(partial(_read_gradient, plane=plane, units=units, chosen=chosen), added)


def _read_combination(block: Block, origin: Floats, multipliers: Floats) -> Floats:
    count, own = multipliers.shape[1], multipliers[block.start : block.start + block.rows]
    flat = Plane(np.concatenate([origin, np.zeros(count)]), np.zeros((2, count, 1 + len(origin))))
    # As targets of a flat plane, the multipliers are their own residuals.
    chosen = layout_of(block).width - len(origin) + np.arange(count)
    return _read_gradient(Block([*block.pieces, own], block.rows), flat, np.ones(count), chosen)


def combination_pass(origin: Floats, multipliers: Floats) -> Pass[Floats]:
    """Σ a·[1, x - origin, a] for each column a of `multipliers`, which has every row of the source."""
    return Pass(partial(_read_combination, origin=origin, multipliers=multipliers), added)
