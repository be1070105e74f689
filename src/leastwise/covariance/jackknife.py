"""What leaving out each cluster would do to a fit.

In whitened terms a cluster has the score s = Σ w·r·z and the leverage M = Σ w·zzᵀ. Without it the
coefficients would move by (I - M)⁻¹s, which is the jackknife. CR2 takes (I - M)^-½ s instead.
Few clusters are solved one by one. Among many, most have little leverage, and a short series in M
serves them: each of its terms is one pass, and no M is formed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from leastwise.covariance.groups import (
    GroupSums,
    Way,
    cluster_leverages,
    cluster_members,
    leverage_images,
)
from leastwise.covariance.scoring import Scoring
from leastwise.data.sources import is_in_memory
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import Numbering
from leastwise.linalg.degrees import Leverages
from leastwise.rows.block import Source
from leastwise.support.threads import map_in_order

# M is formed for every cluster up to this many values in all, and always for this many clusters.
_EXACT_CELLS, _EXACT_CLUSTERS = 2**18, 64
# Past that, it is formed where its trace exceeds this, and for a sample of this many others.
_HEAVY, _SAMPLED = 0.05, 256
_MOST_CELLS = 2**25
# The series stops once its next term must be below this share of the whole.
_NEGLIGIBLE = 1e-6
# A direction whose leverage is this near one is decided by that cluster alone.
_ALONE = 1e-8
_ROUNDING = 1e-13  # As a share of the largest leverage.
_FEW_ROWS = 0.75  # Clusters with up to this many rows for each term are solved by their rows.
_BATCH_CELLS = 2**15  # Of the matrices that one thread decomposes at a time.


class TooLarge(Exception):
    """The clusters of high leverage have too many terms to be solved."""


class Stretched(NamedTuple):
    """The clusters' stretched scores, and the directions that one of them decides, as rows."""

    scores: Floats
    leverages: Leverages
    blind: Floats


class Refit(NamedTuple):
    """For rows that show only part of the leverage: what finds the true M and s of some clusters,
    by their labels, and the eigenvalue of M above which that is needed."""

    above: float
    find: Callable[[Array], tuple[Floats, Floats]]


def _sample(traces: Floats, terms: int) -> tuple[Array, Floats]:
    """The heavy clusters and a spread of the others, with how many each stands for. They are
    picked by leverage alone, so neither labels nor the order of rows matter."""
    heavy, light = np.flatnonzero(traces > _HEAVY), np.flatnonzero(traces <= _HEAVY)
    if not traces[light].any():
        return heavy, np.ones(len(heavy))
    light = light[np.argsort(traces[light])]
    count = min(_SAMPLED, max(_EXACT_CELLS // terms**2, _EXACT_CLUSTERS))
    running = np.cumsum(traces[light])
    step = running[-1] / count
    places, times = np.unique(
        np.searchsorted(running, (np.arange(count) + 0.5) * step), return_counts=True
    )
    shares = times * step / traces[light[places]]
    return np.concatenate([heavy, light[places]]), np.concatenate([np.ones(len(heavy)), shares])


def _series(
    source: Source, scoring: Scoring, way: Way, clusters: GroupSums, power: float
) -> tuple[Floats, Floats]:
    """The binomial series of (I - M)^-power s for the light clusters, and every M's trace."""
    numbering, total = Numbering(clusters.labels), clusters.sums.copy()
    term, traces = leverage_images(source, scoring, way, numbering, clusters.sums, traces=True)
    light, order = np.where(traces > _HEAVY, 0.0, traces), 1
    allowed = _NEGLIGIBLE**2 * np.einsum("tgj,tgj->t", total, total)
    while True:
        term *= (power + order - 1) / order
        total += term
        if not (np.einsum("tgj,tgj->tg", term, term) @ light**2 > allowed).any():
            return total, traces
        term, _ = leverage_images(source, scoring, way, numbering, term, traces=False)
        order += 1


def _decomposed(matrices: Floats) -> tuple[Floats, Floats]:
    if matrices.size < _BATCH_CELLS:
        return np.linalg.eigh(matrices)
    batches = np.array_split(matrices, min(matrices.size // _BATCH_CELLS + 1, len(matrices)))
    values, axes = zip(*map_in_order(np.linalg.eigh, batches), strict=True)
    return np.concatenate(values), np.concatenate(axes)


def _decomposed_by_rows(members: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues and axes of each M = ZᵀZ that are not null, from the smaller ZZᵀ."""
    values, turns = _decomposed(members @ members.mT)
    values[values < _ROUNDING * values[:, -1:]] = 0.0
    turns /= np.sqrt(np.where(values > 0, values, np.inf))[:, None]
    return values, members.mT @ turns


def stretched(
    source: Source,
    scoring: Scoring,
    way: Way,
    clusters: GroupSums,
    power: float,
    refit: Refit | None = None,
) -> Stretched:
    """(I - M)^-power s for each cluster."""
    _, count, terms = clusters.sums.shape
    if count <= max(_EXACT_CELLS // terms**2, _EXACT_CLUSTERS):
        scores, kept, shares = clusters.sums.copy(), np.arange(count), np.ones(count)
    else:
        scores, traces = _series(source, scoring, way, clusters, power)
        kept, shares = _sample(traces, terms)
    if len(kept) * terms**2 > _MOST_CELLS:
        raise TooLarge
    labels, members, most = clusters.labels[kept], None, _FEW_ROWS * terms
    if len(kept) and not refit and is_in_memory(source) and source.rows <= most * count:
        members = cluster_members(source, scoring, way, labels, most)
    if members is None:
        values, axes = _decomposed(cluster_leverages(source, scoring, way, labels))
    else:
        values, axes = _decomposed_by_rows(members)
    sums = clusters.sums[:, kept]
    if refit and (doubtful := values.max(axis=1) > refit.above).any():
        matrices, sums[:, doubtful] = refit.find(clusters.labels[kept[doubtful]])
        values[doubtful], axes[doubtful] = _decomposed(matrices)
    alone = values > min(1 - _ALONE, scoring.bread.full_leverage)
    values = np.where(alone, 0.0, np.maximum(values, 0.0))  # The score there is zero.
    parts = np.einsum("tga,gab->tgb", sums, axes) * ((1 - values) ** -power - 1)
    scores[:, kept] = sums + np.einsum("tgb,gab->tga", parts, axes)
    # A cluster has no more axes with leverage than it has rows, and only those need be kept.
    largest = values.max(axis=0)
    used = largest >= _ROUNDING * largest.max()
    leverages = Leverages(values.compress(used, -1), axes.compress(used, -1), shares, power, count)
    return Stretched(scores, leverages, axes.mT[alone])
