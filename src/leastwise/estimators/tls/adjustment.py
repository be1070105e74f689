"""Distances from rows to a plane in units of each row's own errors, and their derivatives.

A plane is level + normal·z = 0, for the centred row z of [X y]: a form in which no direction is
special. A row with error covariance Σ misses it by r = level + normal·z, whose variance is
v = normalᵀ Σ normal. The sum to minimise is S = Σ w·r²/v, and the row's adjusted point, the
nearest on the plane, is z - (r/v) Σ normal.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.hashing import uniforms
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import LANES, fma, load, splat, total, whole_vectors
from leastwise.rows.block import Block, Weighting, by_field
from leastwise.rows.householder import merge_moments, read_moments
from leastwise.rows.moments import Moments
from leastwise.rows.panel import chunks
from leastwise.support.errors import InputError

# One number for every row, or the name of the rows' own in `Block.extras`.
type Size = float | str
# Rows of a line that stay in the first-level cache while every direction is tried on them.
_SCAN_ROWS = 512
_SAMPLE_SEED = 2
# Some rows, their weights, centred columns and error variances, and any x-y covariance.
type _Chunk = tuple[slice, Floats, Floats, Floats, Floats | None]


class Errors(NamedTuple):
    """The errors of each column of [X y], and the point that rows are measured from."""

    sizes: tuple[Size, ...]
    rho: Size
    origin: Floats
    mean: Floats
    spreads: Floats  # Of the columns, to make them comparable.
    axes: Floats | None = None  # The changes of plane that derivatives are by, if not its entries.


def _rows(block: Block, errors: Errors) -> Iterator[_Chunk]:
    for rows, weights, columns in chunks(block, centre=(errors.origin, errors.mean)):
        sizes, absent = np.empty(columns.shape), weights == 0
        for j, size in enumerate(errors.sizes):
            sizes[j] = block.extras[size][rows] if isinstance(size, str) else size
        sizes[:, np.flatnonzero(absent)] = 1.0
        shared = None
        if errors.rho:
            rho = block.extras[errors.rho][rows] if isinstance(errors.rho, str) else errors.rho
            shared = np.where(absent, 0.0, rho) * sizes[0] * sizes[1]
        yield rows, weights, columns, np.square(sizes, out=sizes), shared


def _pull(normal: Floats, variances: Floats, shared: Floats | None) -> Floats:
    """Σ normal, for each row."""
    pull = variances * normal[:, None]
    if shared is not None:
        pull += shared * normal[::-1, None]
    return pull


class Extent(NamedTuple):
    """What the errors are like, found before any plane is."""

    precision: Floats  # Σ u·[1, z], where u is the row's weight over its total variance.
    variances: Floats  # Σ u·σ² for each column.
    influence: float  # With several predictors, the sum of the rows' `_influence`.
    highest: Floats  # For a line, the largest finite σy²/σx², σx²/σy² and ρ², in unit spreads.


def _influence(share: Floats, columns: Floats, spreads: Floats) -> Floats:
    """How much each row could add to S: most, if it is precise and far out."""
    return share * (1 + np.square(columns / spreads[:, None]).sum(axis=0))


merge_extents = by_field(highest=np.maximum)


def read_extent(block: Block, errors: Errors) -> Extent:
    """Survey the errors."""
    spreads, influence = errors.spreads, 0.0
    precision, typical, highest = np.zeros(1 + len(spreads)), np.zeros(len(spreads)), np.zeros(3)
    for rows, weights, columns, variances, shared in _rows(block, errors):
        overall = spreads**-2 @ variances
        if not overall.all():
            raise InputError(
                f"Every error is zero in row {block.start + rows.start + overall.argmin()} (counting "
                "from 0), so its distance is undefined. Give it a positive sigma_x or sigma_y."
            )
        share = weights / overall
        precision[0] += share.sum()
        precision[1:] += columns @ share
        typical += variances @ share
        if len(spreads) == 2:
            both = (weights > 0) & (variances[0] > 0) & (variances[1] > 0)
            x, y = variances if both.all() else variances[:, both]
            ratios = (y / spreads[1] ** 2) / (x / spreads[0] ** 2)
            rho = 0.0 if shared is None else (shared[both] / x * (shared[both] / y)).max(initial=0)
            found = ratios.max(initial=0.0), 1 / ratios.min(initial=np.inf), rho
            highest = np.maximum(highest, found)
        else:
            influence += _influence(share, columns, spreads).sum()
    return Extent(precision, typical, influence, highest)


def read_sample(block: Block, errors: Errors, base: float, rate: float) -> list[Floats]:
    """Draw rows [w, *z, *σ²] in unit spreads, each with a chance of `base` plus `rate` times its
    influence. Their weights make up for the rest."""
    spreads, draws, parts = errors.spreads, uniforms(block.start, block.rows, _SAMPLE_SEED), []
    for rows, weights, columns, variances, _ in _rows(block, errors):
        influence = _influence(weights / (spreads**-2 @ variances), columns, spreads)
        chance = np.minimum(base + rate * influence, 1.0)
        drawn = np.flatnonzero((draws[rows] < chance) & (weights > 0))
        points, sizes = columns.T[drawn] / spreads, variances.T[drawn] / spreads**2
        parts.append(np.column_stack([weights[drawn] / chance[drawn], points, sizes]))
    return parts


@kernel
def _scan(panel: Floats, rows: int, normals: Floats, sums: Floats) -> None:
    """The panel's rows are w, x, y, σx², σy² and the covariance."""
    for start in range(0, rows, _SCAN_ROWS):
        stop = start + _SCAN_ROWS if start + _SCAN_ROWS < rows else rows
        for k in range(normals.shape[0]):
            a, b = splat(normals[k, 0]), splat(normals[k, 1])
            aa, bb, ab = a * a, b * b, (a + a) * b
            weight = first = second = splat(0.0)
            for i in range(start, stop, LANES):
                v = fma(aa, load(panel, 3, i), fma(bb, load(panel, 4, i), ab * load(panel, 5, i)))
                w, r = load(panel, 0, i) / v, fma(a, load(panel, 1, i), b * load(panel, 2, i))
                weight, first, second = weight + w, fma(w, r, first), fma(w * r, r, second)
            sums[0, k] += total(weight)
            sums[1, k] += total(first)
            sums[2, k] += total(second)


def read_scan(block: Block, errors: Errors, normals: Floats) -> Floats:
    """Σ (w/v)·[1, r, r²], shape (3, lines), for many lines through the centre."""
    sums = np.zeros((3, len(normals)))
    for _, weights, columns, variances, shared in _rows(block, errors):
        count = len(weights)
        panel = np.empty((6, whole_vectors(count)))
        panel[:, count:] = np.array([0.0, 0.0, 0.0, 1.0, 1.0, 0.0])[:, None]
        panel[0, :count], panel[1:3, :count], panel[3:5, :count] = weights, columns, variances
        panel[5, :count] = 0.0 if shared is None else shared
        _scan(panel, count, normals, sums)
    return sums


class Derivatives(NamedTuple):
    """S, and half its derivatives by [level, *normal]."""

    value: float
    gradient: Floats
    hessian: Floats
    information: Floats  # The Gauss-Newton part of the Hessian, which is never negative.


def read_derivatives(block: Block, errors: Errors, plane: Floats) -> Derivatives:
    """What one Newton step needs at `plane`, which is [level, *normal]."""
    size, normal = len(plane), plane[1:]
    value, gradient, (hessian, information) = 0.0, np.zeros(size), np.zeros((2, size, size))
    slopes, bend, axes = np.arange(1, size), np.zeros((size, size)), errors.axes
    # A plane along an exact row's only error is infinitely far from it, and is then rejected.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for _, weights, columns, variances, shared in _rows(block, errors):
            pull = _pull(normal, variances, shared)
            inverse, miss = 1 / (normal @ pull), normal @ columns + plane[0]
            reach = miss * inverse
            pull *= reach
            force, precision = weights * reach, weights * inverse
            points = np.empty((size, len(weights)))
            points[0] = 1.0
            np.subtract(columns, pull, out=points[1:])
            value += force @ miss
            along = points if axes is None else axes.T @ points
            gradient += along @ force
            information += (along * precision) @ along.T
            points[1:] -= pull
            along = points if axes is None else axes.T @ points
            hessian += (along * precision) @ along.T
            force *= reach
            bend[slopes, slopes] += variances @ force
            if shared is not None:
                bend[slopes, slopes[::-1]] += shared @ force
        hessian -= bend if axes is None else axes.T @ bend @ axes
    return Derivatives(value, gradient, hessian, information)


class Adjusted(NamedTuple):
    """What the statistics of a fitted plane need."""

    moments: Moments  # Of the adjusted X and of r, with weights w/v.
    noise: Floats  # The part of the adjusted predictors' Σ (w/v)·xxᵀ that their errors would make.
    observed: Moments  # Of [X y], with the same weights.
    largest: Floats  # Each column's largest σ²/v, if there are several predictors.
    value: float


merge_adjusted = by_field(moments=merge_moments, observed=merge_moments, largest=np.maximum)


def read_adjusted(block: Block, errors: Errors, plane: Floats, centred: bool) -> Adjusted:
    """Measure the adjusted points of `plane`."""
    normal, value, copies = plane[1:], 0.0, block.copies()
    noise, largest = np.zeros((len(normal) - 1,) * 2), np.zeros(len(normal))
    points, precision = np.empty((len(normal), block.rows)), np.empty(block.rows)
    for rows, weights, columns, variances, shared in _rows(block, errors):
        pull = _pull(normal, variances, shared)
        inverse, miss = 1 / (normal @ pull), normal @ columns + plane[0]
        shift = pull[:-1] * inverse
        points[:-1, rows], points[-1, rows] = columns[:-1] - shift * miss, miss
        precision[rows] = weights * inverse
        # A weight divides the row's variances, and so cancels here.
        unweighted = np.where(weights > 0, inverse, 0.0)
        repeated = unweighted * copies[rows]
        noise += np.diag(variances[:-1] @ repeated) - (shift * repeated) @ pull[:-1].T
        value += (precision[rows] * miss) @ miss
        if len(normal) > 2:
            largest = np.maximum(largest, (variances * unweighted).max(axis=1, initial=0.0))
    adjusted = read_moments(Block((points.T,), block.rows, 0, Weighting(precision)), 1, centred)
    observed = read_moments(block.reweighted(precision), 1, centred)
    return Adjusted(adjusted, noise, observed, largest, value)
