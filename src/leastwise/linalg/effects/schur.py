"""What is left of DᵀWD once its first effect is eliminated: S = diag(d₂) + U + Uᵀ - Cᵀ diag(1/d₁) C.

S is singular, and every right-hand side lies in its range. A small S is factored. A large one is
solved by conjugate gradients, scaled by its diagonal where the levels are well mixed, and otherwise
preconditioned by an approximate factor of each effect's Laplacian.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import pairwise
from operator import iadd

import numpy as np
from scipy import linalg
lazy from scipy.sparse import csr_array, diags_array

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.columnwise import combine, dots
from leastwise.kernels.links import (
    add_half_gram,
    add_there_and_back,
    subtract_product,
    subtract_transposed,
)
from leastwise.linalg.effects.layout import Place
from leastwise.linalg.effects.links import Links, Pairs
from leastwise.rows.panel import aligned
from leastwise.support.errors import InputError
from leastwise.support.tasks import run_all
lazy from leastwise.linalg.effects.preconditioner import laplacian_preconditioner

# A pivot below this share of its level's weight is rounding: sums over many rows lose that much.
LEAST_PIVOT = 1e-9
# A direction with less than this share of its weight left in S is one that changes no fitted value.
_NULL_CURVATURE = 1e-13
# Levels that the diagonal has not solved for in this many steps are poorly mixed.
_DIAGONAL_STEPS, _MOST_STEPS = 24, 20_000
# So are those where, after a few, a step leaves this share of the squared error.
_TRIAL_STEPS, _SLOW = 4, 0.25
_LEAST_EIGENVALUE, _DIVERGED = 1e-10, 1e8
_PRODUCTS_PER_PAIR = 16
_PAIRS_PER_THREAD, _MOST_SHARES = 2**17, 4


def reciprocals(values: Floats) -> Floats:
    """1 / values, and zero in place of a division by zero."""
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)


class Schur:
    """S, as products."""

    def __init__(self, links: Links) -> None:
        self.links, self.scales = links, reciprocals(links.diagonal[: links.first])
        self.weights = links.diagonal[links.first :]
        count = len(links.across.data)
        self._matrix: Pairs | None = None
        shares = 1 if count < 2 * _PAIRS_PER_THREAD else 2 if count < 2**22 else _MOST_SHARES
        inner = np.searchsorted(links.across.starts, np.arange(1, shares) * count // shares)
        self._bounds = list(pairwise([0, *inner.tolist(), links.first]))

    def by_shares[Result](self, work: Callable[[Pairs, slice], Result]) -> list[Result]:
        """`work` on each of a few runs of C's rows, on the threads."""
        across = self.links.across
        return run_all(lambda ends: work(across.cut(*ends), slice(*ends)), self._bounds)

    def summed(
        self, shape: tuple[int, int], add_to: Callable[[Pairs, slice, Floats], None]
    ) -> Floats:
        """The sum of what each run of C's rows adds to a table of zeros."""

        def work(pairs: Pairs, rows: slice) -> Floats:
            add_to(pairs, rows, out := aligned(*shape))
            return out

        return reduce(iadd, self.by_shares(work))

    def expect_many_products(self) -> None:
        """Form S itself, if it is cheap to form and smaller than C. It is so where few levels move."""
        links, lengths = self.links, np.diff(self.links.across.starts)
        if lengths @ lengths > _PRODUCTS_PER_PAIR * len(links.across.data):
            return
        across, upper = links.across.matrix(links.others), links.upper.matrix(links.others)
        scaled = across.copy()
        scaled.data *= np.repeat(self.scales, lengths)
        matrix = diags_array(self.weights) + upper + upper.T - across.T.tocsr() @ scaled
        if matrix.nnz < 2 * (across.nnz + upper.nnz):
            self._matrix = Pairs.of(matrix.tocsr())

    def times(self, x: Floats) -> Floats:
        """S x."""
        if self._matrix is not None:
            out = aligned(*x.shape)
            subtract_product(*self._matrix, np.full(len(x), -1.0), x, out)
            return out
        out = self.summed(
            x.shape, lambda c, rows, t: add_there_and_back(*c, self.scales[rows], x, t)
        )
        if len((upper := self.links.upper).data):
            ones = np.ones(len(x))
            subtract_product(*upper, ones, x, out)
            subtract_transposed(*upper, ones, x, out)
        return np.subtract(self.weights[:, None] * x, out, out=out)


class Factored:
    """Solves with a pivoted Cholesky factor of S, which also shows its rank."""

    def __init__(self, schur: Schur) -> None:
        size, self._units = len(schur.weights), np.sqrt(reciprocals(schur.weights))
        half = schur.summed(
            (size, size), lambda c, rows, t: add_half_gram(*c, schur.scales[rows], t)
        )
        starts, places, data = schur.links.upper
        half[np.repeat(np.arange(size), np.diff(starts)), places] -= data
        half.flat[:: size + 1] -= schur.weights / 2
        half *= -self._units[:, None]
        half *= self._units
        matrix = half + half.T
        self.rank, self._order, self._factor = 0, np.empty(0, np.intp), matrix
        if matrix.diagonal().max() > LEAST_PIVOT:
            factor, order, self.rank, _ = linalg.lapack.dpstrf(matrix.T, LEAST_PIVOT, 1, 1)
            self._order = order[: self.rank] - 1
            self._factor = np.asfortranarray(factor[: self.rank, : self.rank])

    def solve(self, sums: Floats, goals: Floats | None = None) -> Floats:
        """Some x with S x = sums."""
        x, units = aligned(*sums.shape), self._units[self._order, None]
        if self.rank:
            x[self._order] = (
                units * linalg.lapack.dpotrs(self._factor, sums[self._order] * units, 1)[0]
            )
        return x

    def root(self) -> Floats:
        """G, such that GGᵀ sums solves with S."""
        root = np.zeros((len(self._units), self.rank))
        if self.rank:
            inverse = np.tril(linalg.lapack.dtrtri(self._factor, lower=1)[0])
            root[self._order] = inverse.T * self._units[self._order, None]
        return root

    def energy(self, sums: Floats) -> Floats:
        """sumsᵀ S⁺ sums, for each column."""
        return np.abs(dots(sums, self.solve(sums)))


class Iterated:
    """Solves by conjugate gradients. `sets` names the connected sets of all but the first effect."""

    rank = None

    def __init__(self, schur: Schur, places: Sequence[Place], sets: Sequence[Array]) -> None:
        self._schur, (self._first, *self._places), first = schur, places, schur.links.first
        self._homes = np.full(len(schur.weights), -1)
        for place, own in zip(self._places, sets, strict=True):
            start = place.start - first
            self._homes[start : start + place.count] = np.where(own < 0, -1, own + start)
        # Each connected set of one level has nothing left in S but rounding.
        alone = np.bincount(self._homes + 1, minlength=len(self._homes) + 1)[self._homes + 1] == 1
        alone &= self._homes >= 0
        self._diagonal = np.where(alone, 0.0, reciprocals(schur.weights))[:, None]
        self._precondition: Callable[[Floats], Floats] | None = None
        self._least = 1.0  # The least eigenvalue of the preconditioned S that has been met.

    @cached_property
    def _members(self) -> csr_array:
        levels = np.flatnonzero(self._homes >= 0)
        shape = len(self._homes), len(self._homes)
        return csr_array((np.ones(len(levels)), (self._homes[levels], levels)), shape)

    def _in_range(self, sums: Floats) -> Floats:
        """The sums over a connected set cancel, but for rounding that the iteration would chase."""
        weights = self._schur.weights
        means = self._members @ sums * reciprocals(self._members @ weights)[:, None]
        return sums - np.where(self._homes < 0, 0.0, weights)[:, None] * means[self._homes]

    def _scaled(self, sums: Floats) -> Floats:
        return sums * self._diagonal if self._precondition is None else self._precondition(sums)

    def energy(self, sums: Floats) -> Floats:
        """An upper estimate of sumsᵀ S⁺ sums, for each column."""
        sums = self._in_range(sums)
        return np.abs(dots(sums, self._scaled(sums))) / self._least

    def solve(self, sums: Floats, goals: Floats) -> Floats:
        """Some x whose error in the fitted values is within each column's goal."""
        x, sums = aligned(*sums.shape), self._in_range(sums)
        if self._precondition is None:
            if self._descend(x, sums, goals, _DIAGONAL_STEPS):
                return x
            self._schur.expect_many_products()
            self._precondition = laplacian_preconditioner(
                self._schur.links, self._first, self._places, self._diagonal
            )
            self._least, sums = 1.0, self._in_range(sums - self._schur.times(x))
        if not self._descend(x, sums, goals, _MOST_STEPS):
            raise unsolved()
        return x

    def _descend(self, x: Floats, left: Floats, goals: Floats, most: int) -> bool:
        """Move x in place, given what is `left` of the sums. Returns whether every column has met
        its goal, or gone as far as rounding allows."""
        direction, weights = self._scaled(left), self._schur.weights
        size = dots(left, direction)
        floors = np.maximum(1e-6 * goals**2, (8 * EPSILON) ** 2 * size)
        active, history = size > goals**2 * self._least, list[tuple[Floats, Floats]]()
        trial, least_size, useful = x.copy(), size, np.zeros(len(size), int)
        left, astray = left.copy(), np.zeros(len(size), bool)
        while active.any() and len(history) < most:
            image = self._schur.times(direction)
            curvature = dots(direction, image)
            active &= curvature > _NULL_CURVATURE * dots(direction, direction, weights)
            step = np.where(active, size * reciprocals(curvature), 0.0)
            combine(trial, direction, step, out=trial)
            combine(left, image, -step, out=left)
            scaled, earlier = self._scaled(left), size
            size = dots(left, scaled)
            ratio = np.where(active, size * reciprocals(earlier), 0.0)
            combine(scaled, direction, ratio, out=direction)
            history.append((step, ratio))
            # Once only rounding is left, steps along S's null space make things worse again.
            better = active & (size < least_size)
            astray = (astray | active) & ~better
            np.copyto(x, trial, where=~astray if astray.any() else True)
            least_size, useful[better] = np.where(better, size, least_size), len(history)
            active &= (size > floors) & (size < _DIVERGED * least_size)
            if not (active & (size > goals**2 * self._least)).any():
                longest = np.array(history)[: useful.max(), :, useful.argmax()]
                self._least = min(self._least, _least_eigenvalue(*longest.T))
                active &= size > goals**2 * self._least
            slow = len(history) >= _TRIAL_STEPS and (size > _SLOW * earlier)[active].any()
            if slow and self._precondition is None:
                return False
        return not active.any()


def _least_eigenvalue(steps: Floats, ratios: Floats) -> float:
    """Lanczos's estimate, from one column's steps and the ratios of its sizes."""
    if not len(steps):
        return 1.0
    ratios = np.abs(ratios[:-1])
    diagonal = 1 / steps + np.append(0.0, ratios / steps[:-1])
    beside = np.sqrt(ratios) / steps[:-1]
    least = linalg.eigvalsh_tridiagonal(diagonal, beside, select="i", select_range=(0, 0))[0]
    return max(float(least), _LEAST_EIGENVALUE) if math.isfinite(least) else _LEAST_EIGENVALUE


def unsolved() -> InputError:
    """The error for effects that could not be solved for."""
    return InputError(
        "The fixed effects could not be solved for accurately: they nearly repeat each other, or "
        "the weights differ too much. Remove an effect, or combine some of its levels."
    )
