"""Rows gathered from a source, with their chances of having been drawn, and their whitened terms."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from leastwise.estimators.quantile.columns import PANEL_ROWS
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import uniform
from leastwise.kernels.jit import inline, kernel
from leastwise.kernels.simd import LANES, fma, load, root, splat, store, whole_vectors
from leastwise.kernels.tiles import TILE
from leastwise.rows.block import Block, Rounded
from leastwise.rows.layout import layout_of
from leastwise.rows.multiply import STRIP, dense_lengths, multiply_packed, packed
from leastwise.rows.panel import padded, rows_at
from leastwise.support.threads import map_in_order

REACH = "reach"  # The name of each row's ‖z‖ in `Block.extras`.
_WHITENED_AT_ONCE = 4096
_CELLS_FOR_THREADS = 150_000
_LEAST_SQUARE = 1e-60  # Added to a squared length, so that it is never zero.
DRAW_RANGE = 2.0**32
_GOLDEN_STEP = 0x9E3779B9  # That range over the golden ratio.


class Sample(NamedTuple):
    """Some rows of a source. They run along the last axis of every field."""

    columns: Floats  # [X y] as given.
    position: Array  # In the source.
    loss: Floats  # The row's weight in the loss.
    counts: Floats
    jitter: Floats  # Its share of the perturbation of y: within ±½ of its reach.
    chance: Floats  # Of being drawn.
    code: Array  # Where a scan found it: see `sifting`.
    remainders: Floats | None = None  # What float64 leaves of the columns, if anything.

    def at(self, places: Array) -> Sample:
        """The rows at some places."""
        return Sample._make(part if part is None else part.take(places, axis=-1) for part in self)

    def where(self, chosen: Array) -> Sample:
        """The rows that are `chosen`."""
        return self if chosen.all() else self.at(np.flatnonzero(chosen))

    def kept(self) -> Sample:
        """Without the rows that passes leave out."""
        return self if np.count_nonzero(self.loss) == len(self.loss) else self.where(self.loss > 0)

    def low_parts(self) -> Floats:
        """The remainders, or zeros."""
        return np.zeros(self.columns.shape) if self.remainders is None else self.remainders

    def block(self) -> Block:
        """The rows as a block, without their weights."""
        if self.remainders is None:
            return Block((self.columns.T,), len(self.loss))
        return Block(list(map(Rounded, self.columns, self.remainders, strict=True)), len(self.loss))


def joined(samples: list[Sample]) -> Sample:
    """Samples end to end. The list is emptied, to free them."""
    if len(samples) == 1:
        return samples.pop()
    *fields, remainders = zip(*samples, strict=True)
    whole = Sample(*(np.concatenate(parts, axis=-1) for parts in fields))
    if any(part is not None for part in remainders):
        whole = whole._replace(remainders=np.hstack([part.low_parts() for part in samples]))
    samples.clear()
    return whole


class Whitened(NamedTuple):
    """A sample as the solvers see it."""

    sample: Sample
    terms: Floats  # z, shape (terms, rows).
    padded: Floats  # The same, with zeros to fill whole vectors.
    reach: Floats  # ‖z‖: how far the plane can move at each row for a unit step.
    y: Floats
    weights: Floats  # A row that was drawn also weighs for those that were not.


def lengths_of(columns: Floats) -> Floats:
    """The length of each column, and never zero."""
    return np.sqrt(np.einsum("ij,ij->j", columns, columns) + _LEAST_SQUARE)


@kernel
def _whiten(
    rows: tuple[Floats, Floats, Floats],
    centre: Floats,
    matrix: tuple[Floats, Array, int],
    bounds: tuple[int, int],
    panel: Floats,
    out: tuple[Floats, Floats, Floats, Floats],
) -> None:
    """Fill the fields of `Whitened` between some `bounds`. The `matrix` is packed, and comes with
    its number of outputs. The panel has room for x and for z."""
    (columns, loss, chance), (terms, reach, y, weights) = rows, out
    (tiles, depths, outputs), inputs = matrix, centre.shape[0] - 1
    first, blank = terms.shape[0] - outputs, TILE * tiles.shape[0] - outputs
    made = panel[inputs + blank :]
    for start in range(bounds[0], bounds[1], PANEL_ROWS):
        count = PANEL_ROWS if start + PANEL_ROWS < bounds[1] else bounds[1] - start
        for j in range(inputs):
            given, own, middle = columns[j, start:], panel[j], centre[j]
            for i in range(count):
                own[i] = given[i] - middle
            for i in range(count, PANEL_ROWS):
                own[i] = 0.0
        multiply_packed(tiles, depths, panel, max(padded(count), STRIP), panel[inputs:])
        for i in range(0, count, LANES):
            squares = splat(first + _LEAST_SQUARE)
            for k in range(outputs):
                store(terms, first + k, start + i, load(made, k, i))
                squares = fma(load(made, k, i), load(made, k, i), squares)
            store(made, outputs, i, root(squares))
        for i in range(count):
            at = np.uint64(start + i)
            reach[at], y[at] = made[outputs, i], columns[inputs, at] - centre[inputs]
            weights[at] = loss[at] / chance[at]
        for i in range(padded(count) if first else 0):
            terms[0, start + i] = i < count


class Whitening(NamedTuple):
    """Whitened terms z = (1, (x - centre) @ matrix), without the 1 if there is no intercept."""

    centre: Floats
    matrix: Floats
    intercept: bool

    def apply(self, sample: Sample) -> Whitened:
        """The sample's terms, and its y from the centre."""
        (centre, matrix, intercept), count = self, len(sample.loss)
        terms = np.empty((intercept + matrix.shape[1], whole_vectors(count)))
        given = sample.columns, sample.loss, sample.chance
        product = *packed(matrix), matrix.shape[1]
        out = terms, np.empty(count), np.empty(count), np.empty(count)

        def whiten(bounds: tuple[int, int]) -> None:
            panel = np.empty((2 * len(centre) + TILE, PANEL_ROWS))
            _whiten(given, centre, product, bounds, panel, out)

        if terms.size > _CELLS_FOR_THREADS:
            list(map_in_order(whiten, pairwise([*range(0, count, _WHITENED_AT_ONCE), count])))
        else:
            whiten((0, count))
        return Whitened(sample, terms[:, :count], *out)

    def planes(self, points: Floats) -> Floats:
        """For points in whitened terms, each plane's height at the centre, and its slopes."""
        planes = np.zeros((len(points), 1 + len(self.matrix)))
        planes[:, 1:] = points[:, int(self.intercept) :] @ self.matrix.T
        if self.intercept:
            planes[:, 0] = points[:, 0]
        return planes

    def with_reach(self, block: Block) -> Block:
        """The block with each row's REACH."""
        squares = dense_lengths(block, self.centre, np.zeros_like(self.centre), self.matrix)
        reach: Array = np.empty(block.rows, np.float32)
        _write_reach(squares, float(self.intercept or _LEAST_SQUARE), reach)
        return replace(block, extras={**block.extras, REACH: reach})


@kernel
def _write_reach(squares: Floats, level: float, reach: Array) -> None:
    for i in range(squares.shape[0]):
        reach[i] = math.sqrt((squares[i] if squares[i] > 0 else 0.0) + level)


@inline
def draw_of(position: int, seed: int) -> int:
    """A number below DRAW_RANGE that decides whether a row is sampled. Steps of the golden ratio
    spread the draws evenly over any run of rows, and cost far less than a hash of each."""
    return (position * _GOLDEN_STEP + int(uniform(0, seed) * DRAW_RANGE)) & 0xFFFFFFFF


@kernel
def write_jitter(start: int, places: Array, out: tuple[Array, Floats, Floats]) -> None:
    """The positions of a block's rows, their jitter for a reach of one, and ones."""
    positions, jitter, ones = out
    for n in range(places.shape[0]):
        positions[n] = start + places[n]
        jitter[n], ones[n] = uniform(positions[n], 0) - 0.5, 1.0


def gather(block: Block, places: Array | None = None) -> Sample:
    """The rows at `places`, or all. Those that passes leave out have a `loss` of zero."""
    places = np.arange(block.rows) if places is None else places
    (loss, columns, low_parts), count, remainders = rows_at(block, places), len(places), None
    positions, jitter, ones = np.empty(count, np.intp), np.empty(count), np.empty(count)
    write_jitter(block.start, places, (positions, jitter, ones))
    if REACH in block.extras:
        jitter *= block.extras[REACH][places]
    if len(low_parts):
        remainders = np.zeros(columns.shape)
        remainders[layout_of(block).twins] = low_parts
    counts = ones if block.counts is None else block.counts[places]
    codes = np.zeros(count, np.int16)
    return Sample(columns, positions, loss, counts, jitter, ones, codes, remainders)


def read_everything(block: Block) -> list[Sample]:
    """All the rows that are kept."""
    return [gather(block).kept()]


@kernel
def _draw_pilot(
    reach: Array, weights: Floats, start: int, terms: int, rate: float, drawn: tuple[Array, Floats]
) -> int:
    (places, chances), count, scale = drawn, 0, rate / (2 * terms)
    for i in range(reach.shape[0]):
        chance = (np.float64(reach[i]) ** 2 + terms) * scale
        chance *= weights[i] if weights.shape[0] else 1.0
        if draw_of(start + i, 1) < chance * DRAW_RANGE:
            places[count], chances[count] = i, min(chance, 1.0)
            count += 1
    return count


def read_pilot(block: Block, terms: int, rate: float) -> list[Sample]:
    """Rows with a chance of `rate` per unit weight, and more for rare and far-out ones."""
    places, chances = drawn = np.empty(block.rows, np.intp), np.empty(block.rows)
    weights = layout_of(block).weights
    count = _draw_pilot(block.extras[REACH], weights, block.start, terms, rate, drawn)
    sample = gather(block, places[:count])._replace(chance=chances[:count].copy())
    return [sample.kept()]
