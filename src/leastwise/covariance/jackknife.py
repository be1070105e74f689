"""What leaving out each cluster would do to a fit.

In whitened terms a cluster has the score s = Σ w·r·z and the leverage M = Σ w·zzᵀ. Without it the
coefficients would move by (I - M)⁻¹s, which is the jackknife. CR2 takes (I - M)^-½ s instead.
Few clusters are solved one by one. Among many, most have little leverage, and a short series in M
serves them: each of its terms is one pass, and no M is formed.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.covariance.clusterleverage import cluster_leverages, leverage_images
from leastwise.covariance.groups import GroupSums, Way
from leastwise.covariance.scoring import Scoring, identity
from leastwise.covariance.stretching import (
    Batch,
    Solved,
    Spectra,
    inverted,
    leverages_of,
    solved,
    spectra_of,
)
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import Numbering
from leastwise.linalg.degrees import Degrees, Leverages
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
# A cluster with this much leverage leaves some contrast few degrees of freedom, and then a small error
# in those moves its interval. Up to this many such clusters are refitted.
_SWAYING, _MOST_SWAYING = 0.08, 12
_TIE = 1e-6  # Relative.
# The further directions that refitted clusters may share, as far as this many values allow.
_JOINED_DIRECTIONS, _JOINED_CELLS = (16, 128), 2**20
# What a cluster decides of the dummies alone has no more than this much of the terms in it.
_UNTOUCHED = 1e-7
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


class LeftOut(NamedTuple):
    """Some clusters' M and s, along the terms and then some further directions. `rest` is what each
    M among the terms still lacks, for want of more such directions."""

    matrices: Floats
    sums: Floats
    rest: Floats


class Refit(NamedTuple):
    """For rows that show only part of the leverage. `find` takes some clusters' labels and M, and the
    most further directions to give. It is needed for the `chosen` ones, and where M has an eigenvalue
    over `above`, besides the few that most sway some contrast."""

    chosen: Array
    above: float
    find: Callable[[Array, Floats, int], LeftOut]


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


def _are_few(count: int, terms: int) -> bool:
    return count <= max(_EXACT_CELLS // terms**2, _EXACT_CLUSTERS)


def are_heavy(count: int, terms: int) -> bool:
    """Whether the average cluster is too heavy for the series, and yet every M can be formed."""
    return count * _HEAVY < terms and count * terms**2 <= _MOST_CELLS


def are_all_formed(count: int, terms: int) -> bool:
    """Whether every cluster is solved by itself, and none by the series."""
    return _are_few(count, terms) or are_heavy(count, terms)


def are_too_large(traces: Floats, terms: int) -> bool:
    """Whether the M that must be formed are too large, given the least that their `traces` can be."""
    formed = max(int(np.count_nonzero(traces > _HEAVY)), min(len(traces), _EXACT_CLUSTERS))
    return formed * terms**2 > _MOST_CELLS


def highest(values: Floats, count: int) -> Array:
    """Which values are among the `count` highest. Those that tie for the last place, as in a
    balanced panel, are all left out, so that the order of the rows plays no part."""
    if values.size <= count:
        return np.ones(values.shape, bool)
    return values > np.sort(values, axis=None)[-count - 1] * (1 + _TIE)


def among_terms(
    scores: Floats, bias: Floats, blind: Floats, terms: int
) -> tuple[Floats, Floats, Floats]:
    """What concerns the first `terms`, where those of fixed effects follow them."""
    touching = np.abs(blind[:, :terms]).max(axis=1) > _UNTOUCHED
    return scores[:, :, :terms], bias[:terms, :terms], blind[touching, :terms]


def _to_refit(batches: list[Batch], refit: Refit) -> Array:
    tops = np.zeros(sum(len(batch.places) for batch in batches))
    for batch in batches:
        products = batch.products()
        # No eigenvalue exceeds this norm, which rules out most clusters at little cost.
        near = np.einsum("gab,gab->g", products, products) > min(refit.above, _SWAYING) ** 2
        tops[batch.places[near]] = np.linalg.eigvalsh(products[near])[:, -1]
    return (tops > refit.above) | (highest(tops, _MOST_SWAYING) & (tops > _SWAYING))


def _refitted(found: LeftOut, places: Array, shares: Floats, power: float, full: float) -> Solved:
    """The clusters at some `places`. Degrees of freedom take all the M to add up to I, and so go
    without the `rest`."""
    terms, whole = found.rest.shape[1], found.matrices.copy()
    whole[:, :terms, :terms] += found.rest
    every = np.arange(len(places))
    parts = solved([Batch(every, whole)], found.sums, shares, power, full)
    scores, excess, blind = _gathered(parts, np.empty(found.sums.shape), every)
    scores, excess, blind = among_terms(scores, excess, blind, terms)
    _, values, axes = spectra_of(Batch(places, found.matrices))
    spectra = Spectra(places, values[:, -2 * terms :], axes[:, :, -2 * terms :])  # Its rank.
    return Solved(spectra, scores, excess + found.rest.sum(axis=0), blind)


def _gathered(parts: list[Solved], scores: Floats, kept: Array) -> tuple[Floats, Floats, Floats]:
    """Write the scores of the clusters that were `kept` to be solved among those of all. Returns
    those, with the parts' excess and blind directions."""
    for own in parts:
        scores[:, kept[own.clusters.places]] = own.scores
    excess = reduce(add, (own.excess for own in parts))
    return scores, excess, np.concatenate([own.blind for own in parts])


def leverages_of_all(matrices: Floats, power: float, full: float) -> Leverages:
    """What gives the degrees of freedom, from every cluster's M."""
    count = len(matrices)
    return leverages_of([Batch(np.arange(count), matrices)], np.ones(count), power, full, count)


def stretched_by(matrices: Floats, sums: Floats, power: float, scoring: Scoring) -> Stretched:
    """`stretched`, given every cluster's M and s."""
    (count, terms, _), full = matrices.shape, min(_ALONE, scoring.bread.full_leverage)
    if found := inverted(matrices, np.ascontiguousarray(sums), power, full):
        degrees = Degrees(partial(leverages_of_all, matrices, power, full))
        return Stretched(found[0], found[1], degrees, np.empty((0, terms)))
    every, shares = np.arange(count), np.ones(count)
    parts = solved([Batch(every, matrices)], sums, shares, power, full)
    clusters = [own.clusters for own in parts]
    if not _are_few(count, terms):
        kept, shares = _sample(np.einsum("gaa->g", matrices), terms)
        clusters = [Batch(np.arange(len(kept)), matrices[kept])]
    degrees = Degrees(partial(leverages_of, clusters, shares, power, full, count))
    scores, excess, blind = _gathered(parts, np.empty(sums.shape), every)
    return Stretched(scores, identity(terms) + excess, degrees, blind)


def stretched(
    source: Source,
    scoring: Scoring,
    way: Way,
    clusters: GroupSums,
    power: float,
    refit: Refit | None = None,
) -> Stretched:
    """(I - M)^-power s for each cluster."""
    if clusters.leverages is not None:
        return stretched_by(clusters.leverages, clusters.sums, power, scoring)
    (_, count, terms), full = clusters.sums.shape, min(_ALONE, scoring.bread.full_leverage)
    if are_all_formed(count, terms):
        scores, kept, shares = np.empty(clusters.sums.shape), np.arange(count), np.ones(count)
    else:
        scores, traces = _series(source, scoring, way, clusters, power)
        kept, shares = _sample(traces, terms)
    if len(kept) * terms**2 > _MOST_CELLS:
        raise TooLarge
    labels, sums = clusters.labels[kept], clusters.sums.take(kept, axis=1)
    by_rows = terms > _FEW_TERMS and source.rows <= terms * count
    batches = cluster_leverages(source, scoring, way, labels, by_rows)
    parts = []
    if refit and (wanted := refit.chosen[kept] | _to_refit(batches, refit)).any():
        chosen = [batch.only(wanted[batch.places]) for batch in batches]
        places = np.concatenate([batch.places for batch in chosen])
        matrices = np.concatenate([batch.squares() for batch in chosen])
        most = int(np.clip(_JOINED_CELLS // (len(kept) * terms), *_JOINED_DIRECTIONS))
        found = refit.find(labels[places], matrices, most)
        parts.append(_refitted(found, places, shares[places], power, full))
        batches = [
            own for batch in batches if len((own := batch.only(~wanted[batch.places])).places)
        ]
    parts += solved(batches, sums, shares, power, full)
    later = partial(leverages_of, [own.clusters for own in parts], shares, power, full, count)
    scores, excess, blind = _gathered(parts, scores, kept)
    return Stretched(scores, identity(terms) + excess, Degrees(later), blind)
