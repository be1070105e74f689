"""How a model reads new rows. Expressions come only from `parse`, never from the file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Annotated, NamedTuple

from leastwise.data.formula.design import Design, Timeline
from leastwise.data.formula.evaluation import SCALINGS
from leastwise.data.formula.parsing import Formula, parse, plain_formula
from leastwise.data.formula.syntax import BASES, Node
from leastwise.data.opening import Encoder
from leastwise.data.sources import ArrayDesign, position_names
from leastwise.results.storage.codecs import (
    Codec,
    checked,
    converted,
    dump,
    either,
    fields,
    record,
    restore,
)
from leastwise.rows.block import Schema
from leastwise.rows.fields import (
    Finite,
    Magnitude,
    PerColumn,
    Positive,
    SavedAs,
    Sizes,
    finite,
    must,
    require,
    shape,
)

# No fit has a transform of higher degree or df, and building one could exhaust the memory.
_LARGEST_BASIS = 1000

# What each transform learns.
_NOTHING = fields({})
_SCALING = fields({"centre": float, "scale": Annotated[float, must(bool, "is zero")]})
_POLYNOMIAL = fields({"centre": Finite, "shifts": list[Finite], "norms": list[Positive]})
_KNOTS = {
    "lower_bound": Finite,
    "upper_bound": Finite,
    "knots": list[Finite],
    "spans_constant": bool,
}
_CUBIC = fields(_KNOTS | {"cyclic": bool, "constraints": str | list[list[Finite]] | None})
_STATES = dict.fromkeys(SCALINGS, _SCALING) | {"bs": fields(_KNOTS), "cr": _CUBIC, "cc": _CUBIC}


class _NotFinite(NamedTuple):
    """Such a level is boxed, because the bare word "Infinity" would be a level of text."""

    real: float


_boxed = SavedAs(
    float | _NotFinite, lambda v: v if math.isfinite(v) else _NotFinite(v), lambda v: v.real
)
type _Level = bool | int | str | Annotated[float, _boxed]
type Levels = Annotated[
    tuple[_Level, ...], must(lambda v: len(set(v)) == len(v), "repeats a level")
]


class _Arrays(NamedTuple):
    """An `ArrayDesign`. Its predictors' names follow from their number."""

    intercept: bool
    single: bool
    vector: bool
    targets: Sequence[str]
    base: Annotated[PerColumn, finite]
    epsilon: Annotated[PerColumn, finite]


class _Table(NamedTuple):
    """A `Design`, with names for its factors. `dot` is the columns that `.` may stand for."""

    formula: str | None
    dot: tuple[str, ...]
    intercept: bool
    single: bool
    targets: list[str]
    terms: list[list[str]]
    transforms: list[object]  # What each must hold depends on the formula.
    levels: Mapping[str, Levels]
    bases: Mapping[str, Finite]
    epsilons: Mapping[str, Magnitude]
    inherited: Mapping[str, Magnitude]
    times: tuple[str, ...]
    extent: Annotated[tuple[Finite, ...], shape(2)] | None
    timeline: Timeline | None


def _arrays_of(design: ArrayDesign) -> _Arrays:
    schema = design.schema
    vector = list(schema.predictors) == position_names("x", ())
    return _Arrays(
        schema.intercept, schema.single, vector, schema.targets, schema.base, schema.epsilon
    )


def _array_design(found: _Arrays) -> ArrayDesign:
    count = len(found.base) - len(found.targets)
    predictors = position_names("x", () if found.vector else (count,))
    require(len(predictors) == count, "has the wrong number of columns")
    return ArrayDesign(
        Schema(predictors, found.targets, found.intercept, found.base, found.epsilon, found.single)
    )


def _state(node: Node) -> Codec:
    settings = dict(node.value)
    degree = settings.get("degree", 1)
    for size in (degree, settings.get("df", 1)):
        require(isinstance(size, int) and 0 <= size <= _LARGEST_BASIS, "has too large a basis")
    if node.operation != "poly":
        return _STATES[node.operation]
    if settings.get("raw"):
        return _NOTHING
    of_degree = must(
        lambda state: len(state["shifts"]) == len(state["norms"]) == degree + 1,
        "has a polynomial of another degree than its formula",
    )
    return checked(_POLYNOMIAL, of_degree)


def _table_of(design: Design) -> _Table:
    formula = design.formula
    names = (f.node.value for f in formula.factors if f.node.operation == "column")
    bare = tuple(name for name in names if name not in formula.shifts)
    return _Table(
        formula=design.text,
        dot=bare if "." in (design.text or "") else (),
        intercept=formula.intercept,
        single=design.single,
        targets=[factor.name for factor in formula.responses],
        terms=[[factor.name for factor in term] for term in formula.terms],
        transforms=[dump(design.states[node], _state(node)) for node in formula.learners],
        levels={factor.name: levels for factor, levels in design.levels.items()},
        bases=design.bases,
        epsilons=design.epsilons,
        inherited=design.inherited,
        times=design.times,
        extent=design.extent,
        timeline=design.timeline,
    )


def _formula(found: _Table) -> Formula:
    """The parsed terms in their stored order, which for `.` depended on the fitted frame's."""
    if found.formula is None:
        return plain_formula(found.targets, [name for (name,) in found.terms], found.intercept)
    parsed = parse(found.formula, found.dot)
    factors = {factor.name: factor for factor in parsed.factors}
    offered = {tuple(sorted(factor.name for factor in term)) for term in parsed.terms}
    wanted = {tuple(sorted(term)) for term in found.terms}
    require(
        (wanted <= offered if found.dot else wanted == offered)
        and found.targets == [factor.name for factor in parsed.responses]
        and found.intercept <= parsed.intercept
        and not any(factor.node.operation in ("C", *BASES) for factor in parsed.responses),
        "has terms that differ from its formula",
    )
    terms = tuple(tuple(factors[name] for name in term) for term in found.terms)
    return Formula(parsed.responses, terms, found.intercept, offset=parsed.offset)


def _design(found: _Table, absorbs: bool) -> Design:
    formula, levels = _formula(found), found.levels
    formula = replace(formula, absorbs=True) if absorbs else formula
    nodes, states = formula.learners, found.transforms
    require(len(nodes) == len(states), "has transforms that differ from its formula")
    require(bool(formula.shifts) == bool(found.timeline), "has lags that differ from its formula")
    kinds = {factor.name: factor.node.operation for factor in formula.factors}
    require(
        all(kinds.get(name) in ("C", "column") for name in levels)
        and all(name in levels for name, kind in kinds.items() if kind == "C"),
        "has categories that differ from its formula",
    )
    return Design(
        formula=formula,
        text=found.formula,
        single=found.single,
        states={n: restore(state, _state(n), {}) for n, state in zip(nodes, states, strict=True)},
        levels={factor: levels[factor.name] for factor in formula.factors if factor.name in levels},
        bases=found.bases,
        epsilons=found.epsilons,
        inherited=found.inherited,
        times=found.times,
        extent=found.extent,  # type: ignore[arg-type]
        timeline=found.timeline,
    )


def _has_width(design: Design, sizes: Sizes) -> None:
    """Columns are counted before they are named: a product of categories can be vast."""
    width = design.formula.intercept + sum(map(len, design.term_columns.values()))
    require(width == sizes["names"], "makes another number of columns than there are names")


def _has_targets(encoder: Encoder, _: Sizes) -> None:
    count, single = len(encoder.schema.targets), encoder.schema.single
    require(count == 1 or (count > 1 and not single), "has the wrong number of targets")


_ARRAYS = converted(ArrayDesign, SavedAs(record(_Arrays, "arrays"), _arrays_of, _array_design))


@cache
def encoder_codec(absorbs: bool) -> Codec:
    """The codec of encoders. With fixed effects, categories are coded as beside an intercept."""
    saved = SavedAs(record(_Table, "table"), _table_of, partial(_design, absorbs=absorbs))
    return checked(either(_ARRAYS, checked(converted(Design, saved), _has_width)), _has_targets)
