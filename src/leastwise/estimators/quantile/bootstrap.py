"""Errors from the spread of refits, in which each row or cluster has a random weight.

The weights are exponential, with mean and variance one. Unlike a resample they leave out no row, so
a rare term is never lost. They are dealt to the rows in sorted order, so that neither the order of
the rows nor the clusters' labels matter.
"""

import math
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.covariance.sandwich import sandwich
from leastwise.covariance.scoring import triangles
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.proof import Proven
from leastwise.estimators.quantile.ranking import typical
from leastwise.estimators.quantile.samples import Sample, Whitened, gather, joined
from leastwise.estimators.quantile.sides import constant_influence
from leastwise.estimators.quantile.vertex import optimal_vertex
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import uniforms
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Pass
from leastwise.support.errors import InputError, Note
from leastwise.support.limits import require_memory
from leastwise.support.threads import map_in_order

DRAWS = 500  # Which leaves a standard error uncertain by about 3%.
_JITTER_OF_RESIDUAL = 1e-8
_COPIES = 6  # Of the rows, while they are sorted and whitened.
_SLACK = 10  # The weights make the sums that the tolerance is for this much rougher.
_RESOLUTION = 1e-6  # Refits that differ by less, next to the residuals, differ only by the jitter.


class _Dealt(NamedTuple):
    """Distinct rows in sorted order. Row i takes weight `places[i]`, a sum of `copies` exponentials."""

    rows: Whitened
    places: Array
    copies: Floats


def _read_rows(block: Block) -> list[tuple[Sample, list[Array]]]:
    sample = gather(block)
    kept = sample.loss > 0
    labels = [own[kept] for name, own in block.groupings.items() if name.startswith("cluster")]
    return [(sample.where(kept), labels)]


def _dealt(problem: Problem) -> _Dealt:
    cells = problem.tally.rows * (len(problem.origin) + len(Sample._fields))
    require_memory(8 * _COPIES * cells, "The bootstrap", "Leave out `cov_type`.")
    samples, labels = zip(*problem.source.run(Pass(_read_rows, add)), strict=True)
    sample, groupings = joined(list(samples)), [*map(np.concatenate, zip(*labels, strict=True))]
    if len(groupings) > 1:
        raise InputError(
            "cov_type='bootstrap' takes one grouping in `cluster`. Give one, or leave out `cov_type`."
        )
    keys = np.vstack([sample.loss / sample.counts, sample.columns])
    order = np.lexsort(keys)
    sample, fresh = sample.at(order), np.r_[True, np.diff(keys[:, order]).any(axis=0)]
    ranks = np.cumsum(fresh) - 1
    if not groupings:
        return _Dealt(problem.whitening.apply(sample), ranks, np.bincount(ranks, sample.counts))
    members = np.unique(groupings[0][order], return_inverse=True)[1]
    # A cluster is known by the rows that it holds.
    marks = np.bincount(members, sample.counts * uniforms(0, len(ranks), 0)[ranks])
    places = np.argsort(np.argsort(marks))[members]
    return _Dealt(problem.whitening.apply(sample), places, np.ones(len(marks)))


def _refit(problem: Problem, dealt: _Dealt, residuals: Floats, seed: int, draw: int) -> Floats:
    """How far one set of weights moves the plane."""
    rows, places, copies = dealt
    shares = np.random.default_rng([seed, draw]).standard_gamma(copies) / copies
    rows, level = rows._replace(weights=rows.weights * shares[places]), np.zeros(problem.terms)
    step, vertex = optimal_vertex(rows, residuals, level, problem.q, _SLACK * problem.tolerance)
    if vertex is None:
        raise ArithmeticError("A bootstrap fit did not reach its optimum. Leave out `cov_type`.")
    return step


def bootstrap_errors(
    problem: Problem, found: Proven, bread: Uncertainty, clustered: bool, seed: int
) -> tuple[Uncertainty | None, list[Note]]:
    """The covariance in `bread`'s whitened terms, which are the problem's over √W."""
    dealt, tally = _dealt(problem), problem.tally
    rows, root = dealt.rows, math.sqrt(tally.weight)
    # The design alone says which terms one row or cluster decides, and the degrees of freedom.
    kind, ones = "cluster" if clustered else "hc2", partial(constant_influence, 1 / root)
    design, _ = sandwich(bread, ones, kind, 0, problem.source, tally.nobs, problem.terms)
    residuals = problem.residuals_from(found.answer.plane, found.optimum.rounding, rows)
    unit = typical(residuals) or 1.0
    jitter = _JITTER_OF_RESIDUAL * rows.reach * (uniforms(0, len(residuals), 0) - 0.5)
    refit = partial(_refit, problem, dealt, residuals / unit + jitter, seed)
    steps = np.array(list(map_in_order(refit, range(DRAWS))))
    if problem.whitening.intercept:
        steps[:, 0] += steps[:, 1:] @ problem.true_centre
    else:  # The bread's first term is always the level.
        steps = np.c_[np.zeros(DRAWS), steps]
    label = f"bootstrap, {DRAWS} draws" + (f", {len(dealt.copies):,} clusters" if clustered else "")
    errors = design._replace(
        middle=triangles((steps - steps.mean(axis=0)).T[None] / math.sqrt(DRAWS - 1)),
        scale=np.array([unit * root]),
        label=label,
        resolution=_RESOLUTION,
        bias=None,
    )
    schema = problem.source.schema
    varying = np.r_[schema.intercept, bread.inverse.reach > 0]
    if not np.isnan(errors.coefficient_errors(schema.base)[varying]).any():
        return errors, []
    cause = f"rest on one {'cluster' if clustered else 'row'}, or are held still by ties,"
    return errors, [Note(f"Some terms {cause} and have no standard error.")]
