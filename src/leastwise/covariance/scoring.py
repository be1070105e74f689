"""The scores u = weight · residual · (1, x) of a block's rows, which every sandwich sums."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import early_kernel
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.block import Block
from leastwise.rows.householder import triangulate
from leastwise.rows.panel import chunk_rows, chunks
from leastwise.rows.sparse import leading

_FEW_PRODUCTS = 2**15  # Up to here, plain loops are quicker than setting up a panel.
_LEAST_SQUARE = 1e-280


class Scoring(NamedTuple):
    """How to find the scores of a block. `influence` maps it to its residuals, (rows, targets)."""

    influence: Callable[[Block], Floats]
    bread: Uncertainty
    whitened: bool


class Chunk(NamedTuple):
    rows: slice
    weights: Floats  # Of all copies of each row.
    counts: Floats | float
    directions: Floats  # (width, rows)
    pulls: Floats  # weight · residual, (targets, rows)

    def scores(self, multiples: Floats | float = 1.0) -> Floats:
        return (self.pulls * multiples)[:, None, :] * self.directions


def scored_chunks(block: Block, scoring: Scoring, at_least: int = 0) -> Iterator[Chunk]:
    pulls, bread = pulls_of(block, scoring), scoring.bread
    copies = None if block.counts is None else block.copies()
    count = len(bread.inverse.root)
    whiten = bread.whitener()
    for rows, weights, columns in chunks(
        block, max(chunk_rows(block), at_least), (bread.origin, bread.mean)
    ):
        if scoring.whitened:
            directions = whiten(1.0, columns[:count])
        else:
            directions = np.empty((1 + count, len(weights)))
            directions[0] = bread.level_root
            np.multiply(columns[:count], 1 / bread.inverse.norms[:count, None], out=directions[1:])
        counts = 1.0 if copies is None else copies[rows]
        yield Chunk(rows, weights, counts, directions, np.where(weights > 0, pulls[:, rows], 0.0))


@lru_cache(maxsize=8)
def identity(size: int) -> Floats:
    """I, which is shared and so cannot be written."""
    matrix = np.eye(size)
    matrix.flags.writeable = False
    return matrix


@early_kernel
def _write_triangles(scores: Floats, found: Floats) -> None:
    """By Gram and Schmidt's modified method, which uses up the scores (targets, rows, terms)."""
    rows, terms = scores.shape[1], scores.shape[2]
    for t in range(scores.shape[0]):
        for k in range(terms):
            for i in range(rows):
                for j in range(k, terms):
                    found[t, k, j] += scores[t, i, k] * scores[t, i, j]
            square = found[t, k, k]
            inverse = 1 / square if square > _LEAST_SQUARE else 0.0
            for i in range(rows):
                share = scores[t, i, k] * inverse
                for j in range(k + 1, terms):
                    scores[t, i, j] -= share * found[t, k, j]
            for j in range(k, terms):
                found[t, k, j] *= math.sqrt(inverse) if square == square else square


def triangles(scores: Floats) -> Floats:
    """For each target, F with FᵀF = Σ uuᵀ, from scores of shape (targets, terms, rows)."""
    targets, terms, rows = scores.shape
    if rows * terms**2 > _FEW_PRODUCTS:
        if rows < terms:  # The rest of each triangle is then exactly zero, which products can skip.
            return np.pad(np.linalg.qr(scores.mT, mode="r"), ((0, 0), (0, terms - rows), (0, 0)))
        return np.array([triangulate(own.T, np.empty(0))[0] for own in scores])
    _write_triangles(scores.mT.copy(), found := np.zeros((targets, terms, terms)))
    return found


def roots_of(products: Floats) -> Floats:
    """For each target, F with FᵀF equal to its products."""
    sizes, axes = np.linalg.eigh(products)
    return np.sqrt(np.maximum(sizes, 0.0))[:, :, None] * axes.mT


def pulls_of(block: Block, scoring: Scoring) -> Floats:
    """weight · residual, shape (targets, rows), and zero in the rows that are left out. It may be a
    view of the block."""
    pulls = scoring.influence(block).T
    with np.errstate(invalid="ignore"):
        pulls = pulls if block.weighting is None else pulls * block.weighting.loss
        return np.where(np.isnan(pulls), 0.0, pulls) if math.isnan(pulls.sum()) else pulls


def squared_pulls(block: Block, scoring: Scoring) -> Floats:
    """The weights that make Σ uuᵀ a Gram matrix, shape (targets, rows)."""
    squares = np.square(pulls_of(block, scoring))
    if block.counts is not None:
        squares /= block.copies()
    return squares


def without_targets(block: Block, predictors: int) -> Block:
    """The block with zeros for y, so that each target's turn does not read all the others."""
    return Block([*leading(block.pieces, predictors), np.zeros(block.rows)], block.rows)


def whitener_of(scoring: Scoring) -> Floats:
    """What takes the directions of scores to whitened coordinates."""
    root = scoring.bread.inverse.root
    if scoring.whitened:
        return np.eye(1 + root.shape[1])
    whitener = np.zeros((1 + len(root), 1 + root.shape[1]))
    whitener[0, 0], whitener[1:, 1:] = 1.0, root
    return whitener
