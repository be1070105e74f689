"""A formula with all that it has learnt from the data: the encoder of tables into blocks."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial, reduce
from itertools import groupby, product
from math import prod
from operator import or_
from typing import Annotated, Any, NamedTuple

import numpy as np

from leastwise.data.blocking import SPARSE
from leastwise.data.columns import Level, all_missing
from leastwise.data.formula.branches import with_unread
from leastwise.data.formula.evaluation import States, not_numbers, numbers
from leastwise.data.formula.levels import Coding, coding_of, level_codes
from leastwise.data.formula.parsing import Factor, Formula, codings
from leastwise.data.formula.syntax import BASES
from leastwise.data.labels import lookalikes
from leastwise.data.table import Audit, Table, count_gaps
from leastwise.data.window import window_onto
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.rows.block import Block, Indicators, Piece, Schema
from leastwise.rows.clock import Clock
from leastwise.rows.coded import codes_pay
from leastwise.rows.fields import must
from leastwise.rows.sparse import is_sparse
from leastwise.support.errors import InputError, listing
lazy from leastwise.data.formula.transforms import basis_columns, safe_value

OFFSET = "offset"  # Among a block's `extras`: what a prediction adds to the plane's height.
_AMOUNT = re.compile(r"\W{0,3}\d[\d.,\s]*%?")


class Part(NamedTuple):
    """One factor of a product: the names of its columns, and its coding if it is a category."""

    factor: Factor
    names: Sequence[str]
    coding: Coding | None = None


# A term's name, and one of its products of factors.
type Product = tuple[str, list[Part]]


class _Run(NamedTuple):
    """Neighbouring products and, if each is only a column, those columns."""

    columns: tuple[str, ...]
    products: list[Product]


class Timeline(NamedTuple):
    """What a formula's lags follow. `options` has the text of `time` and of any `panel`, or None for
    one that was given as values."""

    clock: Clock
    options: Annotated[
        Mapping[str, str | None],
        must(lambda options: options.keys() - {"panel"} == {"time"}, "is not a time and a panel"),
    ]

    def __str__(self) -> str:
        time, panel = (self.options.get(o) or o for o in ("time", "panel"))
        within = f", within each {panel!r}" if "panel" in self.options else ""
        return f"Lags count steps of {self.clock} in {time!r}{within}."


def _by_name(values: Mapping[str, float], names: list[str], usual: float) -> Floats:
    return np.array([values.get(n, usual) for n in names]) if values else np.full(len(names), usual)


@dataclass(frozen=True)
class Design:
    """Columns of a product vary fastest in its first factor, as formulaic's do.

    `bases`, `epsilons` and `inherited` are the `Schema`'s, by name. `times` are the columns
    that held dates, and `text` is the formula as written, or None for a frame given as X.
    `extent` is that of the one predictor's column, where inverting its term depends on it.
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
    extent: tuple[float, float] | None = None
    timeline: Timeline | None = None

    @cached_property
    def products(self) -> list[Product]:
        """Each term's name beside each of its products of factors."""
        terms, factors = self.formula.terms, self.formula.factors
        # A category's columns add up to one, as some splines' do, so one of them may have to go.
        whole = {f for f in self.levels if not f.node.settings.get("ref")} | {
            f for f in self.formula.computed if self.states.get(f.node, {}).get("spans_constant")
        }
        coded = [term for term in terms if not whole.isdisjoint(term)]
        choices: dict[tuple[Factor, ...], list[list[tuple[Factor, bool]]]] = {}
        if self.formula.has_constant and all(len(term) == 1 for term in coded):
            choices = {term: [[(term[0], True)]] for term in coded}
        elif coded:
            shared = {factor for term in coded for factor in term}
            related = [term for term in terms if shared.issuperset(term)]
            places = {factor: place for place, factor in enumerate(factors)}
            numbered = tuple(tuple(places[factor] for factor in term) for term in related)
            categorical = tuple(sorted(places[factor] for factor in whole))
            found = codings(numbered, categorical, self.formula.has_constant)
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
            names = [f"{factor.name}[{number}]" for number in columns]
            return Part(factor, names[1:] if reduced else names)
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
        names: list[str] = []
        coded: set[int] = set()
        for _, parts in self.products:
            start, combinations = len(names), product(*(part.names for part in reversed(parts)))
            joined = (":".join(reversed(combination)) for combination in combinations)
            names += joined if len(parts) > 1 else parts[0].names
            if all(part.coding for part in parts):
                coded.update(range(start, len(names)))
        every = [*names, "Intercept"] if self.formula.intercept else names
        if len(set(every)) < len(every):
            repeated = [name for name, count in Counter(every).items() if count > 1]
            raise InputError(
                f"Several terms would be named {listing(repeated)}. Rename the column."
            )
        targets = [factor.name for factor in self.formula.responses]
        return Schema(
            predictors=names,
            targets=targets,
            intercept=self.formula.intercept,
            base=_by_name(self.bases, names + targets, 0.0),
            epsilon=_by_name(self.epsilons, names + targets, EPSILON),
            single=self.single,
            terms=self.term_columns,
            inherited=_by_name(self.inherited, names, 0.0) if self.inherited else None,
            coded=frozenset(coded),
        )

    @cached_property
    def width(self) -> int:
        """The number of columns, which decides how long a block is, or `SPARSE` if most are zero."""
        schema = self.schema
        filled = len(schema.base) - len(schema.coded) + len(self.levels)
        if schema.coded and is_sparse(len(schema.base), filled):
            return SPARSE
        # A category that is read by its codes costs about as much as a few columns.
        by_codes = codes_pay(len(schema.coded), len(self.levels))
        return min(filled + len(self.levels), len(schema.base)) if by_codes else len(schema.base)

    def reads_other_rows(self, responses: bool) -> bool:
        """Whether X has a lag or, with `responses`, [X y] has."""
        return not set(self.formula.shifts).isdisjoint(self.formula.columns(responses))

    def blank(self, responses: bool) -> Table:
        """A row that can be encoded."""
        return Table({n: all_missing("number", 1) for n in self.formula.columns(responses)}, {}, 1)

    @property
    def notes(self) -> list[str]:
        """What a reader of the coefficients needs to know about the encoding."""
        notes = [
            f"{name!r} has one level, so it adds no columns."
            for name, columns in self.term_columns.items()
            if not columns
        ]
        for factor, levels in self.levels.items():
            amounts = sum(isinstance(v, str) and bool(_AMOUNT.fullmatch(v)) for v in levels)
            if factor.node.operation == "column" and 2 * amounts > len(levels):
                notes.append(
                    f"{factor.name!r} holds numbers written as text, and is taken as a category."
                )
            if alike := lookalikes(levels):
                notes.append(
                    f"{factor.name!r} has levels that look alike, and were kept apart: "
                    f"{listing(alike)}. If they are one, spell them the same."
                )
        if offset := self.formula.offset:
            notes.append(f"R² is of the response less {offset.name}, which predictions include.")
        if self.timeline:
            notes.append(str(self.timeline))
        if self.times:
            notes.append(f"Counted in days (dates since 1970-01-01): {listing(self.times)}.")
        return notes

    @cached_property
    def _runs(self) -> tuple[list[_Run], list[_Run]]:
        """The products of X, and those of y, with neighbouring bare columns together."""

        def bare(product: Product) -> str | None:
            (factor, _, coding), *others = product[1]
            plain = factor.node.operation == "column" and factor.name not in self.bases
            return factor.node.value if plain and coding is None and not others else None

        def runs(products: Iterable[Product]) -> Iterator[_Run]:
            for plain, run in groupby(products, lambda product: bare(product) is not None):
                members = list(run)
                yield _Run(tuple(map(bare, members)) if plain else (), members)  # type: ignore[arg-type]

        filled = (product for product in self.products if all(part.names for part in product[1]))
        responses = ((f.name, [Part(f, [f.name])]) for f in self.formula.responses)
        return list(runs(filled)), list(runs(responses))

    def encode(self, table: Table, missing: str, responses: bool) -> Block:
        """The table's rows of [X y], or of X alone."""
        window, table = window_onto(table.columns), with_unread(self.formula, table, responses)
        for name in window.times():
            if name not in self.times:
                self._refuse_new_time(name)
        for name in self.times:
            column = window.whole.get(name)
            if column is not None and column.kind == "number" and not window[name].is_empty():
                raise InputError(
                    f"{name!r} holds numbers, but was fitted as dates or times. Give it as such, "
                    "for example '2025-03-04'."
                )
        codes = {f: level_codes(f, levels, table, self.states) for f, levels in self.levels.items()}
        gaps = reduce(or_, (own < 0 for own in codes.values())) if codes else None
        pieces: list[Piece] = []
        computed: list[tuple[str, Piece]] = []
        of_x, of_y = self._runs
        for columns, products in of_x + of_y if responses else of_x:
            if columns and (bundle := window.bundle(columns)):
                pieces.append(bundle)
                continue
            for term, parts in products:
                pieces.append(piece := self._piece(parts, table, codes))
                computed.append((term, piece))
        extras = {}
        if offset := self.formula.offset:
            extras[OFFSET] = known = numbers(offset.node, table, self.states)
            computed.insert(0, (offset.name, known))
            gaps = ~np.isfinite(known) if gaps is None else gaps | ~np.isfinite(known)
        audit = Audit(partial(_audit, table, computed, codes, missing))
        block = table.block(pieces, audit, gaps if gaps is not None and gaps.any() else None)
        return replace(block, extras={**block.extras, **extras}) if extras else block

    def _refuse_new_time(self, name: str) -> None:
        if not any(name in factor.node.columns() for factor in self.levels):
            raise InputError(
                f"{name!r} holds dates or times, but was fitted as numbers. Convert it."
            )

    def _piece(self, parts: list[Part], table: Table, codes: Mapping[Factor, Array]) -> Piece:
        (factor, _, coding), *others = parts
        if coding is None and not others and factor.node.operation == "column":
            column = table.columns[factor.node.value]
            if column.kind == "label" and column.is_empty():
                return np.full(table.rows, np.nan)
            if column.kind == "label":
                raise not_numbers(factor.node.value, table)
            return column.piece(self.bases.get(factor.name, 0.0))
        with np.errstate(all="ignore"):
            if all(p.coding.by_level.ndim == 1 if p.coding else len(p.names) == 1 for p in parts):
                return self._indicators(parts, table, codes)
            columns = self._columns(parts[0], table, codes)
            for part in others:
                crossed = self._columns(part, table, codes)[:, None] * columns
                columns = crossed.reshape(-1, table.rows)
            return columns.T

    def _indicators(self, parts: list[Part], table: Table, codes: Mapping[Factor, Array]) -> Piece:
        """A product with at most one column that is not zero in each row."""
        values, places, width = np.ones(table.rows), None, 1
        for part in parts:
            if part.coding is None:
                values *= self._columns(part, table, codes)[0]
                continue
            own = np.append(part.coding.by_level, np.int32(-1)).take(codes[part.factor])
            if places is not None:
                own = np.where((own < 0) | (places < 0), -1, places + width * own)
            places = own
            width *= len(part.names)
        return values if places is None else Indicators(places, values, width)

    def _columns(self, part: Part, table: Table, codes: Mapping[Factor, Array]) -> Floats:
        """A factor's values, shape (columns, rows)."""
        node = part.factor.node
        if part.coding is not None:
            own = part.coding.by_level[codes[part.factor]]
            if own.ndim == 2:
                return own.T
            return (own == np.arange(len(part.names))[:, None]).astype(np.float64)
        if node.operation not in BASES:
            return numbers(node, table, self.states)[None]
        values, state = numbers(node.arguments[0], table, self.states), self.states[node]
        usable = np.isfinite(values) & table.usable()
        columns = basis_columns(node, np.where(usable, values, safe_value(state)), state)
        kept = list(columns.values())[-len(part.names) :]
        return np.where(np.isfinite(values), kept, np.nan)


def _audit(
    table: Table, computed: list[tuple[str, Any]], codes: Mapping[Factor, Array], missing: str
) -> dict[str, int]:
    """Count the gaps. A term with no value in a complete row is an error: dropping would bias."""
    gaps = count_gaps(table, table.named_columns(), missing)
    usable = cache(table.usable)
    finite: list[tuple[str, Any]] = [(factor.name, own >= 0) for factor, own in codes.items()]
    for name, piece in computed:
        values = piece if isinstance(piece, np.ndarray) else piece.values
        finite.append(
            (name, np.isfinite(values) if values.ndim == 1 else np.isfinite(values).all(axis=1))
        )
    for name, defined in finite:
        if not defined.all() and (undefined := usable() & ~defined).any():
            raise InputError(
                f"{name!r} is infinite or undefined in {table.place(int(undefined.argmax()))}, as "
                "log(0), log(-1) and 1/0 are. Leave out such rows, or change the term."
            )
    return gaps
