"""Finding the rows that a quantile plane passes through, and proving on every row that it does.

Large data is solved through samples (see `passes.sifting`). Each scan of the rows tests the
optimality conditions and, if they fail, gives a sample that brings the plane ten times closer.
"""

import math
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.limits import require_memory
from leastwise.passes.block import Floats, Pass, Source
from leastwise.passes.moments import Tally
from leastwise.passes.samples import (
    CHANCE,
    COUNT,
    JITTER,
    LOSS,
    PACE,
    POSITION,
    Sample,
    Whitening,
    joined,
    read_everything,
    read_pilot,
)
from leastwise.passes.sifting import (
    BELOW,
    CONTRADICTED,
    PERTURBED_LOSS,
    ROUNDINGS,
    Question,
    Scan,
    read_scan,
    thinned,
)
from leastwise.solvers.pinball import (
    JITTER_CUT,
    MOST_ROUNDS,
    Optimum,
    Problem,
    first_vertex,
    solve_directly,
    through,
    typical,
    unconverged,
)
from leastwise.solvers.vertex import Vertex, optimal_vertex, slack_of

# Up to this many cells, or rows for each term, a sample would save nothing.
_DIRECT_CELLS, _DIRECT_ROWS_PER_TERM = 300_000, 150
_STRATUM_ROWS_PER_TERM = 20
# The jitter next to the residuals' size, and at least next to the plane's, to stand out of rounding.
_JITTER_OF_RESIDUAL, _LEAST_JITTER = 1e-7, 1e3 * ROUNDINGS
# After this many rounds, slow progress is met with larger samples.
_PATIENCE = 5
_BAND_CELLS, _BAND_MARGIN = 2**23, 1.15


def find_optimum(
    source: Source,
    whitening: Whitening,
    tally: Tally,
    amplification: float,
    q: float,
    band_rows: float,
) -> Optimum:
    """The optimum, with at least the `band_rows` rows that lie nearest it."""
    problem = Problem(whitening, tally, amplification, q)
    if tally.rows <= max(_DIRECT_CELLS / problem.terms, _DIRECT_ROWS_PER_TERM * problem.terms):
        return solve_directly(problem, joined(source.run(Pass(read_everything, add))))
    search = _Search(problem, source, band_rows)
    for number in range(MOST_ROUNDS):
        if (optimum := search.round(number)) is not None:
            return optimum
    raise unconverged()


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


def _position(start: Floats, vertex: Vertex, sample: Sample, y: Floats) -> _Position:
    point = start + vertex.point
    if vertex.basis is None:
        return _Position(point, vertex.point, point)
    return _Position(point, vertex.point, through(vertex, y), sample.at(vertex.basis), vertex.edges)


class _Search:
    def __init__(self, problem: Problem, source: Source, band_rows: float) -> None:
        """Start from the optimum of a pilot sample."""
        self.problem, self.source, self.band_rows = problem, source, band_rows
        tally, q, still = problem.tally, problem.q, np.zeros(problem.terms)
        balance = math.sqrt(min(tally.rows, 10**8) * problem.terms)
        rows = min(
            max(2 * balance, 10 * problem.terms / min(q, 1 - q)), 20 * balance, tally.rows / 4
        )
        sample = joined(
            source.run(
                Pass(
                    partial(read_pilot, whitening=problem.whitening, rate=rows / tally.weight), add
                )
            )
        )
        problem.start_from(sample)
        terms, y = problem.whiten(sample)
        vertex = first_vertex(problem, sample, terms, y, None)
        self.position = self.best = _position(still, vertex, sample, y)._replace(step=still)
        if size := typical(problem.true_residuals(terms, y, self.position.true_point)):
            problem.jitter = min(problem.jitter, _JITTER_OF_RESIDUAL * size)
        problem.jitter = max(problem.jitter, _LEAST_JITTER * problem.size(self.position.point))
        self.budget = max(_STRATUM_ROWS_PER_TERM * problem.terms, balance / 4)
        self.best_loss = math.inf

    def _scan(self, seed: int) -> Scan:
        problem, position = self.problem, self.position
        cells = 60 * min(self.budget, problem.tally.rows / 20) * (problem.terms + 10)
        require_memory(8 * cells, "This quantile fit", "Use fewer columns.")
        planes = np.array([problem.plane(point) for point in position[:3]])
        size, share = problem.size(position.true_point), 1 / self.source.rows
        question = Question(
            problem.whitening,
            planes,
            problem.q,
            problem.jitter,
            size,
            seed,
            self.budget,
            share,
            *position[-2:],
        )
        return self.source.run(Pass(partial(read_scan, question=question), Scan.plus))

    def round(self, number: int) -> Optimum | None:
        """Scan the rows. Returns the optimum if that proves it, and otherwise moves on."""
        problem, position, scan = self.problem, self.position, self._scan(seed=2 + number)
        (sample, below), (_, matrix, intercept) = thinned(scan, self.budget), problem.whitening
        terms, y = problem.whiten(sample)
        own, weights = terms[:, : len(y)], sample.facts[LOSS] / sample.facts[CHANCE]
        pull = np.concatenate([scan.pull[: int(intercept)], scan.pull[1:] @ matrix])
        pulls = weights * (problem.q - below)
        slack, level = _slack(position, sample, own, pulls, pull, problem.q), 4 * problem.tolerance
        if slack < -level:
            if scan.sums[PERTURBED_LOSS] > self.best_loss * (1 + 1e-12):  # The last sample misled.
                self.position = self.best._replace(step=position.point - self.best.point)
                self.budget *= 2
                return None
            residuals = y + problem.jitter * sample.facts[JITTER] - position.point @ own
            vertex = optimal_vertex(
                terms, residuals, weights, pull - own @ pulls, problem.q, problem.tolerance, None
            )
            # Rows within rounding of the plane may be taken on either side.
            unmoved = math.hypot(*vertex.point) <= ROUNDINGS * problem.size(position.true_point)
            if vertex.side is None or position.basis is None or not unmoved:
                self.best, self.best_loss = position, scan.sums[PERTURBED_LOSS]
                self.position = _position(position.point, vertex, sample, y)
                self.budget *= 2 if number >= _PATIENCE or vertex.side is None else 1
                if (
                    vertex.side is not None
                    and (sample.facts[CHANCE, (vertex.side < 0) != below] == 1).all()
                ):
                    # The next scan may be the last.
                    self._ask_for_band(sample, terms, y, self.band_rows)
                return None
            slack = vertex.slack
        if scan.sums[CONTRADICTED]:
            problem.jitter, self.best_loss = problem.jitter * JITTER_CUT, math.inf
            point = position.true_point + JITTER_CUT * (position.point - position.true_point)
            self.position = position._replace(point=point, step=point - position.point)
            return None
        seen = sum(part.facts[COUNT].sum() for part in scan.band) / (position.band_chance or 1)
        if seen < min(self.band_rows + problem.terms + 1, 0.9 * problem.tally.nobs):
            self._ask_for_band(sample, terms, y, self.band_rows * (2 + number if scan.band else 1))
            return None
        del sample, terms, own
        return self._optimum(scan, pull, slack <= level)

    def _ask_for_band(self, sample: Sample, terms: Floats, y: Floats, rows: float) -> None:
        """Estimate from a sample how wide a band holds `rows` rows."""
        sizes = np.abs(self.problem.true_residuals(terms, y, self.position.true_point))
        order = np.argsort(sizes)
        seen = np.cumsum((sample.facts[COUNT] / sample.facts[CHANCE])[order])
        place = int(np.searchsorted(seen, _BAND_MARGIN * (rows + len(terms)) + 20))
        band = float(sizes[order[min(place, len(order) - 1)]])
        cells = (1 / sample.facts[CHANCE])[sizes <= band].sum() * (
            len(sample.columns) + len(sample.facts)
        )
        self.position = self.position._replace(band=band, band_chance=min(1.0, _BAND_CELLS / cells))

    def _optimum(self, scan: Scan, pull: Floats, level_edge: bool) -> Optimum:
        problem, (_, _, point, basis, edges, _, chance) = self.problem, self.position
        assert basis is not None and edges is not None
        band = joined(scan.band)
        band.facts[CHANCE] = chance
        terms, y = problem.whiten(band)
        residuals = problem.true_residuals(terms, y, point)
        rounding = ROUNDINGS * problem.size(point)
        below = band.facts[PACE] >= BELOW
        return Optimum(
            whitening=problem.whitening,
            point=point,
            basis=basis,
            edges=edges,
            level_edge=level_edge,
            sums=scan.sums,
            band_facts=band.facts,
            band_terms=terms[:, : len(y)],
            band_residuals=residuals,
            rounding=rounding,
            band_below=below,
            pull=pull,
        )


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
