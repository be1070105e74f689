"""Whether each residual e follows the one before it, l, which is zero where there is none."""

import math
from collections.abc import Iterator
from functools import partial, reduce
from itertools import starmap
from operator import add
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.effects import effects_in
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import whole_labels
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.checks.subject import Finding, Residuals, Subject, tested, undefined
from leastwise.results.distributions import chi2_tail
from leastwise.results.prediction import one_copy_weights
from leastwise.results.statistics import Statistics
from leastwise.rows.absorbed import absorbed_by
from leastwise.rows.block import Block, Pass, by_field
from leastwise.rows.clock import clock_of, instants_in, is_dated
from leastwise.rows.panel import chunks

# If the predictors leave less than this share of l's sum of squares, they explain all of it.
_EXPLAINED = 1e-10
_NO_SUM = 1e-7  # Of a unit's residuals, next to their size.
# Wooldridge's statistic is at most the number of units, so with fewer it could never fail.
_FEWEST_UNITS = 4


class Pairs(NamedTuple):
    """Sums over the rows that have one before them."""

    steps: float  # Σ (e - l)²
    squares: float  # Σ l²
    products: Floats  # Σ l·(e, z), for the row's weighted and whitened terms z.
    shared: float  # Σ z·z of the two rows, which the fit takes from Σ e·l. Only without `time`.


_plus = by_field()


class Stretch(NamedTuple):
    """Neighbouring rows: their pairs, and the (e, z) of the first and the last, if there are any."""

    pairs: Pairs
    first: Floats
    last: Floats


def _pairs(rows: Floats, before: Floats, times: Floats | float = 1.0) -> Pairs:
    """`rows` holds each row's (e, z) as a column, and `before` that of the one before it, or only its
    e. Each pair comes `times` times."""
    return Pairs(
        float(np.sum(times * (rows[0] - before[0]) ** 2)),
        float(np.sum(times * before[0] ** 2)),
        rows @ (times * before[0]),
        float(np.sum(times * np.einsum("ij,ij->j", rows[1 : len(before)], before[1:]))),
    )


def _merge_stretches(earlier: Stretch, later: Stretch) -> Stretch:
    if not (earlier.last.size and later.first.size):
        return later if later.first.size else earlier
    seam = _pairs(later.first, earlier.last)
    return Stretch(_plus(_plus(earlier.pairs, later.pairs), seam), earlier.first, later.last)


def _scored(
    block: Block, residuals: Residuals, errors: Uncertainty
) -> Iterator[tuple[Array, Floats, Floats]]:
    """For the fitted rows of each chunk: their places, their (e, z) and their copies."""
    values, copies = residuals.weighted(block)
    for rows, weights, columns in chunks(block, centre=(errors.origin, errors.mean)):
        used = np.flatnonzero(weights > 0)
        places = rows.start + used
        terms = errors.whiten(1.0, columns[: len(errors.inverse.root), used])
        terms *= np.sqrt(weights[used] / copies[places])
        yield places, np.vstack([values[places], terms]), copies[places]


def _read_stretch(block: Block, residuals: Residuals, errors: Uncertainty) -> Stretch:
    def stretch(rows: Floats, copies: Floats) -> Stretch:
        among_copies = _pairs(rows, rows, copies - 1)
        pairs = _plus(_pairs(rows[:, 1:], rows[:, :-1]), among_copies)
        return Stretch(pairs, rows[:, :1].copy(), rows[:, -1:].copy())

    return reduce(_merge_stretches, (stretch(*c[1:]) for c in _scored(block, residuals, errors)))


class Stamps(NamedTuple):
    """When rows were seen, and in which unit of a panel."""

    panels: Array
    instants: Array

    @classmethod
    def of(cls, block: Block, places: Array) -> Stamps:
        instants = instants_in(block)
        assert instants is not None
        panels = whole_labels(block.groupings.get("panel", np.zeros(block.rows)))
        return cls(panels[places], instants[places])

    def numbered(self, distinct: Stamps) -> Array:
        """A number for each row that sorts by unit and then by time."""
        units, times = map(np.searchsorted, distinct, self, strict=True)
        return units * len(distinct.instants) + times


def _read_timed(block: Block, residuals: Residuals) -> list[tuple]:
    """The fitted rows' panels, instants, √weight · residual and weight · residual, and whether the
    instants are dates."""
    values, copies = residuals.weighted(block)
    used = np.flatnonzero(copies)
    pulls = values[used] * np.sqrt(one_copy_weights(block)[used]) * copies[used]
    dated = np.full(len(used), is_dated(block.groupings))
    return [(*Stamps.of(block, used), values[used], pulls, dated)]


def _timed(subject: Subject) -> Iterator[Array]:
    parts = subject.source.run(Pass(partial(_read_timed, residuals=subject.residuals), add))
    return map(np.concatenate, zip(*parts, strict=True))


def _read_lagged(
    block: Block,
    residuals: Residuals,
    errors: Uncertainty,
    distinct: Stamps,
    numbers: Array,
    before: Floats,
) -> Pairs:
    def pairs(places: Array, rows: Floats, _: Floats) -> Pairs:
        own = before[np.searchsorted(numbers, Stamps.of(block, places).numbered(distinct))]
        return _pairs(rows[:, ~np.isnan(own)], own[None, ~np.isnan(own)])

    return reduce(_plus, starmap(pairs, _scored(block, residuals, errors)))


class _Timeline(NamedTuple):
    """The residuals in order of unit and time, and whether each but the first `follows` by one step."""

    distinct: Stamps
    numbers: Array
    panels: Array
    values: Floats
    follows: Array


def _timeline(subject: Subject) -> _Timeline | Finding:
    fit, (panels, instants, values, _, dated) = subject.fit, _timed(subject)
    distinct = Stamps(np.unique(panels, sorted=True), np.unique(instants, sorted=True))
    numbers, order = np.unique(Stamps(panels, instants).numbered(distinct), return_index=True)
    if len(numbers) < fit.nobs:
        if "panel" in fit.usage.options:
            return undefined("several rows of one `panel` share a time")
        return undefined("several rows share a time, and the fit has no `panel` to tell them apart")
    clock = clock_of(distinct.instants, bool(dated[0]))
    steps = numbers if clock is None else clock.steps(instants[order])
    follows = (panels[order[1:]] == panels[order[:-1]]) & (np.diff(steps) == 1)
    if not follows.any():
        return undefined("no row is one step of time after another")
    return _Timeline(distinct, numbers, panels[order], values[order], follows)


def _pairs_in_time(subject: Subject) -> Pairs | Finding:
    """Each row with that of its unit one step earlier. Only the residuals are gathered, and a
    second pass brings them to the rows."""
    if isinstance(timeline := _timeline(subject), Finding):
        return timeline
    (_, errors, source, residuals), (distinct, numbers, _, values, follows) = subject, timeline
    before = np.append(np.nan, np.where(follows, values[:-1], np.nan))
    lags: dict[str, Any] = {"distinct": distinct, "numbers": numbers, "before": before}
    reader = partial(_read_lagged, residuals=residuals, errors=errors, **lags)
    return source.run(Pass(reader, _plus))


def has_unit_levels(subject: Subject) -> bool:
    """Whether each of several units has its own level, as from `| firm` or `C(firm)`. Its residuals
    then add up to zero. Without `time`, any effect may be that of the units."""
    options, has_effects = subject.fit.usage.options, subject.fit.solution.effects is not None
    if "panel" not in options or not (has_effects or subject.fit.encoder.schema.coded):
        return has_effects and "time" not in options
    panels, _, _, pulls, _ = _timed(subject)
    sums = np.bincount(np.unique(panels, return_inverse=True)[1], pulls)
    return len(sums) > 1 and bool(np.linalg.norm(sums) <= _NO_SUM * np.linalg.norm(pulls))


def _advice(fit: Statistics, errors: Uncertainty) -> str:
    options, advice = fit.usage.options, "Residuals follow those before them."
    if errors.label.startswith("HAC"):
        advice += " The standard errors allow for that, but added lags may predict better."
    elif "panel" in options:
        advice += " Errors must be clustered by unit."
    elif "time" in options:
        advice += " Give cov_type='hac', or add lags."
    else:
        advice += " If rows are in order of time, give cov_type='hac'; if in groups, `cluster`."
    if fit.nobs > fit.solution.tally.rows:
        advice += " A row's copies count as its neighbours, so `counts` alone can cause this."
    return advice


def serial_checks(subject: Subject) -> tuple[Finding, Finding]:
    """Durbin and Watson's statistic, and Breusch and Godfrey's n·R² of e on l and the predictors."""
    fit, errors, source, residuals = subject
    pairs: Pairs | Finding
    if "time" not in fit.usage.options:
        reader = partial(_read_stretch, residuals=residuals, errors=errors)
        pairs = source.run(Pass(reader, _merge_stretches, same_order=True)).pairs
    elif isinstance(pairs := _pairs_in_time(subject), Finding):
        return pairs, pairs
    steps, squares, products, shared = pairs
    # Σ e² is n, and e is orthogonal to the predictors, so only what they leave of l explains it.
    watson, left = Finding(steps / fit.nobs, math.nan), squares - products[1:] @ products[1:]
    if fit.df_resid < 2 or not left > _EXPLAINED * squares:
        return watson, undefined("the terms leave too few rows")
    # Each absorbed level can take up to one from Σ e·l, even if the noise is independent.
    taken = np.clip(-products[0], 0, absorbed_by(source).rank)
    if subject.is_misled(shared / math.sqrt(fit.nobs)):
        taken = shared * fit.nobs / fit.df_resid  # Dummies for runs of rows do the same.
    statistic = (products[0] + taken) ** 2 / left
    return watson, tested(statistic, float(chi2_tail(statistic, 1)), _advice(fit, errors))


def wooldridge(subject: Subject) -> Finding:
    """The score test, clustered by unit, that each change in the residuals has a slope of -½ on the one
    before. Fixed effects correlate a unit's residuals, which would fail Breusch and Godfrey's test,
    and they cancel in the changes."""
    options = subject.fit.usage.options
    if "panel" not in options:
        return undefined("the fit was not given `panel` and `time`")
    if options.keys() & {"weights", "sigma"} or any(own.slopes for own in effects_in(options)):
        return undefined("weights and varying slopes do not cancel between a unit's rows")
    if isinstance(timeline := _timeline(subject), Finding):
        return timeline
    changes, both = np.diff(timeline.values), timeline.follows[1:] & timeline.follows[:-1]
    earlier, later = changes[:-1][both], changes[1:][both]
    _, units = np.unique(timeline.panels[2:][both], return_inverse=True)
    scores = np.bincount(units, earlier * (later + earlier / 2))
    if np.count_nonzero(scores) < _FEWEST_UNITS:
        return undefined("too few units have three times in a row")
    statistic = np.array(scores.sum() ** 2 / (scores @ scores))
    if subject.errors.label.startswith(("HAC", "clustered")):
        advice = (
            "The standard errors allow for that if each unit lies within one cluster, or are HAC."
        )
    else:
        advice = "Give `cluster` the unit, or a group of units."
    advice = f"A unit's noise follows that of the time before. {advice}"
    return tested(float(statistic), float(chi2_tail(statistic, 1)), advice)
