"""A block described to kernels: a table of where each piece lies in memory, and of what it holds."""

from collections.abc import Sequence
from ctypes import c_size_t
from itertools import pairwise
from struct import Struct
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.memory import KINDS
from leastwise.rows.block import Block, Bundle, Compressed, Indicators, Rounded

# The kinds of pieces that are not arrays.
INDICATORS, COMPRESSED = -1, -2
ADDRESS, KIND, SIZE, ROW_STEP, COLUMN_STEP, COUNT = range(6)
_ENTRY = Struct("6q")  # Those six. NumPy would take longer to pack them than a small pass takes.
_UNWEIGHTED = np.empty(0)
_NO_TWINS = np.empty(0, np.int64)


class Layout(NamedTuple):
    """A block as kernels see it."""

    table: Array  # A row for each piece, from ADDRESS to COUNT.
    weights: Floats  # Empty when every row has weight one.
    width: int
    exact_table: Array  # `table`, followed by the remainders of the columns listed in `twins`.
    twins: Array
    owners: list[Array]  # Keeps what the addresses point to alive.


def address_of(array: Array) -> int:
    """`array.ctypes.data`, several times as fast. NumPy's C interface keeps it in the first field
    after the object's header."""
    return c_size_t.from_address(id(array) + object.__basicsize__).value


def _describe(
    piece: Array | Indicators | Rounded | Compressed, owners: list[Array]
) -> tuple[int, ...]:
    if isinstance(piece, Indicators):
        codes, values = address_of(piece.codes), address_of(piece.values)
        return codes, INDICATORS, 0, 0, values, piece.width
    if isinstance(piece, Compressed):
        starts, columns, values = map(address_of, piece[:3])
        return starts, COMPRESSED, columns, 0, values, piece.width
    array = piece.values if isinstance(piece, Rounded) else piece
    if array.dtype not in KINDS:
        array = array.astype(np.float64)
        owners.append(array)
    steps = array.strides
    shape = (0, 1) if array.ndim == 1 else (steps[1], array.shape[1])
    return address_of(array), KINDS[array.dtype], array.itemsize, steps[0], *shape


def _table(entries: bytearray) -> Array:
    return np.ndarray((len(entries) // _ENTRY.size, COUNT + 1), np.int64, entries)


def bundle_of(columns: Sequence[Array]) -> Bundle:
    """Vectors of one length as a piece."""
    columns = [c if c.dtype in KINDS else c.astype(np.float64) for c in columns]
    forms = [(KINDS[c.dtype], c.itemsize, c.strides[0]) for c in columns]
    addresses = [*map(address_of, columns)]
    step = addresses[1] - addresses[0] if len(columns) > 1 else 0
    is_even = all(b - a == step for a, b in pairwise(addresses))
    if is_even and forms.count(forms[0]) == len(forms):  # One matrix, which may be in C order.
        entries = [_ENTRY.pack(addresses[0], *forms[0], step, len(columns))]
    else:
        entries = [_ENTRY.pack(at, *form, 0, 1) for at, form in zip(addresses, forms, strict=True)]
    return Bundle(columns, _table(bytearray().join(entries)), slice(0, None))


def _entries_of(bundle: Bundle) -> bytes:
    table = bundle.table
    if bundle.rows.start:
        table = table.copy()
        table[:, ADDRESS] += bundle.rows.start * table[:, ROW_STEP]
    return table.tobytes()


def layout_of(block: Block) -> Layout:
    """The block's layout, made once."""
    if block.layout is None:
        owners: list[Array] = []
        entries, remainders, twins, width = bytearray(), b"", [], 0
        for piece in block.pieces:
            if isinstance(piece, Bundle):
                entries += _entries_of(piece)
                width += len(piece.columns)
                continue
            entry = _describe(piece, owners)
            entries += _ENTRY.pack(*entry)
            if isinstance(piece, Rounded):
                remainders += _ENTRY.pack(*_describe(piece.remainder, owners))
                twins.append(width)
            width += entry[COUNT]
        table = _table(entries)
        weights = _UNWEIGHTED if block.weighting is None else block.weighting.loss
        exact = (_table(entries + remainders), np.array(twins)) if twins else (table, _NO_TWINS)
        block.layout = Layout(table, weights, width, exact[0], exact[1], owners)
    return block.layout
