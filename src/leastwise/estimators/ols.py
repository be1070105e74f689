"""The call `ols`, which chooses the spec that its options ask for."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Unpack, cast, overload

from leastwise.estimators.bounds import Bounds, Ends, limits_of
from leastwise.estimators.squares import LeastSquares
from leastwise.fitting.calls import Estimator, estimator, fit_with
from leastwise.fitting.options import (
    Collinear,
    CommonWithBoth,
    CovType,
    Data,
    PerRow,
    WindowSize,
    covariance_kind,
)
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.results.fit import Fit
from leastwise.support.errors import require_choice
lazy from leastwise.estimators.bounded import BoundedAndConstrained, BoundedFit, BoundedSquares
lazy from leastwise.estimators.constraints import ConstrainedSquares, constraints_text
lazy from leastwise.estimators.correlated.options import fit_correlated, refuse_beside_noise_cov
lazy from leastwise.estimators.correlated.prais import AutoregressiveFit
lazy from leastwise.results.fits import Fits


class _Ols[**Options](Protocol):
    """An `Estimator` whose class of fit follows its options, as type checkers see it."""

    __name__: str

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, X: Data, y: Data | None = None, *, by: Data, **options: Any
    ) -> Fits: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, X: Data, y: Data | None = None, *, window: WindowSize, **options: Any
    ) -> Fits: ...
    @overload
    def __call__(
        self, X: Data, y: Data | None = None, *, ar: int, **options: Any
    ) -> AutoregressiveFit: ...
    @overload
    def __call__(
        self, X: Data, y: Data | None = None, *, bounds: Ends | Mapping[Any, Ends], **options: Any
    ) -> BoundedFit: ...
    @overload
    def __call__(self, *arguments: Options.args, **options: Options.kwargs) -> Fit: ...


def _with_its_own_fits[**Options](call: Estimator[Options, Fit]) -> _Ols[Options]:
    return cast(Any, call)


@_with_its_own_fits
@estimator
def ols(
    X: Data,
    y: Data | None = None,
    *,
    window: WindowSize | None = None,
    min_rows: int | None = None,
    noise_cov: Data | None = None,
    ar: int | None = None,
    cov_type: CovType = None,
    cluster: PerRow = None,
    lags: int | None = None,
    collinear: Collinear = "min_norm",
    bounds: Bounds = None,
    constraints: str | Sequence[str] | None = None,
    **common: Unpack[CommonWithBoth],
) -> Fit:
    """Least squares: the maximum-likelihood fit under Gaussian noise.

    Parameters
    ----------
    X, y
        Predictors (rows, columns) and response (rows,) or (rows, targets); or a formula and its
        data, which may also be given as `data`. With a formula, a per-row option may name a column,
        or be a term such as "1/x^2".
    by
        A label for each row, or a list of several. Each group is then fitted alone, and the result
        is `Fits`.
    absorb
        Fixed effects: a label for each row, or a list of several such vectors. A formula has them
        after a bar, as in "y ~ x | firm + state:year + worker[trend]".
    window
        Gives `Fits` with a fit for each row, of the rows up to it: a count of them, a duration such
        as "90d" with `time`, or "expanding".
    min_rows
        A window with fewer usable rows is NaN. By default a count must be full, and other windows
        need as many rows as terms.
    sigma
        The known standard deviation of the noise, a scalar or one for each row. Standard errors
        are then not rescaled, and tests use z and χ².
    noise_cov
        The known covariance of the noise: a matrix with a row and a column for each row of the data,
        or the path of one. Like `sigma`, it is not rescaled.
    ar
        1 for noise that is correlated with that one step of `time` earlier, within each `panel`.
        The fit is iterated Prais-Winsten and has `rho`. Its errors allow for rho being estimated,
        unless `cov_type` is given.
    weights
        Multipliers of each row's squared residual. The noise scale is estimated.
    counts
        How many times each row was seen.
    cov_type
        "classical" (the default), "hc0" to "hc3", or "hac" for noise that persists in time. With
        `cluster`: "cr3" (the default, an adjusted jackknife), "cr2" (clubSandwich's) or "cr1"
        (fixest's and Stata's).
    cluster
        A label for each row, or a list of several such groupings.
    lags
        With "hac", Newey and West's errors with this many lags, in place of the cosine estimator.
    time, panel
        Each row's number, date or period, and its unit. They are followed by "hac", `ar` and `check`,
        and by lag, lead and diff in a formula.
    intercept
        Whether to fit one.
    missing
        "drop" (the default with a formula) or "raise" (the default with arrays).
    collinear
        "min_norm" for the pseudo-inverse, "drop" to remove later columns, or "raise".
    bounds
        The slopes' low and high ends, as (0, None), each a number or one for each slope; or by
        term, as {"x": (0, 1)}. The intercept is free. A slope at its bound has no standard error.
    constraints
        Linear equations that the coefficients must obey, such as "a + b = 1, c = d".
    """
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    if noise_cov is not None:
        refuse_beside_noise_cov({"ar": ar, "cluster": cluster, "lags": lags, **common}, cov_type)
    covariance = covariance_kind(cov_type, cluster, lags, common.get("time"))
    spec = LeastSquares(common.get("sigma") is not None, collinear, covariance, int(lags or 0))
    if constraints is not None and bounds is not None:
        text = constraints_text(constraints)
        spec = BoundedAndConstrained(**vars(spec), constraints=text, limits=limits_of(bounds))
    elif constraints is not None:
        spec = ConstrainedSquares(**vars(spec), constraints=constraints_text(constraints))
    elif bounds is not None:
        spec = BoundedSquares(**vars(spec), limits=limits_of(bounds))
    rows: dict[str, Any] = {"window": window, "min_rows": min_rows, "cluster": cluster, **common}
    if noise_cov is not None or ar is not None:
        return fit_correlated(spec, X, y, noise_cov, ar, cov_type, **rows)
    return fit_with(spec, X, y, **rows)
