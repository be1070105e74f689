"""Whether each residual e follows the one before it, l, which is zero where there is none."""

import math
from collections.abc import Iterator
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import whole_labels
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.checks.subject import Finding, Residuals, Subject, tested, undefined
from leastwise.results.distributions import chi2_tail
from leastwise.rows.block import Block, Pass
from leastwise.rows.clock import clock_of, instants_in
from leastwise.rows.panel import chunks

# If the predictors leave less than this share of l's sum of squares, they explain all of it.
_EXPLAINED = 1e-10


class Pairs(NamedTuple):
    """Sums over the rows that have one before them."""

    steps: float  # Σ (e - l)²
    squares: float  # Σ l²
    products: Floats  # Σ l·(e, z), for the row's weighted and whitened terms z.

    def plus(self, other: Pairs) -> Pairs:
        """The sums over both sets of pairs."""
        return Pairs(*(a + b for a, b in zip(self, other, strict=True)))  # type: ignore[operator]


class Stretch(NamedTuple):
    """Neighbouring rows: their pairs, and the (e, z) of the first and the last, if there are any."""

    pairs: Pairs
    first: Floats
    last: Floats


def _pairs(rows: Floats, before: Floats, times: Floats | float = 1.0) -> Pairs:
    """`rows` holds each row's (e, z) as a column. Each pair comes `times` times."""
    return Pairs(
        float(np.sum(times * (rows[0] - before) ** 2)),
        float(np.sum(times * before**2)),
        rows @ (times * before),
    )


def _merge_stretches(earlier: Stretch, later: Stretch) -> Stretch:
    if not (earlier.last.size and later.first.size):
        return later if later.first.size else earlier
    seam = _pairs(later.first, earlier.last[0])
    return Stretch(earlier.pairs.plus(later.pairs).plus(seam), earlier.first, later.last)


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
        among_copies = _pairs(rows, rows[0], copies - 1)
        pairs = _pairs(rows[:, 1:], rows[0, :-1]).plus(among_copies)
        return Stretch(pairs, rows[:, :1].copy(), rows[:, -1:].copy())

    return reduce(_merge_stretches, (stretch(*c[1:]) for c in _scored(block, residuals, errors)))


def _read_timed(block: Block, residuals: Residuals, errors: Uncertainty) -> list[tuple]:
    """For each chunk: its fitted rows' (e, z), instants, panels and whether those are dates."""
    instants, dated = instants_in(block), np.full(block.rows, "dates" in block.groupings)
    assert instants is not None
    panels = whole_labels(block.groupings.get("panel", np.zeros(block.rows)))
    scored = _scored(block, residuals, errors)
    return [(rows.T, instants[places], panels[places], dated[places]) for places, rows, _ in scored]


def _pairs_in_time(subject: Subject) -> Pairs | None:
    """Each row with that of its panel one step earlier, or None if that is not unique."""
    reader = partial(_read_timed, residuals=subject.residuals, errors=subject.errors)
    parts = subject.source.run(Pass(reader, add))
    rows, instants, panels, dated = map(np.concatenate, zip(*parts, strict=True))
    distinct, ranks = np.unique(instants, return_inverse=True)
    clock = clock_of(distinct, bool(dated[0]))
    steps = ranks if clock is None else clock.steps(instants)
    order = np.lexsort((steps, panels))
    apart = np.where(panels[order[1:]] == panels[order[:-1]], np.diff(steps[order]), np.inf)
    if not apart.all() or subject.fit.nobs > len(order):
        return None
    return _pairs(rows[order[1:][apart == 1]].T, rows[order[:-1][apart == 1], 0])


def serial_checks(subject: Subject) -> tuple[Finding, Finding]:
    """Durbin and Watson's statistic, and Breusch and Godfrey's n·R² of e on l and the predictors."""
    fit, errors, source, residuals = subject
    pairs: Pairs | None
    if "time" not in fit.usage.options:
        reader = partial(_read_stretch, residuals=residuals, errors=errors)
        pairs = source.run(Pass(reader, _merge_stretches, same_order=True)).pairs
    elif (pairs := _pairs_in_time(subject)) is None:
        return (undefined("several rows of one `panel` share a time"),) * 2
    steps, squares, products = pairs
    # Σ e² is n, and e is orthogonal to the predictors, so only what they leave of l explains it.
    watson, left = Finding(steps / fit.nobs, math.nan), squares - products[1:] @ products[1:]
    if fit.df_resid < 2 or not left > _EXPLAINED * squares:
        return watson, undefined("the terms leave too few rows")
    statistic = products[0] ** 2 / left
    advice = (
        "Residuals follow those of the rows before them. If that is the order of time, give "
        "cov_type='hac' or add lags; if rows come in groups, give `cluster`."
    )
    if fit.nobs > fit.solution.tally.rows:
        advice += " A row's copies count as its neighbours, so `counts` alone can cause this."
    return watson, tested(statistic, float(chi2_tail(statistic, 1)), advice)
