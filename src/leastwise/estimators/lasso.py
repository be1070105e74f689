"""The lasso and the elastic net: minimise Σ r²/2n + α·(ρ‖w‖₁ + (1 - ρ)·‖w‖²/2), where ρ is `l1_ratio`.

A slope stays at exactly zero until its column's pull, xᵀr/n, exceeds αρ. With weights, Σ r²/n is
their weighted mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Annotated, Any, Literal, Unpack

import numpy as np

from leastwise.estimators.bounds import (
    UNLIMITED,
    Bounds,
    Limits,
    Term,
    limits_of,
    names_where,
    places_of,
    term_list,
)
from leastwise.estimators.lassopath import LassoPath, lasso_path
from leastwise.estimators.optima import penalised_solution
from leastwise.estimators.ridge import Alpha
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.options import (
    Candidates,
    CommonWithBoth,
    Data,
    PerRow,
    alpha_list,
    flag,
    fold_plan,
)
from leastwise.linalg.bounded.penalty import Penalty
from leastwise.linalg.factor import Factor, factor_of
from leastwise.linalg.summary import extended
from leastwise.results.fit import Fit
from leastwise.results.solution import Bulk, Solution, Spec
from leastwise.rows.block import Schema, Source
from leastwise.rows.fields import Invalid, Magnitude, must, one_of, shape
from leastwise.selection.counts import RULES
from leastwise.selection.folds import Folds
from leastwise.selection.forms import factor_for_selection
from leastwise.selection.paths import Chosen, PathSearch
from leastwise.support.errors import InputError, Note, listing, require_choice
lazy from leastwise.estimators.lassoplots import draw_path
lazy from leastwise.results.figure import Drawing


class LassoFit(Fit):
    """A lasso or elastic-net fit."""

    alpha: Annotated[Alpha, shape("targets?")]  # A number, or one for each target.
    path: LassoPath | None  # If α was chosen.

    @property
    def l1_ratio(self) -> float:
        """The share of the penalty that is on the slopes' absolute values."""
        assert isinstance(self.spec, Lasso)
        return self.spec.l1_ratio

    @property
    def selected(self) -> Any:
        """The names of the slopes that are not zero: a list, or one for each target."""
        schema = self.encoder.schema
        names = names_where(self.solution.plane.slopes != 0, schema)
        return names[0] if schema.single else names

    @property
    def nonzero_slopes(self) -> Any:
        """How many slopes are selected."""
        return self._by_target(np.count_nonzero(self.solution.plane.slopes, axis=1))


@dataclass(frozen=True)
class Lasso(Spec[LassoFit]):
    """With `folds`, α is chosen among `alphas` or, with none, along the whole path. Otherwise it
    is the one of them. With `equal_folds`, each fold's score counts the same, whatever its size."""

    known_noise: bool = False
    alphas: tuple[Magnitude, ...] = ()
    l1_ratio: Annotated[float, must(lambda ratio: 0 <= ratio <= 1, "is not from 0 to 1")] = 1.0
    folds: Folds | None = None
    rule: Annotated[str, one_of(RULES)] = "stable"
    standardize: bool = False
    unpenalized: tuple[Term, ...] = ()
    limits: Limits = UNLIMITED
    equal_folds: bool = False
    warns_at_edge: bool = True  # Whether to warn if the best α is at an end of `alphas`.
    kind, result, title = "lasso", LassoFit, "Lasso"
    inference, headline = "none", ("alpha", "l1_ratio", "nonzero_slopes")
    takes_sparse = takes_effects = True
    instead = "Fit the selected terms to other rows by lw.ols."

    @property
    def multiplies_rows(self) -> bool:
        return self.folds is not None

    def _penalty(self, schema: Schema) -> Penalty:
        penalised = np.ones(len(schema.predictors))
        for term in self.unpenalized:
            penalised[places_of("unpenalized", term, schema)] = 0.0
        shares = penalised * self.l1_ratio, penalised * (1 - self.l1_ratio)
        return Penalty(*self.limits.box(schema), *shares, self.standardize, averaged=True)

    def solve(self, source: Source) -> Solution:
        if self.folds is None:
            return self._from_factor(factor_for_selection(source))
        penalty = self._penalty(source.schema)
        search = PathSearch(penalty, self.alphas, self.folds, self.rule, self.equal_folds)
        chosen = search.run(source)
        if not self.warns_at_edge:
            chosen = chosen._replace(notes=tuple(Note(note.text) for note in chosen.notes))
        return self._solution(chosen, penalty)

    def _from_factor(self, factor: Factor) -> Solution:
        penalty = self._penalty(factor.schema)
        return self._solution(Chosen.given(factor, penalty, self.alphas), penalty)

    def in_bulk(self, schema: Schema) -> Bulk | None:
        if self.folds is not None:
            return None
        penalty = self._penalty(schema)
        said = self._said_of(penalty, schema)
        return Bulk(self._from_factor, penalty=penalty.times(self.alphas[0]), notes=said)

    def update(self, earlier: Solution, source: Source) -> Solution:
        factor, penalty = extended(earlier.moments, source), self._penalty(source.schema)
        return self._solution(Chosen.given(factor, penalty, earlier.details["alpha"]), penalty)

    def _said_of(self, penalty: Penalty, schema: Schema) -> tuple[str, ...]:
        if not self.unpenalized:
            return ()
        (names,) = names_where([penalty.absolute + penalty.squared == 0], schema)
        return (f"Not penalised: {listing(names)}.",)

    def _solution(self, chosen: Chosen, penalty: Penalty) -> Solution:
        said = self._said_of(penalty, chosen.factor.schema)
        chosen = chosen._replace(notes=(*chosen.notes, *map(Note, said)))
        path = lasso_path(chosen, penalty.low, penalty.high)
        return penalised_solution(chosen, self.limits, {"path": path})

    def check(self, solution: Solution, schema: Schema) -> None:
        try:
            self._penalty(schema)
        except InputError:
            raise Invalid("names terms that the model lacks", "estimator") from None

    def deferred(self, solution: Solution, schema: Schema) -> dict[str, Any]:
        assert solution.moments is not None
        return {"rank": partial(factor_of(solution.moments, schema).outline().rank)}

    def plots(self, fit: LassoFit) -> dict[str, Drawing]:
        if fit.path is None:
            return {}
        return {
            "path": Drawing("The path of the lasso", partial(draw_path, fit, fit.path, fit.alpha))
        }


def share_of_l1(l1_ratio: Any) -> float:
    """The option `l1_ratio`, checked."""
    if not isinstance(l1_ratio, Real) or not 0 <= float(l1_ratio) <= 1:
        raise InputError(
            f"l1_ratio={l1_ratio!r} is not one number from 0 to 1. Give 1 for the lasso, 0 for "
            "ridge, or something between for the elastic net."
        )
    return float(l1_ratio)


@estimator
def lasso(
    X: Data,
    y: Data | None = None,
    *,
    alpha: Candidates = None,
    l1_ratio: float = 1.0,
    folds: PerRow = None,
    seed: int | None = None,
    rule: Literal["stable", "min", "1se"] = "stable",
    standardize: bool = False,
    unpenalized: str | int | Sequence[str | int] | None = None,
    bounds: Bounds = None,
    **common: Unpack[CommonWithBoth],
) -> LassoFit:
    """The lasso, for when most slopes are zero: minimises Σ r²/2n + α‖slopes‖₁.

    Parameters
    ----------
    alpha
        A number, as in scikit-learn, or a list to choose from. By default each target's α is
        cross-validated along the whole path.
    l1_ratio
        Below 1, the elastic net: the penalty is α·(l1_ratio·‖w‖₁ + (1 - l1_ratio)·‖w‖²/2).
    folds
        A count of folds (10 by default), to which rows are assigned by their position and `seed`,
        or a label for each row.
    rule
        "stable" takes the best score, unless it is a chance dip beyond many bad ones; "min" takes
        it regardless; "1se" takes the largest α within a standard error of the stable best.
    standardize
        Whether to penalise the slopes of unit-variance columns. Coefficients are always returned
        in the data's units.
    unpenalized
        Terms that are fitted freely, by name or by position.

    The other parameters are those of `ols`.
    """
    require_choice("rule", rule, RULES)
    alphas = alpha_list(alpha)
    if folds is None and len(alphas) != 1:
        folds = 10
    if rule != "stable" and len(alphas) == 1:
        raise InputError("`rule` applies only when alpha is chosen. Leave it out.")
    plan, labels = fold_plan(folds, seed)
    spec = Lasso(
        known_noise=common.get("sigma") is not None,
        alphas=alphas,
        l1_ratio=share_of_l1(l1_ratio),
        folds=plan,
        rule=rule,
        standardize=flag("standardize", standardize),
        unpenalized=() if unpenalized is None else term_list("unpenalized", unpenalized),
        limits=limits_of(bounds),
    )
    return fit_with(spec, X, y, folds=labels, **common)
