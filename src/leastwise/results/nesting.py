"""The test of one model against a larger one that contains it.

If the smaller's columns are the larger's times A, it says that the larger's coefficients lie in the
span of A. Fits keep no rows. So A is proposed from the columns' names, or from their values in made-up
rows, and is believed only if it turns the larger fit's moments into the smaller's.
"""

import math

import numpy as np
from scipy import linalg

from leastwise.data.formula.design import Design
from leastwise.data.formula.inverse import Extent
from leastwise.data.formula.probes import probed
from leastwise.kernels.arrays import Array, Floats
from leastwise.results.anova import errors_for_tests, estimable, zero_test
from leastwise.results.fit import Fit
from leastwise.results.functions import unknown_coefficients
from leastwise.results.hypotheses import WaldTest, column_sizes
from leastwise.results.samedata import same_data
from leastwise.results.summary import effect_levels
from leastwise.rows.moments import Moments, column_norms
from leastwise.rows.survey import HIGH, LOW
from leastwise.support.errors import InputError, counted, listing
from leastwise.support.threads import serial_blas
lazy from leastwise.results.nestedeffects import further_effects_test

# Relative to their norms, columns this close are the same but for rounding.
_SAME = 1e-7
# A multiple of a unit column that is this small is the rounding of zero.
_NEGLIGIBLE = 1e-11
_ADVICE = "Give the larger model every term of the smaller, or rank them by AIC with lw.compare."
_SAME_MODEL = (
    "A fit with constraints is tested against the same model without them, with the same terms and "
    "fixed effects. Give it first, and that model second."
)


def anova(small: Fit, large: Fit) -> WaldTest:
    """Test whether what `large` adds to `small` matters, in the covariance of `large`.

    With classical errors this is the F test of their residual sums of squares. The fits must be of
    the same rows, and the columns of `large` must span those of `small`.
    """
    _require_comparable(small, large)
    if small.spec.constraints:
        _require_same_columns(small, large)
        return large.test(small.spec.constraints)
    # With bounds, a rank counts only the slopes that are free, so it cannot show what is nested.
    by_rank = not large.spec.has_bounds
    if by_rank:
        _require_higher_rank(small, large)
    if effect_levels(small) != effect_levels(large):
        return further_effects_test(small, large)
    errors, schema = errors_for_tests(large), large.encoder.schema
    with serial_blas:
        rows = _restrictions(_multiples(small, large), large)
        rows = estimable(errors, rows, schema.base)
        if by_rank and len(rows) != large.rank - small.rank:
            raise InputError(
                "Collinear terms leave it unclear what the larger model adds. Remove them first."
            )
        if not len(rows):
            raise InputError(f"The second model adds nothing to the first. {_ADVICE}")
        return zero_test(large, errors, rows, large.solution.coef)


def _require_comparable(small: Fit, large: Fit) -> None:
    if not isinstance(small, Fit) or not isinstance(large, Fit):
        raise InputError("anova takes two fits, as in lw.anova(small, large).")
    if small.spec.constraints or large.spec.constraints:
        same_terms = small.names == large.names and effect_levels(small) == effect_levels(large)
        if large.spec.constraints or not (large.spec.has_leverage and same_terms):
            raise InputError(_SAME_MODEL)
    elif small.spec.title != large.spec.title:
        raise InputError(
            f"The fits differ in their estimator: {listing([small.spec.title, large.spec.title])}. "
            "Fit both in the same way."
        )
    errors_for_tests(large)
    if small.nobs != large.nobs:
        raise InputError(
            f"The fits are not of the same rows: the first has {counted(small.nobs, 'row')} and the "
            f"second {large.nobs:,}. Leave out rows with a gap in either model, and fit both again."
        )
    if len(small.targets) != len(large.targets) or not same_data(small, large):
        if small._offset != large._offset:
            raise InputError(
                "The fits differ in their offset, and each is a fit of the response less its own. "
                "Give both the same one: 'y ~ x + z + offset(z)' contains 'y ~ x + offset(z)'."
            )
        raise InputError(
            "The fits differ in their response, rows or weights. Fit both to the same data."
        )


def _require_same_columns(small: Fit, large: Fit) -> None:
    """Names alone would not do: those of arrays tell only positions."""
    with serial_blas:
        centred = small.encoder.schema.intercept
        if _differing(_compressed(small), _compressed(large), small, centred).any():
            raise InputError(f"The fits differ in their predictors' values. {_SAME_MODEL}")


def _require_higher_rank(small: Fit, large: Fit) -> None:
    if small.rank > large.rank:
        raise InputError("The first model is the larger. Give the smaller one first.")
    if small.rank == large.rank:
        raise InputError(
            f"Both models have rank {small.rank:,}, so neither is nested in the other with "
            f"something left to test. {_ADVICE}"
        )


def _moments(fit: Fit) -> Moments:
    if fit.solution.moments is None:
        raise InputError(
            "These fits do not keep what would show that they are nested. Use test() on the larger."
        )
    return fit.solution.moments


def _compressed(fit: Fit) -> Floats:
    """A few rows of [1 X y] with the same products as the fitted ones. The first has the means,
    and the others are centred. Without an intercept, the first row and column are zero."""
    moments, schema = _moments(fit), fit.encoder.schema
    means = np.r_[1.0, schema.base + moments.origin + moments.mean]
    first = means * math.sqrt(moments.tally.weight) if schema.intercept else 0 * means
    return np.vstack([first, np.pad(moments.factor, ((0, 0), (1, 0)))])


def _present(fit: Fit) -> Array:
    """The places among the coefficients that are not dropped or constant."""
    return np.flatnonzero(~unknown_coefficients(fit))[not fit.encoder.schema.intercept :]


def _multiples(small: Fit, large: Fit) -> Floats:
    """A, with a row for each coefficient of `large` and a column for each present in `small`."""
    wanted, offered = _present(small), _present(large)
    ours, theirs = _compressed(small), _compressed(large)
    names = ["Intercept", *small.encoder.schema.predictors]
    multiples = np.zeros((large.solution.coef.shape[1], len(wanted)))
    by_formula = isinstance(small.encoder, Design) and isinstance(large.encoder, Design)
    centred = small.encoder.schema.intercept and large.encoder.schema.intercept
    their_names = ["Intercept", *large.encoder.schema.predictors]
    places, signatures = {their_names[j]: j for j in offered}, _signatures(theirs, large, centred)
    for n, (j, own) in enumerate(
        zip(wanted, _signatures(ours, small, centred)[wanted], strict=True)
    ):
        if by_formula or j == 0:
            matches = [places[names[j]]] if names[j] in places else []
        else:  # Arrays' names tell only positions.
            alike = np.abs(signatures[offered] - own) <= _SAME * own[0]
            matches = list(offered[alike.all(axis=1)])
        multiples[[m for m in matches if not multiples[m].any()][:1], n] = 1.0
    unmatched = ~multiples.any(axis=0)
    if by_formula and unmatched.any():
        multiples[np.ix_(offered, unmatched)] = _from_probes(
            small, large, wanted[unmatched], offered
        )
    width, targets = len(multiples), len(small.targets)
    rebuilt = np.column_stack([theirs[:, :width] @ multiples, theirs[:, width:]])
    own = np.column_stack([ours[:, wanted], ours[:, -targets:]])
    if len(wrong := wanted[_differing(own, rebuilt, small, centred)]):
        raise InputError(
            f"The models are not nested, or not of the same data: the larger was not found to span "
            f"{listing(names[j] for j in wrong)}. {_ADVICE}"
        )
    return multiples


def _response_sizes(fit: Fit, rows: Floats, centred: bool) -> Floats:
    moments = _moments(fit)
    sizes = (
        moments.variation if centred else np.hypot(moments.variation, rows[0, -len(fit.targets) :])
    )
    return np.where(sizes > 0, sizes, 1.0)


def _signatures(rows: Floats, fit: Fit, centred: bool) -> Floats:
    """Each column's norm and its products with y, which tell it from the others."""
    responses = rows[centred:, -len(fit.targets) :] / _response_sizes(fit, rows, centred)
    return np.column_stack([column_norms(rows[centred:]), rows[centred:].T @ responses])


def _differing(own: Floats, rebuilt: Floats, small: Fit, centred: bool) -> Array:
    """Which columns of X have other means, or other products with X and y, once rebuilt."""
    count = own.shape[1] - len(small.targets)
    sizes = column_sizes(own[centred:])
    sizes[count:] = _response_sizes(small, own, centred)
    ours, theirs = own[centred:] / sizes, rebuilt[centred:] / sizes
    gaps = np.abs(ours[:, :count].T @ ours - theirs[:, :count].T @ theirs) > _SAME
    wrong = gaps.diagonal() | gaps[:, count:].any(axis=1)
    if centred:
        wrong |= (np.abs(own[0] - rebuilt[0]) > _SAME * (sizes + np.abs(own[0])))[:count]
    return wrong if wrong.any() else gaps.any(axis=1)


def _extents(fit: Fit) -> dict[str, Extent]:
    schema = fit.encoder.schema
    ends = _moments(fit).survey[[LOW, HIGH]] + schema.base
    if fit.solution.effects is not None:  # Its moments are of what the effects leave.
        ends += fit.solution.plane.origin
    return {name: (ends[0, j], ends[1, j]) for j, name in enumerate(schema.predictors)}


def _from_probes(small: Fit, large: Fit, wanted: Array, offered: Array) -> Floats:
    """Some columns of `small` as multiples of some of `large`, by least squares on made-up rows."""
    designs = [fit.encoder for fit in (small, large) if isinstance(fit.encoder, Design)]
    try:
        ours, theirs = probed(designs, _extents(small) | _extents(large))
    except InputError:  # A term does not take the made-up values.
        return np.zeros((len(offered), len(wanted)))
    bases = [np.r_[1.0, d.schema.base[: len(d.schema.predictors)]] for d in designs]
    ours, theirs = np.pad(ours, ((0, 0), (1, 0))), np.pad(theirs, ((0, 0), (1, 0)))
    has_intercept = large.encoder.schema.intercept
    has_level = has_intercept or large.solution.effects is not None
    # The columns are then centred, so that an offset costs no digits.
    shifts = [
        values.mean(axis=0) if has_level and len(values) else -base
        for values, base in zip((ours, theirs), bases, strict=True)
    ]
    ours, theirs = (ours - shifts[0])[:, wanted], (theirs - shifts[1])[:, offered]
    our_sizes, sizes = column_sizes(ours), column_sizes(theirs)
    unit = linalg.lstsq(theirs / sizes, ours / our_sizes, cond=_NEGLIGIBLE)[0]
    multiples = np.where(np.abs(unit) > _NEGLIGIBLE, unit, 0.0) * our_sizes / sizes[:, None]
    if has_intercept:
        multiples[0] = (bases[0] + shifts[0])[wanted] - (bases[1] + shifts[1])[offered] @ multiples
    return multiples


def _restrictions(multiples: Floats, large: Fit) -> Floats:
    """Rows r with r·A = 0. A column that is kept as it is, or not used, takes no arithmetic."""
    free = np.isin(np.arange(len(multiples)), _present(large))
    while (alone := np.count_nonzero(multiples[free], axis=0) == 1).any():
        free &= ~multiples[:, alone].any(axis=1)
    mixed = free & multiples.any(axis=1)
    rows = np.eye(len(multiples))[free & ~mixed]
    if not mixed.any():
        return rows
    norms = np.r_[math.sqrt(large.solution.tally.weight), _moments(large).norms][: len(mixed)]
    norms = np.where(norms > 0, norms, 1.0)[mixed]
    unit = multiples[mixed][:, multiples[mixed].any(axis=0)] * norms[:, None]
    others = linalg.null_space((unit / column_norms(unit)).T, rcond=_NEGLIGIBLE).T * norms
    return np.vstack([rows, others @ np.eye(len(multiples))[mixed]])
