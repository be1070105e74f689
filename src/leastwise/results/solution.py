"""What every estimator takes and gives: a frozen spec, and a solution that holds no rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from scipy import special

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.linalg.factor import Factor
from leastwise.linalg.span import Span
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block, Schema, Source
from leastwise.rows.fields import Count, Magnitude, Number, PerTarget, Unsaved, below, shape
from leastwise.rows.moments import Moments, Tally
from leastwise.rows.residuals import Plane
from leastwise.support.errors import Note
lazy from leastwise.linalg.bounded.penalty import Penalty
lazy from leastwise.results.figure import Drawing


class Solution(NamedTuple):
    """A fitted plane and its statistics. Arrays have one entry, or row, for each target."""

    plane: Plane
    coef: Annotated[Floats, shape("targets", "1+predictors")]  # Led by the intercept, or by zero.
    tally: Tally
    residual: PerTarget  # √Σ w·r²
    variation: PerTarget  # √Σ w·(y - ȳ)², or √Σ w·y² without an intercept.
    rank: Any  # An int, or a `partial` that gives it.
    # The degrees of freedom used, the intercept's included.
    parameters: Annotated[Array, shape("targets")] | Number
    error: Magnitude
    uncertainty: Uncertainty | None
    moments: Moments | None  # What `update` needs.
    notes: tuple[Note, ...] = ()
    aliased: Annotated[tuple[Count, ...], below("1+predictors")] = ()  # Places in a row of `coef`.
    # The estimator's own attributes. A `partial` is called on first use.
    details: Mapping[str, Any] = {}
    scale: PerTarget | None = None  # The size of the noise, where it is not √(rss / df).
    span: Span | None = None  # The rows at which ŷ is determined, if not all are.
    # `variation` about the mean, if X spans a constant and `moments` cannot show it. May be a `partial`.
    centred: Any = None
    effects: Unsaved[Any] = None  # Any fixed effects, as `Effects`. They are saved apart.

    @property
    def stated(self) -> Uncertainty | None:
        """The uncertainty, for no more than its label and each coefficient's error and degrees of
        freedom. With a large category, those are known long before the rest."""
        return self[self._fields.index("uncertainty")]  # type: ignore[return-value]

    @property
    def digits(self) -> float:
        """-log10 of the estimated error of the worst coefficient."""
        return max(0.0, -math.log10(self.error + EPSILON / 2))


class Bulk(NamedTuple):
    """An estimator that needs only the moments, and so can fit many groups in compiled code."""

    solve: Callable[[Factor], Solution]  # With classical errors.
    alpha: float = 0.0
    standardize: bool = False
    collinear: str = "min_norm"
    covariance: str = "classical"
    penalty: Penalty | None = None  # Any bounds or kinks, at α = 1.
    notes: tuple[str, ...] = ()  # What is said of all the fits.


class Spec[Result](ABC):
    """An estimator with its options chosen. Each is a frozen dataclass."""

    __slots__ = ()
    kind: ClassVar[str]  # Its name in a saved model.
    title: ClassVar[str]  # And in the printed table.
    result: ClassVar[type[Result]]  # The class of its fits, whose annotations declare its details.
    known_noise: bool = False  # Whether `sigma` was given, so that weights are 1/σ².
    constraints: str = ""  # Equations that the coefficients were made to obey.
    inference: ClassVar[Literal["tests", "credible", "none"]] = "tests"
    takes_sparse: ClassVar[bool] = False
    takes_effects: ClassVar[bool] = False  # If so, it solves on rows that have had them taken out.
    has_use_for_time: ClassVar[bool] = False  # Other than for the lags in a formula.
    has_leverage: ClassVar[bool] = False
    has_bounds: ClassVar[bool] = False  # If so, its rank leaves out the slopes that are at one.
    no_prediction_interval: ClassVar[str] = ""  # The reason, if it offers none.
    instead: ClassVar[str] = ""  # A sentence on what to use for the inference that it refuses.
    caveat: ClassVar[str] = ""  # What to know when its statistics stand beside another's.
    headline: ClassVar[tuple[str, ...]] = ()  # The details that the printed table shows.
    captions: ClassVar[Mapping[str, str]] = {}  # For those whose names would not read well.

    @property
    def multiplies_rows(self) -> bool:
        """Whether a fit may hand its rows to BLAS."""
        return True

    @abstractmethod
    def solve(self, source: Source) -> Solution:
        """Fit the rows of a source."""

    def own_encoder(self, opened: Any) -> Any:
        """The encoder of its fits, if that lacks some columns of the one that `opened` the rows."""
        return opened

    def fitted(self, opened: Any, solution: Solution, usage: Any) -> Result:
        """The fit of a new solution. `opened` is the encoder of the rows that were solved."""
        return self.result(opened, self, solution, usage)  # type: ignore[call-arg]

    def unrestricted(self) -> Spec[Any]:
        """The estimator without its bounds or constraints, for a fit of something other than y."""
        return self

    def in_bulk(self, schema: Schema) -> Bulk | None:
        """What compiled code must know to fit many groups or windows, if it can."""
        return None

    @property
    def no_update(self) -> str:
        """The reason, if its fits cannot take more rows."""
        if type(self).update is Spec.update:
            return f"{self.title} cannot be updated. Fit all the rows at once."
        return ""

    def update(self, earlier: Solution, source: Source) -> Solution:
        """Fit the rows behind `earlier` together with those of a source."""
        raise NotImplementedError

    def unexplained(self, solution: Solution) -> Floats:
        """1 - R²: the fit's loss over that of a fit with no predictors."""
        variation = np.where(solution.variation > 0, solution.variation, np.nan)
        return (solution.residual / variation) ** 2

    def log_likelihood(self, solution: Solution) -> tuple[Floats, float] | None:
        """The log density of y and the number of parameters fitted, if the estimator has them."""
        return None

    def check(self, solution: Solution, schema: Schema) -> None:
        """On loading, `require` whatever must hold between the spec and its solution."""
        return None

    def deferred(self, solution: Solution, schema: Schema) -> dict[str, Any]:
        """A `partial` for the rank, or any detail, that can be found again from the moments. A large
        model is saved without them."""
        return {}

    def root_finder(self, solution: Solution, schema: Schema) -> partial[Floats | None] | None:
        """What finds the root of its errors from the moments, unless that is their plain inverse.
        A large pickle is made without the root."""
        return None

    def plots(self, fit: Result) -> dict[str, Drawing]:
        """The estimator's own figures of a fit, by `kind`."""
        return {}

    @property
    def noise_in_y(self) -> float | str | None:
        """The size of a row's noise in y at a `scale` of one, or the per-row option that gives it.
        None if the estimator has no model of it."""
        return None if self.no_prediction_interval else 1.0

    # What plots need to know of the noise. By default it is normal, and in y alone.

    @property
    def share_below(self) -> float:
        """The share of the rows that should lie below the plane."""
        return 0.5

    def noise_law(self, shares: Floats) -> tuple[str, Floats]:
        """The law under which the fit is the most likely, and its quantiles at a `scale` of one."""
        return "Normal", special.ndtri(shares)

    def precision(self, block: Block, weights: Floats, plane: Plane, schema: Schema) -> Floats:
        """One over the expected size of each row's residual, at a `scale` of one."""
        return np.sqrt(weights)

    def stated_errors(self, block: Block, schema: Schema) -> dict[str, Floats]:
        """Each row's "sigma_x" and "sigma_y", as far as the user stated them."""
        sigma = None if block.weighting is None else block.weighting.sigma
        return {} if sigma is None else {"sigma_y": sigma}
