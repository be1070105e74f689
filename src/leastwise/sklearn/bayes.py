"""The wrapper of `lw.bayes`."""

from typing import Any, ClassVar

import numpy as np

import leastwise as lw
from leastwise.estimators.bayes.estimator import Bayes
from leastwise.kernels.arrays import Floats
from leastwise.results.distributions import critical_value
from leastwise.sklearn.base import parameters
from leastwise.sklearn.inputs import Rows, checked_predictors
from leastwise.sklearn.updating import Updating

# scikit-learn's default for its hyperpriors, which is meant to have no effect.
_VAGUE = 1e-6


@parameters
class BayesianRidge(Updating[lw.BayesFit]):
    """`lw.bayes` with `prior=lw.Prior()`, so the evidence chooses both scales. Weights count as repeats
    of a row or, if they add up to too few rows to fit, are taken relative to their mean."""

    _only: ClassVar = {
        **dict.fromkeys(("alpha_1", "alpha_2", "lambda_1", "lambda_2"), _VAGUE),
        "compute_score": False,
    }

    max_iter: int = 300
    tol: float = 1e-3
    alpha_1: float = _VAGUE
    alpha_2: float = _VAGUE
    lambda_1: float = _VAGUE
    lambda_2: float = _VAGUE
    alpha_init: float | None = None
    lambda_init: float | None = None
    compute_score: bool = False
    fit_intercept: bool = True
    copy_X: bool = True
    verbose: bool = False

    def _solve(self, rows: Rows) -> lw.BayesFit:
        return self._fit_spec(Bayes(prior=lw.Prior(), repeats=True), rows)

    def _describe(self, result: lw.BayesFit) -> None:
        self.n_iter_, self.scores_, self.X_scale_ = 1, list[float](), np.ones(len(self.coef_))
        with np.errstate(divide="ignore"):
            self.alpha_ = self._new_weight() / np.square(result.scale)
            self.lambda_ = 1 / np.square(result.prior_sd)

    def _new_weight(self) -> float:
        """The weight of one new row."""
        tally = self.result_.solution.tally
        return tally.weight / tally.nobs

    @property
    def X_offset_(self) -> Floats:
        """The weighted means of X, or zeros if there is no intercept."""
        errors, schema = self.result_.solution.uncertainty, self.result_.encoder.schema
        assert errors is not None
        return (schema.base + errors.origin + errors.mean)[:-1]

    @property
    def sigma_(self) -> Floats:
        """The posterior covariance of the slopes."""
        return self.result_.cov[-len(self.coef_) :, -len(self.coef_) :]

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The predictive mean and, on request, its standard deviation, the intercept's part included."""
        mean = super().predict(X)
        if not return_std:
            return mean
        self._require_whole("return_std")
        errors = self.result_.solution.uncertainty
        assert errors is not None
        X = checked_predictors(self, X, reset=False)
        low, high = self.result_.interval(X, weights=self._new_weight()).T
        return mean, (high - low) / (2 * critical_value(0.95, errors.df))
