"""Scoring any path of filtered fits by how each predicts held-out rows."""

from collections.abc import Callable
from typing import Annotated, NamedTuple, Protocol

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.factor import Factor, factor_of
from leastwise.linalg.penalised import Filters
from leastwise.linalg.spectrum import Spectrum
from leastwise.rows.fields import read_only, shape
from leastwise.rows.moments import Moments
from leastwise.selection.folds import MOST_AT_ONCE, WORTH_A_THREAD, Splits
from leastwise.support.errors import InputError, Note
from leastwise.support.threads import map_in_order

# Scores need far fewer digits than coefficients, so XXᵀ may resolve smaller values for them.
SCORE_RESOLUTION = 1e-9


class Path(NamedTuple):
    """The candidates that were tried, and each one's weighted mean squared held-out error."""

    candidates: Annotated[Array, shape("candidates"), read_only]
    scores: Annotated[Floats, shape("candidates", "targets?"), read_only]


def require_spare_row(factor: Factor) -> None:
    """Refuse data that has no row to spare."""
    if factor.moments.tally.nobs <= factor.schema.intercept:
        raise InputError("One row is too few to choose alpha. Give `alpha`, or more rows.")


def edge_warning(side: str) -> Note:
    """For a choice of the "smallest" or the "largest" α in the user's list."""
    advice = "A better one may lie beyond it: extend the list, or give none."
    return Note(f"The best alpha is the {side} of those given. {advice}", warns=True)


def no_help(subject: str, targets: int) -> Note:
    """For a choice at an end of the whole range. The `subject` comes with its verb."""
    return Note(f"{subject} to predict held-out rows{' of some targets' if targets > 1 else ''}.")


def target_units(whole: Moments) -> Floats:
    """What scores' residuals are multiplied by, so that their squares stay in range."""
    variation = whole.variation
    return 1 / np.where(variation > 0, variation, 1.0)


def held_rows(training: Moments, held: Moments) -> Floats:
    """Rows of [X y] whose squared residuals from any plane through the training means add up to
    those of the held-out rows, but for `held.leftover`."""
    gap = (held.origin - training.origin) + (held.mean - training.mean)
    return np.vstack([held.factor, np.sqrt(held.tally.weight) * gap])


class Scorer(Protocol):
    """Any path of fits that can be made from moments."""

    def errors(self, whole: Factor, training: Moments, held: Moments) -> Floats:
        """Σ w·r² over the held-out rows, shape (candidates, targets), in `target_units`."""


class Candidates(NamedTuple):
    """A path of fits. `smallest` gives the least square that any of them divides by."""

    values: Array
    filters: Filters
    smallest: Callable[[Spectrum], float]

    def errors(self, whole: Factor, training: Moments, held: Moments) -> Floats:
        """Σ w·r² over the held-out rows, shape (candidates, targets), in `target_units`. Centring
        and scaling are the training rows' own."""
        factor = factor_of(training, whole.schema, whole.standardize)
        units = target_units(whole.moments)
        spectrum = factor.spectrum(self.smallest, SCORE_RESOLUTION)
        filters, count = self.filters(spectrum.values, self.values), held.predictors
        rows = held_rows(training, held)
        scores, actual = spectrum.scores(rows[:, :count]), rows[:, count:] * units
        sums = [
            np.square((scores * image) @ filters - target[:, None]).sum(axis=0)
            for image, target in zip((spectrum.image * units).T, actual.T, strict=True)
        ]
        return np.array(sums).T + (held.leftover * units) ** 2


def cross_validate(
    candidates: Scorer, whole: Factor, splits: Splits, spreads: Floats | None
) -> tuple[Floats, Floats]:
    """Each candidate's mean squared held-out error over the target's own variance, and each
    fold's deviation from it, scaled so that their norm over folds is its standard error."""

    def scored(split: tuple[Moments, Moments]) -> tuple[Floats, float]:
        return candidates.errors(whole, *split), split[1].tally.weight / whole.moments.tally.weight

    large = len(whole.moments.factor) >= WORTH_A_THREAD
    each = map_in_order(scored, splits, MOST_AT_ONCE) if large else map(scored, splits)
    sums, weights = zip(*each, strict=True)
    shares = np.array(weights)[:, None, None]
    if spreads is None:
        means = np.array(sums) / shares
    else:  # Every split counts equally. One whose y is constant favours no candidate.
        sizes = np.where(spreads > 0, spreads * target_units(whole.moments), np.inf)
        means, shares = np.array(sums) / sizes[:, None] ** 2, np.ones_like(shares)
    return pooled(means, shares)


def pooled(means: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted mean of the folds' scores, and each one's scaled deviation from it."""
    shares = (weights / weights.sum()).reshape(-1, 1, 1)
    scores = (shares * means).sum(axis=0)
    return scores, (means - scores) * np.sqrt(shares / max(len(means) - 1, 1))


def path_of(candidates: Array, scores: Floats, variation: Floats, whole: Factor) -> Path:
    """The path in the targets' own units."""
    with np.errstate(over="ignore"):
        scores = scores * (variation**2 / whole.moments.tally.weight)
    path = Path(candidates, whole.schema.by_target(scores))
    for array in path:
        array.setflags(write=False)
    return path
