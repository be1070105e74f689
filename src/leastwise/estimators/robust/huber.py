"""Huber's estimate, with the scale of his "proposal 2". Both minimise one convex function,

    F(w, s) = Σ s·ρ(r/s) + s·target/2 + penalty·‖w‖²/2,

of the plane and the cutoff s, so a zero gradient proves the optimum. While no row crosses the cutoff,
F has its minimum in closed form. Each step goes towards that, as far as F falls.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.robust.kernels import PULLS, SQUARES
from leastwise.estimators.robust.sums import (
    COLLAPSE,
    STATIONARY,
    Optimum,
    Sums,
    no_convergence,
    sums_pass,
    working_rows,
)
from leastwise.estimators.robust.weights import Shape, Weigher, reweighted_fit
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.coordinates import Coordinates
from leastwise.rows.block import Source
from leastwise.rows.residuals import Plane

_MOST_STEPS, _MOST_ROUNDS, _MOST_TRIALS = 2000, 200, 100
_DAMPING, _RIDGE = 1e-6, 1e-13  # They bound a step along which only far rows lie, or none.
_SHRINKING, _GROWTH = 1e-3, 3.0  # The most that one step does to the cutoff.
_LOSS_ROUNDING = 1e-12
_SMALL_STEP = 1e-5  # In cutoffs. The last step is taken unchecked if it is below this.
_VANISHED = 1e5  # A cutoff within this many roundings of zero is on its way there.


class Problem(NamedTuple):
    """`mass` is that of all the rows. If weights are `repeats`, it is their sum."""

    source: Source
    axes: Coordinates
    mass: float
    target: float
    penalty: float = 0.0
    repeats: bool = False


class _State(NamedTuple):
    """F at a place, which is a point and then the cutoff."""

    place: Floats
    loss: float
    gradient: Floats
    sums: Sums


class _Objective(NamedTuple):
    """F about a plane, whose slopes are `slopes + matrix @ point` after a move."""

    problem: Problem
    rows: Source
    slopes: Floats
    matrix: Floats

    def at(self, place: Floats) -> _State:
        point, cutoff = place[:-1], place[-1]
        target, penalty = self.problem.target, self.problem.penalty
        sums = self.rows.run(sums_pass(point, cutoff, True, _DAMPING))
        spare = (target - sums.totals[SQUARES]) / 2
        loss, gradient = cutoff * (sums.totals[PULLS] + spare), np.append(-sums.gradient, spare)
        if penalty:
            slopes = self.slopes + self.matrix @ point
            loss += penalty * slopes @ slopes / 2
            gradient[:-1] += penalty * slopes @ self.matrix
        return _State(place, loss, gradient, sums)

    def step(self, state: _State) -> Floats:
        """To the minimum, were each row to stay on its side of the cutoff."""
        products, cutoff = state.sums.symmetric(), state.place[-1]
        curvature, inner, squares = products[:-1, :-1], products[-1, :-1], products[-1, -1]
        curvature += _RIDGE * self.problem.mass * np.eye(len(inner))
        if self.problem.penalty:
            curvature += cutoff * self.problem.penalty * self.matrix.T @ self.matrix
        outer = -state.gradient[:-1] - inner  # The pull of the far rows, and of the penalty.
        fitted, pulled = np.linalg.solve(curvature, np.column_stack([inner, outer])).T
        left, room = squares - inner @ fitted, 2 * state.gradient[-1] + squares - outer @ pulled
        ratio = math.sqrt(max(left, 0.0) / room) if room > 0 else _GROWTH
        ratio = min(max(ratio, _SHRINKING), _GROWTH)
        return cutoff * np.append(fitted + ratio * pulled, ratio - 1)

    def along(self, state: _State, step: Floats) -> _State:
        """The whole step if F falls, and otherwise nearly the lowest place along it. The slope
        guides the search, as F may be so large with junk that its changes are lost."""
        steepest, low, high, length = -state.gradient @ step, 0.0, 1.0, 1.0
        rounding = _LOSS_ROUNDING * state.loss
        for _ in range(_MOST_TRIALS):
            new = self.at(state.place + length * step)
            slope, gain = new.gradient @ step, state.loss - new.loss
            if length == 1 and (slope <= 0 or gain > rounding):
                break
            if abs(slope) <= steepest / 4 and gain >= -rounding:
                break
            low, high = (length, high) if slope < 0 else (low, length)
            length = (low + high) / 2 if low or high == 1 else high / 8
        return new


def _descend(problem: Problem, plane: Plane, cutoff: float) -> tuple[Weigher, Sums | None]:
    """The optimum or, with no sums, the place where the cutoff collapsed."""
    source, axes, mass, *_ = problem
    rows = working_rows(source, axes, plane, problem.repeats)
    matrix = np.pad(axes.matrix, ((0, 0), (axes.first, 0)))
    objective = _Objective(problem, rows, plane.slopes[0], matrix)
    state = objective.at(np.append(np.zeros(axes.terms), cutoff))
    for _ in range(_MOST_STEPS):
        place, step = state.place, objective.step(state)
        collapsed = place[-1] < COLLAPSE * max(cutoff, math.hypot(*place))
        if collapsed or np.linalg.norm(state.gradient) <= STATIONARY * mass:
            if math.hypot(*step) < _SMALL_STEP * place[-1]:
                place = place + step
            weigher = Weigher(axes.moved(plane, place[None, :-1]), float(place[-1]), "huber")
            return weigher, None if collapsed else state.sums
        state = objective.along(state, step)
    raise no_convergence()


def huber_optimum(problem: Problem, plane: Plane, cutoff: float) -> Optimum:
    """The minimum of F from any start. Its `scale` is the cutoff."""
    tally, weigher = problem.axes.moments.tally, Weigher(plane, cutoff)
    typical = 1.0 if problem.repeats else math.sqrt(tally.weight / tally.nobs)
    for attempt in range(_MOST_ROUNDS):
        weigher, sums = _descend(problem, weigher.plane, weigher.cutoff)
        if sums is None or attempt:
            shape: Shape = "exact" if problem.repeats else "bisquare"
            near = reweighted_fit(problem.source, Weigher(weigher.plane, 2 * weigher.cutoff, shape))
            rounding = near.rounding * typical or EPSILON * cutoff
            if near.is_exact and weigher.cutoff <= _VANISHED * rounding:
                exact = near.on_plane()
                # The rows on the plane may leave some of it to the penalty, or to the other rows.
                if problem.penalty or near.estimate.aliased:
                    exact = exact._replace(plane=weigher.plane, cutoff=2 * weigher.cutoff / typical)
                return Optimum(exact, 0.0, None)
        if sums is not None:
            return Optimum(weigher, weigher.cutoff, sums)
    raise no_convergence()
