"""The wrappers of `lw.lasso`."""

from dataclasses import field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import MultiOutputMixin

import leastwise as lw
from leastwise.estimators import lasso
from leastwise.estimators.bounds import NON_NEGATIVE, UNLIMITED
from leastwise.fitting.options import alpha_list, flag
from leastwise.kernels.arrays import Floats
from leastwise.selection.grids import POINTS
from leastwise.sklearn.base import Regressor, parameters
from leastwise.sklearn.choosing import Choosing
from leastwise.sklearn.inputs import Rows
from leastwise.sklearn.updating import Updating
from leastwise.support.errors import InputError

_RESOLUTION = float(np.finfo(np.float64).resolution)  # scikit-learn's α when nothing would enter.


class _Exact(Regressor[lw.LassoFit]):
    """The fit is exact, so it takes one iteration and leaves no gap."""

    _takes_sparse = _flattens_y = True
    l1_ratio: Any = 1.0
    positive: bool

    def _spec(self, alphas: tuple[float, ...], l1_ratio: Any) -> lasso.Lasso:
        limits = NON_NEGATIVE if flag("positive", self.positive) else UNLIMITED
        return lasso.Lasso(alphas=alphas, l1_ratio=lasso.share_of_l1(l1_ratio), limits=limits)

    def _describe(self, result: lw.LassoFit) -> None:
        targets = len(result.targets)
        self.n_iter_: Any = 1 if targets == 1 else [1] * targets
        self.dual_gap_: Any = 0.0 if targets == 1 else np.zeros(targets)


class _AtAlpha(MultiOutputMixin, _Exact, Updating[lw.LassoFit]):
    alpha: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Any:
        """Fit the model. `sample_weight` multiplies each row's loss. Input is always checked."""
        return super().fit(X, y, sample_weight)

    def _solve(self, rows: Rows) -> lw.LassoFit:
        if len(alphas := alpha_list(self.alpha)) != 1:
            raise InputError(
                f"alpha={self.alpha!r} is not one number. To choose one, use {type(self).__name__}CV."
            )
        return self._fit_spec(self._spec(alphas, self.l1_ratio), rows)

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse array, with a row for each target."""
        return sparse.csr_array(np.atleast_2d(self.coef_))


@parameters
class Lasso(_AtAlpha):
    """The lasso at a given `alpha`."""

    alpha: float = field(default=1.0, kw_only=False)
    fit_intercept: bool = True
    precompute: Any = False
    copy_X: bool = True
    max_iter: int = 1000
    tol: float = 1e-4
    warm_start: bool = False
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"


@parameters
class ElasticNet(_AtAlpha):
    """The elastic net at a given `alpha` and `l1_ratio`."""

    alpha: float = field(default=1.0, kw_only=False)
    l1_ratio: float = 0.5
    fit_intercept: bool = True
    precompute: Any = False
    copy_X: bool = True
    max_iter: int = 1000
    tol: float = 1e-4
    warm_start: bool = False
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"


class _AlongPath(_Exact, Choosing[lw.LassoFit]):
    """As in scikit-learn, `alphas` may be a count of values that fall to `eps` times the first, and
    the choice is by the plain mean of the splits' mean squared errors."""

    alphas: Any
    eps: float

    def _solve(self, rows: Rows) -> lw.LassoFit:
        if not len(ratios := np.ravel(self.l1_ratio).tolist()):
            raise InputError("l1_ratio is empty. Give a number from 0 to 1, or a list of them.")
        pairs, fits, paths = self._pairs(rows), [], []
        counted = self._has_count()
        for ratio in ratios:
            alphas = self._grid(rows, lasso.share_of_l1(ratio))
            spec = self._spec(tuple(alphas.tolist()), ratio)
            spec = replace(spec, rule="min", equal_folds=True, warns_at_edge=not counted)
            fits.append(fit := self._fit_by_splits(spec, rows, pairs))
            assert fit.path is not None
            places = np.searchsorted(-fit.path.candidates, -alphas)  # It tries repeats once.
            paths.append((alphas, fit.path.fold_scores.T[places]))
        grids, errors = map(np.array, zip(*paths, strict=True))
        self.mse_path_ = errors.squeeze()
        self.alphas_ = grids if len(fits) > 1 and counted else grids[0]
        return fits[int(errors.mean(axis=2).min(axis=1).argmin())]

    def _has_count(self) -> bool:
        return self.alphas is None or isinstance(self.alphas, Integral)

    def _grid(self, rows: Rows, l1_ratio: float) -> Floats:
        """The candidates, from the largest down."""
        if not self._has_count():
            return np.sort(alpha_list(self.alphas))[::-1]
        count = POINTS if self.alphas is None else int(self.alphas)
        if count < 1 or not (isinstance(self.eps, Real) and 0 < self.eps < np.inf):
            raise InputError(f"alphas={self.alphas!r} and eps={self.eps!r} must be positive.")
        if not l1_ratio:
            raise InputError(
                "With l1_ratio=0 no term ever leaves the fit. Give a list of `alphas`."
            )
        first = _largest_pull(rows, self.fit_intercept, self.positive) / l1_ratio
        if not first > 0:  # A gap gives NaN here, and the fit then names it.
            return np.full(count, _RESOLUTION)
        return np.geomspace(first, first * self.eps, count)

    def _describe(self, result: lw.LassoFit) -> None:
        super()._describe(result)
        self.alpha_ = result.alpha


def _largest_pull(rows: Rows, centred: bool, positive: bool) -> float:
    """The lasso's α at which the first term enters, or NaN if the rows are unusable."""
    X = rows.X if sparse.issparse(rows.X) else np.asarray(rows.X)
    with np.errstate(all="ignore"):
        shares = rows.all_weights / rows.all_weights.sum()
        y = rows.y.astype(float) - rows.y[shares.argmax()] * centred
        pulled = shares * (y - (shares @ y) * centred)
        sums = np.array([pulled, shares]) @ X
        pulls = sums[0] - sums[1] * pulled.sum() * centred
        largest = float((pulls if positive else np.abs(pulls)).max())
    return largest if largest < np.inf else np.nan


@parameters
class LassoCV(_AlongPath):
    """The lasso at the α that best predicts held-out rows."""

    eps: float = 1e-3
    alphas: Any = 100
    fit_intercept: bool = True
    precompute: Any = "auto"
    max_iter: int = 1000
    tol: float = 1e-4
    copy_X: bool = True
    cv: Any = None
    verbose: Any = False
    n_jobs: int | None = None
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"


@parameters
class ElasticNetCV(_AlongPath):
    """The elastic net at the α, and the one of `l1_ratio`, that best predict held-out rows."""

    l1_ratio: Any = 0.5
    eps: float = 1e-3
    alphas: Any = 100
    fit_intercept: bool = True
    precompute: Any = "auto"
    max_iter: int = 1000
    tol: float = 1e-4
    cv: Any = None
    copy_X: bool = True
    verbose: Any = 0
    n_jobs: int | None = None
    positive: bool = False
    random_state: Any = None
    selection: str = "cyclic"

    def _describe(self, result: lw.LassoFit) -> None:
        super()._describe(result)
        self.l1_ratio_ = result.l1_ratio
