"""The evidence of a Gaussian linear model, and the scales that maximise it.

Once flat terms are integrated out and the prior is whitened to β²I, y has independent parts:
Uᵀy with variances σ² + β²s², and `free - rank` more with variance σ².
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq

from leastwise.estimators.bayes.prior import Anchor, Gaussian
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.kernels.jit import kernel
from leastwise.linalg.spectrum import Spectrum, decompose
from leastwise.rows.block import Schema
from leastwise.rows.moments import Moments, column_norms

# The ratio σ²/β² is sought this far past the squared singular values and the data's own sizes.
_MARGIN = math.log(1e10)
_LEAST_TURN = 1e-11  # Rounding makes smaller, false peaks where the evidence has levelled off.
_GRID_STEP = 0.5
# With σ/β below this share of the least singular value, the prior is lost in the rows' rounding.
_LEAST_RATIO = 1e-5
NEGLIGIBLE_SHARE = 1e3 * EPSILON  # A singular value below this share of its columns' size is zero.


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

    def ratio(self, scales: Scales) -> float:
        """σ/β, the weight of the prior's rows. Where it is undefined, the data has no say anyway."""
        if scales.noise > 0 and scales.prior > 0:
            return scales.noise / scales.prior
        return float(self.values[0]) if len(self.values) else 1.0

    def scales(self, gaussian: Gaussian, known_noise: bool) -> Scales:
        """σ and β. One that was given is in the weights or the prior already, and so is one."""
        noise = 1.0 if known_noise else None
        prior = None if gaussian.root is None else 1.0
        if noise and prior:
            return Scales(noise, prior)
        if self.free <= 0:
            return Scales(noise or math.nan, prior or math.nan)
        found = self._maximise(noise, prior)
        if not known_noise and 0 < len(self.values) < len(gaussian.informed):
            least = _LEAST_RATIO * self.values[-1] * found.prior
            if found.noise < least:
                return Scales(least, found.prior, "noise")
        return found

    def _maximise(self, noise: float | None, prior: float | None) -> Scales:
        """Find the scales that are None. The search is over t = log(σ²/β²) in every case."""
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
        _, slopes, _ = profile(grid)
        is_real = np.abs(np.diff(slopes)) > _LEAST_TURN * self.free
        peaks = np.flatnonzero((slopes[:-1] > 0) & (slopes[1:] <= 0) & is_real)
        tops = [
            brentq(lambda t: profile(np.array([t]))[1][0], *grid[n : n + 2], xtol=1e-14)
            for n in peaks
        ]
        options = np.array([*tops, grid[-1], grid[0]])
        heights, _, variances = profile(options)
        best = int(heights.argmax())
        found = noise or size * math.sqrt(variances[best])
        vanishing = ""
        if best == len(tops) and prior is None:
            vanishing = "prior"
        elif best == len(tops) + 1 and noise is None:
            vanishing = "noise"
        return Scales(found, prior or found * math.exp(-options[best] / 2), vanishing)


def _gap(anchor: Anchor, moments: Moments, schema: Schema) -> Floats:
    """The data's centre, measured from the anchor, largest parts first."""
    base, origin, mean = anchor.parts
    return (schema.base - base) + (moments.origin - origin) + (moments.mean - mean)


def evidence_in(spectrum: Spectrum, moments: Moments, schema: Schema) -> Evidence:
    """For a round prior on all of a spectrum's columns. An intercept is flat, and is integrated out."""
    tally = moments.tally
    free, constant = tally.nobs, tally.log_weight / 2
    if schema.intercept:
        free, constant = free - 1, constant - math.log(tally.weight) / 2
    parts = spectrum.values, spectrum.image[:, 0], float(spectrum.leftover[0])
    return Evidence(*parts, free, constant)


def evidence_of(moments: Moments, gaussian: Gaussian, schema: Schema) -> Evidence:
    """Whiten the informed terms, and integrate out the flat ones."""
    tally, (informed, mean, root, anchor) = moments.tally, gaussian
    rows, free, constant = moments.factor, tally.nobs, tally.log_weight / 2
    if anchor is not None:
        rows = np.vstack([rows, math.sqrt(tally.weight) * _gap(anchor, moments, schema)])
    elif schema.intercept:
        free, constant = free - 1, constant - math.log(tally.weight) / 2
    own, root = rows[:, informed], np.ones(1) if root is None else root
    columns = [own @ root if root.ndim == 2 else own * root]
    if anchor is not None:
        columns.append(np.eye(len(rows), 1, 1 - len(rows)) * math.sqrt(tally.weight) * anchor.sd)
    system = np.column_stack([*columns, rows[:, -1] - own @ mean])
    # Integrating out a flat term projects its column away, and takes one row's freedom.
    flat = np.delete(rows[:, :-1], informed, axis=1)
    if flat.size:
        sizes = column_norms(flat)
        left, values, _ = np.linalg.svd(flat / np.where(sizes > 0, sizes, 1.0), full_matrices=False)
        rank = np.count_nonzero(values > NEGLIGIBLE_SHARE * values[0])
        left = left[:, : min(max(math.ceil(free), 0), rank)]
        system, free = system - left @ (left.T @ system), free - left.shape[1]
        proper = left.shape[1] == len(sizes)
        constant -= np.log(values).sum() + np.log(sizes).sum() if proper else math.nan
    left, values, right = decompose(system[:, :-1])
    # A singular value within the rounding of the columns that make it is zero.
    rounding = NEGLIGIBLE_SHARE * column_norms(
        right * column_norms(np.column_stack(columns))[:, None]
    )
    # Counting a row again adds no direction.
    most = min(math.ceil(free), tally.rows - round(tally.nobs - free))
    kept = np.flatnonzero(values > rounding)[: max(most, 0)]
    image = left[:, kept].T @ system[:, -1]
    rest = column_norms(system[:, -1:] - left[:, kept] @ image[:, None])[0]
    leftover = math.hypot(rest, moments.leftover[0]) if len(kept) < free else 0.0
    return Evidence(values[kept], image, leftover, free, float(constant))
