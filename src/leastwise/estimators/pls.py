"""Partial least squares: least squares on the k components of X that covary most with y.

With X = U diag(s) Vᵀ and the components' unit scores UT, the slopes are V diag(1/s) TTᵀ Uᵀy. All of
that needs only the moments, and one run gives every k up to the last.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, NamedTuple, Unpack

import numpy as np

from leastwise.estimators.latent.fit import ByComponent, ComponentCount, LatentFit, kept_centring
from leastwise.estimators.latent.spec import OnComponents, checked_options
from leastwise.fitting.calls import estimator, fit_with
from leastwise.fitting.finish import finish
from leastwise.fitting.options import Candidates, CommonWithSigma, Data, PerRow
from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.accuracy import Answer, coefficient_sizes, worst_share
from leastwise.linalg.aliasing import constant_terms
from leastwise.linalg.conditioning import ROUNDING, random_probe
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor, factor_of
from leastwise.linalg.krylov import Components, partial_components
from leastwise.linalg.planes import plane_through_means
from leastwise.linalg.spectrum import Spectrum
from leastwise.results.solution import Solution
from leastwise.rows.fields import shape
from leastwise.rows.moments import Moments, column_norms
from leastwise.selection.validation import SCORE_RESOLUTION, Path, Scorer, held_rows, target_units
from leastwise.support.errors import Note, counted

# The rounding is imitated this many times, and the largest effect is taken this many times over.
_PROBES, _MARGIN = 2, 4.0
_UNSTABLE = 1e-6


class PLSFit(LatentFit):
    """A partial least squares fit. Each array has a row for each component."""

    k: Annotated[ComponentCount, shape()]  # The same for every target.
    x_weights: ByComponent  # Orthonormal. They apply to what the earlier components leave of X.
    rotations: ByComponent  # They give the same scores from the centred X itself.
    loadings: ByComponent  # X's slopes on the scores.
    y_loadings: Annotated[Floats, shape("components", "targets?")]  # And y's.
    score_norms: Annotated[Floats, shape("components")]
    residual_values: Annotated[Floats, shape("values")]  # The singular values of the rest of X.
    explained_variance_ratio: Annotated[Floats, shape("components")]  # Of X.

    @property
    def slopes_by_k(self) -> Floats:
        """The slopes of the fits with 1 to k components, shape (k, predictors)."""
        directions = self.rotations / self.projection.centring.scales
        steps = directions[:, :, None] * self._y_loadings[:, None]
        return self._by_target(steps.cumsum(axis=0))

    @property
    def vip(self) -> Floats:
        """Each predictor's importance in the projection. Their squares average one."""
        units = _balance(self.solution.variation, self.spec.standardize)
        explained = np.square(self._y_loadings * units * self.score_norms[:, None]).sum(axis=1)
        shares = explained / explained.sum()
        return np.sqrt(self.x_weights.shape[1] * (shares @ np.square(self.x_weights)))

    @property
    def _y_loadings(self) -> Floats:
        return self.y_loadings.reshape(len(self.y_loadings), len(self.targets))

    def _axes(self) -> tuple[Floats, Floats, Floats]:
        return self.rotations, self.loadings, self.score_norms

    def _left_values(self) -> Floats:
        return self.residual_values


def _balance(variation: Floats, standardize: bool) -> Floats:
    """What the targets are multiplied by, as they compete for the components."""
    sizes = variation if standardize else np.full_like(variation, variation.max())
    return 1 / np.where(sizes > 0, sizes, 1.0)


def _components(
    factor: Factor, spectrum: Spectrum, count: int, until_converged: bool = False
) -> Components:
    image = spectrum.image * _balance(factor.moments.variation, factor.standardize)
    return partial_components(spectrum.values, image, count, until_converged)


def _smallest_square(factor: Factor, count: int, spectrum: Spectrum) -> float:
    """The least that the components divide by: s² over its share in them."""
    shares = _components(factor, spectrum, count, until_converged=True).shares()
    return 1 / float((shares / spectrum.values**2).max(initial=np.finfo(float).tiny))


class _EveryCount(NamedTuple):
    """Scores each number of components that is `tried`, from one fit to the training rows."""

    tried: Array

    def errors(self, whole: Factor, training: Moments, held: Moments) -> Floats:
        factor, most = factor_of(training, whole.schema, whole.standardize), int(self.tried[-1])
        spectrum = factor.spectrum(partial(_smallest_square, factor, most), SCORE_RESOLUTION)
        basis = _components(factor, spectrum, most, until_converged=True).scores
        rows, units = held_rows(training, held), target_units(whole.moments)
        scores = spectrum.scores(rows[:, : held.predictors]) @ basis.T
        residuals = rows[:, held.predictors :] * units
        sums = [np.square(residuals).sum(axis=0)]
        for score, loading in zip(scores.T, basis @ spectrum.image * units, strict=True):
            residuals -= np.outer(score, loading)
            sums.append(np.square(residuals).sum(axis=0))
        return np.array(sums)[self.tried.clip(max=len(basis))] + (held.leftover * units) ** 2


@dataclass(frozen=True, kw_only=True)
class PartialLeastSquares(OnComponents[PLSFit]):
    """NIPALS, with components that all the targets share."""

    kind, result, title = "pls", PLSFit, "Partial least squares"
    shares_count = True

    def _scorer(self, tried: Array) -> Scorer:
        return _EveryCount(tried)

    def _solution(
        self,
        factor: Factor,
        counts: Array | None,
        path: Path | None = None,
        notes: Sequence[Note] = (),
    ) -> Solution:
        assert counts is not None
        schema, moments, wanted = factor.schema, factor.moments, int(counts[0])
        spectrum = factor.spectrum(partial(_smallest_square, factor, wanted))
        found = _components(factor, spectrum, wanted)
        k, rank = len(found.norms), spectrum.rank
        answer, sensitivity = _answer(factor, spectrum, found, wanted)
        aliased, constants = constant_terms(moments, schema)
        notes = (*notes, *constants, *_count_notes(wanted, k, rank, sensitivity))
        details = {"k": k, "path": path, "centring": kept_centring(factor)}
        details |= _described(factor, spectrum, found)
        estimate = Estimate(
            answer, moments.variation, rank + schema.intercept, k + schema.intercept, notes, aliased
        )
        return finish(factor, estimate, details, explained=sensitivity > _UNSTABLE)


def _slopes(spectrum: Spectrum, found: Components) -> Floats:
    """With the `shares` as filters, rounding is not amplified in directions that are hardly used."""
    shares = found.shares()[:, None]
    image = found.fitted(spectrum.image) / np.where(shares > 0, shares, 1.0)
    return spectrum._replace(image=image).slopes(shares)


def _answer(
    factor: Factor, spectrum: Spectrum, found: Components, wanted: int
) -> tuple[Answer, float]:
    """The plane, and the part of its error that comes from the choice of components."""
    moments, schema = factor.moments, factor.schema
    plane, coef = plane_through_means(moments, _slopes(spectrum, found), schema)
    missed = column_norms(spectrum.image - found.fitted(spectrum.image))
    filters = np.repeat(found.shares()[:, None], len(coef), axis=1)
    answer = Answer(plane, coef, np.hypot(missed, spectrum.leftover), spectrum.error(filters))
    sizes = coefficient_sizes(coef, moments.norms, moments, schema)[:, 1:]
    changes = [
        _slopes(moved, _components(factor, moved, wanted)) - plane.slopes
        for moved in _rounded_otherwise(spectrum, moments)
    ]
    sensitivity = worst_share(_MARGIN * np.abs(changes).max(axis=0), sizes)
    return factor.assessed(answer, spectrum, filters, sensitivity), sensitivity


def _rounded_otherwise(spectrum: Spectrum, moments: Moments) -> list[Spectrum]:
    """The spectrum, moved about as far as rounding has. The components depend on y, so that a trace
    of it along a strong direction can turn them far more than any condition number says."""
    values, image = spectrum.values, spectrum.image
    reach = values[:1] / values
    if spectrum.right is None:  # They came from XXᵀ.
        blur = ROUNDING * reach**2
    else:
        blur = np.minimum(ROUNDING * reach, spectrum.rounding)
    noise = random_probe(_PROBES * (len(values) + image.size))
    noise = noise.reshape(_PROBES, len(values), 1 + image.shape[1])
    return [
        spectrum._replace(
            values=values * np.exp(blur * own[:, 0]),
            image=image + ROUNDING * moments.variation * own[:, 1:],
        )
        for own in noise
    ]


def _count_notes(wanted: int, k: int, rank: int, sensitivity: float) -> list[Note]:
    notes = []
    if k == rank < wanted:
        notes.append(Note(f"X has only {counted(rank, 'component')}, so all are used."))
    elif k < wanted:
        text = f"After {counted(k, 'component')}, X can explain no more of y, so k stops there."
        notes.append(Note(text))
    if sensitivity > _UNSTABLE:
        text = (
            f"Only about {-np.log10(sensitivity) + 0.0:.0f} digits of the coefficients are right, because "
            "a change in the data's last digit would turn these components. Use another k."
        )
        notes.append(Note(text, warns=True))
    return notes


def _described(factor: Factor, spectrum: Spectrum, found: Components) -> dict[str, object]:
    """The components in terms of the predictors, with the largest weight of each positive."""
    values, (weights, scores, norms) = spectrum.values, found
    x_weights = spectrum.among_predictors(weights)
    largest = np.abs(x_weights).argmax(axis=1) if x_weights.size else []
    signs = np.sign(x_weights[np.arange(len(norms)), largest])[:, None]
    signed = signs * scores
    loadings = signed * values / norms[:, None]
    return {
        "x_weights": signs * x_weights,
        "rotations": spectrum.among_predictors(signed / values * norms[:, None]),
        "loadings": spectrum.among_predictors(loadings),
        "y_loadings": factor.schema.by_target(signed @ spectrum.image / norms[:, None]),
        "score_norms": norms,
        "residual_values": partial(_residual_values, values, scores),
        "explained_variance_ratio": np.square(scores * (values / spectrum.total)).sum(axis=1),
    }


def _residual_values(values: Floats, scores: Floats) -> Floats:
    rest = np.diag(values) - scores.T @ (scores * values)
    return np.linalg.svdvals(rest)[: len(values) - len(scores)]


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
