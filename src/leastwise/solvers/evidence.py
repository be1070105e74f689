"""The evidence of a Gaussian linear model, and the scales that maximise it.

Once flat terms are integrated out and the prior is whitened to β²I, y has independent parts:
Uᵀy with variances σ² + β²s², and `free - rank` more with variance σ².
"""

import math
from typing import NamedTuple

import numpy as np

from leastwise.passes.block import Floats

# The ratio σ²/β² is sought this far past the squared singular values and the data's own sizes.
_MARGIN = math.log(1e10)
_GRID_STEP = 0.5


class Scales(NamedTuple):
    """σ and β, and whether the evidence was still rising where one of them reached zero."""

    noise: float
    prior: float
    vanishing: str = ""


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
        logs, squares = 2 * np.log(self.values)[:, None], (self.image / size)[:, None] ** 2
        rest = (self.leftover / size) ** 2

        def profile(t: Floats) -> tuple[Floats, Floats, Floats]:
            """Twice the log evidence up to a constant, its derivative, and σ²/size²."""
            volume = np.logaddexp(0, logs - t)
            kept, shrunk = np.exp(logs - t - volume), np.exp(-volume)
            misfit = (squares * shrunk).sum(axis=0) + rest
            if noise is not None:
                variance = np.full_like(t, (noise / size) ** 2)
            else:
                variance = (
                    misfit / self.free if prior is None else np.exp(t + 2 * math.log(prior / size))
                )
            slope = (kept - squares * kept * shrunk / variance).sum(axis=0)
            if prior is not None:
                slope += misfit / variance - self.free
            return (
                -volume.sum(axis=0) - self.free * np.log(variance) - misfit / variance,
                slope,
                variance,
            )

        # Where σ² is the leftover's, or all of y's, and β is what the data would need.
        noises = [noise] if noise else [size, (self.leftover or size) / math.sqrt(self.free)]
        priors = [prior] if prior else [size / self.values[0], size / self.values[-1]]
        marks = [2 * (math.log(a) - math.log(b)) for a in noises for b in priors]
        marks += [] if prior else [logs[0, 0], logs[-1, 0]]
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
