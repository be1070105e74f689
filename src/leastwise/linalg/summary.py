"""From a source to its factor, by the fastest route that is accurate enough."""

from collections.abc import Sequence

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.cholesky import factor_gram, keeps_residual
from leastwise.linalg.conditioning import Inverse
from leastwise.linalg.factor import Factor, WideFactor
from leastwise.linalg.iterative import needs_iteration
from leastwise.rows.block import Schema, Source
from leastwise.rows.gram import Gram, gram_pass
from leastwise.rows.householder import moments_pass
from leastwise.rows.moments import Moments, require_rows
from leastwise.rows.views import OneBlock
from leastwise.rows.wide import wide_moments
from leastwise.support.errors import InputError
lazy from leastwise.linalg.implicit import ImplicitFactor
lazy from leastwise.linalg.stack import Stack

# Up to this many columns a triangle is small whatever the rows, and a fit can be updated.
_NEVER_WIDE = 32
# Merging factors may overflow on the way to a larger norm than this, and still give a finite one.
_LARGEST_NORM = 1e307
_WIDEST_RATIO = 308  # Of a response to a predictor, in powers of ten. That is the size of a slope.


def is_wide(source: Source) -> bool:
    """Whether the rows themselves are a smaller factor than a triangle would be."""
    predictors = len(source.schema.predictors)
    return predictors > _NEVER_WIDE and not source.schema.sparse and source.rows < predictors


def trusted_factor(
    gram: Gram, schema: Schema, with_residual: bool
) -> tuple[Moments, Inverse] | None:
    """The moments of a Gram matrix and their inverse, or None if it takes QR to find them."""
    found = factor_gram(gram, len(schema.targets), schema.intercept)
    if found and with_residual and not keeps_residual(found[0].leftover, found[1].norms):
        return None
    return found


def _require_slopes_in_range(norms: Floats, names: Sequence[str]) -> None:
    powers = np.log10(np.where((norms > 0) & (norms < np.inf), norms, np.nan))
    for extreme in np.fmin, np.fmax:
        ratios = np.abs(powers[: len(names)] - extreme.reduce(powers[len(names) :]))
        if (is_far := ratios > _WIDEST_RATIO).any():
            raise InputError(
                f"{names[is_far.argmax()]!r} and the response differ so much in size that float64 "
                "cannot hold their ratio. Use units that bring them closer."
            )


def in_range(factor: Factor, with_targets: bool = False) -> Factor:
    """The factor, unless float64 cannot hold a column's norm or its slope. Some solvers need no
    norm of a target."""
    if factor.inverse is not None:  # It came from a Gram matrix, which needs moderate units.
        return factor
    schema = factor.schema
    is_safe = factor.norms[: None if with_targets else len(schema.predictors)] < _LARGEST_NORM
    if not is_safe.all():
        name = [*schema.predictors, *schema.targets][is_safe.argmin()]  # It may spoil later ones.
        raise InputError(
            f"The values of {name!r} are too near the limits of float64. If such values mark gaps, "
            "make them NaN. Otherwise use larger units."
        )
    _require_slopes_in_range(factor.norms, schema.predictors)
    return factor


def summarise(source: Source, standardize: bool = False, with_residual: bool = False) -> Factor:
    """The factor of a source. Ask for it `with_residual` if that will not be refined afterwards."""
    schema = source.schema
    if needs_iteration(schema):
        return ImplicitFactor(source, standardize)
    if is_wide(source):
        moments, norms = wide_moments(source)
        require_rows(moments.tally)
        factor = WideFactor(moments, schema, source, standardize=standardize)
        factor.norms = norms
        return in_range(factor)
    gram = source.run(gram_pass(len(schema.targets), schema.intercept))
    require_rows(gram.tally)
    if found := trusted_factor(gram, schema, with_residual):
        return Factor(found[0], schema, source, found[1], standardize)
    moments = source.run(moments_pass(len(schema.targets), schema.intercept))
    require_rows(moments.tally)
    return in_range(Factor(moments, schema, source, None, standardize))


def extended(earlier: Moments | None, source: Source, standardize: bool = False) -> Factor:
    """The factor of earlier rows together with those of a source."""
    stack = Stack.upon(earlier)
    if not (isinstance(source, OneBlock) and not source.rows):
        stack = stack.plus(source)
    return in_range(Factor(stack.whole(), source.schema, standardize=standardize))
