"""Principal components regression: least squares on the first k components of the centred X.

With X = U diag(s) Vᵀ, that is w = V diag(f/s) Uᵀy for filter factors f of one on the first k
components, and zero on the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Unpack

import numpy as np

from leastwise.estimators.latent.fit import (
    Axes,
    ByComponent,
    ComponentCount,
    LatentFit,
    kept_centring,
)
from leastwise.estimators.latent.spec import OnComponents, checked_options
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import Candidates, CommonWithSigma, Data, PerRow, fraction
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.aliasing import constant_terms
from leastwise.linalg.conditioning import ROUNDING
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.outline import Outline
from leastwise.linalg.spectrum import Spectrum, components
from leastwise.results.solution import Solution
from leastwise.rows.fields import Magnitude, shape
from leastwise.selection.validation import SCORE_RESOLUTION, Path
from leastwise.support.errors import InputError, Note, counted
lazy from leastwise.estimators.filterplots import Filtered, pcr_plots
lazy from leastwise.estimators.latent.limits import Training
lazy from leastwise.estimators.latent.plots import latent_plots
lazy from leastwise.estimators.ridge import ridge_filters
lazy from leastwise.results.figure import Drawing

# Singular values this close, relatively, leave their components undetermined.
_TIE = 1e-9
# Rounding is relative to the largest component until sizes differ enough for Jacobi's SVD. Even that
# leaves the rounding that comes of nearly dependent columns.
_FARTHEST_REACH = 1e3
_LARGEST_VALUE = 1e150  # Its square is still in range.


def pcr_filters(values: Floats, counts: Array) -> Floats:
    """f, shape (rank, counts)."""
    return (np.arange(len(values))[:, None] < counts).astype(np.float64)


class PCRFit(LatentFit):
    """A principal components fit."""

    k: Annotated[ComponentCount, shape("targets?")]  # One, or one per target.
    singular_values: Annotated[Floats, shape("values")]
    filter_factors: Annotated[Floats, shape("values", "targets?")]
    components: ByComponent  # The first k rows of Vᵀ.
    explained_variance: Annotated[Floats, shape("components")]

    @property
    def loadings(self) -> Floats:
        """X's slopes on the scores, which in PCR are the `components` themselves."""
        return self.components

    @property
    def axes(self) -> Axes:
        return Axes(self.components, self.components, self.singular_values[: len(self.components)])

    def _training(self, freedom: int) -> Training:
        values, count = self.singular_values[self.singular_values > 0], len(self.components)
        no_targets = np.empty((len(values), 0)), np.empty(0)
        return Training(values, *no_targets, freedom, lambda values, _: np.eye(count, len(values)))


def _smallest_square(spectrum: Spectrum, count: int) -> float:
    """The last squared singular value that `count` components use, or zero if there are too few."""
    count = max(count, 1)
    if count > len(spectrum.values):
        return 0.0
    return min(float(spectrum.values[count - 1]), _LARGEST_VALUE) ** 2


@dataclass(frozen=True, kw_only=True)
class PrincipalComponents(OnComponents[PCRFit]):
    """With `variance`, k is the fewest components that explain that share of X."""

    variance: Magnitude | None = None
    kind, result, title = "pcr", PCRFit, "Principal components regression"

    def _placed(self, factor: Factor, count: int, rows: Floats) -> tuple[Floats, Floats]:
        spectrum = factor.spectrum(
            lambda found: _smallest_square(found, min(count, len(found.values))), SCORE_RESOLUTION
        )
        return spectrum.scores(rows)[:, :count], spectrum.image[:count]

    def plots(self, fit: PCRFit) -> dict[str, Drawing]:
        shown = Filtered(fit, fit.singular_values, fit.path, ridge_filters)
        shares = (shown.values / math.hypot(*shown.values)) ** 2
        return latent_plots(fit, shares) | pcr_plots(shown, fit.k)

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
            spectrum = factor.spectrum(lambda s: _smallest_square(s, self._by_variance(s.values)))
            counts = np.full(len(schema.targets), self._by_variance(spectrum.values))
        else:
            most = int(counts.max())
            spectrum = factor.leading(most) or factor.spectrum(
                partial(_smallest_square, count=most)
            )
        if counts.max() > (available := len(spectrum.values)):
            notes = [
                *notes,
                Note(f"X has only {counted(available, 'component')}, so all are used."),
            ]
            counts = np.minimum(counts, available)
        filters = pcr_filters(spectrum.values, counts)
        error, ties = _separation(spectrum, counts)
        answer, outline = factor.filtered(spectrum, filters, error), factor.outline(spectrum)
        aliased, constants = constant_terms(factor.moments, schema)
        details = {
            "k": schema.by_target(counts),
            "path": path,
            "centring": kept_centring(factor),
            "singular_values": partial(outline.singular_values),
            "filter_factors": schema.by_target(outline.padded(filters)),
            **_explained(factor, spectrum, outline, int(counts.max())),
        }
        rank, used = spectrum.rank + schema.intercept, counts + schema.intercept
        estimate = Estimate(
            answer, factor.moments.variation, rank, used, (*notes, *constants, *ties), aliased
        )
        return finish(factor, estimate, details, explained=bool(ties))


def _explained(
    factor: Factor, spectrum: Spectrum, outline: Outline, count: int
) -> dict[str, object]:
    """The components that are used, and how much of X's variance each has."""
    tally, values = factor.moments.tally, spectrum.values[:count]
    with np.errstate(over="ignore"):
        variances = (
            values**2 / tally.weight * tally.nobs / max(tally.nobs - factor.schema.intercept, 1)
        )
    # What the whole SVD of the moments gives need not be pickled beside them.
    implied = factor.kept is not None and spectrum.whole is None
    return {
        "components": partial(outline.components, count)
        if implied
        else components(spectrum, count),
        "explained_variance": variances,
        "explained_variance_ratio": (values / spectrum.total) ** 2,
    }


def _separation(spectrum: Spectrum, counts: Array) -> tuple[float, list[Note]]:
    """The error from telling component k from the next, and a warning if they tie."""
    values = spectrum.values
    cuts = np.unique(counts[(counts > 0) & (counts < len(values))])
    gap = float((1 - values[cuts] / values[cuts - 1]).min(initial=1.0))
    reach = float((values[:1, None] / values[cuts - 1]).max(initial=1.0))
    of_dependence = 4 * min(ROUNDING * reach, spectrum.rounding)  # As in `Spectrum.error`.
    rounding = max(ROUNDING * min(reach, _FARTHEST_REACH), of_dependence)
    error = min(rounding / max(gap, ROUNDING), 1.0)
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
    fixed = variance is not None
    if fixed:
        variance = fraction("variance", variance, up_to_one=True)
        if k is not None or folds is not None:
            raise InputError("`variance` fixes the components, so `k` and `folds` cannot apply.")
    fields, labels = checked_options(k, folds, seed, rule, standardize, common.get("sigma"), fixed)
    return fit_with(PrincipalComponents(variance=variance, **fields), X, y, folds=labels, **common)
