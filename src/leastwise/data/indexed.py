"""pandas frames whose index, or whose columns of several levels, a formula names."""

from collections.abc import Sequence
from typing import Any

lazy import narwhals as nw

from leastwise.data.frames import is_pandas_frame
from leastwise.data.remarks import Remarks
from leastwise.support.errors import listing
from leastwise.support.names import flat_names


def with_plain_columns(
    data: Any, wanted: Sequence[str], remarks: Remarks | None
) -> tuple[Any, Sequence[str]]:
    """The data with one name for each column, and the `wanted` levels of its index, now columns."""
    if not hasattr(type(data), "iloc"):
        return data, ()
    in_memory = is_pandas_frame(data)
    if not in_memory and not nw.dependencies.is_dask_dataframe(data):
        return data, ()
    example, notes = data if in_memory else data._meta, []
    # Names such as "('Close', 'ACME')" are those of a fit of X and y.
    if example.columns.nlevels > 1 and {*map(str, example.columns)}.isdisjoint(wanted):
        names = flat_names([tuple(map(str, levels)) for levels in example.columns], wanted)
        data = data.copy(deep=False)
        data.columns = names
        notes.append(f"The columns have several levels, and were named {listing(names, 4)}.")
    index_names = list(example.index.names)
    own = ["index"] if index_names == [None] else index_names
    if levels := [n for n in own if n in wanted and own.count(n) == 1 and n not in data.columns]:
        data = (
            data.reset_index(levels if len(own) > 1 else None) if in_memory else data.reset_index()
        )
        notes.append(f"The frame's index gave {listing(levels)}.")
    if notes and remarks is not None:
        remarks.tell(*notes)
    return data, levels
