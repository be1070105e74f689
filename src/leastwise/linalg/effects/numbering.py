"""Finding the levels of each effect, and each row's place among them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.data.columns import Level
from leastwise.data.effects import Effect
from leastwise.data.levelkeys import RowKeys, number_keys
from leastwise.kernels.arrays import Array
from leastwise.kernels.grouping import Numbering
from leastwise.kernels.levels import look_up, mark_keys
from leastwise.linalg.effects.holding import Held
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.labelled import Labelled
from leastwise.support.errors import InputError
from leastwise.support.tasks import run_each

# A table with a slot for every key in their range beats sorting or hashing up to this emptiness.
_SLOTS_PER_KEY, _SMALL_TABLE = 16, 2**14

type Keys = Callable[[Block], Array]


def _is_dense(low: int, high: int, count: int) -> bool:
    return high - low < _SLOTS_PER_KEY * count + _SMALL_TABLE


def distinct(parts: Sequence[Array]) -> Array:
    """The keys that occur in some arrays, in order."""
    parts = [number_keys(part) for part in parts if len(part)]
    if not parts:
        return np.empty(0, np.int64)
    low, high = min(int(part.min()) for part in parts), max(int(part.max()) for part in parts)
    if _is_dense(low, high, sum(map(len, parts))):
        seen = np.zeros(high - low + 1, bool)
        for part in parts:
            mark_keys(part, low, seen)
        return np.flatnonzero(seen) + low
    keys = np.sort(np.concatenate(parts))
    return keys[np.append(True, keys[1:] != keys[:-1])]


class Index:
    """Finds the places of keys among some distinct ones."""

    def __init__(self, keys: Array) -> None:
        self.keys, self._hashed = keys, None
        self._low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
        if _is_dense(self._low, high, len(keys)):
            self._table = np.full(high - self._low + 1, -1, np.int32)
            self._table[keys - self._low] = np.arange(len(keys))
        else:
            self._hashed = Numbering(np.array(keys))

    def find(self, keys: Array) -> Array:
        """Each key's place, or -1 if it is not among them."""
        if self._hashed is not None:
            return self._hashed.find(np.array(keys)).astype(np.int32)
        look_up(number_keys(keys), self._low, self._table, places := np.empty(len(keys), np.int32))
        return places


@dataclass(frozen=True)
class Column:
    """Reads the keys of one option. Where all blocks share their `labels`, places among those serve."""

    option: str
    labels: Sequence[Level] | None = None
    keys: RowKeys = field(default_factory=RowKeys)

    def __call__(self, block: Block) -> Array:
        values = block.groupings[self.option]
        return self.keys(values) if self.labels is None else number_keys(values)

    def spellings(self, block: Block) -> dict[int, Level]:
        """The labels of the block's keys, for those that are not their own."""
        values = block.groupings[self.option]
        if isinstance(values, Labelled) and self.labels is None:
            keys = self.keys.of_labels(values.labels)[:-1]
            return dict(zip(keys.tolist(), values.labels, strict=True))
        if values.dtype.kind != "f":
            return {}
        others = np.unique(values[(values != np.floor(values)) | (np.abs(values) >= 2.0**63)])
        return dict(zip(number_keys(others).tolist(), others.tolist(), strict=True))


@dataclass(frozen=True)
class Numbered:
    """The levels of a column, or the cells of several, and how to read each row's key."""

    keys: Keys
    index: Index

    def places(self, block: Block) -> Array:
        """Each row's level, or -1 if it is not one of them."""
        return self.index.find(self.keys(block))


def cell_keys(factors: Sequence[Numbered], block: Block) -> Array:
    """A key for each combination of the factors' levels, and -1 if one of them is not known."""
    keys, unknown = np.zeros(block.rows, np.int64), np.zeros(block.rows, bool)
    for factor in factors:
        places = factor.places(block)
        keys, unknown = keys * len(factor.index.keys) + places, unknown | (places < 0)
    keys[unknown] = -1
    return keys


class Found(NamedTuple):
    """The keys that occur, and the labels of those that are not their own."""

    keys: Array
    spellings: dict[int, Level]


def _present_keys(block: Block, read: Keys) -> Array:
    keys = read(block)
    if block.weighting is None or (present := block.weighting.loss > 0).all():
        return keys
    return keys[present]


def _found_in(blocks: Sequence[Block], read: Keys) -> Found:
    spellings: dict[int, Level] = {}
    for block in blocks if isinstance(read, Column) else ():
        spellings |= read.spellings(block)  # type: ignore[attr-defined]
    return Found(distinct([_present_keys(block, read) for block in blocks]), spellings)


def read_levels(block: Block, readers: Sequence[Keys]) -> list[Found]:
    """What each reader finds in a block."""
    return [_found_in([block], read) for read in readers]


def merge_levels(first: list[Found], second: list[Found]) -> list[Found]:
    """What each reader finds in both sets of rows."""
    return [
        Found(distinct([a.keys, b.keys]), b.spellings | a.spellings)
        for a, b in zip(first, second, strict=True)
    ]


def _find(source: Source, readers: Sequence[Keys]) -> list[Found]:
    if not readers:
        return []
    if not isinstance(source, Held):
        return source.run(Pass(partial(read_levels, readers=readers), merge_levels))
    mapped = run_each if len(source.blocks) > 1 else map
    return list(mapped(partial(_found_in, source.blocks), readers))


def _column(source: Source, option: str) -> Column:
    if isinstance(source, Held):
        first, *others = (getattr(b.groupings[option], "labels", None) for b in source.blocks)
        if all(labels is first for labels in others):
            return Column(option, first)
    return Column(option)


def _labels(column: Column, found: Found) -> Array | list[Level]:
    if column.labels is not None:
        if len(found.keys) == len(column.labels):
            return list(column.labels)
        return list(map(column.labels.__getitem__, found.keys.tolist()))
    if found.spellings:
        return [found.spellings.get(key, key) for key in found.keys.tolist()]
    return found.keys


class Levels(NamedTuple):
    """An effect's levels. Each of its columns has its own `labels`, and with several columns a
    level's key is its place in the grid of those."""

    numbered: Numbered
    labels: list[Array | list[Level]]


def find_levels(source: Source, effects: Sequence[Effect]) -> list[Levels]:
    """The levels of each effect, among the rows that have weight and no gap in an option."""
    columns = [_column(source, option) for effect in effects for option in effect.factors]
    found = {
        column.option: Levels(Numbered(column, Index(own.keys)), [_labels(column, own)])
        for column, own in zip(columns, _find(source, columns), strict=True)
    }
    crossed: dict[Effect, Keys] = {}
    for effect in (effect for effect in effects if len(effect.factors) > 1):
        factors = [found[option].numbered for option in effect.factors]
        if math.prod(len(factor.index.keys) for factor in factors) >= 2**63:
            raise InputError(
                f"The columns of {effect.name!r} have too many levels to be crossed. Combine some "
                "of them into one column first."
            )
        crossed[effect] = partial(cell_keys, factors)
    cells = dict(zip(crossed, _find(source, [*crossed.values()]), strict=True))
    return [
        Levels(
            Numbered(crossed[effect], Index(cells[effect].keys)),
            [found[option].labels[0] for option in effect.factors],
        )
        if effect in cells
        else found[effect.factors[0]]
        for effect in effects
    ]
