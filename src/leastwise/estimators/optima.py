"""From the optima of a problem with bounds or kinks to an estimate, with what they showed of the columns."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from leastwise.estimators.bounds import Limits
from leastwise.fitting.finish import finish
from leastwise.linalg.aliasing import moves_intercept
from leastwise.linalg.bounded.forms import Rows
from leastwise.linalg.bounded.optimum import Optimum, joined
from leastwise.linalg.conditioning import inverse_from
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.leastsquares import classical_errors
from leastwise.linalg.rank import Basis
from leastwise.linalg.span import span_of
from leastwise.results.solution import Solution
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Schema
from leastwise.support.errors import Note, listing
lazy from leastwise.selection.paths import Chosen


def tie_text(tied: Iterable[int], schema: Schema) -> str:
    """What to say of slopes that differ among equally good fits."""
    names = listing(schema.predictors[j] for j in tied)
    return f"Collinear and tied, so that other slopes fit equally well: {names}."


def estimate_of(factor: Factor, form: Rows, optima: Sequence[Optimum], limits: Limits) -> Estimate:
    """The targets' optima as one estimate, which names the slopes that are tied or at a bound."""
    schema, (answer, used) = factor.schema, joined(optima)
    slopes, aliased, notes = answer.plane.slopes, list[int](), []
    if np.count_nonzero(form.varies) < form.predictors:
        absorbed, slopes = list(absorbed_by(factor.source).columns), slopes.copy()
        slopes[:, absorbed] = np.nan  # What fixed effects absorbed has a note of its own.
        aliased = [1 + j for j in np.flatnonzero(~form.varies).tolist() if j not in absorbed]
    if aliased:
        names = listing(schema.predictors[j - 1] for j in aliased)
        notes.append(Note(f"Constant, so left as near to zero as may be: {names}."))
    notes += limits.notes(slopes, schema)
    if math.isnan(used.sum()):
        notes.append(
            Note("So many slopes are solved iteratively, which gives no degrees of freedom.")
        )
    if tied := sorted({j for own in optima for j in own.tied.tolist()}):
        which = "the shortest" if all(own.shortest for own in optima) else "one"
        notes.append(Note(f"{tie_text(tied, schema)} This is {which} of those fits."))
        aliased = sorted({*aliased, *(1 + j for j in tied)})
    variation = (form.norms * (form.inverse_norms > 0))[form.predictors :]
    parameters = used + schema.intercept
    return Estimate(answer, variation, math.nan, parameters, tuple(notes), tuple(aliased))


def penalised_solution(chosen: Chosen, limits: Limits, details: dict[str, Any]) -> Solution:
    """The solution of a penalised fit, whose rank is that of X."""
    factor = chosen.factor
    estimate = estimate_of(factor, chosen.form, chosen.optima, limits)
    rank, notes = partial(factor.outline().rank), (*chosen.notes, *estimate.notes)
    details = details | {"alpha": factor.schema.by_target(chosen.alphas)}
    return finish(factor, estimate._replace(rank=rank, notes=notes), details)


def with_span(estimate: Estimate, factor: Factor, form: Rows, optimum: Optimum) -> Estimate:
    """With what ties and constant columns leave undetermined: new rows, and perhaps the intercept."""
    moments = factor.moments
    schema = factor.schema
    answer = estimate.answer
    aliased = estimate.aliased
    root = np.zeros((form.predictors, optimum.root.shape[1]))
    root[optimum.free] = optimum.root
    inverse, constant = inverse_from(root, form.norms), np.flatnonzero(~form.varies)
    errors = classical_errors(moments, schema, inverse, answer, 0, known_noise=True)
    if schema.intercept and moves_intercept(optimum.dependence, errors, schema):
        aliased = (0, *aliased)
    projection = np.zeros((root.shape[1], 1))
    basis = Basis(inverse, projection, answer.residual, 0, constant, optimum.dependence)
    return estimate._replace(aliased=aliased, span=span_of(moments, basis, schema))
