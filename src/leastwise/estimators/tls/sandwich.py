"""Errors of a Deming fit that hold under unequal noise: H⁻¹ · Σ uuᵀ/(1 - h)² · H⁻¹.

A row's score is u = w·(r/v)·(1, x̂), and h is the leverage of its adjusted point x̂. So the middle is
HC3's, for least squares on the adjusted points. But part of their spread is noise, and the curvature
H of the sum is less than theirs by that part. The result is close to the jackknife's, in one pass.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from leastwise.covariance.sandwich import sandwich
from leastwise.covariance.scoring import identity
from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import early_kernel
from leastwise.kernels.simd import LANES, fma, load, splat, store, whole_vectors
from leastwise.linalg.conditioning import Inverse
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.solution import Solution
from leastwise.rows.block import Block, Source, Weighting
from leastwise.rows.centred import Centred, centred, load_centred
from leastwise.rows.panel import SKEW
from leastwise.rows.views import View


class Adjustment(NamedTuple):
    """How rows are moved onto a plane, when they all have the error covariance SᵀS."""

    normal: Floats  # Scaled so that ‖S normal‖ = 1: it gives each row's miss r/√v.
    deviation: float  # √v
    pull: Floats  # x - x̂, for a miss of one.
    remaining: Floats  # A root of the covariance of the errors that are left in x̂.


@early_kernel
def _write_adjustment(root: Floats, normal: Floats, pull: Floats, remaining: Floats) -> None:
    """With s = S normal at unit length, the pull is Sᵀs, and what remains is (I - ssᵀ) S."""
    count = pull.shape[0]
    for i in range(count + 1):
        share = 0.0
        for j in range(i, count + 1):
            share += root[i, j] * normal[j]
        for j in range(i, count):
            pull[j] += share * root[i, j]
        remaining[i, 0] = share  # Kept here until the pull is complete.
    for i in range(count + 1):
        share = remaining[i, 0]
        for j in range(count):
            remaining[i, j] = root[i, j] - share * pull[j]


def adjustment_to(normal: Floats, root: Floats) -> Adjustment:
    """For the plane with this normal, which has any length. `root` is S, an upper triangle."""
    last, length = float(normal[-1]), math.hypot(*root.dot(normal).tolist())
    normal, count = normal / math.copysign(length, last), len(normal) - 1
    pull, remaining = np.zeros(count), np.empty((count + 1, count))
    _write_adjustment(root, normal, pull, remaining)
    return Adjustment(normal, length / abs(last), pull, remaining)


@early_kernel
def _write_adjusted(
    reading: Centred, rows: int, normal: Floats, pull: Floats, residual: float, out: Floats
) -> int:
    """The rows of `out` are x̂, the miss over the `residual`, and the weight. Returns how many rows
    are kept."""
    panel, step, width, all_kept = reading[0], reading[0].shape[1] - SKEW, normal.shape[0], 0
    for start in range(0, rows, step):
        count = step if start + step < rows else rows - start
        all_kept += load_centred(reading, start, count, width)
        for i in range(0, count, LANES):
            miss = splat(0.0)
            for j in range(width):
                miss = fma(splat(normal[j]), load(panel, 1 + j, i), miss)
            store(panel, width, i, miss)
            store(out, width - 1, start + i, miss / splat(residual))
            store(out, width, start + i, load(panel, 0, i))
        for j in range(width - 1):
            back = splat(-pull[j])
            for i in range(0, count, LANES):
                store(out, j, start + i, fma(back, load(panel, width, i), load(panel, 1 + j, i)))
    return all_kept


def _adjusted(block: Block, york: Uncertainty, adjustment: Adjustment, residual: float) -> Block:
    """The centred x̂ and, in place of y, the miss as a share of the `residual`."""
    reading, rows = centred(block, york.origin, york.mean), block.rows
    out = np.empty((len(adjustment.normal) + 1, whole_vectors(rows)))
    kept = _write_adjusted(reading, rows, adjustment.normal, adjustment.pull, residual, out)
    is_plain = kept == rows and block.weighting is None
    weighting = None if is_plain else Weighting(np.fmax(out[-1, :rows], 0.0), counts=block.counts)
    return Block((out[:-1, :rows].T,), rows, block.start, weighting)


def _misses(block: Block) -> Floats:
    return np.asarray(block.pieces[0])[:, -1:]


def with_robust_errors(solution: Solution, source: Source, adjustment: Adjustment) -> Solution:
    """The fit of this source, with the sandwich in place of York's errors."""
    york, residual = solution.uncertainty, float(solution.residual[0])
    if york is None or not residual:
        return solution
    zeros, deviation = np.zeros(len(york.origin)), adjustment.deviation
    root, norms, reach, amplification = york.inverse
    norms = norms * deviation
    # York's bread has the weights w/v, and the rows have w.
    bread = york._replace(
        origin=zeros,
        mean=zeros,
        level_root=york.level_root / deviation,
        inverse=Inverse(root, norms, reach, amplification),
    )
    points = View(source, partial(_adjusted, york=york, adjustment=adjustment, residual=residual))
    found, notes = sandwich(bread, _misses, "hc3", 0, points, solution.tally.nobs, solution.rank)
    assert found.middle is not None
    if not np.count_nonzero(found.middle):  # The rows are on the plane, but for rounding.
        return solution
    noise = (adjustment.remaining * (residual / norms[:-1])).dot(root)  # Whitened.
    # The level has no noise, and needs no correction.
    curvature = identity(len(root)) - noise.T.dot(noise)
    found.middle[0, :, 1:] = lapack.dgesv(curvature, found.middle[0, :, 1:].T)[2].T
    errors = york._replace(
        scale=np.array([residual]),
        label="HC3, at the adjusted points",
        middle=np.ascontiguousarray(found.middle),
        blind=found.blind,
        resolution=found.resolution,
        unsupported=found.unsupported,
    )
    return solution._replace(uncertainty=errors, notes=(*solution.notes, *notes))
