"""The levels of a fixed effect as whole numbers, which are the same in every batch and container."""

from collections.abc import Sequence

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from leastwise.data.columns import Column, Level, as_labels
from leastwise.kernels.arrays import Array
from leastwise.rows.labelled import Labelled, labelled
lazy from leastwise.kernels.grouping import whole_labels

# A number as Python writes it. Such text is the same level as the number, as in a text file.
_WHOLE, _DECIMAL = r"^(0|-?[1-9][0-9]{0,17})$", r"^-?(0|[1-9][0-9]{0,8})\.[0-9]{0,5}[1-9]$"
_NEAR_THE_LIMIT = r"^-?[1-9][0-9]{18}$"  # Some of these are too large for 64 bits.


def level_column(column: Column) -> Column:
    """An effect's column as plain numbers, or else as labels."""
    dtype = column.chunks[0].dtype
    if column.kind == "label" or (column.kind == "number" and dtype not in (np.uint64, object)):
        return column
    return as_labels(column, column.missing())


def level_values(column: Column) -> Array:
    """Such a column, for a block."""
    return labelled(column.values, column.labels) if column.kind == "label" else column.values


def _text_keys(texts: Sequence[Level]) -> Array:
    keys = pd.util.hash_array(np.array(texts, object), categorize=False).view(np.int64) | 1
    array = pa.array(texts, pa.large_string())
    for pattern, kind in ((_WHOLE, pa.int64()), (_DECIMAL, pa.float64())):
        found = pc.match_substring_regex(array, pattern)
        numbers = array.filter(found).cast(kind).to_numpy()
        keys[found.to_numpy(zero_copy_only=False)] = whole_labels(numbers)
    for place in np.flatnonzero(pc.match_substring_regex(array, _NEAR_THE_LIMIT)).tolist():
        if abs(number := int(texts[place])) < 2**63:
            keys[place] = number
    return keys


def label_keys(labels: Sequence[Level]) -> Array:
    """A key for each label. A whole number is its own key."""
    if all(issubclass(kind, str) for kind in set(map(type, labels))):
        return _text_keys(labels)
    keys = _text_keys([str(int(v) if isinstance(v, bool) else v) for v in labels])
    for place, label in enumerate(labels):
        if isinstance(label, float):
            keys[place] = whole_labels(np.array([label]))[0]
        elif isinstance(label, int) and abs(label) < 2**63:
            keys[place] = label
    return keys


def number_keys(values: Array) -> Array:
    """The keys of plain numbers. They are read-only, as a frame's own are, so that kernels are
    compiled once and those need no copy."""
    values = np.asarray(values)
    keys = (values if values.dtype == np.int64 else whole_labels(values)).ravel().view()
    keys.flags.writeable = False
    return keys


class RowKeys:
    """Gives the key of each row. It remembers the last labels, which the next block often shares."""

    def __init__(self) -> None:
        self._last: tuple[Sequence[Level], Array] | None = None

    def __reduce__(self) -> tuple[type, tuple]:
        return RowKeys, ()

    def of_labels(self, labels: Sequence[Level]) -> Array:
        """The labels' keys, and then one for a gap."""
        last = self._last
        if last is None or last[0] is not labels:
            self._last = last = labels, np.append(label_keys(labels), 0)
        return last[1]

    def __call__(self, values: Array) -> Array:
        if isinstance(values, Labelled):
            values = self.of_labels(values.labels)[np.asarray(values)]
        return number_keys(values)
