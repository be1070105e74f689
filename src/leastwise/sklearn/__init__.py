"""scikit-learn estimators. Each is a thin wrapper that keeps the full `Fit` as `result_`."""

from leastwise.sklearn.bayes import BayesianRidge
from leastwise.sklearn.huber import HuberRegressor
from leastwise.sklearn.lasso import ElasticNet, ElasticNetCV, Lasso, LassoCV
from leastwise.sklearn.pcr import PCR
from leastwise.sklearn.pls import PLSRegression
from leastwise.sklearn.quantile import QuantileRegressor
from leastwise.sklearn.ridge import Ridge, RidgeCV
from leastwise.sklearn.squares import LinearRegression, TotalLeastSquares

__all__ = [
    "PCR",
    "BayesianRidge",
    "ElasticNet",
    "ElasticNetCV",
    "HuberRegressor",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "PLSRegression",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "TotalLeastSquares",
]
