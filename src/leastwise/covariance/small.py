"""The whitened rows of a small problem, from one kernel: there, passes are nearly all overhead."""

import math
from collections.abc import Mapping
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.covariance.scoring import Scoring
from leastwise.data.sources import is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel
from leastwise.kernels.simd import LANES, fma, load, splat, store
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.panel import (
    SKEW,
    kept_rows,
    layout_of,
    load_panel,
    padded,
    scratch_panel,
    subtract_centre,
)

_MOST_PRODUCTS = 2**18  # Rows times the square of the terms.


class SmallRows(NamedTuple):
    """The rows that are fitted, as columns."""

    terms: Floats  # √w·z
    scores: Floats  # w·r·z
    groupings: Mapping[str, Array]


@early_kernel
def _whiten(
    table: Array,
    weights: Floats,
    panel: Floats,
    origin: Floats,
    mean: Floats,
    root: Floats,
    norms: Floats,
    level_root: float,
    full_leverage: float,
    influence: Floats,
    power: int,
    z: Floats,
    out: Floats,
) -> int:
    """Write the terms and the scores of the rows that have weight to out[0] and out[1]. Returns how
    many they are, or -1 if one has a leverage of one."""
    step, rows, terms, kept = panel.shape[1] - SKEW, influence.shape[0], out.shape[1], 0
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if load_panel(table, weights, start, count, panel)[0] == 0:
            continue
        subtract_centre(panel, root.shape[0], count, origin, mean)
        length = padded(count)
        for i in range(0, length, LANES):
            store(z, 0, i, splat(level_root))
            store(z, terms, i, splat(level_root * level_root))  # ‖z‖²
        for m in range(1, terms):
            for i in range(0, length, LANES):
                store(z, m, i, splat(0.0))
            for j in range(root.shape[0]):
                multiple = root[j, m - 1] / norms[j]
                for i in range(0, length if multiple != 0 else 0, LANES):
                    store(z, m, i, fma(splat(multiple), load(panel, 1 + j, i), load(z, m, i)))
            for i in range(0, length, LANES):
                store(z, terms, i, fma(load(z, m, i), load(z, m, i), load(z, terms, i)))
        for i in range(count):
            leverage, weight = panel[0, i] * z[terms, i], panel[0, i]
            if not leverage <= full_leverage:
                return -1
            if weight > 0:
                size, pull = math.sqrt(weight), weight * influence[start + i, 0]
                if power:
                    pull /= 1 - leverage if power == 2 else math.sqrt(1 - leverage)
                for m in range(terms):
                    out[0, m, kept], out[1, m, kept] = size * z[m, i], pull * z[m, i]
                kept += 1
    return kept


def small_rows(scoring: Scoring, source: Source, power: int = 0) -> SmallRows | None:
    """The rows, whose residuals are over (1 - leverage)^(power / 2). None unless the problem is small
    and ordinary: it has one target, and no counts, effects or row of leverage one."""
    bread = scoring.bread
    root, norms, _, _ = bread.inverse
    if not is_in_memory(source) or source.rows * (1 + len(root)) ** 2 > _MOST_PRODUCTS:
        return None
    if len(bread.scale) > 1 or absorbed_by(source).rank:
        return None

    def read(block: Block) -> list[SmallRows | None]:
        if block.counts is not None or block.rows < source.rows:
            return [None]
        influence, layout = np.ascontiguousarray(scoring.influence(block)), layout_of(block)
        panel, terms = scratch_panel(layout.width, block.rows), 1 + root.shape[1]
        reading = layout.table, layout.weights, panel, bread.origin, bread.mean
        whitening = root, norms, bread.level_root, bread.full_leverage
        z, out = np.empty((terms + 1, panel.shape[1])), np.empty((2, terms, block.rows))
        count = _whiten(*reading, *whitening, influence, power, z, out)
        if count == block.rows:
            return [SmallRows(out[0], out[1], block.groupings)]
        if count < 0:
            return [None]
        kept = kept_rows(block)
        groupings = {name: own[kept] for name, own in block.groupings.items()}
        return [SmallRows(out[0, :, :count].copy(), out[1, :, :count].copy(), groupings)]

    return source.run(Pass(read, add))[0]
