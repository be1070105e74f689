"""Ridge: minimise Σ w·r² + α‖w‖².

With the centred X = U diag(s) Vᵀ, the minimum is w = V diag(f/s) Uᵀy for the filter factors
f = s² / (s² + α). Strong directions pass, weak ones are damped, and Σ f degrees of freedom are used.
"""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Unpack

import numpy as np

from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import (
    Candidates,
    CommonWithSigma,
    Data,
    PerRow,
    alpha_list,
    flag,
    fold_plan,
)
from leastwise.kernels.arrays import Floats
from leastwise.linalg.factor import factor_of
from leastwise.linalg.outline import Outline
from leastwise.linalg.summary import extended, summarise
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Schema, Source
from leastwise.rows.fields import Magnitude, finite, must, shape
from leastwise.selection.alphas import Choice, Search
from leastwise.selection.folds import Folds
from leastwise.selection.validation import Path
lazy from leastwise.estimators.filterplots import Filtered, ridge_plots
lazy from leastwise.results.figure import Drawing

type Penalty = Annotated[float | Floats, finite, must(lambda alpha: np.all(alpha >= 0), "is no α")]


def ridge_filters(values: Floats, alphas: Floats) -> Floats:
    """f = s² / (s² + α), shape (rank, alphas)."""
    return (values[:, None] / np.hypot(values[:, None], np.sqrt(alphas))) ** 2


class RidgeFit(Fit):
    """A ridge fit. What needs an SVD is None for very many sparse columns."""

    alpha: Annotated[Penalty, shape("targets?")]  # A number, or one for each target.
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
    instead = "Use lw.bayes for credible intervals."

    def solve(self, source: Source) -> Solution:
        if self.folds is None and (self.per_target or len(self.alphas) == 1):
            alphas = np.full(len(source.schema.targets), self.alphas)
            return solution_at(Choice(alphas, summarise(source, self.standardize)))
        search = Search(ridge_filters, self.alphas, self.folds, self.standardize, self.shared)
        return solution_at(search.run(source))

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
    **common: Unpack[CommonWithSigma],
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

    The other parameters are those of `ols`.
    """
    plan, labels = fold_plan(folds, seed)
    known_noise = common.get("sigma") is not None
    spec = Ridge(known_noise, alpha_list(alpha), plan, flag("standardize", standardize))
    return fit_with(spec, X, y, folds=labels, **common)
