"""DᵀWD, which has an entry for each pair of levels that share a row.

DᵀWD = [ diag(d₁)  C                 ]     The first effect's own part is diagonal, so it can
       [ Cᵀ        diag(d₂) + U + Uᵀ ]     be eliminated exactly. C links it to the others.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.links import add_diagonal, connect, count_pairs, merge_repeats, place_pairs
from leastwise.linalg.effects.holding import Held
from leastwise.linalg.effects.layout import Place
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.demeaning import NO_WEIGHTS, Entries, entries_of

# Rows wait to be reduced to their pairs until there are this many for each level.
_WAITING_ROWS, _LEAST_WAITING = 4, 2**16


class Pairs(NamedTuple):
    """A sparse matrix by rows, as the kernels take it."""

    starts: Array
    places: Array
    data: Floats

    def matrix(self, columns: int) -> csr_array:
        narrow = self.starts.astype(np.int32) if len(self.data) < 2**31 else self.starts
        return csr_array((self.data, self.places, narrow), (len(self.starts) - 1, columns))

    @classmethod
    def of(cls, matrix: csr_array) -> Pairs:
        places = matrix.indices.astype(np.int32, copy=False)
        return cls(matrix.indptr.astype(np.int64), places, matrix.data)

    def plus(self, other: Pairs, columns: int) -> Pairs:
        return Pairs.of(self.matrix(columns) + other.matrix(columns))

    def cut(self, start: int, stop: int) -> Pairs:
        """Some rows, without a copy."""
        return self._replace(starts=self.starts[start : stop + 1])


class Links(NamedTuple):
    """(d₁, d₂), C and U. The columns of C and U are counted from the end of the first effect."""

    diagonal: Floats
    across: Pairs
    upper: Pairs

    @property
    def first(self) -> int:
        """The number of columns that the first effect has."""
        return len(self.across.starts) - 1

    @property
    def others(self) -> int:
        return len(self.diagonal) - self.first

    def plus(self, other: Links) -> Links:
        return Links(
            self.diagonal + other.diagonal,
            self.across.plus(other.across, self.others),
            self.upper.plus(other.upper, self.others),
        )

    def connected(self, one: Place, other: Place) -> tuple[Array, Array]:
        """For each level of an effect and of a later one, a name for the set that their shared rows
        connect it to: one of the later effect's levels, or -1 if it has no rows."""
        pairs, row = (self.upper, one.start - self.first) if one.start else (self.across, 0)
        of_one, of_other = np.empty(one.count, np.int64), np.arange(other.count)
        starts = pairs.cut(row, row + one.count).starts
        alive = self.diagonal[other.levels] > 0
        sets = int(np.count_nonzero(alive))
        connect(starts, pairs.places, other.start - self.first, sets, of_one, of_other)
        return of_one, np.where(alive, of_other, -1)


def _pairs(parts: Sequence[Entries], owners: Sequence[Place], places: Sequence[Place]) -> Pairs:
    """The products of the entries of some neighbouring effects with those of all later effects."""
    first, size, entries = places[0].stop, places[-1].stop, places[-1].entries.stop
    start, stop = (owners[0].start, owners[-1].stop) if owners else (size, size)
    later = {e: np.arange(own.entries.stop, entries) for own in owners for e in own.entries}
    later = {entry: others for entry, others in later.items() if len(others)}
    starts, rows = np.zeros(stop - start + 1, np.int64), sum(len(part.codes) for part in parts)
    for entry, others in later.items():
        lengths: Array = np.zeros(stop - start, np.int32 if rows < 2**31 else np.int64)
        for codes, _, weights in parts:
            count_pairs(codes, entry, start, weights, lengths)
        starts[1:] += lengths * np.int64(len(others))
    np.cumsum(starts, out=starts)
    ends, columns, data = starts.copy(), np.empty(starts[-1], np.int32), np.empty(starts[-1])
    ones = all(not len(p.values) and _is_plain(p.weights) for p in parts) if later else True
    for entry, others in later.items():
        for part in parts:
            written = NO_WEIGHTS if ones else data
            place_pairs(*part, entry, others, start, first, ends, columns, written)
    count = merge_repeats(starts, columns, data, ones, np.full(size - first, -1)) if later else 0
    if 2 * count < len(data):
        return Pairs(starts, columns[:count].copy(), data[:count].copy())
    return Pairs(starts, columns[:count], data[:count])


def _is_plain(weights: Floats) -> bool:
    return not ((weights > 0) & (weights != 1)).any()


def _diagonal(parts: Sequence[Entries], size: int) -> Floats:
    diagonal = np.zeros(size)
    for part in parts:
        add_diagonal(*part, diagonal)
    return diagonal


def link_jobs(parts: Sequence[Entries], places: Sequence[Place]) -> list[partial]:
    """What makes C, U and the diagonal, for effects in the order of their columns."""
    pairs = [partial(_pairs, parts, owners, places) for owners in (places[:1], places[1:])]
    return [*pairs, partial(_diagonal, parts, places[-1].stop)]


def _links_of(parts: Sequence[Entries], places: Sequence[Place]) -> Links:
    across, upper, diagonal = (job() for job in link_jobs(parts, places))
    return Links(diagonal, across, upper)


class Gathered(NamedTuple):
    """The links of some rows, and other rows that have yet to be reduced to theirs."""

    links: Links | None
    waiting: list[Entries]

    def reduced(self, places: Sequence[Place]) -> Links:
        """The links of all the rows."""
        if self.links is not None and not self.waiting:
            return self.links
        more = _links_of(self.waiting, places)
        return more if self.links is None else self.links.plus(more)


def _read_entries(block: Block) -> Gathered:
    return Gathered(None, [entries_of(block)])


def _merge_gathered(first: Gathered, second: Gathered, places: Sequence[Place]) -> Gathered:
    later = Gathered(second.links, first.waiting + second.waiting)
    rows = sum(len(part.codes) for part in later.waiting)
    if rows >= max(_WAITING_ROWS * places[-1].stop, _LEAST_WAITING):
        # The earlier links are the larger, and so are copied only once.
        later = Gathered(later.reduced(places), [])
    if first.links and later.links:
        return later._replace(links=first.links.plus(later.links))
    return later._replace(links=first.links or later.links)


def links_pass(places: Sequence[Place]) -> Pass[Gathered]:
    """The pass that gathers the links, for effects in the order of their columns."""
    return Pass(_read_entries, partial(_merge_gathered, places=places))


def find_links(source: Source, places: Sequence[Place]) -> Links:
    """The links of rows whose levels have been numbered."""
    places = sorted(places)
    if not isinstance(source, Held):
        return source.run(links_pass(places)).reduced(places)
    return _links_of([entries_of(block) for block in source.blocks], places)
