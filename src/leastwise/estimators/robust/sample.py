"""The rows on which starts are tried: all of them, or a sample of a few thousand.

Rows are drawn by a hash of their values and then sorted, so neither their order nor their chunking
changes a bit of the sample. Rows of high leverage have better chances, so that a rare dummy is seen.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.covariance.leverage import whitened_squares
from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.hashing import mix_into
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.results.prediction import one_copy_weights
from leastwise.rows.block import Block, Pass, Source
from leastwise.rows.panel import chunks

_LEAST_ROWS, _ROWS_PER_TERM = 3000, 40
_BY_LEVERAGE = 0.25  # The share of the sample that is drawn by leverage.
# A drawn row stands for others, but for no more than this share of all: its copies came with it.
_HEAVIEST = 0.01


class Sample(NamedTuple):
    """Distinct rows, which run along the last axis of each array."""

    columns: Floats  # [X y] as given.
    weights: Floats  # Of one copy.
    mass: Floats  # How many rows each stands for.
    leverage: Floats  # Of one copy, among all the rows.
    complete: bool


class Drawn(NamedTuple):
    """The rows of least priority. `facts` has their columns, and then weight, leverage and odds."""

    hashes: Array
    priority: Floats
    mass: Floats
    facts: Floats


# The last rows of `facts`, after the columns of X.
_Y, _WEIGHT, _LEVERAGE, _ODDS = range(-4, 0)


def _least(drawn: Drawn, size: int) -> Drawn:
    """Copies of a row become one, and at most `size` rows are kept."""
    _, first, places = np.unique(drawn.hashes, return_index=True, return_inverse=True, sorted=True)
    kept = np.argsort(drawn.priority[first])[:size]
    rows, mass = first[kept], np.bincount(places, drawn.mass)[kept]
    return Drawn(drawn.hashes[rows], drawn.priority[rows], mass, drawn.facts[:, rows])


def _read_drawn(block: Block, errors: Uncertainty, nobs: int, rank: int, size: int) -> Drawn:
    hashes = np.zeros(block.rows, np.uint64)
    weights, copies = one_copy_weights(block), block.copies()
    for rows, _, columns in chunks(block):
        for column in columns.view(np.uint64):
            mix_into(hashes[rows], column)
    if block.weighting is not None:
        mix_into(hashes, weights.view(np.uint64))
        mix_into(hashes, copies.astype(np.uint64))
    leverage = whitened_squares(block, errors) * weights
    odds = copies * ((1 - _BY_LEVERAGE) / nobs + _BY_LEVERAGE / rank * leverage)
    priority = (hashes >> 11).view(np.int64) * 2.0**-53 / odds  # NaN where the row is left out.
    places = np.flatnonzero(priority >= 0)
    if len(places) > size:
        lowest = np.flatnonzero(priority <= np.partition(priority, size - 1)[size - 1])
        # With copies among them, they would be too few.
        places = lowest if np.diff(np.sort(hashes[lowest])).all() else places
    own = block.take(places)
    ((_, _, columns),) = chunks(own, own.rows)
    facts = np.vstack([columns, weights[places], leverage[places], odds[places]])
    return _least(Drawn(hashes[places], priority[places], copies[places], facts), size)


def _merge_drawn(first: Drawn, second: Drawn, size: int) -> Drawn:
    return _least(Drawn(*map(np.hstack, zip(first, second, strict=True))), size)


def drawing_pass(errors: Uncertainty, nobs: int, rank: int, size: int) -> Pass[Drawn]:
    """Priority sampling of `size` distinct rows. `errors` are those of least squares."""
    read = partial(_read_drawn, errors=errors, nobs=nobs, rank=rank, size=size)
    return Pass(read, partial(_merge_drawn, size=size))


def draw_sample(source: Source, errors: Uncertainty, nobs: int, rank: int) -> Sample:
    """The sample, in the order of y and then of the other columns, which units do not change."""
    size = max(_LEAST_ROWS, _ROWS_PER_TERM * rank)
    _, priority, mass, facts = source.run(drawing_pass(errors, nobs, rank, size))
    if not (complete := bool(mass.sum() == nobs)):
        chances = np.minimum(priority.max() * facts[_ODDS], 1.0)
        mass = np.minimum(mass / chances, np.maximum(mass, _HEAVIEST * nobs))
    order = np.argsort(facts[_Y])
    if not np.diff(facts[_Y, order]).all():
        order = np.lexsort((facts[_WEIGHT], *facts[:_WEIGHT]))
    facts, mass = facts[:, order], mass[order]
    given = facts[:_LEVERAGE]  # Rows that differ only in their counts become one.
    starts = np.flatnonzero(np.r_[True, (given[:, 1:] != given[:, :-1]).any(axis=0)])
    facts, mass = facts.take(starts, axis=1), np.add.reduceat(mass, starts)
    return Sample(facts[:_WEIGHT], facts[_WEIGHT], mass, facts[_LEVERAGE], complete)
