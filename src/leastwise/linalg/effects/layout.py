"""Where each effect lies among the columns of D, and which rows are left once singletons are gone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.data.effects import Effect
from leastwise.kernels.arrays import Array
from leastwise.kernels.levels import count_rows, leave_out, peel_singletons, write_codes
from leastwise.linalg.effects.holding import changed, rooms, tabulated
from leastwise.linalg.effects.numbering import Levels
from leastwise.rows.block import Block, Source
from leastwise.rows.demeaning import DUMMIES, NO_WEIGHTS, weights_of, with_gaps_marked


@dataclass(frozen=True, order=True)
class Place:
    """An effect has `count` columns from `start`, and as many again for each slope. Its entries in
    a row of D follow each other from `entry`."""

    start: int
    count: int
    entry: int
    slopes: int

    @property
    def levels(self) -> slice:
        """The columns of the plain dummies."""
        return slice(self.start, self.start + self.count)

    @property
    def stop(self) -> int:
        return self.start + self.count * (1 + self.slopes)

    @property
    def entries(self) -> range:
        return range(self.entry, self.entry + 1 + self.slopes)


def lay_out(effects: Sequence[Effect], levels: Sequence[Levels]) -> list[Place]:
    """Each effect's place. The one with the most columns lies first, to be eliminated exactly."""
    counts = [len(own.numbered.index.keys) for own in levels]
    places, start, entry = {}, 0, 0
    for k in sorted(range(len(effects)), key=lambda k: -counts[k] * (1 + len(effects[k].slopes))):
        places[k] = place = Place(start, counts[k], entry, len(effects[k].slopes))
        start, entry = place.stop, place.entries.stop
    return [places[k] for k in range(len(effects))]


def _coded(block: Block, readers: Sequence, places: Sequence[Place], room: Callable) -> Block:
    codes = room(block).reshape(block.rows, max(place.entries.stop for place in places))
    block = with_gaps_marked(block)
    for reader, place in zip(readers, places, strict=True):
        own = reader.places(block)
        for n, entry in enumerate(place.entries):
            write_codes(own, place.start + n * place.count, entry, codes)
    return replace(block, groupings={**block.groupings, DUMMIES: codes})


def with_codes(source: Source, levels: Sequence[Levels], places: Sequence[Place]) -> Source:
    """The rows with their codes, and with their gaps marked. A row left out may have any level."""
    room = rooms(source, max(place.entries.stop for place in places), np.int32)
    readers = [own.numbered for own in levels]
    return changed(source, partial(_coded, readers=readers, places=places, room=room))


def _count(table: Array, block: Block, entries: Array) -> None:
    copies = NO_WEIGHTS if block.counts is None else block.counts
    count_rows(block.groupings[DUMMIES], entries, weights_of(block), copies, table)


def _among(block: Block, entries: Array, alive: Array, room: Callable) -> Block:
    loss = room(block)
    loss[:] = 1.0 if block.weighting is None else block.weighting.loss
    dropped = leave_out(block.groupings[DUMMIES], entries, alive, loss)
    return block.with_loss(loss) if dropped else block


def without_singletons(source: Source, places: Sequence[Place]) -> tuple[Source, int]:
    """The rows that share each of their levels with another such row, and how many others there are.

    A row that is alone in a level is fitted exactly, and so says nothing of the slopes or the noise.
    """
    entries, size = np.array([place.entry for place in places]), max(p.stop for p in places)
    blank = partial(np.zeros, (size, len(places)), np.int64)
    table = tabulated(source, size, blank, partial(_count, entries=entries))
    owners = np.zeros(size, np.int64)
    for k, place in enumerate(places):
        owners[place.levels] = k

    def counts() -> Array:
        found = np.zeros(size, np.int64)
        for k, place in enumerate(places):
            found[place.levels] = table[place.levels, k]
        return found

    if not len(alone := np.flatnonzero((before := counts()) == 1)):
        return source, 0
    waiting = np.empty(size, np.int64)
    waiting[: len(alone)] = alone
    dropped = peel_singletons(table, owners, waiting, len(alone))
    alive = counts() > 0
    shrunk = np.unique(owners[(before > 0) & ~alive])
    among = partial(_among, entries=entries[shrunk], alive=alive, room=rooms(source, 1))
    return changed(source, among), dropped
