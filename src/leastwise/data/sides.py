"""X and y as users give them: arrays, lists, series or frames, known by name or by position."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from leastwise.data.columns import Column, holds_huge_integers
from leastwise.data.converting import as_array, from_arrays
from leastwise.data.frames import Frame, as_frame
from leastwise.data.rowoptions import Options, resolve
from leastwise.data.series import as_column, as_series, is_series, series_name
from leastwise.data.sources import ArrayDesign, array_design, position_names
from leastwise.data.sparse import compressed, is_sparse_matrix
from leastwise.data.streams import Request, as_requested, table_of
from leastwise.data.table import Table
from leastwise.data.terms import is_term, with_terms
from leastwise.kernels.arrays import Array
from leastwise.rows.block import Compressed, Schema
from leastwise.support.errors import InputError, counted
from leastwise.support.limits import require_memory

type Arrays = tuple[Array | Compressed, ...]


def plain_design(x: Any, y: Any, intercept: bool) -> tuple[ArrayDesign, Arrays] | None:
    """The design of X and y, and their arrays, if they are ordinary numbers known by position."""
    target = None if type(y) is np.ndarray else series_name(y)
    if is_sparse_matrix(x):
        matrix, (responses, single) = compressed(x), side_columns("y", y)
        y_shape = () if single else (len(responses),)
        design = array_design((matrix.width,), x.dtype, y_shape, target, intercept, sparse=True)
        design = ArrayDesign(design.schema._replace(targets=list(responses)))
        return design, (matrix, _by_position("y", y, list(responses)))
    x, y = _plain("X", x), _plain("y", y, named=False)
    if x is None or y is None:
        return None
    return array_design(x.shape[1:], x.dtype, y.shape[1:], target, intercept), (x, y)


def array_table(arrays: Arrays, options: Options) -> Table:
    """X and y, or X alone, with their options."""
    rows = _same_rows(arrays[0].shape[0], arrays[-1].shape[0])
    return Table({}, resolve(options, {}, rows) if options else {}, rows, arrays=arrays)


def positional_table(schema: Schema, x: Any, y: Any, options: Options) -> Table:
    """Rows for a design of plain arrays. `y` may be None."""
    x = _by_position("X", x, schema.predictors)
    return array_table((x,) if y is None else (x, _by_position("y", y, schema.targets)), options)


def side_by_side(
    x: Mapping[str, Column],
    y: Mapping[str, Column],
    options: Options,
    labels: frozenset[str] = frozenset(),
) -> Table:
    """The columns of X and y as one table. Options that are terms may read them."""
    lengths = [len(next(iter(side.values()))) for side in (x, y) if side]
    rows = _same_rows(lengths[0], lengths[-1]) if lengths else 0
    columns = {**x, **y}
    if any(map(is_term, options.values())):
        frame = Frame(list(columns), rows, list(columns.values()).__getitem__)
        return table_of(frame, Request(frame.names, labels), with_terms(options, columns))
    return Table(as_requested(columns, labels), resolve(options, {}, rows), rows)


def _same_rows(of_x: int, of_y: int) -> int:
    if of_x != of_y:
        raise InputError(
            f"X has {counted(of_x, 'row')} and y has {of_y:,}. Give one y for each row of X, with "
            "the predictors in its columns."
        )
    return of_x


def _matrix(name: str, values: Any) -> Array:
    array = values if type(values) is np.ndarray else as_array(name, values)
    if not 1 <= array.ndim <= 2:
        held = type(values).__name__ if array.dtype == object else f"shape {array.shape}"
        raise InputError(
            f"{name} must be a vector or a matrix with a row for each case, not {held}."
        )
    return array


def _plain(name: str, values: Any, named: bool = True) -> Array | None:
    """The values as an array of ordinary numbers, or None if they have names or need converting."""
    if type(values) is not np.ndarray:
        if is_series(as_series(values)):
            column = as_column(name, values)
            if named and series_name(values) is not None:
                return None
            return column.values if column.kind == "number" and not column.divisor else None
        if as_frame(values) is not None:
            return None
    array = _matrix(name, values)
    kind = array.dtype.kind
    return array if kind == "f" or (kind in "iub" and not holds_huge_integers(array)) else None


def side_columns(stem: str, values: Any) -> tuple[dict[str, Column], bool]:
    """Columns under their own names or their positions, and whether there was only one axis."""
    if (frame := as_frame(values)) is not None:
        return frame.columns(frame.names), False
    if is_series(as_series(values)):
        name = series_name(values) or stem
        return {name: as_column(name, values)}, True
    array = _matrix(stem.replace("x", "X"), values)
    names = position_names(stem, array.shape[1:])
    matrix = array if array.ndim == 2 else array[:, None]
    columns = {name: from_arrays(name, [matrix[:, j]]) for j, name in enumerate(names)}
    return columns, array.ndim == 1


def labelled(x: Any, y: Any) -> tuple[dict[str, Column], dict[str, Column], bool]:
    """The named columns of X and of y, and whether y had only one axis."""
    (predictors, _), (responses, single) = side_columns("x", x), side_columns("y", y)
    renamed = {}
    for name, column in responses.items():
        while name in predictors:
            name += " (response)"
        renamed[name] = column
    return predictors, renamed, single


def in_order(side: str, values: Any, names: Sequence[str]) -> dict[str, Column]:
    """Columns with no names of their own, taken as `names`."""
    if hasattr(values, "iloc") and values.ndim == 1 and len(names) > 1:  # One row of a frame.
        return as_frame(values.to_dict()).columns(names)  # type: ignore[union-attr]
    if is_sparse_matrix(values):
        needed = 8.0 * math.prod(values.shape)
        require_memory(
            needed, f"Making {side} dense, as it was fitted,", "Give fewer rows at once."
        )
        values = values.toarray()
    if not is_series(as_series(values)) and as_frame(values) is None:
        values = _shaped(side, values, len(names))
    columns = list(side_columns(side.lower(), values)[0].values())
    require_width(side, len(columns), len(names))
    return dict(zip(names, columns, strict=True))


def response_columns(y: Any, names: Sequence[str]) -> dict[str, Column]:
    frame = as_frame(y)
    return frame.columns(names) if frame is not None and len(names) > 1 else in_order("y", y, names)


def _shaped(side: str, values: Any, width: int) -> Array:
    """A lone value, or a vector that can only be one row, as a matrix."""
    array = as_array(side, values)
    if array.ndim == 0 and array.dtype == object and width > 1:
        raise InputError(f"{side} is a {type(values).__name__}. Give a matrix or a frame of rows.")
    one_row = array.ndim == 0 or (array.ndim == 1 and width > 1 and len(array) == width)
    array = _matrix(side, array.reshape(1, -1) if one_row else array)
    require_width(side, array.shape[1] if array.ndim == 2 else 1, width)
    return array


def require_width(side: str, found: int, width: int) -> None:
    if found != width:
        raise InputError(
            f"{side} has {counted(found, 'column')}, and the fit has {width:,}. Give the columns "
            "that were fitted, in the same order."
        )


def _by_position(side: str, values: Any, names: Sequence[str]) -> Array | Compressed:
    """New rows for a fit of plain arrays. A frame is matched by name if it has the fit's names."""
    if side == "X" and is_sparse_matrix(values):
        require_width(side, (matrix := compressed(values)).shape[1], len(names))
        return matrix
    frame = None if type(values) is np.ndarray else as_frame(values)
    if frame is None:
        array = _shaped(side, values, len(names))
        if array.dtype.kind in "fiub":
            return array
    named = frame is not None and set(names) <= set(frame.names)
    columns = frame.columns(names) if frame and named else in_order(side, values, names)
    for name, column in columns.items():
        if column.kind != "number":
            raise InputError(
                f"{side} must hold numbers, as when it was fitted, and {name!r} does not."
            )
    return np.array([column.floats() for column in columns.values()]).T
