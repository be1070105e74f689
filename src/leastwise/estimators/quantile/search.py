"""Finding the rows that a quantile plane passes through, as far as float64 can tell.

Ties would stall any simplex method, so y is perturbed by a tiny jitter. The perturbed problem's
optimal vertex is optimal for y itself if no row's side depends on the jitter, which is checked;
if one does, the jitter shrinks.

Large data is solved through samples (see `sifting`). Each scan of the rows tests the
optimality conditions and, if they fail, gives a sample that brings the plane ten times closer.
That sample also shows how many rows the next step may cross. The next scan gathers them all, so
the second step is usually exact, and the third scan proves it.
"""

import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.estimators.quantile import scanning, sifting
from leastwise.estimators.quantile.baseline import Baseline
from leastwise.estimators.quantile.direct import (
    JITTER_CUT,
    MOST_CUTS,
    Candidate,
    jitter_share,
    solve_directly,
    solve_first,
)
from leastwise.estimators.quantile.pinball import LEVEL, Optimum, Problem
from leastwise.estimators.quantile.ranking import pinball_loss, size_holding, typical
from leastwise.estimators.quantile.samples import Sample, Whitened, joined
from leastwise.estimators.quantile.scanning import CONTRADICTED, PERTURBED_LOSS, ROUNDINGS
from leastwise.estimators.quantile.sifting import thinned
from leastwise.estimators.quantile.vertex import Vertex, optimal_vertex, slack_of
from leastwise.kernels.arrays import Array, Floats
from leastwise.rows.block import Pass

# The jitter next to the residuals' size, and at least next to the plane's, to stand out of rounding.
_JITTER_OF_RESIDUAL, _LEAST_JITTER = 1e-7, 1e3 * ROUNDINGS
_LOSS_ROUNDING = 1e-12  # A loss must rise by more than this share to count as worse.
# After this many rounds, slow progress is met with larger samples.
_PATIENCE, _MOST_ROUNDS = 5, 24
# A start from this many other optima is so near that this share of the usual band often holds every
# row that changes sides.
_PATH_POINTS, _START_BAND = 3, 0.6
# The pilot's loss at the true optimum exceeds its least by under this share, for each term per row.
_PILOT_EXCESS = 3.0
# The rows within this many standard errors of a sample's optimum are all gathered, if they are within
# these multiples of the budget.
_CERTAIN_ERRORS, _LEAST_CERTAIN, _MOST_CERTAIN = 4.5, 2, 30
# After a step that seems exact, the next sample is seldom needed, and gets this share of the budget.
_SHARE_WHEN_EXACT = 0.2


def find_candidate(
    problem: Problem, baseline: Baseline, path: Mapping[float, Floats]
) -> Candidate | None:
    """The optimum in float64, if one is found. `baseline` learns from the same passes. `path` has the
    optima of some other quantiles."""
    jitter = jitter_share(problem.amplification) * problem.spread
    if problem.direct:
        return solve_directly(problem, jitter)
    search = _Search(problem, baseline, jitter)
    if len(path) > 1:
        search.try_start(_extrapolated(path, problem.q))
    for number in range(_MOST_ROUNDS):
        if not np.isfinite(search.position[:3]).all():  # A sample's simplex has broken down.
            return None
        if (candidate := search.round(number)) or search.cuts == MOST_CUTS:
            return candidate
    return None


def _extrapolated(path: Mapping[float, Floats], q: float) -> Floats:
    """The nearest optimum, moved along the line from the farthest: where only the noise's size varies
    with x, all optima are on one line. How far is extrapolated in normal scores."""
    known = sorted(path, key=lambda own: abs(own - q))
    nearest, line = path[known[0]], path[known[0]] - path[known[-1]]
    if not (length := math.hypot(*line)):
        return nearest
    gaps, line = special.ndtri(known[:_PATH_POINTS]) - special.ndtri(q), line / length
    distances = [(path[own] - nearest) @ line for own in known[:_PATH_POINTS]]
    powers = np.vander(gaps / np.abs(gaps).max(), increasing=True)
    return nearest + line * np.linalg.lstsq(powers, distances)[0][0]


class _Position(NamedTuple):
    """Where the search stands: a point of the perturbed problem and, if it is a vertex, its rows
    and edges, and the point through those rows' own y."""

    point: Floats
    step: Floats  # That led here.
    true_point: Floats
    vertex: tuple[Sample, Floats] | None = None
    band: tuple[float, float] = sifting.NO_BAND
    certain: float = 0.0  # See `Probe`.
    share: float = 1.0  # Of the budget, for a scan from here.


def _position(point: Floats, step: Floats, vertex: Vertex | None, rows: Whitened) -> _Position:
    if vertex is None:
        return _Position(point, step, point)
    basis, edges = vertex.basis, vertex.edges
    return _Position(point, step, rows.y[basis] @ edges, (rows.sample.at(basis), edges))


class _Search:
    """The search through samples, from the optimum of the pilot."""

    def __init__(self, problem: Problem, baseline: Baseline, jitter: float) -> None:
        self.problem, self.baseline = problem, baseline
        point, vertex = solve_first(problem, jitter)
        self.position = self.best = _position(point, np.zeros(len(point)), vertex, problem.first)
        if size := typical(problem.true_residuals(problem.first, self.position.true_point)):
            jitter = min(jitter, _JITTER_OF_RESIDUAL * size)
        self.jitter = max(jitter, _LEAST_JITTER * problem.size(point))
        self.budget, self.best_loss, self.cuts = problem.first_budget, math.inf, 0

    def try_start(self, point: Floats) -> None:
        """Start from this point, unless the pilot shows that it is worse than its own optimum."""
        problem, rows, q = self.problem, self.problem.first, self.problem.q
        own, offered = (
            pinball_loss(rows.y - start @ rows.terms, 0.0, rows.weights, q)
            for start in (self.position.point, point)
        )
        tail = 1 / math.sqrt(4 * q * (1 - q))  # Optima are less certain there, and bands narrower.
        if offered <= own * (1 + _PILOT_EXCESS * tail * (problem.terms + 2) / len(rows.y)):
            band = problem.band_for(
                rows.sample, problem.true_residuals(rows, point), _START_BAND * tail
            )
            self.position = self.best = _Position(point, np.zeros(len(point)), point, band=band)
            self._leap()

    def _leap(self) -> None:
        """From a start this near, the optimum of the band is likely to be that of all the rows."""
        problem, start, budget = self.problem, self.position.point, self.budget
        self.budget = problem.least_budget
        scan = self._scan(seed=2 + _MOST_ROUNDS)
        self.position = self.best = self.position._replace(band=sifting.NO_BAND)
        rows = problem.whitening.apply(joined(scan.gathered.band))
        if len(rows.y) > problem.least_budget:
            step, vertex = self._solved(rows, self._pull(scan))
            if vertex is not None:
                self.best_loss = scan.sums[PERTURBED_LOSS]
                self.position = _position(start + step, step, vertex, rows)
                self._ask_for_band(problem.whitening.apply(thinned(scan.gathered, self.budget)))
                return
        self.budget = budget

    @property
    def _stratum_rows(self) -> float:
        return self.budget * self.position.share

    def _pull(self, scan: scanning.Scan) -> Floats:
        _, matrix, intercept = self.problem.whitening
        return np.concatenate([scan.pull[: int(intercept)], scan.pull[1:] @ matrix])

    def _solved(self, rows: Whitened, pull: Floats) -> tuple[Floats, Vertex | None]:
        """The step to a sample's optimum. A tilt gives it the same slopes here as all the rows have."""
        problem, q = self.problem, self.problem.q
        tilt = pull - rows.terms @ (rows.weights * (q - sifting.is_below(rows.sample)))
        residuals = rows.y + self.jitter * rows.sample.jitter - self.position.point @ rows.terms
        return optimal_vertex(rows, residuals, tilt, q, problem.tolerance, lean=problem.lean)

    def _scan(self, seed: int) -> scanning.Scan:
        problem, position, bracket = self.problem, self.position, self.baseline.bracket
        planes = problem.whitening.planes(np.array(position[:3]))
        size = problem.size(position.true_point)
        centre, certain = problem.whitening.centre, position.certain
        probe = scanning.Probe(centre, planes, problem.q, self.jitter, size, certain)
        sampling = problem.sampling(seed, self._stratum_rows, position.band)
        read = partial(scanning.read_scan, probe=probe, sampling=sampling, bracket=bracket)
        scan = problem.with_reach.run(Pass(read, scanning.merge_scans, same_order=True))
        if scan.clipped:
            self.baseline.take(scan.clipped)
        return scan

    def round(self, number: int) -> Candidate | None:
        """Scan the rows. Returns the optimum if they confirm it, and otherwise moves on."""
        problem, position, scan = self.problem, self.position, self._scan(seed=2 + number)
        rows = problem.whitening.apply(thinned(scan.gathered, self._stratum_rows))
        self.budget = max(self.budget, problem.first_budget)
        below, loss = sifting.is_below(rows.sample), scan.sums[PERTURBED_LOSS]
        pull, q = self._pull(scan), problem.q
        slack = leaning = _slack(position, rows, below, pull, q)
        is_one_of_several = abs(slack) <= LEVEL * problem.tolerance
        if is_one_of_several and number < _PATIENCE:
            leaning = _slack(position, rows, below, pull + problem.lean, q)
        if leaning < -LEVEL * problem.tolerance:
            if loss > self.best_loss * (1 + _LOSS_ROUNDING):  # The last sample misled.
                step = position.point - self.best.point
                self.position = self.best._replace(step=step, share=1.0)
                self.budget *= 2
                return None
            step, vertex = self._solved(rows, pull)
            # The step holds for all the rows unless it crosses one that stands for others.
            exact = vertex is not None and (rows.sample.chance[vertex.below != below] == 1).all()
            # Rows within rounding of the plane may be taken on either side.
            unmoved = math.hypot(*step) <= ROUNDINGS * problem.size(position.true_point)
            if not (vertex and position.vertex and unmoved):
                self.best, self.best_loss = position, loss
                self.position = _position(position.point + step, step, vertex, rows)
                if number >= _PATIENCE or vertex is None:
                    self.budget *= 2
                else:
                    self._close_in(rows, vertex.below != below, exact)
                if exact:  # The next scan may be the last.
                    self._ask_for_band(rows)
                return None
            slack = vertex.slack if exact else -math.inf
        if scan.sums[CONTRADICTED]:
            self.jitter, self.best_loss = self.jitter * JITTER_CUT, math.inf
            self.cuts += 1
            point = position.true_point + JITTER_CUT * (position.point - position.true_point)
            step = point - position.point
            self.position = position._replace(point=point, step=step, certain=0.0, share=1.0)
            return None
        if not problem.band_is_full(scan.gathered):
            self._ask_for_band(rows, 2 + number if scan.gathered.band else 1)
            return None
        assert position.vertex is not None
        basis, edges = position.vertex
        del rows  # To make room for the band.
        band, point = problem.whitening.apply(joined(scan.gathered.band)), position.true_point
        residuals, below = problem.true_residuals(band, point), sifting.is_below(band.sample)
        optimum = Optimum(scan.sums, pull, ROUNDINGS * problem.size(point), band, residuals, below)
        return Candidate(point, basis, np.arange(len(point)), edges, slack, optimum)

    def _close_in(self, rows: Whitened, crossed: Array, exact: bool) -> None:
        """Ask for every row that the next step may cross. The last step's error comes from the rows
        that it `crossed`, as far as they stood for others."""
        chance, point = rows.sample.chance, self.position.point
        spreads = rows.reach[crossed] / chance[crossed]
        wanted = 2 * _CERTAIN_ERRORS * math.sqrt((spreads * (1 - chance[crossed])) @ spreads)
        if wanted <= _MOST_CERTAIN * self.budget:
            gaps = np.abs(rows.y + self.jitter * rows.sample.jitter - point @ rows.terms)
            wanted = max(wanted, _LEAST_CERTAIN * self.budget)
            self.position = self.position._replace(
                certain=size_holding(wanted, gaps / rows.reach, 1 / chance),
                share=_SHARE_WHEN_EXACT if exact else 1.0,
            )

    def _ask_for_band(self, rows: Whitened, growth: int = 1) -> None:
        residuals = self.problem.true_residuals(rows, self.position.true_point)
        band = self.problem.band_for(rows.sample, residuals, growth)
        self.position = self.position._replace(band=band)


def _slack(position: _Position, rows: Whitened, below: Array, pull: Floats, q: float) -> float:
    """The optimality conditions on all the rows: the least slope along an edge of the vertex."""
    if position.vertex is None:
        return -math.inf
    (basis, edges), sample = position.vertex, rows.sample
    places = np.searchsorted(sample.position, basis.position).clip(max=len(below) - 1)
    if (sample.position[places] != basis.position).any():
        return -math.inf
    own = rows.terms[:, places] @ (basis.loss * (q - below[places]))
    return slack_of(edges, pull - own, basis.loss, q)
