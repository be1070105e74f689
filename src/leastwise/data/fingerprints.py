"""Noticing rows that change between passes, when each pass computes or reads them afresh.

A one-pass fit pays for this too, so most columns are checked only on a sample of the rows. The
sample is chosen by the rows' values, and so is the same in whatever order they come.
"""

from typing import NamedTuple

import numpy as np

from leastwise.data.columns import Column, label_hashes
from leastwise.data.table import Table
from leastwise.kernels.arrays import Array
lazy from leastwise.kernels.hashing import mix_into, pick_by_value


class Fingerprint(NamedTuple):
    """Sums of hashes: of the rows' values, and of their values with their positions."""

    values: int = 0
    order: int = 0

    def plus(self, other: Fingerprint) -> Fingerprint:
        return Fingerprint((self.values + other.values) % 2**64, (self.order + other.order) % 2**64)


def fingerprint(table: Table, share: float, least_rows: float = 0) -> Fingerprint:
    """Hash one column whole, and all of them in the `share` of the rows that its values pick.

    It is the first column that picks `least_rows`. If none does, every row is hashed.
    """
    matrices = (np.atleast_2d(np.asarray(array).T) for array in reversed(table.arrays))  # y first.
    columns = [Column("number", (values,)) for matrix in matrices for values in matrix]
    columns += [column for _, column in table.named_columns()]
    places = np.empty(table.rows, np.int64)
    for column in columns:
        count, total, order = pick_by_value(_bits(column, slice(None)), share, places)
        if count >= least_rows:
            sample = places[:count]
            break
    else:
        sample = np.arange(len(places))
    hashes = np.zeros(len(sample), np.uint64)
    for column in columns:
        mix_into(hashes, _bits(column, sample))
    weighted = hashes * sample.view(np.uint64)
    return Fingerprint(total, order).plus(Fingerprint(int(hashes.sum()), int(weighted.sum())))


def _bits(column: Column, rows: Array | slice) -> Array:
    part = column.holding(column.values[rows])
    values = label_hashes(part) if part.kind == "label" else part.floats()
    bits = np.ascontiguousarray(values).view(np.uint64)
    bits.flags.writeable = False  # So that one compilation serves every source.
    return bits
