"""Ridge: minimise Σ w·r² + α‖w‖². Its filter factors are f = s² / (s² + α)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from leastwise.errors import InputError
from leastwise.passes.block import Floats, Source
from leastwise.passes.moments import Moments
from leastwise.solvers.aliasing import aliasing_note, constant_terms
from leastwise.solvers.alphas import (
    default_range,
    interpolated_minimum,
    smallest_square,
)
from leastwise.solvers.constant import centred_variation_if_wide
from leastwise.solvers.dual import shows_every_direction
from leastwise.solvers.folds import SCORE_RESOLUTION, Folds, Path, cross_validate, path_of, split
from leastwise.solvers.iterative import SparseProblem, needs_iteration
from leastwise.solvers.largesparse import DEFAULT_FOLDS, iterative_ridge, scored_path
from leastwise.solvers.leaveoneout import leave_one_out
from leastwise.solvers.measure import extend, measure
from leastwise.solvers.penalised import Penalised, ridge_filters
from leastwise.solvers.solution import Note, Solution, Spec, accuracy_notes
from leastwise.solvers.spectrum import components, dual_eigen, padded

_NOTICEABLE = 1e-9
_NEGLECTED = (
    "Some columns are collinear to within their rounding, and are taken to be exactly so. An alpha "
    "this small would otherwise fit that rounding, and `digits` counts the difference."
)


@dataclass(frozen=True)
class Ridge(Spec):
    """One of `alphas` is α itself, and with `per_target` each target has its own. Otherwise α is
    chosen among them or, with none, freely: by `folds`, or by leave-one-out."""

    known_noise: bool = False
    alphas: tuple[float, ...] = ()
    folds: Folds | None = None
    standardize: bool = False
    per_target: bool = False
    shared: bool = False  # Whether one α is chosen for all the targets, by their summed errors.
    inference = "none"
    headline = ("alpha",)
    takes_sparse = True

    @property
    def title(self) -> str:
        return "Ridge"

    def solve(self, source: Source) -> Solution:
        schema, fixed = source.schema, self.per_target or len(self.alphas) == 1
        if needs_iteration(source):
            return self._iterate(source, fixed)
        if self.folds is None:
            (moments, inverse), splits = measure(source, with_residual=not fixed), None
        else:
            (moments, splits), inverse = split(source, self.folds), None
        problem = Penalised(moments, inverse, schema, self.standardize)
        if fixed and splits is None:
            return _solution(problem, np.full(len(schema.targets), self.alphas), source)
        if moments.tally.nobs <= schema.intercept:
            raise InputError("One row is too few to choose alpha. Give `alpha`, or more rows.")
        alphas, path, values = self._choose(problem, source, splits)
        method = self.folds or "leave-one-out cross-validation"
        notes = [] if fixed else [Note(f"alpha was chosen by {method}.")]
        notes += (
            self._edge_notes(alphas, path.candidates)
            if len(values) and moments.variation.all()
            else []
        )
        return _solution(problem, alphas, source, path, values, notes)

    def update(self, earlier: Solution, source: Source) -> Solution:
        problem = Penalised(extend(earlier.moments, source), None, source.schema, self.standardize)
        return _solution(problem, np.atleast_1d(earlier.details["alpha"]), None)

    def _iterate(self, source: Source, fixed: bool) -> Solution:
        folds = self.folds or (None if fixed else DEFAULT_FOLDS)
        targets = len(source.schema.targets)
        problem = SparseProblem(source, folds)
        if folds is None:
            return iterative_ridge(
                problem, np.full(targets, self.alphas), self.standardize, None, []
            )
        candidates, scores = scored_path(problem, self.alphas, self.standardize)
        alphas = self._best(candidates, scores, np.ones(targets))
        notes = [Note(f"alpha was chosen by {folds}."), *self._edge_notes(alphas, candidates)]
        return iterative_ridge(
            problem,
            alphas,
            self.standardize,
            Path(candidates, source.schema.by_target(scores)),
            notes,
        )

    def _best(self, candidates: Floats, scores: Floats, units: Floats) -> Floats:
        """Each target's α. Its scores are in the square of its unit."""
        if self.shared and units.any():
            summed = scores @ (units / units.max()) ** 2
            scores = np.broadcast_to(summed[:, None], scores.shape)
        if self.alphas:
            return candidates[scores.argmin(axis=0)]
        return np.array([interpolated_minimum(candidates, column) for column in scores.T])

    def _choose(
        self, problem: Penalised, source: Source, splits: Iterator[tuple[Moments, Moments]] | None
    ) -> tuple[Floats, Path, Floats]:
        """Each target's best α, the path, and the singular values."""
        moments, schema = problem.moments, problem.schema
        for spectrum in problem.spectra():
            candidates = np.array(self.alphas or default_range(spectrum, moments, schema.intercept))
            smallest = partial(smallest_square, alpha=candidates.min())
            if spectrum.resolves(smallest(spectrum.values), SCORE_RESOLUTION):
                break
        spreads = None if self.folds is None else self.folds.spreads
        if splits is None:
            scores = leave_one_out(spectrum, moments, source, candidates, self.standardize)
        else:
            filters = partial(ridge_filters, alphas=candidates)
            scores, _ = cross_validate(
                moments, splits, schema, self.standardize, filters, smallest, spreads
            )
        units = moments.variation if spreads is None else np.ones_like(moments.variation)
        alphas = self._best(candidates, scores, units)
        if splits is None and len(alphas) == 1 and alphas[0] not in candidates:
            place = int(np.searchsorted(candidates, alphas[0]))
            best = leave_one_out(spectrum, moments, source, alphas, self.standardize)
            scores = np.insert(scores, place, best, 0)
            candidates = np.insert(candidates, place, alphas[0])
        return alphas, path_of(candidates, scores, moments, schema), spectrum.values

    def _edge_notes(self, alphas: Floats, candidates: Floats) -> list[Note]:
        low, high = candidates.min(), candidates.max()
        edges = {"smallest": low > 0 and low in alphas, "largest": high in alphas}
        sides = [side for side, reached in edges.items() if reached and low < high]
        if self.alphas:
            advice = "A better one may lie beyond it: extend the list, or give none."
            return [
                Note(f"The best alpha is the {s} of those given. {advice}", True) for s in sides
            ]
        meaning = {"smallest": "Shrinking does not help", "largest": "The predictors do not help"}
        some = " of some targets" * (len(alphas) > 1)
        return [Note(f"{meaning[side]} to predict held-out rows{some}.") for side in sides]


class Spectral:
    """What the SVD says about a ridge fit. A fixed α needs no SVD, so it waits until asked for."""

    def __init__(self, problem: Penalised, alphas: Floats, values: Floats | None) -> None:
        moments, self.schema, self.alphas = problem.moments, problem.schema, alphas
        self.size = moments.tally.rows, moments.predictors
        self.problem = None if problem.wide else problem  # A wide one holds the rows.
        products = problem.products
        if (
            values is None
            and problem.wide
            and (products is None or not shows_every_direction(products))
        ):
            values = next(problem.spectra()).values
        self.known = values
        self.dual = None if values is not None else products
        self.roots = moments.row_roots if self.schema.intercept else None

    @cached_property
    def values(self) -> Floats:
        if self.known is not None:
            return self.known
        if self.problem is not None:
            return self.problem.spectrum.values
        assert self.dual is not None
        return dual_eigen(self.dual, self.roots)[0]

    def rank(self) -> int:
        return len(self.values) + self.schema.intercept

    def singular_values(self) -> Floats:
        return padded(self.values, *self.size)

    def filter_factors(self) -> Floats:
        return self.schema.by_target(padded(ridge_filters(self.values, self.alphas), *self.size))

    def components(self) -> Floats | None:
        return None if self.problem is None else components(self.problem.spectrum)


def _solution(
    problem: Penalised,
    alphas: Floats,
    source: Source | None,
    path: Path | None = None,
    values: Floats | None = None,
    notes: list[Note] | None = None,
) -> Solution:
    moments, schema = problem.moments, problem.schema
    answer, used = problem.solve(alphas, source)
    aliased, constants = constant_terms(moments, schema)
    if not alphas.all() and (found := problem.spectrum.reduced):
        aliased = tuple(sorted({*aliased, *(1 + found.dependence.involved()).tolist()}))
        constants = [
            aliasing_note(
                "min_norm", aliased, len(problem.spectrum.values) + schema.intercept, schema
            )._replace(warns=False)
        ]
    if answer.neglected > _NOTICEABLE:
        constants.append(Note(_NEGLECTED))
    spectral = Spectral(problem, alphas, values)
    details: dict[str, Any] = {"alpha": schema.by_target(alphas), "path": path}
    for name in ("singular_values", "filter_factors", "components"):
        details[name] = partial(getattr(spectral, name))
    rank = partial(spectral.rank)
    return Solution(
        plane=answer.plane,
        coef=answer.coef,
        tally=moments.tally,
        residual=answer.residual,
        variation=moments.variation,
        rank=rank,
        parameters=used + schema.intercept,
        error=max(answer.error, answer.neglected),
        uncertainty=None,
        moments=None if problem.wide else moments,
        notes=(*(notes or ()), *constants, *accuracy_notes(answer.error)),
        aliased=aliased,
        details=details,
        centred=centred_variation_if_wide(moments, schema.intercept, rank),
    )
