"""The wrappers of `lw.ridge`."""

from dataclasses import field
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn import linear_model
from sklearn.base import MultiOutputMixin
from sklearn.metrics import check_scoring
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping

import leastwise as lw
from leastwise.estimators import ridge
from leastwise.estimators.bounds import NON_NEGATIVE
from leastwise.fitting.options import alpha_list, flag
from leastwise.kernels.arrays import Floats
from leastwise.linalg.iterative import MOST_FACTORED
from leastwise.sklearn.base import Regressor, parameters
from leastwise.sklearn.choosing import Choosing, Pairs, in_full
from leastwise.sklearn.inputs import Rows
from leastwise.sklearn.updating import Updating
from leastwise.support.errors import InputError, counted


def _fit_at(
    model: Regressor[lw.RidgeFit], alpha: Any, rows: Rows, positive: bool = False
) -> lw.RidgeFit:
    alphas, targets = alpha_list(alpha), rows.y.size // len(rows.y)
    if len(alphas) not in (1, targets):
        raise InputError(
            f"alpha has {counted(len(alphas), 'value')} for {counted(targets, 'target')}. "
            f"To choose one, use RidgeCV."
        )
    spec = ridge.Ridge(alphas=alphas, per_target=True)
    if positive:
        spec = ridge.BoundedRidge(**vars(spec), limits=NON_NEGATIVE)
    return model._fit_spec(spec, rows)


@parameters
class Ridge(MultiOutputMixin, Updating[lw.RidgeFit]):
    """Ridge at a given `alpha`, which may be one for each target."""

    _takes_sparse = _flattens_y = True

    alpha: Any = field(default=1.0, kw_only=False)
    fit_intercept: bool = True
    copy_X: bool = True
    max_iter: int | None = None
    tol: float = 1e-4
    solver: str = "auto"
    positive: bool = False
    random_state: Any = None

    def _solve(self, rows: Rows) -> lw.RidgeFit:
        return _fit_at(self, self.alpha, rows, flag("positive", self.positive))

    def _describe(self, result: lw.RidgeFit) -> None:
        self.n_iter_ = 1  # scikit-learn expects it of any estimator that takes `max_iter`.
        self.solver_ = "exact"


@parameters
class RidgeCV(MultiOutputMixin, Choosing[lw.RidgeFit]):
    """Ridge at the α that best predicts held-out rows. With `alphas=None` it is chosen freely.

    As in scikit-learn, the score is minus the mean squared leave-one-out error or, with `cv`, the
    mean R² of the splits. With `scoring` or `store_cv_results`, scikit-learn does the scoring.
    """

    _takes_sparse = _flattens_y = True

    alphas: Any = field(default=None, kw_only=False)
    fit_intercept: bool = True
    scoring: Any = None
    cv: Any = None
    gcv_mode: str | None = None
    store_cv_results: bool = False
    alpha_per_target: bool = False

    def get_metadata_routing(self) -> MetadataRouter:
        """Metadata goes to the splitter and the scorer that ask for it."""
        router = super().get_metadata_routing()
        if self.scoring is None:
            return router
        to_score = MethodMapping().add(caller="fit", callee="score")
        return router.add(scorer=check_scoring(self, self.scoring), method_mapping=to_score)

    def _solve(self, rows: Rows) -> lw.RidgeFit:
        if len(rows.y) < 2:
            raise InputError("alpha cannot be chosen from 1 sample. Give more rows, or use Ridge.")
        if self.scoring is not None or self.store_cv_results:
            return self._scored_by_scikit_learn(rows, self.cv)
        if self.cv is None:
            result: Any = self._fit_spec(self._spec(), rows)
            # scikit-learn divides the weighted errors by the number of rows.
            mean_weight = result.solution.tally.weight / len(rows.y)
            self.best_score_ = self._best(-result.path.scores * mean_weight)
            return result
        pairs = self._pairs(rows)
        if sparse.issparse(rows.X) and rows.X.shape[1] > MOST_FACTORED:
            splits = in_full(pairs, len(rows.y))
            return self._scored_by_scikit_learn(rows._replace(metadata={}), splits)
        if min(len(test) for _, test in pairs) < 2:  # One row has no R².
            result = self._fit_by_splits(self._spec(), rows, pairs)
            self.best_score_ = self._best(-result.path.scores)
            return result
        spreads = _spreads(rows, pairs)
        result = self._fit_by_splits(self._spec(), rows, pairs, spreads)
        variation, weight = result.solution.variation, result.solution.tally.weight
        errors = result.path.scores.reshape(-1, len(variation))
        unexplained = errors * weight / np.where(variation > 0, variation, 1.0) ** 2
        # Where y is constant, scikit-learn takes R² to be zero, or one if the fit is perfect.
        scored = (spreads > 0) | (variation == 0)
        self.best_score_ = self._best(scored.mean(axis=0) - unexplained)
        return result

    def _spec(self) -> ridge.Ridge:
        alphas = alpha_list(self.alphas)
        if len(alphas) == 1:  # One value alone would be taken, and not scored.
            alphas *= 2
        return ridge.Ridge(alphas=alphas, shared=not self.alpha_per_target)

    def _best(self, scores: Floats) -> Any:
        """The highest of the candidates' scores: for each target, or of their mean."""
        scores = scores.reshape(len(scores), -1)
        if self.alpha_per_target and scores.shape[1] > 1:
            return scores.max(axis=0)
        return scores.mean(axis=1).max()

    def _scored_by_scikit_learn(self, rows: Rows, cv: Any) -> lw.RidgeFit:
        alphas = self.alphas
        if alphas is None:
            path = self._fit_spec(self._spec(), rows).path
            assert path is not None
            alphas = path.candidates
        search = linear_model.RidgeCV(
            np.array(alphas, float, ndmin=1),
            fit_intercept=self.fit_intercept,
            scoring=self.scoring,
            cv=cv,
            gcv_mode=self.gcv_mode,
            store_cv_results=self.store_cv_results,
            alpha_per_target=self.alpha_per_target and rows.y.ndim > 1,
        )
        search.fit(rows.X, rows.y, rows.weights, **rows.metadata)
        self.best_score_ = search.best_score_
        if self.store_cv_results:
            self.cv_results_ = search.cv_results_
        return _fit_at(self, search.alpha_, rows)

    def _describe(self, result: lw.RidgeFit) -> None:
        if self.alpha_per_target:
            self.alpha_: Any = np.array(result.alpha)[()]
        else:
            self.alpha_ = float(np.ravel(result.alpha)[0])


def _spreads(rows: Rows, pairs: Pairs) -> Floats:
    """√Σ w·(y - ȳ)² over the held-out rows, shape (splits, targets)."""
    y = rows.y.reshape(len(rows.y), -1)
    weights = rows.all_weights
    spreads = []
    for _, test in pairs:
        held = y[test].astype(float) - y[test[weights[test].argmax()]]  # Exactly zero if constant.
        held -= np.average(held, axis=0, weights=weights[test])
        held *= np.sqrt(weights[test])[:, None]
        spreads.append([linalg.norm(column, check_finite=False) for column in held.T])
    return np.array(spreads)
