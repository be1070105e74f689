"""The proof of an optimum: the free slopes solve their system, and no held slope is urged to move.

Descent on a Gram matrix nearly always ends on the right face, and one solve proves it. Where
squaring has hidden something, the search goes on from there with exact solves, a column at a time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.accuracy import ENOUGH, Answer
from leastwise.linalg.bounded.faces import Face, FreeSystem, Problem
from leastwise.linalg.bounded.forms import DenseRows, Rows, SparseRows
from leastwise.linalg.bounded.newton import LEAST_RIDGE
from leastwise.linalg.bounded.penalty import Penalty
from leastwise.linalg.bounded.routes import traced
from leastwise.linalg.bounded.stops import (
    NEGLIGIBLE,
    hold_if_near,
    list_doubtful,
    walk_to_stop,
    write_start,
)
from leastwise.linalg.bounded.sweeps import by_sweeping_triangle
from leastwise.linalg.bounded.tracing import FEW_COLUMNS, Tracer
from leastwise.linalg.conditioning import GRAM_AMPLIFICATION, ROUNDING, noise_floor
from leastwise.linalg.factor import Factor
from leastwise.linalg.implicit import ImplicitFactor
from leastwise.linalg.penalised import Shrunk, gathered
from leastwise.linalg.planes import turned_about_means
from leastwise.linalg.rank import Dependence
from leastwise.support.errors import InputError
lazy from leastwise.linalg.shortest import Shortener

# Up to this many cells, a pass over the rows costs too little to be worth saving.
_SMALL_CELLS = 2**16
# The doubtful columns are examined as a dense matrix of at most this size, the most urged first.
_MOST_CELLS = 2**24
_STEPS_PER_COLUMN = 10
# On the way to a given α, this ratio between stages keeps the free slopes and the work few.
_STAGE = 0.7
_MOST_STAGES = 24


class Optimum(NamedTuple):
    """One target's optimum. `root` is that of the system of the `free` unit columns."""

    answer: Answer
    free: Array
    root: Floats
    used: float  # The degrees of freedom of the slopes.
    tied: Array  # The columns whose slopes differ among equally good fits.
    shortest: bool  # Whether this is the shortest of those.
    dependence: Dependence | None


class _Doubts(NamedTuple):
    """The held columns that are nearly urged to move, and how the free ones express them."""

    columns: Array
    urges: Floats
    directions: Floats
    multiples: Floats  # Shape (columns, free).
    distances: Floats  # From the span of the free columns.
    noise: Floats  # The rounding in those distances.
    blur: Floats  # The rounding in the urges.
    slack: Floats  # An urge up to this is no reason to move.

    @property
    def dependent(self) -> Array:
        return self.distances <= self.noise

    @property
    def misses(self) -> Floats:
        """How far the dependent columns are from their multiples, arithmetic included."""
        arithmetic = noise_floor(self.multiples.shape[1])
        return 4 * self.distances + arithmetic * (1 + np.linalg.norm(self.multiples, axis=1))


def form_of(factor: Factor) -> Rows:
    """The factor's columns at unit length."""
    if isinstance(factor, ImplicitFactor):
        return SparseRows(factor.system)
    return DenseRows(factor.moments)


class _Search:
    """Slopes that are always within their bounds, on their way to the optimum."""

    def __init__(self, problem: Problem, scaled: Floats) -> None:
        self.problem, self.has_doubted, count = problem, False, len(scaled)
        self.low, self.high = low, high = problem.penalty[:2]
        self.slopes, self.sides, free = np.empty(count), np.empty(count), np.empty(count, np.int64)
        setting = problem.norms, problem.form.varies, low, high, problem.rates.absolute
        self.system = FreeSystem(
            problem, free[: write_start(scaled, *setting, self.slopes, self.sides, free)]
        )
        if not self.system.is_independent:
            self.slopes, self.system = np.clip(0.0, low, high), FreeSystem(problem, free[:0])

    def _solved(self, on_rows: bool, face: Face | None = None) -> Face:
        face = face or self.system.solve(self.slopes, self.sides)
        return self.system.refined(face, self.sides, self.has_doubted) if on_rows else face

    def _free(self, columns: Array) -> None:
        self.system = FreeSystem(self.problem, np.sort(columns))
        if self.system.inverse is None:
            raise _unsettled()

    def _walk(self, step: Floats, most: float) -> int | None:
        """Go up to `most` times a step, if a slope is stopped on the way. Returns which."""
        slopes = self.slopes.copy()
        blocked = walk_to_stop(self.low, self.high, self.sides, step, most, slopes)
        self.slopes = slopes
        return None if blocked < 0 else blocked

    def _doubts(self, face: Face) -> _Doubts | None:
        problem, system, free = self.problem, self.system, self.system.free
        form, noise = problem.form, problem.noise
        if len(free) == form.predictors:
            return None
        urges, rising = problem.rates.urges(face.pulls, problem.scaled(self.slopes), problem.alpha)
        columns = np.empty(form.predictors, np.int64)
        count = list_doubtful(face.pulls, face.residual, face.blur, noise, free, urges, columns)
        if not count:
            return None
        columns, most = columns[:count], _MOST_CELLS // max(form.rows, 1) + 1
        columns = np.sort(columns[np.argsort(-urges[columns], kind="stable")[:most]])
        rests, multiples = form.dense(columns).T, np.zeros((len(columns), len(free)))
        for _ in range(3):  # The later rounds repair what squaring lost.
            missed = form.against(rests, free) - multiples * system.ridge
            more = system.solved(missed)
            multiples, rests = multiples + more, rests - form.images(free, more)
        ridge = multiples**2 @ system.ridge + problem.ridge[columns]
        distances = np.sqrt(np.vecdot(rests, rests) + ridge)
        blur = 2 * (noise[columns] + np.linalg.norm(multiples * noise[free], axis=1))
        pulled = np.abs(face.pulls[columns]) + np.abs(multiples) @ problem.costs[free]
        rounding = np.full(len(columns), face.blur)
        if problem.source is None:
            pulls = self._pulls_apart(face, columns, rests, multiples)
            urges, rising = problem.rates.urges(pulls, problem.scaled(self.slopes), problem.alpha)
            spill = ROUNDING * face.residual + face.blur * problem.squared_share
            finer = face.blur * distances + spill * (1 + np.abs(multiples).sum(axis=1))
            np.minimum(rounding, finer, out=rounding, where=distances > blur)
        slack = rounding + np.where(
            distances <= blur,
            blur * (face.residual + pulled),
            ROUNDING * pulled + NEGLIGIBLE * np.minimum(distances, 1.0) ** 2,
        )
        directions = np.where(rising[columns], 1.0, -1.0)
        sizes = distances, blur, rounding, slack
        return _Doubts(columns, urges[columns], directions, multiples, *sizes)

    def _pulls_apart(self, face: Face, columns: Array, rests: Floats, multiples: Floats) -> Floats:
        """The pulls, with those on some `columns` found from what the free ones leave of them. With
        no rows to refine on, this keeps a nearly dependent column's pull from being rounded away."""
        problem, pulls, scaled = self.problem, face.pulls.copy(), self.problem.scaled(self.slopes)
        (misses,) = problem.form.residuals(problem.target, np.arange(len(scaled)), scaled[None])
        resistance = (problem.costs * self.sides + problem.ridge * scaled)[self.system.free]
        pulls[columns] = rests @ misses + multiples @ resistance
        return pulls

    def settle(self, on_rows: bool, face: Face | None = None) -> tuple[Face, _Doubts | None]:
        """Go to the optimum, with pulls from the factor or from the rows. Give the `face` of the
        free slopes if the factor has solved it already."""
        barred: list[int] = []  # Freed to no avail since the slopes last moved.
        newest = None
        for turn in range(_STEPS_PER_COLUMN * (len(self.slopes) + 1)):
            face, before = self._solved(on_rows, None if turn else face), self.slopes
            blocked = self._walk(face.plane.slopes[0] - before, 1.0)
            if blocked is not None:
                if blocked == newest and (self.slopes == before).all():
                    barred.append(blocked)
                self._free(self.system.free[self.system.free != blocked])
                continue
            self.slopes = face.plane.slopes[0].copy()
            if (doubts := self._doubts(face)) is None:
                return face, None
            self.has_doubted |= not doubts.dependent.all()
            if newest in self.system.free:
                barred.clear()
            urged = np.flatnonzero((doubts.urges > doubts.slack) & ~np.isin(doubts.columns, barred))
            if not len(urged):
                return face, doubts
            place = int(urged[doubts.urges[urged].argmax()])
            newest = int(doubts.columns[place])
            if not self._admit(doubts, place):
                barred.append(newest)
        raise _unsettled()

    def _admit(self, doubts: _Doubts, place: int) -> bool:
        """Free a held slope. If its column is dependent, it takes the place of another."""
        column, direction = doubts.columns[place], doubts.directions[place]
        self.sides[column] = self.problem.rates.sides(self.slopes, direction)[column]
        free = np.append(self.system.free, column)
        if doubts.dependent[place]:
            step = np.zeros(len(self.slopes))
            step[free] = direction * np.append(-self._clear(doubts)[place], 1.0)
            if (blocked := self._walk(self.problem.unscaled(step), np.inf)) is None:
                return False
            free = free[free != blocked]
        self._free(free)
        return True

    def _clear(self, doubts: _Doubts) -> Floats:
        """The multiples, with exact zeros for what is only rounding."""
        rounding = np.outer(doubts.misses, self.system.reach)
        return np.where(np.abs(doubts.multiples) > rounding, doubts.multiples, 0.0)

    def tidy(self, on_rows: bool) -> tuple[Face, _Doubts | None] | None:
        """Hold the free slopes that are at a stop but for rounding, if there are any."""
        free, setting = self.system.free.copy(), (self.problem.norms, self.system.ridge)
        count = hold_if_near(self.low, self.high, self.sides, *setting, free, self.slopes)
        if count == len(free):
            return None
        self._free(free[:count])
        face = self._solved(on_rows)
        self.slopes = face.plane.slopes[0].copy()
        return face, self._doubts(face)

    def answer(self, face: Face, doubts: _Doubts | None) -> Answer:
        """The answer, whose error counts how far the doubtful slopes might have moved."""
        if doubts is None:
            return self.system.answer(face)
        apart = ~doubts.dependent
        moves = (doubts.urges + doubts.blur)[apart] / doubts.distances[apart] ** 2
        moves *= np.abs(doubts.multiples[apart]).max(axis=1, initial=1.0)
        return self.system.answer(face, float(moves.max(initial=0.0)))

    def optimum(self, face: Face, doubts: _Doubts | None, answer: Answer | None = None) -> Optimum:
        """The result. Of several equally good fits it is the shortest, if no stop is in the way."""
        problem, system, answer = self.problem, self.system, answer or self.answer(face, doubts)
        found = Optimum(answer, system.free, system.root, system.used, system.free[:0], True, None)
        if doubts is None or not (ties := doubts.dependent & (doubts.urges >= -doubts.slack)).any():
            return found
        tied, multiples = doubts.columns[ties], self._clear(doubts)[ties].T
        dependence = Dependence(system.free, tied, multiples, doubts.noise[ties])
        found = found._replace(tied=dependence.involved(), dependence=dependence)
        scales = problem.x_norms if problem.penalty.standardize else np.ones(len(self.slopes))
        shorten = Shortener(dependence, problem.x_norms / scales)
        slopes = shorten(self.slopes[None] * scales)[0] / scales
        slopes = np.where(np.isin(np.arange(len(slopes)), found.tied), slopes, self.slopes)
        directions = np.zeros(len(slopes))
        directions[tied] = doubts.directions[ties]
        self.sides[tied] = problem.rates.sides(self.slopes, directions)[tied]
        if self._walk(slopes - self.slopes, 1.0) is not None:
            return found._replace(shortest=False)
        plane, coef = turned_about_means(
            answer.plane, problem.moments, slopes[None], problem.schema
        )
        spread = float(doubts.misses[ties].max() * system.reach.max(initial=0.0))
        error = system.answer(face, spread * np.abs(problem.scaled(slopes)).max()).error
        error = max(error, answer.error)
        return found._replace(answer=answer._replace(plane=plane, coef=coef, error=error))


def _unsettled() -> InputError:
    return InputError(
        "No optimum could be proved, because the columns are so nearly dependent. Remove or "
        "combine some of them."
    )


def _stages(problem: Problem) -> Floats:
    """Values of α that lead down to the problem's own from where the first slope is freed."""
    rates, form = problem.rates, problem.form
    pulls = form.pulls(problem.target, np.empty(0, np.int64), np.empty((1, 0)))[0]
    costly = rates.absolute > 0
    first = (np.abs(pulls[costly]) / rates.absolute[costly]).max(initial=0.0)
    stages = first * _STAGE ** np.arange(1, _MOST_STAGES)
    return np.append(stages[stages > problem.alpha], problem.alpha)


def _descended(problem: Problem, start: Floats | None) -> Floats:
    """Scaled slopes that are optimal as far as products can tell, on independent columns."""
    count, setting = problem.form.predictors, (problem.form, problem.rates, problem.target)
    if start is None and count <= FEW_COLUMNS:
        return Tracer(*setting).solve(np.array([problem.alpha]))[0]
    if start is None and problem.whole is not None and isinstance(problem.form, DenseRows):
        start = by_sweeping_triangle(problem.form, problem.rates, problem.target, problem.alpha)
    slopes = traced(*setting, _stages(problem)).last(count) if start is None else start
    # Sweeps may have shared a slope between copies, as only a squared penalty allows.
    if isinstance(problem.form, SparseRows) and (problem.ridge[slopes != 0] < LEAST_RIDGE).any():
        return Tracer(*setting, slopes).follow(np.array([problem.alpha])).last(count)
    return slopes


def find_optimum(
    factor: Factor,
    penalty: Penalty,
    target: int = 0,
    alpha: float = 0.0,
    form: Rows | None = None,
    start: Floats | None = None,
) -> Optimum:
    """The proved optimum for one target, checked against the factor's rows if that is needed.
    Give the factor's `form`, and the scaled slopes that a path has at this α, if they are at hand."""
    problem = Problem(factor, form or form_of(factor), penalty, float(alpha), target)
    search = _Search(problem, _descended(problem, start))
    face, doubts = search.settle(on_rows=False)
    answer, on_rows = None, False
    if factor.source is not None:
        on_rows = (
            factor.moments.tally.rows * len(factor.schema.base) <= _SMALL_CELLS
            or isinstance(factor, ImplicitFactor)
            or face.residual * GRAM_AMPLIFICATION < 1
            or doubts is not None
        )
        if not on_rows:
            answer = search.answer(face, doubts)
            on_rows = answer.error > ENOUGH
    if on_rows:
        (face, doubts), answer = search.settle(on_rows=True, face=face), None
    if tidied := search.tidy(on_rows):
        (face, doubts), answer = tidied, None
    return search.optimum(face, doubts, answer)


def joined(optima: Sequence[Optimum]) -> tuple[Answer, Floats]:
    """One answer for all the targets, and the degrees of freedom of each one's slopes."""
    if len(optima) == 1:
        return optima[0].answer, np.array([optima[0].used])
    parts = [(np.array([t]), Shrunk(own.answer, own.used)) for t, own in enumerate(optima)]
    return gathered(parts)
