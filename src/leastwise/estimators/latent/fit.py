"""Where new samples lie among a fit's components, and how far from them."""

import math
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
lazy import pandas as pd

from leastwise.data.accepted import Data
from leastwise.data.sources import fill_rows, in_blocks_for
from leastwise.estimators.latent.spec import OnComponents
from leastwise.fitting.options import fraction
from leastwise.kernels.arrays import Floats
from leastwise.linalg.factor import Factor
from leastwise.linalg.spectrum import column_scales
from leastwise.results.fit import Fit
from leastwise.results.statistics import ByTarget
from leastwise.rows.block import Block, Source
from leastwise.rows.fields import PerColumn, PerPredictor, below, must, shape
from leastwise.rows.moments import SAFE_NORM
from leastwise.rows.panel import chunks
from leastwise.rows.transform import Products
from leastwise.selection.validation import Path
from leastwise.support.errors import InputError
from leastwise.support.threads import serial_blas
lazy from leastwise.estimators.latent.limits import Limits, Training

_whole = must(lambda k: np.asarray(k).dtype == np.int64, "is no whole number")
type ComponentCount = Annotated[Any, _whole, below("1+predictors")]
type ByComponent = Annotated[Floats, shape("components", "predictors")]


class Centring(NamedTuple):
    """Components are those of z = (x - origin - mean) / scales."""

    origin: PerColumn
    mean: PerColumn
    scales: PerPredictor


def kept_centring(factor: Factor) -> Centring | None:
    """What a fit must keep of it, which is nothing if it keeps the moments."""
    if factor.kept is not None:
        return None
    return Centring(factor.moments.origin.copy(), factor.moments.mean.copy(), factor.scales)


class Axes(NamedTuple):
    """A row for each component: see `Projection`. `norms` are those of the weighted scores."""

    rotations: Floats
    loadings: Floats
    norms: Floats


class Projection(NamedTuple):
    """A sample's scores are t = rotations @ z, and they leave z - loadingsᵀ t unexplained."""

    centring: Centring
    rotations: Floats
    loadings: Floats
    spreads: Floats  # Each score's standard deviation among the fitted rows.

    def score_reader(self) -> Products:
        """What gives a block's t, shape (rows, components)."""
        origin, mean, scales = self.centring
        return Products(origin, mean, (self.rotations / scales).T)

    def read_distances(self, block: Block) -> Floats:
        """T² and Q, shape (rows, 2)."""
        origin, mean, scales = self.centring
        found, kept = np.empty((2, block.rows)), np.empty(block.rows, bool)
        for rows, weights, columns in chunks(block, centre=(origin, mean)):
            z = columns[: len(scales)] / scales[:, None]
            scores = self.rotations @ z
            parts = scores / self.spreads[:, None], z - self.loadings.T @ scores
            found[:, rows] = [np.einsum("ji,ji->i", part, part) for part in parts]
            kept[rows] = weights > 0
        if not kept.all():
            block.audit()
            found[:, ~kept] = np.nan
        return found.T


class LatentFit(Fit):
    """A regression on a few components of X."""

    spec: OnComponents
    path: Path | None  # If k was cross-validated.
    centring: Centring | None
    explained_variance_ratio: Annotated[Floats, shape("components")]  # Of X.

    @property
    def rmsecv(self) -> ByTarget:
        """The root mean squared error of held-out rows at the fit's k, if that was cross-validated.
        It is NaN where the squares of y are beyond the range of float64."""
        if self.path is None:
            return self._by_target(np.full(len(self.targets), math.nan))
        candidates, scores = self.path
        counts = np.full(len(self.targets), self.solution.details["k"])
        # A k that the rows could not supply scores as the most that they could.
        places = np.searchsorted(candidates, counts).clip(max=len(candidates) - 1)
        scores = scores.reshape(len(candidates), -1)[places, np.arange(len(counts))]
        variation = self.solution.variation
        lost = (variation > SAFE_NORM) | ((variation > 0) & (variation < 1 / SAFE_NORM))
        return self._by_target(np.where(lost, math.nan, np.sqrt(scores)))

    def scores(self, new: Data) -> Floats:
        """Each row's place along each component, shape (rows, components); NaN where it has a gap."""
        reader = self.projection.score_reader()
        source = in_blocks_for(self._opened(new), reader.work)
        return fill_rows(source, reader, len(self.projection.rotations))

    def distances(self, new: Data, level: float = 0.95) -> pd.DataFrame:
        """How unlike the fitted rows each new one is: a frame of `t2`, `t2_limit`, `q` and `q_limit`.

        Hotelling's T² is the squared distance along the components, in standard deviations. Q is
        the sum of squares that they leave unexplained. A new sample that is like the fitted ones
        stays under each limit with probability `level`.
        """
        limits = self.distance_limits(level)
        with serial_blas:
            t2, q = np.asarray(self._opened(new).per_row(self.projection.read_distances)).T
        columns = {"t2": t2, "t2_limit": limits[0], "q": q, "q_limit": limits[1]}
        return pd.DataFrame(columns, index=new.index if isinstance(new, pd.DataFrame) else None)

    def distance_limits(self, level: float = 0.95) -> tuple[float, float]:
        """The limits of T² and of Q."""
        t2, q = self._limits.at(fraction("level", level))
        about_fitted_mean = 1 + self.encoder.schema.intercept / self.nobs
        per_row = self.nobs / self.solution.tally.weight
        return float(about_fitted_mean * t2), float(about_fitted_mean * per_row * q)

    @cached_property
    def _limits(self) -> Limits:
        with serial_blas:
            return Limits(self._training(self.nobs - self.encoder.schema.intercept))

    @cached_property
    def projection(self) -> Projection:
        """All that it takes to place a row among the components."""
        centring, moments = self.centring, self.solution.moments
        if moments is not None:
            scales = column_scales(moments, self.spec.standardize)
            centring = Centring(moments.origin, moments.mean, scales)
        if centring is None:
            raise InputError(
                "This model was saved without the means of its columns, which scores need. Fit and "
                "save it again."
            )
        with serial_blas:  # Once, for all the details that are found now.
            rotations, loadings, norms = self.axes
        freedom = max(self.nobs - self.encoder.schema.intercept, 1)
        spreads = norms * math.sqrt(self.nobs / freedom / self.solution.tally.weight)
        return Projection(centring, rotations, loadings, spreads)

    @property
    def axes(self) -> Axes:
        """The components, in the form that PCR and PLS share."""
        raise NotImplementedError

    def _training(self, freedom: int) -> Training:
        """What it takes to choose the components again from some of the rows."""
        raise NotImplementedError

    def _opened(self, new: Data) -> Source:
        return self.usage.new_rows(self.encoder, new, None, {}, responses=False)
