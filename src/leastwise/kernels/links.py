"""A sparse matrix of the pairs of levels that share rows: building it, and multiplying by it.

It is held by rows, as `starts`, `places` and `data`. What it multiplies has a row for each level,
and a whole number of vectors in each row.
"""

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.memory import prefetch
from leastwise.kernels.simd import LANES, Vector, fma, load, splat, store

# Where a row's pairs go is fetched this many rows early, and what says where, twice as many.
_AHEAD = 24


@kernel
def add_diagonal(codes: Array, values: Floats, weights: Floats, diagonal: Floats) -> None:
    """diagonal[code] += weight · value², for each entry of each row."""
    for e in range(np.uint64(codes.shape[1])):
        for i in range(np.uint64(codes.shape[0])):
            weight = weights[i] if weights.shape[0] else 1.0
            if weight > 0:
                value = values[i, e] if values.shape[0] else 1.0
                diagonal[np.uint64(codes[i, e])] += weight * value * value


@kernel
def count_pairs(codes: Array, entry: int, first: int, weights: Floats, lengths: Array) -> None:
    """Count the rows that have each level of one entry. Levels are numbered from `first`."""
    for i in range(codes.shape[0]):
        if weights.shape[0] == 0 or weights[i] > 0:
            lengths[np.uint64(codes[i, entry] - first)] += 1


@kernel
def place_pairs(
    codes: Array,
    values: Floats,
    weights: Floats,
    entry: int,
    others: Array,
    first_row: int,
    first_column: int,
    ends: Array,
    places: Array,
    data: Floats,
) -> None:
    """Append each row's products of one entry with some `others` to the matrix's row for that
    entry's level, which so far `ends` somewhere. Empty `data` stands for ones."""
    last, own = codes.shape[0] - 1, np.uint64(entry)
    for i in range(codes.shape[0]):
        far = np.int64(codes[np.uint64(min(i + 2 * _AHEAD, last)), own]) - first_row
        prefetch(np.int64(ends.ctypes.data) + 8 * far)
        soon = ends[np.uint64(codes[np.uint64(min(i + _AHEAD, last)), own] - first_row)]
        prefetch(np.int64(places.ctypes.data) + 4 * soon)
        weight = weights[np.uint64(i)] if weights.shape[0] else 1.0
        if not weight > 0:
            continue
        row = np.uint64(codes[np.uint64(i), own] - first_row)
        end = ends[row]
        ends[row] = end + others.shape[0]
        if others.shape[0] == 1 and not data.shape[0]:  # The usual case, without a loop.
            places[np.uint64(end)] = codes[np.uint64(i), np.uint64(others[0])] - first_column
            continue
        if data.shape[0]:
            prefetch(np.int64(data.ctypes.data) + 8 * soon)
        for n in range(others.shape[0]):
            at, other = np.uint64(end + n), np.uint64(others[n])
            places[at] = codes[i, other] - first_column
            if values.shape[0]:
                data[at] = weight * values[i, entry] * values[i, other]
            elif data.shape[0]:
                data[at] = weight


@kernel
def merge_repeats(starts: Array, places: Array, data: Floats, ones: bool, latest: Array) -> int:
    """Add up, in place, the entries that share a row and a column. Returns how many are left.
    `latest` is -1 for each column. With `ones`, `data` is only written."""
    count, begin = 0, 0
    for row in range(starts.shape[0] - 1):
        end, starts[row] = starts[row + 1], count
        first = count
        for at in range(np.uint64(begin), np.uint64(end)):
            column, value = np.uint64(places[at]), 1.0 if ones else data[at]
            if latest[column] >= first:
                data[np.uint64(latest[column])] += value
            else:
                latest[column] = count
                places[np.uint64(count)], data[np.uint64(count)] = places[at], value
                count += 1
        begin = end
    starts[starts.shape[0] - 1] = count
    return count


@inline
def _row_times(begin: int, end: int, places: Array, data: Floats, x: Floats, b: int) -> Vector:
    total = splat(0.0)
    for at in range(np.uint64(begin), np.uint64(end)):
        total = fma(splat(data[at]), load(x, np.int64(places[at]), b), total)
    return total


@inline
def _add_row(
    begin: int, end: int, places: Array, data: Floats, share: Vector, out: Floats, b: int
) -> None:
    for at in range(np.uint64(begin), np.uint64(end)):
        column = np.int64(places[at])
        store(out, column, b, fma(splat(data[at]), share, load(out, column, b)))


@kernel
def subtract_product(
    starts: Array, places: Array, data: Floats, scales: Floats, x: Floats, out: Floats
) -> None:
    """out = scales · (out - A x)."""
    for row in range(starts.shape[0] - 1):
        for b in range(0, x.shape[1], LANES):
            product = _row_times(starts[row], starts[row + 1], places, data, x, b)
            store(out, row, b, (load(out, row, b) - product) * splat(scales[row]))


@kernel
def subtract_transposed(
    starts: Array, places: Array, data: Floats, scales: Floats, x: Floats, out: Floats
) -> None:
    """out -= Aᵀ (scales · x)."""
    for row in range(starts.shape[0] - 1):
        for b in range(0, x.shape[1], LANES):
            share = load(x, row, b) * splat(-scales[row])
            _add_row(starts[row], starts[row + 1], places, data, share, out, b)


@kernel
def add_there_and_back(
    starts: Array, places: Array, data: Floats, scales: Floats, x: Floats, out: Floats
) -> None:
    """out += Aᵀ (scales · A x), in one reading of A."""
    for row in range(starts.shape[0] - 1):
        begin, end = starts[row], starts[row + 1]
        scale, paired = splat(scales[row]), x.shape[1] // (2 * LANES) * 2 * LANES
        for b in range(0, paired, 2 * LANES):  # Short rows end unforeseeably, so two go at once.
            left = right = splat(0.0)
            for at in range(np.uint64(begin), np.uint64(end)):
                column, value = np.int64(places[at]), splat(data[at])
                left = fma(value, load(x, column, b), left)
                right = fma(value, load(x, column, b + LANES), right)
            left, right = left * scale, right * scale
            for at in range(np.uint64(begin), np.uint64(end)):
                column, value = np.int64(places[at]), splat(data[at])
                store(out, column, b, fma(value, left, load(out, column, b)))
                store(out, column, b + LANES, fma(value, right, load(out, column, b + LANES)))
        if paired < x.shape[1]:
            share = _row_times(begin, end, places, data, x, paired) * scale
            _add_row(begin, end, places, data, share, out, paired)


@kernel
def add_half_gram(starts: Array, places: Array, data: Floats, scales: Floats, out: Floats) -> None:
    """Add to `out` a matrix H for which H + Hᵀ = Aᵀ diag(scales) A."""
    for row in range(starts.shape[0] - 1):
        begin, end = starts[row], starts[row + 1]
        # Two entries go at once, so that more of `out` is on its way from memory. An odd one has a
        # zero beside it.
        for n in range(begin, end, 2):
            at, beside = np.uint64(n), np.uint64(min(n + 1, end - 1))
            a, b = np.uint64(places[at]), np.uint64(places[beside])
            a_share = data[at] * scales[row]
            b_share = data[beside] * scales[row] if n + 1 < end else 0.0
            out[a, a] += 0.5 * a_share * data[at]
            out[b, b] += 0.5 * b_share * data[beside]
            out[b, a] += b_share * data[at]
            for other in range(np.uint64(begin), at):
                column, value = np.uint64(places[other]), data[other]
                out[a, column] += a_share * value
                out[b, column] += b_share * value


@inline
def _root(parents: Array, node: int) -> int:
    while parents[np.uint64(node)] != node:
        parents[np.uint64(node)] = parents[np.uint64(parents[np.uint64(node)])]
        node = parents[np.uint64(node)]
    return node


@kernel
def connect(
    starts: Array, places: Array, first: int, sets: int, of_rows: Array, of_columns: Array
) -> None:
    """Name each connected set of rows and columns by its least column, counted from `first`.
    `of_columns` starts as their own numbers, and `sets` of them have rows. An empty row gets -1."""
    whole = -1  # The one set, once every column is in it.
    for row in range(starts.shape[0] - 1):
        if whole >= 0:
            of_rows[row] = whole if starts[row] < starts[row + 1] else -1
            continue
        home = -1
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            column = places[at] - first
            if 0 <= column < of_columns.shape[0] and of_columns[np.uint64(column)] != home:
                other = _root(of_columns, column)
                sets -= 0 <= home != other
                if 0 <= home < other:
                    of_columns[other] = home
                else:
                    if home >= 0:
                        of_columns[home] = other
                    home = other
        of_rows[row], whole = home, home if sets == 1 else -1
    for column in range(of_columns.shape[0]):
        of_columns[column] = of_columns[of_columns[column]]
    for row in range(of_rows.shape[0]):
        if of_rows[row] >= 0:
            of_rows[row] = of_columns[of_rows[row]]
