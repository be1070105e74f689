"""Ridge: minimise Σ w·r² + α‖w‖².

With the centred X = U diag(s) Vᵀ, the minimum is w = V diag(f/s) Uᵀy for the filter factors
f = s² / (s² + α). Strong directions pass, weak ones are damped, and Σ f degrees of freedom are used.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Unpack

import numpy as np

from leastwise.estimators.bounds import UNLIMITED, Bounds, Limits, limits_of
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import (
    Candidates,
    CommonWithBoth,
    Data,
    PerRow,
    WindowSize,
    alpha_list,
    flag,
    fold_plan,
)
from leastwise.kernels.arrays import Floats
from leastwise.linalg.factor import Factor, factor_of
from leastwise.linalg.outline import Outline
from leastwise.linalg.summary import extended, summarise
from leastwise.results.fit import Fit
from leastwise.results.solution import Bulk, Solution, Spec
from leastwise.rows.block import Schema, Source
from leastwise.rows.fields import Magnitude, finite, must, shape
from leastwise.selection.alphas import Choice, Search
from leastwise.selection.folds import Folds
from leastwise.selection.validation import Path
lazy from leastwise.estimators.filterplots import Filtered, ridge_plots
lazy from leastwise.estimators.optima import penalised_solution
lazy from leastwise.linalg.bounded.penalty import Penalty
lazy from leastwise.results.figure import Drawing
lazy from leastwise.selection.forms import factor_for_selection
lazy from leastwise.selection.paths import Chosen, PathSearch

type Alpha = Annotated[float | Floats, finite, must(lambda alpha: np.all(alpha >= 0), "is no α")]


def ridge_filters(values: Floats, alphas: Floats) -> Floats:
    """f = s² / (s² + α), shape (rank, alphas)."""
    return (values[:, None] / np.hypot(values[:, None], np.sqrt(alphas))) ** 2


class RidgeFit(Fit):
    """A ridge fit. What needs an SVD is None with bounds, or for very many sparse columns."""

    alpha: Annotated[Alpha, shape("targets?")]  # A number, or one for each target.
    path: Path | None  # If α was chosen.
    singular_values: Annotated[Floats, shape("values")] | None
    filter_factors: Annotated[Floats, shape("values", "targets?")] | None
    components: Annotated[Floats, shape("components", "predictors")] | None  # Vᵀ, if X is tall.


@dataclass(frozen=True)
class Ridge(Spec[RidgeFit]):
    """One of `alphas` is α itself, and with `per_target` each target has its own. Otherwise α is
    chosen among them or, with none, freely: by `folds`, or by leave-one-out."""

    known_noise: bool = False
    alphas: tuple[Magnitude, ...] = ()
    folds: Folds | None = None
    standardize: bool = False
    per_target: bool = False
    shared: bool = False  # Whether one α is chosen for all the targets, by their summed errors.
    kind, result, title = "ridge", RidgeFit, "Ridge"
    inference, headline, takes_sparse = "none", ("alpha",), True
    takes_effects = True
    instead = "Use lw.bayes for credible intervals."

    @property
    def _is_given(self) -> bool:
        return self.folds is None and (self.per_target or len(self.alphas) == 1)

    @property
    def multiplies_rows(self) -> bool:
        return not self._is_given

    def solve(self, source: Source) -> Solution:
        if self._is_given:
            return self._from_factor(summarise(source, self.standardize))
        search = Search(ridge_filters, self.alphas, self.folds, self.standardize, self.shared)
        return solution_at(search.run(source))

    def _from_factor(self, factor: Factor) -> Solution:
        return solution_at(Choice(np.full(len(factor.schema.targets), self.alphas), factor))

    def in_bulk(self, schema: Schema) -> Bulk | None:
        if (
            type(self) is not Ridge
            or self.folds is not None
            or len(self.alphas) != 1
            or not self.alphas[0]
        ):
            return None
        return Bulk(self._from_factor, self.alphas[0], self.standardize)

    def update(self, earlier: Solution, source: Source) -> Solution:
        factor = extended(earlier.moments, source, self.standardize)
        return solution_at(Choice(np.atleast_1d(earlier.details["alpha"]), factor))

    def plots(self, fit: RidgeFit) -> dict[str, Drawing]:
        shown = Filtered(fit, fit.singular_values, fit.path, ridge_filters)
        return ridge_plots(shown, fit.alpha, self.standardize)

    def deferred(self, solution: Solution, schema: Schema) -> dict[str, Any]:
        assert solution.moments is not None
        outline = factor_of(solution.moments, schema, self.standardize).outline()
        alphas = np.atleast_1d(solution.details["alpha"])
        return spectral_details(outline, alphas) | {"rank": partial(outline.rank)}


@dataclass(frozen=True)
class BoundedRidge(Ridge):
    """The same within `limits`, which leave it no formula in the singular values. α is chosen by
    `folds` if they are given."""

    limits: Limits = UNLIMITED
    kind, title = "bounded ridge", "Ridge with bounds"

    @property
    def multiplies_rows(self) -> bool:
        return self.folds is not None

    def _penalty(self, schema: Schema) -> Penalty:
        bounds = Penalty.within(*self.limits.box(schema))
        return bounds._replace(squared=np.ones(len(bounds.low)), standardize=self.standardize)

    def solve(self, source: Source) -> Solution:
        penalty = self._penalty(source.schema)
        if self.folds is None:
            return self._solution(Chosen.given(factor_for_selection(source), penalty, self.alphas))
        return self._solution(PathSearch(penalty, self.alphas, self.folds, "min").run(source))

    def update(self, earlier: Solution, source: Source) -> Solution:
        factor, penalty = extended(earlier.moments, source), self._penalty(source.schema)
        return self._solution(Chosen.given(factor, penalty, earlier.details["alpha"]))

    def check(self, solution: Solution, schema: Schema) -> None:
        self.limits.require_fit(schema)

    def _solution(self, chosen: Chosen) -> Solution:
        walk = chosen.walk
        path = None if walk is None else Path(walk.alphas, chosen.in_units(walk.scores))
        spectral = dict.fromkeys(("singular_values", "filter_factors", "components"))
        return penalised_solution(chosen, self.limits, spectral | {"path": path})


def spectral_details(outline: Outline, alphas: Floats) -> dict[str, Any]:
    """What the SVD says about a fit. A fixed α needs no SVD, so these wait until they are asked for."""
    return {
        "singular_values": partial(outline.singular_values),
        "filter_factors": partial(outline.filter_factors, partial(ridge_filters, alphas=alphas)),
        "components": partial(outline.components),
    }


def solution_at(choice: Choice) -> Solution:
    """The fit at each target's α."""
    alphas, factor, spectrum, path, notes = choice
    outline = factor.outline(spectrum)
    estimate = factor.penalised(alphas, ridge_filters, outline)
    details = {"alpha": factor.schema.by_target(alphas), "path": path} | spectral_details(
        outline, alphas
    )
    return finish(factor, estimate._replace(notes=notes + estimate.notes), details)


@estimator
def ridge(
    X: Data,
    y: Data | None = None,
    *,
    alpha: Candidates = None,
    folds: PerRow = None,
    seed: int | None = None,
    standardize: bool = False,
    bounds: Bounds = None,
    window: WindowSize | None = None,
    min_rows: int | None = None,
    **common: Unpack[CommonWithBoth],
) -> RidgeFit:
    """Ridge regression: minimises Σ w·r² + α‖slopes‖².

    Parameters
    ----------
    alpha
        A number, or a list to choose from. By default, the best α for each target.
    folds
        How α is scored: by default, exact leave-one-out; or a count of folds, to which rows are
        assigned by their position and `seed`; or a label for each row.
    standardize
        Whether to penalise the slopes of unit-variance columns. Coefficients are always returned
        in the data's units.
    bounds
        As in `ols`. With them α is chosen by folds, 10 by default.

    The other parameters are those of `ols`.
    """
    alphas = alpha_list(alpha)
    if bounds is not None and folds is None and len(alphas) != 1:
        folds = 10
    plan, labels = fold_plan(folds, seed)
    known_noise = common.get("sigma") is not None
    spec = Ridge(known_noise, alphas, plan, flag("standardize", standardize))
    if bounds is not None:
        spec = BoundedRidge(**vars(spec), limits=limits_of(bounds))
    return fit_with(spec, X, y, folds=labels, window=window, min_rows=min_rows, **common)
