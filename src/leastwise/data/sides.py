"""X and y as users give them: arrays, lists, series or frames, known by name or by position."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.data.columns import Column, as_array, from_arrays, holds_huge_integers
from leastwise.data.frames import as_frame
from leastwise.data.series import as_column, as_series, is_series, series_name
from leastwise.data.sources import (
    ArrayDesign,
    array_design,
    position_names,
)
from leastwise.data.sparse import is_sparse_matrix, sparse_x
from leastwise.kernels.arrays import Array
from leastwise.support.errors import InputError, counted


def plain_design(
    first: Any, second: Any, intercept: bool
) -> tuple[ArrayDesign, Array, Array] | None:
    """The design of X and y, and their arrays, if they are ordinary numbers known by position."""
    x, y = _plain("X", first), _plain("y", second, named=False)
    if x is None or y is None:
        return None
    target = None if type(second) is np.ndarray else series_name(second)
    return array_design(x.shape[1:], x.dtype, y.shape[1:], target, intercept), x, y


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
            keeps_name = named and series_name(values) is not None
            return (
                None if keeps_name or column.kind != "number" or column.divisor else column.values
            )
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
    return {
        name: from_arrays(name, [matrix[:, j]]) for j, name in enumerate(names)
    }, array.ndim == 1


def labelled(x: Any, y: Any) -> tuple[dict[str, Column], dict[str, Column], bool]:
    (predictors, _), (responses, single) = side_columns("x", x), side_columns("y", y)
    renamed = {f"{n} (response)" if n in predictors else n: c for n, c in responses.items()}
    return predictors, renamed, single


def in_order(side: str, values: Any, names: Sequence[str]) -> dict[str, Column]:
    """Columns with no names of their own, taken as `names`."""
    if hasattr(values, "iloc") and values.ndim == 1 and len(names) > 1:  # One row of a frame.
        return as_frame(values.to_dict()).columns(names)  # type: ignore[union-attr]
    if not is_series(as_series(values)) and as_frame(values) is None:
        values = _shaped(side, as_array(side, values), len(names))
    columns = list(side_columns(side.lower(), values)[0].values())
    require_width(side, len(columns), len(names))
    return dict(zip(names, columns, strict=True))


def response_columns(y: Any, names: Sequence[str]) -> dict[str, Column]:
    frame = as_frame(y)
    return frame.columns(names) if frame is not None and len(names) > 1 else in_order("y", y, names)


def _shaped(side: str, array: Array, width: int) -> Array:
    """A lone value, or a vector that can only be one row, as a matrix."""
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


def by_position(side: str, values: Any, names: Sequence[str]) -> Any:
    """New rows for a fit of plain arrays. A frame is matched by name if it has the fit's names."""
    if side == "X" and is_sparse_matrix(values):
        require_width(side, (matrix := sparse_x(values)).shape[1], len(names))
        return matrix
    frame = None if type(values) is np.ndarray else as_frame(values)
    if frame is None:
        array = _shaped(side, as_array(side, values), len(names))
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
