"""Starts for the S-estimate, which has many local minima.

As in Salibián-Barrera and Yohai's fast-S, planes through a few random rows are improved by some
steps of reweighting, and the best are followed to their minima. Beside them run planes fitted to
`likely_halves`, which do not need luck. Last, rows that were set aside are tried back in.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.robust.halves import likely_halves
from leastwise.estimators.robust.kernels import pass_through_rows, reweigh
from leastwise.estimators.robust.sample import Sample
from leastwise.estimators.robust.sums import columns_of, workspace
from leastwise.estimators.robust.weights import Weigher, weights_at
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.coordinates import coordinates_of
from leastwise.linalg.summary import summarise
from leastwise.rows.block import Block, Schema, Weighting
from leastwise.rows.moments import column_norms
from leastwise.rows.residuals import Plane
from leastwise.rows.views import OneBlock
from leastwise.support.tasks import run_all

_FEW_ROWS, _FEW_ROWS_PER_TERM = 400, 10  # Every start is tried on so many.
# Random starts: enough for a clean one when 40% of the rows are junk, within these bounds and this
# many multiplications for each step of them all.
_CLEAN_STARTS, _STARTS, _FEWEST_STARTS, _WORK = 8.0, (500, 1200), 16, 2e8
_THREAD_WORK = 2e7  # Multiplications that are worth handing to a thread.
_PROMISING, _FINALISTS = 24, 8
_NEAR_MEDIAN = 0.2  # Huber's weights at this share of the cutoff give nearly the least deviations.
_ROUGH, _LOOSE, _TIGHT = 0.05, 1e-3, 1e-7  # Steps, as shares of the cutoff, at which to stop.
_SAME_PLANE, _OTHER_BASIN = 0.02, 0.5  # Distances, in cutoffs.
# A sample cannot rank minima whose scales are within this factor, so all the rows must.
_CLOSE_SCALES, _MOST_RIVALS = 1.15, 3
_TIE = 1e-9
_RESOLUTION = 1e-13  # Of residuals in float64, as a share of the spread of y.
_EXACT = 1e-8  # Half the rows within this share of the cutoff may be exactly on a plane.
_HALF_OF_A_SAMPLE = 0.45  # What half the rows may come to in a sample, by chance.
_MOST_CONCENTRATIONS = 10  # Fits to the nearest half of the rows.
_CLEAN_DRAWS, _MOST_DRAWS = 12.0, 8000  # Of planes through random rows, to find an exact one.
_MOST_EXCHANGES, _RARE = 12, 0.03  # Rows tried back in at once, and the least leverage of one.


class Trials(NamedTuple):
    """Points, as rows, and the cutoff of each."""

    points: Floats
    cutoffs: Floats

    def at(self, places: Array | list[int]) -> Trials:
        return Trials(self.points[places], self.cutoffs[places])

    def best(self, count: int, apart: float) -> Trials:
        """The lowest that are some cutoffs `apart`. Rounding never breaks a tie."""
        left, chosen = self.cutoffs.copy(), list[int]()
        while len(chosen) < count and (least := left.min()) < np.inf:
            chosen.append(int(np.argmax(left <= least * (1 + _TIE))))
            left[column_norms((self.points - self.points[chosen[-1]]).T) <= apart * least] = np.inf
        return self.at(chosen)


def _joined(*trials: Trials) -> Trials:
    return Trials(*map(np.concatenate, zip(*trials, strict=True)))


class Rows(NamedTuple):
    """Some `columns_of`, of which the first `length` are rows. `share` is the mean ρ at the cutoff."""

    columns: Floats
    length: int
    share: float

    @property
    def terms(self) -> int:
        return len(self.columns) - 2

    def residuals(self, point: Floats) -> Floats:
        return self.columns[-2] - point @ self.columns[:-2]

    def improved(
        self, trials: Trials, steps: int, tolerance: float, shares: Floats | None = None
    ) -> Trials:
        """By steps towards the S-estimate or, given the rows' `shares`, towards the least deviations."""
        points, cutoffs, mass = trials.points.copy(), trials.cutoffs.copy(), self.columns[-1:]
        if shares is not None:
            mass = mass * np.append(shares, np.zeros(mass.shape[1] - self.length))
        huber_share = 0.0 if shares is None else _NEAR_MEDIAN
        # If the rows off a plane alone make the target, the least such cutoff is meant, which is zero.
        target = self.share * float(mass.sum()) * (1 + _TIE)
        settings = target, _RESOLUTION, huber_share, steps, tolerance

        def improve(part: slice) -> None:
            space = np.empty_like(mass), workspace(self.terms)
            reweigh(self.columns, mass, points[part], cutoffs[part], settings, *space)

        each = math.ceil(_THREAD_WORK / (self.length * (self.terms + 4) ** 2 * steps))
        parts = [slice(n, n + each) for n in range(0, len(points), each)]
        run_all(improve, parts)
        return Trials(points, np.where(np.isfinite(points).all(axis=1), cutoffs, np.inf))

    def only(self, places: Array) -> Rows:
        """The rows at some places, each with a mass of one."""
        columns = np.zeros((len(self.columns), whole_vectors(len(places))))
        columns[:-1, : len(places)], columns[-1, : len(places)] = self.columns[:-1, places], 1.0
        return Rows(columns, len(places), (1 - self.terms / len(places)) / 2)


def _evenly(mass: Floats, count: int) -> Array:
    """The places of `count` rows, each about as often as its mass asks."""
    running = np.cumsum(mass)
    return np.searchsorted(running, (np.arange(count) + 0.5) * (running[-1] / count))


def _spreads(deviations: Floats, typical: Array) -> Floats:
    """The median of each column's deviations that are not zero, so that a dummy has one too."""
    ordered = np.sort(np.abs(deviations[:, typical]), axis=1)
    middles = (np.count_nonzero(ordered == 0, axis=1) + len(typical) - 1) // 2
    spreads = ordered[np.arange(len(ordered)), middles]
    spreads = np.where(spreads > 0, spreads, np.abs(deviations).max(axis=1))
    return np.where(spreads > 0, spreads, 1.0)


def _random_starts(rows: Rows, base: Trials) -> Trials:
    wanted = np.clip(_CLEAN_STARTS / 0.6 ** min(rows.terms, 50), *_STARTS)
    count = int(max(min(wanted, _WORK / (rows.length * rows.terms**2)), _FEWEST_STARTS))
    trials = base.at([0] * count)
    pass_through_rows(rows.columns, rows.length, trials.points, np.empty((rows.terms, rows.terms)))
    return rows.improved(trials, 2, _ROUGH).best(_PROMISING, 0.0)


def _exchanged(rows: Rows, best: Trials, leverage: Floats) -> Trials:
    """The best after trying planes through rows of high leverage that it sets aside. Reweighting
    never sees such rows, and they may be the better part of a rare level."""
    terms, mass = rows.columns[:-2, : rows.length], rows.columns[-1, : rows.length]
    by_leverage = np.argsort(-leverage.round(9), kind="stable")[: np.sum(leverage > _RARE)]
    for _ in range(2 + min(int(_WORK / (rows.length * rows.terms**2)), 2 * rows.terms)):
        residuals = rows.residuals(best.points[0])[: rows.length]
        weights = weights_at(residuals, best.cutoffs[0], "bisquare") * mass
        by_leverage = by_leverage[weights[by_leverage] == 0]
        if not len(by_leverage):
            break
        tried, by_leverage = np.split(by_leverage, [_MOST_EXCHANGES])
        products = (terms * weights) @ terms.T
        products += _RESOLUTION * (np.trace(products) + 1) * np.eye(rows.terms)
        moves = np.linalg.solve(products, terms[:, tried])
        with np.errstate(all="ignore"):
            moves *= residuals[tried] / (moves * terms[:, tried]).sum(axis=0)
        trials = Trials(best.points + moves.T, np.repeat(best.cutoffs, len(tried)))
        found = _joined(best, rows.improved(trials, 2, _LOOSE)).best(1, 0.0)
        if found.cutoffs[0] < best.cutoffs[0] * (1 - _LOOSE**2):
            best, by_leverage = rows.improved(found, 20, _LOOSE), np.append(tried, by_leverage)
    return best


def _through_half(rows: Rows, best: Trials, share: float) -> Trials | None:
    """The plane near the `best` that has over this share of the rows on it, if there seems to be
    one. The scale allows for the terms that are fitted, so half the rows do not bring it to zero."""
    point, mass, earlier = best.points[0], rows.columns[-1], np.inf
    for _ in range(_MOST_CONCENTRATIONS):
        residuals = rows.residuals(point)[: rows.length]
        order = np.argsort(np.abs(residuals))
        count = np.searchsorted(np.cumsum(mass[order]), share * mass.sum(), "right") + 1
        half = order[: max(count, rows.terms + 1)]
        if (reach := np.abs(residuals[half]).max()) <= max(_EXACT * best.cutoffs[0], _RESOLUTION):
            return Trials(point[None], np.array([max(4 * reach, _RESOLUTION)]))
        if reach > min(best.cutoffs[0] / 4, earlier):
            break
        point = point + np.linalg.lstsq(rows.columns[:-2, half].T, residuals[half])[0]
        earlier = reach
    return None


def _through_most(rows: Rows, best: Trials) -> Trials | None:
    """The same for few rows, where it may lie far from the `best`. It is looked for among planes
    through random rows, and none is given if two hold equally many."""
    chance = math.comb(rows.length // 2 + 1, rows.terms) / math.comb(rows.length, rows.terms)
    if chance * _MOST_DRAWS < 1:
        return None
    points = best.at([0] * min(math.ceil(_CLEAN_DRAWS / chance), _MOST_DRAWS)).points
    pass_through_rows(rows.columns, rows.length, points, np.empty((rows.terms, rows.terms)))
    reach, mass = max(_EXACT * best.cutoffs[0], _RESOLUTION), rows.columns[-1, : rows.length]
    on_plane = np.abs(rows.residuals(points)[:, : rows.length]) <= reach
    held = np.where(on_plane.sum(axis=1) > rows.terms, on_plane @ mass, 0.0)
    fullest = np.flatnonzero(held == held.max())
    if held.max() <= mass.sum() / 2 or (on_plane[fullest] != on_plane[fullest[0]]).any():
        return None
    return _through_half(rows, best._replace(points=points[fullest[:1]]), 0.5)


class Starts(NamedTuple):
    """Planes near the lowest minima, and one that may pass exactly through over half the rows."""

    rivals: list[Weigher]
    exact: Weigher | None


def find_starts(sample: Sample, schema: Schema, share: float) -> Starts:
    """`share` is the mean of ρ over all the rows that defines the scale."""
    columns, weights, mass, leverage, complete = sample
    count, few = len(mass), max(_FEW_ROWS, _FEW_ROWS_PER_TERM * len(columns))
    typical = _evenly(mass, few)
    medians = np.median(columns[:, typical], axis=1)
    spreads = _spreads(columns - medians[:, None], typical)
    standard = (columns - medians[:, None]) / spreads[:, None]
    # Far rows are held back, or junk in X would decide the coordinates and the first planes.
    reach = column_norms(standard[:-1])
    held = np.maximum(reach / max(np.median(reach[typical]), 1.0), 1.0) ** -2
    tame = Block([columns[:-1].T, np.zeros(count)], count, 0, Weighting(mass * weights * held))
    factor = summarise(OneBlock(schema, tame))
    axes = coordinates_of(factor.moments, factor.basis().inverse, schema, math.sqrt(mass @ held))
    flat = Plane(medians * schema.intercept, np.zeros((2, 1, len(columns))))
    block = Block([columns.T], count, 0, Weighting(mass * weights, counts=mass))
    share = share if complete else (1 - axes.terms / count) / 2
    rows = Rows(columns_of(block, axes, flat), count, share)
    unit = float(_spreads(rows.columns[-2:-1], typical)[0])
    rows.columns[-2] /= unit

    base = rows.improved(Trials(np.zeros((1, axes.terms)), np.ones(1)), 30, _LOOSE, held)
    places = typical if count > few else np.arange(count)
    some = rows.only(typical) if count > few else rows
    halves = likely_halves(standard[:, places]) * held[places]
    trials = _joined(*(some.improved(base, 8, _ROUGH, half) for half in halves))
    trials = some.improved(_joined(base, trials, _random_starts(some, base)), 30, _LOOSE)
    trials = _joined(trials.best(_FINALISTS, _SAME_PLANE), base)
    trials = rows.improved(trials, *((300, _TIGHT) if complete else (20, _LOOSE)))
    trials = trials.best(1 if complete else _MOST_RIVALS, _OTHER_BASIN)
    close = np.flatnonzero(trials.cutoffs <= _CLOSE_SCALES * trials.cutoffs[0])
    rivals = [_exchanged(rows, trials.at([int(n)]), leverage) for n in close]

    def weigher(trial: Trials) -> Weigher:
        return Weigher(axes.moved(flat, trial.points * unit), float(trial.cutoffs[0] * unit))

    exact = _through_half(rows, rivals[0], 0.5 if complete else _HALF_OF_A_SAMPLE)
    if exact is None and count <= few:
        exact = _through_most(rows, rivals[0])
    return Starts([*map(weigher, rivals)], exact and weigher(exact))
