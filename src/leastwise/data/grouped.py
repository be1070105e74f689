"""A source's rows, group by group: all at once from memory, and otherwise a share at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.data.blocking import block_bounds
from leastwise.data.keys import Keys, Labels, distinct, joined, labels_of, sorted_keys
from leastwise.data.sources import MemorySource, TableSource
from leastwise.data.table import MemoryTables
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.dealing import dealt
from leastwise.rows.block import Block, Pass, Schema, Source
from leastwise.rows.gathered import Gathered, gather
from leastwise.support.errors import InputError
from leastwise.support.threads import map_in_order

# Groups that are not in memory are fetched in shares of about this many values: 256 MB.
_SHARE_CELLS = 2**25


def source_of(rows: Gathered, schema: Schema, start: int, stop: int) -> Source:
    """Some neighbouring rows, as if they were all the data."""
    bounds = block_bounds(stop - start, len(schema.base))
    return MemorySource(schema._replace(sparse=False), partial(rows.block, start), bounds, True)


def is_in_memory(source: Source) -> bool:
    """Whether a source's blocks can all be held, at little cost."""
    held = isinstance(source, TableSource) and isinstance(source.tables, MemoryTables)
    return held or isinstance(source, MemorySource)


def _keys(names: Sequence[str], groups: Labels) -> tuple[Keys, Array]:
    keys, places = sorted_keys(names, groups)
    if not len(keys):
        raise InputError("`by` is missing in every row, so there are no groups. Check that column.")
    return keys, places


def placed(names: Sequence[str], blocks: Sequence[Block]) -> tuple[Keys, list[Array]]:
    """The keys in some blocks, and for each block its rows' places among them."""
    own = [*map_in_order(lambda block: distinct(labels_of(block)), blocks)]
    groups, places = distinct(joined([groups for groups, _ in own]))
    keys, ranks = _keys(names, groups)
    by_block = np.split(ranks[places], np.cumsum([len(groups[0]) for groups, _ in own]))
    return keys, [*map_in_order(lambda n: by_block[n].take(own[n][1]), range(len(own)))]


class Share(NamedTuple):
    """The rows of some groups, and their places among those that `rows` has."""

    rows: Gathered
    places: Array


class Groups(NamedTuple):
    """`shares` gives the rows of the groups at some places, which must ascend. `total` adds up a
    function of rows that have been gathered into all the groups, some of which may be empty."""

    keys: Keys
    unlabelled: int  # Rows that are in no group.
    gaps: tuple[str, ...]  # The columns that have any.
    shares: Callable[[Array], Iterator[Share]]
    total: Callable[[Callable[[Gathered], Floats]], Floats]


def blocks_of(source: Source) -> list[Block]:
    """All of a source's blocks, copied into this process's memory unless they are there already."""
    return source.run(Pass(_listed if is_in_memory(source) else _copied, add))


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


class Held:
    """The groups of rows that are in memory."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self._blocks = blocks_of(source)
        self.keys, self._places = placed(names, self._blocks)

    def _dealt(self) -> tuple[list[Array], Array]:
        """Each block's rows dealt within it: their seats, and a row of the groups' starts."""
        seats, runs = zip(
            *map_in_order(partial(dealt, groups=len(self.keys)), self._places), strict=True
        )
        return [*seats], np.array(runs)

    @property
    def _has_long_runs(self) -> bool:
        return len(self.keys) * len(self._places) <= sum(map(len, self._places))

    def _gathered(self, seats: list[Array], shifts: Array, starts: Array) -> Gathered:
        """The rows, with those of each block and group moved from their `seats` by its shift."""
        edges = np.cumsum([0, *map(len, seats)])
        moved, shifts = np.empty(edges[-1], np.int64), np.pad(shifts, ((0, 0), (0, 1)))

        def move(n: int) -> None:
            np.add(seats[n], shifts[n].take(self._places[n]), out=moved[edges[n] : edges[n + 1]])

        for _ in map_in_order(move, range(len(seats))):
            pass
        return gather(self._blocks, moved, starts)

    @cached_property
    def _sorted(self) -> Gathered:
        if not self._has_long_runs:
            return gather(self._blocks, *dealt(np.concatenate(self._places), len(self.keys)))
        seats, runs = self._dealt()
        sizes, starts = np.diff(runs), runs.sum(axis=0)
        return self._gathered(
            seats, starts[:-1] + sizes.cumsum(axis=0) - sizes - runs[:, :-1], starts
        )

    def _shares(self, places: Array) -> Iterator[Share]:
        yield Share(self._sorted, places)

    def groups(self, gaps: tuple[str, ...] = ()) -> Groups:
        unlabelled = sum(np.count_nonzero(places < 0) for places in self._places)
        return Groups(
            self.keys, int(unlabelled), gaps, self._shares, lambda read: read(self._sorted)
        )

    def in_runs(self, once: bool) -> tuple[Gathered, Array]:
        """The rows, and a matrix of starts: in each of its rows, every group has a run of them.

        Rows that are wanted only `once` are sorted within their blocks alone. Writing to thousands
        of places far apart would take twice as long, most of it spent in finding pages of memory.
        """
        if not (once and self._has_long_runs):
            return self._sorted, self._sorted.starts[None]
        seats, runs = self._dealt()
        edges = np.cumsum([0, *runs[:, -1]])
        shifts = np.broadcast_to(edges[:-1, None], (len(runs), len(self.keys)))
        return self._gathered(seats, shifts, edges[[0, -1]]), runs + edges[:-1, None]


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


def _read_gathered(keys: Keys, read: Callable[[Gathered], Floats], block: Block) -> Floats:
    return read(gather([block], *dealt(keys.find(labels_of(block)), len(keys))))


def _quiet_sum(first: Floats, second: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):  # One group's overflow is its own affair.
        return first + second


def _total(source: Source, keys: Keys, read: Callable[[Gathered], Floats]) -> Floats:
    return source.run(Pass(partial(_read_gathered, keys, read), _quiet_sum))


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
