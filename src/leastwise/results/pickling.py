"""Pickles of fits with many columns, without the zeros of triangles or what the moments imply."""

import io
import pickle
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from leastwise.kernels.arrays import Array, Floats
from leastwise.linalg.conditioning import ROUNDING, invert_triangle
from leastwise.linalg.factor import Factor
from leastwise.linalg.penalised import REFLECTOR_BLOCK
from leastwise.results.solution import Solution, Spec
from leastwise.rows.block import Schema
from leastwise.rows.moments import column_norms
from leastwise.support.threads import serial_blas

# With up to this many predictors, a plain pickle is small enough.
FEW_PREDICTORS = 128
# A root is left out if it can be found again to within this many of its own roundings.
_SLACK = 4.0
_DENSE = 0.9  # A middle with a smaller share of its entries not zero is left as it is.


def _is_worth_halving(array: Floats) -> bool:
    """Whether an array is a large symmetric matrix, and not merely a diagonal one."""
    is_large = array.dtype == float and array.ndim == 2 and array.size > FEW_PREDICTORS**2
    return is_large and np.array_equal(array, array.T) and bool(np.tril(array, -1).any())


def _mirrored(half: Floats) -> Floats:
    return half + np.triu(half, 1).T


def _with_triangular_middle(solution: Solution) -> Solution:
    """Only the lengths ‖middle z‖ matter, and the middle's own triangle gives the same."""
    errors = solution.uncertainty
    if errors is None or errors.middle is None or not np.isfinite(errors.middle).all():
        return solution
    if np.count_nonzero(errors.middle) <= _DENSE * errors.middle.size:
        return solution
    with serial_blas:
        middle = np.ascontiguousarray(np.linalg.qr(errors.middle, mode="r"))
    return solution._replace(uncertainty=errors._replace(middle=middle))


def without_moments(solution: Solution) -> Solution:
    """A solution of one target whose robust errors take one triangle, and which keeps no other.

    With T = [t u; 0 S] for the middle's triangle, root·Sᵀ takes the place of the root, and is turned
    into a triangle. That leaves a middle which is the identity, but for the level's row.
    """
    if (errors := solution.uncertainty) is None or errors.middle is None:
        return solution._replace(moments=None)
    # Functions along a blind direction have no error, and the others do not feel these rows.
    blind = errors.middle[0, :0] if errors.blind is None else errors.blind
    with serial_blas:
        whole = np.linalg.qr(np.vstack([errors.middle[0], blind]), mode="r")
        root, turn = linalg.rq(errors.inverse.root @ whole[1:, 1:].T, mode="economic")
        rows = np.vstack([whole[:1], blind])
        rows[:, 1:] = (turn @ linalg.solve_triangular(whole[1:, 1:], rows[:, 1:].T, trans="T")).T
    middle = np.eye(len(whole))
    middle[0] = rows[0]
    errors = errors._replace(
        inverse=errors.inverse._replace(root=np.ascontiguousarray(root)),
        middle=middle[None],
        blind=rows[1:] if len(blind) else None,
    )
    return solution._replace(uncertainty=errors, moments=None)


def _root_from(factor: Floats, norms: Floats, ridge: float) -> Floats | None:
    """The root of (RᵀR + ridge²)⁻¹ in unit columns, with zeros for a column that is constant."""
    count = len(factor)
    triangle = factor[:, :count] / norms[:count]
    if ridge:
        diagonal = np.diag(ridge / norms[:count])
        triangle = linalg.lapack.dtpqrt(count, REFLECTOR_BLOCK, diagonal, triangle, 1)[0]
        triangle = np.ascontiguousarray(triangle * np.sign(triangle.diagonal())[:, None])
    constant = np.flatnonzero(~triangle.any(axis=0))
    triangle[constant, constant] = 1.0
    if (root := invert_triangle(triangle)) is not None:
        root[constant] = 0.0
    return root


def _root_of_basis(factor: Floats, norms: Floats, basis: Array, signs: Floats) -> Floats:
    """The root of collinear columns. Rounding chose the `basis` and the `signs`, and another
    processor could choose others, which a robust middle would not match."""
    triangle = np.linalg.qr(factor[:, basis] / norms[basis], mode="r")
    root = np.zeros((len(factor), len(basis)))
    root[basis] = invert_triangle(triangle * (signs * np.sign(triangle.diagonal()))[:, None])
    return root


def _found(find: Callable[[], Floats | None]) -> Floats | None:
    with serial_blas, np.errstate(all="ignore"):
        return find()


def _implied_root(solution: Solution, spec: Spec, schema: Schema, ridge: float) -> dict[int, tuple]:
    """How to find the root of a solution's errors again, if its moments give it."""
    moments, errors = solution.moments, solution.uncertainty
    if moments is None or errors is None or not np.isfinite(ridge):
        return {}
    root, norms, reach, amplification = errors.inverse
    if len(root) != len(moments.triangle) or not norms[: len(root)].all():
        return {}
    plain = partial(_root_from, moments.factor, norms, ridge)
    ways: list[Callable[[], Floats | None]] = [spec.root_finder(solution, schema) or plain]
    if solution.aliased and len(basis := np.flatnonzero(reach)) == root.shape[1]:
        signs = np.sign(root[basis].diagonal())
        ways.append(partial(_root_of_basis, moments.factor, norms, basis, signs))
    for find in ways:
        if (found := _found(find)) is not None and found.shape == root.shape:
            with np.errstate(all="ignore"):
                if all(column_norms((found - root).T) <= _SLACK * ROUNDING * amplification * reach):
                    return {id(root): (_found, (find,))}
    return {}


class _Packer(pickle.Pickler):
    implied: dict[int, tuple]

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.implied:
            return self.implied[id(value)]
        if type(value) is Factor and value.source is None:  # Its inverse and SVD are only caches.
            return Factor, (value.moments, value.schema, None, None, value.standardize)
        if type(value) is np.ndarray and _is_worth_halving(value):
            return _mirrored, (np.triu(value),)
        return NotImplemented


def packed(value: Any, implied: dict[int, tuple] | None = None) -> bytes:
    """A value, pickled. `implied` says how to make some of its arrays again, by their identities."""
    packer = _Packer(file := io.BytesIO())
    packer.implied = implied or {}
    packer.dump(value)
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)  # Only runs of zeros are worth seeking.
    return compressor.compress(file.getbuffer()) + compressor.flush()


def unpacked(data: bytes) -> Any:
    """What was `packed`."""
    return pickle.loads(zlib.decompress(data))


def packed_solution(solution: Solution, spec: Spec, schema: Schema, ridge: float) -> bytes:
    """A solution, pickled. Its errors may be those of a `ridge` of this size."""
    return packed(_with_triangular_middle(solution), _implied_root(solution, spec, schema, ridge))
