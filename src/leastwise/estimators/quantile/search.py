"""Finding the rows that a quantile plane passes through, as far as float64 can tell.

Large data is solved through samples (see `sifting`). Each scan of the rows tests the
optimality conditions and, if they fail, gives a sample that brings the plane ten times closer.
"""

import math
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.baseline import Baseline
from leastwise.estimators.quantile.pinball import (
    JITTER_CUT,
    MOST_CUTS,
    Candidate,
    Optimum,
    Problem,
    first_vertex,
    solve_directly,
    through,
    typical,
)
from leastwise.estimators.quantile.samples import (
    CHANCE,
    JITTER,
    LOSS,
    PACE,
    POSITION,
    Sample,
    joined,
    read_everything,
    read_pilot,
)
from leastwise.estimators.quantile.sifting import (
    BELOW,
    CONTRADICTED,
    PERTURBED_LOSS,
    ROUNDINGS,
    Question,
    Sampling,
    Scan,
    read_scan,
    thinned,
)
from leastwise.estimators.quantile.vertex import Vertex, optimal_vertex, slack_of
from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Pass, Source

# The jitter next to the residuals' size, and at least next to the plane's, to stand out of rounding.
_JITTER_OF_RESIDUAL, _LEAST_JITTER = 1e-7, 1e3 * ROUNDINGS
# After this many rounds, slow progress is met with larger samples.
_PATIENCE, _MOST_ROUNDS = 5, 24


def find_candidate(
    problem: Problem, source: Source, measured: Source, baseline: Baseline
) -> Candidate | None:
    """The optimum in float64, if one is found. `baseline` learns from the same passes."""
    if problem.direct:
        everything = joined(source.run(Pass(read_everything, add)))
        baseline.take_all(everything)
        return solve_directly(problem, everything)
    search = _Search(problem, measured, baseline)
    for number in range(_MOST_ROUNDS):
        if not np.isfinite(search.position[:3]).all():  # A sample's simplex has broken down.
            return None
        if (optimum := search.round(number)) is not None or search.cuts == MOST_CUTS:
            return optimum
    return None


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
    def __init__(self, problem: Problem, source: Source, baseline: Baseline) -> None:
        """Start from the optimum of a pilot sample."""
        self.problem, self.source, self.baseline = problem, source, baseline
        tally, q, still = problem.tally, problem.q, np.zeros(problem.terms)
        balance = problem.balance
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
        baseline.take_pilot(sample)
        terms, y = problem.whiten(sample)
        vertex = first_vertex(problem, sample, terms, y)
        self.position = self.best = _position(still, vertex, sample, y)._replace(step=still)
        if size := typical(problem.true_residuals(terms, y, self.position.true_point)):
            problem.jitter = min(problem.jitter, _JITTER_OF_RESIDUAL * size)
        problem.jitter = max(problem.jitter, _LEAST_JITTER * problem.size(self.position.point))
        self.budget, self.best_loss, self.cuts = problem.first_budget, math.inf, 0

    def _scan(self, seed: int) -> Scan:
        problem, position = self.problem, self.position
        problem.require_room(self.budget)
        question = Question(
            problem.whitening,
            problem.planes(np.array(position[:3])),
            problem.q,
            problem.jitter,
            problem.size(position.true_point),
            Sampling(seed, self.budget, 1 / self.source.rows, position.band, position.band_chance),
            self.baseline.bracket,
        )
        scan = self.source.run(
            Pass(partial(read_scan, question=question), Scan.plus, same_order=True)
        )
        if scan.clipped:
            self.baseline.take(scan.clipped)
        return scan

    def round(self, number: int) -> Candidate | None:
        """Scan the rows. Returns the optimum if they confirm it, and otherwise moves on."""
        problem, position, scan = self.problem, self.position, self._scan(seed=2 + number)
        sample, below = thinned(scan.gathered, self.budget)
        _, matrix, intercept = problem.whitening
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
                    self._ask_for_band(sample, terms, y)
                return None
            if (sample.facts[CHANCE, (vertex.side < 0) != below] < 1).any():
                slack = -math.inf  # Rows that stand for others show nothing about all the rows.
            else:
                slack = vertex.slack
        if scan.sums[CONTRADICTED]:
            problem.jitter, self.best_loss = problem.jitter * JITTER_CUT, math.inf
            self.cuts += 1
            point = position.true_point + JITTER_CUT * (position.point - position.true_point)
            self.position = position._replace(point=point, step=point - position.point)
            return None
        if not problem.band_is_full(scan.gathered):
            self._ask_for_band(sample, terms, y, 2 + number if scan.gathered.band else 1)
            return None
        del sample, terms, own
        return self._candidate(scan, pull, slack)

    def _ask_for_band(self, sample: Sample, terms: Floats, y: Floats, growth: int = 1) -> None:
        residuals = self.problem.true_residuals(terms, y, self.position.true_point)
        band, chance = self.problem.band_for(sample, residuals, growth)
        self.position = self.position._replace(band=band, band_chance=chance)

    def _candidate(self, scan: Scan, pull: Floats, slack: float) -> Candidate:
        problem, (_, _, point, basis, edges, *_) = self.problem, self.position
        assert basis is not None and edges is not None
        band = joined(scan.gathered.band)
        terms, y = problem.whiten(band)
        optimum = Optimum(
            whitening=problem.whitening,
            sums=scan.sums,
            band=band,
            band_terms=terms[:, : len(y)],
            band_residuals=problem.true_residuals(terms, y, point),
            rounding=ROUNDINGS * problem.size(point),
            band_below=band.facts[PACE] >= BELOW,
            pull=pull,
        )
        return Candidate(point, basis, edges, slack, optimum)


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
