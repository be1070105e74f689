"""Solving with a triangle, and gauging its inverse, which takes longer to form than the triangle."""

import math
from functools import lru_cache

import numpy as np

from leastwise.kernels.arrays import Floats
from leastwise.kernels.jit import early_kernel
from leastwise.kernels.vectors import dot, subtract_row
from leastwise.linalg.conditioning import POWER_STEPS, SHORTFALL, Inverse, random_probe

kept_probe = lru_cache(maxsize=8)(random_probe)  # Seeding takes as long as a small solve.


@early_kernel
def substitute(factor: Floats, vectors: Floats, transposed: bool) -> None:
    """`substituted`, in place."""
    size = vectors.shape[1]
    for step in range(size):
        i = step if transposed else size - 1 - step
        for v in range(vectors.shape[0]):
            known = 0.0 if transposed else dot(factor, i, vectors, v, i + 1, size)
            vectors[v, i] = (vectors[v, i] - known) / factor[i, i] if factor[i, i] else 0.0
            if transposed:
                subtract_row(vectors, v, factor, i, i + 1, size, vectors[v, i])


def substituted(factor: Floats, vectors: Floats, transposed: bool = False) -> Floats:
    """R⁻¹v or R⁻ᵀv along the last axis, for the factor [R Z]. A constant column gets zero."""
    solved = np.array(vectors, order="C")
    substitute(factor, solved.reshape(-1, len(factor)), transposed)
    return solved


def gauged(factor: Floats, norms: Floats) -> Inverse:
    """An `Inverse` with no root, in which the amplification stands in for each column's reach."""
    own = norms[: len(factor)]
    pivots = np.abs(factor.diagonal()) / own
    image = kept_probe(len(own)) / math.sqrt(len(own))
    image[np.where(pivots > 0, pivots, 1.0).argmin()] += 1.0  # Where a weak direction shows.
    for _ in range(POWER_STEPS):
        vector = substituted(factor, image) * own
        vector *= own / (math.sqrt(vector.dot(vector)) or 1.0)
        image = substituted(factor, vector, transposed=True)
    amplification = SHORTFALL * math.sqrt(image.dot(image))
    reach = np.where(pivots > 0, amplification, 0.0)
    if factor[:, np.flatnonzero(pivots == 0)].any():  # It is dependent, and no constant.
        amplification = math.inf
    return Inverse(np.empty((len(own), 0)), norms, reach, amplification)
