"""HC0 to HC3 beside a large category, in the terms z of a `LevelFactor`.

No row is in two levels, so Σ uuᵀ is an *arrow*: a diagonal for the levels, a corner for the slopes,
and an edge between them.
"""

from functools import partial
from typing import Any

import numpy as np

from leastwise.covariance.scoring import Scoring, squared_pulls, without_targets
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import LANES, fma, load, splat, store
from leastwise.linalg.bylevel import LevelErrors, LevelFactor, within_levels
from leastwise.linalg.uncertainty import BLIND_COSINE
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.centred import Centred, centred, load_centred
from leastwise.rows.coded import slot_of
from leastwise.rows.levelsums import LevelSums, gap_between, level_sums, merge_level_sums, parted
from leastwise.rows.panel import SKEW
from leastwise.rows.survey import MEAN, ORIGIN, SQUARED

# A difference that is this share of its parts keeps ten digits. A smaller one needs the square factor.
LEAST_SHARE = 1e-6


def known(factor: LevelFactor, spreads: Floats, resolution: float, blind: Array) -> Floats:
    """The spreads, with NaN where they are rounding, or rest on a level whose noise is unknown."""
    from_blind = factor.contrasts(blind / factor.sums.weights, 1)
    touches = from_blind > (BLIND_COSINE * factor.lengths) ** 2
    lost = touches[:, None] | (spreads < resolution * factor.lengths[:, None])
    return np.where(lost, np.nan, spreads)


def arrow_spreads(
    scoring: Scoring,
    factor: LevelFactor,
    diagonal: Floats,
    edge: Floats,
    corner: Floats,
    with_baseline: Floats | None = None,
) -> Floats | None:
    """Each coefficient's spread, from the covariance of the levels' heights and the whitened slopes.
    Only clusters make a level's height vary `with_baseline`'s. None if too much would cancel."""
    levers = factor.levers
    parts = factor.contrasts(diagonal, 1) + np.einsum("kj,kj->k", levers @ corner, levers)
    squares = parts + 2 * np.einsum("kj,kj->k", levers, factor.contrasts(edge))
    if with_baseline is not None:
        squares[1 + factor.place.start : 1 + factor.place.stop] -= 2 * with_baseline[1:]
    matters = parts > (scoring.bread.resolution * factor.lengths) ** 2
    return None if (squares < LEAST_SHARE * parts)[matters].any() else np.sqrt(abs(squares))


@kernel
def _write_leverages(
    reading: Centred, codes: Array, means: Floats, root: Floats, totals: Floats, out: Floats
) -> None:
    """w·‖z‖² for each row, from the levels' `means` and the `totals` of their weights."""
    panel, step, width = reading[0], reading[0].shape[1] - SKEW, root.shape[0]
    for start in range(0, out.shape[0], step):
        count, levels, own = min(step, out.shape[0] - start), codes[start:], out[start:]
        kept = load_centred(reading, start, count, width)
        for j in range(width):
            column = panel[1 + j]
            for i in range(count):
                column[i] -= means[slot_of(levels[i], 1), j]
        for i in range(0, count, LANES):
            squares = splat(0.0)
            for m in range(width):
                z = splat(0.0)
                for j in range(m + 1):
                    z = fma(load(panel, 1 + j, i), splat(root[j, m]), z)
                squares = fma(z, z, squares)
            store(panel, 1 + width, i, squares)
        for i in range(count):
            square = panel[1 + width, i] + 1 / totals[slot_of(levels[i], 1)]
            own[i] = panel[0, i] * square if kept else 0.0


def _unexplained(codes: Array, rest: Block, factor: LevelFactor) -> Floats:
    """1 - leverage. It is infinite for a level's only row, and NaN for another that is nearly zero."""
    survey, left = factor.sums.gram.survey, np.empty(rest.rows)
    reading = centred(rest, survey[ORIGIN], survey[MEAN])
    _write_leverages(reading, codes, factor.means, factor.root, factor.sums.weights, left)
    np.subtract(1, left if rest.counts is None else left / rest.copies(), out=left)
    near = np.flatnonzero(left < LEAST_SHARE)
    left[near] = np.where(factor.sums.nobs[codes[near] + 1] == 1, np.inf, np.nan)
    return left


def _read_scores(block: Block, scoring: Scoring, factor: LevelFactor, power: int) -> tuple:
    """Σ uuᵀ is a Gram matrix whose weights are the squared pulls."""
    weights, parts = squared_pulls(block, scoring), parted(block, factor.place)
    assert parts is not None
    codes, rest = parts
    if power:
        weights /= _unexplained(codes, rest, factor) ** power
    if len(weights) > 1:
        rest, weights = without_targets(rest, len(factor.root)), np.ascontiguousarray(weights)
    return tuple(level_sums(codes, rest.reweighted(own), len(factor.means), 1) for own in weights)


def _merge_each(first: tuple[LevelSums, ...], second: tuple[LevelSums, ...]) -> tuple:
    return tuple(map(merge_level_sums, first, second, strict=True))


def _complete(
    factor: LevelFactor, roots: list[tuple[Floats, Floats]], blind: Array
) -> dict[str, Any]:
    """Each target's middle has a row for each level, and then a triangle within the levels."""
    turning, levels = factor.turning(), len(factor.means)
    middle = np.array([edge @ turning[levels:] for _, edge in roots])
    middle[:, :levels] += np.array([own for own, _ in roots])[:, :, None] * turning[:levels]
    return {"middle": middle, "blind": turning[:levels][blind] if blind.any() else None}


def independent_by_level(
    scoring: Scoring, factor: LevelFactor, source: Source, power: int, multiple: float
) -> LevelErrors | None:
    """The errors for residuals over (1 - leverage)^(power / 2), with a `multiple` of their variance.
    None if the scores leave some slope too little of that, as a row of leverage one would."""
    reader = partial(_read_scores, scoring=scoring, factor=factor, power=power)
    first, root, count = factor.sums, factor.root, len(factor.root)
    spreads, roots = [], []
    for own in source.run(Pass(reader, _merge_each)):
        survey = own.gram.survey[:, :count]
        if own.gram.tally.incomplete or not own.gram.tally.rows:
            return None
        means, products = within_levels(own)
        products = products[:, :count] + np.triu(products[:, :count], 1).T
        values, axes = np.linalg.eigh(root.T @ products @ root)
        rounded = np.square(survey[SQUARED, :, None] * root).sum()
        if not (values > LEAST_SHARE * max(rounded, 1 / first.gram.tally.nobs)).all():
            return None
        gap = gap_between(survey, first.gram.survey[:, :count])
        offsets = ((means[:, :count] - factor.means[:, :count]) + gap) @ root
        sizes = np.sqrt(multiple * own.weights)
        edge = np.vstack([sizes[:, None] * offsets, (axes * np.sqrt(multiple * values)).T])
        heights = sizes / first.weights
        arrow = heights**2, heights[:, None] * edge[: len(sizes)], edge.T @ edge
        if (found := arrow_spreads(scoring, factor, *arrow)) is None:
            return None
        spreads.append(found)
        roots.append((sizes / np.sqrt(first.weights), edge))
    blind = first.nobs == 1
    errors = known(factor, np.transpose(spreads), scoring.bread.resolution, blind)
    return LevelErrors(factor, scoring.bread, errors, partial(_complete, factor, roots, blind))
