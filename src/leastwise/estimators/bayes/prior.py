"""A Gaussian prior as the user states it, and as it applies to the terms of one model."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import linalg

from leastwise.kernels.arrays import Array, Floats
from leastwise.rows.block import Schema
from leastwise.rows.fields import BlasFloats, Integers, Positive, finite, shape
from leastwise.support.errors import InputError, counted, suggestion
from leastwise.support.names import find_name

# How far a covariance may be from symmetric, in correlations, and still be only rounded.
_ASYMMETRY = 1e-8
_LARGEST = 1e150  # Squares must stay within float64.


class Anchor(NamedTuple):
    """A belief about the plane's height, independent of its slopes: that it passes within `sd` of
    a point. The point (x, y) is the sum of the rows of `point`, so large offsets lose nothing."""

    point: Annotated[Floats, finite]
    sd: Positive

    @property
    def parts(self) -> Floats:
        """The point as a base, an origin and a mean, which is how moments hold their centre."""
        return np.vstack([self.point, np.zeros((3 - len(self.point), self.point.shape[1]))])


class Gaussian(NamedTuple):
    """slopes[informed] = mean + root @ N(0, I); the others are flat. `root` is a vector if it is
    diagonal, and None if it is βI for a β that the evidence is to choose."""

    informed: Annotated[Integers, shape("informed")]
    mean: Annotated[Floats, shape("informed"), finite]
    root: Annotated[BlasFloats, finite] | None
    anchor: Anchor | None = None


@dataclass(frozen=True, eq=False)
class Prior:
    """A Gaussian belief about the coefficients.

    Parameters
    ----------
    mean, sd
        Scalars, arrays over the slopes, or dicts by term name. Where either is a dict, terms that
        it does not name are flat, as are those with `sd=inf`. The intercept is flat unless it is
        named "Intercept".
    cov
        In place of `sd`, a covariance: over the slopes, over the names in `mean` in their order,
        or with names of its own (a DataFrame, or a dict of dicts).

    With neither `sd` nor `cov`, the slopes share one standard deviation that maximises the evidence.
    """

    mean: Any = 0.0
    _: KW_ONLY
    sd: Any = None
    cov: Any = None

    def __post_init__(self) -> None:
        if self.sd is not None and self.cov is not None:
            raise InputError("A prior takes `sd` or `cov`, and not both. Leave one out.")
        for name in ("mean", "sd", "cov"):
            object.__setattr__(self, name, _own_copy(name, getattr(self, name)))
        if not (np.abs(_values(self.mean)) < _LARGEST).all():
            raise InputError(
                "The prior's `mean` must be finite, and below 1e150. For no belief, give sd=inf."
            )
        sd = _values(1.0 if self.sd is None else self.sd)
        if not ((sd > 1 / _LARGEST) & ((sd < _LARGEST) | (sd == np.inf))).all():
            raise InputError(
                "The prior's `sd` must be positive (1e-150 to 1e150). For no belief, give sd=inf."
            )
        if self.cov is not None:
            _covariance_root(_labelled_matrix(self.cov)[1])

    def over(self, schema: Schema) -> Gaussian:
        """The prior on the terms of a model."""
        labels, spread = _labelled_matrix(self.cov) if self.cov is not None else (None, self.sd)
        full, count = np.ndim(spread) == 2, len(schema.predictors)
        named = labels or (list(spread) if isinstance(spread, dict) else None)
        if named is None and isinstance(self.mean, dict):
            if np.ndim(spread) != 1:
                named = list(self.mean)
            elif (
                len(spread) == len(self.mean)
                and (np.diff(places_of(list(self.mean), schema, True)) < 0).any()
            ):
                raise InputError(
                    "The prior's `mean` names the terms in another order than the model, so an "
                    "array of spreads is ambiguous. Give `sd` as a dict too."
                )
        places = np.arange(1, 1 + count) if named is None else places_of(named, schema, not full)
        mean = _spread_out("mean", self.mean, places, schema)
        if spread is None:
            if 0 in places:
                raise InputError("A prior on 'Intercept' needs its `sd`. Give one.")
            return Gaussian(places - 1, mean, None)
        if not full:
            sd = _spread_out("sd", spread, places, schema)
            sd = sd if self.cov is None else np.sqrt(sd)
            return _independent(places[sd < np.inf], mean[sd < np.inf], sd[sd < np.inf], count)
        if len(spread) != len(places):
            raise InputError(
                f"The prior's `cov` is {len(spread)} × {len(spread)}, for {counted(len(places), 'term')}. "
                "Give a row and a column for each slope, or name the terms in `mean`."
            )
        return _correlated(places, mean, spread, count)


def _own_copy(name: str, value: Any) -> Any:
    """Plain floats, arrays and dicts that the caller cannot change afterwards."""
    if value is None:
        return None
    if hasattr(value, "to_dict") and hasattr(value, "index"):
        labelled = all(isinstance(label, str) for label in value.index)
        value = value.to_dict() if labelled else value.to_numpy()
    if isinstance(value, Mapping):
        return {str(key): _own_copy(name, item) for key, item in value.items()}
    try:
        array = np.array(value, np.float64)
    except TypeError, ValueError:
        raise InputError(
            f"The prior's `{name}` must hold numbers, in an array or a dict."
        ) from None
    if array.ndim > (2 if name == "cov" else 1):
        raise InputError(
            f"The prior's `{name}` has shape {array.shape}. Give one value for each slope."
        )
    array.setflags(write=False)
    return array if array.ndim else float(array)


def _values(value: Any) -> Floats:
    if isinstance(value, dict):
        return np.hstack([[], *map(_values, value.values())])
    return np.ravel(value)


def _labelled_matrix(cov: Any) -> tuple[list[str] | None, Any]:
    if not isinstance(cov, dict) or not any(isinstance(row, dict) for row in cov.values()):
        return None, cov
    if not all(isinstance(row, dict) and row.keys() <= cov.keys() for row in cov.values()):
        raise InputError("The rows and columns of the prior's `cov` must have the same names.")
    return list(cov), np.array([[row.get(name, 0.0) for name in cov] for row in cov.values()])


def _covariance_root(cov: Any) -> Floats:
    """The lower Cholesky factor, or an error that says what is wrong with the matrix."""
    problem = "The prior's `cov` must be symmetric positive definite, and "
    variances = np.diagonal(cov) if np.ndim(cov) == 2 else _values(cov)
    if not (variances > 0).all():
        raise InputError(f"{problem}variance {np.argmin(variances > 0)} (from 0) is not positive.")
    if np.ndim(cov) < 2:
        return np.sqrt(variances)
    if cov.shape[0] != cov.shape[1] or not np.isfinite(cov).all():
        raise InputError(
            f"{problem}it is not square and finite. Leave out the terms that are flat."
        )
    sd = np.sqrt(variances)
    correlations = cov / sd / sd[:, None]
    if (uneven := np.argwhere(np.abs(correlations - correlations.T) > _ASYMMETRY)).size:
        i, j = uneven[0]
        raise InputError(f"{problem}entry [{i}, {j}] differs from [{j}, {i}].")
    root, failure = linalg.lapack.dpotrf((correlations + correlations.T) / 2, lower=1)
    if failure:
        raise InputError(
            f"{problem}its first {failure} rows and columns are not: their correlations are "
            "impossible or perfect. Make them weaker."
        )
    return root * sd[:, None]


def places_of(names: list[str], schema: Schema, whole_terms: bool) -> Array:
    """Where names lie among [intercept, *predictors]."""
    known = schema.places()
    places: list[int] = []
    for name in names:
        found = find_name(name, known)
        if found is None:
            raise InputError(
                f"The prior names {name!r}, which is not in the model. {suggestion(name, known)}"
            )
        if len(found) > 1 and not whole_terms:
            raise InputError(f"{name!r} has several columns. With a full `cov`, name each one.")
        places += found
    if len(set(places)) < len(places):
        raise InputError("The prior names a column twice, alone and within its term. Name it once.")
    return np.array(places, np.intp)


def _spread_out(name: str, value: Any, places: Array, schema: Schema) -> Floats:
    """A value for each of `places`."""
    count = len(schema.predictors)
    everywhere = np.zeros(1 + count)
    if isinstance(value, dict):
        for term, item in value.items():
            own = places_of([term], schema, whole_terms=True)
            if not np.isin(own, places).all():
                raise InputError(f"The prior gives {term!r} a mean but no `sd`. Give it one.")
            if np.size(item) not in (1, len(own)) or isinstance(item, dict):
                raise InputError(
                    f"The prior's `{name}` for {term!r} needs {counted(len(own), 'number')}."
                )
            everywhere[own] = item
    elif np.size(value) != count and np.ndim(value):
        raise InputError(
            f"The prior's `{name}` has {counted(np.size(value), 'value')} for {counted(count, 'slope')}. "
            "Give one for each slope; the intercept is set only by name."
        )
    else:
        everywhere[1:] = value
        if name == "sd":
            everywhere[0] = np.inf if np.ndim(value) else value
    return everywhere[places]


def _independent(places: Array, mean: Floats, sd: Floats, count: int) -> Gaussian:
    slopes, anchor = places > 0, None
    if not slopes.all():
        anchor = Anchor(np.eye(1, count + 1, count) * mean[~slopes], float(sd[~slopes][0]))
    return Gaussian(places[slopes] - 1, mean[slopes], sd[slopes], anchor)


def _correlated(places: Array, mean: Floats, cov: Floats, count: int) -> Gaussian:
    """With the intercept last, the factor's last row is its regression on the slopes."""
    order = np.argsort(places == 0, kind="stable")
    places, mean, root = places[order], mean[order], _covariance_root(cov[np.ix_(order, order)])
    if places[-1]:
        return Gaussian(places - 1, mean, root)
    point = np.zeros((1, count + 1))
    x = -linalg.solve_triangular(root[:-1, :-1], root[-1, :-1], "T", lower=True)
    point[0, places[:-1] - 1], point[0, -1] = x, mean[-1] + x @ mean[:-1]
    return Gaussian(places[:-1] - 1, mean[:-1], root[:-1, :-1], Anchor(point, float(root[-1, -1])))
