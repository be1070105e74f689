"""One column of pandas, Polars or Arrow, read without a copy where that is possible."""

import sys
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
lazy import pandas as pd
lazy import polars as pl
lazy import pyarrow as pa

from leastwise.data.columns import (
    SHORTEST_CHUNK,
    Column,
    as_array,
    from_arrays,
    integer_column,
    label_column,
)
from leastwise.kernels.ticks import NO_TICKS
from leastwise.support.errors import InputError
from leastwise.support.forks import polars_may_hang
lazy from leastwise.data.joining import concatenated
lazy from leastwise.kernels.texts import number_texts

# Fewer would not repay compiling the kernel that numbers them.
_MANY_TEXTS = 200_000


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
        if series.dtype.storage == "pyarrow" and len(series) >= _MANY_TEXTS:
            return from_arrow(name, pa.chunked_array(series))
        return label_column(*series.factorize())
    return _from_values(name, series)


def from_polars(name: str, series: Any) -> Column:
    """A Polars Series."""
    dtype = series.dtype
    # Plain numbers, the usual column, skip narwhals: on 10,000 rows it would cost more than the fit.
    if dtype.is_float() and series.n_chunks() == 1:
        return Column("number", (series.to_numpy(),))
    # Text and gaps would need Polars's threads. Arrow has no type for the last three.
    if (
        polars_may_hang()
        and (dtype in (pl.String, pl.Categorical, pl.Enum) or series.null_count())
        and dtype not in (pl.Int128, pl.UInt128, pl.Object)
    ):
        return from_arrow(name, pa.chunked_array(series))
    if dtype == pl.String and len(series) >= _MANY_TEXTS:
        return from_arrow(name, pa.chunked_array([series.to_arrow()]))
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        if dtype != pl.Enum:
            series = series.cast(pl.Enum(series.unique().drop_nulls().cast(pl.String)))
        codes = series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return label_column(codes, series.dtype.categories.to_list(), declared=dtype == pl.Enum)
    if dtype.is_decimal():
        return _from_decimals(name, series)
    if dtype in (pl.Int128, pl.UInt128):
        narrow = series.cast(pl.Int64, strict=False)
        if narrow.null_count() > series.null_count() or polars_may_hang():
            return integer_column(series.to_list())
        series = narrow
    return _from_values(name, series, series.get_chunks())


def from_arrow(name: str, chunked: pa.ChunkedArray) -> Column:
    """One column of an Arrow table."""
    dtype = chunked.type
    if (
        chunked.num_chunks == 1
        and dtype == pa.float64()
        and len(chunked)
        and not chunked.null_count
    ):
        # The usual column. `to_numpy` would import pandas, which takes longer than most fits.
        chunk = chunked.chunk(0)
        return Column(
            "number", (np.frombuffer(chunk.buffers()[1], float, len(chunk), 8 * chunk.offset),)
        )
    if chunked.num_chunks == 1 and pa.types.is_floating(dtype):
        return Column("number", (chunked.chunk(0).to_numpy(zero_copy_only=False),))
    if pa.types.is_dictionary(dtype):
        return _from_dictionaries(chunked)
    if dtype in (pa.string(), pa.large_string(), pa.string_view()):
        if not len(chunked):  # Arrow cannot make an empty dictionary of string views.
            return label_column([], [])
        if len(chunked) >= _MANY_TEXTS and (column := _from_many_texts(chunked)) is not None:
            return column
        return _from_dictionary(chunked.dictionary_encode().combine_chunks())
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
        codes[texts.is_null().to_numpy(zero_copy_only=False)] = -1
    firsts = number_texts(np.frombuffer(memoryview(data).toreadonly(), np.uint8), ends, codes)
    return label_column(codes, texts.take(firsts).to_numpy(zero_copy_only=False))


def _from_dictionaries(chunked: pa.ChunkedArray) -> Column:
    chunks = chunked.chunks or [chunked.combine_chunks()]
    # Arrow joins dictionaries quickly, but would lose their orders, and refuses nulls in them.
    if chunked.type.ordered or any(chunk.dictionary.null_count for chunk in chunks):
        return concatenated([_from_dictionary(chunk) for chunk in chunks])
    roomy = pa.dictionary(pa.int32(), chunked.type.value_type)
    return _from_dictionary(chunked.cast(roomy).combine_chunks())


def _from_dictionary(array: pa.DictionaryArray) -> Column:
    """An Arrow dictionary array, where a row is a gap if its index or its value is null or NaN."""
    codes, labels = array.indices.cast("int32").fill_null(-1).to_numpy(), array.dictionary
    present = ~labels.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if not present.all():
        codes = np.append(np.where(present, present.cumsum() - 1, -1), -1)[codes]
        labels = labels.filter(present)
    return label_column(codes, labels.to_pylist(), declared=array.type.ordered)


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
    if parts and len(series) >= SHORTEST_CHUNK * len(parts):
        return from_arrays(name, [np.asarray(part) for part in parts if len(part)])
    return from_arrays(name, [series.to_numpy()])
