"""A whole fit as JSON values, and back."""

from functools import cache
from typing import Any, NamedTuple

from leastwise.data.opening import Encoder
from leastwise.data.remarks import Remarks
from leastwise.data.rowoptions import is_effect
from leastwise.results.solution import Spec
from leastwise.results.statistics import Statistics
from leastwise.results.storage.codecs import Codec, dump, record, restore
from leastwise.results.storage.encoders import encoder_codec
from leastwise.results.storage.solutions import read_solution, write_solution
from leastwise.results.summary import plain
from leastwise.results.usage import Usage
from leastwise.rows.fields import Finite, Invalid, Sizes, require
from leastwise.support import registry
from leastwise.support.errors import listing
lazy from leastwise.data.effects import effects_in
lazy from leastwise.results.storage.effects import EFFECTS


class Head(NamedTuple):
    """What many fits of one model share, and the sizes that their arrays must have."""

    encoder: Encoder
    spec: Spec
    usage: Usage
    sizes: Sizes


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


def _absorbs(usage: Usage) -> bool:
    return any(map(is_effect, usage.options))


def write_head(encoder: Encoder, spec: Spec, usage: Usage) -> dict[str, Any]:
    """The fields that say what was fitted, and how."""
    return {
        "estimator": dump(spec, _options(type(spec))),
        "encoder": dump(encoder, encoder_codec(_absorbs(usage))),
        "usage": dump(usage, Usage),
        **({"remarks": dump(usage.remarks, Remarks)} if any(usage.remarks) else {}),
    }


def write_body(fit: Statistics) -> dict[str, Any]:
    """The fields that say what was found."""
    return {
        "solution": write_solution(fit.solution, fit.spec, fit.encoder.schema),
        **({"effects": dump(fit.solution.effects, EFFECTS)} if fit.solution.effects else {}),
        **({"ranges": [[*ends] for ends in fit.usage.ranges]} if fit.usage.ranges else {}),
    }


def write_model(fit: Statistics) -> dict[str, Any]:
    """The fields that describe a fit."""
    head = write_head(fit.encoder, fit.spec, fit.usage)
    return {"names": fit.names, "coef": plain(fit.coef), **head, **write_body(fit)}


def read_head(stored: dict[str, Any]) -> Head:
    """What was fitted. The encoder sets the sizes that all else must have."""
    names = restore(stored.get("names"), list[str], {}, "names")
    usage = restore(stored.get("usage"), Usage, {}, "usage")
    codec = encoder_codec(_absorbs(usage))
    encoder = restore(stored.get("encoder"), codec, {"names": len(names)}, "encoder")
    schema = encoder.schema
    sizes = {
        "predictors": len(schema.predictors),
        "targets": len(schema.targets),
        "columns": len(schema.base),
        "single": int(schema.single),
    }
    options = stored.get("estimator")
    spec = restore(options, _options(_spec_class(options)), sizes, "estimator")
    if "remarks" in stored:
        usage = usage._replace(remarks=restore(stored["remarks"], Remarks, sizes, "remarks"))
    return Head(encoder, spec, usage, sizes)


def read_body(stored: dict[str, Any], head: Head) -> Statistics:
    """The fit that has this head."""
    encoder, spec, usage, sizes = head._replace(sizes=dict(head.sizes))
    solution = read_solution(stored.get("solution"), spec, encoder.schema, sizes)
    spec.check(solution, encoder.schema)
    if "effects" in stored or _absorbs(usage):
        effects = restore(stored.get("effects"), EFFECTS, sizes, "effects")
        kept = [own.effect for own in effects.each]
        require(kept and kept == effects_in(usage.options), "has effects that are not its options'")
        solution = solution._replace(effects=effects)
    if "ranges" in stored:
        ranges = restore(stored["ranges"], list[list[Finite]], sizes, "ranges")
        ordered = all(len(ends) == 2 and ends[0] <= ends[1] for ends in ranges)
        require(ordered and len(ranges) == sizes["predictors"], "has `ranges` that suit no terms")
        usage = usage._replace(ranges=tuple(map(tuple, ranges)))
    return spec.result(encoder, spec, solution, usage)


def read_model(stored: dict[str, Any]) -> Statistics:
    """The fit that the fields describe."""
    fit = read_body(stored, read_head(stored))
    require(
        (fit.names or fit.solution.effects)
        and stored["names"] == fit.names
        and stored.get("coef") == plain(fit.coef),
        "has `names` or `coef` that differ from the rest",
    )
    return fit
