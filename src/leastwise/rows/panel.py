"""Panels: a few hundred rows of a block, as float64 columns that stay in the processor's cache.

`panel[0]` holds the rows' weights and `panel[1 + j]` column j of [X y]. Every kernel reads rows
through `load_panel`, so dtypes, strides, categories and gaps are dealt with once.
"""

import threading
from collections.abc import Iterator

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import early_kernel, inline, kernel, routine, variable
from leastwise.kernels.memory import FLOAT32, FLOAT64, INT64, KINDS, copy_transposed, prefetch, read
from leastwise.kernels.simd import LANES, Vector, fma, greater, lane, load, splat, store, total
from leastwise.rows.block import Block
from leastwise.rows.layout import (
    ADDRESS,
    COLUMN_STEP,
    COMPRESSED,
    COUNT,
    INDICATORS,
    KIND,
    ROW_STEP,
    SIZE,
    address_of,
    layout_of,
)

# Short panels are kinder to the caches. Long ones spread each tile's set-up, which matters sooner
# with eight lanes, and save trips to sums that have outgrown the caches.
_SHORT_ROWS, _ROWS = 256, 512
_MOST_SHORT_COLUMNS = 20 if LANES == 8 else 1500
# Keeps the starts of neighbouring columns out of each other's cache sets.
SKEW = 8
# Columns past the data: tiles and transposition spill into them, and kernels use them as scratch.
SPARE = 12
_CHUNK_CELLS, _MOST_CELLS = 2**16, 2**22
_LARGEST_KEPT_BYTES = 2**24
_CACHE_LINE = 64
# Transposing reads memory in an order that the processor cannot foresee.
_PREFETCH_BYTES = 2**14
# Scattered rows are copied in runs, short enough to stay in the cache while each column is read.
_SCATTERED_RUN = 128

_INT32 = KINDS[np.dtype("i4")]
_scratch = threading.local()


def aligned(rows: int, columns: int) -> Floats:
    """A matrix of zeros that starts on a cache line."""
    space = np.zeros(rows * columns + _CACHE_LINE // 8)
    start = -address_of(space) % _CACHE_LINE // 8
    return space[start : start + rows * columns].reshape(rows, columns)


def scratch_panel(width: int, rows: int = _ROWS) -> Floats:
    """This thread's panel for `width` columns. Its contents last until the next call.
    One too large to keep is no longer than the `rows` that it is for."""
    if getattr(_scratch, "width", None) == width:
        return _scratch.panel
    length = _SHORT_ROWS if width < _MOST_SHORT_COLUMNS else _ROWS
    if 8 * width * length > _LARGEST_KEPT_BYTES:
        return aligned(1 + width + SPARE, min(length, rows // 8 * 8 + 8) + SKEW)
    panel = aligned(1 + width + SPARE, length + SKEW)
    _scratch.width, _scratch.panel = width, panel
    return panel


@routine
def padded(rows: int) -> int:
    """`rows` rounded up to whole vectors."""
    return (rows + LANES - 1) // LANES * LANES


@inline
def _copy_down(
    address: int, kind: int, size: int, rows: int, whole: bool, panel: Floats, j: int
) -> Vector:
    """Copy a contiguous column, which may be known to fill `whole` vectors. Returns its sum."""
    even = odd = splat(0.0)  # Two sums, so that neither waits for the other.
    for i in range(0, rows, LANES):
        prefetch(address + (i + rows) * size)
        values = read(address + i * size, kind, LANES if whole else rows - i)
        store(panel, j, i, values)
        even, odd = odd, even + values
    return even + odd


@inline
def _copy_across(
    piece: tuple[int, int, int, int], kind: int, rows: int, panel: Floats, first: int
) -> Vector:
    """Copy whole vectors of contiguous rows."""
    address, size, row_step, count = piece
    poison = zero = splat(0.0)
    ahead = (2 * LANES + _PREFETCH_BYTES // (abs(row_step) + 1)) * row_step
    if count < LANES:
        for i in range(0, rows, LANES):
            place = address + i * row_step
            for n in range(0, LANES, 2):
                prefetch(place + ahead + n * row_step)
            sums = copy_transposed(panel, first, i, place, kind, row_step, LANES, count)
            poison = fma(sums, zero, poison)
        return poison
    for i in range(0, rows, LANES):
        for j in range(0, count, LANES):
            at = j if j + LANES <= count else count - LANES  # The last square overlaps.
            place = address + i * row_step + at * size
            for n in range(LANES):
                prefetch(place + ahead + n * row_step)
            sums = copy_transposed(panel, first + at, i, place, kind, row_step, LANES, LANES)
            poison = fma(sums, zero, poison)
    return poison


@routine
def _copy_piece(table: Array, n: int, start: int, rows: int, panel: Floats, first: int) -> Vector:
    """Copy piece `n` into the panel from column `first`. The result is NaN if a value may be."""
    kind, size, row_step, column_step, count = (
        table[n, KIND], table[n, SIZE], table[n, ROW_STEP], table[n, COLUMN_STEP], table[n, COUNT]
    )  # fmt: skip
    address = table[n, ADDRESS] + start * row_step
    poison = zero = splat(0.0)
    is_whole, is_float = rows % LANES == 0, (kind == FLOAT64) | (kind == FLOAT32)
    for j in range(first, first + count if kind < 0 else first):
        for i in range(0, rows, LANES):
            store(panel, j, i, zero)
    if kind == COMPRESSED:
        for i in range(rows):
            ends = read(address + 8 * (start + i), INT64, 2)
            for at in range(int(lane(ends, 0)), int(lane(ends, 1))):
                values = read(column_step + 8 * at, FLOAT64, 1)
                panel[first + int(lane(read(size + 4 * at, _INT32, 1), 0)), i] = lane(values, 0)
                poison = fma(values, zero, poison)
    elif kind == INDICATORS:
        for i in range(0, rows, LANES):
            codes = read(address + 4 * (start + i), _INT32, rows - i)
            values = read(column_step + 8 * (start + i), FLOAT64, rows - i)
            # A gap must show even in a row that has no column of its own. A branch here would
            # be guessed wrongly for many rows.
            places = greater(codes, zero)
            shown = values * greater(codes - places + splat(1.0), zero)
            for at in range(LANES):
                panel[first + int(lane(places, at)), i + at] = lane(shown, at)
            poison = fma(values, zero, poison)
    elif row_step == size:
        for j in range(count):
            place = address + j * column_step
            # Each call is compiled apart, so that the usual ones look at neither dtype nor length.
            if is_whole and kind == FLOAT64:
                sums = _copy_down(place, variable(FLOAT64), size, rows, True, panel, first + j)
            elif is_whole and kind == FLOAT32:
                sums = _copy_down(place, variable(FLOAT32), size, rows, True, panel, first + j)
            else:
                sums = _copy_down(place, kind, size, rows, False, panel, first + j)
            poison = fma(sums, zero, poison)
    elif is_whole and column_step == size and is_float:
        piece = address, size, row_step, count
        if kind == FLOAT64:
            poison = _copy_across(piece, variable(FLOAT64), rows, panel, first)
        else:
            poison = _copy_across(piece, variable(FLOAT32), rows, panel, first)
    else:
        run = LANES if column_step == size else 1
        ahead = 2 * LANES + _PREFETCH_BYTES // (abs(row_step) + 1)
        for i in range(0, rows, LANES):
            for j in range(0, count, run):
                place = address + i * row_step + j * column_step
                for n in range(LANES):
                    prefetch(place + (ahead + n) * row_step)
                taken = run if j + run <= count else count - j
                sums = copy_transposed(panel, first + j, i, place, kind, row_step, rows - i, taken)
                poison = fma(sums, zero, poison)
    return poison


@early_kernel
def load_panel(
    table: Array, weights: Floats, start: int, rows: int, panel: Floats
) -> tuple[int, int]:
    """Fill the panel with `rows` rows from `start`. Returns how many are kept, and how many broken.

    Rows that are not kept, and the padding after the last, get weight zero and the values of a
    kept row: no kernel then needs a mask.
    """
    poison, end = splat(0.0), variable(1)
    for n in range(table.shape[0]):
        poison = poison + _copy_piece(table, n, start, rows, panel, end)
        end += table[n, COUNT]
    weighted, kept, broken = weights.shape[0] > 0, 0, 0
    if weighted:
        own = weights[start:]
        for i in range(rows):
            panel[0, i] = own[i]
            kept += own[i] > 0
    else:
        for i in range(0, rows, LANES):
            store(panel, 0, i, splat(1.0))
        kept = rows
    if total(poison) != 0 or kept < rows:
        for j in range(1, end):
            for i in range(0, rows, LANES):
                store(panel, 0, i, fma(load(panel, j, i), splat(0.0), load(panel, 0, i)))
        kept = 0
        for i in range(rows):
            if weighted and weights[start + i] == 0:
                panel[0, i] = 0.0
            broken += not panel[0, i] >= 0
            kept += panel[0, i] > 0
    if 0 < kept < padded(rows):
        model = 0
        while not panel[0, model] > 0:
            model += 1
        for i in range(rows if kept == rows else 0, padded(rows)):
            if i >= rows or not panel[0, i] > 0:
                panel[0, i] = 0.0
                for j in range(1, end):
                    panel[j, i] = panel[j, model]
    return kept, broken


@early_kernel
def subtract_centre(panel: Floats, width: int, rows: int, origin: Floats, mean: Floats) -> None:
    """Take the origin, and then the mean, from the first `width` columns."""
    for j in range(width):
        for i in range(0, rows, LANES):
            store(panel, 1 + j, i, (load(panel, 1 + j, i) - splat(origin[j])) - splat(mean[j]))


def chunk_rows(block: Block) -> int:
    """How many rows of the block make a chunk that NumPy can work on within the cache."""
    width = layout_of(block).width + 1
    return min(max(_CHUNK_CELLS // width, _ROWS), max(_MOST_CELLS // width, 8), block.rows)


def chunks(
    block: Block, rows: int | None = None, centre: tuple[Floats, Floats] | None = None
) -> Iterator[tuple[slice, Floats, Floats]]:
    """The block for passes written in NumPy: each chunk's rows, weights and columns (width, rows).

    Rows that are left out have weight zero and finite values. The arrays are reused.
    `centre` is an origin and a mean to subtract, in that order. No rows make one empty chunk.
    """
    layout = layout_of(block)
    step = rows or max(chunk_rows(block), 1)
    panel = aligned(1 + layout.width + SPARE, -(-step // 8) * 8 + SKEW)
    for start in range(0, max(block.rows, 1), step):
        count = min(step, block.rows - start)
        if not load_panel(layout.table, layout.weights, start, count, panel)[0]:
            panel[:] = 0.0
        if centre is not None:
            subtract_centre(panel, layout.width, count, *centre)
        yield slice(start, start + count), panel[0, :count], panel[1 : 1 + layout.width, :count]


@routine
def _copy_places(table: Array, n: int, places: Array, out: Floats, first: int, at: int) -> None:
    """Copy some rows of dense piece `n` to out[first:, at:]."""
    address, kind, count = table[n, ADDRESS], table[n, KIND], table[n, COUNT]
    row_step, column_step = table[n, ROW_STEP], table[n, COLUMN_STEP]
    for j in range(count):
        own, start = out[first + j, at:], address + j * column_step
        if kind == INDICATORS:
            for i in range(places.shape[0]):
                own[i] = 0.0
        elif kind == FLOAT64:
            for i in range(places.shape[0]):
                own[i] = lane(read(start + places[i] * row_step, FLOAT64, 1), 0)
        else:
            for i in range(places.shape[0]):
                own[i] = lane(read(start + places[i] * row_step, kind, 1), 0)
    for i in range(places.shape[0] if kind == INDICATORS else 0):
        code = int(lane(read(address + 4 * places[i], _INT32, 1), 0))
        value = lane(read(column_step + 8 * places[i], FLOAT64, 1), 0)
        out[first + max(code, 0), at + i] = value * (code >= 0)


@kernel
def _load_places(table: Array, weights: Floats, places: Array, out: Floats) -> None:
    for at in range(0, places.shape[0], _SCATTERED_RUN):
        run, end, own = places[at : at + _SCATTERED_RUN], variable(1), out[0, at:]
        for n in range(table.shape[0]):
            _copy_places(table, n, run, out, end, at)
            end += table[n, COUNT]
        for i in range(run.shape[0]):
            own[i] = weights[run[i]] if weights.shape[0] else 1.0
        for j in range(1, end):
            values = out[j, at:]
            for i in range(run.shape[0]):
                own[i] += 0.0 * values[i]
        for i in range(run.shape[0]):
            own[i] = own[i] if own[i] > 0 else 0.0


def rows_at(block: Block, places: Array) -> tuple[Floats, Floats, Floats]:
    """The weights and columns (width, rows) of some rows of a block that is not sparse, and the
    remainders of its `twins`. Rows that are left out have weight zero, and may not be finite."""
    layout = layout_of(block)
    out = np.empty((1 + layout.width + len(layout.twins), len(places)))
    _load_places(layout.exact_table, layout.weights, places, out)
    return out[0], out[1 : 1 + layout.width], out[1 + layout.width :]


def kept_rows(block: Block) -> Array:
    """Which rows passes use."""
    if block.sparse:
        return block.sparse.loss > 0
    return np.concatenate([weights > 0 for _, weights, _ in chunks(block)])
