"""Least squares on independent columns, or on independent rows."""

import math

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.aliasing import aliasing_note, rounding_notes, settle
from leastwise.linalg.conditioning import Inverse, level_root, spectral_norm
from leastwise.linalg.dual import DualSolver, undetermined_places
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.rank import Basis
from leastwise.linalg.refinement import solve_exactly
from leastwise.linalg.span import span_of, span_of_independent_rows
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Schema, Source
from leastwise.rows.moments import Moments
from leastwise.support.errors import Note, listing
lazy from leastwise.linalg.dualcheck import dual_answer

# Past this condition number the data hardly determines some combination of the coefficients.
_POORLY_DETERMINED = 1e6
# A column is named if its error is inflated at least this much, relative to the worst.
_NAMED_SHARE = 0.03
# A factor alone gives fewer than four digits of residuals this small next to y.
_TINY_RESIDUAL = 1e-12
ROUNDED_RESIDUAL = Note(
    "The fit is exact to within rounding, and without the earlier rows the size of its tiny "
    "standard errors is uncertain. Fit all the rows at once for their true size."
)


def on_columns(
    moments: Moments,
    basis: Basis,
    schema: Schema,
    source: Source | None,
    collinear: str,
    known_noise: bool,
) -> Estimate:
    """The fit to a basis, with classical errors. It is refined on `source`, if that has all the rows."""
    tally, inverse = moments.tally, basis.inverse
    answer = solve_exactly(
        moments, inverse, basis.for_root(moments), basis.leftover, schema, source
    )
    rank, fitted = basis.rank + schema.intercept, answer.plane
    variation = inverse.norms[len(inverse.root) :]
    used = rank + absorbed_by(source).rank
    if tally.rows <= used:
        answer.residual[:] = 0.0
    df, notes = tally.nobs - used, _condition_notes(moments, basis, schema)
    if source is not None:
        notes += rounding_notes(basis, schema)
    elif not known_noise:
        notes += _rounded_residual_notes(answer.residual, variation, df)
    errors = classical_errors(moments, schema, inverse, answer, used, known_noise)
    aliased: tuple[int, ...] = ()
    span = None
    if basis.rank < len(schema.predictors):
        answer, errors, aliased, note = settle(
            collinear, moments, basis, answer, errors, schema, source
        )
        # What fixed effects absorbed has a note of its own.
        if {place - 1 for place in aliased} - set(absorbed_by(source).columns):
            notes.insert(0, note)
        span = span_of(moments, basis, schema)
    if basis.leftover is moments.leftover:
        moments.leftover[:] = answer.residual  # A Gram matrix loses it when R² is near 1.
    return Estimate(answer, variation, rank, rank, tuple(notes), aliased, errors, span, fitted)


def classical_errors(
    moments: Moments, schema: Schema, inverse: Inverse, answer: Answer, rank: int, known_noise: bool
) -> Uncertainty:
    """The errors for independent noise, whose variance goes as one over the weight."""
    centre = moments.origin, moments.mean, level_root(moments, schema)
    if known_noise:
        return Uncertainty(*centre, inverse, np.ones_like(answer.residual), math.inf, "known noise")
    df = max(moments.tally.nobs - rank, 0)  # The rank of very many fixed effects is only a bound.
    divisor = math.sqrt(df) or math.nan
    scale = np.array([residual / divisor for residual in answer.residual.tolist()])
    return Uncertainty(*centre, inverse, scale, df, "classical")


def on_rows(
    moments: Moments,
    norms: Floats,
    solver: DualSolver,
    schema: Schema,
    source: Source | None,
    collinear: str,
    known_noise: bool,
) -> Estimate | None:
    """The shortest plane through every row. None if that would leave a term without its error."""
    tally, count = moments.tally, moments.predictors
    aliased = undetermined_places(moments, norms, solver, schema)
    if aliased is None:
        return None
    # A determined term has a standard error if the noise is known or rows are repeated.
    if (known_noise or tally.nobs > tally.rows) and len(aliased) < count + schema.intercept:
        return None
    notes = (aliasing_note(collinear, aliased, tally.rows, schema),)
    every = np.arange(len(schema.targets))
    answer = dual_answer(solver, moments, schema, np.ones(count), norms, source, every)
    span = span_of_independent_rows(moments, solver, schema)
    return Estimate(answer, moments.variation, tally.rows, tally.rows, notes, aliased, span=span)


def _rounded_residual_notes(residual: Floats, variation: Floats, df: int) -> list[Note]:
    return [ROUNDED_RESIDUAL] if df and (residual < _TINY_RESIDUAL * variation).any() else []


def _condition_notes(moments: Moments, basis: Basis, schema: Schema) -> list[Note]:
    root, norms, reach, amplification = basis.inverse
    if amplification * math.sqrt(len(root)) < _POORLY_DETERMINED:
        return []
    condition = spectral_norm(root) * spectral_norm(moments.triangle / norms[: len(root)])
    if condition < _POORLY_DETERMINED:
        return []
    names = listing(
        schema.predictors[j] for j in np.flatnonzero(reach > _NAMED_SHARE * reach.max()).tolist()
    )
    text = (
        f"Nearly dependent (condition number {condition:.0e}): {names}. A tiny change in the data "
        "would change their coefficients a great deal."
    )
    return [Note(text)]
