"""A source's rows, group by group: all at once from memory, and otherwise a share at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from leastwise.data.blocking import block_bounds
from leastwise.data.keys import Keys, Labels, distinct, joined, labels_of, sorted_keys
from leastwise.data.sources import MemorySource, TableSource
from leastwise.data.table import MemoryTables
from leastwise.kernels.arrays import Array
from leastwise.kernels.dealing import dealt
from leastwise.rows.block import Block, Pass, Schema, Source
from leastwise.rows.gathered import Gathered, gather
from leastwise.support.errors import InputError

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


def placed(names: Sequence[str], labels: Sequence[Labels]) -> tuple[Keys, Array]:
    """The keys in some batches of labels, and each row's place among them."""
    groups, places = distinct(joined(labels))
    keys, ranks = _keys(names, groups)
    return keys, ranks.take(places)


class Share(NamedTuple):
    """The rows of some groups: group `places[n]` is the `own[n]`th of those in `rows`."""

    rows: Gathered
    places: Array
    own: Array


class Groups(NamedTuple):
    """`shares` gives the rows of the groups at some places, which must ascend."""

    keys: Keys
    unlabelled: int  # Rows that are in no group.
    shares: Callable[[Array], Iterator[Share]]


def held_groups(source: Source, names: Sequence[str]) -> tuple[Groups, Gathered]:
    """The groups of rows that are in memory, and all their rows."""
    blocks: list[Block] = source.run(Pass(lambda block: [block], add))
    keys, places = placed(names, [*map(labels_of, blocks)])
    rows = gather(blocks, *dealt(places, len(keys)))

    def shares(chosen: Array) -> Iterator[Share]:
        yield Share(rows, chosen, chosen)

    return Groups(keys, len(places) - rows.rows, shares), rows


class Census[Summary](NamedTuple):
    """The groups in some of the rows, the size of each, and whatever else is summed for them."""

    groups: Labels
    sizes: Array
    summary: Summary


# How the summary of two sets of groups is made, given the new place of each and how many there are.
type Merger[Summary] = Callable[[Summary, Summary, Array, int], Summary]


def _read_census[S](summarise: Callable[[Gathered], S], block: Block) -> Census[S]:
    groups, places = distinct(labels_of(block))
    rows = gather([block], *dealt(places, len(groups[0])))
    return Census(groups, np.diff(rows.starts), summarise(rows))


def _merge_census[S](merge: Merger[S], first: Census[S], second: Census[S]) -> Census[S]:
    groups, places = distinct(joined([first.groups, second.groups]))
    sizes = np.bincount(places, np.concatenate([first.sizes, second.sizes])).astype(np.int64)
    return Census(groups, sizes, merge(first.summary, second.summary, places, len(sizes)))


def _nothing(*_: object) -> None:
    return None


def _read_share(keys: Keys, numbers: Array, block: Block) -> list[tuple[Gathered, Array]]:
    """The block's rows whose group has a number, and those numbers."""
    own = numbers[keys.find(labels_of(block))]
    return [(gather([block], *dealt(np.where(own < 0, -1, 0), 1)), own[own >= 0])]


def regathered(parts: Sequence[Gathered], seats: Array, starts: Array) -> Gathered:
    """`gather`, of rows that have been copied out of their blocks already."""
    blocks = [part.block(0, 0, part.rows) for part in parts if part.rows]
    gaps = tuple(dict.fromkeys(name for part in parts for name in part.gaps))
    return gather(blocks, seats, starts)._replace(gaps=gaps)


def _fetched(source: Source, keys: Keys, sizes: Array, chosen: Array) -> Iterator[Share]:
    turns = np.cumsum(sizes[chosen]) * (1 + len(source.schema.base)) // _SHARE_CELLS
    for places in np.split(chosen, 1 + np.flatnonzero(np.diff(turns))) if len(chosen) else ():
        numbers, own = np.full(len(keys) + 1, -1), np.arange(len(places))
        numbers[places] = own
        parts = source.run(Pass(partial(_read_share, keys, numbers), add))
        seating = dealt(np.concatenate([found for _, found in parts]), len(places))
        yield Share(regathered([rows for rows, _ in parts], *seating), places, own)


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
    return Groups(keys, int(census.sizes[ranks < 0].sum()), shares), census.summary, order
