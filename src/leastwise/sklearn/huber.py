"""The wrapper that replaces scikit-learn's HuberRegressor."""

from numbers import Real

import numpy as np
from scipy import sparse

from leastwise.estimators.robust.penalised import PenalisedHuber, PenalisedHuberFit
from leastwise.sklearn.base import Regressor, parameters
from leastwise.sklearn.inputs import Rows
from leastwise.support.errors import InputError
from leastwise.support.limits import require_memory


@parameters
class HuberRegressor(Regressor[PenalisedHuberFit]):
    """The exact minimum of scikit-learn's objective: Huber's loss with its scale, plus `alpha`·‖slopes‖².

    For standard errors, or for junk in X, use `lw.robust`.
    """

    epsilon: float = 1.35
    max_iter: int = 100
    alpha: float = 0.0001
    warm_start: bool = False
    fit_intercept: bool = True
    tol: float = 1e-5
    _takes_sparse = True

    def _solve(self, rows: Rows) -> PenalisedHuberFit:
        for name, least in (("epsilon", 1), ("alpha", 0)):
            if not (
                isinstance(value := getattr(self, name), Real) and least <= float(value) < np.inf
            ):
                raise InputError(
                    f"{name}={value!r} cannot be used. Give a number, {least} or more."
                )
        if sparse.issparse(rows.X):
            needed = 2 * 8 * float(np.prod(rows.X.shape, dtype=float))
            require_memory(needed, "HuberRegressor makes X dense, which", "Use fewer columns.")
            rows = rows._replace(X=rows.X.toarray())
        result = self._fit_spec(PenalisedHuber(float(self.epsilon), float(self.alpha)), rows)
        self.outliers_ = np.abs(result.residuals(rows.X, rows.y)) > result.cutoff
        return result

    def _describe(self, result: PenalisedHuberFit) -> None:
        self.scale_, self.n_iter_ = result.scale, 1
