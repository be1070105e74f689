"""The inner loops of both losses.

Rows come as `columns`: a row of the array for each term z, then one of residuals r. Each row has a
`mass`, the number of times that it counts. With v = (r - z·point) / cutoff,

    bisquare   ρ = 1 - (1 - v²)³   ψ = v(1 - v²)²   within ±1, and ρ = 1, ψ = 0 beyond
    Huber      ρ = v²/2            ψ = v            within ±1, and ρ = |v| - ½, ψ = ±1 beyond

A row's weight is ψ/v.
"""

import math

from leastwise.kernels.arrays import Floats
from leastwise.kernels.hashing import uniform
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import (
    LANES,
    Vector,
    floor,
    fma,
    greater,
    lesser,
    load,
    splat,
    store,
    total,
)
from leastwise.kernels.tiles import TILE, add_products

# The sums of the bisquare's ρ, of the same at an earlier cutoff, of ψ², ψv, ψ', ψ'² and ψ/v.
LOSS, EARLIER_LOSS, SQUARES, PULLS, SLOPES, SLOPE_SQUARES, WEIGHTS = range(7)
TOTALS = 7
# A row or a pivot that adds less than this share of its squared length is dependent on the others.
_DEPENDENT = 1e-12
_MOST_SCALE_STEPS, _SCALE_LEAP = 200, 3.0

# A panel, and then the products, the gradient and the totals that `write_sums` writes.
type Workspace = tuple[Floats, Floats, Floats, Floats]


@inline
def _clipped(v: Vector) -> Vector:
    return greater(lesser(v, splat(1.0)), splat(-1.0))


@inline
def _room(v: Vector) -> Vector:
    """1 - v², or zero beyond ±1."""
    return splat(1.0) - lesser(v * v, splat(1.0))


@routine
def _write_residuals(
    columns: Floats, start: int, rows: int, point: Floats, out: Floats, at: int
) -> None:
    terms = point.shape[0]
    for i in range(0, rows, LANES):
        store(out, at, i, load(columns, terms, start + i))
    for j in range(terms):
        step = splat(-point[j])
        for i in range(0, rows, LANES):
            store(out, at, i, fma(load(columns, j, start + i), step, load(out, at, i)))


@kernel
def write_sums(
    columns: Floats,
    mass: Floats,
    point: Floats,
    cutoff: float,
    earlier: float,
    huber: bool,
    damping: float,
    space: Workspace,
) -> None:
    """The `totals`, the gradient Σ ψz, and the upper triangle of Σ k·(z, v)(z, v)ᵀ, where v counts
    only within ±1. The curvature k goes from ψ' at no `damping` to the weight at a damping of one.
    """
    panel, products, gradient, totals = space
    terms, size, length = point.shape[0], products.shape[0], columns.shape[1]
    pull, bend, step = 2 * size, 2 * size + 1, panel.shape[1] // 64 * 64
    for a in range(size):
        for b in range(size):
            products[a, b] = 0.0
    for j in range(terms):
        gradient[j] = 0.0
    one, zero = splat(1.0), splat(0.0)
    loss = before = squares = pulls = slopes = slope_squares = weights = zero
    for start in range(0, length, step):
        rows = step if start + step < length else length - start
        _write_residuals(columns, start, rows, point, panel, terms)
        for i in range(0, rows, LANES):
            r, m = load(panel, terms, i), load(mass, 0, start + i)
            v = r * splat(1 / cutoff)
            near = _clipped(v)
            if huber:
                weight = one / greater(greater(v, -v), one)
                slope, psi = floor(weight), near
                near = near * slope
            else:
                room, was = _room(v), _room(r * splat(1 / earlier))
                weight, slope = room * room, room * (splat(5.0) * room - splat(4.0))
                psi, v = near * weight, near
                loss = fma(m, one - weight * room, loss)
                before = fma(m, one - was * was * was, before)
            squares, pulls = fma(m * psi, psi, squares), fma(m * psi, v, pulls)
            slopes, weights = fma(m, slope, slopes), fma(m, weight, weights)
            slope_squares = fma(m * slope, slope, slope_squares)
            curvature = m * fma(splat(damping), weight - slope, slope)
            store(panel, pull, i, m * psi)
            store(panel, bend, i, curvature)
            store(panel, terms, i, near)
            store(panel, size + terms, i, curvature * near)
        for j in range(terms):
            sums = zero
            for i in range(0, rows, LANES):
                z = load(columns, j, start + i)
                store(panel, j, i, z)
                store(panel, size + j, i, z * load(panel, bend, i))
                sums = fma(z, load(panel, pull, i), sums)
            gradient[j] += total(sums)
        for a in range(0, size, TILE):
            for b in range(a, size, TILE):
                add_products(panel, size + a, b, rows, products, a, b)
    totals[LOSS], totals[EARLIER_LOSS] = total(loss), total(before)
    totals[SQUARES], totals[PULLS], totals[WEIGHTS] = total(squares), total(pulls), total(weights)
    totals[SLOPES], totals[SLOPE_SQUARES] = total(slopes), total(slope_squares)


@routine
def _cutoff_for(
    residuals: Floats, mass: Floats, target: float, cutoff: float, least: float, tolerance: float
) -> float:
    """Where the bisquare's Σρ is the target, by Newton's method on its logarithm, in a bracket."""
    low, high = 0.0, math.inf
    for _ in range(_MOST_SCALE_STEPS):
        loss = pulls = splat(0.0)
        for i in range(0, residuals.shape[1], LANES):
            room, m = _room(load(residuals, 0, i) * splat(1 / cutoff)), load(mass, 0, i)
            loss = fma(m, splat(1.0) - room * room * room, loss)
            pulls = fma(m * room * room, splat(1.0) - room, pulls)
        excess = total(loss) - target
        if excess > 0:
            low = cutoff
        else:
            high = cutoff
        # On a plateau at the target, the quotient is NaN and the step is down.
        step = lesser(greater(excess / (6 * total(pulls)), -_SCALE_LEAP), _SCALE_LEAP)
        cutoff *= math.exp(step)
        if cutoff <= least or abs(step) < tolerance:
            break
        if not low < cutoff < high:
            cutoff = math.sqrt(low) * math.sqrt(high)
    return greater(cutoff, least)


@routine
def _solve(products: Floats, vector: Floats) -> None:
    """In place, by elimination. An unknown that the equations leave open is zero."""
    terms = vector.shape[0]
    for j in range(terms):
        products[terms, j] = products[j, j]
    for j in range(terms):
        if not products[j, j] > _DEPENDENT * products[terms, j]:
            products[j, j] = math.inf
        for a in range(j + 1, terms):
            share = products[j, a] / products[j, j]
            vector[a] -= share * vector[j]
            for b in range(a, terms):
                products[a, b] -= share * products[j, b]
    for j in range(terms - 1, -1, -1):
        for b in range(j + 1, terms):
            vector[j] -= products[j, b] * vector[b]
        vector[j] /= products[j, j]


@kernel
def reweigh(
    columns: Floats,
    mass: Floats,
    points: Floats,
    cutoffs: Floats,
    settings: tuple[float, float, float, int, float],
    residuals: Floats,
    space: Workspace,
) -> None:
    """Improve each point by reweighted least squares, and give it the cutoff at which Σρ is the target.
    With a `huber_share`, the weights are Huber's at that share of the cutoff."""
    (target, least, huber_share, steps, tolerance), (_, products, gradient, _) = settings, space
    for n in range(points.shape[0]):
        point, moved = points[n], math.inf
        for step in range(steps + 1):
            _write_residuals(columns, variable(0), columns.shape[1], point, residuals, variable(0))
            cutoffs[n] = _cutoff_for(residuals, mass, target, cutoffs[n], least, tolerance)
            if step == steps or moved < tolerance * tolerance:
                break
            huber = huber_share > 0
            cutoff, moved = cutoffs[n] * (huber_share if huber else 1.0), 0.0
            write_sums(columns, mass, point, cutoff, cutoff, huber, 1.0, space)
            _solve(products, gradient)
            for j in range(point.shape[0]):
                point[j] += cutoff * gradient[j]
                moved += gradient[j] * gradient[j]


@kernel
def pass_through_rows(columns: Floats, rows: int, points: Floats, axes: Floats) -> None:
    """Move each point to a plane through as many random rows as it has terms.

    A row that depends on those before it is passed over. Directions that a few more draws do not
    reach, such as a rare dummy's, stay as they were, so no draw fails.
    """
    terms = points.shape[1]
    for n in range(points.shape[0]):
        found = 0
        for draw in range(4 * terms):
            i, length, residual = int(uniform(draw, n + 1) * rows), 0.0, 0.0
            for j in range(terms):
                axes[found, j] = columns[j, i]
                length += columns[j, i] * columns[j, i]
                residual -= columns[j, i] * points[n, j]
            for earlier in range(found):
                along = 0.0
                for j in range(terms):
                    along += axes[earlier, j] * axes[found, j]
                for j in range(terms):
                    axes[found, j] -= along * axes[earlier, j]
            left = 0.0
            for j in range(terms):
                left += axes[found, j] * axes[found, j]
            if left > _DEPENDENT * length:
                step, unit = (residual + columns[terms, i]) / left, 1 / math.sqrt(left)
                for j in range(terms):
                    points[n, j] += step * axes[found, j]
                    axes[found, j] *= unit
                found += 1
                if found == terms:
                    break
