"""A prior as its user stated it, or an earlier posterior in factored form."""

from typing import Any

import numpy as np

from leastwise.estimators.bayes.posterior import Posterior
from leastwise.estimators.bayes.prior import Anchor, Gaussian, Prior
from leastwise.results.storage import codecs as c

_VECTOR, _MATRIX = c.array(None), c.array(None, None, keep_order=True)


def _read_array(stored: Any, sizes: c.Sizes) -> Any:
    return (_MATRIX if len(stored.get("shape", ())) == 2 else _VECTOR).read(stored, sizes)


def _by_name(codec: c.Codec) -> c.Codec:
    return c.either(dict, list, c.named(codec), codec)


_VALUES = c.either(np.ndarray, dict, c.Codec(_MATRIX.write, _read_array), c.REAL)
_FACTORED = c.record(
    Gaussian,
    informed=c.within(c.array("informed", types=("int64",)), "informed"),
    mean=c.finite(c.array("informed")),
    root=c.finite(c.array("informed", "informed", keep_order=True)),
    anchor=c.optional(c.record(Anchor, point=c.finite(c.array(3, "1+informed")), sd=c.POSITIVE)),
)


def _prior(mean: Any, sd: Any, cov: Any, factored: Gaussian | None) -> Prior:
    if factored is None:
        return Prior(mean, sd=sd, cov=cov)
    count = len(factored.mean) + (factored.anchor is not None)
    c.require(
        isinstance(mean, dict) and len(mean) == count and np.shape(cov) == (count, count),
        "has a factor that does not match its mean and covariance",
    )
    return Posterior(mean, cov, factored)


_FIELDS = c.fields(
    mean=_by_name(_VALUES),
    sd=c.optional(_by_name(_VALUES)),
    cov=c.optional(_by_name(_by_name(_VALUES))),
    factored=c.optional(_FACTORED),
)
_STORED = ("mean", "sd", "cov", "factored")
PRIOR = c.Codec(
    lambda prior: _FIELDS.write({name: getattr(prior, name, None) for name in _STORED}),
    lambda stored, sizes: _prior(**_FIELDS.read(stored, sizes)),
)
