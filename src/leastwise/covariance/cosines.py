"""The equal-weighted cosine estimator of Lazarus, Lewis, Stock and Watson (2018), for scores uₜ:

    Σⱼ ΛⱼΛⱼᵀ,   Λⱼ = Σₜ φⱼₜ uₜ,   φⱼₜ = √(2/ν) cos(πj(t - ½)/T),   j = 1 … ν = ⌊0.4·T^⅔⌋

A trend or a step is itself made of slow cosines, so fitting it takes much of them out of the
residuals. With the leverage Mₜ = Σ w·zzᵀ of each time, and independent, equal noise, the mean is

    Σⱼ (Σₜ φⱼₜ² Mₜ - PⱼPⱼ - VⱼᵀVⱼ),   Pⱼ = Σₜ φⱼₜ Mₜ

and not I. Vⱼ is to the dummies of any fixed effects what Pⱼ is to the terms. Errors are scaled for
that mean. The ν cosines tell as much as the sums of ν + 1 equal *periods* would, so a contrast gets
the degrees of freedom that CR2 gives it with those periods as clusters.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from scipy import special
lazy from scipy.fft import dct

from leastwise.covariance.clusterleverage import cluster_squares
from leastwise.covariance.groups import ONE_WAY, columns_of, whitener_of_columns
from leastwise.covariance.jackknife import stretched_by
from leastwise.covariance.scoring import Scoring, roots_of, triangles
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import add_multiples
from leastwise.linalg.degrees import Degrees, Leverages
from leastwise.linalg.effects.holding import tabulated
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Source
from leastwise.rows.demeaning import entries_of
from leastwise.rows.views import View
from leastwise.support.errors import InputError, Note, counted

_LEAST_TIMES = 4  # Fewer give no cosine.
# Below this, intervals are over a third wider than with many.
_FEW_COSINES = 5
_FEW_TIMES = 500  # Up to here, a table of the cosines is quicker than a call of the transform.
# Past a few times, neighbours share one M, in so many bins for each period. The more are taken
# while they have few values in all. Coarse bins only widen the intervals of brief events.
_FEW_BINS, _BINS_PER_PERIOD, _FEW_CELLS = 500, (2, 8), 2**20
_MOST_CELLS = 2**24
# A contrast that rests on this many periods has an interval that is at most about 4% too short.
_PLENTY_OF_PERIODS = 40
# A 95% interval that is too short by this factor still covers over 92%. Up to here, a simple model
# keeps the published estimator.
_SLIGHT_WIDENING = 1.1
# Effects cost a contrast one degree of freedom at most. That is counted while the periods times the
# terms are this few, and along so many combinations of the dummies.
_FEW_SUMS, _COMBINATIONS = 512, 16
_MOST_LEVERAGE = 0.999  # A period that decides a contrast must still count, and leave it one.
_NO_SQUARE = 1e-12


@lru_cache(maxsize=8)
def _cosines(count: int, df: int) -> Floats:
    angles = np.outer(np.arange(1, 1 + df), np.arange(count) + 0.5) * (math.pi / count)
    return np.cos(angles) * math.sqrt(2 / df)


def _projections(series: Floats, df: int) -> Floats:
    """Σₜ φⱼₜ xₜ for each cosine, along the first axis."""
    count, flat = len(series), series.reshape(len(series), -1)
    if count <= _FEW_TIMES:
        found = _cosines(count, df) @ flat
    else:
        found = dct(flat, norm="ortho", axis=0)[1 : 1 + df] * math.sqrt(count / df)
    return found.reshape(df, *series.shape[1:])


def _summed_squares(count: int, df: int) -> Floats:
    """Σⱼ φⱼₜ² at each time."""
    angles = (np.arange(count) + 0.5) * (math.pi / count)
    return 1 + np.sin(df * angles) * np.cos((df + 1) * angles) / (df * np.sin(angles))


def _starts(count: int, parts: int) -> Array:
    """Where each of some equal parts begins."""
    return np.rint(np.arange(parts) * (count / parts)).astype(np.intp)


def _add_level_sums(table: Floats, block: Block, scoring: Scoring, levels: int) -> None:
    (codes, values, _), bins = entries_of(block), block.groupings["cluster"]
    for rows, weights, columns in columns_of(block, scoring):
        for entry in range(codes.shape[1]):
            places = np.where(weights > 0, bins[rows] * levels + codes[rows, entry], -1)
            sizes = weights * values[rows, entry] if len(values) else weights
            add_multiples(table, 0, places, sizes, columns)


def _level_sums(source: Source, scoring: Scoring, bins: int, levels: int) -> Floats:
    """DᵀWz in each bin, shape (bins, levels, terms)."""
    whitener = whitener_of_columns(scoring)
    blank = partial(np.zeros, (bins * levels, len(whitener)))
    add_to = partial(_add_level_sums, scoring=scoring, levels=levels)
    return (tabulated(source, bins * levels, blank, add_to) @ whitener).reshape(bins, levels, -1)


def _with_solved(sums: Floats, source: Source) -> tuple[Floats, Floats]:
    """Some `_level_sums` side by side, and the effects that fit them."""
    flat = sums.swapaxes(0, 1).reshape(sums.shape[1], -1)
    return flat, absorbed_by(source).dummies.solve(flat)


def _leverages(squares: Floats, products: Floats | None, scoring: Scoring) -> Leverages:
    """Those of the periods. `products` are those of their V, and each is taken to have an equal share
    of every level, as in a balanced panel."""
    count, terms, _ = squares.shape
    if products is not None:
        values, axes = np.linalg.eigh(products)
        kept = np.flatnonzero(values > _NO_SQUARE)[-_COMBINATIONS:]
        between = (axes[:, kept] * np.sqrt(values[kept])).reshape(count, terms, len(kept))
        among = np.tile(np.eye(len(kept)) / count, (count, 1, 1))
        squares = np.block([[squares, between], [between.mT, among]])
    values, axes = np.linalg.eigh(squares)
    squares = (axes * values.clip(0.0, _MOST_LEVERAGE)[:, None]) @ axes.mT
    return stretched_by(
        squares, np.zeros((1, *squares.shape[:2])), 0.5, scoring
    ).degrees.leverages()


def _widening(errors: Uncertainty, mean: Floats, periods: Floats) -> float:
    """The most that the adjustment widens a 95% interval, along the axes of the `mean` and of the
    periods' Σ M². Those are the directions that lose most to the fit, and that rest on fewest periods."""
    flat = periods.reshape(-1, len(mean))
    axes = np.hstack([np.linalg.eigh(own).eigenvectors for own in (mean, flat.T @ flat)])
    axes = axes[:, np.vecdot(axes.T @ periods.sum(axis=0), axes.T) > 0.5]  # It may have no level.
    ratios = special.stdtrit(errors.degrees(axes), 0.975) / special.stdtrit(errors.df, 0.975)
    return float(
        (ratios / np.sqrt(np.vecdot(axes.T @ mean, axes.T).clip(_NO_SQUARE))).max(initial=1.0)
    )


def _adjusted(
    errors: Uncertainty, scoring: Scoring, source: Source, bins: int, is_simple: bool
) -> Uncertainty:
    """With the bias and the degrees of freedom, for rows whose cluster is their bin. A model that
    `is_simple` goes without them if they would change little."""
    df, products = int(errors.df), None
    starts = _starts(bins, df + 1)
    squares = cluster_squares(source, scoring, ONE_WAY, np.arange(bins), source.rows)
    terms = squares.shape[1]
    taken = _projections(squares, df).reshape(-1, terms)
    mean = np.tensordot(_summed_squares(bins, df), squares, 1) - taken.T @ taken
    if levels := _levels_of(source):
        sums = _level_sums(source, scoring, bins, levels)
        flat, effects = _with_solved(_projections(sums, df), source)
        mean -= flat.reshape(-1, terms).T @ effects.reshape(-1, terms)
        if len(starts) * terms <= _FEW_SUMS:
            flat, effects = _with_solved(np.add.reduceat(sums, starts), source)
            products = flat.T @ effects
    periods = np.add.reduceat(squares, starts)
    degrees = Degrees(partial(_leverages, periods, products, scoring))
    adjusted = errors._replace(bias=roots_of(mean[None])[0], leverages=(degrees,))
    if is_simple and _widening(adjusted, mean, periods) <= _SLIGHT_WIDENING:
        return errors
    return adjusted


def _is_even(source: Source, scoring: Scoring, periods: int) -> bool:
    """Whether every contrast rests on so many of the periods that it needs no adjustment. Σ M² bounds
    both the share that is taken from the residuals and the inverse of the degrees of freedom."""
    if periods < _PLENTY_OF_PERIODS or absorbed_by(source).rank:
        return False
    squares = cluster_squares(source, scoring, ONE_WAY, np.arange(periods), source.rows)
    flat = squares.reshape(-1, squares.shape[1])
    return bool(np.linalg.eigvalsh(flat.T @ flat)[-1] * _PLENTY_OF_PERIODS < 1)


def _levels_of(source: Source) -> int:
    absorbed = absorbed_by(source)
    return len(absorbed.dummies.links.diagonal) if absorbed.rank else 0


def cosine_errors(
    scoring: Scoring,
    scores: Floats,
    unit: str,
    source: Source,
    binning: Callable[[Array], Callable[[Block], Block]],
    is_simple: bool,
    copies: Array | None = None,
) -> tuple[Uncertainty, list[Note]]:
    """`scores` has the shape (targets, times, terms). Each may come so many `copies` in a row.
    `binning` makes clusters of the bins that start at some times. Gaps are closed up: they only weaken
    the dependence, and the cosines stay orthogonal."""
    count, terms = scores.shape[1] if copies is None else int(copies.sum()), scores.shape[2]
    if count < _LEAST_TIMES:
        raise InputError(
            f"HAC errors need at least {_LEAST_TIMES} {unit}s, and there are {count}. On a short "
            "panel, use `cluster` instead."
        )
    df, notes = math.floor(0.4 * math.cbrt(count**2) + 1e-9), []
    if df < _FEW_COSINES:
        notes.append(Note(f"{counted(count, unit)} are few for HAC errors, so intervals are wide."))
    if copies is None or count == len(copies):
        sums = _projections(scores.swapaxes(0, 1), df).transpose(1, 2, 0)
    else:  # Only one term's series is held at a time.
        sums = np.apply_along_axis(lambda own: _projections(own.repeat(copies), df), 2, scores.mT)
    label = f"HAC (cosine), {counted(count, unit)}"
    errors = scoring.bread._replace(middle=triangles(sums), df=df, label=label, wishart=True)

    def in_bins(bins: int) -> Source:
        return View(source, binning(_starts(count, bins)[1:]))

    least, most = (own * (df + 1) for own in _BINS_PER_PERIOD)
    cells = terms * (terms + _levels_of(source))
    bins = min(count, max(least, min(_FEW_CELLS // cells, max(most, _FEW_BINS))))
    if bins * cells <= _MOST_CELLS:
        if _is_even(in_bins(df + 1), scoring, df + 1):
            return errors, notes
        return _adjusted(errors, scoring, in_bins(bins), bins, is_simple), notes
    text = (
        "There are too many terms or levels to adjust the HAC errors for what the fit takes from the "
        "residuals. Those of a trend, a step or a brief event may be too small."
    )
    return errors, [*notes, Note(text)]
