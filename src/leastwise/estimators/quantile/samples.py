"""Rows gathered from a source, with their chances of having been drawn, and their whitened terms."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import uniform, uniforms
from leastwise.kernels.jit import kernel
from leastwise.kernels.simd import whole_vectors
from leastwise.rows.block import Block, Rounded
from leastwise.rows.multiply import dense_lengths
from leastwise.rows.panel import chunks, layout_of

REACH = "reach"  # The name of each row's ‖z‖ in `Block.extras`.
_WHITENED_AT_ONCE = 2048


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
    return np.sqrt(np.einsum("ij,ij->j", columns, columns) + 1e-60)


class Whitening(NamedTuple):
    """Whitened terms z = (1, (x - centre) @ matrix), without the 1 if there is no intercept."""

    centre: Floats
    matrix: Floats
    intercept: bool

    def apply(self, sample: Sample) -> Whitened:
        """The sample's terms, and its y from the centre."""
        (centre, matrix, intercept), count = self, len(sample.loss)
        padded = np.zeros((intercept + matrix.shape[1], whole_vectors(count)))
        terms, first = padded[:, :count], int(intercept)
        terms[:first] = 1.0
        for start in range(0, count, _WHITENED_AT_ONCE):
            rows = slice(start, start + _WHITENED_AT_ONCE)
            centred = sample.columns[:-1, rows] - centre[:-1, None]
            np.matmul(matrix.T, centred, out=terms[first:, rows])
        y, weights = sample.columns[-1] - centre[-1], sample.loss / sample.chance
        return Whitened(sample, terms, padded, lengths_of(padded)[:count], y, weights)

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
        squares = np.fmax(squares, 0.0, out=squares) + (self.intercept or 1e-60)
        reach: Array = np.sqrt(squares, out=squares).astype(np.float32)
        return replace(block, extras={**block.extras, REACH: reach})


@kernel
def _write_jitter(positions: Array, jitter: Floats) -> None:
    for n in range(positions.shape[0]):
        jitter[n] = uniform(positions[n], 0) - 0.5


def gather(block: Block, places: Array | None = None) -> Sample:
    """The rows at `places`, or all. Those that passes leave out have a `loss` of zero."""
    rows = block if places is None else block.take(places)
    positions = block.start + (np.arange(block.rows) if places is None else places)
    ((_, loss, columns),) = chunks(rows, rows.rows)
    jitter, ones, remainders = np.empty(rows.rows), np.ones(rows.rows), None
    _write_jitter(positions, jitter)
    if REACH in rows.extras:
        jitter *= rows.extras[REACH]
    if len(twins := layout_of(rows).twins):
        remainders = np.zeros(columns.shape)
        remainders[twins] = [piece.remainder for piece in rows.pieces if isinstance(piece, Rounded)]
    counts, codes = ones if rows.counts is None else rows.counts, np.zeros(rows.rows, np.int16)
    return Sample(columns, positions, loss, counts, jitter, ones, codes, remainders)


def read_everything(block: Block) -> list[Sample]:
    """All the rows that are kept."""
    sample = gather(block)
    return [sample.where(sample.loss > 0)]


def read_pilot(block: Block, terms: int, rate: float) -> list[Sample]:
    """Rows with a chance of `rate` per unit weight, and more for rare and far-out ones."""
    chance = np.square(block.extras[REACH], dtype=np.float64)
    chance += terms
    chance *= rate / (2 * terms) * (1.0 if block.weighting is None else block.weighting.loss)
    places = np.flatnonzero(uniforms(block.start, block.rows, 1) < chance)
    sample = gather(block, places)._replace(chance=np.minimum(chance[places], 1.0))
    return [sample.where(sample.loss > 0)]
