"""What a quantile fit is asked for, and what its result says of the noise."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from leastwise.covariance.sandwich import CLUSTER_TYPES
from leastwise.estimators.quantile.stages import solve_each
from leastwise.kernels.arrays import Floats
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.results.fit import Fit
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.fields import Count, Magnitude, must, one_of, require
from leastwise.rows.residuals import Plane

COVARIANCES = ("sandwich", "bootstrap", *CLUSTER_TYPES)


class QuantileFit(Fit):
    """A fit of a quantile, or by least absolute deviations."""

    q: float
    unique: bool  # False if other coefficients may have the same loss.
    loss: float
    null_loss: Magnitude  # That of the best constant.


@dataclass(frozen=True)
class Quantile(Spec[QuantileFit]):
    """`absolute` reports the fit as least absolute deviations. `weighted` says that the rows have
    `weights`, and not only `counts`."""

    q: Annotated[float, must(lambda q: 0 < q < 1, "is not between 0 and 1")] = 0.5
    absolute: bool = True
    collinear: Annotated[str, one_of(COLLINEAR_CHOICES)] = "min_norm"
    clustered: bool = False
    weighted: bool = False
    covariance: Annotated[str, one_of(COVARIANCES)] = "sandwich"
    seed: Count = 0
    kind, result, headline = "quantile", QuantileFit, ("loss",)
    no_prediction_interval = (
        "A quantile fit assumes nothing about the spread of new readings. Fit the quantiles that "
        "bound the interval you want, such as q=0.025 and q=0.975, or use kind='confidence'."
    )
    no_update = (
        "A quantile fit cannot be updated: its optimum depends on every row, and it keeps none. "
        "Fit all the rows at once."
    )
    instead = "Use lw.ols or lw.bayes."

    @property
    def title(self) -> str:  # type: ignore[override]
        return "Least absolute deviations" if self.absolute else f"Quantile {self.q:g}"

    def check(self, solution: Solution, schema: Schema) -> None:
        require(solution.scale is not None, "has no scale")

    def unexplained(self, solution: Solution) -> Floats:
        """Koenker and Machado's ratio of losses. A model in format 1 has only that of squares."""
        if math.isnan(solution.details["null_loss"]):
            return super().unexplained(solution)
        return np.array([solution.details["loss"] / (solution.details["null_loss"] or math.nan)])

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float] | None:
        if self.q != 0.5:
            return None
        assert solution.scale is not None
        n, scale = solution.tally.nobs, np.where(solution.scale > 0, solution.scale, np.nan)
        return solution.tally.log_weight - n * (np.log(2 * scale) + 1), solution.rank + 1

    @property
    def share_below(self) -> float:
        return self.q

    def noise_law(self, shares: Floats) -> tuple[str, Floats]:
        q = self.q
        below, above = np.log(shares / q) / (1 - q), -np.log((1 - shares) / (1 - q)) / q
        mean_size = q / (1 - q) + (1 - q) / q
        name = "Laplace" if q == 0.5 else "Asymmetric Laplace"
        return name, np.where(shares < q, below, above) / mean_size

    def precision(self, block: Block, weights: Floats, plane: Plane, schema: Schema) -> Floats:
        """Weights divide the scale of Laplace noise, and not its variance."""
        return weights

    def solve(self, source: Source) -> Solution:
        return solve_each(source, [self.q], self)[0]
