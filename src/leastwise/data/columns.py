"""One column of a user's data, whichever library held it."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from numbers import Number
from typing import Any, Literal

import numpy as np
lazy import pandas as pd

from leastwise.data.timetext import TICKS_PER_DAY
from leastwise.kernels.arrays import EPSILON, Array, Floats
from leastwise.kernels.ticks import NO_TICKS, rebase
from leastwise.rows.block import Piece, Rounded
from leastwise.support.errors import InputError

type Kind = Literal["number", "time", "label"]
type Level = str | int | float | bool
# The order that a user gave some labels, or None where a file says that it had one and lost it.
type Order = tuple[Level, ...] | None

# Integers past this size are near the 53 bits of float64, and are read from a base.
HUGE = 2**50
# Chunks shorter than this cost more to visit one by one than to copy together.
SHORTEST_CHUNK = 8192
# From this many objects, a sample shows whether rows share them.
_MANY_OBJECTS, _SAMPLED_OBJECTS = 20_000, 1000
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.+Z-]*)?")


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
        return Column(
            self.kind, (values,), self.divisor, self.labels, self.orders, self.is_duration
        )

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
        return bool(self.missing().all())

    def floats(self) -> Floats:
        """Numbers as float64, times as days since 1970, and NaN in the gaps."""
        if self.divisor:
            return rebase(self.values, self.divisor, 0.0)[0]
        return self.values.astype(np.float64, copy=False)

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
        return Column(kind, (np.full(rows, NO_TICKS),), 1)
    return Column(kind, (np.full(rows, np.nan),))


def as_array(name: str, values: Any) -> Array:
    """A user's array or nested list as an array, without a copy where it is one already."""
    if isinstance(values, np.ma.MaskedArray):
        return _unmasked(values)
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} cannot be read as an array ({error}). Give rows of equal length."
        ) from None
    if isinstance(values, np.ndarray):
        return array
    if array.ndim > 1 and isinstance(values, Sequence) and _has_masked_rows(values):
        return _unmasked(np.ma.stack(values))
    # NumPy would turn numbers with one stray word into text, and round integers beside a NaN.
    if array.dtype.kind == "U" or _rounds_integers(values, array):
        return np.array(values, object)
    return array


def _has_masked_rows(rows: Sequence[Any]) -> bool:
    return any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows)))


def _rounds_integers(values: Any, array: Array) -> bool:
    if array.dtype.kind != "f" or array.ndim != 1 or not isinstance(values, Sequence):
        return False
    return bool(np.count_nonzero(np.abs(array) > HUGE)) and int in map(type, values)


def _unmasked(values: np.ma.MaskedArray) -> Array:
    """The values, with gaps in place of those under the mask."""
    if not np.ma.is_masked(values):
        return values.data
    if values.dtype.kind == "f":
        return values.filled(np.nan)
    if values.dtype.kind in "mM":
        return np.where(values.mask, np.array("NaT", values.dtype), values.data)
    return np.array(values.tolist(), object)


def from_arrays(name: str, chunks: Sequence[Array]) -> Column:
    """A column from one-dimensional arrays of one dtype."""
    dtype = chunks[0].dtype
    if not dtype.isnative:
        chunks = [chunk.astype(dtype.newbyteorder("=")) for chunk in chunks]
    if dtype.kind == "f":
        return Column("number", chunks)
    if dtype.kind == "b":  # Any byte but zero is True, yet pandas would tell them apart.
        return Column("number", [chunk.view(np.uint8) != 0 for chunk in chunks])
    if dtype.kind in "iu":
        return _from_integers(chunks)
    if dtype.kind in "mM":
        return _from_times(name, chunks)
    if dtype.kind in "OUST":
        values = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        values = values.astype(str) if dtype.kind == "S" else values
        return _from_objects(name, values.astype(object, copy=False))
    raise InputError(
        f"{name!r} has dtype {dtype}, which cannot be fitted. Give real numbers, times or text."
    )


def _from_integers(chunks: Sequence[Array]) -> Column:
    if not any(map(holds_huge_integers, chunks)):
        return Column("number", chunks)
    if chunks[0].dtype.kind == "i" or (largest := max(map(np.max, chunks))) < 2**63:
        return Column("number", [chunk.astype(np.int64, copy=False) for chunk in chunks], 1)
    if largest - min(map(np.min, chunks)) < HUGE:  # Floats would lose their differences.
        return Column("number", [chunk.astype(object) for chunk in chunks], 1)
    return Column("number", chunks)


def _from_times(name: str, chunks: Sequence[Array]) -> Column:
    dtype = chunks[0].dtype
    unit, _ = np.datetime_data(dtype)
    unit = unit if unit in TICKS_PER_DAY else "s"
    try:
        times = [chunk.astype(f"{dtype.kind}8[{unit}]", copy=False) for chunk in chunks]
    except OverflowError:
        raise InputError(
            f"{name!r} holds times too large to count in {unit!r}. Give them as numbers."
        ) from None
    ticks = [chunk.view(np.int64) for chunk in times]
    return Column("time", ticks, TICKS_PER_DAY[unit], is_duration=dtype.kind == "m")


def _from_shared_texts(values: Array) -> Column | None:
    """Text whose rows share a few objects, as they do when read from a file. Their addresses are
    far quicker to number than their letters. None for anything else."""
    if len(values) < _MANY_OBJECTS:
        return None
    if 8 * len(set(map(id, values[:: len(values) // _SAMPLED_OBJECTS]))) > 7 * _SAMPLED_OBJECTS:
        return None
    addresses = np.frombuffer(values.tobytes(), np.intp)
    places, distinct = pd.factorize(addresses, size_hint=_SAMPLED_OBJECTS)
    rows = np.empty(len(distinct), np.intp)
    rows[places] = np.arange(len(values))
    if pd.api.types.infer_dtype(values[rows], skipna=True) != "string":
        return None
    codes, labels = pd.factorize(values[rows])
    return label_column(recoded(places, codes.tolist()), labels)


def _from_objects(name: str, values: Array) -> Column:
    if (column := _from_shared_texts(values)) is not None:
        return column
    held = pd.api.types.infer_dtype(values, skipna=True)
    if held == "string":
        return label_column(*pd.factorize(values))
    masked = [value is np.ma.masked for value in values] if "mixed" in held else []
    if any(masked):
        return _from_objects(name, np.where(masked, np.array(None), values))
    missing = pd.isna(values)
    if held in ("date", "datetime", "datetime64") and not missing.all():
        return from_arrays(name, [pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()])
    if held == "period":
        return from_arrays(name, [pd.PeriodIndex(values).to_timestamp().to_numpy()])
    if held == "time":  # Of day, so it counts from midnight.
        clocks = np.where(missing, "NaT", values.astype(str))
        return from_arrays(name, [pd.to_timedelta(clocks).to_numpy()])
    if held in ("timedelta", "timedelta64"):
        return from_arrays(name, [pd.to_timedelta(values).to_numpy()])
    numeric = np.array([isinstance(value, Number | np.bool_) for value in values], bool)
    try:
        if (numeric | missing).all():
            return _from_numbers(values, missing, held)
        if not numeric[~missing].any():
            return label_column(*pd.factorize(values))
    except (TypeError, OverflowError) as error:
        raise InputError(f"{name!r} cannot be read ({error}). Give real numbers or text.") from None
    row = int(np.argmax(~numeric & ~missing))
    raise InputError(
        f"{name!r} mixes numbers with other values: row {row} (counting from 0) holds "
        f"{values[row]!r}. Correct it, or make every value text to use it as a category."
    )


def _from_numbers(values: Array, missing: Array, held: str) -> Column:
    """Python's numbers as floats, unless they are whole numbers that floats might round."""
    floats = np.where(missing, np.nan, values).astype(np.float64)
    if held == "integer":
        return integer_column(values)
    huge = held != "floating" and (np.abs(floats) > HUGE).any() and not np.isinf(floats).any()
    if huge and all(value == int(value) for value in values[~missing]):
        return integer_column(values)
    return Column("number", (floats,))


def with_dates_read(name: str, column: Column) -> Column:
    """Text that is all ISO dates as times, which is what it means in a file."""
    labels = column.labels
    if column.declared or not labels or not all(_ISO_DATE.fullmatch(str(v)) for v in labels):
        return column
    times = pd.to_datetime(list(labels), format="ISO8601", utc=True, errors="coerce")
    if times.hasnans:
        raise InputError(
            f"{name!r} holds dates, but has {labels[times.isna().argmax()]!r}. Correct it, or "
            f"write C({name}) if the column is a category."
        )
    stamps = times.tz_localize(None).to_numpy()
    return from_arrays(name, [np.append(stamps, np.array("NaT", stamps.dtype))[column.values]])
