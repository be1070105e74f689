"""From a source to its factor, by the fastest route that is accurate enough."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.cholesky import any_root, factor_gram, keeps_residual
from leastwise.linalg.conditioning import Inverse, usable_norms
from leastwise.linalg.factor import Factor, WideFactor
from leastwise.linalg.iterative import needs_iteration
from leastwise.rows.block import Pass, Schema, Source
from leastwise.rows.deflation import Deflation
from leastwise.rows.gram import Gram, gram_pass
from leastwise.rows.moments import Moments, require_rows
from leastwise.rows.views import OneBlock
from leastwise.rows.wide import wide_moments
from leastwise.support.errors import InputError
lazy from leastwise.linalg.deflated import deflation_of, factor_deflated, restored
lazy from leastwise.linalg.implicit import ImplicitFactor
lazy from leastwise.linalg.stack import Stack, triangles_pass
lazy from leastwise.linalg.substitution import gauged

# Up to this many columns a triangle is small whatever the rows, and a fit can be updated.
_NEVER_WIDE = 32
_WORTH_A_GLANCE = 5e7  # Rows times columns squared.
# Merging factors may overflow on the way to a larger norm than this, and still give a finite one.
_LARGEST_NORM = 1e307
_WIDEST_RATIO = 308  # Of a response to a predictor, in powers of ten. That is the size of a slope.


def is_wide(source: Source) -> bool:
    """Whether the rows themselves are a smaller factor than a triangle would be."""
    predictors = len(source.schema.predictors)
    return predictors > _NEVER_WIDE and not source.schema.sparse and source.rows < predictors


class GramRoute(NamedTuple):
    """To the moments by a Gram matrix, either of the columns themselves or after a `deflation`."""

    schema: Schema
    with_residual: bool
    deflation: Deflation | None = None

    def task(self) -> Pass[Gram]:
        return gram_pass(len(self.schema.targets), self.schema.intercept, self.deflation)

    def trusted(self, gram: Gram, inverted: bool = True) -> tuple[Moments, Inverse | None] | None:
        """The moments and any inverse that came with them, or None if they would lose digits."""
        if self.deflation:
            moments = factor_deflated(gram, self.deflation)
            return moments and (moments, None)
        found = factor_gram(gram, len(self.schema.targets), self.schema.intercept, inverted)
        if found and self.with_residual and not keeps_residual(found[0].leftover, found[1].norms):
            return None
        return found

    def for_residuals(self, gram: Gram) -> Moments | None:
        """Moments that will only measure the residuals of planes, and so may be of any rank."""
        moments = any_root(gram)
        return restored(moments, self.deflation) if moments and self.deflation else moments


def gram_routes(source: Source, with_residual: bool, glance: bool) -> Iterator[GramRoute]:
    """Those worth trying before a QR. A `glance` at a few rows may spare a pass that would fail."""
    schema = source.schema
    glance = glance and source.rows * len(schema.predictors) ** 2 >= _WORTH_A_GLANCE
    if not (deflation := deflation_of(source, if_weak=True) if glance else None):
        yield GramRoute(schema, with_residual)
    if deflation := deflation or deflation_of(source):
        yield GramRoute(schema, with_residual, deflation)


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


def summarise(
    source: Source, standardize: bool = False, with_residual: bool = False, latent: bool = False
) -> Factor:
    """The factor of a source. Ask for it `with_residual` if that will not be refined afterwards.
    A fit of `latent` components needs no inverse, and its columns are often nearly dependent."""
    schema = source.schema
    if needs_iteration(schema):
        return ImplicitFactor(source, standardize)
    if is_wide(source):
        moments, norms = wide_moments(source)
        require_rows(moments.tally)
        factor = WideFactor(moments, schema, source, standardize=standardize)
        factor.norms = norms
        return in_range(factor)
    for route in gram_routes(source, with_residual, glance=latent):
        gram = source.run(route.task())
        require_rows(gram.tally)
        if found := route.trusted(gram, inverted=not latent):
            moments, inverse = found
            if latent and inverse is None:
                inverse = gauged(moments.factor, usable_norms(moments)[0])
            return Factor(moments, schema, source, inverse, standardize)
    moments = source.run(triangles_pass(schema))
    require_rows(moments.tally)
    return in_range(Factor(moments, schema, source, None, standardize))


def extended(earlier: Moments | None, source: Source, standardize: bool = False) -> Factor:
    """The factor of earlier rows together with those of a source."""
    stack = Stack.upon(earlier)
    if not (isinstance(source, OneBlock) and not source.rows):
        stack = stack.plus(source)
    return in_range(Factor(stack.whole(), source.schema, standardize=standardize))
