"""What leaving out each cluster would do to a fit.

In whitened terms a cluster has the score s = Σ w·r·z and the leverage M = Σ w·zzᵀ. Without it the
coefficients would move by (I - M)⁻¹s, which is the jackknife. CR2 takes (I - M)^-½ s instead.
Few clusters are solved one by one. Among many, most have little leverage, and a short series in M
serves them: each of its terms is one pass, and no M is formed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.covariance.groups import GroupSums, Way, cluster_leverages, leverage_images
from leastwise.covariance.scoring import Scoring
from leastwise.covariance.stretching import Batch, leverages_of, solved
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import Numbering
from leastwise.linalg.degrees import Degrees
from leastwise.rows.block import Source

# M is formed for every cluster up to this many values in all, and always for this many clusters.
_EXACT_CELLS, _EXACT_CLUSTERS = 2**18, 64
# Past that, it is formed where its trace exceeds this, and for a sample of this many others.
_HEAVY, _SAMPLED = 0.05, 256
_MOST_CELLS = 2**25
# The series stops once its next term must be below this share of the whole.
_NEGLIGIBLE = 1e-6
# A direction with this much leverage is decided by that cluster alone.
_ALONE = 1 - 1e-8
_FEW_TERMS = 12  # Up to here, forming M is quicker than gathering even a few rows.


class TooLarge(Exception):
    """The clusters of high leverage have too many terms to be solved."""


class Stretched(NamedTuple):
    """The clusters' stretched scores, and the directions that one of them decides, as rows. Under
    classical noise, the scores' sum of squares would average `bias` in place of I."""

    scores: Floats
    bias: Floats
    degrees: Degrees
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
        kept = heavy if len(heavy) else light[:1]  # The effects may have left no term.
        return kept, np.ones(len(kept))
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


def _solved_in_full(clusters: GroupSums) -> bool:
    """Whether every cluster's M is formed. The series saves nothing if most of them are heavy."""
    _, count, terms = clusters.sums.shape
    if count <= max(_EXACT_CELLS // terms**2, _EXACT_CLUSTERS):
        return True
    return count * _HEAVY < terms and count * terms**2 <= _MOST_CELLS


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
    if _solved_in_full(clusters):
        scores, kept, shares = clusters.sums.copy(), np.arange(count), np.ones(count)
    else:
        scores, traces = _series(source, scoring, way, clusters, power)
        kept, shares = _sample(traces, terms)
    if len(kept) * terms**2 > _MOST_CELLS:
        raise TooLarge
    labels, sums = clusters.labels[kept], clusters.sums.take(kept, axis=1)
    by_rows = not refit and terms > _FEW_TERMS and source.rows <= terms * count
    batches = cluster_leverages(source, scoring, way, labels, by_rows)
    solve = partial(solved, shares=shares, power=power, full=min(_ALONE, scoring.bread.full_leverage))
    parts, bias = solve(batches, sums), np.eye(terms)
    degrees = Degrees(partial(leverages_of, [own.clusters for own in parts], shares, power, count))
    if refit:
        (batch,) = batches
        places = np.flatnonzero(np.linalg.eigvalsh(batch.matrices)[:, -1] > refit.above)
        if len(places):
            true = batch.matrices.copy()
            true[places], sums[:, places] = refit.find(labels[places])
            # The true M add up to more than I, by what the effects take from each cluster.
            bias += np.tensordot(shares, true - batch.matrices, 1)
            parts = solve([Batch(batch.places, true)], sums)
    for own in parts:
        scores[:, kept[own.clusters.places]] = own.scores
        bias += own.excess
    return Stretched(scores, bias, degrees, np.concatenate([own.blind for own in parts]))
