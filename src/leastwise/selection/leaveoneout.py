"""Ridge's leave-one-out error for many α and targets, in one pass and with no n × α array.

A row's held-out residual is r / (1 - h). With u its row of U and g = α / (s² + α) = 1 - f,

    r(α) = r(0) + Σ u·g·Uᵀy        1 - h(α) = 1 - h(0) + Σ u²·g

Written from α = 0 like this, nothing cancels, even for a row of leverage one. Rows that move the
scale of a standardised column are updated by `rescaling`, and wild ones go to `refits`.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import LANES, fma, load, splat, total
from leastwise.linalg.factor import Factor
from leastwise.linalg.spectrum import Spectrum
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, Source, by_field
from leastwise.rows.moments import Moments
from leastwise.rows.multiply import Multiplier
from leastwise.rows.panel import kept_rows
from leastwise.rows.transform import transformed
from leastwise.selection.refits import Refits, absorbed_without, lone_columns, without_row
from leastwise.selection.rescaling import EXACT_CELLS, Rescaling, rescaling
from leastwise.selection.validation import Candidates, target_units
from leastwise.support.errors import InputError
lazy from leastwise.selection.effects import leverage_reader

# Chunks stay near the cache, yet are long enough that threads seldom queue for the GIL.
_CHUNK_CELLS, _CHUNK_UNIT, _MOST_UNITS = 2**17, 256, 16
# α = 0 is read as the limit, which is defined even where 1 - h(0) is zero.
_ALMOST_ZERO = 1e-20
# 1 - h is in doubt below this many of its roundings, kept between these limits.
_DOUBTFUL_ROUNDINGS, _DOUBTFUL = 1e5, (1e-7, 1e-2)
_LEAST_ENTRY = 1e-5  # Below this an entry of U is in doubt, however small the rounding seems.
# Among so few rows, each moves every scale by a few percent. In wide data they are all refitted,
# unless rows² · columns shows that this would take more than about a second.
_FEW_ROWS, _MOST_REFIT_WORK = 64, 2e7
# Each takes two solves of the effects. More doubtful rows than this are rare levels, as they seem.
_MOST_REFITS_OF_EFFECTS = 8


class _Problem(NamedTuple):
    image: Floats  # Uᵀy in units of each target's size, (rank, targets).
    shrinkage: Floats  # g, (rank, alphas).
    changes: Floats  # g·Uᵀy, (rank, alphas · targets).
    level: float  # The leverage that the intercept gives a row of weight one.
    doubtful: float  # 1 - h below this has lost too many digits.
    independent: bool  # Whether the rank is the number of rows, so that a tiny 1 - h(0) is zero.
    rescaling: Rescaling | None
    effects: Callable[[Block], Floats] | None  # The leverage that fixed effects give each row.


@kernel
def _add_squares(start: Floats, change: Floats, weights: Floats, first: int, sums: Floats) -> None:
    """sums[a, t] += weights[a] · (start[t] + change[a·targets + t - first])²."""
    targets, rows = start.shape
    whole = rows - rows % LANES
    for n in range(change.shape[0]):
        a, t, lanes = (first + n) // targets, (first + n) % targets, splat(0.0)
        for i in range(0, whole, LANES):
            residual = load(start, t, i) + load(change, n, i)
            lanes = fma(load(weights, a, i) * residual, residual, lanes)
        sums[a, t] += total(lanes)
        for i in range(whole, rows):
            sums[a, t] += weights[a, i] * (start[t, i] + change[n, i]) ** 2


@kernel
def _write_weights(
    parts: Floats,
    one_copy: Floats,
    loss: Floats,
    level: float,
    tolerance: float,
    start: Floats,
    weights: Floats,
) -> None:
    """weights = loss / (1 - h(α))², where `parts` holds Σ u²·g for each α, and then Σ u²."""
    slack = weights[-1]
    for i in range(loss.shape[0]):
        slack[i] = 1 - one_copy[i] * (level + parts[-1, i])
        if slack[i] < tolerance:
            slack[i] = 0.0
            for t in range(start.shape[0]):
                start[t, i] = 0.0
    for a in range(weights.shape[0] - 1):
        row = weights[a]
        for i in range(loss.shape[0]):
            row[i] = parts[a, i]
        for i in range(loss.shape[0]):  # A loop of its own, over contiguous rows, is vectorised.
            row[i] = loss[i] / (slack[i] + one_copy[i] * row[i]) ** 2


class _Doubt(NamedTuple):
    """A row whose score stands only if it proves to be what it seems."""

    position: int
    squares: Floats  # Its part of the sums.
    saturated: bool  # It seems to have a leverage of exactly one.
    lone: Array  # The columns that seem to be constant without it.
    wild: bool  # Its score cannot be trusted in any case.


class _Scores(NamedTuple):
    sums: Floats
    doubts: list[_Doubt]


class _Scorer:
    """Adds up loss · (r / (1 - h))², shape (alphas, targets), chunk by chunk."""

    def __init__(self, problem: _Problem) -> None:
        self.problem, self.fitted = problem, Multiplier(problem.image)
        self.changes = Multiplier(problem.changes)
        self.leverages = Multiplier(np.c_[problem.shrinkage, np.ones(len(problem.image))])
        self.sums = np.zeros((problem.shrinkage.shape[1], problem.image.shape[1]))
        self.doubts: list[_Doubt] = []

    def add(
        self,
        u: Floats,
        y: Floats,
        one_copy: Floats,
        loss: Floats,
        positions: Sequence[int],
        absorbed: Floats | None = None,
    ) -> None:
        """Take unweighted rows of U and centred y, as columns, and any leverage that is `absorbed`."""
        problem = self.problem
        start, parts = np.subtract(y, self.fitted(u), order="C"), self.leverages(u * u)
        level = one_copy * problem.level
        if absorbed is not None:  # A row that the effects fit exactly cannot be left out.
            scored = (absorbed < 1 - problem.doubtful) & (loss > 0)
            loss, level = np.where(scored, loss, 0.0), np.where(scored, absorbed, 0.0)
            parts[-1] += np.divide(absorbed, one_copy, out=np.zeros(len(loss)), where=scored)
        weights = np.empty(parts.shape)
        tolerance = problem.doubtful if problem.independent else -np.inf
        _write_weights(parts, one_copy, loss.copy(), problem.level, tolerance, start, weights)
        if len(rows := self._unusual(weights[-1], parts[:-1], one_copy, level)):
            own = u.T[rows], start.T[rows], weights[-1, rows], parts[:-1].T[rows]
            sizes = one_copy[rows], level[rows], loss[rows]
            self._add_unusual(*own, *sizes, [positions[i] for i in rows])
            weights[:, rows] = 0.0
        first = 0
        for change in self.changes.in_bands(u):
            _add_squares(start, change, weights, first, self.sums)
            first += len(change)

    def _unusual(self, slack: Floats, parts: Floats, one_copy: Floats, level: Floats) -> Array:
        """The rows that the plain formula may not serve."""
        doubtful, rescaling = self.problem.doubtful, self.problem.rescaling
        if rescaling is not None:
            # No row has more of a column's sum of squares than 1 - slack / (1 - level).
            most = rescaling.least / (1 + rescaling.least)
            is_far = slack < (1 - level) * (1 - most)
            return np.flatnonzero(is_far | (one_copy > most * rescaling.weight))
        rows = np.flatnonzero(slack < doubtful)
        return rows[one_copy[rows] * parts[:, rows].min(axis=0) < doubtful] if len(rows) else rows

    def _add_unusual(
        self,
        u: Floats,
        start: Floats,
        least_slack: Floats,
        parts: Floats,
        one_copy: Floats,
        level: Floats,
        loss: Floats,
        positions: list[int],
    ) -> None:
        """The same formula with rows on the first axis, keeping those that are in doubt apart."""
        problem, slack = self.problem, one_copy[:, None] * parts
        saturated = np.maximum(least_slack, slack.min(axis=1)) < problem.doubtful
        # Σ u²·g may rest on entries of u that are themselves mostly rounding.
        most = problem.shrinkage.max(axis=0, initial=0.0)
        noise = max(problem.doubtful, _LEAST_ENTRY) ** 2 * most
        wild = saturated & (slack < noise).any(axis=1)
        start[saturated] = least_slack[saturated] = 0.0
        slack += least_slack[:, None]
        residuals = start[:, None] + (u @ problem.changes).reshape(len(u), *self.sums.shape)
        columns, dominated = np.empty(0, int), np.empty((len(u), 0), bool)
        if problem.rescaling is not None:
            moves = problem.rescaling.moves(u, one_copy, level)
            problem.rescaling.update(moves, u, one_copy, residuals, slack)
            columns, dominated, wild = moves.columns, moves.dominated, wild | moves.heavy
        wild |= (slack <= 0).any(axis=1)
        slack[wild] = 1.0
        squares = loss[:, None, None] * (residuals / slack[:, :, None]) ** 2
        saturated &= not problem.independent
        doubted = saturated | wild | dominated.any(axis=1)
        self.sums += squares[~doubted].sum(axis=0)
        self.doubts += [
            _Doubt(positions[i], squares[i].copy(), saturated[i], columns[dominated[i]], wild[i])
            for i in np.flatnonzero(doubted)
        ]


def _read_block(
    block: Block, problem: _Problem, origin: Floats, mean: Floats, to_u: Floats, units: Floats
) -> _Scores:
    scorer, counts = _Scorer(problem), block.copies()
    positions = range(block.start, block.start + block.rows)
    width = len(origin) + scorer.sums.size
    step = _CHUNK_UNIT * min(max(_CHUNK_CELLS // _CHUNK_UNIT // width, 1), _MOST_UNITS)
    absorbed = problem.effects(block) if problem.effects else None
    for rows, loss, u, y in transformed(block, origin, mean, to_u, step):
        u = u if u.strides[1] == u.itemsize else u.copy()
        own = None if absorbed is None else absorbed[rows]
        scorer.add(u, y * units[:, None], loss / counts[rows], loss, positions[rows], own)
    return _Scores(scorer.sums, scorer.doubts)


def _read_kept_counts(block: Block) -> Floats:
    return np.where(kept_rows(block), block.copies(), 0.0)


def _rounding(spectrum: Spectrum, moments: Moments) -> float:
    """About how far a row's leverage may be from the truth."""
    if spectrum.left is not None:  # U is then orthogonal by construction.
        return EPSILON
    if spectrum.reduced is None:
        return spectrum.rounding
    # Dependent columns follow the others only to their last bits, which an offset makes large.
    bits = EPSILON * np.abs(moments.origin[: moments.predictors]) / spectrum.scales
    shifts = bits @ np.abs(spectrum.directions()) / spectrum.values
    return spectrum.rounding + shifts.sum() * math.sqrt(moments.tally.weight / moments.tally.rows)


def _problem(candidates: Candidates, factor: Factor, spectrum: Spectrum) -> _Problem:
    moments, intercept, alphas = factor.moments, factor.schema.intercept, candidates.values
    values, image = spectrum.values, spectrum.image * target_units(moments)
    roots = np.maximum(np.sqrt(alphas), _ALMOST_ZERO * values.min(initial=np.inf))
    shrinkage = 1 / (1 + 1 / (roots / values[:, None]) ** 2)
    changes = shrinkage[:, :, None] * image[:, None]
    changes = changes.reshape(len(values), len(alphas) * image.shape[1])
    rounding, (least, most) = _rounding(spectrum, moments), _DOUBTFUL
    doubtful = min(max(_DOUBTFUL_ROUNDINGS * rounding, least), most)
    update, (used, _, dummies) = None, absorbed_by(factor.source)
    effects = leverage_reader(dummies, moments.tally.nobs) if used else None
    if factor.standardize and len(values) and moments.tally.nobs > 1:
        filters = candidates.filters(values, alphas)
        update = rescaling(spectrum, moments, shrinkage, filters, image)
    level = intercept / moments.tally.weight
    independent = len(values) + intercept + used == moments.tally.rows
    return _Problem(image, shrinkage, changes, level, doubtful, independent, update, effects)


def _score(problem: _Problem, spectrum: Spectrum, moments: Moments, source: Source) -> _Scores:
    units = target_units(moments)
    if spectrum.left is None or moments.row_roots is None or problem.effects:
        to_u = spectrum.directions() / spectrum.scales[:, None] / spectrum.values
        origin, mean = moments.origin, moments.mean
        reader = partial(
            _read_block, problem=problem, origin=origin, mean=mean, to_u=to_u, units=units
        )
        return source.run(Pass(reader, by_field()))
    counts, roots = np.asarray(source.per_row(_read_kept_counts)), moments.row_roots
    scorer, positions = _Scorer(problem), np.flatnonzero(counts).tolist()
    u, y = np.ascontiguousarray(spectrum.left.T / roots), (moments.projection * units).T / roots
    scorer.add(u, y, roots**2 / counts[positions], roots**2, positions)
    return _Scores(scorer.sums, scorer.doubts)


def _settle(
    doubts: list[_Doubt],
    source: Source,
    moments: Moments,
    rank: int,
    errors: Callable[[Moments, Moments], Floats],
) -> list[Floats]:
    """Each row's squares: as they were if it is what it seemed, and otherwise from a refit."""
    wrong = {row.position for row in doubts if row.wild}
    if any(len(row.lone) for row in doubts):
        lone = lone_columns(source, moments)
        wrong |= {row.position for row in doubts if not lone[row.lone].all()}
    saturated = [row.position for row in doubts if row.saturated and row.position not in wrong]
    if not wrong and not saturated:
        return [row.squares for row in doubts]
    refits = Refits(source, moments, [*wrong, *saturated])
    wrong.update(refits.dependent(saturated, rank))
    return [
        errors(*refits.split(row.position)) if row.position in wrong else row.squares
        for row in doubts
    ]


def _settle_with_effects(
    doubts: list[_Doubt], source: Source, errors: Callable[[Moments, Moments], Floats]
) -> list[Floats]:
    """The same, where a refit must take out the fixed effects again."""
    squares = {row.position: row.squares for row in doubts}
    with suppress(InputError):  # Without a row, very few others may all be singletons.
        dominant = [row.position for row in doubts if len(row.lone)]
        lone = absorbed_without(source, dominant) if dominant else ()
        wrong = [r for r in doubts if r.wild or not (len(r.lone) and np.isin(r.lone, lone).all())]
        for row in sorted(wrong, key=lambda row: not row.wild)[:_MOST_REFITS_OF_EFFECTS]:
            squares[row.position] = errors(*without_row(source, row.position))
    return list(squares.values())


def leave_one_out(candidates: Candidates, factor: Factor, spectrum: Spectrum) -> Floats:
    """The weighted mean squared held-out error over each target's own variance: (alphas, targets)."""
    moments, schema, source = factor.moments, factor.schema, factor.source
    assert source is not None
    errors, rows = partial(candidates.errors, factor), moments.tally.rows
    cells = rows * moments.predictors
    if (
        factor.standardize
        and not absorbed_by(source).rank
        and 1 < rows <= _FEW_ROWS
        and EXACT_CELLS < cells <= _MOST_REFIT_WORK / rows
    ):
        refits = Refits(source, moments, [])
        return np.sum([errors(*refits.split(row)) for row in refits.positions], axis=0)
    problem = _problem(candidates, factor, spectrum)
    sums, doubts = _score(problem, spectrum, moments, source)
    if problem.effects:
        return sum(_settle_with_effects(doubts, source, errors), sums)
    rank = len(spectrum.values) + schema.intercept
    return sum(_settle(doubts, source, moments, rank, errors), sums)
