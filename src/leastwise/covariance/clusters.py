"""The middle of the sandwich for clusters, whose rows' scores are summed before they are squared."""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from leastwise.covariance.scoring import Scoring, pulls_of, scored_chunks, triangles, whitener_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.panel import kept_rows
from leastwise.rows.sparse import SparseRows, sparse_rows
from leastwise.rows.transform import centred_sparse
from leastwise.support.errors import InputError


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


def _sparse_sums(rows: SparseRows, places: Array, pulls: Floats, bread: Uncertainty) -> Floats:
    """Each group's scores, shape (groups, targets, width), centred after they are summed."""
    (matrix, centre) = centred_sparse(rows, bread.origin, bread.mean)
    count = len(bread.inverse.root)
    kept, shape = np.flatnonzero(places >= 0), (places.max(initial=-1) + 1, len(places))
    sums = np.empty((shape[0], len(pulls), 1 + count))
    for t, pull in enumerate(pulls):
        members = csr_array((pull[kept], (places[kept], kept)), shape)
        totals = members.sum(axis=1)
        centred = (members @ matrix).toarray() - np.outer(totals, centre)
        sums[:, t, 0] = totals * bread.level_root
        sums[:, t, 1:] = centred[:, :count] / bread.inverse.norms[:count]
    return sums


def _read_clusters(block: Block, scoring: Scoring) -> GroupSums:
    assert block.groups is not None
    kept, places = kept_rows(block), np.full(block.rows, -1)
    groups, places[kept] = np.unique(block.groups[kept], return_inverse=True)
    if not scoring.whitened and (sparse := sparse_rows(block)) is not None:
        return GroupSums(
            groups, _sparse_sums(sparse, places, pulls_of(block, scoring), scoring.bread)
        )
    sums = np.empty(0)
    for chunk in scored_chunks(block, scoring):
        scores = chunk.scores()
        if not chunk.rows.start:
            sums = np.zeros((len(groups), *scores.shape[:2]))
        flat = sums.reshape(len(groups), scores.shape[0] * scores.shape[1])
        add_to_groups(flat, places[chunk.rows], scores.reshape(flat.shape[1], -1))
    return GroupSums(groups, sums)


def cluster_middle(scoring: Scoring, source: Source) -> tuple[Floats, int]:
    groups, sums = source.run(Pass(partial(_read_clusters, scoring=scoring), merge_group_sums))
    if len(groups) < 2:
        raise InputError(
            "`cluster` has one value in the rows used, and clustered errors need at least two. "
            "Cluster by a finer grouping."
        )
    return triangles(sums.transpose(1, 2, 0)) @ whitener_of(scoring), len(groups)
