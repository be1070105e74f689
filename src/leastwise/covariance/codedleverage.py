"""‖z‖² for rows whose categories are read by their codes: a quadratic form in the few values that a
row has. That squares the columns' condition, so it is for columns that are far from collinear."""

from itertools import pairwise

import numpy as np

from leastwise.kernels.arrays import Array, Floats
from leastwise.kernels.jit import kernel
from leastwise.kernels.scattered import of_each
from leastwise.kernels.simd import LANES, fma, load, store
from leastwise.linalg.uncertainty import Uncertainty
from leastwise.rows.centred import Centred, centred, load_centred
from leastwise.rows.coded import Coded, category_at, slot_of
from leastwise.rows.multiply import Lengths
from leastwise.rows.panel import SKEW


@kernel
def _add_categories(
    reading: Centred, categories: Array, across: Floats, among: Floats, starts: Array, out: Floats
) -> None:
    """Add the terms of the form that involve a category. `across` has each slot's factors for (1, x),
    and `among` has those for pairs of slots."""
    panel, step, width = reading[0], reading[0].shape[1] - SKEW, across.shape[1] - 1
    for start in range(0, out.shape[0], step):
        count, own = min(step, out.shape[0] - start), out[start:]
        load_centred(reading, start, count, width)
        for k in range(categories.shape[0]):
            codes, values, first = category_at(categories, k, start)
            for i in range(count):
                starts[i] = np.int64(slot_of(codes[i], first)) * across.shape[1]
            for i in range(0, count, LANES):
                factors = of_each(across, starts, i, 0)
                for j in range(1, 1 + width):
                    factors = fma(of_each(across, starts, i, j), load(panel, j, i), factors)
                store(panel, 0, i, factors)
            for i in range(count):
                slot = slot_of(codes[i], first)
                own[i] += (panel[0, i] + among[slot, slot] * values[i]) * values[i]
            for later in range(k + 1, categories.shape[0]):
                others, sizes, its_first = category_at(categories, later, start)
                for i in range(count):
                    factor = among[slot_of(codes[i], first), slot_of(others[i], its_first)]
                    own[i] += 2 * factor * values[i] * sizes[i]


class CodedForm:
    """The form for blocks whose columns are like those of these `parts`."""

    def __init__(self, parts: Coded, errors: Uncertainty) -> None:
        root, norms, _, _ = errors.inverse
        count, (_, categories, is_coded, slots) = len(root), parts
        matrix, coded = root / norms[:count, None], is_coded[:count]
        origin, mean = errors.origin[:count], errors.mean[:count]
        # Zeros cannot be shifted, so the coded columns' centre is a constant part of z.
        dense = np.vstack([-(origin + mean)[coded] @ matrix[coded], matrix[~coded]])
        rows = np.zeros((len(slots) + len(categories), root.shape[1]))
        rows[slots], self._centre = matrix[coded], (origin[~coded], mean[~coded])
        self._across = 2 * rows @ dense.T
        self._among = np.diag(np.einsum("ij,ij->i", rows, rows))
        for start, stop in pairwise(categories[:, 2] - 1):  # No row has two levels of one category.
            self._among[start:stop, stop:] = rows[start:stop] @ rows[stop:].T
        # A triangle has the same lengths as the dense columns' rows of the root, and fewer outputs.
        # It is an upper one, since only those zeros cost nothing.
        dense = np.column_stack([errors.level_root * np.eye(len(dense), 1), dense])
        upper = np.linalg.qr(dense[::-1].T, mode="r").T[None, ::-1, ::-1]
        self._dense = Lengths(*self._centre, upper[:, 1:], upper[:, 0])

    def __call__(self, parts: Coded) -> Floats:
        """‖z‖², and NaN where a row is left out."""
        out, reading = self._dense(parts.dense)[0], centred(parts.dense, *self._centre)
        starts = np.zeros(reading[0].shape[1], np.int64)
        _add_categories(reading, parts.categories, self._across, self._among, starts, out)
        return out
