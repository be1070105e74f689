"""Principal components regression: least squares on the first k components of the centred X.

With X = U diag(s) Vᵀ, that is w = V diag(f/s) Uᵀy for filter factors f of one on the first k
components, and zero on the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Unpack

import numpy as np

from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import (
    Candidates,
    CommonWithSigma,
    Data,
    PerRow,
    component_counts,
    flag,
    fold_plan,
    fraction,
)
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.aliasing import constant_terms
from leastwise.linalg.conditioning import ROUNDING
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.spectrum import Spectrum, components
from leastwise.linalg.summary import extended, summarise
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Source
from leastwise.rows.fields import Count, Magnitude, below, must, one_of, shape
from leastwise.selection.counts import RULES, choose_counts, smallest_square
from leastwise.selection.folds import Folds, split
from leastwise.selection.validation import Path
from leastwise.support.errors import InputError, Note, counted, require_choice
lazy from leastwise.estimators.filterplots import Filtered, pcr_plots
lazy from leastwise.estimators.ridge import ridge_filters
lazy from leastwise.results.figure import Drawing

# Singular values this close, relatively, leave their components undetermined.
_TIE = 1e-9
# Rounding is relative to the largest component until sizes differ enough for Jacobi's SVD.
_FARTHEST_REACH = 1e3
_whole = must(lambda k: np.asarray(k).dtype == np.int64, "is no whole number")


def pcr_filters(values: Floats, counts: Array) -> Floats:
    """f, shape (rank, counts)."""
    return (np.arange(len(values))[:, None] < counts).astype(np.float64)


class PCRFit(Fit):
    """A principal components fit."""

    k: Annotated[Any, shape("targets?"), _whole, below("1+predictors")]  # One, or one per target.
    path: Path | None  # If k was cross-validated.
    singular_values: Annotated[Floats, shape("values")]
    filter_factors: Annotated[Floats, shape("values", "targets?")]
    components: Annotated[Floats, shape("components", "predictors")]  # The first k rows of Vᵀ.
    explained_variance: Annotated[Floats, shape("components")]
    explained_variance_ratio: Annotated[Floats, shape("components")]


@dataclass(frozen=True)
class PrincipalComponents(Spec[PCRFit]):
    """k is the one of `counts`, or the fewest that explain `variance`, or is chosen by `folds`
    among `counts` or, with none, among all."""

    known_noise: bool = False
    counts: Annotated[tuple[Count, ...], below("1+predictors")] = ()
    variance: Magnitude | None = None
    folds: Folds | None = None
    rule: Annotated[str, one_of(RULES)] = "stable"
    standardize: bool = False
    kind, result, title = "pcr", PCRFit, "Principal components regression"
    inference, headline = "none", ("k",)
    instead = "Use lw.bayes for credible intervals."

    def solve(self, source: Source) -> Solution:
        schema = source.schema
        if self.counts and max(self.counts) > len(schema.predictors):
            raise InputError(
                f"k={max(self.counts)} is more than the {counted(len(schema.predictors), 'predictor')}. "
                "Ask for fewer components."
            )
        if self.folds is None:
            counts = np.full(len(schema.targets), self.counts) if self.counts else None
            return self._solution(summarise(source, self.standardize, with_residual=True), counts)
        factor, splits = split(source, self.folds, self.standardize)
        choice = choose_counts(pcr_filters, self.counts, self.rule, self.folds, factor, splits)
        return self._solution(factor, *choice)

    def update(self, earlier: Solution, source: Source) -> Solution:
        # A k that was asked for, but that the first rows could not supply, still stands.
        counts = np.atleast_1d(earlier.details["k"])
        counts = np.full_like(counts, self.counts[0]) if len(self.counts) == 1 else counts
        return self._solution(extended(earlier.moments, source, self.standardize), counts)

    def plots(self, fit: PCRFit) -> dict[str, Drawing]:
        shown = Filtered(fit, fit.singular_values, fit.path, ridge_filters)
        return pcr_plots(shown, fit.k, fit.components)

    def _by_variance(self, values: Floats) -> int:
        assert self.variance is not None
        if self.variance == 1 or not len(values):
            return len(values)
        explained = np.cumsum((values / values[0]) ** 2)
        return int(np.searchsorted(explained, self.variance * explained[-1])) + 1

    def _solution(
        self,
        factor: Factor,
        counts: Array | None,
        path: Path | None = None,
        notes: Sequence[Note] = (),
    ) -> Solution:
        schema = factor.schema
        if counts is None:
            spectrum = factor.spectrum(lambda s: smallest_square(s, self._by_variance(s.values)))
            counts = np.full(len(schema.targets), self._by_variance(spectrum.values))
        else:
            most = int(counts.max())
            spectrum = factor.leading(most) or factor.spectrum(partial(smallest_square, count=most))
        if counts.max() > (available := len(spectrum.values)):
            notes = [
                *notes,
                Note(f"X has only {counted(available, 'component')}, so all are used."),
            ]
            counts = np.minimum(counts, available)
        filters = pcr_filters(spectrum.values, counts)
        error, ties = _separation(spectrum.values, counts)
        answer, outline = factor.filtered(spectrum, filters, error), factor.outline(spectrum)
        aliased, constants = constant_terms(factor.moments, schema)
        details = {
            "k": schema.by_target(counts),
            "path": path,
            "singular_values": partial(outline.singular_values),
            "filter_factors": schema.by_target(outline.padded(filters)),
            **_explained(factor, spectrum, int(counts.max())),
        }
        rank, used = spectrum.rank + schema.intercept, counts + schema.intercept
        estimate = Estimate(
            answer, factor.moments.variation, rank, used, (*notes, *constants, *ties), aliased
        )
        return finish(factor, estimate, details, explained=bool(ties))


def _explained(factor: Factor, spectrum: Spectrum, count: int) -> dict[str, Floats]:
    """The components that are used, and how much of X's variance each has."""
    tally, values = factor.moments.tally, spectrum.values[:count]
    with np.errstate(over="ignore"):
        variances = (
            values**2 / tally.weight * tally.nobs / max(tally.nobs - factor.schema.intercept, 1)
        )
    return {
        "components": components(spectrum, count),
        "explained_variance": variances,
        "explained_variance_ratio": (values / spectrum.total) ** 2,
    }


def _separation(values: Floats, counts: Array) -> tuple[float, list[Note]]:
    """The error from telling component k from the next, and a warning if they tie."""
    cuts = np.unique(counts[(counts > 0) & (counts < len(values))])
    gap = float((1 - values[cuts] / values[cuts - 1]).min(initial=1.0))
    reach = float((values[:1, None] / values[cuts - 1]).max(initial=1.0))
    error = min(ROUNDING * min(reach, _FARTHEST_REACH) / max(gap, ROUNDING), 1.0)
    text = (
        "The last component used and the first left out have the same variance, so the choice "
        "between them is arbitrary. Use another k."
    )
    return error, [Note(text, warns=True)] if gap < _TIE else []


@estimator
def pcr(
    X: Data,
    y: Data | None = None,
    *,
    k: Candidates = None,
    variance: float | None = None,
    folds: PerRow = None,
    seed: int | None = None,
    rule: Literal["stable", "min", "1se"] = "stable",
    standardize: bool = False,
    **common: Unpack[CommonWithSigma],
) -> PCRFit:
    """Principal components regression: least squares on the first k components of centred X.

    Parameters
    ----------
    k
        The number of components, or a list to choose from. By default it is cross-validated.
    variance
        In place of `k`, the share of X's variance that the components must explain.
    folds
        A count of folds (10 by default), to which rows are assigned by their position and `seed`,
        or a label for each row.
    rule
        "stable" takes the best score, unless it is a chance dip beyond many bad ones; "min" takes
        it regardless; "1se" takes the fewest components within a standard error of the stable best.
    standardize
        Whether to take the components of unit-variance columns.

    The other parameters are those of `ols`.
    """
    require_choice("rule", rule, RULES)
    candidates = component_counts(k)
    if variance is not None:
        variance = fraction("variance", variance, up_to_one=True)
        if candidates or folds is not None:
            raise InputError("`variance` fixes the components, so `k` and `folds` cannot apply.")
    if variance is None and len(candidates) != 1:
        folds = 10 if folds is None else folds
    elif rule == "1se":
        raise InputError("`rule` applies only when k is cross-validated. Leave it out.")
    plan, labels = fold_plan(folds, seed)
    standardize = flag("standardize", standardize)
    known_noise = common.get("sigma") is not None
    spec = PrincipalComponents(known_noise, candidates, variance, plan, rule, standardize)
    return fit_with(spec, X, y, folds=labels, **common)
