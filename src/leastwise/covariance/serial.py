"""HAC errors: the scores of the rows that share a time are summed, and make one series uₜ.

On a panel that is Driscoll and Kraay's method. With `lags`, the middle is Newey and West's. Without,
it is the equal-weighted cosine estimator of Lazarus, Lewis, Stock and Watson (2018):

    (T/ν) Σⱼ ΛⱼΛⱼᵀ,   Λⱼ = √(2/T) Σₜ uₜ cos(πj(t - ½)/T),   j = 1 … ν = ⌊0.4·T^⅔⌋

The Λⱼ are nearly independent and normal, so tests follow t(ν) and Hotelling's T².
"""

import math
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from operator import add, or_
from typing import NamedTuple

import numpy as np
lazy from scipy.fft import dct

from leastwise.covariance.groups import cluster_scores
from leastwise.covariance.independent import independent_middle
from leastwise.covariance.jackknife import TooLarge, stretched
from leastwise.covariance.scoring import Scoring, scored_chunks, triangles, whitener_of
from leastwise.covariance.small import small_rows
from leastwise.covariance.time import lagged_middle, lagged_products, roots_of, window_sums
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source, by_field
from leastwise.rows.clock import clock_of, instants_in, is_dated
from leastwise.rows.views import View
from leastwise.support.errors import InputError, Note, counted
from leastwise.support.limits import require_memory

_LEAST_TIMES = 4  # Fewer give no cosine.
# Below this, intervals are over a third wider than with many.
_FEW_COSINES = 5
_FEW_TIMES = 500  # Up to here, a table of the cosines is quicker than a call of the transform.
# Scores whose squares are this much smaller in some direction may have none there.
_VANISHING = 1e-10


class _Times(NamedTuple):
    """The distinct instants of the rows that are fitted, in order."""

    instants: Array
    dated: bool


def _read_times(block: Block, scoring: Scoring) -> _Times:
    instants, used = instants_in(block), ~np.isnan(scoring.influence(block)[:, 0])
    assert instants is not None
    if block.weighting is not None:
        used &= block.weighting.loss > 0
    return _Times(np.unique(instants[used], sorted=True), is_dated(block.groupings))


def _clustered_by_time(block: Block, instants: Array) -> Block:
    own = instants_in(block)
    assert own is not None
    return replace(block, groupings={"cluster": np.searchsorted(instants, own)})


def _read_series(block: Block, scoring: Scoring) -> list[Floats]:
    """The scores of the rows that are fitted, each as often as it was seen, in parts of the shape
    (rows, targets, terms)."""
    return [
        np.repeat(
            np.moveaxis(chunk.scores(1 / chunk.counts), 2, 0),
            np.where(chunk.weights > 0, chunk.counts, 0).astype(np.intp),
            axis=0,
        )
        for chunk in scored_chunks(block, scoring)
    ]


def _has_no_variance_somewhere(scores: Floats, source: Source, rank: int) -> bool:
    """So it is if one row or time decides a term. Finding which term costs a pass."""
    sizes = np.linalg.eigvalsh(scores[0].T @ scores[0])
    own_rank = rank - absorbed_by(source).rank  # Fixed effects have no scores.
    return bool(sizes[-own_rank] <= _VANISHING * sizes[-1])


def _decided_by_a_row(scoring: Scoring, scores: Floats, source: Source, rank: int) -> Floats | None:
    """The directions that one row decides, if there are any."""
    if not _has_no_variance_somewhere(scores, source, rank):
        return None
    _, alone = independent_middle(scoring, 0, source)
    return np.array(alone) if alone else None


@lru_cache(maxsize=8)
def _cosines(count: int, df: int) -> Floats:
    angles = np.outer(np.arange(1, 1 + df), np.arange(count) + 0.5) * (math.pi / count)
    return np.cos(angles) * math.sqrt(2 / df)


def _with_cosines(bread: Uncertainty, scores: Floats, unit: str) -> tuple[Uncertainty, list[Note]]:
    """`scores` has the shape (targets, times, terms). Gaps are closed up: they only weaken the
    dependence, and the cosines stay orthogonal."""
    count = scores.shape[1]
    if count < _LEAST_TIMES:
        raise InputError(
            f"HAC errors need at least {_LEAST_TIMES} {unit}s, and there are {count}. On a short "
            "panel, use `cluster` instead."
        )
    df = math.floor(0.4 * math.cbrt(count**2) + 1e-9)
    if count <= _FEW_TIMES:
        projections = _cosines(count, df) @ scores
    else:
        projections = dct(scores, norm="ortho", axis=1)[:, 1 : 1 + df] * math.sqrt(count / df)
    label = f"HAC (cosine), {counted(count, unit)}"
    notes = []
    if df < _FEW_COSINES:
        notes.append(Note(f"{counted(count, unit)} are few for HAC errors, so intervals are wide."))
    return bread._replace(middle=triangles(projections.mT), df=df, label=label, wishart=True), notes


def _with_lags(
    bread: Uncertainty, scores: Floats, times: _Times, lags: int
) -> tuple[Uncertainty, list[Note]]:
    """Newey and West's middle, in which a gap is a run of zeros."""
    if (clock := clock_of(*times)) is None:
        raise InputError(
            "`lags` counts steps of time, and these times are not evenly spaced. Leave out `lags`, "
            "or give `time` as whole numbers."
        )
    steps = clock.steps(times.instants)
    if lags > steps[-1] or len(steps) < 2:
        raise InputError(
            f"lags={lags} needs more times than the data spans ({int(steps[-1]) + 1:,}, in steps "
            f"of {clock}). Use fewer lags, or check `time`."
        )
    gaps = np.diff(steps) - 1
    before = np.flatnonzero(gaps) + 1
    copies = np.insert(np.ones(len(steps)), before, np.minimum(gaps[gaps > 0], lags))
    found = lagged_products(np.insert(scores.mT, before, 0.0, axis=2), copies, lags)
    label, notes = f"HAC (Newey-West), {counted(lags, 'lag')} of {clock}", []
    if 0 < lags <= gaps.min():
        text = f"No two times are within {counted(lags, 'step')} of {clock}, so no rows are paired."
        notes.append(Note(text, warns=True))
    return bread._replace(middle=roots_of(found.products), label=label), notes


def _by_time(
    scoring: Scoring, lags: int | None, source: Source, n: int, rank: int
) -> tuple[Uncertainty, list[Note]]:
    merge = by_field(instants=np.union1d, dated=or_)
    times = source.run(Pass(partial(_read_times, scoring=scoring), merge))
    source = View(source, partial(_clustered_by_time, instants=times.instants))
    ((way, found),) = cluster_scores(source, scoring).items()
    order, bread = np.argsort(found.labels), scoring.bread
    scores = found.sums[:, order]
    if _has_no_variance_somewhere(scores, source, rank):
        with suppress(TooLarge):
            blind = stretched(source, scoring, way, found, 1.0).blind
            bread = bread._replace(blind=blind if len(blind) else None)
    if lags is None:
        bread, notes = _with_cosines(bread, scores, "time")
    else:
        df = len(order) - 1 if len(order) < n else bread.df
        bread, notes = _with_lags(bread._replace(df=df), scores, times, lags)
    if len(order) < n:
        bread = bread._replace(label=bread.label.replace("HAC (", "HAC (Driscoll-Kraay, "))
    return bread, notes


def serial(
    scoring: Scoring, lags: int | None, timed: bool, source: Source, n: int, rank: int
) -> tuple[Uncertainty, list[Note]]:
    """HAC errors of `n` rows, which follow each other in time unless they are `timed`."""
    if timed:
        return _by_time(scoring, lags, source, n, rank)
    if lags is not None and lags >= n:
        raise InputError(f"lags={lags} needs more than the {counted(n, 'row')}. Use fewer lags.")
    bread, small = scoring.bread, small_rows(scoring, source)
    if lags is not None:
        if small:
            windows = window_sums(small.scores.T[None], lags + 1)
            middle, blind = triangles(windows) / math.sqrt(lags + 1), None
        else:
            middle = lagged_middle(scoring, lags, source)
            blind = _decided_by_a_row(scoring, middle, source, rank)
        label = f"HAC (Newey-West), {counted(lags, 'lag')}"
        return bread._replace(middle=middle, label=label, blind=blind), []
    if small:
        return _with_cosines(bread, small.scores[None], "row")
    whitener = whitener_of(scoring)
    needed = 3 * 8 * n * len(whitener) * len(bread.scale)
    require_memory(needed, f"HAC on {counted(n, 'row')}", "Give `lags`, or `time`.")
    series = source.run(Pass(partial(_read_series, scoring=scoring), add, same_order=True))
    scores = np.concatenate(series).swapaxes(0, 1) @ whitener
    bread = bread._replace(blind=_decided_by_a_row(scoring, scores, source, rank))
    return _with_cosines(bread, scores, "row")
