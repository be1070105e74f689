"""One column of pandas, Polars or Arrow, read without a copy where that is possible."""

from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd
lazy import polars as pl
lazy import pyarrow as pa

from leastwise.data.arrow import (
    from_arrow,
    from_decimals,
    from_values,
    has_long_chunks,
    with_periods_dated,
)
from leastwise.data.columns import Column, integer_column, label_column
from leastwise.data.converting import as_array, from_arrays
from leastwise.support.errors import InputError
from leastwise.support.forks import polars_may_hang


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
    return from_values(name, series)


def from_polars(name: str, series: Any) -> Column:
    """A Polars Series."""
    dtype = series.dtype
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return from_arrow(name, pa.chunked_array(series))
    if dtype in (pl.Int128, pl.UInt128):  # Neither NumPy nor Arrow has these.
        narrow = series.cast(pl.Int64, strict=False)
        if narrow.null_count() > series.null_count() or polars_may_hang():
            return integer_column(series.to_list())
        series = narrow
    elif (dtype.is_float() or dtype.is_integer()) and not series.null_count():
        if has_long_chunks(series, series.n_chunks()):
            return from_arrays(name, [part.to_numpy() for part in series.get_chunks() if len(part)])
        return from_arrays(name, (series.to_numpy(),))
    # Filling gaps would need Polars's threads.
    would_hang = polars_may_hang() and series.null_count() and dtype != pl.Object
    if would_hang or dtype.is_float() or dtype.is_integer():
        return from_arrow(name, pa.chunked_array(series))
    if isinstance(dtype, pl.Extension):
        return from_arrow(name, with_periods_dated(series.to_frame().to_arrow()).column(0))
    if dtype.is_decimal():
        return from_decimals(name, series)
    return from_values(name, series, series.get_chunks())
