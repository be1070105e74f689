"""Ridge's exact leave-one-out error for many α and targets, in one pass and with no n × α array.

A row's held-out residual is r / (1 - h). With u its row of U and g = α / (s² + α) = 1 - f,

    r(α) = r(0) + Σ u·g·Uᵀy        1 - h(α) = 1 - h(0) + Σ u²·g

Written from α = 0 like this, nothing cancels, even for a row of leverage one.
"""

from functools import partial
from operator import add
from typing import Any, NamedTuple

import numpy as np

from leastwise.passes.block import Block, Floats, Pass, Source
from leastwise.passes.jit import kernel
from leastwise.passes.moments import Moments
from leastwise.passes.multiply import Multiplier
from leastwise.passes.panel import kept_rows
from leastwise.passes.simd import LANES, fma, load, splat, total
from leastwise.passes.transform import transformed
from leastwise.solvers.folds import held_out_errors, single_rows
from leastwise.solvers.penalised import ridge_filters
from leastwise.solvers.spectrum import Spectrum, spectrum_of

# Chunks stay near the cache, yet are long enough that threads seldom queue for the GIL.
_CHUNK_CELLS, _CHUNK_UNIT, _MOST_UNITS = 2**17, 256, 16
_GROUP_COLUMNS = 256
# α = 0 is read as the limit, which is defined even where 1 - h(0) is zero.
_ALMOST_ZERO = 1e-20
_LEVERAGE_ROUNDINGS = 32
# Below this, 1 - h has lost half its digits. A few such rows, as wild values make, are left out for
# real; more are levels seen once, or too few rows, where h(0) is exactly one.
_DOUBTFUL, _MOST_REFITS = 1e-7, 16


class _Problem(NamedTuple):
    image: Floats  # Uᵀy in units of each target's size, (rank, targets).
    shrinkage: Floats  # g, (rank, alphas).
    groups: list[Floats]  # g·Uᵀy for a few α at a time, (rank, alphas · targets).
    level: float  # The leverage that the intercept gives a row of weight one.
    tolerance: float  # 1 - h(0) below this is zero.


@kernel
def _add_squares(start: Floats, change: Floats, weights: Floats, first: int, sums: Floats) -> None:
    """sums[first + a, t] += weights[first + a] · (start[t] + change[a·targets + t])²."""
    targets, rows = start.shape
    whole = rows - rows % LANES
    for n in range(change.shape[0]):
        a, t, lanes = first + n // targets, n % targets, splat(0.0)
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


class _Doubtful(NamedTuple):
    """A row of leverage all but one: its position, and its 1 - h at each α."""

    position: int
    slack: Floats


class _Scores(NamedTuple):
    sums: Floats
    doubtful: list[_Doubtful]

    def plus(self, other: _Scores) -> _Scores:
        return _Scores(self.sums + other.sums, (self.doubtful + other.doubtful)[: _MOST_REFITS + 1])


class _Scorer:
    """Adds up loss · (r / (1 - h))², shape (alphas, targets), chunk by chunk."""

    def __init__(self, problem: _Problem) -> None:
        self.problem, self.fitted = problem, Multiplier(problem.image)
        self.groups = [Multiplier(group) for group in problem.groups]
        self.leverages = Multiplier(np.c_[problem.shrinkage, np.ones(len(problem.image))])
        self.sums = np.zeros((problem.shrinkage.shape[1], problem.image.shape[1]))
        self.doubtful: list[_Doubtful] = []

    def add(
        self, u: Floats, y: Floats, one_copy: Floats, loss: Floats, position: int | None = None
    ) -> None:
        """Take unweighted rows of U and centred y, as columns, the first being at `position`."""
        start, parts = np.subtract(y, self.fitted(u), order="C"), self.leverages(u * u)
        weights = np.empty(parts.shape)
        _write_weights(
            parts, one_copy, loss.copy(), self.problem.level, self.problem.tolerance, start, weights
        )
        first = 0
        for group in self.groups:
            change = group(u)
            _add_squares(start, change, weights, first, self.sums)
            first += len(change) // len(y)
        if position is not None and weights[-1].min() < _DOUBTFUL:
            for i in np.flatnonzero(weights[-1] < _DOUBTFUL)[
                : _MOST_REFITS + 1 - len(self.doubtful)
            ].tolist():
                self.doubtful.append(_Doubtful(position + i, np.sqrt(loss[i] / weights[:-1, i])))


def _read_block(
    block: Block, problem: _Problem, origin: Floats, mean: Floats, to_u: Floats, units: Floats
) -> _Scores:
    scorer, counts = _Scorer(problem), block.copies()
    width = len(origin) + scorer.sums.size
    step = _CHUNK_UNIT * min(max(_CHUNK_CELLS // _CHUNK_UNIT // width, 1), _MOST_UNITS)
    for rows, loss, u, y in transformed(block, origin, mean, to_u, step):
        u, position = u if u.strides[1] == u.itemsize else u.copy(), block.start + rows.start
        scorer.add(u, y * units[:, None], loss / counts[rows], loss, position)
    return _Scores(scorer.sums, scorer.doubtful)


def _read_without(block: Block, positions: list[int], **reading: Any) -> Floats:
    kept = ~np.isin(block.start + np.arange(block.rows), positions)
    return _read_block(block.only(kept), **reading).sums


def _read_kept_counts(block: Block) -> Floats:
    return np.where(kept_rows(block), block.copies(), 0.0)


def leave_one_out(spectrum: Spectrum, moments: Moments, source: Source, alphas: Floats) -> Floats:
    """The weighted mean squared held-out error over each target's own variance: (alphas, targets)."""
    values, variation = spectrum.values, moments.variation
    units = 1 / np.where(variation > 0, variation, 1.0)
    roots = np.maximum(np.sqrt(alphas), _ALMOST_ZERO * values.min(initial=np.inf))
    ratios = (roots / values[:, None]) ** 2
    shrinkage, image = 1 / (1 + 1 / ratios), spectrum.image * units
    step = max(1, _GROUP_COLUMNS // len(units))
    groups = [
        (shrinkage[:, a : a + step, None] * image[:, None]).reshape(
            len(values), min(step, len(alphas) - a) * len(units)
        )
        for a in range(0, len(alphas), step)
    ]
    level = source.schema.intercept / moments.tally.weight
    problem = _Problem(image, shrinkage, groups, level, _LEVERAGE_ROUNDINGS * spectrum.rounding)
    if spectrum.left is None or moments.row_roots is None:
        to_u = spectrum.directions() / spectrum.scales[:, None] / values
        place: dict[str, Any] = {
            "origin": moments.origin,
            "mean": moments.mean,
            "to_u": to_u,
            "units": units,
        }
        sums, doubtful = source.run(
            Pass(partial(_read_block, problem=problem, **place), _Scores.plus)
        )
        matters = any(row.slack[sums.argmin(axis=0)].min() < _DOUBTFUL for row in doubtful)
        if matters and len(doubtful) <= min(_MOST_REFITS, moments.tally.rows - 2):
            positions = [row.position for row in doubtful]
            sums = source.run(
                Pass(partial(_read_without, positions=positions, problem=problem, **place), add)
            )
            for training, held in single_rows(source, positions):
                refit = spectrum_of(training, None, source.schema, spectrum.scales)
                sums += held_out_errors(
                    refit, ridge_filters(refit.values, alphas), training, held, units
                )
        return sums
    counts, roots = np.asarray(source.per_row(_read_kept_counts)), moments.row_roots
    scorer = _Scorer(problem._replace(tolerance=1e-10))  # Here U is orthogonal by construction.
    u, y = np.ascontiguousarray(spectrum.left.T / roots), (moments.projection * units).T / roots
    scorer.add(u, y, roots**2 / counts[counts > 0], roots**2)
    return scorer.sums
