"""Reading a bent curve backwards.

The curve is cut into branches that only rise or only fall. Those that hold standards count, and the
outer ones go on past the standards until they turn. A root among the standards outranks one beyond
them. As for a line, the interval ends where the prediction band no longer holds the reading.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
lazy from scipy.optimize import elementwise

from leastwise.kernels.arrays import Array, Floats
from leastwise.results.calibration.curve import Curve
from leastwise.results.distributions import critical_value
from leastwise.support.errors import InputError

_POINTS = 400  # Among the standards. Turning points closer than a step apart would be missed.
_OUTWARDS = np.geomspace(1e-4, 1e6, 160)  # Distances past the standards, in units of their range.
_AT_ONCE = 2000  # Readings that are held against the whole grid together.


def root_between(gap: Callable[..., Floats], low: Floats, high: Floats, *by_root: Floats) -> Floats:
    """Where `gap(x, *by_root)` changes sign, to rounding."""
    if not np.size(low):
        return low
    ends = np.minimum(low, high), np.maximum(low, high)
    exact = {"xatol": 1e-15 * float(np.min(ends[1] - ends[0])), "fatol": 0.0}
    found = elementwise.find_root(gap, ends, args=by_root, tolerances=exact)
    # Rounding can put a root that lies on an end just outside, which is no change of sign.
    nearer = np.where(np.abs(found.f_bracket[0]) <= np.abs(found.f_bracket[1]), *found.bracket)
    return np.where(found.status == -1, nearer, found.x)


class Branches:
    """The curve on a grid of x, from where its first branch starts to where its last one ends."""

    def __init__(self, curve: Curve) -> None:
        if curve.extent is None:
            raise InputError(
                f"{curve.method} needs the range of a bent curve's standards, which this fit does not "
                "hold: it was saved by an earlier release, or has many terms. Give the standards to "
                "lw.calibrate, or fit them again."
            )
        self.curve, (low, high) = curve, curve.extent
        x = [np.linspace(low, high, _POINTS), low - (high - low) * _OUTWARDS]
        x += [high + (high - low) * _OUTWARDS, np.zeros(1)]
        if low > 0:  # Terms such as log(x) bend most near zero.
            x += [np.geomspace(low, high, _POINTS)[1:-1] * (1 + 1e-7), low / (1 + _OUTWARDS[1::2])]
        grid = np.unique(np.concatenate(x))
        grid = grid[np.r_[True, np.diff(grid) > 1e-9 * np.minimum(abs(grid[1:]), high - low)]]
        heights = curve.heights(grid)
        signs = np.sign(np.diff(heights))
        turns = [0, *(1 + np.flatnonzero(signs[1:] != signs[:-1])).tolist(), len(signs)]
        kept = [
            (start, stop)
            for start, stop in pairwise(turns)
            if grid[stop] > low and grid[start] < high and abs(signs[start]) == 1
        ]
        self._grid, self._heights, self._kept = grid, heights, kept

    def roots(self, responses: Floats) -> tuple[Floats, Array]:
        """The x of each response, or NaN unless it has just one; and how many it has."""
        assert self.curve.extent is not None
        (low, high), found = self.curve.extent, np.full((len(self._kept), len(responses)), np.nan)
        for roots, (start, stop) in zip(found, self._kept, strict=True):
            x, heights = self._grid[start : stop + 1], self._heights[start : stop + 1]
            x, heights = (x, heights) if heights[0] < heights[-1] else (x[::-1], heights[::-1])
            met = (responses >= heights[0]) & (responses <= heights[-1])
            cells = np.searchsorted(heights, responses[met]).clip(1)
            roots[met] = root_between(self._miss, x[cells - 1], x[cells], responses[met])
        inside = (found >= low) & (found <= high)
        counted = np.where(inside.any(axis=0), inside, np.isfinite(found))
        counts = counted.sum(axis=0)
        return np.where(counts == 1, np.where(counted, found, 0.0).sum(axis=0), np.nan), counts

    def _miss(self, x: Floats, responses: Floats) -> Floats:
        return self.curve.heights(x) - responses

    def _band(self, x: Floats, level: float) -> tuple[Floats, Floats, Floats]:
        se, df = self.curve.spread(x)
        return self.curve.heights(x), se, critical_value(level, df)

    def ends(self, x: Floats, responses: Floats, noise: Floats, level: float) -> Floats:
        """The intervals, shape (2, readings). An end that no branch reaches is infinite, or the
        place where the curve's terms end."""
        ends, usable = np.full((2, len(x)), np.nan), np.flatnonzero(np.isfinite(x + noise))
        if not len(usable):
            return ends
        first, last = self._kept[0][0], self._kept[-1][1]
        grid = self._grid[first : last + 1]
        band, beyond = self._band(grid, level), np.r_[0.0, self._heights, 0.0][[first, last + 2]]
        unreached = np.where(np.isnan(beyond), grid[[0, -1]], [-np.inf, np.inf])
        if np.isnan(band[1]).all():
            return ends

        def excess(at: Floats, responses: Floats, noise: Floats) -> Floats:
            return _excess(self._band(at, level), responses, noise)

        for rows in np.array_split(usable, -(-len(usable) // _AT_ONCE)):
            outside = _excess(band, responses[rows, None], noise[rows, None]) > 0
            for side, way in enumerate((-1, 1)):  # Outwards, to the first point outside the band.
                points = grid[::way]
                past = outside[:, ::way] & (way * points > way * x[rows, None])
                met = past.any(axis=1)
                own, places = rows[met], past[met].argmax(axis=1)
                inner = way * np.maximum(way * points[(places - 1).clip(0)], way * x[own])
                ends[side, rows] = unreached[side]
                ends[side, own] = root_between(
                    excess, inner, points[places], responses[own], noise[own]
                )
        return ends


def _excess(band: tuple[Floats, Floats, Floats], responses: Floats, noise: Floats) -> Floats:
    """How far readings lie outside the prediction band."""
    heights, se, reach = band
    return np.abs(heights - responses) - reach * np.hypot(se, noise)
