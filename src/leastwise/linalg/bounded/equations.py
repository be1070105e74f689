"""Which slopes are at their bounds when they must also obey equations.

This is the method of multipliers. The equations become heavy rows of the factor, whose targets are
moved until the bounded optimum meets them. That optimum is proved, so it is then the optimum of both.
"""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.bounded.optimum import Optimum, find_optimum
from leastwise.linalg.bounded.penalty import Penalty
from leastwise.linalg.constrained import Constrained
from leastwise.linalg.factor import Factor
from leastwise.rows.block import Block
from leastwise.rows.moments import column_norms
from leastwise.rows.residuals import Plane
from leastwise.rows.survey import MEAN, ORIGIN
from leastwise.rows.views import OneBlock
from leastwise.support.errors import InputError

# The length of an equation's row among unit columns. A round cuts the miss by about its square.
_HEAVY = 100.0
# After a round that leaves this share of the miss, the rows grow by this factor, up to a limit.
_SLOW, _HEAVIER, _HEAVIEST = 0.1, 10.0, 1e14
# Equations are met to this share of their own terms or, if those vanish, to this of the whole fit.
_MET, _NOTHING = 1e-13, 1e-22
_MOST_ROUNDS = 60
_CLEAR = 1e-9  # A pull of this share of the whole fit is far above the rounding of the search.


def _with_constant_columns(lengths: Floats, rows: Floats) -> Floats:
    """A constant column has no length. It is given one that makes it count in its equations as much
    as the other columns do, so that units play no part."""
    for row in np.abs(rows):
        varies = lengths > 0
        if largest := (row[varies] / lengths[varies]).max(initial=0.0):
            lengths = np.where(varies, lengths, row / largest)
    return np.where(lengths > 0, lengths, lengths.max() or 1.0)


def _unit_equations(problem: Constrained) -> tuple[Floats, Floats, Floats]:
    """C and d for C w = d, and the columns' lengths. C's rows are orthonormal once those are one."""
    lengths = column_norms(problem.factor[:, :-1])
    slopes = problem.solved.bound[problem.solved.bound > 0] - 1
    rows = np.zeros((len(slopes), len(lengths)))
    rows[:, problem.free] = -problem.directions[slopes]
    rows[np.arange(len(slopes)), slopes] = 1.0
    lengths = _with_constant_columns(lengths, rows)
    axes, triangle = np.linalg.qr((rows / lengths).T)
    return axes.T * lengths, np.linalg.solve(triangle.T, problem.start[slopes]), lengths


def is_clearly_held(problem: Constrained, slopes: Floats, held: Array, low: Floats) -> bool:
    """Whether the factor alone shows that each held slope is pressed against its bound."""
    (rows, _, lengths), x = _unit_equations(problem), problem.factor[:, :-1]
    pulls, rows = (problem.factor[:, -1] - x @ slopes) @ (x / lengths), rows / lengths
    pulls -= np.linalg.lstsq(rows[:, ~held].T, pulls[~held])[0] @ rows
    least = _CLEAR * (np.abs(slopes) @ lengths + problem.moments.variation[0])
    return bool((np.where(slopes == low, -pulls, pulls)[held] > least).all())


def optimum_obeying(
    problem: Constrained, low: Floats, high: Floats, start: Plane | None = None
) -> Optimum:
    """The optimum for the one target, within the bounds and with the equations met to rounding.

    Given a `start` that obeys them, it is the step from there, which the rows tell to its own
    rounding. The bounds are then those of the step."""
    moments, (rows, wanted, lengths) = problem.moments, _unit_equations(problem)
    own_rows, variation = problem.factor, moments.variation[0]
    if start is not None:
        target = own_rows[:, :-1] @ problem.step_from(start)
        own_rows, wanted = np.column_stack([own_rows[:, :-1], target]), np.zeros(len(wanted))
        moments = moments._replace(leftover=np.zeros(1))
        variation = column_norms(target[:, None])[0]
    # The equations' rows make a constant column vary, and y too, so none may pass for rounding.
    survey = moments.survey.copy()
    survey[[ORIGIN, MEAN]] = 0.0
    moments = moments._replace(survey=survey, row_roots=None)
    schema = problem.schema._replace(intercept=False, base=np.zeros_like(problem.schema.base))
    shift, weight, earlier = np.zeros(len(wanted)), _HEAVY, np.inf
    for _ in range(_MOST_ROUNDS):
        stacked = np.vstack([weight * np.column_stack([rows, wanted + shift]), own_rows])
        # As rows to refine on, they show urges that the rounding of a heavy row would hide.
        source = OneBlock(schema, Block([stacked], len(stacked)))
        factor = Factor(moments._replace(factor=stacked), schema, source)
        optimum = find_optimum(factor, Penalty.within(low, high))
        slopes = optimum.answer.plane.slopes[0]
        miss = wanted - rows @ slopes
        size = np.abs(miss).sum()
        own = (np.abs(rows) @ np.abs(slopes) + np.abs(wanted)).sum()
        if size <= _MET * own + _NOTHING * (np.abs(slopes) @ lengths + variation):
            return optimum
        shift += miss
        # The slopes that are free may have little say in the equations, or none. Heavier rows make
        # up for that, and pull as hard as before with a smaller shift.
        if size > _SLOW * earlier:
            if weight >= _HEAVIEST:
                break
            weight, shift = weight * _HEAVIER, shift / _HEAVIER**2
        earlier = size
    raise InputError(
        "No coefficients were found that obey the constraints within the bounds. Widen the "
        "bounds, or remove a constraint."
    )
