"""The pass that finds on which side of a plane each row lies, and sums their losses and pulls."""

from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.clipping import (
    NO_BRACKET,
    Bracket,
    Clipped,
    clip_panel,
    clipping_for,
    if_less,
)
from leastwise.estimators.quantile.columns import RUN
from leastwise.estimators.quantile.samples import REACH
from leastwise.estimators.quantile.sifting import (
    NO_BAND,
    Gathered,
    Sampling,
    code_of,
    flags_of,
    sift,
)
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.hashing import uniform
from leastwise.kernels.jit import kernel, routine
from leastwise.kernels.simd import LANES, add_totals, fma, greater, load, splat, store, total
from leastwise.kernels.tiles import TILE, add_scaled, load_quad
from leastwise.rows.block import Block, by_field
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import SKEW, load_panel, padded, scratch_panel

# Entries of `sums`. CONTRADICTED counts rows whose side the perturbation has changed, and
# DOUBTFUL those so near the plane that float64 does not settle their side.
PERTURBED_LOSS, PINBALL, ABSOLUTE, SQUARES, ON_PLANE, CONTRADICTED, DOUBTFUL = range(7)
SUMS = 7
# A residual within this many roundings of the terms that cancelled in it is zero.
ROUNDINGS = 16 * EPSILON
# A residual within this many times that is doubtful, since the plane has an error too.
DOUBT = 256.0
# Rows farther than this many times the jitter go without it, as it is slow to draw and moves no side.
_JITTER_REACH = 1e3


class Probe(NamedTuple):
    """What a scan is to look at. Each of `planes` is (level, slopes) about the `centre`: the optimum
    so far of y plus `jitter` times each row's own, its last step, and the same vertex for y itself."""

    centre: Floats
    planes: Floats
    q: float
    jitter: float
    size: float  # The size of the terms that cancel in a residual, for each unit of reach.
    certain: float  # Rows nearer than this, for each unit of reach, are all gathered.


class Scan(NamedTuple):
    """`pull` is Σ w·ρ'(r)·(1, x - centre) over all the rows, for the perturbed residuals."""

    sums: Floats
    pull: Floats
    gathered: Gathered
    clipped: Clipped | None  # What the baseline asked about y itself.


merge_scans = by_field(gathered=by_field(), clipped=by_field())


@kernel
def sum_residuals(
    residuals: Floats, rounding: Floats, weights: Floats, below: Array, q: float, sums: Floats
) -> None:
    """A scan's `sums`, for rows in memory. Residuals within their rounding are set to zero."""
    for start in range(0, residuals.shape[0], RUN):
        pinball = absolute = squares = on_plane = contradicted = doubtful = 0.0
        for i in range(start, min(start + RUN, residuals.shape[0])):
            weight, size = weights[i], abs(residuals[i])
            exact = residuals[i] = residuals[i] if size > rounding[i] else 0.0
            pinball = pinball + weight * greater(q * exact, (q - 1) * exact)
            absolute, squares = absolute + weight * abs(exact), squares + weight * exact * exact
            on_plane += exact == 0
            contradicted += (exact != 0) & ((exact < 0) != below[i])
            doubtful += size <= DOUBT * rounding[i]
        sums[PINBALL] += pinball
        sums[ABSOLUTE] += absolute
        sums[SQUARES] += squares
        sums[ON_PLANE] += on_plane
        sums[CONTRADICTED] += contradicted
        sums[DOUBTFUL] += doubtful


@routine
def _write_residuals(panel: Floats, rows: int, centre: Floats, planes: Floats) -> None:
    """Centre the panel, and write after y its residuals from each plane. For the second, which is a
    step, y counts as zero. Two vectors of rows go at once, so that no sum waits for its last term."""
    y = centre.shape[0]
    for i in range(0, rows, 2 * LANES):
        k, middle = i + LANES, splat(centre[y - 1])
        left, right = load(panel, y, i) - middle, load(panel, y, k) - middle
        store(panel, y, i, left)
        store(panel, y, k, right)
        near, near_next = left - splat(planes[0, 0]), right - splat(planes[0, 0])
        moved = moved_next = splat(-planes[1, 0])
        true, true_next = left - splat(planes[2, 0]), right - splat(planes[2, 0])
        for j in range(np.uint64(1), np.uint64(y)):
            middle = splat(centre[j - np.uint64(1)])
            first, second, third = -splat(planes[0, j]), -splat(planes[1, j]), -splat(planes[2, j])
            left, right = load(panel, j, i) - middle, load(panel, j, k) - middle
            store(panel, j, i, left)
            store(panel, j, k, right)
            near, near_next = fma(first, left, near), fma(first, right, near_next)
            moved, moved_next = fma(second, left, moved), fma(second, right, moved_next)
            true, true_next = fma(third, left, true), fma(third, right, true_next)
        store(panel, y + 1, i, near)
        store(panel, y + 1, k, near_next)
        store(panel, y + 2, i, moved)
        store(panel, y + 2, k, moved_next)
        store(panel, y + 3, i, true)
        store(panel, y + 3, k, true_next)


@routine
def _take_sides(panel: Floats, rows: int, y: int, probe: Probe, band: float, sums: Floats) -> None:
    """Add a panel's rows to `sums`. Its columns after y hold their perturbed residuals, moves, true
    residuals and reach, and are left with their distances, flags and w·ρ'(r)."""
    q, size, zero, one = splat(probe.q), splat(probe.size), splat(0.0), splat(1.0)
    perturbed = pinball = absolute = squares = on_plane = contradicted = doubtful = zero
    for i in range(0, rows, LANES):
        weights, target, reach = load(panel, 0, i), load(panel, y, i), load(panel, y + 4, i)
        near = load(panel, y + 1, i)
        true = load(panel, y + 3, i)
        present = if_less(zero, weights, one)
        rounding = splat(ROUNDINGS) * (greater(target, -target) + reach * size)
        gap, below = greater(true, -true), if_less(near, zero, one)
        doubtful = doubtful + (present - if_less(splat(DOUBT) * rounding, gap, present))
        on_plane = on_plane + (present - if_less(rounding, gap, present))
        true, gap = if_less(rounding, gap, true), if_less(rounding, gap, gap)
        contradicted = contradicted + if_less(true * (splat(0.5) - below), zero, present)
        pulls, weighted = weights * (q - below), weights * gap
        perturbed = fma(pulls, near, perturbed)
        pinball = fma(weights * true, q - if_less(true, zero, one), pinball)
        absolute, squares = absolute + weighted, fma(weighted, gap, squares)
        store(panel, y + 1, i, greater(near, -near) / reach)
        store(
            panel, y + 2, i, flags_of(near, load(panel, y + 2, i), if_less(splat(band), gap, one))
        )
        store(panel, y + 3, i, pulls)
    sums[PERTURBED_LOSS] += total(perturbed)
    sums[PINBALL] += total(pinball)
    sums[ABSOLUTE] += total(absolute)
    sums[SQUARES] += total(squares)
    sums[ON_PLANE] += total(on_plane)
    sums[CONTRADICTED] += total(contradicted)
    sums[DOUBTFUL] += total(doubtful)


@routine
def _add_pull(panel: Floats, rows: int, y: int, out: int, pull: Floats) -> None:
    """Add Σ panel[out]·(1, x) to `pull`, whose few entries past those get nothing of use."""
    level = zero = splat(0.0)
    for i in range(0, rows, LANES):
        level = level + load(panel, out, i)
    pull[0, 0] += total(level)
    for j in range(1, y, TILE):
        lanes = zero, zero, zero, zero
        for i in range(0, rows, LANES):
            lanes = add_scaled(lanes, load(panel, out, i), load_quad(panel, j, i))
        add_totals(pull, 0, j, lanes)


@kernel
def _scan(
    reading: tuple, panel: Floats, probe: Probe, band: float, bracket: Bracket, results: tuple
) -> None:
    """`codes` gets each row's code, or -1 if it is left out. `clipping` is filled if it has room."""
    table, weights, rows, position, reach = reading
    centre, planes, _, jitter, _, certain = probe
    sums, pull, codes, clipping = results
    step, y = panel.shape[1] - SKEW, centre.shape[0]
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if not load_panel(table, weights, start, count, panel)[0]:
            for i in range(count):
                codes[start + i] = -1
            continue
        if clipping.inside.shape[0]:
            clip_panel(panel, y, count, position + start, bracket, clipping)
        _write_residuals(panel, count, centre, planes)
        store(panel, y + 4, padded(count) - LANES, splat(1.0))
        own_reach, own_codes = reach[start : start + count], codes[start : start + count]
        perturbed, flags, far = panel[y + 1], panel[y + 2], panel[y + 4]
        shaken, limit = 0, _JITTER_REACH * jitter
        for i in range(count):
            far[i] = own_reach[i]
            shaken += abs(perturbed[i]) <= limit * own_reach[i]
        for i in range(count if shaken else 0):
            if abs(perturbed[i]) <= limit * far[i]:
                perturbed[i] += jitter * ((uniform(position + start + i, 0) - 0.5) * far[i])
        _take_sides(panel, padded(count), y, probe, band, sums)
        _add_pull(panel, padded(count), y, y + 3, pull)
        distances = perturbed
        for i in range(count):
            code = code_of(distances[i], flags[i], certain)
            own_codes[i] = code if panel[0, i] > 0 else -1


def read_scan(block: Block, probe: Probe, sampling: Sampling, bracket: Bracket | None) -> Scan:
    """One block's part of a scan."""
    layout, clipping = layout_of(block), clipping_for(block.rows if bracket else 0)
    sums, pull = np.zeros(SUMS), np.zeros((1, layout.width + TILE))
    codes, panel = np.empty(block.rows, np.int16), scratch_panel(layout.width)
    reading = layout.table, layout.weights, block.rows, block.start, block.extras[REACH]
    results = sums, pull, codes, clipping
    _scan(reading, panel, probe, sampling.band, bracket or NO_BRACKET, results)
    about_y = clipping.result() if bracket else None
    return Scan(sums, pull[0, : layout.width], sift(block, codes, sampling), about_y)


def read_clipped(block: Block, bracket: Bracket) -> Clipped:
    """What a scan finds out about y alone. This is seldom needed, so it has no kernel of its own."""
    width = layout_of(block).width
    flat = Probe(np.zeros(width), np.zeros((3, width)), bracket.q, 0.0, 0.0, 0.0)
    about_y = read_scan(block, flat, Sampling(0, 0.0, 0.0, *NO_BAND), bracket).clipped
    assert about_y is not None
    return about_y
