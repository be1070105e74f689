"""The evidence of a Gaussian linear model, and the scales that maximise it.

Once flat terms are integrated out and the prior is whitened to β²I, y has independent parts:
Uᵀy with variances σ² + β²s², and `free - rank` more with variance σ².
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import kernel

# The ratio σ²/β² is sought this far past the squared singular values and the data's own sizes.
_MARGIN = math.log(1e10)
_GRID_STEP = 0.5


class Scales(NamedTuple):
    """σ and β, and whether the evidence was still rising where one of them reached zero."""

    noise: float
    prior: float
    vanishing: str = ""


@kernel
def _profile(
    places: Floats,
    logs: Floats,
    squares: Floats,
    rest: float,
    free: float,
    noise: float,
    log_prior: float,
    out: Floats,
) -> None:
    """At each t = log(σ²/β²): twice the log evidence up to a constant, its derivative, and σ².

    `noise` is σ² and `log_prior` is log β², or NaN if they are sought. y has unit length.
    """
    for n in range(places.shape[0]):
        volume, misfit, used, turning = 0.0, rest, 0.0, 0.0
        for i in range(logs.shape[0]):
            excess = logs[i] - places[n]
            lesser = math.exp(-abs(excess))
            large, small = 1 / (1 + lesser), lesser / (1 + lesser)
            volume += math.log1p(lesser) + (excess if excess > 0 else 0.0)
            misfit += squares[i] * (small if excess > 0 else large)
            used += large if excess > 0 else small
            turning += squares[i] * large * small
        variance = noise
        if math.isnan(noise):
            variance = misfit / free if math.isnan(log_prior) else math.exp(places[n] + log_prior)
        out[0, n] = -volume - free * math.log(variance) - misfit / variance
        out[1, n] = used - turning / variance
        out[1, n] += 0.0 if math.isnan(log_prior) else misfit / variance - free
        out[2, n] = variance


class Evidence(NamedTuple):
    """`free` counts the rows, less the flat terms. `constant` does not depend on the scales."""

    values: Floats
    image: Floats
    leftover: float
    free: int
    constant: float

    def log(self, noise: float, prior: float) -> float:
        """The log density of y, with flat terms at density one."""
        sizes = np.hypot(noise, prior * self.values)
        misfit = np.square(self.image / sizes).sum() + (self.leftover / noise) ** 2
        volume = np.log(sizes).sum() + (self.free - len(sizes)) * math.log(noise)
        return float(self.constant - volume - (misfit + self.free * math.log(2 * math.pi)) / 2)

    def maximise(self, noise: float | None, prior: float | None) -> Scales:
        """Find the scales that are None. The search is over t = log(σ²/β²) in every case."""
        from scipy.optimize import brentq

        size = math.hypot(float(np.hypot.reduce(self.image, initial=0.0)), self.leftover)
        if noise is None and not size:
            return Scales(0.0, prior or 0.0, "noise")
        if not len(self.values):
            return Scales(noise or size / math.sqrt(self.free), prior or 0.0)
        size = size or 1.0
        logs, squares = 2 * np.log(self.values), (self.image / size) ** 2
        given = (
            (noise / size) ** 2 if noise else math.nan,
            2 * math.log(prior / size) if prior else math.nan,
        )

        def profile(t: Floats) -> Floats:
            out = np.empty((3, len(t)))
            _profile(t, logs, squares, (self.leftover / size) ** 2, float(self.free), *given, out)
            return out

        # Where σ² is the leftover's, or all of y's, and β is what the data would need.
        noises = [noise] if noise else [size, (self.leftover or size) / math.sqrt(self.free)]
        priors = [prior] if prior else [size / self.values[0], size / self.values[-1]]
        marks = [2 * (math.log(a) - math.log(b)) for a in noises for b in priors]
        marks += [] if prior else [logs[0], logs[-1]]
        grid = np.arange(min(marks) - 2 * _MARGIN, max(marks) + _MARGIN, _GRID_STEP)
        heights, slopes, _ = profile(grid)
        # Rounding makes false peaks where the evidence has levelled off.
        peaks = np.flatnonzero(
            (slopes[:-1] > 0) & (slopes[1:] <= 0) & (np.abs(np.diff(slopes)) > 1e-11 * self.free)
        )
        tops = [
            brentq(lambda t: profile(np.array([t]))[1][0], *grid[n : n + 2], xtol=1e-14)
            for n in peaks
        ]
        options = np.array([*tops, grid[-1], grid[0]])
        heights, _, variances = profile(options)
        best = int(heights.argmax())
        found = noise or size * math.sqrt(variances[best])
        vanishing = {len(tops): "prior" * (prior is None), len(tops) + 1: "noise" * (noise is None)}
        return Scales(found, prior or found * math.exp(-options[best] / 2), vanishing.get(best, ""))
