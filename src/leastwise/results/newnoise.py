"""The noise of a new row, where the fitted rows shared theirs within clusters or through time.

The residuals then understate it twice over. The plane has taken more from them than their degrees
of freedom allow for, namely the summed variances of its heights at the fitted rows. And the shared
part was seen only once in each of G clusters or periods, whose means vary G times as much as the
mean of all. So that part has about G - 1 degrees of freedom, however many the rows are.

Each part of a variance gets its own t, and the results are added in squares. Banerjee's inequality
says that such an interval covers at least as often as it claims, even if the parts are correlated.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lstsq

from leastwise.kernels.arrays import Floats
from leastwise.results.solution import Solution
from leastwise.rows.survey import AVERAGE

_ALL_TAKEN = 1e-6  # A direction that keeps this share of its noise has only rounding left.
_MOST_SHARE = 0.8  # A short series cannot tell a larger one from that of a random walk.


class SharedNoise(NamedTuple):
    """For each target, the two parts of the variance, as multiples of that of the residuals."""

    own: Floats
    shared: Floats
    df: float  # Of the shared part.

    def correlation(self, nobs: int) -> float:
        """Between two rows of a cluster, for the first target. The means of the clusters hold some of
        their rows' own noise too, which is taken away."""
        share, by_chance = self.shared[0] / (self.own[0] + self.shared[0]), (1 + self.df) / nobs
        return float((share - by_chance) / (1 - by_chance)) if share > by_chance else 0.0


def _missed_by_cosines(share: Floats) -> Floats:
    """By what multiple of itself the plane's variance is too small, where the slow cosines hold this
    `share` of the noise. They average the spectrum, and the plane's error is its peak at zero. For noise
    that fades geometrically, the peak is tan(a) / a times that average, with a = π/2 · share."""
    angle = np.pi / 2 * np.fmin(share, _MOST_SHARE)
    return np.sinc(angle / np.pi) / np.cos(angle) - 1


def shared_noise(solution: Solution, noise: Floats, df: float, has_constant: bool) -> SharedNoise:
    """The residuals, with `df` degrees of freedom, give a row of weight one this much `noise`."""
    errors, nobs, weight = solution.uncertainty, solution.tally.nobs, solution.tally.weight
    assert errors is not None and errors.middle is not None
    ratios = errors.scale / np.where(noise > 0, noise, np.inf)
    rows = np.nan_to_num(errors.middle).reshape(-1, errors.middle.shape[2]).T
    if errors.bias is not None:
        rows = lstsq(errors.bias.T, rows, _ALL_TAKEN, lapack_driver="gelsy")[0]
    taken = np.square(rows).sum(axis=0).reshape(len(errors.middle), -1).sum(axis=1)
    whole = (df + ratios**2 * taken) / nobs
    centre = np.zeros((len(errors.inverse.root), 1))
    if not errors.level_root:
        if not has_constant or solution.moments is None:  # The mean's error is then not known.
            return SharedNoise(0 * whole, whole, errors.df)
        centre[:, 0] = solution.moments.survey[AVERAGE][: len(centre)]
    degrees = float(errors.degrees(errors.whiten(1.0, centre))[0])
    # A term that one cluster decides hides only that cluster's part.
    of_mean = errors._replace(blind=None, dependence=None, scale=ratios).errors(1.0, centre)[0]
    count = 1 + (errors.df if errors.wishart else degrees)  # Uneven clusters count as fewer.
    shared = np.fmin(count * of_mean**2 * (weight / nobs), whole)
    if not errors.wishart:
        return SharedNoise(whole - shared, shared, degrees)
    # The plane's variance counts twice: as what it took, and as its error at the new row.
    missed = 2 * _missed_by_cosines(shared) * np.fmax(whole - 1, shared / count)
    return SharedNoise(whole - shared, shared + missed, degrees)
