"""Whether columns with no intercept still span a constant, as a full set of dummies does.

The model is then one with an intercept, and its R² is measured about the mean of y. With X = QR,
the constant of unit length has the coordinates u = R⁻ᵀXᵀW1/√ΣW along Q, and is spanned if ‖u‖ = 1.
"""

import math
from functools import partial

import numpy as np
from scipy import linalg
lazy from scipy.sparse.linalg import LinearOperator, cg

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.iterative import System
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.survey import AVERAGE, HIGH, LOW

# The rounding in 1 - ‖u‖² for each unit of ‖c‖², where c combines unit columns into the constant.
# It also covers shares that sum to one in float32. Large c must not excuse every gap.
_GAP_ROUNDING, _WIDEST_GAP = 512 * EPSILON, 1e-8
_NEARLY_ONE = 1e-6  # Means that add up to within this of one may be shares of a whole.
# Columns far from zero are each nearly constant. They span a constant only if their variation
# cancels, so it must exceed what the gap allows by this factor.
_CANCELLATION = 1e3
_CONSTANT_RANGE = 4 * EPSILON
# A triangle of unit columns with a smaller pivot is not solved by substitution.
_LEAST_PIVOT, _RANK_ROUNDING = 1e-6, 1e-12
# Iteration gives up on the constant when twice the steps leave more than this share of the gap.
_STALLED = 0.9


def _constant_direction(moments: Moments) -> Floats | None:
    """The unit constant as a column of the uncentred factor, or None if X does not span it."""
    norms = column_norms(moments.triangle)
    used = np.flatnonzero(norms)
    if not len(used):
        return None
    unit, sizes = moments.triangle[:, used] / norms[used], norms[used]
    average, root_weight = moments.survey[AVERAGE][used], math.sqrt(moments.tally.weight)
    if moments.row_roots is None:
        direction = _solved(unit.T, average / sizes * root_weight, lower=True)
        gap = 1 - float(direction @ direction)
    else:
        direction = moments.row_roots / root_weight
        gap = 0.0
    if gap > _WIDEST_GAP:
        return None
    low, high = moments.survey[LOW][used], moments.survey[HIGH][used]
    if (constant := _is_constant(low, high, average)).any():
        return unit[:, constant.argmax()]
    multiples = _solved(unit, direction, lower=False if moments.row_roots is None else None)
    gap += np.square(unit @ multiples - direction).sum()
    if not _is_rounding(gap, multiples, (high - low) / sizes * root_weight):
        return None
    return direction / np.linalg.norm(direction)


def _is_constant(low: Floats, high: Floats, average: Floats) -> Array:
    return high - low < _CONSTANT_RANGE * np.abs(average)


def _is_rounding(gap: float, multiples: Floats, ranges: Floats) -> bool:
    """Whether columns of unit mean square, with these `multiples` and `ranges`, make a constant."""
    allowed = min(_GAP_ROUNDING * max(float(multiples @ multiples), 1.0), _WIDEST_GAP)
    return gap <= allowed and float(np.abs(multiples) @ ranges) > _CANCELLATION * math.sqrt(allowed)


def _solved(matrix: Floats, wanted: Floats, lower: bool | None) -> Floats:
    """The shortest least-squares solution. `lower` says which triangle the matrix is, if either."""
    triangular = lower is not None and len(matrix) == matrix.shape[1]
    if triangular and np.abs(matrix.diagonal()).min() > _LEAST_PIVOT:
        return linalg.lapack.dtrtrs(matrix, wanted, lower=lower)[0]
    return linalg.lstsq(matrix, wanted, cond=_RANK_ROUNDING, lapack_driver="gelsy")[0]


def _about_mean(moments: Moments, direction: Floats | None) -> Floats | None:
    if direction is None:
        return None
    centred = moments.projection - np.outer(direction, direction @ moments.projection)
    low, high = moments.survey[[LOW, HIGH], moments.predictors :]
    return np.where(low < high, np.hypot(column_norms(centred), moments.leftover), 0.0)


def variation_about_mean(moments: Moments) -> Floats | None:
    """√Σ w·(y - ȳ)² from uncentred moments, if X spans a constant."""
    return _about_mean(moments, _constant_direction(moments))


def centred_variation(moments: Moments, slopes: Floats, residual: Floats) -> Floats | None:
    """The same, with the leftover from a plane's `residual`: a Gram matrix loses that of a y far
    from zero."""
    within = column_norms(moments.projection - moments.triangle @ slopes.T)
    leftover = np.sqrt(np.maximum(residual - within, 0.0)) * np.sqrt(residual + within)
    return variation_about_mean(moments._replace(leftover=leftover))


def centred_variation_of_rows(moments: Moments, rank: float | partial[float]) -> Floats | None:
    """The same for wide rows, whose rank may be yet to find."""
    assert moments.row_roots is not None
    if (rank() if isinstance(rank, partial) else rank) == moments.tally.rows:
        # Independent rows can fit anything.
        return _about_mean(moments, moments.row_roots / np.linalg.norm(moments.row_roots))
    return variation_about_mean(moments)


def _may_sum_to_one(average: Floats, sizes: Floats, high: Floats) -> bool:
    """Whether the columns are shares of a whole, or enough of them are dummies to cover the rows.
    To look for any other constant would slow every sparse fit by a fifth."""
    dummies = np.isclose(sizes**2, average * high, rtol=_WIDEST_GAP, atol=0)
    covered = (average[dummies] / high[dummies]).sum()
    return bool(covered > 1 - _WIDEST_GAP) or math.isclose(average.sum(), 1, rel_tol=_NEARLY_ONE)


def centred_variation_by_iteration(system: System) -> Floats | None:
    """The same for sparse rows that have no factor."""
    parts = list(zip(system.problem.matrices, system.losses, strict=True))
    weight, (low, high) = system.problem.tally.weight, system.problem.survey[[LOW, HIGH]]
    average = sum(loss @ matrix for matrix, loss in parts) / weight

    def squares_about(level: float, vector: Floats) -> float:
        return sum(loss @ np.square(matrix @ vector - level) for matrix, loss in parts)

    width, active = len(average), system.active
    sizes = np.sqrt(np.where(active, system.squares, weight) / weight)
    gram = LinearOperator((width, width), lambda v: system.product(v / sizes) / sizes, dtype=float)
    spans = (_is_constant(low, high, average) & active).any()
    if not (spans or _may_sum_to_one(average[active], sizes[active], high[active])):
        return None
    multiples, gap, steps = np.zeros(width), 1.0, 2
    while not spans:
        wanted = average / sizes * active * weight
        multiples, _ = cg(gram, wanted, multiples, rtol=_RANK_ROUNDING, maxiter=steps)
        earlier, gap = gap, squares_about(1.0, multiples / sizes) / weight
        spans, steps = _is_rounding(gap, multiples, (high - low) / sizes), 2 * steps
        if not (spans or gap < _STALLED * earlier):
            return None
    targets = range(system.predictors, width)
    squares = [squares_about(average[j], np.eye(1, width, j)[0]) for j in targets]
    return np.where(low[targets] < high[targets], np.sqrt(squares), 0.0)
