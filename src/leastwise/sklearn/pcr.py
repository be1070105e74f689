"""The wrapper of `lw.pcr`."""

from dataclasses import field
from numbers import Integral
from typing import Any

from sklearn.base import MultiOutputMixin
from sklearn.utils import check_random_state

import leastwise as lw
from leastwise.estimators.pcr import PrincipalComponents
from leastwise.fitting.options import component_counts, flag
from leastwise.kernels.arrays import Floats
from leastwise.sklearn.base import parameters
from leastwise.sklearn.choosing import Choosing
from leastwise.sklearn.inputs import Rows
from leastwise.support.errors import InputError


@parameters
class PCR(MultiOutputMixin, Choosing[lw.PCRFit]):
    """Principal components regression. `n_components` is a count, a share of the variance, or None
    to cross-validate: by `cv`, or else in ten folds that `random_state` deals."""

    n_components: Any = field(default=None, kw_only=False)
    fit_intercept: bool = True
    cv: Any = None
    standardize: bool = False
    random_state: Any = None

    def _chooses(self) -> bool:
        return not isinstance(self.n_components, Integral)

    def _solve(self, rows: Rows) -> lw.PCRFit:
        options, standardize = self._options(rows), flag("standardize", self.standardize)
        if not self._chooses():
            counts = component_counts(self.n_components)
            return self._fit_spec(PrincipalComponents(counts=counts, standardize=standardize), rows)
        if self.n_components is not None:
            options["variance"] = self.n_components
        elif len(rows.y) < 2:
            raise InputError("n_components cannot be chosen from 1 sample. Give it, or more rows.")
        elif self.cv is not None:
            spec = PrincipalComponents(standardize=standardize)
            return self._fit_by_splits(spec, rows, self._pairs(rows))
        elif self.random_state is None or isinstance(self.random_state, Integral):
            options["seed"] = self.random_state
        else:
            options["seed"] = check_random_state(self.random_state).randint(2**24)
        return lw.pcr(rows.X, rows.y, standardize=self.standardize, **options)

    def _describe(self, result: lw.PCRFit) -> None:
        self.n_components_ = result.k
        self.explained_variance_ = result.explained_variance
        self.explained_variance_ratio_ = result.explained_variance_ratio

    @property
    def components_(self) -> Floats:
        """The components that are used, as rows."""
        return self.result_.components

    @property
    def singular_values_(self) -> Floats:
        """The singular values of the components that are used."""
        return self.result_.singular_values[: len(self.components_)]
