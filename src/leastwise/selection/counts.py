"""Choosing a number of components, where a larger one is a more complex fit."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.factor import Factor, factor_of
from leastwise.rows.moments import Moments
from leastwise.selection.folds import Folds, Splits
from leastwise.selection.validation import (
    Path,
    cross_validate,
    held_rows,
    path_of,
    target_units,
)
from leastwise.support.errors import Note

RULES = ("stable", "min", "1se")
# This many candidates that score this much worse than an earlier one make a hump. Overfitting has
# set in there, so a dip beyond it is luck unless it is deeper by this many standard errors.
_HUMP_WIDTH, _HUMP_HEIGHT, _CONVINCING = 10, 1.25, 3.0
# Every k past the training rows' rank scores the same, to within this share.
_SAME_SCORE = 1e-9


# From a factor, a number of its components and some centred rows of X: the rows' unit scores, and
# a row for each component with the targets' parts along it.
type Placer = Callable[[Factor, int, Floats], tuple[Floats, Floats]]


class _EveryCount(NamedTuple):
    """Scores each number of components that is `tried`, from one fit to the training rows."""

    place: Placer
    tried: Array

    def errors(self, whole: Factor, training: Moments, held: Moments) -> Floats:
        factor = factor_of(training, whole.schema, whole.standardize)
        rows, units = held_rows(training, held), target_units(whole.moments)
        scores, parts = self.place(factor, int(self.tried[-1]), rows[:, : held.predictors])
        sums = _by_count(scores, parts * units, rows[:, held.predictors :] * units)
        return sums[self.tried.clip(max=len(parts))] + (held.leftover * units) ** 2


def _by_count(scores: Floats, loadings: Floats, actual: Floats) -> Floats:
    """Each target's squared errors with no component, with one, and so on."""
    sums = np.empty((1 + len(loadings), actual.shape[1]))
    sums[0] = np.square(actual).sum(axis=0)
    for t, target in enumerate(actual.T):
        missed = (scores * loadings[:, t]).cumsum(axis=1) - target[:, None]
        sums[1:, t] = np.einsum("ij,ij->j", missed, missed)
    return sums


def _stable_minimum(scores: Floats, deviations: Floats) -> int:
    """The place of the best score, passing over any dip that lies beyond a hump and may be luck."""
    best = int(scores.argmin())
    _, records = np.unique(np.minimum.accumulate(scores), return_index=True)
    for record, following in pairwise(records[::-1].tolist()):
        worse = scores[record:following] > _HUMP_HEIGHT * scores[record]
        if np.count_nonzero(worse) >= _HUMP_WIDTH:
            error = np.linalg.norm(deviations[:, record] - deviations[:, best])
            if scores[record] - scores[best] <= _CONVINCING * error:
                return record
    return best


def place_by_rule(scores: Floats, deviations: Floats, rule: str) -> int:
    """The place of one target's choice among candidates that run from simple to complex."""
    best = int(scores.argmin()) if rule == "min" else _stable_minimum(scores, deviations)
    limit = scores[best] * (1 + _SAME_SCORE)
    if rule == "1se":
        limit += np.linalg.norm(deviations[:, best])
    return int((scores <= limit).argmax())


def choose_counts(
    place: Placer,
    listed: tuple[int, ...],
    rule: str,
    folds: Folds,
    factor: Factor,
    splits: Splits,
    shared: bool,
) -> tuple[Array, Path, list[Note]]:
    """Each target's k, among those `listed` or, with none, among all. A `shared` k is chosen
    by the mean of their scores."""
    moments = factor.moments
    most = min(moments.predictors, moments.tally.rows - factor.schema.intercept)
    tried = np.unique(listed) if listed else np.arange(min(most, 1), most + 1)
    own, deviations = cross_validate(_EveryCount(place, tried), factor, splits, None)
    scores = own
    if shared:
        scores, deviations = (values.mean(axis=-1, keepdims=True) for values in (own, deviations))
    targets = range(scores.shape[1])
    places = [place_by_rule(scores[:, t], deviations[:, :, t], rule) for t in targets]
    counts, how = np.full(own.shape[1], tried[places]), ""
    if rule == "1se":
        how = ", as the fewest within one standard error of the best"
    elif (scores[places, targets] > scores.min(axis=0) * (1 + _SAME_SCORE)).any():
        how = ". A larger k scored better, but beyond many bad ones and by no more than chance"
    notes = [Note(f"k was chosen by {folds}{how}.")] if len(tried) > 1 else []
    if len(listed) > 1 and tried[-1] in counts and tried[-1] < most:
        notes.append(Note("The best k is the largest of those given. Try larger ones.", True))
    return counts, path_of(tried, own, moments.variation, factor), notes
