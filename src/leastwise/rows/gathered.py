"""Rows copied out of their blocks, so that those of each group lie together."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.memory import prefetch
from leastwise.rows.block import Block, Piece, Rounded, Weighting
from leastwise.rows.labelled import end_to_end
from leastwise.rows.layout import layout_of
from leastwise.rows.panel import SKEW, load_panel, scratch_panel
from leastwise.support.limits import require_memory
from leastwise.support.tasks import run_all

# Rows after the last, into which a vector that starts in it may reach.
PADDING = 4
_AHEAD = 16  # A row's destination is fetched this many rows before it is written.
NO_REMAINDERS = np.empty((0, 0))


class Gathered(NamedTuple):
    """Rows of [1 X y], with their options. Those with a gap or no weight keep their places."""

    values: Floats
    remainders: Floats  # What float64 left of each value, if it left any.
    starts: Array  # Of each group, and then the end of the last.
    weighting: Weighting | None
    groupings: Mapping[str, Array]
    extras: Mapping[str, Floats]
    gaps: tuple[str, ...]  # The columns that have a gap in some row.

    @property
    def rows(self) -> int:
        return int(self.starts[-1])

    def block(self, first: int, start: int, stop: int) -> Block:
        """Some of the rows that follow the `first`, which is numbered zero."""
        rows = slice(first + start, first + stop)
        values = self.values[rows, 1:]
        pieces: list[Piece] = [values]
        if self.remainders.size:
            pairs = zip(values.T, self.remainders[rows, 1:].T, strict=True)
            pieces = [
                Rounded(high.copy(), low.copy()) if low.any() else high for high, low in pairs
            ]
        options: list[Any] = [v if v is None else v[rows] for v in self.weighting or ()]
        weighting = Weighting(*options) if options else None
        groupings = {name: own[rows] for name, own in self.groupings.items()}
        extras = {name: own[rows] for name, own in self.extras.items()}
        audit = partial(_audit, self.gaps, weighting)
        return Block(pieces, stop - start, start, weighting, groupings, audit, extras)


def gaps_in(columns: Sequence[str], count: int) -> dict[str, int]:
    """A tally's `gaps`. Which of the columns had them is known only for all the groups together."""
    return {" or ".join(columns): count} if count else {}


def _audit(columns: Sequence[str], weighting: Weighting | None) -> dict[str, int]:
    return gaps_in(columns, 0 if weighting is None else int(np.isnan(weighting.loss).sum()))


@kernel
def _scatter(
    table: Array,
    twins: Array,
    weights: Floats,
    seats: Array,
    panel: Floats,
    values: Floats,
    remainders: Floats,
    broken: Array,
) -> int:
    rows, size, step, all_broken = seats.shape[0], values.shape[1], panel.shape[1] - SKEW, 0
    for start in range(0, rows, step):
        count = min(step, rows - start)
        all_broken += load_panel(table, weights, start, count, panel)[1]
        for i in range(count):
            ahead = values.ctypes.data + seats[min(start + i + _AHEAD, rows - 1)] * 8 * size
            prefetch(ahead)
            prefetch(ahead + 8 * size - 8)
            if seats[start + i] < 0:
                continue
            seat, row = np.uint64(seats[start + i]), np.uint64(i)
            if panel[0, row] > 0:
                values[seat, 0] = 1.0
                for j in range(1, size):
                    values[seat, np.uint64(j)] = panel[np.uint64(j), row]
                for n in range(twins.shape[0]):
                    remainders[seat, 1 + twins[n]] = panel[size + n, row]
            else:
                broken[seat] = weights.shape[0] == 0 or weights[start + i] != 0
    return all_broken


def _copy(block: Block, seats: Array, into: Gathered, broken: Array) -> dict[str, int]:
    """Copy a block's rows of [X y], and audit it if any is broken."""
    layout = layout_of(block)
    panel = scratch_panel(layout.width + len(layout.twins), block.rows)
    reading = layout.exact_table, layout.twins, layout.weights, seats, panel
    return block.audit() if _scatter(*reading, into.values, into.remainders, broken) else {}


def _weighting(blocks: Sequence[Block], order: Array, broken: Array) -> Weighting:
    """The blocks' weights, in order. Only some of them may have any, for their gaps."""
    own = [block.weighting or Weighting(np.ones(block.rows)) for block in blocks]
    options: list[Any] = [
        None if parts[0] is None else np.concatenate(parts)[order]
        for parts in zip(*own, strict=True)
    ]
    options[0][broken] = np.nan
    return Weighting(*options)


def gather(blocks: Sequence[Block], seats: Array, starts: Array) -> Gathered:
    """Put the blocks' rows in their `seats`, leaving out those whose seat is -1."""
    rows, layouts = int(starts[-1]), [*map(layout_of, blocks)]
    shape = rows + PADDING, 1 + layouts[0].width
    advice = "Use fewer columns, or fit some of the groups at a time."
    require_memory(8 * shape[0] * shape[1], f"Sorting {rows:,} rows into groups", advice)
    remainders = np.zeros(shape) if any(len(own.twins) for own in layouts) else NO_REMAINDERS
    into = Gathered(np.zeros(shape), remainders, starts, None, {}, {}, ())
    broken = np.zeros(rows, bool)
    ends = accumulate(block.rows for block in blocks)
    jobs = [(block, seats[end - block.rows : end]) for block, end in zip(blocks, ends, strict=True)]
    gaps = sum(map(Counter, run_all(lambda job: _copy(*job, into, broken), jobs)), Counter())
    names = [name for name, own in blocks[0].groupings.items() if isinstance(own, np.ndarray)]
    weighted = any(block.weighting for block in blocks) or broken.any()
    if not (weighted or names or blocks[0].extras):
        return into
    order = order_of(seats, rows)
    return into._replace(
        weighting=_weighting(blocks, order, broken) if weighted else None,
        groupings={n: end_to_end([b.groupings[n] for b in blocks])[order] for n in names},
        extras={n: np.concatenate([b.extras[n] for b in blocks])[order] for n in blocks[0].extras},
        gaps=tuple(gaps),
    )


def order_of(seats: Array, count: int) -> Array:
    """The row in each of `count` seats."""
    order = np.empty(count + 1, np.int64)
    order[seats] = np.arange(len(seats))
    return order[:count]
