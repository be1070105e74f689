"""pandas, Polars and Arrow frames, dicts and record arrays, as named columns."""

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from leastwise.data.columns import SHORTEST_CHUNK, Column, as_array, from_arrays, label_column
from leastwise.errors import InputError, listing, suggestion
from leastwise.passes.ticks import NO_TICKS


class Frame(NamedTuple):
    """Named columns that are converted only when they are asked for."""

    names: list[str]
    rows: int
    read: Callable[[int], Column]

    def columns(self, wanted: Any) -> dict[str, Column]:
        """The named columns, or an error that suggests the nearest name."""
        places = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(places) < len(self.names) or not all(map(places.__contains__, wanted)):
            counts = Counter(self.names)
            for name in wanted:
                require_column(name, places)
                if counts[name] > 1:
                    raise InputError(f"The data has several columns named {name!r}. Rename them.")
        return {name: self.read(places[name]) for name in wanted}


def require_column(name: str, known: Any, holder: str = "The data") -> None:
    """Refuse a name that is not among the columns."""
    if name not in known:
        computed = re.search(r"[*/^]", name) and any(
            word in known for word in re.findall(r"\w+", name)
        )
        advice = (
            "If that is an expression, compute it as a column."
            if computed
            else suggestion(name, known)
        )
        raise InputError(f"{holder} has no column {name!r}. {advice}")


def as_frame(data: Any) -> Frame | None:
    """The data as a frame, or None if its columns have no names."""
    if isinstance(data, np.ndarray):
        return (
            _from_mapping({name: data[name] for name in data.dtype.names})
            if data.dtype.names
            else None
        )
    if isinstance(data, Frame):
        return data
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if nw.dependencies.is_pandas_dataframe(data):
        names = list(map(str, data.columns.tolist()))
        return Frame(names, len(data), lambda j: _from_pandas(names[j], data, j))
    if nw.dependencies.is_polars_dataframe(data):
        return Frame(data.columns, len(data), partial(_from_polars, data.get_columns()))
    if nw.dependencies.is_pyarrow_table(data):
        names = data.column_names
        return Frame(names, len(data), lambda j: from_arrow(names[j], data.column(j)))
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        return _from_mapping({key: [row.get(key) for row in data] for key in keys})
    if isinstance(data, str | list | tuple | os.PathLike):
        return None
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return None
    names = frame.columns
    return Frame(names, len(frame), lambda j: _from_series(names[j], frame.get_column(names[j])))


# Plain numbers, the usual column, skip narwhals: on 10,000 rows it would cost more than the fit.


def _from_pandas(name: str, frame: Any, place: int) -> Column:
    # The public way builds a Series, and takes twenty times as long.
    stored = getattr(frame, "_get_column_array", None)
    values = stored(place) if stored else frame.iloc[:, place].values
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return from_arrays(name, (values,))
    if nw.dependencies.get_pandas().Categorical is type(values):
        return _from_categorical(values)
    return as_column(name, frame.iloc[:, place])


def _from_categorical(values: Any) -> Column:
    return label_column(values.codes, values.categories.tolist(), declared=True)


def _from_polars(columns: list[Any], place: int) -> Column:
    if (series := columns[place]).dtype.is_float() and series.n_chunks() == 1:
        return Column("number", (series.to_numpy(),))
    return _from_series(series.name, nw.from_native(series, series_only=True))


def from_arrow(name: str, chunked: Any) -> Column:
    """One column of an Arrow table."""
    if chunked.num_chunks == 1 and nw.dependencies.get_pyarrow().types.is_floating(chunked.type):
        return Column("number", (chunked.chunk(0).to_numpy(zero_copy_only=False),))
    return _from_series(name, nw.from_native(chunked, series_only=True))


def _from_mapping(data: Mapping[Any, Any]) -> Frame:
    names = [str(name) for name in data]
    given = zip(names, map(_as_series, data.values()), strict=True)
    values = [v if is_series(v) else np.atleast_1d(as_array(repr(n), v)) for n, v in given]
    lengths = {name: len(column) for name, column in zip(names, values, strict=True)}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"The columns differ in length: {listing(lengths.items())}. Give one value for each row."
        )
    return Frame(names, max(lengths.values(), default=0), lambda j: as_column(names[j], values[j]))


def _as_series(values: Any) -> Any:
    """pandas's own arrays, such as a Categorical, would lose their meaning as NumPy's."""
    pd = nw.dependencies.get_pandas()
    return (
        pd.Series(values) if pd and isinstance(values, pd.api.extensions.ExtensionArray) else values
    )


def is_series(values: Any) -> bool:
    """Whether this is one column of a frame library."""
    return not isinstance(values, np.ndarray | list) and nw.dependencies.is_into_series(values)


def series_name(values: Any) -> str | None:
    """The name of a series that has one."""
    name = getattr(values, "name", None) if is_series(values) else None
    return None if name is None or name == "" else str(name)


def as_column(name: str, values: Any) -> Column:
    """A series, array or list as a column."""
    values = _as_series(values)
    if isinstance(getattr(values, "dtype", None), np.dtype) and is_series(values):
        values = values.to_numpy()
    if is_series(values):
        return _from_series(name, nw.from_native(values, series_only=True))
    array = as_array(name, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name!r} has shape {array.shape}. Give one value for each row.")
    return from_arrays(name, [array])


def _from_series(name: str, series: nw.Series[Any]) -> Column:
    dtype = series.dtype
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return _categories(series)
    if dtype == nw.Decimal or (
        len(series) and dtype == nw.Unknown and series.null_count() == len(series)
    ):
        series = series.cast(nw.Float64)
    elif (
        dtype == nw.UInt64
        and series.null_count()
        and (largest := series.drop_nulls().to_numpy().max(initial=0)) >= 2**63
    ):
        filled = from_arrays(name, [series.fill_null(largest).to_numpy()]).floats()
        return Column("number", (np.where(series.is_null().to_numpy(), np.nan, filled),))
    elif (dtype.is_integer() or dtype == nw.Boolean) and series.null_count():
        ticks = series.cast(nw.Int64).fill_null(int(NO_TICKS)).to_numpy()
        return Column("number", (ticks.astype(np.int64, copy=False),), 1)
    elif dtype.is_nested():
        raise InputError(f"{name!r} holds lists or records. Give it one value in each row.")
    native = series.to_native()
    if series.implementation.is_polars() and native.n_chunks() > 1:
        parts = native.get_chunks()
    else:
        parts = native.chunks if series.implementation.is_pyarrow() else []
    if parts and len(series) >= SHORTEST_CHUNK * len(parts):
        chunks = [np.asarray(part) for part in parts if len(part)]
    else:
        chunks = [series.to_numpy()]
    return from_arrays(name, chunks)


def _categories(series: nw.Series[Any]) -> Column:
    """Each library's own dictionary encoding is many times faster than a portable one."""
    native = series.to_native()
    if series.implementation.is_polars():
        import polars as pl

        declared = native.dtype == pl.Enum
        if not declared:
            native = native.cast(pl.Enum(native.unique().drop_nulls().cast(pl.String)))
        codes = native.to_physical().cast(pl.Int32).fill_null(-1)
        return label_column(codes.to_numpy(), native.dtype.categories.to_list(), declared)
    if series.implementation.is_pyarrow():
        native = native.dictionary_encode().unify_dictionaries().combine_chunks()
        codes = native.indices.cast("int32").fill_null(-1)
        return label_column(codes.to_numpy(), native.dictionary.to_pylist(), native.type.ordered)
    if native.dtype == "category":
        return _from_categorical(native.array)
    return label_column(*native.factorize())
