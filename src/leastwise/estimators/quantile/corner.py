"""A vertex of a quantile problem in double-double, on the rows as given, and the simplex method there.

Every number comes with a bound on its error, made from its own row and the basis rows that it
depends on. A huge row therefore blurs no other. With s = w·(q - [r < 0]), the vertex is optimal if
λ = B⁻¹ Σ s·x lies between 0 and the weights of the basis rows B, which count as above the plane.
"""

from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.samples import Sample, joined
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.doubledouble import added
from leastwise.kernels.precise import CANCELLED, applied, exchange, product, widened

# Each correction gains up to 16 digits, and float64 spans 600.
_MOST_CORRECTIONS = 40
# The rounding of a double-double sum over all the rows, next to the sum of their sizes.
_SUM_ROUNDING = 1e3 * EPSILON**2
# Independent rows give back the values that a plane was put through far better than this.
_SINGULAR = 1e-8
_PIVOTS_PER_TERM = 100
# The lengths of edges only guide the choice among them, so a few rows for each term measure them.
_PRICING_ROWS_PER_TERM = 8


class Design(NamedTuple):
    """The independent predictors, and an origin whose subtraction from every row is exact."""

    origin: Floats
    predictors: Array
    intercept: bool

    def split(self, sample: Sample) -> tuple[Floats, Floats]:
        """The rows' terms, shape (2, terms, rows), and their y, in double-double."""
        high, low = sample.columns - self.origin[:, None], sample.low_parts()
        terms = np.zeros((2, self.intercept + len(self.predictors), high.shape[1]))
        if self.intercept:
            terms[0, 0] = 1.0
        terms[0, int(self.intercept) :] = high[self.predictors]
        terms[1, int(self.intercept) :] = low[self.predictors]
        return terms, np.array([high[-1], low[-1]])


class Through(NamedTuple):
    """A plane's double-double `coef`, and by how much at most it misses each basis row."""

    coef: Floats
    misses: Floats


class Sides(NamedTuple):
    """Rows' residuals, those of their jitter, which settle ties, and which rows are below."""

    residuals: Floats
    jitter: Floats
    below: Array


class Corner:
    """The plane through the rows `basis`. Along `inverse[:, k]` it leaves row k alone, at unit rate."""

    def __init__(self, design: Design, basis: Sample, inverse: Floats) -> None:
        self.design, self.basis, self.inverse = design, basis, inverse
        self.terms, y = design.split(basis)
        self.weights = basis.loss / basis.chance
        self.rounding = (len(self.weights) + 8) * EPSILON**2
        self.plane, self.jitter_plane = self.through(y), self.through(widened(basis.jitter))

    def through(self, values: Floats) -> Through:
        """The plane that has these values in the basis rows."""
        coef, misses = np.zeros(values.shape), values.copy()
        floor = self.rounding * np.abs(values[0]).min(initial=np.inf, where=values[0] != 0)
        for _ in range(_MOST_CORRECTIONS):
            coef = added(coef, product(misses, self.inverse))
            misses = added(values, product(-coef, self.terms))
            rounding = self.rounding * (np.abs(coef[0]) @ np.abs(self.terms[0]))
            bounds = np.abs(misses[0]) + rounding
            misses[:, np.abs(misses[0]) <= rounding] = 0.0
            if not np.abs(misses[0]).max() > floor:
                break
        return Through(coef, bounds)

    def residuals(self, plane: Through, terms: Floats, values: Floats) -> Floats:
        """The values less the plane, rounded, and zero where that is within its error bound."""
        residuals, edges = added(values, product(-plane.coef, terms))[0], self.inverse[0]
        bounds = np.array([self.rounding * np.abs(plane.coef[0]), plane.misses @ np.abs(edges)])
        own, loose = bounds @ np.abs(terms[0])
        # The loose bound ignores cancellation. Few rows are left that need a sharp one.
        doubtful = np.flatnonzero((np.abs(residuals) <= own + 2 * loose) & (residuals != 0))
        sharp = plane.misses @ np.abs(edges @ terms[0][:, doubtful]) + EPSILON * loose[doubtful]
        residuals[doubtful[np.abs(residuals[doubtful]) <= own[doubtful] + 2 * sharp]] = 0.0
        return residuals

    def sides(self, terms: Floats, y: Floats, jitter: Floats) -> Sides:
        """Where rows lie. One on the plane takes the side that a tiny jitter would give it."""
        residuals = self.residuals(self.plane, terms, y)
        tied, shaken = np.flatnonzero(residuals == 0), np.zeros(len(jitter))
        shaken[tied] = self.residuals(self.jitter_plane, terms[:, :, tied], widened(jitter[tied]))
        return Sides(residuals, shaken, (residuals < 0) | (shaken < 0))

    def slopes(self, pull: Floats, mass: Floats, q: float) -> tuple[Floats, Floats]:
        """The loss's slopes up and down each edge, shape (2, terms), and the error of each edge's.

        `pull` is Σ s·x, and `mass` is Σ w·|x|.
        """
        inverse, weights = self.inverse, self.weights
        first = applied(inverse, pull)
        correction = applied(inverse, added(pull, applied(self.terms, -first)))
        high, low = added(first, correction)
        error = _SUM_ROUNDING * (np.abs(inverse[0]) @ mass) + EPSILON * np.abs(correction[0])
        return np.array([(weights - high) - low, high]), error + EPSILON * min(q, 1 - q) * weights

    def undrawn(self) -> Corner:
        """The same vertex, where a row stands for itself and not for those it was drawn from."""
        basis = self.basis._replace(chance=np.ones(len(self.weights)))
        return Corner(self.design, basis, self.inverse)

    def swapped(self, k: int, row: Sample) -> Corner:
        """The vertex that has this row in place of the k-th."""
        inverse, places = self.inverse.copy(), np.arange(len(self.weights))
        exchange(inverse, _coordinates(inverse, self.design.split(row)[0][:, :, 0]), k)
        places[k] = len(places)
        return Corner(self.design, joined([self.basis, row]).at(places), inverse)


def _coordinates(inverse: Floats, row: Floats) -> Floats:
    """A row as a combination of those in the basis."""
    coordinates, sizes = applied(inverse, row), np.abs(inverse[0]) @ np.abs(row[0])
    coordinates[:, np.abs(coordinates[0]) <= CANCELLED * sizes] = 0.0
    return coordinates


def corner_through(design: Design, basis: Sample) -> Corner | None:
    """The vertex through these rows, or None if they are dependent."""
    terms, _ = design.split(basis)
    sizes = np.abs(terms[0]).max(axis=1)
    inverse, rows = np.zeros_like(terms), np.full(len(sizes), -1)
    with np.errstate(all="ignore"):
        np.fill_diagonal(inverse[0], 1 / sizes)
        for row in range(len(rows)):
            coordinates = _coordinates(inverse, terms[:, :, row])
            k = int(np.argmax(np.where(rows < 0, np.abs(coordinates[0]), -1.0)))
            exchange(inverse, coordinates, k)
            rows[k] = row
        corner = Corner(design, basis.at(rows), inverse)
        trial = corner.through(widened(np.sqrt(np.arange(2.0, 2 + len(rows)))))
    return corner if trial.misses.max() < _SINGULAR else None


def pull_of(terms: Floats, weights: Floats, below: Array, q: float) -> Floats:
    """Σ w·(q - below)·x."""
    sums = [applied(terms, widened(part)) for part in (weights, weights * below)]
    return product(widened(np.array([q, -1.0])), np.stack(sums, axis=1))


class Simplex:
    """The simplex method on a sample. Its pull starts as that of all the rows, at `corner`, and
    changes as the sample's rows change sides."""

    def __init__(
        self, corner: Corner, sample: Sample, pull: Floats, mass: Floats, q: float
    ) -> None:
        others = ~np.isin(sample.position, corner.basis.position)
        self.sample = joined([corner.basis, sample.where(others)])
        self.weights = self.sample.loss / self.sample.chance
        self.terms, self.y = corner.design.split(self.sample)
        self.corner, self.pull, self.mass, self.q = corner, pull, mass, q
        self.sides = corner.sides(self.terms, self.y, self.sample.jitter)

    def move_to(self, corner: Corner) -> None:
        """Go to another vertex of the sample."""
        sides = corner.sides(self.terms, self.y, self.sample.jitter)
        changed = np.flatnonzero(sides.below != self.sides.below)
        changes = np.where(sides.below[changed], -self.weights[changed], self.weights[changed])
        self.pull = added(self.pull, applied(self.terms[:, :, changed], widened(changes)))
        self.corner, self.sides = corner, sides

    def lengths(self, rows: slice = slice(None)) -> Floats:
        """For each edge, Σ w·|rate| over some of the rows."""
        return np.abs(self.corner.inverse[0] @ self.terms[0, :, rows]) @ self.weights[rows]

    def solve(self) -> Corner:
        """The sample's optimum, or the last vertex on the way if it has none."""
        _, terms, rows = self.terms.shape
        few = slice(None, None, 1 + rows // (_PRICING_ROWS_PER_TERM * terms))
        for _ in range(_PIVOTS_PER_TERM * (terms + 2)):
            slopes, error = self.corner.slopes(self.pull, self.mass, self.q)
            if (slopes >= -error).all():
                break
            lengths = self.lengths(few)
            steepness = slopes / (lengths + self.corner.weights)
            down, k = divmod(int(np.argmin(np.where(slopes < -error, steepness, 0.0))), len(error))
            row = self._entering(k, -1.0 if down else 1.0, -slopes[down, k])
            if row is None:
                break
            self.move_to(self.corner.swapped(k, self.sample.at(np.array([row]))))
        return self.corner

    def _entering(self, k: int, sign: float, descent: float) -> int | None:
        """The row at which the loss stops falling along an edge."""
        corner, (residuals, jitter, below) = self.corner, self.sides
        edge = corner.through(widened(np.where(np.arange(len(corner.weights)) == k, sign, 0.0)))
        rates = -corner.residuals(edge, self.terms, np.zeros_like(self.y))
        leaving = self.sample.position == corner.basis.position[k]
        ahead = np.flatnonzero(np.where(below, rates < 0, rates > 0) & ~leaving)
        rates = rates[ahead]
        order = np.lexsort([jitter[ahead] / rates, residuals[ahead] / rates])
        gains = np.cumsum((self.weights[ahead] * np.abs(rates))[order])
        # Stopping a little short keeps rounding from carrying a step along a level edge.
        place = np.searchsorted(gains, descent * (1 - EPSILON * (len(below) + 4)))
        return int(ahead[order[place]]) if place < len(order) else None
