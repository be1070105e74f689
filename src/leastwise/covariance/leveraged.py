"""Σ uuᵀ for HC2 and HC3 in one kernel, which whitens each row, finds its leverage and sums its score."""

import numpy as np
from scipy.linalg import lapack

from leastwise.covariance.farrows import far_leverage
from leastwise.covariance.scoring import Scoring
from leastwise.data.sources import is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel, routine
from leastwise.kernels.simd import LANES, fma, greater, load, root, splat, store, total
from leastwise.kernels.tiles import TILE, add_products, whole_tiles
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.centred import Centred, centred, load_centred
from leastwise.rows.coded import codes_pay
from leastwise.rows.multiply import MOST_INPUTS, STRIP, multiply_packed, packed
from leastwise.rows.panel import SKEW, aligned, padded

_PANEL_ROWS = 240  # Whole strips, so few that both they and their scores stay in the cache.


@routine
def _scale_to_scores(
    panel: Floats, rows: int, z: Floats, first: int, level_root: float, full: float, power: int
) -> bool:
    """Turn the whitened terms z[first:] into scores, given weights in panel[0] and pulls in panel[1].
    Returns whether no leverage is above `full`."""
    one, level, excess = splat(1.0), splat(level_root), splat(0.0)
    for i in range(0, rows, LANES):
        squares = level * level
        for m in range(first + 1, z.shape[0]):
            squares = fma(load(z, m, i), load(z, m, i), squares)
        leverage, pull = load(panel, 0, i) * squares, load(panel, 1, i)
        excess = greater(leverage - splat(full), excess)
        pull = pull / (one - leverage if power == 2 else root(one - leverage))
        store(panel, 1, i, pull)
        store(z, first, i, level * pull)
    for m in range(first + 1, z.shape[0]):
        for i in range(0, rows, LANES):
            store(z, m, i, load(z, m, i) * load(panel, 1, i))
    return total(excess) == 0


@early_kernel
def _add_scores(
    reading: Centred,
    tiles: Floats,
    depths: Array,
    first: int,
    level_root: float,
    full_leverage: float,
    influence: Floats,
    power: int,
    z: Floats,
    squares: Floats,
) -> bool:
    """Add to the upper triangle of `squares`, whose terms begin at `first`. Returns whether every
    leverage is below one."""
    panel, step, rows = reading[0], z.shape[1] - SKEW, influence.shape[0]
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if load_centred(reading, start, count, tiles.shape[1]) == 0:
            continue
        length, own = padded(count), influence[start:]
        multiply_packed(tiles, depths, panel[1:], length if length > STRIP else STRIP, z)
        store(panel, 1, length - LANES, splat(0.0))
        for i in range(count):
            pull = panel[0, i] * own[i]
            panel[1, i] = pull if panel[0, i] > 0 else 0.0
        if not _scale_to_scores(panel, length, z, first, level_root, full_leverage, power):
            return False
        for a in range(0, z.shape[0], TILE):
            for b in range(a, z.shape[0], TILE):
                add_products(z, a, b, length, squares, a, b)
    return True


def _suits(scoring: Scoring, source: Source) -> bool:
    schema, terms = source.schema, 1 + len(scoring.bread.inverse.root)
    if not is_in_memory(source) or len(scoring.bread.scale) > 1 or absorbed_by(source).rank:
        return False
    has_many_zeros = schema.sparse or codes_pay(len(schema.coded), 1)
    return terms <= MOST_INPUTS and not has_many_zeros and not scoring.whitened


def leveraged_middle(
    scoring: Scoring, power: int, source: Source, condition: float
) -> Floats | None:
    """As `independent_middle`. None unless the problem is ordinary: it has one target, no counts,
    effects or leverage near one, and a Σ uuᵀ within this `condition`."""
    if not _suits(scoring, source):
        return None
    bread = scoring.bread
    terms = 1 + bread.inverse.root.shape[1]
    size = whole_tiles(terms)
    whitening = *packed(bread.whitening()[1:]), size - terms, bread.level_root, far_leverage(bread)

    def read(block: Block) -> Floats:
        if block.counts is not None:
            return np.full((size, size), np.nan)
        influence = np.ascontiguousarray(scoring.influence(block)[:, 0])
        reading, squares = centred(block, bread.origin, bread.mean), np.zeros((size, size))
        z = aligned(size, _PANEL_ROWS + SKEW)
        usable = _add_scores(reading, *whitening, influence, power, z, squares)
        return squares if usable else squares * np.nan

    used = terms if bread.level_root else terms - 1
    if not used:
        return None
    triangle, failure = lapack.dpotrf(source.run(Pass(read, np.add))[-used:, -used:])
    inverse, singular = lapack.dtrtri(triangle)
    # Frobenius norms bound the condition from above.
    bound = lapack.dlange("F", triangle) * lapack.dlange("F", inverse)
    if failure or singular or not bound * bound < condition:
        return None
    middle = np.zeros((1, terms, terms))
    middle[0, -used:, -used:] = triangle
    return middle
