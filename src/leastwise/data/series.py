"""One column of pandas, Polars or Arrow, read without a copy where that is possible."""

import sys
from collections.abc import Sequence
from functools import cache
from itertools import compress
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd
lazy import polars as pl
lazy import pyarrow as pa

from leastwise.data.columns import SHORTEST_CHUNK, Column, integer_column, label_column, recoded
from leastwise.data.converting import as_array, from_arrays
from leastwise.kernels.arrays import Array
from leastwise.kernels.ticks import NO_TICKS
from leastwise.support.errors import InputError
from leastwise.support.forks import polars_may_hang
lazy from leastwise.data.joining import concatenated
lazy from leastwise.kernels.texts import number_texts

# Fewer would not repay compiling the kernel that numbers them.
_MANY_TEXTS = 200_000
_FLOAT = np.dtype(np.float64)


def is_series(values: Any) -> bool:
    """Whether this is one column of a frame library."""
    return not isinstance(values, np.ndarray | list) and nw.dependencies.is_into_series(values)


def series_name(values: Any) -> str | None:
    """The name of a series that has one."""
    name = getattr(values, "name", None) if is_series(values) else None
    return None if name is None or name == "" else str(name)


def as_series(values: Any) -> Any:
    """The libraries' own arrays, such as a Categorical, would lose their meaning as NumPy's."""
    if isinstance(values, np.ndarray | list):
        return values
    if isinstance(values, nw.Series):
        return values.to_native()
    if nw.dependencies.get_pandas() and isinstance(values, pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    if nw.dependencies.is_pandas_index(values) and values.nlevels == 1:
        return pd.Series(values)
    if nw.dependencies.get_pyarrow() and isinstance(values, pa.Array):
        return pa.chunked_array([values])
    return values


def as_column(name: str, values: Any) -> Column:
    """A series, array or list as a column."""
    if type(values) is np.ndarray and values.ndim == 1:
        return from_arrays(name, [values])
    values = as_series(values)
    if nw.dependencies.is_pandas_series(values):
        return _from_pandas(name, values)
    if nw.dependencies.is_polars_series(values):
        return from_polars(name, values)
    if nw.dependencies.is_pyarrow_chunked_array(values):
        return from_arrow(name, values)
    array = as_array(name, values.to_numpy() if is_series(values) else values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name!r} has shape {array.shape}. Give one value for each row.")
    return from_arrays(name, [array])


def from_categorical(values: pd.Categorical) -> Column:
    """A pandas Categorical."""
    return label_column(values.codes, values.categories.tolist(), declared=True)


def _from_pandas(name: str, series: pd.Series) -> Column:
    if isinstance(series.dtype, np.dtype):
        return from_arrays(name, [series.to_numpy()])
    if isinstance(series.dtype, pd.ArrowDtype):
        return from_arrow(name, pa.chunked_array(series))
    if isinstance(series.dtype, pd.CategoricalDtype):
        return from_categorical(series.array)
    if isinstance(series.dtype, pd.StringDtype):
        if series.dtype.storage == "pyarrow":
            return from_arrow(name, series.array.__arrow_array__())
        return label_column(*series.factorize())
    return _from_values(name, series)


def from_polars(name: str, series: Any) -> Column:
    """A Polars Series."""
    dtype = series.dtype
    if dtype in (pl.Int128, pl.UInt128):  # Neither NumPy nor Arrow has these.
        narrow = series.cast(pl.Int64, strict=False)
        if narrow.null_count() > series.null_count() or polars_may_hang():
            return integer_column(series.to_list())
        series = narrow
    elif dtype.is_float() or (dtype.is_integer() and not series.null_count()):
        if _has_long_chunks(series, series.n_chunks()):
            return from_arrays(name, [part.to_numpy() for part in series.get_chunks() if len(part)])
        return from_arrays(name, (series.to_numpy(),))
    if dtype == pl.String and len(series) >= _MANY_TEXTS and not polars_may_hang():
        return from_arrow(name, pa.chunked_array([series.to_arrow()]))  # Quicker than Arrow's cast.
    # Filling gaps would need Polars's threads.
    would_hang = polars_may_hang() and series.null_count() and dtype != pl.Object
    if would_hang or dtype in (pl.String, pl.Categorical, pl.Enum):
        return from_arrow(name, pa.chunked_array(series))
    if dtype.is_decimal():
        return _from_decimals(name, series)
    return _from_values(name, series, series.get_chunks())


def _has_long_chunks(series: Any, count: int) -> bool:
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


def _arrow_values(array: pa.Array, dtype: np.dtype) -> Array:
    values = _stored(array, dtype)
    return np.where(_nulls(array), np.nan, values) if array.null_count else values


def from_arrow(name: str, chunked: pa.ChunkedArray) -> Column:
    """One column of an Arrow table."""
    dtype = chunked.type
    number = _arrow_numbers().get(dtype.id)
    if number is _FLOAT and chunked.num_chunks == 1:  # The usual column.
        return Column("number", (_arrow_values(chunked.chunk(0), number),))
    if number is not None and (number.kind == "f" or not chunked.null_count):
        if chunked.num_chunks == 1:
            return from_arrays(name, (_arrow_values(chunked.chunk(0), number),))
        if _has_long_chunks(chunked, chunked.num_chunks):
            return from_arrays(name, [_arrow_values(c, number) for c in chunked.chunks if len(c)])
        return from_arrays(name, (_arrow_values(chunked.combine_chunks(), number),))
    if pa.types.is_dictionary(dtype):
        return _from_dictionaries(chunked)
    if dtype in (pa.string(), pa.large_string(), pa.string_view()):
        if not len(chunked):  # Arrow cannot make an empty dictionary of string views.
            return label_column([], [])
        if len(chunked) >= _MANY_TEXTS and (column := _from_many_texts(chunked)) is not None:
            return column
        return _from_dictionaries(chunked.dictionary_encode())
    if pa.types.is_decimal(dtype):
        return _from_decimals(name, chunked)
    return _from_values(name, chunked, chunked.chunks)


def _from_many_texts(chunked: pa.ChunkedArray) -> Column | None:
    """What `dictionary_encode` gives, in a third of the time. None if there is hardly any text."""
    chunks = chunked.cast(pa.large_string())
    texts = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    _, offsets, data = texts.buffers()
    if data is None or data.size < 8 or sys.byteorder != "little":
        return None
    ends = np.frombuffer(
        memoryview(offsets).toreadonly(), np.int64, len(texts) + 1, 8 * texts.offset
    )
    codes = np.zeros(len(texts), np.int32)
    if texts.null_count:
        codes[_nulls(texts)] = -1
    firsts = number_texts(np.frombuffer(memoryview(data).toreadonly(), np.uint8), ends, codes)
    return label_column(codes, texts.take(firsts).to_numpy(zero_copy_only=False))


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


def _from_decimals(name: str, native: Any) -> Column:
    """Decimals of Arrow or Polars. Whole numbers are kept exact, for they are often IDs."""
    decimals = pa.chunked_array(native)
    try:
        return from_arrow(name, decimals.cast(pa.int64()))
    except pa.ArrowInvalid:  # Some value has a fraction, or too many digits.
        floats = nw.from_native(native, series_only=True).cast(nw.Float64).to_numpy()
    return from_arrays(name, [decimals.to_numpy() if (np.abs(floats) >= 2**63).any() else floats])


def _from_values(name: str, native: Any, parts: Sequence[Any] = ()) -> Column:
    """What is neither text nor a category. `parts` are the chunks that it is stored in."""
    series = nw.from_native(native, series_only=True)
    dtype = series.dtype
    if dtype.is_nested():
        raise InputError(f"{name!r} holds lists or records. Give it one value in each row.")
    if (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        if dtype == nw.UInt64 and series.fill_null(0).max() >= 2**63:
            return integer_column(series.to_list())
        ticks = series.cast(nw.Int64).fill_null(int(NO_TICKS)).to_numpy()
        return Column("number", (ticks.astype(np.int64, copy=False),), 1)
    if _has_long_chunks(series, len(parts)):
        return from_arrays(name, [np.asarray(part) for part in parts if len(part)])
    return from_arrays(name, [series.to_numpy()])
