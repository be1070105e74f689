"""What is particular to each estimator: its options, its details, and what it rebuilds on loading."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.estimators.bayes.estimator import Bayes
from leastwise.estimators.ols import LeastSquares
from leastwise.estimators.pcr import RULES, PrincipalComponents
from leastwise.estimators.quantile.estimator import Quantile
from leastwise.estimators.ridge import Ridge, spectral_details
from leastwise.estimators.tls.deming import TotalLeastSquares
from leastwise.estimators.tls.york import York
from leastwise.linalg.aliasing import COLLINEAR_CHOICES
from leastwise.linalg.factor import factor_of
from leastwise.results.solution import Solution
from leastwise.results.statistics import called
from leastwise.results.storage import codecs as c
from leastwise.results.storage.priors import PRIOR
from leastwise.results.storage.solutions import RANK, solution_codec
from leastwise.rows.block import Schema
from leastwise.selection.folds import Folds
from leastwise.selection.validation import Path

# Past this many predictors an SVD would be most of the time of a save, so ridge's is put off.
_QUICK_SVD = 200
_DEFERRED = "deferred"
_SPECTRAL = ("singular_values", "filter_factors", "components")


def _unchanged(solution: Solution, *_: Any) -> Solution:
    return solution


class Estimator(NamedTuple):
    """`pack` leaves only plain values in a solution. `unpack` undoes that, and checks that the
    solution suits the spec and the schema."""

    spec: type
    options: dict[str, c.Codec]
    details: c.Codec = c.fields()
    pack: Callable[[Solution], Solution] = _unchanged
    unpack: Callable[[Solution, Any, Schema], Solution] = _unchanged
    rank: c.Codec = RANK

    @property
    def solution(self) -> c.Codec:
        """The codec of its packed solutions."""
        return solution_codec(self.rank, self.details)


def _deferrable(codec: c.Codec) -> c.Codec:
    return c.Codec(
        lambda value: value if value is _DEFERRED else codec.write(value),
        lambda stored, sizes: _DEFERRED if stored == _DEFERRED else codec.read(stored, sizes),
    )


def _pack_ridge(solution: Solution) -> Solution:
    slow = solution.moments is not None and solution.moments.predictors > _QUICK_SVD

    def plain(value: Any) -> Any:
        return _DEFERRED if slow and isinstance(value, partial) else called(value)

    details = {name: plain(value) for name, value in solution.details.items()}
    return solution._replace(rank=plain(solution.rank), details=details)


def _unpack_ridge(solution: Solution, spec: Ridge, schema: Schema) -> Solution:
    values = {"rank": solution.rank, **solution.details}
    if deferred := [name for name in ("rank", *_SPECTRAL) if values[name] is _DEFERRED]:
        if solution.moments is None:
            raise c.Invalid("lacks the moments that its deferred details need")
        outline = factor_of(solution.moments, schema, spec.standardize).outline()
        later = spectral_details(outline, np.atleast_1d(values["alpha"])) | {
            "rank": partial(outline.rank)
        }
        values |= {name: later[name] for name in deferred}
    return solution._replace(rank=values.pop("rank"), details=values)


def _pack_pcr(solution: Solution) -> Solution:
    return solution._replace(details={name: called(v) for name, v in solution.details.items()})


def _unpack_bayes(solution: Solution, spec: Bayes, schema: Schema) -> Solution:
    c.require(solution.uncertainty is not None and len(schema.targets) == 1, "is no posterior")
    gaussian = spec.prior.over(schema)
    c.require(len(gaussian.informed) == len(gaussian.mean), "does not match its prior")
    return solution


def _unpack_total(solution: Solution, spec: TotalLeastSquares | York, schema: Schema) -> Solution:
    per_row = any(isinstance(size, str) for size in (*spec.sizes(schema), spec.rho))
    c.require(isinstance(spec, York) or not per_row, "has error sizes that are not numbers")
    return solution


def _unpack_quantile(solution: Solution, spec: Quantile, schema: Schema) -> Solution:
    c.require(solution.scale is not None, "has no scale")
    return solution


def _path(candidates: Any, scores: Any) -> Path:
    for values in (candidates, scores):
        values.setflags(write=False)
    return Path(candidates, scores)


def _size(number: c.Codec) -> c.Codec:
    """A number, or the name of a per-row option."""
    return c.either(str, str, c.TEXT, number)


_COLLINEAR = c.choice(*COLLINEAR_CHOICES)
_FOLDS = c.optional(c.record(Folds, number=c.optional(c.COUNT), seed=c.INTEGER))
_PATH = c.optional(
    c.record(
        _path,
        candidates=c.array("candidates", types=("float64", "int64")),
        scores=c.by_target(c.array("candidates"), c.array("candidates", "targets")),
    )
)
_SPECTRUM = {
    "singular_values": c.array("values"),
    "filter_factors": c.by_target(c.array("values"), c.array("values", "targets")),
    "components": c.array("components", "predictors"),
}
_ALPHA = c.where(
    c.by_target(c.REAL, c.array("targets")), lambda v: np.all((v >= 0) & (v < math.inf)), "is no α"
)
_ERROR_SIZE = _size(c.where(c.FINITE, lambda size: 0 <= size < 1e150, "is out of range"))
_ERROR_MODEL = {
    "known_noise": c.FLAG,
    "sigma_x": c.either(tuple, list, c.sequence(_ERROR_SIZE), _ERROR_SIZE),
    "terms": c.optional(c.sequence(c.TEXT)),
    "sigma_y": _ERROR_SIZE,
    "rho": _size(c.where(c.REAL, lambda rho: abs(rho) < 1, "is no correlation")),
    "assumed": c.FLAG,
}

ESTIMATORS = {
    "ols": Estimator(
        LeastSquares,
        {"known_noise": c.FLAG, "collinear": _COLLINEAR, "covariance": c.TEXT, "lags": c.COUNT},
    ),
    "ridge": Estimator(
        spec=Ridge,
        options={
            "known_noise": c.FLAG,
            "alphas": c.sequence(c.MAGNITUDE),
            "folds": _FOLDS,
            "standardize": c.FLAG,
            "per_target": c.FLAG,
            "shared": c.FLAG,
        },
        details=c.fields(
            alpha=_ALPHA,
            path=_PATH,
            **{name: _deferrable(c.optional(codec)) for name, codec in _SPECTRUM.items()},
        ),
        pack=_pack_ridge,
        unpack=_unpack_ridge,
        rank=_deferrable(RANK),
    ),
    "pcr": Estimator(
        PrincipalComponents,
        {
            "known_noise": c.FLAG,
            "counts": c.within(c.sequence(c.COUNT), "1+predictors"),
            "variance": c.optional(c.MAGNITUDE),
            "folds": _FOLDS,
            "rule": c.choice(*RULES),
            "standardize": c.FLAG,
        },
        c.fields(
            k=c.within(c.by_target(c.COUNT, c.array("targets", types=("int64",))), "1+predictors"),
            path=_PATH,
            **_SPECTRUM,
            explained_variance=c.array("components"),
            explained_variance_ratio=c.array("components"),
        ),
        _pack_pcr,
    ),
    "bayes": Estimator(
        Bayes,
        {"known_noise": c.FLAG, "prior": PRIOR, "repeats": c.FLAG},
        c.fields(log_evidence=c.REAL, prior_sd=c.REAL),
        unpack=_unpack_bayes,
    ),
    "tls": Estimator(TotalLeastSquares, _ERROR_MODEL, unpack=_unpack_total),
    "york": Estimator(York, _ERROR_MODEL, unpack=_unpack_total),
    "quantile": Estimator(
        Quantile,
        {
            "q": c.where(c.REAL, lambda q: 0 < q < 1, "is not between 0 and 1"),
            "absolute": c.FLAG,
            "collinear": _COLLINEAR,
            "clustered": c.FLAG,
            "weighted": c.FLAG,
        },
        c.fields(q=c.REAL, unique=c.FLAG, loss=c.REAL, null_loss=c.MAGNITUDE),
        unpack=_unpack_quantile,
    ),
}

SPEC = c.variant(
    **{name: (e.spec, c.record(e.spec, **e.options)) for name, e in ESTIMATORS.items()}
)
