"""The moments of [X y]: all that Gaussian estimators need, in a size that ignores the rows."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel
from leastwise.kernels.simd import greater, lesser
from leastwise.rows.block import Block, Weighting
from leastwise.rows.fields import Count, PerTarget, Positive, Unsaved, finite, shape
from leastwise.rows.panel import kept_rows
from leastwise.rows.survey import (
    AVERAGE,
    FRACTION,
    HIGH,
    LOW,
    MEAN,
    ORDER_BASE,
    ORDER_PRIME,
    ORIGIN,
    SQUARED,
)
from leastwise.support.errors import InputError, counted

# An origin this many variances from the mean costs a digit; the block is then read again.
WORST_INFLATION = 10.0
_SAFE_WEIGHT = 1e150  # A total weight within this factor of one leaves room for products.
SAFE_NORM = 1e140  # Within this factor of one, a norm's square and its rounding are in range.
_FEW_CELLS = 200  # Up to here a safe norm is quicker than testing a plain one.


class Tally(NamedTuple):
    """How many rows went into a fit, and how many did not."""

    rows: Count
    nobs: Count  # Rows, each as often as its `counts` says.
    weight: Positive
    log_weight: float  # Σ count · log(the weight of one copy).
    checksum: Count
    weightless: Count
    incomplete: Count
    gaps: Mapping[str, Count]
    order: Count | None = None  # A checksum of y and the weights in their order, if that is known.

    def plus(self, other: Tally) -> Tally:
        """The tally of both sets of rows."""
        sums = Tally(*(a + b for a, b in zip(self[:-2], other[:-2], strict=True)), {})  # type: ignore
        gaps = dict(Counter(self.gaps) + Counter(other.gaps)) if sums.incomplete else {}
        order = None
        if self.order is not None and other.order is not None:
            order = (
                self.order * pow(ORDER_BASE, other.rows, ORDER_PRIME) + other.order
            ) % ORDER_PRIME
        return sums._replace(checksum=sums.checksum % 2**64, gaps=gaps, order=order)


def _only_leaves_out(weighting: Weighting) -> bool:
    """Whether each row that has any weight has one, and was seen once."""
    loss = weighting.loss
    return weighting.counts is None and np.count_nonzero(loss == 1) == np.count_nonzero(loss > 0)


def tally_block(block: Block, counters: Array) -> Tally:
    """Complete what a kernel counted. This is where a block with broken rows is audited."""
    kept, broken, checksum, order = counters.tolist()
    gaps = block.audit() if broken else {}
    count, weight, log_weight = kept, float(kept), 0.0
    if block.weighting is not None and kept and not _only_leaves_out(block.weighting):
        rows: Array | slice = slice(None)
        if kept < block.rows:  # Only a gap takes another reading to find.
            rows = kept_rows(block) if broken else block.weighting.loss > 0
        loss, counts = block.weighting.loss[rows], block.weighting.counts
        weight = float(loss.sum())
        if counts is None:
            log_weight = float(np.log(loss).sum())
        else:
            count = int(counts[rows].sum())
            log_weight = float((counts[rows] * np.log(loss / counts[rows])).sum())
    weightless = block.rows - kept - broken
    return Tally(kept, count, weight, log_weight, checksum % 2**64, weightless, broken, gaps, order)


class Moments(NamedTuple):
    """Weight, means and a factor of the centred [X y]. Without an intercept nothing is centred.

    With F = `factor` = [R Z] for p predictors: RᵀR = XᵀWX, RᵀZ = XᵀWy, and each target has
    yᵀWy = ZᵀZ + leftover². R is a p × p triangle, unless there are fewer rows than columns:
    F is then the weighted, centred rows themselves, and `row_roots` their √w.
    """

    tally: Tally
    survey: Annotated[Floats, shape(AVERAGE + 1, "columns"), finite]
    factor: Annotated[Floats, shape("predictors", "columns"), finite]
    leftover: Annotated[PerTarget, finite]
    row_roots: Unsaved[Floats | None] = None

    @property
    def origin(self) -> Floats:
        """A fixed point near the rows, so that the means lose no digits to an offset."""
        return self.survey[ORIGIN]

    @property
    def mean(self) -> Floats:
        """The weighted means, measured from `origin`."""
        return self.survey[MEAN]

    @property
    def predictors(self) -> int:
        """The number of columns of X."""
        return self.factor.shape[1] - len(self.leftover)

    @property
    def triangle(self) -> Floats:
        """R."""
        return self.factor[:, : self.predictors]

    @property
    def projection(self) -> Floats:
        """Z, with one column for each target."""
        return self.factor[:, self.predictors :]

    @property
    def variation(self) -> Floats:
        """The norm of each weighted, centred target."""
        return np.hypot(column_norms(self.projection), self.leftover)

    def residual(self, slopes: Floats) -> Floats:
        """√Σ w·r² for planes through the means, with slopes (targets, predictors)."""
        return np.hypot(column_norms(self.projection - self.triangle @ slopes.T), self.leftover)

    @property
    def norms(self) -> Floats:
        """The norm of each weighted, centred column."""
        norms = column_norms(self.factor)
        norms[self.predictors :] = np.hypot(norms[self.predictors :], self.leftover)
        return norms


def column_norms(matrix: Floats) -> Floats:
    """Euclidean norms of the columns, in any units."""
    if matrix.size <= _FEW_CELLS:
        return np.hypot.reduce(matrix, axis=0, initial=0.0)
    norms = np.sqrt(np.einsum("ij,ij->j", matrix, matrix))
    risky = ~((norms > 1 / SAFE_NORM) & (norms < SAFE_NORM))
    if risky.any():
        norms[risky] = np.hypot.reduce(matrix[:, risky], axis=0, initial=0.0)
    return norms


@early_kernel
def _add_survey(own: Floats, weight: float, other: Floats, more: float, row: Floats) -> None:
    share = more / (weight + more)
    for j in range(own.shape[1]):
        gap = (other[ORIGIN, j] - own[ORIGIN, j]) + (other[MEAN, j] - own[MEAN, j])
        own[MEAN, j] += share * gap
        own[AVERAGE, j] = (1 - share) * own[AVERAGE, j] + share * other[AVERAGE, j]
        own[LOW, j] = lesser(own[LOW, j], other[LOW, j])
        own[HIGH, j] = greater(own[HIGH, j], other[HIGH, j])
        own[FRACTION, j] = greater(own[FRACTION, j], other[FRACTION, j])
        own[SQUARED, j] = np.hypot(own[SQUARED, j], other[SQUARED, j])
        row[j] = math.sqrt(weight * share) * gap


def merge_surveys(
    first: Floats, first_weight: float, second: Floats, second_weight: float
) -> tuple[Floats, Floats]:
    """The survey of both sets of rows, and the one extra row that centring them together adds."""
    if second_weight > first_weight:  # The heavier side's origin is nearer the joint mean.
        return merge_surveys(second, second_weight, first, first_weight)
    if second_weight == 0:
        return first, np.zeros(first.shape[1])
    merged, row = first.copy(), np.empty(first.shape[1])
    _add_survey(merged, float(first_weight), np.array(second, order="C"), float(second_weight), row)
    return merged, row


def require_rows(tally: Tally) -> None:
    """Refuse data that has nothing left to fit."""
    if not tally.rows:
        gaps = ", ".join(f"{name!r} in {count:,}" for name, count in tally.gaps.items())
        causes = []
        if gaps:
            causes.append(f"{counted(tally.incomplete, 'row')} with missing values ({gaps})")
        if tally.weightless:
            causes.append(f"{counted(tally.weightless, 'row')} of weight zero")
        raise InputError(
            f"No rows are left to fit: the data has {' and '.join(causes) or 'none'}. "
            "Leave out the columns that are empty, or give some rows a positive weight."
        )
    if not 1 / _SAFE_WEIGHT < tally.weight < _SAFE_WEIGHT:
        raise InputError(
            f"The rows' weights (or 1/sigma²) add up to {tally.weight:.3g}, which is too near the "
            "limits of float64. Use units that bring them between 1e-150 and 1e150."
        )
