"""The posterior of one fit as the prior of the next."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from leastwise.data.opening import Encoder
from leastwise.estimators.bayes.prior import Anchor, Gaussian, Prior, places_of
from leastwise.kernels.arrays import Floats
from leastwise.results.solution import Solution
from leastwise.rows.block import Schema
from leastwise.rows.fields import BlasFloats, SavedAs, require
from leastwise.support.errors import InputError


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Posterior(Prior):
    """A prior that a fit made. Users read its `mean` and `cov`, and later fits use its factor."""

    _: KW_ONLY
    # Over the slopes that `mean` names. At large offsets `cov` is singular to rounding.
    factored: Gaussian
    # How its terms were made: `center(x)` or `g[T.b]` would mean something else on other rows.
    encoder: Encoder | None

    # Written out so that `dataclasses.replace` cannot change `cov` and keep the old factor.
    def __init__(
        self,
        mean: dict[str, float],
        cov: Floats,
        factored: Gaussian,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__(mean)
        cov = np.array(cov)
        cov.setflags(write=False)
        object.__setattr__(self, "cov", cov)
        object.__setattr__(self, "factored", factored)
        object.__setattr__(self, "encoder", encoder)

    def __repr__(self) -> str:
        return f"Prior(mean={self.mean!r}, sd=None, cov={self.cov!r})"

    def over(self, schema: Schema) -> Gaussian:
        """The posterior on this model's columns, which may be more or in another order."""
        places = places_of(list(self.mean), schema, whole_terms=False)
        informed, anchor = places[places > 0] - 1, self.factored.anchor
        if anchor is not None:
            point = np.zeros((len(anchor.point), len(schema.predictors) + 1))
            point[:, np.append(informed, -1)] = anchor.point
            anchor = anchor._replace(point=point)
        return self.factored._replace(informed=informed, anchor=anchor)


def posterior_of(solution: Solution, encoder: Encoder) -> Posterior:
    """The posterior, as the prior of a later fit. A column that was all zeros stays flat."""
    errors, schema = solution.uncertainty, encoder.schema
    assert errors is not None
    centre = np.array([schema.base, errors.origin, errors.mean])
    constant = np.zeros(0, np.intp) if errors.constant is None else errors.constant
    unseen = 1 + constant[centre.sum(axis=0)[constant] == 0]
    if set(solution.aliased) != set(unseen) or not errors.scale[0] > 0:
        raise InputError(
            "The posterior is not a proper distribution yet, so it cannot be a prior. Add rows "
            "with update(), or give `sigma` and a prior on every slope."
        )
    names, coef = ["Intercept", *schema.predictors], solution.coef[0]
    slopes = np.setdiff1d(np.arange(1, len(names)), unseen)
    terms = np.r_[0, slopes] if schema.intercept else slopes
    whitened, norms = errors.coefficient_roots(schema.base)
    root = whitened[1:, slopes]
    if len(root) > len(slopes):
        root = np.linalg.qr(root, mode="r")
    anchor = None
    if schema.intercept:
        anchor = Anchor(np.delete(centre, unseen - 1, axis=1), errors.scale[0] * errors.level_root)
    root = root.T * (errors.scale[0] / norms[slopes, None])
    factored = Gaussian(np.arange(len(root)), coef[slopes], root, anchor)
    cov = errors.covariance(whitened[:, terms], norms[terms])[0]
    return Posterior({names[j]: float(coef[j]) for j in terms}, cov, factored, encoder)


type _Values = float | BlasFloats
type _ByName = _Values | dict[str, _Values]


class _Saved(NamedTuple):
    """A prior in a saved model. Only a posterior has `factored`."""

    mean: _ByName
    sd: _ByName | None
    cov: _Values | dict[str, _ByName] | None
    factored: Gaussian | None


def _pack(prior: Prior) -> _Saved:
    return _Saved(prior.mean, prior.sd, prior.cov, getattr(prior, "factored", None))


def _unpack(saved: Any) -> Prior:
    mean, sd, cov, factored = saved
    if factored is None:
        return Prior(mean, sd=sd, cov=cov)
    informed, _, root, anchor = factored
    slopes, terms = len(informed), len(informed) + (anchor is not None)
    require(
        all(0 <= place < slopes for place in informed)
        and np.shape(root) == (slopes, slopes)
        and (anchor is None or anchor.point.shape == (3, 1 + slopes))
        and (isinstance(mean, dict) and len(mean) == terms and np.shape(cov) == (terms, terms)),
        "has a factor that does not match its mean and covariance",
    )
    return Posterior(mean, cov, factored)


type SavedPrior = Annotated[Prior, SavedAs(_Saved, _pack, _unpack)]
