"""Rows gathered from a source, with their weights and their chances of having been drawn."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import uniform, uniforms
from leastwise.kernels.jit import kernel
from leastwise.rows.block import Block, Rounded
from leastwise.rows.multiply import dense_lengths
from leastwise.rows.panel import chunks, layout_of

# Rows of a sample's `facts`. JITTER is the row's share of the perturbation: within ±½ of its reach.
POSITION, LOSS, COUNT, JITTER, CHANCE, DRAW, OCTAVE, PACE = range(8)
_FACTS = 8
REACH = "reach"


class Sample(NamedTuple):
    """Rows of [X y] as given, shape (width, rows), and facts about each.

    `remainders` is what float64 leaves of the columns, if it cannot hold them all.
    """

    columns: Floats
    facts: Floats
    remainders: Floats | None = None

    def at(self, places: Array) -> Sample:
        """The rows at some places."""
        remainders = None if self.remainders is None else self.remainders[:, places]
        return Sample(self.columns[:, places], self.facts[:, places], remainders)

    def where(self, chosen: Array) -> Sample:
        """Some of the rows."""
        remainders = None if self.remainders is None else self.remainders.compress(chosen, axis=1)
        columns, facts = self.columns.compress(chosen, axis=1), self.facts.compress(chosen, axis=1)
        return Sample(columns, facts, remainders)

    def low_parts(self) -> Floats:
        """The remainders, or zeros."""
        return np.zeros(self.columns.shape) if self.remainders is None else self.remainders

    def block(self) -> Block:
        """The rows as a block, without their weights."""
        if self.remainders is None:
            return Block((self.columns.T,), self.columns.shape[1])
        pieces = list(map(Rounded, self.columns, self.remainders, strict=True))
        return Block(pieces, self.columns.shape[1])


def joined(samples: list[Sample]) -> Sample:
    """Samples end to end. The list is emptied, to free them."""
    if len(samples) == 1:
        return samples.pop()
    columns, facts, remainders = zip(*samples, strict=True)
    whole = Sample(np.hstack(columns), np.hstack(facts))
    if any(part is not None for part in remainders):
        whole = whole._replace(remainders=np.hstack([part.low_parts() for part in samples]))
    samples.clear()
    return whole


class Whitening(NamedTuple):
    """Whitened terms z = (1, (x - centre) @ matrix), without the 1 if there is no intercept."""

    centre: Floats
    matrix: Floats
    intercept: bool


def with_reach(block: Block, whitening: Whitening) -> Block:
    """The block with ‖z‖ for each row: how far the plane can move there for a unit step."""
    centre, matrix, intercept = whitening
    squares = dense_lengths(block, centre, np.zeros_like(centre), matrix)
    squares = np.fmax(squares, 0.0, out=squares) + (intercept or 1e-60)
    reach = np.sqrt(squares, out=squares).astype(np.float32)
    return replace(block, extras={**block.extras, REACH: reach})


@kernel
def _write_facts(places: Array, start: int, weights: Floats, counts: Floats, facts: Floats) -> None:
    for n in range(places.shape[0]):
        facts[POSITION, n], facts[LOSS, n] = start + places[n], weights[n]
        facts[COUNT, n] = counts[places[n]] if counts.shape[0] else 1.0
        facts[JITTER, n] = uniform(start + places[n], 0) - 0.5


def gather(block: Block, places: Array | None = None) -> Sample:
    """The rows at `places`, or all; those that passes leave out have a LOSS of zero."""
    rows = block if places is None else block.take(places)
    places = np.arange(block.rows) if places is None else places
    facts = np.ones((_FACTS, len(places)))
    if not len(places):
        return Sample(np.empty((layout_of(block).width, 0)), facts)
    ((_, weights, columns),) = chunks(rows, len(places))
    _write_facts(
        places, block.start, weights, np.empty(0) if block.counts is None else block.counts, facts
    )
    if REACH in rows.extras:
        facts[JITTER] *= rows.extras[REACH]
    if not len(twins := layout_of(rows).twins):
        return Sample(columns, facts)
    remainders = np.zeros(columns.shape)
    remainders[twins] = [piece.remainder for piece in rows.pieces if isinstance(piece, Rounded)]
    return Sample(columns, facts, remainders)


def read_everything(block: Block) -> list[Sample]:
    """All the rows that are kept."""
    sample = gather(block)
    return [sample if sample.facts[LOSS].all() else sample.where(sample.facts[LOSS] > 0)]


def read_pilot(block: Block, whitening: Whitening, rate: float) -> list[Sample]:
    """Rows with a chance of `rate` per unit weight, and more for rare and far-out ones."""
    terms = whitening.matrix.shape[1] + whitening.intercept
    chance = np.square(block.extras[REACH], dtype=np.float64)
    chance += terms
    chance *= rate / (2 * terms) * (1.0 if block.weighting is None else block.weighting.loss)
    places = np.flatnonzero(uniforms(block.start, block.rows, 1) < chance)
    sample = gather(block, places)
    sample.facts[CHANCE] = np.minimum(chance[places], 1.0)
    return [sample.where(sample.facts[LOSS] > 0)]
