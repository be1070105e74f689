"""Finding the rows that a quantile plane passes through, and proving on every row that it does.

Ties would stall any simplex method, so y is perturbed by a tiny jitter. The perturbed problem's
optimal vertex is optimal for y itself if no row's side depends on the jitter, which is checked;
if one does, the jitter shrinks. Large data is solved through samples (see `passes.sifting`), each
of which brings the plane about ten times closer.
"""

import math
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.limits import require_memory
from leastwise.passes.block import EPSILON, Array, Floats, Pass, Source
from leastwise.passes.moments import Tally
from leastwise.passes.sifting import (
    ABSOLUTE,
    BELOW,
    CHANCE,
    CONTRADICTED,
    COUNT,
    JITTER,
    LOSS,
    ON_PLANE,
    PACE,
    PERTURBED_LOSS,
    PINBALL,
    POSITION,
    ROUNDINGS,
    SQUARES,
    Frame,
    Question,
    Sample,
    Scan,
    joined,
    read_everything,
    read_pilot,
    read_scan,
    thinned,
)
from leastwise.solvers.vertex import Vertex, optimal_vertex, slack_of, whole_vectors

# Up to this many cells, or rows for each term, a sample would save nothing.
_DIRECT_CELLS, _DIRECT_ROWS_PER_TERM = 300_000, 150
_STRATUM_ROWS_PER_TERM = 20
# The jitter, next to y's spread and to the residuals' size; and how it shrinks when it decides a side.
_JITTER_OF_SPREAD, _JITTER_OF_RESIDUAL, _JITTER_CUT = 1e-9, 1e-7, 1e-2
# Rounds after which slow progress is met with larger samples, and after which the search gives up.
_PATIENCE, _MOST_ROUNDS = 4, 40
_BAND_CELLS, _BAND_MARGIN = 2**23, 1.25


class Optimum(NamedTuple):
    """The rows on the plane, and what is known of all the rows' residuals.

    `band` holds those near the plane, with CHANCE below one if there were too many.
    """

    frame: Frame
    point: Floats
    basis: Sample
    edges: Floats
    level_edge: bool  # Whether the loss is level along some edge.
    sums: Floats
    band: Sample
    band_terms: Floats
    band_residuals: Floats
    rounding: float
    band_below: Array  # The sides, with the jitter, behind `pull` = Σ w·ρ'(r)·z over all the rows.
    pull: Floats


class _Problem:
    def __init__(self, frame: Frame, tally: Tally, amplification: float, q: float) -> None:
        self.frame, self.tally, self.q = frame, tally, q
        self.amplification = max(amplification, 1.0)
        self.terms = frame.matrix.shape[1] + frame.intercept
        # The rounding of a sum of every row's pull.
        self.tolerance = (
            4 * EPSILON * tally.weight * (1 + 30 * self.amplification / math.sqrt(tally.rows))
        )
        self.jitter = 0.0

    def start_from(self, sample: Sample) -> None:
        """Measure y from its median, since a wild value would take the digits from a mean."""
        y = sample.columns[-1, :: max(sample.columns.shape[1] // 200, 1)]
        centre = self.frame.centre.copy()
        centre[-1] = np.sort(y)[len(y) // 2] * self.frame.intercept
        self.frame = self.frame._replace(centre=centre)
        spread = _typical(y - centre[-1]) or _typical(sample.columns[-1] - centre[-1]) or 1.0
        self.jitter = _JITTER_OF_SPREAD * spread * max(1.0, self.amplification / 1e3)

    def whiten(self, sample: Sample) -> tuple[Floats, Floats]:
        """The rows' terms, padded, and their y."""
        centre, matrix, intercept = self.frame
        centred, count = sample.columns - centre[:, None], sample.columns.shape[1]
        terms = np.zeros((self.terms, whole_vectors(count)))
        terms[: int(intercept), :count] = 1.0
        np.matmul(matrix.T, centred[:-1], out=terms[int(intercept) :, :count])
        return terms, centred[-1]

    def size(self, point: Floats) -> float:
        return self.amplification * math.sqrt(point @ point)

    def true_residuals(self, terms: Floats, y: Floats, point: Floats) -> Floats:
        """Residuals of y itself, zero where they are only rounding."""
        terms = terms[:, : len(y)]
        residuals, reach = y - point @ terms, np.sqrt(np.einsum("ij,ij->j", terms, terms))
        residuals[np.abs(residuals) <= ROUNDINGS * (np.abs(y) + reach * self.size(point))] = 0.0
        return residuals

    def plane(self, point: Floats) -> Floats:
        first = int(self.frame.intercept)
        return np.concatenate([point[:1] * first, self.frame.matrix @ point[first:]])


def _typical(values: Floats) -> float:
    sizes = np.abs(values[values != 0])
    return float(np.partition(sizes, len(sizes) // 2)[len(sizes) // 2]) if len(sizes) else 0.0


def _through(vertex: Vertex, y: Floats) -> Floats:
    assert vertex.edges is not None
    return y[vertex.basis] @ vertex.edges


def _unconverged() -> ArithmeticError:
    return ArithmeticError(
        "The quantile fit did not reach a proven optimum. Remove nearly dependent columns, or "
        "weights of very different sizes."
    )


def find_optimum(
    source: Source, frame: Frame, tally: Tally, amplification: float, q: float, band_rows: float
) -> Optimum:
    """The optimum, with at least the `band_rows` rows that lie nearest it."""
    problem = _Problem(frame, tally, amplification, q)
    if tally.rows <= max(_DIRECT_CELLS / problem.terms, _DIRECT_ROWS_PER_TERM * problem.terms):
        return _solve_directly(problem, joined(source.run(Pass(read_everything, add))))
    return _solve_by_samples(problem, source, band_rows)


def _first_vertex(
    problem: _Problem, sample: Sample, terms: Floats, y: Floats, start: Floats | None
) -> Vertex:
    weights, perturbed = (
        sample.facts[LOSS] / sample.facts[CHANCE],
        y + problem.jitter * sample.facts[JITTER],
    )
    first = terms[:, : len(y)] @ (weights * y) if start is None else start
    return optimal_vertex(
        terms, perturbed, weights, np.zeros(problem.terms), problem.q, problem.tolerance, first
    )


def _solve_directly(problem: _Problem, sample: Sample) -> Optimum:
    problem.start_from(sample)
    (terms, y), loss, point = problem.whiten(sample), sample.facts[LOSS], None
    for _ in range(_MOST_ROUNDS):
        vertex = _first_vertex(problem, sample, terms, y, point)
        if vertex.basis is None or vertex.edges is None or vertex.side is None:
            break
        point = _through(vertex, y)
        residuals = problem.true_residuals(terms, y, point)
        if not (residuals * vertex.side < 0).any():
            sums, sizes = np.zeros(6), loss * np.abs(residuals)
            sums[ABSOLUTE], sums[ON_PLANE] = sizes.sum(), len(y) - np.count_nonzero(residuals)
            sums[PINBALL] = sums[ABSOLUTE] / 2 + (problem.q - 0.5) * (loss @ residuals)
            sums[SQUARES] = sizes @ np.abs(residuals)
            basis = Sample(sample.columns[:, vertex.basis], sample.facts[:, vertex.basis])
            own, below = terms[:, : len(y)], residuals < 0
            level, rounding = vertex.slack <= 4 * problem.tolerance, ROUNDINGS * problem.size(point)
            return Optimum(
                problem.frame,
                point,
                basis,
                vertex.edges,
                level,
                sums,
                sample,
                own,
                residuals,
                rounding,
                below,
                own @ (loss * (problem.q - below)),
            )
        problem.jitter *= _JITTER_CUT
    raise _unconverged()


class _Position(NamedTuple):
    """Where the search stands: a point of the perturbed problem and, if it is a vertex, its rows
    and the point through those rows' own y."""

    point: Floats
    step: Floats
    true_point: Floats
    basis: Sample | None = None
    edges: Floats | None = None
    band: float = -1.0
    band_chance: float = 0.0


def _position(
    problem: _Problem, start: Floats, vertex: Vertex, sample: Sample, y: Floats
) -> _Position:
    point = start + vertex.point
    if vertex.basis is None:
        return _Position(point, vertex.point, point)
    basis = Sample(sample.columns[:, vertex.basis], sample.facts[:, vertex.basis])
    return _Position(point, vertex.point, _through(vertex, y), basis, vertex.edges)


def _with_band(
    position: _Position, problem: _Problem, sample: Sample, terms: Floats, y: Floats, rows: float
) -> _Position:
    """Estimate from a sample how wide a band holds `rows` rows."""
    sizes = np.abs(problem.true_residuals(terms, y, position.true_point))
    order = np.argsort(sizes)
    seen = np.cumsum((sample.facts[COUNT] / sample.facts[CHANCE])[order])
    place = min(
        int(np.searchsorted(seen, _BAND_MARGIN * (rows + problem.terms) + 20)), len(order) - 1
    )
    band = sizes[order[place]]
    expected = (1 / sample.facts[CHANCE])[sizes <= band].sum()
    return position._replace(
        band=float(band), band_chance=min(1.0, _BAND_CELLS / (len(sample.columns) + 9) / expected)
    )


def _solve_by_samples(problem: _Problem, source: Source, band_rows: float) -> Optimum:
    tally, q, terms_count = problem.tally, problem.q, problem.terms
    balance = math.sqrt(min(tally.rows, 10**8) * terms_count)
    pilot_rows = min(
        max(2 * balance, 10 * terms_count / min(q, 1 - q)), 20 * balance, tally.rows / 4
    )
    reader = partial(read_pilot, frame=problem.frame, rate=pilot_rows / tally.weight)
    sample = joined(source.run(Pass(reader, add)))
    problem.start_from(sample)
    terms, y = problem.whiten(sample)
    position = _position(
        problem, np.zeros(terms_count), _first_vertex(problem, sample, terms, y, None), sample, y
    )
    position = position._replace(step=np.zeros(terms_count))
    if typical := _typical(problem.true_residuals(terms, y, position.true_point)):
        floor = 100 * ROUNDINGS * problem.size(position.point)
        problem.jitter = min(problem.jitter, max(_JITTER_OF_RESIDUAL * typical, floor))
    budget, best, best_loss = (
        max(_STRATUM_ROWS_PER_TERM * terms_count, balance / 3),
        position,
        math.inf,
    )
    for number in range(_MOST_ROUNDS):
        require_memory(
            8 * 60 * min(budget, tally.rows / 20) * (terms_count + 10),
            "This quantile fit",
            "Use fewer columns.",
        )
        planes = np.array([problem.plane(point) for point in position[:3]])
        size = problem.size(position.true_point)
        question = Question(
            problem.frame,
            planes,
            q,
            problem.jitter,
            size,
            2 + number,
            budget,
            1 / source.rows,
            *position[-2:],
        )
        scan = source.run(Pass(partial(read_scan, question=question), Scan.plus))
        sample, below = thinned(scan, budget)
        terms, y = problem.whiten(sample)
        pulls, own = sample.facts[LOSS] / sample.facts[CHANCE] * (q - below), terms[:, : len(y)]
        pull = np.concatenate(
            [scan.pull[: int(problem.frame.intercept)], scan.pull[1:] @ problem.frame.matrix]
        )
        slack, vertex = _slack(position, sample, own, pulls, pull, q), None
        residuals = y + problem.jitter * sample.facts[JITTER] - position.point @ own
        model = partial(
            optimal_vertex,
            terms,
            residuals,
            sample.facts[LOSS] / sample.facts[CHANCE],
            pull - own @ pulls,
            q,
            problem.tolerance,
            None,
        )
        if slack < -4 * problem.tolerance and scan.sums[PERTURBED_LOSS] <= best_loss * (1 + 1e-12):
            vertex = model()
            # Rows within rounding of the plane may be taken on either side.
            if (
                vertex.basis is not None
                and position.basis is not None
                and math.hypot(*vertex.point) <= ROUNDINGS * size
            ):
                slack = vertex.slack
        if slack >= -4 * problem.tolerance:
            if scan.sums[CONTRADICTED]:
                problem.jitter, best_loss = problem.jitter * _JITTER_CUT, math.inf
                point = position.true_point + _JITTER_CUT * (position.point - position.true_point)
                position = position._replace(point=point, step=point - position.point)
                continue
            found = _finished(problem, position, scan, pull, slack, band_rows)
            if found is not None:
                return found
            wider = band_rows * (1 if position.band < 0 else 2 + number)
            position = _with_band(position, problem, sample, terms, y, wider)
        elif vertex is None:  # The sample misled: go back, and take more rows.
            position, budget = best._replace(step=position.point - best.point), 2 * budget
        else:
            best, best_loss = position, scan.sums[PERTURBED_LOSS]
            position = _position(problem, position.point, vertex, sample, y)
            if (
                vertex.side is not None
                and (sample.facts[CHANCE, (vertex.side < 0) != below] == 1).all()
            ):
                position = _with_band(position, problem, sample, terms, y, band_rows)
            budget *= 2 if number >= _PATIENCE or vertex.basis is None else 1
    raise _unconverged()


def _slack(
    position: _Position, sample: Sample, terms: Floats, pulls: Floats, pull: Floats, q: float
) -> float:
    """The optimality conditions on all the rows: the least slope along an edge of the vertex."""
    if position.basis is None or position.edges is None:
        return -math.inf
    places = np.searchsorted(sample.facts[POSITION], position.basis.facts[POSITION]).clip(
        max=len(pulls) - 1
    )
    if (sample.facts[POSITION, places] != position.basis.facts[POSITION]).any():
        return -math.inf
    own = terms[:, places] @ (pulls[places] * sample.facts[CHANCE, places])
    return slack_of(position.edges, pull - own, position.basis.facts[LOSS], q)


def _finished(
    problem: _Problem, position: _Position, scan: Scan, pull: Floats, slack: float, band_rows: float
) -> Optimum | None:
    """The optimum, unless the scan's band was too narrow."""
    if not scan.band:
        return None
    assert position.basis is not None and position.edges is not None
    band = joined(scan.band)
    band.facts[CHANCE] = position.band_chance
    seen = band.facts[COUNT].sum() / position.band_chance
    if seen < min(band_rows + problem.terms + 1, 0.9 * problem.tally.nobs):
        return None
    (terms, y), point = problem.whiten(band), position.true_point
    residuals, level = problem.true_residuals(terms, y, point), slack <= 4 * problem.tolerance
    rounding = ROUNDINGS * problem.size(point)
    return Optimum(
        problem.frame,
        point,
        position.basis,
        position.edges,
        level,
        scan.sums,
        band,
        terms[:, : len(y)],
        residuals,
        rounding,
        band.facts[PACE] >= BELOW,
        pull,
    )
