"""The groups that `by` makes: finding them in batches of rows, sorting them, and looking them up."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any, cast

import numpy as np
lazy import pandas as pd

from leastwise.data.columns import Column, as_level
from leastwise.data.converting import from_arrays
from leastwise.data.joining import concatenated, merged_order
from leastwise.data.labels import (
    NUMBER_LABEL,
    PAIR_MARK,
    Numeral,
    ValueLabel,
    in_natural_order,
    integer_of,
    level_finder,
    value_of,
)
from leastwise.data.rowoptions import is_by
from leastwise.data.timetext import time_labels, time_texts
from leastwise.kernels.arrays import Array
from leastwise.kernels.dealing import numbered
from leastwise.kernels.grouping import whole_labels
from leastwise.rows.block import Block
from leastwise.rows.gathered import order_of

# A column for each part of a key.
type Labels = list[Column]

_KEY_ROUNDING = 1e-13  # So that 0.15 finds the 0.15000000000000002 of a range.
_LARGEST_LISTED = 2**16  # Whole numbers up to this size are looked up in a plain table.
_NEAR_TWINS = 1e-11  # Keys this close could read alike with twelve digits.
_FLOAT_MARK = re.compile(r"[.,]|e[-+]")  # 1e5 may be an ID.


def labels_of(block: Block) -> Labels:
    """The block's columns of `by`, which alone among its groupings keep their labels."""
    return [cast(Column, own) for name, own in block.groupings.items() if is_by(name)]


def _end_to_end(parts: Sequence[Column]) -> Column:
    if parts[0].kind == "label" and all(part.labels is parts[0].labels for part in parts):
        return parts[0].holding(np.concatenate([part.values for part in parts]))
    return concatenated(parts)


def joined(parts: Sequence[Labels]) -> Labels:
    """Several batches of labels, end to end."""
    return [_end_to_end(own) for own in zip(*parts, strict=True)]


def _numbered(column: Column) -> tuple[Array, Array]:
    values = column.values
    return numbered(pd.factorize(values)[0] if values.dtype == object else whole_labels(values))


def distinct(labels: Labels) -> tuple[Labels, Array]:
    """Each combination of labels once, those with gaps included, and each row's place among them."""
    labels = [own if len(own.chunks) == 1 else own.holding(own.values) for own in labels]
    places, firsts = _numbered(labels[0])
    for column in labels[1:]:
        own, seen = _numbered(column)
        places, firsts = numbered(places * len(seen) + own)
    return [column.holding(column.values[firsts]) for column in labels], places


def _from_text(labels: list[Any]) -> Array:
    """Labels as an array. A text file's numerals become the numbers that a frame would hold, unless
    that would lose a leading zero or join two of them."""
    if labels and all(type(own) is Numeral and NUMBER_LABEL.fullmatch(own) for own in labels):
        numbers = [float(value_of(own)) if integer_of(own) is None else int(own) for own in labels]
        pairs = zip(labels, numbers, strict=True)
        plain = all(_FLOAT_MARK.search(label) or type(number) is int for label, number in pairs)
        labels = numbers if plain and len(set(numbers)) == len(numbers) else labels
    if all(isinstance(label, str) for label in labels):
        texts = (v if type(v) is ValueLabel else v.replace(PAIR_MARK, ":") for v in labels)
        return np.fromiter(texts, object, len(labels))
    return np.array(labels, object if any(isinstance(v, str) for v in labels) else None)


def _plain(column: Column) -> Array:
    """The values of a column without gaps, the same whichever type stored them."""
    values = column.values
    if column.kind == "label":
        return _from_text([column.labels[code] for code in values.tolist()])
    if column.kind == "time":
        dates = time_labels(values, column.divisor).astype("M8")
        return dates - np.datetime64(0, "D") if column.is_duration else dates
    if values.dtype.kind == "f" and ((np.abs(values) < 2**53) & (values == np.floor(values))).all():
        return values.astype(np.int64)
    return values


def _levels(column: Column) -> tuple[Array, Array]:
    """The distinct values of a column without gaps, and each row's place among them."""
    places, firsts = _numbered(column)
    return _plain(column.holding(column.values[firsts])), places


def _sorting(levels: Array, column: Column) -> Array:
    """The order of a column's levels. That of a declared category is the user's own."""
    if column.declared and None not in column.orders:
        declared = pd.Index(merged_order(cast(Any, column.orders)), object).get_indexer(levels)
        if (declared >= 0).all():
            return np.argsort(declared)
    if levels.dtype != object:
        return np.argsort(levels)
    ranks = {level: rank for rank, level in enumerate(in_natural_order(levels.tolist()))}
    return np.argsort([ranks[level] for level in levels], kind="stable")  # Two may read alike.


def _complete(groups: Labels) -> tuple[Labels, Array]:
    """The combinations that have no gap, and where they were."""
    (kept,) = (~reduce(or_, (column.missing() for column in groups))).nonzero()
    return [column.holding(column.values[kept]) for column in groups], kept


def _as_levels(values: Array) -> list[Any]:
    if values.dtype.kind in "mM":
        return time_texts(values)
    return [*map(as_level, values.tolist())]


def _has_near_twins(levels: Array) -> bool:
    if levels.dtype.kind != "f":
        return False
    ordered = np.sort(levels)
    return bool(np.isclose(ordered[1:], ordered[:-1], rtol=_NEAR_TWINS, atol=0).any())


@dataclass(frozen=True, eq=False)
class Keys:
    """Each key has a value for each of `names`: `codes[j]` are places in `levels[j]`."""

    names: tuple[str, ...]
    levels: tuple[Array, ...]
    codes: Array

    def __len__(self) -> int:
        return self.codes.shape[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Keys, (self.names, self.levels, self.codes)

    @cached_property
    def values(self) -> Array:
        """The keys, as tuples if they have several parts."""
        parts = [levels[codes] for levels, codes in zip(self.levels, self.codes, strict=True)]
        if len(parts) > 1:
            lists = [part if part.dtype.kind in "mM" else part.tolist() for part in parts]
            parts = [np.fromiter(zip(*lists, strict=True), object, len(self))]
        parts[0].setflags(write=False)
        return parts[0]

    def written(self, place: int) -> list[str]:
        """The parts of a key, as text."""
        parts = zip(self.levels, self.codes[:, place], strict=True)
        plain = (_as_levels(levels[[code]])[0] if code >= 0 else "NaN" for levels, code in parts)
        forms = zip(plain, self._float_formats, strict=True)
        return [format(value, form if isinstance(value, float) else "") for value, form in forms]

    @cached_property
    def _float_formats(self) -> list[str]:
        """Twelve digits hide the rounding in 0.1 + 0.2, but must not make two keys read alike."""
        return ["" if _has_near_twins(levels) else ".12g" for levels in self.levels]

    @cached_property
    def _indexes(self) -> list[pd.Index]:
        return [pd.Index(levels) for levels in self.levels]

    @cached_property
    def _combinations(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(self.codes)

    def _codes(self, part: int, values: Array) -> Array:
        """The places of values among one part's levels, or -1."""
        levels = self.levels[part]
        kinds = {values.dtype.kind, levels.dtype.kind}
        are_alike = len(kinds) == 1 or kinds <= set("iuf")
        codes = self._indexes[part].get_indexer(values) if are_alike else np.full(len(values), -1)
        (others,) = (codes < 0).nonzero()
        # The others may be spelt otherwise.
        if len(others) and not (are_alike and kinds.isdisjoint("fO")):
            found = map(level_finder(_as_levels(levels)), _as_levels(values[others]))
            codes[others] = [-1 if place is None else place for place in found]
        return codes

    @cached_property
    def _by_level(self) -> Array:
        """For keys of one part: the place of each level, and then -1 for a value that is none."""
        places = np.full(len(self.levels[0]) + 1, -1)
        places[self.codes[0]] = np.arange(len(self))
        return places

    def _places(self, codes: Sequence[Array]) -> Array:
        if len(codes) == 1:  # Making a MultiIndex takes as long as predicting thousands of rows.
            return self._by_level[codes[0]]
        return self._combinations.get_indexer(pd.MultiIndex.from_arrays(codes))

    @cached_property
    def _by_number(self) -> tuple[int, Array] | None:
        """For keys that are small whole numbers: the number before the least, and the place
        of each from that one to the one after the greatest."""
        levels = self.levels[0]
        if len(self.levels) > 1 or levels.dtype.kind != "i" or not len(levels):
            return None
        before, after = int(levels.min()) - 1, int(levels.max()) + 1
        if max(-before, after) > _LARGEST_LISTED:
            return None
        places = np.full(after - before + 1, -1)
        places[levels.astype(np.int64) - before] = self._by_level[:-1]
        return before, places

    def find(self, labels: Labels) -> Array:
        """The place of each row's key, or -1 if it has a gap or is not one of these."""
        first = labels[0]
        if self._by_number and _is_plain_whole(first) and first.values.dtype.kind == "i":
            before, table = self._by_number
            return table.take(np.subtract(first.values, before, dtype=np.int64), mode="clip")
        groups, places = distinct(labels)
        found = np.full(len(groups[0]), -1)
        groups, kept = _complete(groups)
        if len(kept):
            parts = enumerate(map(_levels, groups))
            found[kept] = self._places([self._codes(j, values)[own] for j, (values, own) in parts])
        return found[places]

    def _code(self, part: int, value: Any) -> int:
        levels = self.levels[part]
        if (
            isinstance(value, float | np.floating)
            and np.isfinite(value)
            and levels.dtype.kind == "f"
        ):
            gaps = np.abs(levels - value)
            if gaps.min() <= _KEY_ROUNDING * abs(float(value)):
                return int(gaps.argmin())
        if isinstance(value, tuple | bytes) and levels.dtype == object and str(value) in levels:
            value = str(value)  # Such objects are labels by their text.
        if isinstance(value, tuple) or np.ndim(value) or pd.isna(value):
            return -1
        return int(self._codes(part, _plain(from_arrays("key", [np.array([value])])))[0])

    def place(self, key: object) -> int | None:
        """Where a key is, if it is one of these."""
        parts = key if isinstance(key, tuple) else (key,)
        if len(self.names) == 1 and len(parts) > 1:  # A column of tuples.
            parts = (key,)
        if len(parts) != len(self.names):
            return None
        codes = tuple(self._code(j, value) for j, value in enumerate(parts))
        return int(self._combinations.get_loc(codes)) if codes in self._combinations else None


def _is_plain_whole(column: Column) -> bool:
    """Whether a column holds whole numbers that stand for themselves, and so has no gaps."""
    is_coded = column.kind == "label" or column.divisor or column.declared
    return column.values.dtype.kind in "iub" and not is_coded


def sorted_keys(names: Sequence[str], groups: Labels) -> tuple[Keys, Array]:
    """The keys of distinct combinations of labels, and the place of each: -1 if it has a gap."""
    first = groups[0]
    if len(groups) == 1 and _is_plain_whole(first):
        order = first.values.argsort()
        keys = Keys(tuple(names), (first.values[order],), np.arange(len(order))[None])
        return keys, order.argsort()
    places = np.full(len(first), -1)
    groups, kept = _complete(groups)
    if len(groups) == 1:  # Its values are distinct already.
        values = _plain(groups[0])
        order, ranks = _sorting(values, first), np.arange(len(kept))
        places[kept[order]] = ranks
        return Keys(tuple(names), (values[order],), ranks[None]), places
    levels, codes = [], []
    for column in groups:
        values, own = _levels(column)
        order = _sorting(values, column)
        levels.append(values[order])
        codes.append(order_of(order, len(order))[own])
    order = np.lexsort(codes[::-1])
    places[kept[order]] = np.arange(len(kept))
    return Keys(tuple(names), tuple(levels), np.array(codes)[:, order]), places
