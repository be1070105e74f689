"""Partial least squares: least squares on the k components of X that covary most with y.

It needs only the moments, and one run gives every k up to the last.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Literal, NamedTuple, Unpack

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
from leastwise.fitting.options import Candidates, CommonWithSigma, Data, PerRow
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.aliasing import constant_terms
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor, factor_of
from leastwise.linalg.krylov import Square, partial_components
from leastwise.linalg.partial import (
    Directions,
    Form,
    OnRows,
    OnSpectrum,
    balance,
    fit_components,
    for_scoring,
)
from leastwise.linalg.shortcuts import dual_eigen
from leastwise.results.solution import Solution
from leastwise.rows.block import Schema
from leastwise.rows.fields import require, shape
from leastwise.selection.validation import SCORE_RESOLUTION, Path
from leastwise.support.errors import Note, counted
lazy from leastwise.estimators.latent.limits import Training
lazy from leastwise.estimators.latent.plots import latent_plots
lazy from leastwise.results.figure import Drawing

# An error this large from the choice of components is warned of.
_UNSTABLE = 1e-6
# The coefficients need none of these details, so they wait until one is read.
_OF_X = "x_weights", "rotations", "loadings"
_LATER = *_OF_X, "y_loadings", "score_norms", "explained_variance_ratio"


class Reduced(NamedTuple):
    """X's singular values that are not zero, and Uᵀy."""

    values: Annotated[Floats, shape("values")]
    image: Annotated[Floats, shape("values", "targets")]


class PLSFit(LatentFit):
    """A partial least squares fit. Each array has a row for each component."""

    k: Annotated[ComponentCount, shape()]  # The same for every target.
    x_weights: ByComponent  # Orthonormal. They apply to what the earlier components leave of X.
    rotations: ByComponent  # They give the same scores from the centred X itself.
    loadings: ByComponent  # X's slopes on the scores.
    y_loadings: Annotated[Floats, shape("components", "targets?")]  # And y's.
    score_norms: Annotated[Floats, shape("components")]
    reduced: Reduced | None  # If there are no moments to give it.

    @property
    def slopes_by_k(self) -> Floats:
        """The slopes of the fits with 1 to k components, shape (k, predictors)."""
        directions = self.rotations / self.projection.centring.scales
        steps = directions[:, :, None] * self._y_loadings[:, None]
        return self._by_target(steps.cumsum(axis=0))

    @property
    def vip(self) -> Floats:
        """Each predictor's importance in the projection. Their squares average one."""
        units = balance(self.solution.variation, self.spec.standardize)
        explained = np.square(self._y_loadings * units * self.score_norms[:, None]).sum(axis=1)
        shares = explained / explained.sum()
        return np.sqrt(self.x_weights.shape[1] * (shares @ np.square(self.x_weights)))

    @property
    def _y_loadings(self) -> Floats:
        return self.y_loadings.reshape(len(self.y_loadings), len(self.targets))

    @property
    def axes(self) -> Axes:
        return Axes(self.rotations, self.loadings, self.score_norms)

    def _training(self, freedom: int) -> Training:
        reduced, moments, variation = self.reduced, self.solution.moments, self.solution.variation
        if reduced is None:
            assert moments is not None
            spectrum = factor_of(moments, self.encoder.schema, self.spec.standardize).spectrum()
            reduced = Reduced(spectrum.values, spectrum.image)
        units = balance(variation, self.spec.standardize)
        image = reduced.image * units
        leftover = np.sqrt((np.square(variation * units) - np.square(image).sum(axis=0)).clip(0))

        def choose(values: Floats, image: Floats) -> Floats:
            return partial_components(Square.of(values), image, self.k).scores

        return Training(reduced.values, image, leftover, freedom, choose)


@dataclass(frozen=True, kw_only=True)
class PartialLeastSquares(OnComponents[PLSFit]):
    """NIPALS, with components that all the targets share."""

    kind, result, title = "pls", PLSFit, "Partial least squares"
    shares_count = True

    def check(self, solution: Solution, schema: Schema) -> None:
        details = solution.details
        require(details["k"] == len(details["score_norms"]), "has a k that is not its components'")
        require(solution.moments or details["reduced"], "lacks both its moments and their SVD")

    def plots(self, fit: PLSFit) -> dict[str, Drawing]:
        return latent_plots(fit, fit.explained_variance_ratio)

    def _placed(self, factor: Factor, count: int, rows: Floats) -> tuple[Floats, Floats]:
        rotations, parts = for_scoring(factor, count, SCORE_RESOLUTION)
        return rows / factor.scales @ rotations.T, parts

    def _solution(
        self,
        factor: Factor,
        counts: Array | None,
        path: Path | None = None,
        notes: Sequence[Note] = (),
    ) -> Solution:
        assert counts is not None
        schema, moments, wanted = factor.schema, factor.moments, int(counts[0])
        form, found, directions, answer, sensitivity = fit_components(factor, wanted)
        k, rank = len(found.norms), form.rank
        aliased, constants = constant_terms(moments, schema)
        notes = (*notes, *constants, *_count_notes(wanted, k, rank, sensitivity))
        later = _Described(directions, found.scores, form.image.copy(), factor.sizes, schema)
        details: dict[str, object] = {name: partial(later.detail, name) for name in _LATER}
        details["reduced"] = _reduced(form) if factor.kept is None else None
        details |= {"k": k, "path": path, "centring": kept_centring(factor)}
        estimate = Estimate(
            answer,
            factor.variation.copy(),
            rank + schema.intercept,
            k + schema.intercept,
            notes,
            aliased,
        )
        return finish(factor, estimate, details, explained=sensitivity > _UNSTABLE)


def _count_notes(wanted: int, k: int, rank: int, sensitivity: float) -> list[Note]:
    notes = []
    if k == rank < wanted:
        notes.append(Note(f"X has only {counted(rank, 'component')}, so all are used."))
    elif k < wanted:
        text = f"After {counted(k, 'component')}, X can explain no more of y, so k stops there."
        notes.append(Note(text))
    if sensitivity > _UNSTABLE:
        digits = max(0.0, -math.log10(sensitivity))
        text = (
            f"Only about {digits:.0f} digits of the coefficients are right, because "
            "a change in the data's last digit would turn these components. Use another k."
        )
        notes.append(Note(text, warns=True))
    return notes


@dataclass
class _Described:
    """The components in terms of the predictors, with the largest weight of each positive."""

    directions: partial[Directions]
    scores: Floats
    image: Floats
    sizes: Floats
    schema: Schema

    def detail(self, name: str) -> Floats:
        return self._details[name]

    @cached_property
    def _details(self) -> dict[str, Floats]:
        weights, rotations, taken, norms = self.directions()
        largest = np.abs(weights).argmax(axis=1) if weights.size else np.empty(0, int)
        signs = np.sign(weights[np.arange(len(weights)), largest])[:, None]
        signed_norms, shares = signs * norms[:, None], taken / math.hypot(*self.sizes.tolist())
        of_y = self.schema.by_target(self.scores.dot(self.image) / signed_norms)
        of_x = signs * weights, signed_norms * rotations, taken / signed_norms
        return dict(zip(_LATER, (*of_x, of_y, norms, np.vecdot(shares, shares)), strict=True))


def _reduced(form: Form) -> Reduced | partial[Reduced]:
    if isinstance(form, OnRows):
        matrix, _, _, null, _ = form.space
        return partial(_decomposed, matrix, form.space.is_accurate, null, form.image.copy())
    assert isinstance(form, OnSpectrum)
    return Reduced(form.spectrum.values, form.image)


def _decomposed(matrix: Floats, is_accurate: bool, null: Floats, image: Floats) -> Reduced:
    if is_accurate:
        left, values, _ = np.linalg.svd(matrix)
    else:
        values, left, _ = dual_eigen(matrix, null if null.any() else None)
    rank = len(matrix) - bool(null.any())
    return Reduced(values[:rank], left[:, :rank].T @ image)


@estimator
def pls(
    X: Data,
    y: Data | None = None,
    *,
    k: Candidates = None,
    folds: PerRow = None,
    seed: int | None = None,
    rule: Literal["stable", "min", "1se"] = "stable",
    standardize: bool = False,
    **common: Unpack[CommonWithSigma],
) -> PLSFit:
    """Partial least squares: least squares on the k components of X that covary most with y.

    Several targets share their components and their k (PLS2).

    Parameters
    ----------
    k
        The number of components, or a list to choose from. By default it is cross-validated, and
        each target's error counts in proportion to its own variance.
    folds, seed, rule
        As for `pcr`.
    standardize
        Whether to scale each predictor and each target to unit variance first. The coefficients
        are in the data's units either way.

    The other parameters are those of `ols`.
    """
    fields, labels = checked_options(k, folds, seed, rule, standardize, common.get("sigma"))
    return fit_with(PartialLeastSquares(**fields), X, y, folds=labels, **common)
