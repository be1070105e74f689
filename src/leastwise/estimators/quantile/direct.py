"""The optimum in float64 of a problem that is small enough to be solved on all its rows."""

import math
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile import scanning
from leastwise.estimators.quantile.columns import add_dots, write_combination
from leastwise.estimators.quantile.pinball import Optimum, Problem
from leastwise.estimators.quantile.samples import Sample
from leastwise.estimators.quantile.scanning import CONTRADICTED, ROUNDINGS, sum_residuals
from leastwise.estimators.quantile.vertex import Vertex, optimal_vertex, write_point
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel, variable

JITTER_CUT = 1e-2  # How the jitter shrinks when it decides a side.
MOST_CUTS = 8  # By then it is lost in rounding.
RESIDUAL, _PULL, _ROUNDING = range(3)  # Rows of `fields`.
FIELDS = 3
_JITTER_OF_SPREAD = 1e-9


class Candidate(NamedTuple):
    """A `point` through the `rows` at some `places`, which float64 takes for the optimum."""

    point: Floats
    rows: Sample
    places: Array
    edges: Floats
    slack: float  # The least slope along an edge.
    optimum: Optimum

    def basis(self) -> Sample:
        """The rows that it passes through."""
        return self.rows.at(self.places)


def jitter_share(amplification: float) -> float:
    """The first jitter, next to y's spread. It must stand out of the whitened terms' rounding."""
    return _JITTER_OF_SPREAD * max(1.0, amplification / 1e3)


@kernel
def perturb(
    rows: tuple[Floats, Floats, Floats, Floats], jitter: float, fields: Floats, squares: Floats
) -> None:
    """Write the perturbed y, and the direction of least `squares`."""
    columns, y, weights, own_jitter = rows
    for i in range(y.shape[0]):
        fields[RESIDUAL, i], fields[_PULL, i] = y[i] + jitter * own_jitter[i], weights[i] * y[i]
    add_dots(columns, fields, variable(_PULL), squares, variable(0))


def solve_first(
    problem: Problem, jitter: float, towards: Floats | None = None
) -> tuple[Floats, Vertex | None]:
    """The optimum of the first sample. By default, descent starts towards least squares."""
    rows, level, squares = problem.first, np.zeros(problem.terms), np.zeros((1, problem.terms))
    fields = np.zeros((FIELDS, rows.padded.shape[1]))
    perturb((rows.padded, rows.y, rows.weights, rows.sample.jitter), jitter, fields, squares)
    perturbed = fields[RESIDUAL, : len(rows.y)]
    towards = squares[0] if towards is None else towards
    return optimal_vertex(
        rows, perturbed, level, problem.q, problem.tolerance, towards, problem.lean
    )


@kernel
def remove_jitter(
    rows: tuple[Floats, Floats, Floats, Floats],
    vertex: tuple[Array, Floats, Array],
    q: float,
    amplification: float,
    out: tuple[Floats, Floats, Floats, Floats],
) -> float:
    """The same vertex for y itself, and what a scan would find there. Returns `Problem.size`."""
    (columns, y, reach, weights), (basis, edges, below) = rows, vertex
    (point, fields, pull, sums), count, size = out, y.shape[0], 0.0
    write_point(columns, y, basis, edges, point)
    write_combination(point, columns, fields, variable(RESIDUAL))
    for j in range(point.shape[0]):
        size = math.hypot(size, amplification * point[j])
    for i in range(count):
        fields[RESIDUAL, i] = y[i] - fields[RESIDUAL, i]
        fields[_ROUNDING, i] = ROUNDINGS * (abs(y[i]) + reach[i] * size)
        fields[_PULL, i] = weights[i] * (q - below[i])
    sum_residuals(fields[RESIDUAL, :count], fields[_ROUNDING], weights, below, q, sums)
    add_dots(columns, fields, variable(_PULL), pull, variable(0))
    return size


def solve_directly(problem: Problem, jitter: float) -> Candidate | None:
    """The optimum, if one is found at which the `jitter`, or a smaller one, decides no row's side."""
    rows, q, terms, point = problem.first, problem.q, problem.terms, None
    given = rows.padded, rows.y, rows.reach, rows.weights
    for _ in range(MOST_CUTS):
        if not (vertex := solve_first(problem, jitter, point)[1]):
            break
        basis, edges, slack, below, _ = vertex
        point, pull, sums = np.zeros(terms), np.zeros((1, terms)), np.zeros(scanning.SUMS)
        fields = np.zeros((FIELDS, rows.padded.shape[1]))
        out = point, fields, pull, sums
        size = remove_jitter(given, (basis, edges, below), q, problem.amplification, out)
        if not sums[CONTRADICTED]:
            residuals = fields[RESIDUAL, : len(below)]
            optimum = Optimum(sums, pull[0], ROUNDINGS * size, rows, residuals, below)
            return Candidate(point, rows.sample, basis, edges, slack, optimum)
        jitter *= JITTER_CUT
    return None
