"""Learning a formula's design from the data."""

from collections import Counter
from functools import lru_cache
from typing import Any, cast

from leastwise.data.columns import Level
from leastwise.data.formula.branches import Branching
from leastwise.data.formula.design import Design
from leastwise.data.formula.levels import extended, learn_levels
from leastwise.data.formula.parsing import Factor, Formula
from leastwise.data.formula.syntax import BASES, Node
from leastwise.data.table import Tables
from leastwise.data.window import window_onto
from leastwise.kernels.arrays import EPSILON
from leastwise.support.errors import InputError
lazy from leastwise.data.formula.inverse import needs_extent
lazy from leastwise.data.formula.rounding import input_rounding
lazy from leastwise.data.formula.transforms import learn_extent, learn_state

# Designs with more levels than this are not worth the memory that keeping them would take.
_MOST_SHARED_LEVELS = 256


def learn_design(
    formula: Formula, text: str | None, single: bool, tables: Tables, earlier: Design | None
) -> Design:
    """Read what the formula needs from all the rows. Plain numbers need no reading at all.

    The transforms and levels of an `earlier` design stand, so that its coefficients still apply.
    """
    for response in formula.responses:
        if response.node.operation in ("C", *BASES):
            raise InputError(f"The response {response.name!r} must be one column of numbers.")
    first = tables.first
    columns = window_onto(first.columns).whole
    # Ordinary numbers that are used as they are teach nothing, and there may be thousands.
    special = {
        n for n, c in columns.items() if c.divisor or c.kind != "number" or c.epsilon > EPSILON
    }
    if not (special or formula.computed or formula.learners):
        return _shared(formula, text, single, (), "[]")
    special.update(name for factor in formula.computed for name in factor.node.columns())
    factors = [
        f for f in formula.factors if f.node.operation != "column" or f.node.value in special
    ]
    categorical = [
        factor
        for factor in factors
        if factor.node.operation == "C"
        or (factor.node.operation == "column" and columns[factor.node.value].kind == "label")
    ]
    if formula.branched:
        tables = cast(Tables, Branching(tables, formula))
    two_roots = formula.computed and needs_extent(formula)
    if categorical or formula.learners or two_roots:
        tables.expect_passes()
    extent = learn_extent(formula.columns(responses=False)[0], tables) if two_roots else None
    states: dict[Node, dict] = {}
    for node in formula.learners:
        known = earlier.states.get(node) if earlier else None
        states[node] = learn_state(node, tables, dict(states)) if known is None else dict(known)
    found = learn_levels(categorical, tables, states) if categorical else []
    levels = dict(zip(categorical, found, strict=True))
    if earlier:
        levels = {f: extended(f, earlier.levels.get(f, ()), new) for f, new in levels.items()}
    numeric = [factor for factor in factors if factor not in levels]
    uses = Counter(
        name for factor in (*numeric, *formula.responses) for name in factor.node.columns()
    )
    terms = set(formula.terms) if numeric else set()
    alone = [factor for factor in numeric if (factor,) in terms]
    bases = {
        factor.name: base
        for factor in (*alone, *formula.responses)
        if formula.has_constant
        and factor.node.operation == "column"
        and (base := columns[factor.node.value].natural_base())
    }
    epsilons, inherited = input_rounding(alone, uses, first, states) if alone else ({}, {})
    times = tuple(str(name) for name in uses if columns[name].kind == "time")
    learnt: dict[str, Any] = {
        "bases": bases,
        "epsilons": epsilons,
        "inherited": inherited,
        "times": times,
    }
    many_levels = sum(map(len, levels.values())) > _MOST_SHARED_LEVELS
    if states or extent or many_levels or any(learnt.values()):
        return Design(formula, text, single, states, levels, extent=extent, **learnt)
    return _shared(formula, text, single, tuple(levels.items()), repr([*levels.values()]))


@lru_cache(maxsize=32)
def _shared(
    formula: Formula,
    text: str | None,
    single: bool,
    levels: tuple[tuple[Factor, tuple[Level, ...]], ...],
    spelling: str,
) -> Design:
    """One design for the fits of a loop, so that its columns are named and laid out once.
    `spelling` keeps the level True apart from 1."""
    return Design(formula, text, single, {}, dict(levels))
