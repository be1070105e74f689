"""Categories: learning their levels from all the rows, and coding them as columns."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import compress
from operator import add
from typing import Any, NamedTuple

import numpy as np
lazy from formulaic.transforms import ContrastsRegistry

from leastwise.data.columns import Column, Level, Order, as_level, recoded
from leastwise.data.formula.evaluation import States, categories, not_numbers, stray_text
from leastwise.data.formula.parsing import Factor
from leastwise.data.table import Table, Tables
from leastwise.kernels.arrays import Array
from leastwise.rows.block import Pass
from leastwise.support.errors import InputError, listing, suggestion
from leastwise.support.limits import is_identifier, refuse_identifier
lazy from leastwise.data.joining import merged_order
lazy from leastwise.data.labels import are_amounts, in_natural_order, level_finder, twins

# Text with this share of numbers, by rows or by distinct values, is numbers with stray text.
_MOSTLY_NUMBERS = 0.8
# Counting stops here, before an ID column in a large file fills the memory.
_MOST_LEVELS = 10**6
_SAMPLED_ROWS = 256
# This many rows nearly always show every level, and that a category is no identifier.
_ROWS_PER_LEVEL = 12
_UNSEEN = -2  # The code of a label that is not among a model's levels.


class Coding(NamedTuple):
    """How levels become columns. `by_level` is a vector of each level's own column (-1 for none),
    or else a matrix with a row for each level."""

    names: list[str]
    by_level: Array


class _Seen(NamedTuple):
    """The levels that some usable row has, their given orders, and how many rows at least are usable."""

    levels: dict[Level, None]
    orders: tuple[Order, ...]
    rows: int

    def plus(self, other: _Seen) -> _Seen:
        orders = tuple(dict.fromkeys(self.orders + other.orders))
        return _Seen(self.levels | other.levels, orders, self.rows + other.rows)


def _levels_seen(column: Column, table: Table, sample: Array) -> _Seen:
    """One usable row settles a level, and most levels have one in the `sample` of usable rows."""
    codes, seen = column.values, np.zeros(len(column.labels) + 1, bool)

    def settle(usable: Array) -> None:
        seen[codes[usable]] = True
        seen[-1] = False  # That is a gap.

    settle(sample)
    rows = len(sample)
    if (enough := _ROWS_PER_LEVEL * len(column.labels)) > _SAMPLED_ROWS:
        settle(first := np.flatnonzero(table.usable(slice(enough))))
        rows = len(first)
    if not seen[:-1].all():
        others, last = np.flatnonzero((~seen).take(codes)), np.full(len(seen), -1)
        last[codes[others]] = others
        last = last[last >= 0]
        settle(last[table.usable(last)])
        others = others[~seen[codes[others]]]
        settle(others[table.usable(others)])
    return _Seen(dict.fromkeys(compress(column.labels, seen.tolist())), column.orders, rows)


def _read_levels(table: Table, factors: Sequence[Factor], states: States) -> list[_Seen]:
    sample = np.arange(0, table.rows, table.rows // _SAMPLED_ROWS | 1)
    sample = sample[table.usable(sample)]
    return [_levels_seen(categories(f.node, table, states), table, sample) for f in factors]


def _merge_levels(
    first: list[_Seen], second: list[_Seen], factors: Sequence[Factor]
) -> list[_Seen]:
    merged = [a.plus(b) for a, b in zip(first, second, strict=True)]
    for factor, (found, _, _) in zip(factors, merged, strict=True):
        if len(found) > _MOST_LEVELS:
            refuse_identifier(factor.name, len(found), len(found))
    return merged


def _count_usable(table: Table) -> int:
    return int(np.count_nonzero(table.usable()))


def learn_levels(
    factors: Sequence[Factor], tables: Tables, states: States
) -> list[tuple[Level, ...]]:
    """The levels that occur in the rows that are fitted: in their declared order, or sorted."""
    for _, node in factors:
        column = tables.first.columns[node.value] if node.operation == "column" else None
        if column is not None and not column.declared and _is_numbers(column):
            raise not_numbers(node.value, tables.first)
    reader = partial(_read_levels, factors=factors, states=states)
    found = tables.run(Pass(reader, partial(_merge_levels, factors=factors)), 4 * len(factors))
    for factor, seen in zip(factors, found, strict=True):
        if is_identifier(len(seen.levels), seen.rows):  # Only then is every value worth a look.
            counter: Any = _count_usable  # A pass over tables, and not blocks.
            rows = tables.run(Pass(counter, add), len(tables.first.columns))
            refuse_identifier(factor.name, len(seen.levels), rows)
    return [_ordered(f, seen.levels, seen.orders) for f, seen in zip(factors, found, strict=True)]


def _is_numbers(column: Column) -> bool:
    """Whether text is decimals, amounts, or numbers with stray text: anything but a category."""
    stray = stray_text(column)
    has_decimals = not stray.any() and any("." in str(label) for label in column.labels)
    if has_decimals or are_amounts(column.labels):
        return True
    if not stray.any() or stray.all():
        return False
    counts = np.bincount(column.values + 1, minlength=len(stray) + 1)[1:]
    most_rows = counts[~stray].sum() >= _MOSTLY_NUMBERS * counts.sum()
    return bool(counts[stray].any() and (most_rows or 1 - stray.mean() >= _MOSTLY_NUMBERS))


def _ordered(
    factor: Factor, found: Collection[Level], orders: tuple[Order, ...]
) -> tuple[Level, ...]:
    chosen = factor.node.settings.get("levels")
    if chosen is not None:
        if not isinstance(chosen, tuple) or len(set(chosen)) < len(chosen):
            raise InputError(f"In {factor.name!r}, `levels` must be a list with no repeats.")
        return tuple(map(as_level, chosen))
    if floats := [level for level in found if isinstance(level, float)]:
        found = set(found).difference(twins(np.array(floats)))
    ordered = in_natural_order(list(found))
    if not orders:
        return tuple(ordered)
    known = [order for order in orders if order is not None]
    if len(known) < len(orders):
        (name,) = factor.node.columns()
        raise InputError(
            f"{name!r} is an ordered category, but the Parquet file was written without a "
            f"dictionary, which lost the order. State it, as in C({name}, levels=[{listing(ordered)}])."
        )
    declared = [label for label in merged_order(known) if label in found]
    return tuple(dict.fromkeys([*declared, *ordered]))


def extended(factor: Factor, earlier: Sequence[Level], found: Sequence[Level]) -> tuple[Level, ...]:
    """The earlier levels and then the new ones, so that the earlier columns mean what they did."""
    place_of = level_finder(earlier)
    new = [level for level in found if place_of(level) is None]
    if earlier and new and _contrast(factor)[0] != "treatment":
        raise InputError(
            f"{factor.name!r} has the new level {new[0]!r}, which changes what the prior's "
            "coefficients mean under this coding. List every level in `levels=` in both fits."
        )
    return (*earlier, *new)


def _contrast(factor: Factor) -> tuple[str, Any]:
    return factor.node.settings.get("contrasts", ("treatment", None))


def level_codes(factor: Factor, levels: Sequence[Level], table: Table, states: States) -> Array:
    """Each row's place in `levels`, or -1 in a gap. A level not seen before is an error."""
    column = categories(factor.node, table, states)
    if tuple(column.labels) == levels:
        return column.values
    places = [_UNSEEN if p is None else p for p in map(level_finder(levels), column.labels)]
    codes = recoded(column.values, places)
    if _UNSEEN in places and (unseen := codes == _UNSEEN).any():
        codes[unseen] = -1
        if (unseen := unseen & table.usable()).any():
            row = int(unseen.argmax())
            label = column.labels[column.values[row]]
            raise InputError(
                f"{factor.name!r} is {label!r} in {table.place(row)}, which is not one of the "
                f"model's levels. {suggestion(label, levels)} To add a level, fit again."
            )
    return codes


def _place_of(factor: Factor, levels: Sequence[Level], reference: Any) -> int:
    if (place := level_finder(levels)(reference)) is None:
        raise InputError(
            f"In {factor.name!r}, {reference!r} is not a level. Choose from {listing(levels)}."
        )
    return place


def reference_places(factor: Factor, levels: Sequence[Level]) -> set[int]:
    """The places of the levels that the `ref` of i() leaves out."""
    return {_place_of(factor, levels, ref) for ref in factor.node.settings["ref"]}


def _without(factor: Factor, levels: Sequence[Level], omitted: set[int]) -> Coding:
    """A column for each of the other levels."""
    kept, stem = np.ones(len(levels), bool), f"{factor.name}[T."
    kept[list(omitted)] = False
    names = [f"{stem}{level}]" for level in compress(levels, kept.tolist())]
    return Coding(names, np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, -1))


def coding_of(factor: Factor, levels: Sequence[Level], reduced: bool) -> Coding:
    """The columns of a category, which has one fewer than its levels if `reduced`."""
    kind, reference = _contrast(factor)
    places = np.arange(len(levels), dtype=np.int32)
    levels = [level if type(level) in (int, str) else as_level(level) for level in levels]
    if levels and factor.node.settings.get("ref"):
        return _without(factor, levels, reference_places(factor, levels))
    if not reduced or not levels:
        return Coding([f"{factor.name}[{level}]" for level in levels], places)
    if kind in ("treatment", "sas") or len(levels) == 1:
        base = 0 if reference is None else _place_of(factor, levels, reference)
        return _without(factor, levels, {len(levels) - 1 if kind == "sas" else base})
    contrasts: Any = getattr(ContrastsRegistry, kind)()
    pattern, matrix = contrasts.get_factor_format(levels), contrasts.get_coding_matrix(list(levels))
    fields = contrasts.get_coding_column_names(levels)
    names = [pattern.format(name=factor.name, field=field) for field in fields]
    return Coding(names, matrix.to_numpy(float))
