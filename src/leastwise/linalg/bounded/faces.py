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
lazy from scipy import sparse
lazy from scipy.sparse.linalg import aslinearoperator

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.accuracy import Answer, centre_of, coefficient_sizes, worst_share
from leastwise.linalg.bounded.forms import DenseRows, Rows, SparseRows
from leastwise.linalg.bounded.newton import LEAST_RIDGE
from leastwise.linalg.bounded.penalty import Penalty
from leastwise.linalg.bounded.routes import MANY_FREE
from leastwise.linalg.bounded.tracing import require_room_for_slopes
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
from leastwise.linalg.penalised import Targets
from leastwise.linalg.planes import centre_from, coefficients, plane_through_means, stepped
from leastwise.rows.residuals import Plane, gradient_pass
from leastwise.rows.survey import SQUARED
from leastwise.support.limits import require_memory

_FACTOR_STEPS, _MOST_PASSES = 3, 12
# Up to this amplification, passes make up for squaring, and sparse columns need not be made dense.
_REFINABLE = 1e6
_COPIES = 3  # Of the free columns, while they are reflected.
# Residuals this small, relative to the terms that cancelled in them, are an exact fit.
_EXACT_FIT = 64 * EPSILON**2
# A step may remove this many times the sum of squares that it leaves, and still give its digits.
_MOST_GAIN = 1e3


class Face(NamedTuple):
    """A solved system. All but the plane is in the form's units."""

    plane: Plane
    pulls: Floats  # On every column.
    residual: float
    bound: float  # On the error in the fitted values.
    blur: float  # On the error in the pulls.


class Problem:
    """One target's problem at one α. Slopes are in the data's units, unless they are `scaled`."""

    def __init__(
        self, factor: Factor, form: Rows, penalty: Penalty, alpha: float, target: int
    ) -> None:
        own = Targets.among(factor.moments, factor.schema, factor.source, np.array([target]))
        self.moments, self.schema, self.source, self.chosen = own
        self.form, self.penalty, self.alpha, self.target = form, penalty, alpha, target
        self.rates = penalty.rates(form, target)
        if not alpha:  # Zero is then no kink.
            self.rates = self.rates._replace(absolute=np.zeros(form.predictors))
        self.norms = np.append(form.norms[: form.predictors], form.norms[form.predictors + target])
        self.noise = column_noise(self.moments, self.schema, self.norms)
        # A squared penalty tells columns apart, however they were rounded.
        self.noise[alpha * self.rates.squared > 0] = noise_floor(form.predictors)

    def scaled(self, slopes: Floats) -> Floats:
        """Slopes in the form's units. One at a bound is then exactly at that of `rates`."""
        return slopes * self.norms[:-1] / self.norms[-1]

    def unscaled(self, scaled: Floats) -> Floats:
        """Slopes, or steps in them, in the data's units."""
        return scaled * self.norms[-1] / self.norms[:-1]


class FreeSystem:
    """The system of the `free` columns. Its `inverse` is None if they are dependent."""

    def __init__(self, problem: Problem, free: Array) -> None:
        self.problem, self.free = problem, free
        self.ridge = problem.alpha * problem.rates.squared[free]
        sparse_rows = isinstance(problem.form, SparseRows)
        self.inverse: Inverse | None
        many = len(free) > max(MANY_FREE, problem.form.rows)
        if many and not sparse_rows and self.ridge.min() >= LEAST_RIDGE:
            self.inverse, self._squared = self._by_rows(), True
            return
        self.inverse, self._squared = self._by_products(), True
        most = _REFINABLE if sparse_rows else GRAM_AMPLIFICATION
        if self.inverse is None or self.inverse.amplification > most:
            self.inverse, self._squared = self._by_reflections(), False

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
        try:
            return self._inverse_of(np.linalg.cholesky(products, upper=True))
        except np.linalg.LinAlgError:
            return None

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
        return self.inverse is not None and bool(
            (self.problem.noise[self.free] * self.inverse.reach < 0.5).all()
        )

    @cached_property
    def root(self) -> Floats:
        """The system's inverse is root rootᵀ."""
        assert self.inverse is not None
        return self.inverse.root

    @cached_property
    def reach(self) -> Floats:
        """How far each free slope moves, at most, for a unit change in the fitted values."""
        assert self.inverse is not None
        return self.inverse.reach

    @cached_property
    def _amplification(self) -> float:
        assert self.inverse is not None
        return self.inverse.amplification

    def _resistance(self, scaled: Floats, sides: Floats) -> Floats:
        problem, free = self.problem, self.free
        return (
            problem.alpha * problem.rates.absolute[free] * sides[free] + self.ridge * scaled[free]
        )

    def _penalty_rounding(self, resistance: Floats) -> float:
        return ROUNDING * float(np.linalg.norm(self.reach * resistance))

    def solve(self, slopes: Floats, sides: Floats) -> Face:
        """From the factor alone."""
        problem, form, free = self.problem, self.problem.form, self.free
        scaled = problem.scaled(slopes)
        used = np.union1d(free, np.flatnonzero(scaled))
        pulls = form.pulls(problem.target, used, scaled[None, used])[0]
        for _ in range(_FACTOR_STEPS):
            resistance = self._resistance(scaled, sides)
            step = (pulls[free] - resistance) @ self.root
            scaled[free] += self.root @ step
            pulls = form.pulls(problem.target, used, scaled[None, used])[0]
        slopes = slopes.copy()
        slopes[free] = problem.unscaled(scaled)[free]
        plane, _ = plane_through_means(problem.moments, slopes[None], problem.schema)
        residual = math.sqrt(form.squares(problem.target, used, scaled[None, used])[0])
        size, survey = float(np.linalg.norm(scaled)), problem.moments.survey
        # Sparse rows are centred by subtraction, which loses as much as squaring does.
        squared = squared_share(survey, problem.norms[:-1]) if isinstance(form, DenseRows) else 1.0
        squared_size = survey[SQUARED, -1] / problem.norms[-1] + squared * size
        amplified = self._amplification * (squared * squared_size + residual)
        bound = ROUNDING * (1 + size + amplified) + self._penalty_rounding(resistance)
        blur = ROUNDING * (1 + size + squared_size + self._amplification * np.linalg.norm(step))
        return Face(plane, pulls, residual, bound, float(blur))

    def refined(self, face: Face, sides: Floats, thorough: bool) -> Face:
        """The same from passes over the rows: to the last digits or, if `thorough`, as far beyond
        them as double-double goes."""
        problem, form, free, plane = self.problem, self.problem.form, self.free, face.plane
        assert problem.source is not None
        moments, amplification, norms = problem.moments, self._amplification, problem.norms
        unit = math.ldexp(1.0, -math.frexp(norms[-1])[1])
        lever = level_root(moments, problem.schema)
        squared = self._squared or bool(moments.survey[SQUARED].any())
        contraction = ROUNDING * (8 + amplification * (4 + squared * amplification))
        enough = 0.0 if thorough else EPSILON / 4 / max(amplification, 1.0)
        for _ in range(_MOST_PASSES):
            task = gradient_pass(plane, np.array([unit]), problem.chosen)
            sums = problem.source.run(task).sum(axis=0)[0] / (unit * norms[-1])
            level, squares = sums[0] * lever, sums[-1] / (unit * norms[-1])
            before = sums[1:-1] - centre_from(plane, moments) * (sums[0] if lever else 0.0)
            before *= form.inverse_norms[: form.predictors]
            scaled, change = problem.scaled(plane.slopes[0]), np.zeros(form.predictors)
            resistance = self._resistance(scaled, sides)
            low_parts = self.ridge * problem.scaled(plane.terms[1, 0, 1:])[free]
            step = (before[free] - resistance - low_parts) @ self.root
            change[free] = self.root @ step
            levels = np.array([level * lever * norms[-1]])
            plane = stepped(plane, moments, levels, problem.unscaled(change)[None])
            pulls = before - form.against(form.images(free, change[None, free]))[0]
            gain, size = change @ (before + pulls) + level**2, 1 + float(np.linalg.norm(scaled))
            length = math.hypot(np.linalg.norm(step), level)
            left = length * contraction
            floor = EPSILON**2 * (size + amplification * math.sqrt(squares))
            exact = math.sqrt(squares) <= _EXACT_FIT * size
            rounding = floor + self._penalty_rounding(resistance)
            done = left <= max(rounding, enough)
            if done and (exact or gain <= _MOST_GAIN * (squares - gain)):
                break
        residual = 0.0 if exact else math.sqrt(max(squares - gain, EPSILON * squares))
        return Face(plane, pulls, residual, left + rounding, left + floor)

    def answer(self, face: Face, doubt: float = 0.0) -> Answer:
        """The plane with its error. `doubt` is how far any held slope, scaled, may be from right."""
        problem, free = self.problem, self.free
        moments, schema, norms = problem.moments, problem.schema, problem.norms
        coef, errors = coefficients(face.plane, schema), np.full(len(norms) - 1, doubt)
        errors[free] += face.bound * self.reach
        centre = centre_of(moments, schema) / norms[:-1]
        lever = math.hypot(level_root(moments, schema), np.linalg.norm(centre[free] @ self.root))
        level = face.bound * lever + doubt * np.abs(centre[problem.form.varies]).max(initial=0.0)
        errors = np.append(level * norms[-1], problem.unscaled(errors))
        error = worst_share(errors, coefficient_sizes(coef, norms, moments, schema))
        residual, bound = np.array([[face.residual], [face.bound]]) * norms[-1]
        return Answer(face.plane, coef, residual, error, bound)
