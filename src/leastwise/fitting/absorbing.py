"""From a fit of rows whose fixed effects were taken out, to the fit of the rows as they were given."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.conditioning import random_probe
from leastwise.linalg.effects.dummies import MOST_FACTORED, Dummies
from leastwise.linalg.effects.schur import reciprocals
from leastwise.linalg.effects.within import Removed, Within
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.effects import Effects, FittedEffect
from leastwise.results.record import called
from leastwise.results.solution import Solution
from leastwise.results.statistics import UNSEEN
from leastwise.rows.checksums import checksums_pass
from leastwise.rows.residuals import Plane
from leastwise.support.errors import Note, counted, listing

# A new row is not determined if it misses a relation among the fitted ones by this share of a
# column's spread, and by this many of its roundings.
_MISS, _MISSED_ROUNDINGS = 1e-6, 1000.0
# Takes a span's probe, which counts roundings for a row of unit length, to about that share.
_SPAN_SLACK = 1e4
_TINY = 1e-100
# Values that were stored in single precision, or written to six digits, are rounded by this share.
_HARDLY_VARIES = 1e-6


def _free_slopes(solution: Solution, within: Within, columns: Array, absorbed: Array) -> Floats:
    """A random change in the slopes that the effects can make up for in every fitted row."""
    root, removed = math.sqrt(solution.tally.weight), within.removed
    free = np.zeros(solution.plane.slopes.shape[1])
    if solution.span is not None:
        free += solution.span.probes[0, 1:] * (root / _SPAN_SLACK)
    if len(absorbed):
        slack = np.maximum(_MISS * removed.variation, _MISSED_ROUNDINGS * removed.rounding)
        slack = np.maximum(slack[columns[absorbed]] / root, _TINY)
        free[absorbed] = (1 + np.abs(random_probe(len(absorbed)))) / slack
    return free


def _centre(dummies: Dummies, values: Floats) -> None:
    """Give each later effect a mean of zero in each set of levels that it forms with the first."""
    first, *later = dummies.places
    for place in later:
        of_first, own = (sets + 1 for sets in dummies.connected(first, place))
        size, weights = max(of_first.max(), own.max()) + 1, dummies.links.diagonal[place.levels]
        shares = weights * reciprocals(np.bincount(own, weights, size))[own]
        for column in values.T[:-1]:
            means = np.bincount(own, shares * column[place.levels], size)
            column[place.levels] -= means[own]
            column[first.levels] += means[of_first]


def _by_level(dummies: Dummies, values: Floats) -> Iterator[FittedEffect]:
    """The effects' values, for their levels that have rows, in the units of their own columns."""
    each = zip(dummies.effects, dummies.levels, dummies.places, dummies.slopes, strict=True)
    for effect, (numbered, labels), place, slopes in each:
        alive = np.flatnonzero(dummies.links.diagonal[place.levels])
        own = values[place.start : place.stop].reshape(-1, place.count, values.shape[1])
        own = own.take(alive, axis=1).swapaxes(0, 1)
        cells = alive if len(labels) == 1 else numbered.index.keys[alive]
        centre, loose = np.empty((len(alive), 0)), alive[:0]
        if slopes is not None:
            centre, level = slopes.centre[alive], own[:, 0]
            own = slopes.basis[alive].mT @ own[:, 1:]
            own[:, 0] += level
            own[:, :, -1] += random_probe(place.slopes) @ slopes.loose[alive] / _MISS
            loose = np.flatnonzero(slopes.loose[alive].any(axis=(1, 2)))
        yield FittedEffect(effect, labels, cells, own, centre, loose)


def _effects(solution: Solution, within: Within, columns: Array, absorbed: Array) -> Effects:
    """Each level's effect on y is its part of y, less the slopes times its part of X."""
    dummies, (_, high, low, *_) = within.absorbed.dummies, within.removed
    targets, count = solution.plane.slopes.shape
    free = _free_slopes(solution, within, columns, absorbed)
    mixture = -np.vstack([solution.plane.slopes, free]).T

    def mixed(table: Floats) -> Floats:
        values = table.take(columns[:count], axis=1) @ mixture
        values[:, :targets] += table.take(columns[count:], axis=1)
        return values

    values = mixed(high) + mixed(low) if len(low) else mixed(high)
    if dummies.links.others:
        values[:, -1] += dummies.null_probe() / _MISS
        _centre(dummies, values)
    return Effects(tuple(_by_level(dummies, values)), dummies.rank, dummies.has_exact_rank, free)


def _error(solution: Solution, removed: Removed, columns: Array) -> float:
    """The error in the slopes from rounding the demeaned rows, and from what D still explains of
    them. As that lies apart from all the rest, only its square counts."""
    errors, slopes = solution.uncertainty, np.abs(solution.plane.slopes)
    count = slopes.shape[1]
    lengths = removed.lengths[columns]
    unremoved = removed.unremoved[columns]
    share = float((unremoved * reciprocals(lengths)).max())
    if type(errors) is not Uncertainty or not count:
        return EPSILON + share**2
    reach = errors.inverse.reach * (lengths[:count] / errors.inverse.norms[:count])
    amplification = math.sqrt(reach @ reach)
    averaged = amplification * solution.residual / math.sqrt(solution.tally.rows)
    fitted = EPSILON / 2 * (lengths[count:] + slopes @ lengths[:count] + averaged)
    fitted += amplification * share * (unremoved[count:] + slopes @ unremoved[:count])
    sizes = np.maximum(slopes * lengths[:count], lengths[count:, None])
    return float((fitted[:, None] * reach * reciprocals(sizes)).max())


def _notes(within: Within, names: Sequence[str], effects: Effects) -> Iterator[Note]:
    if within.singletons:
        rows = counted(within.singletons, "singleton")
        yield Note(f"{rows} dropped: a row that is alone in a level is fitted exactly.")
    if names:
        yield Note(f"Absorbed by the fixed effects, so not estimated: {listing(names, 20)}.")
    for own in effects.each:
        if len(own.loose):
            levels = counted(len(own.loose), "level")
            yield Note(f"In {levels} of {own.effect.name!r}, the rows cannot determine a slope.")
    if not effects.has_exact_rank:
        yield Note(
            f"With over {MOST_FACTORED:,} levels, redundant ones are counted for each pair of "
            "effects. If there are more, the errors are slightly too large."
        )
    if names or within.singletons or within.absorbed.dummies.is_split:
        yield Note(UNSEEN)


def _nearly_absorbed(within: Within, predictors: Array) -> Iterator[Note]:
    lengths, variation = within.removed.lengths[predictors], within.removed.variation[predictors]
    slight = predictors[(lengths > 0) & (lengths < _HARDLY_VARIES * variation)]
    if names := listing(within.schema.predictors[j] for j in slight.tolist()):
        yield Note(
            f"The fixed effects leave less than a millionth of {names}. If that is only rounding "
            "in the data, remove the term: its coefficient then means nothing."
        )


def _plus(rank: Any, more: int) -> Any:
    return called(rank) + more


def with_effects(
    solution: Solution, within: Within, columns: Sequence[int] | None = None
) -> Solution:
    """The solution with its effects, and with statistics that count them.

    `columns` are the view's that the solution has as its [X y], if not all of them in order.
    """
    # The rank of very many effects is only a bound, which may exceed the rows.
    removed, used = within.removed, min(within.absorbed.rank, solution.tally.rows)
    chosen = np.arange(len(removed.origin)) if columns is None else np.asarray(columns)
    count = solution.plane.slopes.shape[1]
    absorbed = np.flatnonzero([j in within.absorbed.columns for j in chosen[:count].tolist()])
    terms, coef = solution.plane.terms.copy(), solution.coef.copy()
    terms[:, :, 1 + absorbed], coef[:, 1 + absorbed] = 0.0, np.nan
    solution = solution._replace(plane=Plane(removed.origin[chosen], terms), coef=coef)
    effects = _effects(solution, within, chosen, absorbed)
    names = [within.schema.predictors[j] for j in chosen[absorbed].tolist()]
    notes = *_notes(within, names, effects), *_nearly_absorbed(within, chosen[:count])
    of_slopes = (EPSILON * own.amplification for own in within.absorbed.dummies.slopes if own)
    rank, tally = solution.rank, solution.tally
    sizes = len(within.schema.predictors), len(within.schema.targets)
    if chosen[count] == sizes[0]:  # So that fits with other effects are known to have the same y.
        given = within.absorbed.dummies.rows.run(checksums_pass(*sizes))
        tally = tally._replace(checksum=given.checksum, order=given.order)
    return solution._replace(
        tally=tally._replace(weightless=tally.weightless - within.singletons),
        rank=partial(_plus, rank, used) if isinstance(rank, partial) else rank + used,
        parameters=solution.parameters + used,
        error=max(solution.error, _error(solution, removed, chosen), *of_slopes),
        notes=(*notes, *solution.notes),
        aliased=tuple(sorted({*solution.aliased, *(1 + absorbed).tolist()})),
        centred=removed.variation[chosen[count:]],
        effects=effects,
    )
