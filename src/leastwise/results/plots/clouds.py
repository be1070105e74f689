"""Any number of rows, reduced to what a panel can show: the rows themselves, or counts on a grid.

The first pass finds the ranges, and keeps the rows while they are few. If they are many, a second
counts every one of them into cells, so that a lone outlier still has a mark.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.results.plots.rows import COUNT, Facts, Key, Reading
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


class Cloud(NamedTuple):
    """Points, shape (quantities, points), and how many rows each stands for."""

    points: Floats
    counts: Floats
    grid: Floats | None = None  # The counts of all the cells, if the points are their centres.
    extent: tuple[float, ...] = ()


def _range(values: Floats) -> tuple[float, float]:
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)


def _read_survey(facts: Facts, keys: Sequence[Key]) -> Survey:
    ranges = {key: _range(facts[key]) for key in keys}
    return Survey(facts[COUNT].sum(), ranges, facts if len(facts[COUNT]) <= MOST_POINTS else None)


def _merge_surveys(first: Survey, second: Survey) -> Survey:
    ranges = {
        key: (min(low, second.ranges[key][0]), max(high, second.ranges[key][1]))
        for key, (low, high) in first.ranges.items()
    }
    facts = None
    if first.facts and second.facts:
        facts = {key: np.r_[values, second.facts[key]] for key, values in first.facts.items()}
    few = facts is not None and len(facts[COUNT]) <= MOST_POINTS
    return Survey(first.nobs + second.nobs, ranges, facts if few else None)


def survey(rows: Source, reading: Reading, views: Sequence[View]) -> Survey:
    """The first pass."""
    keys = list(dict.fromkeys(key for view in views for key in view))
    found = reading.run(rows, partial(_read_survey, keys=keys), _merge_surveys)
    if not found.nobs:
        raise InputError("The data has no complete rows to plot. Check what was read or filtered.")
    return found


class _Ruler(NamedTuple):
    """Equal cells along one quantity or, if `warped`, along its asinh."""

    key: Key
    low: float
    high: float
    cells: int
    warped: bool

    def places(self, facts: Facts) -> Floats:
        values = np.arcsinh(facts[self.key]) if self.warped else facts[self.key]
        places = (values - self.low) * (self.cells / (self.high - self.low))
        return np.floor(np.clip(places, 0, self.cells - 1, out=places), out=places)

    def centres(self, places: Array) -> Floats:
        values = self.low + (places + 0.5) * ((self.high - self.low) / self.cells)
        return np.sinh(values) if self.warped else values


def _rulers(view: View, found: Survey) -> list[_Ruler]:
    warped, rulers = len(view) == 1, []
    for key, cells in zip(view, (_RANK_CELLS,) if warped else _CELLS, strict=True):
        low, high = np.arcsinh(found.ranges[key]) if warped else found.ranges[key]
        if not low < high:  # A constant, or a quantity that no row has.
            middle = low if low == high else 0.0
            low, high = middle + np.array([-0.5, 0.5]) * (abs(middle) or 1.0)
        rulers.append(_Ruler(key, low, high, cells, warped))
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


def clouds(
    rows: Source, reading: Reading, views: Sequence[View], found: Survey
) -> dict[View, Cloud]:
    """A cloud for each view, by a second pass if the survey did not keep the rows."""
    result = {}
    if found.facts is not None:
        for view in views:
            points = np.array([found.facts[key] for key in view])
            defined = np.isfinite(points).all(axis=0)
            result[view] = Cloud(points[:, defined], found.facts[COUNT][defined])
        return result
    plans = [_rulers(view, found) for view in views]
    grids = reading.run(rows, partial(_read_grids, plans=plans), _merge_grids)
    for view, rulers, grid in zip(views, plans, grids, strict=True):
        filled = np.nonzero(grid)
        points = np.array([r.centres(at) for r, at in zip(rulers, filled, strict=True)])
        extent = tuple(edge for ruler in rulers for edge in (ruler.low, ruler.high))
        result[view] = Cloud(points, grid[filled], grid, extent)
    return result
