"""Solving (XᵀWX + αI) w = XᵀWy to the last digits, and knowing how many are right.

The factor gives a first answer and a bound on its error. While the bound is too large, a pass
over the rows as given finds the gradient in double-double, and the factor turns it into a step.
Errors are followed as lengths in the space of fitted values: a coefficient's error is then at
most that length times its `reach`.
"""

import math

import numpy as np

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import add, add_product
from leastwise.kernels.jit import early_kernel, inline
from leastwise.kernels.simd import greater
from leastwise.linalg.accuracy import ENOUGH, ENOUGH_RSS, Answer, goes_by_range, slope_size
from leastwise.linalg.conditioning import ROUNDING, Inverse, intercept_reach
from leastwise.linalg.planes import choose_origin, read_intercept
from leastwise.rows.block import Schema, Source
from leastwise.rows.moments import Moments
from leastwise.rows.residuals import Plane, gradient_pass
from leastwise.rows.survey import SQUARED

# The errors at which to stop, in the coefficients and in the residual sum of squares: inside the
# promise (12 and 8 digits) for large data, and all of float64 where another pass costs little.
_ENOUGH, _EVERYTHING = (ENOUGH, ENOUGH_RSS), (2 * EPSILON, 1e-14)
_SMALL_CELLS = 2**16
_MOST_PASSES = 12
# A step this many times the bound before it shows that the factor is worse than was assumed.
_SURPRISE = 8.0
# The rounding of a double-double gradient, relative to the norms of its factors.
_GRADIENT_ROUNDING = EPSILON**2 / 16
# Residuals this small, relative to the terms that cancelled in them, are an exact fit.
EXACT_FIT = 64 * EPSILON**2

# Rows of `state`, with one entry for each target.
_UNIT, _RESIDUAL, _BOUND, _LEVEL_STEP, _SIZE = range(5)


@inline
def _square(value: float) -> float:
    return value * value


@inline
def _share(error: float, size: float) -> float:
    return error / size if error > 0 else 0.0


@early_kernel
def _advance(
    root: Floats,
    norms: Floats,
    reach: Floats,
    steps: Floats,
    survey: Floats,
    by_range: bool,
    base: Floats,
    root_weight: float,
    origin: Floats,
    centre: Floats,
    terms: Floats,
    state: Floats,
    coef: Floats,
) -> float:
    """Move each plane by root @ step. Returns the relative error of the worst coefficient.

    `root_weight` is zero without an intercept.
    """
    predictors, worst = root.shape[0], 0.0
    lever = intercept_reach(root, norms, base, origin, centre, 1 / root_weight)
    for t in range(terms.shape[1]):
        y, level_step = predictors + t, state[_LEVEL_STEP, t]
        for j in range(predictors):
            step = 0.0
            for m in range(root.shape[1]):
                step += root[j, m] * steps[t, m]
            step /= norms[j]
            level_step -= centre[j] * step
            high, low = add(terms[0, t, 1 + j], terms[1, t, 1 + j], step, 0.0)
            terms[0, t, 1 + j], terms[1, t, 1 + j], coef[t, 1 + j] = high, low, high
            size = slope_size(high, j, y, norms, survey, by_range)
            worst = greater(worst, _share(state[_BOUND, t] * reach[j], size))
        if root_weight:
            terms[0, t, 0], terms[1, t, 0] = add(terms[0, t, 0], terms[1, t, 0], level_step, 0.0)
            coef[t, 0] = read_intercept(origin, base, terms, t)
            size = greater(abs(coef[t, 0]), norms[y] / root_weight)
            worst = greater(worst, _share(state[_BOUND, t] * lever, size))
    return worst


@early_kernel
def _bound_first_answer(
    root: Floats,
    norms: Floats,
    amplification: float,
    steps: Floats,
    leftover: Floats,
    survey: Floats,
    centre: Floats,
    state: Floats,
) -> tuple[float, float]:
    """Bound the error that the factor's rounding causes. Returns the relative error of the
    residual sum of squares, and the factor by which one step shrinks an error."""
    predictors, squared, rss_error = root.shape[0], 0.0, 0.0
    for j in range(predictors):
        squared = greater(squared, survey[SQUARED, j] / norms[j])
    for t in range(leftover.shape[0]):
        y = predictors + t
        unit = math.ldexp(1.0, -math.frexp(greater(norms[y], 1e-300))[1])
        terms = 0.0
        for j in range(predictors):
            slope = 0.0
            for m in range(root.shape[1]):
                slope += root[j, m] * steps[t, m]
            terms += _square(slope * unit)
        terms = math.sqrt(terms) / unit
        size, squared_size = norms[y] + terms, survey[SQUARED, y] + squared * terms
        amplified = amplification * (squared * squared_size + leftover[t])
        state[_UNIT, t], state[_RESIDUAL, t], state[_SIZE, t] = unit, leftover[t], size
        state[_BOUND, t], state[_LEVEL_STEP, t] = ROUNDING * (size + amplified), centre[y]
        loss = _square(_share(squared_size, leftover[t])) + 2 * _share(size, leftover[t])
        rss_error = greater(rss_error, ROUNDING * loss)
    return rss_error, ROUNDING * (8 + amplification * (4 + squared * squared * amplification))


@early_kernel
def _find_steps(
    root: Floats,
    norms: Floats,
    amplification: float,
    contraction: float,
    alpha: float,
    scales: Floats,
    root_weight: float,
    centre: Floats,
    terms: Floats,
    sums: Floats,
    state: Floats,
    steps: Floats,
) -> tuple[float, bool]:
    """Turn a gradient into steps, and bound the error left after them. Returns the relative error
    of the residual sum of squares, and whether another pass could do better."""
    predictors, rss_error, improvable = root.shape[0], 0.0, False
    for t in range(terms.shape[1]):
        unit, pull, pull_low = state[_UNIT, t], sums[0, t, 0], sums[1, t, 0]
        for m in range(root.shape[1]):
            steps[t, m] = 0.0
        rescaled = 0.0  # The part of the penalty that has the rounding of its scales.
        for j in range(predictors):
            slope, slope_low = terms[0, t, 1 + j] * unit, terms[1, t, 1 + j] * unit
            high, low = add_product(
                sums[0, t, 1 + j], sums[1, t, 1 + j], -centre[j], pull, pull_low
            )
            scale = scales[j]  # Its square could leave the range.
            high, low = add_product(
                high, low, -alpha, slope * scale * scale, slope_low * scale * scale
            )
            if scale != 1:
                rescaled += alpha * _square(slope * scale)
            gradient = (high + low) / norms[j]
            for m in range(root.shape[1]):
                steps[t, m] += root[j, m] * gradient
        level = pull / root_weight if root_weight else 0.0
        state[_LEVEL_STEP, t] = level / root_weight / unit if root_weight else 0.0
        gain, squares = level * level, sums[0, t, 1 + predictors]
        for m in range(root.shape[1]):
            gain += steps[t, m] * steps[t, m]
            steps[t, m] /= unit
        left = math.sqrt(gain) / unit
        if left <= _SURPRISE * state[_BOUND, t]:
            left *= contraction
        floor = _GRADIENT_ROUNDING * amplification * math.sqrt(squares) / unit
        floor += EPSILON * EPSILON * state[_SIZE, t] + ROUNDING * math.sqrt(rescaled) / unit
        improvable |= left > floor
        state[_BOUND, t] = left + floor
        if math.sqrt(squares) <= EXACT_FIT * state[_SIZE, t] * unit:
            state[_RESIDUAL, t] = 0.0
        else:
            rest = greater(squares - (0.0 if alpha else gain), EPSILON * squares)
            state[_RESIDUAL, t] = math.sqrt(rest) / unit
            rss_error = greater(rss_error, (contraction * gain + EPSILON * squares) / rest)
    return rss_error, improvable


def solve_exactly(
    moments: Moments,
    inverse: Inverse,
    projection: Floats,
    leftover: Floats,
    schema: Schema,
    source: Source | None,
    penalty: tuple[float, Floats] | None = None,
    chosen: Array | None = None,
    insist: bool = False,
) -> Answer:
    """The plane with slopes D⁻¹ root @ projection, refined on `source` if that is needed and given.

    With a `penalty`, α and each slope's scale in it, the inverse is that of the penalised problem.
    `chosen` lists the source's targets that the moments hold, if not all. `insist` forces a pass.
    """
    root, norms, reach, amplification = inverse
    width, targets, survey = len(norms), len(leftover), moments.survey
    origin, centre, state = np.empty(width), np.empty(width), np.empty((5, targets))
    terms, coef = np.zeros((2, targets, 1 + len(root))), np.zeros((targets, 1 + len(root)))
    root_weight = math.sqrt(moments.tally.weight) if schema.intercept else 0.0
    steps = projection.T.copy()
    choose_origin(survey, origin, centre)
    rss_error, contraction = _bound_first_answer(
        root, norms, amplification, steps, leftover, survey, centre, state
    )
    by_range = goes_by_range(moments.tally, schema.intercept)
    place = schema.base, root_weight, origin, centre
    move = root, norms, reach, steps, survey, by_range, *place, terms, state
    error, plane = _advance(*move, coef), Plane(origin, terms)
    if source is not None:
        whole = source.schema  # A pass reads every target, whichever are chosen.
        small = moments.tally.rows * len(whole.base) * len(whole.targets) <= _SMALL_CELLS
        goal, rss_goal = _EVERYTHING if small else _ENOUGH
        penalty = penalty or (0.0, np.zeros(len(root)))
        chosen = np.arange(targets) if chosen is None else chosen
        shape = root, norms, amplification, contraction, *penalty, root_weight, centre, terms
        improvable, passes, rss_error = True, 0, math.inf if insist else rss_error
        while passes < _MOST_PASSES and ((error > goal and improvable) or rss_error > rss_goal):
            sums = source.run(gradient_pass(plane, state[_UNIT], chosen))
            rss_error, improvable = _find_steps(*shape, sums, state, steps)
            error, passes = _advance(*move, coef), passes + 1
        if passes > 1 and not state[_RESIDUAL].all():
            _clear_rounding(coef, inverse, state, root_weight, origin + centre + schema.base)
    return Answer(plane, coef, state[_RESIDUAL], error, state[_BOUND])


def _clear_rounding(
    coef: Floats, inverse: Inverse, state: Floats, root_weight: float, means: Floats
) -> None:
    """In an exact fit, a coefficient under its error bound is zero, not infinitely significant."""
    predictors = len(inverse.reach)
    reach = inverse.reach / inverse.norms[:predictors]
    lever = reach @ np.abs(means[:predictors]) + (1 / root_weight if root_weight else 0.0)
    rounding = np.where(state[_RESIDUAL] == 0, EXACT_FIT * state[_SIZE], 0.0)
    bounds = np.outer(rounding, np.r_[lever, reach])
    coef[np.abs(coef) <= bounds] = 0.0
