"""HAC errors: the scores of the rows that share a time are summed, and make one series uₜ.

On a panel that is Driscoll and Kraay's method. With `lags`, the middle is Newey and West's. Without,
it is the estimator of `cosines`.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import add, or_
from typing import NamedTuple

import numpy as np

from leastwise.covariance.cosines import cosine_errors
from leastwise.covariance.groups import cluster_scores
from leastwise.covariance.independent import independent_middle
from leastwise.covariance.jackknife import TooLarge, stretched
from leastwise.covariance.scoring import Scoring, roots_of, scored_chunks, triangles, whitener_of
from leastwise.covariance.small import small_rows
from leastwise.covariance.time import lagged_middle, lagged_products, window_sums
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source, by_field
from leastwise.rows.clock import clock_of, instants_in, is_dated
from leastwise.rows.demeaning import DUMMIES
from leastwise.rows.views import View
from leastwise.support.errors import InputError, Note, counted
from leastwise.support.limits import require_memory

# A panel, or a model with more terms, keeps even a slight adjustment of its cosines. Otherwise its
# errors could depend on whether a category was given as dummies or as effects.
_FEW_TERMS = 6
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


def _in_bins(block: Block, bins: Array) -> Block:
    """The block with each row's bin of time as its one cluster."""
    dummies = {DUMMIES: block.groupings[DUMMIES]} if DUMMIES in block.groupings else {}
    return replace(block, groupings={"cluster": bins, **dummies})


def _binned_by_time(block: Block, edges: Array) -> Block:
    """`edges` are the first instants of the bins after the first."""
    own = instants_in(block)
    assert own is not None
    return _in_bins(block, np.searchsorted(edges, own, side="right"))


def _binned_in_turn(block: Block, edges: Array, earlier: Array) -> Block:
    """Each bin after the first starts in a row of `edges`, after so many `earlier` copies of it."""
    rows = np.arange(block.rows)
    if block.weighting is None or block.counts is None:
        return _in_bins(block, np.searchsorted(edges, block.start + rows, side="right"))
    first, last = np.searchsorted(edges, [block.start, block.start + block.rows])
    cut = edges[first:last] - block.start  # Such a row is parted, and so is its weight.
    rows = np.insert(rows, cut + 1, cut)
    starts = np.insert(np.zeros(block.rows), cut + 1, earlier[first:last])
    copies, is_later = block.copies()[rows], np.diff(rows, prepend=-1) == 0
    ends = np.where(np.roll(is_later, -1), np.roll(starts, -1), copies)
    parted = block.take(rows).reweighted(block.weighting.loss[rows] * ((ends - starts) / copies))
    parted.groupings = {name: own[rows] for name, own in block.groupings.items()}
    return _in_bins(parted, first + np.cumsum(is_later))


def _read_series(block: Block, scoring: Scoring) -> list[tuple[Floats, Array, Array]]:
    """The rows that are fitted: the scores of one copy, in the shape (rows, targets, terms), the
    rows' numbers and their counts."""
    found = []
    for chunk in scored_chunks(block, scoring):
        rows = np.flatnonzero(chunk.weights > 0)
        copies = np.broadcast_to(chunk.counts, chunk.weights.shape)[rows].astype(np.intp)
        scores = np.moveaxis(chunk.scores(1 / chunk.counts), 2, 0)[rows]
        found.append((scores, block.start + chunk.rows.start + rows, copies))
    return found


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

    def binning(starts: Array | slice) -> Callable[[Block], Block]:
        return partial(_binned_by_time, edges=times.instants[starts])

    by_time = View(source, binning(slice(1, None)))
    ((way, found),) = cluster_scores(by_time, scoring).items()
    order, bread = np.argsort(found.labels), scoring.bread
    scores, is_panel = found.sums[:, order], len(order) < n
    if _has_no_variance_somewhere(scores, source, rank):
        with suppress(TooLarge):
            blind = stretched(by_time, scoring, way, found, 1.0).blind
            bread = bread._replace(blind=blind if len(blind) else None)
    if lags is None:
        timing = binning, rank <= _FEW_TERMS and not is_panel
        bread, notes = cosine_errors(scoring._replace(bread=bread), scores, "time", source, *timing)
    else:
        df = len(order) - 1 if is_panel else bread.df
        bread, notes = _with_lags(bread._replace(df=df), scores, times, lags)
    if is_panel:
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
    bread = scoring.bread
    if lags is not None:
        if small := small_rows(scoring, source):
            windows = window_sums(small.scores.T[None], lags + 1)
            middle, blind = triangles(windows) / math.sqrt(lags + 1), None
        else:
            middle = lagged_middle(scoring, lags, source)
            blind = _decided_by_a_row(scoring, middle, source, rank)
        label = f"HAC (Newey-West), {counted(lags, 'lag')}"
        return bread._replace(middle=middle, label=label, blind=blind), []
    whitener = whitener_of(scoring)
    needed = 3 * 8 * max(n, min(n, source.rows) * len(whitener) * len(bread.scale))
    require_memory(needed, f"HAC on {counted(n, 'row')}", "Give `lags`, or `time`.")
    series = source.run(Pass(partial(_read_series, scoring=scoring), add, same_order=True))
    scores, rows, copies = map(np.concatenate, zip(*series, strict=True))
    scores, before = scores.swapaxes(0, 1) @ whitener, np.cumsum(copies) - copies

    def binning(starts: Array) -> Callable[[Block], Block]:
        places = np.searchsorted(before, starts, side="right") - 1
        return partial(_binned_in_turn, edges=rows[places], earlier=starts - before[places])

    bread = bread._replace(blind=_decided_by_a_row(scoring, scores, source, rank))
    scoring = scoring._replace(bread=bread)
    return cosine_errors(scoring, scores, "row", source, binning, rank <= _FEW_TERMS, copies)
