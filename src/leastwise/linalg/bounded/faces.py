"""The exact minimum over the free slopes, while the others are held and every sign is kept.

With the penalty's pull moved to the right-hand side this is a linear system. Newton's steps solve
it, first with pulls from the factor and then, if need be, with pulls from the rows in double-double.
As in `refinement`, errors are followed as lengths in the space of fitted values.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.linalg import lapack
lazy from scipy import sparse
lazy from scipy.sparse.linalg import aslinearoperator

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.accuracy import Answer, centre_of, coefficient_sizes, worst_share
from leastwise.linalg.bounded.forms import DenseRows, Rows, SparseRows
from leastwise.linalg.bounded.newton import LEAST_RIDGE
from leastwise.linalg.bounded.penalty import Penalty
from leastwise.linalg.bounded.routes import MANY_FREE
from leastwise.linalg.bounded.tracing import FEW_COLUMNS, require_room_for_slopes
from leastwise.linalg.conditioning import (
    GRAM_AMPLIFICATION,
    ROUNDING,
    Inverse,
    column_noise,
    inverse_from,
    invert_triangle,
    level_root,
    noise_floor,
    squared_share,
)
from leastwise.linalg.factor import Factor
from leastwise.linalg.iterative import MOST_FACTORED
from leastwise.linalg.penalised import Targets
from leastwise.linalg.planes import centre_from, coefficients, plane_through_means, stepped
from leastwise.linalg.refinement import EXACT_FIT
from leastwise.rows.residuals import Plane, gradient_pass
from leastwise.rows.survey import SQUARED
from leastwise.support.limits import require_memory
lazy from leastwise.linalg.bounded.iterated import Iterated

_FACTOR_STEPS, _MOST_PASSES = 3, 12
# Up to this amplification, passes make up for squaring, and sparse columns need not be made dense.
_REFINABLE = 1e6
_COPIES = 3  # Of the free columns, while they are reflected.
# Steps with the factor end once what the last one missed is this far below rounding.
_SETTLED = EPSILON / 1000
# If at most this share of many columns is held, the inverse for them all is quicker to adapt.
_FEW_HELD = 0.125
# A step may remove this many times the sum of squares that it leaves, and still give its digits.
_MOST_GAIN = 1e3


class Face(NamedTuple):
    """A solved system. All but the plane is in the form's units."""

    plane: Plane
    pulls: Floats  # On every column.
    residual: float
    bound: float  # On the error in the fitted values.
    blur: float  # On the error in the pulls.


def _length(vector: Floats) -> float:
    return math.sqrt(vector.dot(vector))


@kernel
def _write_pulls(
    sums: Floats, unit: float, centre: Floats, inverse_norms: Floats, pulls: Floats
) -> tuple[float, float]:
    """From a pass's sums in `unit`s, the pulls on the centred unit columns. Returns Σ w·r and Σ w·r²."""
    total = (sums[0, 0, 0] + sums[1, 0, 0]) / unit
    for j in range(pulls.shape[0]):
        uncentred = (sums[0, 0, 1 + j] + sums[1, 0, 1 + j]) / unit
        pulls[j] = (uncentred - centre[j] * total) * inverse_norms[j]
    return total, (sums[0, 0, -1] + sums[1, 0, -1]) / unit / unit


@kernel
def _write_excess(
    pulls: Floats,
    scaled: Floats,
    sides: Floats,
    costs: Floats,
    ridge: Floats,
    free: Array,
    reach: Floats,
    excess: Floats,
) -> float:
    """Each free slope's pull, less its penalty's. Returns how far the rounding of the latter may
    move the fitted values."""
    squares = 0.0
    for i, j in enumerate(free):
        resistance = costs[j] * sides[j] + ridge[j] * scaled[j]
        excess[i] = pulls[j] - resistance
        squares += (reach[i] * resistance) ** 2
    return ROUNDING * math.sqrt(squares)


@kernel
def _write_errors(
    level: float,
    doubt: float,
    bound: float,
    free: Array,
    reach: Floats,
    norms: Floats,
    errors: Floats,
) -> None:
    """The errors of the intercept and the slopes, in the data's units."""
    errors[0] = level * norms[-1]
    for j in range(errors.shape[0] - 1):
        errors[1 + j] = doubt * norms[-1] / norms[j]
    for i, j in enumerate(free):
        errors[1 + j] += bound * reach[i] * norms[-1] / norms[j]


class Problem:
    """One target's problem at one α. Slopes are in the data's units, unless they are `scaled`."""

    def __init__(
        self, factor: Factor, form: Rows, penalty: Penalty, alpha: float, target: int
    ) -> None:
        own = Targets.among(factor.moments, factor.schema, factor.source, np.array([target]))
        self.moments, self.schema, self.source, self.chosen = own
        self.form, self.penalty, self.alpha, self.target = form, penalty, alpha, target
        self.whole, count = factor.inverse, form.predictors
        self.rates = penalty.rates(form, target)
        if not alpha:  # Zero is then no kink.
            self.rates.absolute[:] = 0.0
        self.costs, self.ridge = alpha * self.rates.absolute, alpha * self.rates.squared
        self.x_norms, self.y_norm = form.norms[:count], float(form.norms[count + target])
        self.norms = form.norms[: count + 1].copy()
        self.norms[count] = self.y_norm
        self.noise = column_noise(self.moments, self.schema, self.norms)
        self.has_ridge = np.count_nonzero(self.ridge) > 0
        if self.has_ridge:  # A squared penalty tells columns apart, however they were rounded.
            self.noise[self.ridge > 0] = noise_floor(count)
        self.squared_share = squared_share(self.moments.survey, self.x_norms)

    @cached_property
    def whole_inverse(self) -> Inverse | None:
        """That of all the columns, if they are independent. The factor may have only gauged it."""
        if self.whole is None or self.whole.root.size:
            return self.whole
        root = invert_triangle(self.moments.triangle / self.whole.norms[: len(self.x_norms)])
        return None if root is None else inverse_from(root, self.whole.norms)

    def scaled(self, slopes: Floats) -> Floats:
        """Slopes in the form's units. One at a bound is then exactly at that of `rates`."""
        return slopes * self.x_norms / self.y_norm

    def unscaled(self, scaled: Floats) -> Floats:
        """Slopes, or steps in them, in the data's units."""
        return scaled * self.y_norm / self.x_norms


class FreeSystem:
    """The system of the `free` columns. Its `inverse` is None if they are dependent. If it is
    `iterated`, that has no root, and only bounds the reach."""

    iterated: Iterated | None = None

    def __init__(self, problem: Problem, free: Array) -> None:
        self.problem, self.free = problem, free
        self.ridge, self._squared = problem.ridge[free], True
        self.inverse = self._inverse()

    def _inverse(self) -> Inverse | None:
        problem, form, count = self.problem, self.problem.form, len(self.free)
        if not count:
            return inverse_from(np.empty((0, 0)), self.ridge)
        few_held = count > min(
            max(FEW_COLUMNS, (1 - _FEW_HELD) * form.predictors), form.predictors - 1
        )
        if few_held and not problem.has_ridge and (whole := problem.whole_inverse) is not None:
            return whole if count == form.predictors else self._by_projection(whole)
        sparse_rows = isinstance(form, SparseRows)
        if isinstance(form, SparseRows) and (inverse := self._by_iteration(form)):
            return inverse
        many = count > MANY_FREE and count > form.rows
        if many and not sparse_rows and self.ridge.min() >= LEAST_RIDGE:
            return self._by_rows()
        inverse, most = self._by_products(), _REFINABLE if sparse_rows else GRAM_AMPLIFICATION
        if inverse is not None and inverse.amplification <= most:
            return inverse
        self._squared = False
        return self._by_reflections()

    def _by_iteration(self, form: SparseRows) -> Inverse | None:
        if len(self.free) <= MOST_FACTORED or self.ridge.min() < LEAST_RIDGE:
            return None
        if not (iterated := Iterated(form, self.free, self.ridge)).converges():
            return None
        self.iterated, reach = iterated, self.ridge**-0.5
        return Inverse(np.empty((len(reach), 0)), self.problem.norms[self.free], reach, reach.max())

    def _by_projection(self, whole: Inverse) -> Inverse:
        """The root for all the columns, less the directions in which a held slope would move."""
        held = whole.reach > 0
        held[self.free] = False
        axes, root = np.linalg.qr(whole.root[held].T).Q, whole.root[self.free]
        root -= root @ axes @ axes.T
        reach = np.sqrt(np.vecdot(root, root))
        return Inverse(root, self.problem.norms[self.free], reach, whole.amplification)

    def _inverse_of(self, triangle: Floats) -> Inverse | None:
        root = invert_triangle(np.ascontiguousarray(triangle))
        return None if root is None else inverse_from(root, self.problem.norms[self.free])

    def _by_rows(self) -> Inverse:
        """For more columns than rows: the penalty's own root, shrunk along the rows' span."""
        scales = self.ridge**-0.5
        directions, values, _ = np.linalg.svd(
            self.problem.form.dense(self.free).T * scales[:, None], full_matrices=False
        )
        kept = 1 / np.hypot(1, values)
        shrinking = aslinearoperator(directions * (scales[:, None] * (1 - kept)))
        root = aslinearoperator(sparse.diags_array(scales)) - shrinking @ aslinearoperator(
            directions.T
        )
        reach = scales * np.sqrt(np.maximum(1 - directions**2 @ (1 - kept**2), ROUNDING))
        return Inverse(root, self.problem.norms[self.free], reach, float(scales.max()))

    def _by_products(self) -> Inverse | None:
        require_room_for_slopes(len(self.free))
        products = self.problem.form.products(self.free, self.free)
        products.flat[:: len(products) + 1] += self.ridge
        lower, failure = lapack.dpotrf(products.T, lower=True, overwrite_a=True)
        return None if failure else self._inverse_of(lower.T)

    def _by_reflections(self) -> Inverse | None:
        count = len(self.free)
        require_memory(
            _COPIES * 8 * count * (count + self.problem.form.rows),
            f"Solving for {count:,} nearly dependent slopes",
            "Remove or combine some columns.",
        )
        stacked = np.vstack([np.diag(np.sqrt(self.ridge)), self.problem.form.dense(self.free)])
        (triangle,) = linalg.qr(stacked, mode="r", overwrite_a=True, check_finite=False)
        return self._inverse_of(triangle[:count])

    @property
    def is_independent(self) -> bool:
        """Whether every free column stands apart from the others by more than its rounding."""
        if self.inverse is None:
            return False
        blurs = self.problem.noise[self.free] * self.inverse.reach
        return np.count_nonzero(blurs < 0.5) == len(blurs)

    @property
    def root(self) -> Floats:
        """The system's inverse is root rootᵀ."""
        assert self.inverse is not None
        return self.inverse.root

    @property
    def reach(self) -> Floats:
        """How far each free slope moves, at most, for a unit change in the fitted values."""
        assert self.inverse is not None
        return self.inverse.reach

    @property
    def used(self) -> float:
        """The free slopes' degrees of freedom, which a bound on the reach cannot give."""
        if self.iterated:
            return math.nan
        return len(self.free) - float(self.ridge.dot(self.reach**2))

    def solved(self, sides: Floats) -> Floats:
        """The system's solution for each row of right-hand `sides`."""
        return self.iterated(sides) if self.iterated else sides @ self.root @ self.root.T

    @property
    def _amplification(self) -> float:
        assert self.inverse is not None
        return self.inverse.amplification

    @property
    def _contraction(self) -> float:
        """The share of a step by which it may miss."""
        amplification = self._amplification
        squared = amplification if self._squared or self.problem.squared_share else 0.0
        unsolved = self.iterated.contraction if self.iterated else 0.0
        return ROUNDING * (8 + amplification * (4 + squared)) + unsolved

    def _step(self, excess: Floats) -> tuple[Floats, float]:
        """The change in the free slopes that removes an `excess`, and how far it moves the fit."""
        if self.iterated:
            return (change := self.iterated(excess)), math.sqrt(abs(change @ excess))
        return self.root @ (whitened := excess @ self.root), _length(whitened)

    def _excess(self, pulls: Floats, scaled: Floats, sides: Floats) -> tuple[Floats, float]:
        excess, penalty = np.empty(len(self.free)), (self.problem.costs, self.problem.ridge)
        return excess, _write_excess(pulls, scaled, sides, *penalty, self.free, self.reach, excess)

    def solve(self, slopes: Floats, sides: Floats) -> Face:
        """From the factor alone."""
        problem, form, free = self.problem, self.problem.form, self.free
        scaled, amplification = problem.scaled(slopes), self._amplification
        pulls, squares = form.gradient(problem.target, scaled)
        slopes, rounding, length = slopes.copy(), 0.0, 0.0
        for _ in range(_FACTOR_STEPS if len(free) else 0):
            excess, rounding = self._excess(pulls, scaled, sides)
            change, length = self._step(excess)
            scaled[free] += change
            slopes[free] = problem.unscaled(scaled)[free]
            pulls, squares = form.gradient(problem.target, scaled)
            if length * self._contraction <= _SETTLED:
                break
        residual, size = math.sqrt(squares), _length(scaled)
        # Sparse rows are centred by subtraction, which loses as much as squaring does.
        squared = problem.squared_share if isinstance(form, DenseRows) else 1.0
        squared_size = problem.moments.survey[SQUARED, -1] / problem.y_norm + squared * size
        amplified = amplification * (squared * squared_size + residual)
        bound = ROUNDING * (1 + size + amplified) + rounding
        blur = ROUNDING * (1 + size + squared_size + amplification * length)
        plane, _ = plane_through_means(problem.moments, slopes[None], problem.schema)
        return Face(plane, pulls, residual, bound, float(blur))

    def refined(self, face: Face, sides: Floats, thorough: bool) -> Face:
        """The same from passes over the rows: to the last digits or, if `thorough`, as far beyond
        them as double-double goes."""
        problem, form, free, plane = self.problem, self.problem.form, self.free, face.plane
        assert problem.source is not None
        moments, amplification, y_norm = problem.moments, self._amplification, problem.y_norm
        unit = math.ldexp(1.0, -math.frexp(y_norm)[1])
        lever, centre = level_root(moments, problem.schema), np.zeros(form.predictors)
        if lever:
            centre = centre_from(plane, moments)
        enough = 0.0 if thorough else EPSILON / 4 / max(amplification, 1.0)
        for _ in range(_MOST_PASSES):
            sums = problem.source.run(gradient_pass(plane, np.array([unit]), problem.chosen))
            before, change = np.empty(form.predictors), np.zeros(form.predictors)
            total, squares = _write_pulls(sums, unit * y_norm, centre, form.inverse_norms, before)
            level, scaled = total * lever, problem.scaled(plane.slopes[0])
            excess, penalty_rounding = self._excess(before, scaled, sides)
            if problem.has_ridge:  # The slopes' low parts resist too.
                excess -= self.ridge * problem.scaled(plane.terms[1, 0, 1:])[free]
            change[free], length = self._step(excess)
            levels = np.array([level * lever * y_norm])
            plane = stepped(plane, moments, levels, problem.unscaled(change)[None])
            pulls = before - form.curvature(change)
            gain, size = change.dot(before + pulls) + level**2, 1 + _length(scaled)
            left = math.hypot(length, level) * self._contraction
            floor = EPSILON**2 * (size + amplification * math.sqrt(squares))
            exact = math.sqrt(squares) <= EXACT_FIT * size
            rounding = floor + penalty_rounding
            done = left <= max(rounding, enough)
            if done and (exact or gain <= _MOST_GAIN * (squares - gain)):
                break
        residual = 0.0 if exact else math.sqrt(max(squares - gain, EPSILON * squares))
        return Face(plane, pulls, residual, left + rounding, left + floor)

    def answer(self, face: Face, doubt: float = 0.0) -> Answer:
        """The plane with its error. `doubt` is how far any held slope, scaled, may be from right."""
        problem, free = self.problem, self.free
        moments, schema, y_norm = problem.moments, problem.schema, problem.y_norm
        coef = coefficients(face.plane, schema)
        centre = centre_of(moments, schema) / problem.x_norms
        lever = math.hypot(level_root(moments, schema), self._step(centre[free])[1])
        errors = np.empty(coef.shape[1])
        level = face.bound * lever
        if doubt:
            level += doubt * np.abs(centre[problem.form.varies]).max(initial=0.0)
        _write_errors(level, doubt, face.bound, free, self.reach, problem.norms, errors)
        error = worst_share(errors, coefficient_sizes(coef, problem.norms, moments, schema)[0])
        residual, bound = np.array([face.residual * y_norm]), np.array([face.bound * y_norm])
        return Answer(face.plane, coef, residual, error, bound)
