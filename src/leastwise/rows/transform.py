"""A block's centred predictors times a matrix, whether its rows are dense or sparse."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.rows.block import Block
from leastwise.rows.multiply import Lengths, Multiplier
from leastwise.rows.panel import chunks
from leastwise.rows.sparse import SparseRows, as_matrix, sparse_rows

_SPARSE_CELLS = 2**17  # Of a chunk's result, which should stay in the cache.


class Transformed(NamedTuple):
    """Some rows as columns. Those that are left out have weight zero. The arrays are reused."""

    rows: slice
    weights: Floats
    x: Floats
    y: Floats


def centred_sparse(rows: SparseRows, origin: Floats, mean: Floats) -> tuple:
    """[X y] as a SciPy matrix, and the centre that is still to be taken from it. Only columns
    with no zeros can be shifted at once."""
    full = np.bincount(rows.columns, minlength=rows.width) == len(rows.loss)
    shift = np.where(full, origin[: rows.width], 0.0)
    return as_matrix(rows, shift), (origin[: rows.width] - shift) + mean[: rows.width]


def transformed(
    block: Block, origin: Floats, mean: Floats, matrix: Floats, step: int | None = None
) -> Iterator[Transformed]:
    """`matrix`ᵀ(x - origin - mean) and the centred y, in chunks of about `step` rows."""
    count = len(matrix)
    if (sparse := sparse_rows(block)) is None:
        multiply = Multiplier(matrix)
        for rows, weights, columns in chunks(block, step, (origin, mean)):
            yield Transformed(rows, weights, multiply(columns[:count]), columns[count:])
        return
    whole, centre = centred_sparse(sparse, origin, mean)
    x, y = whole[:, :count], whole[:, count:].toarray() - centre[count:]
    level, matrix = centre[:count] @ matrix, np.ascontiguousarray(matrix)
    step = step or max(_SPARSE_CELLS // (len(level) + 1), 64)
    for start in range(0, block.rows, step):
        rows = slice(start, start + step)
        product = x[rows] @ matrix
        product -= level
        yield Transformed(rows, sparse.loss[rows], product.T, y[rows].T)


def squared_lengths(block: Block, lengths: Lengths) -> Floats:
    """The `lengths` of a block that may be sparse."""
    if sparse_rows(block) is None:
        return lengths(block)
    out = np.empty(block.rows)
    for rows, weights, x, _ in transformed(block, lengths.origin, lengths.mean, lengths.matrix):
        out[rows] = np.where(weights > 0, lengths.constant + np.einsum("ij,ij->j", x, x), np.nan)
    return out
