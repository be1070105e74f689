"""A quantile problem in whitened terms, and its solution when all the rows are in memory.

Ties would stall any simplex method, so y is perturbed by a tiny jitter. The perturbed problem's
optimal vertex is optimal for y itself if no row's side depends on the jitter, which is checked;
if one does, the jitter shrinks.
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.passes.block import EPSILON, Array, Floats
from leastwise.passes.moments import Tally
from leastwise.passes.samples import CHANCE, JITTER, LOSS, Sample, Whitening
from leastwise.passes.sifting import ABSOLUTE, ON_PLANE, PINBALL, ROUNDINGS, SQUARES
from leastwise.passes.simd import whole_vectors
from leastwise.solvers.vertex import Vertex, optimal_vertex, reach_of

# The jitter next to y's spread, and how it shrinks when it decides a side.
_JITTER_OF_SPREAD, JITTER_CUT = 1e-9, 1e-2
MOST_ROUNDS = 40
_WHITENED_AT_ONCE = 2048


class Optimum(NamedTuple):
    """The rows on the plane, and what is known of all the rows' residuals.

    The band holds those near the plane, with CHANCE below one if there were too many.
    """

    whitening: Whitening
    point: Floats
    basis: Sample
    edges: Floats
    level_edge: bool  # Whether the loss is level along some edge.
    sums: Floats
    band_facts: Floats
    band_terms: Floats
    band_residuals: Floats
    rounding: float
    band_below: Array  # The sides, with the jitter, behind `pull` = Σ w·ρ'(r)·z over all the rows.
    pull: Floats


class Problem:
    """The whitening, the quantile, the jitter, and what counts as rounding."""

    def __init__(self, whitening: Whitening, tally: Tally, amplification: float, q: float) -> None:
        self.whitening, self.tally, self.q = whitening, tally, q
        self.amplification = max(amplification, 1.0)
        self.terms = whitening.matrix.shape[1] + whitening.intercept
        # The rounding of a sum of every row's pull.
        self.tolerance = (
            4 * EPSILON * tally.weight * (1 + 30 * self.amplification / math.sqrt(tally.rows))
        )
        self.jitter = 0.0

    def start_from(self, sample: Sample) -> None:
        """Measure y from its median, since a wild value would take the digits from a mean."""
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

    def plane(self, point: Floats) -> Floats:
        first = int(self.whitening.intercept)
        return np.concatenate([point[:1] * first, self.whitening.matrix @ point[first:]])


def typical(values: Floats) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 0.0


def through(vertex: Vertex, y: Floats) -> Floats:
    assert vertex.edges is not None
    return y[vertex.basis] @ vertex.edges


def unconverged() -> ArithmeticError:
    return ArithmeticError(
        "The quantile fit did not reach a proven optimum. Look for nearly dependent columns, or "
        "for weights or values that differ in size by ten orders or more."
    )


def first_vertex(
    problem: Problem, sample: Sample, terms: Floats, y: Floats, start: Floats | None
) -> Vertex:
    weights = sample.facts[LOSS] / sample.facts[CHANCE]
    perturbed = y + problem.jitter * sample.facts[JITTER]
    first = terms[:, : len(y)] @ (weights * y) if start is None else start
    return optimal_vertex(
        terms, perturbed, weights, np.zeros(problem.terms), problem.q, problem.tolerance, first
    )


def solve_directly(problem: Problem, sample: Sample) -> Optimum:
    problem.start_from(sample)
    (terms, y), loss, point = problem.whiten(sample), sample.facts[LOSS], None
    sample.facts[JITTER] *= reach_of(terms, len(y))
    for _ in range(MOST_ROUNDS):
        vertex = first_vertex(problem, sample, terms, y, point)
        if vertex.basis is None or vertex.edges is None or vertex.side is None:
            break
        point = through(vertex, y)
        residuals = problem.true_residuals(terms, y, point)
        if not (residuals * vertex.side < 0).any():
            sums, sizes = np.zeros(6), loss * np.abs(residuals)
            sums[ABSOLUTE], sums[ON_PLANE] = sizes.sum(), len(y) - np.count_nonzero(residuals)
            sums[PINBALL] = sums[ABSOLUTE] / 2 + (problem.q - 0.5) * (loss @ residuals)
            with np.errstate(over="ignore"):
                sums[SQUARES] = sizes @ np.abs(residuals)
            basis = sample.at(vertex.basis)
            own, below = terms[:, : len(y)], residuals < 0
            level, rounding = vertex.slack <= 4 * problem.tolerance, ROUNDINGS * problem.size(point)
            return Optimum(
                whitening=problem.whitening,
                point=point,
                basis=basis,
                edges=vertex.edges,
                level_edge=level,
                sums=sums,
                band_facts=sample.facts,
                band_terms=own,
                band_residuals=residuals,
                rounding=rounding,
                band_below=below,
                pull=own @ (loss * (problem.q - below)),
            )
        problem.jitter *= JITTER_CUT
    raise unconverged()
