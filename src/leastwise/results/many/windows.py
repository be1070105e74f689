"""A fit for each row, of the window that ends there. The rows are kept, being smaller than the fits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.keys import Keys
from leastwise.data.windows import Series, Window, ends_of, times_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import starts_of
from leastwise.linalg.many.outcome import IN_DOUBT
from leastwise.linalg.many.planes import plane_length
from leastwise.linalg.many.sweeping import Windows
from leastwise.linalg.many.windows import plane_windows, rereads, solve_windows
from leastwise.results.fit import Fit
from leastwise.results.many.bulk import Compiled, room_for
from leastwise.results.many.indexes import Index, Locator, places_in
from leastwise.results.many.members import Figures, Model
from leastwise.rows.block import Block, Source
from leastwise.rows.clock import is_dated, time_kind
from leastwise.rows.gathered import PADDING, order_of
from leastwise.rows.products import Rows
from leastwise.support.errors import InputError, Note, counted
from leastwise.support.limits import require_memory
from leastwise.support.threads import serial_blas

_WAITING = Note("The window does not yet have enough rows.")
_UNPLACED = Note("The row has a gap in `by` or `time`, and so has no window.")
# Where each window must read its own rows, this many readings take some minutes.
_MOST_READINGS = 2e10
_FOR_OPTIONS = "These options need that. Ask for classical or 'hc1' errors, or for one alpha"
_FOR_ROWS = "Nearly collinear terms need that, as does a term that rests on one row. Remove those"
_NOTHING = np.empty(0)
_NANOSECONDS = 86_400 * 10**9  # In a day.
_MOST_DAYS = 2**62 // _NANOSECONDS  # From 1970, that nanoseconds can count.


def _plain_times(instants: Array, kind: str) -> Array:
    """Instants as their users know them."""
    if kind != "time":
        days = np.floor(instants.real)
        rest = np.round((instants.real - days + instants.imag) * _NANOSECONDS).astype(np.int64)
        needs_nanoseconds = (rest % 1000).any() and np.abs(days).max() < _MOST_DAYS
        since = rest.view("m8[ns]") if needs_nanoseconds else ((rest + 500) // 1000).view("m8[us]")
        return days.astype("M8[D]" if kind == "dates" else "m8[D]") + since
    whole = ((np.abs(instants.real) < 2**62) & (instants.real == np.floor(instants.real))).all()
    return (
        instants.real.astype(np.int64) + instants.imag.astype(np.int64) if whole else instants.real
    )


@dataclass(frozen=True, eq=False)
class ByWindow(Index):
    """The keys are the numbers of the input rows. `options` are the fit's."""

    series: Series
    window: Window
    options: dict[str, Any]
    noun, reads = "window", ("by", "time")

    def __reduce__(self) -> tuple[Any, ...]:
        return ByWindow, (self.series, self.window, self.options)

    def __len__(self) -> int:
        return len(self.series.seats)

    @cached_property
    def keys(self) -> Array:
        keys = np.arange(len(self))
        keys.setflags(write=False)
        return keys

    @property
    def by(self) -> tuple[str, ...]:
        return self.series.groups.names if self.series.groups else ()

    @property
    def knows_rows(self) -> bool:  # type: ignore[override]
        return not self.time

    @property
    def time(self) -> str | None:
        """The name of the times, if there are any."""
        return self.options["time"] or "time" if "time" in self.options else None

    @cached_property
    def order(self) -> Array:
        """The input row in each seat."""
        if not self.by and not self.time:  # No row has moved.
            return self.series.seats
        return order_of(self.series.seats, self.series.rows.rows)

    @cached_property
    def group_of_seat(self) -> Array:
        starts = self.series.rows.starts
        return np.arange(len(starts) - 1).repeat(np.diff(starts))

    @cached_property
    def times(self) -> Array:
        """The time in each seat, as its user knows it."""
        rows = self.series.rows
        return _plain_times(times_of(rows), time_kind(rows.groupings))

    @cached_property
    def parts(self) -> Keys:  # type: ignore[override]
        groups, names, levels, codes = self.series.groups, [*self.by], [], []
        if groups:
            levels, codes = [*groups.levels], [*groups.codes[:, self.group_of_seat]]
        if self.time:
            distinct, places = np.unique(self.times, return_inverse=True)
            names, levels, codes = [*names, self.time], [*levels, distinct], [*codes, places]
        by_row = [np.append(own, -1)[self.series.seats] for own in codes]
        return Keys((*names, "row"), (*levels, self.keys), np.array([*by_row, self.keys]))

    def place(self, key: object) -> int | None:
        is_row = isinstance(key, Integral) and -len(self) <= int(key) < len(self)
        return int(key) % len(self) if is_row else None  # type: ignore[call-overload]

    def label(self, place: int) -> str:
        return f"row={place}"

    def heading(self) -> str:
        window = self.window
        kind = "expanding windows" if window.unit == "expanding" else f"windows of {window.text}"
        return f"in {kind}{' ' + super().heading() if self.by else ''}"

    def locator(self, source: Source) -> Locator:
        if self.time:
            return partial(_latest_before, self)
        on_dask = hasattr(getattr(source, "tables", None), "graph")
        if on_dask:  # Counting tells its rows their places.
            self.check_rows(source.rows)
        return partial(_previous, self)

    def check_rows(self, count: int | None) -> None:
        if not self.time and count not in (None, len(self)):
            raise _other_rows(f"there are not {len(self):,}")

    @cached_property
    def stamps(self) -> tuple[Array, Array]:
        """The distinct instants, and for each seat a number that ascends with its group and time."""
        distinct, ranks = np.unique(times_of(self.series.rows), return_inverse=True)
        return distinct, self.group_of_seat * (len(distinct) + 1) + ranks


def _other_rows(symptom: str) -> InputError:
    return InputError(
        f"Windows without `time` know rows only by their order, so these must be the fitted rows, and "
        f"{symptom}. For later rows use one fit, as in fits[-1].predict(new), or fit with `time`."
    )


def _rows_in(index: ByWindow, seats: Array, groups: Array) -> Array:
    """The input rows in some seats, or -1 where a seat is not in its group."""
    inside = (groups >= 0) & (seats >= index.series.rows.starts[groups])
    return np.where(inside, index.order[np.where(inside, seats, 0)], -1)


def _previous(index: ByWindow, block: Block) -> Array:
    seats, keys = index.series.seats[block.start : block.start + block.rows], index.series.groups
    if len(seats) < block.rows:
        raise _other_rows(f"there are more than {len(index):,}")
    groups = np.where(seats < 0, -1, index.group_of_seat[seats])
    if keys and "by" in block.groupings and (other := places_in(keys, block) != groups).any():
        raise _other_rows(f"row {block.start + other.argmax()} is in another group")
    return _rows_in(index, seats - 1, groups)


def _latest_before(index: ByWindow, block: Block) -> Array:
    times, keys = times_of(block), index.series.groups
    if np.isnan(times).all():
        return np.full(block.rows, -1)
    if is_dated(block.groupings) != is_dated(index.series.rows.groupings):
        raise InputError(
            "`time` holds dates in the fit or the new rows, and not in both. Convert one."
        )
    groups = places_in(keys, block) if keys else np.zeros(block.rows, np.int64)
    distinct, stamps = index.stamps
    own = groups * (len(distinct) + 1) + np.searchsorted(distinct, times)
    return _rows_in(index, np.searchsorted(stamps, own) - 1, np.where(np.isnan(times), -1, groups))


def _only(rows: Rows, chosen: Array) -> Rows:
    padded = np.append(chosen, [True] * PADDING)
    parts = zip(rows, (padded, padded, chosen, chosen), strict=True)
    return Rows(*(own[kept] if len(own) else own for own, kept in parts))


def _limit_readings(starts: Array, stops: Array, reason: str) -> None:
    if (total := (stops - starts).sum()) > _MOST_READINGS:
        raise InputError(
            f"The windows must each read their own rows, which are {counted(total, 'row')} in all, "
            f"and the limit is {_MOST_READINGS:.0e}. {reason}, or use shorter windows."
        )


class _Plan(NamedTuple):
    rows: Rows  # Those that have a weight.
    windows: Windows
    waiting: Array  # The places of the windows that wait for more rows.
    few: Array  # How many each of those has.


@dataclass(frozen=True, eq=False)
class Sliding(Compiled):
    """The fits of every window. One that is asked for as a `Fit` is made from its rows."""

    model: Model
    index: ByWindow

    def __reduce__(self) -> tuple[Any, ...]:
        return Sliding, (self.model, self.index)

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        return ends_of(self.index.window, self.index.series.rows)

    @cached_property
    def _plan(self) -> _Plan:
        window = self.index.window
        rows = Rows.of(self.index.series.rows)
        starts, stops = self._ends
        spanned = nobs = stops - starts
        if len(rows.weights) and not (used := rows.weights > 0).all():
            before = starts_of(used)
            rows, starts, stops = _only(rows, used), before[starts], before[stops]
            nobs = stops - starts
        longest, counts = int(nobs.max()), _NOTHING
        if len(rows.counts):
            before = starts_of(rows.counts.astype(np.int64))
            nobs = before[stops] - before[starts]
            counts = nobs.astype(np.float64)
        if window.least is None and window.unit == "rows":
            waiting = np.flatnonzero(spanned < int(window.length))
        else:
            waiting = np.flatnonzero(nobs < (window.least or self.model.terms))
        windows = Windows(starts, stops, self.index.order, counts, longest)
        return _Plan(rows, windows, self.index.order[waiting], nobs[waiting])

    def _compiled_figures(self) -> Figures:
        """The figures, in which the fits that are left to the ordinary solver are in doubt."""
        count, model, (rows, windows, waiting, few) = len(self.index), self.model, self._plan
        cells = count * (2 * model.terms + 5) * len(model.encoder.schema.targets)
        require_memory(8 * cells, f"A fit for each of {count:,} rows", "Use fewer rows or terms.")
        by_cosines = getattr(model.spec, "covariance", "").startswith("cosine")
        figures, out = room_for(model, count, by_cosines or "cluster" in model.usage.options)
        if self.problem is None:
            figures.verdicts[:] = IN_DOUBT
        else:
            if rereads(self.problem, windows.longest):
                _limit_readings(windows.starts, windows.stops, _FOR_OPTIONS)
            solve_windows(self.problem, rows, windows, waiting, out)
        figures.leave_out(waiting, _WAITING, few)
        if self.index.series.rows.rows < count:
            figures.leave_out(np.flatnonzero(self.index.series.seats < 0), _UNPLACED, 0)
        return figures

    @cached_property
    def _solved(self) -> tuple[Figures, Array]:
        figures, series, model = self._compiled_figures(), self.index.series, self.model
        ordinary = np.flatnonzero(figures.verdicts == IN_DOUBT)
        starts, stops = (own[series.seats[ordinary]] for own in self._ends)
        _limit_readings(starts, stops, _FOR_ROWS if self.problem else _FOR_OPTIONS)
        with serial_blas:
            fits = model.attempts(series.rows, starts, stops, model.spec.solve)
            for place, fit in zip(ordinary.tolist(), fits, strict=True):
                figures.enter(place, fit)
        return figures, ordinary

    @property
    def figures(self) -> Figures:
        return self._solved[0]

    @property
    def ordinary(self) -> Array:
        return self._solved[1]

    def _table(self) -> Floats:
        assert self.problem is not None
        table = np.empty((len(self.index), plane_length(self.problem)))
        plane_windows(self.problem, self._plan.rows, self._plan.windows, table)
        table[self._plan.waiting] = np.nan
        return table

    def notes(self) -> dict[str, Sequence[int]]:
        rows = self.index.series.rows
        loss = _NOTHING if rows.weighting is None else rows.weighting.loss
        said = self.shared_notes(int(np.isnan(loss).sum()), int((loss == 0).sum()), rows.gaps)
        return dict.fromkeys(said, range(len(self.index)))

    def fit(self, place: int) -> Fit:
        reason, series = self.figures.reasons[self.figures.verdicts[place]], self.index.series
        if reason in (_WAITING, _UNPLACED):
            return self.model.no_fit(reason, int(self.figures.nobs[place]))
        span = [int(own[series.seats[place]]) for own in self._ends]
        with serial_blas:
            return self.model.attempt(series.rows, self.model.spec.solve, span)
