"""The estimators for Gaussian noise in y: least squares, ridge, PCR and Bayes."""

from typing import Any

from leastwise.api.fitting import estimator, fit_with
from leastwise.api.options import (
    alpha_list,
    component_counts,
    covariance_kind,
    flag,
    fold_plan,
    fraction,
)
from leastwise.data.rowoptions import given
from leastwise.errors import InputError, require_choice
from leastwise.results.fit import Fit
from leastwise.solvers.aliasing import COLLINEAR_CHOICES
from leastwise.solvers.bayes import Bayes
from leastwise.solvers.ols import LeastSquares
from leastwise.solvers.pcr import RULES, PrincipalComponents
from leastwise.solvers.prior import Prior
from leastwise.solvers.ridge import Ridge

_NO_BELIEF = Prior()


@estimator
def ols(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    sigma: Any = None,
    weights: Any = None,
    counts: Any = None,
    cov_type: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    intercept: bool = True,
    missing: str | None = None,
    collinear: str = "min_norm",
) -> Fit:
    """Least squares: the maximum-likelihood fit under Gaussian noise.

    Parameters
    ----------
    X, y
        Predictors (rows, columns) and response (rows,) or (rows, targets); or a formula and its
        data, which may also be given as `data`. With a formula, a per-row option may name a column.
    sigma
        The known standard deviation of the noise, a scalar or one for each row. Standard errors
        are then not rescaled, and tests use z and χ².
    weights
        Multipliers of each row's squared residual. The noise scale is estimated.
    counts
        How many times each row was seen.
    cov_type
        "classical" (the default), "hc0" to "hc3", or "hac" with `lags`.
    cluster
        A label for each row: gives CR1 errors, with t(clusters - 1).
    intercept
        Whether to fit one.
    missing
        "drop" (the default with a formula) or "raise" (the default with arrays).
    collinear
        "min_norm" for the pseudo-inverse, "drop" to remove later columns, or "raise".
    """
    require_choice("collinear", collinear, COLLINEAR_CHOICES)
    covariance = covariance_kind(cov_type, cluster is not None, lags)
    spec = LeastSquares(sigma is not None, collinear, covariance, int(lags or 0))
    options = given(sigma=sigma, weights=weights, counts=counts, cluster=cluster)
    return fit_with(spec, X, y, data, options, intercept, missing)


@estimator
def ridge(
    X: Any,
    y: Any = None,
    *,
    alpha: Any = None,
    folds: Any = None,
    seed: int | None = None,
    standardize: bool = False,
    data: Any = None,
    sigma: Any = None,
    weights: Any = None,
    counts: Any = None,
    intercept: bool = True,
    missing: str | None = None,
) -> Fit:
    """Ridge regression: minimises Σ w·r² + α‖slopes‖².

    Parameters
    ----------
    alpha
        A number, or a list to choose from. By default, the best α for each target.
    folds
        How α is scored: by default, exact leave-one-out; or a count of folds, to which rows are
        assigned by their position and `seed`; or a label for each row.
    standardize
        Whether to penalise the slopes of unit-variance columns. Coefficients are always returned
        in the data's units.

    The other parameters are those of `ols`.
    """
    plan, labels = fold_plan(folds, seed)
    spec = Ridge(sigma is not None, alpha_list(alpha), plan, flag("standardize", standardize))
    options = given(sigma=sigma, weights=weights, counts=counts, folds=labels)
    return fit_with(spec, X, y, data, options, intercept, missing)


@estimator
def pcr(
    X: Any,
    y: Any = None,
    *,
    k: Any = None,
    variance: float | None = None,
    folds: Any = None,
    seed: int | None = None,
    rule: str = "stable",
    standardize: bool = False,
    data: Any = None,
    sigma: Any = None,
    weights: Any = None,
    counts: Any = None,
    intercept: bool = True,
    missing: str | None = None,
) -> Fit:
    """Principal components regression: least squares on the first k components of centred X.

    Parameters
    ----------
    k
        The number of components, or a list to choose from. By default it is cross-validated.
    variance
        In place of `k`, the share of X's variance that the components must explain.
    folds
        A count of folds (10 by default), to which rows are assigned by their position and `seed`,
        or a label for each row.
    rule
        "stable" takes the best score, unless it is a chance dip beyond many bad ones; "min" takes
        it regardless; "1se" takes the fewest components within a standard error of the stable best.
    standardize
        Whether to take the components of unit-variance columns.

    The other parameters are those of `ols`.
    """
    require_choice("rule", rule, RULES)
    candidates = component_counts(k)
    if variance is not None:
        variance = fraction("variance", variance, up_to_one=True)
        if candidates or folds is not None:
            raise InputError("`variance` fixes the components, so `k` and `folds` cannot apply.")
    if variance is None and len(candidates) != 1:
        folds = 10 if folds is None else folds
    elif rule == "1se":
        raise InputError("`rule` applies only when k is cross-validated. Leave it out.")
    plan, labels = fold_plan(folds, seed)
    standardize = flag("standardize", standardize)
    spec = PrincipalComponents(sigma is not None, candidates, variance, plan, rule, standardize)
    options = given(sigma=sigma, weights=weights, counts=counts, folds=labels)
    return fit_with(spec, X, y, data, options, intercept, missing)


@estimator
def bayes(
    X: Any,
    y: Any = None,
    *,
    prior: Prior | None = None,
    data: Any = None,
    sigma: Any = None,
    weights: Any = None,
    counts: Any = None,
    intercept: bool = True,
    missing: str | None = None,
) -> Fit:
    """Bayesian regression: the posterior of a Gaussian prior under Gaussian noise.

    Parameters
    ----------
    prior
        A `Prior`, or an earlier fit's `posterior`. By default N(0, β²I) on the slopes, with the β
        that maximises the evidence.
    sigma
        The noise's standard deviation. By default it too maximises the evidence.

    The other parameters are those of `ols`.
    """
    if prior is not None and not isinstance(prior, Prior):
        raise InputError(f"`prior` is a {type(prior).__name__}. Give lw.Prior(mean, sd=...).")
    options = given(sigma=sigma, weights=weights, counts=counts)
    spec = Bayes(sigma is not None, prior or _NO_BELIEF)
    return fit_with(spec, X, y, data, options, intercept, missing, spec.prior.encoder)
