"""Groups that are kept as their sums, from which each one's `Fit` is made when it is asked for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.covariance.scoring import roots_of, triangles
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.wide import WIDE
from leastwise.linalg.factor import factor_of
from leastwise.linalg.leastsquares import ROUNDED_RESIDUAL
from leastwise.linalg.many import tile as tiles
from leastwise.linalg.many.groups import in_turns, plane_groups, solve_groups
from leastwise.linalg.many.holding import Holding, blank_holding
from leastwise.linalg.many.outcome import NO_ROWS
from leastwise.linalg.many.planes import plane_length
from leastwise.linalg.many.tile import Problem, Tile, blank_tile
from leastwise.results.fit import Fit
from leastwise.results.many.bulk import Compiled, room_for
from leastwise.results.many.members import Figures, Model
from leastwise.results.ranges import ranges_of
from leastwise.results.solution import Bulk, Solution
from leastwise.rows import products, survey
from leastwise.rows.block import Block
from leastwise.rows.gathered import gaps_in
from leastwise.rows.moments import Moments, Tally
from leastwise.rows.products import Sums
from leastwise.rows.residuals import Plane
from leastwise.rows.views import OneBlock
from leastwise.support.threads import serial_blas


def _columns(problem: Problem, record: Floats) -> Floats:
    """A record's LEAST, MOST, FRACTION and ORIGIN, for the columns of [X y]."""
    size = len(problem.order)
    return record[: -products.TALLIES][-4 * size :].reshape(4, size)[:, 1:]


def _moments(problem: Problem, tile: Tile, tally: Tally) -> Moments:
    """The moments in a solved tile's first lane: R = √D·Lᵀ, without the constant."""
    first, terms, width = problem.intercept, problem.terms, len(problem.order) - 1
    record, facts = tile.sums[:, 0], tile.facts[:, ::WIDE]
    lower = tile.factor.sum(axis=0)[problem.where][: terms + problem.targets, :terms]
    roots = np.sqrt(np.diagonal(lower).clip(0) * facts[tiles.KEPT, :terms])
    factor = (np.tril(lower, -1) + np.eye(*lower.shape)).T * roots[:, None]
    found, columns = survey.blank_survey(width, False).copy(), _columns(problem, record)
    found[survey.LOW], found[survey.HIGH] = -columns[products.LEAST], columns[products.MOST]
    found[survey.FRACTION], found[survey.ORIGIN] = columns[[products.FRACTION, products.ORIGIN]]
    totals = record[products.row_starts(1 + width, problem.targets)[1:-1]]
    found[survey.MEAN if first else survey.AVERAGE] = totals / tally.weight
    factor = factor[first:, first:] * facts[tiles.VARIES, first : first + width]
    return Moments(tally, found, factor, np.sqrt(facts[tiles.RSS, terms : terms + problem.targets]))


def _plane(problem: Problem, tile: Tile, origin: Floats) -> Plane:
    """The plane in a solved tile's first lane, about another origin."""
    pairs = tile.planes[:, ::WIDE].reshape(problem.targets, 2, -1).swapaxes(0, 1)
    if not problem.intercept:
        return Plane(origin, np.insert(pairs, 0, 0.0, axis=2).copy())
    own, terms = _columns(problem, tile.sums[:, 0])[products.ORIGIN], pairs.copy()
    shifts = [Fraction(new) - Fraction(old) for new, old in zip(origin, own, strict=True)]
    for t in range(problem.targets):
        level, *slopes = (Fraction(high) + Fraction(low) for high, low in pairs[:, t].T)
        level += sum(a * b for a, b in zip(slopes, shifts, strict=False)) - shifts[len(slopes) + t]
        terms[:, t, 0] = float(level), float(level - Fraction(float(level)))
    return Plane(origin, terms)


def _with_robust_errors(problem: Problem, tile: Tile, solution: Solution, kind: str) -> Solution:
    """Σ uuᵀ, turned from the tile's whitened coordinates to those of the solution."""
    errors, moments, nobs = solution.uncertainty, solution.moments, solution.tally.nobs
    assert errors is not None and moments is not None
    root, norms = errors.inverse.root, errors.inverse.norms[: moments.predictors]
    turn = np.zeros((1 + moments.predictors, 1 + root.shape[1]))
    turn[0, 0], turn[1:, 1:] = 1.0, moments.triangle / norms @ root
    squares = np.zeros((problem.targets, problem.terms, problem.terms))
    by_target = tile.seen[2:, 0].reshape(problem.targets, -1)
    squares[:, *np.tril_indices(problem.terms)] = by_target[:, 1:]
    free, sizes = nobs - solution.rank, solution.residual
    whitened = roots_of(squares if free else np.zeros_like(squares))
    roots = np.zeros((problem.targets, len(turn), turn.shape[1]))
    roots[:, : problem.terms] = whitened @ turn[-problem.terms :]
    middle = triangles(roots.mT) / np.where(sizes > 0, sizes, np.inf)[:, None, None]
    middle *= math.sqrt(nobs / free if problem.corrected else 1.0) if free else math.nan
    errors = errors._replace(scale=sizes, middle=middle, label=kind.upper())
    return solution._replace(uncertainty=errors)


@dataclass(frozen=True, eq=False)
class Summed(Compiled):
    """`seen` is what a second look at the rows found, if one was needed, and `redone` has the fits
    that were in doubt. `gaps` are the columns that had any."""

    model: Model
    sums: Sums
    seen: Floats
    redone: Mapping[int, Fit]
    gaps: tuple[str, ...]
    in_groups = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Summed, (self.model, self.sums, self.seen, self.redone, self.gaps)

    @property
    def _problem(self) -> Problem:
        assert self.problem is not None
        return self.problem

    @cached_property
    def _bulk(self) -> Bulk:
        bulk = self.model.spec.in_bulk(self.model.encoder.schema)
        assert bulk is not None
        return bulk

    def _holding(self) -> Holding | None:
        if self._bulk.penalty is None:
            return None
        return blank_holding(self._bulk.penalty, has_errors=self.model.spec.inference != "none")

    @cached_property
    def _outcome(self) -> tuple[Figures, bool]:
        problem, records = self._problem, self.sums.records
        figures, out = room_for(self.model, len(records))
        too_exact = in_turns(
            problem,
            len(records),
            lambda t, own: solve_groups(problem, t, self._holding(), records, self.seen, own, out),
        )
        for place, fit in self.redone.items():
            figures.enter(place, fit)
        return figures, any(too_exact)

    @property
    def figures(self) -> Figures:
        return self._outcome[0]

    @property
    def is_too_exact(self) -> bool:
        """Whether some group has residuals too small for its sums to show."""
        return self._outcome[1]

    def _table(self) -> Floats:
        problem, records = self._problem, self.sums.records
        table = np.empty((len(records), plane_length(problem)))
        in_turns(
            problem,
            len(records),
            lambda t, own: plane_groups(problem, t, self._holding(), records, own, table),
        )
        return table

    @cached_property
    def ordinary(self) -> Array:
        return np.array([*self.redone], np.int64)

    def notes(self) -> dict[str, Sequence[int]]:
        totals = self.sums.records[:, -products.TALLIES :].sum(axis=0).astype(int)
        said = self.shared_notes(
            totals[products.INCOMPLETE], totals[products.WEIGHTLESS], self.gaps
        )
        return dict.fromkeys([*said, *self._bulk.notes], range(len(self.sums.records)))

    def _solved(self, problem: Problem, holding: Holding | None, place: int) -> Tile:
        tile, own, first = blank_tile(problem), slice(place, place + 1), np.zeros(1, np.int64)
        out = room_for(self.model, 1)[1]
        solve_groups(problem, tile, holding, self.sums.records[own], self.seen[own], first, out)
        return tile

    def _tally(self, place: int) -> Tally:
        record, checksum = self.sums.records[place], int(self.sums.checksums[place]) % 2**64
        rows, nobs, log_weight, weightless, incomplete = record[-products.TALLIES :].tolist()
        left_out = int(weightless), int(incomplete), gaps_in(self.gaps, int(incomplete))
        return Tally(int(rows), int(nobs), float(record[0]), log_weight, checksum, *left_out)

    def fit(self, place: int) -> Fit:
        if place in self.redone:
            return self.redone[place]
        if self.figures.verdicts[place] == NO_ROWS:
            return self.model.no_fit(self.figures.reasons[NO_ROWS], 0)
        with serial_blas:
            solution = self._solution(place)
        assert solution.moments is not None
        # Two rows that hold each column's least and greatest value have the ranges of them all.
        extremes = Block([solution.moments.survey[[survey.LOW, survey.HIGH]]], 2)
        encoder = self.model.encoder
        return self.model.fit(solution, ranges_of(encoder, OneBlock(encoder.schema, extremes)))

    def _solution(self, place: int) -> Solution:
        """The ordinary solver's account of the group's factor, with the tile's more exact plane."""
        problem, bulk, schema = self._problem, self._bulk, self.model.encoder.schema
        tile = self._solved(problem._replace(alpha=0.0), None, place)
        moments = _moments(problem, tile, self._tally(place))
        solution = bulk.solve(factor_of(moments, schema._replace(sparse=False), bulk.standardize))
        notes = [note for note in solution.notes if note != ROUNDED_RESIDUAL]
        if problem.alpha or bulk.penalty:
            tile = self._solved(problem, self._holding(), place)
        else:
            solution = solution._replace(residual=moments.leftover)
        kept = tile.facts[tiles.KEPT, ::WIDE][: problem.terms] > 0
        constant = tile.facts[tiles.CONSTANT, ::WIDE][: problem.terms] > 0
        if problem.drops or (kept | constant).all():  # Otherwise the shortest plane is another.
            coef = tile.coef[:, ::WIDE]
            coef = coef if problem.intercept else np.insert(coef, 0, 0.0, axis=1)
            error = float(tile.facts[tiles.WHOLE, tiles.ERROR]) + EPSILON / 2
            solution = solution._replace(
                plane=_plane(problem, tile, solution.plane.origin),
                coef=np.where(np.isnan(solution.coef), np.nan, coef),
                # The tile's bound leaves out the rounding of a penalty.
                error=solution.error if bulk.penalty else error,
            )
        if kept.all():  # A warning could only be of digits that the factor alone would lack.
            notes = [note for note in notes if not note.warns]
        solution = solution._replace(notes=tuple(notes))
        if problem.robust:
            return _with_robust_errors(problem, tile, solution, bulk.covariance)
        return solution
