"""The `time` option's values: numbers, dates or periods, as the instants of `rows.clock`."""

import numpy as np
lazy import pandas as pd

from leastwise.data.columns import Column
from leastwise.data.converting import from_arrays, with_dates_read
from leastwise.data.labels import NUMERAL
from leastwise.data.timetext import PERIODS, usual_start
from leastwise.kernels.arrays import Array
from leastwise.kernels.ticks import rebase
from leastwise.support.errors import InputError


def time_column(name: str, column: Column) -> Column:
    """The column as numbers or times, which labels may spell."""
    if column.kind != "label":
        return column
    texts = [str(label) for label in column.labels]
    if all(map(NUMERAL.fullmatch, texts)):
        values = np.array([*pd.to_numeric(texts).tolist(), None], object)
        return from_arrays(name, [values[column.values]])
    if any(all(map(pattern.fullmatch, texts)) for pattern in PERIODS.values()):
        starts = np.array([*map(usual_start, texts), "NaT"], "M8[s]")
        return from_arrays(name, [starts[column.values]])
    dates = with_dates_read(name, Column("label", column.chunks, labels=texts))
    if dates.kind == "label" and not column.codes:
        stray = next((text for text in texts if not text[:4].isdecimal()), texts[0])
        raise InputError(
            f"time needs numbers, dates or periods, and {name!r} holds text such as {stray!r}. "
            "Convert it, or write it as 2025-03-04, 2025-03 or 2025Q1."
        )
    return column.as_codes() if dates.kind == "label" else dates


def kind_of(column: Column) -> str:
    """What `rows.clock.time_kind` is to say of a column of numbers or times."""
    if column.kind != "time":
        return "time"
    return "durations" if column.is_duration else "dates"


def instants_of(column: Column) -> Array:
    """A column of numbers or times as instants, NaN in its gaps."""
    if not column.divisor:
        return column.floats()
    values, remainder = rebase(column.values, column.divisor, 0.0)
    # Its own last bits depend on the unit that counted the ticks, which batches need not share.
    remainder = np.where(np.isnan(values), 0.0, remainder).astype(np.float32)
    return values + 1j * remainder if remainder.any() else values
