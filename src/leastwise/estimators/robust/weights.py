"""How much each row counts at a plane, and least squares with those weights."""

import math
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from leastwise.data.sources import kept_view
from leastwise.kernels.arrays import EPSILON, Floats
from leastwise.linalg.estimate import Estimate
from leastwise.linalg.factor import Factor
from leastwise.linalg.summary import summarise
from leastwise.results.prediction import one_copy_weights
from leastwise.rows.block import Block, Pass, Source, Weighting
from leastwise.rows.inplace import PackedPlane
from leastwise.rows.numbering import PLACE
from leastwise.rows.residuals import Plane, read_residuals

# A row is on an exact plane if it is within this many times the rounding of a typical row.
_ON_PLANE = 256.0
MOST_NAMED = 20
FAR_WEIGHT = 0.3  # Huber's weight at about the distance where the bisquare's is zero.

type Shape = Literal["bisquare", "huber", "exact"]


def weights_at(sizes: Floats, cutoff: float, shape: Shape) -> Floats:
    """ψ(v)/v at v = size / cutoff, and NaN where the size is."""
    with np.errstate(divide="ignore", over="ignore"):
        if shape == "exact":
            return np.heaviside(cutoff - np.abs(sizes), 1.0)
        if shape == "huber":
            return np.minimum(cutoff / np.abs(sizes), 1.0)
        return np.square(np.maximum(1 - np.square(sizes / cutoff), 0.0))


class Weigher(NamedTuple):
    """A plane and its cutoff. With the shape "exact", rows count if they lie on the plane."""

    plane: Plane
    cutoff: float
    shape: Shape = "bisquare"

    def residuals(self, block: Block, packed: PackedPlane | None = None) -> Floats:
        """What the cutoff is compared with: each residual as if its row had a weight of one.
        A finished fit has its plane `packed`, which is quicker."""
        residuals = (packed.residuals(block) if packed else read_residuals(block, self.plane))[:, 0]
        if block.weighting is not None and self.shape != "exact":
            residuals *= np.sqrt(one_copy_weights(block))
        return residuals

    def weights(self, block: Block, packed: PackedPlane | None = None) -> Floats:
        """From 0 to 1, and NaN where the row is left out."""
        return weights_at(self.residuals(block, packed), self.cutoff, self.shape)

    def weighted(self, block: Block) -> Block:
        """The block with these weights, which it also has among its extras, and its own counts."""
        weights = self.weights(block)
        loss = np.fmax(weights if block.weighting is None else weights * block.weighting.loss, 0.0)
        weighting = Weighting(loss, counts=block.counts)
        return replace(
            block, weighting=weighting, extras={"own": weights}, layout=None, sparse=None
        )


class Reweighted(NamedTuple):
    """Least squares on the rows as a weigher sees them."""

    source: Source
    factor: Factor
    estimate: Estimate

    @property
    def plane(self) -> Plane:
        return self.estimate.plane

    @property
    def rounding(self) -> float:
        """The residual that a typical row could get from float64 alone."""
        moments = self.factor.moments
        sizes = np.abs(moments.origin + moments.mean)
        sizes += moments.norms / math.sqrt(moments.tally.weight)
        return 2 * EPSILON * float(sizes @ np.append(np.abs(self.plane.slopes[0]), 1.0))

    @property
    def is_exact(self) -> bool:
        """Whether every row that has weight lies on the plane."""
        weight = self.factor.moments.tally.weight
        return bool(self.estimate.answer.residual[0] <= self.rounding * math.sqrt(weight))

    def on_plane(self) -> Weigher:
        """The weigher of an exact fit."""
        return Weigher(self.plane, _ON_PLANE * self.rounding, "exact")


def reweighted_fit(source: Source, weigher: Weigher, collinear: str = "min_norm") -> Reweighted:
    """One step of reweighted least squares, solved exactly."""
    rows = kept_view(source, weigher.weighted)
    factor = summarise(rows)
    return Reweighted(rows, factor, factor.least_squares(collinear, known_noise=False))


class Flagged(NamedTuple):
    """Of some `rows`, how many have little weight, and the places of the first. Those are among
    these rows, unless the rows are `numbered` by their places in the data."""

    rows: int
    flagged: int
    places: tuple[int, ...]
    numbered: bool


def _read_flagged(most: float, block: Block) -> Flagged:
    places = np.flatnonzero(block.extras["own"] <= most)
    if numbered := PLACE in block.groupings:
        places = block.groupings[PLACE][places]
    return Flagged(block.rows, len(places), tuple(places[:MOST_NAMED].tolist()), numbered)


def _merge_flagged(first: Flagged, second: Flagged) -> Flagged:
    shift = 0 if second.numbered else first.rows
    places = (*first.places, *(shift + place for place in second.places))[:MOST_NAMED]
    return Flagged(first.rows + second.rows, first.flagged + second.flagged, places, first.numbered)


def flagged_pass(most: float) -> Pass[Flagged]:
    """The rows of a `Reweighted` source whose weight is at `most` this."""
    return Pass(partial(_read_flagged, most), _merge_flagged)
