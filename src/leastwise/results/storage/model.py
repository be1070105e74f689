"""A whole fit as JSON values, and back."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from leastwise.data.remarks import Remarks
from leastwise.results.solution import Spec
from leastwise.results.statistics import Statistics
from leastwise.results.storage.codecs import Codec, dump, record, restore
from leastwise.results.storage.encoders import ENCODER
from leastwise.results.storage.solutions import read_solution, write_solution
from leastwise.results.summary import plain
from leastwise.results.usage import Usage
from leastwise.rows.fields import Finite, Invalid, require
from leastwise.support import registry
from leastwise.support.errors import listing


class Family(NamedTuple):
    """Fits of one model, each for a key that is a value of `by`."""

    by: str
    keys: list[float]
    fits: Sequence[Statistics]


def imported_specs(parent: type[Spec] = Spec) -> dict[str, type[Spec]]:
    """The specs that exist so far, by their kind."""
    specs = {parent.kind: parent} if "kind" in vars(parent) else {}
    for child in parent.__subclasses__():
        specs |= imported_specs(child)
    return specs


def _spec_class(stored: Any) -> type[Spec]:
    kind = str(stored.get("kind")) if isinstance(stored, dict) else ""
    if kind in registry.ESTIMATORS:  # Usually it is the call's name, and one import is enough.
        registry.ESTIMATORS[kind].load()
    if kind not in imported_specs():
        registry.load_all()
    specs = imported_specs()
    if kind not in specs:
        raise Invalid(f"is not one of {listing(specs)}", "estimator", "kind")
    return specs[kind]


@cache
def _options(spec: type[Spec]) -> Codec:
    return record(spec, spec.kind)


def write_models(model: Statistics | Family) -> dict[str, Any]:
    """The fields that describe one fit, or many."""
    if not isinstance(model, Family):
        return write_model(model)
    return {"by": model.by, "keys": model.keys, "fits": [*map(write_model, model.fits)]}


def read_models(stored: dict[str, Any]) -> Statistics | Family:
    """The fit, or the many, that the fields describe."""
    if "fits" not in stored:
        return read_model(stored)
    keys = restore(stored.get("keys"), list[Finite], {}, "keys")
    fits = [*map(read_model, restore(stored["fits"], list[object], {}, "fits"))]
    require(0 < len(fits) == len(keys) == len(set(keys)), "needs a key of its own for each fit")
    alike = all((fit.names, fit.coef.shape) == (fits[0].names, (len(fit.names),)) for fit in fits)
    require(alike, "has fits with different terms")
    return Family(restore(stored.get("by"), str, {}, "by"), keys, fits)


def write_model(fit: Statistics) -> dict[str, Any]:
    """The fields that describe a fit."""
    remarks = fit.usage.remarks
    return {
        "names": fit.names,
        "coef": plain(fit.coef),
        "estimator": dump(fit.spec, _options(type(fit.spec))),
        "encoder": dump(fit.encoder, ENCODER),
        "usage": dump(fit.usage, Usage),
        "solution": write_solution(fit.solution, fit.spec, fit.encoder.schema),
        **({"remarks": dump(remarks, Remarks)} if any(remarks) else {}),
        **({"ranges": [[*ends] for ends in fit.usage.ranges]} if fit.usage.ranges else {}),
    }


def read_model(stored: dict[str, Any]) -> Statistics:
    """The fit that the fields describe. The encoder sets the sizes that all else must have."""
    names = restore(stored.get("names"), list[str], {}, "names")
    encoder = restore(stored.get("encoder"), ENCODER, {"names": len(names)}, "encoder")
    schema = encoder.schema
    sizes = {
        "predictors": len(schema.predictors),
        "targets": len(schema.targets),
        "columns": len(schema.base),
        "single": int(schema.single),
    }
    options = stored.get("estimator")
    spec = restore(options, _options(_spec_class(options)), sizes, "estimator")
    solution = read_solution(stored.get("solution"), spec, schema, sizes)
    spec.check(solution, schema)
    usage = restore(stored.get("usage"), Usage, sizes, "usage")
    if "remarks" in stored:
        usage = usage._replace(remarks=restore(stored["remarks"], Remarks, sizes, "remarks"))
    if "ranges" in stored:
        ranges = restore(stored["ranges"], list[list[Finite]], sizes, "ranges")
        ordered = all(len(ends) == 2 and ends[0] <= ends[1] for ends in ranges)
        require(ordered and len(ranges) == sizes["predictors"], "has `ranges` that suit no terms")
        usage = usage._replace(ranges=tuple(map(tuple, ranges)))
    fit = spec.result(encoder, spec, solution, usage)
    require(
        names and names == fit.names and stored.get("coef") == plain(fit.coef),
        "has `names` or `coef` that differ from the rest",
    )
    return fit
