"""Each cluster's Σ w·(1, x)(1, x)ᵀ for rows whose categories are read by their codes.

A row then costs the square of its few values, and not of all the columns. Zeros cannot be shifted, so
the coded columns are centred after they are summed.
"""

import numpy as np

from leastwise.covariance.groups import TILE_ROWS
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.grouping import add_squares
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import whole_vectors
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.coded import Coded, category_at, slot_of
from leastwise.rows.panel import aligned, chunks


@kernel
def _add_categories(
    categories: Array,
    start: int,
    places: Array,
    weights: Floats,
    columns: Floats,
    terms: Array,
    across: Floats,
    sums: Floats,
) -> None:
    """Add each slot's products with the dense (1, x), and then its square, to `across`. Those with
    earlier categories go to `sums`, where a slot has its place among the `terms`."""
    width = columns.shape[0]
    for k in range(categories.shape[0]):
        codes, values, first = category_at(categories, k, start)
        for i in range(places.shape[0]):
            if places[i] < 0 or codes[i] < 0 or not weights[i] > 0:
                continue
            g, slot, factor = np.uint64(places[i]), slot_of(codes[i], first), weights[i] * values[i]
            across[g, slot, 0] += factor
            for j in range(width):
                across[g, slot, np.uint64(1 + j)] += factor * columns[np.uint64(j), np.uint64(i)]
            across[g, slot, 1 + width] += factor * values[i]
            for earlier in range(k):
                others, sizes, its_first = category_at(categories, earlier, start)
                if others[i] >= 0:
                    sums[g, terms[slot], terms[slot_of(others[i], its_first)]] += factor * sizes[i]


@kernel
def _centre(centre: Floats, totals: Floats, sums: Floats) -> None:
    """Take c tᵀ + t cᵀ from each lower triangle, for the `centre` c and that cluster's `totals` t."""
    for g in range(sums.shape[0]):
        own = totals[g]
        for a in range(centre.shape[0]):
            row = sums[g, a]
            for b in range(a + 1):
                row[b] -= centre[a] * own[b] + own[a] * centre[b]


def add_coded_squares(sums: Floats, parts: Coded, places: Array, errors: Uncertainty) -> None:
    """Add to the lower triangle of `sums[place]`, which has a row for each of (1, x)."""
    (dense, categories, is_coded, slots), (count, size, _) = parts, sums.shape
    in_terms = np.append(False, is_coded[: size - 1])
    coded, plain = np.flatnonzero(in_terms), np.flatnonzero(~in_terms)
    terms, width = np.zeros(len(slots) + len(categories), np.int64), len(plain)
    terms[slots] = coded
    squares, tile = (aligned(rows, whole_vectors(width)) for rows in (count * width, TILE_ROWS))
    across, centre = np.zeros((count, len(terms), width + 1)), errors.origin + errors.mean
    reading = chunks(dense, centre=(errors.origin[~is_coded], errors.mean[~is_coded]))
    for rows, weights, columns in reading:
        own = places[rows], weights, columns[: width - 1]
        add_squares(squares, *own, tile)
        _add_categories(categories, rows.start, *own, terms, across, sums)
    squares, across = squares.reshape(count, width, -1), across[:, slots]
    below, beside = np.tril_indices(width)
    sums[:, plain[below], plain[beside]] += squares[:, below, beside]
    sums[:, np.maximum.outer(coded, plain), np.minimum.outer(coded, plain)] += across[:, :, :-1]
    sums[:, coded, coded] += across[:, :, -1]
    totals, shift = np.empty((count, size)), np.zeros(size)
    totals[:, plain], totals[:, coded] = squares[:, :, 0], across[:, :, 0]
    shift[coded] = centre[coded - 1]
    _centre(shift, totals - totals[:, :1] * (shift / 2), sums)
