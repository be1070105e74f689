"""Whether each residual e follows the one before it, l, which is zero where there is none."""

import math
from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.checks.subject import Finding, Residuals, Subject, tested, undefined
from leastwise.results.distributions import chi2_tail
from leastwise.rows.block import Block, Pass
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


def serial_checks(subject: Subject) -> tuple[Finding, Finding]:
    """Durbin and Watson's statistic, and Breusch and Godfrey's n·R² of e on l and the predictors."""
    fit, errors, source, residuals = subject
    reader = partial(_read_stretch, residuals=residuals, errors=errors)
    steps, squares, products = source.run(Pass(reader, _merge_stretches, same_order=True)).pairs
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
