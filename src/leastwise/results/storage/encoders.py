"""How a model reads new rows. Expressions come only from `parse`, never from the file."""

import math
from typing import Any

from leastwise.data.formula.design import Design
from leastwise.data.formula.evaluation import SCALINGS
from leastwise.data.formula.parsing import Formula, parse, plain_formula
from leastwise.data.formula.syntax import Node
from leastwise.data.formula.transforms import BASES
from leastwise.data.sources import ArrayDesign, position_names
from leastwise.results.storage import codecs as c
from leastwise.rows.block import Schema

# No fit has a transform of higher degree or df, and building one could exhaust the memory.
_LARGEST_BASIS = 1000

_NAMES = c.sequence(c.TEXT, list)
_NUMBERS = c.sequence(c.FINITE, list)
_NONFINITE_LEVEL = c.record(lambda real: real, real=c.REAL)
_LEVEL = c.Codec(
    lambda v: _NONFINITE_LEVEL.write(v) if isinstance(v, float) and not math.isfinite(v) else v,
    c.either(
        float,
        dict,
        _NONFINITE_LEVEL,
        c.where(c.ANYTHING, lambda v: isinstance(v, str | int | float), "holds what is no level"),
    ).read,
)
_LEVELS = c.where(c.sequence(_LEVEL), lambda v: len(set(v)) == len(v), "repeats a level")
_SPLINE = {
    "lower_bound": c.FINITE,
    "upper_bound": c.FINITE,
    "knots": _NUMBERS,
    "spans_constant": c.FLAG,
}
_CUBIC = c.fields(
    **_SPLINE,
    cyclic=c.FLAG,
    constraints=c.optional(c.either(str, str, c.TEXT, c.sequence(_NUMBERS, list))),
)
_STATES = {
    **dict.fromkeys(SCALINGS, c.fields(centre=c.REAL, scale=c.where(c.REAL, bool, "is zero"))),
    "poly": c.fields(centre=c.FINITE, shifts=_NUMBERS, norms=c.sequence(c.POSITIVE, list)),
    "bs": c.fields(**_SPLINE),
    "cr": _CUBIC,
    "cc": _CUBIC,
}
_ARRAYS = c.fields(
    intercept=c.FLAG,
    single=c.FLAG,
    vector=c.FLAG,
    targets=_NAMES,
    base=c.finite(c.array("columns")),
    epsilon=c.finite(c.array("columns")),
)
_TABLE = c.fields(
    formula=c.optional(c.TEXT),
    dot=c.sequence(c.TEXT),
    intercept=c.FLAG,
    single=c.FLAG,
    targets=_NAMES,
    terms=c.sequence(_NAMES),
    transforms=c.sequence(c.ANYTHING),
    levels=c.named(_LEVELS),
    bases=c.named(c.FINITE),
    epsilons=c.named(c.MAGNITUDE),
    inherited=c.named(c.MAGNITUDE),
    times=c.sequence(c.TEXT),
    extent=c.optional(c.where(c.sequence(c.FINITE), lambda v: len(v) == 2, "is not a pair")),
)


def _write_arrays(design: ArrayDesign) -> Any:
    schema = design.schema
    return _ARRAYS.write(
        {
            "intercept": schema.intercept,
            "single": schema.single,
            "vector": list(schema.predictors) == position_names("x", ()),
            "targets": schema.targets,
            "base": schema.base,
            "epsilon": schema.epsilon,
        }
    )


def _read_arrays(stored: Any, sizes: c.Sizes) -> ArrayDesign:
    found = _ARRAYS.read(stored, sizes)
    count = sizes["columns"] - len(found["targets"])
    predictors = position_names("x", () if found.pop("vector") else (count,))
    c.require(len(predictors) == count, "has the wrong number of columns")
    return ArrayDesign(Schema(predictors, **found))


def _state(node: Node) -> c.Codec:
    settings = dict(node.value)
    for size in (settings.get("degree", 1), settings.get("df", 1)):
        c.require(isinstance(size, int) and 0 <= size <= _LARGEST_BASIS, "has too large a basis")
    if node.operation != "poly":
        return _STATES[node.operation]
    if settings.get("raw"):
        return c.fields()
    return c.where(
        _STATES["poly"],
        lambda state: len(state["shifts"]) == len(state["norms"]) == settings.get("degree", 1) + 1,
        "has a polynomial of another degree than its formula",
    )


def _write_table(design: Design) -> Any:
    formula = design.formula
    bare = [f.node.value for f in formula.factors if f.node.operation == "column"]
    return _TABLE.write(
        {
            "formula": design.text,
            "dot": bare if "." in (design.text or "") else (),
            "intercept": formula.intercept,
            "single": design.single,
            "targets": [factor.name for factor in formula.responses],
            "terms": [[factor.name for factor in term] for term in formula.terms],
            "transforms": [_state(n).write(design.states[n]) for n in formula.learners],
            "levels": {factor.name: levels for factor, levels in design.levels.items()},
            "bases": design.bases,
            "epsilons": design.epsilons,
            "inherited": design.inherited,
            "times": design.times,
            "extent": design.extent,
        }
    )


def _formula(found: dict[str, Any]) -> Formula:
    """The parsed terms in their stored order, which for `.` depended on the fitted frame's."""
    if found["formula"] is None:
        return plain_formula(found["targets"], [n for (n,) in found["terms"]], found["intercept"])
    parsed = parse(found["formula"], found["dot"])
    factors = {factor.name: factor for factor in parsed.factors}
    offered = {tuple(sorted(factor.name for factor in term)) for term in parsed.terms}
    wanted = {tuple(sorted(term)) for term in found["terms"]}
    c.require(
        (wanted <= offered if found["dot"] else wanted == offered)
        and found["targets"] == [factor.name for factor in parsed.responses]
        and found["intercept"] <= parsed.intercept
        and not any(factor.node.operation in ("C", *BASES) for factor in parsed.responses),
        "has terms that differ from its formula",
    )
    terms = tuple(tuple(factors[name] for name in term) for term in found["terms"])
    return Formula(parsed.responses, terms, found["intercept"])


def _read_table(stored: Any, sizes: c.Sizes) -> Design:
    found = _TABLE.read(stored, sizes)
    formula = _formula(found)
    nodes, states, levels = formula.learners, found["transforms"], found["levels"]
    c.require(len(nodes) == len(states), "has transforms that differ from its formula")
    kinds = {factor.name: factor.node.operation for factor in formula.factors}
    c.require(
        all(kinds.get(name) in ("C", "column") for name in levels)
        and all(name in levels for name, kind in kinds.items() if kind == "C"),
        "has categories that differ from its formula",
    )
    design = Design(
        formula,
        found["formula"],
        found["single"],
        {n: _state(n).read(state, sizes) for n, state in zip(nodes, states, strict=True)},
        {factor: levels[factor.name] for factor in formula.factors if factor.name in levels},
        found["bases"],
        found["epsilons"],
        found["inherited"],
        found["times"],
        found["extent"],
    )
    # Counted before they are named: a product of categories can be vast.
    width = formula.intercept + sum(map(len, design.term_columns.values()))
    c.require(width == sizes["names"], "makes another number of columns than there are names")
    return design


ENCODER = c.where(
    c.variant(
        arrays=(ArrayDesign, c.Codec(_write_arrays, _read_arrays)),
        table=(Design, c.Codec(_write_table, _read_table)),
    ),
    lambda e: len(e.schema.targets) == 1 or (e.schema.targets and not e.schema.single),
    "has the wrong number of targets",
)
