"""One column of a user's data, whichever library held it."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from numbers import Number
from typing import Any, Literal

import numpy as np

from leastwise.errors import InputError
from leastwise.passes.block import EPSILON, Array, Floats, Piece
from leastwise.passes.ticks import NO_TICKS, rebase

type Kind = Literal["number", "time", "label"]
type Level = str | int | float | bool

# Integers past this size are near the 53 bits of float64, and are read from a base.
HUGE = 2**50
# Chunks shorter than this cost more to visit one by one than to copy together.
SHORTEST_CHUNK = 8192
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.+Z-]*)?")


@dataclass(slots=True)
class Column:
    """Values held in one or more arrays, which are the user's own wherever that is possible.

    With a `divisor`, they are int64 ticks, `divisor` to the unit (for times, the day). Labels are
    int32 places in `labels`, negative in a gap; `declared` says that the user chose their order.
    """

    kind: Kind
    chunks: Sequence[Array]
    divisor: int = 0
    labels: Sequence[Level] = ()
    declared: bool = False
    _ends: list[int] | None = None

    def __len__(self) -> int:
        return sum(map(len, self.chunks))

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
        return Column(self.kind, (values,), self.divisor, self.labels, self.declared)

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
        if first.dtype.kind == "f" and len(first) and not math.isnan(first[0]):
            return False
        return bool(self.missing().all())

    def floats(self) -> Floats:
        """Numbers as float64, times as days since 1970, and NaN in the gaps."""
        if self.divisor:
            return rebase(self.values, self.divisor, 0.0).values
        return self.values.astype(np.float64, copy=False)

    def piece(self, base: float) -> Piece:
        """The column less `base`, exactly, for a block."""
        if self.divisor:
            return rebase(self.values, self.divisor, base)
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
    value = (
        value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value
    )
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)


def label_column(codes: Any, labels: Any, declared: bool = False) -> Column:
    """A column of categories from their places, negative in a gap, in `labels`."""
    plain = [label if type(label) is str else as_level(label) for label in labels]
    return Column("label", (np.asarray(codes, np.int32),), labels=plain, declared=declared)


def with_dates_read(name: str, column: Column) -> Column:
    """Text that is all ISO dates as times, which is what it means in a file."""
    labels = column.labels
    if column.declared or not labels or not all(_ISO_DATE.fullmatch(str(v)) for v in labels):
        return column
    import pandas as pd

    times = pd.to_datetime(list(labels), format="ISO8601", utc=True, errors="coerce")
    if times.hasnans:
        raise InputError(
            f"{name!r} holds dates, but has {labels[times.isna().argmax()]!r}. Correct it, or "
            f"write C({name}) if the column is a category."
        )
    stamps = times.tz_localize(None).to_numpy()
    return from_arrays(name, [np.append(stamps, np.array("NaT", stamps.dtype))[column.values]])


def all_missing(kind: Any, rows: int) -> Column:
    """A column of nothing but gaps."""
    if kind == "label":
        return label_column(np.full(rows, -1), [])
    return (
        Column(kind, (np.full(rows, NO_TICKS),), 1)
        if kind == "time"
        else Column(kind, (np.full(rows, np.nan),))
    )


def concatenated(parts: Sequence[Column]) -> Column:
    """Columns end to end. Those with no values take the kind of the others."""
    chunks = [chunk for part in parts for chunk in part.chunks if len(chunk)]
    if (
        len({(part.kind, part.divisor, part.chunks[0].dtype) for part in parts}) == 1
        and parts[0].kind != "label"
    ):
        apart = chunks and sum(map(len, chunks)) >= SHORTEST_CHUNK * len(chunks)
        return Column(
            parts[0].kind,
            chunks if apart else (np.concatenate([p.values for p in parts]),),
            parts[0].divisor,
        )
    informative = [part for part in parts if not part.is_empty()] or parts[:1]
    kind, divisor = informative[0].kind, max(part.divisor for part in informative)
    parts = [part if part.kind == kind else all_missing(kind, len(part)) for part in parts]
    if kind == "label":
        places = {
            label: n for n, label in enumerate(dict.fromkeys(v for p in parts for v in p.labels))
        }
        codes = [
            np.array([*map(places.get, part.labels), -1], np.int32)[part.values] for part in parts
        ]
        return label_column(np.concatenate(codes), list(places), informative[0].declared)
    if divisor and all(part.divisor or part.values.dtype.kind in "iub" for part in parts):
        ticks = [
            np.where(
                p.missing(), NO_TICKS, p.values.astype(np.int64) * (divisor // (p.divisor or 1))
            )
            for p in parts
        ]
        return Column(kind, (np.concatenate(ticks),), divisor)
    return Column(kind, (np.concatenate([p.floats() if p.divisor else p.values for p in parts]),))


def from_arrays(name: str, chunks: Sequence[Array]) -> Column:
    """A column from one-dimensional arrays of one dtype."""
    dtype = chunks[0].dtype
    if dtype.kind == "f":
        return Column("number", chunks)
    if dtype.kind in "mM":
        unit, _ = np.datetime_data(dtype)
        unit = unit if unit in ("s", "ms", "us", "ns") else "s"
        ticks = [c.astype(f"{dtype.kind}8[{unit}]", copy=False).view(np.int64) for c in chunks]
        return Column("time", ticks, int(np.timedelta64(1, "D") // np.timedelta64(1, unit)))  # type: ignore
    if dtype.kind in "iub":
        fits = dtype.kind != "u" or all(chunk.max(initial=0) < 2**63 for chunk in chunks)
        if not fits and max(map(np.max, chunks)) - min(map(np.min, chunks)) < HUGE:
            raise InputError(
                f"{name!r} holds integers past 2⁶³ that differ only slightly. Subtract the smallest first."
            )
        if fits and any(holds_huge_integers(chunk) for chunk in chunks):
            return Column("number", [chunk.astype(np.int64, copy=False) for chunk in chunks], 1)
        return Column("number", chunks)
    if dtype.kind in "OUST":
        values = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
        return _from_objects(
            name, (values.astype(str) if dtype.kind == "S" else values).astype(object, copy=False)
        )
    raise InputError(
        f"{name!r} has dtype {dtype}, which cannot be fitted. Give real numbers, times or text."
    )


def _from_objects(name: str, values: Array) -> Column:
    import pandas as pd

    held = pd.api.types.infer_dtype(values, skipna=True)
    if held == "string":
        return label_column(*pd.factorize(values))
    missing = pd.isna(values)
    if held in ("date", "datetime", "datetime64") and not missing.all():
        return from_arrays(name, [pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()])
    if held == "period":
        return from_arrays(name, [pd.PeriodIndex(values).to_timestamp().to_numpy()])
    if held == "time":  # Of day, so it counts from midnight.
        return from_arrays(
            name,
            [
                pd.to_timedelta(
                    [None if m else str(v) for v, m in zip(values, missing, strict=True)]
                ).to_numpy()
            ],
        )
    if held in ("timedelta", "timedelta64"):
        return from_arrays(name, [pd.to_timedelta(values).to_numpy()])
    numeric = np.array([isinstance(value, Number | np.bool_) for value in values], bool)
    try:
        if held == "integer" and max(map(abs, values[numeric])) < 2**63:
            return Column("number", (np.where(missing, NO_TICKS, values).astype(np.int64),), 1)
        if (numeric | missing).all():
            return Column("number", (np.where(missing, np.nan, values).astype(np.float64),))
        if not numeric[~missing].any():
            return label_column(*pd.factorize(values))
    except (TypeError, OverflowError) as error:
        raise InputError(f"{name!r} cannot be read ({error}). Give real numbers or text.") from None
    row = int(np.argmax(~numeric & ~missing))
    raise InputError(
        f"{name!r} mixes numbers with other values: row {row} (counting from 0) holds "
        f"{values[row]!r}. Correct it, or make every value text to use it as a category."
    )


def as_array(name: str, values: Any) -> Array:
    """A user's array or nested list as an array, without a copy where it is one already."""
    if isinstance(values, np.ma.MaskedArray):
        if values.dtype.kind == "f" and np.ma.is_masked(values):
            return values.filled(np.nan)
        return np.array(values.tolist(), object) if np.ma.is_masked(values) else values.data
    try:
        array = np.asarray(values)
        # NumPy would turn a list of numbers with one stray word into text throughout.
        return (
            np.array(values, object) if array.dtype.kind == "U" and array is not values else array
        )
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} cannot be read as an array ({error}). Give rows of equal length."
        ) from None
