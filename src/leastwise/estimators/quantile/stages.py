"""Quantile regression: minimise Σ w·ρ(r), with ρ(r) = r·(q - [r < 0]).

At q = ½ this is least absolute deviations, the maximum-likelihood fit under Laplace noise. An
optimum passes through as many rows as it has terms, so once those rows are found the
coefficients are solved from them to the last digit.

1. `pinball` whitens the problem and reads a first sample, which for small data is all of it.
2. `direct` or `search` finds those rows in float64 (`vertex`, `simplex`). The latter solves samples,
   and checks each answer in a pass (`scanning`), which also draws the next sample (`sifting`).
3. `proof` checks that rounding had no say. Where it may have had, `recovery` goes on in
   double-double (`corner`).
4. `errors` or `bootstrap` gives the standard errors, and `baseline` the loss for R².

`small` takes the same steps in one kernel, for the median of a few rows.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from leastwise.estimators.quantile.baseline import Baseline
from leastwise.estimators.quantile.errors import sandwich_errors, too_few_beyond
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.proof import Proven, confirmed
from leastwise.estimators.quantile.recovery import recovered
from leastwise.estimators.quantile.scanning import ABSOLUTE, PINBALL
from leastwise.estimators.quantile.search import find_candidate
from leastwise.estimators.quantile.sides import Fitted, score_roots
from leastwise.estimators.quantile.small import small_median
from leastwise.fitting.finish import finish
from leastwise.kernels.arrays import Floats
from leastwise.linalg.accuracy import Answer
from leastwise.linalg.aliasing import rounding_notes, settle
from leastwise.linalg.conditioning import inverse_from, level_root
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.rank import Basis
from leastwise.linalg.span import span_of
from leastwise.linalg.summary import summarise
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.solution import Solution
from leastwise.rows.block import Source
from leastwise.support.errors import InputError, Note
lazy from leastwise.estimators.quantile.bootstrap import bootstrap_errors

_ONE = np.ones(1)


class Options(Protocol):
    """What the stages need to know of the spec."""

    @property
    def absolute(self) -> bool: ...
    @property
    def collinear(self) -> str: ...
    @property
    def clustered(self) -> bool: ...
    @property
    def weighted(self) -> bool: ...
    @property
    def covariance(self) -> str: ...
    @property
    def seed(self) -> int: ...


def solve_each(source: Source, shares: Sequence[float], options: Options) -> list[Solution]:
    """A solution for each of several quantiles, which share the factor, the pilot and the pass
    for J. Each search starts from the optima before it."""
    if len(source.schema.targets) > 1:
        raise InputError("A quantile fit takes one response. Fit each in turn.")
    source = source.keeping()
    factor = summarise(source)
    basis = factor.basis(options.collinear == "drop")
    inverse = basis.inverse
    if not basis.rank + source.schema.intercept:
        raise InputError(
            "Every predictor is zero and there is no intercept, so there is nothing to fit."
        )
    if basis.rank < inverse.root.shape[1]:
        inverse = inverse_from(inverse.root[:, inverse.root.any(axis=0)].copy(), inverse.norms)
    moments, level = factor.moments, level_root(factor.moments, source.schema)
    df = moments.tally.nobs - basis.rank - source.schema.intercept
    bread = Uncertainty(moments.origin, moments.mean, level, inverse, _ONE, df, "")
    is_plain = options.covariance == "sandwich" and 0 < basis.rank == moments.predictors
    if is_plain and [*shares] == [0.5] and (median := small_median(source, moments, bread)):
        details = _details(options, 0.5, True, median.sums, median.null_loss)
        return [_finished(factor, basis, median.answer, median.errors, median.sums, details, [])]
    outwards = sorted(shares, key=lambda q: (abs(q - 0.5), q))
    problem = Problem(source, moments, inverse, outwards[-1])
    solutions, fits = {}, []
    path: dict[float, Floats] = {}
    for q in outwards:
        own = problem.at(q)
        baseline = Baseline(moments, source.schema, q, own.first.sample)
        if candidate := find_candidate(own, baseline, path):
            path[q] = candidate.point
        proven = (candidate and confirmed(candidate, own)) or recovered(candidate, own)
        solutions[q] = _solution(options, own, proven, baseline, factor, basis, bread)
        is_identity = q == 0.5 and not options.weighted  # Of J, in whitened terms.
        if options.covariance == "sandwich" and solutions[q].uncertainty and not is_identity:
            fits.append(Fitted(q, proven.answer.plane, proven.optimum.rounding))
    for q, root in score_roots(problem, bread, fits, options.weighted).items() if fits else ():
        errors = solutions[q].uncertainty
        assert errors is not None and errors.middle is not None
        errors = errors._replace(middle=root @ errors.middle)
        solutions[q] = solutions[q]._replace(uncertainty=errors)
    return [solutions[q] for q in shares]


def _errors(
    options: Options, problem: Problem, proven: Proven, bread: Uncertainty
) -> tuple[Uncertainty | None, list[Note]]:
    if notes := too_few_beyond(problem):
        return None, notes
    if options.covariance == "bootstrap":
        return bootstrap_errors(problem, proven, bread, options.clustered, options.seed)
    return sandwich_errors(problem, proven, bread, options.covariance)


def _solution(
    options: Options,
    problem: Problem,
    proven: Proven,
    baseline: Baseline,
    factor: Factor,
    basis: Basis,
    bread: Uncertainty,
) -> Solution:
    (answer, optimum, level_edge), moments, schema = proven, factor.moments, factor.schema
    errors, notes = _errors(options, problem, proven, bread)
    unique = not level_edge or optimum.is_held_by_ties()
    if not unique:
        notes.append(
            Note("The optimum may not be unique: other coefficients can have the same loss.")
        )
    aliased: tuple[int, ...] = ()
    if basis.rank < len(schema.predictors):
        answer, settled, aliased, note = settle(
            options.collinear, moments, basis, answer, errors or bread, schema
        )
        errors, notes = errors and settled, [note, *notes]
    sums = optimum.sums.tolist()
    details = _details(options, problem.q, unique, sums, baseline.finished(problem.with_reach))
    return _finished(factor, basis, answer, errors, sums, details, notes, aliased)


def _details(
    options: Options, q: float, unique: bool, sums: list[float], null_loss: float
) -> dict[str, float]:
    loss, null_loss = (
        (sums[ABSOLUTE], 2 * null_loss) if options.absolute else (sums[PINBALL], null_loss)
    )
    return {"q": q, "unique": unique, "loss": loss, "null_loss": null_loss}


def _finished(
    factor: Factor,
    basis: Basis,
    answer: Answer,
    errors: Uncertainty | None,
    sums: list[float],
    details: dict[str, float],
    notes: list[Note],
    aliased: tuple[int, ...] = (),
) -> Solution:
    moments, schema = factor.moments, factor.schema
    rank, span = basis.rank + schema.intercept, span_of(moments, basis, schema)
    notes, variation = notes + rounding_notes(basis, schema), basis.inverse.norms[-1:]
    estimate = Estimate(answer, variation, rank, rank, tuple(notes), aliased, errors, span)
    return finish(factor, estimate, details, scale=np.array([sums[ABSOLUTE] / moments.tally.nobs]))
