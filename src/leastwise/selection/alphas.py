"""Choosing a penalty α: where to look, how to score, and the minimum between the values tried."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from leastwise.kernels.arrays import Floats
from leastwise.linalg.factor import Factor
from leastwise.linalg.implicit import ImplicitFactor
from leastwise.linalg.iterative import needs_iteration
from leastwise.linalg.penalised import Filters
from leastwise.linalg.spectrum import Spectrum
from leastwise.linalg.summary import summarise
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Source
from leastwise.rows.moments import Moments, column_norms
from leastwise.selection.folds import Folds
from leastwise.selection.iterated import iterated_scores
from leastwise.selection.leaveoneout import leave_one_out
from leastwise.selection.levels import by_whole_levels, split_apart
from leastwise.selection.validation import (
    SCORE_RESOLUTION,
    Candidates,
    Path,
    cross_validate,
    edge_warning,
    no_help,
    path_of,
    require_spare_row,
)
from leastwise.support.errors import InputError, Note
lazy from leastwise.selection.effects import leverage_notes

# The default range runs this far past the squared singular values, where filters stop changing.
_MARGIN = 1e4
# A very clean signal wants less still, down to this share of the smallest square.
_LEAST_SHARE = 1e-12
# Scores are analytic in log α, so a polynomial through this many points, this close, finds their
# minimum to about four digits.
_POINTS_PER_DECADE, _STENCIL = 5, 11
# Leave-one-out needs every row's leverage, which iteration does not give.
_FOLDS_FOR_ITERATION = Folds(5)


class Choice(NamedTuple):
    """Each target's α, and what was found on the way."""

    alphas: Floats
    factor: Factor
    spectrum: Spectrum | None = None
    path: Path | None = None
    notes: tuple[Note, ...] = ()


class Search(NamedTuple):
    """A search among the `listed` penalties or, with none, all: by `folds`, or by leave-one-out.
    If `shared`, one α is chosen for all the targets, by their summed errors."""

    filters: Filters
    listed: tuple[float, ...]
    folds: Folds | None
    standardize: bool
    shared: bool

    def run(self, source: Source) -> Choice:
        if needs_iteration(source.schema):
            return self._replace(folds=self.folds or _FOLDS_FOR_ITERATION)._iterated(source)
        if self.folds is None:
            factor, splits = summarise(source, self.standardize, with_residual=True), None
        else:
            dealt, folds, described = by_whole_levels(source, self.folds)
            factor, splits = split_apart(dealt, folds, self.standardize)
        moments, spreads = factor.moments, None if self.folds is None else self.folds.spreads
        require_spare_row(factor)

        def tried(spectrum: Spectrum) -> Floats:
            return np.array(
                self.listed or _default_range(spectrum, moments, factor.schema.intercept)
            )

        spectrum = factor.spectrum(lambda s: _smallest_square(s, tried(s)), SCORE_RESOLUTION)
        values, variation = tried(spectrum), moments.variation
        if splits is None:
            scores = leave_one_out(self._candidates(values), factor, spectrum)
        else:
            scores, _ = cross_validate(self._candidates(values), factor, splits, spreads)
        alphas = self._best(
            values, scores, variation if spreads is None else np.ones_like(variation)
        )
        if splits is None and len(alphas) == 1 and alphas[0] not in values:
            place = int(np.searchsorted(values, alphas[0]))
            scores = np.insert(
                scores, place, leave_one_out(self._candidates(alphas), factor, spectrum), 0
            )
            values = np.insert(values, place, alphas[0])
        notes = self._notes(
            alphas, values, informative=bool(len(spectrum.values) and variation.all())
        )
        if notes and (dummies := absorbed_by(source).dummies):
            if splits is None:
                notes += leverage_notes(dummies)
            else:
                notes = Note(f"alpha was chosen by {described}."), *notes[1:]
        return Choice(alphas, factor, spectrum, path_of(values, scores, variation, factor), notes)

    def _iterated(self, source: Source) -> Choice:
        assert self.folds is not None
        factor, ones = ImplicitFactor(source, self.standardize), np.ones(len(source.schema.targets))
        values, scores = iterated_scores(factor.system, source, self.folds, self.listed)
        alphas, path = self._best(values, scores, ones), path_of(values, scores, ones, factor)
        return Choice(alphas, factor, None, path, self._notes(alphas, values, informative=True))

    def _candidates(self, alphas: Floats) -> Candidates:
        return Candidates(alphas, self.filters, partial(_smallest_square, alphas=alphas))

    def _best(self, candidates: Floats, scores: Floats, units: Floats) -> Floats:
        """Each target's α. Its scores are in the square of its unit."""
        if self.shared and units.any():
            summed = scores @ (units / units.max()) ** 2
            scores = np.broadcast_to(summed[:, None], scores.shape)
        if self.listed:
            return candidates[scores.argmin(axis=0)]
        return np.array([_interpolated_minimum(candidates, column) for column in scores.T])

    def _notes(self, alphas: Floats, tried: Floats, informative: bool) -> tuple[Note, ...]:
        if len(self.listed) == 1:
            return ()
        notes = [Note(f"alpha was chosen by {self.folds or 'leave-one-out cross-validation'}.")]
        low, high = tried.min(), tried.max()
        edges = [
            (low, "smallest", "Shrinking does not help"),
            (high, "largest", "The predictors do not help"),
        ]
        for edge, side, meaning in edges:
            if informative and low < high and edge > 0 and edge in alphas:
                notes.append(edge_warning(side) if self.listed else no_help(meaning, len(alphas)))
        return tuple(notes)


def _default_range(spectrum: Spectrum, moments: Moments, intercept: bool) -> Floats:
    """Evenly spaced in log α, over all the range in which α makes a difference."""
    values = spectrum.values
    if not len(values):
        return np.ones(1)
    low, high = 2 * np.log10([values[-1], values[0]]) + np.log10([1 / _MARGIN, _MARGIN])
    # The best α is near σ²/w², which many rows put far below every s². Only spare rows show σ.
    slopes = column_norms(spectrum.image * (values[-1] / values[:, None]))
    if (informative := slopes > 0).any() and moments.tally.nobs > len(values) + intercept:
        ratio = (
            spectrum.leftover[informative] / slopes[informative]
        ).min() ** 2 / moments.tally.nobs
        low = min(low, 2 * math.log10(values[-1]) + math.log10(max(ratio / 100, _LEAST_SHARE)))
    if low < -300 or high > 300:
        raise InputError(
            "In these units the best alpha may lie beyond the range of float64. Rescale X, or "
            "pass standardize=True."
        )
    return np.logspace(low, high, max(math.ceil((high - low) * _POINTS_PER_DECADE), _STENCIL))


def _smallest_square(spectrum: Spectrum, alphas: Floats) -> float:
    """The least s² + α that a fit divides by."""
    return min(float(spectrum.values.min(initial=np.inf)), 1e150) ** 2 + alphas.min()


def _interpolated_minimum(candidates: Floats, scores: Floats) -> float:
    best = int(scores.argmin())
    if best in (0, len(scores) - 1):
        return float(candidates[best])
    # A coarse grid supports a parabola.
    count = _STENCIL if candidates[1] / candidates[0] < 2 else 3
    first = min(max(best - count // 2, 0), len(scores) - count)
    near = np.arange(first, first + count)
    curve = Chebyshev.fit(near - best, scores[near] - scores[best], count - 1)
    turns = curve.deriv().roots()
    steps = np.append(turns.real[(turns.imag == 0) & (np.abs(turns) < 1)], 0.0)
    return float(candidates[best] * (candidates[1] / candidates[0]) ** steps[curve(steps).argmin()])
