"""Σ uuᵀ for a small problem, in one kernel: there the general route is nearly all overhead."""

import numpy as np
from scipy.linalg import lapack

from leastwise.covariance.scoring import Scoring
from leastwise.data.sources import is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel
from leastwise.kernels.simd import LANES, fma, load, splat, store, total
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.panel import SKEW, layout_of, load_panel, padded, scratch_panel, subtract_centre

_MOST_PRODUCTS = 2**18  # Rows times the square of the terms.


@early_kernel
def _add_scores(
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
    squares: Floats,
) -> bool:
    """Add to the lower triangle of `squares`. Returns whether every leverage is below one."""
    step, rows, terms = panel.shape[1] - SKEW, influence.shape[0], squares.shape[0]
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        if load_panel(table, weights, start, count, panel)[0] == 0:
            continue
        subtract_centre(panel, root.shape[0], count, origin, mean)
        length = padded(count)
        for i in range(0, length, LANES):
            store(z, 0, i, splat(level_root))
            store(z, terms, i, splat(level_root * level_root))  # ‖z‖², and later u / z.
        for m in range(1, terms):
            for i in range(0, length, LANES):
                store(z, m, i, splat(0.0))
            for j in range(root.shape[0]):
                multiple = root[j, m - 1] / norms[j]
                for i in range(0, length if multiple != 0 else 0, LANES):
                    store(z, m, i, fma(splat(multiple), load(panel, 1 + j, i), load(z, m, i)))
            for i in range(0, length, LANES):
                store(z, terms, i, fma(load(z, m, i), load(z, m, i), load(z, terms, i)))
        for i in range(length):
            leverage, weight = panel[0, i] * z[terms, i], panel[0, i]
            if not leverage <= full_leverage:
                return False
            pull = weight * influence[start + i, 0] if weight > 0 else 0.0
            z[terms, i] = pull * pull
            for _ in range(power):
                z[terms, i] /= 1 - leverage
        for m in range(terms):
            for n in range(m + 1):
                sums = splat(0.0)
                for i in range(0, length, LANES):
                    sums = fma(load(z, terms, i) * load(z, m, i), load(z, n, i), sums)
                squares[m, n] += total(sums)
    return True


def small_middle(scoring: Scoring, power: int, source: Source, condition: float) -> Floats | None:
    """As `independent_middle`. None unless the problem is small and ordinary: it has one target, no
    counts, effects or row of leverage one, and a Σ uuᵀ within this `condition`."""
    bread = scoring.bread
    root, norms, _, _ = bread.inverse
    terms = 1 + root.shape[1]
    if not is_in_memory(source) or source.rows * (1 + len(root)) ** 2 > _MOST_PRODUCTS:
        return None
    if len(bread.scale) > 1 or absorbed_by(source).rank:
        return None

    def read(block: Block) -> Floats:
        if block.counts is not None:
            return np.full((terms, terms), np.nan)
        influence = np.ascontiguousarray(scoring.influence(block))
        layout, squares = layout_of(block), np.zeros((terms, terms))
        panel = scratch_panel(layout.width, block.rows)
        reading = layout.table, layout.weights, panel, bread.origin, bread.mean
        whitening = root, norms, bread.level_root, bread.full_leverage
        z = np.empty((terms + 1, panel.shape[1]))
        usable = _add_scores(*reading, *whitening, influence, power, z, squares)
        return squares if usable else squares * np.nan

    squares, first = source.run(Pass(read, np.add)), 0 if bread.level_root else 1
    if first == terms:
        return None
    triangle, failure = lapack.dpotrf(squares[first:, first:].T)
    inverse, singular = lapack.dtrtri(triangle)
    # Frobenius norms bound the condition from above.
    if (
        failure
        or singular
        or not np.vdot(triangle, triangle) * np.vdot(inverse, inverse) < condition
    ):
        return None
    middle = np.zeros((1, terms, terms))
    middle[0, first:, first:] = triangle
    return middle
