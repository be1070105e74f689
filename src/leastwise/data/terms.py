"""Per-row options that are terms, such as `weights="1/conc^2"`: checking them, and their values."""

import re
from collections.abc import Collection
from functools import lru_cache, reduce

import numpy as np
lazy import pandas as pd

from leastwise.data.columns import Column, all_missing, label_column, recoded
from leastwise.data.formula.evaluation import categories, numbers, reads
from leastwise.data.formula.syntax import TRANSFORMS, Aliases, Node, Shifted, read_factor
from leastwise.data.labels import PAIR_MARK
from leastwise.data.rowoptions import Options, Term, has_labels, is_grouping
from leastwise.data.table import Table
from leastwise.data.timetext import usual_time
from leastwise.kernels.arrays import Floats
from leastwise.support.errors import InputError, suggestion

LARGEST_EXACT = 2**53  # float64 rounds whole numbers past this.
_NAME = r"(?:`[^`]*`|C\([^()]*\)|[^\W\d][\w.]*)"
# Bare names joined as R and Stata join groupings: firm + year, state^year, state#year.
_JOINED_NAMES = re.compile(rf"\s*{_NAME}(?:\s*(?:[+*/^#:]|\*\*)\s*{_NAME})+\s*")


@lru_cache(maxsize=128)
def factors_of(text: str) -> tuple[Node, ...]:
    """The checked expressions that `:` joins in a term. Nothing is evaluated."""
    aliases = Aliases()
    try:
        nodes = [read_factor(code, aliases)[1].uncoded for code in aliases.hide(text).split(":")]
    except InputError:
        raise
    except SyntaxError, ValueError, OverflowError, RecursionError, MemoryError:
        raise InputError(
            f"{text!r} cannot be read as a term. Write it as inside I(...) in a formula, with == "
            "to compare and `backticks` around names that hold spaces or symbols."
        ) from None
    for node in (inner for factor in nodes for inner in factor.walk()):
        if isinstance(node.value, Shifted):
            raise InputError(
                f"In {text!r}, lag, lead and diff are not allowed. They work only in a formula, so "
                "compute it as a column."
            )
        if node.operation in TRANSFORMS:
            raise InputError(
                f"In {text!r}, {node.operation}() is not allowed, since it depends on other rows. "
                "Write it with numbers, or compute it as a column."
            )
    if not any(node.columns() for node in nodes):
        raise InputError(f"{text!r} reads no column. Name one in it, or give a number.")
    return tuple(nodes)


def term_of(text: str) -> Term:
    """The text as a checked term."""
    term = Term(text)
    term.columns = [*dict.fromkeys(name for node in factors_of(text) for name in node.columns())]
    return term


def certain_columns(options: Options) -> list[str]:
    """The options' texts that can only be names. Others wait until the data's names are known."""
    return [text for text in options.values() if isinstance(text, str) and text.isidentifier()]


def with_terms(options: Options, names: Collection[str]) -> Options:
    """The options, with each text that is not a column's name as a `Term`."""
    return {**options} | {
        option: _checked(option, text, names)
        for option, text in options.items()
        if isinstance(text, str) and not text.isidentifier() and not is_among(text, names)
    }


def is_term(value: object) -> bool:
    """Whether an option is text that reads as more than one column's name."""
    try:
        return (
            isinstance(value, str)
            and not value.isidentifier()
            and term_of(value).columns != [value]
        )
    except InputError:
        return False


def is_among(name: str, names: Collection[str]) -> bool:
    """A file's header may differ from a name in case and spacing."""
    return name in names or name.casefold().split() in (own.casefold().split() for own in names)


def _refuse_r_formula(option: str, text: str) -> None:
    """What users of R or Stata write would be a valid term here, with quite another meaning."""
    if text.lstrip().startswith("~"):
        raise InputError(
            f"{option}={text!r} looks like a formula, but here ~ means 'not'. Leave it out, or "
            f"write 'I({text})' if you mean that."
        )
    is_labels = has_labels(option)
    if is_labels and _JOINED_NAMES.fullmatch(text) and re.search("[+*/^#]", Aliases().hide(text)):
        several = "cluster=['a', 'b'] (--cluster a,b) for several groupings, "
        raise InputError(
            f"{option}={text!r} joins labels as if they were numbers, which would mix up groups. "
            f"Write {several if option.startswith('cluster') else ''}'a:b' for a group of each "
            "pair, or put it inside I(...) if you mean arithmetic."
        )


def _checked(option: str, text: str, names: Collection[str]) -> Term:
    _refuse_r_formula(option, text)
    try:
        term = term_of(text)
    except InputError as error:
        raise InputError(
            f"{option}={text!r} is not a column. {suggestion(text, names)} Nor is it a term: {error}"
        ) from None
    for name in term.columns:
        if not is_among(name, names):
            raise InputError(
                f"{option}={text!r} cannot be worked out: the data has no column {name!r}. "
                f"{suggestion(name, names)}"
            )
    return term


def values_of(node: Node, table: Table) -> Floats:
    """An expression's value in each row: NaN at a gap, and infinite where it is undefined."""
    columns = {name: table.columns[name] for name in node.columns()}
    # An empty column's kind is unknown.
    columns |= {n: all_missing("number", table.rows) for n, c in columns.items() if c.is_empty()}
    values = numbers(node, table := table._replace(columns=columns), {})
    gaps = np.any([c.missing() & reads(node, n, table) for n, c in columns.items()], axis=0)
    return np.where(np.isnan(values) & ~gaps, np.inf, values)


def require_exact(node: Node, table: Table) -> None:
    """Refuse arithmetic on long IDs where it is to tell rows apart."""
    for name in node.columns():
        column = table.columns[name]
        if (
            column.kind == "number"
            and column.divisor
            and (np.abs(column.floats()) >= LARGEST_EXACT).any()
        ):
            raise InputError(
                f"{name!r} holds whole numbers too long for a term to tell apart, since it works to "
                "16 digits. Compute the term as a column."
            )


def term_column(option: str, term: Term, table: Table) -> Column:
    """The values of an option. `a:b` is a product of numbers, or each pair of labels in a grouping."""
    first, *others = nodes = factors_of(term)
    if first.operation == "column" and not others:
        return table.columns[first.value]
    for node in nodes:
        if is_grouping(option) and node.operation != "column":
            require_exact(node, table)
    if is_grouping(option) and others:
        return reduce(_paired, (_spelt(node, table) for node in nodes))
    product = reduce(lambda left, right: Node("multiply", (left, right)), nodes)
    return Column("number", (values_of(product, table),))


def _spelt(node: Node, table: Table) -> Column:
    """A part of a pair as text that is the same whether a file stored it or wrote it out."""
    column = categories(node, table, {})
    texts = [usual_time(own) or own if isinstance(own, str) else own for own in column.labels]
    if node.operation == "column":  # Truth values are numbers in any batch that has a gap.
        texts = [int(own) if isinstance(own, bool) else own for own in texts]
    if node.operation == "column" and table.columns[node.value].chunks[0].dtype == np.float32:
        texts = [float(str(np.float32(own))) if isinstance(own, float) else own for own in texts]
    places = {text: place for place, text in enumerate(dict.fromkeys(texts))}
    return label_column(recoded(column.values, [places[text] for text in texts]), places)


def _paired(first: Column, second: Column) -> Column:
    gaps, width = first.missing() | second.missing(), len(second.labels)
    codes = np.full(len(first), -1)
    codes[~gaps], pairs = pd.factorize(
        (first.values.astype(np.int64) * width + second.values)[~gaps]
    )
    places = (divmod(pair, width) for pair in pairs.tolist())
    labels = [f"{first.labels[a]}{PAIR_MARK}{second.labels[b]}" for a, b in places]
    return label_column(codes, labels)
