"""A formula with all that it has learnt from the data: the encoder of tables into blocks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from leastwise.data.columns import Level
from leastwise.data.formula.evaluation import SCALINGS, States, not_numbers, numbers
from leastwise.data.formula.levels import (
    Coding,
    coding_of,
    is_categorical,
    learn_levels,
    level_codes,
)
from leastwise.data.formula.parsing import Factor, Formula, codings
from leastwise.data.formula.rounding import input_rounding
from leastwise.data.formula.syntax import Node
from leastwise.data.formula.transforms import BASES, basis_columns, learn_state, safe_value
from leastwise.data.table import Table, Tables, count_gaps
from leastwise.errors import InputError, listing
from leastwise.passes.block import EPSILON, Array, Block, Floats, Indicators, Piece, Schema


class Part(NamedTuple):
    """One factor of a product: the names of its columns, and its coding if it is a category."""

    factor: Factor
    names: Sequence[str]
    coding: Coding | None = None


@dataclass(frozen=True)
class Design:
    """Columns of a product vary fastest in its first factor, as formulaic's do.

    `bases`, `epsilons` and `inherited` are the `Schema`'s, by name. `times` are the columns
    that held dates, and `text` is the formula as written, or None for a frame given as X.
    """

    formula: Formula
    text: str | None
    single: bool
    states: States
    levels: Mapping[Factor, tuple[Level, ...]]
    bases: Mapping[str, float] = field(default_factory=dict)
    epsilons: Mapping[str, float] = field(default_factory=dict)
    inherited: Mapping[str, float] = field(default_factory=dict)
    times: tuple[str, ...] = ()

    @cached_property
    def products(self) -> list[tuple[str, list[Part]]]:
        """Each term's name beside each of its products of factors."""
        terms, factors = self.formula.terms, self.formula.factors()
        # Only terms that hold a category have a choice of coding.
        coded = [term for term in terms if any(factor in self.levels for factor in term)]
        choices: dict[tuple[Factor, ...], list[list[tuple[Factor, bool]]]] = {}
        if self.formula.intercept and all(len(term) == 1 for term in coded):
            choices = {term: [[(term[0], True)]] for term in coded}
        elif coded:
            shared = {factor for term in coded for factor in term}
            related = [term for term in terms if shared.issuperset(term)]
            places = {factor: place for place, factor in enumerate(factors)}
            numbered = tuple(tuple(places[factor] for factor in term) for term in related)
            categorical = tuple(places[factor] for factor in self.levels)
            found = codings(numbered, categorical, self.formula.intercept)
            for term, options in zip(related, found, strict=True):
                choices[term] = [[(factors[n], drops) for n, drops in option] for option in options]
        return [
            (":".join(factor.name for factor in term), [self._part(*pair) for pair in option])
            for term in terms
            for option in choices.get(term, [[(factor, False) for factor in term]])
        ]

    def _part(self, factor: Factor, reduced: bool) -> Part:
        if factor in self.levels:
            coding = coding_of(factor, self.levels[factor], reduced)
            return Part(factor, coding.names, coding)
        if factor.node.operation in BASES:
            state = self.states[factor.node]
            columns = basis_columns(factor.node, np.full(1, safe_value(state)), state)
            return Part(factor, [f"{factor.name}[{number}]" for number in columns])
        return Part(factor, [factor.name])

    @cached_property
    def term_columns(self) -> dict[str, range]:
        """The predictors that each term makes."""
        terms: dict[str, range] = {}
        end = 0
        for term, parts in self.products:
            start = terms[term].start if term in terms else end
            end += prod(len(part.names) for part in parts)
            terms[term] = range(start, end)
        return terms

    @cached_property
    def schema(self) -> Schema:
        names = [
            ":".join(reversed(combination))
            for _, parts in self.products
            for combination in product(*(part.names for part in reversed(parts)))
        ]
        counts = Counter(names + ["Intercept"] * self.formula.intercept)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise InputError(
                f"Several terms would be named {listing(repeated)}. Rename the column."
            )
        targets = [factor.name for factor in self.formula.responses]
        base = np.array([self.bases.get(name, 0.0) for name in names + targets])
        epsilon = np.array([self.epsilons.get(name, EPSILON) for name in names + targets])
        inherited = (
            np.array([self.inherited.get(n, 0.0) for n in names]) if self.inherited else None
        )
        kinds = [
            all(p.coding for p in parts)
            for _, parts in self.products
            for _ in range(prod(len(p.names) for p in parts))
        ]
        coded = frozenset(np.flatnonzero(kinds).tolist())
        return Schema(
            names,
            targets,
            self.formula.intercept,
            base,
            epsilon,
            self.single,
            self.term_columns,
            inherited,
            coded,
        )

    @property
    def notes(self) -> list[str]:
        """What a reader of the coefficients needs to know about the encoding."""
        notes = [
            f"{name!r} has one level, so it adds no columns."
            for name, columns in self.term_columns.items()
            if not columns
        ]
        for factor, levels in self.levels.items():
            if factor.node.operation == "column" and all(
                isinstance(v, str) and v.isdecimal() for v in levels
            ):
                notes.append(
                    f"{factor.name!r} holds numbers written as text, and is taken as a category."
                )
        if self.times:
            notes.append(f"Counted in days (dates since 1970-01-01): {listing(self.times)}.")
        return notes

    def encode(self, table: Table, missing: str, responses: bool) -> Block:
        """The table's rows of [X y], or of X alone."""
        for name, column in table.columns.items():
            if column.kind == "time" and name not in self.times:
                self._refuse_new_time(name)
        codes = {f: level_codes(f, levels, table, self.states) for f, levels in self.levels.items()}
        gaps = np.logical_or.reduce([c < 0 for c in codes.values()]) if codes else None
        named = [
            (term, self._piece(parts, table, codes))
            for term, parts in self.products
            if all(p.names for p in parts)
        ]
        for factor in self.formula.responses * responses:
            named.append((factor.name, self._piece([Part(factor, [factor.name])], table, codes)))
        weighting = table.weighting(gaps if gaps is not None and gaps.any() else None)
        audit = partial(_audit, table, named, codes, missing)
        pieces = [piece for _, piece in named]
        return Block(
            pieces, table.rows, table.start, weighting, table.groups(), audit, table.extras()
        )

    def _refuse_new_time(self, name: str) -> None:
        if not any(name in factor.node.columns() for factor in self.levels):
            raise InputError(
                f"{name!r} holds dates or times, but was fitted as numbers. Convert it."
            )

    def _piece(self, parts: list[Part], table: Table, codes: Mapping[Factor, Array]) -> Piece:
        if (
            len(parts) == 1
            and parts[0].coding is None
            and parts[0].factor.node.operation == "column"
        ):
            name = parts[0].factor.node.value
            if table.columns[name].kind == "label":
                raise not_numbers(name, table)
            return table.columns[name].piece(self.bases.get(parts[0].factor.name, 0.0))
        with np.errstate(all="ignore"):
            if all(
                len(p.names) == 1 if p.coding is None else p.coding.matrix is None for p in parts
            ):
                return self._indicators(parts, table, codes)
            columns = self._columns(parts[0], table, codes)
            for part in parts[1:]:
                columns = (self._columns(part, table, codes)[:, None] * columns).reshape(
                    -1, table.rows
                )
            return columns.T

    def _indicators(self, parts: list[Part], table: Table, codes: Mapping[Factor, Array]) -> Piece:
        """A product with at most one column that is not zero in each row."""
        values, places, width = np.ones(table.rows), None, 1
        for part in parts:
            if part.coding is None:
                values *= self._columns(part, table, codes)[0]
                continue
            own = np.append(part.coding.places, np.int32(-1))[codes[part.factor]]  # type: ignore[arg-type]
            places = (
                own
                if places is None
                else np.where((own < 0) | (places < 0), -1, places + width * own)
            )
            width *= len(part.names)
        return values if places is None else Indicators(places, values, width)

    def _columns(self, part: Part, table: Table, codes: Mapping[Factor, Array]) -> Floats:
        """A factor's values, shape (columns, rows)."""
        node = part.factor.node
        if part.coding is not None:
            _, places, matrix = part.coding
            own = codes[part.factor]
            if places is not None:
                return 1.0 * (places[own] == np.arange(len(part.names))[:, None])
            return matrix[own].T  # type: ignore[index]
        if node.operation not in BASES:
            return numbers(node, table, self.states)[None]
        values, state = numbers(node.arguments[0], table, self.states), self.states[node]
        usable = np.isfinite(values) & table.usable()
        columns = basis_columns(node, np.where(usable, values, safe_value(state)), state)
        return np.where(np.isfinite(values), list(columns.values()), np.nan)


def _audit(
    table: Table, named: list[tuple[str, Piece]], codes: Mapping[Factor, Array], missing: str
) -> dict[str, int]:
    """Count the gaps. A term with no value in a complete row is an error: dropping would bias."""
    gaps, usable = count_gaps(table, table.named_columns(), missing), table.usable()
    finite: list[tuple[str, Any]] = [(factor.name, own >= 0) for factor, own in codes.items()]
    for name, piece in named:
        values = piece if isinstance(piece, np.ndarray) else piece.values
        finite.append((name, np.isfinite(values).reshape(table.rows, -1).all(axis=1)))
    for name, defined in finite:
        if (undefined := usable & ~defined).any():
            raise InputError(
                f"{name!r} is infinite or undefined in {table.place(int(undefined.argmax()))}, as "
                "log(0), log(-1) and 1/0 are. Leave out such rows, or change the term."
            )
    return gaps


def learn_design(formula: Formula, text: str | None, single: bool, tables: Tables) -> Design:
    """Read what the formula needs from all the rows. Plain numbers need no reading at all."""
    first, factors = tables.first, formula.factors()
    for response in formula.responses:
        if response.node.operation in ("C", *BASES):
            raise InputError(f"The response {response.name!r} must be one column of numbers.")
    states: dict[Node, dict] = {}
    if any(
        is_categorical(f, first) or {*SCALINGS, *BASES} & {n.operation for n in f.node.walk()}
        for f in factors
    ):
        tables.expect_passes()
    for factor in (*factors, *formula.responses):
        for node in factor.node.walk():
            if node.operation in (*SCALINGS, *BASES) and node not in states:
                states[node] = learn_state(node, tables, dict(states))
    categorical = [factor for factor in factors if is_categorical(factor, first)]
    found = learn_levels(categorical, tables, states) if categorical else []
    numeric = [factor for factor in (*factors, *formula.responses) if factor not in categorical]
    uses = Counter(name for factor in numeric for name in factor.node.columns())
    alone = [term[0] for term in formula.terms if len(term) == 1] + list(formula.responses)
    bare = {f.name: first.columns[f.node.value] for f in alone if f.node.operation == "column"}
    single_terms = [t[0] for t in formula.terms if len(t) == 1 and t[0] not in categorical]
    epsilons, inherited = input_rounding(single_terms, uses, first, states)
    return Design(
        formula,
        text,
        single,
        states,
        dict(zip(categorical, found, strict=True)),
        {
            name: base
            for name, c in bare.items()
            if formula.intercept and (base := c.natural_base())
        },
        epsilons,
        inherited,
        tuple(name for name in uses if first.columns[name].kind == "time"),
    )
