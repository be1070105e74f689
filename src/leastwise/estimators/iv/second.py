"""The second stage: the coefficients b for which X̂ᵀ(y - Xb) = 0, where X = [W D] and X̂ = [W D̂].

The QR factor of [W Z | D y] gives each of D and y coordinates along W, and along the part of Z that W
leaves. X̂ has the same coordinates as X there, and no others:

    X̂ = [R  G_w]      with G_z = QT,  so that X̂'s own factor is  [R  G_w]
        [0  G_z]                                                  [0   T ]

That factor gives a first answer. Passes over the rows then find X̂ᵀ(y - Xb) in double-double, and the
factor turns it into a step, until the step no longer matters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from leastwise.estimators.iv.joint import Joint, Regression
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.kernels.precise import applied
from leastwise.linalg.accuracy import ENOUGH, Answer, coefficient_sizes, worst_share
from leastwise.linalg.aliasing import rounding_notes, settle
from leastwise.linalg.conditioning import (
    Inverse,
    inverse_from,
    level_root,
    noise_floor,
    units_for,
    usable_norms,
)
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.leastsquares import classical_errors
from leastwise.linalg.planes import centre_from, coefficients, plane_through_means, stepped
from leastwise.linalg.rank import Basis
from leastwise.linalg.refinement import EXACT_FIT
from leastwise.linalg.span import span_of
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.moments import column_norms
from leastwise.rows.picking import pick_moments, pick_schema
from leastwise.rows.residuals import Plane, gradient_pass
from leastwise.support.errors import InputError, Note, counted, listing

_MOST_PASSES = 12
# A step that changes the residuals by this share leaves their sum of squares its 8 digits.
_SETTLED_RESIDUAL = 1e-9
# Ill-conditioned instruments blur G_z, but a first stage this small a share of D is still real.
_MOST_BLUR = 1e6


class Stage(NamedTuple):
    """The second stage, and what the tests of its instruments need of it."""

    factor: Factor  # Of [W D y] as they are.
    estimate: Estimate
    plane: Plane  # Over the joint X, with no slope in Z.
    kept: list[int]  # The places in D of the columns that were not dropped.
    explained: Floats  # G_z, for those columns.
    misses: Floats  # The residuals' coordinates along the instruments, (directions, targets).


class _Projected(NamedTuple):
    """X̂ in the terms of the rows' columns."""

    inverse: Inverse  # Of X̂ᵀX̂, with the norms of X.
    directions: Floats  # Takes centred unit columns of [W Z] to the whitened X̂.
    projection: Floats  # The whitened X̂ᵀy.
    explained: Floats
    misses: Floats


def _named_basis(joint: Joint, predictors: list[int], targets: list[int]) -> tuple[Factor, Basis]:
    schema = pick_schema(joint.source.schema, predictors, targets)
    factor = Factor(pick_moments(joint.moments, predictors, targets), schema)
    return factor, factor.basis(in_order=True)


def _require_identified(
    unit: Floats, reduced: Basis, endogenous: Sequence[str], dropped: Sequence[str]
) -> None:
    """`unit` is G_z as a share of D's norms."""
    if not endogenous:
        raise InputError(
            "Every endogenous term is constant, or collinear with the other terms or the effects, "
            "so there is nothing to instrument. Remove what explains it."
        )
    if len(unit) < len(endogenous):
        cause = f" after dropping {listing(dropped)} as constant or collinear" if dropped else ""
        raise InputError(
            f"There are too few instruments: {len(unit):,}{cause}, for "
            f"{counted(len(endogenous), 'endogenous column')} ({listing(endogenous)}). Give at "
            "least one for each."
        )
    rounding = noise_floor(len(reduced.inverse.root)) * min(
        reduced.inverse.amplification, _MOST_BLUR
    )
    if not linalg.svdvals(unit)[-1] > rounding:
        what = "it" if len(endogenous) == 1 else "some combination of them"
        raise InputError(
            f"The coefficients of {listing(endogenous)} are not identified: the instruments explain "
            f"nothing of {what}. Give other instruments."
        )


def _project(reduced: Basis, norms: Floats, exogenous: int, kept: list[int], m: int) -> _Projected:
    """`reduced` is the basis of [W Z | D y], and `norms` are those of [W D y]."""
    root, count = reduced.inverse.root, np.count_nonzero(reduced.inverse.reach[:exogenous])
    along_w, along_z = reduced.projection[:count], reduced.projection[count:]
    rows = exogenous + np.array(kept)
    orthogonal, triangle = np.linalg.qr(along_z[:, kept] / norms[rows])
    own = np.zeros((exogenous + m, count + len(kept)))
    own[:exogenous, :count] = of_w = root[:exogenous, :count]
    own[rows, count:] = of_d = linalg.solve_triangular(triangle, np.eye(len(kept)))
    own[:exogenous, count:] = -of_w @ (along_w[:, kept] / norms[rows]) @ of_d
    directions = np.hstack([root[:, :count], root[:, count:] @ orthogonal])
    fitted = orthogonal.T @ along_z[:, m:]
    misses = along_z[:, m:] - orthogonal @ fitted
    if len(along_z) == len(kept):
        misses[:] = 0.0
    projection = np.vstack([along_w[:, m:], fitted])
    return _Projected(inverse_from(own, norms), directions, projection, along_z[:, kept], misses)


def _gradients(joint: Joint, plane: Plane, sums: Floats, first: Sequence[Regression]) -> Floats:
    """X̂ᵀr about the means, from a pass's Σ w·r·[1, x]: shape (regressors, targets).

    With more instruments than needed, Zᵀr is not zero at the answer, and only ΠᵀZᵀr is. That product
    is therefore taken in double-double too.
    """
    roles, pulls = joint.roles, sums[0, :, 0]
    slopes = np.concatenate([own.estimate.answer.plane.terms[:, :, 1:] for own in first], axis=1)
    of_z, centre = sums[:, :, np.add(roles.explaining, 1)], centre_from(plane, joint.moments)
    of_d = np.array([applied(slopes, of_z[:, t])[0] for t in range(len(pulls))])
    centre = np.append(centre[roles.exogenous], slopes[0] @ centre[roles.explaining])
    return np.hstack([of_z[0, :, : len(roles.exogenous)], of_d]).T - np.outer(centre, pulls)


def _refined(
    joint: Joint, factor: Factor, projected: _Projected, first: Sequence[Regression]
) -> tuple[Answer, Plane]:
    """The answer, and its plane over the joint X. Its error is at most its last step, together with
    what the first stages' own errors can do."""
    moments, schema, roles = factor.moments, factor.schema, joint.roles
    root, norms, _, _ = projected.inverse
    count, targets, level = len(root), len(roles.targets), level_root(moments, schema)

    def slopes_of(whitened: Floats) -> Floats:
        slopes = np.zeros((targets, joint.moments.predictors))
        slopes[:, roles.regressors] = (root @ whitened).T / norms[:count]
        return slopes

    unit_noise = Uncertainty(
        moments.origin, moments.mean, level, projected.inverse, np.ones(targets), 0, ""
    )
    reach = unit_noise.coefficient_errors(schema.base).T
    bounds = np.concatenate([own.estimate.answer.bound for own in first])
    of_first = (projected.inverse.reach / norms[:count])[len(roles.exogenous) :] @ bounds
    floor = of_first * column_norms(projected.misses)
    units = units_for(norms[count:])
    plane, _ = plane_through_means(
        joint.moments, slopes_of(projected.projection), joint.source.schema
    )
    columns, before = roles.regressors + roles.targets, np.full(targets, np.inf)
    for _ in range(_MOST_PASSES):
        sums = joint.source.run(gradient_pass(plane, units, np.arange(targets)))
        steps = root.T @ (_gradients(joint, plane, sums, first) / norms[:count, None]) / units
        rise = sums[0, :, 0] * level / units
        change, length = slopes_of(steps), np.hypot(column_norms(steps), rise)
        plane = stepped(plane, joint.moments, rise * level, change)
        terms = np.ascontiguousarray(plane.terms[:, :, [0, *np.add(roles.regressors, 1)]])
        own = Plane(plane.origin[columns], terms)
        coef, residual = coefficients(own, schema), np.sqrt(sums[0, :, -1]) / units
        cancelled = norms[count:] + column_norms((own.slopes * norms[:count]).T)
        residual[residual <= EXACT_FIT * cancelled * max(projected.inverse.amplification, 1)] = 0.0
        sizes = coefficient_sizes(coef, norms, moments, schema)
        moved = np.hypot(column_norms(joint.moments.triangle @ change.T), rise)
        settled = (moved <= _SETTLED_RESIDUAL * residual) | (residual == 0)
        if settled.all() and worst_share(reach * length[:, None], sizes) <= ENOUGH:
            break
        if not (length < before / 2).any():
            break
        before = length
    # In an exact fit, a coefficient that is only rounding is zero, not infinitely significant.
    coef[(residual == 0)[:, None] & (np.abs(coef) <= EXACT_FIT * cancelled[:, None] * reach)] = 0.0
    error = worst_share(reach * (length + floor)[:, None], sizes)
    return Answer(own, coef, residual, max(error, EPSILON)), plane


def _with_sandwich(joint: Joint, estimate: Estimate, plane: Plane, directions: Floats) -> Estimate:
    """The sandwich has X̂ for its terms and y - Xb for its residuals. Both are found from the joint
    rows, in which the whitened X̂ is a product of [W Z] and D plays no part."""
    errors, moments = estimate.uncertainty, joint.moments
    assert errors is not None
    root = np.zeros((moments.predictors, directions.shape[1]))
    root[joint.roles.explaining] = directions
    inverse = inverse_from(root, usable_norms(moments)[0])
    bread = errors._replace(origin=moments.origin, mean=moments.mean, inverse=inverse)
    found = joint.robust(estimate._replace(uncertainty=bread, fitted=plane), joint.source)
    assert found.uncertainty is not None
    own = found.uncertainty._replace(origin=errors.origin, mean=errors.mean, inverse=errors.inverse)
    return estimate._replace(uncertainty=own, notes=found.notes)


def second_stage(joint: Joint, first: Sequence[Regression], collinear: str) -> Stage:
    """The fit, given the first stage of each endogenous column."""
    roles, names = joint.roles, joint.source.schema.predictors
    exogenous, m = len(roles.exogenous), len(roles.endogenous)
    factor, basis = _named_basis(joint, roles.regressors, roles.targets)
    _, reduced = _named_basis(joint, roles.explaining, roles.endogenous + roles.targets)
    moments, schema, norms = factor.moments, factor.schema, basis.inverse.norms
    kept = np.flatnonzero(basis.inverse.reach[exogenous:]).tolist()
    of_w, of_z = np.split(reduced.inverse.reach > 0, [exogenous])
    dropped = [names[roles.instruments[j]] for j in np.flatnonzero(~of_z)]
    unit = reduced.projection[of_w.sum() :, kept] / norms[exogenous:][kept]
    _require_identified(unit, reduced, [names[roles.endogenous[j]] for j in kept], dropped)
    projected = _project(reduced, norms, exogenous, kept, m)
    answer, plane = _refined(joint, factor, projected, first)
    rank = projected.inverse.root.shape[1] + schema.intercept
    absorbed = absorbed_by(joint.source)
    used = rank + absorbed.rank
    errors = classical_errors(moments, schema, projected.inverse, answer, used, known_noise=False)
    notes, aliased = rounding_notes(basis, schema), tuple[int, ...]()
    if dropped:
        cause = (
            "constant, or collinear with the exogenous terms, the effects or earlier instruments"
        )
        if collinear == "raise":
            raise InputError(f"Some instruments are {cause}: {listing(dropped)}. Remove them.")
        notes.append(Note(f"Instruments dropped as {cause}: {listing(dropped)}."))
    if basis.rank < len(roles.regressors):
        answer, errors, aliased, note = settle(collinear, moments, basis, answer, errors, schema)
        if any(roles.regressors[place - 1] not in absorbed.columns for place in aliased):
            notes.append(note)  # What fixed effects absorbed has a note of its own.
    variation, span = norms[len(roles.regressors) :], span_of(moments, basis, schema)
    estimate = Estimate(answer, variation, rank, rank, tuple(notes), aliased, errors, span)
    if joint.covariance != "classical":
        estimate = _with_sandwich(joint, estimate, plane, projected.directions)
    return Stage(factor, estimate, plane, kept, projected.explained, projected.misses)
