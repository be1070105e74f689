"""A source's rows, group by group: all at once from memory, and otherwise a share at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, chain
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.data.blocking import block_bounds
from leastwise.data.keys import Keys, Labels, distinct, joined, labels_of, sorted_keys
from leastwise.data.sources import MemorySource, TableSource
from leastwise.data.table import MemoryTables
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import dealt, seat, sizes_of, starts_of
from leastwise.rows.block import Block, Pass, Schema, Source, merge_as_tree
from leastwise.rows.gathered import Gathered, gather
from leastwise.support.errors import InputError
from leastwise.support.tasks import run_all

# Groups that are not in memory are fetched in shares of about this many values: 256 MB.
_SHARE_CELLS = 2**25


def source_of(rows: Gathered, schema: Schema, start: int, stop: int) -> Source:
    """Some neighbouring rows, as if they were all the data."""
    bounds = block_bounds(stop - start, len(schema.base))
    return MemorySource(schema._replace(sparse=False), partial(rows.block, start), bounds, True)


def holds_its_rows(source: Source) -> bool:
    """Whether a source's blocks can all be held at little cost. Those of a view would be made anew."""
    held = isinstance(source, TableSource) and isinstance(source.tables, MemoryTables)
    return held or isinstance(source, MemorySource)


def _keys(names: Sequence[str], groups: Labels) -> tuple[Keys, Array]:
    keys, places = sorted_keys(names, groups)
    if not len(keys):
        raise InputError("`by` is missing in every row, so there are no groups. Check that column.")
    return keys, places


class Share(NamedTuple):
    """The rows of some groups, and their places among those that `rows` has."""

    rows: Gathered
    places: Array


# From rows gathered into some groups, and the places of those, to a row of numbers for each.
type GroupReader = Callable[[Gathered, Array | slice], Floats]


class Groups(NamedTuple):
    """`shares` gives the rows of the groups at some places, which must ascend. `total` adds up
    what a reader gives for each group, over all the rows."""

    keys: Keys
    unlabelled: int  # Rows that are in no group.
    gaps: tuple[str, ...]  # The columns that have any.
    shares: Callable[[Array], Iterator[Share]]
    total: Callable[[GroupReader], Floats]


def blocks_of(source: Source) -> list[Block]:
    """All of a source's blocks, copied into this process's memory unless they are there already."""
    return blocks_as_they_are(source) if holds_its_rows(source) else source.run(Pass(_copied, add))


def blocks_as_they_are(source: Source) -> list[Block]:
    """All the blocks of a source that is known to be in memory."""
    return source.run(Pass(_listed, add))


def _listed(block: Block) -> list[Block]:
    return [block]


def _copied(block: Block, chosen: Array | None = None) -> list[Block]:
    """The block, or else some rows without their labels, holding nothing that it was read from."""
    places = np.zeros(block.rows, np.int64) if chosen is None else np.where(chosen, 0, -1)
    rows = gather([block], *dealt(places, 1))
    copy = rows.block(0, 0, rows.rows)
    copy.audit = dict.fromkeys(rows.gaps, 1).copy
    copy.groupings = block.groupings if chosen is None else copy.groupings
    return [copy] if rows.rows else []


type WithGaps[Summary] = tuple[tuple[str, ...], Summary]  # First, the columns that have any.


class _Part(NamedTuple):
    """A block's own groups: each row's number among them, their sizes, and their places among all."""

    numbers: Array
    sizes: Array
    places: Array


class _Numbered(NamedTuple):
    """A block with its own groups, each row's number among them, and their sizes."""

    block: Block
    groups: Labels
    numbers: Array
    sizes: Array


def _own_groups(block: Block) -> list[_Numbered]:
    groups, numbers = distinct(labels_of(block))
    return [_Numbered(block, groups, numbers, sizes_of(numbers, len(groups[0])))]


def _copied_with_groups(block: Block) -> list[_Numbered]:
    return [own for copy in _copied(block) for own in _own_groups(copy)]


class HeldGroups:
    """The groups of a source's rows, which are copied into memory unless they are there already."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        read = _own_groups if holds_its_rows(source) else _copied_with_groups
        blocks, labels, numbers, sizes = zip(*source.run(Pass(read, add)), strict=True)
        if len(blocks) == 1:
            self.keys, *by_block = _keys(names, labels[0])
        else:
            groups, places = distinct(joined(labels))
            self.keys, ranks = _keys(names, groups)
            by_block = np.split(ranks[places], np.cumsum([*map(len, sizes)])[:-1])
        self.blocks, self._parts = blocks, [*map(_Part, numbers, sizes, by_block, strict=True)]
        self._edges = [0, *accumulate(block.rows for block in blocks)]

    @property
    def mean_run(self) -> float:
        """How many rows a group has in a block."""
        return self._edges[-1] / (len(self.keys) * len(self.blocks))

    def places(self) -> Array:
        """Each row's place among the keys, or -1."""
        return np.concatenate([part.places[part.numbers] for part in self._parts])

    def _sizes(self, parts: Sequence[_Part]) -> Array:
        sizes = np.zeros(len(self.keys) + 1, np.int64)  # The last is for those of no group.
        for part in parts:
            sizes[part.places] += part.sizes
        return sizes[:-1]

    def _gathered(self, firsts: Sequence[Array], starts: Array) -> Gathered:
        """The rows, given the first seat of each of each block's own groups."""
        seats, edges = np.empty(self._edges[-1], np.int64), self._edges

        def deal(n: int) -> None:
            seat(self._parts[n].numbers, firsts[n], seats[edges[n] : edges[n + 1]])

        run_all(deal, range(len(firsts)))
        return gather(self.blocks, seats, starts)

    @cached_property
    def _sorted(self) -> Gathered:
        starts = starts_of(self._sizes(self._parts))
        free, firsts = starts.copy(), []
        for part in self._parts:
            firsts.append(np.where(part.places < 0, -1, free[part.places]))
            free[part.places] += part.sizes
        return self._gathered(firsts, starts)

    def _shares(self, places: Array) -> Iterator[Share]:
        yield Share(self._sorted, places)

    def _total(self, read: GroupReader) -> Floats:
        return read(self._sorted, slice(None))

    def groups(self, gaps: tuple[str, ...] = ()) -> Groups:
        unlabelled = sum(int(part.sizes @ (part.places < 0)) for part in self._parts)
        return Groups(self.keys, unlabelled, gaps, self._shares, self._total)

    def in_runs(self, once: bool) -> tuple[Gathered, Array]:
        """The rows, and a matrix of starts: in each of its rows, every group has a run of them.

        Rows that are wanted only `once` are sorted within their blocks alone. Writing to thousands
        of places far apart would take twice as long, most of it spent in finding pages of memory.
        """
        if not once or self.mean_run < 1:
            return self._sorted, self._sorted.starts[None]
        runs, end = np.empty((len(self._parts), len(self.keys) + 1), np.int64), 0
        for starts, part in zip(runs, self._parts, strict=True):
            starts[:] = end + starts_of(self._sizes([part]))
            end = starts[-1]
        pairs = zip(runs, self._parts, strict=True)
        firsts = [np.where(part.places < 0, -1, starts[part.places]) for starts, part in pairs]
        return self._gathered(firsts, np.array([0, end])), runs

    def block_by_block[S](
        self, summarise: Callable[[Block, Array, int], WithGaps[S]], merge: Merger[S]
    ) -> WithGaps[S]:
        """A summary of each group, with no copy of all the rows. `summarise` is given a block, its
        rows' places, and how many groups there are."""
        count = len(self.keys)

        def read(n: int) -> WithGaps[S]:
            part = self._parts[n]
            return summarise(self.blocks[n], part.places.take(part.numbers), count)

        if len(self._parts) == 1:
            return read(0)
        gaps, summaries = zip(*run_all(read, range(len(self._parts))), strict=True)
        places = np.arange(2 * count) % count
        merged = merge_as_tree(lambda a, b: merge(a, b, places, count), summaries)
        return tuple(dict.fromkeys(chain(*gaps))), merged


class Census[Summary](NamedTuple):
    """The groups in some of the rows, the size of each, and whatever else is summed for them."""

    groups: Labels
    sizes: Array
    gaps: tuple[str, ...]
    summary: Summary


# How the summary of two sets of groups is made, given the new place of each and how many there are.
type Merger[Summary] = Callable[[Summary, Summary, Array, int], Summary]


def _read_census[S](summarise: Callable[[Gathered], S], block: Block) -> Census[S]:
    groups, places = distinct(labels_of(block))
    rows = gather([block], *dealt(places, len(groups[0])))
    return Census(groups, np.diff(rows.starts), rows.gaps, summarise(rows))


def _merge_census[S](merge: Merger[S], first: Census[S], second: Census[S]) -> Census[S]:
    groups, places = distinct(joined([first.groups, second.groups]))
    sizes = np.bincount(places, np.concatenate([first.sizes, second.sizes])).astype(np.int64)
    gaps = tuple(dict.fromkeys(first.gaps + second.gaps))
    return Census(groups, sizes, gaps, merge(first.summary, second.summary, places, len(sizes)))


def _nothing(*_: object) -> None:
    return None


def _read_share(keys: Keys, numbers: Array, block: Block) -> list[tuple[Block, Array]]:
    """The block's rows whose group has a number, and those numbers."""
    own = numbers[keys.find(labels_of(block))]
    return [(copy, own[own >= 0]) for copy in _copied(block, own >= 0)]


class _Totals(NamedTuple):
    """Only the groups that some rows are in, since all the groups could far outnumber those rows."""

    places: Array
    sums: Floats


def _read_totals(keys: Keys, read: GroupReader, block: Block) -> _Totals:
    places = keys.find(labels_of(block))
    own = np.unique(places[places >= 0])
    numbers = np.where(places < 0, -1, np.searchsorted(own, places))
    return _Totals(own, read(gather([block], *dealt(numbers, len(own))), own))


def _merge_totals(first: _Totals, second: _Totals) -> _Totals:
    places = np.union1d(first.places, second.places)
    sums = np.zeros((len(places), first.sums.shape[1]))
    with np.errstate(invalid="ignore", over="ignore"):  # One group's overflow is its own affair.
        for part in (first, second):
            sums[np.searchsorted(places, part.places)] += part.sums
    return _Totals(places, sums)


def _total(source: Source, keys: Keys, read: GroupReader) -> Floats:
    return source.run(Pass(partial(_read_totals, keys, read), _merge_totals)).sums


def _fetched(source: Source, keys: Keys, sizes: Array, chosen: Array) -> Iterator[Share]:
    turns = np.cumsum(sizes[chosen]) * (1 + len(source.schema.base)) // _SHARE_CELLS
    for places in np.split(chosen, 1 + np.flatnonzero(np.diff(turns))) if len(chosen) else ():
        numbers, own = np.full(len(keys) + 1, -1), np.arange(len(places))
        numbers[places] = own
        parts = source.run(Pass(partial(_read_share, keys, numbers), add))
        seating = dealt(np.concatenate([found for _, found in parts]), len(places))
        yield Share(gather([block for block, _ in parts], *seating), own)


def streamed_groups[S](
    source: Source,
    names: Sequence[str],
    summarise: Callable[[Gathered], S] = _nothing,  # type: ignore[assignment]
    merge: Merger[S] = _nothing,  # type: ignore[assignment]
) -> tuple[Groups, S, Array]:
    """Find the groups in one pass, and `summarise` them on the way. The last result has the place
    of each group in that summary."""
    census = source.run(Pass(partial(_read_census, summarise), partial(_merge_census, merge)))
    keys, ranks = _keys(names, census.groups)
    order = np.argsort(ranks)[len(ranks) - len(keys) :]
    shares = partial(_fetched, source, keys, census.sizes[order])
    unlabelled, total = int(census.sizes[ranks < 0].sum()), partial(_total, source, keys)
    return Groups(keys, unlabelled, census.gaps, shares, total), census.summary, order
