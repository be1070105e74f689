"""Principal components regression: filter factors of one on the first k components, else zero."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from leastwise.errors import InputError, counted
from leastwise.passes.block import Array, Floats, Schema, Source
from leastwise.passes.moments import Moments, column_norms
from leastwise.solvers.accuracy import Answer, centre_of, with_intercept
from leastwise.solvers.aliasing import constant_terms
from leastwise.solvers.conditioning import ROUNDING, Inverse
from leastwise.solvers.constant import centred_variation_if_wide
from leastwise.solvers.folds import Folds, Path, cross_validate, path_of, split
from leastwise.solvers.measure import extend, measure
from leastwise.solvers.planes import plane_through_means
from leastwise.solvers.solution import Note, Solution, Spec, accuracy_notes
from leastwise.solvers.spectrum import (
    Spectrum,
    column_scales,
    components,
    leading_spectrum,
    padded,
    spectra,
    spectrum_of,
)

RULES = ("stable", "min", "1se")
# This many candidates that score this much worse than an earlier one make a hump. Overfitting has
# set in there, so a dip beyond it is luck unless it is deeper by this many standard errors.
_HUMP_WIDTH, _HUMP_HEIGHT, _CONVINCING = 10, 1.25, 3.0
# Singular values this close, relatively, leave their components undetermined.
_TIE = 1e-9
# Every k past the training rows' rank scores the same, to within this share.
_SAME_SCORE = 1e-9
# Rounding is relative to the largest component until sizes differ enough for Jacobi's SVD.
_FARTHEST_REACH = 1e3


def pcr_filters(values: Floats, counts: Array) -> Floats:
    """f, shape (rank, counts)."""
    return (np.arange(len(values))[:, None] < counts).astype(np.float64)


def _smallest_square(values: Floats, count: int) -> float:
    """The last squared singular value that is used, or zero if there are too few."""
    return (
        min(float(values[max(count, 1) - 1]), 1e150) ** 2 if max(count, 1) <= len(values) else 0.0
    )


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


def _choose(scores: Floats, deviations: Floats, rule: str) -> int:
    """The place of one target's k among the candidates."""
    best = int(scores.argmin()) if rule == "min" else _stable_minimum(scores, deviations)
    limit = scores[best] * (1 + _SAME_SCORE)
    if rule == "1se":
        limit += np.linalg.norm(deviations[:, best])
    return int((scores <= limit).argmax())


@dataclass(frozen=True)
class PrincipalComponents(Spec):
    """k is the one of `counts`, or the fewest that explain `variance`, or is chosen by `folds`
    among `counts` or, with none, among all."""

    known_noise: bool = False
    counts: tuple[int, ...] = ()
    variance: float | None = None
    folds: Folds | None = None
    rule: str = "stable"
    standardize: bool = False
    inference = "none"
    headline = ("k",)

    @property
    def title(self) -> str:
        return "Principal components regression"

    def solve(self, source: Source) -> Solution:
        schema = source.schema
        if self.counts and max(self.counts) > len(schema.predictors):
            raise InputError(
                f"k={max(self.counts)} is more than the {counted(len(schema.predictors), 'predictor')}. "
                "Ask for fewer components."
            )
        if self.folds is None:
            counts = np.full(len(schema.targets), self.counts) if self.counts else None
            return self._solution(*measure(source, with_residual=True), schema, counts)
        moments, splits = split(source, self.folds)
        most = min(moments.predictors, moments.tally.rows - schema.intercept)
        candidates = np.unique(self.counts) if self.counts else np.arange(min(most, 1), most + 1)
        filters = partial(pcr_filters, counts=candidates)

        def smallest(values: Floats) -> float:
            return _smallest_square(values, min(candidates[-1], len(values)))

        scores, deviations = cross_validate(
            moments, splits, schema, self.standardize, filters, smallest
        )
        targets = range(len(schema.targets))
        places = [_choose(scores[:, t], deviations[:, :, t], self.rule) for t in targets]
        counts, how = candidates[places], ""
        if self.rule == "1se":
            how = ", as the fewest within one standard error of the best"
        elif (scores[places, targets] > scores.min(axis=0) * (1 + _SAME_SCORE)).any():
            how = ". A larger k scored better, but beyond many bad ones and by no more than chance"
        notes = [Note(f"k was chosen by {self.folds}{how}.")] if len(candidates) > 1 else []
        if len(self.counts) > 1 and candidates[-1] in counts and candidates[-1] < most:
            notes.append(Note("The best k is the largest of those given. Try larger ones.", True))
        return self._solution(
            moments, None, schema, counts, path_of(candidates, scores, moments, schema), notes
        )

    def update(self, earlier: Solution, source: Source) -> Solution:
        # A k that was asked for, but that the first rows could not supply, still stands.
        counts = np.atleast_1d(earlier.details["k"])
        counts = np.full_like(counts, self.counts[0]) if len(self.counts) == 1 else counts
        return self._solution(extend(earlier.moments, source), None, source.schema, counts)

    def _by_variance(self, values: Floats) -> int:
        assert self.variance is not None
        if self.variance == 1 or not len(values):
            return len(values)
        explained = np.cumsum((values / values[0]) ** 2)
        return int(np.searchsorted(explained, self.variance * explained[-1])) + 1

    def _solution(
        self,
        moments: Moments,
        inverse: Inverse | None,
        schema: Schema,
        wanted: Array | None,
        path: Path | None = None,
        notes: list[Note] | None = None,
    ) -> Solution:
        tally, notes = moments.tally, notes or []
        scales, shape = column_scales(moments, self.standardize), (tally.rows, moments.predictors)
        few = (
            None
            if wanted is None
            else leading_spectrum(moments, inverse, schema, scales, int(wanted.max()))
        )
        for spectrum in [few] if few else spectra(moments, inverse, schema, scales):
            values = spectrum.values
            counts = (
                np.full(len(schema.targets), self._by_variance(values))
                if wanted is None
                else wanted
            )
            if spectrum.resolves(_smallest_square(values, counts.max())):
                break
        if counts.max() > len(values):
            notes.append(Note(f"X has only {counted(len(values), 'component')}, so all are used."))
            counts = np.minimum(counts, len(values))
        filters, most = pcr_filters(values, counts), int(counts.max())
        error, ties = _separation(spectrum, counts)
        error = max(error, spectrum.error(filters), few.rounding if few else 0.0)
        aliased, constants = constant_terms(moments, schema)
        plane, coef = plane_through_means(moments, spectrum.slopes(filters), schema)
        with np.errstate(all="ignore"):
            moved = spectrum.intercept_error(error, centre_of(moments, schema), plane.slopes, most)
        error = with_intercept(error, coef, moments, schema, moved)
        residual = spectrum.residual(filters)
        if spectrum.reduced is not None:
            problem = spectrum.as_problem(filters.max(axis=1)[:, None], moments, schema, 0.0)
            error = max(error, problem.estimated(Answer(plane, coef, residual, error)).error)
        spread = math.hypot(*(column_norms(moments.triangle) / scales if few else values))
        with np.errstate(over="ignore"):
            variances = (
                values[:most] ** 2
                / tally.weight
                * tally.nobs
                / max(tally.nobs - schema.intercept, 1)
            )
        details = {
            "k": schema.by_target(counts),
            "path": path,
            "singular_values": partial(_all_values, moments, schema, scales)
            if few
            else padded(values, *shape),
            "filter_factors": schema.by_target(padded(filters, *shape)),
            "components": components(spectrum, most),
            "explained_variance": variances,
            "explained_variance_ratio": (values[:most] / spread) ** 2,
        }
        rank = (moments.predictors if few else len(values)) + schema.intercept
        return Solution(
            plane=plane,
            coef=coef,
            tally=tally,
            residual=residual,
            variation=moments.variation,
            rank=rank,
            parameters=counts + schema.intercept,
            error=error,
            uncertainty=None,
            moments=moments if moments.row_roots is None else None,
            notes=(*notes, *constants, *(ties or accuracy_notes(error))),
            aliased=aliased,
            details=details,
            centred=centred_variation_if_wide(moments, schema.intercept, rank),
        )


def _all_values(moments: Moments, schema: Schema, scales: Floats) -> Floats:
    values = spectrum_of(moments, None, schema, scales).values
    return padded(values, moments.tally.rows, moments.predictors)


def _separation(spectrum: Spectrum, counts: Array) -> tuple[float, list[Note]]:
    """The error from telling component k from the next, and a warning if they tie."""
    values = spectrum.values
    cuts = np.unique(counts[(counts > 0) & (counts < len(values))])
    gap = float((1 - values[cuts] / values[cuts - 1]).min(initial=1.0))
    text = (
        "The last component used and the first left out have the same variance, so the choice "
        "between them is arbitrary. Use another k."
    )
    reach = float((values[:1, None] / values[cuts - 1]).max(initial=1.0))
    return min(ROUNDING * min(reach, _FARTHEST_REACH) / max(gap, ROUNDING), 1.0), [
        Note(text, warns=True)
    ] * (gap < _TIE)
