"""pandas, Polars and Arrow frames, dicts and record arrays, as named columns."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
lazy import dask
lazy import narwhals as nw
lazy import pandas as pd
lazy import pyarrow as pa

from leastwise.data.arrow import from_arrow, stored_index, with_periods_dated
from leastwise.data.columns import Column
from leastwise.data.converting import as_array, from_arrays
from leastwise.data.series import as_column, as_series, from_categorical, from_polars, is_series
from leastwise.support.errors import InputError, listing, suggestion


class Frame(NamedTuple):
    """Named columns that are converted only when they are asked for. Those that were the index of a
    pandas frame are `row_names`."""

    names: list[str]
    rows: int
    read: Callable[[int], Column]
    row_names: Sequence[str] = ()

    def columns(self, wanted: Sequence[str]) -> dict[str, Column]:
        """The named columns, or an error that suggests the nearest name."""
        places = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(places) < len(self.names) or not all(map(places.__contains__, wanted)):
            require_columns(wanted, self.names)
        return {name: self.read(places[name]) for name in wanted}


def require_column(name: str, known: Collection[str], holder: str = "The data") -> None:
    """Refuse a name that is not among the columns."""
    if name not in known:
        raise InputError(
            f"{holder} has no column {name!r}. {suggestion(name, [*filter(None, known)])}"
        )


def require_columns(wanted: Sequence[str], names: Sequence[str], holder: str = "The data") -> None:
    """Refuse a wanted name unless exactly one column has it."""
    if len(known := set(names)) == len(names) and known.issuperset(wanted):
        return
    counts = Counter(names)
    for name in wanted:
        require_column(name, counts, holder)
        if counts[name] > 1:
            raise InputError(f"{holder} has several columns named {name!r}. Rename them.")


def as_frame(data: Any) -> Frame | None:
    """The data as a frame, or None if its columns have no names."""
    if isinstance(data, np.ndarray):
        fields = data.dtype.names
        return _from_mapping({name: data[name] for name in fields}) if fields else None
    if isinstance(data, Frame):
        return data
    if isinstance(data, str | os.PathLike):
        return None
    if (polars := nw.dependencies.get_polars()) and isinstance(data, polars.DataFrame):
        names = data.columns
        return Frame(names, len(data), lambda j: _from_polars(names[j], data, j))
    if is_pandas_frame(data):
        names = _column_names(data.columns)
        return Frame(names, len(data), lambda j: _from_pandas(names[j], data, j))
    if isinstance(data, Mapping):
        return _from_mapping(data)
    if nw.dependencies.get_pyarrow() and isinstance(data, pa.RecordBatch):
        data = pa.table(data)
    if nw.dependencies.is_pyarrow_table(data):
        names, index = data.column_names, stored_index(data.schema)
        return Frame(names, len(data), lambda j: _from_arrow(names[j], data, j), index)
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        keys = dict.fromkeys(key for row in data for key in row)
        return _from_mapping({key: [row.get(key) for row in data] for key in keys})
    if isinstance(data, list | tuple):
        return None
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        return None
    native = frame.to_native()  # Not the data itself, if that came wrapped by narwhals.
    return as_frame(frame.to_pandas() if native is data else native)


def is_pandas_frame(data: Any) -> bool:
    """narwhals also knows of stand-ins for pandas, but takes several times as long to say."""
    pandas = nw.dependencies.get_pandas()
    is_usual = pandas is not None and isinstance(data, pandas.DataFrame)
    return is_usual or nw.dependencies.is_pandas_dataframe(data)


def _column_names(index: Any) -> list[str]:
    # pandas would take as long to list text that Arrow holds as a small fit takes to solve.
    if type(values := index.array) is pd.arrays.ArrowStringArray:
        names = values.__arrow_array__().to_pylist()
        if None not in names:
            return names
    return list(map(str, index.tolist()))


def _from_arrow(name: str, table: Any, place: int) -> Column:
    if table.field(place).metadata:
        table, place = with_periods_dated(table.select([place])), 0
    return from_arrow(name, table.column(place))


def _from_polars(name: str, frame: Any, place: int) -> Column:
    # The public ways wrap each column twice, which for a wide frame costs as much as predicting.
    try:
        bare = frame._df.to_series(place)
        values = None if bare.null_count() else bare.to_numpy_view()
    except AttributeError:
        values = None
    if values is not None and values.ndim == 1 and values.dtype.kind == "f":
        return Column("number", (values,))
    return from_polars(name, frame.to_series(place))


def _from_pandas(name: str, frame: Any, place: int) -> Column:
    # The public ways build a Series, which on 10,000 rows would cost more than the fit.
    values = frame._get_column_array(place)
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return from_arrays(name, (values,))
    if type(values) is pd.Categorical:
        return from_categorical(values)
    if type(values) in (pd.arrays.ArrowStringArray, pd.arrays.ArrowExtensionArray):
        return from_arrow(name, values.__arrow_array__())
    if type(values) is pd.arrays.FloatingArray:
        return from_arrays(name, (values.to_numpy(values.dtype.numpy_dtype, na_value=np.nan),))
    if type(values) is pd.arrays.IntegerArray and not values.isna().any():
        return from_arrays(name, (values.to_numpy(values.dtype.numpy_dtype),))
    return as_column(name, frame.iloc[:, place])


def _from_mapping(data: Mapping[Any, Any]) -> Frame:
    names, given = [str(name) for name in data], computed(*data.values())
    require_aligned(*given)
    values = [_one_axis_or_more(name, column) for name, column in zip(names, given, strict=True)]
    lengths = {name: len(column) for name, column in zip(names, values, strict=True)}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"The columns differ in length: {listing(lengths.items())}. Give one value for each row."
        )
    return Frame(names, max(lengths.values(), default=0), lambda j: as_column(names[j], values[j]))


def _one_axis_or_more(name: str, values: Any) -> Any:
    if type(values) is np.ndarray and values.ndim:
        return values
    values = as_series(values)
    return values if is_series(values) else np.atleast_1d(as_array(repr(name), values))


def is_dask(values: Any) -> bool:
    """Whether this is a Dask array, frame or series."""
    kind: type = type(values)
    return _is_dask_type(kind)


@cache
def _is_dask_type(kind: type) -> bool:
    return hasattr(kind, "__dask_graph__") and hasattr(kind, "to_delayed")


def computed(*inputs: Any) -> tuple[Any, ...]:
    """The inputs in memory. Those of Dask come from one graph, so that their rows correspond."""
    return dask.compute(*inputs, traverse=False) if any(map(is_dask, inputs)) else inputs


def require_aligned(*inputs: Any) -> None:
    """Rows are paired by position. pandas users expect them to be paired by index."""
    indexes = []
    for given in inputs:
        for value in given.values() if isinstance(given, dict) else (given,):
            if hasattr(type(value), "iloc") and not is_dask(value):
                indexes.append(value.index)
    for index in indexes[1:]:
        if len(index) == len(indexes[0]) and not index.equals(indexes[0]):
            raise InputError(
                "The pandas inputs have different indexes, so their rows may not correspond. "
                "Align them, or pass .to_numpy() to pair the rows by position."
            )
