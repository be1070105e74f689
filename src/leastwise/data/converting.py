"""From NumPy arrays, and whatever NumPy can read, to columns."""

import re
from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
lazy import pandas as pd

from leastwise.data.columns import (
    HUGE,
    Column,
    holds_huge_integers,
    integer_column,
    label_column,
    recoded,
)
from leastwise.data.timetext import TICKS_PER_DAY
from leastwise.kernels.arrays import Array
from leastwise.support.errors import InputError

# From this many objects, a sample shows whether rows share them.
_MANY_OBJECTS, _SAMPLED_OBJECTS = 20_000, 1000
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.+Z-]*)?")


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
