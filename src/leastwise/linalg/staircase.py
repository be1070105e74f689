"""Products of large matrices that may be triangles, or have few rows that are not zero."""

import numpy as np

from leastwise.kernels.arrays import Floats

_STRIP = 128


def _extents(matrix: Floats) -> list[tuple[slice, int, int]]:
    """Each strip of rows, with the start and the end of its columns that are not zero."""
    strips = [slice(n, n + _STRIP) for n in range(0, len(matrix), _STRIP)]
    filled = (np.flatnonzero((matrix[strip] != 0).any(axis=0)) for strip in strips)
    return [(s, own[0], own[-1] + 1) for s, own in zip(strips, filled, strict=True) if len(own)]


def sparing_product(left: Floats, right: Floats) -> Floats:
    """`left @ right`, in tiles that pass over the zeros at either end. `left` may be a stack."""
    if min(right.shape) <= 2 * _STRIP:
        return left @ right
    product, of_right = np.zeros((*left.shape[:-1], right.shape[1])), _extents(right.T)
    for place in np.ndindex(left.shape[:-2]):
        own, out = left[place], product[place]
        for rows, first, last in _extents(own):
            for columns, start, stop in of_right:
                inner = slice(max(first, start), min(last, stop))
                np.matmul(own[rows, inner], right[inner, columns], out=out[rows, columns])
    return product
