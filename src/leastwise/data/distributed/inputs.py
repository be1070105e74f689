"""Dask collections as tables, which the workers make of their partitions."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from leastwise.data.distributed.aligning import aligned
from leastwise.data.distributed.partitions import Place
from leastwise.data.frames import as_frame, is_dask, require_column
from leastwise.data.rowoptions import Options
from leastwise.data.sides import positional_table, require_width
from leastwise.data.streams import Request, table_of
from leastwise.data.table import Table, Tables
from leastwise.rows.block import Schema
from leastwise.support.errors import InputError

# Makes a table of one partition's X, y (or None) and options.
type Maker = Callable[[Any, Any, Options], Table]


def _batches(make: Maker, held: dict[str, Any], place: Place) -> Iterator[Table]:
    if hasattr(type(held["X"]), "nnz"):
        raise InputError("This Dask array has sparse chunks. Pass one SciPy sparse matrix instead.")
    if len(held["X"]):
        options = {name: value for name, value in held.items() if name not in ("X", "y")}
        yield place.located(make(held["X"], held.get("y"), options))


def tables(make: Maker, x: Any, y: Any, options: Options) -> Tables:
    """A table for each partition of X. Nothing is read until a pass needs it."""
    sides = {"X": known_width(x)} if y is None else {"X": known_width(x), "y": known_width(y)}
    return aligned({**sides, **options}, partial(_batches, make))


def array_tables(schema: Schema, x: Any, y: Any, options: Options) -> Tables:
    """Tables of columns that are known by their position."""
    x = known_width(x)
    if hasattr(x, "chunks"):
        require_width("X", math.prod(x.shape[1:]), len(schema.predictors))
    return tables(partial(positional_table, schema), x, y, options)


def frame_tables(data: Any, request: Request, options: Options) -> Tables:
    """The requested columns of a Dask DataFrame. No others are read."""
    wanted, names = request.including(options).columns, names_of(data)
    for name in wanted:
        require_column(name, names)
    if labels := [label for label in dict.fromkeys(data.columns) if str(label) in wanted]:
        data = data[labels]
    return tables(partial(_from_frame, request), data, None, options)


def _from_frame(request: Request, frame: Any, _: None, options: Options) -> Table:
    return table_of(as_frame(frame), request, options)  # type: ignore[arg-type]


def names_of(data: Any) -> list[str]:
    """The columns of a Dask DataFrame."""
    if not hasattr(data, "columns"):
        raise InputError(
            f"A formula needs data with named columns, and got a Dask {type(data).__name__}. Give "
            "a Dask DataFrame, or X and y."
        )
    return [str(name) for name in data.columns]


def known_width(values: Any) -> Any:
    """The values, with their columns counted if Dask has lost count."""
    unknown = is_dask(values) and hasattr(values, "chunks") and np.isnan(values.shape[1:]).any()
    return values.copy().compute_chunk_sizes() if unknown else values


def example(values: Any) -> Any:
    """Rows in memory that show the columns' names and types, and whether integers are huge."""
    if not is_dask(values):
        return values
    if not hasattr(values, "chunks"):
        return values._meta
    rows = np.zeros((2, *values.shape[1:]) if values.ndim else (), values.dtype)
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and values.ndim:
        ends = values.map_blocks(lambda block: block[:1], dtype=values.dtype).compute()
        rows = np.concatenate([rows, ends])
    return rows
