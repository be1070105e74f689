"""The links of all the rows but one part of them, for each of a few parts, from one reading.

Each level of every effect but the first is split into one for each part. Leaving a part out is then
dropping its columns and joining the others again. Nothing is subtracted, so a link that only that
part made is exactly gone.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.links import merge_repeats
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.effects.dummies import Dummies
from leastwise.linalg.effects.holding import changed
from leastwise.linalg.effects.links import Links, Pairs, find_links
from leastwise.rows.block import Block, Source
from leastwise.rows.demeaning import DUMMIES

_MOST_SPLIT_CELLS = 2**24  # In a table with a row for each split level.
_FEW_PARTS = 3  # Up to here, reading the rows for each takes no longer.


@kernel
def _copy_without(pairs: Pairs, bits: int, part: int, out: Pairs, totals: Floats) -> None:
    """Copy the entries whose column's last few `bits` are not `part`, and add up each row's."""
    count, mask = np.uint64(0), (1 << bits) - 1
    for row in range(totals.shape[0]):
        total = 0.0
        for at in range(np.uint64(pairs.starts[row]), np.uint64(pairs.starts[row + 1])):
            is_kept = pairs.places[at] & mask != part  # A branch would often be guessed wrongly.
            out.places[count], out.data[count] = pairs.places[at] >> bits, pairs.data[at]
            total += pairs.data[at] * is_kept
            count += np.uint64(is_kept)
        out.starts[row + 1], totals[row] = count, total


class Parted(NamedTuple):
    """The `rows` and links of the `split` levels, whose last few `bits` number their part."""

    rows: Source
    split: Links
    bits: int
    whole: Links
    later_effects: int

    def _kept(self, pairs: Pairs, whole: Pairs, part: int) -> tuple[Pairs, Floats]:
        out = Pairs(np.zeros_like(pairs.starts), *map(np.empty_like, pairs[1:]))
        totals = np.empty(len(pairs.starts) - 1)
        _copy_without(pairs, self.bits, part, out, totals)
        if len(pairs.data) > len(whole.data):  # Some pair of levels is in several parts.
            merge_repeats(*out, False, np.full(self.whole.others, -1))
        return Pairs(out.starts, *(own[: out.starts[-1]] for own in out[1:])), totals

    def without(self, part: int) -> Links:
        """The links of the rows of all the other parts."""
        (diagonal, across, upper), parts = self.split, 1 << self.bits
        across, totals = self._kept(across, self.whole.across, part)
        upper = upper._replace(starts=upper.starts[::parts].copy())
        upper, _ = self._kept(upper, self.whole.upper, part)
        weights = np.delete(diagonal[self.split.first :].reshape(-1, parts), part, 1).sum(axis=1)
        return Links(np.append(totals / self.later_effects, weights), across, upper)


def _split(block: Block, part_of: Callable[[Block], Array], first: int, bits: int) -> Block:
    codes, parts = block.groupings[DUMMIES].copy(), part_of(block)
    for own in codes.T[1:]:
        own[:] = ((own - first) << bits) + parts + first
    return replace(block, groupings={DUMMIES: codes})


def parted(
    rows: Source, dummies: Dummies, part_of: Callable[[Block], Array], parts: int
) -> Parted | None:
    """For rows that lie in so many `parts`. None if that would not pay, or if an effect has slopes,
    whose columns depend on the rows."""
    (first, *later), bits = sorted(dummies.places), (parts - 1).bit_length()
    each = 2**bits  # The split levels for each whole one.
    cells = dummies.links.others * each * whole_vectors(len(rows.schema.base))
    if any(dummies.slopes) or parts <= _FEW_PARTS or not 0 < cells <= _MOST_SPLIT_CELLS:
        return None
    places = [
        replace(own, start=first.stop + (own.start - first.stop) * each, count=own.count * each)
        for own in later
    ]
    split = changed(rows, partial(_split, part_of=part_of, first=first.stop, bits=bits))
    return Parted(split, find_links(split, [first, *places]), bits, dummies.links, len(later))
