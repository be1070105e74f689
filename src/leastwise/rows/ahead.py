"""Where a later panel's rows lie, so that they can be fetched during this one's arithmetic.

Copying a panel waits on memory, and the work on it waits on the multipliers. Done at once, the two
take little longer than the work alone.
"""

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.kernels.jit import inline, routine
from leastwise.kernels.simd import LANES
from leastwise.kernels.tiles import Fetch
from leastwise.rows.layout import ADDRESS, COLUMN_STEP, COUNT, KIND, ROW_STEP, SIZE

# A column's share of a panel is fetched in up to this many turns, so as not to crowd out the panel.
_MOST_TURNS = 4
# A row of `shares` says where a column's share starts, how far a row moves it, and its length.
_START, _ROW_STEP, _BYTES = range(3)
# Copying a panel already asks for the next one.
PANELS_AHEAD = 2


def blank_shares(width: int) -> Array:
    """Shares of nothing, for this many columns."""
    return np.zeros((width, 3), np.int64)


@routine
def share_out(table: Array, rows: int, step: int, shares: Array) -> None:
    """Divide a panel of `step` rows among its columns, if the block has `rows` to fetch."""
    column = 0
    for n in range(table.shape[0] if rows > PANELS_AHEAD * step else 0):
        size, row_step, count = table[n, SIZE], table[n, ROW_STEP], table[n, COUNT]
        is_down = row_step == size
        is_across = table[n, COLUMN_STEP] == size and 0 < row_step <= 2 * count * size
        for j in range(count if table[n, KIND] >= 0 and (is_down or is_across) else 0):
            length = step * size if is_down else step * row_step // count + 1
            offset = j * (table[n, COLUMN_STEP] if is_down else length)
            own = shares[column + j]
            own[_START], own[_ROW_STEP], own[_BYTES] = table[n, ADDRESS] + offset, row_step, length
        column += count


@inline
def turns_for_each(turns: int, columns: int) -> int:
    """Of all the `turns` in which something can be fetched, those that each column gets."""
    return _MOST_TURNS if turns >= _MOST_TURNS * columns else 2 if turns >= 2 * columns else 1


@inline
def to_fetch(shares: Array, turn: int, each: int, start: int, rows: int) -> Fetch:
    """What a `turn` fetches of the panel of `rows` rows from `start`."""
    column = turn // each
    if column >= shares.shape[0] or not shares[column, _BYTES]:
        return np.int64(shares.ctypes.data), 0
    length = shares[column, _BYTES] // each
    address = shares[column, _START] + start * shares[column, _ROW_STEP] + turn % each * length
    return address, (length * LANES + rows - 1) // rows
