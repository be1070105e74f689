"""Sums of products of per-row scores: alone, within groups, or over neighbouring rows."""

from typing import NamedTuple

import numpy as np

from leastwise.passes.block import Array, Floats
from leastwise.passes.jit import kernel


class GroupSums(NamedTuple):
    """The sum of the scores in each group: `sums[g]` belongs to `groups[g]`, which ascend."""

    groups: Array
    sums: Floats


@kernel
def add_to_groups(sums: Floats, places: Array, scores: Floats) -> None:
    """sums[places[i]] += scores[:, i], for each i whose place is not negative."""
    for i in range(places.shape[0]):
        if places[i] >= 0:
            for j in range(scores.shape[0]):
                sums[places[i], j] += scores[j, i]


def merge_group_sums(first: GroupSums, second: GroupSums) -> GroupSums:
    """The sums over both sets of rows."""
    both = np.sort(np.concatenate([first.groups, second.groups]), kind="stable")
    groups = both[np.r_[True, both[1:] != both[:-1]][: len(both)]]
    sums = np.zeros((len(groups), *first.sums.shape[1:]))
    sums[np.searchsorted(groups, first.groups)] = first.sums
    sums[np.searchsorted(groups, second.groups)] += second.sums
    return GroupSums(groups, sums)


class LaggedProducts(NamedTuple):
    """Σ (1 - |s - t| / (lags + 1)) uₛuₜᵀ over rows within `lags` of each other.

    The first and last `lags` scores are kept, to be paired with those of neighbouring blocks.
    Scores have shape (targets, width, rows).
    """

    lags: int
    products: Floats
    head: Floats
    tail: Floats


def _window_products(scores: Floats, lags: int) -> Floats:
    # Two rows d apart share lags + 1 - d windows of lags + 1 rows: Bartlett's weights.
    rows = scores.shape[2]
    running = np.zeros((*scores.shape[:2], rows + lags))
    np.cumsum(scores, axis=2, out=running[:, :, :rows])
    if rows:
        running[:, :, rows:] = running[:, :, rows - 1 : rows]
    running[:, :, lags + 1 :] -= running[:, :, : max(rows - 1, 0)].copy()
    return np.array([windows @ windows.T for windows in running]) / (lags + 1)


def _edges(head: Floats, tail: Floats, lags: int) -> tuple[Floats, Floats]:
    return head[:, :, :lags].copy(), tail[:, :, max(tail.shape[2] - lags, 0) :].copy()


def lagged_products(scores: Floats, lags: int) -> LaggedProducts:
    """The products within one run of rows."""
    return LaggedProducts(lags, _window_products(scores, lags), *_edges(scores, scores, lags))


def merge_lagged_products(first: LaggedProducts, second: LaggedProducts) -> LaggedProducts:
    """The products of two runs, one straight after the other."""
    lags = first.lags
    seam = _window_products(np.dstack([first.tail, second.head]), lags)
    across = seam - _window_products(first.tail, lags) - _window_products(second.head, lags)
    head, tail = np.dstack([first.head, second.head]), np.dstack([first.tail, second.tail])
    return LaggedProducts(
        lags, first.products + second.products + across, *_edges(head, tail, lags)
    )
