"""The numbers of many fits as arrays, and a way to each `Fit`."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from leastwise.data.grouped import Groups, source_of
from leastwise.data.keys import Keys
from leastwise.data.opening import Encoder
from leastwise.data.rowoptions import is_by
from leastwise.kernels.arrays import Array, Floats
from leastwise.results.fit import Fit
from leastwise.results.many.indexes import BySetting, Index
from leastwise.results.many.planes import Planes, planes_of
from leastwise.results.ranges import Ranges, ranges_of
from leastwise.results.solution import Solution, Spec
from leastwise.results.usage import Usage
from leastwise.rows.block import Block, Source
from leastwise.rows.gathered import Gathered
from leastwise.rows.moments import Tally
from leastwise.rows.panel import kept_rows
from leastwise.rows.residuals import Plane
from leastwise.rows.views import OneBlock
from leastwise.support.errors import InputError, Note
from leastwise.support.threads import map_in_order

type Solver = Callable[[Source], Solution]

FITTED = Note("")
NO_ROWS = Note("No rows are left to fit: each has a gap or a weight of zero.", warns=True)
TOO_FEW = Note("There are too few rows to determine the terms.", warns=True)
COLLINEAR = Note("Some terms are constant or collinear, and so are NaN.", warns=True)
DROPPED = Note("Some terms are dropped as constant or collinear with earlier ones.")
NO_FREEDOM = Note("There are only as many rows as terms, so there are no standard errors.")
# Fits of fewer values than this are mostly Python, and threads would only wait for each other.
_THREADED_CELLS = 20_000


class NoFit(Fit):
    """What stands for a fit that could not be made. Its numbers are NaN, and its note says why."""

    def save(self, path: str | os.PathLike[str]) -> NoReturn:
        raise InputError(f"There is no fit to save. {self.solution.notes[-1].text}")


@dataclass(frozen=True)
class _Unfitted(Spec[NoFit]):
    result, title = NoFit, "No fit"

    def solve(self, source: Source) -> NoReturn:
        raise NotImplementedError


class Model(NamedTuple):
    """What many fits have in common. `usage` includes `by`."""

    encoder: Encoder
    spec: Spec
    usage: Usage
    # That of the rows that are being fitted, where it has more columns.
    opened: Encoder | None = None

    @property
    def names(self) -> list[str]:
        schema = self.encoder.schema
        return ["Intercept", *schema.predictors] if schema.intercept else list(schema.predictors)

    @property
    def terms(self) -> int:
        """The number of coefficients for each target."""
        return len(self.encoder.schema.predictors) + self.encoder.schema.intercept

    @property
    def own_usage(self) -> Usage:
        """That of one fit, whose rows need no `by`."""
        options = {name: value for name, value in self.usage.options.items() if not is_by(name)}
        return self.usage._replace(options=options)

    def fit(self, solution: Solution, ranges: Ranges = ()) -> Fit:
        usage = self.own_usage._replace(ranges=ranges)
        return self.spec.fitted(self.opened or self.encoder, solution, usage)

    def no_fit(self, reason: Note, nobs: int) -> NoFit:
        schema = self.encoder.schema
        coef = np.full((len(schema.targets), 1 + len(schema.predictors)), np.nan)
        plane = Plane(np.zeros(len(schema.base)), np.array([coef, coef]))
        tally, unknown = Tally(nobs, nobs, nobs, 0.0, 0, 0, 0, {}), coef[:, 0].copy()
        solution = Solution(plane, coef, tally, unknown, unknown, 0, 0, 1.0, None, None, (reason,))
        return NoFit(self.encoder, _Unfitted(), solution, self.own_usage)

    def attempt(self, rows: Gathered, solve: Solver, span: Sequence[int]) -> Fit:
        """The fit of a span of rows, or else the reason that there is none."""
        encoder = self.opened or self.encoder
        source = source_of(rows, encoder.schema, *span)
        try:
            solution = solve(source)
            return self.fit(solution, ranges_of(encoder, source, solution))
        except (InputError, ArithmeticError) as error:  # The latter if a solver gives up.
            nobs = int(source.per_row(_copies).sum())
            return self.no_fit(Note(str(error), warns=True) if nobs else NO_ROWS, nobs)

    def attempts(self, rows: Gathered, starts: Array, stops: Array, solve: Solver) -> Iterator[Fit]:
        """The same for each of many spans."""
        large = (stops - starts).sum() * rows.values.shape[1] > _THREADED_CELLS * len(starts)
        spans = zip(starts.tolist(), stops.tolist(), strict=True)
        attempt = partial(self.attempt, rows, solve)
        return map_in_order(attempt, spans) if large else map(attempt, spans)

    def fit_groups(self, groups: Groups, places: Array, solve: Solver) -> Iterator[Fit]:
        """The same for the groups at some places."""
        for rows, own in groups.shares(places):
            yield from self.attempts(rows, rows.starts[own], rows.starts[own + 1], solve)


def _copies(block: Block) -> Floats:
    return kept_rows(block) * block.copies()


class Figures(NamedTuple):
    """The numbers of many fits, with a row for each. Targets come last."""

    coef: Floats
    se: Floats
    r2: Floats
    nobs: Array
    df: Floats  # Of tests and intervals: one column, or one for each term.
    verdicts: Array  # Places in `reasons`.
    reasons: list[Note]  # Why a fit has NaN, or warns. The first is `FITTED`.
    df_by_term: bool
    not_by_t: dict[int, Fit]  # By place, the fits that have tests and intervals of their own.

    def enter(self, place: int, fit: Fit, masked: bool = True) -> None:
        """Write one fit's row. If `masked`, what its rows cannot determine is NaN."""
        shape = self.coef.shape[1:]
        self.coef[place], self.se[place] = fit.coef.reshape(shape), fit.se.reshape(shape)
        self.r2[place], self.nobs[place] = fit.r2, fit.nobs
        own = fit._term_df if self.df_by_term else None
        self.df[place] = fit._df if own is None else own.reshape(shape)[:, 0]
        if fit._own_tests:
            self.not_by_t[place] = fit
        reason = _reason(fit)
        if masked and reason is TOO_FEW:
            self.coef[place] = self.se[place] = self.r2[place] = np.nan
        elif masked and reason is COLLINEAR:
            first = fit.encoder.schema.intercept - 1  # `aliased` counts the intercept in any case.
            self.coef[place, np.add(fit.solution.aliased, first)] = np.nan
        self.verdicts[place] = self._verdict(reason)

    def leave_out(self, places: Array, reason: Note, nobs: Array | int) -> None:
        """Write the rows of fits that were not made."""
        self.coef[places] = self.se[places] = self.r2[places] = self.df[places] = np.nan
        self.nobs[places], self.verdicts[places] = nobs, self._verdict(reason)

    def _verdict(self, reason: Note) -> int:
        if reason not in self.reasons:
            self.reasons.append(reason)
        return self.reasons.index(reason)


def _reason(fit: Fit) -> Note:
    solution = fit.solution
    if fit.spec.inference == "tests" and solution.aliased:
        if np.isnan(solution.coef[:, solution.aliased]).all():
            return DROPPED
        return TOO_FEW if solution.tally.rows <= fit.rank else COLLINEAR
    if warning := next((note for note in solution.notes if note.warns), None):
        return warning
    if solution.effects is not None and np.isnan(solution.coef[:, 1:]).any():  # Absorbed by them.
        return DROPPED
    return NO_FREEDOM if fit._df == 0 else FITTED


def blank_figures(model: Model, count: int, df_by_term: bool = False) -> Figures:
    """Room for `count` fits, all of which must be written."""
    shape = count, model.terms, len(model.encoder.schema.targets)
    arrays = np.empty(shape), np.empty(shape), np.empty(shape[::2]), np.empty(count, np.int64)
    df = np.empty((count, model.terms if df_by_term else 1))
    return Figures(*arrays, df, np.empty(count, np.int32), [FITTED], df_by_term, {})


def rows_by_place(places: Array) -> Iterator[tuple[int, Array]]:
    """Each place that some row has, other than -1, with its rows."""
    placed = np.flatnonzero(places >= 0)
    order = placed[np.argsort(places[placed], kind="stable")]
    for rows in np.split(order, 1 + np.flatnonzero(np.diff(places[order]))) if len(order) else ():
        yield int(places[rows[0]]), rows


class Members(ABC):
    """Many fits of one model, known by their places."""

    model: Model

    @property
    @abstractmethod
    def figures(self) -> Figures: ...

    @property
    def for_tests(self) -> Figures:
        """The figures with each term's own degrees of freedom, which can cost as much as the fits."""
        return self.figures

    @property
    @abstractmethod
    def planes(self) -> Planes: ...

    @abstractmethod
    def fit(self, place: int) -> Fit: ...

    def labels(self) -> list[str]:
        """The kinds of standard error that the fits have."""
        place = int(np.argmax(self.figures.verdicts == 0))
        errors = self.fit(place).solution.uncertainty
        return [] if errors is None else [errors.label]

    def notes(self) -> Mapping[str, Sequence[int]]:
        """What single fits have to say besides their reasons, with the places of those that say it."""
        return {}

    def prepare(self) -> None:
        """Work out what `read` needs, before several threads would each do so."""
        _ = self.figures, self.planes

    @cached_property
    def _too_few(self) -> Array | None:
        """Which fits have too few rows to be of any use, if some do."""
        reasons = self.figures.reasons
        found = self.figures.verdicts == reasons.index(TOO_FEW) if TOO_FEW in reasons else None
        return found if found is not None and found.any() else None

    def usable(self, places: Array) -> Array:
        """The places, with -1 for the fits that are of no use."""
        return places if self._too_few is None else np.where(self._too_few[places], -1, places)

    def read(self, block: Block, places: Array, responses: bool) -> Floats:
        """Each row's ŷ from the fit at its place or, with `responses`, its residual."""
        schema = self.model.encoder.schema
        found = np.full((block.rows, len(schema.targets)), math.nan)
        self.planes.read(block, places, responses, found)
        if not self.planes.any_apart:
            return found
        for place, rows in rows_by_place(np.where(self.planes.apart[places], places, -1)):
            groupings = {n: own[rows] for n, own in block.groupings.items() if not is_by(n)}
            own = OneBlock(schema, replace(block.take(rows), groupings=groupings))
            found[rows] = self.fit(place)._along(own, responses)
        return found


@dataclass(frozen=True, eq=False)
class Listed(Members):
    """Fits that were made one by one. If they are `masked`, their figures show NaN in place of
    minimum-norm coefficients."""

    model: Model
    fits: Sequence[Fit]
    masked: bool = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Listed, (self.model, self.fits, self.masked)

    def _entered(self, df_by_term: bool) -> Figures:
        figures = blank_figures(self.model, len(self.fits), df_by_term)
        for place, fit in enumerate(self.fits):
            figures.enter(place, fit, self.masked)
        return figures

    @cached_property
    def figures(self) -> Figures:
        return self._entered(df_by_term=False)

    @cached_property
    def for_tests(self) -> Figures:
        by_term = any(fit._term_df is not None for fit in self.fits)
        return self._entered(df_by_term=True) if by_term else self.figures

    @cached_property
    def planes(self) -> Planes:
        return planes_of(self.fits)

    def fit(self, place: int) -> Fit:
        return self.fits[place]

    def labels(self) -> list[str]:
        return sorted({errors.label for fit in self.fits if (errors := fit.solution.uncertainty)})

    def notes(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for place, fit in enumerate(self.fits):
            said = {note.text for note in fit.solution.notes if note.warns and self.masked}
            for note in fit.notes if not isinstance(fit, NoFit) else ():
                if note not in said:
                    places.setdefault(note, []).append(place)
        return places


def at_settings(option: str, values: Sequence[float], fits: Sequence[Fit]) -> tuple[Index, Members]:
    """What makes `Fits` of the same rows, at several values of an option."""
    keys = Keys((option,), (np.array(values),), np.arange(len(values))[None])
    model = Model(fits[0].encoder, fits[0].spec, fits[0].usage)
    return BySetting(keys), Listed(model, fits, masked=False)
