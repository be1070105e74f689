"""SciPy's sparse matrices as X."""

import sys
from typing import Any

import numpy as np

from leastwise.kernels.arrays import Array
from leastwise.rows.block import Compressed
from leastwise.support.errors import InputError
lazy from leastwise.kernels.disorder import DAMAGED, count_disorder


def is_sparse_matrix(values: Any) -> bool:
    """Whether this is one of SciPy's sparse matrices or arrays."""
    module = None if type(values) is np.ndarray else sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(values)


def _for_kernels(array: Array, dtype: type | None = None) -> Array:
    return np.require(array, dtype, ["C", "W"])


def compressed(matrix: Any) -> Compressed:
    """Any sparse format, with sorted columns and no duplicates. The user's matrix is not changed."""
    if matrix.dtype.kind not in "fiub":
        raise InputError(f"X has dtype {matrix.dtype}, which cannot be fitted. Give real numbers.")
    # SciPy caches whether a matrix is in order, and its flags outlive edits. Its `astype` and
    # `sum_duplicates` trust them, and sort in place.
    rows = (matrix if matrix.ndim == 2 else matrix.reshape(-1, 1)).tocsr()
    starts, columns, values = rows.indptr, rows.indices, rows.data
    height, width = rows.shape
    stored = min(len(columns), len(values))
    whole = len(starts) == height + 1 and starts[0] == 0 and starts[-1] <= stored
    starts, columns = _for_kernels(starts, np.int64), _for_kernels(columns)
    disorder = count_disorder(starts, columns, width) if whole else DAMAGED
    if disorder == DAMAGED:
        raise InputError(
            "X is a damaged sparse matrix: it has entries beyond its rows or columns. Build it again."
        )
    if disorder:
        rows = type(rows)((values, columns, starts), shape=rows.shape, copy=True)
        rows.sum_duplicates()
        starts, columns, values = rows.indptr, rows.indices, rows.data
    starts, columns = _for_kernels(starts, np.int64), _for_kernels(columns, np.int32)
    return Compressed(starts, columns, _for_kernels(values, np.float64), width)


def broken_columns(piece: Array | Compressed) -> list[tuple[int, Array]]:
    """Each column that has a value that is not finite, with those values in their rows."""
    if not isinstance(piece, Compressed):
        matrix = piece.reshape(len(piece), -1)
        broken = np.flatnonzero(~np.isfinite(matrix).all(axis=0))
        return [(j, matrix[:, j]) for j in broken.tolist()]
    first = piece.starts[0]
    places = first + np.flatnonzero(~np.isfinite(piece.values[first : piece.starts[-1]]))
    rows, found = np.searchsorted(piece.starts, places, side="right") - 1, []
    for j in np.unique(piece.columns[places]).tolist():
        column, own = np.zeros(len(piece.starts) - 1, np.float16), piece.columns[places] == j
        column[rows[own]] = piece.values[places[own]]
        found.append((j, column))
    return found
