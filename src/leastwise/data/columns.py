"""One column of a user's data, whichever library held it."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any, Literal

import numpy as np
lazy import pandas as pd

from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.ticks import NO_TICKS, rebase
from leastwise.rows.block import Piece, Rounded
lazy from leastwise.data.timetext import TICKS_PER_DAY, time_labels

type Kind = Literal["number", "time", "label"]
type Kinds = tuple[Kind, ...]  # What a column is, and then what else it could be taken for.
type Level = str | int | float | bool
# The order that a user gave some labels, or None where a file says that it had one and lost it.
type Order = tuple[Level, ...] | None

# Integers past this size are near the 53 bits of float64, and are read from a base.
HUGE = 2**50
# Chunks shorter than this cost more to visit one by one than to copy together.
SHORTEST_CHUNK = 8192


@dataclass(slots=True)
class Column:
    """Values held in one or more arrays, which are the user's own wherever that is possible.

    With a `divisor`, they are ticks, `divisor` to the unit (for times, the day): int64, or Python's
    integers where that is too small. Labels are int32 places in `labels`, negative in a gap, and
    `orders` holds each order that the user chose for them in some batch of these rows.
    """

    kind: Kind
    chunks: Sequence[Array]
    divisor: int = 0
    labels: Sequence[Level] = ()
    orders: tuple[Order, ...] = ()
    is_duration: bool = False  # Whether times count from nothing, and not from 1970.
    given: Mapping[str, Kinds] = frozendict()  # For a grouping, the columns that it was made from.
    codes: Mapping[Level, float] = frozendict()  # The number behind each of a file's value labels.
    _ends: list[int] | None = None

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

    @property
    def declared(self) -> bool:
        """Whether the user made this a category, and it is not merely text."""
        return bool(self.orders)

    @property
    def values(self) -> Array:
        """The stored values, in one array."""
        return self.chunks[0] if len(self.chunks) == 1 else np.concatenate(self.chunks)

    def cut(self, start: int, stop: int) -> Column:
        """Rows from `start` to `stop`, in a single chunk."""
        if len(self.chunks) == 1:
            values = self.chunks[0][start:stop]
        else:
            ends = self._ends = self._ends or [0, *accumulate(map(len, self.chunks))]
            first, last = bisect_right(ends, start) - 1, bisect_right(ends, stop - 1) - 1
            parts = [
                self.chunks[n][max(start - ends[n], 0) : stop - ends[n]]
                for n in range(first, last + 1)
            ]
            values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return self.holding(values)

    def holding(self, values: Array) -> Column:
        """A column like this one, with other stored values."""
        traits = self.divisor, self.labels, self.orders, self.is_duration
        return Column(self.kind, (values,), *traits, codes=self.codes)

    def copy(self) -> Column:
        """The column in memory of its own."""
        return replace(self, chunks=[chunk.copy() for chunk in self.chunks])

    def missing(self, rows: Array | slice = slice(None)) -> Array:
        """Where the gaps are, among some rows."""
        values = self.values[rows]
        if self.kind == "label":
            return values < 0
        if self.divisor:
            return values == NO_TICKS
        return np.isnan(values) if values.dtype.kind == "f" else np.zeros(len(values), bool)

    def is_empty(self) -> bool:
        """Whether there is nothing but gaps."""
        first = self.chunks[0]
        if self.kind == "number" and not self.divisor and len(first) and not math.isnan(first[0]):
            return False
        if self.kind == "label" and len(first) and first[0] >= 0:
            return False
        return bool(self.missing().all())

    def floats(self) -> Floats:
        """Numbers as float64, times as days since 1970, and NaN in the gaps."""
        if self.divisor:
            return rebase(self.values, self.divisor, 0.0)[0]
        return self.values.astype(np.float64, copy=False)

    def as_codes(self) -> Column:
        """Labels as the numbers behind them, NaN where there is none."""
        numbers = np.array([*map(self.codes.get, self.labels), np.nan], np.float64)
        return Column("number", (numbers[self.values],))

    def piece(self, base: float) -> Piece:
        """The column less `base`, exactly, for a block."""
        if self.divisor:
            return Rounded(*rebase(self.values, self.divisor, base))
        return self.floats() - base if base else self.values

    def natural_base(self) -> float:
        """A value among the column's own if floats would round it, else zero."""
        if not self.divisor:
            return 0.0
        for chunk in self.chunks:
            present = chunk != NO_TICKS
            if present.any():
                first = int(chunk[present.argmax()])
                return first / self.divisor if self.kind == "time" or abs(first) > HUGE else 0.0
        return 0.0

    @property
    def epsilon(self) -> float:
        """The relative rounding of the stored values."""
        return epsilon_of(self.chunks[0].dtype)


def epsilon_of(dtype: np.dtype) -> float:
    """The relative rounding of a dtype, once it is read as float64."""
    return float(np.finfo(dtype).eps) if dtype.kind == "f" and dtype.itemsize < 8 else EPSILON


def holds_huge_integers(array: Array) -> bool:
    """Whether a few rows spread over an array show integers that float64 would round."""
    if array.dtype.kind not in "iu" or array.itemsize < 8 or not array.size:
        return False
    sample = [*array[:: max(len(array) // 16, 1)].ravel().tolist(), *array[-1:].ravel().tolist()]
    return bool(max(sample) > HUGE or min(sample) < -HUGE)


def as_level(value: Any) -> Level:
    """A category's label as a plain value, the same whichever dtype it came in."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)


def label_column(codes: Any, labels: Any, declared: bool = False) -> Column:
    """A column of categories from their places, negative in a gap, in `labels`."""
    listed = getattr(labels, "dtype", None) in ("str", object, np.int64, np.int32)
    plain = labels.tolist() if listed else list(labels)
    if not {str, int}.issuperset(map(type, plain)):
        plain = [label if type(label) is str else as_level(label) for label in plain]
    orders = (tuple(plain),) if declared else ()
    return Column("label", (np.asarray(codes, np.int32),), labels=plain, orders=orders)


def as_labels(column: Column, gaps: Array) -> Column:
    """Numbers or times as categories, one for each value."""
    codes, values = pd.factorize(column.values)
    codes[gaps] = -1
    if column.kind == "time":
        values = time_labels(values, column.divisor, column.is_duration)
    return label_column(codes, values)


def recoded(codes: Array, places: list[int]) -> Array:
    """`places[code]` for each of some codes, and -1 in their gaps."""
    if places == list(range(len(places))):
        return codes
    return np.array([*places, -1], np.int32).take(codes)


def label_hashes(column: Column) -> Array:
    """For each row, ticks that depend on its label alone."""
    hashes = pd.util.hash_array(np.array(column.labels, object), categorize=False).view(np.int64)
    return np.append(hashes | 1, NO_TICKS)[column.values]


def integer_column(values: Array | list[int | None]) -> Column:
    """Whole numbers of any size, held exactly, from Python's objects."""
    objects = np.asarray(values, object)
    ticks = np.where(pd.isna(objects), NO_TICKS, objects)
    try:
        return Column("number", (ticks.astype(np.int64),), 1)
    except OverflowError:
        return Column("number", (np.array([*map(int, ticks)], object),), 1)


def all_missing(kind: Kind, rows: int) -> Column:
    """A column of nothing but gaps."""
    if kind == "label":
        return label_column(np.full(rows, -1), [])
    if kind == "time":
        return Column(kind, (np.full(rows, NO_TICKS),), TICKS_PER_DAY["s"])
    return Column(kind, (np.full(rows, np.nan),))
