"""The middle of the sandwich for a series, in which the scores of neighbouring rows are paired."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from leastwise.covariance.scoring import Chunk, Scoring, roots_of, scored_chunks, whitener_of
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel
from leastwise.rows.block import Block, Pass, Source


class Runs(NamedTuple):
    """A series in which score i, `scores[:, :, i]`, comes `copies[i]` times in a row."""

    scores: Floats  # (targets, width, runs)
    copies: Floats

    def part(self, chosen: slice) -> Runs:
        return Runs(self.scores[:, :, chosen].copy(), self.copies[chosen].copy())

    def then(self, later: Runs) -> Runs:
        return Runs(np.dstack([self.scores, later.scores]), np.append(self.copies, later.copies))


class LaggedProducts(NamedTuple):
    """Σ (1 - |s - t| / (lags + 1)) uₛuₜᵀ over rows within `lags` of each other.

    The first and last `lags` runs are kept, to be paired with those of neighbouring blocks.
    """

    lags: int
    products: Floats
    head: Runs
    tail: Runs


def _outer_sums(columns: Floats) -> Floats:
    return np.array([own @ own.T for own in columns])


@kernel
def _write_windows(scores: Floats, window: int, out: Floats) -> None:
    rows = scores.shape[2]
    for t in range(scores.shape[0]):
        for j in range(scores.shape[1]):
            entered = left = 0.0
            for i in range(out.shape[2]):
                entered += scores[t, j, i] if i < rows else 0.0
                left += scores[t, j, i - window] if i >= window else 0.0
                out[t, j, i] = entered - left


def window_sums(scores: Floats, window: int) -> Floats:
    """The sum of the scores in each window that holds some, where each score comes once."""
    sums = np.empty((*scores.shape[:2], scores.shape[2] + window - 1))
    _write_windows(np.ascontiguousarray(scores), window, sums)
    return sums


def _windows_of_runs(runs: Runs, window: int) -> Floats:
    """Two columns for each run and end of the window, with the same Σ vvᵀ as all the windows' sums.

    While neither end of the window changes run, its sum moves by a constant step d. Then n sums
    whose mean is m have Σ vvᵀ = n·mmᵀ + n(n² - 1)/12·ddᵀ.
    """
    edges = np.append(0.0, np.cumsum(runs.copies))
    turns = np.union1d(edges, edges + window)
    lengths = np.diff(turns)
    scores = np.pad(runs.scores, ((0, 0), (0, 0), (1, 1)))  # Zeros lie before and after the series.
    entering = scores[:, :, np.searchsorted(edges, turns[:-1], side="right")]
    leaving = scores[:, :, np.searchsorted(edges + window, turns[:-1], side="right")]
    steps = entering - leaving
    means = np.cumsum(steps * lengths, axis=2) - steps * ((lengths - 1) / 2)
    return np.dstack([means * np.sqrt(lengths), steps * np.sqrt(lengths * (lengths**2 - 1) / 12)])


def _window_products(runs: Runs, lags: int) -> Floats:
    # Two rows d apart share lags + 1 - d windows of lags + 1 rows: Bartlett's weights.
    window = lags + 1
    if len(runs.copies) >= max(lags, 1) and (runs.copies == 1).all():
        return _outer_sums(window_sums(runs.scores, window)) / window
    return _outer_sums(_windows_of_runs(runs, window)) / window


def _ends(head: Runs, tail: Runs, lags: int) -> tuple[Runs, Runs]:
    return head.part(slice(lags)), tail.part(slice(max(len(tail.copies) - lags, 0), None))


def lagged_products(scores: Floats, copies: Floats, lags: int) -> LaggedProducts:
    """The products within neighbouring rows, each of which is repeated `copies` times."""
    if not copies.all():
        scores, copies = scores[:, :, copies > 0], copies[copies > 0]
    # Each copy past a whole window adds one window that holds nothing else. Adding those apart
    # keeps huge counts from drowning their neighbours at the seams.
    runs = Runs(scores, np.minimum(copies, lags + 1))
    products = _window_products(runs, lags)
    if (further := copies - runs.copies).any():
        products += _outer_sums(scores * np.sqrt(further * (lags + 1)))
    return LaggedProducts(lags, products, *_ends(runs, runs, lags))


def merge_lagged_products(first: LaggedProducts, second: LaggedProducts) -> LaggedProducts:
    """The products of two sets of rows, one straight after the other."""
    lags = first.lags
    seam = _window_products(first.tail.then(second.head), lags)
    across = seam - _window_products(first.tail, lags) - _window_products(second.head, lags)
    ends = _ends(first.head.then(second.head), first.tail.then(second.tail), lags)
    return LaggedProducts(lags, first.products + second.products + across, *ends)


def _read_lagged(block: Block, scoring: Scoring, lags: int) -> LaggedProducts:
    def products(chunk: Chunk) -> LaggedProducts:
        copies = np.where(chunk.weights > 0, chunk.counts, 0.0)
        return lagged_products(chunk.scores(1 / chunk.counts), copies, lags)

    # Long chunks have few seams, each of which costs as much as 4·lags rows.
    scored = scored_chunks(block, scoring, min(8 * lags, block.rows))
    return reduce(merge_lagged_products, map(products, scored))


def lagged_middle(scoring: Scoring, lags: int, source: Source) -> Floats:
    """For each target, F with FᵀF equal to Newey and West's sum, at any rank."""
    reader, whitener = partial(_read_lagged, scoring=scoring, lags=lags), whitener_of(scoring)
    products = source.run(Pass(reader, merge_lagged_products, same_order=True)).products
    return roots_of(whitener.T @ products @ whitener)
