"""A whole fit as JSON values, and back."""

from typing import Any

from leastwise.data.rowoptions import is_extra
from leastwise.data.table import MISSING_CHOICES
from leastwise.results.fit import Fit
from leastwise.results.storage import codecs as c
from leastwise.results.storage.encoders import ENCODER
from leastwise.results.storage.estimators import ESTIMATORS, SPEC
from leastwise.results.summary import plain
from leastwise.results.usage import Usage

_NAMES = c.where(c.sequence(c.TEXT, list), len, "is empty")
_ROW_OPTIONS = ("sigma", "weights", "counts", "cluster", "folds")
_USAGE = c.record(
    Usage,
    missing=c.choice(*MISSING_CHOICES),
    options=c.where(
        c.named(c.optional(c.either(str, str, c.TEXT, c.FINITE))),
        lambda options: all(name in _ROW_OPTIONS or is_extra(name) for name in options),
        "has an option that is not known",
    ),
)


def write_model(fit: Fit) -> dict[str, Any]:
    """The fields that describe a fit."""
    spec = SPEC.write(fit.spec)
    estimator = ESTIMATORS[spec["kind"]]
    return {
        "names": fit.names,
        "coef": plain(fit.coef),
        "estimator": spec,
        "encoder": ENCODER.write(fit.encoder),
        "usage": _USAGE.write(fit.usage),
        "solution": estimator.solution.write(estimator.pack(fit.solution)),
    }


def read_model(stored: dict[str, Any]) -> Fit:
    """The fit that the fields describe. The encoder sets the sizes that all else must have."""
    names = c.read_field(stored, "names", _NAMES, {})
    encoder = c.read_field(stored, "encoder", ENCODER, {"names": len(names)})
    schema = encoder.schema
    sizes = {
        "predictors": len(schema.predictors),
        "targets": len(schema.targets),
        "columns": len(schema.base),
        "single": int(schema.single),
    }
    spec = c.read_field(stored, "estimator", SPEC, sizes)
    estimator = ESTIMATORS[stored["estimator"]["kind"]]
    solution = estimator.unpack(
        c.read_field(stored, "solution", estimator.solution, sizes), spec, schema
    )
    fit = spec.result(encoder, spec, solution, c.read_field(stored, "usage", _USAGE, sizes))
    c.require(
        names == fit.names and stored.get("coef") == plain(fit.coef),
        "has `names` or `coef` that differ from the rest",
    )
    return fit
