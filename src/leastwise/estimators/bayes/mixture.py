"""The posterior when the prior's scale is itself unknown: a mixture of ridge fits.

The slopes are N(0, σ²τ²I), and an unknown σ has density 1/σ. In units of its scale, τ has
Strawderman and Berger's density τ / (1 + τ²)^(3/2). That has a half-Cauchy's tail, but not its peak
at zero, under which 95% intervals hold weak slopes as seldom as 89% of the time.

Given τ, the slope along a singular direction has the mean f·u/s and the variance σ²f/s², where
u = Uᵀy and f = τ²s² / (1 + τ²s²). σ integrates out exactly, to Student's t. That leaves one smooth
integral over log τ, for which the trapezoid rule is exact to rounding.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from leastwise.estimators.bayes.evidence import Evidence
from leastwise.kernels.arrays import Floats

_NEGLIGIBLE = 36.0  # In log density: e⁻³⁶ is rounding. Each tail falls by at least 1 in log τ.
_SCOUTING_STEP = 0.5
# The rule errs by exp(-π²/2h) for the integrand's poles, and by exp(-2π²w²/h²) for a peak of width w.
_LARGEST_STEP, _STEP_OVER_WIDTH = 0.125, 0.7


class Mixture(NamedTuple):
    """The posterior's moments. Spreads are multiples of `noise`, and are the scales of a t(`free`)
    with the posterior's variance, or standard deviations if the noise is known."""

    filters: Floats  # The mean of f.
    root: Floats  # Of the covariance along the singular directions.
    unseen: float  # The spread in a direction that no row has, if the rank is at least two.
    noise: float
    prior: float  # The geometric mean of στ.
    log_evidence: float  # With an unknown σ at its best for each τ.


class _Nodes(NamedTuple):
    """The fit at each of several log τ."""

    excess: Floats  # log τ²s², shape (nodes, rank).
    variance: Floats  # The best σ².
    log_density: Floats  # Of log τ, less a constant.


class _Integrand(NamedTuple):
    evidence: Evidence
    log_scale: float  # Of τ's prior.
    known_noise: bool

    @property
    def unit(self) -> float:
        """What the misfit is measured in, so that many rows cost its logarithm no digits."""
        return self.evidence.leftover**2 or 1.0

    def at(self, places: Floats) -> _Nodes:
        values, image, leftover, free, _ = self.evidence
        excess = 2 * (places[:, None] + np.log(values))
        shrunk = special.expit(-excess) @ np.square(image)
        if self.known_noise:
            variance, misfit = np.ones(len(places)), shrunk
        else:
            variance = (leftover**2 + shrunk) / free
            misfit = free * (np.log1p(shrunk / self.unit) if leftover else np.log(shrunk))
        volume = np.logaddexp(0.0, excess).sum(axis=1)
        log_ratio = 2 * (places - self.log_scale)
        log_prior = log_ratio - 1.5 * np.logaddexp(0.0, log_ratio)
        return _Nodes(excess, variance, log_prior - (volume + misfit) / 2)

    @property
    def constant(self) -> float:
        """What `log_density` lacks to be the joint density of y and log τ."""
        _, _, leftover, free, constant = self.evidence
        misfit = leftover**2 if self.known_noise else free * (1 + math.log(self.unit / free))
        return constant - (misfit + free * math.log(2 * math.pi)) / 2


def _grid(integrand: _Integrand) -> tuple[Floats, float]:
    """Even values of log τ over all that matters to the mass or to the mean of σ²τ², and their step."""
    values, image, leftover, free, _ = integrand.evidence
    noise = 1.0 if integrand.known_noise else leftover / math.sqrt(free) or math.inf
    signal = max(float(np.linalg.norm(image)) / noise, 1.0)
    marks = [integrand.log_scale, *-np.log(values), *np.log(signal / values)]
    coarse = np.arange(min(marks) - _NEGLIGIBLE, max(marks) + _NEGLIGIBLE, _SCOUTING_STEP)
    _, variance, mass = integrand.at(coarse)
    width = 1 / math.sqrt(2 * (len(values) + 2))  # No peak is narrower.
    depth = _NEGLIGIBLE + (_SCOUTING_STEP / width) ** 2 / 8  # A peak can lie between two values.
    spread = mass + 2 * coarse + np.log(variance)
    kept = coarse[(mass > mass.max() - depth) | (spread > spread.max() - depth)]
    step = min(_LARGEST_STEP, _STEP_OVER_WIDTH * width)
    return np.arange(kept[0] - _SCOUTING_STEP, kept[-1] + _SCOUTING_STEP, step), step


def mixture_of(evidence: Evidence, scale: float, known_noise: bool) -> Mixture:
    """Integrate over τ, whose prior has this `scale`. Where σ is unknown, y should have about
    unit length, and a leftover unless the rank is `free`."""
    integrand = _Integrand(evidence, math.log(scale), known_noise)
    places, step = _grid(integrand)
    excess, variance, log_density = integrand.at(places)
    total = np.logaddexp.reduce(log_density)
    chances = np.exp(log_density - total)
    chances /= chances.sum()
    noise = math.sqrt(chances @ variance)
    shares = chances * variance / noise**2
    filters, shrinkage = special.expit(excess), special.expit(-excess)
    # The covariance is the mean of each fit's own, and the scatter of their means.
    own = np.sqrt(shares @ filters)
    t_over_variance = 1.0 if known_noise else max(1 - 2 / evidence.free, 0.0)
    moves = (shrinkage - chances @ shrinkage) * (evidence.image / (noise * own))
    moves *= np.sqrt(chances * t_over_variance)[:, None]
    root = np.linalg.cholesky(np.eye(len(own)) + moves.T @ moves)
    return Mixture(
        filters=chances @ filters,
        root=(own / evidence.values)[:, None] * root,
        unseen=math.sqrt(shares @ np.exp(2 * places)),
        noise=noise,
        prior=math.exp(chances @ (places + np.log(variance) / 2)),
        log_evidence=float(total + math.log(step) + integrand.constant),
    )
