"""One column in Arrow's layout, which Polars and pandas may also have."""

import re
import sys
from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate, compress
from typing import Any
lazy import json

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd
lazy import pyarrow as pa

from leastwise.data.columns import (
    HUGE,
    SHORTEST_CHUNK,
    Column,
    integer_column,
    label_column,
    recoded,
)
from leastwise.data.converting import from_arrays
from leastwise.kernels.arrays import Array
from leastwise.kernels.ticks import NO_TICKS
from leastwise.support.errors import InputError
from leastwise.support.tasks import run_all
lazy from leastwise.data.joining import concatenated
lazy from leastwise.kernels.texts import number_texts

# Calling the kernel that numbers texts takes as long as Arrow does for a few, and loading it for many.
_FEW_TEXTS, _MANY_TEXTS = 2000, 200_000
# So many texts are worth two threads, if their first few show that there are few labels to join.
_SHARED_TEXTS, _FEW_LABELS = 2**16, 16
_MOST_TEXT_BYTES = 64  # For each row. A slice keeps its whole column's buffers, too large to copy.
_PADDING = np.zeros(16, np.uint8)  # The kernel reads whole words, of which there must be several.
_texts_seen = 0
_FLOAT = np.dtype(np.float64)
_PERIOD, _INTERVAL = "pandas.period", "pandas.interval"
# A list of names. An index that is a range has a record there instead, and no column.
_INDEX_COLUMNS = re.compile(rb'"index_columns": ?(\[("([^"\\]|\\.)*"(, ?)?)*\])')


def has_long_chunks(series: Any, count: int) -> bool:
    """Whether there are several chunks, long enough to be read where they lie."""
    return 1 < count <= len(series) // SHORTEST_CHUNK


@cache
def _arrow_numbers() -> dict[int, np.dtype]:
    """NumPy's types of number, by the IDs of Arrow's."""
    dtypes = map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"])
    return {pa.from_numpy_dtype(dtype).id: dtype for dtype in dtypes}


def _stored(array: pa.Array, dtype: np.dtype) -> Array:
    """An array's numbers, whatever lies under its nulls. Arrow's own `to_numpy` would import pandas,
    which takes longer than most fits."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), dtype.itemsize * array.offset)


def _nulls(array: pa.Array) -> Array:
    """Which rows are null, in an array where some are."""
    bits = np.frombuffer(array.buffers()[0], np.uint8)
    valid = np.unpackbits(bits, count=array.offset + len(array), bitorder="little")
    return valid[array.offset :] == 0


def _arrow_values(array: pa.Array, dtype: np.dtype, is_ours: bool) -> Array:
    """An array's numbers, as floats if there are nulls, which become NaN."""
    values = _stored(array, dtype)
    if array.null_count:
        in_place = is_ours and values.flags.writeable
        values = values.astype(dtype if dtype.kind == "f" else _FLOAT, copy=not in_place)
        values[np.flatnonzero(_nulls(array))] = np.nan
    return values


def _suits_floats(chunked: pa.ChunkedArray, dtype: np.dtype) -> bool:
    """Whether floats hold all the numbers exactly."""
    if dtype.kind == "f" or dtype.itemsize < _FLOAT.itemsize:
        return True
    parts = (_stored(chunk, dtype) for chunk in chunked.chunks if len(chunk))
    return all(int(part.min()) >= -HUGE and int(part.max()) <= HUGE for part in parts)


def from_arrow(name: str, chunked: pa.ChunkedArray, is_ours: bool = False) -> Column:
    """One column of an Arrow table. If its memory `is_ours`, what lies under nulls may be changed."""
    dtype = chunked.type
    number = _arrow_numbers().get(dtype.id)
    if number is _FLOAT and chunked.num_chunks == 1:  # The usual column.
        return Column("number", (_arrow_values(chunked.chunk(0), number, is_ours),))
    if number is not None and (not chunked.null_count or _suits_floats(chunked, number)):
        if chunked.num_chunks == 1 or has_long_chunks(chunked, chunked.num_chunks):
            chunks = [chunk for chunk in chunked.chunks if len(chunk)] or chunked.chunks
        else:
            chunks = [chunked.combine_chunks()]
        parts = [_arrow_values(chunk, number, is_ours) for chunk in chunks]
        if chunked.null_count and number.kind != "f":  # Some chunks may have had no nulls.
            parts = [part.astype(_FLOAT, copy=False) for part in parts]
        return from_arrays(name, parts)
    if pa.types.is_dictionary(dtype):
        if isinstance(dtype.value_type, pa.ExtensionType):
            chunked = with_periods_dated(pa.table({name: chunked})).column(0)
        return _from_dictionaries(chunked)
    if dtype in (pa.string(), pa.large_string(), pa.string_view()):
        if not len(chunked):  # Arrow cannot make an empty dictionary of string views.
            return label_column([], [])
        return _from_many_texts(chunked) if _repays_kernel(len(chunked)) else _encoded(chunked)
    if pa.types.is_decimal(dtype):
        return from_decimals(name, chunked)
    if isinstance(dtype, pa.ExtensionType):
        if dtype.extension_name == _PERIOD:
            return from_arrow(name, with_periods_dated(pa.table({name: chunked})).column(0))
        return from_arrow(name, chunked.cast(dtype.storage_type))
    return from_values(name, chunked, chunked.chunks)


def with_periods_dated(table: pa.Table) -> pa.Table:
    """The table with pandas' periods as the times at which they start, and its categories of periods
    or intervals as their text. Arrow knows these by a note on the field until pandas has declared
    their type."""
    for place, field in enumerate(table.schema):
        notes, is_category = field.metadata or {}, pa.types.is_dictionary(field.type)
        kind = notes.get(b"ARROW:extension:name", b"").decode().lower()
        about = notes.get(b"ARROW:extension:metadata", b"")
        dtype = field.type.value_type if is_category else field.type
        if isinstance(dtype, pa.ExtensionType):
            kind, about = dtype.extension_name, dtype.__arrow_ext_serialize__()
        if is_category and kind in (_PERIOD, _INTERVAL):
            chunks = [_named(chunk, json.loads(about)) for chunk in table.column(place).chunks]
            column = pa.chunked_array(chunks or [[]])
        elif kind == _PERIOD:
            column = pa.array(_periods(table.column(place), json.loads(about)).to_timestamp())
        else:
            continue
        table = table.set_column(place, field.name, column)
    return table


def _periods(serials: Any, about: dict[str, str]) -> pd.PeriodIndex:
    serials = serials.cast(pa.int64()).fill_null(pd.NaT.value).to_numpy()
    return pd.PeriodIndex.from_ordinals(serials, freq=about["freq"])


def _named(chunk: pa.DictionaryArray, about: dict[str, str]) -> pa.DictionaryArray:
    stored = getattr(chunk.dictionary, "storage", chunk.dictionary)
    if "freq" in about:
        levels = _periods(stored, about)
    else:
        ends = (end.to_pandas() for end in stored.flatten())
        levels = pd.IntervalIndex.from_arrays(*ends, closed=about["closed"])
    names = pa.array(map(str, levels), pa.string())
    return pa.DictionaryArray.from_arrays(chunk.indices, names, ordered=chunk.type.ordered)


def stored_index(schema: pa.Schema) -> list[str]:
    """The columns that pandas made of its index. The rest of its note is long, and is not parsed."""
    found = _INDEX_COLUMNS.search((schema.metadata or {}).get(b"pandas", b""))
    return json.loads(found[1]) if found else []


def _repays_kernel(count: int) -> bool:
    """Whether this process has now had enough texts to repay loading or compiling their kernel."""
    global _texts_seen
    _texts_seen += count
    return count >= _FEW_TEXTS and _texts_seen >= _MANY_TEXTS and sys.byteorder == "little"


def _encoded(chunked: pa.ChunkedArray) -> Column:
    return _from_dictionaries(chunked.dictionary_encode())


def _from_many_texts(chunked: pa.ChunkedArray) -> Column:
    """What `_encoded` gives, sooner."""
    chunks = chunked.cast(pa.large_string()) if chunked.type == pa.string() else chunked
    texts = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    parts = [np.frombuffer(buffer or b"", np.uint8) for buffer in texts.buffers()[2:]]
    starts = np.array([0, *accumulate(map(len, parts))], np.int64)
    is_whole = len(parts) == 1 and starts[-1] >= len(_PADDING)
    if not is_whole and starts[-1] > _MOST_TEXT_BYTES * len(texts):
        return _encoded(chunked)
    data = parts[0] if is_whole else np.concatenate([*parts, _PADDING])
    number = partial(_numbered, data, starts)
    if len(texts) < _SHARED_TEXTS or len(number(texts[:_FEW_TEXTS]).labels) > _FEW_LABELS:
        return number(texts)
    return concatenated(run_all(number, [texts[: len(texts) // 2], texts[len(texts) // 2 :]]))


def _numbered(data: Array, starts: Array, texts: pa.Array) -> Column:
    """Texts whose buffers lie end to end in `data`, from these `starts`."""
    (_, places, *buffers), codes = texts.buffers(), np.zeros(len(texts), np.int32)
    if texts.null_count:
        codes[_nulls(texts)] = -1
    if texts.type == pa.string_view():
        views = np.frombuffer(places, np.uint64, 2 * len(texts), 16 * texts.offset).reshape(-1, 2)
        firsts = views[number_texts(data, starts, codes, views)]
        own = pa.Array.from_buffers(texts.type, len(firsts), [None, pa.py_buffer(firsts), *buffers])
    else:
        offsets = np.frombuffer(places, np.int64, len(texts) + 1, 8 * texts.offset)
        rows = number_texts(data, offsets, codes)
        own = texts.take(pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows)]))
    return Column("label", (codes,), labels=own.to_pylist())


def _from_dictionaries(chunked: pa.ChunkedArray) -> Column:
    chunks = chunked.chunks or [chunked.combine_chunks()]
    if len(chunks) == 1:
        return _from_dictionary(chunks[0])
    # Arrow joins dictionaries quickly, but would lose their orders, and refuses nulls in them.
    if chunked.type.ordered or any(chunk.dictionary.null_count for chunk in chunks):
        return concatenated([_from_dictionary(chunk) for chunk in chunks])
    roomy = pa.dictionary(pa.int32(), chunked.type.value_type)
    chunked = chunked if chunked.type == roomy else chunked.cast(roomy)
    return _from_dictionary(chunked.combine_chunks())


def _from_dictionary(array: pa.DictionaryArray) -> Column:
    """An Arrow dictionary array, where a row is a gap if its index or its value is null or NaN."""
    dtype, labels = array.type, array.dictionary.to_pylist()
    codes = _stored(array, _arrow_numbers()[dtype.index_type.id]).astype(np.int32, copy=False)
    if array.null_count:
        codes = np.where(_nulls(array), np.int32(-1), codes)
    if array.dictionary.null_count or pa.types.is_floating(dtype.value_type):
        present = np.array([label is not None and label == label for label in labels], bool)
        codes = recoded(codes, np.where(present, present.cumsum() - 1, -1).tolist())
        labels = list(compress(labels, present))
    return label_column(codes, labels, declared=dtype.ordered)


def from_decimals(name: str, native: Any) -> Column:
    """Decimals of Arrow or Polars. Whole numbers are kept exact, for they are often IDs."""
    decimals = pa.chunked_array(native)
    try:
        return from_arrow(name, decimals.cast(pa.int64()))
    except pa.ArrowInvalid:  # Some value has a fraction, or too many digits.
        floats = decimals.cast(pa.float64()).to_numpy()
    if (largest := np.nanmax(np.abs(floats))) >= 2**63:
        return from_arrays(name, [decimals.to_numpy()])
    # Arrow makes 0.70 into 0.7000000000000001. Dividing exact numbers rounds once, as parsing does.
    if max(largest, 1) * (unit := 10.0**decimals.type.scale) < HUGE / 4:
        return from_arrays(name, [np.rint(floats * unit) / unit])
    return from_arrow(name, decimals.cast(pa.string()).cast(pa.float64()))


def from_values(name: str, native: Any, parts: Sequence[Any] = ()) -> Column:
    """What is neither text nor a category. `parts` are the chunks that it is stored in."""
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype.is_nested():
        raise InputError(f"{name!r} holds lists or records. Give it one value in each row.")
    if (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        if dtype == nw.UInt64 and series.fill_null(0).max() >= 2**63:
            return integer_column(series.to_list())
        ticks = series.cast(nw.Int64).fill_null(int(NO_TICKS)).to_numpy()
        ticks = ticks.astype(np.int64, copy=False)
        gaps = ticks == NO_TICKS
        if (gaps | (np.abs(ticks) <= HUGE)).all():
            return Column("number", (np.where(gaps, np.nan, ticks),))
        return Column("number", (ticks,), 1)
    if has_long_chunks(series, len(parts)):
        return from_arrays(name, [np.asarray(part) for part in parts if len(part)])
    return from_arrays(name, [series.to_numpy()])
