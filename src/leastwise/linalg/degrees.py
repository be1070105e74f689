"""The bias and degrees of freedom of a cluster covariance, were the noise independent and equal.

A cluster's rows have the leverage M = Σ w·zzᵀ, and its score is stretched by A = (I - M)^-power. For
a contrast c, the stretched scores of clusters g and h then have the covariance

    S = [g = h]·cᵀAMAc - (M_g A_g c)ᵀ(M_h A_h c)

Their sum of squares has mean tr S, and Satterthwaite's degrees of freedom are (tr S)² / tr S². Several
contrasts at once give Pustejovsky and Tipton's Hotelling approximation in the same way.
"""

from collections.abc import Callable
from operator import methodcaller
from typing import Annotated, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.rows.fields import Count, SavedAs, Sizes, finite, must, require, shape
from leastwise.support.threads import serial_blas

_BATCH_CELLS = 2**20
_MANY_RESTRICTIONS = 30  # The work goes as the square of their number.
# A cluster's product with itself is 1 / (1 - leverage) times its entry of S. Past this, to add its
# square and take it away again would lose too many digits.
_MOST_CANCELLING = 100.0
_proper = must(
    lambda values: values.size and ((values >= 0) & (values < 1)).all(), "is not from 0 to 1"
)
_positive = must(lambda shares: (shares > 0).all(), "is not positive")


def _new_counts(_: Floats, sizes: Sizes) -> None:
    """Each grouping has its own number of clusters, and of axes that have leverage."""
    sizes.pop("clusters", None)
    sizes.pop("axes", None)


def _covers_terms(axes: Floats, sizes: Sizes) -> None:
    require(axes.shape[1] > sizes["directions"], "has fewer terms than the fit")


def excess_of(values: Floats, axes: Floats, shares: Floats, power: float) -> Floats:
    """Σ (Var(A s) - M) over some clusters. CR2's stretch makes that zero."""
    if power != 1:
        return np.zeros((axes.shape[1], axes.shape[1]))
    scaled = axes * (values * np.sqrt(shares[:, None] / (1 - values)))[:, None]
    return np.tensordot(scaled, scaled, ((0, 2), (0, 2)))


def _spread(blocks: Floats) -> Floats:
    """What each block of S, in the last two axes, adds to the variances."""
    return np.einsum("...ss->...", blocks) ** 2 + np.einsum("...st,...ts->...", blocks, blocks)


def summed_variance(alone: Floats, selves: Floats, moves: Floats, shares: Floats) -> Floats:
    """The summed variances of the entries of some contrasts' estimated covariance. S has the blocks
    `alone` on its diagonal, and elsewhere the products of `moves` (sets, clusters, size, terms).
    Each cluster's product with itself is among the `selves`."""
    (sets, clusters, size, terms), total = moves.shape, _spread(alone) @ shares
    apart = np.ones(clusters, bool)  # Those that are paired one by one: all, if they are few.
    if clusters >= terms:
        apart = np.einsum("mgss->mg", selves - _MOST_CANCELLING * alone).max(axis=0) > 0
        together = np.where(apart, 0.0, shares)
        flat = (moves * np.sqrt(together)[:, None, None]).reshape(sets, clusters, -1)
        for s in range(size):  # All at once, they would take (size · terms)² cells.
            later = flat[:, :, s * terms :]
            sums = (later.mT @ later[:, :, :terms]).reshape(sets, -1, terms, terms)
            each = np.einsum("mtab,mtab->mt", sums, sums + sums.mT)
            total += 2 * each.sum(axis=1) - each[:, 0]
        total -= _spread(selves) @ together
    places, step = np.flatnonzero(apart), max(_BATCH_CELLS // (clusters * size**2), 1)
    flat = moves.reshape(sets, -1, terms) if len(places) else moves
    for first in range(0, len(places), step):
        some = places[first : first + step]
        own = flat if len(some) == clusters else moves[:, some].reshape(sets, -1, terms)
        pairs = (own @ flat.mT).reshape(sets, len(some), size, clusters, size).swapaxes(2, 3)
        others = np.where(apart, 1, 2) * shares - (some[:, None] == np.arange(clusters))
        total += np.tensordot(_spread(pairs), shares[some, None] * others)
    return total


class Leverages(NamedTuple):
    """The eigenvalues and axes of some clusters' M. Each stands for `shares` of all the `clusters`.

    After the fit's own directions, M may have those of fixed effects.
    """

    values: Annotated[Floats, _new_counts, shape("clusters", "axes"), _proper]
    axes: Annotated[Floats, shape("clusters", None, "axes"), _covers_terms, finite]
    shares: Annotated[Floats, shape("clusters"), finite, _positive]
    power: Annotated[float, must(lambda power: power in (0.5, 1), "is neither 0.5 nor 1")]
    clusters: Count

    def bias(self) -> Floats:
        """The mean of the covariance, where the truth is I. The M add up to I, so a sample of
        them is needed only for the rest."""
        excess = excess_of(self.values, self.axes, self.shares, self.power)
        return np.eye(len(excess)) + excess

    @property
    def fewest(self) -> float:
        """No contrast has fewer degrees of freedom than this."""
        most = float(self.values.max())
        return (1 - most) ** (2 * self.power) / most if most else np.inf

    def degrees(self, contrasts: Floats) -> Floats:
        """For each set of whitened contrasts, shape (sets, terms, restrictions)."""
        contrasts = np.pad(
            contrasts, ((0, 0), (0, self.axes.shape[1] - contrasts.shape[1]), (0, 0))
        )
        bias, (sets, terms, size) = self.bias(), contrasts.shape
        values, axes = np.linalg.eigh(np.nan_to_num(contrasts.mT @ bias @ contrasts))
        step = max(_BATCH_CELLS // (len(self.values) * terms * size), 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            unit = contrasts @ (axes / np.sqrt(values)[:, None])
            parts = [self._variance(unit[n : n + step]) for n in range(0, sets, step)]
            return np.clip(size * (size + 1) / np.concatenate(parts), 1.0, self.clusters)

    def _variance(self, contrasts: Floats) -> Floats:
        (sets, terms, size), clusters = contrasts.shape, len(self.values)
        stretch = (1 - self.values[:, :, None]) ** -self.power
        stretched = stretch * (self.axes.mT @ contrasts.swapaxes(0, 1).reshape(terms, -1))
        pulled = self.values[:, :, None] * stretched
        shape = clusters, -1, sets, size
        own = np.einsum("gams,gamt->mgst", pulled.reshape(shape), stretched.reshape(shape))
        moves = (self.axes @ pulled).reshape(shape)
        selves = np.einsum("gams,gamt->mgst", moves, moves)
        return summed_variance(own - selves, selves, moves.transpose(2, 0, 3, 1), self.shares)


class Degrees:
    """The degrees of freedom under one grouping. Its `Leverages` are found when first needed."""

    def __init__(self, leverages: Leverages | Callable[[], Leverages]) -> None:
        self._leverages = leverages
        self._last = np.empty(0), np.empty(0)  # A slow question, and its answer.

    def leverages(self) -> Leverages:
        """They take the place of the function that finds them, and of all that it holds."""
        found = self._leverages
        if not isinstance(found, Leverages):
            with serial_blas:
                self._leverages = found = found()
        return found

    def __reduce__(self) -> tuple:
        """What finds the leverages may hold whitened rows, which a pickle must not."""
        return Degrees, (self.leverages(),)

    @property
    def fewest(self) -> float:
        """No contrast has fewer than this."""
        return self.leverages().fewest

    def degrees(self, contrasts: Floats) -> Floats:
        """For each set of whitened contrasts, shape (sets, terms, restrictions)."""
        if contrasts.shape[2] < _MANY_RESTRICTIONS:
            return self.leverages().degrees(contrasts)
        if not np.array_equal((last := self._last)[0], contrasts):
            self._last = last = contrasts.copy(), self.leverages().degrees(contrasts)
        return last[1].copy()


type SavedDegrees = Annotated[Degrees, SavedAs(Leverages, methodcaller("leverages"), Degrees)]
