"""SciPy's sparse matrices as X."""

import sys
from typing import Any, NamedTuple

import numpy as np

from leastwise.errors import InputError
from leastwise.passes.block import Array, Compressed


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
    rows = (
        (matrix if matrix.ndim == 2 else matrix.reshape(-1, 1))
        .tocsr()
        .astype(np.float64, copy=False)
    )
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    parts = zip(
        (rows.indptr, rows.indices, rows.data), (np.int64, np.int32, np.float64), strict=True
    )
    starts, columns, values = (np.require(part, dtype, ["C", "W"]) for part, dtype in parts)
    if len(columns) and not 0 <= columns.min() <= columns.max() < rows.shape[1]:
        raise InputError(
            "X is a damaged sparse matrix: it has entries beyond its columns. Build it again."
        )
    return SparseX(Compressed(starts, columns, values, rows.shape[1]), matrix.dtype)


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
