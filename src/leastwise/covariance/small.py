"""The whitened rows of a small problem, from one kernel: there, passes are nearly all overhead."""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.covariance.farrows import far_leverage
from leastwise.covariance.scoring import Scoring
from leastwise.data.sources import is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel
from leastwise.kernels.simd import LANES, fma, load, splat, store
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.centred import Centred, centred, load_centred
from leastwise.rows.labelled import end_to_end
from leastwise.rows.panel import SKEW, kept_rows, padded

_MOST_PRODUCTS = 2**18  # Rows times the square of the terms.


class SmallRows(NamedTuple):
    """The rows that are fitted."""

    terms: Floats  # √w·z
    scores: Floats  # w·r·z
    groupings: Mapping[str, Array]


@early_kernel
def _whiten(
    reading: Centred,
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
    panel = reading[0]
    step, rows, terms, kept = panel.shape[1] - SKEW, influence.shape[0], out.shape[2], 0
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if load_centred(reading, start, count, root.shape[0]) == 0:
            continue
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
                    out[0, kept, m], out[1, kept, m] = size * z[m, i], pull * z[m, i]
                kept += 1
    return kept


def _read_rows(block: Block, scoring: Scoring, power: int) -> SmallRows | None:
    if block.counts is not None:
        return None
    bread = scoring.bread
    root, norms, _, _ = bread.inverse
    influence, terms = np.ascontiguousarray(scoring.influence(block)), 1 + root.shape[1]
    reading = centred(block, bread.origin, bread.mean)
    whitening = root, norms, bread.level_root, far_leverage(bread) if power else bread.full_leverage
    z, out = np.empty((terms + 1, reading[0].shape[1])), np.empty((2, block.rows, terms))
    count, groupings = _whiten(reading, *whitening, influence, power, z, out), block.groupings
    if count < 0:
        return None
    if count < block.rows and groupings:
        kept = kept_rows(block)
        groupings = {name: own[kept] for name, own in groupings.items()}
    return SmallRows(out[0, :count], out[1, :count], groupings)


def _joined(first: SmallRows | None, second: SmallRows | None) -> SmallRows | None:
    if first is None or second is None:
        return None
    groupings = {n: end_to_end([own, second.groupings[n]]) for n, own in first.groupings.items()}
    terms, scores = np.vstack([first.terms, second.terms]), np.vstack([first.scores, second.scores])
    return SmallRows(terms, scores, groupings)


def small_rows(scoring: Scoring, source: Source, power: int = 0) -> SmallRows | None:
    """The rows, whose residuals are over (1 - leverage)^(power / 2). None unless the problem is small
    and ordinary: it has one target, and no counts, effects or row of leverage one."""
    terms = 1 + len(scoring.bread.inverse.root)
    if not is_in_memory(source) or source.rows * terms**2 > _MOST_PRODUCTS:
        return None
    if len(scoring.bread.scale) > 1 or absorbed_by(source).rank:
        return None
    return source.run(Pass(partial(_read_rows, scoring=scoring, power=power), _joined))
