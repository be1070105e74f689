"""From the text of a formula to its terms. formulaic does the algebra, on stand-in names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from math import prod
from typing import Any, NamedTuple

lazy import formulaic
lazy import pandas as pd
lazy from formulaic.parser import DefaultFormulaParser
lazy from formulaic.parser.algos.tokenize import tokenize

from leastwise.data.formula.parts import parts_of
from leastwise.data.formula.syntax import (
    BASES,
    OFFSET_FORM,
    TRANSFORMS,
    Aliases,
    Node,
    Shifted,
    column,
    read_product,
    stored_name,
)
from leastwise.support.errors import InputError

_MOST_TERMS, _LONGEST = 100_000, 100_000
_SIMPLE_FACTOR = re.compile(r"_lw\d+_|[A-Za-z][\w.]*\([^()]*\)")
_LEFT_SIDE = "The left of `~` must list responses. Put arithmetic inside I(...)."
_EXAMPLE = (
    "Write it as 'y ~ x1 + x2', with I(...) around arithmetic and comparisons, and `backticks` "
    "around names that hold spaces or symbols."
)
_RANDOM_EFFECT = re.compile(r"[~+]\s*\([^()]*\|[^()]*\)")  # As in R's lme4.
_NO_MIXED_MODELS = (
    "There are no random effects. Write 'y ~ x | g' to give each g an intercept of its own, or give "
    "`cluster` (--cluster) for noise that its rows share."
)


class Factor(NamedTuple):
    """One expression of a term, and its name in the output."""

    name: str
    node: Node


@dataclass(frozen=True)
class Formula:
    """Responses, terms that are products of factors, and columns that are named only to be `removed`.

    The `offset` is the part of ŷ that is known. It has already been taken from each response.
    """

    responses: tuple[Factor, ...]
    terms: tuple[tuple[Factor, ...], ...]
    intercept: bool
    removed: tuple[str, ...] = field(default=(), compare=False)
    offset: Factor | None = None
    absorbs: bool = False  # Whether fixed effects take the intercept's place.

    @property
    def has_constant(self) -> bool:
        """Whether the model has a constant apart from its terms."""
        return self.intercept or self.absorbs

    @cached_property
    def factors(self) -> tuple[Factor, ...]:
        """The distinct factors of the terms."""
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))

    @cached_property
    def computed(self) -> tuple[Factor, ...]:
        """The factors that are more than a column."""
        return tuple(factor for factor in self.factors if factor.node.operation != "column")

    @cached_property
    def learners(self) -> tuple[Node, ...]:
        """The transforms that learn from the rows, each after those inside it."""
        nodes = (n for factor in (*self.computed, *self.responses) for n in factor.node.walk())
        return tuple(dict.fromkeys(n for n in nodes if n.operation in TRANSFORMS.keys() - {"C"}))

    @cached_property
    def branched(self) -> frozenset[str]:
        """The columns in the branches of a where()."""
        factors = (*self.computed, *self.responses, *filter(None, [self.offset]))
        nodes = (n for factor in factors for n in factor.node.walk() if n.operation == "where")
        return frozenset(name for n in nodes for own in n.arguments[1:] for name in own.columns())

    @cached_property
    def ratio(self) -> Node | None:
        """The quotient of two columns, such as conc / standard, if the terms read nothing else."""
        if len(names := self.columns(responses=False)) != 2 or self.offset or self.shifts:
            return None
        nodes = [node for factor in self.factors for node in factor.node.walk()]
        ratio = Node("divide", tuple(map(column, names)))
        return ratio if nodes.count(ratio) == max(map(nodes.count, ratio.arguments)) else None

    @cached_property
    def _inputs(self) -> tuple[list[str], list[str]]:
        predictors = _columns_of((*self.factors, self.offset) if self.offset else self.factors)
        return predictors, list(dict.fromkeys([*_columns_of(self.responses), *predictors]))

    @cached_property
    def shifts(self) -> list[str]:
        """The columns that come from other rows."""
        return [name for name in self.columns() if isinstance(name, Shifted)]

    def columns(self, responses: bool = True) -> list[str]:
        """The columns that the terms read."""
        predictors, everything = self._inputs
        return everything if responses else predictors

    def stored_columns(self, responses: bool = True) -> list[str]:
        """The columns that the data must have."""
        columns = self.columns(responses)
        return list(dict.fromkeys(map(stored_name, columns))) if self.shifts else columns


def _columns_of(factors: Sequence[Factor]) -> list[str]:
    return list(dict.fromkeys(name for factor in factors for name in factor.node.columns()))


def plain_formula(responses: Iterable[str], predictors: Iterable[str], intercept: bool) -> Formula:
    """The formula whose terms are the columns themselves."""
    return _plain_formula(tuple(responses), tuple(predictors), intercept)


@lru_cache(maxsize=32)
def _plain_formula(
    responses: tuple[str, ...], predictors: tuple[str, ...], intercept: bool
) -> Formula:
    terms = tuple((Factor(name, column(name)),) for name in predictors)
    return Formula(tuple(Factor(name, column(name)) for name in responses), terms, intercept)


@lru_cache(maxsize=128)
def parse(text: str, available: tuple[str, ...]) -> Formula:
    """Check and expand a formula up to any `|`. `available` are the columns that `.` may stand for."""
    if len(text) > _LONGEST:
        raise InputError(f"The formula is over {_LONGEST:,} characters long. Use `.` or arrays.")
    aliases = Aliases()
    try:
        hidden = aliases.hide(parts_of(text).main)
        formula = _plain_sum(hidden, aliases, available) or _parse(hidden, aliases, available)
        return _with_offset(formula)
    except InputError:
        raise
    except RecursionError, MemoryError:
        raise InputError("The formula nests too deeply. Compute the term as a column.") from None
    except Exception:  # formulaic meets malformed formulas with many of Python's own errors.
        advice = _NO_MIXED_MODELS if _RANDOM_EFFECT.search(text) else _EXAMPLE
        raise InputError(f"The formula {text!r} cannot be parsed. {advice}") from None


def _is_offset(factor: Factor) -> bool:
    return factor.node.operation == "offset"


def _with_offset(formula: Formula) -> Formula:
    """The formula with its offset() terms summed, and moved to the other side."""
    offsets = [term for term in formula.terms if any(map(_is_offset, term))]
    if any(len(term) > 1 for term in offsets) or any(map(_is_offset, formula.responses)):
        raise InputError(f"offset() cannot be a response or part of a product. {OFFSET_FORM}")
    if not offsets or any(y.operation in ("C", *BASES) for _, y in formula.responses):
        return formula  # Such a response is refused later, by its name.
    parts = [factor.node.arguments[0] for (factor,) in offsets]
    total = reduce(lambda earlier, part: Node("add", (earlier, part)), parts)
    responses = (Factor(name, Node("subtract", (y, total))) for name, y in formula.responses)
    return replace(
        formula,
        responses=tuple(responses),
        terms=tuple(term for term in formula.terms if term not in offsets),
        offset=Factor(" + ".join(factor.name for (factor,) in offsets), total),
    )


def _spanned(factor: Factor) -> list[str]:
    """A column that is recoded, centred, expanded or an offset needs no term of its own from `.`."""
    operation, arguments, _ = factor.node
    is_bare = operation in (*TRANSFORMS, "offset") and arguments[0].operation == "column"
    return factor.node.columns() if is_bare else []


def _plain_sum(hidden: str, aliases: Aliases, available: tuple[str, ...]) -> Formula | None:
    """`y ~ a + log(b)` or `y ~ .` has no algebra, and loading formulaic takes longer than most fits."""
    left, _, right = hidden.partition("~")
    words = [word.strip() for word in (left, *right.split("+"))]
    if dot := words[1:] == ["."]:
        words.pop()
    if not all(map(_SIMPLE_FACTOR.fullmatch, words)):
        return None
    products = [read_product(word, aliases) for word in words]
    if max(map(len, products)) > 1:
        return None
    response, *factors = (Factor(*only) for (only,) in products)
    if dot:
        taken = response.node.columns()
        factors = [Factor(name, column(name)) for name in available if name not in taken]
    terms: dict[Node, tuple[Factor]] = {}
    for factor in factors:
        terms.setdefault(factor.node, (factor,))
    return Formula((response,), tuple(terms.values()), True)


def _parse(hidden: str, aliases: Aliases, available: tuple[str, ...]) -> Formula:
    factors: dict[Node, tuple[str, Factor]] = {}

    def stand_in(factor: Factor) -> str:
        return factors.setdefault(factor.node, (f"f{len(factors)}", factor))[0]

    words, taken, left = [], set(), True
    for token in tokenize(hidden):
        word, kind = token.token, token.kind.value
        if kind == "python" or (kind == "name" and word != "in"):
            product = [Factor(*found) for found in read_product(word, aliases)]
            for factor in product:
                taken.update(factor.node.columns() if left else _spanned(factor))
            word = (
                stand_in(factor) if len(product) == 1 else f"({':'.join(map(stand_in, product))})"
            )
        if left and "-" in word.partition("~")[0]:
            raise InputError(_LEFT_SIDE)
        left &= "~" not in word
        words.append(word)
    if left:
        raise InputError(f"The formula has no `~` to set its response apart. {_EXAMPLE}")
    named = _columns_of([factor for _, factor in factors.values()])
    others = [name for name in available if name not in taken] if "." in words else []
    for_dot = [stand_in(Factor(name, column(name))) for name in others]
    context = {"__formulaic_variables_available__": for_dot}
    parser = DefaultFormulaParser(feature_flags={"twosided"})
    standing = " ".join(words)
    if _count_terms(parser.get_ast(standing, context=dict(context)), len(others)) > _MOST_TERMS:
        raise InputError(f"The formula expands to over {_MOST_TERMS:,} terms. Use fewer products.")
    sides: Any = parser.get_terms(standing, context=context)
    by_word = dict(factors.values())

    def factors_of(term: Any) -> tuple[Factor, ...]:
        if any(factor.expr not in by_word for factor in term.factors):
            raise InputError("A number cannot multiply a term in a formula. Write I(2 * x).")
        return tuple(by_word[factor.expr] for factor in term.factors)

    responses = [factors_of(term) for term in sides.lhs]
    if not responses or max(map(len, responses)) > 1:
        raise InputError(_LEFT_SIDE)
    terms = sorted((factors_of(term) for term in sides.rhs if str(term) != "1"), key=len)
    formula = Formula(tuple(r for (r,) in responses), tuple(terms), len(terms) < len(sides.rhs))
    if any(
        _is_offset(f) and f not in formula.factors + formula.responses for f in by_word.values()
    ):
        raise InputError("A minus sign removes a term. To subtract an offset, write + offset(-z).")
    used = set(formula.columns())
    return replace(formula, removed=tuple(stored_name(n) for n in named if n not in used))


def _count_terms(tree: Any, dot: int) -> float:
    """An upper bound on the work of expanding, found without expanding."""
    total, pending = 0.0, [tree]
    while pending:  # Long sums are deep trees, so they are walked without recursion.
        node = pending.pop()
        symbol = node.operator.symbol if hasattr(node, "operator") else None
        if symbol in ("+", "-", "~"):
            pending += node.args
        elif symbol == "**":
            if not hasattr(node.args[0], "operator"):
                raise InputError(
                    "Outside I(), a power crosses terms and x^2 is just x. Write I(x^2)."
                )
            power = float(node.args[1].token)
            total += max(_count_terms(node.args[0], dot), 1.5) ** min(power, 40)
        elif symbol in (None, "."):
            total += dot if symbol else 1
        else:
            alone = 0 if symbol == ":" else 1  # Other products also keep each side by itself.
            total += prod(_count_terms(part, dot) + alone for part in node.args)
    return total


@lru_cache(maxsize=128)
def codings(
    terms: tuple[tuple[int, ...], ...], categorical: tuple[int, ...], intercept: bool
) -> list[list[list[tuple[int, bool]]]]:
    """For each term, its products of (factor, whether that drops a level) that keep the rank full."""
    used = {factor for term in terms for factor in term}
    sample = pd.DataFrame(
        {f"f{n}": pd.Categorical(["a", "b"]) if n in categorical else [0.0, 1.0] for n in used}
    )
    constant = ["1"] if intercept else []
    names = constant + [":".join(f"f{n}" for n in term) for term in terms]
    unsorted: Any = formulaic.Formula(names, _ordering="none")
    structure = unsorted.get_model_matrix(sample, output="numpy").model_spec.structure
    return [
        [
            [(int(part.factor.expr[1:]), part.reduced) for part in product.factors]
            for product in products
        ]
        for _, products, _ in structure[len(constant) :]
    ]
