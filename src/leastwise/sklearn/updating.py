"""Wrappers that take rows in batches."""

from copy import copy
from typing import Any, Self

from scipy import sparse

from leastwise.data.rowoptions import given
from leastwise.linalg.stack import Stack
from leastwise.results.fit import Fit, warn_of
from leastwise.results.updating import Unsolved
from leastwise.sklearn.base import Regressor, is_result
from leastwise.sklearn.inputs import Rows, checked_rows
from leastwise.support.errors import InputError
from leastwise.support.limits import require_room


class Updating[Result: Fit](Regressor[Result]):
    """It keeps only the moments of its batches, and solves them when a result is next asked for."""

    _unsolved: Unsolved  # All the rows so far, unless `result_` has their moments.

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The result equals a fit of all the rows so far."""
        self._require_whole("partial_fit")
        if not vars(self).keys() & {"result_", "_unsolved"}:
            self._begin(checked_rows(self, X, y, sample_weight, reset=True))
            return self
        self._require_same_parameters()
        rows = checked_rows(self, X, y, sample_weight, reset=False)
        if "_unsolved" in vars(self):
            self._add(self._unsolved, rows)
        else:
            self._add(Unsolved.like(self.result_, Stack.upon(self.result_.solution.moments)), rows)
        self._forget_results()
        return self

    def _begin(self, rows: Rows) -> None:
        """The first batch is fitted at once, which checks the parameters."""
        if dense := not sparse.issparse(rows.X):
            require_room(self.n_features_in_, self.n_features_in_)
        self._fit(rows)
        if dense and self.result_.solution.moments is None:  # A fit of wide rows keeps none.
            self._add(Unsolved.like(self.result_, Stack.empty(self.result_.encoder.schema)), rows)

    def _add(self, earlier: Unsolved, rows: Rows) -> None:
        unweighted = 1.0 if "weights" in earlier.usage.options else None
        options = given(weights=unweighted if rows.weights is None else rows.weights)
        with self._working():
            self._unsolved = earlier.plus(rows.X, rows.y, options)

    def _require_same_parameters(self) -> None:
        for name, value in self._fitted_with.items():
            if getattr(self, name) is not value and repr(getattr(self, name)) != repr(value):
                raise InputError(
                    f"`{name}` has changed since the earlier rows were fitted. Set it back, or "
                    "start again with fit()."
                )

    def _forget_results(self) -> None:
        for name in [*filter(is_result, vars(self))]:
            delattr(self, name)

    def __getattr__(self, name: str) -> Any:
        if is_result(name) and "result_" not in vars(self) and self._has_batches():
            model = copy(self)  # So that no other thread sees half a result.
            model.__dict__.update(self._fitted_with)
            model._solve_batches()
            # What was set by hand since the last batch stands.
            found = {n: value for n, value in vars(model).items() if is_result(n)}
            self.__dict__.update(found | vars(self))
            self.__dict__.pop("_unsolved", None)
        return object.__getattribute__(self, name)

    def _fitted(self) -> Fit | None:
        return self.result_ if self._has_batches() else super()._fitted()

    def _has_batches(self) -> bool:
        return "_unsolved" in vars(self)

    def _solve_batches(self) -> None:
        if "result_" not in vars(self):  # Another thread may have just found it.
            with self._working():
                result = self._unsolved.solved()
            warn_of(result.solution)
            self._adopt(result)
