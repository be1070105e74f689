"""The estimators, one block for each. Imports are lazy, so that --help does not wait for Numba."""

from pathlib import Path

from leastwise.support.arguments import Option, scalar, values, values_or_range
from leastwise.support.registry import register

lazy from leastwise.estimators.bounded import BoundedFit
lazy from leastwise.estimators.constraints import ConstrainedSquares
lazy from leastwise.estimators.correlated.known import KnownCovariance
lazy from leastwise.estimators.correlated.prais import AutoregressiveFit
lazy from leastwise.estimators.ols import ols

__all__: list[str] = ["AutoregressiveFit", "BoundedFit", "ols"]
register(
    "ols",
    lambda: ols,
    variants=lambda: (AutoregressiveFit, KnownCovariance, BoundedFit, ConstrainedSquares),
    summary="Least squares, for Gaussian noise.",
    example='"log(wage) ~ education | region + year" wages.csv --cluster firm',
    options=[
        "sigma",
        Option(
            "noise_cov", "The noise's known covariance: .npy, or text with no header.", "FILE", Path
        ),
        Option("ar", "Fit noise that is correlated with that one --time earlier.", "1", int),
        "cov_type",
        "cluster",
        "lags",
        "window",
        "min_rows",
        "collinear",
        "bounds",
        Option(
            "constraints",
            'Equations for the coefficients, such as "a + b = 1, c = d".',
            "EQUATIONS",
        ),
        "test",
    ],
)

lazy from leastwise.estimators.ridge import RidgeFit, ridge

__all__ += ["RidgeFit", "ridge"]
register(
    "ridge",
    lambda: ridge,
    plots=["path", "filters"],
    summary="Ridge regression, for many or correlated predictors.",
    example='"fat ~ ." spectra.csv --plot path.png',
    options=[
        Option(
            "alpha", "The penalty, or a list to choose from. Default: the best.", "A[,A...]", values
        ),
        "folds",
        "seed",
        "standardize",
        "bounds",
        "sigma",
        "window",
        "min_rows",
    ],
)

lazy from leastwise.estimators.lasso import LassoFit, lasso

__all__ += ["LassoFit", "lasso"]
register(
    "lasso",
    lambda: lasso,
    plots=["path"],
    summary="The lasso and the elastic net, for when most predictors do not matter.",
    example='"y ~ ." markers.csv --standardize --rule 1se --plot path.png',
    options=[
        Option(
            "alpha", "The penalty, or a list to choose from. Default: the best.", "A[,A...]", values
        ),
        Option("l1_ratio", "Below 1 (the default), the elastic net; 0 is ridge.", "SHARE", float),
        "folds",
        "seed",
        Option("rule", "stable; min for the lowest score; 1se for fewer terms.", "RULE"),
        "standardize",
        Option("unpenalized", "Terms that are fitted freely.", "TERM[,TERM...]", values),
        "bounds",
        "sigma",
    ],
)

lazy from leastwise.estimators.bayes.estimator import BayesFit, bayes
lazy from leastwise.estimators.bayes.prior import Prior
lazy from leastwise.estimators.bayes.shell import with_prior

__all__ += ["BayesFit", "Prior", "bayes"]
register(
    "bayes",
    lambda: bayes,
    plots=["posterior"],
    summary="Bayesian regression, with a Gaussian prior.",
    example='"y ~ dose" trial.csv --prior-mean dose=2 --prior-sd dose=0.5',
    options=[
        Option("prior", "Take a saved Bayesian model's posterior as the prior.", "MODEL", Path),
        Option("prior_mean", "The prior's mean: 0, or by term as x=2,z=0.", "VALUES", values),
        Option(
            "prior_sd",
            "The prior's standard deviation, likewise. Default: estimated.",
            "VALUES",
            values,
        ),
        "sigma",
    ],
    translate=lambda options: with_prior(**options),
)

lazy from leastwise.estimators.pcr import PCRFit, pcr

__all__ += ["PCRFit", "pcr"]
_COMPONENTS = Option(
    "k", "Components: 3, or 1-20 to choose from. Default: cross-validated.", "K", values_or_range
)
_COMPONENT_RULE = Option(
    "rule", "stable; min for the lowest score; 1se for fewer components.", "RULE"
)
register(
    "pcr",
    lambda: pcr,
    plots=["components", "filters", "scores", "distances"],
    summary="Principal components regression.",
    example='"fat ~ ." spectra.csv --k 1-20 --rule 1se',
    options=[
        _COMPONENTS,
        Option("variance", "Keep the components that explain this share of X.", "SHARE", float),
        "folds",
        "seed",
        _COMPONENT_RULE,
        "standardize",
        "sigma",
    ],
)

lazy from leastwise.estimators.pls import PLSFit, pls

__all__ += ["PLSFit", "pls"]
register(
    "pls",
    lambda: pls,
    plots=["components", "scores", "distances"],
    summary="Partial least squares, for spectra and other correlated columns.",
    example='"fat ~ ." spectra.csv --k 1-20 --save fat.json',
    options=[_COMPONENTS, "folds", "seed", _COMPONENT_RULE, "standardize", "sigma"],
)

lazy from leastwise.estimators.tls.estimator import tls

__all__ += ["tls"]
register(
    "tls",
    lambda: tls,
    summary="Total least squares, for noise in x as well as y.",
    example='"new ~ ref" methods.csv --sigma-x sx --sigma-y sy',
    options=[
        Option(
            "sigma_x",
            "Errors in X: a number, a column, or by term as x=0.1,z=sz.",
            "VALUES",
            values,
        ),
        Option("sigma_y", "Errors in y.", "NUMBER|TERM", scalar),
        Option("rho", "The correlation of a line's x and y errors.", "NUMBER|TERM", scalar),
        Option("relative", "Only the ratio of the errors is known (Deming).", kind=bool),
        Option(
            "cov_type", "hc3, the default for Deming and orthogonal fits, or classical.", "TYPE"
        ),
        "test",
    ],
)

lazy from leastwise.estimators.quantile.estimator import lad, quantile
lazy from leastwise.estimators.quantile.spec import QuantileFit

__all__ += ["QuantileFit", "lad", "quantile"]
_QUANTILE_ERRORS: list[Option | str] = [
    Option(
        "cov_type",
        "sandwich (the default) or bootstrap. With --cluster: cr3 (the default), cr2, cr1 or bootstrap.",
        "TYPE",
    ),
    "cluster",
    Option("seed", "Gives the bootstrap other random weights.", "N", int),
]
register(
    "lad",
    lambda: lad,
    summary="Least absolute deviations, for outliers.",
    example='"price ~ area" houses.xlsx --report houses.html',
    options=[*_QUANTILE_ERRORS, "collinear", "test"],
)
register(
    "quantile",
    lambda: quantile,
    summary="Quantile regression.",
    example='"delay ~ distance" "flights/*.parquet" -q 0.9',
    options=[
        Option(
            "q",
            "The quantile, between 0 and 1, or several. Default: 0.5.",
            "Q[,Q...]",
            values,
            short="-q",
        ),
        *_QUANTILE_ERRORS,
        "collinear",
        "test",
    ],
)

lazy from leastwise.estimators.iv.estimator import iv
lazy from leastwise.estimators.iv.fit import IVFit

__all__ += ["IVFit", "iv"]
register(
    "iv",
    lambda: iv,
    summary="Two-stage least squares, for x that is correlated with the noise.",
    example='"sales ~ income | store | price ~ tax + cost" stores.csv --cluster store',
    options=[
        "cov_type",
        "cluster",
        "lags",
        Option("collinear", "What to do with dependent terms and instruments.", "drop|raise"),
        "test",
    ],
)

lazy from leastwise.estimators.robust.estimator import RobustFit, robust
lazy from leastwise.estimators.robust.penalised import PenalisedHuber

__all__ += ["RobustFit", "robust"]
register(
    "robust",
    lambda: robust,
    variants=lambda: (PenalisedHuber,),
    plots=["weights"],
    summary="Robust regression, for junk rows in x or y.",
    example='"light ~ temperature" stars.csv --plot weights.png --plot-kind weights',
    options=[
        Option("loss", "bisquare (the default) for junk in x too, or huber.", "LOSS"),
        "cov_type",
        "cluster",
        "lags",
        "collinear",
        "test",
    ],
)
