"""The moments of rows with one large category, with nothing for each pair of its levels.

Level 0 has the rows that are in none of the category's columns.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.doubledouble import two_sum
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import LANES, load, store, whole_vectors
from leastwise.rows.block import Block, Indicators, Pass, Rounded, width_of
from leastwise.rows.coded import Coded, category_at, coded_parts, slot_of
from leastwise.rows.gram import Gram, merge_grams, read_gram
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import SKEW, aligned, load_panel, scratch_panel, subtract_centre
from leastwise.rows.survey import MEAN, ORIGIN, SQUARED


class LevelSums(NamedTuple):
    """The Gram matrix of the other columns x, and each level's rows, Σ w and Σ w·(x - mean)."""

    gram: Gram
    nobs: Floats
    weights: Floats
    sums: Floats


def parted(block: Block, place: range) -> tuple[Array, Block] | None:
    """The codes of the category whose columns are at a `place`, and the block without those. None if
    they are not plain dummies, or if float64 cannot hold another column."""
    start = 0
    for n, piece in enumerate(block.pieces):
        if start == place.start and isinstance(piece, Indicators) and piece.width == len(place):
            others = [*block.pieces[:n], *block.pieces[n + 1 :]]
            if (piece.values == 1).all() and Rounded not in map(type, others):
                return piece.codes, block.with_pieces(others)
        start += width_of(piece)
    return None


@kernel
def _accumulate(
    table: Array,
    weights: Floats,
    copies: Floats,
    panel: Floats,
    origin: Floats,
    mean: Floats,
    codes: Array,
    categories: Array,
    tile: Floats,
    sums: Floats,
    pairs: Floats,
) -> None:
    """Add each row's (copies, w, w·x) to its level's `sums`, and its other categories to `pairs`.
    One level may have most rows, so both have low parts after their high ones."""
    step, width = panel.shape[1] - SKEW, tile.shape[1]
    for start in range(0, codes.shape[0], step):
        count = min(step, codes.shape[0] - start)
        if load_panel(table, weights, start, count, panel)[0] == 0:
            continue
        subtract_centre(panel, origin.shape[0], count, origin, mean)
        own, levels = panel[0], codes[start:]
        for i in range(count):
            tile[i, 0] = (copies[start + i] if copies.shape[0] else 1.0) if own[i] > 0 else 0.0
            tile[i, 1] = own[i]
        for j in range(origin.shape[0]):
            column = panel[1 + j]
            for i in range(count):
                tile[i, np.uint64(2 + j)] = own[i] * column[i]
        for j in range(0, width, LANES):
            for i in range(count):
                level = slot_of(levels[i], 1)
                high, lost = two_sum(load(sums, level, j), load(tile, i, j))
                store(sums, level, j, high)
                store(sums, level, width + j, load(sums, level, width + j) + lost)
        for k in range(categories.shape[0]):
            others, values, first = category_at(categories, k, start)
            for i in range(count):
                if own[i] > 0:
                    level, slot = slot_of(levels[i], 1), slot_of(others[i], first)
                    pairs[level, slot, 0], lost = two_sum(pairs[level, slot, 0], own[i] * values[i])
                    pairs[level, slot, 1] += lost


def level_sums(codes: Array, rest: Block, levels: int, targets: int) -> LevelSums:
    """The sums of a block that has been `parted`."""
    gram = read_gram(rest, targets, centred=True)
    origin, mean = gram.survey[ORIGIN], gram.survey[MEAN]
    uncoded = np.empty((0, 3), np.int64), np.zeros(len(mean), bool), np.empty(0, np.int64)
    dense, categories, is_coded, slots = coded_parts(rest) or Coded(rest, *uncoded)
    layout, plain = layout_of(dense), ~is_coded
    panel, width = scratch_panel(layout.width, rest.rows), whole_vectors(2 + layout.width)
    sums, pairs = aligned(levels, 2 * width), np.zeros((levels, len(slots) + len(categories), 2))
    copies = np.empty(0) if rest.counts is None else rest.copies()
    reading = layout.table, layout.weights, copies, panel, origin[plain], mean[plain]
    _accumulate(*reading, codes, categories, aligned(panel.shape[1], width), sums, pairs)
    sums, centred = sums[:, :width] + sums[:, width:], np.empty((levels, len(mean)))
    centred[:, plain] = sums[:, 2 : 2 + layout.width]
    if len(slots):  # Zeros cannot be shifted, so these are centred afterwards, and rounded more.
        centre, squared = np.nan_to_num(origin + mean)[is_coded], gram.survey[SQUARED]
        centred[:, is_coded] = (pairs[:, :, 0] + pairs[:, :, 1])[:, slots] - sums[:, 1:2] * centre
        squared[is_coded] = np.maximum(squared[is_coded], abs(centre) * gram.tally.weight**0.5)
    return LevelSums(gram, sums[:, 0], sums[:, 1], centred)


def gap_between(first: Floats, second: Floats) -> Floats:
    """How far the means of one survey are from those of a `second`."""
    return (first[ORIGIN] - second[ORIGIN]) + (first[MEAN] - second[MEAN])


def merge_level_sums(first: LevelSums | None, second: LevelSums | None) -> LevelSums | None:
    """The sums of both sets of rows, about their joint mean."""
    if first is None or second is None:
        return None
    gram, sums = merge_grams(first.gram, second.gram), first.sums + second.sums
    for own in first, second:
        if own.gram.tally.rows:
            sums += own.weights[:, None] * gap_between(own.gram.survey, gram.survey)
    return LevelSums(gram, first.nobs + second.nobs, first.weights + second.weights, sums)


def _read(block: Block, place: range, targets: int) -> LevelSums | None:
    parts = parted(block, place)
    return parts and level_sums(*parts, 1 + len(place), targets)


def level_pass(place: range, targets: int) -> Pass[LevelSums | None]:
    """The pass that gives the sums of a source, or None if its blocks cannot be `parted`."""
    return Pass(partial(_read, place=place, targets=targets), merge_level_sums)
