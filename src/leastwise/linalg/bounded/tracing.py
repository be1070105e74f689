"""Following the optimum as α falls, on a working set of columns that grows as it is needed.

Descent needs the products of the working columns alone. After every few values of α, one matrix
product checks all the other columns, and shows which will be wanted next.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.bounded import descent
from leastwise.linalg.bounded.descent import CROSS, HELD, LOW, SLOPE, SQUARED, STATE
from leastwise.linalg.bounded.forms import Form
from leastwise.linalg.bounded.penalty import Rates
from leastwise.support.errors import InputError
from leastwise.support.limits import require_memory

_BETWEEN_CHECKS = 8
# Up to this many columns are all worked on, and at least this many may join at a time.
FEW_COLUMNS = 128
# A column joins if it is expected to come within this share of being freed before the next check.
_NEARLY = 0.95
_FIRST_ROOM = 1024
# Rows this much longer than a power of two stay out of each other's cache sets.
_SKEW = 8
_UNFACTORED = -2  # In place of a count, while the triangle lacks slopes that should be free.
_NO_COLUMNS = np.empty(0, np.int64)
_BYTES_PER_PRODUCT = 90  # For the products and the triangle, with spare room and copies.


def require_room_for_slopes(count: int) -> None:
    """Refuse a system of more slopes than memory allows."""
    require_memory(
        _BYTES_PER_PRODUCT * count**2,
        f"Solving for {count:,} slopes at once",
        "Give a larger alpha, or fewer columns.",
    )


class Trace(NamedTuple):
    """The slopes of some unit columns, with a row for each α. The others are zero."""

    columns: Array
    slopes: Floats

    def last(self, predictors: int) -> Floats:
        """All the slopes at the last α."""
        slopes = np.zeros(predictors)
        slopes[self.columns] = self.slopes[-1]
        return slopes


def stacked(traces: Sequence[Trace]) -> Trace:
    """The rows of several traces, over all their columns in order."""
    columns = np.unique(np.concatenate([trace.columns for trace in traces]))
    slopes, first = np.zeros((sum(len(trace.slopes) for trace in traces), len(columns))), 0
    for own, rows in traces:
        slopes[first : first + len(rows), np.searchsorted(columns, own)] = rows
        first += len(rows)
    return Trace(columns, slopes)


@kernel
def _descend_along(
    working: tuple[Floats, Floats, Array, Floats],
    count: int,
    alphas: Floats,
    earlier: Floats,
    guesses: bool,
    slopes: Floats,
) -> tuple[int, int]:
    """Write the slopes at each α, as far as descent succeeds. Returns how far that is, and the
    count of free slopes. If it `guesses`, each step is expected to go as the `earlier` one did."""
    (gram, triangle, order, table), has_squares = working, False
    for j in range(table.shape[1]):
        has_squares |= table[SQUARED, j] > 0
    for n in range(alphas.shape[0]):
        alpha, before, last = alphas[n], earlier[0], earlier[1]
        if count == _UNFACTORED or (count and has_squares):  # Squares put α on the diagonal.
            count = descent.factor_afresh(gram, triangle, order, table, alpha)
        if count != descent.FAILED:
            further = (last - alpha) / (before - last) if guesses and before > last > alpha else 0.0
            count = descent.descend(gram, triangle, order, count, table, alpha, further)
        if count == descent.FAILED:
            return n, count
        earlier[0], earlier[1] = last, alpha
        for j in range(table.shape[1]):
            slopes[n, j] = table[SLOPE, j]
    return alphas.shape[0], count


class Tracer:
    """One target's slopes, which `follow` moves from α to α. They `start` at rest unless given."""

    def __init__(self, form: Form, rates: Rates, target: int, start: Floats | None = None) -> None:
        self.form, self.rates, self.target = form, rates, target
        self.count = 0 if start is None else _UNFACTORED  # Of the free slopes.
        self._earlier = np.full(2, np.nan)  # The last two values of α that were solved.
        start, size = rates.rest if start is None else start, form.predictors
        if form.sums is not None or size <= FEW_COLUMNS:
            self.columns, self.order, self.gram = np.arange(size), np.arange(size), form.gram
            self.triangle = np.empty((size, size + _SKEW))
            self.table = table = np.zeros((descent.TABLE_ROWS, size))
            table[CROSS], table[SLOPE] = self.gram[:, size + target], start
            table[LOW : SQUARED + 1] = rates
            descent.write_pulls(self.gram, table)
        else:
            self.columns = self.order = _NO_COLUMNS
            self.gram = self.triangle = np.empty((0, 0))
            self.table = np.empty((descent.TABLE_ROWS, 0))
            self._grow(np.flatnonzero(start), start)

    def follow(self, alphas: Floats) -> Trace:
        """The optimum at each α in turn."""
        found: list[Trace] = []
        while len(alphas):
            step = _BETWEEN_CHECKS if len(self.columns) < self.form.predictors else len(alphas)
            some, coming = alphas[:step], alphas[step : 2 * step]
            slopes = self.solve(some)
            used = np.flatnonzero(slopes.any(axis=0))
            trace = Trace(self.columns[used], slopes[:, used])
            right = self._check(some, trace, coming)
            found.append(trace._replace(slopes=trace.slopes[:right]))
            alphas = alphas[right:]
        columns, slopes = stacked(found)
        used = np.flatnonzero(slopes.any(axis=0))
        return Trace(columns[used], slopes[:, used])

    def solve(self, alphas: Floats) -> Floats:
        """The optimal slopes of the working columns at each α. With `FEW_COLUMNS`, those are all
        the columns, in order."""
        slopes, done = np.empty((len(alphas), len(self.columns))), 0
        # Among many more columns than rows, guesses are too often wrong to save anything.
        guesses, is_at_rest = len(self.columns) == self.form.predictors, False
        while True:
            working = self.gram, self.triangle, self.order, self.table
            rest = alphas[done:].copy(), self._earlier, guesses, slopes[done:]
            more, self.count = _descend_along(working, self.count, *rest)
            if (done := done + more) == len(alphas):
                return slopes
            if is_at_rest and not more:
                raise InputError(
                    "The search for the optimum did not settle, because the columns are so nearly "
                    "dependent. Remove or combine some of them."
                )
            self._earlier[:], self.count, is_at_rest = np.nan, 0, True
            self.table[STATE], self.table[SLOPE] = HELD, self.rates.rest[self.columns]
            descent.write_pulls(self.gram, self.table)

    def _check(self, alphas: Floats, trace: Trace, coming: Floats) -> int:
        """How many of these fits are optimal among all the columns. Adds the columns that the
        others lack, and those that the `coming` values of α seem to need."""
        if len(self.columns) == self.form.predictors:
            return len(alphas)
        pulls = self.form.pulls(self.target, *trace)
        pulls[:, self.columns] = 0.0
        # The columns outside are at zero, so a bound there hides the pulls towards it.
        np.maximum(pulls, np.where(self.rates.low < 0, -np.inf, 0.0), out=pulls)
        np.minimum(pulls, np.where(self.rates.high > 0, np.inf, 0.0), out=pulls)
        urges = np.abs(pulls) - np.outer(alphas, self.rates.absolute)
        wrong = urges > descent.TOLERANCE * (1 + np.abs(trace.slopes).sum(axis=1, keepdims=True))
        right = int(np.append(wrong.any(axis=1), True).argmax())
        if right == len(alphas) and not len(coming):
            return right
        alpha, expected = alphas[-1], pulls[-1]
        if right == len(alphas) and len(alphas) > 1 and alphas[0] != alpha:
            # Between changes of the free set, pulls are linear in α.
            alpha = coming[-1]
            further = (alpha - alphas[-1]) / (alphas[-1] - alphas[0])
            expected = expected + (expected - pulls[0]) * further
        ranks = np.abs(expected) - _NEARLY * alpha * self.rates.absolute
        if right < len(alphas):
            ranks[wrong[right]] = 1 + ranks.max() + urges[right, wrong[right]]
        wanted = np.flatnonzero(ranks > descent.TOLERANCE)
        most = max(FEW_COLUMNS, self.count)
        self._grow(np.sort(wanted[np.argsort(-ranks[wanted], kind="stable")[:most]]))
        return right

    def _grow(self, joining: Array, start: Floats | None = None) -> None:
        """Add columns to the working set."""
        old, columns = len(self.columns), np.concatenate([self.columns, joining])
        if (size := len(columns)) > len(self.gram):
            self._make_room(size)
        self.gram[old:size, :size] = products = self.form.products(joining, columns)
        self.gram[:old, old:size] = products[:, :old].T
        table = np.zeros((descent.TABLE_ROWS, size))
        table[:, :old] = self.table
        y = np.array([self.form.predictors + self.target])
        table[CROSS, old:] = self.form.products(joining, y)[:, 0]
        table[LOW : SQUARED + 1, old:] = [rate[joining] for rate in self.rates]
        if start is not None:
            table[SLOPE, old:] = start[joining]
        self.columns, self.table = columns, table
        descent.write_pulls(self.gram, table)

    def _make_room(self, size: int) -> None:
        room, old = min(max(size * 3 // 2, _FIRST_ROOM), self.form.predictors), len(self.columns)
        require_room_for_slopes(size)
        gram, triangle = np.empty((room, room + _SKEW)), np.empty((room, room + _SKEW))
        gram[:old, :old], count = self.gram[:old, :old], max(self.count, 0)
        triangle[:count, :count] = self.triangle[:count, :count]
        self.gram, self.triangle, self.order = gram, triangle, np.resize(self.order, room)
