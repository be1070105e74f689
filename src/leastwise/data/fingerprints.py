"""Noticing rows that change between passes, when each pass computes or reads them afresh.

A one-pass fit pays for this too, so most columns are checked only on a sample of the rows. The
sample is chosen by the rows' values, and so is the same in whatever order they come.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from leastwise.data.columns import Column, label_hashes
from leastwise.passes.block import Array
from leastwise.passes.hashing import mix_into

# One row in 64 is sampled, which costs about a twentieth of the quickest pass.
_SAMPLED_BELOW = np.uint64(2**64 // 64)


class Fingerprint(NamedTuple):
    """Sums of hashes: of the rows' values, and of their values with their positions."""

    values: int = 0
    order: int = 0

    def plus(self, other: Fingerprint) -> Fingerprint:
        return Fingerprint((self.values + other.values) % 2**64, (self.order + other.order) % 2**64)


def fingerprint(columns: Iterable[Column], rows: int, least_sample: int = 0) -> Fingerprint:
    """Hash whole columns until they pick out `least_sample` rows, and the rest in those rows."""
    hashes, found = np.zeros(rows, np.uint64), Fingerprint()
    sample: Array | None = None
    for column in columns:
        values = column.values if sample is None else column.values[sample]
        part = Column(column.kind, (values,), column.divisor, column.labels)
        found = found.plus(Fingerprint(*mix_into(hashes, _bits(part))))
        if sample is None:
            chosen = np.flatnonzero(hashes < _SAMPLED_BELOW)
            if len(chosen) >= least_sample:
                sample, hashes = chosen, hashes[chosen]
    return found


def _bits(column: Column) -> Array:
    values = label_hashes(column) if column.kind == "label" else column.floats()
    return np.ascontiguousarray(values).view(np.uint64)
