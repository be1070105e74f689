"""The errors of a fit with bounds, which do not take the slopes at a bound as known.

Such a slope may truly lie a little inside, and the terms that are correlated with it are then as
uncertain as without bounds. So the covariance V is that of all the columns. Bounds also push a fit
one way only, and the pushes of several add up to a bias. With d for how far they moved the fit, the
covariance is V + ddᵀ, where d is cut to the length that chance gives all the pushes but one.
"""

import math
from typing import cast

import numpy as np
from scipy import linalg

from leastwise.covariance.sandwich import robust_to_residuals
from leastwise.covariance.scoring import triangles
from leastwise.estimators.squares import LeastSquares
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.aliasing import moves_intercept
from leastwise.linalg.conditioning import inverse_from
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.rank import Basis
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Schema
from leastwise.support.errors import Note

AT_A_BOUND = (
    "A slope at its bound has no standard error. The other errors allow for its lying inside."
)
_COLLINEAR = "Terms that only the bounds tell apart have no standard errors."
_NEGLIGIBLE = 1e-11  # A singular value this small, of unit rows, is the rounding of zero.


def with_collinearity(errors: Uncertainty, basis: Basis) -> Uncertainty:
    """The errors, knowing which columns the `basis` set aside."""
    constant = basis.constant if len(basis.constant) else None
    return errors._replace(dependence=basis.dependence, constant=constant)


def without_errors(errors: Uncertainty, held: Array, schema: Schema) -> Array:
    """Which coefficients have no error: the slopes that are `held`, and collinear terms."""
    lacking = np.zeros(1 + len(held), bool)
    lacking[1:] = held
    if errors.dependence is not None:
        lacking[0] = schema.intercept and moves_intercept(errors.dependence, errors, schema)
        lacking[1 + errors.dependence.involved()] = True
    return lacking


def among_free_slopes(errors: Uncertainty, held: Array) -> Uncertainty:
    """The classical errors if the `held` slopes could not move. Rows' leverages come from these."""
    root, norms, reach, _ = errors.inverse
    moved = root[held]
    if errors.dependence is not None:  # A term that repeats a held one can move in its place.
        basis, dependent, multiples, _ = errors.dependence
        idle = np.zeros((len(root), len(dependent)))
        idle[basis], idle[dependent] = -multiples, np.eye(len(dependent))
        moved = linalg.null_space(idle[held].T, _NEGLIGIBLE).T @ moved
    else:
        moved = moved / np.where(reach > 0, reach, 1.0)[held, None]
    free = np.ascontiguousarray(root @ linalg.null_space(moved, _NEGLIGIBLE))
    return Uncertainty(*errors[:3], inverse_from(free, norms), *errors[4:7])


def widened(errors: Uncertainty, factor: Floats, slopes: Floats, held: Array) -> Uncertainty:
    """One target's errors with ddᵀ added. `factor` is that of its [X y]."""
    root, norms, reach, _ = errors.inverse
    pushes = np.count_nonzero(reach[held])
    if pushes < 2 or not errors.scale[0] > 0:
        return errors
    columns, y = factor[:, :-1], factor[:, -1]
    misses = (columns @ slopes - y) / errors.scale[0]
    shift = np.concatenate([[0.0], misses @ columns / norms[: len(root)] @ root])
    if not (length := math.sqrt(shift @ shift)):
        return errors
    direction = shift / length
    noise = 1.0 if errors.middle is None else np.linalg.norm(errors.middle[0] @ direction)
    length = min(length, float(noise) * math.sqrt(pushes - 1))
    if errors.middle is not None:
        stacked = np.vstack([errors.middle[0], length * direction])
        return errors._replace(middle=triangles(stacked.T[None]))
    middle = np.outer((math.hypot(1, length) - 1) * direction, direction)
    middle.flat[:: len(middle) + 1] += 1.0
    return errors._replace(middle=middle[None])


def with_errors(
    spec: LeastSquares,
    estimate: Estimate,
    classical: Uncertainty,
    factor: Factor,
    basis: Basis,
    held: Array,
) -> Estimate:
    """The estimate with its errors, from the `classical` ones of a `basis` of all the columns."""
    moments, schema, plane = factor.moments, factor.schema, estimate.answer.plane
    errors, notes = with_collinearity(classical, basis), estimate.notes
    if spec.covariance != "classical":
        assert factor.source is not None
        rank, nobs = basis.rank + (errors.level_root > 0), moments.tally.nobs
        whole = estimate._replace(rank=rank, uncertainty=errors, fitted=plane)
        whole = robust_to_residuals(
            whole, factor.source, nobs, spec.covariance, spec.lags, not held.any()
        )
        errors, notes = cast(Uncertainty, whole.uncertainty), whole.notes
    lacking = without_errors(errors, held, schema)
    if estimate.aliased:
        lacking[list(estimate.aliased)] = False
    if len(unsupported := lacking.nonzero()[0]):
        errors = widened(errors, moments.factor, plane.slopes[0], held)
        errors, notes = errors._replace(unsupported=unsupported), (*notes, Note(AT_A_BOUND))
        if errors.dependence is not None and (lacking[1:] & ~held).any():
            notes = (*notes, Note(_COLLINEAR))
    return estimate._replace(uncertainty=errors, notes=notes)
