"""Satterthwaite's degrees of freedom for the plane's height at each row: `Leverages.degrees` in bulk.

In the terms of `linalg.degrees`, a row's whitened terms z are scaled so that tr S is one. With
m = M A z and o = zᵀAMAz for each cluster, one over its degrees of freedom is then

    tr S² = Σ o·(o - 2‖m‖²) + ‖Σ mmᵀ‖²

That is a quartic in z. With few terms it is summed over the clusters once, and a row costs a product
for each of its coefficients. With many, it is cheaper to find each cluster's m for each row.
"""

import math

import numpy as np
from numba import uintp
from scipy.linalg import solve_triangular

from leastwise.covariance.leverage import lengths_after
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import inline, kernel, routine, variable
from leastwise.kernels.simd import LANES, Vector, fma, load, root, splat, store
from leastwise.kernels.strips import add_multiple
from leastwise.kernels.tiles import TILE, whole_tiles
from leastwise.linalg.degrees import Leverages
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block
from leastwise.rows.layout import layout_of
from leastwise.rows.multiply import (
    PANEL_ROWS,
    RUN,
    STRIP,
    Maps,
    Strip,
    add_products,
    centre_run,
    load_strip,
    multiply_packed,
    multiply_run,
    packed,
    packed_each,
    panel_and_strips,
    store_strip,
    tile_times_strip,
)
from leastwise.rows.panel import SKEW, aligned, load_panel
from leastwise.support.threads import serial_blas

# The coefficients, and for each of their outputs the pair of terms that it is multiplied by.
type Quartic = tuple[Floats, Array, Array]
# Each cluster's two matrices; their shares; and how much of ‖m‖² belongs to o.
type Clusters = tuple[Floats, Array, Floats, Array, Floats, float]
# A block's layout and length, with the panel and the strips that it is read into.
type Rows = tuple[Array, Floats, int, Floats, Floats]
type Room = tuple[Floats, Floats, Floats, int]  # For units, products and moves; and the blanks.

_MOST_TERMS = 64  # Summing the quartic takes the sixth power of the terms.
# Its coefficients cancel as the square of 1 / (1 - leverage), and for every row alike.
_MOST_LEVERAGE = 0.99
_SIDE = 3  # Of a square of sums that stays in registers.
_PRODUCT_WORK = 1 / 8  # What a product costs, in values that are only read.
_NO_TRACES = np.empty((0, 0))
_NOT_PACKED = np.empty((0, 0, TILE)), np.empty(0, np.int64)


def _by_pairs(forms: Floats) -> Floats:
    """The coefficients of z[a]·z[b], b ≤ a, in the quadratic forms along the last two axes."""
    a, b = np.tril_indices(forms.shape[-1])
    return (forms[..., a, b] + forms[..., b, a]) * np.where(a == b, 0.5, 1.0)


def _summed_quartic(moves: Floats, own: Floats, shares: Floats) -> Quartic:
    """Given each cluster's matrices, for which m = moves·z and o = ‖own·z‖²."""
    clusters, length, terms = moves.shape
    alone, sizes = _by_pairs(own.mT @ own), _by_pairs(moves.mT @ moves)
    form = (alone.T * shares) @ (alone - 2 * sizes)  # Of the products of pairs of terms.
    entries = []
    for i in range(length):  # Those of Σ mmᵀ, as far as its diagonal.
        row = (moves[:, i].T * shares) @ moves[:, : i + 1].reshape(clusters, -1)
        entries.append(_by_pairs(row.reshape(terms, -1, terms).swapaxes(0, 1)))
        entries[-1][:-1] *= math.sqrt(2)
    form += (every := np.concatenate(entries)).T @ every
    # Each product of four terms is counted once: its first two are an input, and its last two an output.
    high, low = (own.astype(np.int32) for own in np.tril_indices(terms))
    inner = np.maximum.outer(low, low), np.minimum.outer(high, high)
    second, third = np.minimum(*inner), np.maximum(*inner)
    inputs = second * (second + 1) // 2 + np.minimum.outer(low, low)
    outputs = third * terms - third * (third + 1) // 2 + np.maximum.outer(high, high)
    folded = np.bincount((inputs * len(form) + outputs).ravel(), form.ravel(), form.size)
    earlier, later = np.triu_indices(terms)
    pairs = np.pad(later * (later + 1) // 2 + earlier, (-len(form) % TILE, 0))
    return *packed(folded.reshape(form.shape)), pairs


def _in_two_steps(leverages: Leverages, terms: int) -> Clusters:
    """Each m as the product of two matrices, of which the first is a triangle and gives o. For the
    jackknife the second is its transpose, and ‖m‖² belongs to o too."""
    values, axes, shares, power, _ = leverages
    turns, first = np.linalg.qr(np.sqrt(values / (1 - values))[:, :, None] * axes.mT[:, :, ::-1])
    second = first if power == 1 else (turns.mT * np.sqrt(values)[:, None]) @ axes.mT[:, :, ::-1]
    steps = *packed_each(first.mT[:, ::-1][:, :terms]), *packed_each(second)
    return *steps, shares.copy(), 1.0 if power == 1 else 0.0


@inline
def _times(a: Strip, b: Strip) -> Strip:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def _zeros() -> Strip:
    return splat(0.0), splat(0.0), splat(0.0)


@inline
def _squared_length(columns: Floats, i: int) -> Strip:
    squares = _zeros()
    for j in range(columns.shape[0]):
        own = load_strip(columns, j, i)
        squares = add_products(squares, own, own)
    return squares


@routine
def _write_units(panel: Floats, start: int, maps: Maps, strips: Floats, units: Floats) -> None:
    """The images of a run of rows, at unit length, after the blanks that fill up a tile."""
    (origin, mean, tiles, depths, offsets), count, one = maps, variable(RUN // STRIP), splat(1.0)
    centre_run(panel, start, count, tiles.shape[1], origin, mean, strips)
    multiply_run(tiles, depths, strips, count, units)
    for j in range(units.shape[0]):
        offset = splat(offsets[j // TILE, j % TILE])
        for i in range(0, RUN, LANES):
            store(units, j, i, load(units, j, i) + offset)
    for i in range(0, RUN, STRIP):
        squares = _squared_length(units, i)
        shrink = one / root(squares[0]), one / root(squares[1]), one / root(squares[2])
        for j in range(units.shape[0]):
            store_strip(units, j, i, _times(load_strip(units, j, i), shrink))


@inline
def _from_quartic(units: Floats, i: int, quartic: Quartic, products: Floats) -> Strip:
    (tiles, depths, pairs), place, total = quartic, 0, _zeros()
    for a in range(units.shape[0]):
        for b in range(a + 1):
            product = _times(load_strip(units, a, i), load_strip(units, b, i))
            store_strip(products, place, 0, product)
            place += 1
    store_strip(products, place, 0, total)  # Kept out of the registers, which the tiles need.
    for b in range(tiles.shape[0]):
        outputs, at = tile_times_strip(tiles, b, depths[b], products, 0, 0), TILE * b
        total = load_strip(products, place, 0)
        total = add_products(total, outputs[0], load_strip(products, pairs[uintp(at)], 0))
        total = add_products(total, outputs[1], load_strip(products, pairs[uintp(at + 1)], 0))
        total = add_products(total, outputs[2], load_strip(products, pairs[uintp(at + 2)], 0))
        total = add_products(total, outputs[3], load_strip(products, pairs[uintp(at + 3)], 0))
        store_strip(products, place, 0, total)
    return total


@routine
def _squared_products(vectors: Floats, first: int, count: int) -> Vector:
    """The sum of the squares of all the products among `count` vectors from the `first`."""
    total = splat(0.0)
    for i in range(first, first + count, _SIDE):
        for j in range(first, i + 1, _SIDE):
            a = b = c = _zeros()
            for k in range(0, vectors.shape[1] - SKEW, LANES):
                others = load(vectors, j, k), load(vectors, j + 1, k), load(vectors, j + 2, k)
                a = add_multiple(a, load(vectors, i, k), others)
                b = add_multiple(b, load(vectors, i + 1, k), others)
                c = add_multiple(c, load(vectors, i + 2, k), others)
            squares = add_products(add_products(_times(a, a), b, b), c, c)
            copies = 2.0 if j < i else 1.0  # Off the diagonal, it stands for its mirror image too.
            total = fma(squares[0] + squares[1] + squares[2], splat(copies), total)
    return total


@routine
def _from_clusters(
    units: Floats, clusters: Clusters, products: Floats, moves: Floats, out: Floats, at: int
) -> None:
    """Add tr S² for a run of rows to out[0, at:]. Each vector of those rows has a part of `moves`,
    with a row for each m or, if they are fewer, for each term."""
    first, first_depths, second, second_depths, shares, part = clusters
    count, height = shares.shape[0], moves.shape[0] // (RUN // LANES)
    inner, outer = first.shape[0] // count, second.shape[0] // count
    halfway, move = products[: TILE * inner], products[TILE * inner :]
    inputs, across = halfway[TILE * inner - second.shape[1] :], count > TILE * outer
    for g in range(count):
        tiles = slice(g * inner, (g + 1) * inner)
        multiply_packed(first[tiles], first_depths[tiles], units, variable(RUN), halfway)
        tiles = slice(g * outer, (g + 1) * outer)
        multiply_packed(second[tiles], second_depths[tiles], inputs, variable(RUN), move)
        for i in range(0, RUN, STRIP):
            squares = _squared_length(move, i)
            own = add_multiple(_squared_length(halfway, i), splat(part), squares)
            alone = _times(own, add_multiple(own, splat(-2.0), squares))
            total = add_multiple(load_strip(out, 0, at + i), splat(shares[g]), alone)
            store_strip(out, 0, at + i, total)
        size = splat(math.sqrt(shares[g]))
        for n in range(RUN // LANES):
            for j in range(move.shape[0]):
                row, k = (j, g) if across else (g, j)
                store(moves, n * height + row, LANES * k, load(move, j, LANES * n) * size)
    for n in range(RUN // LANES):
        place = at + LANES * n
        store(out, 0, place, load(out, 0, place) + _squared_products(moves, n * height, height))


@kernel
def _write_squares(
    rows: Rows, maps: Maps, quartic: Quartic, clusters: Clusters, room: Room, out: Floats
) -> None:
    """Each row's tr S², from the `quartic` or, if that is empty, from the `clusters`."""
    table, weights, length, panel, strips = rows
    units, products, moves, blanks = room
    for start in range(0, length, PANEL_ROWS):
        count = min(PANEL_ROWS, length - start)
        load_panel(table, weights, start, count, panel)
        for i in range(0, count, RUN):
            _write_units(panel, i, maps, strips, units)
            if not quartic[0].shape[0]:
                _from_clusters(units[blanks:], clusters, products, moves, out, start + i)
                continue
            for n in range(0, RUN, STRIP):
                squares = _from_quartic(units[blanks:], n, quartic, products)
                store_strip(out, 0, start + i + n, squares)


@kernel
def _write_degrees(squares: Floats, traces: Floats, most: float, of_zero: float) -> None:
    """Replace each tr S² by the degrees of freedom, which are `of_zero` if z is zero. The `traces`
    are each row's ‖z‖² and tr S, or are empty if tr S is one."""
    for i in range(squares.shape[0]):
        degrees = ((traces[1, i] / traces[0, i]) ** 2 if traces.size else 1.0) / squares[i]
        squares[i] = of_zero if math.isnan(degrees) else min(max(degrees, 1.0), most)


class RowDegrees:
    """One grouping's `leverages`, made ready for any number of blocks and threads."""

    def __init__(self, errors: Uncertainty, leverages: Leverages) -> None:
        values, axes, shares, power, self._most = leverages
        (count, length, rank), terms = axes.shape, 1 + errors.inverse.root.shape[1]
        self._terms, self._of_zero = terms, errors.df
        by_quartic = math.comb(terms + 3, 4)
        by_clusters = count * (rank * (2 * length - rank) + length * min(count, length) / 2)
        is_safe = terms <= _MOST_TERMS and values.max() <= _MOST_LEVERAGE
        self._quartic: Quartic = *_NOT_PACKED, _NOT_PACKED[1]
        self._clusters: Clusters = *_NOT_PACKED, *_NOT_PACKED, np.empty(0), 0.0
        with serial_blas:
            # ‖lower z‖² is tr S.
            lower = np.linalg.cholesky(leverages.bias()[:terms, :terms][::-1, ::-1]).T[::-1, ::-1]
            if is_safe and by_quartic < by_clusters:
                along = axes.mT[:, :, :terms] @ solve_triangular(lower, np.eye(terms), lower=True)
                along *= (1 - values[:, :, None]) ** -power
                own = np.sqrt(values)[:, :, None] * along
                self._quartic = _summed_quartic(axes * values[:, None] @ along, own, shares)
                self._images, self._traces = lengths_after(errors, lower[None]), None
                self._room, products = ((terms * (terms + 1) // 2 + 1, STRIP), (0, 0)), by_quartic
            else:
                self._clusters = _in_two_steps(leverages, terms)
                self._images = lengths_after(errors)
                self._traces = lengths_after(errors, np.array([np.eye(terms), lower]))
                short, long = sorted((count, whole_tiles(length)))
                moves = RUN // LANES * (short + -short % _SIDE), LANES * long + SKEW
                self._room = (whole_tiles(rank) + whole_tiles(length), RUN + SKEW), moves
                products = by_clusters
        self.work = self._images.work + products * _PRODUCT_WORK

    def __call__(self, block: Block) -> Floats:
        """The degrees of freedom of each row."""
        layout, out = layout_of(block), np.zeros((1, block.rows + RUN))
        maps, height = self._images.maps, whole_tiles(self._terms)
        scratch = panel_and_strips(layout.width, maps[2].shape[1])
        rows = layout.table, layout.weights, block.rows, *scratch
        products, moves = aligned(*self._room[0]), aligned(*self._room[1])
        room = aligned(height, RUN + SKEW), products, moves, height - self._terms
        traces = _NO_TRACES if self._traces is None else self._traces(block).copy()
        _write_squares(rows, maps, self._quartic, self._clusters, room, out)
        degrees = out[0, : block.rows]
        _write_degrees(degrees, traces, float(self._most), float(self._of_zero))
        return degrees
