"""Wrappers that choose α or k, by any of scikit-learn's splitters and on all the rows so far."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.model_selection import check_cv
from sklearn.utils import check_array
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
lazy import pandas as pd

from leastwise.kernels.arrays import Array, Floats
from leastwise.results.fit import Fit
from leastwise.selection.folds import Folds
from leastwise.sklearn.inputs import Rows, checked_rows
from leastwise.sklearn.updating import Updating
from leastwise.support.errors import FitWarning, InputError, listing

# None stands for all the rows that are not held out, which many splits would each have to list.
type Pairs = list[tuple[Array | None, Array]]


class Choosing[Result: Fit](Updating[Result]):
    """Held-out errors cannot be had from moments, so `partial_fit` keeps the rows."""

    cv: Any
    _batches: list[Rows]

    def _chooses(self) -> bool:
        return True

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the model. `sample_weight` multiplies each row's loss, and `params` are for `cv`."""
        self._require_splitter(params)
        self.__dict__.pop("_batches", None)
        return self._fit(
            checked_rows(self, X, y, sample_weight, reset=True)._replace(metadata=params)
        )

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Add rows. The result equals a fit of all the rows so far."""
        self._require_whole("partial_fit")
        self._require_splitter(params)
        first = "_batches" not in vars(self)
        if first and (not self._chooses() or vars(self).keys() & {"result_", "_unsolved"}):
            if self._chooses():
                warnings.warn(
                    "fit() keeps no rows, so the choice of alpha or n_components that it made "
                    "stands. To choose on all the rows, give every batch to partial_fit().",
                    FitWarning,
                    stacklevel=2,
                )
            return super().partial_fit(X, y, sample_weight)
        if first:
            self._fitted_with = self._parameters()
        self._require_same_parameters()
        rows = checked_rows(self, X, y, sample_weight, reset=first)._replace(metadata=params)
        batches = [] if first else self._batches
        batches.append(_kept(rows, batches))
        self._batches = batches
        self._forget_results()
        return self

    def _require_splitter(self, params: dict[str, Any]) -> None:
        if params and self.cv is None:
            raise TypeError(f"{listing(params)} can only be passed to a splitter. Give `cv`.")

    def _has_batches(self) -> bool:
        return "_batches" in vars(self) or super()._has_batches()

    def _solve_batches(self) -> None:
        if "_batches" not in vars(self):
            return super()._solve_batches()
        self._fit(_joined(self.__dict__.pop("_batches"), getattr(self, "feature_names_in_", None)))

    def get_metadata_routing(self) -> MetadataRouter:
        """Metadata, such as `groups`, goes to the splitter that asks for it."""
        to_split = MethodMapping().add(caller="fit", callee="split")
        to_split.add(caller="partial_fit", callee="split")
        router = MetadataRouter(owner=self).add_self_request(self)
        return router.add(splitter=self.cv, method_mapping=to_split)

    def _pairs(self, rows: Rows) -> Pairs:
        """The training rows and the held-out rows of each of `cv`'s splits that has any."""
        metadata = rows.metadata
        if get_config()["enable_metadata_routing"]:
            metadata = process_routing(self, "fit", **metadata).splitter.split
        positions, weights, pairs = np.arange(len(rows.y)), rows.all_weights, []
        for split in check_cv(self.cv).split(rows.X, rows.y, **metadata):
            train, test = (positions[side] for side in split)
            seen = np.zeros(len(positions), bool)
            seen[train] = seen[test] = True
            is_rest = len(train) + len(test) == len(seen) and seen.all()
            if weights[test].any():
                pairs.append((None if is_rest else train, test))
        if not pairs:
            raise InputError(
                "`cv` holds out no rows, or only rows whose weight is zero. Give another."
            )
        return pairs

    def _fit_by_splits(
        self, spec: Any, rows: Rows, pairs: Pairs, spreads: Floats | None = None
    ) -> Result:
        """Fit a spec that has `folds`, choosing by the splits that are given."""
        labels = _labels(pairs, len(rows.y))
        folds = Folds(pairs=in_full(pairs, len(rows.y)) if labels is None else (), spreads=spreads)
        result = self._fit_spec(replace(spec, folds=folds), rows, folds=labels)
        # A fit keeps nothing that grows with its rows.
        return type(result)(
            result.encoder, replace(spec, folds=Folds()), result.solution, result.usage
        )


def in_full(pairs: Pairs, rows: int) -> list[tuple[Array, Array]]:
    """The splits with all their training rows listed."""
    return [
        (np.delete(np.arange(rows), test) if train is None else train, test)
        for train, test in pairs
    ]


def _labels(pairs: Pairs, rows: int) -> Array | None:
    """Each row's fold, if the splits hold each row out once and train on all the others. One pass
    then serves them all."""
    labels = np.full(rows, -1)
    for number, (train, test) in enumerate(pairs):
        if train is not None:
            return None
        labels[test] = number
    held_once = labels.min() >= 0 and sum(len(test) for _, test in pairs) == rows
    return labels if held_once else None


def _kept(rows: Rows, earlier: list[Rows]) -> Rows:
    """A copy of a batch, as its buffers may be refilled. A bad batch is refused now, and not kept."""
    if earlier and rows.y.shape[1:] != earlier[0].y.shape[1:]:
        raise InputError("y has other columns than in the earlier batches. Give the same ones.")
    if earlier and rows.metadata.keys() != earlier[0].metadata.keys():
        raise InputError("Metadata such as `groups` must be given with every batch, or with none.")
    X = check_array(rows.X, accept_sparse="csr", copy=True, ensure_all_finite=False)
    weights = None if rows.weights is None else rows.weights.copy()
    if weights is not None and not ((weights >= 0) & (weights < np.inf)).all():
        raise InputError("sample_weight has a value that is negative or not finite. Correct it.")
    for name, values in {"X": X.data if sparse.issparse(X) else X, "y": rows.y}.items():
        if not np.isfinite(values).all():
            raise InputError(
                f"This batch's {name} has a value that is missing (NaN) or infinite. Impute it, "
                "or leave out its row."
            )
    metadata = {name: np.array(values) for name, values in rows.metadata.items()}
    return Rows(X, rows.y.copy(), weights, metadata)


def _joined(batches: list[Rows], names: Array | None) -> Rows:
    """All the batches as one."""
    parts = [batch.X for batch in batches]
    X = sparse.vstack(parts, "csr") if any(map(sparse.issparse, parts)) else np.vstack(parts)
    if names is not None and not sparse.issparse(X):
        X = pd.DataFrame(X, columns=names, copy=False)
    weights = None
    if any(batch.weights is not None for batch in batches):
        weights = np.concatenate([batch.all_weights for batch in batches])
    metadata = {
        name: np.concatenate([batch.metadata[name] for batch in batches])
        for name in batches[0].metadata
    }
    return Rows(X, np.concatenate([batch.y for batch in batches]), weights, metadata)
