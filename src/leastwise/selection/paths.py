"""Choosing α for a penalty with kinks or bounds: its path is traced in every fold, and scored."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.bounded.forms import Form, Rows, SparseRows
from leastwise.linalg.bounded.optimum import Optimum, find_optimum, form_of
from leastwise.linalg.bounded.penalty import Penalty
from leastwise.linalg.bounded.routes import traced
from leastwise.linalg.bounded.tracing import Trace, stacked
from leastwise.linalg.factor import Factor
from leastwise.rows.block import Source
from leastwise.selection.counts import place_by_rule
from leastwise.selection.folds import Folds
from leastwise.selection.forms import Makers, split_forms
from leastwise.selection.grids import default_grid
from leastwise.selection.levels import by_whole_levels
from leastwise.selection.validation import edge_warning, no_help, pooled, require_spare_row
from leastwise.support.errors import Note
from leastwise.support.threads import map_in_order

# A costly path is traced in stretches this long. It ends early once it has this many slopes, and
# has scored worse than its best for half a stretch.
_STRETCH, _MANY_SLOPES = 10, 200
_MANY_ROWS = 1000  # Wide data with more has a costly path.
_MOST_IN_FLIGHT = 16  # Folds, each of which may hold a Gram matrix.
# A path whose last tenth gained this share of its score goes on, by this many decades at a time.
_WORTHWHILE, _MORE_DECADES, _MORE_POINTS, _MOST_EXTENSIONS = 1e-3, 2, 20, 5
# Scores from a Gram matrix that are below this share of y's variance have no digits.
_LEAST_SCORE = 1e-11


class Walk(NamedTuple):
    """The path so far. Scores are shares of each target's variance."""

    alphas: Floats
    traces: list[Trace]  # On all the rows, for each target.
    fold_scores: Floats  # Shape (folds, alphas, targets).
    scores: Floats
    deviations: Floats


class Chosen(NamedTuple):
    """Each target's α and its optimum there, with the path that led to it."""

    factor: Factor
    form: Rows
    alphas: Floats
    optima: list[Optimum]
    walk: Walk | None = None
    notes: tuple[Note, ...] = ()

    @classmethod
    def given(cls, factor: Factor, penalty: Penalty, alphas: ArrayLike) -> Chosen:
        """The optima at one α, or at one for each target."""
        form, each = form_of(factor), np.full(len(factor.schema.targets), alphas)
        optima = [find_optimum(factor, penalty, t, alpha, form) for t, alpha in enumerate(each)]
        return cls(factor, form, each, optima)

    def in_units(self, scores: Floats) -> Floats:
        """Scores as mean squared errors, with a last axis of targets only if y had one."""
        with np.errstate(over="ignore"):
            variances = self.form.norms[self.form.predictors :] ** 2 / self.form.weight
            scores = self.factor.schema.by_target(scores * variances)
        scores.setflags(write=False)
        return scores


class _Leg(NamedTuple):
    """One stretch of one fold's path."""

    traces: list[Trace]
    scores: Floats
    weight: float


class _Walker:
    """Traces stretch after stretch, each from where the last one ended in the same fold."""

    def __init__(
        self, form: Rows, makers: Callable[[], Makers], penalty: Penalty, equal_folds: bool
    ) -> None:
        self.form, self.makers, self.penalty, self.equal_folds = form, makers, penalty, equal_folds
        self.targets = range(len(form.norms) - form.predictors)
        self.alphas = np.empty(0)
        self.stretches: list[list[_Leg]] = []  # Each is led by the leg on all the rows.

    def _leg(self, alphas: Floats, place: int, makers: tuple[Callable[[], Form], ...]) -> _Leg:
        training, *held = (make() for make in makers)
        count, traces, scores = training.predictors, [], np.zeros((len(alphas), len(self.targets)))
        for t in self.targets:
            start = self.stretches[-1][place].traces[t].last(count) if self.stretches else None
            trace = traced(training, self.penalty.rates(training, t), t, alphas, start)
            if held:
                unit = training.norms[count + t] / self.form.norms[count + t]
                squares = training.held_out_squares(held[0], t, *trace) * unit**2
                scores[:, t] = squares * (self.form.weight / held[0].weight)
                trace = trace._replace(slopes=trace.slopes[-1:].copy())
            traces.append(trace)
        return _Leg(traces, scores, held[0].weight if held else 0.0)

    def extend(self, alphas: Floats) -> Walk:
        """The path, with some smaller values of α added."""
        jobs = enumerate(chain([(lambda: self.form,)], self.makers()))
        legs = list(map_in_order(lambda job: self._leg(alphas, *job), jobs, most=_MOST_IN_FLIGHT))
        self.stretches.append(legs)
        self.alphas = np.append(self.alphas, alphas)
        means = np.hstack([[leg.scores for leg in own[1:]] for own in self.stretches])
        weights = np.array([1.0 if self.equal_folds else leg.weight for leg in legs[1:]])
        traces = [stacked([own[0].traces[t] for own in self.stretches]) for t in self.targets]
        return Walk(self.alphas, traces, means, *pooled(means, weights))


def _is_overfitting(walk: Walk) -> bool:
    """Whether every target's path is long past its best, and has grown costly."""
    best = walk.scores.argmin(axis=0)
    slopes = max(int(np.count_nonzero(trace.slopes[-1])) for trace in walk.traces)
    risen = walk.scores[-1] > walk.scores.min(axis=0) * (1 + _WORTHWHILE)
    return slopes > _MANY_SLOPES and bool((risen & (best < len(walk.alphas) - _STRETCH // 2)).all())


def _is_improving(walk: Walk) -> bool:
    """Whether some target's score is still falling at the end of the path."""
    last, earlier = walk.scores[-1], walk.scores[-1 - max(len(walk.alphas) // 10, 1)]
    falling = (last == walk.scores.min(axis=0)) & (earlier > last * (1 + _WORTHWHILE))
    return bool((falling & (last > _LEAST_SCORE)).any())


class PathSearch(NamedTuple):
    """A search among the `listed` values of α or, with none, along the whole path. With
    `equal_folds`, a small fold's score counts as much as a large one's."""

    penalty: Penalty
    listed: tuple[float, ...]
    folds: Folds
    rule: str = "stable"
    equal_folds: bool = False

    def run(self, source: Source) -> Chosen:
        source, folds, method = by_whole_levels(source, self.folds)
        factor, form, makers = split_forms(source, folds)
        require_spare_row(factor)
        walker = _Walker(form, makers, self.penalty, self.equal_folds)
        if self.listed:
            walk = walker.extend(np.unique(self.listed)[::-1])
        else:
            walk = self._whole_path(walker, factor.moments.tally.rows)
        places = np.array(
            [
                place_by_rule(walk.scores[:, t], walk.deviations[:, :, t], self.rule)
                for t in walker.targets
            ]
        )
        optima = []
        for t, (place, trace) in enumerate(zip(places.tolist(), walk.traces, strict=True)):
            start = trace._replace(slopes=trace.slopes[: place + 1]).last(form.predictors)
            optima.append(find_optimum(factor, self.penalty, t, walk.alphas[place], form, start))
        notes = tuple(self._notes(walk, places, method))
        return Chosen(factor, form, walk.alphas[places], optima, walk, notes)

    def _whole_path(self, walker: _Walker, rows: int) -> Walk:
        form = walker.form
        grid = default_grid(form, [self.penalty.rates(form, t) for t in walker.targets], rows)
        wide = rows < form.predictors
        costly = isinstance(form, SparseRows) or (
            wide and (rows > _MANY_ROWS or self.penalty.squared.any())
        )
        stretch = _STRETCH if costly else len(grid)
        for first in range(0, len(grid), stretch):
            walk = walker.extend(grid[first : first + stretch])
            if _is_overfitting(walk):
                return walk
        for _ in range(_MOST_EXTENSIONS):
            if not _is_improving(walk):
                break
            lower = np.logspace(0, -_MORE_DECADES, _MORE_POINTS + 1)[1:]
            walk = walker.extend(walk.alphas[-1] * lower)
        return walk

    def _notes(self, walk: Walk, places: Array, method: str) -> list[Note]:
        if len(walk.alphas) == 1:
            return []
        how = ", as the largest within one standard error of the best" if self.rule == "1se" else ""
        notes = [Note(f"alpha was chosen by {method}{how}.")]
        largest = [trace for trace, at in zip(walk.traces, places, strict=True) if at == 0]
        if self.listed and any(trace.slopes[0].any() for trace in largest):
            notes.append(edge_warning("largest"))
        elif largest and walk.scores.any():
            notes.append(no_help("The penalised terms do not help", len(places)))
        if len(walk.alphas) - 1 in places and walk.alphas[-1] > 0:
            lightest = no_help("Shrinking does not help", len(places))
            notes.append(edge_warning("smallest") if self.listed else lightest)
        return notes
