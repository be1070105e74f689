"""A quantile problem in whitened terms, and what is known of the rows at its optimum."""

import math
from copy import copy
from functools import lru_cache, partial
from operator import add
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from leastwise.data.sources import kept_view
from leastwise.estimators.quantile.ranking import middle_and_spread, size_holding, typical
from leastwise.estimators.quantile.samples import (
    Sample,
    Whitened,
    Whitening,
    joined,
    read_everything,
    read_pilot,
)
from leastwise.estimators.quantile.scanning import ON_PLANE, ROUNDINGS
from leastwise.estimators.quantile.sifting import Gathered, Sampling
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.hashing import uniforms
from leastwise.kernels.jit import kernel
from leastwise.linalg.conditioning import Inverse
from leastwise.linalg.planes import choose_origin
from leastwise.rows.block import Pass, Source
from leastwise.rows.moments import Moments, Tally
from leastwise.rows.residuals import Plane, read_residuals
from leastwise.rows.survey import MEAN, ORIGIN
from leastwise.support.limits import require_memory

# Up to this many cells, or rows for each term, a sample would save nothing.
_DIRECT_CELLS, _DIRECT_ROWS_PER_TERM = 300_000, 150
_STRATUM_ROWS_PER_TERM = 20
_BAND_CELLS, _BAND_MARGIN = 2**23, 1.15
# Epanechnikov's kernel smooths as much as a flat one when it is this much wider.
_KERNEL_WIDTH = 1.27
# Rare terms need more rows than that rate gives. So the kernel takes this many for each term, up to
# the second number, and up to the share of the rarer side over which any density is nearly flat.
_KERNEL_ROWS_PER_TERM, _MOST_FOR_TERMS, _FLAT_SHARE = 400, 20_000, 0.25
_NORMAL = NormalDist()
_CRITICAL = _NORMAL.inv_cdf(0.975)
# The share of its weight that each tied row must have to spare.
_ROOM = 1e-6
_ROWS_FOR_MEDIAN = 200
# The `lean` is this many times the `pull_rounding`, up to this share of a row's weight. The slopes have
# the last share of it, and so decide only between optima that are equally high.
_LEAN_OF_ROUNDING, _LEAN_OF_ROW, _LEAN_OF_SLOPES = 1e5, 1e-5, 0.02
LEVEL = 4  # An edge whose slope is within this many times the `pull_rounding` may be level.


class Optimum(NamedTuple):
    """The rows at an optimum. `sums` and `pull` = Σ w·ρ'(r)·z are over them all.

    The `band` holds those near the plane, with a chance below one if there were too many.
    """

    sums: Floats
    pull: Floats
    rounding: float  # A residual this small is zero.
    band: Whitened
    residuals: Floats  # Of the band.
    below: Array  # The band's sides in `pull`, where the jitter has settled the ties.

    def balance(self, middle: float) -> Floats:
        """c such that rows on the plane would cancel the pull of all the others, if each were
        below it by a share `middle` - c·z."""
        tied = self.residuals == 0
        terms, weights = self.band.terms[:, tied], self.band.weights[tied]
        wanted = terms @ (weights * (middle - self.below[tied])) - self.pull
        return np.linalg.lstsq((terms * weights) @ terms.T, wanted)[0]

    def is_held_by_ties(self) -> bool:
        """Whether the rows on the plane can balance the others with room to spare, so that any move
        raises the loss. The simplex method's own balance has none, as it uses a few of them."""
        tied = self.band.terms[:, self.residuals == 0]
        if not len(tied) < tied.shape[1] == self.sums[ON_PLANE]:
            return False
        return bool(np.abs(self.balance(0.5) @ tied).max() < 0.5 - _ROOM)


@kernel
def write_frame(
    root: Floats, norms: Floats, survey: Floats, weight: float, out: tuple[Floats, Floats, Floats]
) -> None:
    """The fields of a `Whitening`, and the `true_centre` of a `Problem`."""
    centre, matrix, true_centre = out
    for j in range(root.shape[0]):
        centre[j] = survey[ORIGIN, j] + survey[MEAN, j]
        lost = (survey[ORIGIN, j] - centre[j]) + survey[MEAN, j]
        scale = math.sqrt(weight) / norms[j]
        for k in range(root.shape[1]):
            matrix[j, k] = root[j, k] * scale
            true_centre[k] += lost * matrix[j, k]


def _upwards(moments: Moments, inverse: Inverse, intercept: bool) -> Floats:
    """A direction that raises the plane at every row, by amounts that differ a little with each
    standardised column, in no special way."""
    norms = inverse.norms[:-1]
    unit = moments.triangle / np.where(norms > 0, norms, np.inf)
    slopes = unit @ (1 + uniforms(0, len(norms), 0)) @ unit @ inverse.root
    slopes *= _LEAN_OF_SLOPES / (math.hypot(*slopes.tolist()) or 1.0)
    return np.concatenate([[1.0], slopes]) if intercept else slopes


def is_direct(rows: int, terms: int) -> bool:
    """Whether a problem is solved on all its rows, and not through samples."""
    return rows <= max(_DIRECT_CELLS / terms, _DIRECT_ROWS_PER_TERM * terms)


def pull_rounding(tally: Tally, amplification: float) -> float:
    """The rounding of a sum of every row's pull."""
    return 4 * EPSILON * tally.weight * (1 + 30 * amplification / math.sqrt(tally.rows))


class Problem:
    """The rows, the quantile, and what counts as rounding. `first` is a sample to start from: all
    the rows if they are few enough to be solved `direct`ly, and otherwise a pilot."""

    def __init__(self, source: Source, moments: Moments, inverse: Inverse, q: float) -> None:
        self.source, self.moments, self.tally, self.q = source, moments, moments.tally, q
        tally, intercept = moments.tally, source.schema.intercept
        centre, matrix = np.zeros(len(inverse.norms)), np.empty(inverse.root.shape)
        # The whitened predictors' means, which are zero but that the centre was rounded.
        self.true_centre = np.zeros(matrix.shape[1])
        frame = centre, matrix, self.true_centre
        write_frame(inverse.root, inverse.norms, moments.survey, tally.weight, frame)
        self.whitening = whitening = Whitening(centre, matrix, intercept)
        self.with_reach = kept_view(source, whitening.with_reach)
        self.terms = terms = matrix.shape[1] + intercept
        self.amplification = max(inverse.amplification, 1.0)
        self.tolerance = pull_rounding(tally, self.amplification)
        size = min(_LEAN_OF_ROUNDING * self.tolerance, _LEAN_OF_ROW * tally.weight / tally.rows)
        self._upwards = size * _upwards(moments, inverse, intercept)
        self.origin = np.empty(len(centre))  # Subtracting it from any row is exact.
        choose_origin(moments.survey, self.origin, np.empty(len(centre)))
        # A sample of about this size costs as much to solve as the passes that it saves.
        balance = math.sqrt(min(tally.rows, 10**8) * terms)
        self.least_budget: float = _STRATUM_ROWS_PER_TERM * terms
        self.first_budget = max(self.least_budget, balance / 4)
        self.direct = is_direct(tally.rows, terms)
        if self.direct:
            sample = joined(source.run(Pass(read_everything, add)))
        else:
            rows = min(max(2 * balance, 10 * terms / min(q, 1 - q)), 20 * balance, tally.rows / 4)
            read = partial(read_pilot, terms=terms, rate=rows / tally.weight)
            sample = joined(self.with_reach.run(Pass(read, add)))
        # y is measured from its median, since a wild value would take the digits from a mean.
        step = max(len(sample.loss) // _ROWS_FOR_MEDIAN, 1)
        centre[-1], spread = middle_and_spread(sample.columns[-1], step, intercept)
        self.first = self.whitening.apply(sample)
        self.spread = spread or typical(self.first.y) or 1.0
        if self.direct:  # These rows were read without their reach.
            np.multiply(sample.jitter, self.first.reach, out=sample.jitter)

    def at(self, q: float) -> Problem:
        """The same rows and pilot, for another quantile."""
        if q == self.q:
            return self
        other = copy(self)
        other.q = q
        return other

    @property
    def lean(self) -> Floats:
        """A slight tilt that picks among equal optima, whatever the order and units of the rows. It
        is towards the tail, since a group's few rows tend to fall short of that."""
        return self._upwards if self.q > 0.5 else -self._upwards

    @property
    def band_rows(self) -> float:
        """How many near rows an optimum must keep."""
        for_terms = min(_KERNEL_ROWS_PER_TERM * self.terms, _MOST_FOR_TERMS)
        flat = _FLAT_SHARE * self.minority
        return max(kernel_rows(self.tally.nobs, self.q), min(for_terms, flat))

    @property
    def minority(self) -> float:
        """How many rows belong on the rarer side of the plane."""
        return self.tally.nobs * min(self.q, 1 - self.q)

    def residuals_from(self, plane: Plane, rounding: float, rows: Whitened) -> Floats:
        """Correctly rounded residuals, zero where they are within an optimum's `rounding`."""
        residuals = read_residuals(rows.sample.block(), plane)[:, 0]
        residuals[np.abs(residuals) <= rounding * rows.reach] = 0.0
        return residuals

    def size(self, point: Floats) -> float:
        """The size of the terms that cancel in a residual, for each unit of reach."""
        return self.amplification * math.hypot(*point.tolist())

    def true_residuals(self, rows: Whitened, point: Floats) -> Floats:
        """Residuals of y itself, zero where they are only rounding."""
        residuals = rows.y - point @ rows.terms
        rounding = ROUNDINGS * (np.abs(rows.y) + rows.reach * self.size(point))
        residuals[np.abs(residuals) <= rounding] = 0.0
        return residuals

    def sampling(self, seed: int, budget: float, band: tuple[float, float]) -> Sampling:
        """What a pass is to gather. It is refused if it would not fit in memory."""
        cells = 60 * min(budget, self.tally.rows / 20) * (self.terms + 10)
        require_memory(8 * cells, "This quantile fit", "Use fewer columns.")
        return Sampling(seed, float(budget), 1 / self.source.rows, *band)

    def band_for(self, sample: Sample, residuals: Floats, growth: float = 1) -> tuple[float, float]:
        """From a sample, the width of a band that holds enough rows, and their chance in it."""
        sizes = np.abs(residuals)
        wanted = _BAND_MARGIN * (self.band_rows * growth + self.terms) + 20
        band = size_holding(wanted, sizes, sample.counts / sample.chance)
        rows = (1 / sample.chance)[sizes <= band].sum()
        return band, min(1.0, _BAND_CELLS / (rows * (len(sample.columns) + len(Sample._fields))))

    def band_is_full(self, gathered: Gathered) -> bool:
        """Whether a scan's band holds enough rows."""
        seen = sum(float((part.counts / part.chance).sum()) for part in gathered.band)
        return seen >= min(self.band_rows + self.terms + 1, 0.9 * self.tally.nobs)


@lru_cache(maxsize=1)
def kernel_rows(n: int, q: float) -> float:
    """How many rows the density's kernel covers: Hall and Sheather's rate, for 95% intervals."""
    z = _NORMAL.inv_cdf(q)
    shape = 1.5 * _NORMAL.pdf(z) ** 2 / (2 * z * z + 1)
    half = (_CRITICAL**2 * shape / n) ** (1 / 3)
    return 2 * n * min(_KERNEL_WIDTH * half, 0.9 * min(q, 1 - q))
