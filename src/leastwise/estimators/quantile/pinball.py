"""A quantile problem in whitened terms, and its solution when all the rows are in memory.

Ties would stall any simplex method, so y is perturbed by a tiny jitter. The perturbed problem's
optimal vertex is optimal for y itself if no row's side depends on the jitter, which is checked;
if one does, the jitter shrinks. All this is in float64, so what it finds is only a candidate.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.samples import CHANCE, COUNT, JITTER, LOSS, Sample, Whitening
from leastwise.estimators.quantile.sifting import (
    CONTRADICTED,
    ROUNDINGS,
    SUMS,
    Gathered,
    sum_residuals,
)
from leastwise.estimators.quantile.vertex import Vertex, optimal_vertex, reach_of
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.simd import whole_vectors
from leastwise.rows.moments import Tally
from leastwise.support.limits import require_memory

# The jitter next to y's spread, and how it shrinks when it decides a side.
_JITTER_OF_SPREAD, JITTER_CUT = 1e-9, 1e-2
MOST_CUTS = 8  # By then it is lost in rounding.
# Up to this many cells, or rows for each term, a sample would save nothing.
_DIRECT_CELLS, _DIRECT_ROWS_PER_TERM = 300_000, 150
_STRATUM_ROWS_PER_TERM = 20
_BAND_CELLS, _BAND_MARGIN = 2**23, 1.15
_WHITENED_AT_ONCE = 2048


class Optimum(NamedTuple):
    """What is known of all the rows' residuals at the optimum.

    The band holds those near the plane, with CHANCE below one if there were too many.
    """

    whitening: Whitening
    sums: Floats
    band: Sample
    band_terms: Floats
    band_residuals: Floats
    rounding: float
    band_below: Array  # The sides, with the jitter, behind `pull` = Σ w·ρ'(r)·z over all the rows.
    pull: Floats


class Candidate(NamedTuple):
    """A `point` through the rows `basis`, which float64 takes for the optimum."""

    point: Floats
    basis: Sample
    edges: Floats
    slack: float  # The least slope along an edge.
    optimum: Optimum


class Problem:
    """The whitening, the quantile, the jitter, and what counts as rounding.

    An optimum must come with the `band_rows` rows that lie nearest it.
    """

    def __init__(
        self, whitening: Whitening, tally: Tally, amplification: float, q: float, band_rows: float
    ) -> None:
        self.whitening, self.tally, self.q, self.band_rows = whitening, tally, q, band_rows
        self.amplification = max(amplification, 1.0)
        self.terms = whitening.matrix.shape[1] + whitening.intercept
        # The rounding of a sum of every row's pull.
        self.tolerance = (
            4 * EPSILON * tally.weight * (1 + 30 * self.amplification / math.sqrt(tally.rows))
        )
        self.jitter = 0.0
        self.direct = tally.rows <= max(
            _DIRECT_CELLS / self.terms, _DIRECT_ROWS_PER_TERM * self.terms
        )
        # A sample of about this size costs as much to solve as the passes that it saves.
        self.balance = math.sqrt(min(tally.rows, 10**8) * self.terms)
        self.first_budget = max(_STRATUM_ROWS_PER_TERM * self.terms, self.balance / 4)

    def start_from(self, sample: Sample) -> None:
        """Measure y from its median, since a wild value would take the digits from a mean."""
        self.first_sample = sample
        y = sample.columns[-1, :: max(sample.columns.shape[1] // 200, 1)]
        centre = self.whitening.centre.copy()
        centre[-1] = np.sort(y)[len(y) // 2] * self.whitening.intercept
        self.whitening = self.whitening._replace(centre=centre)
        spread = typical(y - centre[-1]) or typical(sample.columns[-1] - centre[-1]) or 1.0
        self.jitter = _JITTER_OF_SPREAD * spread * max(1.0, self.amplification / 1e3)

    def whiten(self, sample: Sample) -> tuple[Floats, Floats]:
        """The rows' terms, padded, and their y."""
        centre, matrix, intercept = self.whitening
        count, first = sample.columns.shape[1], int(intercept)
        terms = np.zeros((self.terms, whole_vectors(count)))
        terms[:first, :count] = 1.0
        for start in range(0, count, _WHITENED_AT_ONCE):
            rows = slice(start, min(start + _WHITENED_AT_ONCE, count))
            np.matmul(
                matrix.T, sample.columns[:-1, rows] - centre[:-1, None], out=terms[first:, rows]
            )
        return terms, sample.columns[-1] - centre[-1]

    def size(self, point: Floats) -> float:
        return self.amplification * math.hypot(*point)

    def true_residuals(self, terms: Floats, y: Floats, point: Floats) -> Floats:
        """Residuals of y itself, zero where they are only rounding."""
        terms = terms[:, : len(y)]
        residuals, reach = y - point @ terms, reach_of(terms, len(y))
        residuals[np.abs(residuals) <= ROUNDINGS * (np.abs(y) + reach * self.size(point))] = 0.0
        return residuals

    def planes(self, points: Floats) -> Floats:
        """Each point's height at the centre, and its slopes."""
        _, matrix, intercept = self.whitening
        planes = np.zeros((len(points), 1 + len(matrix)))
        planes[:, 1:] = points[:, int(intercept) :] @ matrix.T
        if intercept:
            planes[:, 0] = points[:, 0]
        return planes

    def require_room(self, budget: float) -> None:
        """Refuse a sample with this many rows in each stratum, if it would not fit in memory."""
        cells = 60 * min(budget, self.tally.rows / 20) * (self.terms + 10)
        require_memory(8 * cells, "This quantile fit", "Use fewer columns.")

    def band_for(self, sample: Sample, residuals: Floats, growth: int = 1) -> tuple[float, float]:
        """From a sample, the width of a band that holds enough rows, and their chance in it."""
        sizes = np.abs(residuals)
        order = np.argsort(sizes)
        seen = np.cumsum((sample.facts[COUNT] / sample.facts[CHANCE])[order])
        wanted = _BAND_MARGIN * (self.band_rows * growth + self.terms) + 20
        band = float(sizes[order[min(int(np.searchsorted(seen, wanted)), len(order) - 1)]])
        rows = (1 / sample.facts[CHANCE])[sizes <= band].sum()
        return band, min(1.0, _BAND_CELLS / (rows * (len(sample.columns) + len(sample.facts))))

    def band_is_full(self, gathered: Gathered) -> bool:
        """Whether a scan's band holds enough rows."""
        seen = sum((part.facts[COUNT] / part.facts[CHANCE]).sum() for part in gathered.band)
        return seen >= min(self.band_rows + self.terms + 1, 0.9 * self.tally.nobs)


def typical(values: Floats) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 0.0


def through(vertex: Vertex, y: Floats) -> Floats:
    assert vertex.edges is not None
    return y[vertex.basis] @ vertex.edges


def first_vertex(
    problem: Problem,
    sample: Sample,
    terms: Floats,
    y: Floats,
    start: Floats | None = None,
    reach: Floats | None = None,
) -> Vertex:
    weights = sample.facts[LOSS] / sample.facts[CHANCE]
    perturbed = y + problem.jitter * sample.facts[JITTER]
    first = terms[:, : len(y)] @ (weights * y) if start is None else start
    level = np.zeros(problem.terms)
    return optimal_vertex(
        terms, perturbed, weights, level, problem.q, problem.tolerance, first, reach
    )


def solve_directly(problem: Problem, sample: Sample) -> Candidate | None:
    """The candidate optimum of all the rows, or None if float64 finds none."""
    problem.start_from(sample)
    (terms, y), loss, point = problem.whiten(sample), sample.facts[LOSS], None
    own, reach = terms[:, : len(y)], reach_of(terms, len(y))
    sample.facts[JITTER] *= reach
    for _ in range(MOST_CUTS):
        vertex = first_vertex(problem, sample, terms, y, point, reach)
        if vertex.basis is None or vertex.edges is None or vertex.side is None:
            break
        point, below, sums = through(vertex, y), vertex.side < 0, np.zeros(SUMS)
        residuals, size = y - point @ own, problem.size(point)
        sum_residuals(
            residuals, ROUNDINGS * (np.abs(y) + reach * size), loss, below, problem.q, sums
        )
        if not sums[CONTRADICTED]:
            optimum = Optimum(
                whitening=problem.whitening,
                sums=sums,
                band=sample,
                band_terms=own,
                band_residuals=residuals,
                rounding=ROUNDINGS * size,
                band_below=below,
                pull=own @ (loss * (problem.q - below)),
            )
            return Candidate(point, sample.at(vertex.basis), vertex.edges, vertex.slack, optimum)
        problem.jitter *= JITTER_CUT
    return None
