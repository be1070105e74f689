"""Any number of rows, reduced to what a panel can show: the rows themselves, or counts on a grid.

The first pass finds the ranges, and keeps the rows while they are few. If they are many, a second
counts every one of them into cells, so that a lone outlier still has a mark.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.results.plots.rows import COUNT, Facts, Key, Reading, X
from leastwise.rows.block import Source
from leastwise.support.errors import InputError

MOST_POINTS = 5000  # Past this, markers merge into a blot that hides the density.
_CELLS = (200, 150)  # About the size of a small marker each.
_RANK_CELLS = 2048  # Along asinh(value): finer than a pixel at the centre and in long tails.

# Two quantities to set against each other, or one whose distribution is wanted.
type View = tuple[Key, ...]


class Survey(NamedTuple):
    """What the first pass finds."""

    nobs: float
    ranges: dict[Key, tuple[float, float]]
    facts: Facts | None  # Of all the rows, or None if there are too many.
    farthest: dict[int, Facts]  # Of the rows that lie farthest from the fit, for each target.
    logged: frozenset[Key]  # The quantities that lie along a logarithmic axis.


class Cloud(NamedTuple):
    """Points, shape (quantities, points), and how many rows each stands for."""

    points: Floats
    counts: Floats
    grid: Floats | None = None  # The counts of all the cells, if the points are their centres.
    edges: Sequence[Floats] = ()  # Of those cells, along each axis.
    left_out: float = 0.0  # The rows that have no place on a logarithmic axis.


def _range(values: Floats) -> tuple[float, float]:
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)


def _placed(facts: Facts, key: Key, logged: frozenset[Key]) -> Floats:
    """A quantity, with NaN where its axis has no place for it."""
    return np.where(facts[key] > 0, facts[key], np.nan) if key in logged else facts[key]


def _joined(first: Facts, second: Facts) -> Facts:
    return {key: np.r_[values, second[key]] for key, values in first.items()}


def _farthest(facts: Facts, t: int, most: int) -> Facts:
    sizes = np.nan_to_num(np.abs(facts["standard", t]), nan=-1.0)
    least = np.partition(sizes, -most)[-most] if len(sizes) > most else 0.0
    rows = np.flatnonzero(sizes >= max(least, 0.0))
    rows = rows[np.argsort(-sizes[rows], kind="stable")[:most]]
    return {key: values[rows] for key, values in facts.items()}


def _read_survey(facts: Facts, keys: Sequence[Key], logged: frozenset[Key], most: int) -> Survey:
    ranges = {key: _range(_placed(facts, key, logged)) for key in keys}
    farthest = {t: _farthest(facts, t, most) for name, t in facts if most and name == "standard"}
    few = len(facts[COUNT]) <= MOST_POINTS
    return Survey(facts[COUNT].sum(), ranges, facts if few else None, farthest, logged)


def _merge_surveys(first: Survey, second: Survey, most: int) -> Survey:
    ranges = {
        key: (min(low, second.ranges[key][0]), max(high, second.ranges[key][1]))
        for key, (low, high) in first.ranges.items()
    }
    facts = _joined(first.facts, second.facts) if first.facts and second.facts else None
    few = facts is not None and len(facts[COUNT]) <= MOST_POINTS
    farthest = {
        t: _farthest(_joined(own, second.farthest[t]), t, most) for t, own in first.farthest.items()
    }
    return Survey(first.nobs + second.nobs, ranges, facts if few else None, farthest, first.logged)


def survey(
    rows: Source, reading: Reading, views: Sequence[View], log: str = "", outliers: int = 0
) -> Survey:
    """The first pass. `log` names the logarithmic axes of the first view, and of those like it."""
    keys = list(dict.fromkeys(key for view in views for key in view))
    keys += [X] if reading.column and X not in keys else []
    names = {name for axis, (name, _) in zip("xy", views[0], strict=False) if axis in log}
    logged = frozenset(key for key in keys if key[0] in names)
    read = partial(_read_survey, keys=keys, logged=logged, most=outliers)
    found = reading.run(rows, read, partial(_merge_surveys, most=outliers))
    if not found.nobs:
        raise InputError("The data has no complete rows to plot. Check what was read or filtered.")
    if any(found.ranges[key][0] == np.inf for key in logged):
        raise InputError(
            "No row is above zero, so none fits on a logarithmic axis. Leave out `log`."
        )
    return found


def _log(values: Floats) -> Floats:
    return np.log(np.where(values > 0, values, np.nan))


type _Warp = tuple[Callable[[Any], Any], Callable[[Any], Any]]  # A function and its inverse.
_EVEN, _LOG, _ASINH = (np.positive, np.positive), (_log, np.exp), (np.arcsinh, np.sinh)


class _Ruler(NamedTuple):
    """Equal cells along a function of one quantity."""

    key: Key
    low: float
    high: float
    cells: int
    warp: _Warp

    def places(self, facts: Facts) -> Floats:
        places = (self.warp[0](facts[self.key]) - self.low) * (self.cells / (self.high - self.low))
        return np.floor(np.clip(places, 0, self.cells - 1, out=places), out=places)

    def values(self, places: Array) -> Floats:
        return self.warp[1](self.low + places * ((self.high - self.low) / self.cells))


def _rulers(view: View, found: Survey) -> list[_Ruler]:
    alone, rulers = len(view) == 1, []
    for key, cells in zip(view, (_RANK_CELLS,) if alone else _CELLS, strict=True):
        warp: _Warp = _ASINH if alone else _LOG if key in found.logged else _EVEN
        low, high = warp[0](np.array(found.ranges[key]))
        if not low < high:  # A constant, or a quantity that no row has.
            middle = low if low == high else 0.0
            low, high = middle + np.array([-0.5, 0.5]) * (abs(middle) or 1.0)
        rulers.append(_Ruler(key, low, high, cells, warp))
    return rulers


def _read_grids(facts: Facts, plans: Sequence[Sequence[_Ruler]]) -> list[Floats]:
    grids: list[Array] = []
    for rulers in plans:
        places, shape = rulers[0].places(facts), [ruler.cells for ruler in rulers]
        for ruler in rulers[1:]:
            places = places * ruler.cells + ruler.places(facts)
        size = int(np.prod(shape))
        # fmin sends NaN to a spare cell past the end.
        counts = np.bincount(np.fmin(places, size).astype(np.intp), facts[COUNT], size + 1)
        grids.append(counts[:size].reshape(shape))
    return grids


def _merge_grids(first: list[Floats], second: list[Floats]) -> list[Floats]:
    return [a + b for a, b in zip(first, second, strict=True)]


def _with_left_out(clouds: dict[View, Cloud], found: Survey) -> dict[View, Cloud]:
    return {
        view: cloud._replace(left_out=found.nobs - cloud.counts.sum())
        if found.logged.intersection(view) and len(cloud.counts)
        else cloud
        for view, cloud in clouds.items()
    }


def clouds(
    rows: Source, reading: Reading, views: Sequence[View], found: Survey
) -> dict[View, Cloud]:
    """A cloud for each view, by a second pass if the survey did not keep the rows."""
    result = {}
    if found.facts is not None:
        for view in views:
            points = np.array([_placed(found.facts, key, found.logged) for key in view])
            defined = np.isfinite(points).all(axis=0)
            result[view] = Cloud(points[:, defined], found.facts[COUNT][defined])
        return _with_left_out(result, found)
    plans = [_rulers(view, found) for view in views]
    grids = reading.run(rows, partial(_read_grids, plans=plans), _merge_grids)
    for view, rulers, grid in zip(views, plans, grids, strict=True):
        filled = np.nonzero(grid)
        points = np.array([r.values(at + 0.5) for r, at in zip(rulers, filled, strict=True)])
        edges = [ruler.values(np.arange(ruler.cells + 1)) for ruler in rulers]
        result[view] = Cloud(points, grid[filled], grid, edges)
    return _with_left_out(result, found)
