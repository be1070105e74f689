"""SciPy's sparse matrices as X."""

import sys
from typing import Any, NamedTuple

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.kernels.disorder import DAMAGED, count_disorder
from leastwise.rows.block import Compressed
from leastwise.support.errors import InputError


def is_sparse_matrix(values: Any) -> bool:
    """Whether this is one of SciPy's sparse matrices or arrays."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(values)


class SparseX(NamedTuple):
    """A matrix by rows, which slices as an array does, and the dtype that it came in."""

    piece: Compressed
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.piece.starts) - 1, self.piece.width

    def cut(self, start: int, stop: int) -> Compressed:
        """Some rows, without a copy."""
        return self.piece._replace(starts=self.piece.starts[start : stop + 1])


def sparse_x(matrix: Any) -> SparseX:
    """Any sparse format, with sorted columns and no duplicates. The user's matrix is not changed."""
    if matrix.dtype.kind not in "fiub":
        raise InputError(f"X has dtype {matrix.dtype}, which cannot be fitted. Give real numbers.")
    # SciPy caches whether a matrix is in order, and its flags outlive edits. Its `astype` and
    # `sum_duplicates` trust them, and sort in place.
    rows = (matrix if matrix.ndim == 2 else matrix.reshape(-1, 1)).tocsr()
    starts, columns, values = rows.indptr, rows.indices, rows.data
    height, width = rows.shape
    whole = (
        len(starts) == height + 1
        and starts[0] == 0
        and starts[-1] <= min(len(columns), len(values))
    )
    starts, columns = (
        np.require(starts, np.int64, ["C", "W"]),
        np.require(columns, None, ["C", "W"]),
    )
    disorder = count_disorder(starts, columns, width) if whole else DAMAGED
    if disorder == DAMAGED:
        raise InputError(
            "X is a damaged sparse matrix: it has entries beyond its rows or columns. Build it again."
        )
    if disorder:
        rows = type(rows)((values, columns, starts), shape=rows.shape, copy=True)
        rows.sum_duplicates()
        starts, columns, values = rows.indptr, rows.indices, rows.data
    parts = zip((starts, columns, values), (np.int64, np.int32, np.float64), strict=True)
    starts, columns, values = (np.require(part, dtype, ["C", "W"]) for part, dtype in parts)
    return SparseX(Compressed(starts, columns, values, width), matrix.dtype)


def broken_columns(piece: Compressed) -> list[tuple[int, Array]]:
    """Each column that has a value that is not finite, with those values in their rows."""
    first = piece.starts[0]
    places = first + np.flatnonzero(~np.isfinite(piece.values[first : piece.starts[-1]]))
    rows, found = np.searchsorted(piece.starts, places, side="right") - 1, []
    for j in np.unique(piece.columns[places]).tolist():
        column, own = np.zeros(len(piece.starts) - 1, np.float16), piece.columns[places] == j
        column[rows[own]] = piece.values[places[own]]
        found.append((j, column))
    return found
