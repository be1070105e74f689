"""Iterated Prais-Winsten: generalised least squares at a ρ that its own residuals give back."""

import math
from dataclasses import dataclass
from typing import Annotated, cast

import numpy as np

from leastwise.covariance.sandwich import sandwich
from leastwise.estimators.correlated.autoregression import (
    Products,
    Timing,
    autoregression,
    iterated_rho,
    products_of,
    timing_of,
)
from leastwise.estimators.correlated.doubt import adjusted_covariance, mean_rho
from leastwise.estimators.correlated.generalised import (
    CorrelatedFit,
    Generalised,
    Ordinary,
    finished,
    generalised_fit,
    ordinary_fit,
)
from leastwise.estimators.squares import LeastSquares
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.linalg.conditioning import inverse_from
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Block, Schema, Source, Weighting
from leastwise.rows.fields import Count, one_of
from leastwise.rows.views import OneBlock
from leastwise.support.errors import InputError, Note, counted


class AutoregressiveFit(CorrelatedFit):
    """A fit of least squares with `ar=1`."""

    rho: float  # The correlation of the noise with that one step earlier.

    @property
    def _noise_df(self) -> float:
        """Each unit's first row shows the noise afresh, and a row that follows one shows less."""
        if cast(PraisWinsten, self.spec).covariance != "adjusted" or not self.rho**2 > 0:
            return self._df
        following = self.log_determinant / math.log1p(-(self.rho**2))
        repeated = following * 2 * self.rho**2 / (1 + self.rho**2)
        return min(max(self.nobs - 1 - repeated, 1.0), self._df)

    def _noise_of_mean(self, replicates: Floats) -> Floats:
        """The readings are taken to follow each other. A negative ρ is not relied on."""
        rho = self.rho if self.rho > 0 else 0.0
        ends = 2 * rho * (1 - rho**replicates) / (replicates * (1 - rho))
        return np.sqrt((1 + rho - ends) / ((1 - rho) * replicates))


def _sandwich(
    start: Ordinary, found: Generalised, timing: Timing, kind: str, lags: int
) -> tuple[Uncertainty, list[Note]]:
    """Divided by its whitened constant, a whitened row is an ordinary weighted one."""
    errors, first, orthonormal = found.errors, start.axes.first, found.orthonormal()
    rows, terms = orthonormal.shape
    constant = orthonormal[:, :1] if first else np.ones((rows, 1))
    influence = found.residuals / constant / (found.answer.residual[0] or 1.0)
    groupings = {name: labels[timing.order] for name, labels in start.series.groupings.items()}
    pieces = [orthonormal[:, first:] / constant, influence]
    block = Block(pieces, rows, 0, Weighting(constant[:, 0] ** 2), groupings)
    zeros, names = np.zeros(terms - first + 1), [""] * (terms - first)
    source = OneBlock(Schema(names, [""], bool(first), zeros, zeros), block)
    unit = inverse_from(np.eye(terms - first), zeros + 1)
    bread = Uncertainty(zeros, zeros, float(first), unit, found.answer.residual, errors.df, "")
    robust, notes = sandwich(bread, lambda _: influence, kind, lags, source, rows, terms)
    place = {name: getattr(errors, name) for name in ("origin", "mean", "level_root", "inverse")}
    return robust._replace(**place), notes


def _description(timing: Timing, products: Products) -> Note:
    units, gaps = (
        len(timing.gaps) - int(products.pairs.sum()),
        int(products.pairs[products.gaps > 1].sum()),
    )
    within = f", within each of {units:,} units" if units > 1 else ""
    across = f" It fades as rho^d over a gap of d steps ({counted(gaps, 'gap')})." if gaps else ""
    return Note(f"The noise has the correlation rho at a step of {timing.step}{within}.{across}")


@dataclass(frozen=True)
class PraisWinsten(Spec[AutoregressiveFit]):
    """Minimises rᵀC⁻¹r, so `scale` is the size of the noise itself and not of its innovations.
    The `covariance` is "adjusted" for the doubt in ρ, or any that least squares has."""

    collinear: Annotated[str, one_of(COLLINEAR_CHOICES)] = "min_norm"
    covariance: str = "adjusted"
    lags: Count = 0
    kind, result, title = "prais", AutoregressiveFit, "Least squares with AR(1) noise"
    headline, has_use_for_time = ("rho",), True
    no_update = (
        "A fit with `ar` cannot be updated: new rows would change rho, and so the fit to the old "
        "ones, which it does not keep. Fit all the rows at once."
    )

    def solve(self, source: Source) -> Solution:
        if len(source.schema.targets) > 1:
            raise InputError("ar=1 takes one response, as each has its own rho. Fit each in turn.")
        start = ordinary_fit(source, self.collinear, spare=2)
        timing, size = timing_of(start.series), float(start.estimate.answer.residual[0])
        residuals = start.residuals[:, 0] / (size or 1.0)
        products = products_of(start.terms.T, residuals, timing)
        df, rho = len(residuals) - start.axes.terms, 0.0
        if size:
            rho = iterated_rho(products) if products.is_regular else mean_rho(products, df)
        noise = autoregression(timing, products, rho, start.basis.inverse.amplification)
        found = generalised_fit(start, noise)
        scale = found.answer.residual / math.sqrt(df)
        errors = found.errors._replace(scale=scale, df=df, label="classical, with rho as if known")
        notes = [
            _description(timing, products)
            if size
            else Note("The fit is exact, so rho is undefined.")
        ]
        if self.covariance == "adjusted" and size:
            root = np.linalg.cholesky(adjusted_covariance(products, rho, found.triangle, df))
            middle = (root.T if start.axes.first else np.pad(root.T, (1, 0)))[None]
            errors = errors._replace(middle=middle, label="adjusted for rho being estimated")
        elif self.covariance not in ("adjusted", "classical"):
            found = found._replace(errors=errors)
            errors, more = _sandwich(start, found, timing, self.covariance, self.lags)
            notes += more
        details = {"rho": rho if size else math.nan}
        return finished(start, noise, found._replace(errors=errors), notes, details)

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float]:
        independent, parameters = LeastSquares().log_likelihood(solution)
        return independent - solution.details["log_determinant"] / 2, parameters + 1
