"""Quantile regression: minimise Σ w·ρ(r), with ρ(r) = r·(q - [r < 0]).

At q = ½ this is least absolute deviations, the maximum-likelihood fit under Laplace noise. An
optimum passes through as many rows as it has terms, so once those rows are found the
coefficients are solved from them to the last digit.

1. `pinball` whitens the problem and reads a first sample, which for small data is all of it.
2. `search` finds those rows in float64: it solves samples (`vertex`, `simplex`) and checks each
   answer in a pass over the data (`sifting`), which also draws the next sample.
3. `proof` checks that rounding had no say. Where it may have had, `recovery` goes on in
   double-double (`corner`).
4. `errors` or `bootstrap` gives the standard errors, and `baseline` the loss for R².
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Annotated, Any, Literal, Unpack, overload

import numpy as np

from leastwise.covariance.sandwich import CLUSTER_TYPES
from leastwise.estimators.quantile.baseline import Baseline
from leastwise.estimators.quantile.errors import sandwich_errors, too_few_beyond
from leastwise.estimators.quantile.pinball import Problem
from leastwise.estimators.quantile.proof import Proven, confirmed
from leastwise.estimators.quantile.recovery import recovered
from leastwise.estimators.quantile.search import find_candidate
from leastwise.estimators.quantile.sides import Fitted, score_roots
from leastwise.estimators.quantile.sifting import ABSOLUTE, PINBALL
from leastwise.fitting.calls import estimator, fit_with, opened
from leastwise.fitting.finish import finish
from leastwise.fitting.options import Collinear, Common, Data, PerRow, fraction
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES, rounding_notes, settle
from leastwise.linalg.conditioning import inverse_from, level_root
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.rank import Basis
from leastwise.linalg.span import span_of
from leastwise.linalg.summary import summarise
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.fit import Fit, blas_hold
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.fields import Count, Magnitude, must, one_of, require
from leastwise.rows.residuals import Plane
from leastwise.support.errors import FitWarning, InputError, Note, require_choice
lazy from leastwise.estimators.quantile.bootstrap import bootstrap_errors
lazy from leastwise.results.fits import Fits
lazy from leastwise.results.many.members import at_settings

_LEAST_SHARE = 1e-12
_COVARIANCES = ("sandwich", "bootstrap", *CLUSTER_TYPES)

type QuantileCovType = (
    Literal["sandwich", "bootstrap", "cr1", "cr2", "cr3", "CR1", "CR2", "CR3"] | None
)


class QuantileFit(Fit):
    """A fit of a quantile, or by least absolute deviations."""

    q: float
    unique: bool  # False if other coefficients may have the same loss.
    loss: float
    null_loss: Magnitude  # That of the best constant.


@dataclass(frozen=True)
class Quantile(Spec[QuantileFit]):
    """`absolute` reports the fit as least absolute deviations. `weighted` says that the rows have
    `weights`, and not only `counts`."""

    q: Annotated[float, must(lambda q: 0 < q < 1, "is not between 0 and 1")] = 0.5
    absolute: bool = True
    collinear: Annotated[str, one_of(COLLINEAR_CHOICES)] = "min_norm"
    clustered: bool = False
    weighted: bool = False
    covariance: Annotated[str, one_of(_COVARIANCES)] = "sandwich"
    seed: Count = 0
    kind, result, headline = "quantile", QuantileFit, ("loss",)
    no_prediction_interval = (
        "A quantile fit assumes nothing about the spread of new readings. Fit the quantiles that "
        "bound the interval you want, such as q=0.025 and q=0.975, or use kind='confidence'."
    )
    instead = "Use lw.ols or lw.bayes."

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Least absolute deviations" if self.absolute else f"Quantile {self.q:g}"

    def update(self, earlier: Solution, source: Source) -> Solution:
        raise InputError(
            "A quantile fit cannot be updated: its optimum depends on every row, and it keeps none. "
            "Fit all the rows at once."
        )

    def check(self, solution: Solution, schema: Schema) -> None:
        require(solution.scale is not None, "has no scale")

    def unexplained(self, solution: Solution) -> Floats:
        """Koenker and Machado's ratio of losses."""
        return np.array([solution.details["loss"] / (solution.details["null_loss"] or math.nan)])

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float] | None:
        if self.q != 0.5:
            return None
        assert solution.scale is not None
        n, scale = solution.tally.nobs, np.where(solution.scale > 0, solution.scale, np.nan)
        return solution.tally.log_weight - n * (np.log(2 * scale) + 1), solution.rank + 1

    @property
    def share_below(self) -> float:
        return self.q

    def noise_law(self, shares: Floats) -> tuple[str, Floats]:
        q = self.q
        below, above = np.log(shares / q) / (1 - q), -np.log((1 - shares) / (1 - q)) / q
        mean_size = q / (1 - q) + (1 - q) / q
        name = "Laplace" if q == 0.5 else "Asymmetric Laplace"
        return name, np.where(shares < q, below, above) / mean_size

    def precision(self, block: Block, weights: Floats, plane: Plane, schema: Schema) -> Floats:
        """Weights divide the scale of Laplace noise, and not its variance."""
        return weights

    def solve(self, source: Source) -> Solution:
        return self.solve_each(source, [self.q])[0]

    def solve_each(self, source: Source, shares: Sequence[float]) -> list[Solution]:
        """A solution for each of several quantiles, which share the factor, the pilot and the pass
        for J. Each search starts from the optima before it."""
        if len(source.schema.targets) > 1:
            raise InputError("A quantile fit takes one response. Fit each in turn.")
        source = source.keeping()
        factor = summarise(source)
        basis = factor.basis(self.collinear == "drop")
        inverse = basis.inverse
        if not basis.rank + source.schema.intercept:
            raise InputError(
                "Every predictor is zero and there is no intercept, so there is nothing to fit."
            )
        if basis.rank < inverse.root.shape[1]:
            inverse = inverse_from(inverse.root[:, inverse.root.any(axis=0)].copy(), inverse.norms)
        outwards = sorted(shares, key=lambda q: (abs(q - 0.5), q))
        problem = Problem(source, factor.moments, inverse, outwards[-1])
        moments, level = factor.moments, level_root(factor.moments, source.schema)
        df = problem.tally.nobs - problem.terms
        bread = Uncertainty(moments.origin, moments.mean, level, inverse, np.ones(1), df, "")
        solutions, fits, path = {}, [], dict[float, Floats]()
        for q in outwards:
            own = problem.at(q)
            baseline = Baseline(moments, source.schema, q, own.first.sample)
            if candidate := find_candidate(own, baseline, path):
                path[q] = candidate.point
            proven = (candidate and confirmed(candidate, own)) or recovered(candidate, own)
            solutions[q] = self._solution(own, proven, baseline, factor, basis, bread)
            if self.covariance == "sandwich" and solutions[q].uncertainty:
                fits.append(Fitted(q, proven.answer.plane, proven.optimum.rounding))
        for q, root in score_roots(problem, bread, fits, self.weighted).items() if fits else ():
            errors = solutions[q].uncertainty
            assert errors is not None and errors.middle is not None
            errors = errors._replace(middle=root @ errors.middle)
            solutions[q] = solutions[q]._replace(uncertainty=errors)
        return [solutions[q] for q in shares]

    def _errors(
        self, problem: Problem, proven: Proven, bread: Uncertainty
    ) -> tuple[Uncertainty | None, list[Note]]:
        if notes := too_few_beyond(problem):
            return None, notes
        if self.covariance == "bootstrap":
            return bootstrap_errors(problem, proven, bread, self.clustered, self.seed)
        return sandwich_errors(problem, proven, bread, self.covariance)

    def _solution(
        self,
        problem: Problem,
        proven: Proven,
        baseline: Baseline,
        factor: Factor,
        basis: Basis,
        bread: Uncertainty,
    ) -> Solution:
        source, moments, tally, rank = problem.source, factor.moments, problem.tally, problem.terms
        (answer, optimum, level_edge), schema = proven, source.schema
        errors, notes = self._errors(problem, proven, bread)
        unique = not level_edge or optimum.is_held_by_ties()
        if not unique:
            notes.append(
                Note("The optimum may not be unique: other coefficients can have the same loss.")
            )
        aliased: tuple[int, ...] = ()
        if basis.rank < len(schema.predictors):
            answer, settled, aliased, note = settle(
                self.collinear, moments, basis, answer, errors or bread, schema
            )
            errors, notes = errors and settled, [note, *notes]
        details = {
            "q": problem.q,
            "unique": unique,
            "loss": float(optimum.sums[ABSOLUTE if self.absolute else PINBALL]),
            "null_loss": baseline.finished(source) * (2 if self.absolute else 1),
        }
        notes += rounding_notes(basis, schema)
        span = span_of(moments, basis, schema)
        estimate = Estimate(
            answer, bread.inverse.norms[-1:], rank, rank, tuple(notes), aliased, errors, span
        )
        scale = optimum.sums[ABSOLUTE : ABSOLUTE + 1] / tally.nobs
        return finish(factor, estimate, details, scale=scale)


def _covariance(cov_type: str | None, clustered: bool, seed: int | None) -> str:
    """The one kind of covariance that the options ask for."""
    kind = cov_type.lower() if isinstance(cov_type, str) else cov_type
    if seed is not None and not (
        kind == "bootstrap" and isinstance(seed, Integral) and 0 <= seed < 2**64
    ):
        raise InputError(
            f"seed={seed!r} cannot be used. It is a whole number, zero or more, that applies only "
            "to cov_type='bootstrap'."
        )
    if kind is None:
        return "cluster" if clustered else "sandwich"
    require_choice("cov_type", kind, _COVARIANCES)
    if kind == "sandwich" and clustered:
        raise InputError(f"cov_type={cov_type!r} cannot go with `cluster`. Leave out one of them.")
    if kind in CLUSTER_TYPES and not clustered:
        raise InputError(f"cov_type={cov_type!r} needs `cluster`, a label for each row. Give it.")
    return kind


def _spec(
    q: float,
    absolute: bool,
    collinear: str,
    cov_type: str | None,
    seed: int | None,
    rows: Mapping[str, Any],
) -> Quantile:
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    clustered, weighted = rows["cluster"] is not None, rows.get("weights") is not None
    covariance = _covariance(cov_type, clustered, seed)
    return Quantile(q, absolute, collinear, clustered, weighted, covariance, int(seed or 0))


def _share(q: Any) -> float:
    if not _LEAST_SHARE <= fraction("q", q) <= 1 - _LEAST_SHARE:
        raise InputError(
            f"q={q!r} is lost in rounding. Keep it {_LEAST_SHARE:g} or more from 0 and 1."
        )
    return float(q)


def _is_list(q: Any) -> bool:
    return np.iterable(q) and not isinstance(q, str | bytes | Mapping)


def _shares(q: Any) -> list[float]:
    shares = [*map(_share, q if _is_list(q) else [q])]
    if not 0 < len(shares) == len(set(shares)):
        raise InputError(f"q={shares} needs one or more quantiles, each once, such as [0.1, 0.9].")
    return shares


@estimator
def lad(
    X: Data,
    y: Data | None = None,
    *,
    cov_type: QuantileCovType = None,
    cluster: PerRow = None,
    seed: int | None = None,
    collinear: Collinear = "min_norm",
    **common: Unpack[Common],
) -> QuantileFit:
    """Least absolute deviations: minimises Σ w·|r|, the maximum-likelihood fit under Laplace noise.

    The optimum is exact, and is checked on every row. The parameters are those of `quantile`.
    """
    rows: dict[str, Any] = {"cluster": cluster, **common}
    return fit_with(_spec(0.5, True, collinear, cov_type, seed, rows), X, y, **rows)


@overload
def quantile(X: Data, y: Data | None = None, *, by: Data, **options: Any) -> Fits: ...  # type: ignore[overload-overlap]
@overload
def quantile(
    X: Data,
    y: Data | None = None,
    *,
    q: float = ...,
    cov_type: QuantileCovType = None,
    cluster: PerRow = None,
    seed: int | None = None,
    collinear: Collinear = "min_norm",
    **common: Unpack[Common],
) -> QuantileFit: ...
@overload
def quantile(
    X: Data,
    y: Data | None = None,
    *,
    q: Sequence[float] | Floats,
    cov_type: QuantileCovType = None,
    cluster: PerRow = None,
    seed: int | None = None,
    collinear: Collinear = "min_norm",
    **common: Unpack[Common],
) -> Fits: ...
@estimator
def quantile(
    X: Data,
    y: Data | None = None,
    *,
    q: float | Sequence[float] | Floats = 0.5,
    cov_type: QuantileCovType = None,
    cluster: PerRow = None,
    seed: int | None = None,
    collinear: Collinear = "min_norm",
    **common: Unpack[Common],
) -> QuantileFit | Fits:
    """Quantile regression: the plane with a share `q` of the rows below it.

    It minimises the pinball loss exactly. Parameters that are not below are those of `ols`.

    Parameters
    ----------
    q
        A number between 0 and 1, or a list of them, which gives `Fits` in that order.
    cov_type
        "sandwich" (the default), which holds under unequal noise, or "bootstrap". With `cluster`:
        "cr3" (the default), "cr1", "cr2" or "bootstrap".
    seed
        Gives the bootstrap other random weights.
    """
    rows: dict[str, Any] = {"cluster": cluster, **common}
    shares = _shares(q)
    spec = _spec(shares[0], False, collinear, cov_type, seed, rows)
    if not _is_list(q):
        return fit_with(spec, X, y, **rows)
    if common.get("by") is not None:
        raise InputError("A list of quantiles cannot go with `by`. Give one q at a time.")
    encoder, source, usage = opened(spec, X, y, **rows)
    with blas_hold(source):
        solutions = spec.solve_each(source, shares)
    for note in dict.fromkeys(note for solution in solutions for note in solution.notes):
        if note.warns:
            warnings.warn(note.text, FitWarning, stacklevel=3)
    fits = (
        QuantileFit(encoder, replace(spec, q=share), solution, usage)
        for share, solution in zip(shares, solutions, strict=True)
    )
    return Fits(*at_settings("q", shares, tuple(fits)))
